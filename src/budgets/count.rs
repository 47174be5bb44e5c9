//! Which pods a budget covers, how many there should be, and how many are available.
//!
//! A [`Namespace`] keeps each budget's members and size current as the index changes. A [`Count`]
//! is one budget at one moment, with its reservations taken off.

pub mod breakdown;
pub mod budget;
mod directory;
pub mod fault;
mod forced;
pub mod groups;
mod held;
pub mod ledger;
pub mod line;
pub mod members;
pub mod namespace;
pub mod parts;
pub mod remembered;
mod restarts;
pub mod settling;
pub mod sizing;
mod status;
pub mod topology;
pub mod vacated;
pub mod view;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use self::held::Held;
use self::{
    budget::Budget,
    fault::{Fault, HiddenOwner},
    groups::{Groups, MAX_GROUPS},
    ledger::Entry,
    members::{Membership, Tally},
    namespace::Namespace,
    settling::Settling,
    sizing::Gap,
    topology::Topology,
    view::View,
};
use super::{
    api::{
        Forced, Operation, Owner, Status,
        reservation::Reservation,
        settings::{GANG_KEY, SHARD_KEY},
    },
    index::{Index, pod::Pod},
};
use crate::runtime::meta::Key;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub total: u32,
    /// The workloads' own size, which the spec may override as `total`.
    pub size: u32,
    pub desired: u32,
    pub available: u32,
}

impl Counts {
    pub fn allowed(self) -> u32 {
        self.available.saturating_sub(self.desired)
    }

    /// How many pods must stay. A delete may go down to the workloads' own size, or a scale-down
    /// below `minAvailable` would never finish.
    pub fn floor(self, operation: Operation) -> u32 {
        if operation == Operation::Delete { self.desired.min(self.size) } else { self.desired }
    }
}

/// One budget at one moment. What is reserved in it becomes binding once its status is written.
#[derive(Clone)]
pub struct Count<'a> {
    pub namespace: &'a Namespace,
    pub budget: &'a Budget,
    pub view: View<'a>,
    pub fault: Option<Fault>,
    /// An owner that the count depends on, and that has yet to be read.
    pub unread: Option<&'a Owner>,
    /// The owners that leave it unknown whether some pods are members.
    pub hidden: Vec<HiddenOwner>,
    /// In pods, by this replica's view alone.
    pub pods: Counts,
    /// This replica's view as the status states it: in gangs, or summed over shards, if the budget has those.
    pub own: Counts,
    /// The stricter of `own` and the stored status.
    pub agreed: Counts,
    /// The members that are active and are not being torn down.
    pub active: u32,
    pub held: Vec<Held<'a>>,
    /// The names of reserved pods, each with whether it is to be removed.
    reserved: BTreeMap<Arc<str>, bool>,
    pub topology: Option<Topology<'a>>,
    /// The pod that a deadline last let go, while the next has to wait for it.
    pub forced: Option<Box<Forced>>,
    /// The nodes being drained that missing pods have left.
    vacated_nodes: BTreeSet<String>,
    pub settling: Settling<'a>,
    pub groups: Option<Groups<'a>>,
}

impl<'a> Count<'a> {
    /// `budget` must have been through [`Namespace::refresh`] since the last change.
    pub fn new(namespace: &'a Namespace, budget: &'a Budget, view: View<'a>) -> Self {
        let held = held::distinct(namespace, budget, view.position);
        let mut reserved = BTreeMap::<Arc<str>, bool>::new();
        for Held { reservation, .. } in &held {
            *reserved.entry(reservation.pod.clone()).or_default() |= reservation.removal;
        }
        let mut settling = Settling::new(budget, view.now.wall);
        for name in reserved.keys() {
            settling.reserve(name);
        }
        let mut count = Self {
            namespace,
            budget,
            view,
            fault: None,
            unread: None,
            hidden: Vec::new(),
            pods: Counts::default(),
            own: Counts::default(),
            agreed: Counts::default(),
            active: 0,
            held,
            reserved,
            topology: None,
            forced: None,
            vacated_nodes: BTreeSet::new(),
            settling,
            groups: None,
        };
        count.count_pods();
        count.find_gaps();
        count.find_groups();
        count.agree();
        count.find_domains();
        count.find_forced();
        count.find_vacated_nodes();
        count
    }

