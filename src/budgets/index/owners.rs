//! The owners in one namespace, the chain of them above a pod, and which of them is its workload.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use super::{
    children::Children,
    kinds::DEPLOYMENTS,
    workload::{Failure, Size, Workload},
};
use crate::budgets::api::{Owner, OwnerName};

/// Real chains have up to five links. The limit also ends a cycle.
const MAX_LINKS: usize = 8;

static SIZELESS: LazyLock<Workload> = LazyLock::new(Workload::default);

/// What a live read of an owner showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup {
    Found(Box<Workload>),
    Gone,
    Failed(Failure),
}

impl Lookup {
    fn parent(&self) -> Option<&Owner> {
        match self {
            Self::Found(workload) => workload.owner.as_ref(),
            Self::Gone | Self::Failed(_) => None,
        }
    }

    /// Whether a part of it is missing for a reason that may pass.
    pub fn may_improve(&self) -> bool {
        match self {
            Self::Found(workload) => {
                matches!(&workload.size, Size::Unreadable(failure) if failure.may_pass())
                    || workload.hidden.as_ref().is_some_and(Failure::may_pass)
            }
            Self::Gone => false,
            Self::Failed(failure) => failure.may_pass(),
        }
    }
}

/// What is known of one owner.
#[derive(Clone, Copy, Debug)]
pub enum Link<'a> {
    Found(&'a Workload),
    Gone,
    Failed(&'a Failure),
    /// No watch has shown it, which may only mean that the watch is behind. It needs a lookup.
    Unread,
}

impl<'a> Link<'a> {
    pub fn found(self) -> Option<&'a Workload> {
        if let Self::Found(workload) = self { Some(workload) } else { None }
    }

    /// Whether it is not known what stands above it.
    pub(super) fn is_broken(self) -> bool {
        match self {
            Self::Unread | Self::Failed(_) => true,
            Self::Found(workload) => workload.hidden.is_some(),
            Self::Gone => false,
        }
    }

    fn is_sizeless(self) -> bool {
        self.found().is_some_and(|workload| workload.size == Size::None)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Owners {
    watched: BTreeMap<OwnerName, Workload>,
    /// Kinds that are not watched, and watched ones that were missing.
    looked_up: BTreeMap<Owner, Lookup>,
    watched_children: Children,
    looked_up_children: Children,
}

impl Owners {
    pub fn is_empty(&self) -> bool {
        self.watched.is_empty() && self.looked_up.is_empty()
    }

    pub fn watched(&self) -> &BTreeMap<OwnerName, Workload> {
        &self.watched
    }

    pub fn looked_up(&self) -> &BTreeMap<Owner, Lookup> {
        &self.looked_up
    }

    /// The watched ReplicaSets and ReplicationControllers below any owner of that name.
    pub fn sets_of(&self, owner: &OwnerName) -> impl Iterator<Item = &Owner> {
        let children = self.watched_children.below(owner).flat_map(|(_, children)| children);
        children.filter(|child| child.name.is_set())
    }

    /// Each reference that other owners have to one of that name, with those that have it.
    pub(super) fn children_of(&self, name: &OwnerName) -> impl Iterator<Item = (&Owner, &Vec<Owner>)> {
        self.watched_children.below(name).chain(self.looked_up_children.below(name))
    }

    /// These names, and those of all owners that are known to be below one of them.
    pub fn with_descendants<'a>(
        &'a self,
        tops: impl Iterator<Item = &'a OwnerName>,
    ) -> BTreeSet<&'a OwnerName> {
        let (mut found, mut unvisited) = (BTreeSet::new(), Vec::from_iter(tops));
        while let Some(name) = unvisited.pop() {
            if found.insert(name) {
                let children = self.children_of(name).flat_map(|(_, children)| children);
                unvisited.extend(children.map(|child| &child.name));
            }
        }
        found
    }

    /// The owners above everything of that name that is watched or has been looked up.
    pub(super) fn parents_of(&self, name: &OwnerName) -> Vec<OwnerName> {
        let looked_up = self.lookups_named(name).filter_map(|(_, lookup)| lookup.parent());
        let watched = self.watched.get(name).and_then(|workload| workload.owner.as_ref());
        looked_up.chain(watched).map(|parent| parent.name.clone()).collect()
    }

    fn lookups_named(&self, name: &OwnerName) -> impl Iterator<Item = (&Owner, &Lookup)> {
        self.looked_up.range(Owner::named(name)..).take_while(move |(owner, _)| owner.name == *name)
    }

    /// The sets of one watched Deployment, each with its size, from the oldest revision to the newest.
    pub fn revisions_of(&self, deployment: &Owner) -> Vec<(&Owner, u32)> {
        let sets = self.sets_of(&deployment.name).filter_map(|name| {
            let set = self.link(name).found().filter(|set| set.owner.as_ref() == Some(deployment))?;
            Some((set.rollout.revision, name, set.size.number()?))
        });
        BTreeSet::from_iter(sets).into_iter().map(|(_, name, size)| (name, size)).collect()
    }

    /// Stores what a watch shows, which replaces any lookup of that name.
    pub fn set_watched(&mut self, name: &OwnerName, new: Option<Workload>) {
        for owner in Vec::from_iter(self.lookups_named(name).map(|(owner, _)| owner.clone())) {
            self.set_lookup(&owner, None);
        }
        if let Some(Workload { owner: Some(parent), uid, .. }) = self.watched.remove(name) {
            self.watched_children.remove(&parent, &Owner { name: name.clone(), uid });
        }
        let Some(workload) = new else { return };
        if let Some(parent) = &workload.owner {
            self.watched_children.insert(parent, Owner { name: name.clone(), uid: workload.uid.clone() });
        }
        self.watched.insert(name.clone(), workload);
    }

    pub fn set_lookup(&mut self, owner: &Owner, lookup: Option<Lookup>) {
        if let Some(parent) = self.looked_up.remove(owner).as_ref().and_then(Lookup::parent) {
            self.looked_up_children.remove(parent, owner);
        }
        let Some(lookup) = lookup else { return };
        if let Some(parent) = lookup.parent() {
            self.looked_up_children.insert(parent, owner.clone());
        }
        self.looked_up.insert(owner.clone(), lookup);
    }

    /// Whether only a live read can tell of this owner.
    pub fn needs_lookup(&self, owner: &Owner) -> bool {
        !owner.name.ends_a_chain() && self.shown_by_watch(owner).is_none()
    }

    fn shown_by_watch(&self, owner: &Owner) -> Option<&Workload> {
        self.watched.get(&owner.name).filter(|workload| owner.matches_uid(&workload.uid))
    }

    pub fn link(&self, owner: &Owner) -> Link<'_> {
        if let Some(workload) = self.shown_by_watch(owner) {
            return Link::Found(workload);
        }
        match self.looked_up.get(owner) {
            Some(Lookup::Found(workload)) => Link::Found(workload),
            Some(Lookup::Gone) => Link::Gone,
            Some(Lookup::Failed(failure)) => Link::Failed(failure),
            None if owner.name.ends_a_chain() => Link::Found(&SIZELESS),
            None => Link::Unread,
        }
    }

    /// The controller owners from `first` upwards, as far as they are known.
    pub fn chain<'a>(&'a self, first: Option<&'a Owner>) -> Chain<'a> {
        let mut links = Vec::new();
        let mut next = first;
        while let Some(owner) = next
            && links.len() < MAX_LINKS
        {
            let link = self.link(owner);
            next = link.found().and_then(|workload| workload.owner.as_ref());
            links.push((owner, link));
        }
        Chain { links }
    }
}

