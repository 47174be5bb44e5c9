//! Connecting to the API server, and calls to it that always end.

use std::{path::PathBuf, time::Duration};

use anyhow::Context as _;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

/// The limit on a call for which nobody has a tighter deadline.
const CALL_LIMIT: Duration = Duration::from_secs(30);

/// Which cluster to talk to.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// Kubeconfig file [default: KUBECONFIG, the pod's service account, then ~/.kube/config]
    #[arg(long, env = "LEVEE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Kubeconfig context [default: the current one]
    #[arg(long, env = "LEVEE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

/// A person's way into a cluster, who may act as somebody else.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct Login {
    #[command(flatten)]
    connection: Connection,

    /// User or service account to impersonate
    #[arg(long = "as", value_name = "USER", value_parser = identity)]
    user: Option<String>,

    /// Group to impersonate; repeat the flag for several
    #[arg(long = "as-group", value_name = "GROUP", requires = "user", value_parser = identity)]
    groups: Vec<String>,
}

/// The API server ignores an empty name, and would act with the caller's own rights.
fn identity(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("must not be empty"),
        name if name.contains(char::is_control) => Err("must not hold control characters"),
        name => Ok(name.to_owned()),
    }
}

impl Login {
    pub async fn client(&self) -> anyhow::Result<kube::Client> {
        let mut config = self.connection.config().await?;
        if let Some(user) = &self.user {
            let auth = &mut config.auth_info;
            (auth.impersonate, auth.impersonate_groups) = (Some(user.clone()), Some(self.groups.clone()));
        }
        connect(config)
    }
}

fn connect(mut config: Config) -> anyhow::Result<kube::Client> {
    // kube takes the process's provider. An error means that it is set already.
    let _ = super::crypto::for_client().install_default();
    // The default retries 429 and 503 for minutes. Reviews and leases have deadlines, and
    // controllers have their own backoff.
    config.default_retry = false;
    config.headers.push((http::header::USER_AGENT, USER_AGENT));
    kube::Client::try_from(config).context("cannot use the cluster's credentials")
}

impl Connection {
    /// Whether the pod's own service account is the way in.
    pub fn in_cluster(&self) -> bool {
        let set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        self.kubeconfig.is_none()
            && self.context.is_none()
            && !set("KUBECONFIG")
            && set("KUBERNETES_SERVICE_HOST")
    }

    pub async fn client(&self) -> anyhow::Result<kube::Client> {
        connect(self.config().await?)
    }

    async fn config(&self) -> anyhow::Result<Config> {
        if self.in_cluster() {
            return Config::incluster().context("cannot read the pod's service account");
        }
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let file = file.map_err(|error| {
            use kube::config::KubeconfigError::Parse;
            // A parser's message quotes the file, which holds credentials.
            let cause =
                if matches!(error, Parse(_)) { "it is not valid YAML".into() } else { error.to_string() };
            anyhow::anyhow!("cannot read the kubeconfig ({cause}); pass --kubeconfig or set KUBECONFIG")
        })?;
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let own_proxy = self.own_proxy(&file).and_then(|url| url.parse().ok());
        let mut config = Config::from_custom_kubeconfig(file, &options)
            .await
            .map_err(|error| anyhow::anyhow!("cannot use the kubeconfig ({error}); check --context"))?;
        config.proxy_url =
            own_proxy.or_else(|| as_kubectl_would(config.proxy_url.take()?, &config.cluster_url));
        Ok(config)
    }

    /// The cluster's `proxy-url`, which kubectl uses whatever `NO_PROXY` says.
    fn own_proxy<'a>(&self, file: &'a Kubeconfig) -> Option<&'a str> {
        let name = self.context.as_ref().or(file.current_context.as_ref())?;
        let context = file.contexts.iter().find(|context| context.name == *name)?.context.as_ref()?;
        let cluster =
            file.clusters.iter().find(|cluster| cluster.name == context.cluster)?.cluster.as_ref()?;
        cluster.proxy_url.as_deref()
    }
}

/// kubectl never sends a request for this machine to the environment's proxy, and needs no scheme in its name.
fn as_kubectl_would(proxy: http::Uri, cluster: &http::Uri) -> Option<http::Uri> {
    let host = cluster.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback()) {
        return None;
    }
    if proxy.scheme().is_some() { Some(proxy) } else { format!("http://{proxy}").parse().ok() }
}

/// The API server derives the field manager `levee` from this.
const USER_AGENT: http::HeaderValue =
    http::HeaderValue::from_static(concat!("levee/", env!("CARGO_PKG_VERSION")));

/// Why a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The API server answered, and said no.
    #[error("{}", .0.message)]
    Status(Box<kube::core::Status>),
    /// There was no usable answer. A write may or may not have happened.
    #[error("no answer from the API server: {0}")]
    NoAnswer(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            Self::NoAnswer(_) => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A stale `resourceVersion`, or a name that is taken.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Whether the same call may well succeed later.
    pub fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| matches!(code, 401 | 408 | 429 | 500..))
    }

    /// One line for a person who tried `attempt`, such as "list pods", with the next step to take.
    pub fn advice(&self, attempt: &str) -> anyhow::Error {
        match self.code() {
            Some(401) => anyhow::anyhow!("the cluster does not accept your credentials; log in again"),
            Some(403) if self.to_string().contains("cannot impersonate") => {
                anyhow::anyhow!("you may not act as somebody else: {self}")
            }
            Some(403) => {
                anyhow::anyhow!("you may not {attempt}; ask for that right, or use another --context")
            }
            Some(_) => anyhow::anyhow!("cannot {attempt}: {self}"),
            None => anyhow::anyhow!("cannot {attempt}: {self}; check --context and your network"),
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            other => Self::NoAnswer(anyhow::Error::from(other).root_cause().to_string()),
        }
    }
}

/// Gives a call a deadline, which kube's client lacks.
pub async fn bounded<T, E: Into<ApiError>>(call: impl Future<Output = Result<T, E>>) -> Result<T, ApiError> {
    within(CALL_LIMIT, call).await
}

pub async fn within<T, E: Into<ApiError>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, ApiError> {
    match tokio::time::timeout(limit, call).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(ApiError::NoAnswer(format!("timed out after {limit:.1?}"))),
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environments_proxy_is_used_as_kubectl_uses_it() {
        let proxy =
            |proxy: &str, cluster: &str| as_kubectl_would(proxy.parse().unwrap(), &cluster.parse().unwrap());
        for local in ["https://127.0.0.1:6443", "https://localhost", "https://[::1]:6443"] {
            assert_eq!(proxy("http://proxy:3128", local), None);
        }
        for written in ["http://proxy:3128", "proxy:3128"] {
            assert_eq!(proxy(written, "https://cluster.example.com").unwrap(), "http://proxy:3128/");
        }
    }
}
