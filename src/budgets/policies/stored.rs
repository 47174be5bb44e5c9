//! The BudgetPolicies as their watch shows them, and whether that can be believed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::Policy;
use crate::budgets::{
    api::policy::{BudgetPolicy, PolicyStatus},
    count::view::Now,
    index::pdb::PDBS,
    replica::{Replica, io::Event},
};
use crate::runtime::discovery::NAMESPACES;

#[derive(Clone)]
pub struct StoredPolicy {
    pub(super) policy: Policy,
    /// The object's `resourceVersion`. `None` if the object cannot be read.
    pub(super) version: Option<String>,
    pub(super) status: Option<PolicyStatus>,
}

impl StoredPolicy {
    pub fn new(object: BudgetPolicy) -> Self {
        let policy = Policy::new(&object);
        Self { policy, version: Some(object.metadata.resource_version), status: object.status }
    }

    /// A policy that cannot be read is an invalid one, whose budgets stay as they are.
    pub fn malformed(name: String, uid: String, cause: String) -> Self {
        let policy = Policy { name, uid, generation: 0, deleting: false, rules: Err(cause) };
        Self { policy, version: None, status: None }
    }
}

pub struct Stored {
    stale_after: Duration,
    by_name: BTreeMap<String, StoredPolicy>,
    /// The same policies. It is replaced whenever one of them asks for something else, so plans that
    /// were made under the same list can be told by its address.
    policies: Arc<[Policy]>,
    /// The names that the list under way has brought so far. `None` between lists.
    listing: Option<BTreeSet<String>>,
    proven: Option<Duration>,
}

pub enum Change {
    /// Some policy asks for something else now.
    Rules,
    /// Only the status of this policy may have changed.
    Status(String),
}

impl Stored {
    pub fn new(stale_after: Duration) -> Self {
        let listing = Some(BTreeSet::new());
        Self { stale_after, by_name: BTreeMap::new(), policies: Arc::default(), listing, proven: None }
    }

    pub fn policies(&self) -> &Arc<[Policy]> {
        &self.policies
    }

    /// Whether any policy has `keepAfter`. `None` during a list.
    pub fn any_keeps(&self) -> Option<bool> {
        self.listing.is_none().then(|| self.policies.iter().any(Policy::keeps))
    }

    pub fn statuses(&self) -> impl Iterator<Item = (&String, &PolicyStatus)> {
        self.by_name.iter().filter_map(|(name, stored)| Some((name, stored.status.as_ref()?)))
    }

    pub fn get(&self, name: &str) -> Option<&StoredPolicy> {
        self.by_name.get(name)
    }

    /// Whether nothing can be missing from the policies or from the replica's cache. During a list, or
    /// while a watch is cut off, something may seem gone that is not.
    pub fn can_plan(&self, replica: &Replica, now: Now) -> bool {
        let view = replica.view("", now);
        let is_proven =
            self.proven.is_some_and(|proven| now.steady.saturating_sub(proven) <= self.stale_after);
        let knows_policies = self.listing.is_none() && is_proven;
        let knows_cluster =
            view.listing.is_none() && !view.stale && replica.is_listed(PDBS) && replica.is_listed(NAMESPACES);
        knows_policies && knows_cluster
    }

    pub fn on_watch(&mut self, event: Event<Box<StoredPolicy>>) -> Option<Change> {
        match event {
            Event::Listing => self.listing = Some(BTreeSet::new()),
            Event::Proven(as_of) => self.proven = Some(as_of),
            Event::Set(key, _, policy) => return Some(self.set(key.name, policy.map(|policy| *policy))),
            Event::Listed(_) => {
                let named = self.listing.take()?;
                return self.end_list(&named);
            }
            Event::Absent => {
                self.listing = None;
                return self.end_list(&BTreeSet::new());
            }
        }
        None
    }

    fn set(&mut self, name: String, new: Option<StoredPolicy>) -> Change {
        if let Some(named) = &mut self.listing {
            named.insert(name.clone());
        }
        let stamp = |stored: &StoredPolicy| {
            let Policy { uid, generation, deleting, .. } = &stored.policy;
            (uid.clone(), *generation, *deleting)
        };
        let is_edited = self.by_name.get(&name).map(stamp) != new.as_ref().map(stamp);
        match new {
            Some(new) => self.by_name.insert(name.clone(), new),
            None => self.by_name.remove(&name),
        };
        if is_edited { self.replace_policies() } else { Change::Status(name) }
    }

    /// After a restore from a backup, an old generation can have a new meaning. So every list counts
    /// as an edit, unless there neither was nor is any policy.
    fn end_list(&mut self, named: &BTreeSet<String>) -> Option<Change> {
        if self.by_name.is_empty() {
            return None;
        }
        self.by_name.retain(|name, _| named.contains(name));
        Some(self.replace_policies())
    }

    fn replace_policies(&mut self) -> Change {
        self.policies = self.by_name.values().map(|stored| stored.policy.clone()).collect();
        Change::Rules
    }
}
