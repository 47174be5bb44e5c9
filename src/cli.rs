//! The command line.

mod controllers;
mod convert;
mod crds;
mod drain_check;
mod explain;
#[cfg(test)]
mod manifest_tests;
mod output;
mod reattach;
mod recount;
#[cfg(test)]
mod reference;
mod report;
mod run;
mod status;
mod target;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::output::tell;
use crate::{budgets::commands::Warnings, runtime::permissions::Missing};

/// Keeps Kubernetes applications and clusters available while they change
#[derive(Debug, Parser)]
#[command(name = "levee", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Serve the admission webhooks and run the controllers
    Run(Box<run::Run>),
    /// Print the CustomResourceDefinitions that levee ships
    Crds(crds::Crds),
    /// Show each budget and each control plane, and what it waits for
    Status(status::Status),
    /// Tell whether pods could be evicted, deleted or restarted now, and why
    Explain(explain::Explain),
    /// Tell whether draining some nodes would finish, without draining them
    ///
    /// The exit code is 0 if it would, 3 if it would not, and 1 if that cannot be told.
    DrainCheck(drain_check::DrainCheck),
    /// Tell whether it is safe to enforce, and what budgets and PodDisruptionBudgets get wrong or leave uncovered
    Report(report::Report),
    /// Make a budget forget pods that were removed for good, where no owner's size says so
    Recount(recount::Recount),
    /// Give every pod that a surge has detached back to its ReplicaSet, as after an uninstall
    Reattach(reattach::Reattach),
    /// Turn PodDisruptionBudgets into budgets with the same meaning
    Convert(convert::Convert),
    /// Print a script that completes levee's arguments in a shell
    Completions {
        /// The shell that will load the script
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn execute(self, warnings: &mut Warnings) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(run) => run.execute().await?,
            Self::Crds(crds) => crds.execute()?,
            Self::Status(status) => status.execute(warnings).await?,
            Self::Explain(explain) => explain.execute(warnings).await?,
            Self::DrainCheck(check) => return check.execute(warnings).await,
            Self::Report(report) => report.execute(warnings).await?,
            Self::Recount(recount) => recount.execute().await?,
            Self::Reattach(reattach) => reattach.execute().await?,
            Self::Convert(convert) => convert.execute(warnings).await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "levee", &mut script);
                output::print(&String::from_utf8(script)?)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs levee with the process's arguments and environment.
pub fn main() -> ExitCode {
    let cli = parse();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // More threads would cost memory on large nodes, and find nothing to do.
        .worker_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)))
        .enable_all()
        .build();
    let mut warnings = Warnings::new();
    let outcome = runtime.map_err(Into::into).and_then(|rt| rt.block_on(cli.command.execute(&mut warnings)));
    for warning in &warnings {
        tell(&format!("warning: {warning}"));
    }
    match outcome {
        Ok(code) => code,
        // The reader has seen enough, as in `levee crds | head`.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            // An error can quote text from the cluster, so its own line breaks are not obeyed.
            tell(&format!("error: {error:#}"));
            for line in error.downcast_ref().map(Missing::details).unwrap_or_default() {
                tell(&line);
            }
            ExitCode::FAILURE
        }
    }
}

/// kubectl runs a plugin named `kubectl-levee` for `kubectl levee`, so the help should say that.
fn parse() -> Cli {
    let program = std::env::args_os().next().unwrap_or_default();
    let mut command = Cli::command();
    if Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-levee") {
        command = command.bin_name("kubectl levee");
    }
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn is_broken_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}
