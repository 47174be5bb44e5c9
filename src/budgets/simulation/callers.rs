//! Those who ask to disrupt pods, and the API server between them and levee.

use std::ops::Range;

use super::{
    model::{Action, Caller, Pod, SECOND, Shape, Time},
    oracle::{Case, Cost, Knowledge, Path},
    sabotage::Sabotage,
    scripts::Script,
    wire,
    world::{REPLICAS, World},
};
use crate::budgets::{
    api::Operation,
    checks::{disruption::Disruption, refusal::Refusal},
    machines::Input,
    replica::io::{Preconditions, Review, Subject},
};

/// How long before the API server gives up levee means to answer.
const ANSWER_MARGIN: Time = 1500;

pub struct Request {
    peer: usize,
    /// As it was when the request was made.
    pod: Pod,
    action: Action,
    caller: Caller,
    knowledge: Knowledge,
    /// For a dry run: whether it has to be admitted.
    expected: Option<bool>,
}

impl World {
    pub fn make_requests(&mut self) {
        let namespace = self.any_namespace();
        // Little is learnt where nothing is enforced.
        let is_guarded = self.cluster[namespace].budgets.values().any(|budget| !budget.rules.audit);
        if self.now >= self.quiet_until && (is_guarded || self.one_in(5)) {
            self.make_requests_in(namespace);
        }
    }

    /// One request or a burst of them, each through any replica.
    pub fn make_requests_in(&mut self, namespace: usize) {
        let count = if self.one_in(4) { self.dice.usize(2..7) } else { 1 };
        for _ in 0..count {
            let Some(pod) = self.any_pod(namespace).filter(|pod| pod.status.ready || self.one_in(3)) else {
                continue;
            };
            let shape = self.cluster[namespace].apps[pod.app].shape;
            let action = match self.dice.u8(..20) {
                0 if shape != Shape::Sizeless && !pod.detached => Action::Relabel,
                1 | 2 => Action::SetImage((pod.image + 1) % 3),
                3..=8 => Action::Delete,
                _ => Action::Evict,
            };
            let caller = match self.dice.u8(..20) {
                0 => Caller::Operator,
                1 if !pod.detached => Caller::ReplicaSetController,
                2 => Caller::StatefulSetController,
                3 => Caller::Autoscaler,
                4 if self.setup.features.policies => Caller::Administrator,
                _ => Caller::Person,
            };
            self.ask_later(0..5, &pod, action, caller);
            // An image is changed again, or back, while the first change is being acted on.
            if matches!(action, Action::SetImage(_)) && self.one_in(3) {
                let image = self.dice.u8(..3);
                self.ask_later(20..5 * SECOND, &pod, Action::SetImage(image), caller);
            }
        }
    }

    fn ask_later(&mut self, delay: Range<Time>, pod: &Pod, action: Action, caller: Caller) {
        let (namespace, name) = (pod.namespace, pod.name.clone());
        self.after(delay, move |world| world.ask(namespace, &name, action, caller));
    }

    /// Makes a request through any replica.
    pub fn ask(&mut self, namespace: usize, name: &str, action: Action, caller: Caller) {
        let peer = self.dice.usize(..REPLICAS);
        if let Some(pod) = self.cluster[namespace].pods.get(name) {
            self.send(peer, pod.clone(), action, caller, None);
        }
    }

    /// Asks one replica to evict a pod. With `expected`, it is a dry run that has to be admitted or refused.
    pub fn evict_through(&mut self, peer: usize, pod: Pod, expected: Option<bool>) {
        self.send(peer, pod, Action::Evict, Caller::Person, expected);
    }

