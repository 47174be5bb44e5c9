//! Which workloads have had an available pod lately. `kubectl delete all` takes the pods first, so the pods that there
//! are do not tell.

use std::{collections::BTreeMap, time::Duration};

use crate::budgets::{api::Owner, count::namespace::Namespace};

pub const LATELY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Served {
    /// By the UID of a pod's direct owner and of its workload, when one of their pods last ceased to be available.
    until: BTreeMap<Box<str>, Duration>,
    next_clearing: Duration,
}

impl Served {
    pub fn note(&mut self, namespace: &Namespace, owner: &Owner, now: Duration) {
        if now >= self.next_clearing {
            self.until.retain(|_, until| now < *until + LATELY);
            self.next_clearing = now + LATELY;
        }
        let workload = namespace.index().owners.chain(Some(owner)).workload().map(|(workload, _)| workload);
        for owner in [owner].into_iter().chain(workload) {
            self.until.insert(owner.uid.clone(), now);
        }
    }

    pub fn has_lately(&self, owner: &Owner, now: Duration) -> bool {
        self.until.get(&owner.uid).is_some_and(|until| now < *until + LATELY)
    }
}
