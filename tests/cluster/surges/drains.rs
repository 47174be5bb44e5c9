//! The real `kubectl drain`, with the real EndpointSlice controller as the judge of downtime.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api,
    api::{WatchEvent, WatchParams},
};

use super::*;
use crate::commands::{pdb, pdb_counts};

pub async fn all(sandbox: &Sandbox) {
    together!(
        a_single_replica_moves_beside_an_autoscaler_and_gitops(sandbox),
        a_policy_keeps_the_last_pod_although_its_limit_has_room(sandbox),
        three_replicas_move_under_a_pdb_that_allows_nothing(sandbox),
        as_many_move_at_once_as_max_surge_allows(sandbox),
    );
}

/// Drains the scene's node, and returns the fewest ready endpoints that any version of its Service's slice had.
async fn fewest_endpoints_in_a_drain(app: &Scene, replicas: usize) -> usize {
    app.create(service(json!({"app": "web"}))).await;
    let slices = Api::<EndpointSlice>::namespaced(app.client.clone(), &app.name);
    let ready = |slice: &EndpointSlice| {
        let endpoints = json!(slice)["endpoints"].as_array().cloned().unwrap_or_default();
        let ready = endpoints.iter().filter(|endpoint| endpoint["conditions"]["ready"] == true);
        Vec::from_iter(ready.map(|endpoint| endpoint["nodeName"] == app.node))
    };
    let is_whole = async || {
        let found = slices.list(&ListParams::default()).await?.items;
        Ok(found
            .first()
            .filter(|slice| ready(slice).len() == replicas)
            .and_then(|slice| slice.resource_version()))
    };
    let version = levee_sandbox::eventually("the endpoints", is_whole).await.unwrap();
    let mut versions = slices.watch(&WatchParams::default(), &version).await.unwrap().boxed();

    app.drain().await;
    app.has(replicas, 0).await;
    let mut fewest = replicas;
    loop {
        match versions.try_next().await.unwrap().unwrap() {
            WatchEvent::Modified(slice) => {
                let on_old_node = ready(&slice);
                fewest = fewest.min(on_old_node.len());
                if on_old_node == vec![false; replicas] {
                    return fewest;
                }
            }
            WatchEvent::Bookmark(_) => {}
            other => panic!("the Service's only slice was not kept: {other:?}"),
        }
    }
}

fn slow_to_start() -> Value {
    json!({"template": {"metadata": {"annotations": {kubelet::START_DELAY_MS: "1500"}}}})
}

async fn a_single_replica_moves_beside_an_autoscaler_and_gitops(sandbox: &Sandbox) {
    let (app, pods) = Scene::shut(sandbox, "single", 1, slow_to_start()).await;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 1});
    app.create(json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec})).await;
    let is_running = async || {
        Ok(
            app.api("autoscaling/v2", "HorizontalPodAutoscaler").get("web").await?.data["status"]["currentReplicas"]
                == 1,
        )
    };
    until("the autoscaler to run", is_running).await.unwrap();

    app.ask(&format!("explain {}", pods[0])).await.says(&[STARTS_FIRST, "Settings: surge=true"]);
    app.ask(&format!("drain-check {}", app.node))
        .await
        .says(&["once a surge has replaced it", "would finish"]);
    let findings = &app.ask("report -o json").await.json()["findings"];
    assert_eq!(findings, &json!([]));

    let deployments = app.api("apps/v1", "Deployment");
    let before = deployments.get("web").await.unwrap();
    let manifest =
        with(&target, json!({"name": null, "metadata": {"name": "web"}, "spec": before.data["spec"]}));
    let gitops = async {
        let mut every_second = tokio::time::interval(std::time::Duration::from_secs(1));
        loop {
            every_second.tick().await;
            sandbox.apply_in(&app.name, &manifest.to_string()).await.unwrap();
        }
    };
    let fewest =
        tokio::select! { fewest = fewest_endpoints_in_a_drain(&app, 1) => fewest, never = gitops => never };
    assert_eq!(fewest, 1);
    assert_eq!(deployments.get("web").await.unwrap().metadata.generation, before.metadata.generation);
    app.event(&pods[0], "SurgeStarted", "now starts its replacement").await;
    app.settled("web", [1, 1, 1, 0]).await;
}

async fn a_policy_keeps_the_last_pod_although_its_limit_has_room(sandbox: &Sandbox) {
    let (app, pods) = Scene::with(sandbox, "last", deployment(1, slow_to_start())).await;
    app.ask("report").await.says(&["give it an enforcing budget with levee.dev/surge"]);
    let policy = json!({
        "apiVersion": "levee.dev/v1alpha1", "kind": "BudgetPolicy", "metadata": {"name": "last"},
        "spec": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "last"}},
            "template": {"metadata": {"annotations": {SURGE: "true"}}, "spec": {"maxUnavailable": "25%"}},
        },
    });
    sandbox.apply(&policy.to_string()).await.unwrap();
    held_by("keeps the last available pod", &app, &pods[0]).await;
    assert_eq!(fewest_endpoints_in_a_drain(&app, 1).await, 1);
}

async fn three_replicas_move_under_a_pdb_that_allows_nothing(sandbox: &Sandbox) {
    let (app, _) = Scene::with(sandbox, "shut-pdb", deployment(3, json!({}))).await;
    app.create(pdb("web", max_unavailable("web", 0))).await;
    pdb_counts(&app, "web", 3).await;
    let report = app.ask("report").await.out.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        report.contains("Karpenter") && report.contains("levee.dev/surge in its place cures that"),
        "{report}"
    );
    app.surging(max_unavailable("web", 1)).await;
    assert_eq!(app.ask(&format!("drain-check {}", app.node)).await.code, 0);
    assert_eq!(fewest_endpoints_in_a_drain(&app, 3).await, 3);
}

async fn as_many_move_at_once_as_max_surge_allows(sandbox: &Sandbox) {
    let (app, pods) = Scene::shut(sandbox, "at-once", 4, max_surge(2)).await;
    app.hold_replacements();
    app.node_is("cordon").await;
    for pod in &pods[..3] {
        app.ask_in_a_drain(pod).await;
        app.pending(pod, "True", "EVICT").await;
    }
    app.has(6, 2).await;
    app.ask("status").await.says(&["surge=true", "being moved by a surge"]);

    // The room that one replacement makes is not for a pod that has none.
    let is_new = |pod: &String| !pods.contains(pod);
    let replacements = Vec::from_iter(app.has(6, 2).await.into_iter().filter(is_new));
    app.annotate(&replacements[1], kubelet::HOLD, Some("true")).await;
    app.release_replacements();
    until("the room to be kept", async || {
        Ok(app.could_evict(&pods[3]).await.is_err_and(|status| status.message.contains("keeps its room for")))
    })
    .await
    .unwrap();
    app.annotate(&replacements[1], kubelet::HOLD, None).await;
    app.drain().await;
    app.has(4, 0).await;
}
