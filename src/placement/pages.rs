//! Plans the writes that make PlacementDecisions mirror a rule's stored list.
//!
//! Consumers read the union of the pages, at any moment. So no step takes a cluster that is still
//! in the list off the only page that has it, whichever writes fail and wherever the process dies.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;

use super::{
    api::{PlacementDecision, RULES},
    rule::Rule,
};
use crate::runtime::meta::group_of;

pub const RULE_LABEL: &str = "cluster.open-cluster-management.io/placementrule";
const PAGE_SIZE: usize = 100;
const INFIX: &str = "-decision-";

/// The name of the rule that would give one of its pages this name.
pub fn named_after(page: &str) -> Option<&str> {
    page.rsplit_once(INFIX).map(|(rule, _)| rule)
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(from = "PlacementDecision")]
pub struct Page {
    pub name: String,
    pub resource_version: String,
    label: Option<String>,
    owners: Vec<OwnerReference>,
    clusters: Vec<String>,
    /// Whether an entry has a reason or a score, which a rule's pages never give.
    annotated: bool,
}

impl Page {
    /// The name of the rule that it belongs to.
    pub fn rule(&self) -> Option<&str> {
        match self.owners.iter().find(|owner| owner.controller == Some(true)) {
            Some(owner) => is_rule(owner).then_some(&owner.name),
            None => self.label.as_deref(),
        }
    }

    pub fn lists(&self, clusters: &[String]) -> bool {
        !self.annotated && self.clusters == clusters
    }

    /// A terminating rule adopts nothing: `--cascade=orphan` removes the owner on purpose.
    pub fn needs_adoption(&self, rule: &Rule) -> bool {
        let is_adopted = self.label.as_ref() == Some(&rule.key.name) && self.owners.contains(&owner(rule));
        !is_adopted && !rule.terminating
    }

    /// Its owners once `rule` is the controller.
    pub fn owners_under(&self, rule: &Rule) -> Vec<OwnerReference> {
        let others = self.owners.iter().filter(|other| !(is_rule(other) && other.name == rule.key.name));
        others.cloned().chain([owner(rule)]).collect()
    }
}

impl From<PlacementDecision> for Page {
    fn from(PlacementDecision { metadata, status }: PlacementDecision) -> Self {
        Self {
            name: metadata.name.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            label: metadata.labels.and_then(|mut labels| labels.remove(RULE_LABEL)),
            owners: metadata.owner_references.unwrap_or_default(),
            annotated: status.decisions.iter().any(|entry| !entry.reason.is_empty() || entry.score.is_some()),
            clusters: status.decisions.into_iter().map(|entry| entry.cluster_name).collect(),
        }
    }
}

fn is_rule(owner: &OwnerReference) -> bool {
    owner.kind == RULES.kind && group_of(&owner.api_version) == RULES.group
}

