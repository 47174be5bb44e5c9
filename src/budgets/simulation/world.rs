//! One run: a quiet start, a storm of requests and faults, and a [calm](super::calm) in which everything
//! must come right.

use std::{collections::BTreeMap, ops::Range};

use fastrand::Rng;

use super::{
    budget_reviews::PendingReview,
    callers::Request,
    model::{Cluster, Drain, Rules, SECOND, Time},
    oracle::Oracle,
    peers::Peer,
    routes::Entries,
    sabotage::Sabotage,
    scenario,
    setup::{Focus, Setup},
    upgrades,
};
use crate::budgets::{checks::refusal::Refusal, keep::io::Ruling};

/// By then every pod serves, and every replica is ready.
const STORM_BEGINS: Time = 30 * SECOND;
pub const REPLICAS: usize = 3;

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
    /// Nodes that were drained side by side, and came back.
    pub reboots: u64,
    pub rollouts: u64,
    /// Abandoned ReplicaSets that levee has scaled down.
    pub unblocked: u64,
    /// Budgets that levee has created for a policy.
    pub generated: u64,
    pub refusals: u64,
    pub faults: u64,
    pub restores: u64,
    /// Writes of a pod's condition.
    pub records: u64,
    /// Writes of a pod's marks for autoscalers.
    pub marks: u64,
    /// Everything that levee has had stored.
    pub writes: u64,
    pub steps: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.disruptions += other.disruptions;
        self.at_the_limit += other.at_the_limit;
        self.forced += other.forced;
        self.surges += other.surges;
        self.reboots += other.reboots;
        self.rollouts += other.rollouts;
        self.unblocked += other.unblocked;
        self.generated += other.generated;
        self.refusals += other.refusals;
        self.faults += other.faults;
        self.restores += other.restores;
        self.records += other.records;
        self.marks += other.marks;
        self.writes += other.writes;
        self.steps += other.steps;
    }
}

