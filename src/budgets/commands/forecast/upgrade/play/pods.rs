//! How pods stop, are replaced and turn Ready.

use std::{sync::Arc, time::Duration};

use super::{Actor, Event, Pace, Play};
use crate::budgets::{
    api::surge::{Ended, SurgeState},
    commands::forecast::{scheduler::NoReplacement, stage::is_replaced_once_gone},
    index::pod::{Pod, State},
};

/// What a controller, the scheduler and a kubelet add to each stop and each start.
const LAG: Duration = Duration::from_millis(200);
/// A pod's time of turning Ready is rounded down, so levee waits a little longer than it is asked to.
const ROUNDING: Duration = Duration::from_secs(2);

impl Play<'_> {
    pub(super) fn place_first_pods(&mut self) {
        let cast = self.cast;
        for (number, role) in cast.roles.iter().enumerate() {
            let actor = self.add_actor(number, role.pod.name.clone());
            self.settle_on(actor, &role.pod);
            let age = cast.cluster.now.wall.as_second().saturating_sub(role.pod.state_since);
            let age = Duration::from_secs(age.try_into().unwrap_or(0));
            if role.is_starting {
                self.schedule(
                    cast.start_up(role, self.script.pace).saturating_sub(age),
                    Event::Ready(actor, 0),
                );
            } else if age < role.warm_up + ROUNDING && !role.warm_up.is_zero() {
                self.schedule(role.warm_up + ROUNDING - age, Event::Warm(number));
            }
        }
    }

    fn add_actor(&mut self, role: usize, name: Arc<str>) -> usize {
        self.actors.push(Actor {
            role,
            name,
            node: None,
            life: 0,
            gone: None,
            hold: None,
            is_about_to_ask: false,
            due: None,
        });
        self.actors.len() - 1
    }

    /// A pod with the name of a node that is being drained is on the new node that a platform has added for it.
    fn settle_on(&mut self, actor: usize, pod: &Pod) {
        let node =
            self.cast.node_numbers.get(&*pod.node).copied().filter(|node| self.sites[*node].turn.is_none());
        self.actors[actor].node = node;
        if let Some(node) = node {
            self.sites[node].actors.insert(actor);
        }
    }

    pub(super) fn pod_of(&self, actor: usize) -> Option<&Pod> {
        let Actor { role, name, .. } = &self.actors[actor];
        self.snapshots[self.cast.roles[*role].namespace].namespace.index().pods.get(name)
    }

    /// Changes the actor's pod, and notes when its workload goes down or comes back.
    pub(super) fn store(&mut self, actor: usize, pod: Option<Pod>) {
        let role = &self.cast.roles[self.actors[actor].role];
        let (was_available, is_available) =
            (self.pod_of(actor).is_some_and(Pod::is_available), pod.as_ref().is_some_and(Pod::is_available));
        self.snapshots[role.namespace].change_pod(
            &self.actors[actor].name,
            pod,
            &role.details.needs,
            &mut self.scheduler,
        );
        let Some(workload) = role.workload.filter(|_| was_available != is_available) else { return };
        let (available, downtimes) = (&mut self.available[workload], &mut self.outcome.downtimes[workload]);
        *available = if is_available { *available + 1 } else { available.saturating_sub(1) };
        if *available == 0 {
            downtimes.push((self.now, None));
        } else if let Some((_, until @ None)) = downtimes.last_mut() {
            *until = Some(self.now);
        }
    }

    /// `forced` are the budgets that admit it only by a deadline.
    pub(super) fn evict(&mut self, actor: usize, turn: usize, pod: Pod, forced: &[String]) {
        let (number, node) = (self.actors[actor].role, self.outcome.turns[turn].node);
        let role = &self.cast.roles[number];
        self.snapshots[role.namespace].store_statuses(&pod, Some(forced), self.cluster.view());
        self.store(actor, None);
        if let Some((since, by)) = self.actors[actor].hold.take() {
            self.outcome.turns[turn].waits.push((Some(self.now), by.first().copied()));
            if let Some(guard) = by.first() {
                self.outcome.held_for[*guard] += self.now - since;
            }
        }
        self.outcome.end = self.now;
        let stop = LAG
            + if self.script.pace == Pace::Slow {
                role.details.grace_period
            } else {
                role.details.shortest_stop
            };
        let site = &mut self.sites[node];
        site.actors.remove(&actor);
        site.quiet_at = site.quiet_at.max(self.now + stop);
        (self.actors[actor].node, self.actors[actor].due) = (None, None);
        self.actors[actor].life += 1;
        for guard in &role.guards {
            self.leaving[*guard].remove(&actor);
        }
        // A detached pod has its replacement already.
        if pod.detached().is_none() {
            for guard in &role.guards {
                self.absent[*guard].insert(actor);
            }
            self.schedule(
                if is_replaced_once_gone(&pod) { stop } else { Duration::ZERO },
                Event::Create(actor),
            );
            self.actors[actor].gone = Some(pod);
        }
        self.wake_neighbours(number);
        self.end_drain_if_empty(node);
    }

    pub(super) fn create(&mut self, actor: usize) {
        let role = &self.cast.roles[self.actors[actor].role];
        let Some(model) = &self.actors[actor].gone else { return };
        match self.snapshots[role.namespace].place(model, &role.details.needs, &self.scheduler) {
            Ok(pod) => self.start(actor, pod),
            Err(NoReplacement::NoController) => {}
            Err(_) => self.homeless.push(actor),
        }
    }

    fn start(&mut self, actor: usize, mut pod: Pod) {
        let role = &self.cast.roles[self.actors[actor].role];
        let now = self.cluster.now.wall.as_second();
        (pod.name, pod.state, pod.state_since, pod.created) =
            (self.actors[actor].name.clone(), State::Pending, now, now);
        pod.uid = format!("{actor}.{}", self.actors[actor].life).into();
        self.actors[actor].gone = None;
        self.settle_on(actor, &pod);
        self.store(actor, Some(pod));
        if role.restarts {
            self.schedule(
                LAG + self.cast.start_up(role, self.script.pace),
                Event::Ready(actor, self.actors[actor].life),
            );
        }
    }

    pub(super) fn turn_ready(&mut self, actor: usize, life: u32) {
        let Some(mut pod) = self.pod_of(actor).filter(|_| self.actors[actor].life == life).cloned() else {
            return;
        };
        let number = self.actors[actor].role;
        let role = &self.cast.roles[number];
        (pod.state, pod.state_since) = (State::Ready, self.cluster.now.wall.as_second());
        self.store(actor, Some(pod.clone()));
        self.snapshots[role.namespace].store_statuses(&pod, None, self.cluster.view());
        for guard in &role.guards {
            self.absent[*guard].remove(&actor);
        }
        self.outcome.end = self.now;
        self.wake_neighbours(number);
        if !role.warm_up.is_zero() {
            self.schedule(role.warm_up + ROUNDING, Event::Warm(number));
        }
    }

    /// Starts a replacement beside `pod`. If that finds no room, the pod's plain count decides, as after a surge
    /// that has failed.
    pub(super) fn surge(&mut self, actor: usize, mut pod: Pod, detached: Pod) {
        let number = self.actors[actor].role;
        let role = &self.cast.roles[number];
        self.store(actor, Some(detached));
        match self.snapshots[role.namespace].place(&pod, &role.details.needs, &self.scheduler) {
            Ok(replacement) => {
                let other = self.add_actor(number, format!("{}+", pod.name).into());
                self.start(other, replacement);
            }
            Err(why) => {
                pod.surge =
                    Some(Box::new(SurgeState::Ended(Ended::new(self.cluster.now.wall, why.to_string()))));
                self.store(actor, Some(pod));
                self.homeless.push(actor);
                self.ask_again(actor);
            }
        }
    }
}
