//! Which pods a budget covers, how many there should be, and how many are available.
//!
//! A [`Namespace`] keeps each budget's members and size current as the index changes. A [`Count`]
//! is one budget at one moment, with its reservations taken off.

pub mod budget;
mod directory;
pub mod fault;
mod forced;
pub mod groups;
pub mod ledger;
pub mod members;
pub mod namespace;
pub mod remembered;
mod restarts;
mod settling;
pub mod sizing;
mod status;
pub mod topology;
pub mod view;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use self::{
    budget::Budget,
    fault::{Fault, HiddenOwner},
    groups::Groups,
    ledger::Entry,
    members::{Membership, Tally},
    namespace::Namespace,
    sizing::Gap,
    topology::Topology,
    view::View,
};
use super::{
    api::{Forced, Operation, Owner, reservation::Reservation},
    index::{Index, pod::Pod},
};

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

/// A reservation that still keeps its pod from counting.
pub struct Held<'a> {
    /// As this budget stores it.
    pub reservation: Cow<'a, Reservation>,
    pub entry: Entry,
    /// It was made in another budget, and is not in this one's status yet.
    pub inherited: bool,
}

/// One budget at one moment. What is reserved in it becomes binding once its status is written.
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
    /// The same as the status states it: in gangs, or summed over shards, if the budget has those.
    pub own: Counts,
    /// The stricter of that and the stored status.
    pub agreed: Counts,
    /// The members that are active and are not being torn down.
    pub active: u32,
    pub held: Vec<Held<'a>>,
    /// The names of reserved pods, each with whether it is to be removed.
    reserved: BTreeMap<Arc<str>, bool>,
    pub topology: Option<Topology<'a>>,
    /// The pod that a deadline last let go, while the next has to wait for it.
    pub forced: Option<Forced>,
    /// The members that are Ready and add no room yet, each with how long that lasts.
    pub settling: BTreeMap<Arc<str>, Duration>,
    pub groups: Option<Groups<'a>>,
}

impl<'a> Count<'a> {
    /// `budget` must have been through [`Namespace::refresh`] since the last change.
    pub fn new(namespace: &'a Namespace, budget: &'a Budget, view: View<'a>) -> Self {
        let held = held(namespace, budget, view.position);
        let mut reserved = BTreeMap::new();
        for Held { reservation, .. } in &held {
            *reserved.entry(reservation.pod.clone()).or_default() |= reservation.removal;
        }
        let (own, agreed, fault, unread, hidden, topology) = Default::default();
        let mut count = Self {
            namespace,
            budget,
            view,
            fault,
            unread,
            hidden,
            pods: own,
            own,
            agreed,
            active: 0,
            held,
            reserved,
            topology,
            forced: None,
            settling: BTreeMap::new(),
            groups: None,
        };
        count.find_settling();
        count.tally();
        count.find_gaps();
        count.find_groups();
        count.agree();
        count.find_domains();
        count.find_forced();
        count
    }

