//! Begins and ends surges. All their state is on the pods, so any leader can finish what another began.

use std::{collections::BTreeMap, time::Duration};

use super::{
    look::{Look, Remedy},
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
    },
    runtime::{selector::Labels, time::between},
};

/// How long the caller has to ask again once there is room. `kubectl drain` asks every 5 s.
const CALLER_GRACE: Duration = Duration::from_secs(10);

enum Next {
    Wait(Duration),
    Evict,
    Reattach(Ended),
}

/// By UID, since when each detached pod could have been evicted, at every look without a break.
#[derive(Default)]
pub struct Movable {
    at_last_look: BTreeMap<Box<str>, Duration>,
    at_this_look: BTreeMap<Box<str>, Duration>,
}

impl Movable {
    pub fn begin_look(&mut self) {
        self.at_last_look = std::mem::take(&mut self.at_this_look);
    }

    /// Notes that the pod could be evicted now, and returns since when that has been so.
    fn note(&mut self, pod: &Pod, now: Duration) -> Duration {
        let since = self.at_last_look.get(&pod.uid).copied().unwrap_or(now);
        self.at_this_look.insert(pod.uid.clone(), since);
        since
    }
}

/// Adds the surge of a pod whose eviction waits to the look, if its Deployment has room for one more.
pub fn plan_start(
    pod: &Pod,
    deployment: &Owner,
    index: &Index,
    view: &View<'_>,
    attempts: &Attempts,
    look: &mut Look,
) {
    let (Some(set), Some(hash)) = (pod.owner.as_deref(), pod.labels.label(TEMPLATE_HASH)) else { return };
    // Until the nodes are listed, there is no telling whether the pod's node is cordoned.
    if view.drains.is_none() {
        return;
    }
    let is_planned = |remedy: &Remedy| matches!(remedy, Remedy::ConsiderSurge { deployment: other, .. } if other == deployment);
    let planned = look.remedies.iter().filter(|(_, remedy)| is_planned(remedy)).count();
    let moving = index.pods.active_of(deployment) as usize + planned;
    let most = index.owners.link(deployment).found().map_or(0, |found| found.rollout.max_surge) as usize;
    if moving >= most {
        return;
    }
    // A write that the cache does not show, or whose outcome is unknown, may have been a detachment.
    let is_unsure = |other: &Pod| attempts.is_behind(other) || attempts.is_left_alone(&other.reference());
    let unsure = index.pods.of(set).filter(|other| other.name != pod.name && is_unsure(other)).count();
    if moving + unsure >= most {
        return look.again_at(view.now.steady + AFTER_FAILURE);
    }
    let state = Detached {
        replica_set: set.clone(),
        hash: hash.to_owned(),
        since: view.now.wall,
        cordoned: view.drain_of(pod).cordoned,
    };
    let deployment = deployment.clone();
    let surge = Remedy::ConsiderSurge { pod: pod.reference(), version: pod.version, deployment, state };
    attempts.plan_at(view.now.steady, surge, view.now, look);
}

/// Adds the end of a detached pod's surge to the look, if that is due.
pub fn plan_end(
    name: &str,
    namespace: &mut Namespace,
    view: &View<'_>,
    attempts: &Attempts,
    movable: &mut Movable,
    look: &mut Look,
) {
    let Some(pod) = namespace.index().pods.get(name) else { return };
    if pod.state == State::Terminating {
        return;
    }
    let eviction = Disruption::new(Operation::Evict, pod.clone());
    let (pod, now) = (&eviction.pod, view.now);
    let Some(detached) = pod.detached() else { return };
    let passes = matches!(Prospect::of(namespace, &eviction, view), Prospect::Passes | Prospect::Gated);
    match next(namespace, view, pod, detached, passes) {
        Next::Wait(time) => look.again_at(now.steady + time),
        Next::Evict => {
            let due = movable.note(pod, now.steady) + CALLER_GRACE;
            attempts.plan_at(due, Remedy::FinishSurge(pod.reference()), now, look);
        }
        Next::Reattach(_) if attempts.is_behind(pod) => {}
        Next::Reattach(ended) => {
            let why = ended.why.clone();
            let patch = SurgePatch::reattach(pod.version, pod.owner.as_deref(), detached, ended);
            attempts.plan_at(now.steady, Remedy::Reattach { pod: pod.reference(), patch, why }, now, look);
        }
    }
}

/// What is next for a detached pod. `passes` is whether the pod's eviction would be admitted.
fn next(namespace: &Namespace, view: &View<'_>, pod: &Pod, detached: &Detached, passes: bool) -> Next {
    let (index, reattach) = (namespace.index(), |why: &str| Next::Reattach(Ended::new(view.now.wall, why)));
    let Some(deployment) = pod.owner.as_deref() else {
        return reattach("its Deployment has let it go");
    };
    // Given to a ReplicaSet that is gone, the pod would be collected without any budget being asked.
    if !matches!(index.owners.link(&detached.replica_set), Link::Found(set) if !set.deleting) {
        return if passes { Next::Evict } else { Next::Wait(view.lapses.surge) };
    }
    // An autoscaler that gives up takes its taint off, and still wants the pod moved.
    if view.drains.is_some() && detached.cordoned && !view.drain_of(pod).cordoned {
        return reattach("the drain was called off");
    }
    if !surge::is_wanted(namespace, pod) {
        return reattach("no budget asks for a surge any more");
    }
    let is_replaced = surge::siblings(index, deployment, pod).any(Pod::is_available);
    if passes && (is_replaced || !pod.is_available() || index.owners.chain(Some(deployment)).is_torn_down()) {
        return Next::Evict;
    }
    let left = view.lapses.surge.saturating_sub(between(detached.since, view.now.wall));
    match surge::deployment(namespace, Some(&detached.replica_set), pod) {
        Err(why) => reattach(&why),
        Ok(_) if left.is_zero() => {
            let why = format!("no replacement made room within {:?}", view.lapses.surge);
            Next::Reattach(Ended { at: view.now.wall, why, timed_out: true })
        }
        Ok(_) => Next::Wait(left),
    }
}