    /// The budget's namespace and name.
    pub fn key(&self) -> Key {
        Key::new(&self.namespace.name, self.budget.name())
    }

    pub fn index(&self) -> &'a Index {
        self.namespace.index()
    }

    fn count_pods(&mut self) {
        let Budget { members, sizing, unknown, unknown_sizing, settings, .. } = self.budget;
        let mut tally = members.total;
        for owner in &sizing.torn_down {
            let Tally { active, available } =
                members.by_owner.get(&Some(Arc::new(owner.clone()))).copied().unwrap_or_default();
            tally.active = tally.active.saturating_sub(active);
            tally.available = tally.available.saturating_sub(available);
        }
        // Pods that may be members add no room, but whatever they lack is taken off.
        let unknown_size = unknown_sizing.as_ref().map_or(0, |sizing| sizing.size());
        let mut lacking =
            unknown_size.saturating_sub(unknown.total.available).saturating_add(self.settling.count());
        for pod in self.reserved.keys().filter_map(|name| self.index().pods.get(name)) {
            let is_unknown =
                || pod.is_available() && self.budget.covers(pod, self.index()) == Membership::Unknown;
            lacking = lacking.saturating_add((self.is_serving(pod) || is_unknown()).into());
        }

        let size = sizing.size();
        let total = settings.total.unwrap_or(size);
        let available = tally.available.saturating_sub(lacking);
        self.pods = Counts { total, size, desired: settings.limit.desired(total), available };
        (self.own, self.active) = (self.pods, tally.active);
    }

    fn find_groups(&mut self) {
        let Budget { settings, breakdown, .. } = self.budget;
        let Some(sized) = breakdown.as_ref().and_then(|breakdown| breakdown.groups.as_ref()) else { return };
        self.require_storage(if settings.gang_key.is_empty() { SHARD_KEY } else { GANG_KEY });
        let mut groups = Groups::new(settings, self.index(), sized);
        for pod in self.reserved.keys().filter_map(|name| self.index().pods.get(name)) {
            if self.is_serving(pod) {
                groups.reserve(pod, self.budget.settling().contains(&pod.name));
            }
        }
        if groups.are_too_many() {
            self.fault.get_or_insert(Fault::TooManyGroups(MAX_GROUPS));
        }
        self.own = groups.counts;
        self.groups = Some(groups);
    }

    fn agree(&mut self) {
        self.agreed = self.own;
        if self.view.leader {
            return;
        }
        let Some(stored) = self.budget.counted() else { return };
        let number = |stored: i32| u32::try_from(stored).unwrap_or(0);
        self.agreed.total = self.own.total.max(number(stored.total_replicas));
        self.agreed.desired = self.own.desired.max(number(stored.desired_available));
        self.agreed.available = self.own.available.min(number(stored.current_available));
    }

    /// Sets the fault of a budget with `setting`, if the installed CRD prunes levee's fields of the status.
    fn require_storage(&mut self, setting: &'static str) {
        if self.budget.counted().is_some_and(Status::is_pruned) {
            self.fault.get_or_insert(Fault::NotStored(setting));
        }
    }

    fn find_gaps(&mut self) {
        let budget = self.budget;
        match (&budget.settings.fault, budget.sizing.gap.as_deref()) {
            (Some(fault), _) => self.fault = Some(Fault::Invalid(fault.clone())),
            (_, Some(Gap::Unreadable(owner, cause))) => {
                self.fault = Some(Fault::SizeUnreadable(owner.clone(), cause.clone()));
            }
            (_, Some(Gap::Unread(owner))) => self.unread = Some(owner),
            (None, None) => {}
        }
        for chain in budget.unknown_chains(self.index()) {
            match chain.break_point() {
                Some((owner, None)) => self.unread = self.unread.or(Some(owner)),
                Some((owner, Some(cause))) => {
                    self.hidden.push(HiddenOwner { owner: owner.name.clone(), cause: cause.clone() });
                }
                None => {}
            }
        }
        self.hidden.sort_by(|a, b| a.owner.cmp(&b.owner));
        self.hidden.dedup();
    }

    /// How many more pods may be disrupted.
    pub fn allowed(&self) -> u32 {
        match &self.groups {
            _ if self.fault.is_some() => 0,
            Some(groups) if groups.has_shards() => {
                let unseen = self.own.available.saturating_sub(self.agreed.available);
                groups.allowed.saturating_sub(unseen)
            }
            _ => self.agreed.allowed(),
        }
    }

    /// The counts that the limit holds `pod` to: its shard's, if the budget has shards.
    pub fn around(&self, pod: &Pod) -> Counts {
        self.groups.as_ref().and_then(|groups| groups.shard_counts(pod)).unwrap_or(self.own)
    }

    /// The budget's active pods that do not count as available, each with the reason.
    pub fn unavailable(&self) -> impl Iterator<Item = (&'a Pod, &'static str)> {
        let settling = self.settling.names().filter_map(|name| self.index().pods.get(name));
        self.unready_or_reserved().chain(settling.map(|pod| (pod, "settling")))
    }

    /// The same without the settling pods, of which there can be very many.
    pub fn unready_or_reserved(&self) -> impl Iterator<Item = (&'a Pod, &'static str)> {
        let pods = &self.index().pods;
        let reserved = self.reserved.iter().filter_map(|(name, removal)| {
            let pod = pods.get(name).filter(|pod| self.is_serving(pod))?;
            Some((pod, if *removal { "being removed" } else { "being updated" }))
        });
        let unavailable = self.budget.members.unavailable.iter().filter_map(|name| pods.get(name));
        let unavailable = unavailable.filter(|pod| !self.budget.is_torn_down(pod));
        unavailable.filter_map(|pod| Some((pod, pod.why_unavailable()?))).chain(reserved)
    }

    /// Whether a cached pod is a member that is available, reservations aside.
    pub fn is_serving(&self, pod: &Pod) -> bool {
        pod.is_available()
            && self.budget.covers(pod, self.index()) == Membership::In
            && !self.budget.is_torn_down(pod)
    }

    pub fn is_reserved(&self, name: &str) -> bool {
        self.reserved.contains_key(name)
    }

    pub fn is_being_removed(&self, name: &str) -> bool {
        self.reserved.get(name) == Some(&true)
    }

    /// Whether the pod of that name is one of those that are counted as available.
    pub fn is_counted(&self, name: &str) -> bool {
        !self.is_reserved(name)
            && !self.budget.settling().contains(name)
            && self.index().pods.get(name).is_some_and(|pod| self.is_serving(pod))
    }

    /// Whether taking `pod` away lowers [`Self::around`]. In a gang, that goes by the gang. A pod that
    /// lacks a label of the keys is in no group, and adds nothing.
    pub fn adds_room(&self, pod: &Pod) -> bool {
        let is_counted = self.is_counted(&pod.name);
        let Some(groups) = &self.groups else { return is_counted };
        groups.place(pod).is_ok() && groups.gang_needs(pod, is_counted).unwrap_or(is_counted)
    }

    /// Takes `pod` off the count, and adds its reservation to the status.
    pub fn reserve(&mut self, pod: &Pod, mut reservation: Reservation) -> Reservation {
        let (adds_room, is_counted) = (self.adds_room(pod), self.is_counted(&pod.name));
        self.own.available = self.own.available.saturating_sub(adds_room.into());
        self.agreed.available = self.agreed.available.saturating_sub(adds_room.into());
        self.pods.available = self.pods.available.saturating_sub(is_counted.into());
        let is_settling = self.settling.reserve(&pod.name);
        if let Some(groups) = &mut self.groups
            && let Some(cached) = self.namespace.index().pods.get(&pod.name)
            && (is_counted || is_settling)
        {
            groups.reserve(cached, is_settling);
            // The cache may have the pod in another group than the request does.
            self.own.available = self.own.available.min(groups.counts.available);
            self.agreed.available = self.agreed.available.min(self.own.available);
        }
        if let Some(topology) = &mut self.topology {
            topology.admit(pod);
        }
        if reservation.removal {
            self.vacate(pod);
        }
        reservation.follow(self.held.iter().map(|held| &*held.reservation).filter(|r| r.uid == pod.uid));
        *self.reserved.entry(pod.name.clone()).or_default() |= reservation.removal;
        let entry = Entry::made_at(self.view.now);
        self.held.push(Held { reservation: Cow::Owned(reservation.clone()), entry, inherited: false });
        reservation
    }
}
