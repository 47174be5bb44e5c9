//! With `levee.dev/surge`, whether a replacement can be started before a pod is evicted, as far as the
//! index tells. What only live reads show is looked at when the surge begins.

use std::time::Duration;

use super::{Count, Disruption, cause::Cause, closed, relief::NO_REMEDIES};
use crate::{
    budgets::{
        api::{
            Operation, Owner,
            pending::Pending,
            settings::Target,
            surge::{Ended, TEMPLATE_HASH},
        },
        count::{namespace::Namespace, view::View},
        index::{
            Index,
            kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
            owners::Link,
            pod::Pod,
        },
    },
    runtime::{selector::Labels, text::clip, time::between},
};

/// A surge begins only on an ask that is no older than this.
pub const FRESH: Duration = Duration::from_secs(30);
/// A repeat that comes sooner is taken for a part of the same attempt.
const INSISTENCE: Duration = Duration::from_secs(2);
/// For this long, the time that a pod's surges have wasted adds up.
const WASTE_ADDS_UP: Duration = Duration::from_secs(24 * 60 * 60);
/// Within this time after a pod has been put back, its ReplicaSet removes the one that it then has too many.
const CLEARING_UP: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Surge {
    /// The surge begins once the eviction has been refused, and this Deployment has room for a surge pod.
    Due(Owner),
    /// The same, but only once the caller has shown that it will not take the refusal for an answer.
    IfRepeated(Owner),
    Started,
    /// No replacement is started first, for this reason.
    Declined(String),
}

impl Surge {
    /// What a refusal says of the surge.
    pub(super) fn sentence(&self) -> String {
        match self {
            Self::Due(_) => "levee starts a replacement first, so try again once that is Ready".to_owned(),
            Self::IfRepeated(_) => {
                "levee starts a replacement first if you drain the pod's node, or ask again \
                                    in 2 to 30 s and keep asking until that is Ready"
                    .to_owned()
            }
            Self::Started => "levee has started a replacement, so try again once that is Ready".to_owned(),
            Self::Declined(why) => format!("levee does not start a replacement first: {why}"),
        }
    }

    /// The Deployment, if a surge can begin.
    pub fn deployment(&self) -> Option<&Owner> {
        match self {
            Self::Due(deployment) | Self::IfRepeated(deployment) => Some(deployment),
            Self::Started | Self::Declined(_) => None,
        }
    }
}

/// Whether a surge would move the pod in a drain. `None` unless a budget that covers the pod asks for surges.
pub fn of(namespace: &Namespace, view: &View<'_>, pod: &Pod) -> Option<Surge> {
    if !is_wanted(namespace, pod) {
        return None;
    }
    if pod.detached().is_some() {
        return Some(Surge::Started);
    }
    if closed::is_closed(namespace, pod, view.now.wall) {
        return Some(Surge::Declined("a window or a freeze holds the pod".to_owned()));
    }
    if let Some(why) = why_paused(namespace.index(), view, pod) {
        return Some(Surge::Declined(why));
    }
    match deployment(namespace, pod.owner.as_deref(), pod) {
        Ok(deployment) => Some(Surge::Due(deployment.clone())),
        Err(why) => Some(Surge::Declined(why)),
    }
}

/// Whether a surge could move the pod once any schedule is open and any rollout over.
pub fn is_possible(namespace: &Namespace, view: &View<'_>, pod: &Pod) -> bool {
    let (index, set) = (namespace.index(), pod.owner.as_deref());
    let rolls = |(owner, link): &(&Owner, Link<'_>)| {
        owner.name.is_a(DEPLOYMENTS)
            && link.found().is_some_and(|found| found.rollout.max_surge > 0)
            && is_rolling(index, owner, set)
    };
    is_wanted(namespace, pod)
        && why_paused(index, view, pod).is_none()
        && (deployment(namespace, set, pod).is_ok()
            || index.owners.chain(set).workload().as_ref().is_some_and(rolls))
}

