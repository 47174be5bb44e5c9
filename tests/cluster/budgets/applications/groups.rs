//! `levee.dev/gang-key` and `levee.dev/shard-key`.

use futures::future::join_all;

use super::{gate::Gate, *};

#[tokio::test]
async fn the_limit_counts_gangs_and_applies_within_shards() {
    together!(
        a_gang_goes_as_one(),
        a_gang_has_its_stated_size_and_may_take_several_labels(),
        shards_roll_out_and_scale_down(),
        a_pod_without_the_label_is_refused_and_a_shut_budget_gets_a_warning(),
        gangs_keep_to_one_zone(),
        all_four_settings_work_together_from_a_policy(),
    );
}

async fn a_gang_goes_as_one() {
    let app = Space::shared("gangs").await;
    parts(&app, &["a", "b", "c"], 3).await;
    app.annotated_budget("all", all_but(1), json!({GANG_KEY: "app"})).await;
    app.counts("all", [3, 2, 3, 1]).await;

    app.hold_replacements();
    app.evict("a-0").await.unwrap();
    refused(app.evict("b-0").await, 429, "2 of 3 gangs available, 2 required");
    for outcome in join_all(["a-1", "a-2"].map(|pod| app.evict(pod))).await {
        outcome.unwrap();
    }
    app.settled("all", [3, 2, 2, 0]).await;

    // The names have come back, and the pass has not.
    app.release_replacements();
    app.settled("all", [3, 2, 3, 1]).await;
    set_ready(&app, "b-0", false).await;
    app.counts("all", [3, 2, 2, 0]).await;
    refused(app.delete("a-1").await, 403, "b-0 (not Ready)");

    // A gang that is down goes free even beyond the limit.
    set_ready(&app, "c-0", false).await;
    app.counts("all", [3, 2, 1, 0]).await;
    app.could_evict("b-1").await.unwrap();

    // One that is no longer wanted is forgotten.
    set_ready(&app, "b-0", true).await;
    app.api("apps/v1", "StatefulSet").delete("c", &Default::default()).await.unwrap();
    app.counts("all", [2, 1, 2, 1]).await;
}

async fn a_gang_has_its_stated_size_and_may_take_several_labels() {
    let app = Space::shared("gang-sizes").await;
    let start = async |name: &str, set: &str, index: &str| {
        let labels = json!({"part-of": "all", "set": set, "index": index});
        let metadata = json!({"labels": labels, "annotations": {"leaderworkerset.sigs.k8s.io/size": "2"}});
        app.create(with(fixtures::pod(name, "web"), json!({"metadata": metadata}))).await;
    };
    for (name, set, index) in [("x0-a", "x", "0"), ("x0-b", "x", "0"), ("y0-a", "y", "0")] {
        start(name, set, index).await;
    }
    app.ready("web", 3).await;
    app.annotated_budget("all", all_but(1), json!({GANG_KEY: "set, index"})).await;
    app.counts("all", [2, 1, 1, 0]).await;
    refused(app.could_evict("x0-a").await, 429, "1 of 2 gangs available");
    app.could_evict("y0-a").await.unwrap();

    start("y0-b", "y", "0").await;
    app.counts("all", [2, 1, 2, 1]).await;
    app.evict("x0-a").await.unwrap();
    refused(app.evict("y0-a").await, 429, "1 of 2 gangs available");
}

async fn shards_roll_out_and_scale_down() {
    let app = Space::shared("shard-key").await;
    parts(&app, &["a", "b"], 3).await;
    app.annotated_budget("all", all_but(1), json!({SHARD_KEY: POD_INDEX})).await;
    app.counts("all", [6, 3, 6, 3]).await;
    join_all(["a", "b"].map(|set| app.roll("StatefulSet", set, "app:2"))).await;
    join_all(["a", "b"].map(|set| app.rolled(set, 3, "app:2"))).await;
    join_all(["a", "b"].map(|set| app.scale("StatefulSet", set, 2))).await;
    app.settled("all", [4, 2, 4, 2]).await;
}

