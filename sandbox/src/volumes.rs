//! Local volumes, which tie a pod to one node. They are bound by hand, so no controller is needed for them.

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaimVolumeSource, Volume},
};
use serde_json::json;

use crate::{Sandbox, fixtures};

/// Creates a ReadWriteOnce claim whose volume only `nodes` can mount, and returns a pod's volume for it.
pub async fn claim(sandbox: &Sandbox, namespace: &str, name: &str, nodes: &[String]) -> Result<Volume> {
    let (volume, size) = (format!("{namespace}-{name}"), json!({"storage": "1Gi"}));
    let on_nodes = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
    let volume_object = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume},
        "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": size, "local": {"path": "/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_nodes]}]}},
        },
    });
    let claim_object = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": volume},
    });
    sandbox.apply_in(namespace, &format!("{volume_object}\n---\n{claim_object}")).await?;
    let source = PersistentVolumeClaimVolumeSource { claim_name: name.into(), read_only: None };
    Ok(Volume { name: "data".into(), persistent_volume_claim: Some(source), ..Volume::default() })
}

/// Creates the claims of a StatefulSet with one pod on each of `nodes`, and returns the StatefulSet to create.
pub async fn store(sandbox: &Sandbox, namespace: &str, name: &str, nodes: &[String]) -> Result<StatefulSet> {
    for (ordinal, node) in nodes.iter().enumerate() {
        claim(sandbox, namespace, &format!("data-{name}-{ordinal}"), std::slice::from_ref(node)).await?;
    }
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mut store = fixtures::stateful_set(name, nodes.len().try_into()?);
    store.spec.volume_claim_templates =
        serde_json::from_value(json!([{"metadata": {"name": "data"}, "spec": spec}]))?;
    Ok(store)
}
