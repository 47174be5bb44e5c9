//! Which workloads are kept, as far as the cache tells.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::served::Served;
use crate::{
    budgets::{
        api::{Owner, route::KUBE_SYSTEM},
        count::{namespace::Namespace, view::Now},
        index::{
            Index,
            kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
            pod::Pod,
            workload::Workload,
        },
        policies::{Policy, Rules},
    },
    runtime::{discovery::PODS, selector::PackedLabels},
};

/// All that a ruling depends on, besides the request and live reads.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub namespaces: &'a BTreeMap<String, Namespace>,
    pub skipped: &'a BTreeSet<String>,
    pub policies: &'a [Policy],
    pub served: &'a Served,
    pub now: Now,
}

/// A workload that is kept, and why.
#[derive(Clone, Debug)]
pub struct Kept {
    pub namespace: String,
    pub workload: Owner,
    pub available: usize,
    /// The policy that it is old enough for. `None` if it is kept by its own annotation.
    pub policy: Option<String>,
    pub audit: bool,
}

/// The pods of a workload and of its sets.
pub fn pods_of<'a>(index: &'a Index, workload: &'a Owner) -> impl Iterator<Item = &'a Pod> {
    index.owners.sets_of(&workload.name).chain([workload]).flat_map(|owner| index.pods.of(owner))
}

impl<'a> World<'a> {
    /// `None` if nothing is kept there.
    pub fn namespace(&self, name: &str) -> Option<&'a Namespace> {
        let is_left_out = name == KUBE_SYSTEM || self.skipped.contains(name);
        self.namespaces.get(name).filter(|namespace| !is_left_out && !namespace.index().terminating)
    }

    /// The policies that are in force in a namespace.
    pub fn policies_in(
        &self,
        namespace: &'a Namespace,
    ) -> impl Iterator<Item = (&'a Policy, &'a Rules)> + use<'a> {
        let in_force = self.policies.iter().filter_map(|policy| Some((policy, policy.in_force()?)));
        in_force.filter(|(_, rules)| rules.namespaces.matches(&namespace.index().labels))
    }

    /// Whether an annotation that keeps something in this namespace only warns.
    pub fn only_audits(&self, namespace: &'a Namespace) -> bool {
        let modes = self.policies_in(namespace).filter(|(_, rules)| rules.keep_after.is_some());
        modes.map(|(_, rules)| rules.settings.audit).min().unwrap_or(false)
    }

    /// A Deployment or a StatefulSet that has no owner, or that is kept by its annotation.
    pub fn kept(&self, namespace: &'a Namespace, owner: &Owner, found: &Workload) -> Option<Kept> {
        if !(owner.name.is_a(DEPLOYMENTS) || owner.name.is_a(STATEFUL_SETS)) || found.deleting {
            return None;
        }
        match found.keep() {
            Some(true) => Some(Kept {
                namespace: namespace.name.clone(),
                workload: owner.clone(),
                available: pods_of(namespace.index(), owner).filter(|pod| pod.is_available()).count(),
                policy: None,
                audit: self.only_audits(namespace),
            }),
            None if !found.is_owned && found.wants_pods() => {
                self.by_policy(namespace, owner, found.created, found.template.as_ref()?)
            }
            _ => None,
        }
    }

    pub fn all_kept(self, namespace: &'a Namespace) -> impl Iterator<Item = Kept> {
        let watched = namespace.index().owners.watched().iter().filter(|(name, _)| !name.is_set());
        watched.filter_map(move |(name, found)| {
            self.kept(namespace, &Owner { name: name.clone(), uid: found.uid.clone() }, found)
        })
    }

    /// The workloads that an operator runs, and that would be kept if they had no owner. `is_meant` picks some by the
    /// owner of their pods, before any costly look.
    pub fn operators(
        self,
        namespace: &'a Namespace,
        is_meant: impl Fn(&Owner) -> bool,
    ) -> impl Iterator<Item = Kept> {
        let index = namespace.index();
        index.pods.owners().filter(move |direct| is_meant(direct)).filter_map(move |direct| {
            let chain = index.owners.chain(Some(direct));
            let (workload, link) = chain.workload()?;
            let is_operators = match (workload.name.watched_kind(), link.found()) {
                (_, Some(found)) if found.deleting || found.keep() == Some(false) => false,
                (Some(DEPLOYMENTS | STATEFUL_SETS | REPLICA_SETS), Some(found)) => found.is_owned,
                (Some(_), _) => false,
                (None, _) => workload.name.is_custom() && !workload.name.is_a(PODS),
            };
            // levee may not be able to read a custom kind, but it is at least as old as its pods.
            let of_owners =
                chain.links.iter().filter_map(|(_, link)| link.found()).map(|found| found.created);
            let created =
                of_owners.chain(index.pods.of(direct).map(|pod| pod.created)).filter(|at| *at > 0).min()?;
            let labels =
                &index.pods.of(direct).next().filter(|_| is_operators && !chain.is_torn_down())?.labels;
            self.by_policy(namespace, workload, created, labels)
        })
    }

    /// `created` is in Unix seconds, and `labels` are those of the workload's pods.
    fn by_policy(
        &self,
        namespace: &'a Namespace,
        workload: &Owner,
        created: i64,
        labels: &PackedLabels,
    ) -> Option<Kept> {
        let age = Duration::from_secs(self.now.wall.as_second().saturating_sub(created).try_into().ok()?);
        let keeping = self.policies_in(namespace).filter(|(_, rules)| {
            rules.keep_after.is_some_and(|after| age >= after) && rules.pods.matches(labels)
        });
        let (policy, rules) = keeping.min_by_key(|(_, rules)| rules.settings.audit)?;
        let available = pods_of(namespace.index(), workload).filter(|pod| pod.is_available()).count();
        (available > 0 || self.served.has_lately(workload, self.now.steady)).then(|| Kept {
            namespace: namespace.name.clone(),
            workload: workload.clone(),
            available,
            policy: Some(policy.name.clone()),
            audit: rules.settings.audit,
        })
    }
}
