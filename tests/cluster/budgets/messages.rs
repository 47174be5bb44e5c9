//! What refusals and warnings say, and the traces of breaking glass.

use levee_sandbox::{fixtures, until};
use serde_json::json;

use super::world::*;

#[tokio::test]
async fn a_refusal_names_its_pod_and_advises_only_what_would_work() {
    let app = Space::shared("messages").await;
    app.stateful_set("etcd", 3).await;
    app.budget("etcd", max_unavailable("etcd", 0)).await;
    let status = refused(app.delete("etcd-1").await, 403, "cannot delete pod messages/etcd-1: ");
    assert!(status.message.ends_with("loosen the budget, which has no room at any size"), "{status:?}");
    assert_eq!(status.details.unwrap().causes[0].message, "(held by pub/etcd)");
    let is_logged = |line: &str| line.contains("messages") && line.contains("budget=\"etcd\"");
    until("the log line", async || Ok(World::shared().await.levee.log().lines().any(is_logged)))
        .await
        .unwrap();

    app.edit_budget("etcd", json!({"spec": {"maxUnavailable": 1}})).await;
    app.counts("etcd", [3, 2, 3, 1]).await;
    app.set_image("etcd-2", "app:unpullable").await.unwrap();
    let says = async |words: &str| {
        let check = async || {
            let message = app.could_evict("etcd-1").await.unwrap_err().message;
            anyhow::ensure!(message.contains(words), "{message}");
            Ok(true)
        };
        until(words, check).await.unwrap();
    };
    says("Waiting alone will not help: it needs etcd-2 (cannot get its image)").await;

    app.update("etcd-2", json!({"metadata": {"finalizers": ["example.com/slow"]}})).await.unwrap();
    app.delete("etcd-2").await.unwrap();
    says("Waiting can help: it is waiting for etcd-2 (missing)").await;

    for name in ["one", "two"] {
        let spec = max_unavailable("etcd", 2);
        app.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})).await;
    }
    says("several PodDisruptionBudgets, here one and two. Waiting will not help").await;

    let columns = app.sandbox.kubectl_ok(["get", "pub", "etcd", "-n", &app.name]).await.unwrap();
    let last: Vec<_> = columns.lines().map(|line| line.split_whitespace().last().unwrap()).collect();
    assert_eq!(last, ["MODE", "enforce"]);
}

#[tokio::test]
async fn a_selector_or_a_topology_key_that_matches_nothing_is_warned_of() {
    let app = Space::shared("empty-warnings").await;
    app.create(fixtures::deployment("web", 3)).await;
    let key = |key: &str| json!({"levee.dev/topology-key": key});
    assert_eq!(app.warnings("a", max_unavailable("web", 1), key("topology.kubernetes.io/zone")).await, "");
    let warnings = app.warnings("a", max_unavailable("wbe", 1), key("topology.kubernetes.io/zoen")).await;
    for words in ["matches no pod or workload", "no node has the label topology.kubernetes.io/zoen"] {
        assert!(warnings.contains(words), "{warnings}");
    }
}

#[tokio::test]
async fn breaking_glass_leaves_a_log_line_a_metric_and_an_event() {
    let (app, levee) = (Space::shared("traces").await, &World::shared().await.levee);
    app.bare_pods("web", 1).await;
    app.budget("web", min_available("web", 1)).await;
    let ann = app.acting_as("ann", "team");
    ann.annotate("web-0", "pub.kruise.io/no-protect", Some("1")).await;
    app.event("web-0", "ProtectionRemoved", "ann set pub.kruise.io/no-protect").await;
    app.evict("web-0").await.unwrap();
    ann.budgets().delete("web", &Default::default()).await.unwrap();
    app.event("web", "BudgetDeleted", "ann deleted").await;
    for (how, words) in
        [("no_protect", "out of its budgets' protection"), ("budget_deleted", "a budget is deleted")]
    {
        assert!(levee.metric("levee_budget_glass_broken_total", &[("how", how)]).await.unwrap() >= 1.0);
        let is_logged =
            |line: &str| [words, "traces", "caller=\"ann\""].iter().all(|part| line.contains(part));
        until("the log line", async || Ok(levee.log().lines().any(is_logged))).await.unwrap();
    }
}
