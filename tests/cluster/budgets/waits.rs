//! The condition `levee.dev/DisruptionPending`, and the waking of refused controllers.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use levee_sandbox::{kubelet, until};
use serde_json::json;

use super::world::*;

#[tokio::test]
async fn a_refusal_is_recorded_once_and_turned_off_by_whatever_makes_room() {
    let app = Space::shared("waits").await;
    app.stateful_set("web", 4).await;
    app.budget("web", max_unavailable("web", 1)).await;
    app.annotate("web-3", kubelet::READY, Some("false")).await;
    app.counts("web", [4, 3, 3, 0]).await;
    let version = async |pod| app.pods().get(pod).await.unwrap().resource_version();

    let untouched = version("web-2").await;
    refused(app.could_evict("web-2").await, 429, "no room");
    refused(app.delete("web-0").await, 403, "no room");
    app.pending("web-0", "True", "DELETE").await;

    // An eviction takes the record over, and keeps it.
    refused(app.acting_as("ann \": b", "team").evict("web-0").await, 429, "no room");
    let wait = app.pending("web-0", "True", "EVICT").await;
    let message = wait["message"].as_str().unwrap();
    assert!(message.starts_with(r#"EVICT by "ann \": b": disruption budget "web""#), "{message}");
    let recorded = version("web-0").await;
    for _ in 0..5 {
        refused(app.evict("web-0").await, 429, "no room");
        refused(app.delete("web-0").await, 403, "no room");
    }
    // Records are written in order, so any write for the other two pods would have come before this one.
    refused(app.set_image("web-1", "app:2").await, 403, "no room");
    app.pending("web-1", "True", "UPDATE").await;
    assert_eq!((version("web-0").await, version("web-2").await), (recorded.clone(), untouched));

    app.annotate("web-3", kubelet::READY, None).await;
    app.pending("web-1", "False", "Allowed").await;
    // Whoever evicts needs no waking, so that record stays until nobody has asked for a while.
    assert_eq!(version("web-0").await, recorded);

    app.edit_budget("web", json!({"spec": {"maxUnavailable": 0}})).await;
    app.counts("web", [4, 4, 4, 0]).await;
    for pod in ["web-0", "web-1"] {
        refused(app.evict(pod).await, 429, "no room");
        app.pending(pod, "True", "EVICT").await;
    }
    let long_ago = Timestamp::now() - SignedDuration::from_mins(22);
    let stale = json!({
        "type": "levee.dev/DisruptionPending", "status": "True", "reason": "EVICT", "message": "EVICT by \"a\": b",
        "lastProbeTime": long_ago, "lastTransitionTime": long_ago,
    });
    app.set_conditions("web-2", json!([stale])).await.unwrap();
    app.pending("web-2", "False", "Abandoned").await;
    app.annotate("web-1", "pub.kruise.io/no-protect", Some("true")).await;
    app.pending("web-1", "False", "Allowed").await;
    app.pending("web-0", "True", "EVICT").await;
    app.budgets().delete("web", &Default::default()).await.unwrap();
    app.pending("web-0", "False", "Allowed").await;
}

/// Drives a StatefulSet's backoff up to minutes, so that only a change to its pod lets it try in time.
pub async fn put_to_sleep(app: &Space) {
    app.stateful_set("db", 2).await;
    app.budget("db", max_unavailable("db", 0)).await;
    app.roll("StatefulSet", "db", "app:2").await;
    app.pending("db-1", "True", "DELETE").await;
    // Each change makes it try, and each refusal doubles its backoff from 5 ms.
    // An Event can be lost, and only a later one makes up the count, so the changes go on until it is reached.
    let mut poke = 0;
    until("the controller to have tried 18 times", async || {
        poke += 1;
        app.annotate("db-0", "poke", Some(&poke.to_string())).await;
        let events = app.api("v1", "Event").list(&Default::default()).await?.items;
        let failed = events.iter().filter(|event| event.data["reason"] == "FailedDelete");
        Ok(failed.map(|event| event.data["count"].as_u64().unwrap()).sum::<u64>() >= 18)
    })
    .await
    .unwrap();
}

#[tokio::test]
async fn a_sleeping_controller_moves_once_its_budget_is_loosened() {
    let app = Space::shared("sleepers").await;
    put_to_sleep(&app).await;
    app.edit_budget("db", json!({"spec": {"maxUnavailable": 1}})).await;
    app.rolled("db", 2, "app:2").await;
}
