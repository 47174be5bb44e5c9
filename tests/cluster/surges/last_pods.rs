//! A Deployment's last pod, under a limit that would let it go.

use std::time::Instant;

use super::*;

const KEPT: &str = "keeps the last available pod";

pub async fn all(sandbox: &Sandbox) {
    let min_ready = json!({"levee.dev/min-ready": "8s"});
    together!(
        it_moves_without_a_drain_only_for_a_caller_who_insists(sandbox),
        it_waits_for_a_rollout(sandbox),
        it_waits_for_its_replacement_to_settle(sandbox, "min-ready", json!({}), min_ready),
        it_waits_for_its_replacement_to_settle(
            sandbox,
            "min-seconds",
            json!({"minReadySeconds": 8}),
            json!({})
        ),
    );
}

async fn single(sandbox: &Sandbox, name: &str, spec: Value, settings: Value) -> (Scene, String) {
    let (app, mut pods) = Scene::with(sandbox, name, deployment(1, spec)).await;
    app.annotated_budget("web", max_unavailable("web", 1), with(settings, json!({SURGE: "true"}))).await;
    held_by(KEPT, &app, &pods[0]).await;
    (app, pods.remove(0))
}

async fn it_moves_without_a_drain_only_for_a_caller_who_insists(sandbox: &Sandbox) {
    let (app, pod) = single(sandbox, "descheduled", json!({}), json!({})).await;
    refused(app.acting_as("descheduler", "tools").evict(&pod).await, 429, "if you drain the pod's node");
    let wait = app.pending(&pod, "True", "EVICT").await;
    let long_ago = k8s_openapi::jiff::Timestamp::now() - std::time::Duration::from_secs(10);
    app.set_conditions(&pod, json!([with(wait, json!({"lastProbeTime": long_ago}))])).await.unwrap();
    // Another caller's ask is a first one, and is recorded only once the leader has seen the earlier.
    let is_recorded = async || {
        let conditions = json!(app.pods().get(&pod).await?.status)["conditions"].to_string();
        Ok(conditions.contains(r#"EVICT by \"ann\""#))
    };
    let ann = app.acting_as("ann", "team");
    refused(ann.evict(&pod).await, 429, "if you drain the pod's node");
    until("the second caller's record", is_recorded).await.unwrap();
    assert_eq!(app.has(1, 0).await, [&*pod]);

    ann.evict_patiently(&pod).await;
    app.event(&pod, "SurgeStarted", "now starts its replacement").await;
    app.has_moved(&pod).await;
}

async fn it_waits_for_a_rollout(sandbox: &Sandbox) {
    let (app, pod) = single(sandbox, "mid-rollout", json!({}), json!({})).await;
    app.hold_replacements();
    app.roll("Deployment", "web", "app:2").await;
    app.has(2, 0).await;
    app.node_is("cordon").await;
    held_by("a rollout of Deployment web is under way", &app, &pod).await;
    refused(app.evict(&pod).await, 429, KEPT);
    app.release_replacements();
    app.drain().await;
    app.rolled("web", 1, "app:2").await;
}

async fn it_waits_for_its_replacement_to_settle(sandbox: &Sandbox, name: &str, spec: Value, settings: Value) {
    let (app, pod) = single(sandbox, name, spec, settings).await;
    app.hold_replacements();
    app.begin_surge(&pod).await;
    app.has(2, 1).await;
    let released = Instant::now();
    app.release_replacements();
    app.evict_patiently(&pod).await;
    assert!(released.elapsed().as_secs() >= 8);
}
