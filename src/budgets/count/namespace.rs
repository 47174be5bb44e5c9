//! One namespace's objects with its budgets, which never reach beyond it.
//!
//! Each change returns the names of the budgets that it touched.

mod changes;
mod excerpt;
pub mod lookups;

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use super::{
    budget::{Budget, Outdated},
    directory::{Directory, Names},
    ledger::Entry,
    members::Membership,
    view::{Now, View},
};
use crate::budgets::{
    api::{Owner, PodUnavailableBudget, reservation::Reservation, settings::Target},
    index::{Index, owners::Link, pdb::Pdbs, pod::Pod},
    safeguard::Safeguard,
};
use crate::runtime::selector::PackedLabels;

#[derive(Clone, Debug, Default)]
pub struct Namespace {
    pub name: String,
    index: Index,
    /// A deleted budget stays, under a name that no object can have, until its ledger is empty.
    budgets: BTreeMap<Arc<str>, Box<Budget>>,
    directory: Directory,
    /// The budgets whose members have to be found again.
    untallied: Names,
    /// The budgets whose ledger has entries.
    reserving: Names,
}

impl Namespace {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty() && self.budgets.is_empty()
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn budget(&self, name: &str) -> Option<&Budget> {
        self.budgets.get(name).map(Box::as_ref)
    }

    pub fn budget_mut(&mut self, name: &str) -> Option<&mut Budget> {
        self.budgets.get_mut(name).map(Box::as_mut)
    }

