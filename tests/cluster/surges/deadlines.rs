//! `levee.dev/deadline`.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::*;
use crate::commands::{pdb, pdb_counts};

const RUNNING: &str = "Its deadline lets the pod go within";

pub async fn all(sandbox: &Sandbox) {
    together!(
        a_drain_goes_on_after_it(sandbox),
        it_runs_only_during_a_drain(sandbox),
        it_cannot_overrule_a_pdb(sandbox),
        a_nodes_own_holds_for_every_budget_one_pod_at_a_time(sandbox),
    );
}

/// A StatefulSet of two that its budget never lets go.
pub async fn held(sandbox: &Sandbox, name: &str, deadline: &str) -> Scene {
    let (app, _) = Scene::with(sandbox, name, json!(fixtures::stateful_set("web", 2))).await;
    app.annotated_budget("web", max_unavailable("web", 0), json!({"levee.dev/deadline": deadline})).await;
    app
}

/// Makes it look as if the pod's eviction had been refused for two hours.
pub async fn backdate(app: &Scene, pod: &str) {
    refused(app.evict(pod).await, 429, "no room");
    let wait = app.pending(pod, "True", "EVICT").await;
    let since = Timestamp::now() - SignedDuration::from_hours(2);
    app.set_conditions(pod, json!([with(wait, json!({"lastTransitionTime": since}))])).await.unwrap();
}

async fn a_drain_goes_on_after_it(sandbox: &Sandbox) {
    let app = held(sandbox, "deadline", "12s").await;
    app.ask(&format!("drain-check {}", app.node)).await.says(&[
        "once its deadline has passed",
        "a deadline lets it go beyond the limit of pub/web",
        "The drain would finish. Pods to go: 2 after a wait",
    ]);
    let began = std::time::Instant::now();
    app.drain().await;
    assert!(began.elapsed().as_secs() >= 12);
    for pod in ["web-0", "web-1"] {
        app.event(pod, "DeadlineNear", "half of its deadline has passed").await;
    }
    app.event("web", "DeadlinePassed", "admitted beyond the limit").await;
}

async fn it_runs_only_during_a_drain(sandbox: &Sandbox) {
    let app = held(sandbox, "no-drain", "1H").await;
    backdate(&app, "web-0").await;
    assert!(!refused(app.evict("web-0").await, 429, "no room").message.contains("deadline"));

    let taint = |suffix| format!("ToBeDeletedByClusterAutoscaler=1:NoSchedule{suffix}");
    sandbox.kubectl_ok(["taint", "node", &app.node, &taint("")]).await.unwrap();
    held_by(RUNNING, &app, "web-0").await;
    refused(app.delete("web-0").await, 403, "no room");
    let is_off =
        async || Ok(!refused(app.could_evict("web-0").await, 429, "no room").message.contains("deadline"));
    sandbox.kubectl_ok(["taint", "node", &app.node, &taint("-")]).await.unwrap();
    until("the clock to stop", is_off).await.unwrap();

    app.node_is("cordon").await;
    held_by(&format!("{RUNNING} 60 min"), &app, "web-0").await;
}

async fn it_cannot_overrule_a_pdb(sandbox: &Sandbox) {
    let app = held(sandbox, "powerless", "1s").await;
    app.create(pdb("web", max_unavailable("web", 0))).await;
    pdb_counts(&app, "web", 2).await;
    app.node_is("cordon").await;
    let says_so = async || {
        Ok(app.evict("web-0").await.unwrap_err().message.contains("cannot overrule a PodDisruptionBudget"))
    };
    until("the PDB to be named", says_so).await.unwrap();
    assert_eq!(app.ask(&format!("drain-check {}", app.node)).await.code, 3);

    held_by("`kubectl drain --disable-eviction`", &app, "web-0").await;
    until("the delete to pass", async || Ok(app.delete("web-0").await.map(|()| true)?)).await.unwrap();
    // No eviction has started the clock of the other.
    assert!(!refused(app.delete("web-1").await, 403, "no room").message.contains("deadline"));
}

async fn a_nodes_own_holds_for_every_budget_one_pod_at_a_time(sandbox: &Sandbox) {
    let (app, _) = Scene::with(sandbox, "node-deadline", json!(fixtures::stateful_set("web", 2))).await;
    app.budget("web", max_unavailable("web", 0)).await;
    app.budget("other", min_available("web", 2)).await;
    let set = async |deadline: &str| {
        let annotation = format!("levee.dev/deadline={deadline}");
        sandbox.kubectl_ok(["annotate", "--overwrite", "node", &app.node, &annotation]).await.unwrap();
    };
    app.hold_replacements();
    app.node_is("cordon").await;
    set("soon").await;
    held_by("The node's levee.dev/deadline is ignored", &app, "web-0").await;
    set(" 1H ").await;
    held_by(&format!("{RUNNING} 60 min"), &app, "web-0").await;
    app.ask("explain web-0").await.says(&[RUNNING]);
    refused(app.evict("web-1").await, 429, RUNNING);

    set("15s").await;
    app.evict_patiently("web-0").await;
    refused(app.evict("web-1").await, 429, RUNNING);
    app.release_replacements();
    app.drain().await;
    app.event("other", "DeadlinePassed", "admitted beyond the limit").await;
}
