//! The waits in one namespace: what is remembered of them, and where the namespace is in its round.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{
    apply,
    io::{Call, CallError, Effect, ErrorKind, Reply, Report},
    look::{Look, Remedy, Urgency},
    record::Asks,
    surge::{self, DueEnds},
    wake,
};
use crate::budgets::{
    api::Owner,
    count::{
        namespace::Namespace,
        view::{Now, View},
    },
    index::pod::Pod,
};

/// The time for one write in a namespace, which makes 20 a second.
const WRITE_PACE: Duration = Duration::from_millis(50);
/// The time for a look at one waiting pod, so that thousands of them leave time for reviews.
const LOOK_PACE: Duration = Duration::from_micros(100);
pub const AFTER_FAILURE: Duration = Duration::from_secs(1);
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(5);
const AFTER_DENIAL: Duration = Duration::from_secs(10);
/// How long the cache is given to show a write. It never does if a restore of etcd has undone that.
const ECHO_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Waits {
    pub phase: Phase,
    /// When the next look is wanted, and when it may begin at the earliest.
    pub wanted: Option<Duration>,
    pub paused_until: Duration,
    pub asks: Asks,
    /// The UIDs of the pods whose gate has said yes since the last look began.
    pub gate_said_yes: BTreeSet<Box<str>>,
    attempts: Attempts,
    due_ends: DueEnds,
    /// The last write of a pod's condition here was forbidden.
    is_denied: bool,
}

#[derive(Default)]
pub enum Phase {
    #[default]
    Idle,
    /// A look is due, and waits for a place among the namespaces.
    Queued,
    Looking(Box<Look>),
    /// The call for the first of these remedies is under way.
    Applying(VecDeque<Remedy>),
}

/// What this replica has lately done to the namespace's objects, and the cache may not show.
#[derive(Default)]
pub struct Attempts {
    /// By the pod's name, the last write to it, until the cache has that.
    written: BTreeMap<Arc<str>, Written>,
    /// Until when an object is left alone, after a remedy that has failed or that leaves no version.
    left_alone: BTreeMap<Owner, Duration>,
}

struct Written {
    version: u64,
    forget_at: Duration,
}

impl Attempts {
    /// Whether the cache has yet to show this replica's last write to the pod.
    pub fn is_behind(&self, pod: &Pod) -> bool {
        self.written.get(&*pod.name).is_some_and(|written| pod.version < written.version)
    }

    pub fn awaits_any_write(&self) -> bool {
        !self.written.is_empty()
    }

    pub fn is_left_alone(&self, object: &Owner) -> bool {
        self.left_alone.contains_key(object)
    }

    /// Adds a remedy to the look if `time` has come and its object is not left alone. Otherwise it
    /// asks for another look then.
    pub fn plan_at(&self, time: Duration, remedy: Remedy, now: Now, look: &mut Look) {
        let due = self.left_alone.get(remedy.object()).map_or(time, |until| time.max(*until));
        if now.steady < due {
            return look.again_at(due);
        }
        let is_rehearsal = matches!(remedy, Remedy::Rehearse(..));
        look.add(if is_rehearsal { Urgency::Rehearsal } else { Urgency::OwnController }, remedy);
    }

    fn forget_old(&mut self, namespace: Option<&Namespace>, now: Now) {
        self.left_alone.retain(|_, until| now.steady < *until);
        self.written.retain(|name, written| {
            let cached = namespace.and_then(|namespace| namespace.index().pods.get(name));
            now.steady < written.forget_at && cached.is_some_and(|pod| pod.version < written.version)
        });
    }
}

impl Waits {
    pub fn begin_look(&mut self, namespace: Option<&Namespace>, now: Now) {
        let mut look = Look { gate_said_yes: std::mem::take(&mut self.gate_said_yes), ..Look::default() };
        if let Some(pods) = namespace.map(|namespace| &namespace.index().pods) {
            look.detached = pods.detached().map(|pod| pod.name.clone()).collect();
            look.waiting = pods.waiting().map(|pod| pod.name.clone()).collect();
        }
        self.attempts.forget_old(namespace, now);
        self.due_ends.begin_look();
        // What changes from now on may be missed by this look, and asks for the next.
        self.wanted = None;
        self.phase = Phase::Looking(Box::new(look));
    }