    fn send(&mut self, peer: usize, pod: Pod, action: Action, caller: Caller, expected: Option<bool>) {
        if pod.terminating || pod.relabelled || action == Action::SetImage(pod.image) {
            return;
        }
        let (id, path) = (self.next_serial(), self.entries.path(pod.namespace, action));
        self.trace(|_| {
            format!(
                "request {id} to {peer}: {action:?} ns{}/{} by {caller:?}, {path:?}",
                pod.namespace, pod.name
            )
        });
        if action == Action::Evict && expected.is_none() {
            self.oracles[pod.namespace].wishes.asked(&pod, caller, self.now);
        }
        let request = Request { peer, pod, action, caller, knowledge: self.knowledge(peer, path), expected };
        if path == Path::Unrouted {
            return self.conclude(id, request, true);
        }
        let timeout = if path == Path::Closed { 10 * SECOND } else { 5 * SECOND };
        let review = self.review(&request, timeout);
        self.requests.insert(id, request);
        self.feed(peer, Input::Review(id, Box::new(review)));
        if !self.requests.contains_key(&id) {
            return;
        }
        let hangs_up = expected.is_none() && !self.setup.is_of_upgrades() && self.one_in(50);
        self.after(if hangs_up { 1..100 } else { timeout - 1..timeout }, move |world| {
            let Some(mut request) = world.requests.remove(&id) else { return };
            world.feed(peer, Input::Abandoned(id));
            if expected.is_none() {
                world.oracles[request.pod.namespace].failed(&request.pod, request.knowledge.arrived);
            }
            if expected.is_some() {
                world.stuck = Some(format!("no answer for {}", request.pod.name));
            } else if path == Path::Open && !hangs_up {
                request.knowledge.path = Path::Unanswered;
                world.conclude(id, request, true);
            }
        });
    }

    fn review(&self, request: &Request, timeout: Time) -> Review {
        let Request { peer, pod, action, caller, .. } = request;
        let update = |after: Pod| {
            Subject::Change(Box::new(Disruption::of_update(&self.encode(pod), &self.encode(&after)).unwrap()))
        };
        let subject = match *action {
            Action::Evict => {
                let preconditions = Preconditions { uid: Some(pod.uid.to_string()), resource_version: None };
                Subject::Eviction { pod: pod.name.clone(), preconditions }
            }
            Action::Delete => {
                Subject::Change(Box::new(Disruption::new(Operation::Delete, self.encode(pod).reduce())))
            }
            Action::SetImage(image) => update(Pod { image, ..pod.clone() }),
            Action::Relabel => update(Pod { relabelled: true, ..pod.clone() }),
        };
        Review {
            namespace: wire::NAMESPACES[pod.namespace].into(),
            subject,
            caller: wire::user(*caller).into(),
            credentials: (*action == Action::Delete).then(Box::default),
            fails_closed: request.knowledge.path == Path::Closed
                && self.sabotage != Some(Sabotage::EntriesLookOpen),
            dry_run: request.expected.is_some(),
            deadline: self.peers[*peer].steady(self.now + timeout - ANSWER_MARGIN),
        }
    }

    pub fn on_answer(&mut self, id: u64, refusal: Option<Refusal>) {
        let Some(mut request) = self.requests.remove(&id) else { return };
        self.trace(|_| format!("answer {id}: {:?}", refusal.as_ref().map(ToString::to_string)));
        let peer = &self.peers[request.peer];
        request.knowledge.listed_budgets = peer.listed_budgets();
        request.knowledge.is_untroubled &= peer.is_untroubled(self.now);
        if let (Some(refusal), Some(true)) = (&refusal, request.expected) {
            self.stuck
                .get_or_insert(format!("replica {} refuses {}: {refusal}", request.peer, request.pod.name));
        }
        let is_admitted = refusal.is_none();
        if !is_admitted {
            self.last_refusal = refusal;
        }
        self.conclude(id, request, is_admitted);
    }

