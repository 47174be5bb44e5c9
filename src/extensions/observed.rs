//! The garden at one instant, as far as it bears on one Seed: the input of every rule.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    domains::DomainSecret,
    fault::Fault,
    objects::{Backup, Deployment, Registration, Seed, Shoot},
};

/// The lists may hold more than the Seed's own objects; the rules pick theirs.
#[derive(Debug)]
pub struct Observed {
    pub seed: Arc<Seed>,
    pub shoots: Vec<Arc<Shoot>>,
    pub entries: Vec<Arc<Backup>>,
    /// All of them, since an entry's bucket can be on any Seed.
    pub buckets: BTreeMap<String, Arc<Backup>>,
    pub registrations: BTreeMap<String, Arc<Registration>>,
    pub deployments: BTreeMap<String, Arc<Deployment>>,
    /// By kind and name, the `resourceVersion` of each Secret and ConfigMap that a deployment lists.
    pub resources: BTreeMap<(String, String), String>,
    /// Those in the Seed's namespace.
    pub domain_secrets: Vec<Arc<DomainSecret>>,
    /// Objects so malformed that they could belong to any Seed.
    pub unplaced: Vec<Fault>,
}
