//! Begins and ends surges. All their state is on the pods, so any leader can finish what another began.

use std::{collections::BTreeMap, time::Duration};

use super::{
    look::{Candidate, Look, Remedy},
    waits::{AFTER_FAILURE, Attempts},
    wake::Prospect,
};
use crate::{
    budgets::{
        api::{
            Operation, Owner,
            surge::{Detached, Ended, SurgePatch, TEMPLATE_HASH},
        },
        checks::{disruption::Disruption, surge},
        count::{namespace::Namespace, view::View},
        index::{
            Index,
            owners::Link,
            pod::{Pod, State},
        },
        safeguard::Safeguard,
    },
    runtime::{selector::Labels, time::between},
};

/// How long an autoscaler has to ask again once there is room. They ask at least every 10 s.
const CALLER_GRACE: Duration = Duration::from_secs(10);
/// A ReplicaSet that the cache lacks for this long is gone, and not just late in its watch.
const SET_GRACE: Duration = Duration::from_secs(35);
/// How long a ReplicaSet has to create a pod that it lacks.
const CREATION_GRACE: Duration = Duration::from_secs(10);
/// Where levee finishes the surge, it looks this often for room that only the time makes.
const RECHECK: Duration = Duration::from_secs(2);

enum Next {
    Wait(Duration),
    /// Evict the pod, once that has been possible for this long.
    Evict(Duration),
    /// Put the pod back, once the reason for that has lasted this long.
    Reattach(Duration, Ended),
}

/// By the UID of a detached pod and whether it is to be evicted, since when that end has been due, at every
/// look without a break.
#[derive(Default)]
pub struct DueEnds {
    at_last_look: BTreeMap<(Box<str>, bool), Duration>,
    at_this_look: BTreeMap<(Box<str>, bool), Duration>,
}

impl DueEnds {
    pub fn begin_look(&mut self) {
        self.at_last_look = std::mem::take(&mut self.at_this_look);
    }

    /// Notes that the end is due now, and returns since when that has been so.
    fn note(&mut self, pod: &Pod, is_eviction: bool, now: Duration) -> Duration {
        let key = (pod.uid.clone(), is_eviction);
        let since = self.at_last_look.get(&key).copied().unwrap_or(now);
        self.at_this_look.insert(key, since);
        since
    }
}

/// Adds the surge of a pod to the look, if its record calls for one and its Deployment has room for one more.
pub fn plan_start(
    pod: &Pod,
    deployment: &Owner,
    index: &Index,
    view: &View<'_>,
    attempts: &Attempts,
    look: &mut Look,
) {
    let (Some(set), Some(hash)) = (pod.owner.as_deref(), pod.labels.label(TEMPLATE_HASH)) else { return };
    let Some(record) = pod.waiting_eviction() else { return };
    // Until the nodes are listed, there is no telling whether the pod's node is cordoned.
    if view.drains.is_none()
        || (!surge::calls_for_surge(record, pod, view) && Safeguard::MeantEviction.holds())
    {
        return;
    }
    // The mark is about to come off, and would be taken for the user's own.
    if pod.is_marked() {
        return look.again_at(view.now.steady + AFTER_FAILURE);
    }
    // A ReplicaSet that has a pod too many would make no new one.
    let replicas = index.owners.link(set).found().and_then(|set| set.size.number()).unwrap_or(0);
    if index.pods.active_of(set) > replicas {
        return;
    }
    let is_planned =
        |remedy: &Remedy| matches!(remedy, Remedy::ConsiderSurge(other) if other.deployment == *deployment);
    let planned = look.remedies.iter().filter(|(_, remedy)| is_planned(remedy)).count();
    let free = (surge::free_slots(index, deployment) as usize).saturating_sub(planned);
    if free == 0 {
        return;
    }
    // A write that the cache does not show, or whose outcome is unknown, may have been a detachment.
    let is_unsure = |other: &Pod| attempts.is_behind(other) || attempts.is_left_alone(&other.reference());
    if index.pods.of(set).filter(|other| other.name != pod.name && is_unsure(other)).count() >= free {
        return look.again_at(view.now.steady + AFTER_FAILURE);
    }
    let drain = view.drain_of(pod);
    let state = Detached {
        cordoned: drain.cordoned,
        autoscaler: drain.autoscaler.is_some(),
        replicas,
        wasted_seconds: surge::wasted(pod, view).as_secs(),
        ..Detached::new(set.clone(), hash, view.now.wall)
    };
    let (deployment, record) = (deployment.clone(), record.clone());
    let candidate =
        Candidate { pod: pod.reference(), version: pod.version, deployment, drain, record, state };
    attempts.plan_at(view.now.steady, Remedy::ConsiderSurge(Box::new(candidate)), view.now, look);
}

