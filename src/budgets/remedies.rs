//! What levee does about the waits that it causes: it records each on its pod, wakes the caller when
//! there is room, frees a rollout that a refusal has wedged, and moves a pod by a surge.
//!
//! This is a state machine beside the replica, which it only reads. The promise does not depend on
//! it, so levee judges without the right to write any of this too.

pub mod obstacles;
mod record;
mod surge;
mod wake;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::PodCondition;

use self::record::Ask;
use super::{
    api::{
        Operation, Owner,
        pending::Pending,
        surge::{Detached, SurgePatch},
    },
    checks::{caller::Caller, disruption::Disruption, refusal::Refusal},
    count::view::Now,
    index::{pod::Pod, wedge::Wedge},
    replica::Replica,
};

/// The time for one write in a namespace, which makes 20 a second.
const WRITE_PACE: Duration = Duration::from_millis(50);
/// The time for a look at one waiting pod, so that thousands of them leave time for reviews.
const LOOK_PACE: Duration = Duration::from_micros(100);
const BATCH: usize = 5;
const AFTER_FAILURE: Duration = Duration::from_secs(1);
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(5);
const AFTER_DENIAL: Duration = Duration::from_secs(10);
/// How long the cache is given to show a write. It never does if a restore of etcd has undone that.
const ECHO_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    /// Sets `levee.dev/DisruptionPending`. Any change to a pod makes its controller try again at once.
    Mark {
        pod: Owner,
        condition: PodCondition,
    },
    Unblock(Wedge),
    /// Begins a surge, unless live reads show an [obstacle](obstacles), which is then noted on the pod.
    Detach {
        pod: Owner,
        version: u64,
        deployment: Owner,
        state: Detached,
    },
    Reattach {
        pod: Owner,
        patch: SurgePatch,
        why: String,
    },
    /// Evicts a detached pod whose caller has gone.
    FinishSurge(Owner),
    /// Tries a waiting request as a dry run, which asks its pod's gate. A yes is for [`Remedies::passes`].
    Rehearse(Owner, Box<Disruption>),
}

