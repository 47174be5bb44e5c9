//! What levee's account can do, under the shipped roles and admission policies.

use anyhow::ensure;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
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
    forbidden(levee.delete("web").await, "cannot delete");
    // The API server drops these two from a write of the status.
    let image = json!({"spec": {"containers": [{"name": fixtures::CONTAINER, "image": "other"}]}});
    patch_status(&levee, with(image, json!({"metadata": {"managedFields": [{}]}}))).await.unwrap();
    assert_eq!(admin.pods().get("web").await.unwrap(), before);
}

#[tokio::test]
async fn levee_can_detach_and_reattach_a_pod_and_patch_nothing_else() {
    let (admin, levee) = stage("confined-pod").await;
    let owner = |kind: &str| json!({"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": kind, "controller": true});
    let bystander = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "web", "uid": "other"});
    let owners = |owners: Value| json!({"metadata": {"ownerReferences": owners}});
    let owned = |kind| owners(json!([bystander, owner(kind)]));
    let labels = |labels: Value| json!({"metadata": {"labels": labels}});
    let annotations = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    let hash = |hash: Option<&str>| labels(json!({"pod-template-hash": hash}));
    let state = |state| annotations(json!({"levee.dev/surge-state": state}));
    let merge = async |space: &Space, patch: Value| {
        outcome(space.pods().patch("web", &PatchParams::default(), &Patch::Merge(patch)).await)
    };

    merge(&levee, state("declined")).await.unwrap();
    for mark in [Some("true"), None] {
        merge(&levee, annotations(json!({"karpenter.sh/do-not-disrupt": mark}))).await.unwrap();
    }
    forbidden(merge(&levee, owners(json!([owner("Deployment")]))).await, "no owner");
    merge(&admin, owned("StatefulSet")).await.unwrap();
    forbidden(merge(&levee, owned("Deployment")).await, "no owner");
    merge(&admin, with(with(owned("ReplicaSet"), hash(Some("a"))), annotations(json!({"team": "a"}))))
        .await
        .unwrap();
    for (kind, label) in [("Deployment", None), ("ReplicaSet", Some("a"))] {
        merge(&levee, with(with(owned(kind), hash(label)), state(kind))).await.unwrap();
    }

    let before = admin.pods().get("web").await.unwrap();
    let changed = |kind, change| owners(json!([bystander, with(owner(kind), change)]));
    for (patch, words) in [
        (hash(Some("b")), "no label"),
        (labels(json!({"app": "other"})), "no label"),
        (labels(json!({"new": ""})), "no label"),
        (labels(Value::Null), "no label"),
        (annotations(json!({"pub.kruise.io/no-protect": "true"})), "no annotation"),
        (annotations(json!({"team": "b"})), "no annotation"),
        (annotations(Value::Null), "no annotation"),
        (owned("StatefulSet"), "no owner"),
        (changed("Deployment", json!({"apiVersion": "example.com/v1"})), "no owner"),
        (changed("Deployment", json!({"controller": false})), "no owner"),
        (changed("ReplicaSet", json!({"uid": "another"})), "no owner"),
        (owners(json!([bystander])), "no owner"),
        (owners(json!([owner("Deployment")])), "no owner"),
        (json!({"metadata": {"finalizers": ["example.com/hold"]}}), "metadata"),
        (json!({"spec": {"activeDeadlineSeconds": 1}}), "spec"),
    ] {
        forbidden(merge(&levee, patch).await, words);
    }
    forbidden(levee.set_image("web", "other").await, "spec");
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
    for name in ["levee-remedies", "levee-account", "levee-keep-crds"] {
        let checked = async || {
            let status = site.kubectl("get validatingadmissionpolicy -o jsonpath={.status}", &[name]).await;
            ensure!(status == r#"{"observedGeneration":1,"typeChecking":{}}"#, "{status}");
            Ok(true)
        };
        until(&format!("{name} to pass the type check"), checked).await.unwrap();
    }
}

/// levee's account, once the policy `levee-account` holds.
async fn account() -> (Site, Space) {
    let site = Site::shared().await;
    let client = site.sandbox.client_as(ACCOUNT, &[]);
    let levee =
        Space { sandbox: site.sandbox.clone(), client, name: site.namespace.into(), version: "v1beta1" };
    let is_confined = async || {
        Ok(would_create(&levee, lease("other")).await.is_err_and(|why| why.message.contains("no Lease")))
    };
    until("the policy to hold", is_confined).await.unwrap();
    (site, levee)
}

fn lease(name: &str) -> Value {
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}})
}