/// The surge that follows a refusal. `None` unless it is of an eviction that one more available pod would admit.
pub fn after(
    cause: &dyn Cause,
    namespace: &Namespace,
    view: &View<'_>,
    disruption: &Disruption,
) -> Option<Surge> {
    let Disruption { operation, pod, caller, .. } = disruption;
    if !cause.surge_would_help() || *operation != Operation::Evict || !pod.is_available() {
        return None;
    }
    let insists =
        |record: &Pending| calls_for_surge(record, pod, view) || is_repeated_by(record, &caller.name, view);
    let is_meant = view.drain_of(pod).is_on() || pod.waiting_eviction().is_some_and(insists);
    match of(namespace, view, pod)? {
        Surge::Due(deployment) if !is_meant => Some(Surge::IfRepeated(deployment)),
        surge => Some(surge),
    }
}

/// Whether an eviction by `caller` now shows that the one in `record` was meant.
pub fn is_repeated_by(record: &Pending, caller: &str, view: &View<'_>) -> bool {
    // The record's time has been rounded down to a second.
    let gap = INSISTENCE..FRESH + Duration::from_secs(1);
    *record.caller == *caller && gap.contains(&between(record.asked, view.now.wall))
}

/// Whether the record of a pod's eviction shows that somebody wants the pod moved now. Some callers, such
/// as the descheduler, take a refusal to mean that the pod stays, and go on to the next.
pub fn calls_for_surge(record: &Pending, pod: &Pod, view: &View<'_>) -> bool {
    let is_meant = record.notes.repeated || view.drain_of(pod).asks_since(record).is_some();
    // An ask from before the end of a surge has had its answer.
    let is_spent = pod.ended_surge().is_some_and(|ended| record.asked < ended.at);
    is_meant && !is_spent && between(record.asked, view.now.wall) <= FRESH
}

pub fn is_wanted(namespace: &Namespace, pod: &Pod) -> bool {
    namespace.budgets_of(pod).iter().any(|budget| budget.settings.surges())
}

/// How many more of a Deployment's pods may be detached now.
pub fn free_slots(index: &Index, deployment: &Owner) -> u32 {
    let most = index.owners.link(deployment).found().map_or(0, |found| found.rollout.max_surge);
    most.saturating_sub(index.pods.active_of(deployment))
}

/// How long the pod has waited for a replacement, in this surge and in those that failed before it.
pub fn wasted(pod: &Pod, view: &View<'_>) -> Duration {
    if let Some(detached) = pod.detached() {
        return Duration::from_secs(detached.wasted_seconds)
            .saturating_add(between(detached.since, view.now.wall));
    }
    let ended = pod.ended_surge().filter(|ended| between(ended.at, view.now.wall) < WASTE_ADDS_UP);
    Duration::from_secs(ended.map_or(0, |ended| ended.wasted_seconds))
}

/// Whether a ReplicaSet deletes the pod that it has too many because levee has put one back. The application
/// is then only as large as before the surge, so that neither a gate nor a zone has a say.
pub fn removes_extra_pod(count: &Count<'_>, disruption: &Disruption) -> bool {
    let (index, now) = (count.index(), count.view.now.wall);
    if !disruption.is_by_own_controller() {
        return false;
    }
    let Some(set) = disruption.pod.owner.as_deref() else { return false };
    let ends = index.pods.of(set).filter_map(Pod::ended_surge);
    let Some(others) =
        ends.filter(|ended| between(ended.at, now) < CLEARING_UP).filter_map(|ended| ended.others).min()
    else {
        return false;
    };
    let wanted = index.owners.link(set).found().and_then(|set| set.size.number()).unwrap_or(0);
    let staying = index.pods.of(set).filter(|pod| pod.is_available() && !count.is_reserved(&pod.name));
    staying.count() > others.max(wanted) as usize
}