    /// The budgets that exist, in name order.
    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budgets.values().map(Box::as_ref).filter(|budget| !budget.deleted)
    }

    /// The budgets that exist, in name order from `start`. Long work resumes in this way.
    pub fn budgets_from<'a>(&'a self, start: Bound<&str>) -> impl Iterator<Item = &'a Budget> + use<'a> {
        let budgets = self.budgets.range::<str, _>((start, Bound::Unbounded));
        budgets.map(|(_, budget)| budget.as_ref()).filter(|budget| !budget.deleted)
    }

    /// The budgets that cover any of these pods, or may.
    pub fn budgets_over<'a>(&self, pods: impl IntoIterator<Item = &'a Pod>) -> Vec<&Budget> {
        let over = |pod| {
            let names = self.directory.of_pod(pod, &self.index.owners).into_iter();
            let budgets = names.filter_map(|name| self.budget(&name));
            budgets
                .filter(move |budget| !budget.deleted && budget.covers(pod, &self.index) != Membership::Out)
        };
        let by_name = pods.into_iter().flat_map(over).map(|budget| (budget.name(), budget));
        BTreeMap::from_iter(by_name).into_values().collect()
    }

    /// The budgets that are known to cover the pod.
    pub fn budgets_of(&self, pod: &Pod) -> Vec<&Budget> {
        let mut budgets = self.budgets_over([pod]);
        budgets.retain(|budget| budget.covers(pod, &self.index) == Membership::In);
        budgets
    }

    pub fn has_budgets(&self) -> bool {
        self.budgets().next().is_some()
    }

    pub fn pdbs_mut(&mut self) -> &mut Pdbs {
        &mut self.index.pdbs
    }

    pub fn set_terminating(&mut self, terminating: bool) {
        self.index.terminating = terminating;
    }

    pub fn set_labels(&mut self, labels: PackedLabels) {
        self.index.labels = labels;
    }

    pub fn set_budget(&mut self, mut object: PodUnavailableBudget, now: Now) -> Vec<String> {
        let name = Arc::<str>::from(&*object.metadata.name);
        let is_replaced = self.budget(&name).is_some_and(|known| known.metadata.uid != object.metadata.uid);
        let mut touched = if is_replaced { self.remove_budget(&name) } else { Vec::new() };
        // A policy's budgets all have the same labels, annotations and owner.
        if let Some((_, neighbour)) = self.budgets.range(..name.clone()).next_back() {
            object.metadata.share_with(&neighbour.metadata);
        }
        let budget = self.budgets.entry(name.clone()).or_insert_with(|| Box::new(Budget::new(&object)));
        let added = budget.observe(object, now);
        if budget.outdated == Outdated::Members {
            self.directory.set_target(&name, budget.settings.target.as_ref());
            self.untallied.insert(name.clone());
        }
        if !budget.ledger.entries.is_empty() {
            self.reserving.insert(name.clone());
        }
        if !added.is_empty() {
            self.forget_handed_over();
        }
        let pods = added.iter().filter_map(|reservation| self.index.pods.get(&reservation.pod));
        for other in self.budgets_over(pods) {
            if *other.name() != *name && added.iter().any(|reservation| self.inherits(other, reservation)) {
                touched.push(other.name().to_owned());
            }
        }
        touched.push(name.to_string());
        touched
    }

    pub fn remove_budget(&mut self, name: &str) -> Vec<String> {
        let mut touched = vec![name.to_owned()];
        if let Some(mut budget) = self.take_budget(name).filter(|budget| !budget.ledger.entries.is_empty()) {
            let key = Arc::<str>::from(format!("deleted/{}", budget.metadata.uid));
            budget.deleted = true;
            budget.ledger.abandon_reads();
            budget.outdate(Outdated::Members);
            touched.push(key.to_string());
            self.directory.set_target(&key, budget.settings.target.as_ref());
            self.untallied.insert(key.clone());
            self.reserving.insert(key.clone());
            self.budgets.insert(key, budget);
            self.forget_handed_over();
        }
        touched
    }

    fn take_budget(&mut self, name: &str) -> Option<Box<Budget>> {
        let (name, budget) = self.budgets.remove_entry(name)?;
        self.directory.remove(&name);
        self.untallied.remove(&name);
        self.reserving.remove(&name);
        Some(budget)
    }

    /// Drops the entries of deleted budgets that a living one has too, and will see to their end.
    fn forget_handed_over(&mut self) {
        let is_deleted = |name: &&Arc<str>| self.budgets.get(*name).is_some_and(|budget| budget.deleted);
        let (deleted, living): (Vec<_>, Vec<_>) = self.reserving.iter().partition(is_deleted);
        for name in deleted {
            let Some(mut budget) = self.budgets.remove(name) else { continue };
            let kept = || {
                living
                    .iter()
                    .filter_map(|name| self.budgets.get(*name))
                    .flat_map(|budget| budget.ledger.entries.keys())
            };
            budget
                .ledger
                .entries
                .retain(|reservation, _| !kept().any(|other| other.is_same_admission(reservation)));
            self.budgets.insert(name.clone(), budget);
        }
    }

    /// Touches the chosen budgets, for a change that is not the namespace's own, such as of leadership.
    pub fn touch_all(&mut self, is_chosen: impl Fn(&Budget) -> bool) -> Vec<String> {
        let mut touched = Vec::new();
        for (name, budget) in &mut self.budgets {
            if is_chosen(budget) {
                budget.outdate(Outdated::Size);
                touched.push(name.to_string());
            }
        }
        touched
    }

    /// Finds the members of all new budgets with a selector in one pass over the pods. Each would otherwise take
    /// a pass of its own, which at start-up costs the square of a namespace's size.
    pub fn tally_selectors(&mut self) {
        let mut begun = Names::new();
        for name in &self.untallied {
            if self.budgets.get_mut(name).is_some_and(|budget| budget.begin_tally()) {
                begun.insert(name.clone());
            }
        }
        if begun.is_empty() {
            return;
        }
        self.untallied.retain(|name| !begun.contains(name));
        for (owner, workload) in self.index.owners.watched() {
            let Some(template) = &workload.template else { continue };
            for name in self.directory.selecting(template).filter(|name| begun.contains(name)) {
                if let Some(budget) = self.budgets.get_mut(&name)
                    && let Some(Target::Labels(selector)) = &budget.settings.target
                    && selector.matches(template)
                {
                    budget.members.workloads.insert(Box::new(owner.clone()));
                }
            }
        }
        for pod in self.index.pods.iter() {
            for name in self.directory.of_pod(pod, &self.index.owners).intersection(&begun) {
                if let Some(budget) = self.budgets.get_mut(name) {
                    budget.add_pod(pod, budget.covers(pod, &self.index));
                }
            }
        }
    }

    /// Brings a budget's derived state up to date. A `Count` needs this first.
    pub fn refresh(&mut self, name: &str, view: &View<'_>) {
        let Some(key) = self.budgets.get_key_value(name).map(|(key, _)| key.clone()) else { return };
        let Some(budget) = self.budgets.get_mut(name) else { return };
        // Half a list may hold both a pod and its replacement, which must not be remembered.
        if view.listing.is_none() && budget.refresh(&self.index, view) {
            self.untallied.remove(name);
            self.directory.set_consulted(&key, budget.consulted());
        }
        if budget.settings.gate.is_some() {
            self.note_quiet(name, view);
        }
        let Some(budget) = self.budgets.get(name) else { return };
        if budget.ledger.entries.is_empty() && self.reserving.remove(name) && budget.deleted {
            self.take_budget(name);
        }
    }

    /// Notes since when every disruption that counts in the budget has shown, which its gate waits for.
    fn note_quiet(&mut self, name: &str, view: &View<'_>) {
        let Some(budget) = self.budget(name) else { return };
        let is_quiet =
            view.listing.is_none() && super::held::all(self, budget, view.position).next().is_none();
        let Some(budget) = self.budget_mut(name) else { return };
        if is_quiet {
            budget.ledger.quiet_since.get_or_insert(view.now.steady);
        } else {
            budget.ledger.quiet_since = None;
        }
    }

    pub fn refresh_all(&mut self, view: &View<'_>) {
        self.tally_selectors();
        for name in Vec::from_iter(self.budgets.keys().cloned()) {
            self.refresh(&name, view);
        }
    }

    /// The owners that a refreshed budget depends on, and that have never been read.
    pub fn unread_owners(&self, name: &str) -> Vec<Owner> {
        let (Some(budget), owners) = (self.budget(name), &self.index.owners) else { return Vec::new() };
        let breaks = budget.unknown_chains(&self.index).filter_map(|chain| Some(chain.break_point()?.0));
        let needed = budget.sizing.consulted.iter().chain(breaks);
        needed.filter(|owner| matches!(owners.link(owner), Link::Unread)).cloned().collect()
    }

    /// Whether `budget` covers the pod of another budget's reservation, and had no say in it: the
    /// replica that admitted it had not seen `budget` yet, or not with this selector.
    fn inherits(&self, budget: &Budget, reservation: &Reservation) -> bool {
        reservation.id != 0
            && Safeguard::InheritedEntries.holds()
            && !reservation.budgets.contains(&budget.digest())
            && (self.index.pods.get(&reservation.pod))
                .is_some_and(|pod| budget.covers(pod, &self.index) != Membership::Out)
    }

    /// The entries of other budgets, even deleted ones, that `budget` has to count too.
    pub(super) fn inherited<'a>(
        &'a self,
        budget: &'a Budget,
    ) -> impl Iterator<Item = (&'a Budget, &'a Reservation, &'a Entry)> {
        let others = self.reserving.iter().filter_map(|name| self.budget(name));
        let others = others.filter(|other| other.metadata.uid != budget.metadata.uid);
        let entries =
            others.flat_map(|other| other.ledger.entries.iter().map(move |(r, entry)| (other, r, entry)));
        entries.filter(|(_, reservation, _)| self.inherits(budget, reservation))
    }
}
