//! People and autoscalers who cordon a node, evict its pods until they are gone, and perhaps give up.

use super::{
    model::{Action, Caller, Drain, Drainer, Pod, SECOND, Time, ZONES},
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

    pub fn begin_drain(&mut self, drain: Drain) {
        self.drains.push(drain);
        self.store_node(drain.zone);
    }

    pub fn end_drain(&mut self, zone: usize) {
        if let Some(drain) = self.drains.iter_mut().rfind(|drain| drain.zone == zone) {
            drain.until = self.now;
        }
        self.store_node(zone);
    }

    /// Evicts a pod as the drainer of its node would, if it is still there.
    pub fn ask_as(&mut self, drainer: Drainer, pod: &Pod, action: Action) {
        let is_marked = || {
            let current = &self.cluster[pod.namespace].pods[&pod.name];
            current.is_marked || !current.marks.is_empty()
        };
        if !self.is_still_active(pod)
            || (drainer == Drainer::Karpenter && action == Action::Evict && is_marked())
        {
            return;
        }
        let caller = match drainer {
            Drainer::Person if action == Action::Delete && self.setup.features.policies => {
                Caller::Administrator
            }
            Drainer::Person => Caller::Person,
            Drainer::ClusterAutoscaler | Drainer::Karpenter => Caller::Autoscaler,
        };
        self.ask(pod.namespace, &pod.name, action, caller);
    }

    pub fn drain(&mut self) {
        let (zone, length) = (self.dice.usize(..ZONES), self.dice.u64(SECOND..55 * SECOND));
        if self.now >= self.quiet_until {
            let drainer = match self.dice.u8(..6) {
                0 => Drainer::ClusterAutoscaler,
                1 => Drainer::Karpenter,
                _ => Drainer::Person,
            };
            let deadline = self.one_in(5).then(|| [10, 30][self.dice.usize(..2)] * SECOND);
            self.drain_for(Drain { deadline, ..Drain::new(zone, self.now, drainer) }, length);
        }
    }

    /// Just before the end, the drainer may delete the pods that are left.
    pub fn drain_for(&mut self, drain: Drain, length: Time) {
        let (zone, began) = (drain.zone, self.now);
        if self.drain_of(zone).is_some() {
            return;
        }
        self.begin_drain(drain);
        // Some callers go away, and leave the node cordoned.
        let patience = if self.one_in(4) { SECOND } else { length };
        let mut attempts = Vec::new();
        for time in (began + 20..began + patience).step_by(5 * SECOND as usize) {
            attempts.push((time, Action::Evict));
        }
        if self.one_in(if drain.is_by_autoscaler() { 2 } else { 4 }) {
            attempts.push((began + length - 500, Action::Delete));
        }
        for pod in self.pods_in(zone) {
            for (time, action) in attempts.clone() {
                let pod = pod.clone();
                self.at(time, move |world| world.ask_as(drain.drainer, &pod, action));
            }
        }
        self.at(began + length, move |world| world.end_drain(zone));
    }
}
