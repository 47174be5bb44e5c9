//! One namespace's objects with its budgets, which never reach beyond it.
//!
//! Each change returns the names of the budgets that it touched.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    budget::{Budget, Outdated},
    ledger::{Entry, Ledger},
    members::Membership,
    view::{Now, View},
};
use crate::budgets::{
    api::{Owner, OwnerName, PodUnavailableBudget, reservation::Reservation, settings::Target},
    index::{
        Index,
        owners::{Link, Lookup, Owners},
        pdb::Pdb,
        pod::Pod,
        workload::Workload,
    },
    safeguard::Safeguard,
};
use crate::runtime::selector::PackedLabels;

#[derive(Clone, Debug, Default)]
pub struct Namespace {
    pub name: String,
    index: Index,
    /// A deleted budget stays, under a name that no object can have, until its ledger is empty.
    budgets: BTreeMap<String, Budget>,
    /// The names of those whose ledger has entries.
    reserving: BTreeSet<String>,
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
        self.budgets.get(name)
    }

    pub fn budget_mut(&mut self, name: &str) -> Option<&mut Budget> {
        self.budgets.get_mut(name)
    }

    /// Those that exist, in name order.
    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budgets.values().filter(|budget| !budget.deleted)
    }

    pub fn has_budgets(&self) -> bool {
        self.budgets().next().is_some()
    }

    pub fn pdbs_mut(&mut self) -> &mut BTreeMap<String, Pdb> {
        &mut self.index.pdbs
    }

    pub fn set_terminating(&mut self, terminating: bool) {
        self.index.terminating = terminating;
    }

    pub fn set_labels(&mut self, labels: PackedLabels) {
        self.index.labels = labels;
    }

    /// Stores a pod, or removes it.
    pub fn set_pod(&mut self, name: &str, pod: Option<Pod>) -> Vec<String> {
        let old = self.index.pods.set(name, pod);
        let (old, new) = (old.as_deref(), self.index.pods.get(name));
        let touched = self
            .budgets
            .iter_mut()
            .filter_map(|(name, budget)| budget.replace_pod(old, new, &self.index).then(|| name.clone()));
        touched.collect()
    }

    pub fn set_workload(&mut self, name: &OwnerName, workload: Option<Workload>) -> Vec<String> {
        let watched = self.index.owners.watched().get(name);
        if watched == workload.as_ref() {
            return Vec::new();
        }
        let owner = Owner {
            name: name.clone(),
            uid: watched.or(workload.as_ref()).map(|w| w.uid.clone()).unwrap_or_default(),
        };
        let is_replaced = watched.zip(workload.as_ref()).is_some_and(|(old, new)| old.uid != new.uid);
        if is_replaced {
            return [self.set_workload(name, None), self.set_workload(name, workload)].concat();
        }
        self.change_owner(&owner, |owners| owners.set_watched(name, workload))
    }

    /// Stores the result of a live read, or forgets it.
    pub fn set_lookup(&mut self, owner: &Owner, lookup: Option<Lookup>) -> Vec<String> {
        if self.index.owners.looked_up().get(owner) == lookup.as_ref() {
            return Vec::new();
        }
        self.change_owner(owner, |owners| owners.set_lookup(owner, lookup))
    }

    fn change_owner(&mut self, owner: &Owner, change: impl FnOnce(&mut Owners)) -> Vec<String> {
        let before = Ancestry::of(owner, &self.index);
        change(&mut self.index.owners);
        let after = Ancestry::of(owner, &self.index);
        let (owners, name) = (&self.index.owners, &owner.name);
        let mut touched = Vec::new();
        for (key, budget) in self.budgets.iter_mut().filter(|(_, budget)| !budget.deleted) {
            let mut outdated = Outdated::Nothing;
            match &budget.settings.target {
                Some(Target::Workload(target)) if before != after => {
                    let may_move = |ancestry: &Ancestry| ancestry.may_lead_to(&target.name);
                    if may_move(&before) || may_move(&after) {
                        outdated = Outdated::Members;
                    }
                }
                Some(target @ Target::Labels(_)) => {
                    let workload = owners.watched().get(name);
                    let covered = workload.map(|workload| target.covers_workload(name, workload, owners));
                    let was_covered = budget.members.workloads.remove(name);
                    if covered == Some(Membership::In) {
                        budget.members.workloads.insert(name.clone());
                    }
                    if was_covered || covered == Some(Membership::In) {
                        outdated = Outdated::Size;
                    }
                }
                _ => {}
            }
            // A set's size is part of its parent's.
            let mut changed =
                [&before, &after].into_iter().flat_map(|ancestry| ancestry.names.iter().take(2));
            let is_consulted = |name| budget.sizing.consults(name) || budget.unknown_sizing.consults(name);
            let is_covered =
                budget.members.workloads.contains(name) || budget.unknown.workloads.contains(name);
            if is_covered || changed.any(is_consulted) {
                outdated = outdated.max(Outdated::Size);
            }
            if outdated != Outdated::Nothing {
                budget.outdate(outdated);
                touched.push(key.clone());
            }
        }
        touched
    }

    pub fn set_budget(&mut self, object: PodUnavailableBudget, now: Now) -> Vec<String> {
        let name = object.metadata.name.clone();
        let is_replaced = self.budget(&name).is_some_and(|known| known.metadata.uid != object.metadata.uid);
        let mut touched = if is_replaced { self.remove_budget(&name) } else { Vec::new() };
        let budget = self.budgets.entry(name.clone()).or_insert_with(|| Budget::new(&object));
        let added = budget.observe(object, now);
        if !budget.ledger.entries.is_empty() {
            self.reserving.insert(name.clone());
        }
        if !added.is_empty() {
            self.forget_handed_over();
        }
        let heirs = self.budgets().filter(|other| {
            other.name() != name && added.iter().any(|reservation| self.inherits(other, reservation))
        });
        touched.extend(heirs.map(|heir| heir.name().to_owned()).chain([name.clone()]));
        touched
    }

    pub fn remove_budget(&mut self, name: &str) -> Vec<String> {
        let mut touched = vec![name.to_owned()];
        self.reserving.remove(name);
        if let Some(mut budget) = self.budgets.remove(name).filter(|budget| !budget.ledger.entries.is_empty())
        {
            let key = format!("deleted/{}", budget.metadata.uid);
            budget.deleted = true;
            budget.ledger.abandon_reads();
            budget.outdate(Outdated::Members);
            self.reserving.insert(key.clone());
            self.budgets.insert(key.clone(), budget);
            touched.push(key);
            self.forget_handed_over();
        }
        touched
    }

    /// Drops the entries of deleted budgets that a living one has too, and will see to their end.
    fn forget_handed_over(&mut self) {
        let is_deleted = |name: &&String| self.budgets.get(*name).is_some_and(|budget| budget.deleted);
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

    /// Touches every budget, for a change that is not the namespace's own, such as of leadership.
    pub fn touch_all(&mut self) -> Vec<String> {
        self.budgets.values_mut().for_each(|budget| budget.outdate(Outdated::Size));
        self.budgets.keys().cloned().collect()
    }

    /// Brings a budget's derived state up to date. A `Count` needs this first.
    pub fn refresh(&mut self, name: &str, view: &View<'_>) {
        let Some(budget) = self.budgets.get_mut(name) else { return };
        budget.refresh(&self.index, view);
        if budget.settings.gate.is_some() {
            self.note_quiet(name, view);
        }
        let Some(budget) = self.budgets.get(name) else { return };
        if budget.ledger.entries.is_empty() && self.reserving.remove(name) && budget.deleted {
            self.budgets.remove(name);
        }
    }

    fn note_quiet(&mut self, name: &str, view: &View<'_>) {
        let is_quiet = view.listing.is_none()
            && self.budget(name).is_some_and(|budget| super::held(self, budget, view.position).is_empty());
        if let Some(Ledger { quiet_since, .. }) = self.budget_mut(name).map(|budget| &mut budget.ledger) {
            *quiet_since = is_quiet.then(|| quiet_since.unwrap_or(view.now.steady));
        }
    }

    pub fn refresh_all(&mut self, view: &View<'_>) {
        Vec::from_iter(self.budgets.keys().cloned()).iter().for_each(|name| self.refresh(name, view));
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
        let others = self.reserving.iter().filter_map(|name| self.budgets.get(name));
        let others = others.filter(|other| other.metadata.uid != budget.metadata.uid);
        let entries =
            others.flat_map(|other| other.ledger.entries.iter().map(move |(r, entry)| (other, r, entry)));
        entries.filter(|(_, reservation, _)| self.inherits(budget, reservation))
    }

    /// The owners that the budgets depend on and that no watch shows. They must be refreshed.
    pub fn wanted_lookups(&self) -> BTreeSet<Owner> {
        let Index { pods, owners, .. } = &self.index;
        let sizings = self.budgets().flat_map(|budget| [&budget.sizing, &budget.unknown_sizing]);
        let mut wanted: BTreeSet<&Owner> = sizings.flat_map(|sizing| &sizing.consulted).collect();

        let mut targets: Vec<_> =
            self.budgets().filter_map(|b| b.settings.workload()).map(|t| &t.name).collect();
        targets.sort_by_key(|target| (&target.group, &target.kind));
        targets.dedup_by(|a, b| a.has_kind_of(b));
        let with_pods = pods.owners().filter(|owner| pods.active_of(owner) > 0);
        let above_workloads = owners.watched().values().filter_map(|workload| workload.owner.as_ref());
        for first in with_pods.chain(above_workloads).filter(|_| !targets.is_empty()) {
            let links = owners.chain(Some(first)).links.into_iter().map(|(owner, _)| owner);
            wanted
                .extend(links.filter(|owner| targets.iter().any(|target| target.can_be_above(&owner.name))));
        }
        wanted.into_iter().filter(|owner| owners.needs_lookup(owner)).cloned().collect()
    }
}

/// What decides which `targetRef`s cover whatever is below one owner.
#[derive(PartialEq)]
struct Ancestry {
    /// The owner and those above it.
    names: Vec<OwnerName>,
    is_found: bool,
    /// The link above which nothing is known, if anything depends on that.
    break_point: Option<OwnerName>,
}

impl Ancestry {
    fn of(owner: &Owner, index: &Index) -> Self {
        let chain = index.owners.chain(Some(owner));
        let is_found = index.owners.link(owner).found().is_some();
        // A ReplicaSet that does not exist yet, and has no pods, leaves nothing in doubt.
        let matters = is_found || !owner.name.is_set() || index.pods.any_of(&owner.name);
        Self {
            names: chain.links.iter().map(|(owner, _)| owner.name.clone()).collect(),
            is_found,
            break_point: chain.break_point().filter(|_| matters).map(|(owner, _)| owner.name.clone()),
        }
    }

    fn may_lead_to(&self, target: &OwnerName) -> bool {
        self.names.contains(target) || self.break_point.as_ref().is_some_and(|link| target.can_be_above(link))
    }
}
