//! The `levee.dev/` annotations: audit mode, zones and unready pods.

use levee_sandbox::{fixtures, kubelet, until};
use serde_json::json;

use super::world::*;

/// Six pods `web-<zone><n>`, two in each of the zones a, b and c, that may all go by the count.
pub async fn zoned(app: &Space) {
    for (node, zone) in ["a", "b", "c"].into_iter().enumerate() {
        for index in 0..2 {
            start_in_zone(app, &format!("web-{zone}{index}"), node).await;
        }
    }
    app.ready("web", 6).await;
    let key = json!({"levee.dev/topology-key": "topology.kubernetes.io/zone"});
    app.annotated_budget("web", max_unavailable("web", "100%"), key).await;
    app.counts("web", [6, 0, 6, 6]).await;
}

async fn start_in_zone(app: &Space, name: &str, node: usize) {
    app.create(with(fixtures::pod(name, "web"), json!({"spec": {"nodeName": format!("node-{node}")}}))).await;
}

#[tokio::test]
async fn a_whole_zone_can_go_but_never_two() {
    let app = Space::shared("zones").await;
    zoned(&app).await;
    for pod in ["web-a0", "web-a1"] {
        app.evict(pod).await.unwrap();
        app.gone(pod).await;
    }
    app.settled("web", [6, 0, 4, 4]).await;
    assert_eq!(app.status("web").await["disruptedDomain"], "zone-a");
    refused(app.evict("web-b0").await, 429, "this pod is in zone-b and zone-a is disrupted");

    start_in_zone(&app, "web-a2", 0).await;
    app.counts("web", [6, 0, 5, 5]).await;
    refused(app.set_image("web-b0", "app:2").await, 403, "zone-a is disrupted");
    start_in_zone(&app, "web-a3", 0).await;
    app.status_where("web", |status| status["disruptedDomain"].is_null()).await;
    app.evict("web-b0").await.unwrap();
}

#[tokio::test]
async fn a_failure_claims_its_zone_and_a_loss_of_unknown_zone_blocks_all() {
    let app = Space::shared("zone-failures").await;
    zoned(&app).await;
    app.annotate("web-c0", kubelet::READY, Some("false")).await;
    app.status_where("web", |status| status["disruptedDomain"] == "zone-c").await;
    refused(app.could_evict("web-a0").await, 429, "zone-c is disrupted");
    app.could_evict("web-c1").await.unwrap();
    app.annotate("web-c0", kubelet::READY, None).await;
    app.status_where("web", |status| status["disruptedDomain"].is_null()).await;

    app.acting_as("system:node:node-0", "system:nodes").delete("web-a0").await.unwrap();
    app.counts("web", [6, 0, 5, 5]).await;
    refused(app.could_evict("web-a1").await, 429, "an unknown one is disrupted");
}

#[tokio::test]
async fn audit_mode_admits_with_a_warning_an_event_and_a_metric() {
    let app = Space::shared("audit").await;
    app.stateful_set("web", 3).await;
    app.annotated_budget("web", max_unavailable("web", 1), json!({"levee.dev/mode": " Audit "})).await;
    app.counts("web", [3, 2, 3, 1]).await;
    app.hold_replacements();
    let delete = async |pod| {
        let output = app
            .sandbox
            .kubectl(["delete", "pod", pod, "-n", &app.name, "--wait=false"])
            .output()
            .await
            .unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(delete("web-0").await, "");
    assert!(
        delete("web-1")
            .await
            .contains("Warning: audit mode: levee would refuse this: disruption budget \"web\"")
    );
    app.event("web", "WouldRefuse", "DELETE of pod web-1").await;
    let audited =
        World::shared().await.levee.metric("levee_budget_verdicts_total", &[("verdict", "audited")]).await;
    assert!(audited.unwrap() >= 1.0);
    let labels = [("namespace", "audit"), ("budget", "web"), ("verdict", "audited")];
    assert_eq!(
        World::shared().await.levee.metric("levee_budget_refusals_total", &labels).await.unwrap(),
        1.0
    );
    let status = app.status_where("web", |status| !status["refusals"].is_null()).await;
    let tally = &status["refusals"]["tallies"][0];
    assert_eq!(json!([tally["operation"], tally["audited"], tally["count"]]), json!(["DELETE", true, 1]));

    let closed =
        ["get", "validatingwebhookconfiguration/levee", "-o=jsonpath={.webhooks[0].namespaceSelector}"];
    let fails_closed = async || Ok(app.sandbox.kubectl_ok(closed).await?.contains("\"audit\""));
    assert!(!fails_closed().await.unwrap());
    app.edit_budget("web", json!({"metadata": {"annotations": {"levee.dev/mode": "enforce"}}})).await;
    until("the namespace to fail closed", fails_closed).await.unwrap();
    refused(app.delete("web-2").await, 403, "no room");
}

#[tokio::test]
async fn unready_pods_can_be_held_until_the_budget_is_met() {
    let app = Space::shared("quorum").await;
    app.stateful_set("db", 3).await;
    app.annotated_budget("db", min_available("db", 2), json!({"levee.dev/unready-pods": "if-healthy"})).await;
    app.hold_replacements();
    for pod in ["db-0", "db-1"] {
        app.annotate(pod, kubelet::READY, Some("false")).await;
    }
    app.counts("db", [3, 2, 1, 0]).await;
    refused(app.evict("db-0").await, 429, "while too few others are available");

    app.annotate("db-1", kubelet::READY, None).await;
    app.counts("db", [3, 2, 2, 0]).await;
    app.evict("db-0").await.unwrap();
}

#[tokio::test]
async fn a_zone_that_is_whole_again_does_not_hold_up_the_one_being_drained() {
    let app = Space::shared("zone-recovers").await;
    zoned(&app).await;
    app.evict("web-a0").await.unwrap();
    app.gone("web-a0").await;
    app.annotate("web-b0", kubelet::READY, Some("false")).await;
    app.counts("web", [6, 0, 4, 4]).await;
    app.delete("web-b0").await.unwrap();
    app.gone("web-b0").await;
    app.settled("web", [6, 0, 4, 4]).await;
    refused(app.evict("web-a1").await, 429, "zone-b is disrupted");

    start_in_zone(&app, "web-b2", 1).await;
    assert_eq!(app.counts("web", [6, 0, 5, 5]).await["disruptedDomain"], "zone-a");
    refused(app.evict("web-b1").await, 429, "zone-a is disrupted");
    app.evict("web-a1").await.unwrap();
}
