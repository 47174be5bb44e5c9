//! The machine that stops a slip from removing a running application: the delete of a workload, of its Service, its
//! claims, its namespace or its owner's CRD, and a scale to zero.
//!
//! [`rules`] decides, as a pure function. What it would refuse on is confirmed by live reads first, since people annotate
//! an object and delete it in one breath. Nothing is written, and whatever goes wrong lets the request pass.

pub mod io;
mod kept;
mod kruise;
mod loss;
mod rules;
mod served;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use self::loss::Loss;
use self::{
    io::{Effect, Input, Ruling, Slip},
    kept::World,
    rules::Reads,
    served::Served,
};
use super::{
    count::view::Now,
    policies::Policy,
    replica::{Replica, calls::Calls, io::RequestId},
};

pub struct Keeper {
    /// The namespaces in which nothing is kept.
    skipped: BTreeSet<String>,
    served: Served,
    /// The requests that wait for a read.
    reviews: BTreeMap<RequestId, (Slip, Reads)>,
    calls: Calls<RequestId>,
}

impl Keeper {
    pub fn new(skipped: BTreeSet<String>) -> Self {
        Self { skipped, served: Served::default(), reviews: BTreeMap::new(), calls: Calls::default() }
    }

    pub fn step(&mut self, input: Input, replica: &Replica, policies: &[Policy], now: Now) -> Option<Effect> {
        let (id, slip, reads) = match input {
            Input::Review(id, slip) => (id, *slip, Reads::default()),
            Input::Reply(call, reply) => {
                let id = self.calls.end(call)?;
                let (slip, mut reads) = self.reviews.remove(&id)?;
                if let Err(cause) = reads.add(reply) {
                    return Some(Effect::Answer(id, Ruling::Unchecked(cause)));
                }
                (id, slip, reads)
            }
            Input::Abandoned(id) => {
                self.reviews.remove(&id);
                return None;
            }
            Input::Unserved(namespace, owner) => {
                if policies.iter().any(Policy::keeps) {
                    self.served.note(replica.namespaces().get(&namespace)?, &owner, now.steady);
                }
                return None;
            }
        };
        let world = World {
            namespaces: replica.namespaces(),
            skipped: &self.skipped,
            policies,
            served: &self.served,
            now,
        };
        match rules::judge(&slip, &world, &reads) {
            Ok(loss) => {
                Some(Effect::Answer(id, loss.map_or(Ruling::Passes, |loss| Ruling::Loses(Box::new(loss)))))
            }
            Err(read) => {
                self.reviews.insert(id, (slip, reads));
                Some(Effect::Call(self.calls.begin(id), read))
            }
        }
    }
}
