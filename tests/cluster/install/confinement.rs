//! What levee's account can do to pods and workloads, under the shipped roles and admission policy.

use anyhow::ensure;
use kube::api::{Patch, PatchParams};
use levee_sandbox::{fixtures, until};
use serde_json::{Value, json};

use super::site::{ACCOUNT, Site};
use crate::budgets::world::{Outcome, Space, outcome, with};

const PENDING: &str = "levee.dev/DisruptionPending";

/// A namespace with the pod `web`, as an administrator and as levee, once the role and the policy hold.
async fn stage(name: &str) -> (Space, Space) {
    let site = Site::shared().await;
    let admin = Space::new(&site.sandbox, name).await;
    let levee = Space { client: site.sandbox.client_as(ACCOUNT, &[]), ..admin.clone() };
    admin.create(fixtures::pod("web", "web")).await;
    let confined = async || Ok(levee.could_evict("web").await.is_err_and(|s| s.message.contains("UID")));
    until("the policy to hold", confined).await.unwrap();
    (admin, levee)
}

#[track_caller]
fn forbidden(outcome: Outcome, words: &str) {
    let status = outcome.expect_err(words);
    assert!(status.code == 403 && status.message.contains(words), "not {words:?}: {status:?}");
}

async fn patch_status(space: &Space, patch: Value) -> Outcome {
    outcome(space.pods().patch_status("web", &PatchParams::default(), &Patch::Strategic(patch)).await)
}

fn conditions(conditions: Value) -> Value {
    json!({"status": {"conditions": conditions}})
}

#[tokio::test]
async fn levee_can_write_its_own_condition_and_nothing_else_of_a_pod() {
    let (admin, levee) = stage("confined-status").await;
    let pending = |status| conditions(json!([{"type": PENDING, "status": status}]));
    let removal = |name| conditions(json!([{"type": name, "$patch": "delete"}]));
    patch_status(&levee, pending("True")).await.unwrap();
    let running = json!({"phase": "Running", "podIP": "10.0.0.1", "conditions": [
        {"type": "Ready", "status": "True"}, {"type": "PodScheduled", "status": "True"},
    ]});
    patch_status(&admin, json!({"status": running})).await.unwrap();
    let uid = json!({"metadata": {"uid": admin.uid("web").await}});
    for patch in [pending("False"), removal(PENDING), pending("True")] {
        patch_status(&levee, with(patch, uid.clone())).await.unwrap();
    }

    let before = admin.pods().get("web").await.unwrap();
    let own = json!({"type": PENDING, "status": "False"});
    for (patch, words) in [
        (conditions(json!([{"type": "Ready", "status": "False"}])), "no condition but"),
        (conditions(json!([own, {"type": "DisruptionTarget", "status": "True"}])), "no condition but"),
        (removal("Ready"), "no condition but"),
        (conditions(Value::Null), "no condition but"),
        (json!({"status": {"phase": "Failed"}}), "nothing in a pod's status"),
        (json!({"status": {"message": "new", "conditions": [own]}}), "nothing in a pod's status"),
        (json!({"status": {"podIP": null, "podIPs": null}}), "nothing in a pod's status"),
        (json!({"metadata": {"labels": {"app": "other"}}}), "metadata"),
        (json!({"metadata": {"labels": null}}), "metadata"),
        (json!({"metadata": {"annotations": {"pub.kruise.io/no-protect": "true"}}}), "metadata"),
        (json!({"metadata": {"finalizers": ["example.com/hold"]}}), "metadata"),
    ] {
        forbidden(patch_status(&levee, patch).await, words);
    }
    forbidden(levee.set_image("web", "other").await, "cannot patch");
    forbidden(levee.delete("web").await, "cannot delete");
    // The API server drops these two from a write of the status.
    let image = json!({"spec": {"containers": [{"name": fixtures::CONTAINER, "image": "other"}]}});
    patch_status(&levee, with(image, json!({"metadata": {"managedFields": [{}]}}))).await.unwrap();
    assert_eq!(admin.pods().get("web").await.unwrap(), before);
}

#[tokio::test]
async fn levee_can_scale_a_replica_set_down_and_change_no_workload_otherwise() {
    let (admin, levee) = stage("confined-scale").await;
    admin.create(fixtures::deployment("web", 3)).await;
    admin.create(fixtures::stateful_set("web", 3)).await;
    admin.create(with(fixtures::deployment("web", 3), json!({"kind": "ReplicaSet"}))).await;
    let params = PatchParams::default();
    let scale = async |space: &Space, kind, replicas| {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        outcome(space.api("apps/v1", kind).patch_scale("web", &params, &patch).await)
    };
    // A scale of zero has no `replicas` field.
    for replicas in [2, 0] {
        scale(&levee, "ReplicaSet", replicas).await.unwrap();
        forbidden(scale(&levee, "ReplicaSet", replicas + 1).await, "may not scale a ReplicaSet up");
    }
    assert_eq!(admin.api("apps/v1", "ReplicaSet").get("web").await.unwrap().data["spec"]["replicas"], 0);
    scale(&admin, "ReplicaSet", 5).await.unwrap();

    let pod = json!({"spec": {"containers": [{"name": fixtures::CONTAINER, "image": "other"}]}});
    let image = Patch::Merge(json!({"spec": {"template": pod}}));
    for kind in ["Deployment", "StatefulSet", "ReplicaSet"] {
        forbidden(outcome(levee.api("apps/v1", kind).patch("web", &params, &image).await), "cannot patch");
    }
    for kind in ["Deployment", "StatefulSet"] {
        forbidden(scale(&levee, kind, 1).await, "cannot patch");
    }
}

#[tokio::test]
async fn levee_can_evict_a_pod_only_by_its_uid() {
    let (admin, levee) = stage("confined-eviction").await;
    for options in [Value::Null, json!({"preconditions": {}}), json!({"preconditions": {"uid": ""}})] {
        forbidden(levee.evict_with("web", options).await, "UID precondition");
    }
    admin.could_evict("web").await.unwrap();
    levee.evict_with("web", json!({"preconditions": {"uid": admin.uid("web").await}})).await.unwrap();
    admin.gone("web").await;
}

#[tokio::test]
async fn kubernetes_finds_no_type_error_in_the_policies() {
    let site = Site::shared().await;
    for name in ["levee-remedies", "levee-keep-crds"] {
        let checked = async || {
            let status = site.kubectl("get validatingadmissionpolicy -o jsonpath={.status}", &[name]).await;
            ensure!(status == r#"{"observedGeneration":1,"typeChecking":{}}"#, "{status}");
            Ok(true)
        };
        until(&format!("{name} to pass the type check"), checked).await.unwrap();
    }
}
