//! Measures levee beside an unguarded API server and a native PodDisruptionBudget, on the sandbox.
//! Prints a table, and fails if a measure has regressed.

mod chart;
mod commands;
mod crowd;
mod evictions;
mod fleet;
mod footprint;
mod load;
mod mould;
mod neighbours;
mod profile;
mod replicas;
mod report;
mod run;
mod stand_in;
mod upgrade;
mod waits;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use levee_sandbox::{Sandbox, levee::install_crds};

use self::report::Report;

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

#[derive(Parser)]
struct Options {
    /// Which parts to run
    #[arg(
        value_delimiter = ',',
        default_value = "waits,evictions,memory,scale,crowd,commands,neighbours,load"
    )]
    parts: Vec<Part>,
    /// How often to repeat each timed measure
    #[arg(long, default_value_t = 11)]
    rounds: usize,
    /// Draw the eviction results into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Rollouts and drains
    Waits,
    /// Many nodes, drained side by side. It takes 45 minutes, and runs only if it is named
    Upgrade,
    /// Bursts and single requests
    Evictions,
    /// 10,000 real pods, and the largest cluster
    Memory,
    /// Costs as pods grow
    Scale,
    /// Costs as budgets grow
    Crowd,
    /// What the commands cost as a cluster grows
    Commands,
    /// Waiting pods, and the longest step in a large namespace
    Neighbours,
    /// Requests to the API server
    Load,
}

/// Pods are made by hand, so no other controller and no kubelet adds work that every arm would share.
async fn cluster(controllers: &[&str]) -> Result<Sandbox> {
    let sandbox = Sandbox::builder().api_only().controllers(controllers).start().await?;
    install_crds(&sandbox, LEVEE, "budgets").await?;
    Ok(sandbox)
}

/// With the real controllers and scheduler, and simulated nodes.
async fn whole_cluster(nodes: usize) -> Result<Sandbox> {
    let sandbox = Sandbox::builder().nodes(nodes).http1_webhooks().start().await?;
    install_crds(&sandbox, LEVEE, "budgets").await?;
    Ok(sandbox)
}

/// The example's policy, enforcing.
async fn apply_policy(sandbox: &Sandbox) -> Result<()> {
    sandbox
        .apply(&include_str!("../../manifests/examples/policy.yaml").replace("mode: audit", "mode: enforce"))
        .await
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let mut report = Report::default();
    for part in options.parts {
        match part {
            Part::Evictions => {
                let results = evictions::run(&cluster(&["disruption"]).await?, options.rounds).await?;
                results.report(&mut report);
                if let Some(file) = &options.chart {
                    std::fs::write(file, chart::draw(&results.panels()))?;
                }
            }
            Part::Waits => waits::run(options.rounds, &mut report).await?,
            Part::Upgrade => upgrade::run(&mut report).await?,
            Part::Memory => {
                footprint::real_pods(&cluster(&[]).await?, &mut report).await?;
                footprint::largest_cluster(&cluster(&[]).await?, &mut report).await?;
            }
            Part::Scale => footprint::at_scale(&cluster(&[]).await?, options.rounds, &mut report).await?,
            Part::Crowd => crowd::run(options.rounds, &mut report).await?,
            Part::Commands => commands::run(&mut report).await?,
            Part::Neighbours => {
                neighbours::waiting_pods(&cluster(&[]).await?, &mut report).await?;
                neighbours::longest_step(&cluster(&[]).await?, &mut report).await?;
            }
            Part::Load => load::run(&mut report).await?,
        }
    }
    report.finish()
}
