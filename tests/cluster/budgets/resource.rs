//! The budget object itself: its CRD, its validation and who owns its fields.

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Resource,
    api::{DynamicObject, Patch, PatchParams},
};
use levee_sandbox::fixtures;
use serde_json::{Value, json};

use super::{counting::targeting, world::*};

#[tokio::test]
async fn an_invalid_budget_is_refused_with_the_field_and_what_is_accepted() {
    let app = Space::shared("invalid").await;
    let good = || max_unavailable("web", 1);
    let target = targeting("apps/v1", "Deployment", "web");
    let specs = [
        (json!({"maxUnavailable": 1}), "exactly one of selector and targetRef"),
        (with(good(), target), "exactly one of selector and targetRef"),
        (with(good(), json!({"minAvailable": 1})), "exactly one of maxUnavailable and minAvailable"),
        (json!({"selector": {}, "maxUnavailable": 1}), "must not be empty"),
        (max_unavailable("web", -1), "an integer of 0 or more"),
        (min_available("web", "101%"), "from 0% to 100%"),
        (max_unavailable("not a label", 1), "spec.selector"),
        (targeting("apps", "Deployment", "web"), "such as apps/v1"),
        (with(good(), json!({"protectOperations": ["DRAIN"]})), "EVICT"),
        (with(good(), json!({"protectTotalReplicas": 0})), "protectTotalReplicas"),
    ];
    let annotations = [
        (json!({"levee.dev/mode": "dry-run"}), "enforce or audit"),
        (json!({"levee.dev/topolgy-key": "zone"}), "levee.dev/topology-key"),
        (json!({"levee.dev/unready-pods": "never"}), "always or if-healthy"),
        (json!({"kruise.io/pub-protect-operations": "evict;delete"}), "DELETE, EVICT, UPDATE and RESIZE"),
    ];
    let cases = specs.map(|(spec, words)| (spec, json!({}), words));
    for (spec, annotations, words) in
        cases.into_iter().chain(annotations.map(|(a, words)| (good(), a, words)))
    {
        let status =
            outcome(app.try_create(app.budget_object("bad", spec, annotations)).await).expect_err(words);
        assert!(status.message.contains(words), "no {words:?} in: {}", status.message);
    }
}

/// What `kubectl create` prints on standard error.
async fn warnings(app: &Space, spec: Value) -> String {
    let file = app.sandbox.dir().join(format!("{}.json", app.name));
    std::fs::write(&file, app.budget_object("web", spec, json!({})).to_string()).unwrap();
    let create = ["create", "--dry-run=server", "-n", &app.name, "-f", file.to_str().unwrap()];
    let output = app.sandbox.kubectl(create).output().await.unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{warnings}");
    warnings
}

#[tokio::test]
async fn a_budget_that_will_disappoint_gets_a_warning() {
    let app = Space::shared("warnings").await;
    app.deployment("web", 2).await;
    app.run(with(fixtures::deployment("db", 2), json!({"spec": {"strategy": {"type": "Recreate"}}})), 2)
        .await;
    assert_eq!(warnings(&app, max_unavailable("web", 1)).await, "");
    for (spec, words) in [
        (max_unavailable("web", "0%"), "maxUnavailable: 0% never allows"),
        (min_available("web", 2), "with 2 replicas, minAvailable: 2 never allows"),
        (targeting("apps/v1", "Deployment", "wbe"), "Deployment wbe does not exist"),
        (targeting("apps/v1", "Deployment", "db"), "Recreate"),
        (max_unavailable("db", 1), "Recreate"),
    ] {
        let warnings = warnings(&app, spec).await;
        assert!(warnings.contains(words), "no {words:?} in: {warnings}");
    }
    let system = Space::shared("kube-node-lease").await;
    assert!(
        warnings(&system, max_unavailable("dns", 1))
            .await
            .contains("does not guard pods in namespace kube-node-lease")
    );
}

#[tokio::test]
async fn both_versions_are_served_with_columns_and_descriptions() {
    let app = Space { version: "v1alpha1", ..Space::shared("versions").await };
    app.deployment("web", 3).await;
    app.budget("web", max_unavailable("web", 1)).await;
    app.counts("web", [3, 2, 3, 1]).await;
    let table = app.sandbox.kubectl_ok(["get", "pub", "-n", &app.name]).await.unwrap();
    let cells: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().take(5).collect()).collect();
    assert_eq!(cells, [["NAME", "ALLOWED", "CURRENT", "DESIRED", "TOTAL"], ["web", "1", "3", "2", "3"]]);
    let explained = app.sandbox.kubectl_ok(["explain", "pub.spec.maxUnavailable"]).await.unwrap();
    assert!(explained.contains("may be unavailable"), "{explained}");
}

#[tokio::test]
async fn writing_the_status_takes_no_field_from_whoever_applied_the_budget() {
    let app = Space::shared("ownership").await;
    let apply = async |spec, metadata| {
        let budget = with(app.budget_object("web", spec, json!({})), json!({"metadata": metadata}));
        app.budgets().patch("web", &PatchParams::apply("gitops"), &Patch::Apply(budget)).await.unwrap()
    };
    let namespace = Api::<Namespace>::all(app.sandbox.client()).get(&app.name).await.unwrap();
    let metadata = json!({
        "annotations": {"levee.dev/mode": "audit"},
        "labels": {"team": "shop"},
        "finalizers": ["example.com/keep"],
        "ownerReferences": [namespace.controller_owner_ref(&())],
    });
    let owned = |budget: DynamicObject| {
        budget
            .metadata
            .managed_fields
            .unwrap()
            .into_iter()
            .find(|entry| entry.manager.as_deref() == Some("gitops"))
    };
    let before = owned(apply(max_unavailable("web", 1), metadata).await).unwrap();
    app.counts("web", [0, 0, 0, 0]).await;
    assert_eq!(owned(app.budgets().get("web").await.unwrap()), Some(before));
    let applied = apply(min_available("web", 1), json!({})).await;
    assert_eq!(applied.metadata.annotations.unwrap_or_default().len(), 0);
}

#[tokio::test]
async fn another_writer_of_the_status_is_reported_and_corrected() {
    let app = Space::shared("rival").await;
    app.bare_pods("web", 1).await;
    app.budget("web", min_available("web", 1)).await;
    let params = PatchParams { field_manager: Some("kruise-manager".into()), ..Default::default() };
    let generous = Patch::Merge(json!({"status": {"currentAvailable": 9, "unavailableAllowed": 8}}));
    app.budgets().patch_status("web", &params, &generous).await.unwrap();
    refused(app.evict("web-0").await, 429, "no room");
    app.event("web", "AnotherWriter", "kruise-manager").await;
    app.counts("web", [1, 1, 1, 0]).await;
}
