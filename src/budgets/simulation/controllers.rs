//! The workload controllers, and the one that counts PodDisruptionBudgets.

use super::{
    model::{Action, Choice, Pdb, Pod, Set, Shape},
    world::World,
};

impl World {
    pub fn run_controllers(&mut self) {
        let has_steady_leader = self.has_steady_leader();
        for namespace in self.namespaces() {
            for app in 0..self.cluster[namespace].apps.len() {
                if self.cluster[namespace].apps[app].shape == Shape::Deployment {
                    self.run_deployment(namespace, app);
                } else {
                    self.fill_slots(namespace, app);
                }
                self.count_pdb(namespace, app);
            }
            self.release_stray(namespace);
            let (oracle, prunes) = (&mut self.oracles[namespace], self.setup.features.prunes);
            oracle.let_sizes_be_learnt(&self.cluster[namespace], has_steady_leader, prunes, self.now);
        }
    }

    /// The application gets the pods that it lacks, and asks to delete those that it has too many.
    fn fill_slots(&mut self, namespace: usize, index: usize) {
        let app = &self.cluster[namespace].apps[index];
        let (size, reuses_names, set) = (app.size, app.shape.reuses_names(), app.sets[0]);
        for slot in 0..size {
            let is_taken = self.cluster[namespace].pods.values().any(|pod| {
                (pod.app, pod.slot) == (index, slot) && (reuses_names || !(pod.terminating || pod.released))
            });
            if !is_taken && self.dice.bool() {
                self.create_pod(namespace, index, slot, set);
            }
        }
        let surplus = self.cluster[namespace].active_pods(index).filter(|pod| pod.slot >= size);
        for pod in Vec::from_iter(surplus.cloned()) {
            self.delete_as_controller(&pod);
        }
    }

    /// A controller that is refused backs off, so it asks only now and then.
    pub fn delete_as_controller(&mut self, pod: &Pod) {
        let app = &self.cluster[pod.namespace].apps[pod.app];
        let (caller, odds) = (app.shape.controller(), if app.size == 0 { 20 } else { 4 });
        if self.one_in(odds) {
            self.ask(pod.namespace, &pod.name, Action::Delete, caller);
        }
    }

    pub fn create_pod(&mut self, namespace: usize, app: usize, slot: usize, set: Set) {
        let (uid, shape) = (self.next_serial(), self.cluster[namespace].apps[app].shape);
        let suffix =
            if shape.reuses_names() { slot as u64 } else { self.dice.u64(10..100) * 10_000_000 + uid };
        let name = format!("app{app}-{suffix}");
        let has_primary = self.cluster[namespace].active_pods(app).any(|pod| pod.is_primary);
        let pod = Pod {
            namespace,
            name: name.clone(),
            uid,
            app,
            slot,
            revision: set.revision,
            is_broken: set.is_broken,
            is_primary: !has_primary && shape != Shape::Bare,
            generation: 1,
            created: self.now,
            labelled_at: self.now,
            ..Pod::default()
        };
        self.cluster[namespace].pods.insert(name.clone(), pod);
        self.store_pod(namespace, &name);
        self.attend_to(namespace, &name);
    }

    /// A pod that has lost its labels is let go by its owner, and then cleared away.
    fn release_stray(&mut self, namespace: usize) {
        let stray = self.cluster[namespace].pods.values().find(|pod| pod.relabelled && !pod.terminating);
        let Some(mut pod) = stray.cloned() else { return };
        if self.dice.bool() {
            return;
        }
        if self.cluster[namespace].rules_over(&pod).any(|rules| rules.choice == Choice::Target(pod.app)) {
            self.oracles[namespace].lost(&pod, self.now);
        }
        (pod.terminating, pod.released) = (pod.released, true);
        let name = pod.name.clone();
        self.cluster[namespace].pods.insert(name.clone(), pod);
        self.store_pod(namespace, &name);
        self.finish_terminating(namespace, &name);
    }

    fn count_pdb(&mut self, namespace: usize, index: usize) {
        let app = &self.cluster[namespace].apps[index];
        let Some(pdb) = app.pdb else { return };
        let counted = Pdb { expected: app.size, healthy: self.cluster[namespace].healthy_pods(index), ..pdb };
        if counted != pdb {
            self.cluster[namespace].apps[index].pdb = Some(counted);
            self.store_pdb(namespace, index);
        }
    }
}
