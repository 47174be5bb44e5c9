//! With `levee.dev/surge`, whether a replacement can be started before a pod is evicted, as far as the
//! index tells. What only live reads show is looked at when the surge begins.

use super::{Cause, Disruption, pdb::PdbCause};
use crate::{
    budgets::{
        api::{
            Operation, Owner,
            settings::Target,
            surge::{Ended, SurgeState, TEMPLATE_HASH},
        },
        count::{namespace::Namespace, view::View},
        index::{
            Index,
            kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
            pod::Pod,
        },
    },
    runtime::{selector::Labels, text::clip, time::between},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Surge {
    /// It begins once the eviction has been refused, and this Deployment has room for a surge pod.
    Due(Owner),
    Started,
    Declined(String),
}

/// `None` unless a budget that covers the pod asks for surges.
pub fn of(namespace: &Namespace, view: &View<'_>, pod: &Pod) -> Option<Surge> {
    if !is_wanted(namespace, pod) {
        return None;
    }
    if pod.detached().is_some() {
        return Some(Surge::Started);
    }
    let due =
        pause(namespace.index(), view, pod).and_then(|()| deployment(namespace, pod.owner.as_deref(), pod));
    Some(due.map_or_else(Surge::Declined, |deployment| Surge::Due(deployment.clone())))
}

/// The same, if one more available pod would end this refusal.
pub fn after(
    cause: &Cause,
    namespace: &Namespace,
    view: &View<'_>,
    disruption: &Disruption,
) -> Option<Surge> {
    let would_help = match cause {
        Cause::NoRoom { shortage, floor, .. } => shortage.sound() >= *floor,
        Cause::Pdb(PdbCause::Spent { status, .. }) => {
            status.expected_pods > 0 && status.expected_pods >= status.desired_healthy
        }
        Cause::RoomTaken(_) | Cause::LastPod => true,
        _ => false,
    };
    let Disruption { operation, pod, .. } = disruption;
    (would_help && *operation == Operation::Evict && pod.is_available())
        .then(|| of(namespace, view, pod))
        .flatten()
}

pub fn is_wanted(namespace: &Namespace, pod: &Pod) -> bool {
    namespace.budgets_of(pod).iter().any(|budget| budget.settings.surges())
}

/// Why none is tried just now. A new drain ends the pause after an attempt.
fn pause(index: &Index, view: &View<'_>, pod: &Pod) -> Result<(), String> {
    if !view.has_remedies {
        return Err("it lacks its role for remedies".into());
    }
    let (drain, set) = (view.drain_of(pod), pod.owner.iter().flat_map(|set| index.pods.of(set)));
    let mut attempts = ended(pod).into_iter().chain(set.filter_map(ended).filter(|ended| ended.timed_out));
    let is_recent = |Ended { at, .. }: &&Ended| {
        between(*at, view.now.wall) < view.lapses.surge && !(drain.is_on() && drain.since > *at)
    };
    attempts.find(is_recent).map_or(Ok(()), |ended| Err(clip(&ended.why, 300)))
}

fn ended(pod: &Pod) -> Option<&Ended> {
    match pod.surge.as_deref()? {
        SurgeState::Ended(ended) => Some(ended),
        SurgeState::Detached(_) => None,
    }
}

/// The Deployment that can own `pod` for a while, or why there is none. `set` is the pod's ReplicaSet.
pub fn deployment<'a>(namespace: &'a Namespace, set: Option<&Owner>, pod: &Pod) -> Result<&'a Owner, String> {
    let Index { owners, pods, pdbs, .. } = namespace.index();
    if set.is_some_and(|owner| owner.name.is_a(STATEFUL_SETS)) {
        return Err("a StatefulSet never runs two copies of a pod".into());
    }
    let parent = set
        .filter(|set| set.name.is_a(REPLICA_SETS))
        .and_then(|set| owners.link(set).found()?.owner.as_ref());
    let found = parent
        .filter(|parent| parent.name.is_a(DEPLOYMENTS))
        .and_then(|owner| Some((owner, owners.link(owner).found()?)));
    let has_hash = pod.detached().is_some() || pod.labels.label(TEMPLATE_HASH).is_some();
    let (owner, deployment) = found.filter(|_| has_hash).ok_or("only a Deployment's pods can be moved")?;
    if deployment.recreates {
        return Err(format!("{} has the Recreate strategy", owner.name));
    }
    if deployment.rollout.max_surge == 0 {
        return Err(format!("{} has maxSurge: 0", owner.name));
    }
    let mut sets = owners.revisions_of(owner);
    if sets.pop().map(|(newest, _)| newest) != set
        || sets.iter().any(|(old, size)| *size > 0 || pods.active_of(old) > 0)
    {
        return Err(format!("a rollout of {} is under way", owner.name));
    }
    let depends_on_set = |target: &Target| match target {
        Target::Labels(selector) => selector.mentions(TEMPLATE_HASH),
        Target::Workload(target) => target.name.is_set(),
    };
    let budgets = namespace.budgets_of(pod);
    if let Some(budget) =
        budgets.iter().find(|budget| budget.settings.target.as_ref().is_some_and(depends_on_set))
    {
        return Err(format!("budget {} selects on {TEMPLATE_HASH} or the ReplicaSet", budget.name()));
    }
    if let Some(budget) = budgets.iter().find(|budget| budget.settings.has_groups()) {
        return Err(format!(
            "budget {} counts gangs or shards, which a further pod only makes larger",
            budget.name()
        ));
    }
    match pdbs.values().find(|pdb| pdb.covers(pod) && pdb.mentions(TEMPLATE_HASH)) {
        Some(pdb) => Err(format!("PodDisruptionBudget {} selects on {TEMPLATE_HASH}", pdb.name)),
        None => Ok(owner),
    }
}

/// The other pods of the Deployment, detached or not.
pub fn siblings<'a>(index: &'a Index, deployment: &'a Owner, pod: &'a Pod) -> impl Iterator<Item = &'a Pod> {
    let owners = index.owners.sets_of(&deployment.name).chain([deployment]);
    owners.flat_map(|owner| index.pods.of(owner)).filter(|other| other.name != pod.name)
}
