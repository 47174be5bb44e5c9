//! Rollouts are paced, and whatever is meant to go does go.

use kube::api::DeleteParams;
use levee_sandbox::{fixtures, until};
use serde_json::{Value, json};

use super::world::*;

fn new_image(image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}})
}

async fn running(app: &Space, image: &str) -> usize {
    let pods = app.pods().list(&Default::default()).await.unwrap();
    let has_image = |pod: &k8s_openapi::api::core::v1::Pod| {
        fixtures::is_ready(pod) && pod.spec.as_ref().unwrap().containers[0].image.as_deref() == Some(image)
    };
    pods.into_iter().filter(has_image).count()
}

#[tokio::test]
async fn a_reckless_rollout_is_stopped_and_a_good_one_finishes() {
    let app = Space::shared("rollout").await;
    let strategy =
        json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": "100%", "maxSurge": 0}}}});
    app.run(with(fixtures::deployment("web", 4), strategy), 4).await;
    app.budget("web", max_unavailable("web", 1)).await;
    app.counts("web", [4, 3, 4, 1]).await;

    app.edit("apps/v1", "Deployment", "web", new_image("broken:2")).await;
    app.event("web", "DisruptionRefused", "replicaset-controller").await;
    app.settled("web", [4, 3, 3, 0]).await;
    assert_eq!(running(&app, fixtures::IMAGE).await, 3);

    app.edit("apps/v1", "Deployment", "web", new_image("app:3")).await;
    until("the rollout", async || Ok(running(&app, "app:3").await == 4)).await.unwrap();
    app.settled("web", [4, 3, 4, 1]).await;
}

#[tokio::test]
async fn a_recreate_rollout_is_not_wedged() {
    let app = Space::shared("recreate").await;
    app.run(with(fixtures::deployment("web", 3), json!({"spec": {"strategy": {"type": "Recreate"}}})), 3)
        .await;
    app.budget("web", max_unavailable("web", 0)).await;
    app.edit("apps/v1", "Deployment", "web", new_image("app:2")).await;
    until("the rollout", async || Ok(running(&app, "app:2").await == 3)).await.unwrap();
}

#[tokio::test]
async fn a_scale_down_below_min_available_finishes() {
    let app = Space::shared("shrink").await;
    app.deployment("web", 5).await;
    app.budget("web", min_available("web", 3)).await;
    app.counts("web", [5, 3, 5, 2]).await;
    app.scale("Deployment", "web", 2).await;
    let pods = app.ready("web", 2).await;
    app.settled("web", [2, 3, 2, 0]).await;
    refused(app.delete(&pods[0]).await, 403, "no room");
}

#[tokio::test]
async fn a_single_replica_is_told_that_waiting_will_not_help() {
    let app = Space::shared("single").await;
    app.stateful_set("web", 1).await;
    app.budget("web", min_available("web", 1)).await;
    let status = app.counts("web", [1, 1, 1, 0]).await;
    assert_eq!(status["conditions"][1]["reason"], "NeverSufficient");
    refused(app.evict("web-0").await, 429, "Waiting will not help");

    app.scale("StatefulSet", "web", 2).await;
    app.counts("web", [2, 1, 2, 1]).await;
    app.evict("web-0").await.unwrap();
    app.scale("StatefulSet", "web", 0).await;
    app.emptied("web").await;
}

#[tokio::test]
async fn a_workload_deleted_with_or_without_its_budget_takes_every_pod() {
    let app = Space::shared("cascade").await;
    for (name, params, budget_too) in [
        ("front", DeleteParams::foreground(), true),
        ("back", DeleteParams::background(), true),
        ("kept", DeleteParams::foreground(), false),
    ] {
        app.deployment(name, 3).await;
        app.budget(name, max_unavailable(name, 0)).await;
        app.api("apps/v1", "Deployment").delete(name, &params).await.unwrap();
        if budget_too {
            app.budgets().delete(name, &params).await.unwrap();
        }
        app.emptied(name).await;
    }
    app.counts("kept", [0, 0, 0, 0]).await;
}

#[tokio::test]
async fn anyone_may_remove_the_pods_of_a_workload_that_is_being_deleted() {
    let app = Space::shared("going").await;
    let keep = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    app.run(with(fixtures::stateful_set("db", 1), keep), 1).await;
    app.budget("db", max_unavailable("db", 0)).await;
    refused(app.evict("db-0").await, 429, "no room");
    app.api("apps/v1", "StatefulSet").delete("db", &DeleteParams::background()).await.unwrap();
    app.evict_patiently("db-0").await;
}

#[tokio::test]
async fn a_namespace_with_a_spent_budget_goes_with_levee_up_or_down() {
    let World { sandbox, levee } = World::start(&[]).await;
    let spent = async |name| {
        let app = Space::new(&sandbox, name).await;
        let pods = app.deployment("web", 2).await;
        app.budget("web", max_unavailable("web", 0)).await;
        refused(app.delete(&pods[0]).await, 403, "no room");
        (app, pods)
    };
    let remove =
        async |name| sandbox.kubectl_ok(["delete", "namespace", name, "--timeout=90s"]).await.unwrap();
    let (_, (down, pods)) = tokio::join!(spent("up"), spent("down"));
    remove("up").await;

    levee.kill();
    assert_eq!(down.delete(&pods[0]).await.unwrap_err().code, 500);
    remove("down").await;
}

#[tokio::test]
async fn without_the_collectors_teardown_still_frees_pods() {
    let sandbox = levee_sandbox::Sandbox::builder().controllers(&["statefulset"]).start().await.unwrap();
    levee_sandbox::levee::install_crds(&sandbox, crate::support::LEVEE, "budgets").await.unwrap();
    let levee = levee(&sandbox).start().await.unwrap();
    let app = Space::new(&sandbox, "app").await;
    app.stateful_set("db", 1).await;
    app.bare_pods("web", 1).await;
    for name in ["db", "web"] {
        app.budget(name, max_unavailable(name, 0)).await;
        refused(app.delete(&format!("{name}-0")).await, 403, "no room");
    }

    app.api("apps/v1", "StatefulSet").delete("db", &DeleteParams::background()).await.unwrap();
    app.evict_patiently("db-0").await;
    // Not an exact count: the API server reviews a delete again if the pod was written meanwhile.
    let freed =
        async || levee.metric("levee_budget_verdicts_total", &[("reason", "teardown")]).await.unwrap();
    let with_the_workload = freed().await;
    assert!(with_the_workload > 0.0);
    sandbox.kubectl_ok(["delete", "namespace", "app", "--wait=false"]).await.unwrap();
    until("the delete to pass", async || Ok(app.delete("web-0").await.is_ok())).await.unwrap();
    assert!(freed().await > with_the_workload);
}
