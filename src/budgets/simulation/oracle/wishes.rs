//! levee does only what was asked. It detaches a pod only for a caller who has just asked and means it, and it
//! removes one by itself only for an autoscaler.

use std::collections::{BTreeMap, BTreeSet};

use super::knowledge::LONGEST_OUTAGE;
use crate::budgets::simulation::model::{Caller, Drain, Drainer, Pod, SECOND, Time};

/// A surge begins on an ask that is no older.
const FRESH: Time = 30 * SECOND;
/// A replica that no fault touches acts within this time, and stores times no less exactly.
const DELAY: Time = 2 * SECOND;
/// For this long, a ReplicaSet may be removing the pod that it has too many since one was put back.
const CLEARING_UP: Time = 120 * SECOND;

#[derive(Default)]
pub struct Wishes {
    /// By the pod's UID, when its eviction was asked for or refused, and by whom.
    asks: BTreeMap<u64, Vec<(Time, Caller)>>,
    /// The UIDs of the pods that have been detached under an autoscaler's taint.
    for_autoscaler: BTreeSet<u64>,
    /// By application, when one of its pods was last put back.
    put_back: BTreeMap<usize, Time>,
}

impl Wishes {
    pub fn asked(&mut self, pod: &Pod, caller: Caller, now: Time) {
        self.asks.entry(pod.uid).or_default().push((now, caller));
    }

    /// `is_prompt` is whether no fault has touched any replica for a while.
    pub fn detached(
        &mut self,
        pod: &Pod,
        drains: &[Drain],
        is_prompt: bool,
        now: Time,
    ) -> Result<(), String> {
        let delay = if is_prompt { DELAY } else { LONGEST_OUTAGE };
        let drains_since = |time: Time| {
            drains
                .iter()
                .filter(move |drain| drain.zone == pod.zone() && drain.until.saturating_add(delay) >= time)
        };
        if drains_since(now).any(Drain::is_by_autoscaler) {
            self.for_autoscaler.insert(pod.uid);
        }
        if pod.is_marked && !drains_since(now).any(|drain| drain.drainer == Drainer::Karpenter) {
            return Err(format!("{} was marked for Karpenter, which is not draining its node", pod.name));
        }
        let asks = self.asks.get(&pod.uid).map_or(&[][..], Vec::as_slice);
        for (time, caller) in asks.iter().filter(|(time, _)| time + FRESH + delay >= now) {
            let is_earlier_ask = |(earlier, by): &(Time, Caller)| {
                let gap = time.saturating_sub(*earlier);
                by == caller && (!is_prompt || (gap > SECOND && gap <= FRESH + DELAY))
            };
            if drains_since(now).next().is_some() || asks.iter().any(is_earlier_ask) {
                return Ok(());
            }
        }
        Err(format!("{} was detached, though nobody has just asked for it and meant it", pod.name))
    }

    pub fn put_back(&mut self, app: usize, now: Time) {
        self.put_back.insert(app, now);
    }

    pub fn evicted_by_levee(&self, pod: &Pod) -> Result<(), String> {
        if self.for_autoscaler.contains(&pod.uid) {
            return Ok(());
        }
        Err(format!("levee has evicted {}, which no autoscaler wanted gone", pod.name))
    }

    /// Whether a delete by the application's ReplicaSet may be of the pod that levee's surge has left over.
    pub(super) fn is_clearing_up(&self, app: usize, arrived: Time) -> bool {
        self.put_back.get(&app).is_some_and(|time| arrived <= time + CLEARING_UP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const T: Time = 500 * SECOND;

    #[test]
    fn a_detachment_needs_a_fresh_ask_in_a_drain_or_a_repeat_by_the_same_caller() {
        let (ann, other, drain) = (Caller::Person, Caller::Operator, Drain::new(0, 0, Drainer::Person));
        // How many seconds ago each caller asked, the drains, whether levee is prompt, and the verdict.
        let cases = [
            (vec![(32, ann)], vec![drain], true, true),
            (vec![(33, ann)], vec![drain], true, false),
            (vec![(1, ann)], vec![Drain { zone: 1, ..drain }], true, false),
            (vec![(1, ann)], vec![Drain { until: T - 3 * SECOND, ..drain }], true, false),
            (vec![(1, ann), (3, ann)], vec![], true, true),
            (vec![(1, ann), (2, ann)], vec![], true, false),
            (vec![(1, ann), (34, ann)], vec![], true, false),
            (vec![(1, ann), (3, other)], vec![], true, false),
            (vec![(180, ann)], vec![], false, true),
            (vec![(181, ann)], vec![], false, false),
        ];
        for (asks, drains, is_prompt, is_accepted) in cases {
            let (mut wishes, pod) = (Wishes::default(), Pod::default());
            for (ago, caller) in &asks {
                wishes.asked(&pod, *caller, T - ago * SECOND);
            }
            assert_eq!(
                wishes.detached(&pod, &drains, is_prompt, T).is_ok(),
                is_accepted,
                "{asks:?} {drains:?}"
            );
        }
    }

    #[test]
    fn levee_may_evict_only_what_it_detached_under_an_autoscalers_taint() {
        for (drainer, until, is_accepted) in [
            (Drainer::Karpenter, T, true),
            (Drainer::Karpenter, T - 3 * SECOND, false),
            (Drainer::Person, T, false),
        ] {
            let (mut wishes, pod) = (Wishes::default(), Pod::default());
            _ = wishes.detached(&pod, &[Drain { until, ..Drain::new(0, 0, drainer) }], true, T);
            assert_eq!(wishes.evicted_by_levee(&pod).is_ok(), is_accepted);
        }
    }
}
