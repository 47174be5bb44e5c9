//! Finds the budgets that a pod or an owner may concern, without a look at the others.
//!
//! A budget is filed under *search keys*: a label that all its pods have, the name and the kind of its
//! target, and the owners that its size depends on. A search may find too many, and never too few.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    budgets::{
        api::{Owner, OwnerName, digest, settings::Target},
        index::{owners::Owners, pod::Pod},
    },
    runtime::selector::{PackedLabels, Selector},
};

/// The names of budgets.
pub type Names = BTreeSet<Arc<str>>;

#[derive(Clone, Debug, Default)]
pub struct Directory {
    by_target: Filing,
    by_size: Filing,
    /// The kinds that `targetRef`s name, each without a name.
    kinds: BTreeSet<OwnerName>,
}

/// A digest, since two keys that collide only make a search find one budget more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SearchKey(u32);

impl SearchKey {
    /// For a selector that requires no particular value.
    const ANY_LABELS: Self = Self(0);

    fn label((key, value): (&str, &str)) -> Self {
        Self(digest([key, value]))
    }

    fn owner(name: &OwnerName) -> Self {
        Self(digest([&*name.group, &*name.kind, &*name.name]))
    }
}

/// Budgets by search key, and the keys of each budget.
#[derive(Clone, Debug, Default)]
struct Filing {
    budgets: BTreeSet<(SearchKey, Arc<str>)>,
    keys: BTreeMap<Arc<str>, Box<[SearchKey]>>,
}

impl Filing {
    fn set(&mut self, budget: &Arc<str>, keys: Box<[SearchKey]>) {
        if self.keys.get(budget) == Some(&keys) {
            return;
        }
        for key in self.keys.remove(budget).unwrap_or_default() {
            self.budgets.remove(&(key, budget.clone()));
        }
        for key in &keys {
            self.budgets.insert((*key, budget.clone()));
        }
        if !keys.is_empty() {
            self.keys.insert(budget.clone(), keys);
        }
    }

    fn under(&self, key: SearchKey) -> impl Iterator<Item = Arc<str>> {
        let filed = self.budgets.range((key, Arc::default())..).take_while(move |(other, _)| *other == key);
        filed.map(|(_, budget)| budget.clone())
    }

    /// Many selectors share a label such as their release's, so each is filed under its least used one.
    fn keys_for(&self, selector: &Selector) -> Box<[SearchKey]> {
        let keys_of = |(key, values): (&str, &[String])| {
            Box::from_iter(values.iter().map(|value| SearchKey::label((key, value))))
        };
        let terms = selector.required().map(keys_of);
        let least_used = terms.min_by_key(|keys| keys.iter().flat_map(|key| self.under(*key)).count());
        least_used.unwrap_or(Box::new([SearchKey::ANY_LABELS]))
    }
}

impl Directory {
    pub fn set_target(&mut self, budget: &Arc<str>, target: Option<&Target>) {
        let keys = match target {
            None => Box::default(),
            Some(Target::Labels(selector)) => self.by_target.keys_for(selector),
            Some(Target::Workload(Owner { name, .. })) => {
                let kind = OwnerName { name: Arc::default(), ..name.clone() };
                let keys = [name, &kind].map(SearchKey::owner);
                self.kinds.insert(kind);
                keys.into()
            }
        };
        self.by_target.set(budget, keys);
        self.kinds.retain(|kind| self.by_target.under(SearchKey::owner(kind)).next().is_some());
    }

    pub fn set_consulted<'a>(&mut self, budget: &Arc<str>, owners: impl Iterator<Item = &'a Owner>) {
        self.by_size.set(budget, owners.map(|owner| SearchKey::owner(&owner.name)).collect());
    }

    pub fn remove(&mut self, budget: &Arc<str>) {
        self.set_target(budget, None);
        self.by_size.set(budget, Box::default());
    }

    /// The budgets that cover the pod, or may.
    pub fn of_pod(&self, pod: &Pod, owners: &Owners) -> Names {
        let mut names = Names::from_iter(self.selecting(&pod.labels));
        if self.kinds.is_empty() {
            return names;
        }
        let chain = owners.chain(pod.owner.as_deref());
        for (owner, _) in &chain.links {
            names.extend(self.targeting(&owner.name));
        }
        if let Some((last, _)) = chain.break_point() {
            names.extend(self.possibly_above(&last.name));
        }
        names
    }

    /// The budgets whose selector may match these labels.
    pub fn selecting(&self, labels: &PackedLabels) -> impl Iterator<Item = Arc<str>> {
        let keys = labels.iter().map(SearchKey::label).chain([SearchKey::ANY_LABELS]);
        keys.flat_map(|key| self.by_target.under(key))
    }

    /// The budgets whose `targetRef` is of a kind that could stand above this owner.
    pub fn possibly_above(&self, owner: &OwnerName) -> impl Iterator<Item = Arc<str>> {
        self.kinds.iter().filter(|kind| kind.can_be_above(owner)).flat_map(|kind| self.targeting(kind))
    }

    /// The budgets whose `targetRef` has this name.
    pub fn targeting(&self, name: &OwnerName) -> impl Iterator<Item = Arc<str>> + use<'_> {
        self.by_target.under(SearchKey::owner(name))
    }

    /// The budgets whose size depends on an owner of that name.
    pub fn consulting(&self, name: &OwnerName) -> impl Iterator<Item = Arc<str>> + use<'_> {
        self.by_size.under(SearchKey::owner(name))
    }
}