async fn would_create(space: &Space, object: Value) -> Outcome {
    let api = space.api(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
    let dry_run = PostParams { dry_run: true, field_manager: None };
    outcome(api.create(&dry_run, &serde_json::from_value(object).unwrap()).await)
}

#[tokio::test]
async fn levee_can_register_only_itself_and_only_for_what_it_reviews() {
    let (_, levee) = account().await;
    let would_register = async |kind: &str, client_config: Value, [group, resource, operation]: [&str; 3]| {
        let entry = json!({
            "name": "entry.levee.dev", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client_config,
            "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}],
        });
        let kind = GroupVersionKind::gvk(
            "admissionregistration.k8s.io",
            "v1",
            &format!("{kind}WebhookConfiguration"),
        );
        let api = Api::<DynamicObject>::all_with(levee.client.clone(), &ApiResource::from_gvk(&kind));
        let patch = Patch::Merge(json!({"webhooks": [entry]}));
        outcome(api.patch("levee", &PatchParams::default().dry_run(), &patch).await)
    };
    let service = |namespace: &str, name: &str| json!({"service": {"namespace": namespace, "name": name}});
    let own = || service("levee-system", "levee");
    let (deletes, planes) =
        (["", "pods", "DELETE"], ["controlplane.cluster.x-k8s.io", "kubeadmcontrolplanes", "UPDATE"]);

    for (kind, reviewed) in [("Validating", deletes), ("Mutating", planes)] {
        for itself in
            [own(), json!({"url": "https://127.0.0.1:9443/a"}), json!({"url": "https://[::1]:9443/a"})]
        {
            would_register(kind, itself, reviewed).await.unwrap();
        }
        for other in [
            service("levee-system", "other"),
            service("other", "levee"),
            json!({"url": "https://example.com:9443/a"}),
            json!({"url": "https://127.0.0.1.example.com:9443/a"}),
        ] {
            forbidden(would_register(kind, other, reviewed).await, "only at its own Service");
        }
        for rule in [
            ["", "configmaps", "CREATE"],
            ["", "secrets", "UPDATE"],
            ["*", "*", "*"],
            ["", "pods/*", "UPDATE"],
        ] {
            forbidden(would_register(kind, own(), rule).await, "requests that it reviews");
        }
    }
    for operation in ["CREATE", "UPDATE"] {
        forbidden(
            would_register("Mutating", own(), ["", "pods", operation]).await,
            "requests that it reviews",
        );
    }
}

#[tokio::test]
async fn levee_can_create_no_secret_and_no_lease_but_its_own() {
    let (_, levee) = account().await;
    let secret = |name: &str, kind: &str| {
        let metadata =
            json!({"name": name, "annotations": {"kubernetes.io/service-account.name": "default"}});
        let data = json!({"tls.crt": "", "tls.key": ""});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data})
    };
    would_create(&levee, lease("levee")).await.unwrap();
    would_create(&levee, secret("levee-tls", "kubernetes.io/tls")).await.unwrap();
    for (name, kind) in [
        ("sh.helm.release.v1.levee.v2", "helm.sh/release.v1"),
        ("levee-tls", "kubernetes.io/service-account-token"),
        ("other", "kubernetes.io/tls"),
    ] {
        forbidden(would_create(&levee, secret(name, kind)).await, "no Secret");
    }
}

#[tokio::test]
async fn levee_can_roll_a_control_plane_and_change_nothing_else_of_it() {
    let (site, levee) = account().await;
    let any_fields =
        json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io"},
        "spec": {
            "group": "controlplane.cluster.x-k8s.io", "scope": "Namespaced",
            "names": {"kind": "KubeadmControlPlane", "plural": "kubeadmcontrolplanes"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": any_fields}],
        },
    });
    site.sandbox.apply(&crd.to_string()).await.unwrap();
    let (api_version, kind) = ("controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlane");
    let admin = Space::new(&site.sandbox, "confined-plane").await;
    let plane = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "cp"}, "spec": {"version": "v1.34.0"}});
    until("the CRD to be served", async || Ok(admin.try_create(&plane).await.map(|_| true)?)).await.unwrap();
    let planes = Space { client: levee.client, ..admin }.api(api_version, kind);
    let merge =
        async |patch: Value| outcome(planes.patch("cp", &PatchParams::default(), &Patch::Merge(patch)).await);

    let (state, time) = (json!({"annotations": {"levee.dev/rollout-state": "{}"}}), "2027-01-01T00:00:00Z");
    for spec in [json!({"rollout": {"after": time}}), json!({"rolloutAfter": time})] {
        merge(json!({"metadata": state, "spec": spec})).await.unwrap();
    }
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"});
    for (patch, words) in [
        (json!({"spec": {"version": "v1.35.0"}}), "control plane's spec"),
        (json!({"spec": {"version": null}}), "control plane's spec"),
        (json!({"spec": {"kubeadmConfigSpec": {"preKubeadmCommands": ["true"]}}}), "control plane's spec"),
        (json!({"spec": {"rollout": {"strategy": {"type": "RollingUpdate"}}}}), "control plane's spec"),
        (json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}), "control plane's metadata"),
        (json!({"metadata": {"ownerReferences": [owner]}}), "control plane's metadata"),
    ] {
        forbidden(merge(patch).await, words);
    }
}
