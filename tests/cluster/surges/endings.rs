//! Whatever happens in the middle of a surge, the detached pod is not left behind.

use super::*;

pub async fn all(sandbox: &Sandbox) {
    together!(
        the_caller_goes_away(sandbox),
        the_drain_is_called_off_and_repeated(sandbox),
        no_replacement_comes_in_time(sandbox),
        a_rollout_begins(sandbox),
        the_deployment_is_scaled_down(sandbox),
        the_deployment_is_scaled_to_zero(sandbox),
        the_budget_is_edited_and_deleted(sandbox),
        the_gate_stays_red(sandbox),
        the_quota_is_full(sandbox),
        the_replica_set_is_deleted(sandbox),
    );
}

async fn the_caller_goes_away(sandbox: &Sandbox) {
    let (app, pod) = Scene::midway(sandbox, "abandoned").await;
    refused(app.evict(&pod).await, 429, "levee has started a replacement");
    assert!(reservations(&app.status("web").await).is_empty());
    app.release_replacements();
    app.counts("web", [1, 1, 2, 1]).await;
    app.time_out(&pod).await;
    app.event(&pod, "SurgeEnded", "nobody evicted it").await;
    app.has(1, 0).await;
    app.ready("web", 1).await;
}

async fn the_drain_is_called_off_and_repeated(sandbox: &Sandbox) {
    let (app, pods) = Scene::shut(sandbox, "called-off", 1, json!({})).await;
    app.hold_replacements();
    let drain = app.start_drain();
    app.has(2, 1).await;
    drain.kill();
    app.node_is("uncordon").await;
    app.is_put_back(&pods[0], "the drain was called off").await;
    refused(app.could_evict(&pods[0]).await, 429, "if you drain the pod's node");

    let drain = app.start_drain();
    app.has(2, 1).await;
    drain.kill();
    app.release_replacements();
    app.drain().await;
    app.has_moved(&pods[0]).await;
}

async fn no_replacement_comes_in_time(sandbox: &Sandbox) {
    let (app, pods) = Scene::shut(sandbox, "too-late", 2, json!({})).await;
    let pod = pods[0].clone();
    app.hold_replacements();
    app.begin_surge(&pod).await;
    app.has(3, 1).await;
    app.time_out(&pod).await;
    app.event(&pod, "SurgeEnded", "no replacement made room").await;
    assert_eq!(app.has(2, 0).await, pods);
    for pod in &pods {
        held_by("does not start a replacement first: no replacement made room", &app, pod).await;
    }

    app.edit_budget("web", json!({"spec": {"minAvailable": 0}})).await;
    app.evict_patiently(&pod).await;
}

async fn a_rollout_begins(sandbox: &Sandbox) {
    let (app, pod) = Scene::midway(sandbox, "rolled").await;
    app.roll("Deployment", "web", "app:2").await;
    app.event(&pod, "SurgeEnded", "a rollout of Deployment web is under way").await;
    app.release_replacements();
    app.rolled("web", 1, "app:2").await;
    app.has(1, 0).await;
}

async fn the_deployment_is_scaled_down(sandbox: &Sandbox) {
    let (app, pods) = Scene::with(sandbox, "shrunk", deployment(3, json!({}))).await;
    app.surging(max_unavailable("web", 0)).await;
    app.hold_replacements();
    app.begin_surge(&pods[0]).await;
    app.has(4, 1).await;
    app.scale("Deployment", "web", 2).await;
    app.event(&pods[0], "SurgeEnded", "scaled down").await;
    app.scale("Deployment", "web", 1).await;
    app.has(1, 0).await;
    app.settled("web", [1, 1, 1, 0]).await;
}

async fn the_deployment_is_scaled_to_zero(sandbox: &Sandbox) {
    let (app, _) = Scene::midway(sandbox, "emptied").await;
    app.scale("Deployment", "web", 0).await;
    app.emptied("web").await;
}

async fn the_budget_is_edited_and_deleted(sandbox: &Sandbox) {
    let (edited, pod) = Scene::midway(sandbox, "edited").await;
    edited.edit_budget("web", json!({"metadata": {"annotations": {SURGE: null}}})).await;
    edited.is_put_back(&pod, "no budget asks for a surge").await;

    let (deleted, pod) = Scene::midway(sandbox, "deleted").await;
    deleted.budgets().delete("web", &Default::default()).await.unwrap();
    deleted.is_put_back(&pod, "no budget asks for a surge").await;
}

async fn the_gate_stays_red(sandbox: &Sandbox) {
    let (app, pod) = Scene::midway(sandbox, "red").await;
    // Nothing listens on this port of the cluster's own loopback address.
    let closed = sandbox.free_addr().unwrap();
    app.release_replacements();
    for pod in app.ready("web", 2).await {
        app.annotate(&pod, kubelet::IP, Some(&closed.ip().to_string())).await;
        let has_moved =
            async || Ok(json!(app.pods().get(&pod).await?.status)["podIP"] == closed.ip().to_string());
        until("the pod's address", has_moved).await.unwrap();
    }
    let gate = format!("http://:{}/", closed.port());
    app.edit_budget("web", json!({"metadata": {"annotations": {"levee.dev/gate": gate}}})).await;
    held_by("asked the pod's gate", &app, &pod).await;
    app.time_out(&pod).await;
    app.event(&pod, "SurgeEnded", "its gate let nobody evict it").await;
    app.has(1, 0).await;
}

async fn the_quota_is_full(sandbox: &Sandbox) {
    let (app, pods) = Scene::with(sandbox, "quota", deployment(1, json!({}))).await;
    let spec = json!({"hard": {"pods": 1}});
    app.create(
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": spec}),
    )
    .await;
    let is_full =
        async || Ok(app.api("v1", "ResourceQuota").get("one").await?.data["status"]["used"]["pods"] == "1");
    until("the quota to be counted", is_full).await.unwrap();
    app.surging(min_available("web", 1)).await;
    app.begin_surge(&pods[0]).await;
    app.is_put_back(&pods[0], "exceeded quota: one").await;
    held_by("exceeded quota: one", &app, &pods[0]).await;

    app.edit_budget("web", json!({"spec": {"minAvailable": 0}})).await;
    app.drain().await;
    app.has_moved(&pods[0]).await;
}

async fn the_replica_set_is_deleted(sandbox: &Sandbox) {
    let (app, pod) = Scene::midway(sandbox, "set-gone").await;
    app.api("apps/v1", "ReplicaSet")
        .delete_collection(&Default::default(), &Default::default())
        .await
        .unwrap();
    app.release_replacements();
    app.event(&pod, "SurgeFinished", "its ReplicaSet is gone").await;
    app.has_moved(&pod).await;
}
