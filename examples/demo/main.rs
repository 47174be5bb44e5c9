//! `cargo demo`: starts a real control plane and levee, and tells a short story with their output.

mod budgets;
mod control_plane;
mod narrator;
mod policy;
mod upgrade;

use std::{path::Path, process::ExitCode};

use anyhow::Context;
use clap::Parser;
use levee_sandbox::{Levee, Sandbox, levee::install_crds};

/// Shows levee at work on a throwaway cluster
#[derive(Parser)]
#[command(name = "cargo demo")]
struct Demo {
    /// Stay up afterwards, and print a kubeconfig to play with
    #[arg(long)]
    keep: bool,
}

fn main() -> ExitCode {
    // Linked as `levee`, this program is levee. That saves the demo a second build.
    let name = std::env::args_os().next().unwrap_or_default();
    if Path::new(&name).file_name().is_some_and(|name| name == "levee") {
        return levee::main();
    }
    match run(Demo::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Dropping the story stops the cluster and removes its files. If this process is killed instead,
/// the sandbox's watchdog does.
#[tokio::main]
async fn run(demo: Demo) -> anyhow::Result<()> {
    tokio::select! {
        biased;
        interrupted = tokio::signal::ctrl_c() => interrupted?,
        told = story(demo.keep) => told?,
    }
    narrator::progress("stopped the cluster and removed its files");
    Ok(())
}

async fn story(keep: bool) -> anyhow::Result<()> {
    let sandbox = Sandbox::builder().nodes(6).progress(narrator::progress).start().await?;
    narrator::progress("starting levee");
    let binary = narrator::levee_binary(&sandbox);
    std::os::unix::fs::symlink(std::env::current_exe()?, &binary).context("cannot link levee")?;
    install_crds(&sandbox, &binary, "budgets").await?;
    let levee = Levee::builder(&sandbox, &binary).arg("--failure-domain-rollout-settle=2s").start().await?;

    policy::scenes(&sandbox).await?;
    upgrade::scene(&sandbox).await?;
    budgets::scenes(&sandbox).await?;
    control_plane::scene(&sandbox).await?;

    if keep {
        narrator::heading("The cluster stays up until Ctrl-C. In another terminal:");
        let kubectl = sandbox.tools().kubectl.parent().unwrap_or(Path::new("."));
        println!("export KUBECONFIG={}", sandbox.kubeconfig().display());
        println!("export PATH={}:{}:$PATH", sandbox.dir().display(), kubectl.display());
        println!("kubectl get pub,pods\nlevee status -A\ncurl http://{}/metrics", levee.metrics_addr());
        levee.wait().await;
        levee.ensure_running()?;
    }
    Ok(())
}
