//! A gate on a real pod's address, and the record of the wait that it causes.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Pod, PodCondition};
use levee_sandbox::eventually_within;

use crate::cluster::{Cluster, PATIENCE, is_observed};

const POD: &str = "broker";

pub async fn on_the_pods_address(cluster: &Cluster) -> Result<String> {
    cluster.sandbox().apply(include_str!("broker.yaml")).await?;
    let pod = cluster.settled(POD, 1).await?.swap_remove(0);
    let run = cluster.ask(&pod, "/").await?;
    let quotes = async || Ok(cluster.evict(POD).await?.filter(|reason| reason.contains(&run)));
    eventually_within(PATIENCE, "a refusal that quotes the gate", quotes).await?;

    let waiting = cluster.pod(POD, "to record its wait", |pod| wait_of(pod).is_some()).await?;
    // A resize that restarts nothing makes the kubelet write the status.
    let resize = r#"{"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":"20m"}}}]}}"#;
    cluster.kubectl(&format!("patch pod {POD} --subresource=resize --patch {resize}")).await?;
    let rewritten = cluster.pod(POD, "to be resized", is_observed).await?;
    let since =
        |pod| wait_of(pod).map(|wait| &wait.last_transition_time).context("the wait's record is gone");
    ensure!(since(&waiting)? == since(&rewritten)?, "the wait's record was written anew");

    cluster.ask(&pod, "/open").await?;
    cluster.evict_patiently(POD).await?;
    cluster.remove("pod/broker pub/broker").await?;
    Ok("its no was quoted and its yes admitted; the kubelet kept DisruptionPending".into())
}

fn wait_of(pod: &Pod) -> Option<&PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|it| it.type_ == "levee.dev/DisruptionPending" && it.status == "True")
}
