//! Carries out what each replica's remedies ask for, as its driver and the API server would.

use serde_json::{Value, json};

use super::{
    model::{Action, SECOND, Time},
    world::World,
};
use crate::budgets::{
    api::surge::{SURGE_STATE, SurgePatch, TEMPLATE_HASH},
    remedies::{Outcome, Remedy},
};

impl World {
    pub fn schedule_remedies(&mut self, peer: usize) {
        let Some(due) = self.peers[peer].remedies.due() else { return };
        let time = (self.peers[peer].started + due.as_nanos().div_ceil(1_000_000) as Time).max(self.now + 1);
        if self.peers[peer].remedies_at.is_none_or(|set| time < set) {
            self.peers[peer].remedies_at = Some(time);
            self.later_in_peer(peer, time - self.now..time - self.now + 1, move |world| {
                if world.peers[peer].remedies_at.take_if(|set| *set == time).is_some()
                    && world.peers[peer].frozen.is_none()
                {
                    world.run_remedies(peer);
                }
            });
        }
    }

    fn run_remedies(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let now = peer.now(self.now);
        let Some((namespace, batch)) = peer.remedies.next(&mut peer.replica, now) else {
            return self.schedule_remedies(index);
        };
        let latency = if self.now < peer.slow_until { 1..3 * SECOND } else { 1..10 };
        let era = self.era;
        self.later_in_peer(index, latency.clone(), move |world| {
            let outcomes = Vec::from_iter(batch.into_iter().map(|remedy| {
                // A write that fails may have been carried out all the same.
                let fails =
                    world.era != era || (world.now < world.peers[index].failing_until && world.dice.bool());
                let outcome =
                    (world.era == era && (!fails || world.dice.bool())).then(|| world.apply(&remedy));
                (remedy, outcome.filter(|_| !fails).unwrap_or(Outcome::Failed))
            }));
            world.later_in_peer(index, latency, move |world| {
                let now = world.peers[index].now(world.now);
                world.peers[index].remedies.done(&namespace, &outcomes, now);
                world.schedule_remedies(index);
            });
        });
    }

    fn apply(&mut self, remedy: &Remedy) -> Outcome {
        self.trace(|_| format!("{remedy:?}"));
        let (name, uid) = (&*remedy.object().name.name, &*remedy.object().uid);
        let Some(pod) = self.cluster.pods.get_mut(name).filter(|pod| pod.uid.to_string() == uid) else {
            return Outcome::Declined;
        };
        let patch = match remedy {
            Remedy::Mark { condition, .. } => {
                pod.pending = Some(json!(condition).to_string().into());
                Value::Null
            }
            Remedy::Detach { version, deployment, state, .. } => {
                json!(SurgePatch::detach(*version, deployment, state))
            }
            Remedy::Reattach { patch, .. } => json!(patch),
            Remedy::Rehearse(..) => unreachable!("no run has both gates and remedies"),
            Remedy::FinishSurge(_) | Remedy::Unblock(_) => {
                let peer = self.dice.usize(..self.peers.len());
                self.ask(peer, name, Action::Evict, None);
                return Outcome::Done(0);
            }
        };
        if let Some(metadata) = patch.get("metadata") {
            if metadata["resourceVersion"] != pod.version.to_string().as_str() {
                return Outcome::Declined;
            }
            pod.detached = metadata["labels"][TEMPLATE_HASH].is_null();
            pod.surge_state = Some(metadata["annotations"][SURGE_STATE].to_string().into());
            self.totals.surges += u64::from(pod.detached);
        }
        self.store_pod(name);
        Outcome::Done(self.cluster.revision)
    }
}
