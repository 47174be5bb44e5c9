//! One upgrade, played by the clock. This file moves the nodes; [`asks`] plays the drainer and levee, and [`pods`]
//! the controllers.
//!
//! A drainer asks again every few seconds. Here a refused pod is asked for only when the answer can have changed,
//! at the time of the drainer's next try.

mod asks;
mod pods;

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
    sync::Arc,
    time::Duration,
};

use super::{
    Plan,
    bounds::{self, Bound},
    cast::{Cast, Pace},
};
use crate::budgets::{
    checks::joining::SETTLING,
    commands::{
        forecast::{
            scheduler::{Access, Scheduler},
            stage::tenant,
        },
        snapshot::{Cluster, Snapshot},
    },
    index::{node::Drain, pod::Pod},
};

/// `kubectl drain` looks this often whether the pods are gone.
const POLL: Duration = Duration::from_secs(1);
/// Requests that are made at once arrive within this many milliseconds, in any order.
const JITTER_MILLIS: u64 = 50;
/// An upgrade that lasts longer does not finish.
const HORIZON: Duration = Duration::from_secs(400 * 24 * 60 * 60);

#[derive(Clone, Copy)]
pub struct Script<'a> {
    pub plan: Plan,
    pub pace: Pace,
    pub seed: u64,
    /// With these, each next node is the one that would wait least. Otherwise the nodes go in their order.
    pub choose_by: Option<&'a [Bound]>,
}

/// Every time in it is since the upgrade began.
pub struct Outcome {
    /// Until every node is back and every replacement is Ready. `None` if some drain hangs.
    pub took: Option<Duration>,
    /// When the last thing happened.
    pub end: Duration,
    /// In the order in which they began.
    pub turns: Vec<Turn>,
    /// By workload, when it had no available pod and until when.
    pub downtimes: Vec<Vec<(Duration, Option<Duration>)>>,
    /// By guard, the sum of the times for which it held pods.
    pub held_for: Vec<Duration>,
}

/// The upgrade of one node.
pub struct Turn {
    pub node: usize,
    pub began: Duration,
    /// For each pod that had to wait, when it went and what held it. Pods that never go come last.
    pub waits: Vec<(Option<Duration>, Option<usize>)>,
    pub emptied: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Back(usize),
    /// The next three are about an actor.
    Ask(usize),
    Create(usize),
    /// Also holds which of the actor's pods turns Ready.
    Ready(usize, u32),
    /// A pod of this role has been Ready for long enough.
    Warm(usize),
    /// An actor's deadline has passed, or its window has opened.
    Due(usize),
}

/// A place in a workload, which one pod after another fills.
struct Actor {
    role: usize,
    name: Arc<str>,
    /// The upgraded node that it is on.
    node: Option<usize>,
    /// How many of its pods have gone.
    life: u32,
    /// Its last pod, while it has none.
    gone: Option<Pod>,
    /// Since when it has been refused, and by which guards.
    hold: Option<(Duration, Vec<usize>)>,
    is_about_to_ask: bool,
    /// When it is next [`Event::Due`].
    due: Option<Duration>,
}

#[derive(Default)]
struct Site {
    actors: BTreeSet<usize>,
    /// Its place among the turns, once its drain has begun.
    turn: Option<usize>,
    /// When its evicted pods will all have stopped.
    quiet_at: Duration,
    is_draining: bool,
}

struct Play<'a> {
    cast: &'a Cast<'a>,
    script: Script<'a>,
    snapshots: Vec<Snapshot>,
    cluster: Cluster,
    scheduler: Scheduler<'a>,
    dice: fastrand::Rng,
    now: Duration,
    events: BinaryHeap<Reverse<(Duration, Event)>>,
    actors: Vec<Actor>,
    /// By node.
    sites: Vec<Site>,
    nodes_to_come: BTreeSet<usize>,
    /// By guard, the actors on nodes that are being drained.
    leaving: Vec<BTreeSet<usize>>,
    /// By guard, the actors that have been evicted and are not Ready again.
    absent: Vec<BTreeSet<usize>>,
    /// The actors whose replacement, or whose surge, has found no node. They try again when one is back.
    homeless: Vec<usize>,
    /// By workload.
    available: Vec<usize>,
    outcome: Outcome,
}

pub fn play<'a>(cast: &'a Cast<'a>, script: Script<'a>) -> Outcome {
    let mut play = Play {
        cast,
        script,
        snapshots: cast.snapshots.clone(),
        cluster: Cluster { line: None, ..cast.cluster.clone() },
        scheduler: cast.scheduler.with_dice(script.seed),
        dice: fastrand::Rng::with_seed(script.seed),
        now: Duration::ZERO,
        events: BinaryHeap::new(),
        actors: Vec::new(),
        sites: cast.nodes.iter().map(|_| Site::default()).collect(),
        nodes_to_come: (0..cast.nodes.len()).collect(),
        leaving: vec![BTreeSet::new(); cast.guards.len()],
        absent: vec![BTreeSet::new(); cast.guards.len()],
        homeless: Vec::new(),
        available: cast.workloads.iter().map(|workload| workload.available).collect(),
        outcome: Outcome {
            took: None,
            end: Duration::ZERO,
            turns: Vec::new(),
            downtimes: vec![Vec::new(); cast.workloads.len()],
            held_for: vec![Duration::ZERO; cast.guards.len()],
        },
    };
    play.place_first_pods();
    for _ in 0..script.plan.parallel.min(cast.nodes.len()) {
        play.begin_next_drain();
    }
    play.run()
}

