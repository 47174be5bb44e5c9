//! Follows every version of one case's pods, and judges each removal of a Ready one by the budget's floor.
//!
//! A Ready pod never fails by itself here, so each one that stops serving was deleted or evicted.

use std::{
    collections::BTreeMap,
    ops::AddAssign,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::case::{Limit, RESTARTED, Template};

/// How long after its verdict a request may take to show here, and one replica of levee may lag the other.
const IN_FLIGHT: Duration = Duration::from_secs(3);

/// What matters of a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub name: String,
    pub node: Option<String>,
    pub template: Template,
    pub is_ready: bool,
    pub is_terminating: bool,
    /// It has the condition `levee.dev/DisruptionPending`.
    pub is_waiting: bool,
    is_evicted: bool,
}

impl Sighting {
    pub fn of(pod: &Pod) -> Self {
        let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let has = |name| conditions.clone().any(|it| it.type_ == name && it.status == "True");
        let spec = pod.spec.as_ref().unwrap();
        let image = spec.containers[0].image.clone().unwrap();
        Self {
            name: pod.name_any(),
            node: spec.node_name.clone(),
            template: Template { image, restarted: pod.annotations()[RESTARTED].clone() },
            is_ready: has("Ready"),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            is_waiting: has("levee.dev/DisruptionPending"),
            is_evicted: has("DisruptionTarget"),
        }
    }

    pub fn serves(&self) -> bool {
        self.is_ready && !self.is_terminating
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Removals of a Ready pod that the budget had to agree to.
    pub judged: usize,
    /// Those that left exactly the floor.
    pub at_the_floor: usize,
    /// How often a pod was marked as waiting.
    pub waits: usize,
    /// Cases in which levee warned that the budget lets no rollout through.
    pub warned: usize,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.judged += other.judged;
        self.at_the_floor += other.at_the_floor;
        self.waits += other.waits;
        self.warned += other.warned;
    }
}

pub struct History {
    /// By UID.
    pub pods: BTreeMap<String, Sighting>,
    /// `None` while there is no budget.
    pub limit: Option<Limit>,
    /// Whether the budget holds the workload's controller, and not only evictions.
    pub is_paced: bool,
    /// When each pod's eviction was last asked for, by UID.
    pub asked: BTreeMap<String, Instant>,
    /// When a pod last came, went, or changed its readiness.
    pub moved: Instant,
    pub violation: Option<String>,
    pub tally: Tally,
    /// Each size of the workload, with the time at which levee had counted a later one.
    sizes: Vec<(usize, Option<Instant>)>,
    /// When each pod turned Ready, by UID.
    ready_since: BTreeMap<String, Instant>,
    /// How many pods served just before each one turned Ready.
    lows: Vec<(Instant, usize)>,
    /// When the controller deleted a Ready pod.
    deletes: Vec<Instant>,
    started: Instant,
    log: Vec<String>,
}

impl History {
    pub fn new(size: usize, is_paced: bool, now: Instant) -> Self {
        Self {
            pods: BTreeMap::new(),
            limit: None,
            is_paced,
            asked: BTreeMap::new(),
            moved: now,
            violation: None,
            tally: Tally::default(),
            sizes: vec![(size, None)],
            ready_since: BTreeMap::new(),
            lows: Vec::new(),
            deletes: Vec::new(),
            started: now,
            log: Vec::new(),
        }
    }

    /// Call this before the workload is scaled.
    pub fn expect_size(&mut self, size: usize) {
        self.sizes.push((size, None));
    }

    /// levee has counted the latest size, so it will soon judge by no other.
    pub fn confirm_size(&mut self, now: Instant) {
        for (_, replaced) in self.sizes.iter_mut().rev().skip(1) {
            replaced.get_or_insert(now);
        }
    }

    pub fn note(&mut self, now: Instant, what: &str) {
        self.log.push(format!("{:6.2} s  {what}", (now - self.started).as_secs_f32()));
    }

    pub fn story(&self) -> String {
        self.log[self.log.len().saturating_sub(100)..].join("\n")
    }

    pub fn serving(&self) -> usize {
        self.pods.values().filter(|pod| pod.serves()).count()
    }

