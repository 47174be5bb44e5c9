//! Rollouts that stand still for good while one of their deletes is refused.
//!
//! Kubernetes' controllers expect a delete to succeed. When one does not, they stop short of the step
//! that would make room for it, and neither waiting nor waking them helps.

use super::{
    Index,
    kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
    pod::Pod,
    workload::Workload,
};
use crate::{
    budgets::api::{Owner, digest},
    runtime::selector::Labels,
};

/// The step that the controller would have taken, had its delete passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wedge {
    /// A Deployment cleans up no old ReplicaSet while one has more available pods than it wants. So an
    /// abandoned set keeps the room for surge pods, with pods that are not available.
    AbandonedSet { set: Owner, wanted: u32, available: u32 },
    /// A StatefulSet replaces its pods from the highest ordinal down. So it never reaches this lower
    /// one, which is broken and outdated. One with ordered pods halts for it with or without a budget.
    BrokenPod(Owner),
}

impl Wedge {
    /// What wedges the rollout whose controller may not delete `pod`.
    pub fn behind(pod: &Pod, index: &Index) -> Option<Self> {
        let owner = pod.owner.as_deref()?;
        let workload = index.owners.link(owner).found()?;
        match owner.name.watched_kind()? {
            REPLICA_SETS => abandoned_set(owner, workload.owner.as_ref()?, index),
            STATEFUL_SETS => broken_pod(pod, owner, workload, index),
            _ => None,
        }
    }

    pub fn object(&self) -> &Owner {
        match self {
            Self::AbandonedSet { set: object, .. } | Self::BrokenPod(object) => object,
        }
    }
}

fn abandoned_set(refused: &Owner, parent: &Owner, index: &Index) -> Option<Wedge> {
    index.owners.link(parent).found().filter(|found| parent.name.is_a(DEPLOYMENTS) && found.rollout.rolls)?;
    let mut old = index.owners.revisions_of(parent);
    let (newest, newest_wants) = old.pop()?;
    old.retain(|(_, wanted)| *wanted > 0);
    let (_, refused_wants) = *old.iter().find(|(set, _)| *set == refused).filter(|_| old.len() > 1)?;

    let available = |set: &Owner| index.pods.of(set).filter(|pod| pod.is_available()).count() as u32;
    // Pods that the newest set is still starting may make the room.
    if available(refused) <= refused_wants || available(newest) < newest_wants {
        return None;
    }
    old.into_iter().find_map(|(set, wanted)| {
        let available = available(set);
        (available < wanted).then(|| Wedge::AbandonedSet { set: set.clone(), wanted, available })
    })
}

fn broken_pod(refused: &Pod, owner: &Owner, workload: &Workload, index: &Index) -> Option<Wedge> {
    let rollout = Some(workload.rollout)
        .filter(|rollout| rollout.rolls && rollout.is_parallel && rollout.revision != 0)?;
    let is_outdated = |pod: &Pod| {
        pod.labels.label("controller-revision-hash").is_some_and(|hash| digest([hash]) != rollout.revision)
    };
    // The new revision may be what is broken, and must then reach no further pod.
    if index.pods.of(owner).any(|pod| !is_outdated(pod) && !pod.is_available()) {
        return None;
    }
    let to_come = rollout.first_ordinal.saturating_add(rollout.partition)..refused.ordinal()?;
    let broken = index.pods.of(owner).find(|pod| {
        pod.is_active()
            && !pod.is_available()
            && !pod.withdrawn
            && is_outdated(pod)
            && pod.ordinal().is_some_and(|ordinal| to_come.contains(&ordinal))
    })?;
    Some(Wedge::BrokenPod(broken.reference()))
}
