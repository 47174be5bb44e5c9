//! The Deployment and ReplicaSet controllers.
//!
//! Like the real ones they go by what the sets want, and expect each delete to succeed. So surge pods pile
//! up while deletes are refused, and a rollout past a broken revision can wedge.

use super::{
    model::{Namespace, Pod, Set},
    world::World,
};

/// The active pods that a set counts as its own.
fn pods_of(namespace: &Namespace, app: usize, revision: u32) -> impl Iterator<Item = &Pod> {
    namespace.active_pods(app).filter(move |pod| pod.revision == revision && !pod.released && !pod.detached)
}

/// The sets of a Deployment after one pass of its controller.
fn next_sets(namespace: &Namespace, index: usize) -> Vec<Set> {
    let app = &namespace.apps[index];
    let ready = |set: &Set| pods_of(namespace, index, set.revision).filter(|pod| pod.status.ready).count();
    let mut sets = app.sets.clone();
    let wanted: usize = sets.iter().map(|set| set.size).sum();
    let all_ready: usize = sets.iter().map(ready).sum();
    let (newest, old) = sets.split_last_mut().unwrap();
    if app.size == 0 {
        for set in &mut sets {
            set.size = 0;
        }
        return sets;
    }
    let new_size = app.size.min(newest.size + (app.size + app.max_surge).saturating_sub(wanted));
    if new_size != newest.size {
        newest.size = new_size;
        return sets;
    }

    let least = app.size.saturating_sub(app.max_unavailable);
    let mut may_go = wanted.saturating_sub(least + newest.size.saturating_sub(ready(newest)));
    // First go the old pods that are not Ready. A set with more Ready pods than it wants ends the pass.
    for set in old.iter_mut().filter(|set| set.size > 0) {
        let Some(unready) = set.size.checked_sub(ready(set)) else { return app.sets.clone() };
        set.size -= unready.min(may_go);
        may_go -= unready.min(may_go);
    }
    let mut spare = all_ready.saturating_sub(least).min(may_go);
    for set in old {
        let fewer = spare.min(set.size);
        set.size -= fewer;
        spare -= fewer;
    }
    sets
}

impl World {
    /// Gives a Deployment a new template.
    pub fn roll(&mut self, namespace: usize, app: usize, is_broken: bool) {
        let sets = &mut self.cluster[namespace].apps[app].sets;
        let revision = sets.last().unwrap().revision + 1;
        sets.push(Set { revision, size: 0, is_broken });
        self.totals.rollouts += 1;
        self.store_set(namespace, app, revision);
    }

    pub fn run_deployment(&mut self, namespace: usize, app: usize) {
        let sets = next_sets(&self.cluster[namespace], app);
        let before = std::mem::replace(&mut self.cluster[namespace].apps[app].sets, sets.clone());
        let newest = sets.last().unwrap().revision;
        for (set, before) in sets.into_iter().zip(before) {
            let has_pods = self.cluster[namespace]
                .pods
                .values()
                .any(|pod| (pod.app, pod.revision) == (app, set.revision));
            if set != before {
                self.store_set(namespace, app, set.revision);
            } else if set.revision != newest && set.size == 0 && !has_pods {
                self.cluster[namespace].apps[app].sets.retain(|other| *other != set);
                self.store_set(namespace, app, set.revision);
            }
            self.run_replica_set(namespace, app, set);
        }
    }

    fn run_replica_set(&mut self, namespace: usize, app: usize, set: Set) {
        let count = pods_of(&self.cluster[namespace], app, set.revision).count();
        for _ in count..set.size {
            let is_free = |slot: &usize| {
                pods_of(&self.cluster[namespace], app, set.revision).all(|pod| pod.slot != *slot)
            };
            let slot = (0..).find(is_free).unwrap();
            if self.dice.bool() {
                self.create_pod(namespace, app, slot, set);
            }
        }
        if count > set.size {
            // It keeps the pods that are Ready, and of those the oldest.
            let mut pods = Vec::from_iter(pods_of(&self.cluster[namespace], app, set.revision).cloned());
            pods.sort_by_key(|pod| (!pod.status.ready, pod.uid));
            for pod in &pods[set.size..] {
                self.delete_as_controller(pod);
            }
        }
    }
}
