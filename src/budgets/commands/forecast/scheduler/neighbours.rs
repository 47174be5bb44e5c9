//! Counts, for each node, the pods that rules between pods ask about. A placement then costs no look at other pods.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{PodAffinityTerm, TopologySpreadConstraint};

use super::Tenant;
use crate::{
    budgets::api::digest,
    runtime::selector::{Labels, Selector, SelectorIndex},
};

type NamespaceLabels = BTreeMap<String, BTreeMap<String, String>>;
/// How many pods each node has, by the node's number. A node with none is left out.
pub type PodsByNode = BTreeMap<usize, i32>;

/// The pods that an anti-affinity term or a spread constraint is about.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Group {
    /// `None` for all.
    namespaces: Option<BTreeSet<String>>,
    selector: Selector,
}

/// Every group that some pod names.
#[derive(Default)]
struct Groups {
    numbers: HashMap<Group, usize>,
    selectors: Vec<Selector>,
    by_namespace: BTreeMap<String, SelectorIndex<usize>>,
    in_any_namespace: SelectorIndex<usize>,
    namespace_labels: NamespaceLabels,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tally {
    Members(usize),
    /// The pods that keep a group out of their domain of this topology key.
    Repellers(usize, String),
    /// The pods of one controller, by a digest of its UID.
    Siblings(u32),
}

#[derive(Clone, Default)]
pub struct Neighbours {
    groups: Arc<Groups>,
    tallies: BTreeMap<Tally, PodsByNode>,
}

impl Groups {
    fn of_term(&self, term: &PodAffinityTerm, tenant: &Tenant<'_>) -> Option<Group> {
        let selector = Selector::try_from(term.label_selector.as_ref()?).ok()?;
        let mut namespaces = BTreeSet::from_iter(term.namespaces.iter().flatten().cloned());
        match term.namespace_selector.as_ref().map(Selector::try_from) {
            Some(Ok(chosen)) if chosen.is_empty() => return Some(Group { namespaces: None, selector }),
            Some(Ok(chosen)) => {
                let matching = self.namespace_labels.iter().filter(|(_, labels)| chosen.matches(*labels));
                namespaces.extend(matching.map(|(name, _)| name.clone()));
            }
            None if namespaces.is_empty() => _ = namespaces.insert(tenant.namespace.to_owned()),
            Some(Err(_)) | None => {}
        }
        Some(Group { namespaces: Some(namespaces), selector })
    }

    fn of_constraint(constraint: &TopologySpreadConstraint, tenant: &Tenant<'_>) -> Option<Group> {
        let mut selector = constraint.label_selector.clone()?;
        for key in constraint.match_label_keys.iter().flatten() {
            if let Some(value) = tenant.labels.label(key) {
                selector.match_labels.get_or_insert_default().insert(key.clone(), value.to_owned());
            }
        }
        Some(Group {
            namespaces: Some([tenant.namespace.to_owned()].into()),
            selector: Selector::try_from(&selector).ok()?,
        })
    }

    fn insert(&mut self, group: Group) {
        if self.numbers.contains_key(&group) {
            return;
        }
        let number = self.selectors.len();
        match &group.namespaces {
            None => self.in_any_namespace.insert(&group.selector, &number),
            Some(namespaces) => {
                for namespace in namespaces {
                    self.by_namespace.entry(namespace.clone()).or_default().insert(&group.selector, &number);
                }
            }
        }
        self.selectors.push(group.selector.clone());
        self.numbers.insert(group, number);
    }

    /// The groups that the pod is in.
    fn around(&self, tenant: &Tenant<'_>) -> Vec<usize> {
        let indexes = self.by_namespace.get(tenant.namespace).into_iter().chain([&self.in_any_namespace]);
        let candidates = indexes.flat_map(|index| index.candidates(tenant.labels)).copied();
        candidates.filter(|number| self.selectors[*number].matches(tenant.labels)).collect()
    }

    /// The groups that the pod's anti-affinity names, each with its topology key.
    fn shunned_by<'t>(&self, tenant: &Tenant<'t>) -> Vec<(usize, &'t String)> {
        let number = |term| self.numbers.get(&self.of_term(term, tenant)?).copied();
        tenant
            .needs
            .anti_affinity
            .iter()
            .filter_map(|term| Some((number(term)?, &term.topology_key)))
            .collect()
    }
}

impl Neighbours {
    /// Knows the rules of these pods, and counts none yet.
    pub fn new<'t>(tenants: impl Iterator<Item = Tenant<'t>>, namespace_labels: &NamespaceLabels) -> Self {
        let mut groups = Groups { namespace_labels: namespace_labels.clone(), ..Groups::default() };
        for tenant in tenants {
            let terms = tenant.needs.anti_affinity.iter().filter_map(|term| groups.of_term(term, &tenant));
            let constraints =
                tenant.needs.spread.iter().filter_map(|rule| Groups::of_constraint(rule, &tenant));
            for group in Vec::from_iter(terms.chain(constraints)) {
                groups.insert(group);
            }
        }
        Self { groups: Arc::new(groups), tallies: BTreeMap::new() }
    }

    /// The tallies in which the pod counts.
    pub fn tallies_of(&self, tenant: &Tenant<'_>) -> Vec<Tally> {
        let mut tallies = Vec::from_iter(self.groups.around(tenant).into_iter().map(Tally::Members));
        let shunned = self.groups.shunned_by(tenant).into_iter();
        tallies.extend(shunned.map(|(group, key)| Tally::Repellers(group, key.clone())));
        tallies.extend(tenant.owner.map(|uid| Tally::Siblings(digest([uid]))));
        tallies
    }

    /// Notes that `node` has `pods` more in these tallies. That may be negative.
    pub fn count(&mut self, tallies: &[Tally], node: usize, pods: i32) {
        for tally in tallies {
            let by_node = self.tallies.entry(tally.clone()).or_default();
            let count = by_node.entry(node).or_default();
            *count += pods;
            if *count == 0 {
                by_node.remove(&node);
            }
        }
    }

    /// The nodes whose domain the pod may not enter, by its own terms or by those of running pods. Each comes with
    /// the topology key.
    pub fn rivals<'s>(&'s self, tenant: &Tenant<'s>) -> Vec<(&'s String, &'s PodsByNode)> {
        let mut rivals = Vec::new();
        for (group, key) in self.groups.shunned_by(tenant) {
            rivals.extend(self.tallies.get(&Tally::Members(group)).map(|nodes| (key, nodes)));
        }
        for group in self.groups.around(tenant) {
            let of_group = Tally::Repellers(group, String::new())..Tally::Repellers(group + 1, String::new());
            for (tally, nodes) in self.tallies.range(of_group) {
                if let Tally::Repellers(_, key) = tally {
                    rivals.push((key, nodes));
                }
            }
        }
        rivals
    }

    /// The pods that a constraint counts, and whether it would count this one too.
    pub fn spread(
        &self,
        constraint: &TopologySpreadConstraint,
        tenant: &Tenant<'_>,
    ) -> (Option<&PodsByNode>, bool) {
        let Some(group) = Groups::of_constraint(constraint, tenant) else { return (None, false) };
        let pods =
            self.groups.numbers.get(&group).and_then(|number| self.tallies.get(&Tally::Members(*number)));
        (pods, group.selector.matches(tenant.labels))
    }

    pub fn siblings(&self, tenant: &Tenant<'_>) -> Option<&PodsByNode> {
        self.tallies.get(&Tally::Siblings(digest([tenant.owner?])))
    }
}
