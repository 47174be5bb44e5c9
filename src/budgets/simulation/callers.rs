//! Those who ask to disrupt pods, and the API server between them and levee.

use super::{
    faults::Script,
    model::{Action, Pod, SECOND, Shape},
    oracle::{Case, Knowledge},
    wire,
    world::{Flaw, World},
};
use crate::budgets::{
    api::Operation,
    checks::{disruption::Disruption, refusal::Refusal},
    machines::Input,
    replica::io::{Admitted, Preconditions, Review, Subject},
};

pub struct Request {
    peer: usize,
    /// As it was when the request was made.
    pod: Pod,
    action: Action,
    knowledge: Knowledge,
    /// For a dry run: whether it has to be admitted.
    expected: Option<bool>,
}

impl World {
    /// One request or a burst of them, each through any replica.
    pub fn make_requests(&mut self) {
        if self.now < self.quiet_until {
            return;
        }
        for _ in 0..if self.one_in(4) { self.dice.usize(2..9) } else { 1 } {
            let Some(pod) = self.any_pod().filter(|pod| pod.status.ready || self.one_in(3)) else { continue };
            let shape = self.cluster.apps[pod.app].shape;
            let action = match self.dice.u8(..20) {
                0 if shape != Shape::Sizeless && !pod.detached => Action::Relabel,
                1 | 2 => Action::SetImage((pod.image + 1) % 3),
                3..=8 => Action::Delete,
                _ => Action::Evict,
            };
            self.ask_soon(0..5, pod.name.clone(), action);
            // An image is changed again, or back, while the first change is being acted on.
            if matches!(action, Action::SetImage(_)) && self.one_in(3) {
                let image = self.dice.u8(..3);
                self.ask_soon(20..5 * SECOND, pod.name, Action::SetImage(image));
            }
        }
    }

    fn ask_soon(&mut self, delay: std::ops::Range<u64>, name: String, action: Action) {
        let peer = self.dice.usize(..self.peers.len());
        self.after(delay, move |world| world.ask(peer, &name, action, None));
    }

    pub fn ask(&mut self, peer: usize, name: &str, action: Action, expected: Option<bool>) {
        let Some(pod) =
            self.cluster.pods.get(name).filter(|pod| !pod.terminating && !pod.relabelled).cloned()
        else {
            return;
        };
        let object = |pod: &Pod| wire::pod(pod, &self.cluster, self.reports_generations);
        let disruption = match action {
            Action::Evict => None,
            Action::Delete => Some(Disruption::new(Operation::Delete, object(&pod).reduce())),
            Action::SetImage(image) if image == pod.image => return,
            Action::SetImage(image) => {
                Disruption::of_update(&object(&pod), &object(&Pod { image, ..pod.clone() }))
            }
            Action::Relabel => {
                Disruption::of_update(&object(&pod), &object(&Pod { relabelled: true, ..pod.clone() }))
            }
        };
        let preconditions = Preconditions { uid: Some(pod.uid.to_string()), resource_version: None };
        let eviction = Subject::Eviction { pod: pod.name.clone(), preconditions };
        let subject = disruption.map_or(eviction, |disruption| Subject::Change(Box::new(disruption)));
        let (id, deadline) = (self.next_serial(), self.peers[peer].steady(self.now + 8500));
        let review = Review {
            namespace: wire::NAMESPACE.into(),
            subject,
            caller: Default::default(),
            dry_run: expected.is_some(),
            fails_closed: true,
            deadline,
        };
        let knowledge = self.peers[peer].knowledge(self.now);
        self.trace(|_| format!("request {id} to {peer}: {action:?} {name}"));
        self.requests.insert(id, Request { peer, pod, action, knowledge, expected });
        self.feed(peer, Input::Review(id, Box::new(review)));
        let patience =
            if self.one_in(50) && expected.is_none() { 1..100 } else { 10 * SECOND - 1..10 * SECOND };
        self.after(patience, move |world| match world.requests.remove(&id) {
            Some(Request { expected: Some(_), pod, .. }) => {
                world.stuck = Some(format!("no answer for {}", pod.name))
            }
            Some(_) => world.feed(peer, Input::Abandoned(id)),
            None => {}
        });
    }