/// Why no surge is tried just now. An attempt that has failed starts a pause, and a new drain ends that.
fn why_paused(index: &Index, view: &View<'_>, pod: &Pod) -> Option<String> {
    if !view.has_remedies {
        return Some(format!("it {NO_REMEDIES}"));
    }
    if let Some(why) = pod.waiting_eviction().and_then(|record| record.notes.no_surge.as_deref()) {
        return Some(clip(why, 400));
    }
    let (drain, set) = (view.drain_of(pod), pod.owner.iter().flat_map(|set| index.pods.of(set)));
    let own = pod.ended_surge().filter(|ended| !ended.may_retry);
    let mut failures =
        own.into_iter().chain(set.filter_map(Pod::ended_surge).filter(|ended| ended.timed_out));
    let is_recent = |Ended { at, .. }: &&Ended| {
        between(*at, view.now.wall) < view.lapses.surge && !(drain.is_on() && drain.since > *at)
    };
    failures.find(is_recent).map(|ended| clip(&ended.why, 400))
}

/// Whether a rollout of the Deployment is under way, other than to the ReplicaSet `set` and done.
pub fn is_rolling(index: &Index, deployment: &Owner, set: Option<&Owner>) -> bool {
    let mut sets = index.owners.revisions_of(deployment);
    sets.pop().map(|(newest, _)| newest) != set
        || sets.iter().any(|(old, size)| *size > 0 || index.pods.active_of(old) > 0)
}

/// Why a ReplicaSet cannot start a replacement, if it says so.
pub fn create_failure(index: &Index, set: &Owner) -> Option<String> {
    let failure = index.owners.link(set).found()?.create_failure.as_ref()?;
    Some(format!("{} cannot create a pod: {failure}", set.name))
}

/// Whether a ReplicaSet has yet to create some pod that it wants.
pub fn lacks_pods(index: &Index, set: &Owner) -> bool {
    let wanted = index.owners.link(set).found().filter(|set| !set.deleting).and_then(|set| set.size.number());
    wanted.is_some_and(|wanted| index.pods.active_of(set) < wanted)
}

/// The Deployment that can own `pod` for a while, or why there is none. `set` is the pod's ReplicaSet.
pub fn deployment<'a>(namespace: &'a Namespace, set: Option<&Owner>, pod: &Pod) -> Result<&'a Owner, String> {
    let Index { owners, pdbs, .. } = namespace.index();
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
    if is_rolling(namespace.index(), owner, set) {
        return Err(format!("a rollout of {} is under way", owner.name));
    }
    if let Some(why) = set.and_then(|set| create_failure(namespace.index(), set)) {
        return Err(why);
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
    match pdbs.covering(pod).find(|pdb| pdb.mentions(TEMPLATE_HASH)) {
        Some(pdb) => Err(format!("PodDisruptionBudget {} selects on {TEMPLATE_HASH}", pdb.name)),
        None => Ok(owner),
    }
}

/// The other pods of the Deployment, detached or not.
pub fn siblings<'a>(index: &'a Index, deployment: &'a Owner, pod: &'a Pod) -> impl Iterator<Item = &'a Pod> {
    let owners = index.owners.sets_of(&deployment.name).chain([deployment]);
    owners.flat_map(|owner| index.pods.of(owner)).filter(|other| other.name != pod.name)
}

/// How long a new pod of the Deployment has to be Ready before it stands in for `pod`.
pub fn warm_up(namespace: &Namespace, deployment: &Owner, pod: &Pod) -> Duration {
    let found = namespace.index().owners.link(deployment).found();
    let own = Duration::from_secs(found.map_or(0, |found| found.rollout.min_ready_seconds).into());
    let budgets = namespace.budgets_of(pod).into_iter().filter(|budget| budget.settings.enforces());
    budgets.map(|budget| budget.settings.min_ready).fold(own, Ord::max)
}

/// Whether a pod has been available for all of `warm_up`.
pub fn is_warm(pod: &Pod, warm_up: Duration, view: &View<'_>) -> bool {
    // The kubelet's time has been rounded down to a second.
    let ready_for = view.now.wall.as_second().saturating_sub(pod.state_since).saturating_sub(1);
    pod.is_available()
        && (warm_up.is_zero() || u64::try_from(ready_for).is_ok_and(|time| time >= warm_up.as_secs()))
}