fn owner(rule: &Rule) -> OwnerReference {
    OwnerReference {
        api_version: RULES.preferred().api_version(),
        kind: RULES.kind.into(),
        name: rule.key.name.clone(),
        uid: rule.uid.clone(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Create or repair the page, and make it list these clusters.
    Write {
        name: String,
        stored: Option<Arc<Page>>,
        clusters: Vec<String>,
    },
    Delete(Arc<Page>),
}

/// A rule's pages during one reconcile. Ask for the [`Self::next_step`] and report how it went, until
/// there is none.
pub struct Plan<'a> {
    rule: &'a Rule,
    wanted: Vec<(String, &'a [String])>,
    ours: BTreeMap<String, Arc<Page>>,
    /// The names of objects that are not ours.
    taken: BTreeSet<String>,
    failed: BTreeSet<String>,
}

impl<'a> Plan<'a> {
    pub fn new(rule: &'a Rule) -> Self {
        let wanted =
            (1..).map(|number| page_name(rule, number)).zip(rule.decisions.chunks(PAGE_SIZE)).collect();
        Self { rule, wanted, ours: BTreeMap::new(), taken: BTreeSet::new(), failed: BTreeSet::new() }
    }

    /// Notes an object in the rule's namespace. `page` is `None` if it cannot be read.
    pub fn saw(&mut self, name: &str, page: Option<&Arc<Page>>) {
        let rule = Some(self.rule.key.name.as_str());
        if let Some(page) = page.filter(|page| page.rule() == rule) {
            self.ours.insert(name.to_owned(), page.clone());
        } else if name.starts_with(&self.rule.key.name) && named_after(name) == rule {
            self.taken.insert(name.to_owned());
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.ours.remove(name);
    }

    /// The write may or may not have happened, so nothing more is assumed of that page.
    pub fn failed(&mut self, name: &str) {
        self.forget(name);
        self.failed.insert(name.to_owned());
    }

    /// The names of the pages that the steps depend on.
    pub fn names(&self) -> BTreeSet<String> {
        let wanted = self.wanted.iter().map(|(name, _)| name).filter(|name| !self.taken.contains(*name));
        wanted.chain(self.ours.keys()).cloned().collect()
    }

    /// The wanted names that others have taken.
    pub fn blocked(&self) -> impl Iterator<Item = &String> {
        self.wanted.iter().map(|(name, _)| name).filter(|name| self.taken.contains(*name))
    }

    pub fn next_step(&self) -> Option<Step> {
        let is_right = |name: &String, clusters| {
            self.ours.get(name).is_some_and(|page| page.lists(clusters) && !page.needs_adoption(self.rule))
        };
        let wrong: Vec<_> = self.wanted.iter().filter(|(name, clusters)| !is_right(name, clusters)).collect();
        if wrong.is_empty() {
            let is_surplus = |page: &&Arc<Page>| self.wanted.iter().all(|(name, _)| *name != page.name);
            return self.ours.values().find(is_surplus).cloned().map(Step::Delete);
        }

        let listed: HashSet<&String> = self.rule.decisions.iter().collect();
        let sole_holders = self.sole_holders();
        let stranded_by = |name: &String, clusters: &[String]| -> Vec<String> {
            let held = self.clusters_on(name).filter(|held| sole_holders.get(held) == Some(&Some(name)));
            held.filter(|held| listed.contains(held) && !clusters.contains(held)).cloned().collect()
        };
        let writable: Vec<_> = wrong.iter().filter(|(name, _)| self.is_writable(name)).collect();
        if let Some((name, clusters)) =
            writable.iter().find(|(name, next)| stranded_by(name, next).is_empty())
        {
            return Some(self.write(name, clusters.to_vec()));
        }

        if writable.len() == wrong.len() && self.failed.is_empty() && !self.rule.terminating {
            // Pages that trade clusters each wait for another. A surplus page holds one's meanwhile.
            let (name, clusters) = writable.first()?;
            let mut spares = (self.wanted.len() + 1..).map(|number| page_name(self.rule, number));
            let spare = spares.find(|name| !self.ours.contains_key(name) && !self.taken.contains(name))?;
            return Some(
                self.write(&spare, stranded_by(name, clusters).into_iter().take(PAGE_SIZE).collect()),
            );
        }

        // These wait for a page that cannot be written, but evictions need not.
        writable.iter().find_map(|(name, _)| {
            let staying: Vec<_> =
                self.clusters_on(name).filter(|held| listed.contains(held)).cloned().collect();
            (staying.len() < self.clusters_on(name).count()).then(|| self.write(name, staying))
        })
    }

    /// Creating pages for a terminating rule would fight foreground deletion.
    fn is_writable(&self, name: &str) -> bool {
        self.ours.contains_key(name)
            || !(self.rule.terminating || self.taken.contains(name) || self.failed.contains(name))
    }

    fn clusters_on(&self, name: &str) -> impl Iterator<Item = &String> {
        self.ours.get(name).into_iter().flat_map(|page| &page.clusters)
    }

    /// For each published cluster, its page if it is on only one.
    fn sole_holders(&self) -> HashMap<&String, Option<&String>> {
        let mut holders = HashMap::new();
        for (name, page) in &self.ours {
            for cluster in &page.clusters {
                holders.entry(cluster).or_insert(Some(name)).take_if(|holder| *holder != name);
            }
        }
        holders
    }

    fn write(&self, name: &str, clusters: Vec<String>) -> Step {
        Step::Write { name: name.to_owned(), stored: self.ours.get(name).cloned(), clusters }
    }
}

fn page_name(rule: &Rule, number: usize) -> String {
    format!("{}{INFIX}{number}", rule.key.name)
}
