//! Keeps the [`marks`] for autoscalers true. The leader does this, apart from the other remedies, so that thousands of
//! pods at a closing do not hold up a surge.
//!
//! A *sweep* goes through the pods of one namespace in name order, and writes to those whose marks differ.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    io::{Call, CallError, Effect, ErrorKind, Report},
    marks,
};
use crate::{
    budgets::{
        api::Owner,
        count::{
            namespace::{Namespace, lookups::after},
            view::{Now, View},
        },
        replica::{Replica, timers::Timers},
    },
    runtime::time::between,
};

/// Changes are gathered for this long, in which the cache also comes to show the last sweep's writes.
const GATHER: Duration = Duration::from_secs(1);
/// The time for one write anywhere, which makes 50 a second. A namespace has one in flight.
const WRITE_PACE: Duration = Duration::from_millis(20);
/// The time for a look at one pod, so that a large and busy namespace is not swept without a break.
const LOOK_PACE: Duration = Duration::from_micros(500);
const PODS_PER_STEP: usize = 64;
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const AFTER_DENIAL: Duration = Duration::from_secs(60);
/// Some things change with the time alone, such as the pause after a surge that has failed. Clocks are set, too.
const LONGEST_REST: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Marker {
    sweeps: BTreeMap<String, Sweep>,
    /// By namespace, when its sweep begins or goes on.
    timers: Timers<String>,
    /// The earliest time that no namespace has been given for a write.
    next_write: Duration,
}

#[derive(Default)]
struct Sweep {
    /// The name of the last pod that has been dealt with. `None` between sweeps.
    cursor: Option<Arc<str>>,
    /// The pod that is being written to.
    writing: Option<Owner>,
    /// The namespace has been given this time for its next write.
    turn: Option<Duration>,
    /// Another sweep has to follow.
    is_outdated: bool,
    /// When a schedule next changes, as of the beginning of the sweep.
    next_change: Option<Duration>,
}

impl Marker {
    pub fn due(&self) -> Option<Duration> {
        self.timers.due()
    }

    /// Something has changed in this namespace, or perhaps in every one.
    pub fn on_change(&mut self, namespace: Option<&str>, replica: &Replica, now: Now) {
        if !replica.view("", now).leader {
            return;
        }
        match namespace {
            Some(name) => self.want_sweep(name, now),
            None => replica.namespaces().keys().for_each(|name| self.want_sweep(name, now)),
        }
    }

    /// A drain matters only where something is marked, or may have to be.
    pub fn on_node_change(&mut self, now: Now) {
        for name in Vec::from_iter(self.sweeps.keys().cloned()) {
            self.want_sweep(&name, now);
        }
    }

    fn want_sweep(&mut self, namespace: &str, now: Now) {
        match self.sweeps.get_mut(namespace) {
            Some(sweep) if sweep.cursor.is_some() => sweep.is_outdated = true,
            _ => self.timers.by(namespace.to_owned(), now.steady + GATHER),
        }
    }

    /// Goes on with one sweep that is due. Returns the write to make, with its namespace.
    pub fn on_timer(&mut self, replica: &mut Replica, now: Now) -> Option<(String, Call)> {
        let name = self.timers.take_due(now.steady, 1).pop()?;
        let mut sweep = self.sweeps.remove(&name).unwrap_or_default();
        let (namespace, view) = replica.lend(&name, now)?;
        if !view.leader || (sweep.cursor.is_none() && !marks::may_be_needed(namespace)) {
            return None;
        }
        let mut call = None;
        if view.stale || view.listing.is_some() {
            self.timers.by(name.clone(), now.steady + AFTER_FAILURE);
        } else {
            if sweep.cursor.is_none() {
                let change = marks::next_change(namespace, now.wall);
                sweep.next_change = change.map(|change| now.steady + between(now.wall, change));
                sweep.cursor = Some(Arc::default());
            }
            call = self.advance(&mut sweep, namespace, &view);
        }
        self.sweeps.insert(name.clone(), sweep);
        Some((name, call?))
    }

    fn advance(&mut self, sweep: &mut Sweep, namespace: &mut Namespace, view: &View<'_>) -> Option<Call> {
        let (name, now) = (namespace.name.clone(), view.now);
        for _ in 0..PODS_PER_STEP {
            let Some(pod) = namespace.index().pods.iter_from(after(sweep.cursor.as_deref())).next().cloned()
            else {
                let rest = now.steady + if sweep.is_outdated { GATHER } else { LONGEST_REST };
                self.timers.by(name, sweep.next_change.map_or(rest, |change| change.min(rest)));
                *sweep = Sweep::default();
                return None;
            };
            let mut patch = None;
            // A detached pod has its surge's mark, if any.
            if pod.is_active() && pod.detached().is_none() {
                for budget in Vec::from_iter(namespace.budgets_of(&pod).iter().map(|it| it.name().to_owned()))
                {
                    namespace.refresh(&budget, view);
                }
                let present = pod.marks.as_deref().cloned().unwrap_or_default();
                patch = present.patch(pod.version, marks::wanted(namespace, view, &pod));
            }
            if patch.is_some() {
                let turn = *sweep.turn.get_or_insert_with(|| self.take_turn(now));
                if now.steady < turn {
                    self.timers.by(name, turn);
                    return None;
                }
            }
            (sweep.cursor, sweep.turn) = (Some(pod.name.clone()), None);
            if let Some(patch) = patch {
                sweep.writing = Some(pod.reference());
                return Some(Call::SetMarks { pod: pod.reference(), patch });
            }
        }
        self.timers.by(name, now.steady + LOOK_PACE * PODS_PER_STEP as u32);
        None
    }

    fn take_turn(&mut self, now: Now) -> Duration {
        let turn = self.next_write.max(now.steady);
        self.next_write = turn + WRITE_PACE;
        turn
    }

    pub fn on_written(
        &mut self,
        namespace: &str,
        result: Result<u64, CallError>,
        now: Now,
    ) -> Option<Effect> {
        let sweep = self.sweeps.get_mut(namespace)?;
        let pod = sweep.writing.take()?;
        let failure = result.as_ref().err().map(|error| error.kind);
        let pause = match failure {
            None | Some(ErrorKind::Declined) => Duration::ZERO,
            Some(ErrorKind::Failed) => AFTER_FAILURE,
            Some(ErrorKind::Forbidden | ErrorKind::Rejected) => AFTER_DENIAL,
        };
        // A write that has failed brings no event.
        sweep.is_outdated |= failure.is_some();
        self.timers.by(namespace.to_owned(), now.steady + pause);
        Some(Effect::Report(Box::new(Report {
            namespace: namespace.to_owned(),
            object: pod,
            remedy: "mark",
            result: result.map(|_| None),
            is_expected: failure == Some(ErrorKind::Declined),
        })))
    }
}
