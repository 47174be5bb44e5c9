//! All nodes are drained and rebooted at once, while every pod has a local volume. So an evicted pod returns only
//! when its node does, and drains that each take the room of one budget wait for each other for ever.

use fastrand::Rng;

use super::{
    model::{
        Action, App, Choice, Cluster, Drain, Drainer, GroupKey, Grouping, Limit, MAX_APPS, Namespace, Rules,
        SECOND, Shape, Time, ZONES,
    },
    world::{Flaw, World},
};

const UPGRADES: usize = 4;
const REBOOT: Time = 10 * SECOND;
/// Enough for each node in turn, with a drainer's longest pause.
const LONGEST_UPGRADE: Time = 1500 * SECOND;

/// Stores in several namespaces, each with a budget that has just the room for one node.
pub fn stores(dice: &mut Rng) -> (Cluster, Vec<Vec<Rules>>) {
    let (mut cluster, mut drafts) = (Cluster::default(), Vec::new());
    for _ in 0..dice.usize(2..=3) {
        let (mut namespace, mut budgets) = (Namespace::default(), Vec::new());
        for app in 0..dice.usize(1..MAX_APPS) {
            let one = Rules::new(Choice::App(app), Limit::MaxUnavailable(1));
            let (size, rules) = match dice.u8(..7) {
                0 => (6, Rules { limit: Limit::MaxUnavailable(2), ..one }),
                1 => (6, Rules { limit: Limit::MaxUnavailablePercent(100), by_zone: true, ..one }),
                2 => (6, Rules { grouping: Some(Grouping::Shards(GroupKey::Parity)), ..one }),
                3 => (3, Rules { grouping: Some(Grouping::Gangs(GroupKey::App)), ..one }),
                _ => (3, one),
            };
            namespace.apps.push(App { is_fixed: true, ..App::new(Shape::StatefulSet, size) });
            budgets.push(rules);
        }
        cluster.namespaces.push(namespace);
        drafts.push(budgets);
    }
    (cluster, drafts)
}

/// How one node is drained.
#[derive(Clone, Copy)]
struct Habit {
    drain: Drain,
    retry: Time,
    /// The drainer rests once, for this long.
    pause: Option<Time>,
}

impl World {
    pub fn run_upgrades(&mut self) -> Result<(), Flaw> {
        for _ in 0..UPGRADES {
            self.upgrade_every_node()?;
            // The scheduler puts the pods back first. Without that, a node that is marked and not yet drained
            // would keep pods away, and no order of the drains could help.
            let rest = self.dice.u64(2 * SECOND..20 * SECOND);
            self.run_until(self.now + rest)?;
        }
        Ok(())
    }

    pub fn upgrade_every_node(&mut self) -> Result<(), Flaw> {
        let drainer = if self.one_in(3) { Drainer::Karpenter } else { Drainer::Person };
        let (states_time, retry) = (self.dice.bool(), [5, 10, 20][self.dice.usize(..3)] * SECOND);
        let drain_of = |zone, now| Drain { states_time, ..Drain::new(zone, now, drainer) };
        // Some platforms mark every node long before they drain the first.
        if self.one_in(3) {
            for zone in 0..ZONES {
                self.begin_drain(drain_of(zone, self.now));
            }
            let wait = self.dice.u64(..90 * SECOND);
            self.run_until(self.now + wait)?;
        }
        let (reboots, latest_start) = (self.totals.reboots, [50, 1500, 30 * SECOND][self.dice.usize(..3)]);
        for zone in 0..ZONES {
            let start = self.now + self.dice.u64(..latest_start);
            let pause = self.one_in(4).then(|| self.dice.u64(60 * SECOND..300 * SECOND));
            let habit = Habit { drain: drain_of(zone, start), retry, pause };
            self.at(start, move |world| {
                if world.drain_of(zone).is_none() {
                    world.begin_drain(habit.drain);
                }
                world.after(10..200, move |world| world.go_on_draining(habit));
            });
        }
        let began = self.now;
        while self.totals.reboots < reboots + ZONES as u64 {
            if self.now > began + LONGEST_UPGRADE {
                let left = Vec::from_iter((0..ZONES).filter(|zone| self.drain_of(*zone).is_some()));
                return Err(Flaw::Stuck(format!("the drains of nodes {left:?}, from {began} on, never end")));
            }
            self.run_until(self.now + SECOND)?;
        }
        Ok(())
    }

    fn go_on_draining(&mut self, mut habit: Habit) {
        let Drain { zone, drainer, .. } = habit.drain;
        let mut pods = self.pods_in(zone);
        pods.retain(|pod| pod.scheduled);
        if pods.is_empty() {
            return self.at(self.now + REBOOT, move |world| {
                world.totals.reboots += 1;
                world.end_drain(zone);
            });
        }
        for pod in pods {
            self.after(0..300, move |world| world.ask_as(drainer, &pod, Action::Evict));
        }
        let wait = if self.one_in(3) { habit.pause.take() } else { None };
        self.at(self.now + wait.unwrap_or(habit.retry), move |world| world.go_on_draining(habit));
    }
}
