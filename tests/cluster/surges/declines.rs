//! Where two copies may not run, or a detached pod would stop serving.

use super::*;
use crate::commands::pdb;

pub async fn all(sandbox: &Sandbox) {
    let recreate = json!({"strategy": {"type": "Recreate"}});
    let policy = |selector| {
        let spec =
            json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {"matchLabels": selector}}]}]});
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "web"}, "spec": spec})
    };
    let limit = |selector| json!({"selector": {"matchLabels": selector}, "maxUnavailable": 1});
    let budget = |selector| json!({"apiVersion": "policy.kruise.io/v1beta1", "kind": "PodUnavailableBudget", "metadata": {"name": "one"}, "spec": limit(selector)});
    let rule = json!({"topologyKey": "kubernetes.io/os", "labelSelector": {"matchLabels": {"app": "web"}}});
    let spread = json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    // No node has this label, so that both pods can run on one.
    let terms = json!([with(&rule, json!({"topologyKey": "example.com/rack"}))]);
    let anti_affinity =
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
    together!(
        by_the_workload(sandbox, "recreate", deployment(1, recreate), "has the Recreate strategy"),
        by_the_workload(sandbox, "no-surge", deployment(1, max_surge(0)), "has maxSurge: 0"),
        by_the_workload(
            sandbox,
            "stateful",
            json!(fixtures::stateful_set("web", 1)),
            "a StatefulSet never runs two"
        ),
        by_a_selector(sandbox, "hash-service", service, "Service web selects on pod-template-hash"),
        by_a_selector(sandbox, "hash-policy", policy, "NetworkPolicy web selects on pod-template-hash"),
        by_a_selector(
            sandbox,
            "hash-pdb",
            |hash| pdb("web", limit(hash)),
            "PodDisruptionBudget web selects on"
        ),
        by_a_selector(sandbox, "hash-budget", budget, "budget one selects on pod-template-hash"),
        by_a_claim(sandbox),
        by_a_rollout(sandbox),
        by_placement(
            sandbox,
            "spread",
            json!({"topologySpreadConstraints": [with(&rule, spread)]}),
            "required spread"
        ),
        by_placement(sandbox, "repelled", anti_affinity, "required anti-affinity"),
        by_an_admission_policy(sandbox, "fixed-labels", "labels"),
        by_an_admission_policy(sandbox, "fixed-annotations", "annotations"),
        dry_runs_and_audits_change_nothing(sandbox),
    );
}

/// `explain` and `drain-check` know it beforehand. The refusal says it once a real eviction has been tried.
async fn is_declined(app: &Scene, pod: &str, why: &str) {
    app.ask(&format!("explain {pod}")).await.says(&["levee does not start a replacement first", why]);
    assert_eq!(app.ask(&format!("drain-check {}", app.node)).await.code, 3);
    let says_why = async || Ok(refused(app.evict(pod).await, 429, "no room").message.contains(why));
    until(why, says_why).await.unwrap();
    assert!(!is_owned_by(&app.pods().get(pod).await.unwrap(), "Deployment"));
}

async fn by_the_workload(sandbox: &Sandbox, name: &str, workload: Value, why: &str) {
    let (app, pods) = Scene::with(sandbox, name, workload).await;
    app.surging(min_available("web", 1)).await;
    is_declined(&app, &pods[0], why).await;
}

async fn by_a_selector(sandbox: &Sandbox, name: &str, object: impl Fn(Value) -> Value, why: &str) {
    let (app, pods) = Scene::shut(sandbox, name, 1, json!({})).await;
    let hash = app.pods().get(&pods[0]).await.unwrap().labels()[HASH].clone();
    let created = app.create(object(json!({HASH: hash}))).await;
    if created.types.is_some_and(|types| types.kind.ends_with("Budget")) {
        held_by(why, &app, &pods[0]).await;
    }
    is_declined(&app, &pods[0], why).await;
}

async fn by_a_claim(sandbox: &Sandbox) {
    // Bound to a node by name, the pod starts although its claim has no volume.
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let spec = json!({"template": {"spec": {"nodeName": "claim-old", "volumes": volumes}}});
    let (app, pods) = Scene::shut(sandbox, "claim", 1, spec).await;
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    app.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec})).await;
    is_declined(&app, &pods[0], "its claim data is ReadWriteOnce").await;
    app.event(&pods[0], "SurgeDeclined", "ReadWriteOnce").await;
}

async fn by_placement(sandbox: &Sandbox, name: &str, spec: Value, why: &str) {
    let (app, pods) = Scene::shut(sandbox, name, 2, json!({"template": {"spec": spec}})).await;
    is_declined(&app, &pods[0], why).await;
    app.event(&pods[0], "SurgeDeclined", "matchLabelKeys: [pod-template-hash]").await;
}

/// Where not even an annotation may change, the reason is kept in the record of the wait.
async fn by_an_admission_policy(sandbox: &Sandbox, name: &str, field: &str) {
    let (app, pods) = Scene::shut(sandbox, name, 1, json!({})).await;
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]});
    let expression = format!("object.metadata.{field} == oldObject.metadata.{field}");
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}},
        "validations": [{"expression": expression, "message": "pods are fixed here"}],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding)] {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        sandbox.apply(&object.to_string()).await.unwrap();
    }
    let change = kube::api::Patch::Merge(json!({"metadata": {field: {"probe": "1"}}}));
    let dry_run = kube::api::PatchParams::default().dry_run();
    until("the policy to bind", async || Ok(app.pods().patch(&pods[0], &dry_run, &change).await.is_err()))
        .await
        .unwrap();
    app.begin_surge(&pods[0]).await;
    held_by("pods are fixed here", &app, &pods[0]).await;
    app.event(&pods[0], "SurgeDeclined", "pods are fixed here").await;
}

async fn by_a_rollout(sandbox: &Sandbox) {
    let (app, pods) = Scene::shut(sandbox, "rolling", 1, json!({})).await;
    app.hold_replacements();
    app.roll("Deployment", "web", "app:2").await;
    app.has(2, 0).await;
    held_by("a rollout of Deployment web is under way", &app, &pods[0]).await;
    is_declined(&app, &pods[0], "a rollout of Deployment web is under way").await;
}

async fn dry_runs_and_audits_change_nothing(sandbox: &Sandbox) {
    let (app, pods) = Scene::shut(sandbox, "dry", 3, max_surge(3)).await;
    app.hold_replacements();
    let version = async || app.pods().get(&pods[0]).await.unwrap().resource_version();
    let untouched = version().await;
    refused(app.could_evict(&pods[0]).await, 429, STARTS_FIRST);
    // Remedies are applied in order, so one for the dry run would have come before this one.
    app.begin_surge(&pods[1]).await;
    app.has(4, 1).await;
    assert_eq!(version().await, untouched);

    app.edit_budget("web", json!({"metadata": {"annotations": {"levee.dev/mode": "audit"}}})).await;
    app.status_where("web", |status| status["mode"] == "audit").await;
    app.has(3, 0).await;
    app.evict_patiently(&pods[0]).await;
    app.gone(&pods[0]).await;
    app.has(3, 0).await;
}
