//! Makes the calls that the remedies ask for.

use json_patch::{PatchOperation, ReplaceOperation, TestOperation, jsonptr::PointerBuf};
use k8s_openapi::{
    api::{
        core::v1::{Pod, PodCondition, PodStatus},
        policy::v1::Eviction,
    },
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions},
};
use kube::{Client, api::Patch};

use super::{calls::CALL_LIMIT, surroundings};
use crate::{
    budgets::{
        index::kinds::REPLICA_SETS,
        remedies::io::{Call, CallError, ErrorKind, Reply},
    },
    runtime::{
        client::{ApiError, within},
        discovery::PODS,
        meta::{MetaOnly, version_number},
    },
};

pub async fn call(client: &Client, namespace: &str, call: Call) -> Reply {
    let pods = PODS.preferred().api(client, namespace);
    match call {
        Call::ReadSurroundings(pod) => {
            let read = bounded(surroundings::read(client, namespace, &pod.name.name)).await;
            Reply::Surroundings(read.map(Box::new))
        }
        Call::Mark { pod, condition } => {
            let patch = Patch::Strategic(with_condition(&pod.uid, *condition));
            write(pods.patch_subresource("status", &pod.name.name, &patch)).await
        }
        Call::Patch { pod, patch } => write(pods.patch(&pod.name.name, &Patch::Strategic(patch))).await,
        Call::SetMarks { pod, patch } => write(pods.merge(&pod.name.name, &patch)).await,
        Call::Evict(pod) => {
            let name = &pod.name.name;
            write(pods.create_subresource("eviction", name, &eviction(name, &pod.uid))).await
        }
        Call::Scale { set, from, to } => {
            let sets = REPLICA_SETS.preferred().api(client, namespace);
            write(sets.patch_subresource("scale", &set.name.name, &rescale(&set.uid, from, to))).await
        }
    }
}

async fn write(call: impl Future<Output = Result<MetaOnly, ApiError>>) -> Reply {
    Reply::Written(bounded(call).await.map(|written| version_number(&written.metadata.resource_version)))
}

async fn bounded<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, CallError> {
    within(CALL_LIMIT, call).await.map_err(|error| {
        let kind = if error.is_forbidden() {
            ErrorKind::Forbidden
        } else if error.is_transient() {
            ErrorKind::Failed
        } else if error.is_not_found() || error.is_conflict() {
            ErrorKind::Declined
        } else {
            ErrorKind::Rejected
        };
        CallError { kind, message: error.to_string() }
    })
}

/// A strategic merge patch that sets one condition of the pod with this UID.
fn with_condition(uid: &str, condition: PodCondition) -> Pod {
    Pod {
        metadata: ObjectMeta { uid: Some(uid.to_owned()), ..Default::default() },
        status: Some(PodStatus { conditions: Some(vec![condition]), ..Default::default() }),
        spec: None,
    }
}

fn rescale(uid: &str, from: u32, to: u32) -> Patch<()> {
    let replicas = PointerBuf::from_tokens(["spec", "replicas"]);
    Patch::Json(json_patch::Patch(vec![
        PatchOperation::Test(TestOperation {
            path: PointerBuf::from_tokens(["metadata", "uid"]),
            value: uid.into(),
        }),
        PatchOperation::Test(TestOperation { path: replicas.clone(), value: from.into() }),
        PatchOperation::Replace(ReplaceOperation { path: replicas, value: to.into() }),
    ]))
}

fn eviction(name: &str, uid: &str) -> Eviction {
    let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    Eviction {
        metadata: ObjectMeta { name: Some(name.to_owned()), ..Default::default() },
        delete_options: Some(DeleteOptions { preconditions, ..Default::default() }),
    }
}
