//! `cargo real-node`: installs what `.ci/release` built on a real kubelet, and asks the pods themselves
//! whether levee kept them serving.

mod cluster;
mod drains;
mod gate;
mod restarts;

use std::{path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use levee_sandbox::{RealNode, tools};

use self::{cluster::Cluster, restarts::Case};

const DIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dist");
const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dist/levee-", env!("CARGO_PKG_VERSION"));
/// `levee`, as a container runtime spells it.
const REPOSITORY: &str = "docker.io/library/levee";

/// Tries the release in dist/ on a real kubelet, in an emulated guest
#[derive(Parser)]
#[command(name = "cargo real-node")]
struct Trials {
    /// Run only the trials whose names contain one of these
    only: Vec<String>,

    /// Rewrite the recordings that the simulated kubelets are held to
    #[arg(long)]
    record: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let trials = Trials::parse();
    let image = format!("{RELEASE}-image.tar");
    ensure!(Path::new(&image).exists(), "{image} is missing; run .ci/release first");
    let node = RealNode::start(image.as_ref(), REPOSITORY, |step| eprintln!("... {step}")).await?;
    let cluster = Cluster::new(node);
    let outcome = trials.run(&cluster).await;
    if outcome.is_err() {
        cluster.print_evidence().await;
    }
    outcome
}

impl Trials {
    async fn run(&self, cluster: &Cluster) -> Result<()> {
        let versions = "jsonpath={..kubeletVersion}, {..containerRuntimeVersion}";
        println!("kubelet {}", cluster.sandbox().kubectl_ok(["get", "nodes", "-o", versions]).await?);
        let mut ran = Vec::new();

        cluster.kubectl(&format!("apply -f {DIST}/install.yaml")).await?;
        cluster.await_levee().await?;
        println!("levee runs from install.yaml");
        for case in Case::ALL {
            ran.push(self.trial(case.name(), restarts::with_a_rival(cluster, case, self.record)).await);
        }
        ran.push(self.trial("no-budget", restarts::without_a_budget(cluster)).await);
        cluster.remove("statefulset/web pub/web").await?;
        ran.push(self.trial("gate", gate::on_the_pods_address(cluster)).await);

        cluster.kubectl(&format!("delete -f {DIST}/install.yaml -l app.kubernetes.io/name=levee")).await?;
        let mut helm = cluster.sandbox().command(tools::extra("helm")?);
        helm.args(["install", "levee", &format!("{RELEASE}.tgz"), "--namespace=levee-system"]);
        let output = helm.output().await?;
        ensure!(output.status.success(), "helm failed: {}", String::from_utf8_lossy(&output.stderr));
        cluster.await_levee().await?;
        println!("levee runs from the chart");
        ran.push(self.trial("surge", drains::surge(cluster)).await);
        ran.push(self.trial("levee-restart", drains::while_levee_restarts(cluster)).await);

        let all_passed = ran.into_iter().flatten().reduce(|all, passed| all && passed);
        ensure!(all_passed.context("no trial has such a name")?, "a trial failed");
        Ok(())
    }

    /// Whether it passed, if it was chosen. A trial returns what it measured.
    async fn trial(&self, name: &str, trial: impl Future<Output = Result<String>>) -> Option<bool> {
        if !self.only.is_empty() && !self.only.iter().any(|part| name.contains(part)) {
            return None;
        }
        let began = Instant::now();
        let outcome = trial.await;
        let seconds = began.elapsed().as_secs();
        match &outcome {
            Ok(measured) => println!("ok     {name:<16} {seconds:>3} s  {measured}"),
            Err(error) => println!("FAILED {name:<16} {seconds:>3} s  {error:#}"),
        }
        Some(outcome.is_ok())
    }
}
