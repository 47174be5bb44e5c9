//! The address of `levee.dev/gate`. It has no host, so that a budget can aim levee only at its own pods.

use std::fmt;

use http::uri::PathAndQuery;

use crate::runtime::text::is_dns_part;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gate {
    pub tls: bool,
    pub port: Port,
    pub path: PathAndQuery,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Port {
    Number(u16),
    /// Of one of the pod's container ports.
    Name(String),
}

impl Gate {
    pub fn parse(text: &str) -> Result<Self, String> {
        let expected =
            |cause: &str| format!("{cause}; expected an address such as http://:8080/safe-to-stop");
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "http" => false,
            "https" => true,
            _ => return Err(expected("it must begin with http:// or https://")),
        };
        let rest = rest.strip_prefix(':').ok_or_else(|| expected("it must have a port and no host"))?;
        let (port, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let name = port.to_ascii_lowercase();
        let port = match port.parse() {
            Ok(number @ 1..) => Port::Number(number),
            _ if name.len() <= 15 && is_dns_part(&name) && name.contains(char::is_alphabetic) => {
                Port::Name(name)
            }
            _ => return Err(expected("its port is no number from 1 to 65535, and no port's name")),
        };
        let path = Some(if path.is_empty() { "/" } else { path })
            .filter(|path| path.len() <= 1024 && !path.contains('#'));
        let path =
            path.and_then(|path| path.parse().ok()).ok_or_else(|| expected("its path is not valid"))?;
        Ok(Self { tls, port, path })
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, path) = (if self.tls { "https" } else { "http" }, &self.path);
        match &self.port {
            Port::Number(port) => write!(f, "{scheme}://:{port}{path}"),
            Port::Name(port) => write!(f, "{scheme}://:{port}{path}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_port_and_never_a_host() {
        for (text, read) in
            [("HTTP://:8080/Safe?a=b", "http://:8080/Safe?a=b"), ("https://:Admin", "https://:admin/")]
        {
            assert_eq!(Gate::parse(text).unwrap().to_string(), read);
        }
        for text in [
            "/safe",
            "ftp://:21/",
            "http://a:80/",
            "http://:80@a/",
            "http://:0/",
            "http://:65536/",
            "http://:80/a b",
            "http:///",
        ] {
            assert!(Gate::parse(text).is_err(), "{text}");
        }
    }
}