impl Play<'_> {
    fn run(mut self) -> Outcome {
        while let Some(Reverse((time, event))) =
            self.events.pop().filter(|Reverse((time, _))| *time < HORIZON)
        {
            self.now = time;
            self.cluster.now.wall =
                self.cast.cluster.now.wall.saturating_add(time).unwrap_or(self.cluster.now.wall);
            match event {
                Event::Back(node) => self.bring_back(node),
                Event::Ask(actor) => self.ask(actor),
                Event::Create(actor) => self.create(actor),
                Event::Ready(actor, life) => self.turn_ready(actor, life),
                Event::Warm(role) => self.wake_neighbours(role),
                Event::Due(actor) => self.ask_again(actor),
            }
        }
        let mut outcome = self.outcome;
        for turn in outcome.turns.iter_mut().filter(|turn| turn.emptied.is_none()) {
            let holds =
                self.sites[turn.node].actors.iter().filter_map(|actor| self.actors[*actor].hold.as_ref());
            turn.waits.extend(holds.map(|(_, by)| (None, by.first().copied())));
        }
        outcome.took = outcome.turns.iter().all(|turn| turn.emptied.is_some()).then_some(outcome.end);
        outcome
    }

    fn schedule(&mut self, after: Duration, event: Event) {
        self.events.push(Reverse((self.now.saturating_add(after), event)));
    }

    fn jitter(&mut self) -> Duration {
        Duration::from_millis(self.dice.u64(..JITTER_MILLIS))
    }

    fn begin_next_drain(&mut self) {
        let next = match self.script.choose_by {
            Some(bounds) => {
                self.nodes_to_come.iter().copied().min_by_key(|node| self.hindrance(*node, bounds))
            }
            None => self.nodes_to_come.first().copied(),
        };
        let Some(node) = next else { return };
        self.nodes_to_come.remove(&node);
        self.mark(node, true);
        (self.sites[node].turn, self.sites[node].is_draining) = (Some(self.outcome.turns.len()), true);
        self.outcome.turns.push(Turn { node, began: self.now, waits: Vec::new(), emptied: None });
        let cast = self.cast;
        for actor in self.sites[node].actors.clone() {
            let guards = &cast.roles[self.actors[actor].role].guards;
            for guard in guards {
                self.leaving[*guard].insert(actor);
            }
            // levee holds a new drain's first requests for a moment.
            let is_levees = guards.iter().any(|guard| cast.guards[*guard].budget().is_some());
            let delay = self.jitter() + if is_levees { SETTLING } else { Duration::ZERO };
            self.actors[actor].is_about_to_ask = true;
            self.schedule(delay, Event::Ask(actor));
        }
        self.end_drain_if_empty(node);
    }

    /// How long a drain of the node would wait for those under way. Of equal nodes, that with a pod of the slowest
    /// budget should go first.
    fn hindrance(&self, node: usize, bounds: &[Bound]) -> (Duration, Reverse<Duration>) {
        let (mut wait, mut urgency) = (Duration::ZERO, Duration::ZERO);
        for role in self.sites[node].actors.iter().map(|actor| &self.cast.roles[self.actors[*actor].role]) {
            for guard in &role.guards {
                let Bound { time, room } = bounds[*guard];
                let ahead = (self.leaving[*guard].len() + self.absent[*guard].len()) as u32;
                wait = wait.max(
                    bounds::absence(self.cast, role, self.script.plan.node_time) * (ahead / room.max(1)),
                );
                urgency = urgency.max(time);
            }
        }
        // A wait that is short beside a node's absence is worth taking for the slowest budget.
        (wait.saturating_sub(self.script.plan.node_time / 4), Reverse(urgency))
    }

    /// Cordons a node, or ends that.
    fn mark(&mut self, node: usize, cordoned: bool) {
        let name = &self.cast.nodes[node];
        self.scheduler.set_access(name, if cordoned { Access::Away } else { Access::Open });
        let drain = self.cluster.drains.entry(name.clone()).or_default();
        *drain = Drain { cordoned, ..*drain }.follow(*drain, self.cluster.now.wall);
    }

    fn end_drain_if_empty(&mut self, node: usize) {
        let site = &mut self.sites[node];
        let Some(turn) = site.turn.filter(|_| site.actors.is_empty()) else { return };
        site.is_draining = false;
        let left =
            if site.quiet_at > self.now { (site.quiet_at - self.now).max(POLL) } else { Duration::ZERO };
        self.outcome.turns[turn].emptied = Some(self.now + left);
        self.schedule(left + self.script.plan.node_time, Event::Back(node));
    }

    fn bring_back(&mut self, node: usize) {
        self.outcome.end = self.now;
        self.mark(node, false);
        self.begin_next_drain();
        for actor in std::mem::take(&mut self.homeless) {
            let Some(model) = &self.actors[actor].gone else {
                self.ask_again(actor);
                continue;
            };
            let role = &self.cast.roles[self.actors[actor].role];
            let namespace = &self.snapshots[role.namespace].namespace.name;
            if self
                .scheduler
                .may_fit_since(&self.cast.nodes[node], &tenant(namespace, model, &role.details.needs))
            {
                self.create(actor);
            } else {
                self.homeless.push(actor);
            }
        }
    }
}
