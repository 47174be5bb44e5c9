//! Rollouts that a refusal would wedge, and budgets that do not pace them.

use kube::ResourceExt;
use levee_sandbox::{fixtures, kubelet, until};
use serde_json::{Value, json};

use super::{
    counting::{custom_kind, owned_by},
    world::*,
};
use crate::support::event_notes;

/// Runs `steps`, and returns the fewest Ready pods that the namespace had meanwhile.
async fn fewest_ready(app: &Space, steps: impl Future<Output = ()>) -> usize {
    use futures::TryStreamExt;
    use kube::runtime::watcher::{self, Event};
    let (mut ready, mut fewest) = (std::collections::BTreeSet::new(), usize::MAX);
    let mut events = std::pin::pin!(watcher::watcher(app.pods(), watcher::Config::default()));
    while let Some(event @ (Event::Init | Event::InitApply(_))) = events.try_next().await.unwrap() {
        ready.extend(if let Event::InitApply(pod) = event {
            fixtures::is_ready(&pod).then(|| pod.uid())
        } else {
            None
        });
    }
    let watch = async {
        while let Some(event) = events.try_next().await.unwrap() {
            match event {
                Event::Apply(pod) if fixtures::is_ready(&pod) => ready.insert(pod.uid()),
                Event::Apply(pod) | Event::Delete(pod) => ready.remove(&pod.uid()),
                _ => panic!("the watch has a gap"),
            };
            fewest = fewest.min(ready.len());
        }
    };
    tokio::select! {
        () = watch => unreachable!(),
        () = steps => {}
    }
    fewest
}

async fn wait_for_unready(app: &Space, image: &str, count: usize) {
    let check = async || {
        let pods = app.pods().list(&Default::default()).await?.items;
        let is_broken = |pod: &Value| {
            pod["spec"]["containers"][0]["image"] == image && pod["status"]["phase"] == "Running"
        };
        Ok(pods.iter().filter(|pod| is_broken(&json!(pod))).count() == count)
    };
    until("the broken pods to start", check).await.unwrap();
}

#[tokio::test]
async fn a_deployment_is_fixed_forward_without_going_below_its_floor() {
    let app = Space::shared("fix-forward").await;
    app.deployment("web", 8).await;
    app.budget("web", max_unavailable("web", 1)).await;
    let steps = async {
        app.roll("Deployment", "web", "app:broken").await;
        wait_for_unready(&app, "app:broken", 4).await;
        app.counts("web", [8, 7, 7, 0]).await;
        app.roll("Deployment", "web", "app:2").await;
        app.rolled("web", 8, "app:2").await;
    };
    assert_eq!(fewest_ready(&app, steps).await, 7);

    let sets = app.api("apps/v1", "ReplicaSet").list(&Default::default()).await.unwrap().items;
    for set in sets {
        match set.data["spec"]["template"]["spec"]["containers"][0]["image"] == "app:broken" {
            true => app.event(&set.name_any(), "RolloutUnblocked", "from 4 to 0").await,
            false => assert!(
                event_notes(&app.client, &app.name, &set.name_any(), "RolloutUnblocked").await.is_empty()
            ),
        }
    }
}

#[tokio::test]
async fn a_stateful_set_gets_past_a_broken_pod_below_the_one_that_it_waits_for() {
    let app = Space::shared("broken-below").await;
    app.stateful_set("db", 3).await;
    app.budget("db", max_unavailable("db", 1)).await;
    app.annotate("db-0", kubelet::READY, Some("false")).await;
    app.counts("db", [3, 2, 2, 0]).await;
    let steps = async {
        app.roll("StatefulSet", "db", "app:2").await;
        let wait = app.pending("db-2", "True", "DELETE").await;
        assert!(wait["message"].as_str().unwrap().contains("statefulset-controller"), "{wait}");
        app.rolled("db", 3, "app:2").await;
    };
    assert_eq!(fewest_ready(&app, steps).await, 2);
    app.event("db-0", "RolloutUnblocked", "outdated").await;
}

/// `db-2` runs the image `new`, and the rollout waits to replace `db-1` while `db-0` is not Ready. Returns the UID of that.
async fn rollout_behind_an_unready_pod(app: &Space, policy: &str, new: &str) -> String {
    let spec = json!({"podManagementPolicy": policy, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
    app.run(with(fixtures::stateful_set("db", 3), json!({"spec": spec})), 3).await;
    app.roll("StatefulSet", "db", new).await;
    let is_new = async || Ok(json!(app.pods().get("db-2").await?.spec)["containers"][0]["image"] == new);
    levee_sandbox::until("the first pod to be replaced", is_new).await.unwrap();
    app.ready("db", 3).await;
    app.budget("db", max_unavailable("db", 0)).await;
    let everywhere = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}});
    app.edit("apps/v1", "StatefulSet", "db", everywhere).await;
    app.pending("db-1", "True", "DELETE").await;
    app.uid("db-0").await
}