impl Remedy {
    pub fn object(&self) -> &Owner {
        match self {
            Self::Mark { pod, .. }
            | Self::Detach { pod, .. }
            | Self::Reattach { pod, .. }
            | Self::FinishSurge(pod)
            | Self::Rehearse(pod, _) => pod,
            Self::Unblock(wedge) => wedge.object(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With the version of the object that was written.
    Done(u64),
    /// The object is gone or has changed, or something else has refused.
    Declined,
    /// levee lacks the right.
    Denied,
    Failed,
}

/// Whose wait a pod's one record is about, the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// It sleeps until it is woken, and its rollout with it.
    OwnController,
    /// Surges and deadlines go by this record.
    Eviction,
    Other,
    /// No record's, but that of asking a gate again.
    Rehearsal,
}

impl Urgency {
    fn of(Pending { operation, caller, .. }: &Pending, pod: &Pod) -> Self {
        match operation {
            Operation::Evict => Self::Eviction,
            Operation::Delete if Caller::named(caller).controls(pod) => Self::OwnController,
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
pub struct Remedies {
    namespaces: BTreeMap<String, Waits>,
    /// The namespaces to look at, each with the time.
    queue: BTreeSet<(Duration, String)>,
    is_denied: bool,
}

/// The waits in one namespace.
#[derive(Default)]
struct Waits {
    /// The last request that this replica has refused, for each pod.
    asks: BTreeMap<Arc<str>, Ask>,
    /// This replica's last write to each pod, until its cache has that.
    written: BTreeMap<Arc<str>, Written>,
    /// Until when an object is left alone, after a remedy that the cache may not show or that has failed.
    left_alone: BTreeMap<Owner, Duration>,
    /// Since when each detached pod could have been evicted.
    movable: BTreeMap<Box<str>, Duration>,
    /// The UIDs of the pods whose gate has just said yes.
    green: BTreeSet<Box<str>>,
    /// When the next look is wanted, and when it may be at the earliest.
    wanted: Option<Duration>,
    paused_until: Duration,
    is_writing: bool,
}

struct Written {
    version: u64,
    forget_at: Duration,
}

/// What one look at a namespace finds to do.
#[derive(Default)]
struct Plan {
    remedies: Vec<(Urgency, Remedy)>,
    /// When something is due though nothing changes.
    again: Option<Duration>,
    looked_at: u32,
}

impl Plan {
    fn again_at(&mut self, time: Duration) {
        self.again = Some(self.again.map_or(time, |again| again.min(time)));
    }

    fn mark(&mut self, urgency: Urgency, pod: &Pod, condition: PodCondition) {
        self.remedies.push((urgency, Remedy::Mark { pod: pod.reference(), condition }));
    }

    fn touches(&self, pod: &Pod) -> bool {
        self.remedies.iter().any(|(_, remedy)| remedy.object().uid == pod.uid)
    }
}

impl Waits {
    fn due(&self) -> Option<Duration> {
        self.wanted.filter(|_| !self.is_writing).map(|wanted| wanted.max(self.paused_until))
    }

    /// Plans a remedy for `time`, or for when its object is no longer left alone.
    fn plan_at(&self, time: Duration, remedy: Remedy, now: Now, plan: &mut Plan) {
        let due = self.left_alone.get(remedy.object()).map_or(time, |until| time.max(*until));
        match due <= now.steady {
            true if matches!(remedy, Remedy::Rehearse(..)) => {
                plan.remedies.push((Urgency::Rehearsal, remedy))
            }
            true => plan.remedies.push((Urgency::OwnController, remedy)),
            false => plan.again_at(due),
        }
    }

    /// Whether the cache has yet to show this replica's last write to the pod.
    fn is_behind(&self, pod: &Pod) -> bool {
        self.written.get(&*pod.name).is_some_and(|written| pod.version < written.version)
    }
}

impl Remedies {
    /// Whether the last write of a condition was forbidden, so that nobody is woken.
    pub fn is_denied(&self) -> bool {
        self.is_denied
    }

    /// When [`Self::next`] has something to look at.
    pub fn due(&self) -> Option<Duration> {
        self.queue.first().map(|(time, _)| *time)
    }

    pub fn refused(&mut self, namespace: &str, disruption: &Disruption, refusal: &Refusal, now: Now) {
        self.update(namespace, |waits| {
            waits.note(disruption, refusal, now);
            waits.wanted = Some(Duration::ZERO);
        });
    }

    pub fn changed(&mut self, namespace: &str) {
        if self.namespaces.get(namespace).is_none_or(|waits| waits.wanted != Some(Duration::ZERO)) {
            self.update(namespace, |waits| waits.wanted = Some(Duration::ZERO));
        }
    }

    /// The dry run of a [`Remedy::Rehearse`] has been admitted.
    pub fn passes(&mut self, namespace: &str, pod: &Owner) {
        self.update(namespace, |waits| {
            waits.green.insert(pod.uid.clone());
            waits.wanted = Some(Duration::ZERO);
        });
    }

    /// A namespace, and what to write in it. Each result must be followed by one [`Self::done`].
    pub fn next(&mut self, replica: &mut Replica, now: Now) -> Option<(String, Vec<Remedy>)> {
        while let Some((_, name)) = self.queue.first().filter(|(time, _)| *time <= now.steady).cloned() {
            let mut plan = Plan::default();
            self.update(&name, |waits| {
                let view = replica.view(now);
                waits.left_alone.retain(|_, until| now.steady < *until);
                waits.written.retain(|_, written| now.steady < written.forget_at);
                if view.leader && !view.stale && view.listing.is_none() {
                    waits.plan_surge_ends(&name, replica, now, &mut plan);
                    waits.plan_wakes(&name, replica, now, &mut plan);
                }
                waits.plan_records(replica.namespaces().get(&name), now, &mut plan);
                plan.remedies.sort_by_key(|(urgency, _)| *urgency);
                plan.remedies.truncate(BATCH);
                waits.is_writing = !plan.remedies.is_empty();
                waits.wanted = if waits.is_writing { Some(Duration::ZERO) } else { plan.again };
                let pause = WRITE_PACE * (plan.remedies.len() as u32).max(1);
                waits.paused_until = now.steady + pause.max(LOOK_PACE * plan.looked_at);
            });
            if !plan.remedies.is_empty() {
                return Some((name, plan.remedies.into_iter().map(|(_, remedy)| remedy).collect()));
            }
        }
        None
    }

    pub fn done(&mut self, namespace: &str, outcomes: &[(Remedy, Outcome)], now: Now) {
        let mut marks = outcomes.iter().filter(|(remedy, _)| matches!(remedy, Remedy::Mark { .. }));
        if let Some((_, outcome)) = marks.next_back() {
            self.is_denied = *outcome == Outcome::Denied;
        }
        let written = |version| Written { version, forget_at: now.steady + ECHO_LIMIT };
        self.update(namespace, |waits| {
            waits.is_writing = false;
            for (remedy, outcome) in outcomes {
                let object = remedy.object();
                match (remedy, outcome) {
                    (Remedy::Mark { condition, .. }, Outcome::Done(version)) => {
                        waits.written.insert(object.name.name.clone(), written(*version));
                        waits.recorded(&object.name.name, condition, now);
                    }
                    (Remedy::Detach { .. } | Remedy::Reattach { .. }, Outcome::Done(version)) => {
                        waits.written.insert(object.name.name.clone(), written(*version));
                    }
                    (Remedy::Mark { .. }, _) => {
                        let pause = if *outcome == Outcome::Denied { AFTER_DENIAL } else { AFTER_FAILURE };
                        waits.paused_until = waits.paused_until.max(now.steady + pause);
                    }
                    (
                        Remedy::Detach { .. } | Remedy::Reattach { .. },
                        Outcome::Declined | Outcome::Failed,
                    ) => {
                        waits.left_alone.insert(object.clone(), now.steady + AFTER_FAILURE);
                    }
                    _ => _ = waits.left_alone.insert(object.clone(), now.steady + BETWEEN_ATTEMPTS),
                }
            }
        });
    }

    /// Keeps the queue in step, and forgets a namespace in which nothing waits.
    fn update(&mut self, namespace: &str, change: impl FnOnce(&mut Waits)) {
        let waits = self.namespaces.entry(namespace.to_owned()).or_default();
        waits.due().map(|time| self.queue.remove(&(time, namespace.to_owned())));
        change(waits);
        self.queue.extend(waits.due().map(|time| (time, namespace.to_owned())));
        if waits.wanted.is_none() {
            self.namespaces.remove(namespace);
        }
    }
}
