//! Each replica with what its driver would give it: watches, calls and a timer.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;

use super::{
    model::{Choice, Grouping, SECOND, Time, ZONES},
    oracle::{self, Knowledge},
    wire,
    world::World,
};
use crate::{
    budgets::{
        api::{BUDGETS, Metadata, Status, policy::POLICIES},
        count::{ledger::Lapses, view::Now},
        index::{owners::Lookup, workload::Failure},
        machines::{self, Effect, Input, Machines},
        replica::{
            Config,
            io::{Call, Event, Object, Reply, WriteError},
        },
    },
    runtime::{
        discovery::{Kind, NODES, PODS},
        meta::Key,
    },
};

pub struct Change {
    pub time: Time,
    pub name: String,
    pub version: u64,
    pub object: Option<Object>,
}

pub struct Peer {
    pub machines: Machines,
    /// Tells what was meant for an earlier process.
    life: u32,
    pub started: Time,
    /// Of its wall clock, in seconds.
    skew: i64,
    timer: Option<Time>,
    pub watches: BTreeMap<&'static str, Watch>,
    listed_budgets: Time,
    /// It is stopped, and these wait for it.
    pub frozen: Option<Vec<Input>>,
    /// Until these times its calls often fail, and are slow.
    pub failing_until: Time,
    pub slow_until: Time,
}

pub struct Watch {
    pub kind: Kind,
    /// The changes that are on their way.
    queue: VecDeque<Rc<Change>>,
    pub lag: Time,
    pub state: State,
    /// Tells what was meant for an earlier list.
    lists: u64,
    /// Its cache is from before a restore.
    pub from_the_future: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The list is of this moment.
    Listing(Time),
    Following,
    /// It has delivered nothing since this time, and will have to list again.
    Cut(Time),
}

impl Peer {
    pub fn new(dice: &mut Rng) -> Self {
        let config = Config {
            lapses: Lapses { surge: Duration::from_secs(60), ..Lapses::default() },
            stale_after: Duration::from_secs(30),
            autoscalers: Vec::new(),
            slice: 4,
            seed: dice.u64(..),
        };
        Self {
            machines: Machines::new(config, Default::default()),
            life: dice.u32(..),
            started: 0,
            skew: if dice.bool() { dice.i64(-60..60) } else { 0 },
            timer: None,
            watches: BTreeMap::new(),
            listed_budgets: 0,
            frozen: None,
            failing_until: 0,
            slow_until: 0,
        }
    }

    pub fn steady(&self, time: Time) -> Duration {
        Duration::from_millis(time.saturating_sub(self.started))
    }

    pub fn now(&self, time: Time) -> Now {
        Now { steady: self.steady(time), wall: wire::wall(time) + SignedDuration::from_secs(self.skew) }
    }

    pub fn knowledge(&self, now: Time) -> Knowledge {
        let known = |watch: &Watch| match watch.state {
            State::Listing(time) | State::Cut(time) => time,
            State::Following => watch.queue.front().map_or(now, |change| change.time),
        };
        let of = |kind: Kind| self.watches.get(kind.plural).map_or(now, known);
        let others = self.watches.values().filter(|watch| ![PODS, BUDGETS].contains(&watch.kind));
        Knowledge {
            arrived: now,
            pods: of(PODS),
            budgets: of(BUDGETS),
            workloads: others.map(known).min().unwrap_or(now),
            listed_budgets: self.listed_budgets,
            from_the_future: self.watches.values().any(|watch| watch.from_the_future),
        }
    }
}

impl Watch {
    pub fn cut(&mut self, now: Time) {
        let since = match self.state {
            State::Following => self.queue.front().map_or(now, |change| change.time),
            State::Listing(time) | State::Cut(time) => time,
        };
        (self.state, self.lists) = (State::Cut(since), self.lists + 1);
    }
}

impl World {
    /// Also stands for a crash and a restart.
    pub fn start_peer(&mut self, peer: usize) {
        self.peers[peer] = Peer { started: self.now, ..Peer::new(&mut self.dice) };
        self.peers[peer].skew *= i64::from(!self.cluster.needs_true_clocks());
        self.feed(peer, Input::Start);
        self.prove_watches(peer);
    }

    pub fn set_leader(&mut self, peer: usize, leader: bool) {
        self.trace(|_| format!("replica {peer} leads: {leader}"));
        self.feed(peer, Input::Leader(leader));
    }

    /// Runs a task later, unless the replica has crashed by then.
    pub fn later_in_peer(
        &mut self,
        peer: usize,
        delay: std::ops::Range<Time>,
        task: impl FnOnce(&mut Self) + 'static,
    ) {
        let life = self.peers[peer].life;
        self.after(delay, move |world| {
            if world.peers[peer].life == life {
                task(world)
            }
        });
    }

