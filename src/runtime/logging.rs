//! Logs, on standard error. Their fields quote names and errors from the cluster, so an entry is kept to one
//! line with nothing that a terminal would obey.

use std::{
    fmt,
    io::{self, IsTerminal, Write},
};

use anyhow::Context as _;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{Subscriber, field::Field};
use tracing_subscriber::{
    EnvFilter,
    field::MakeExt,
    filter::LevelFilter,
    fmt::{
        MakeWriter,
        format::{Writer, debug_fn},
        writer::MakeWriterExt,
    },
    util::SubscriberInitExt,
};

use super::text::{escape_encoded, printable};

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub enum Format {
    Text,
    Json,
}

/// Logs until the guard is dropped. As the process ends, its tasks see each other vanish, and their
/// complaints would bury the real cause.
pub fn start(format: Format) -> anyhow::Result<DropGuard> {
    let ended = CancellationToken::new();
    let guard = ended.clone().drop_guard();
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let filter =
        filter.from_env().ok().context("RUST_LOG is not a filter such as `info` or `levee=debug`")?;
    // kube logs each failed call as an error. levee reports those itself, with their meaning.
    let filter = filter.add_directive("kube_client::client::builder=off".parse()?);
    let writer = (|| Escaping(io::stderr())).with_filter(move |_| !ended.is_cancelled());
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    subscriber(format, filter, colour, writer).try_init()?;
    Ok(guard)
}

fn subscriber(
    format: Format,
    filter: EnvFilter,
    colour: bool,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) -> Box<dyn Subscriber + Send + Sync> {
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer);
    match format {
        Format::Text => {
            Box::new(logs.with_ansi(colour).fmt_fields(debug_fn(write_field).delimited(" ")).finish())
        }
        Format::Json => Box::new(logs.json().flatten_event(true).finish()),
    }
}

/// Writes one field of an entry in the text format.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    writer.write_str(&printable(&format!("{value:?}")))
}

/// Escapes what the JSON format leaves raw. It is given one whole entry at a time.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        self.0.write_all(escape_encoded(&String::from_utf8_lossy(entry)).as_bytes())?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_breaks_a_line_or_reaches_a_terminal_raw() {
        let name = "a\x1b[2J\n\u{9b}b";
        let logged = |format| {
            let file = tempfile::NamedTempFile::new().unwrap();
            let copy = file.reopen().unwrap();
            let logs = subscriber(format, EnvFilter::new("info"), false, move || {
                Escaping(copy.try_clone().unwrap())
            });
            tracing::subscriber::with_default(
                logs,
                || tracing::info!(shown = %name, quoted = name, "about {name}"),
            );
            std::fs::read_to_string(file.path()).unwrap()
        };
        let text = logged(Format::Text);
        assert!(
            text.ends_with("about a [2J  b shown=a [2J  b quoted=\"a\\u{1b}[2J\\n\\u{9b}b\"\n"),
            "{text:?}"
        );
        let json = logged(Format::Json);
        assert!(!json.trim_end().contains(char::is_control), "{json:?}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["shown"], name);
    }
}
