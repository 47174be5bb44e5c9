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
    );
}

async fn the_caller_goes_away(sandbox: &Sandbox) {
    let (app, pod) = Scene::midway(sandbox, "abandoned").await;
    refused(app.evict(&pod).await, 429, "levee has started a replacement");
    assert!(reservations(&app.status("web").await).is_empty());
    app.release_replacements();
    app.event(&pod, "SurgeFinished", "nobody asked again").await;
    app.has_moved(&pod).await;
}

async fn the_drain_is_called_off_and_repeated(sandbox: &Sandbox) {
    let (app, pods) = Scene::shut(sandbox, "called-off", 1, json!({})).await;
    app.hold_replacements();
    let drain = app.start_drain();
    app.has(2, 1).await;
    drain.kill();
    app.node_is("uncordon").await;
    app.is_put_back(&pods[0], "the drain was called off").await;
    refused(
        app.could_evict(&pods[0]).await,
        429,
        "does not start a replacement first: the drain was called off",
    );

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
    refused(app.evict(&pod).await, 429, STARTS_FIRST);
    app.has(3, 1).await;
    let state: Value =
        serde_json::from_str(&app.pods().get(&pod).await.unwrap().annotations()[STATE]).unwrap();
    app.annotate(&pod, STATE, Some(&with(state, json!({"since": "2020-01-01T00:00:00Z"})).to_string())).await;
    app.event(&pod, "SurgeEnded", "no replacement made room").await;
    assert_eq!(app.has(2, 0).await, pods);
    for pod in &pods {
        crate::install::site::held_by(
            "does not start a replacement first: no replacement made room",
            &app,
            pod,
        )
        .await;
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
    refused(app.evict(&pods[0]).await, 429, STARTS_FIRST);
    app.has(4, 1).await;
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
