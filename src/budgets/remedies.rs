//! The machine that ends the waits which levee causes: it records each on its pod, wakes the caller
//! when there is room, frees a rollout that a refusal has wedged, and moves a pod by a surge. Its
//! [`marker`] tells autoscalers of the pods that levee would hold for long.
//!
//! It reads the replica, and decides no verdict. The promise does not depend on it, so levee judges
//! without the right to write any of this too.
//!
//! Each namespace goes round by itself. A *look* finds the few most pressing remedies, a slice of
//! pods in each step. Those are applied one after another, and after a pause the next look begins.

mod apply;
pub mod io;
mod look;
mod marker;
mod marks;
pub mod obstacles;
mod record;
mod surge;
mod waits;
mod wake;

use std::{collections::BTreeMap, time::Duration};

use self::{
    io::{Effect, Input, Reply},
    marker::Marker,
    waits::{Phase, Waits},
};
use super::{
    count::view::Now,
    replica::{
        Replica,
        calls::Calls,
        io::CallId,
        throttle::{Place, Throttle},
        timers::Timers,
    },
};

/// The most namespaces that are looked at or written in at one time.
const NAMESPACES_AT_ONCE: usize = 8;
/// The most waiting pods that one step judges, since reviews wait meanwhile.
const PODS_PER_STEP: usize = 64;

pub struct Remedies {
    namespaces: BTreeMap<String, Waits>,
    timers: Timers<Timer>,
    /// A namespace has a place from the start of a look until its last remedy has been applied.
    throttle: Throttle<()>,
    places: BTreeMap<String, Place>,
    marker: Marker,
    calls: Calls<Purpose>,
}

/// Who has made a call, with its namespace.
enum Purpose {
    Waits(String),
    Marker(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A look at this namespace is due to begin, or to go on.
    Look(String),
    /// The throttle may have a free place.
    Place,
}

impl Remedies {
    pub fn new() -> Self {
        Self {
            namespaces: BTreeMap::new(),
            timers: Timers::default(),
            throttle: Throttle::new(NAMESPACES_AT_ONCE),
            places: BTreeMap::new(),
            marker: Marker::default(),
            calls: Calls::default(),
        }
    }

    /// When [`Input::Timer`] is wanted next.
    pub fn due(&self) -> Option<Duration> {
        self.timers.due().into_iter().chain(self.marker.due()).min()
    }

    pub fn step(&mut self, input: Input, replica: &mut Replica, now: Now) -> Vec<Effect> {
        let mut effects = Vec::new();
        match input {
            Input::Refused(namespace, refused) => {
                let (disruption, refusal) = &*refused;
                self.want_look(&namespace).asks.note(disruption, refusal, now);
            }
            Input::Changed(namespace) => _ = self.want_look(&namespace),
            Input::ObjectChanged(namespace) => self.marker.on_change(namespace.as_deref(), replica, now),
            Input::NodeChanged => self.marker.on_node_change(now),
            Input::Rehearsed(namespace, pod) => _ = self.want_look(&namespace).gate_said_yes.insert(pod.uid),
            Input::Reply(call, reply) => self.on_reply(call, reply, now, &mut effects),
            Input::Timer => {
                // One timer can mean a whole slice of pods, which is all that a step should take.
                if let Some(Timer::Look(namespace)) = self.timers.take_due(now.steady, 1).pop() {
                    self.look(&namespace, replica, now, &mut effects);
                } else if let Some((namespace, call)) = self.marker.on_timer(replica, now) {
                    effects.push(Effect::Call(
                        self.calls.begin(Purpose::Marker(namespace.clone())),
                        namespace,
                        call,
                    ));
                }
            }
        }
        while let Some((place, ())) = self.throttle.next(now.steady) {
            if let Some(waits) = self.namespaces.get_mut(&place.namespace) {
                waits.begin_look(replica.namespaces().get(&place.namespace), now);
            }
            self.timers.by(Timer::Look(place.namespace.clone()), now.steady);
            self.places.insert(place.namespace.clone(), place);
        }
        if let Some(time) = self.throttle.due(now.steady) {
            self.timers.by(Timer::Place, time);
        }
        effects
    }

    /// Has a namespace looked at as soon as its pause allows.
    fn want_look(&mut self, namespace: &str) -> &mut Waits {
        let waits = self.namespaces.entry(namespace.to_owned()).or_default();
        if waits.wanted.replace(Duration::ZERO) != Some(Duration::ZERO) && matches!(waits.phase, Phase::Idle)
        {
            self.timers.by(Timer::Look(namespace.to_owned()), waits.paused_until);
        }
        waits
    }

    fn look(&mut self, namespace: &str, replica: &mut Replica, now: Now, effects: &mut Vec<Effect>) {
        let Some(waits) = self.namespaces.get_mut(namespace) else { return };
        if matches!(waits.phase, Phase::Idle) {
            waits.phase = Phase::Queued;
            return self.throttle.push_back(namespace, ());
        }
        if waits.go_on_looking(replica.lend(namespace, now), PODS_PER_STEP, now) {
            self.apply_next(namespace, now, effects);
        } else {
            self.timers.by(Timer::Look(namespace.to_owned()), now.steady);
        }
    }

    fn on_reply(&mut self, call: CallId, reply: Reply, now: Now, effects: &mut Vec<Effect>) {
        match (self.calls.end(call), reply) {
            (Some(Purpose::Waits(namespace)), reply) => {
                if let Some(waits) = self.namespaces.get_mut(&namespace) {
                    waits.on_reply(&namespace, reply, now, effects);
                    self.apply_next(&namespace, now, effects);
                }
            }
            (Some(Purpose::Marker(namespace)), Reply::Written(result)) => {
                effects.extend(self.marker.on_written(&namespace, result, now));
            }
            // Each call has one reply, of its own kind.
            _ => {}
        }
    }

    /// Makes the call for a namespace's next remedy. After the last, it sets the time of the next
    /// look, or forgets a namespace in which nothing waits.
    fn apply_next(&mut self, namespace: &str, now: Now, effects: &mut Vec<Effect>) {
        let Some(waits) = self.namespaces.get_mut(namespace) else { return };
        if let Some(call) = waits.next_call(namespace, now, effects) {
            return effects.push(Effect::Call(
                self.calls.begin(Purpose::Waits(namespace.to_owned())),
                namespace.to_owned(),
                call,
            ));
        }
        if let Some(place) = self.places.remove(namespace) {
            self.throttle.release(&place);
        }
        match waits.wanted {
            Some(wanted) => self.timers.by(Timer::Look(namespace.to_owned()), wanted.max(waits.paused_until)),
            None => _ = self.namespaces.remove(namespace),
        }
    }
}
