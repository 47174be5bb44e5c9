//! With `levee.dev/surge`, whether a replacement can be started before a pod is evicted, as far as the
//! index tells. What only live reads show is looked at when the surge begins.

use super::{Disruption, cause::Cause, relief::NO_REMEDIES};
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
    /// The surge begins once the eviction has been refused, and this Deployment has room for a surge pod.
    Due(Owner),
    Started,
    /// No replacement is started first, for this reason.
    Declined(String),
}

impl Surge {
    /// What a refusal says of the surge.
    pub(super) fn sentence(&self) -> String {
        match self {
            Self::Due(_) => "levee starts a replacement first, so try again once that is Ready".to_owned(),
            Self::Started => "levee has started a replacement, so try again once that is Ready".to_owned(),
            Self::Declined(why) => format!("levee does not start a replacement first: {why}"),
        }
    }
}

/// Whether a surge would move the pod. `None` unless a budget that covers the pod asks for surges.
pub fn of(namespace: &Namespace, view: &View<'_>, pod: &Pod) -> Option<Surge> {
    if !is_wanted(namespace, pod) {
        return None;
    }
    if pod.detached().is_some() {
        return Some(Surge::Started);
    }
    if let Some(why) = why_paused(namespace.index(), view, pod) {
        return Some(Surge::Declined(why));
    }
    match deployment(namespace, pod.owner.as_deref(), pod) {
        Ok(deployment) => Some(Surge::Due(deployment.clone())),
        Err(why) => Some(Surge::Declined(why)),
    }
}

/// The surge that follows a refusal. `None` unless it is of an eviction that one more available pod would admit.
pub fn after(
    cause: &dyn Cause,
    namespace: &Namespace,
    view: &View<'_>,
    disruption: &Disruption,
) -> Option<Surge> {
    let Disruption { operation, pod, .. } = disruption;
    if !cause.surge_would_help() || *operation != Operation::Evict || !pod.is_available() {
        return None;
    }
    of(namespace, view, pod)
}

pub fn is_wanted(namespace: &Namespace, pod: &Pod) -> bool {
    namespace.budgets_of(pod).iter().any(|budget| budget.settings.surges())
}

/// Why no surge is tried just now. An attempt that has failed starts a pause, and a new drain ends that.
fn why_paused(index: &Index, view: &View<'_>, pod: &Pod) -> Option<String> {
    if !view.has_remedies {
        return Some(format!("it {NO_REMEDIES}"));
    }
    let (drain, set) = (view.drain_of(pod), pod.owner.iter().flat_map(|set| index.pods.of(set)));
    let mut attempts = ended(pod).into_iter().chain(set.filter_map(ended).filter(|ended| ended.timed_out));
    let is_recent = |Ended { at, .. }: &&Ended| {
        between(*at, view.now.wall) < view.lapses.surge && !(drain.is_on() && drain.since > *at)
    };
    attempts.find(is_recent).map(|ended| clip(&ended.why, 300))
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
    let (Some((owner, deployment)), true) = (found, has_hash) else {
        return Err("only a Deployment's pods can be moved".into());
    };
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
