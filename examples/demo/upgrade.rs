//! The scene in which levee forecasts an upgrade, which is then run.

use std::time::{Duration, Instant};

use anyhow::Result;
use levee_sandbox::{
    Sandbox,
    drainer::{Drainer, Habit},
    fixtures, kubelet, until, volumes, wait_ready_pods,
};

use crate::narrator::{heading, run};

const NAMESPACE: &str = "upgrade";
const NODES: usize = 6;
const AT_ONCE: usize = 3;
const AWAY: Duration = Duration::from_secs(6);
/// As `kubectl drain` does.
const RETRY: Duration = Duration::from_secs(5);
const PODS: usize = 7;

pub async fn scene(sandbox: &Sandbox) -> Result<()> {
    let nodes = Vec::from_iter((0..NODES).map(|index| format!("node-{index}")));
    sandbox.create_namespace(NAMESPACE).await?;
    let mut store = volumes::store(sandbox, NAMESPACE, "db", &nodes[..3]).await?;
    let (mut web, mut wiki) = (fixtures::deployment("web", 3), fixtures::deployment("wiki", 1));
    for template in [&mut store.spec.template, &mut web.spec.template, &mut wiki.spec.template] {
        template.metadata.get_or_insert_default().annotations =
            Some([(kubelet::START_DELAY_MS.into(), "2000".into())].into());
    }
    let objects =
        [serde_json::to_string(&store)?, serde_json::to_string(&web)?, serde_json::to_string(&wiki)?];
    sandbox.apply_in(NAMESPACE, &objects.join("\n---\n")).await?;
    sandbox.apply_in(NAMESPACE, include_str!("upgrade.yaml")).await?;
    wait_ready_pods(&sandbox.client(), NAMESPACE, "", PODS).await?;
    let room = ["get", "pub", "-n", NAMESPACE, "-o=jsonpath={.items[*].status.unavailableAllowed}"];
    until("the budgets to have room", async || Ok(sandbox.kubectl_ok(room).await? == "1 1")).await?;

    heading("levee forecasts the upgrade of every node. The database has local volumes on three of them");
    run(sandbox, &format!("levee drain-check --each --parallel {AT_ONCE} --node-time {}s", AWAY.as_secs()))
        .await?;
    heading("The same upgrade is run");
    let began = Instant::now();
    Drainer::new(sandbox.client(), Habit::Kubectl, RETRY).upgrade(&nodes, AT_ONCE, AWAY).await?;
    wait_ready_pods(&sandbox.client(), NAMESPACE, "", PODS).await?;
    println!("It took {:.0} s.", began.elapsed().as_secs_f64());

    sandbox.kubectl_ok(["delete", "-n", NAMESPACE, "pub,deployments,statefulsets", "--all"]).await?;
    let left = ["get", "-n", NAMESPACE, "pods", "-o=name"];
    until("its pods to go", async || Ok(sandbox.kubectl_ok(left).await?.is_empty())).await
}
