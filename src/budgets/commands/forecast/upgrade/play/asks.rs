//! The drainer's requests, and what levee and the API server make of them.

use std::time::Duration;

use super::{Event, Play};
use crate::{
    budgets::{
        api::{Operation, pending::Pending},
        checks::{
            self,
            closed::{self, Closed},
            deadline::Deadline,
            disruption::Disruption,
            pdb::PdbProblem,
            refusal::Refusal,
        },
        count::{Count, line::NEWCOMER},
        index::pod::Pod,
    },
    runtime::time::between,
};

/// `kubectl drain` asks again this often.
const RETRY_SECONDS: u64 = 5;

impl Play<'_> {
    /// The turn of the drain that wants the actor's pod to go.
    fn turn_of(&self, actor: usize) -> Option<usize> {
        let site = &self.sites[self.actors[actor].node?];
        site.turn.filter(|_| site.is_draining)
    }

    /// Has the drainer ask for the actor's pod at its next try.
    pub(super) fn ask_again(&mut self, actor: usize) {
        let Some(turn) = self.turn_of(actor).filter(|_| !self.actors[actor].is_about_to_ask) else { return };
        let elapsed = self.now - self.outcome.turns[turn].began;
        let next_try = Duration::from_secs((elapsed.as_secs() / RETRY_SECONDS + 1) * RETRY_SECONDS);
        let delay = next_try - elapsed + self.jitter();
        self.actors[actor].is_about_to_ask = true;
        self.schedule(delay, Event::Ask(actor));
    }

    /// Something has changed under the guards of this role.
    pub(super) fn wake_neighbours(&mut self, role: usize) {
        let guards = self.cast.roles[role].guards.iter();
        for actor in Vec::from_iter(guards.flat_map(|guard| &self.leaving[*guard]).copied()) {
            self.ask_again(actor);
        }
    }

    pub(super) fn ask(&mut self, actor: usize) {
        self.actors[actor].is_about_to_ask = false;
        let role = &self.cast.roles[self.actors[actor].role];
        let (Some(turn), Some(pod)) = (self.turn_of(actor), self.pod_of(actor).cloned()) else { return };
        if role.is_stuck && self.actors[actor].life == 0 {
            return self.hold(actor, &[]);
        }
        let mut ruling = self.snapshots[role.namespace].rule(&pod, Operation::Evict, &self.cluster);
        if ruling.refusals.is_empty() && ruling.forced.is_empty() && ruling.exemption.is_none() {
            ruling.refusals.extend(self.yield_to_older_drains(actor, turn, &pod));
        }
        if ruling.refusals.is_empty() {
            return self.evict(actor, turn, pod, &ruling.forced);
        }
        self.hold(actor, &ruling.refusals);
        let pod = self.watch_the_clock(actor, pod, &ruling.refusals);
        if let Some(detached) =
            self.snapshots[role.namespace].detached(&pod, &ruling.refusals, self.cluster.now.wall)
        {
            self.surge(actor, pod, detached);
        }
    }

    fn hold(&mut self, actor: usize, refusals: &[Refusal]) {
        let (cast, role) = (self.cast, self.actors[actor].role);
        let guard = |name: String| {
            cast.roles[role].guards.iter().copied().find(|guard| cast.guards[*guard].object == name)
        };
        let by = Vec::from_iter(refusals.iter().flat_map(Refusal::names).filter_map(guard));
        let (since, earlier) = self.actors[actor].hold.take().unwrap_or((self.now, Vec::new()));
        // Younger drains may now get the room that was kept for this pod.
        if by != earlier && cast.roles[role].guards.len() > 1 {
            self.wake_neighbours(role);
        }
        self.actors[actor].hold = Some((since, by));
    }

    /// Starts the pod's deadline, and asks again when that ends or its window opens.
    fn watch_the_clock(&mut self, actor: usize, mut pod: Pod, refusals: &[Refusal]) -> Pod {
        let (now, mut waits) = (self.cluster.now.wall, Vec::new());
        for refusal in refusals {
            waits.extend(
                refusal.cause::<Closed>().and_then(|closed| closed.opening).map(|at| between(now, at)),
            );
            if let Some(Deadline::Running { left, .. }) = refusal.relief.deadline {
                waits.push(left);
                if pod
                    .waiting_eviction()
                    .is_none_or(|record| self.cluster.view().drain_of(&pod).asks_since(record).is_none())
                {
                    pod.pending = Some(Box::new(Pending::new(Operation::Evict, "drainer", now)));
                    self.store(actor, Some(pod.clone()));
                }
            }
        }
        if let Some(wait) = waits.into_iter().min() {
            let due = self.now.saturating_add(wait);
            if self.actors[actor].due.is_none_or(|known| known <= self.now || due < known) {
                self.actors[actor].due = Some(due);
                self.schedule(wait, Event::Due(actor));
            }
        }
        pod
    }

    /// levee's budgets keep their room for the drain that began first.
    fn yield_to_older_drains(&mut self, actor: usize, turn: usize, pod: &Pod) -> Option<Refusal> {
        let role = &self.cast.roles[self.actors[actor].role];
        let namespace = &self.snapshots[role.namespace].namespace;
        let (mut refusal, mut is_for_newcomer) = (None, false);
        for guard in &role.guards {
            let budget = self.cast.guards[*guard].budget().and_then(|name| namespace.budget(name));
            let Some(budget) = budget.filter(|budget| budget.settings.holds_evictions()) else { continue };
            let mut older = Vec::new();
            for other in &self.leaving[*guard] {
                let Some((its_turn, its_pod)) =
                    self.turn_of(*other).filter(|its| *its < turn).zip(self.pod_of(*other))
                else {
                    continue;
                };
                if !its_pod.is_available()
                    || its_pod.detached().is_some()
                    || closed::is_closed(namespace, its_pod, self.cluster.now.wall)
                {
                    continue;
                }
                let is_newcomer = self.now - self.outcome.turns[its_turn].began < NEWCOMER;
                let mut holders = self.actors[*other].hold.iter().flat_map(|(_, by)| by);
                let is_held_elsewhere = holders
                    .any(|holder| holder != guard && self.cast.guards[*holder].budget().is_some())
                    || PdbProblem::holding(namespace.index(), its_pod).is_some();
                if is_newcomer || !is_held_elsewhere {
                    older.push((its_turn, its_pod));
                    is_for_newcomer |= is_held_elsewhere;
                }
            }
            if !older.is_empty() && refusal.is_none() {
                older.sort_by_key(|(its_turn, _)| *its_turn);
                let count = Count::new(namespace, budget, self.cluster.view());
                let pods = older.into_iter().map(|(_, pod)| pod).collect();
                refusal = checks::yield_to(&count, &Disruption::new(Operation::Evict, pod.clone()), pods);
            }
        }
        if refusal.is_some() && is_for_newcomer {
            self.ask_again(actor);
        }
        refusal
    }
}