    pub fn feed(&mut self, index: usize, input: Input) {
        let peer = &mut self.peers[index];
        if let Some(waiting) = &mut peer.frozen {
            return waiting.push(input);
        }
        self.totals.steps += 1;
        let now = peer.now(self.now);
        for effect in peer.machines.step(input, now) {
            match effect {
                Effect::Watch(POLICIES) => {}
                Effect::Watch(kind) => self.later_in_peer(index, 1..20, move |world| world.list(index, kind)),
                Effect::Call(id, machines::Call::Replica(call)) => self.call(index, id, call),
                Effect::Call(id, machines::Call::Remedy(_, call)) => self.call_for_remedy(index, id, call),
                Effect::Answer(id, answer) => self.on_answer(id, answer.outcome),
                Effect::Timer(steady) => {
                    let time = (self.peers[index].started + steady.as_nanos().div_ceil(1_000_000) as Time)
                        .max(self.now);
                    self.peers[index].timer = Some(time);
                    self.later_in_peer(index, time - self.now..time - self.now + 1, move |world| {
                        if world.peers[index].timer.take_if(|set| *set == time).is_some() {
                            world.feed(index, Input::Timer);
                        }
                    });
                }
                Effect::Routes(Some(routes)) => self.feed(index, Input::Routed(routes.serial)),
                _ => {}
            }
        }
    }

    fn objects(&self, kind: Kind) -> Vec<(Key, u64, Option<Object>)> {
        let (key, cluster) = (|name: &str| Key::new(wire::NAMESPACE, name), &self.cluster);
        let node = |zone| (Key::new("", format!("node{zone}")), 1, Some(self.node_object(zone)));
        match kind {
            PODS => cluster
                .pods
                .iter()
                .map(|(name, pod)| (key(name), pod.version, self.pod_object(name)))
                .collect(),
            BUDGETS => cluster
                .budgets
                .iter()
                .map(|(name, b)| (key(name), b.version, self.budget_object(name)))
                .collect(),
            NODES => (0..ZONES).map(node).collect(),
            _ => (cluster.apps.iter().enumerate())
                .filter_map(|(index, app)| {
                    Some((index, wire::workloads(index, app).find(|(own, _)| *own == kind)?.1))
                })
                .map(|(index, workload)| (key(&wire::app_name(index)), 1, Some(Object::Workload(workload))))
                .collect(),
        }
    }

    /// A list of one moment, in two pages.
    pub fn list(&mut self, peer: usize, kind: Kind) {
        self.trace(|_| format!("replica {peer} lists {}", kind.plural));
        let (began, version, lists) = (self.now, self.cluster.revision, self.next_serial() << 16);
        let watches = &mut self.peers[peer].watches;
        let lag = watches.get(kind.plural).map_or(0, |watch| watch.lag);
        let from_the_future = watches.get(kind.plural).is_some_and(|watch| watch.from_the_future);
        let state = State::Listing(began);
        watches
            .insert(kind.plural, Watch { kind, queue: VecDeque::new(), lag, state, lists, from_the_future });
        if kind == BUDGETS {
            self.peers[peer].listed_budgets = began;
        }
        let mut first = self.objects(kind);
        let second = first.split_off(self.dice.usize(..=first.len()));
        let set = |(key, version, object)| Event::Set(key, version, object);
        [Event::Listing]
            .into_iter()
            .chain(first.into_iter().map(set))
            .for_each(|e| self.feed(peer, Input::Watch(kind, e)));
        let delay = if kind == PODS && self.dice.bool() { 500..3 * SECOND } else { 1..100 };
        self.later_in_peer(peer, delay, move |world| {
            let end = [Event::Proven(world.peers[peer].steady(began)), Event::Listed(version)];
            if let Some(watch) =
                world.peers[peer].watches.get_mut(kind.plural).filter(|watch| watch.lists == lists)
            {
                (watch.state, watch.from_the_future) = (State::Following, false);
                second
                    .into_iter()
                    .map(set)
                    .chain(end)
                    .for_each(|event| world.feed(peer, Input::Watch(kind, event)));
                world.deliver(peer, kind);
            }
        });
    }

    pub fn send_change(&mut self, peer: usize, kind: Kind, change: Rc<Change>) {
        let Some(watch) = self.peers[peer].watches.get_mut(kind.plural) else { return };
        watch.queue.push_back(change);
        if watch.queue.len() == 1 {
            self.later_in_peer(peer, 1..8, move |world| world.deliver(peer, kind));
        }
    }

    /// Passes on the changes that are due, in order, and comes back for the rest.
    fn deliver(&mut self, peer: usize, kind: Kind) {
        while let Some(watch) =
            self.peers[peer].watches.get_mut(kind.plural).filter(|w| w.state == State::Following)
            && let Some(due) = watch.queue.front().map(|change| change.time + watch.lag)
        {
            let Some(change) = watch.queue.pop_front_if(|_| due <= self.now) else {
                let wait = due - self.now;
                return self.later_in_peer(peer, wait..wait + 1, move |world| world.deliver(peer, kind));
            };
            self.trace(|_| {
                format!("replica {peer} sees {} {} at {}", kind.plural, change.name, change.version)
            });
            let event = Event::Set(
                Key::new(if kind == NODES { "" } else { wire::NAMESPACE }, &change.name),
                change.version,
                change.object.clone(),
            );
            self.feed(peer, Input::Watch(kind, event));
        }
    }

