//! People who cordon a node, evict its pods until they are gone, and perhaps give up.

use super::{
    model::{Action, Cordon, SECOND, Time, ZONES},
    wire,
    world::World,
};
use crate::{budgets::replica::io::Object, runtime::discovery::NODES};

impl World {
    fn cordoned(&self, zone: usize) -> Option<Time> {
        self.oracle
            .cordons
            .iter()
            .find(|cordon| cordon.zone == zone && cordon.until == Time::MAX)
            .map(|cordon| cordon.from)
    }

    pub fn node_object(&self, zone: usize) -> Object {
        Object::Node(wire::node(zone, self.cordoned(zone)))
    }

    pub fn drain(&mut self) {
        let zone = self.dice.usize(..ZONES);
        let length = self.dice.u64(SECOND..55 * SECOND);
        if self.now >= self.quiet_until {
            self.drain_for(zone, length);
        }
    }

    /// In a quiet spell no pod starts, so only deadlines move the drains.
    pub fn drain_without_replacements(&mut self) {
        (self.quiet_until, self.starts_held_until) = (self.now + 115 * SECOND, self.now + 115 * SECOND);
        self.at(self.now + 55 * SECOND, |world| {
            (0..ZONES).for_each(|zone| world.drain_for(zone, 55 * SECOND))
        });
    }

    fn drain_for(&mut self, zone: usize, length: Time) {
        if self.cordoned(zone).is_some() {
            return;
        }
        let (began, number) = (self.now, self.oracle.cordons.len());
        self.oracle.cordons.push(Cordon { zone, from: began, until: Time::MAX });
        self.store_node(zone);
        let pods = Vec::from_iter(
            self.cluster
                .pods
                .values()
                .filter(|pod| pod.zone() == zone)
                .map(|pod| (pod.name.clone(), pod.uid)),
        );
        // Some callers go away, and leave the node cordoned.
        let patience = if self.one_in(4) { SECOND } else { length };
        for time in (began + 20..began + patience).step_by(5 * SECOND as usize) {
            for (name, uid) in pods.clone() {
                self.at(time, move |world| {
                    let peer = world.dice.usize(..world.peers.len());
                    if world.cluster.pods.get(&name).is_some_and(|pod| pod.uid == uid) {
                        world.ask(peer, &name, Action::Evict, None);
                    }
                });
            }
        }
        self.at(began + length, move |world| {
            world.oracle.cordons[number].until = world.now;
            world.store_node(zone);
        });
    }

    fn store_node(&mut self, zone: usize) {
        self.cluster.revision += 1;
        self.publish(NODES, &format!("node{zone}"), Some(self.node_object(zone)));
    }

    /// What a surge or a wait has left behind, once all is calm.
    pub fn leftover(&self) -> Option<String> {
        let active =
            |app| self.cluster.pods.values().filter(move |pod| pod.app == app && !pod.terminating).count();
        let surplus = self
            .cluster
            .apps
            .iter()
            .enumerate()
            .find(|(index, app)| self.totals.surges > 0 && active(*index) != app.size);
        let is_waiting = |pod: &&super::model::Pod| {
            pod.pending.as_ref().is_some_and(|pending| pending.contains(r#""status":"True""#))
        };
        let waiting = self.cluster.pods.values().filter(is_waiting).find(|pod| self.has_room_for(pod));
        (self.cluster.pods.values().find(|pod| pod.detached).map(|pod| format!("{} is detached", pod.name)))
            .or(waiting.map(|pod| format!("{} waits though there is room", pod.name)))
            .or(surplus
                .map(|(index, app)| format!("app{index} has {} pods, and wants {}", active(index), app.size)))
    }
}
