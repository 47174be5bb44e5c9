//! The workloads of a namespace, and which of them a selector or a `targetRef` reaches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Snapshot;
use crate::{
    budgets::{
        api::{Owner, OwnerName, settings::Target},
        index::{
            kinds::{DAEMON_SETS, DEPLOYMENTS, JOBS},
            owners::{Chain, Link, Owners},
            workload::{Failure, Size},
        },
    },
    runtime::selector::{PackedLabels, Selector},
};

/// What a policy decides about: the owner that gives some pods their size, or a bare pod.
#[derive(Default)]
pub struct Workload<'a> {
    pub name: Option<OwnerName>,
    uid: &'a str,
    /// Its `levee.dev/` annotations.
    pub overrides: Option<&'a BTreeMap<String, String>>,
    pub class: Class,
    /// An operator runs it, and may move its pods by deleting them.
    pub is_managed: bool,
    pub size: u32,
    /// The labels that its `/scale` or its spec selects on.
    pub selector: Option<&'a PackedLabels>,
    /// Its own pod template, if levee can see one.
    template: Option<&'a PackedLabels>,
    /// The templates of its sets that are in use.
    sets: Vec<&'a PackedLabels>,
    pub pods: Vec<&'a PackedLabels>,
    /// A surge has detached one of its pods.
    pub is_surging: bool,
    /// Every owner that is known above its pods.
    owners: BTreeSet<&'a OwnerName>,
    /// The owner above which nothing is known, with the cause if it has been read.
    pub hidden: Option<(&'a Owner, Option<&'a Failure>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Class {
    /// A Deployment, a StatefulSet, or anything else with a `/scale`.
    Scalable,
    /// A Job, a DaemonSet, a bare pod, or a custom kind without a size.
    #[default]
    Other,
    /// Holds the cause.
    Unreadable(String),
}

impl<'a> Workload<'a> {
    /// `None` if it is gone or going.
    fn new(owner: &Owner, link: Link<'a>, owners: &Owners) -> Option<Self> {
        let name = Some(owner.name.clone());
        let unreadable =
            |cause: &dyn std::fmt::Display| Class::Unreadable(format!("{}: {cause}", owner.name));
        let found = match link {
            Link::Found(found) if !found.deleting => found,
            Link::Found(_) | Link::Gone => return None,
            Link::Failed(failure) => {
                return Some(Self { name, class: unreadable(failure), ..Self::default() });
            }
            Link::Unread => {
                return Some(Self { name, class: unreadable(&"not read yet"), ..Self::default() });
            }
        };
        let class = match (&found.size, found.hidden.as_ref().filter(|failure| failure.may_pass())) {
            (Size::Unreadable(failure), _) | (_, Some(failure)) => unreadable(failure),
            (Size::None, _) => Class::Other,
            _ if owner.name.is_a(JOBS) || owner.name.is_a(DAEMON_SETS) => Class::Other,
            _ => Class::Scalable,
        };
        let is_custom = |owner: &Owner| owner.name.watched_kind().is_none() && owners.needs_lookup(owner);
        Some(Self {
            name,
            is_managed: found.owner.as_ref().is_some_and(is_custom)
                || (class == Class::Other && is_custom(owner)),
            uid: &found.uid,
            overrides: found.overrides.as_deref(),
            class,
            size: found.size.number().unwrap_or(0),
            selector: Some(&found.selector),
            template: found.template.as_ref(),
            ..Self::default()
        })
    }

    pub fn reference(&self) -> Option<Owner> {
        Some(Owner { name: self.name.clone()?, uid: self.uid.into() })
    }

    fn templates(&self) -> impl Iterator<Item = &'a PackedLabels> {
        self.template.iter().chain(&self.sets).copied()
    }

    /// The labels of its pods, and of those that it will make.
    pub fn labels(&self) -> impl Iterator<Item = &'a PackedLabels> {
        self.templates().chain(self.pods.iter().copied())
    }

    /// Where levee cannot see its template, its sets and pods stand for that.
    pub fn has_template_matching(&self, selector: &Selector) -> bool {
        match self.template {
            Some(template) => selector.matches(template),
            None => self.labels().any(|labels| selector.matches(labels)),
        }
    }

    /// How many of its pods `selector` should find.
    pub fn size_within(&self, selector: &Selector) -> u32 {
        if self.templates().any(|template| selector.matches(template)) {
            return self.size;
        }
        self.pods.iter().filter(|labels| selector.matches(**labels)).count() as u32
    }
}

/// A workload is known by its position in `all`.
#[derive(Default)]
pub struct Workloads<'a> {
    pub all: Vec<Workload<'a>>,
    /// The owners that must be read to tell what a workload is.
    pub unread: BTreeSet<&'a Owner>,
    positions: BTreeMap<OwnerName, usize>,
    by_owner: HashMap<&'a OwnerName, Vec<usize>>,
    /// Spares each of a thousand selectors a look at each of a thousand workloads.
    by_label: HashMap<(&'a str, &'a str), Vec<usize>>,
}

