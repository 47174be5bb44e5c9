//! Turns `levee.dev/DisruptionPending` on. The replica that refuses does this, since no other knows.
//!
//! A waiting pod is written to once. A repeat is recorded only if another replica has to know of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{api::core::v1::PodCondition, jiff::Timestamp};

use super::{
    look::{Look, Urgency},
    waits::Attempts,
};
use crate::{
    budgets::{
        api::{Operation, Owner, pending::Pending},
        checks::{disruption::Disruption, refusal::Refusal, surge},
        count::{
            line::RENEWAL,
            namespace::Namespace,
            view::{Now, View},
        },
        index::pod::Pod,
    },
    runtime::{meta::Key, time::between},
};

/// Repeats within this time do not renew a record, which therefore lasts this much longer.
pub const SLACK: Duration = Duration::from_secs(60);
/// The least time between two records on one pod. It bounds the round of waking and refusing where
/// the leader sees room and another replica does not.
const PAUSE: Duration = Duration::from_secs(1);
/// An ask that is older than this would leave the leader too little time to begin a surge.
const WORTH_PASSING_ON: Duration = Duration::from_secs(25);
/// A wait ends when nobody has asked for this long. A controller's backoff stays below it.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
/// An autoscaler that has given up comes back within this time.
const PATIENCE_WITH_AUTOSCALERS: Duration = Duration::from_secs(60 * 60);

pub fn patience(record: &Pending) -> Duration {
    if record.notes.autoscaler { PATIENCE_WITH_AUTOSCALERS } else { PATIENCE }
}

/// By the pod's name, the last request for it that this replica has refused.
#[derive(Default)]
pub struct Asks(BTreeMap<Arc<str>, Ask>);

struct Ask {
    uid: Box<str>,
    operation: Operation,
    caller: Box<str>,
    time: Timestamp,
    cause: String,
    is_by_red_gate: bool,
    /// The Deployment, if a surge would end the refusal.
    surge: Option<Owner>,
    /// The version of the pod that was refused, if that had no record which stands for this request.
    unrecorded: Option<u64>,
    /// It is an eviction that other replicas may have to hear of, though the pod has a record.
    may_be_news: bool,
    /// No further record is written before this time.
    quiet_until: Duration,
}

/// What one look has written or is about to, so that it renews no record for two pods that one can speak for.
#[derive(Default)]
struct Renewals {
    /// Each has a node and a budget.
    groups: BTreeSet<(Box<str>, Key)>,
    /// By Deployment, how many more of its pods the leader has to hear of.
    surges: BTreeMap<Owner, usize>,
}

/// Whether the pod has a record that is at least as pressing as `pending`.
fn stands_for(pod: &Pod, pending: &Pending) -> bool {
    pod.pending.as_ref().is_some_and(|recorded| Urgency::of(recorded, pod) <= Urgency::of(pending, pod))
}

