//! Turns `levee.dev/DisruptionPending` on. The replica that refuses does this, since no other knows.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PodCondition;

use super::{
    look::{Look, Urgency},
    waits::Attempts,
};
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

/// By the pod's name, the last request for it that this replica has refused.
#[derive(Default)]
pub struct Asks(BTreeMap<Arc<str>, Ask>);

struct Ask {
    uid: Box<str>,
    /// The request as it would be recorded.
    pending: Pending,
    cause: String,
    /// The version of the pod that was refused, if that had no record which stands for this request.
    unrecorded: Option<u64>,
    /// No further record is written before this time.
    quiet_until: Duration,
    forget_at: Duration,
}

/// Whether the pod has a record that is at least as pressing as `pending`.
fn stands_for(pod: &Pod, pending: &Pending) -> bool {
    pod.pending.as_ref().is_some_and(|recorded| Urgency::of(recorded, pod) <= Urgency::of(pending, pod))
}

impl Asks {
    pub fn note(&mut self, disruption: &Disruption, refusal: &Refusal, now: Now) {
        let Disruption { pod, operation, caller, .. } = disruption;
        let pending =
            Pending { operation: *operation, caller: caller.name.clone(), since: now.wall, asked: now.wall };
        let earlier = self.0.get(&pod.name).filter(|earlier| earlier.uid == pod.uid);
        // A more pressing request that has yet to be recorded keeps its turn.
        if let Some(earlier) = earlier
            && earlier.unrecorded.is_some()
            && Urgency::of(&earlier.pending, pod) < Urgency::of(&pending, pod)
        {
            return;
        }
        let ask = Ask {
            uid: pod.uid.clone(),
            // If the record that the caller met is turned off later, that very change wakes the caller.
            unrecorded: if stands_for(pod, &pending) { None } else { Some(pod.version) },
            pending,
            cause: refusal.to_string(),
            quiet_until: earlier.map_or(Duration::ZERO, |earlier| earlier.quiet_until),
            forget_at: now.steady + PATIENCE + SLACK,
        };
        self.0.insert(pod.name.clone(), ask);
    }

    /// Takes in that `condition` has been written to a pod.
    pub fn on_recorded(&mut self, pod: &str, condition: &PodCondition, now: Now) {
        let Some(ask) = self.0.get_mut(pod) else { return };
        if condition.status != "True" {
            return;
        }
        ask.quiet_until = now.steady + PAUSE;
        if condition.reason.as_deref() == Some(ask.pending.operation.name()) {
            ask.unrecorded = None;
        }
    }

    /// Adds the records that are due to the look, and forgets the asks that need none any more.
    pub fn plan_records(
        &mut self,
        namespace: Option<&Namespace>,
        attempts: &Attempts,
        now: Now,
        look: &mut Look,
    ) {
        if attempts.awaits_any_write() {
            look.again_at(now.steady + PAUSE);
        }
        self.0.retain(|name, ask| {
            look.pods_seen += 1;
            if now.steady >= ask.forget_at {
                return false;
            }
            let cached = namespace.and_then(|namespace| namespace.index().pods.get(name));
            let Some(pod) = cached.filter(|pod| pod.uid == ask.uid) else {
                // The cache may be about to show the pod.
                look.again_at(now.steady + PAUSE);
                return between(ask.pending.asked, now.wall) < PAUSE;
            };
            pod.is_active() && (attempts.is_behind(pod) || ask.plan(pod, now, look))
        });
    }
}

impl Ask {
    /// Adds the ask's record to the look if that is due. Returns whether there is anything left to do for it.
    fn plan(&mut self, pod: &Pod, now: Now, look: &mut Look) -> bool {
        if self.unrecorded.is_some_and(|refused| pod.version > refused) && stands_for(pod, &self.pending) {
            self.unrecorded = None;
        }
        let recorded = pod.pending.as_deref();
        let due = match recorded {
            _ if self.unrecorded.is_some() => self.quiet_until,
            // The record is renewed just before the wait would end for want of requests.
            Some(recorded) if between(recorded.asked, self.pending.asked) >= SLACK => {
                now.steady + PATIENCE.saturating_sub(between(recorded.asked, now.wall))
            }
            _ if now.steady < self.quiet_until => self.quiet_until,
            _ => return false,
        };
        let urgency = Urgency::of(&self.pending, pod);
        if now.steady < due {
            look.again_at(due);
        } else if look.has_room_for(urgency) {
            let mut pending = self.pending.clone();
            // A deadline's clock runs on, unless the record was neither a drain's nor a rollout's.
            if let Some(recorded) = recorded
                && (Urgency::of(recorded, pod) != Urgency::Other || recorded.operation == pending.operation)
            {
                pending.since = recorded.since;
            }
            look.mark(urgency, pod, pending.condition(&self.cause));
        }
        true
    }
}
