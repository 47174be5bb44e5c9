//! Puts detached pods back, and takes levee's marks for autoscalers off. It uses the caller's rights, and needs nothing
//! of levee in the cluster.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, api::Patch};
use serde::{Serialize, de::IgnoredAny};

use crate::{
    budgets::{
        api::{
            Owner,
            marks::{Marks, Values},
            surge::{Ended, SURGE_STATE, SurgePatch, SurgeState},
        },
        index::kinds::{DEPLOYMENTS, REPLICA_SETS},
    },
    runtime::{
        client::ApiError,
        discovery::PODS,
        meta::{Key, Meta, MetaOnly, version_number},
    },
};

/// A patch fails if the pod has changed since it was listed, and the pods are then listed again.
const ROUNDS: usize = 5;

/// For each pod that needed a patch, whether it has worked.
pub type Outcomes = BTreeMap<Key, Result<()>>;

/// An empty `namespace` means all.
pub async fn put_back(client: &Client, namespace: &str) -> Result<Outcomes> {
    // Only a pod without the hash can be detached.
    patch_each(client, namespace, "!pod-template-hash", |pod| patch_for(pod, Timestamp::now())).await
}

pub async fn unmark(client: &Client, namespace: &str) -> Result<Outcomes> {
    let patch = |pod: &Meta| Marks::of(pod)?.patch(version_number(&pod.resource_version), Values::default());
    patch_each(client, namespace, "", patch).await
}

async fn patch_each<P: Serialize + std::fmt::Debug>(
    client: &Client,
    namespace: &str,
    labels: &str,
    patch_for: impl Fn(&Meta) -> Option<P>,
) -> Result<Outcomes> {
    let (pods, mut outcomes) = (PODS.preferred(), BTreeMap::new());
    for round in 1..=ROUNDS {
        let mut patches = Vec::new();
        let visit = |MetaOnly { metadata }| {
            if let Some(patch) = patch_for(&metadata) {
                patches.push((Key::new(metadata.namespace, metadata.name), patch));
            }
        };
        let listed = pods.api(client, namespace).each(labels, visit).await;
        listed.map_err(|error| error.advice(&PODS.listing(namespace)))?;
        let mut is_done = true;
        for (pod, patch) in patches {
            let api = pods.api(client, &pod.namespace);
            match api.patch::<IgnoredAny>(&pod.name, &Patch::Strategic(patch)).await {
                Err(error) if error.is_not_found() => {}
                Err(error) if error.is_conflict() && round < ROUNDS => is_done = false,
                result => {
                    outcomes.insert(pod, result.map(drop).map_err(explain_failure));
                }
            }
        }
        if is_done {
            break;
        }
    }
    Ok(outcomes)
}

/// The patch that gives a detached pod back to its ReplicaSet. The annotation on a pod that something else controls means nothing.
fn patch_for(pod: &Meta, now: Timestamp) -> Option<SurgePatch> {
    let SurgeState::Detached(detached) = serde_json::from_str(pod.annotation(SURGE_STATE)?).ok()? else {
        return None;
    };
    let owner = pod.controller().map(Owner::from);
    let is_loose = owner.as_ref().is_none_or(|owner| owner.name.is_a(DEPLOYMENTS));
    if !is_loose || !detached.replica_set.name.is_a(REPLICA_SETS) || pod.is_terminating() {
        return None;
    }
    let (version, why) = (version_number(&pod.resource_version), "it was put back by `levee reattach`");
    Some(SurgePatch::reattach(version, owner.as_ref(), &detached, Ended::new(now, why)))
}

/// A 403 can be an admission plugin's, so the API server's own words are kept.
fn explain_failure(error: ApiError) -> anyhow::Error {
    match error.to_string() {
        text if text.contains("failed calling webhook") && text.contains(".levee.dev") => {
            anyhow!("levee does not answer; start it, or delete its ValidatingWebhookConfiguration")
        }
        _ => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_pod_that_is_still_detached_is_patched() {
        let state = |kind: &str| {
            let set = json!({"group": "apps", "kind": kind, "name": "web-a", "uid": "s"});
            json!({"state": "detached", "replicaSet": set, "hash": "a", "since": Timestamp::UNIX_EPOCH, "cordoned": true})
        };
        let patch = |state: Value, owner: Option<&str>, deleted: Option<Timestamp>| {
            let owner =
                owner.map(|kind| json!([{"apiVersion": "apps/v1", "kind": kind, "controller": true}]));
            let annotations = json!({SURGE_STATE: state.to_string()});
            let pod =
                json!({"annotations": annotations, "ownerReferences": owner, "deletionTimestamp": deleted});
            patch_for(&serde_json::from_value(pod).unwrap(), Timestamp::UNIX_EPOCH).map(|patch| json!(patch))
        };
        let owned = patch(state("ReplicaSet"), Some("Deployment"), None).unwrap();
        assert_eq!(owned["metadata"]["ownerReferences"][1]["uid"], "s");
        let orphan = patch(state("ReplicaSet"), None, None).unwrap();
        assert_eq!(orphan["metadata"]["labels"], json!({"pod-template-hash": "a"}));
        assert!(orphan["metadata"]["ownerReferences"].is_null());

        assert_eq!(patch(state("ReplicaSet"), Some("StatefulSet"), None), None);
        assert_eq!(patch(state("Job"), Some("Deployment"), None), None);
        assert_eq!(patch(json!("nonsense"), Some("Deployment"), None), None);
        assert_eq!(patch(state("ReplicaSet"), Some("Deployment"), Some(Timestamp::UNIX_EPOCH)), None);
    }
}