    /// `pod` is `None` once it is gone.
    pub fn observe(&mut self, uid: &str, pod: Option<Sighting>, now: Instant) {
        let serving = self.serving();
        let old = match &pod {
            Some(pod) => self.pods.insert(uid.into(), pod.clone()),
            None => self.pods.remove(uid),
        };
        let state = |pod: &Option<Sighting>| match pod {
            None => "gone",
            Some(pod) if pod.is_terminating && pod.is_evicted => "evicted",
            Some(pod) if pod.is_terminating => "deleted",
            Some(pod) if pod.is_ready => "ready",
            Some(_) => "unready",
        };
        let waits = |pod: &Option<Sighting>| pod.as_ref().is_some_and(|pod| pod.is_waiting);
        let Some(Sighting { name, template, is_evicted, .. }) = pod.as_ref().or(old.as_ref()) else { return };
        if waits(&old) != waits(&pod) && pod.is_some() {
            self.tally.waits += usize::from(waits(&pod));
            self.note(now, &format!("{name} {}", if waits(&pod) { "waits" } else { "is woken" }));
        }
        if state(&old) != state(&pod) {
            self.moved = now;
            self.note(
                now,
                &format!("{name} ({}) is {}; {} serve", template.image, state(&pod), self.serving()),
            );
        }
        if self.serving() > serving {
            self.ready_since.insert(uid.into(), now);
            self.lows.push((now, serving));
        } else if self.serving() < serving {
            if let Err(fault) = self.judge(uid, *is_evicted, now) {
                self.note(now, &format!("^ {fault}"));
                self.violation.get_or_insert(fault);
            }
            self.deletes.extend((!is_evicted).then_some(now));
        }
    }

    fn judge(&mut self, uid: &str, is_evicted: bool, now: Instant) -> Result<(), String> {
        let Some(limit) = self.limit.filter(|_| self.is_paced || is_evicted) else { return Ok(()) };
        let is_recent = |time: Instant| now - time < IN_FLIGHT;
        let sizes = self.sizes.iter().filter(|(_, replaced)| replaced.is_none_or(is_recent));
        let size = sizes.map(|(size, _)| *size).min().unwrap();
        let (serving, desired) = (self.serving(), if size == 0 { 0 } else { limit.desired(size) });

        // A delete may go down to the workload's own size.
        let mut floor = if self.is_paced { desired.min(size) } else { 0 };
        if is_evicted {
            // Deletes that were judged after the eviction, by a lower floor or none, can land before it.
            let asked = self.asked.get(uid).copied().unwrap_or(now);
            let overtakers = self.deletes.iter().filter(|deleted| **deleted > asked).count();
            floor = floor.max(desired.saturating_sub(overtakers));
        }
        self.tally.judged += 1;
        self.tally.at_the_floor += usize::from(serving == floor && floor > 0);

        // A pod may turn Ready after its removal was admitted. That must leave no fewer than there were.
        if is_recent(self.ready_since[uid]) {
            floor = self.lows.iter().filter(|(time, _)| is_recent(*time)).fold(floor, |a, (_, b)| a.min(*b));
        }
        if serving < floor { Err(format!("{serving} pods serve, and the floor is {floor}")) } else { Ok(()) }
    }
}

mod tests {
    use super::*;
    use crate::rollouts::case::Amount;

    fn ready() -> Sighting {
        Sighting {
            name: "app".into(),
            node: None,
            template: Template { image: "good".into(), restarted: "never".into() },
            is_ready: true,
            is_terminating: false,
            is_waiting: false,
            is_evicted: false,
        }
    }

    /// The pods `a` to `d`, of which three must serve, and a time at which they have long been Ready.
    fn whole(is_paced: bool) -> (History, Instant) {
        let start = Instant::now();
        let mut history = History::new(4, is_paced, start);
        history.limit = Some(Limit::MaxUnavailable(Amount::Pods(1)));
        for uid in ["a", "b", "c", "d"] {
            history.observe(uid, Some(ready()), start);
        }
        (history, start + 2 * IN_FLIGHT)
    }

    /// Returns whether the history is still sound.
    fn remove(history: &mut History, uid: &str, is_evicted: bool, now: Instant) -> bool {
        history.observe(uid, Some(Sighting { is_terminating: true, is_evicted, ..ready() }), now);
        history.violation.is_none()
    }

    #[test]
    fn the_oracle_finds_one_removal_too_many_but_not_among_the_deletes_of_a_free_rollout() {
        for (is_paced, is_evicted) in [(true, true), (true, false), (false, true), (false, false)] {
            let (mut history, now) = whole(is_paced);
            assert!(remove(&mut history, "a", false, now));
            assert_eq!(remove(&mut history, "b", is_evicted, now), !is_paced && !is_evicted);
        }
    }

    #[test]
    fn the_oracle_goes_by_a_smaller_size_only_while_levee_may() {
        for (delay, is_sound) in [(Duration::ZERO, true), (IN_FLIGHT, false)] {
            let (mut history, now) = whole(true);
            history.expect_size(5);
            history.confirm_size(now);
            assert_eq!(remove(&mut history, "a", false, now + delay), is_sound);
        }
    }

    #[test]
    fn the_oracle_lets_a_pod_that_has_just_turned_ready_go_only_if_it_leaves_no_new_low() {
        let (mut history, now) = whole(true);
        history.limit = Some(Limit::MinAvailable(Amount::Pods(6)));
        for uid in ["e", "f"] {
            history.observe(uid, Some(ready()), now);
        }
        assert!(remove(&mut history, "e", true, now));
        assert!(remove(&mut history, "a", false, now));
        assert!(!remove(&mut history, "f", true, now));
    }
}
