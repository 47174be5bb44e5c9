//! Carries out what each replica's remedies ask for, as its driver and the API server would.

use serde_json::{Value, json};

use super::{
    model::{Action, SECOND},
    world::World,
};
use crate::budgets::{
    api::surge::{SURGE_STATE, TEMPLATE_HASH},
    machines::{self, Input},
    remedies::io::{Call, CallError, ErrorKind, Reply},
};

fn error(kind: ErrorKind) -> CallError {
    CallError { kind, message: "a fault".into() }
}

impl World {
    pub fn call_for_remedy(&mut self, index: usize, id: u64, call: Call) {
        let latency = if self.now < self.peers[index].slow_until { 1..3 * SECOND } else { 1..10 };
        let era = self.era;
        self.later_in_peer(index, latency.clone(), move |world| {
            // A write that fails may have been carried out all the same.
            let fails =
                world.era != era || (world.now < world.peers[index].failing_until && world.dice.bool());
            let reply = match &call {
                _ if !world.has_remedies => Reply::Written(Err(error(ErrorKind::Forbidden))),
                Call::ReadSurroundings(_) => Reply::Surroundings(Ok(Box::default())),
                _ => {
                    let result =
                        (world.era == era && (!fails || world.dice.bool())).then(|| world.apply(&call));
                    Reply::Written(result.filter(|_| !fails).unwrap_or(Err(error(ErrorKind::Failed))))
                }
            };
            world.later_in_peer(index, latency, move |world| {
                world.feed(index, Input::Reply(id, machines::Reply::Remedy(reply)))
            });
        });
    }

    fn apply(&mut self, call: &Call) -> Result<u64, CallError> {
        self.trace(|_| format!("{call:?}"));
        let (Call::Mark { pod: object, .. } | Call::Patch { pod: object, .. } | Call::Evict(object)) = call
        else {
            return Err(error(ErrorKind::Declined));
        };
        let (name, uid) = (&*object.name.name, &*object.uid);
        let Some(pod) = self.cluster.pods.get_mut(name).filter(|pod| pod.uid.to_string() == uid) else {
            return Err(error(ErrorKind::Declined));
        };
        let patch = match call {
            Call::Mark { condition, .. } => {
                pod.pending = Some(json!(condition).to_string().into());
                Value::Null
            }
            Call::Patch { patch, .. } => json!(patch),
            _ => {
                let peer = self.dice.usize(..self.peers.len());
                self.ask(peer, name, Action::Evict, None);
                return Ok(0);
            }
        };
        if let Some(metadata) = patch.get("metadata") {
            if metadata["resourceVersion"] != pod.version.to_string().as_str() {
                return Err(error(ErrorKind::Declined));
            }
            pod.detached = metadata["labels"][TEMPLATE_HASH].is_null();
            pod.surge_state = Some(metadata["annotations"][SURGE_STATE].to_string().into());
            self.totals.surges += u64::from(pod.detached);
        }
        self.store_pod(name);
        Ok(self.cluster.revision)
    }
}
