//! Begins and ends surges. All their state is on the pods, so any leader can finish what another began.

use std::time::Duration;

use super::{Plan, Remedy, Waits, wake::Outlook};
use crate::{
    budgets::{
        api::{
            Operation, Owner,
            surge::{Detached, Ended, SurgePatch, TEMPLATE_HASH},
        },
        checks::{disruption::Disruption, surge},
        count::{
            namespace::Namespace,
            view::{Now, View},
        },
        index::{owners::Link, pod::Pod},
        replica::Replica,
    },
    runtime::{selector::Labels, time::between},
};

/// How long the caller has to ask again once there is room. `kubectl drain` asks every 5 s.
const CALLER_GRACE: Duration = Duration::from_secs(10);

/// What is next for a detached pod.
enum Next {
    Wait(Duration),
    Evict,
    Reattach(Ended),
}

impl Waits {
    /// Detaches a pod whose eviction waits, if its Deployment has room for one more surge pod.
    pub(super) fn plan_surge(
        &self,
        name: &str,
        replica: &Replica,
        (pod, deployment): (&Pod, &Owner),
        now: Now,
        plan: &mut Plan,
    ) {
        let (view, Some(index)) = (replica.view(now), replica.namespaces().get(name).map(Namespace::index))
        else {
            return;
        };
        let (Some(set), Some(hash), Some(_)) =
            (pod.owner.as_deref(), pod.labels.label(TEMPLATE_HASH), view.drains)
        else {
            return;
        };
        // A write that the cache does not show, or whose outcome is unknown, may have been a detachment.
        let is_unsure =
            |other: &Pod| self.is_behind(other) || self.left_alone.contains_key(&other.reference());
        let unsure = index.pods.of(set).filter(|other| other.name != pod.name && is_unsure(other)).count();
        let planned = plan.remedies.iter().filter(
            |(_, remedy)| matches!(remedy, Remedy::Detach { deployment: other, .. } if other == deployment),
        );
        let moving = index.pods.active_of(deployment) as usize + planned.count();
        let most = index.owners.link(deployment).found().map_or(0, |found| found.rollout.max_surge) as usize;
        if moving + unsure < most {
            let state = Detached {
                replica_set: set.clone(),
                hash: hash.to_owned(),
                since: now.wall,
                cordoned: view.drain_of(pod).cordoned,
            };
            let detach = Remedy::Detach {
                pod: pod.reference(),
                version: pod.version,
                deployment: deployment.clone(),
                state,
            };
            self.plan_at(now.steady, detach, now, plan);
        } else if moving < most {
            plan.again_at(now.steady + super::AFTER_FAILURE);
        }
    }

    pub(super) fn plan_surge_ends(&mut self, name: &str, replica: &mut Replica, now: Now, plan: &mut Plan) {
        let detached =
            replica.namespaces().get(name).into_iter().flat_map(|found| found.index().pods.detached());
        let mut movable = std::mem::take(&mut self.movable);
        for pod in Vec::from_iter(detached.cloned()) {
            let eviction = Disruption::new(Operation::Evict, pod);
            let passes =
                matches!(replica.rehearse(name, &eviction, now).into(), Outlook::Passes | Outlook::Gated);
            let pod = &eviction.pod;
            let Some((namespace, detached)) = replica.namespaces().get(name).zip(pod.detached()) else {
                continue;
            };
            match next(namespace, &replica.view(now), pod, detached, passes) {
                Next::Wait(time) => plan.again_at(now.steady + time),
                Next::Evict => {
                    let since = *self
                        .movable
                        .entry(pod.uid.clone())
                        .or_insert(movable.remove(&pod.uid).unwrap_or(now.steady));
                    self.plan_at(since + CALLER_GRACE, Remedy::FinishSurge(pod.reference()), now, plan);
                }
                Next::Reattach(_) if self.is_behind(pod) => {}
                Next::Reattach(ended) => {
                    let why = ended.why.clone();
                    let patch = SurgePatch::reattach(pod.version, pod.owner.as_deref(), detached, ended);
                    self.plan_at(
                        now.steady,
                        Remedy::Reattach { pod: pod.reference(), patch, why },
                        now,
                        plan,
                    );
                }
            }
        }
    }
}

/// `passes` is whether the pod's eviction would be admitted.
fn next(namespace: &Namespace, view: &View<'_>, pod: &Pod, detached: &Detached, passes: bool) -> Next {
    let (index, reattach) = (namespace.index(), |why: &str| Next::Reattach(Ended::new(view.now.wall, why)));
    let Some(deployment) = pod.owner.as_deref() else {
        return reattach("its Deployment has let it go");
    };
    // Given to a ReplicaSet that is gone, it would be collected without any budget being asked.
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