    fn prove_watches(&mut self, peer: usize) {
        let following = self.peers[peer].watches.values().filter(|watch| watch.state == State::Following);
        let proofs =
            following.map(|watch| (watch.kind, watch.queue.front().map_or(self.now, |change| change.time)));
        for (kind, time) in Vec::from_iter(proofs) {
            self.feed(peer, Input::Watch(kind, Event::Proven(self.peers[peer].steady(time))));
        }
        self.later_in_peer(peer, 10 * SECOND..10 * SECOND + 1, move |world| world.prove_watches(peer));
    }

    /// A call that fails may have been carried out all the same.
    fn call(&mut self, peer: usize, id: u64, call: Call) {
        let is_slow = self.now < self.peers[peer].slow_until;
        let fails = self.now < self.peers[peer].failing_until && self.dice.bool();
        let (latency, era) = (if is_slow { 1..3 * SECOND } else { 1..10 }, self.era);
        self.later_in_peer(peer, latency.clone(), move |world| {
            let reply = match call {
                Call::ReadPod(_) if fails => Reply::Pod(Err("a fault".into())),
                Call::ReadPod(key) => {
                    let pod = world.cluster.pods.get(&key.name);
                    Reply::Pod(Ok(
                        pod.map(|pod| Box::new(wire::pod(pod, &world.cluster, world.reports_generations)))
                    ))
                }
                Call::ReadOwner(..) if fails => {
                    Reply::Owner(Lookup::Failed(Failure::Error("a fault".into())))
                }
                Call::ReadOwner(_, owner) => {
                    Reply::Owner(wire::lookup(&world.cluster, &owner, world.now < world.forbidden_until))
                }
                Call::ListPods(..) if fails => Reply::Pods(Err("a fault".into())),
                Call::ListPods(_, labels) => {
                    let gang = world
                        .cluster
                        .pods
                        .values()
                        .filter(|pod| labels == format!("gang={}", Grouping::Gangs.of(pod.slot)));
                    Reply::Pods(Ok(gang
                        .map(|pod| wire::pod(pod, &world.cluster, world.reports_generations).reduce())
                        .collect()))
                }
                Call::AskGate(call) => Reply::Gate(
                    (!fails && world.ask_gate(call.uid.parse().unwrap()))
                        .then_some(())
                        .ok_or("said no".into()),
                ),
                Call::ReadNode(_) => Reply::Node(Ok(None)),
                Call::FindNodeLabel(_) | Call::Discover(_) => Reply::Exists(Ok(false)),
                Call::ReadNamespace(_) => Reply::Terminating(Ok(false)),
                Call::WriteStatus { metadata, status, .. } => {
                    let is_lost = world.era != era || (fails && world.dice.bool());
                    let written = (!is_lost).then(|| world.write_status(peer, &metadata, *status));
                    Reply::Written(match written.filter(|_| !fails) {
                        Some(Some(Object::Budget(stored))) => Ok(stored),
                        Some(_) => Err(WriteError::Conflict),
                        None => Err(WriteError::Unknown("a fault".into())),
                    })
                }
            };
            world.later_in_peer(peer, latency, move |world| {
                // A restore breaks every connection.
                let reply = match reply {
                    Reply::Pod(_) if world.era != era => Reply::Pod(Err("a restore".into())),
                    Reply::Pods(_) if world.era != era => Reply::Pods(Err("a restore".into())),
                    Reply::Written(_) if world.era != era => {
                        Reply::Written(Err(WriteError::Unknown("a restore".into())))
                    }
                    reply => reply,
                };
                world.feed(peer, Input::Reply(id, machines::Reply::Replica(reply)));
            });
        });
    }

    /// `None` on a conflict.
    fn write_status(&mut self, peer: usize, metadata: &Metadata, status: Status) -> Option<Object> {
        let budget = self
            .cluster
            .budgets
            .get(&metadata.name)
            .filter(|budget| budget.uid.to_string() == metadata.uid)?;
        if budget.version.to_string() != metadata.resource_version && !self.ignores_preconditions {
            return None;
        }
        // OpenKruise's CRD has only the total, which tells a size only if it is that of one whole application.
        let can_keep = !self.prunes || matches!(budget.choice, Choice::App(_) | Choice::Target(_));
        let is_settled = self.peers.iter().all(|peer| !peer.knowledge(self.now).from_the_future);
        // While a size is changing, the right total may be a wrong sum.
        let is_steady = self.cluster.apps.iter().all(|app| app.generation == 1);
        let is_true = status.total_replicas as usize == oracle::total(&self.cluster, budget, true);
        if can_keep
            && is_settled
            && is_steady
            && is_true
            && (self.now < 30 * SECOND || !matches!(budget.choice, Choice::Replicas(_)))
        {
            self.oracle.set_knows_sizes(budget.uid, true);
        }
        let status = if self.prunes { status.pruned() } else { status };
        if budget.status.as_deref() != Some(&status) {
            self.trace(|_| format!("replica {peer} writes"));
            self.cluster
                .budgets
                .entry(metadata.name.clone())
                .and_modify(|budget| budget.status = Some(Rc::new(status)));
            self.store_budget(&metadata.name);
        }
        self.budget_object(&metadata.name)
    }
}