pub struct Chain<'a> {
    pub links: Vec<(&'a Owner, Link<'a>)>,
}

impl<'a> Chain<'a> {
    pub fn names(&self, name: &OwnerName) -> bool {
        self.links.iter().any(|(owner, _)| owner.name == *name)
    }

    /// The link above which nothing is known, with the reason if it has been read.
    pub fn break_point(&self) -> Option<(&'a Owner, Option<&'a Failure>)> {
        match *self.links.last()? {
            (owner, Link::Unread) => Some((owner, None)),
            (owner, Link::Failed(failure)) => Some((owner, Some(failure))),
            (owner, Link::Found(workload)) => Some((owner, Some(workload.hidden.as_ref()?))),
            (_, Link::Gone) => None,
        }
    }

    /// The nearest owner whose size counts pods, or else the direct one. Where that cannot be told
    /// it is the link that is in the way.
    ///
    /// A custom kind above a StatefulSet or a Deployment is never the workload, since its scale may
    /// count shards or groups.
    pub fn workload(&self) -> Option<(&'a Owner, Link<'a>)> {
        self.links.get(self.sized_position().unwrap_or(0)).copied()
    }

    /// The links that [`Self::workload`] depends on.
    pub fn consulted(&self) -> impl Iterator<Item = &'a Owner> {
        let links = self.sized_position().map_or(self.candidates().max(1), |position| position + 1);
        self.links.iter().take(links).map(|(owner, _)| *owner)
    }

    fn begins_with_set(&self) -> bool {
        self.links.first().is_some_and(|(owner, _)| owner.name.is_set())
    }

    /// How many links, from the first, could be the workload.
    fn candidates(&self) -> usize {
        let is_custom = |owner: &Owner| owner.name.watched_kind().is_none();
        match self.links.get(1) {
            Some((parent, _)) if self.begins_with_set() => {
                1 + usize::from(is_custom(parent) || parent.name.is_a(DEPLOYMENTS))
            }
            _ => self.links.iter().take_while(|(owner, _)| is_custom(owner)).count(),
        }
    }

    /// The first candidate that has a size, or may have. A set gives way to an owner that has.
    fn sized_position(&self) -> Option<usize> {
        (usize::from(self.begins_with_set())..self.candidates())
            .find(|position| self.links.get(*position).is_some_and(|(_, link)| !link.is_sizeless()))
    }

    /// Whether the pods below are meant to go, so that holding them back would only wedge a
    /// controller. An old ReplicaSet at zero is a rollout, unless its Deployment recreates.
    pub fn is_torn_down(&self) -> bool {
        let first = self.links.first().and_then(|(_, link)| link.found());
        let is_empty_set = self.begins_with_set() && first.is_some_and(|set| !set.wants_pods());
        match self.workload() {
            Some((_, Link::Gone)) => true,
            Some((_, Link::Found(workload))) => match workload.size {
                _ if workload.deleting => true,
                Size::Pods(pods) => pods == 0 || (workload.recreates && is_empty_set),
                Size::Scale(scale) => scale == 0 && (is_empty_set || !self.begins_with_set()),
                Size::None | Size::Unreadable(_) => false,
            },
            _ => false,
        }
    }
}