/// Adds the end of a detached pod's surge to the look, if that is due.
pub fn plan_end(
    name: &str,
    namespace: &mut Namespace,
    view: &View<'_>,
    attempts: &Attempts,
    due_ends: &mut DueEnds,
    look: &mut Look,
) {
    let Some(pod) = namespace.index().pods.get(name) else { return };
    if pod.state == State::Terminating {
        return;
    }
    let eviction = Disruption::new(Operation::Evict, pod.clone());
    let (pod, now) = (&eviction.pod, view.now);
    let Some(detached) = pod.detached() else { return };
    let prospect = Prospect::of(namespace, &eviction, view);
    match next(namespace, view, pod, detached, &prospect) {
        Next::Wait(time) => look.again_at(now.steady + time),
        Next::Evict(grace) => {
            let due = due_ends.note(pod, true, now.steady) + grace;
            attempts.plan_at(due, Remedy::FinishSurge(pod.reference()), now, look);
        }
        Next::Reattach(..) if attempts.is_behind(pod) => {}
        Next::Reattach(grace, mut ended) => {
            let others =
                namespace.index().pods.of(&detached.replica_set).filter(|other| other.is_available());
            ended.others = Some(others.count() as u32);
            let (due, why) = (due_ends.note(pod, false, now.steady) + grace, ended.why.clone());
            let patch = SurgePatch::reattach(pod.version, pod.owner.as_deref(), detached, ended);
            attempts.plan_at(due, Remedy::Reattach { pod: pod.reference(), patch, why }, now, look);
        }
    }
}

/// What is next for a detached pod, whose eviction would meet `prospect`.
fn next(namespace: &Namespace, view: &View<'_>, pod: &Pod, detached: &Detached, prospect: &Prospect) -> Next {
    let (index, now, set) = (namespace.index(), view.now.wall, &detached.replica_set);
    let called_off = |why: &str| Ended { may_retry: true, ..Ended::new(now, why) };
    let Some(deployment) = pod.owner.as_deref() else {
        return Next::Reattach(Duration::ZERO, called_off("its Deployment has let it go"));
    };
    let may_pass = matches!(prospect, Prospect::Passes | Prospect::Gated | Prospect::Forced);
    let wanted = match index.owners.link(set) {
        Link::Found(set) if !set.deleting => set.size.number().unwrap_or(0),
        // Given to a ReplicaSet that is gone, the pod would be collected without any budget being asked.
        _ if may_pass => return Next::Evict(SET_GRACE),
        _ => return Next::Wait(view.lapses.surge),
    };
    let is_replaced = surge::siblings(index, deployment, pod).any(Pod::is_available);
    let wasted_seconds = if is_replaced { 0 } else { surge::wasted(pod, view).as_secs() };
    let put_back = |ended| Next::Reattach(Duration::ZERO, ended);
    let failed = |why: String| Ended { timed_out: true, ..Ended::new(now, why) };

    // An autoscaler that gives up takes its cordon off too, and still wants the pod moved.
    if view.drains.is_some() && detached.cordoned && !detached.autoscaler && !view.drain_of(pod).cordoned {
        return put_back(Ended { wasted_seconds, ..called_off("the drain was called off") });
    }
    if !surge::is_wanted(namespace, pod) {
        return put_back(called_off("no budget asks for a surge any more"));
    }
    if let Some(why) = surge::create_failure(index, set) {
        return put_back(failed(why));
    }
    if let Err(why) = surge::deployment(namespace, Some(set), pod) {
        return put_back(called_off(&why));
    }
    if wanted == 0 || wanted < detached.replicas {
        return put_back(called_off("its Deployment was scaled down"));
    }
    let timeout = view.lapses.surge.saturating_add(surge::warm_up(namespace, deployment, pod));
    let left = timeout.saturating_sub(between(detached.since, now));
    if left.is_zero() && !is_replaced {
        // The next drain has less patience, in case this one ends before it has asked again.
        let why = format!("no replacement made room within {timeout:?}");
        return put_back(Ended { wasted_seconds: timeout.as_secs() / 2, ..failed(why) });
    }
    if left.is_zero() {
        return put_back(match prospect {
            Prospect::Passes => called_off(&format!("nobody evicted it within {timeout:?}")),
            Prospect::Gated => Ended::new(now, format!("its gate let nobody evict it within {timeout:?}")),
            _ => failed(format!("no replacement made room within {timeout:?}")),
        });
    }
    if surge::lacks_pods(index, set) {
        return Next::Reattach(CREATION_GRACE, failed(format!("{} has created no replacement", set.name)));
    }
    if !detached.autoscaler && Safeguard::CallerFinishes.holds() {
        return Next::Wait(left);
    }
    if may_pass {
        // Karpenter does not ask again for a pod that has the mark.
        return Next::Evict(if detached.marked { Duration::ZERO } else { CALLER_GRACE });
    }
    Next::Wait(left.min(RECHECK))
}