impl<'a> Workloads<'a> {
    pub fn of(Snapshot { owners, pods, .. }: &'a Snapshot) -> Self {
        let mut workloads = Self::default();
        for (name, watched) in owners.watched() {
            let own = Owner { name: name.clone(), uid: watched.uid.clone() };
            let Some((top, _)) = owners.chain(Some(&own)).workload() else { continue };
            let is_top = *top == own;
            // A workload that is scaled to zero keeps its budget. Old sets and finished Jobs are history.
            if !watched.wants_pods() && (name.is_a(JOBS) || (name.is_set() && watched.owner.is_some())) {
                continue;
            }
            let above = owners.chain(watched.owner.as_ref());
            if !is_top
                && let Some(parent) = &watched.owner
                && matches!(owners.link(parent), Link::Unread)
            {
                workloads.unread.insert(parent);
            }
            if let Some(workload) = workloads.entry(top, owners, &above) {
                workload.owners.insert(name);
                if !is_top {
                    workload.sets.extend(&watched.template);
                }
            }
        }
        for (owner, labels) in pods {
            let chain = owners.chain(owner.as_deref());
            let Some((top, link)) = chain.workload() else {
                workloads.all.push(Workload { size: 1, pods: vec![labels], ..Workload::default() });
                continue;
            };
            if matches!(link, Link::Unread) {
                workloads.unread.insert(top);
            }
            if let Some(workload) = workloads.entry(top, owners, &chain) {
                workload.pods.push(labels);
                workload.is_surging |= owner.as_ref().is_some_and(|owner| owner.name.is_a(DEPLOYMENTS));
            }
        }
        // What a `targetRef` of such a kind would reach depends on every chain of owners.
        let may_own_others = |workload: &Workload<'_>| {
            workload.class == Class::Scalable
                && workload.name.as_ref().is_some_and(OwnerName::can_own_anything)
        };
        if workloads.all.iter().any(may_own_others) {
            let hidden = workloads.all.iter().filter_map(|workload| workload.hidden);
            workloads.unread.extend(hidden.filter(|(_, cause)| cause.is_none()).map(|(owner, _)| owner));
        }
        workloads.index();
        workloads
    }

    /// The workload of `top`, with what `chain` shows of the owners above its pods.
    fn entry(&mut self, top: &Owner, owners: &'a Owners, chain: &Chain<'a>) -> Option<&mut Workload<'a>> {
        let link = owners.link(top);
        // What a deleted namesake has left behind is not the new workload's.
        if matches!(link, Link::Gone) {
            return None;
        }
        if !self.positions.contains_key(&top.name) {
            self.all.push(Workload::new(top, link, owners)?);
            self.positions.insert(top.name.clone(), self.all.len() - 1);
        }
        let workload = self.all.get_mut(*self.positions.get(&top.name)?)?;
        workload.owners.extend(chain.links.iter().map(|(owner, _)| &owner.name));
        workload.hidden = chain.break_point().or(workload.hidden);
        Some(workload)
    }

    fn index(&mut self) {
        for (position, workload) in self.all.iter().enumerate() {
            for owner in &workload.owners {
                self.by_owner.entry(owner).or_default().push(position);
            }
            for label in workload.labels().flat_map(PackedLabels::iter) {
                let holders = self.by_label.entry(label).or_default();
                if holders.last() != Some(&position) {
                    holders.push(position);
                }
            }
        }
    }

    /// The workloads with a pod that `target` covers, or with a template for one.
    pub fn under(&self, target: &Target) -> Vec<(usize, &Workload<'a>)> {
        match target {
            Target::Labels(selector) => self.selected_by(selector),
            Target::Workload(owner) => {
                self.at(self.by_owner.get(&owner.name).into_iter().flatten()).collect()
            }
        }
    }

    pub fn selected_by(&self, selector: &Selector) -> Vec<(usize, &Workload<'a>)> {
        let holders = selector.equalities().map(|label| self.by_label.get(&label).map_or(&[][..], |all| all));
        let is_selected =
            |(_, workload): &(usize, &Workload<'_>)| workload.labels().any(|labels| selector.matches(labels));
        match holders.min_by_key(|holders| holders.len()) {
            Some(fewest) => self.at(fewest.iter()).filter(is_selected).collect(),
            None => self.all.iter().enumerate().filter(is_selected).collect(),
        }
    }

    fn at<'b>(
        &self,
        positions: impl Iterator<Item = &'b usize>,
    ) -> impl Iterator<Item = (usize, &Workload<'a>)> {
        positions.filter_map(|position| Some((*position, self.all.get(*position)?)))
    }
}

impl Snapshot {
    /// The owners to read, and to add to `owners`, before a plan is made. Each may lead to another.
    pub fn unread_owners(&self) -> Vec<Owner> {
        Workloads::of(self).unread.into_iter().cloned().collect()
    }
}