    pub fn on_answer(&mut self, id: u64, outcome: Result<Admitted, Refusal>) {
        let Some(Request { peer, pod: asked, action, mut knowledge, expected }) = self.requests.remove(&id)
        else {
            return;
        };
        self.trace(|_| format!("answer {id}: {:?}", outcome.as_ref().map_err(ToString::to_string)));
        if let Some(expected) = expected {
            let flaw = || format!("replica {peer} answers {outcome:?} for {}", asked.name);
            self.stuck = self.stuck.take().or((expected != outcome.is_ok()).then(flaw));
            return;
        }
        let Ok(admitted) = outcome else {
            self.oracle.first_refusals.entry(asked.uid).or_insert(knowledge.arrived);
            return self.totals.refusals += 1;
        };
        let Some(pod) = self.cluster.pods.get(&asked.name).filter(|pod| pod.uid == asked.uid).cloned() else {
            return;
        };
        // An update is conditional on the version that was reviewed.
        let is_update = action.is_update();
        if is_update && pod.version != asked.version {
            return;
        }
        let is_scripted = self.script == Some(Script::LateRepeats);
        let is_late = is_scripted && self.now > knowledge.arrived + 2 * SECOND;
        let lands = !self.one_in(if is_scripted { 8 } else { 40 });
        knowledge.listed_budgets = self.peers[peer].knowledge(self.now).listed_budgets;
        let case = Case {
            request: id,
            pod: &pod,
            action,
            knowledge: &knowledge,
            as_teardown: admitted == Admitted::TornDown,
            lands,
        };
        match self.oracle.admit(&self.cluster, &case, self.now) {
            Ok(at_the_limit) => {
                self.totals.disruptions += u64::from(at_the_limit.is_some());
                self.totals.at_the_limit += u64::from(at_the_limit == Some(true));
            }
            Err(flaw) => self.flaw = Some(Flaw::Unsafe(format!("request {id} at {}: {flaw}", self.now))),
        }
        if lands {
            // Other webhooks may hold it up, though not past its reservation.
            let (slowest, era) = (if is_update { 2400 } else { 4900 }, self.era);
            let delay = if self.one_in(16) || is_late { slowest / 2..slowest } else { 1..30 };
            self.after(delay, move |world| {
                if world.era == era {
                    world.land(id, &pod, action)
                }
            });
        } else if !is_update && is_scripted {
            self.quiet_until = self.now + 19 * SECOND;
            self.after(14 * SECOND..15 * SECOND, move |world| {
                world.peers[peer].slow_until = world.now + 1;
                world.ask(peer, &pod.name, action, None);
            });
        } else if !is_update {
            // Something else has refused it, so the caller asks again, perhaps as its entry nears its end.
            let delay = if self.dice.bool() { 10..5 * SECOND } else { 12 * SECOND..16 * SECOND };
            self.after(delay, move |world| world.ask(peer, &pod.name, action, None));
        }
    }

    fn land(&mut self, id: u64, asked: &Pod, action: Action) {
        self.oracle.landed(id);
        let pod =
            self.cluster.pods.get_mut(&asked.name).filter(|pod| pod.uid == asked.uid && !pod.terminating);
        match (pod, action) {
            (Some(pod), Action::Evict | Action::Delete) => pod.terminating = true,
            (Some(pod), Action::SetImage(image)) if pod.version == asked.version => {
                (pod.image, pod.generation) = (image, pod.generation + 1);
            }
            (Some(pod), Action::Relabel) if pod.version == asked.version => pod.relabelled = true,
            _ => return self.oracle.observe(&self.cluster, self.now),
        }
        self.store_pod(&asked.name);
        match action {
            Action::Evict | Action::Delete => self.finish_terminating(&asked.name),
            Action::SetImage(_) => self.sync(&asked.name),
            Action::Relabel => {}
        }
    }
}