impl Asks {
    pub fn note(&mut self, disruption: &Disruption, refusal: &Refusal, now: Now) {
        let Disruption { pod, operation, caller, .. } = disruption;
        let pending = Pending::new(*operation, &caller.name, now.wall);
        let earlier = self.0.get(&pod.name).filter(|earlier| earlier.uid == pod.uid);
        // A more pressing request that has yet to be recorded keeps its turn.
        if let Some(earlier) = earlier
            && earlier.unrecorded.is_some()
            && Urgency::of(&earlier.first_record(), pod) < Urgency::of(&pending, pod)
        {
            return;
        }
        let ask = Ask {
            uid: pod.uid.clone(),
            operation: *operation,
            caller: caller.name.clone(),
            time: now.wall,
            cause: refusal.to_string(),
            is_by_red_gate: refusal.is_by_red_gate(),
            surge: refusal.relief.surge.as_ref().and_then(|surge| surge.deployment().cloned()),
            // If the record that the caller met is turned off later, that very change wakes the caller.
            unrecorded: if stands_for(pod, &pending) { None } else { Some(pod.version) },
            may_be_news: *operation == Operation::Evict,
            quiet_until: earlier.map_or(Duration::ZERO, |earlier| earlier.quiet_until),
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
        if condition.reason.as_deref() == Some(ask.operation.name()) {
            ask.unrecorded = None;
        }
    }

    /// Adds the records that are due to the look, and forgets the asks that need none any more.
    pub fn plan_records(
        &mut self,
        cached: Option<(&Namespace, View<'_>)>,
        attempts: &Attempts,
        now: Now,
        look: &mut Look,
    ) {
        if attempts.awaits_any_write() {
            look.again_at(now.steady + PAUSE);
        }
        // Only once the cache shows every write does it tell which records are fresh.
        let mut renewals = (!attempts.awaits_any_write()).then(Renewals::default);
        self.0.retain(|name, ask| {
            look.pods_seen += 1;
            let pod = cached.and_then(|(namespace, _)| namespace.index().pods.get(name));
            let (Some((namespace, view)), Some(pod)) = (&cached, pod.filter(|pod| pod.uid == ask.uid)) else {
                // The cache may be about to show the pod.
                look.again_at(now.steady + PAUSE);
                return between(ask.time, now.wall) < PAUSE;
            };
            let patience = pod.pending.as_deref().map_or(PATIENCE, patience);
            if !pod.is_active() || between(ask.time, now.wall) >= patience + SLACK {
                return false;
            }
            attempts.is_behind(pod) || ask.plan(pod, namespace, view, renewals.as_mut(), look)
        });
    }
}

impl Ask {
    fn first_record(&self) -> Pending {
        Pending::new(self.operation, &self.caller, self.time)
    }

    /// Adds the ask's record to the look if that is due. Returns whether there is anything left to do for it.
    fn plan(
        &mut self,
        pod: &Pod,
        namespace: &Namespace,
        view: &View<'_>,
        renewals: Option<&mut Renewals>,
        look: &mut Look,
    ) -> bool {
        let now = view.now;
        if self.unrecorded.is_some_and(|refused| pod.version > refused)
            && stands_for(pod, &self.first_record())
        {
            self.unrecorded = None;
        }
        let mut due = None;
        if self.unrecorded.is_some() || self.is_news(pod, namespace, view, renewals) {
            due = Some(self.quiet_until);
        } else if let Some(recorded) = pod.pending.as_deref()
            && between(recorded.asked, self.time) >= SLACK
        {
            // The record is renewed just before the wait would end for want of requests.
            due = Some(now.steady + patience(recorded).saturating_sub(between(recorded.asked, now.wall)));
        }
        match due {
            Some(due) if due <= now.steady => {
                let record = self.record(pod, view);
                let urgency = Urgency::of(&record, pod);
                if look.has_room_for(urgency) {
                    look.mark(urgency, pod, record.condition(&self.cause));
                }
            }
            Some(due) => look.again_at(due),
            None if self.may_be_news => look.again_at(now.steady + WORTH_PASSING_ON),
            None if now.steady < self.quiet_until => look.again_at(self.quiet_until),
            None => return false,
        }
        true
    }

    /// Whether the ask has to be written over the record of an earlier eviction.
    fn is_news(
        &mut self,
        pod: &Pod,
        namespace: &Namespace,
        view: &View<'_>,
        renewals: Option<&mut Renewals>,
    ) -> bool {
        self.may_be_news &= between(self.time, view.now.wall) < WORTH_PASSING_ON;
        if !self.may_be_news {
            return false;
        }
        let Some(recorded) = pod.waiting_eviction() else { return false };
        let record = self.record(pod, view);
        if says_more(&record, recorded, pod, view) {
            return true;
        }
        let Some(renewals) = renewals else { return false };
        if between(recorded.asked, self.time) >= PAUSE
            && renewals.take_on(self, &record, pod, namespace, view)
        {
            return true;
        }
        // Its turn for a surge may yet come.
        self.may_be_news = self.surge.is_some();
        false
    }

    /// The ask as it would be recorded, with what has to be kept of the pod's present record.
    fn record(&self, pod: &Pod, view: &View<'_>) -> Pending {
        let (mut record, drain) = (self.first_record(), view.drain_of(pod));
        if self.operation != Operation::Evict {
            // A deadline's clock runs on, unless the record was neither a drain's nor a rollout's.
            if let Some(recorded) = pod.pending.as_deref()
                && (Urgency::of(recorded, pod) != Urgency::Other || recorded.operation == self.operation)
            {
                record.since = recorded.since;
            }
            return record;
        }
        let recorded = pod.waiting_eviction();
        record.notes.red_gate = self.is_by_red_gate;
        // The ask may have been remembered from before the drain began.
        let is_of_drain = drain.is_on() && !drain.is_after(self.time);
        if is_of_drain {
            record.notes.place = view.place_of(&pod.node);
            // A taint that may be long gone would keep the record for an hour.
            let is_noted = recorded.is_some_and(|recorded| recorded.notes.autoscaler);
            record.notes.autoscaler = drain.autoscaler.is_some() && (is_noted || !view.stale);
        }
        let Some(recorded) = recorded else { return record };
        if !is_of_drain {
            let asked_at = View { now: Now { wall: self.time, ..view.now }, ..*view };
            record.since = recorded.since;
            record.notes = recorded.notes.clone();
            record.notes.place = None;
            record.notes.repeated = surge::is_repeated_by(recorded, &self.caller, &asked_at);
        } else if let Some(since) = drain.asks_since(recorded) {
            record.since = since;
            record.notes.red_gate |= recorded.notes.red_gate;
            record.notes.no_surge.clone_from(&recorded.notes.no_surge);
        }
        record
    }
}

/// Whether `new` tells something of the drain that the pod's record lacks.
fn says_more(new: &Pending, recorded: &Pending, pod: &Pod, view: &View<'_>) -> bool {
    let drain = view.drain_of(pod);
    drain.asks_since(new).is_some()
        && (drain.asks_since(recorded).is_none()
            || (new.notes.autoscaler && !recorded.notes.autoscaler)
            || (new.notes.red_gate && !recorded.notes.red_gate))
}

impl Renewals {
    /// Whether a repeat for `pod` has to be recorded as `record`. If so, it speaks for other pods too.
    fn take_on(
        &mut self,
        ask: &Ask,
        record: &Pending,
        pod: &Pod,
        namespace: &Namespace,
        view: &View<'_>,
    ) -> bool {
        let mut is_needed = false;
        for budget in namespace.budgets_over([pod]) {
            let key = Key::new(&namespace.name, budget.name());
            let last = view.line.and_then(|line| line.last_recorded(&pod.node, &key));
            if last.is_none_or(|last| between(last, ask.time) >= RENEWAL) {
                is_needed |= self.groups.insert((pod.node.clone(), key));
            }
        }
        if let Some(deployment) = &ask.surge
            && pod.detached().is_none()
            && brings_surge_nearer(record, pod, view)
        {
            let wanted = self.surges.entry(deployment.clone()).or_insert_with(|| {
                let others = pod.owner.iter().flat_map(|set| namespace.index().pods.of(set));
                let is_in_hand = |other: &&Pod| {
                    if !other.is_available() {
                        return false;
                    }
                    let Some(theirs) = other.waiting_eviction() else { return false };
                    // Where nobody drains, a first ask has to be recorded before its repeat can be.
                    let is_as_far = !surge::calls_for_surge(record, pod, view)
                        && is_fresh_ask(theirs, &record.caller, view);
                    is_as_far || surge::calls_for_surge(theirs, other, view)
                };
                (surge::free_slots(namespace.index(), deployment) as usize)
                    .saturating_sub(others.filter(is_in_hand).count())
            });
            is_needed |= *wanted > 0;
            *wanted = wanted.saturating_sub(1);
        }
        is_needed
    }
}

fn is_fresh_ask(record: &Pending, caller: &str, view: &View<'_>) -> bool {
    *record.caller == *caller && between(record.asked, view.now.wall) <= surge::FRESH
}

/// Whether writing `new` over the pod's record takes the leader a step closer to beginning a surge.
fn brings_surge_nearer(new: &Pending, pod: &Pod, view: &View<'_>) -> bool {
    let Some(recorded) = pod.waiting_eviction() else { return false };
    if surge::calls_for_surge(recorded, pod, view) {
        return false;
    }
    surge::calls_for_surge(new, pod, view) || !is_fresh_ask(recorded, &new.caller, view)
}
