//! Turns `levee.dev/DisruptionPending` on. The replica that refuses does this, since no other knows.

use std::time::Duration;

use k8s_openapi::api::core::v1::PodCondition;

use super::{Plan, Urgency, Waits};
use crate::{
    budgets::{
        api::pending::Pending,
        checks::{disruption::Disruption, refusal::Refusal},
        count::{namespace::Namespace, view::Now},
        index::pod::Pod,
    },
    runtime::time::between,
};

/// A wait ends when nobody has asked for this long. A controller's backoff stays below it.
pub const PATIENCE: Duration = Duration::from_secs(20 * 60);
/// Repeats within this time do not renew a record, which therefore lasts this much longer.
pub const SLACK: Duration = Duration::from_secs(60);
/// The least time between two records on one pod. It bounds the round of waking and refusing where
/// the leader sees room and another replica does not.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Ask {
    uid: Box<str>,
    /// As it would be recorded.
    pending: Pending,
    cause: String,
    /// Of the pod that was refused, if that had no record which stands for this request.
    unrecorded: Option<u64>,
    quiet_until: Duration,
    forget_at: Duration,
}

/// Whether the pod has a record that is at least as pressing as `pending`.
fn stands_for(pod: &Pod, pending: &Pending) -> bool {
    pod.pending.as_ref().is_some_and(|recorded| Urgency::of(recorded, pod) <= Urgency::of(pending, pod))
}

impl Waits {
    pub(super) fn note(
        &mut self,
        Disruption { pod, operation, caller, .. }: &Disruption,
        refusal: &Refusal,
        now: Now,
    ) {
        let pending =
            Pending { operation: *operation, caller: caller.name.clone(), since: now.wall, asked: now.wall };
        let earlier = self.asks.get(&pod.name).filter(|earlier| earlier.uid == pod.uid);
        if earlier.is_some_and(|e| {
            e.unrecorded.is_some() && Urgency::of(&e.pending, pod) < Urgency::of(&pending, pod)
        }) {
            return;
        }
        let ask = Ask {
            uid: pod.uid.clone(),
            // If the record that the caller met is turned off later, that very change wakes the caller.
            unrecorded: (!stands_for(pod, &pending)).then_some(pod.version),
            pending,
            cause: refusal.to_string(),
            quiet_until: earlier.map_or(Duration::ZERO, |earlier| earlier.quiet_until),
            forget_at: now.steady + PATIENCE + SLACK,
        };
        self.asks.insert(pod.name.clone(), ask);
    }

    pub(super) fn recorded(&mut self, pod: &str, condition: &PodCondition, now: Now) {
        if let Some(ask) = self.asks.get_mut(pod).filter(|_| condition.status == "True") {
            ask.quiet_until = now.steady + PAUSE;
            ask.unrecorded.take_if(|_| condition.reason.as_deref() == Some(ask.pending.operation.name()));
        }
    }

    pub(super) fn plan_records(&mut self, namespace: Option<&Namespace>, now: Now, plan: &mut Plan) {
        let cached = |name: &str| namespace?.index().pods.get(name);
        self.written.retain(|name, written| cached(name).is_some_and(|pod| pod.version < written.version));
        if !self.written.is_empty() {
            plan.again_at(now.steady + PAUSE);
        }
        self.asks.retain(|name, ask| {
            plan.looked_at += 1;
            let Some(pod) = cached(name).filter(|pod| pod.uid == ask.uid) else {
                // The cache may be about to show it.
                plan.again_at(now.steady + PAUSE);
                return between(ask.pending.asked, now.wall) < PAUSE && now.steady < ask.forget_at;
            };
            let is_wanted = pod.is_active() && now.steady < ask.forget_at;
            is_wanted && (self.written.contains_key(&**name) || ask.plan(pod, now, plan))
        });
    }
}

impl Ask {
    /// Returns whether there is anything left to do for it.
    fn plan(&mut self, pod: &Pod, now: Now, plan: &mut Plan) -> bool {
        self.unrecorded.take_if(|refused| pod.version > *refused && stands_for(pod, &self.pending));
        let mut pending = self.pending.clone();
        // A deadline's clock runs on, unless the record was neither a drain's nor a rollout's.
        if let Some(recorded) = pod.pending.as_deref().filter(|recorded| {
            Urgency::of(recorded, pod) != Urgency::Other || recorded.operation == pending.operation
        }) {
            pending.since = recorded.since;
        }
        let due = match pod.pending.as_deref() {
            _ if self.unrecorded.is_some() => self.quiet_until,
            Some(recorded) if between(recorded.asked, pending.asked) >= SLACK => {
                now.steady + PATIENCE.saturating_sub(between(recorded.asked, now.wall))
            }
            _ if now.steady < self.quiet_until => {
                plan.again_at(self.quiet_until);
                return true;
            }
            _ => return false,
        };
        match due <= now.steady {
            true => plan.mark(Urgency::of(&pending, pod), pod, pending.condition(&self.cause)),
            false => plan.again_at(due),
        }
        true
    }
}