#[tokio::test]
async fn a_stateful_sets_unready_pod_is_evicted_only_after_its_own_grace_and_onto_a_revision_that_works() {
    let (works, ordered, failing) = together!(
        Space::shared("wedge-works"),
        Space::shared("wedge-ordered"),
        Space::shared("wedge-failing")
    );
    let uids = together!(
        rollout_behind_an_unready_pod(&works, "Parallel", "app:2"),
        rollout_behind_an_unready_pod(&ordered, "OrderedReady", "app:2"),
        rollout_behind_an_unready_pod(&failing, "Parallel", "app:2"),
    );
    failing.annotate("db-2", kubelet::READY, Some("false")).await;
    failing.ready("db", 2).await;
    for (app, ready) in [(&ordered, 2), (&failing, 1)] {
        app.annotate("db-0", kubelet::READY, Some("false")).await;
        app.ready("db", ready).await;
    }
    // The rollout has waited for an hour, and the pod has only just failed.
    let wait = works.pending("db-1", "True", "DELETE").await;
    let since = k8s_openapi::jiff::Timestamp::now() - k8s_openapi::jiff::SignedDuration::from_hours(1);
    works.set_conditions("db-1", json!([with(wait, json!({"lastTransitionTime": since}))])).await.unwrap();
    let failed = std::time::Instant::now();
    works.annotate("db-0", kubelet::READY, Some("false")).await;
    works.event("db-0", "RolloutUnblocked", "outdated").await;
    assert!(failed.elapsed().as_secs() >= 10);
    // Theirs failed earlier, so it would have gone by now.
    assert_eq!((ordered.uid("db-0").await, failing.uid("db-0").await), (uids.1, uids.2));
}

#[tokio::test]
async fn a_controller_replaces_its_own_unready_pods_under_if_healthy() {
    let app = Space::shared("repairs").await;
    let broken =
        json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "app:broken"}]}}}});
    app.create(with(fixtures::stateful_set("db", 3), broken.clone())).await;
    app.create(with(fixtures::daemon_set("agent"), broken)).await;
    wait_for_unready(&app, "app:broken", 6).await;
    for name in ["db", "agent"] {
        app.annotated_budget(name, max_unavailable(name, 1), json!({"levee.dev/unready-pods": "if-healthy"}))
            .await;
    }
    refused(app.delete("db-2").await, 403, "not Ready");
    app.roll("StatefulSet", "db", "app:2").await;
    app.roll("DaemonSet", "agent", "app:2").await;
    app.rolled("db", 3, "app:2").await;
    app.rolled("agent", 3, "app:2").await;
}

#[tokio::test]
async fn a_recreate_deployment_under_a_custom_owner_is_not_held() {
    let app = Space::shared("recreate-owned").await;
    custom_kind(&app, "Console", true).await;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Console", "metadata": {"name": "web"}, "spec": {"replicas": 3}});
    let deployment = with(fixtures::deployment("web", 3), owned_by(&app.create(owner).await));
    app.run(with(deployment, json!({"spec": {"strategy": {"type": "Recreate"}}})), 3).await;
    app.budget("web", max_unavailable("web", 1)).await;
    app.roll("Deployment", "web", "app:2").await;
    app.rolled("web", 3, "app:2").await;
}

#[tokio::test]
async fn free_rollouts_and_exempt_users_are_counted_and_never_held() {
    let app = Space::shared("free-rollouts").await;
    app.stateful_set("db", 3).await;
    let settings = json!({"levee.dev/rollouts": " Free", "levee.dev/exempt-users": "ann, operator"});
    app.annotated_budget("db", max_unavailable("db", 0), settings).await;
    refused(app.delete("db-0").await, 403, "no room");
    refused(
        app.acting_as("system:serviceaccount:kube-system:replicaset-controller", "a").delete("db-0").await,
        403,
        "no room",
    );
    app.roll("StatefulSet", "db", "app:2").await;
    app.rolled("db", 3, "app:2").await;

    // The delete that is admitted never lands, so only its reservation can hold the drain.
    app.edit_budget("db", json!({"spec": {"maxUnavailable": 1}})).await;
    app.settled("db", [3, 2, 3, 1]).await;
    app.veto_removals("db-0").await;
    let operator = app.acting_as("operator", "operators");
    assert!(operator.delete("db-0").await.unwrap_err().message.contains("veto"));
    refused(app.evict("db-1").await, 429, "db-0 (being removed)");
    operator.delete("db-1").await.unwrap();
    app.lift_veto().await;
}

#[tokio::test]
async fn a_paced_budget_that_can_never_let_a_rollout_through_is_warned_of() {
    let app = Space::shared("rollout-warnings").await;
    app.stateful_set("db", 1).await;
    app.deployment("web", 1).await;
    let no_surge = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}});
    app.run(with(fixtures::deployment("flat", 2), no_surge), 2).await;
    for (name, least, settings, is_warned) in [
        ("db", 1, json!({}), true),
        ("flat", 2, json!({}), true),
        ("db", 1, json!({"levee.dev/rollouts": "free"}), false),
        ("flat", 1, json!({}), false),
        ("web", 1, json!({}), false),
    ] {
        let warnings = app.warnings(name, min_available(name, least), settings).await;
        assert_eq!(warnings.contains("set levee.dev/rollouts: free"), is_warned, "{name}: {warnings}");
    }
}
