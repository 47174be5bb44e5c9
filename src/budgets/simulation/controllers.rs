//! The workload controllers, and the people and operators who change the cluster meanwhile.

use super::{
    model::{Action, App, Budget, Choice, Limit, Pod, SECOND, Shape},
    scenario, wire,
    world::World,
};
use crate::budgets::replica::io::Object;

impl World {
    /// Each application gets the pods that it lacks, and asks to delete those that it has too many.
    pub fn run_controllers(&mut self) {
        for app in 0..self.cluster.apps.len() {
            let (size, reuses_names) =
                (self.cluster.apps[app].size, self.cluster.apps[app].shape.reuses_names());
            let is_taken = |world: &Self, slot| {
                let holds = |pod: &Pod| reuses_names || !(pod.terminating || pod.released || pod.detached);
                world.cluster.pods.values().any(|pod| (pod.app, pod.slot) == (app, slot) && holds(pod))
            };
            for slot in 0..size {
                if !is_taken(self, slot) && self.dice.bool() {
                    self.create_pod(app, slot, reuses_names);
                }
            }
            let owned = || {
                self.cluster.pods.values().filter(|pod| pod.app == app && !(pod.terminating || pod.detached))
            };
            // A pod that a surge gives back shares its slot with its replacement.
            let is_spare = |pod: &Pod| {
                owned().any(|other| {
                    other.slot == pod.slot
                        && !other.released
                        && (other.serves(), pod.uid) > (pod.serves(), other.uid)
                })
            };
            let surplus = owned().filter(|pod| pod.slot >= size || (self.has_remedies && is_spare(pod)));
            for name in Vec::from_iter(surplus.map(|pod| pod.name.clone())) {
                let peer = self.dice.usize(..self.peers.len());
                if self.one_in(if size == 0 { 20 } else { 3 }) {
                    self.ask(peer, &name, Action::Delete, None);
                }
            }
        }
        // A pod that has lost its labels is let go by its owner, and then cleared away.
        let stray = self.cluster.pods.values_mut().find(|pod| pod.relabelled && !pod.terminating);
        if let Some(pod) = stray.filter(|_| self.dice.bool()) {
            pod.terminating = std::mem::replace(&mut pod.released, true);
            let (name, app) = (pod.name.clone(), pod.app);
            if self.cluster.budgets.values().any(|budget| budget.choice == Choice::Target(app)) {
                self.oracle.failed(app, self.now);
            }
            self.store_pod(&name);
            self.finish_terminating(&name);
        }
    }

    fn create_pod(&mut self, app: usize, slot: usize, reuses_names: bool) {
        let uid = self.next_serial();
        let name = format!(
            "app{app}-{}",
            if reuses_names { slot as u64 } else { self.dice.u64(1000..100_000) * 1_000_000 + uid }
        );
        let has_primary =
            self.cluster.pods.values().any(|pod| pod.app == app && pod.is_primary && !pod.terminating);
        let is_primary = !has_primary && self.cluster.apps[app].shape != Shape::Bare;
        let pod = Pod {
            name: name.clone(),
            uid,
            app,
            slot,
            is_primary,
            generation: 1,
            labelled_at: self.now,
            ..Pod::default()
        };
        self.cluster.pods.insert(name.clone(), pod);
        self.store_pod(&name);
        self.attend_to(&name);
    }

    pub fn any_pod(&mut self) -> Option<Pod> {
        let index = self.dice.usize(..self.cluster.pods.len().max(1));
        self.cluster.pods.values().nth(index).cloned()
    }

    pub fn change_cluster(&mut self) {
        let app = self.dice.usize(..self.cluster.apps.len());
        let budget = self.dice.choice(self.cluster.budgets.keys().cloned().collect::<Vec<_>>()).unwrap();
        match self.dice.u8(..10) {
            0..=2 => self.fail_pod(500),
            3 | 4 => self.switch_over(),
            5 | 6 => self.resize(app),
            7 => self.edit_budget(&budget),
            _ => self.rename_budget(budget),
        }
    }

    pub fn fail_pod(&mut self, shortest: u64) {
        let Some(mut pod) = self.any_pod().filter(Pod::serves) else { return };
        let name = pod.name.clone();
        self.oracle.failed(pod.app, self.now);
        (pod.status.ready, pod.terminating) = (false, self.one_in(4));
        self.cluster.pods.insert(name.clone(), pod);
        self.store_pod(&name);
        let longest = if self.dice.bool() { 10 * SECOND } else { 90 * SECOND };
        self.turn_ready(&name, shortest..longest.max(2 * shortest));
        self.finish_terminating(&name);
    }

    /// An operator moves the role of primary, and the old one is evicted right away.
    fn switch_over(&mut self) {
        let Some(new) = self.any_pod().filter(|pod| pod.serves() && !pod.is_primary && !pod.relabelled)
        else {
            return;
        };
        let old =
            self.cluster.pods.values().find(|pod| pod.app == new.app && pod.is_primary && !pod.terminating);
        let Some(old) = old.map(|pod| pod.name.clone()) else { return };
        // The new primary leaves the budget for replicas, which nobody is asked about.
        if self.cluster.budgets.values().any(|budget| budget.choice == Choice::Replicas(new.app)) {
            self.oracle.failed(new.app, self.now);
        }
        for (name, is_primary) in [(&new.name, true), (&old, false)] {
            let now = self.now;
            self.cluster
                .pods
                .entry(name.clone())
                .and_modify(|pod| (pod.is_primary, pod.labelled_at) = (is_primary, now));
            self.store_pod(name);
        }
        self.after(1..500, move |world| {
            let peer = world.dice.usize(..world.peers.len());
            world.ask(peer, &old, Action::Evict, None);
        });
    }

