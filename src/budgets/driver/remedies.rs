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
use tokio::time::{Instant, sleep_until};
use tracing::{debug, info, warn};

use super::{CALL_LIMIT, Driver, State, surroundings};
use crate::{
    budgets::{
        api::{
            Owner,
            surge::{Ended, SurgePatch},
        },
        checks::disruption::Disruption,
        index::{kinds::REPLICA_SETS, wedge::Wedge},
        remedies::{Outcome, Remedies, Remedy},
        replica::io::{Input, Subject},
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

    async fn apply_all(self: &Arc<Self>, namespace: String, batch: Vec<Remedy>) {
        let mut outcomes = Vec::new();
        for remedy in batch {
            let result = within(CALL_LIMIT, self.apply(&namespace, &remedy)).await;
            if let Ok((_, Some((reason, note)))) = &result {
                self.tell(&namespace, remedy.object(), reason, note);
            }
            let outcome = match &result {
                Ok((written, _)) => Outcome::Done(version_number(&written.metadata.resource_version)),
                Err(error) if error.is_forbidden() => Outcome::Denied,
                Err(error) if error.is_transient() => Outcome::Failed,
                Err(_) => Outcome::Declined,
            };
            self.metrics.count_remedy(&remedy, outcome);
            let object = remedy.object().name.to_string();
            match result.err() {
                Some(error)
                    if outcome == Outcome::Declined || (outcome == Outcome::Denied && self.cannot_wake()) =>
                {
                    debug!(namespace, object, %error, "cannot record or end a wait");
                }
                Some(error) => warn!(namespace, object, %error, "cannot record or end a wait"),
                None => {}
            }
            outcomes.push((remedy, outcome));
        }
        let state = &mut *self.state.lock();
        state.remedies.done(&namespace, &outcomes, self.now());
        let has_remedies = !state.remedies.is_denied();
        self.step_locked(state, Input::HasRemedies(has_remedies));
    }

    /// Returns what was written, and the reason and note of an Event about it. Each write names a UID or
    /// a version, so that it never reaches a namesake.
    async fn apply(
        self: &Arc<Self>,
        namespace: &str,
        remedy: &Remedy,
    ) -> Result<(MetaOnly, Option<(&'static str, String)>), ApiError> {
        let (client, Owner { name, uid }) = (&self.context.client, remedy.object());
        let (pods, name) = (PODS.preferred().api(client, namespace), &*name.name);
        let unblocked = |step: &str| {
            let note = format!(
                "levee {step}: its controller would have, had a budget not refused an earlier delete"
            );
            Some(("RolloutUnblocked", note))
        };
        Ok(match remedy {
            Remedy::Mark { condition, .. } => {
                let patch = Pod {
                    metadata: ObjectMeta { uid: Some(uid.to_string()), ..Default::default() },
                    status: Some(PodStatus {
                        conditions: Some(vec![condition.clone()]),
                        ..Default::default()
                    }),
                    spec: None,
                };
                (pods.patch_subresource("status", name, &Patch::Strategic(patch)).await?, None)
            }
            Remedy::Unblock(Wedge::AbandonedSet { wanted, available, .. }) => {
                let sets = REPLICA_SETS.preferred().api(client, namespace);
                let scaled =
                    sets.patch_subresource("scale", name, &rescale(uid, *wanted, *available)).await?;
                (scaled, unblocked(&format!("scaled this abandoned ReplicaSet from {wanted} to {available}")))
            }
            Remedy::Unblock(Wedge::BrokenPod(_)) => {
                let evicted = pods.create_subresource("eviction", name, &eviction(name, uid)).await?;
                (evicted, unblocked("evicted this outdated pod, which was not Ready"))
            }
            Remedy::Detach { version, deployment, state, .. } => {
                let obstacle = match surroundings::read(client, namespace, name).await {
                    Err(error) if error.is_forbidden() => {
                        Some("it may not read Services, NetworkPolicies and claims".to_owned())
                    }
                    read => read?.obstacle(),
                };
                let (patch, event) = match obstacle {
                    Some(why) => (
                        SurgePatch::end(*version, Ended::new(state.since, &why)),
                        ("SurgeDeclined", format!("levee starts no replacement first: {why}")),
                    ),
                    None => {
                        let note = format!(
                            "levee took this pod from {}, which now starts its replacement",
                            state.replica_set.name
                        );
                        (SurgePatch::detach(*version, deployment, state), ("SurgeStarted", note))
                    }
                };
                (pods.patch(name, &Patch::Strategic(patch)).await?, Some(event))
            }
            Remedy::Reattach { patch, why, .. } => (
                pods.patch(name, &Patch::Strategic(patch)).await?,
                Some(("SurgeEnded", format!("levee put this pod back: {why}"))),
            ),
            // A gate that hangs must not hold up the namespace's other remedies.
            Remedy::Rehearse(pod, disruption) => {
                tokio::spawn(self.clone().rehearse(namespace.to_owned(), pod.clone(), disruption.clone()));
                Default::default()
            }
            Remedy::FinishSurge(_) => {
                let note =
                    "levee evicted this pod, since it has been replaced and nobody asked again".to_owned();
                (
                    pods.create_subresource("eviction", name, &eviction(name, uid)).await?,
                    Some(("SurgeFinished", note)),
                )
            }
        })
    }

    async fn rehearse(self: Arc<Self>, namespace: String, pod: Owner, disruption: Box<Disruption>) {
        let (caller, deadline) = (disruption.caller.clone(), Instant::now() + CALL_LIMIT);
        if self.review(&namespace, Subject::Change(disruption), caller, true, deadline).await.is_ok() {
            self.stir(&mut self.state.lock().remedies, |remedies| remedies.passes(&namespace, &pod));
        }
    }

    fn tell(&self, namespace: &str, Owner { name, uid }: &Owner, reason: &'static str, note: &str) {
        info!(namespace, object = %name, reason, note, "applied a remedy");
        let kind = name.watched_kind().unwrap_or(PODS);
        self.context.events.normal(kind.preferred().reference(namespace, &name.name, uid), reason, note);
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
