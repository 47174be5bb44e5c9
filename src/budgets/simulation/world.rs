//! One run: a calm start, a storm of requests and faults, and a calm end in which every budget must
//! come right.

use std::{collections::BTreeMap, rc::Rc};

use fastrand::Rng;

use super::{
    callers::Request,
    faults::{Fault, Script},
    model::{Action, Cluster, Grouping, Pod, SECOND, Time},
    oracle::{self, Oracle},
    peers::{Change, Peer},
    scenario, wire,
};
use crate::{
    budgets::{api::BUDGETS, replica::io::Object},
    runtime::discovery::{Kind, PODS},
};

const STORM: std::ops::Range<Time> = 30 * SECOND..630 * SECOND;
/// Enough for a restart that never shows to be given up, twice if it is inherited, and for a remembered size to fall.
const CALM: Time = 720 * SECOND;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("one too many: {0}")]
    Unsafe(String),
    #[error("stays wrong: {0}")]
    Stuck(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Admitted requests that took a serving pod from a budget.
    pub disruptions: u64,
    pub at_the_limit: u64,
    /// Beyond the limit, after a deadline.
    pub forced: u64,
    pub surges: u64,
    pub refusals: u64,
    pub faults: u64,
    pub restores: u64,
    pub steps: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.disruptions += other.disruptions;
        self.at_the_limit += other.at_the_limit;
        self.forced += other.forced;
        self.surges += other.surges;
        self.refusals += other.refusals;
        self.faults += other.faults;
        self.restores += other.restores;
        self.steps += other.steps;
    }
}

