//! Finds the budgets that a pod or an owner may concern, without a look at the others.
//!
//! A budget is filed under *clues*: a label that all its pods have, the name and the kind of its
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
    runtime::selector::PackedLabels,
};

/// Of budgets.
pub type Names = BTreeSet<Arc<str>>;

#[derive(Clone, Debug, Default)]
pub struct Directory {
    by_target: Files,
    by_size: Files,
    /// The kinds that `targetRef`s name, each without a name.
    kinds: BTreeSet<OwnerName>,
}

/// A digest, since two that collide only make a search find one budget more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Clue(u32);

impl Clue {
    /// For a selector that requires no particular value.
    const ANY_LABELS: Self = Self(0);

    fn label((key, value): (&str, &str)) -> Self {
        Self(digest([key, value]))
    }

    fn owner(name: &OwnerName) -> Self {
        Self(digest([&*name.group, &*name.kind, &*name.name]))
    }
}

#[derive(Clone, Debug, Default)]
struct Files {
    budgets: BTreeSet<(Clue, Arc<str>)>,
    clues: BTreeMap<Arc<str>, Box<[Clue]>>,
}

impl Files {
    fn set(&mut self, budget: &Arc<str>, clues: Box<[Clue]>) {
        if self.clues.get(budget) == Some(&clues) {
            return;
        }
        for clue in self.clues.remove(budget).unwrap_or_default() {
            self.budgets.remove(&(clue, budget.clone()));
        }
        self.budgets.extend(clues.iter().map(|clue| (*clue, budget.clone())));
        self.clues.extend((!clues.is_empty()).then(|| (budget.clone(), clues)));
    }

    fn under(&self, clue: Clue) -> impl Iterator<Item = Arc<str>> {
        let filed = self.budgets.range((clue, Arc::default())..).take_while(move |(other, _)| *other == clue);
        filed.map(|(_, budget)| budget.clone())
    }
}

impl Directory {
    pub fn set_target(&mut self, budget: &Arc<str>, target: Option<&Target>) {
        let files = &mut self.by_target;
        let clues = match target {
            None => Box::default(),
            // Many selectors share a label such as their release's, so each takes its least used one.
            Some(Target::Labels(selector)) => (selector.required())
                .map(|(key, values)| Box::from_iter(values.iter().map(|value| Clue::label((key, value)))))
                .min_by_key(|clues| clues.iter().flat_map(|clue| files.under(*clue)).count())
                .unwrap_or(Box::new([Clue::ANY_LABELS])),
            Some(Target::Workload(Owner { name, .. })) => {
                let kind = OwnerName { name: Arc::default(), ..name.clone() };
                let clues = [name, &kind].map(Clue::owner);
                self.kinds.insert(kind);
                clues.into()
            }
        };
        files.set(budget, clues);
        self.kinds.retain(|kind| files.under(Clue::owner(kind)).next().is_some());
    }

    pub fn set_consulted<'a>(&mut self, budget: &Arc<str>, owners: impl Iterator<Item = &'a Owner>) {
        self.by_size.set(budget, owners.map(|owner| Clue::owner(&owner.name)).collect());
    }

    pub fn remove(&mut self, budget: &Arc<str>) {
        self.set_target(budget, None);
        self.by_size.set(budget, Box::default());
    }

    /// The budgets that cover the pod, or may.
    pub fn of_pod(&self, pod: &Pod, owners: &Owners) -> Names {
        let mut names = self.above(pod.owner.as_deref(), owners);
        names.extend(self.selecting(&pod.labels));
        names
    }

    /// Those whose selector may match these labels.
    pub fn selecting(&self, labels: &PackedLabels) -> impl Iterator<Item = Arc<str>> {
        labels.iter().map(Clue::label).chain([Clue::ANY_LABELS]).flat_map(|clue| self.by_target.under(clue))
    }

    /// Those whose `targetRef` is in the chain of owners from `first`, or could be above its known part.
    pub fn above(&self, first: Option<&Owner>, owners: &Owners) -> Names {
        let chain = owners.chain(first.filter(|_| !self.kinds.is_empty()));
        let is_possible =
            |kind: &&OwnerName| chain.break_point().is_some_and(|(last, _)| kind.can_be_above(&last.name));
        let names =
            chain.links.iter().map(|(owner, _)| &owner.name).chain(self.kinds.iter().filter(is_possible));
        names.flat_map(|name| self.targeting(name)).collect()
    }

    pub fn targeting(&self, name: &OwnerName) -> impl Iterator<Item = Arc<str>> + use<'_> {
        self.by_target.under(Clue::owner(name))
    }

    /// Those whose size depends on an owner of that name.
    pub fn consulting(&self, name: &OwnerName) -> impl Iterator<Item = Arc<str>> + use<'_> {
        self.by_size.under(Clue::owner(name))
    }
}
