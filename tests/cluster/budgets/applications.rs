//! Applications have a say: settling, gates, gangs and shards.

mod commands;
mod gate;
mod gates;
mod group_sizes;
mod groups;
mod recipes;
mod replicas;
mod settling;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use levee_sandbox::{fixtures, kubelet, until};
use serde_json::{Value, json};

use super::{owners::template_labels, world::*};

const MIN_READY: &str = "levee.dev/min-ready";
const GATE: &str = "levee.dev/gate";
const GANG_KEY: &str = "levee.dev/gang-key";
const SHARD_KEY: &str = "levee.dev/shard-key";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";
const HOUR: i64 = 3600;

/// A budget's spec for the pods labelled `part-of=all`.
fn all_but(max_unavailable: u32) -> Value {
    json!({"selector": {"matchLabels": {"part-of": "all"}}, "maxUnavailable": max_unavailable})
}

/// A StatefulSet whose pods are labelled `app=<name>` and `part-of=all`.
fn part(name: &str, size: usize) -> Value {
    with(fixtures::stateful_set(name, size as i32), template_labels(json!({"part-of": "all"})))
}

/// Runs a [`part`] for each name, and returns all their pods.
async fn parts(app: &Space, names: &[&str], size: usize) -> Vec<String> {
    futures::future::join_all(names.iter().map(|name| app.run(part(name, size), size))).await.concat()
}

/// Makes it look as if these pods had turned Ready `seconds` ago.
async fn ready_for(app: &Space, pods: &[impl AsRef<str>], seconds: i64) {
    let since = Timestamp::now() - SignedDuration::from_secs(seconds);
    for pod in pods {
        let started = json!({"state": {"running": {"startedAt": since}}});
        let container =
            with(&json!(app.pods().get(pod.as_ref()).await.unwrap().status)["containerStatuses"][0], started);
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": since});
        let patch = kube::api::Patch::Strategic(
            json!({"status": {"conditions": [ready], "containerStatuses": [container]}}),
        );
        app.pods().patch_status(pod.as_ref(), &Default::default(), &patch).await.unwrap();
    }
}

/// Has the kubelet report the pod as Ready or not, and waits until it has.
async fn set_ready(app: &Space, pod: &str, ready: bool) {
    app.annotate(pod, kubelet::READY, (!ready).then_some("false")).await;
    let shows = async || Ok(fixtures::is_ready(&app.pods().get(pod).await?) == ready);
    until("the pod's readiness to change", shows).await.unwrap();
}

/// Removes a pod as a kubelet does, which no budget holds.
async fn lose(app: &Space, pod: &str) {
    app.acting_as("system:node:node-0", "system:nodes").delete(pod).await.unwrap();
}

/// Keeps controllers from creating pods, so that one which has gone leaves no object behind.
async fn forbid_new_pods(app: &Space) {
    let label = "pod-security.kubernetes.io/enforce=restricted";
    app.sandbox.kubectl_ok(["label", "namespace", &app.name, label]).await.unwrap();
    let dry_run = kube::api::PostParams { dry_run: true, ..Default::default() };
    let forbidden = async || Ok(app.pods().create(&dry_run, &fixtures::pod("probe", "probe")).await.is_err());
    until("new pods to be forbidden", forbidden).await.unwrap();
}

/// Waits until the pod of that name is another than `uid`.
async fn replaced(app: &Space, pod: &str, uid: &str) {
    let is_new = async || Ok(app.pods().get(pod).await?.metadata.uid.as_deref() != Some(uid));
    until(&format!("{}/{pod} to be replaced", app.name), is_new).await.unwrap();
}

/// Waits until a dry run of the pod's eviction is refused with `words`, and returns the whole refusal.
async fn comes_to_refuse(app: &Space, pod: &str, words: &str) -> String {
    let says = async || match app.could_evict(pod).await {
        Err(status) if status.code == 429 && status.message.contains(words) => Ok(Some(status.message)),
        other => anyhow::bail!("{other:?}"),
    };
    levee_sandbox::eventually(&format!("{}/{pod} to be refused with {words:?}", app.name), says)
        .await
        .unwrap()
}

async fn comes_to_admit(app: &Space, pod: &str) {
    let passes = async || Ok(app.could_evict(pod).await.map(|()| true)?);
    until(&format!("{}/{pod} to be admitted", app.name), passes).await.unwrap();
}
