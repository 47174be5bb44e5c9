//! What one replica asks of the API server, counted by a proxy between them.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use levee_sandbox::{Proxy, Requests, fixtures};

use crate::{
    apply_policy, cluster,
    fleet::{Fleet, LEVEE_BUDGET},
    report::{Limit::AtMost, Report},
    run::{all_counted, levee},
    whole_cluster,
};

const NODES: usize = 100;
const NODES_AT_ONCE: usize = 10;
const DEPLOYMENTS: usize = 100;
const REPLICAS: usize = 5;
const CUSTOM_OWNERS: usize = 2000;
const REST: Duration = Duration::from_secs(30);
/// Long enough for the reads of start-up to have spread out into a steady rate.
const SPREADING: Duration = Duration::from_secs(110);

pub async fn run(report: &mut Report) -> Result<()> {
    println!("\n| One replica | Seconds | Watches begun | Reads | Writes | KiB |\n|---|---|---|---|---|---|");
    upgrade().await?;
    let rate = custom_owners().await?;
    report.check("Requests a second at rest, with 2,000 custom owners", rate, "", AtMost(30.0));
    Ok(())
}

/// Prints a row for what passes during `work`, and returns the requests a second.
async fn measure(proxy: &Proxy, name: &str, work: impl Future<Output = Result<()>>) -> Result<f64> {
    let counts =
        || [Requests::watches(), Requests::reads(), Requests::writes()].map(|kind| proxy.count(kind));
    let (started, before, bytes) = (Instant::now(), counts(), proxy.bytes());
    work.await?;
    let (seconds, after, kib) = (started.elapsed().as_secs_f64(), counts(), (proxy.bytes() - bytes) / 1024);
    let [watches, reads, writes] = std::array::from_fn(|kind| after[kind] - before[kind]);
    println!("| {name} | {seconds:.0} | {watches} | {reads} | {writes} | {kib} |");
    Ok((watches + reads + writes) as f64 / seconds)
}

async fn rest() -> Result<()> {
    tokio::time::sleep(REST).await;
    Ok(())
}

async fn upgrade() -> Result<()> {
    let sandbox = whole_cluster(NODES).await?;
    let deployments = Api::<Deployment>::default_namespaced(sandbox.client());
    for index in 0..DEPLOYMENTS {
        deployments
            .create(&Default::default(), &fixtures::deployment(&format!("app-{index}"), REPLICAS.try_into()?))
            .await?;
    }
    apply_policy(&sandbox).await?;
    let proxy = Proxy::start(&sandbox)?;
    let levee = levee(&sandbox).controllers("budgets").kubeconfig(proxy.kubeconfig()).start().await?;
    all_counted(&levee, DEPLOYMENTS * REPLICAS).await?;
    measure(&proxy, "At rest", rest()).await?;

    let replace = async |node: usize| {
        sandbox.kubectl_ok(["drain", &format!("node-{node}"), "--timeout=300s"]).await?;
        sandbox.kubectl_ok(["uncordon", &format!("node-{node}")]).await
    };
    let upgrade = async {
        for first in (0..NODES).step_by(NODES_AT_ONCE) {
            try_join_all((first..first + NODES_AT_ONCE).map(replace)).await?;
        }
        all_counted(&levee, DEPLOYMENTS * REPLICAS).await
    };
    measure(&proxy, "Every node drained, ten at a time", upgrade).await?;
    let evictions = levee.metric("levee_budget_verdicts_total", &[("reason", "within_budget")]).await?;
    eprintln!("the upgrade took {evictions} evictions");
    Ok(())
}

/// Each has a `/scale`, one pod and a budget.
async fn custom_owners() -> Result<f64> {
    let sandbox = cluster(&[]).await?;
    sandbox.apply(include_str!("shards.yaml")).await?;
    sandbox.kubectl_ok(["wait", "--for=condition=Established", "crd/shards.example.com"]).await?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Shard"));
    for team in 0..CUSTOM_OWNERS / 100 {
        let fleet = Fleet::new(&sandbox, &sandbox.client(), &format!("team-{team}")).await?;
        let shards = Api::<DynamicObject>::namespaced_with(fleet.client.clone(), &fleet.namespace, &kind);
        let create = async |index: usize| {
            let name = format!("shard-{index}");
            let shard = DynamicObject::new(&name, &kind).data(serde_json::json!({"spec": {"replicas": 1}}));
            let (shard, mut pod) =
                (shards.create(&Default::default(), &shard).await?, fixtures::pod(&name, &name));
            pod.metadata.owner_references = Some(Vec::from_iter(shard.controller_owner_ref(&kind)));
            fleet.pods().create(&Default::default(), &pod).await?;
            fleet.set_ready(&name, true).await?;
            fleet.budget(LEVEE_BUDGET, &name, 1, 0).await
        };
        stream::iter(0..100).map(create).buffer_unordered(8).try_collect::<()>().await?;
    }
    let proxy = Proxy::start(&sandbox)?;
    let levee = levee(&sandbox).controllers("budgets").kubeconfig(proxy.kubeconfig()).start().await?;
    all_counted(&levee, CUSTOM_OWNERS).await?;
    tokio::time::sleep(SPREADING).await;
    measure(&proxy, "At rest, 2,000 custom owners", rest()).await
}
