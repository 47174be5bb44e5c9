//! People and autoscalers who cordon a node, evict its pods until they are gone, and perhaps give up.

use super::{
    model::{Action, Caller, Drain, Pod, SECOND, Time, ZONES},
    world::World,
};

impl World {
    pub fn drain_of(&self, zone: usize) -> Option<Drain> {
        self.drains.iter().rev().find(|drain| drain.zone == zone && drain.until == Time::MAX).copied()
    }

    pub fn pods_in(&self, zone: usize) -> Vec<Pod> {
        let pods = self.cluster.namespaces.iter().flat_map(|namespace| namespace.pods.values());
        pods.filter(|pod| pod.zone() == zone).cloned().collect()
    }

    /// Whether the pod is still there, and not on its way out.
    pub fn is_still_active(&self, pod: &Pod) -> bool {
        let current = self.cluster[pod.namespace].pods.get(&pod.name);
        current.is_some_and(|current| current.uid == pod.uid && !current.terminating)
    }

    pub fn cordon(&mut self, zone: usize, removes_node: bool) {
        self.drains.push(Drain { zone, from: self.now, until: Time::MAX, removes_node });
        self.store_node(zone);
    }

    pub fn drain(&mut self) {
        let (zone, length) = (self.dice.usize(..ZONES), self.dice.u64(SECOND..55 * SECOND));
        if self.now >= self.quiet_until {
            let by_autoscaler = self.one_in(4);
            self.drain_for(zone, length, by_autoscaler);
        }
    }

    /// An autoscaler deletes the pods that are left just before the end.
    pub fn drain_for(&mut self, zone: usize, length: Time, by_autoscaler: bool) {
        if self.drain_of(zone).is_some() {
            return;
        }
        let (began, number) = (self.now, self.drains.len());
        self.cordon(zone, by_autoscaler);
        let caller = if by_autoscaler { Caller::Autoscaler } else { Caller::Person };
        // Some callers go away, and leave the node cordoned.
        let patience = if self.one_in(4) { SECOND } else { length };
        let mut attempts = Vec::new();
        for time in (began + 20..began + patience).step_by(5 * SECOND as usize) {
            attempts.push((time, Action::Evict));
        }
        if by_autoscaler {
            attempts.push((began + length - 500, Action::Delete));
        }
        for pod in self.pods_in(zone) {
            for (time, action) in attempts.clone() {
                let pod = pod.clone();
                self.at(time, move |world| {
                    if world.is_still_active(&pod) {
                        world.ask(pod.namespace, &pod.name, action, caller);
                    }
                });
            }
        }
        self.at(began + length, move |world| {
            world.drains[number].until = world.now;
            world.store_node(zone);
        });
    }
}