    fn resize(&mut self, index: usize) {
        let app = self.cluster.apps[index].clone();
        match app.shape {
            _ if app.is_fixed => {}
            Shape::Bare => {}
            // Its pods go one at a time, as the remembered size falls, and it stays that small.
            Shape::Sharded | Shape::Sizeless => {
                self.cluster.apps[index].usual_size = app.size.saturating_sub(1).max(3);
                self.set_size(index, self.cluster.apps[index].usual_size);
            }
            _ => {
                let size = if self.dice.bool() { 0 } else { self.dice.usize(2..=7) };
                self.set_size(index, size);
                self.after(SECOND..20 * SECOND, move |world| world.set_size(index, app.usual_size));
            }
        }
    }

    pub fn restore_usual_sizes(&mut self) {
        (0..self.cluster.apps.len()).for_each(|app| self.set_size(app, self.cluster.apps[app].usual_size));
        // Where no object says that fewer pods are wanted, `minAvailable` holds them, and glass is broken.
        let is_held = |pod: &&Pod| {
            let (app, mut budgets) = (&self.cluster.apps[pod.app], self.cluster.budgets.values());
            pod.slot >= app.size
                && !app.shape.states_size()
                && budgets.any(|budget| matches!(budget.limit, Limit::MinAvailable(_)))
        };
        for pod in Vec::from_iter(self.cluster.pods.values().filter(is_held).cloned()) {
            self.oracle.failed(pod.app, self.now);
            self.cluster.pods.remove(&pod.name);
            self.store_pod(&pod.name);
        }
    }

    fn set_size(&mut self, index: usize, size: usize) {
        let app = &mut self.cluster.apps[index];
        if app.size == size {
            return;
        }
        if app.size == 0 || size == 0 {
            app.emptied_at = Some(self.now);
        }
        if size == 0 {
            self.oracle.torn_down(
                index,
                self.cluster.pods.values().filter(|pod| pod.app == index).count(),
                self.now,
            );
        }
        (app.size, app.generation) = (size, app.generation + 1);
        self.trace(|_| format!("app{index} has size {size}"));
        self.oracle.observe(&self.cluster, self.now);
        for (kind, workload) in Vec::from_iter(wire::workloads(index, &self.cluster.apps[index])) {
            self.cluster.revision += 1;
            self.publish(kind, &wire::app_name(index), Some(Object::Workload(workload)));
        }
    }

    fn edit_budget(&mut self, name: &str) {
        let budget = self.cluster.budgets[name].clone();
        let limit = scenario::limit(&mut self.dice, &self.cluster, &budget);
        self.oracle.set_knows_sizes(budget.uid, false);
        self.cluster
            .budgets
            .insert(name.to_owned(), Budget { limit, generation: budget.generation + 1, ..budget });
        self.store_budget(name);
    }

    /// Makes an equal budget under another name, and deletes the old one: soon after, or as a policy
    /// does, once the new one has a status.
    fn rename_budget(&mut self, old: String) {
        let (uid, era) = (self.next_serial(), self.era);
        let name = format!("{}{uid}", if self.dice.bool() { "a" } else { "z" });
        let budget = Budget { uid, generation: 1, status: None, ..self.cluster.budgets[&old].clone() };
        self.cluster.budgets.insert(name.clone(), budget);
        // A budget that is made during a scale-down remembers the pods that were about to go.
        let is_remembered = |app: &App| !app.shape.states_size() || app.shape == Shape::CloneSet;
        self.may_need_recount |= self.cluster.apps.iter().any(|app| is_remembered(app) && app.generation > 1);
        self.oracle.copied(self.cluster.budgets[&old].uid, uid, &self.cluster, self.now);
        self.store_budget(&name);
        if self.dice.bool() {
            self.hand_over(old, name, era);
        } else {
            let delay = if self.dice.bool() { 0..20 } else { 20..5 * SECOND };
            self.after(delay, move |world| _ = world.delete_budget(&old, era));
        }
        self.after(0..300, Self::make_requests);
    }

    fn delete_budget(&mut self, name: &str, era: u32) -> Option<Budget> {
        let deleted = (self.era == era).then(|| self.cluster.budgets.remove(name))??;
        self.store_budget(name);
        Some(deleted)
    }

    fn hand_over(&mut self, old: String, new: String, era: u32) {
        self.after(5..200, move |world| match world.cluster.budgets.get(&new).cloned() {
            Some(heir) if heir.status.is_some() => {
                let deleted = world.delete_budget(&old, era).filter(|deleted| deleted.limit == heir.limit);
                deleted.into_iter().for_each(|deleted| world.oracle.handed_over(deleted.uid, heir.uid));
            }
            Some(_) => world.hand_over(old, new, era),
            None => {}
        });
    }

    pub fn ask_for_recounts(&mut self) {
        for name in Vec::from_iter(self.cluster.budgets.keys().cloned()) {
            let token = self.next_serial();
            self.cluster.budgets.entry(name.clone()).and_modify(|budget| budget.recount = Some(token));
            self.store_budget(&name);
        }
    }
}
