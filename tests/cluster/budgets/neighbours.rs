//! Schedulers, autoscalers and OpenKruise, played as their sources behave.

use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::Patch};
use levee_sandbox::{fixtures, until};
use serde_json::json;

use super::world::*;

#[tokio::test]
async fn a_pod_that_any_scheduler_preempts_may_be_deleted() {
    let app = Space::shared("preemption").await;
    app.bare_pods("web", 3).await;
    app.budget("web", min_available("web", 3)).await;
    let scheduler = app.acting_as("gardener.cloud:system:kube-scheduler", "schedulers");
    let condemn = async |pod, status: &str, reason: &str| {
        let target = disruption_target(status, reason);
        scheduler.set_conditions(pod, target).await.unwrap();
        scheduler.delete(pod).await
    };
    refused(condemn("web-0", "True", "EvictionByEvictionAPI").await, 403, "no room");
    refused(condemn("web-0", "False", "PreemptionByScheduler").await, 403, "no room");
    condemn("web-0", "True", "PreemptionByScheduler").await.unwrap();
    condemn("web-1", "True", "DeletionByTaintManager").await.unwrap();
}

pub async fn autoscalers_delete_only_from_nodes_that_are_going(World { sandbox, .. }: &World) {
    let app = Space::new(sandbox, "autoscalers").await;
    let nodes = Api::<Node>::all(sandbox.client());
    let taint = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
    let cases = [
        ("system:serviceaccount:kube-system:karpenter", taint("karpenter.sh/disrupted")),
        ("system:serviceaccount:kube-system:cluster-autoscaler", taint("ToBeDeletedByClusterAutoscaler")),
        (
            "system:serviceaccount:karpenter:karpenter",
            json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}}),
        ),
        ("eks:node-manager", json!({"spec": {"unschedulable": true}})),
        (
            "system:serviceaccount:openshift-managed-upgrade-operator:managed-upgrade-operator",
            json!({"spec": {"unschedulable": true}}),
        ),
    ];
    for index in 0..cases.len() {
        let node = format!("going-{index}");
        sandbox.add_node(&node, "zone-a").await.unwrap();
        app.create(with(fixtures::pod(&node, "web"), json!({"spec": {"nodeName": node}}))).await;
    }
    app.ready("web", cases.len()).await;
    app.budget("web", min_available("web", cases.len())).await;
    for (index, (user, change)) in cases.into_iter().enumerate() {
        let (name, autoscaler) = (format!("going-{index}"), app.acting_as(user, "autoscalers"));
        refused(autoscaler.delete(&name).await, 403, "no room");
        nodes.patch(&name, &Default::default(), &Patch::Merge(&change)).await.unwrap();
        if change["spec"].is_null() {
            nodes.delete(&name, &Default::default()).await.unwrap();
        }
        refused(autoscaler.evict(&name).await, 429, "no room");
        refused(app.delete(&name).await, 403, "no room");
        autoscaler.delete(&name).await.unwrap();
        app.event(&name, "NodeRemoved", user).await;
    }
}

pub async fn an_update_in_place_is_judged_when_its_gate_closes(World { sandbox, .. }: &World) {
    let app = Space::new(sandbox, "in-place").await;
    let gate = |status: &str| json!({"type": "InPlaceUpdateReady", "status": status});
    for name in ["web-0", "web-1", "web-2"] {
        let gated = json!({"spec": {"readinessGates": [{"conditionType": "InPlaceUpdateReady"}]}});
        app.create(with(fixtures::pod(name, "web"), gated)).await;
        app.set_conditions(name, json!([gate("True")])).await.unwrap();
    }
    app.ready("web", 3).await;
    app.budget("web", max_unavailable("web", 1)).await;
    let sees_statuses = async || {
        let rules = ["get", "validatingwebhookconfiguration/levee", "-o=jsonpath={.webhooks[0].rules}"];
        Ok(sandbox.kubectl_ok(rules).await?.contains("pods/status"))
    };
    assert!(!sees_statuses().await.unwrap());
    let names = json!({"kind": "CloneSet", "plural": "clonesets"});
    let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "clonesets.apps.kruise.io"},
        "spec": {"group": "apps.kruise.io", "scope": "Namespaced", "names": names, "versions": [version]},
    });
    sandbox.apply(&crd.to_string()).await.unwrap();
    until("levee to notice OpenKruise", sees_statuses).await.unwrap();
    // A budget's first status shows that the API server has loaded entries which are newer still.
    Space::new(sandbox, "in-place-later").await.budget("none", max_unavailable("none", 1)).await;

    let begin = async |pod| {
        app.set_conditions(pod, json!([gate("False"), {"type": "Ready", "status": "False"}])).await
    };
    let (first, second) = tokio::join!(begin("web-0"), begin("web-1"));
    let ([begun, held], refusal) = match (first, second) {
        (Ok(()), second) => (["web-0", "web-1"], second),
        (first, second) => (second.map(|()| ["web-1", "web-0"]).unwrap(), first),
    };
    refused(refusal, 403, "no room");
    app.pending(held, "True", "UPDATE").await;
    app.set_image(begun, "app:2").await.unwrap();
    app.set_conditions(begun, json!([gate("True")])).await.unwrap();
    app.pending(held, "False", "Allowed").await;
    begin(held).await.unwrap();
}

/// levee runs with `--extra-exempt-users=volcano --extra-exempt-groups=batch`.
pub async fn extra_exemptions_leave_the_defaults_in_place(World { sandbox, .. }: &World) {
    let app = Space::new(sandbox, "extra-exempt").await;
    let pods = app.bare_pods("web", 5).await;
    app.budget("web", min_available("web", 5)).await;
    let callers = [("volcano", "a"), ("a", "batch"), ("system:kube-scheduler", "a"), ("a", "system:nodes")];
    for ((user, group), pod) in callers.into_iter().zip(&pods) {
        app.acting_as(user, group).delete(pod).await.unwrap();
    }
    refused(app.delete(&pods[4]).await, 403, "no room");
}
