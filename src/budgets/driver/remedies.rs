//! Makes the writes that [`Remedies`] asks for.

use std::sync::Arc;

use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use json_patch::{PatchOperation, ReplaceOperation, TestOperation, jsonptr::PointerBuf};
use k8s_openapi::{
    api::{
        core::v1::{Pod, PodStatus},
        policy::v1::Eviction,
    },
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions},
};
use kube::api::Patch;
use tokio::time::sleep_until;
use tracing::{debug, info, warn};

use super::{CALL_LIMIT, Driver, State};
use crate::{
    budgets::{
        api::Owner,
        index::{kinds::REPLICA_SETS, wedge::Wedge},
        remedies::{Outcome, Remedies, Remedy},
    },
    runtime::{
        client::{ApiError, within},
        discovery::PODS,
        meta::{MetaOnly, version_number},
    },
};

/// The namespaces that are written in at one time.
const AT_ONCE: usize = 8;

impl Driver {
    /// Whether levee lacks the right to wake the callers that it refuses.
    pub fn cannot_wake(&self) -> bool {
        self.state.lock().remedies.is_denied()
    }

    pub(super) fn stir(&self, remedies: &mut Remedies, tell: impl FnOnce(&mut Remedies)) {
        let due = remedies.due();
        tell(remedies);
        if remedies.due() != due {
            self.stirred.notify_one();
        }
    }

    /// Never ends.
    pub(super) async fn apply_remedies(self: Arc<Self>) {
        let mut writes = FuturesUnordered::new();
        loop {
            let due = {
                let State { replica, remedies, .. } = &mut *self.state.lock();
                while writes.len() < AT_ONCE
                    && let Some((namespace, batch)) = remedies.next(replica, self.now())
                {
                    writes.push(self.apply_all(namespace, batch));
                }
                remedies.due().filter(|_| writes.len() < AT_ONCE)
            };
            tokio::select! {
                () = self.stirred.notified() => {}
                Some(()) = writes.next() => {}
                Some(()) = OptionFuture::from(due.map(|due| sleep_until(self.started + due))) => {}
            }
        }
    }

    async fn apply_all(&self, namespace: String, batch: Vec<Remedy>) {
        let mut outcomes = Vec::new();
        for remedy in batch {
            let result = within(CALL_LIMIT, self.apply(&namespace, &remedy)).await;
            let outcome = match &result {
                Ok(written) => Outcome::Done(version_number(&written.metadata.resource_version)),
                Err(error) if error.is_forbidden() => Outcome::Denied,
                Err(error) if error.is_transient() => Outcome::Failed,
                Err(_) => Outcome::Declined,
            };
            self.report(&namespace, &remedy, outcome, result.err());
            outcomes.push((remedy, outcome));
        }
        self.state.lock().remedies.done(&namespace, &outcomes, self.now());
    }

    /// Each write names the UID, so that it never reaches a namesake.
    async fn apply(&self, namespace: &str, remedy: &Remedy) -> Result<MetaOnly, ApiError> {
        let client = &self.context.client;
        let pods = PODS.preferred().api(client, namespace);
        match remedy {
            Remedy::Mark { pod: Owner { name, uid }, condition } => {
                let patch = Pod {
                    metadata: ObjectMeta { uid: Some(uid.to_string()), ..Default::default() },
                    status: Some(PodStatus {
                        conditions: Some(vec![condition.clone()]),
                        ..Default::default()
                    }),
                    spec: None,
                };
                pods.patch_subresource("status", &name.name, &Patch::Strategic(patch)).await
            }
            Remedy::Unblock(Wedge::AbandonedSet { set: Owner { name, uid }, wanted, available }) => {
                let replicas = PointerBuf::from_tokens(["spec", "replicas"]);
                let patch = json_patch::Patch(vec![
                    PatchOperation::Test(TestOperation {
                        path: PointerBuf::from_tokens(["metadata", "uid"]),
                        value: (**uid).into(),
                    }),
                    PatchOperation::Test(TestOperation { path: replicas.clone(), value: (*wanted).into() }),
                    PatchOperation::Replace(ReplaceOperation { path: replicas, value: (*available).into() }),
                ]);
                let sets = REPLICA_SETS.preferred().api(client, namespace);
                sets.patch_subresource("scale", &name.name, &Patch::<()>::Json(patch)).await
            }
            Remedy::Unblock(Wedge::BrokenPod(Owner { name, uid })) => {
                let preconditions =
                    Some(Preconditions { uid: Some(uid.to_string()), resource_version: None });
                let eviction = Eviction {
                    metadata: ObjectMeta { name: Some(name.name.to_string()), ..Default::default() },
                    delete_options: Some(DeleteOptions { preconditions, ..Default::default() }),
                };
                pods.create_subresource("eviction", &name.name, &eviction).await
            }
        }
    }

    fn report(&self, namespace: &str, remedy: &Remedy, outcome: Outcome, error: Option<ApiError>) {
        self.metrics.count_remedy(remedy, outcome);
        match (remedy, error) {
            (Remedy::Mark { .. }, None) => {}
            (Remedy::Mark { pod, .. }, Some(error))
                if outcome == Outcome::Declined || (outcome == Outcome::Denied && self.cannot_wake()) =>
            {
                debug!(namespace, pod = &*pod.name.name, %error, "cannot record a wait");
            }
            (Remedy::Mark { pod, .. }, Some(error)) => {
                warn!(namespace, pod = &*pod.name.name, %error, "cannot record a wait, so its caller will not be woken");
            }
            (Remedy::Unblock(wedge), Some(error)) => {
                warn!(namespace, object = %wedge.object().name, %error, "cannot unblock a rollout");
            }
            (Remedy::Unblock(wedge), None) => {
                let Owner { name, uid } = wedge.object();
                let (kind, note) = match wedge {
                    Wedge::AbandonedSet { wanted, available, .. } => (
                        REPLICA_SETS,
                        format!("scaled this abandoned ReplicaSet from {wanted} to {available}"),
                    ),
                    Wedge::BrokenPod(_) => {
                        (PODS, "evicted this outdated pod, which was not Ready".to_owned())
                    }
                };
                let note = format!(
                    "levee {note}: its controller would have, had a budget not refused an earlier delete"
                );
                info!(namespace, object = %name, note, "unblocked a rollout");
                self.context.events.normal(
                    kind.preferred().reference(namespace, &name.name, uid),
                    "RolloutUnblocked",
                    &note,
                );
            }
        }
    }
}