    /// Judges up to `most` more pods. Returns whether the look has ended.
    pub fn go_on_looking(&mut self, lent: Option<(&mut Namespace, View<'_>)>, most: usize, now: Now) -> bool {
        let Phase::Looking(look) = &mut self.phase else { return true };
        let mut cached = None;
        if let Some((namespace, view)) = lent {
            // Ending a wait is the leader's job, and needs a view with nothing missing.
            if view.leader && !view.stale && view.listing.is_none() {
                for _ in 0..most {
                    if let Some(pod) = look.detached.pop_front() {
                        surge::plan_end(&pod, namespace, &view, &self.attempts, &mut self.due_ends, look);
                    } else if let Some(pod) = look.waiting.pop_front() {
                        wake::plan(&pod, namespace, &view, &self.attempts, look);
                    }
                }
                if !(look.detached.is_empty() && look.waiting.is_empty()) {
                    return false;
                }
            }
            cached = Some((&*namespace, view));
        }
        self.asks.plan_records(cached, &self.attempts, now, look);

        let remedies = VecDeque::from_iter(look.remedies.drain(..).map(|(_, remedy)| remedy));
        let again = if remedies.is_empty() { look.again } else { Some(Duration::ZERO) };
        self.wanted = self.wanted.into_iter().chain(again).min();
        let for_writes = WRITE_PACE * (remedies.len() as u32).max(1);
        self.paused_until = now.steady + for_writes.max(LOOK_PACE * look.pods_seen);
        self.phase = Phase::Applying(remedies);
        true
    }

    /// The call for the next remedy. `None` once all have been applied.
    pub fn next_call(&mut self, namespace: &str, now: Now, effects: &mut Vec<Effect>) -> Option<Call> {
        while let Phase::Applying(remedies) = &mut self.phase
            && let Some(remedy) = remedies.front()
        {
            if let Some(call) = apply::call(remedy) {
                return Some(call);
            }
            // A gate that hangs must not hold up the other remedies, so nothing waits for a rehearsal.
            if let Remedy::Rehearse(pod, disruption) = remedy {
                effects.push(Effect::Rehearse(namespace.to_owned(), pod.clone(), disruption.clone()));
            }
            self.on_reply(namespace, Reply::Written(Ok(0)), now, effects);
        }
        self.phase = Phase::Idle;
        None
    }

    /// Takes in the reply to the call for the first remedy.
    pub fn on_reply(&mut self, namespace: &str, reply: Reply, now: Now, effects: &mut Vec<Effect>) {
        let Phase::Applying(remedies) = &mut self.phase else { return };
        let Some(remedy) = remedies.pop_front() else { return };
        let result = match reply {
            Reply::Written(result) => result,
            Reply::Surroundings(read) => match apply::detach_or_decline(&remedy, read) {
                Ok(next) => return remedies.push_front(next),
                Err(error) => Err(error),
            },
        };
        let fallback = result.as_ref().err().and_then(|error| apply::fall_back(&remedy, error));
        if let Some(fallback) = fallback {
            remedies.push_front(fallback);
        }
        let is_expected = result.as_ref().is_err_and(|error| match error.kind {
            ErrorKind::Declined => true,
            ErrorKind::Forbidden => self.is_denied,
            ErrorKind::Failed => false,
            // A ReplicaSet that no longer has the size that was seen gives this.
            ErrorKind::Rejected => matches!(remedy, Remedy::Unblock(_)),
        });
        self.remember(&remedy, &result, now);
        // A failure of another kind says nothing of what levee may do.
        if matches!(remedy, Remedy::Mark { .. })
            && matches!(result, Ok(_) | Err(CallError { kind: ErrorKind::Forbidden, .. }))
        {
            self.is_denied = result.is_err();
            effects.push(Effect::MayWritePods(namespace.to_owned(), result.is_ok()));
        }
        effects.push(Effect::Report(Box::new(Report {
            namespace: namespace.to_owned(),
            object: remedy.object().clone(),
            remedy: apply::label(&remedy),
            result: result.map(|_| apply::event(&remedy)),
            is_expected,
        })));
    }

    /// Keeps the next looks from repeating a remedy too soon.
    fn remember(&mut self, remedy: &Remedy, result: &Result<u64, CallError>, now: Now) {
        let object = remedy.object();
        let written = |version| Written { version, forget_at: now.steady + ECHO_LIMIT };
        let patches_pod = !matches!(
            remedy,
            Remedy::Mark { .. } | Remedy::Unblock(_) | Remedy::FinishSurge(_) | Remedy::Rehearse(..)
        );
        match (remedy, result.as_ref().map_err(|error| error.kind)) {
            (Remedy::Mark { condition, .. }, Ok(version)) => {
                self.attempts.written.insert(object.name.name.clone(), written(*version));
                self.asks.on_recorded(&object.name.name, condition, now);
            }
            (Remedy::Mark { .. }, Err(kind)) => {
                let pause = if kind == ErrorKind::Forbidden { AFTER_DENIAL } else { AFTER_FAILURE };
                self.paused_until = self.paused_until.max(now.steady + pause);
            }
            (_, Ok(version)) if patches_pod => {
                self.attempts.written.insert(object.name.name.clone(), written(*version));
            }
            (_, Err(ErrorKind::Declined | ErrorKind::Failed)) if patches_pod => {
                self.attempts.left_alone.insert(object.clone(), now.steady + AFTER_FAILURE);
            }
            _ => _ = self.attempts.left_alone.insert(object.clone(), now.steady + BETWEEN_ATTEMPTS),
        }
    }
}
