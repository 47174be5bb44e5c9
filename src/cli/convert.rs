//! `levee convert`

use std::{fs::File, io::IsTerminal, path::PathBuf};

use anyhow::{Context as _, bail};
use serde::Serialize;

use super::{
    output::{Format, print, tell},
    target::{Namespaces, none_found},
};
use crate::{
    budgets::{
        api::Operation,
        commands::{
            Warnings,
            convert::{Converter, Manifest},
        },
    },
    runtime::client::Login,
};

const CLUSTER: [&str; 3] = ["from_cluster", "namespace", "all_namespaces"];

#[derive(clap::Args, Debug)]
pub struct Convert {
    /// YAML or JSON files; - is standard input, which is also the default
    #[arg(value_name = "FILE", conflicts_with_all = CLUSTER)]
    files: Vec<PathBuf>,

    /// A file, named as kubectl does it
    #[arg(short, long, value_name = "FILE", conflicts_with_all = CLUSTER)]
    filename: Vec<PathBuf>,

    /// Read the cluster's PodDisruptionBudgets; -n and -A imply this
    #[arg(long)]
    from_cluster: bool,

    #[command(flatten)]
    namespaces: Namespaces,

    /// Whether the budgets refuse, or only report what they would refuse [default: audit, but a budget that the cluster enforces stays so]
    #[arg(long, ignore_case = true)]
    mode: Option<Mode>,

    /// Guard deletes and restarts too, which a PodDisruptionBudget cannot; rollouts stay free
    #[arg(long)]
    guard_all: bool,

    /// Format of the budgets
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,

    #[command(flatten)]
    login: Login,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Mode {
    Audit,
    Enforce,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List {
    api_version: &'static str,
    kind: &'static str,
    items: Vec<Manifest>,
}

impl Convert {
    /// Prints nothing unless everything could be read, since the output is likely to be applied.
    pub async fn execute(self, warnings: &mut Warnings) -> anyhow::Result<()> {
        let operations: &[_] = if self.guard_all {
            &[Operation::Delete, Operation::Evict, Operation::Update]
        } else {
            &[Operation::Evict]
        };
        let mut converter = Converter::new(self.mode.map(|mode| mode == Mode::Enforce), operations, warnings);
        if self.from_cluster || self.namespaces.are_given() {
            let client = self.login.client().await?;
            let namespace = self.namespaces.resolve(&client);
            if converter.read_cluster(&client, namespace).await? == 0 {
                tell(&none_found("PodDisruptionBudgets", namespace));
            }
        } else {
            self.read_files(&mut converter)?;
        }
        let (format, items) = (self.output, converter.budgets);
        print(&match format {
            Format::Json => format.encode(&List { api_version: "v1", kind: "List", items })?,
            Format::Yaml => {
                items.iter().map(|item| format.encode(item)).collect::<Result<Vec<_>, _>>()?.join("---\n")
            }
        })
    }

    fn read_files(&self, converter: &mut Converter<'_>) -> anyhow::Result<()> {
        let mut paths = [&self.files[..], &self.filename].concat();
        if paths.is_empty() {
            if std::io::stdin().is_terminal() {
                bail!("there is nothing to convert; name a file, pipe one in, or pass --from-cluster");
            }
            paths.push("-".into());
        }
        let mut found = 0;
        for path in paths {
            let name = path.display().to_string();
            found += match name.as_str() {
                "-" => converter.read_file("(standard input)", std::io::stdin().lock())?,
                _ if path.is_dir() => bail!("{name} is a folder; name its files, as in {name}/*.yaml"),
                _ => converter
                    .read_file(&name, File::open(&path).with_context(|| format!("cannot open {name}"))?)?,
            };
        }
        if found == 0 {
            bail!("the input holds no PodDisruptionBudget; --from-cluster reads those in the cluster");
        }
        Ok(())
    }
}