async fn a_pod_without_the_label_is_refused_and_a_shut_budget_gets_a_warning() {
    let app = Space::shared("group-labels").await;
    parts(&app, &["a", "b"], 2).await;
    let spec = |least: u32| with(all_but(0), json!({"maxUnavailable": null, "minAvailable": least}));
    for (key, label, words) in [
        (GANG_KEY, "app", "with 2 gangs, minAvailable: 2 never allows"),
        (SHARD_KEY, POD_INDEX, "with 2 pods in shard 0, minAvailable: 2 never allows"),
    ] {
        // levee goes by its cache, which may have yet to show the pods.
        let warns = async || Ok(app.warnings("all", spec(2), json!({key: label})).await.contains(words));
        until(words, warns).await.unwrap();
        assert_eq!(app.warnings("all", spec(1), json!({key: label})).await, "");
        let warnings = app.warnings("all", spec(1), json!({key: "tier"})).await;
        assert!(warnings.contains("lacks the label tier"), "{warnings}");
        let budget = app.budget_object("all", spec(1), json!({key: "not a label"}));
        assert!(outcome(app.try_create(budget).await).unwrap_err().message.contains("not a pod label key"));

        app.annotated_budget("all", all_but(4), json!({key: "tier"})).await;
        refused(app.could_evict("a-0").await, 429, "the label tier, which this pod lacks");
        app.budgets().delete("all", &Default::default()).await.unwrap();
    }
}

async fn gangs_keep_to_one_zone() {
    let app = Space::shared("gang-zones").await;
    for (name, node) in [("a", "node-0"), ("b", "node-0"), ("c", "node-1")] {
        app.run(with(part(name, 2), json!({"spec": {"template": {"spec": {"nodeName": node}}}})), 2).await;
    }
    let settings = json!({GANG_KEY: "app", "levee.dev/topology-key": "topology.kubernetes.io/zone"});
    app.annotated_budget("all", all_but(2), settings).await;
    app.counts("all", [3, 1, 3, 2]).await;
    app.hold_replacements();
    app.evict("a-0").await.unwrap();
    refused(app.evict("c-0").await, 429, "zone-a is disrupted");
    for pod in ["b-0", "a-1", "b-1"] {
        app.evict(pod).await.unwrap();
    }
    app.settled("all", [3, 1, 1, 0]).await;
}

/// One StatefulSet of eight pods: two shards, each of two gangs of two.
async fn all_four_settings_work_together_from_a_policy() {
    let app = Space::shared("all-settings").await;
    let (pods, gate) = (app.stateful_set("web", 8).await, Gate::start(&app).await);
    for (index, pod) in pods.iter().enumerate() {
        let labels = json!({"shard": (index / 4).to_string(), "gang": (index / 2 % 2).to_string()});
        app.update(pod, json!({"metadata": {"labels": labels}})).await.unwrap();
    }
    gate.serve(&app, &pods).await;
    ready_for(&app, &pods[1..], 2 * HOUR).await;
    let settings = json!({MIN_READY: "1h", GATE: gate.url(), GANG_KEY: "gang", SHARD_KEY: "shard"});
    let policy = json!({
        "apiVersion": "levee.dev/v1alpha1", "kind": "BudgetPolicy", "metadata": {"name": app.name},
        "spec": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": app.name}},
            "template": {"metadata": {"annotations": settings}, "spec": {"maxUnavailable": 1}},
        },
    });
    app.sandbox.apply(&policy.to_string()).await.unwrap();

    gate.say(503, "no");
    comes_to_refuse(&app, "web-4", "answered 503").await;
    let refusal = comes_to_refuse(&app, "web-2", "web-0 is settling").await;
    assert!(refusal.contains("1 of 2 gangs available in shard 0"), "{refusal}");
    gate.say(200, "");
    app.annotate("web-4", kubelet::STOP_DELAY_MS, Some("3600000")).await;
    app.evict_patiently("web-4").await;
    gate.say(503, "no");
    app.evict("web-5").await.expect("its gang is down already");
    refused(app.evict("web-6").await, 429, "gangs available in shard 1");
    app.sandbox.kubectl_ok(["delete", "budgetpolicy", &app.name, "--wait=false"]).await.unwrap();
}
