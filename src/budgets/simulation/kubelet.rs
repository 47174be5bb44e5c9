//! The scheduler and the kubelet. The kubelet works on one snapshot of a pod's spec at a time, and a
//! container that it is stopping stays running and ready in the status.

use std::ops::Range;

use super::{
    model::{Container, Pod, SECOND, Time},
    sabotage::Sabotage,
    world::World,
};

impl World {
    /// Runs `change` after a delay, if the pod is still there, and stores the pod if it says so.
    fn later_in_pod(
        &mut self,
        namespace: usize,
        name: &str,
        delay: Range<Time>,
        change: impl FnOnce(&mut Self, &mut Pod) -> bool + 'static,
    ) {
        let Some(uid) = self.cluster[namespace].pods.get(name).map(|pod| pod.uid) else { return };
        let (name, era) = (name.to_owned(), self.era);
        self.after(delay, move |world| {
            let pod =
                world.cluster[namespace].pods.get(&name).filter(|pod| pod.uid == uid && world.era == era);
            let Some(mut pod) = pod.filter(|pod| !pod.terminating).cloned() else { return };
            let is_stored = change(world, &mut pod);
            world.cluster[namespace].pods.insert(name.clone(), pod);
            if is_stored {
                world.store_pod(namespace, &name);
            } else {
                world.observe(namespace);
            }
        });
    }

    /// Takes up a pod in whatever state it is, as when it is new or the cluster has been restored.
    pub fn attend_to(&mut self, namespace: usize, name: &str) {
        let Some(pod) = self.cluster[namespace].pods.get(name) else { return };
        let held = self.starts_held_until.saturating_sub(self.now);
        match pod.container {
            _ if pod.terminating => self.finish_terminating(namespace, name),
            Container::Absent => self.later_in_pod(namespace, name, held + 10..held + 200, |world, pod| {
                if world.setup.is_of_upgrades() && world.drain_of(pod.zone()).is_some() {
                    let (namespace, name) = (pod.namespace, pod.name.clone());
                    world.after(200..SECOND, move |world| world.attend_to(namespace, &name));
                    return false;
                }
                (pod.scheduled, pod.status.run) = (true, Some(0));
                world.begin_start(pod);
                true
            }),
            Container::Starting { .. } => self.end_start(namespace, name, 200..2 * SECOND),
            Container::Running { .. } => {
                self.turn_ready(namespace, name, 100..SECOND);
                self.sync(namespace, name);
            }
        }
    }

    /// The kubelet looks at the spec, unless it is busy with an earlier one.
    pub fn sync(&mut self, namespace: usize, name: &str) {
        let delay = if self.one_in(12) { SECOND..15 * SECOND } else { 5..300 };
        self.later_in_pod(namespace, name, delay, |world, pod| {
            let Container::Running { image } = pod.container else {
                let misreports = world.sabotage == Some(Sabotage::KubeletClaimsNewestSpec);
                if misreports {
                    pod.status.observed_generation = pod.generation;
                }
                return misreports;
            };
            let reported = pod.status.observed_generation;
            pod.status.observed_generation = pod.generation;
            if image != pod.image {
                world.begin_start(pod);
                // Statuses that follow each other closely can be written as one.
                if world.one_in(50) {
                    pod.status.observed_generation = reported;
                }
            }
            pod.status.observed_generation != reported
        });
    }

    fn begin_start(&mut self, pod: &mut Pod) {
        let has_pre_stop = pod.container != Container::Absent && self.one_in(6);
        pod.container = Container::Starting { image: pod.image, generation: pod.generation };
        pod.status.observed_generation = pod.generation;
        self.end_start(
            pod.namespace,
            &pod.name,
            if has_pre_stop { 10 * SECOND..25 * SECOND } else { 100..700 },
        );
    }

    fn end_start(&mut self, namespace: usize, name: &str, delay: Range<Time>) {
        self.later_in_pod(namespace, name, delay, |world, pod| {
            let Container::Starting { image, generation } = pod.container else { return false };
            pod.container = Container::Running { image };
            pod.status.run = pod.status.run.map(|run| run + 1);
            (pod.status.ready, pod.status.ready_since) = (!pod.is_broken && world.dice.bool(), world.now);
            let misreports = world.sabotage == Some(Sabotage::KubeletClaimsNewestSpec);
            pod.status.observed_generation = if misreports { pod.generation } else { generation };
            let longest = if world.one_in(8) { 4 * SECOND } else { 300 };
            world.turn_ready(pod.namespace, &pod.name, 20..longest);
            // The new run may first be reported by the next sync, which is about to stop it.
            if image != pod.image && world.dice.bool() {
                world.begin_start(pod);
            } else {
                world.sync(pod.namespace, &pod.name);
            }
            true
        });
    }

    pub fn turn_ready(&mut self, namespace: usize, name: &str, delay: Range<Time>) {
        self.later_in_pod(namespace, name, delay, |world, pod| {
            let turns =
                !pod.status.ready && !pod.is_broken && matches!(pod.container, Container::Running { .. });
            if turns {
                (pod.status.ready, pod.status.ready_since) = (true, world.now);
            }
            turns
        });
    }

    pub fn finish_terminating(&mut self, namespace: usize, name: &str) {
        let (name, era) = (name.to_owned(), self.era);
        self.after(5..300, move |world| {
            if world.era == era && world.cluster[namespace].pods.get(&name).is_some_and(|pod| pod.terminating)
            {
                world.cluster[namespace].pods.remove(&name);
                world.store_pod(namespace, &name);
            }
        });
    }
}