    fn conclude(&mut self, id: u64, request: Request, is_admitted: bool) {
        let Request { peer, pod: asked, action, caller, knowledge, expected } = &request;
        let namespace = asked.namespace;
        if let Some(expected) = *expected {
            if is_admitted && !expected {
                self.stuck.get_or_insert(format!("replica {peer} admits ns{namespace}/{}", asked.name));
            }
            return;
        }
        if !is_admitted {
            if !knowledge.is_untroubled && self.now > knowledge.arrived {
                self.oracles[namespace].failed(asked, knowledge.arrived);
            } else {
                self.oracles[namespace].refused(asked, knowledge.arrived);
            }
            if *action == Action::Evict {
                self.oracles[namespace].wishes.asked(asked, *caller, self.now);
            }
            self.totals.refusals += 1;
            return;
        }
        // An update is conditional on the version that was reviewed.
        let is_same =
            |pod: &&Pod| pod.uid == asked.uid && (!action.is_update() || pod.version == asked.version);
        let Some(pod) = self.cluster[namespace].pods.get(&asked.name).filter(is_same).cloned() else {
            return;
        };
        let is_scripted = self.setup.script == Some(Script::LateRepeats);
        let is_held_by_pdb = *action == Action::Evict && self.cluster[namespace].pdb_refuses(&pod);
        let lands = !is_held_by_pdb
            && (self.setup.is_of_upgrades() || !self.one_in(if is_scripted { 8 } else { 40 }));
        // levee may have held the request, which begins a wait as a refusal does.
        if !lands && self.now > knowledge.arrived {
            self.oracles[namespace].refused(asked, knowledge.arrived);
        }
        let case = Case {
            request: id,
            pod: &pod,
            action: *action,
            caller: *caller,
            knowledge,
            drains: &self.drains,
            skew: self.peers[*peer].skew * SECOND as i64,
            lands,
        };
        match self.oracles[namespace].admit(&self.cluster[namespace], &case, self.now) {
            Ok(cost) => {
                self.totals.disruptions += u64::from(cost != Cost::Nothing);
                self.totals.at_the_limit += u64::from(cost == Cost::LastRoom);
            }
            Err(flaw) => self.found_unsafe(namespace, format!("request {id}: {flaw}")),
        }
        if lands {
            let is_late = is_scripted && self.now > knowledge.arrived + 2 * SECOND;
            self.land_later(id, pod, *action, is_late);
        } else if !action.is_update() && !is_held_by_pdb {
            self.ask_again(request);
        }
    }

    /// Another webhook has refused a removal, so its caller asks again, perhaps as its entry nears its end.
    fn ask_again(&mut self, Request { peer, pod, action, caller, .. }: Request) {
        let is_scripted = self.setup.script == Some(Script::LateRepeats);
        let delay = if is_scripted {
            self.quiet_until = self.now + 19 * SECOND;
            14 * SECOND..15 * SECOND
        } else if self.dice.bool() {
            10..5 * SECOND
        } else {
            12 * SECOND..16 * SECOND
        };
        self.after(delay, move |world| {
            if is_scripted {
                world.slow_down(peer, world.now + 1);
            }
            if let Some(current) = world.cluster[pod.namespace].pods.get(&pod.name) {
                world.send(peer, current.clone(), action, caller, None);
            }
        });
    }

    /// Other webhooks may hold an admitted request up, though not past its reservation.
    fn land_later(&mut self, id: u64, pod: Pod, action: Action, is_late: bool) {
        let (slowest, era) = (if action.is_update() { 2400 } else { 4900 }, self.era);
        let delay = if self.one_in(16) || is_late { slowest / 2..slowest } else { 1..30 };
        self.after(delay, move |world| {
            if world.era == era {
                world.land(id, &pod, action)
            }
        });
    }

    fn land(&mut self, id: u64, asked: &Pod, action: Action) {
        let (namespace, name) = (asked.namespace, &asked.name);
        self.oracles[namespace].landed(id);
        let pod =
            self.cluster[namespace].pods.get_mut(name).filter(|pod| pod.uid == asked.uid && !pod.terminating);
        match (pod, action) {
            (Some(pod), Action::Evict | Action::Delete) => pod.terminating = true,
            (Some(pod), Action::SetImage(image)) if pod.version == asked.version => {
                (pod.image, pod.generation) = (image, pod.generation + 1);
            }
            (Some(pod), Action::Relabel) if pod.version == asked.version => pod.relabelled = true,
            _ => return self.observe(namespace),
        }
        self.store_pod(namespace, name);
        match action {
            Action::Evict | Action::Delete => self.finish_terminating(namespace, name),
            Action::SetImage(_) => self.sync(namespace, name),
            Action::Relabel => {}
        }
    }
}
