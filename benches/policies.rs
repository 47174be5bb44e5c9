//! How soon one BudgetPolicy gives a cluster's workloads their budgets, and what it writes at rest.
//!
//! `cargo bench --bench policies -- [WORKLOADS [NAMESPACES]]`
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams},
};
use levee_sandbox::{Levee, Proxy, Requests, Sandbox, fixtures, levee::install_crds, until_within};
use serde_json::json;

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");
const POLICY: &str = include_str!("../manifests/examples/policy.yaml");
const ALL_WITHIN: Duration = Duration::from_secs(60);
const ONE_WITHIN: Duration = Duration::from_secs(2);
/// Longer than two renewals of every watch.
const REST: Duration = Duration::from_secs(25);
const PATIENCE: Duration = Duration::from_secs(600);
const LATECOMERS: usize = 5;

async fn create_deployment(sandbox: &Sandbox, namespace: &str, name: &str) -> Result<()> {
    let deployments = Api::<Deployment>::namespaced(sandbox.client(), namespace);
    deployments.create(&PostParams::default(), &fixtures::deployment(name, 3)).await?;
    Ok(())
}

/// Waits until the policy says that so many workloads are under budgets that bind.
async fn covered(sandbox: &Sandbox, workloads: usize) -> Result<()> {
    let kind = GroupVersionKind::gvk("levee.dev", "v1alpha1", "BudgetPolicy");
    let resource = ApiResource::from_gvk_with_plural(&kind, "budgetpolicies");
    let policies = Api::<DynamicObject>::all_with(sandbox.client(), &resource);
    let is_done = async || {
        let status = &policies.get("default").await?.data["status"];
        Ok(status["covered"] == workloads && status["conditions"][0]["status"] == "True")
    };
    until_within(PATIENCE, "the policy to cover every workload", is_done).await
}

/// From a workload's creation until its budget has a status.
async fn latecomer(sandbox: &Sandbox, namespace: &str) -> Result<Duration> {
    let kind = GroupVersionKind::gvk("policy.kruise.io", "v1beta1", "PodUnavailableBudget");
    let budgets =
        Api::<DynamicObject>::namespaced_with(sandbox.client(), namespace, &ApiResource::from_gvk(&kind));
    sandbox.create_namespace(namespace).await?;
    let started = Instant::now();
    create_deployment(sandbox, namespace, "late").await?;
    let binds = async || {
        Ok(budgets.list(&ListParams::default()).await?.iter().any(|budget| budget.data["status"].is_object()))
    };
    until_within(PATIENCE, "the budget to bind", binds).await?;
    Ok(started.elapsed())
}

/// No controller runs, so the workloads have no pods. Every fourth has a PodDisruptionBudget.
async fn populate(sandbox: &Sandbox, workloads: usize, namespaces: usize) -> Result<()> {
    for index in 0..namespaces {
        sandbox.create_namespace(&format!("team-{index}")).await?;
    }
    let create = async |index: usize| {
        let (namespace, name) = (format!("team-{}", index % namespaces), format!("app-{index}"));
        create_deployment(sandbox, &namespace, &name).await?;
        if (index / namespaces).is_multiple_of(4) {
            let spec = json!({"selector": fixtures::selector(&name), "maxUnavailable": 1});
            let pdb = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec});
            sandbox.apply_in(&namespace, &pdb.to_string()).await?;
        }
        Ok(())
    };
    stream::iter(0..workloads).map(create).buffer_unordered(8).try_collect().await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut sizes = std::env::args().filter_map(|arg| arg.parse::<usize>().ok());
    let (workloads, namespaces) = (sizes.next().unwrap_or(2000), sizes.next().unwrap_or(100).max(1));
    let sandbox = Sandbox::builder().api_only().start().await?;
    install_crds(&sandbox, LEVEE, "budgets").await?;
    populate(&sandbox, workloads, namespaces).await?;
    let proxy = Proxy::start(&sandbox)?;
    let builder = Levee::builder(&sandbox, LEVEE).controllers("budgets").kubeconfig(proxy.kubeconfig());
    let levee = builder.clone().start().await?;
    levee.wait_leader().await?;

    let started = Instant::now();
    sandbox.apply(POLICY).await?;
    covered(&sandbox, workloads).await?;
    let all = started.elapsed();
    println!("{workloads} workloads in {namespaces} namespaces had their budgets after {all:.1?}");

    let mut slowest = Duration::ZERO;
    for index in 0..LATECOMERS {
        slowest = slowest.max(latecomer(&sandbox, &format!("late-{index}")).await?);
    }
    println!(
        "the slowest of {LATECOMERS} new workloads, each in a new namespace, had its budget after {slowest:.2?}"
    );
    covered(&sandbox, workloads + LATECOMERS).await?;

    let writes = || {
        let kinds = ["podunavailablebudgets", "budgetpolicies", "events"];
        kinds.into_iter().map(|kind| proxy.count(Requests::writes().path(kind))).sum::<usize>()
    };
    let before = writes();
    tokio::time::sleep(REST).await;
    let (at_rest, peak) = (writes() - before, levee.peak_rss_bytes()? as f64 / f64::from(1 << 20));
    println!("{before} writes until then, and {at_rest} in {REST:?} at rest; peak memory {peak:.1} MiB");

    levee.stop().await?;
    let levee = builder.start().await?;
    let has_compared = async || {
        Ok(levee.metric("levee_passes_total", &[("controller", "policies")]).await? > namespaces as f64)
    };
    until_within(PATIENCE, "a new leader to plan every namespace", has_compared).await?;
    tokio::time::sleep(REST / 5).await;
    let restarted = writes() - before - at_rest;
    println!("a new leader made {restarted} writes");

    ensure!(all <= ALL_WITHIN, "the target for all workloads is {ALL_WITHIN:?}");
    ensure!(slowest <= ONE_WITHIN, "the target for a new workload is {ONE_WITHIN:?}");
    ensure!(at_rest + restarted == 0, "nothing should be written at rest");
    Ok(())
}
