//! The manifests that docs/applications.md shows, on stand-ins for the applications.

use futures::future::join_all;
use kube::ResourceExt;

use super::{gate::Gate, *};
use crate::budgets::counting::owned_by;

#[tokio::test]
async fn each_recipe_does_what_its_page_says() {
    together!(a_quorum_store(), a_log(), a_ring(), a_leader_worker_set(), an_operator_with_a_primary());
}

async fn apply(app: &Space, recipe: &str) {
    let read =
        |path: &str| std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let manifest = read(&format!("manifests/examples/recipes/{recipe}.yaml"));
    assert!(
        read("docs/applications.md").contains(&format!("```yaml\n{manifest}```")),
        "the page's {recipe} differs"
    );
    app.sandbox.apply_in(&app.name, &manifest).await.unwrap();
}

async fn a_quorum_store() {
    let app = Space::shared("recipe-quorum").await;
    ready_for(&app, &app.stateful_set("store", 3).await, HOUR).await;
    apply(&app, "quorum").await;
    app.counts("store", [3, 2, 3, 1]).await;
    app.evict("store-0").await.unwrap();
    comes_to_refuse(&app, "store-1", "store-0 is settling").await;
    ready_for(&app, &["store-0"], 121).await;
    comes_to_admit(&app, "store-1").await;

    for pod in ["store-0", "store-1"] {
        set_ready(&app, pod, false).await;
    }
    app.counts("store", [3, 2, 1, 0]).await;
    refused(app.evict("store-0").await, 429, "while too few others are available");
}

async fn a_log() {
    let app = Space::shared("recipe-log").await;
    let gate = Gate::start(&app).await;
    let brokers = with(fixtures::stateful_set("broker", 3), json!({"spec": {"template": gate.named_port()}}));
    gate.serve(&app, &app.run(brokers, 3).await).await;
    gate.say(503, "orders-7 would fall below min.insync.replicas");
    apply(&app, "log").await;
    comes_to_refuse(&app, "broker-0", "orders-7 would fall below min.insync.replicas").await;
    gate.say(200, "");
    app.evict_patiently("broker-0").await;
}

async fn a_ring() {
    let app = Space::shared("recipe-ring").await;
    let zone = |name| with(part(name, 2), template_labels(json!({"rollout-group": "ingester"})));
    join_all(["zone-a", "zone-b", "zone-c"].map(|name| app.run(zone(name), 2))).await;
    apply(&app, "ring").await;
    app.counts("ingester", [6, 4, 6, 2]).await;
    app.hold_replacements();
    app.evict("zone-b-0").await.unwrap();
    refused(app.evict("zone-a-0").await, 429, "2 of 3 pods available in shard 0");
    app.evict("zone-a-1").await.unwrap();
    refused(app.evict("zone-c-1").await, 429, "in shard 1");
}

/// The test builds what LeaderWorkerSet's controller does: a StatefulSet of leaders, each of which owns
/// a StatefulSet of workers.
async fn a_leader_worker_set() {
    const NAME: &str = "leaderworkerset.sigs.k8s.io/name";
    let app = Space::shared("recipe-lws").await;
    let set = |name: &str| {
        let metadata =
            json!({"labels": {NAME: "llm"}, "annotations": {"leaderworkerset.sigs.k8s.io/size": "3"}});
        with(fixtures::stateful_set(name, 2), json!({"spec": {"template": {"metadata": metadata}}}))
    };
    let form_group = async |index: u32| {
        let (leader, label) =
            (format!("llm-{index}"), json!({"leaderworkerset.sigs.k8s.io/group-index": index.to_string()}));
        app.update(&leader, json!({"metadata": {"labels": label}})).await.unwrap();
        let owner = owned_by(&app.api("v1", "Pod").get(&leader).await.unwrap());
        app.run(with(with(set(&leader), owner), template_labels(label)), 2).await;
    };
    app.run(set("llm"), 2).await;
    join_all([0, 1].map(form_group)).await;
    apply(&app, "leader-worker-set").await;
    app.counts("llm", [2, 1, 2, 1]).await;

    set_ready(&app, "llm-0-1", false).await;
    app.counts("llm", [2, 1, 1, 0]).await;
    app.budget("plain", json!({"selector": {"matchLabels": {NAME: "llm"}}, "maxUnavailable": 1})).await;
    refused(app.delete("llm-0").await, 403, "\"plain\"");
    app.budgets().delete("plain", &Default::default()).await.unwrap();
    comes_to_admit(&app, "llm-0").await;

    // The controller restarts a group by deleting its leader, whose workers follow.
    let uid = app.uid("llm-0").await;
    app.hold_replacements();
    app.delete("llm-0").await.unwrap();
    replaced(&app, "llm-0", &uid).await;
    app.emptied("llm-0").await;
    refused(app.evict("llm-1-0").await, 429, "1 of 2 gangs available");
    app.release_replacements();
    form_group(0).await;
    app.settled("llm", [2, 1, 2, 1]).await;

    // A scale-down by more groups than the limit finishes too.
    app.scale("StatefulSet", "llm", 4).await;
    app.ready("llm", 4).await;
    join_all([2, 3].map(form_group)).await;
    app.counts("llm", [4, 3, 4, 1]).await;
    app.scale("StatefulSet", "llm", 1).await;
    app.settled("llm", [1, 0, 1, 1]).await;
}

async fn an_operator_with_a_primary() {
    let app = Space::shared("recipe-primary").await;
    let set_role = async |pod: &str, role: &str| {
        app.update(pod, json!({"metadata": {"labels": {"role": role}}})).await.unwrap();
    };
    for (pod, role) in app.stateful_set("db", 3).await.iter().zip(["primary", "replica", "replica"]) {
        set_role(pod, role).await;
    }
    apply(&app, "primary").await;
    app.counts("db-primary", [1, 1, 1, 0]).await;
    app.counts("db", [3, 2, 3, 1]).await;
    app.hold_replacements();

    let operator = async {
        app.pending("db-0", "True", "EVICT").await;
        assert_eq!(app.pods().get("db-0").await.unwrap().labels()["role"], "primary");
        set_role("db-0", "replica").await;
        set_role("db-1", "primary").await;
    };
    tokio::join!(app.evict_patiently("db-0"), operator);
    app.settled("db", [3, 2, 2, 0]).await;
    app.release_replacements();
    app.settled("db", [3, 2, 3, 1]).await;
    refused(app.evict("db-1").await, 429, "\"db-primary\"");
    app.evict("db-2").await.unwrap();
}