type Task = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Time,
    pub dice: Rng,
    pub tasks: BTreeMap<(Time, u64), Task>,
    /// The last UID, request ID or task number that was handed out.
    serial: u64,

    pub setup: Setup,
    /// By namespace, the budgets that people write there.
    pub drafts: Vec<Vec<Rules>>,
    pub sabotage: Option<Sabotage>,
    pub is_traced: bool,

    pub cluster: Cluster,
    pub drains: Vec<Drain>,
    pub entries: Entries,
    pub backup: Option<Cluster>,
    /// Rises with each restore, which cuts off whatever was under way.
    pub era: u32,
    pub peers: Vec<Peer>,
    pub lease_holder: usize,
    pub requests: BTreeMap<u64, Request>,
    pub budget_reviews: BTreeMap<u64, PendingReview>,

    /// Nobody makes a new request until then.
    pub quiet_until: Time,
    pub starts_held_until: Time,
    /// Until then levee may read the scale of a custom kind, and not the object.
    pub forbidden_until: Time,
    /// By namespace, until when another webhook denies levee's writes to pods.
    pub denied_until: Vec<Time>,
    /// Something has happened after which a person may have to ask for a recount.
    pub may_need_recount: bool,

    /// One for each namespace.
    pub oracles: Vec<Oracle>,
    pub totals: Totals,
    flaw: Option<Flaw>,
    pub last_refusal: Option<Refusal>,
    pub last_ruling: Option<Ruling>,
    /// What was still wrong at the last look in the calm.
    pub stuck: Option<String>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self::focused(seed, &[])
    }

    /// Without a focus it is the seed's ordinary run.
    pub fn focused(seed: u64, focus: &[Focus]) -> Self {
        let mut dice = Rng::with_seed(seed);
        let setup = if focus.is_empty() { Setup::draw(seed, &mut dice) } else { Setup::focused(focus) };
        let features = setup.features;
        let (cluster, drafts) = if setup.is_of_upgrades() {
            upgrades::stores(&mut dice)
        } else {
            scenario::cluster(&mut dice, features)
        };
        Self {
            now: 0,
            tasks: BTreeMap::new(),
            serial: 100,
            setup,
            sabotage: None,
            is_traced: false,
            drains: Vec::new(),
            entries: Entries::default(),
            backup: None,
            era: 0,
            peers: (0..REPLICAS).map(|_| Peer::new(&mut dice, features, 0)).collect(),
            lease_holder: 0,
            requests: BTreeMap::new(),
            budget_reviews: BTreeMap::new(),
            quiet_until: 0,
            starts_held_until: 0,
            forbidden_until: 0,
            denied_until: vec![0; drafts.len()],
            may_need_recount: features.prunes,
            oracles: drafts.iter().map(|_| Oracle::default()).collect(),
            totals: Totals::default(),
            flaw: None,
            last_refusal: None,
            last_ruling: None,
            stuck: None,
            dice,
            cluster,
            drafts,
        }
    }

    pub fn run(mut self) -> Result<Totals, Flaw> {
        self.trace(|world| format!("{:?} {:?}", world.setup, world.cluster));
        self.start();
        self.run_until(STORM_BEGINS)?;
        if self.setup.is_of_upgrades() {
            self.run_upgrades()?;
        } else {
            self.start_storm();
            self.run_until(self.setup.storm_end + 60 * SECOND)?;
        }
        self.check_calm()?;
        self.totals.forced = self.oracles.iter().map(|oracle| oracle.forced).sum();
        Ok(self.totals)
    }

    pub fn start(&mut self) {
        for peer in 0..REPLICAS {
            self.start_peer(peer);
        }
        self.set_leader(0, true);
        for namespace in self.namespaces() {
            self.observe(namespace);
            // Only the first namespace is sure to begin with all its budgets.
            for _ in 0..self.drafts[namespace].len() {
                let is_left_to_policy = self.setup.features.policies && self.dice.bool();
                if !is_left_to_policy && (namespace == 0 || self.setup.is_of_upgrades() || !self.one_in(4)) {
                    self.write_next_draft(namespace);
                }
            }
        }
        if self.setup.features.policies {
            self.change_policy();
        }
        self.repeat(100..400, Time::MAX, Self::run_controllers);
    }

    fn start_storm(&mut self) {
        self.repeat(100..900, self.setup.storm_end, Self::make_requests);
        self.repeat(0..2 * self.setup.fault_pause, self.setup.storm_end, Self::inject_fault);
        self.repeat(0..2 * self.setup.change_pause, self.setup.storm_end, Self::change_cluster);
        if self.setup.features.drains {
            self.repeat(0..40 * SECOND, self.setup.storm_end, Self::drain);
        }
        if self.setup.features.policies {
            self.repeat(0..150 * SECOND, self.setup.storm_end, Self::change_policy);
        }
        self.start_script();
    }

    pub fn run_until(&mut self, end: Time) -> Result<(), Flaw> {
        while let Some(first) = self.tasks.first_entry().filter(|first| first.key().0 <= end) {
            self.now = first.key().0;
            first.remove()(self);
            if let Some(flaw) = self.flaw.take() {
                return Err(flaw);
            }
        }
        self.now = end;
        Ok(())
    }

    /// Ends the run.
    pub fn found_unsafe(&mut self, namespace: usize, flaw: String) {
        self.flaw.get_or_insert(Flaw::Unsafe(format!("at {} in ns{namespace}: {flaw}", self.now)));
    }

    /// Ends the run too.
    pub fn found_stuck(&mut self, flaw: String) {
        self.flaw.get_or_insert(Flaw::Stuck(format!("at {}: {flaw}", self.now)));
    }

    pub fn observe(&mut self, namespace: usize) {
        self.oracles[namespace].observe(&self.cluster[namespace], self.now);
    }

    pub fn namespaces(&self) -> Range<usize> {
        0..self.cluster.namespaces.len()
    }

    /// Each is chosen by its number of applications.
    pub fn any_namespace(&mut self) -> usize {
        let mut lots = Vec::new();
        for namespace in self.namespaces() {
            lots.extend(std::iter::repeat_n(namespace, self.cluster[namespace].apps.len()));
        }
        lots[self.dice.usize(..lots.len())]
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn at(&mut self, time: Time, task: impl FnOnce(&mut Self) + 'static) {
        let order = self.next_serial();
        self.tasks.insert((time.max(self.now), order), Box::new(task));
    }

    pub fn after(&mut self, delay: Range<Time>, task: impl FnOnce(&mut Self) + 'static) {
        let time = self.now + self.dice.u64(delay);
        self.at(time, task);
    }

    pub fn repeat(&mut self, pause: Range<Time>, end: Time, task: fn(&mut Self)) {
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
}
