//! Faults that need so many things at once that chance would hardly bring them together.

use std::rc::Rc;

use super::{
    model::{Drain, Drainer, SECOND, Time, ZONES},
    sabotage::Sabotage,
    world::{REPLICAS, World},
};
use crate::{budgets::api::BUDGETS, runtime::discovery::PODS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    /// In a quiet spell, the leader's pod watch goes silent and a pod fails.
    BlindLeader,
    /// A removal is repeated just before its entry is too old, and its calls are slow.
    LateRepeats,
    /// A status is restored from a cluster whose versions are far higher.
    ForeignStatus,
    /// Every node is drained while no pod can start.
    StuckDrains,
    /// A follower is cut off, and then a namespace gets its first budgets or they begin to enforce.
    UnseenBudgets,
    /// A replica misses a reservation from start to end, lists the budgets again, and becomes the leader
    /// while its pod watch is still silent.
    MissedReservation,
    /// In place of a storm, all nodes are [upgraded](super::upgrades) at once.
    Upgrades,
}

impl Script {
    pub fn of(seed: u64) -> Option<Self> {
        let all = [
            Self::BlindLeader,
            Self::LateRepeats,
            Self::ForeignStatus,
            Self::StuckDrains,
            Self::UnseenBudgets,
            Self::MissedReservation,
            Self::Upgrades,
        ];
        all.get(seed as usize % 16).copied()
    }
}

impl World {
    pub fn start_script(&mut self) {
        match self.setup.script {
            Some(Script::BlindLeader) => self.play(120 * SECOND, Self::blind_the_leader),
            Some(Script::StuckDrains) => self.play(140 * SECOND, Self::drain_without_replacements),
            Some(Script::UnseenBudgets) => self.play(120 * SECOND, Self::hide_budgets),
            Some(Script::MissedReservation) => self.play(60 * SECOND, Self::hide_reservation),
            Some(Script::ForeignStatus) => self.at(self.setup.storm_end, Self::restore_foreign_statuses),
            Some(Script::LateRepeats | Script::Upgrades) | None => {}
        }
        if self.sabotage == Some(Sabotage::ConstantRecounts) {
            self.repeat(100..SECOND, self.setup.storm_end, Self::recount_unannounced);
        }
    }

    /// Plays a scene once in each `period` of the storm.
    fn play(&mut self, period: Time, scene: fn(&mut Self)) {
        for start in (self.now..=self.setup.storm_end - period).step_by(period as usize) {
            let delay = self.dice.u64(..20 * SECOND);
            self.at(start + delay, scene);
        }
    }

    fn evict_all_through(&mut self, peer: usize, namespace: usize) {
        for pod in Vec::from_iter(self.cluster[namespace].pods.values().filter(|pod| pod.serves()).cloned()) {
            self.evict_through(peer, pod, None);
        }
    }

    fn blind_the_leader(&mut self) {
        self.quiet_until = self.now + 45 * SECOND;
        self.at(self.now + 5 * SECOND, |world| {
            world.move_lease(0);
            world.cut(0, PODS, 50 * SECOND..60 * SECOND);
            world.after(SECOND..2 * SECOND, |world| world.fail_pod(0, 50 * SECOND));
        });
        self.at(self.now + 40 * SECOND, |world| world.evict_all_through(0, 0));
    }

    /// In a quiet spell no pod starts, so only deadlines move the drains.
    fn drain_without_replacements(&mut self) {
        (self.quiet_until, self.starts_held_until) = (self.now + 115 * SECOND, self.now + 115 * SECOND);
        self.at(self.now + 55 * SECOND, |world| {
            for zone in 0..ZONES {
                world.drain_for(Drain::new(zone, world.now, Drainer::Person), 55 * SECOND);
            }
        });
    }

    fn hide_budgets(&mut self) {
        let (namespace, are_new) = (self.namespaces().end - 1, self.dice.bool());
        let follower = (self.lease_holder + 1) % REPLICAS;
        for name in self.written_budgets(namespace) {
            if are_new {
                self.ask_to_delete_budget(namespace, name);
            } else {
                self.set_audit(namespace, &name, true);
            }
        }
        self.at(self.now + 6 * SECOND, move |world| world.cut_off(follower, world.now + 60 * SECOND));
        self.at(self.now + 8 * SECOND, move |world| {
            world.write_next_draft(namespace);
            for name in world.written_budgets(namespace) {
                world.set_audit(namespace, &name, false);
            }
        });
        self.at(self.now + 55 * SECOND, move |world| world.evict_all_through(follower, namespace));
    }

    fn hide_reservation(&mut self) {
        let began = self.now;
        self.quiet_until = began + 20 * SECOND;
        self.move_lease(1);
        self.at(began + 5 * SECOND, |world| {
            world.starts_held_until = world.now + 15 * SECOND;
            world.cut(0, PODS, 15 * SECOND..16 * SECOND);
            world.cut(0, BUDGETS, 7 * SECOND..8 * SECOND);
            world.evict_all_through(1, 0);
        });
        self.at(began + 8 * SECOND, |world| world.move_lease(0));
        self.at(began + 13 * SECOND, |world| world.evict_all_through(0, 0));
    }

    fn restore_foreign_statuses(&mut self) {
        for name in Vec::from_iter(self.cluster[0].budgets.keys().cloned()) {
            if let Some(status) = &mut self.cluster[0].budgets.get_mut(&name).unwrap().status {
                Rc::make_mut(status)
                    .disrupted_pods
                    .insert("gone/uid/99999999".into(), "2027-01-01T00:00:00Z".into());
                self.store_budget(0, &name);
            }
        }
    }

    /// The oracle is not told, so it goes on holding each budget to the sizes that it had learnt.
    fn recount_unannounced(&mut self) {
        let namespace = self.any_namespace();
        for name in self.written_budgets(namespace) {
            self.annotate_for_recount(namespace, &name);
        }
    }
}
