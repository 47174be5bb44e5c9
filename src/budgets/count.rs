//! Which pods a budget covers, how many there should be, and how many are available.
//!
//! A [`Namespace`] keeps each budget's members and size current as the index changes. A [`Count`]
//! is one budget at one moment, with its reservations taken off.

pub mod budget;
pub mod fault;
mod forced;
pub mod ledger;
pub mod members;
pub mod namespace;
pub mod remembered;
mod restarts;
pub mod sizing;
mod status;
pub mod topology;
pub mod view;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use self::{
    budget::Budget,
    fault::{Fault, HiddenOwner},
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
    /// By this replica's view alone.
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
            own,
            agreed,
            active: 0,
            held,
            reserved,
            topology,
            forced: None,
        };
        count.tally();
        count.find_gaps();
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
        let mut lacking = unknown_sizing.size().saturating_sub(unknown.total.available);
        for pod in self.reserved.keys().filter_map(|name| self.index().pods.get(name)) {
            let is_unknown =
                || pod.is_available() && self.budget.covers(pod, self.index()) == Membership::Unknown;
            lacking = lacking.saturating_add((self.is_serving(pod) || is_unknown()).into());
        }

        let size = sizing.size();
        let total = settings.total.unwrap_or(size);
        let available = tally.available.saturating_sub(lacking);
        let own = Counts { total, size, desired: settings.limit.desired(total), available };
        let number = |stored: i32| u32::try_from(stored).unwrap_or(0);
        self.agreed = self.budget.counted().filter(|_| !self.view.leader).map_or(own, |stored| Counts {
            total: own.total.max(number(stored.total_replicas)),
            desired: own.desired.max(number(stored.desired_available)),
            available: own.available.min(number(stored.current_available)),
            size,
        });
        (self.own, self.active) = (own, tally.active);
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
            None => self.agreed.total.saturating_sub(self.agreed.available),
        };
        let out: Vec<_> = self.unavailable().map(|(pod, _)| pod).collect();
        let mut topology = Topology::new(key, nodes, self.budget.stored.as_ref(), out.into_iter(), shortfall);
        if shortfall < u32::MAX {
            topology.clear_whole(|| self.members());
        }
        self.topology = Some(topology);
    }

    /// The active members. It looks at every pod in the namespace.
    fn members(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let (budget, index) = (self.budget, self.index());
        index.pods.iter().filter(move |pod| pod.is_active() && budget.covers(pod, index) == Membership::In)
    }

    /// How many more pods may be disrupted.
    pub fn allowed(&self) -> u32 {
        if self.fault.is_some() { 0 } else { self.agreed.allowed() }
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
        unavailable.filter_map(|pod| Some((pod, pod.why_unavailable()?))).chain(reserved)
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
        !self.is_reserved(name) && self.index().pods.get(name).is_some_and(|pod| self.is_serving(pod))
    }

    /// Takes `pod` off the count, and adds its reservation to the status.
    pub fn reserve(&mut self, pod: &Pod, mut reservation: Reservation) -> Reservation {
        if self.is_counted(&pod.name) {
            self.own.available = self.own.available.saturating_sub(1);
            self.agreed.available = self.agreed.available.saturating_sub(1);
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
