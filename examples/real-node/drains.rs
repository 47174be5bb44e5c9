//! A drain of a single replica, and evictions while levee itself is being replaced.

use std::{cell::Cell, collections::BTreeSet};

use anyhow::{Result, ensure};
use kube::ResourceExt;
use levee_sandbox::{RealNode, fixtures, until_within};

use crate::cluster::{Cluster, PATIENCE};

const SERVICE: &str = "10.96.0.10:8000";

/// Returns the name of its one pod.
async fn deploy(cluster: &Cluster) -> Result<String> {
    cluster.sandbox().apply(include_str!("blog.yaml")).await?;
    cluster.sandbox().apply(include_str!("../../manifests/examples/surge.yaml")).await?;
    Ok(cluster.settled("blog", 1).await?.swap_remove(0).name_any())
}

pub async fn surge(cluster: &Cluster) -> Result<String> {
    let old = deploy(cluster).await?;
    let answers = async || Ok(cluster.node.run(&format!("guest get {SERVICE} /")).await?.starts_with(&old));
    until_within(PATIENCE, "the Service to answer", answers).await?;

    let drain = async {
        cluster.kubectl(&format!("drain {} --pod-selector=app=blog --timeout=240s", RealNode::NAME)).await?;
        cluster.settled("blog", 1).await
    };
    let observed = cluster.observing(&format!("guest poll {SERVICE}"), drain).await;
    cluster.kubectl(&format!("uncordon {}", RealNode::NAME)).await?;
    let (_, answers) = observed?;
    let (served, failed): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.starts_with("blog-"));
    ensure!(failed.is_empty(), "{} of {} requests failed: {failed:?}", failed.len(), answers.len());
    ensure!(BTreeSet::from_iter(served).len() == 2, "two pods should have answered");
    Ok(format!("kubectl drain moved one replica; 0 of {} requests to its Service failed", answers.len()))
}

/// One caller is always refused, and another is always admitted.
pub async fn while_levee_restarts(cluster: &Cluster) -> Result<String> {
    let held = deploy(cluster).await?;
    cluster.kubectl("annotate pub blog levee.dev/surge-").await?;
    let is_over = Cell::new(false);
    let restart = async {
        cluster.kubectl("-n levee-system rollout restart deployment/levee").await?;
        cluster.await_levee().await.map(|()| is_over.set(true))
    };
    let evict = async {
        let (mut evictions, mut pace) = (0, tokio::time::interval(std::time::Duration::from_millis(250)));
        while !is_over.get() {
            pace.tick().await;
            // It is covered by the budget, and never scheduled.
            let mut pending = fixtures::pod(&format!("pending-{evictions}"), "blog");
            pending.spec.get_or_insert_default().scheduler_name = Some("none".into());
            cluster.pods.create(&Default::default(), &pending).await?;
            let name = pending.name_any();
            let (refusals, reason) = tokio::try_join!(cluster.evict_patiently(&name), cluster.evict(&held))?;
            ensure!(reason.is_some(), "the last pod was evicted");
            evictions += refusals + 2;
        }
        Ok(evictions)
    };
    let ((), evictions) = tokio::try_join!(restart, evict)?;
    Ok(format!("0 of {evictions} evictions failed"))
}