    pub fn index(&self) -> &'a Index {
        self.namespace.index()
    }

    fn tally(&mut self) {
        let Budget { members, sizing, unknown, unknown_sizing, settings, .. } = self.budget;
        let mut tally = members.total;
        for owner in &sizing.torn_down {
            let Tally { active, available } =
                members.by_owner.get(&Some(Arc::new(owner.clone()))).copied().unwrap_or_default();
            tally.active = tally.active.saturating_sub(active);
            tally.available = tally.available.saturating_sub(available);
        }
        // Pods that may be members add no room, but whatever they lack is taken off.
        let mut lacking = unknown_sizing
            .size()
            .saturating_sub(unknown.total.available)
            .saturating_add(self.settling.len() as u32);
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

    fn agree(&mut self) {
        let (own, number) = (self.own, |stored: i32| u32::try_from(stored).unwrap_or(0));
        self.agreed = self.budget.counted().filter(|_| !self.view.leader).map_or(own, |stored| Counts {
            total: own.total.max(number(stored.total_replicas)),
            desired: own.desired.max(number(stored.desired_available)),
            available: own.available.min(number(stored.current_available)),
            size: own.size,
        });
    }

    /// Sets the fault of a budget with `setting`, if the installed CRD prunes the newer fields of the status.
    fn require_storage(&mut self, setting: &'static str) {
        if self.budget.counted().is_some_and(|stored| stored.mode.is_none()) {
            self.fault.get_or_insert(Fault::NotStored(setting));
        }
    }

    fn find_gaps(&mut self) {
        let budget = self.budget;
        match (&budget.settings.fault, &budget.sizing.gap) {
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

    fn find_domains(&mut self) {
        let Some(key) = &self.budget.settings.topology_key else { return };
        // levee always writes conditions, so a status without them has been pruned.
        if self.budget.counted().is_some_and(|stored| stored.conditions.is_empty()) {
            self.fault.get_or_insert(Fault::DomainNotStored);
        }
        let Some(nodes) = self.view.nodes else { return };
        // A reserved pod that the cache has yet to show could be anywhere.
        let is_unseen = |held: &&Held<'_>| {
            let pod = self.index().pods.get(&held.reservation.pod);
            !pod.is_some_and(|pod| held.reservation.is_for(pod, held.entry.made))
        };
        let shortfall = match self.held.iter().find(is_unseen) {
            Some(_) => u32::MAX,
            None if self.groups.is_some() => self.pods.total.saturating_sub(self.pods.available),
            None => self.agreed.total.saturating_sub(self.agreed.available),
        };
        let out: Vec<_> = self.unavailable().map(|(pod, _)| pod).collect();
        let mut topology = Topology::new(key, nodes, self.budget.stored.as_ref(), out.into_iter(), shortfall);
        if shortfall < u32::MAX {
            topology.clear_whole(|| self.members());
        }
        self.topology = Some(topology);
    }

    /// The active members, in no particular order.
    pub fn members(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let (budget, index) = (self.budget, self.index());
        let owners = &budget.members.by_owner;
        let owned = owners.keys().flatten().flat_map(|owner| index.pods.of(owner));
        let bare = owners.contains_key(&None).then(|| index.pods.iter().filter(|pod| pod.owner.is_none()));
        let pods = owned.chain(bare.into_iter().flatten());
        pods.filter(move |pod| pod.is_active() && budget.covers(pod, index) == Membership::In)
    }

    /// How many more pods may be disrupted.
    pub fn allowed(&self) -> u32 {
        match &self.groups {
            _ if self.fault.is_some() => 0,
            Some(groups) if groups.has_shards() => {
                let unseen = self.own.available.saturating_sub(self.agreed.available);
                groups.shards().map(|(_, counts)| counts.allowed()).sum::<u32>().saturating_sub(unseen)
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
        let pods = &self.index().pods;
        let reserved = self.reserved.iter().filter_map(|(name, removal)| {
            let pod = pods.get(name).filter(|pod| self.is_serving(pod))?;
            Some((pod, if *removal { "being removed" } else { "being updated" }))
        });
        let unavailable = self.budget.members.unavailable.iter().filter_map(|name| pods.get(name));
        let unavailable = unavailable.filter(|pod| !self.is_torn_down(pod));
        unavailable
            .filter_map(|pod| Some((pod, pod.why_unavailable()?)))
            .chain(reserved)
            .chain(self.settling.keys().filter_map(|name| Some((pods.get(name)?, "settling"))))
    }

    fn is_torn_down(&self, pod: &Pod) -> bool {
        pod.owner.as_ref().is_some_and(|owner| self.budget.sizing.torn_down.contains(owner))
    }

    /// Whether a cached pod is a member that is available, reservations aside.
    pub fn is_serving(&self, pod: &Pod) -> bool {
        pod.is_available()
            && self.budget.covers(pod, self.index()) == Membership::In
            && !self.is_torn_down(pod)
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
            && !self.settling.contains_key(name)
            && self.index().pods.get(name).is_some_and(|pod| self.is_serving(pod))
    }

    /// Whether taking `pod` away lowers [`Self::around`]. In a gang, that goes by the gang.
    pub fn adds_room(&self, pod: &Pod) -> bool {
        match self.groups.as_ref().and_then(|groups| groups.gang_of(pod)) {
            Some(gang) => gang.is_available(),
            None => self.is_counted(&pod.name),
        }
    }

    /// Takes `pod` off the count, and adds its reservation to the status.
    pub fn reserve(&mut self, pod: &Pod, mut reservation: Reservation) -> Reservation {
        let (adds_room, is_counted) = (self.adds_room(pod), self.is_counted(&pod.name));
        self.own.available = self.own.available.saturating_sub(adds_room.into());
        self.agreed.available = self.agreed.available.saturating_sub(adds_room.into());
        self.pods.available = self.pods.available.saturating_sub(is_counted.into());
        let is_settling = self.settling.remove(&pod.name).is_some();
        if let Some((groups, cached)) = self.groups.as_mut().zip(self.namespace.index().pods.get(&pod.name)) {
            groups.reserve(cached, is_counted, is_settling);
        }
        if let Some(topology) = &mut self.topology {
            topology.admit(pod);
        }
        reservation.follow(self.held.iter().map(|held| &*held.reservation).filter(|r| r.uid == pod.uid));
        *self.reserved.entry(pod.name.clone()).or_default() |= reservation.removal;
        let entry = Entry::made_at(self.view.now);
        self.held.push(Held { reservation: Cow::Owned(reservation.clone()), entry, inherited: false });
        reservation
    }
}

fn held<'a>(namespace: &'a Namespace, budget: &'a Budget, position: u64) -> Vec<Held<'a>> {
    let counts = |reservation, entry| !budget.has_ended(reservation, entry, namespace.index(), position);
    let own = budget.ledger.entries.iter().filter(|(reservation, entry)| counts(reservation, entry));
    let mut held: Vec<_> = own
        .map(|(reservation, entry)| Held {
            reservation: Cow::Borrowed(reservation),
            entry: *entry,
            inherited: false,
        })
        .collect();
    for (origin, reservation, entry) in namespace.inherited(budget) {
        let is_copy = |other: &Reservation| other.is_same_admission(reservation);
        let is_known =
            budget.ledger.entries.keys().any(is_copy) || held.iter().any(|held| is_copy(&held.reservation));
        if counts(reservation, entry) && !is_known {
            // The copy names its origin, which therefore does not take it back.
            let mut copy = reservation.clone();
            copy.budgets.insert(origin.digest());
            held.push(Held { reservation: Cow::Owned(copy), entry: *entry, inherited: true });
        }
    }
    held
}