type Task = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Time,
    pub dice: Rng,
    pub cluster: Cluster,
    pub oracle: Oracle,
    pub peers: Vec<Peer>,
    pub requests: BTreeMap<u64, Request>,
    pub totals: Totals,
    pub faults: Vec<Fault>,
    pub script: Option<Script>,
    /// Nobody makes a new request until then.
    pub quiet_until: Time,
    pub starts_held_until: Time,
    /// levee may write to pods, and nodes are drained.
    pub has_remedies: bool,
    pub flaw: Option<Flaw>,
    /// What was still wrong at the last look in the calm.
    pub stuck: Option<String>,
    pub tasks: BTreeMap<(Time, u64), Task>,
    /// The last UID, request ID or task number that was handed out.
    pub serial: u64,
    /// Rises with each restore, which cuts off whatever was under way.
    pub era: u32,
    pub backup: Option<Cluster>,
    /// Kubelets report the generation that they have seen.
    pub reports_generations: bool,
    /// The CRD is OpenKruise's.
    pub prunes: bool,
    /// Something has happened after which a person may have to ask for a recount.
    pub may_need_recount: bool,
    pub forbidden_until: Time,
    pub ignores_preconditions: bool,
    pub is_traced: bool,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut dice = Rng::with_seed(seed);
        let (reports_generations, prunes) = (dice.u8(..8) > 0, dice.u8(..6) == 0);
        let has_remedies = seed % 6 == 2;
        Self {
            now: 0,
            cluster: scenario::cluster(&mut dice, prunes, has_remedies, seed % 6 == 4),
            has_remedies,
            starts_held_until: 0,
            peers: (0..3).map(|_| Peer::new(&mut dice)).collect(),
            faults: Fault::some(&mut dice),
            script: Script::of(seed),
            quiet_until: 0,
            dice,
            oracle: Oracle::default(),
            requests: BTreeMap::new(),
            totals: Totals::default(),
            flaw: None,
            stuck: None,
            tasks: BTreeMap::new(),
            serial: 100,
            era: 0,
            backup: None,
            reports_generations,
            prunes,
            may_need_recount: prunes,
            forbidden_until: 0,
            ignores_preconditions: false,
            is_traced,
        }
    }

    pub fn run(mut self) -> Result<Totals, Flaw> {
        self.trace(|world| {
            format!("{:?}, prunes: {}, reports: {}", world.cluster, world.prunes, world.reports_generations)
        });
        self.oracle.observe(&self.cluster, 0);
        (0..self.peers.len()).for_each(|peer| self.start_peer(peer));
        self.set_leader(0, true);
        self.repeat(100..400, Time::MAX, Self::run_controllers);
        self.run_until(STORM.start)?;

        self.repeat(100..900, STORM.end, Self::make_requests);
        // Some runs have few faults or few changes, since each of them excuses a little.
        let pause = [3, 6, 15][self.dice.usize(..3)] * SECOND;
        self.repeat(0..2 * pause, STORM.end, Self::inject_fault);
        let pause = [5, 30, 120][self.dice.usize(..3)] * SECOND;
        self.repeat(0..2 * pause, STORM.end, Self::change_cluster);
        if self.has_remedies {
            self.repeat(0..40 * SECOND, STORM.end, Self::drain);
        }
        match self.script {
            Some(Script::StuckDrains) => self.repeat(
                120 * SECOND..150 * SECOND,
                STORM.end - 60 * SECOND,
                Self::drain_without_replacements,
            ),
            Some(Script::BlindLeader) => {
                self.repeat(100 * SECOND..150 * SECOND, STORM.end, Self::blind_the_leader)
            }
            Some(Script::ForeignStatus) => self.at(STORM.end, Self::restore_foreign_statuses),
            Some(Script::LateRepeats) | None => {}
        }
        self.run_until(STORM.end + 60 * SECOND)?;

        self.restore_usual_sizes();
        (0..self.peers.len()).for_each(|peer| self.set_leader(peer, peer == 0));
        let calm = self.now;
        loop {
            if self.may_need_recount {
                self.ask_for_recounts();
            }
            self.run_until(self.now + 15 * SECOND)?;
            self.stuck = self.wrong_status().or_else(|| self.leftover());
            self.probe_every_replica();
            self.run_until(self.now + 10 * SECOND)?;
            match self.stuck.take() {
                None => return Ok(Totals { forced: self.oracle.forced, ..self.totals }),
                Some(flaw) if self.now > calm + CALM => return Err(Flaw::Stuck(flaw)),
                Some(_) => {}
            }
        }
    }

    fn run_until(&mut self, end: Time) -> Result<(), Flaw> {
        while let Some(first) = self.tasks.first_entry().filter(|first| first.key().0 <= end) {
            self.now = first.key().0;
            first.remove()(self);
            self.flaw.take().map_or(Ok(()), Err)?;
        }
        self.now = end;
        Ok(())
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn at(&mut self, time: Time, task: impl FnOnce(&mut Self) + 'static) {
        let order = self.next_serial();
        self.tasks.insert((time.max(self.now), order), Box::new(task));
    }

    pub fn after(&mut self, delay: std::ops::Range<Time>, task: impl FnOnce(&mut Self) + 'static) {
        let time = self.now + self.dice.u64(delay);
        self.at(time, task);
    }

    fn repeat(&mut self, pause: std::ops::Range<Time>, end: Time, task: fn(&mut Self)) {
        self.after(pause.clone(), move |world| {
            if world.now < end {
                task(world);
                world.repeat(pause, end, task);
            }
        });
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.dice.u32(..chances) == 0
    }

    pub fn trace(&self, line: impl FnOnce(&Self) -> String) {
        if self.is_traced {
            println!("{:7} {}", self.now, line(self));
        }
    }

    /// Gives a pod that has been changed or removed its next version, and tells the watches.
    pub fn store_pod(&mut self, name: &str) {
        self.cluster.revision += 1;
        let revision = self.cluster.revision;
        self.cluster.pods.entry(name.to_owned()).and_modify(|pod| pod.version = revision);
        self.trace(|world| format!("pod {name} {:?}", world.cluster.pods.get(name)));
        let object = self.pod_object(name);
        self.publish(PODS, name, object);
    }

    pub fn pod_object(&self, name: &str) -> Option<Object> {
        let pod = self.cluster.pods.get(name)?;
        Some(Object::Pod(wire::pod(pod, &self.cluster, self.reports_generations).reduce()))
    }

    pub fn store_budget(&mut self, name: &str) {
        self.cluster.revision += 1;
        let revision = self.cluster.revision;
        self.cluster.budgets.entry(name.to_owned()).and_modify(|budget| budget.version = revision);
        self.trace(|world| {
            let budget = world.cluster.budgets.get(name).cloned();
            let status =
                budget.as_ref().and_then(|budget| serde_json::to_string(budget.status.as_deref()?).ok());
            let spec = budget.map(|budget| (budget.version, budget.choice, budget.limit));
            format!("budget {name} {spec:?} {}", status.unwrap_or_default())
        });
        let object = self.budget_object(name);
        self.publish(BUDGETS, name, object);
    }

    pub fn budget_object(&self, name: &str) -> Option<Object> {
        Some(Object::Budget(Box::new(wire::budget(name, self.cluster.budgets.get(name)?, &self.cluster))))
    }

    pub fn publish(&mut self, kind: Kind, name: &str, object: Option<Object>) {
        self.oracle.observe(&self.cluster, self.now);
        let change =
            Rc::new(Change { time: self.now, name: name.to_owned(), version: self.cluster.revision, object });
        (0..self.peers.len()).for_each(|peer| self.send_change(peer, kind, change.clone()));
    }

    /// Once all is calm, each status must say just what is true.
    fn wrong_status(&self) -> Option<String> {
        for (name, budget) in &self.cluster.budgets {
            let total = oracle::total(&self.cluster, budget, true);
            let available =
                self.cluster.pods.values().filter(|pod| budget.choice.covers(pod) && pod.serves()).count();
            let status = budget.status.as_deref().cloned().unwrap_or_default();
            let counts = [status.total_replicas, status.desired_available, status.current_available]
                .map(|n| n as usize);
            let is_clear = status.disrupted_pods.is_empty()
                && status.unavailable_pods.is_empty()
                && status.disrupted_domain.is_none();
            let expected = match budget.grouping {
                None => [total, oracle::required(budget.limit, total), available],
                Some(_) if available < total => return Some(format!("{name} lacks pods")),
                Some(Grouping::Gangs) => [total.div_ceil(2), total.div_ceil(2) - 1, total.div_ceil(2)],
                Some(Grouping::Shards) => [total, total - 2, total],
            };
            if counts != expected || !is_clear {
                return Some(format!("{name} has {available} of {total} pods, and says {status:?}"));
            }
        }
        None
    }

    pub fn has_room_for(&self, pod: &Pod) -> bool {
        self.cluster.budgets.values().filter(|budget| budget.choice.covers(pod)).all(|budget| {
            let serving = self.cluster.pods.values().filter(|pod| budget.choice.covers(pod) && pod.serves());
            serving.count() > oracle::required(budget.limit, oracle::total(&self.cluster, budget, true))
        })
    }

    /// Every replica must then admit any pod whose budgets all have room, and no other.
    fn probe_every_replica(&mut self) {
        // Only a few gates are asked at a time.
        let pause = if self.cluster.budgets.values().any(|budget| budget.gate) { 400 } else { 0 };
        for (turn, pod) in (0..).zip(Vec::from_iter(self.cluster.pods.values().cloned())) {
            let has_room = self.has_room_for(&pod);
            self.at(self.now + turn * pause, move |world| {
                (0..world.peers.len())
                    .for_each(|peer| world.ask(peer, &pod.name, Action::Evict, Some(has_room)));
            });
        }
    }

    /// In the storm, an application says no now and then.
    pub fn ask_gate(&mut self, pod: u64) -> bool {
        let is_green = self.now > STORM.end || !self.one_in(5);
        self.oracle.yeses.extend(is_green.then_some((pod, self.now)));
        is_green
    }
}
