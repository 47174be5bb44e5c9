//! Which rules a change to another object can affect. `None` stands for an object that was not, or
//! is no longer, there.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;

use super::{
    api::{BINDINGS, CLUSTERS, PAGES, POLICIES, ROLES, RULES},
    cluster::Cluster,
    controller::Placement,
    identity::{Binding, Reach, Role},
    pages::{self, Page},
    rule::Rule,
    stores::Stores,
};
use crate::runtime::{
    discovery::Kind,
    meta::Key,
    store::{State, Store, Versions},
    watch::Source,
};

impl Placement {
    pub(super) async fn follow(&self) {
        let Stores { rules, clusters, policies, roles, bindings, pages } = &self.stores;
        let (all, has_author) = (|_: &Rule| true, |rule: &Rule| rule.author.is_some());
        let has_policies = |rule: &Rule| !rule.policies.is_empty();
        tokio::join!(
            self.track(rules, RULES, all, |key, _| self.queue.push(key.clone())),
            self.track(clusters, CLUSTERS, all, |key, it| self.reschedule(|r| cluster(r, &key.name, it))),
            self.track(policies, POLICIES, has_policies, |key, _| self.reschedule(|r| policy(r, key))),
            self.track(roles, ROLES, has_author, |_, it| self.reschedule(|r| role(r, it))),
            self.track(bindings, BINDINGS, has_author, |_, it| self.reschedule(|r| binding(r, it))),
            self.track(pages, PAGES, all, |key, it| {
                let owners = page(&key.name, it).into_iter().map(|rule| Key::new(&key.namespace, rule));
                owners.filter(|rule| rules.get(rule).is_some()).for_each(|rule| self.queue.push(rule));
            }),
        );
    }

    /// Keeps a store current. Plans leave a store alone while it lists, so the end of a list queues
    /// every rule that `needs` it, and `changed` hears only of what happens between lists.
    async fn track<T: DeserializeOwned + PartialEq>(
        &self,
        store: &Store<T>,
        kind: Kind,
        needs: impl Fn(&Rule) -> bool,
        changed: impl Fn(&Key, Versions<T>),
    ) {
        let mut states = store.states();
        let lists = async {
            while states.changed().await.is_ok() {
                if store.state() != State::Listing {
                    self.queue_rules(|rule| rule.is_none_or(&needs));
                }
            }
        };
        let changes = store.follow(&self.context, Source::new(kind), |change| {
            if store.is_synced() {
                changed(&change.key, change.versions());
            }
        });
        tokio::join!(lists, changes);
    }

    fn reschedule(&self, concerned: impl Fn(&Rule) -> bool) {
        self.queue_rules(|rule| rule.is_some_and(|rule| !rule.foreign && concerned(rule)));
    }

    /// `wanted` gets `None` for a malformed rule.
    fn queue_rules(&self, wanted: impl Fn(Option<&Rule>) -> bool) {
        if self.stores.rules.is_synced() {
            self.stores.rules.scan(|rules| {
                let rules = rules.filter(|(_, entry)| wanted(entry.as_deref().ok()));
                rules.for_each(|(key, _)| self.queue.push(key.clone()));
            });
        }
    }
}

pub fn cluster(rule: &Rule, name: &str, versions: Versions<Cluster>) -> bool {
    let matters = match versions {
        [Some(old), Some(new)] => {
            let ranked_by = rule.hint.and_then(|hint| hint.resource);
            (&old.labels, old.terminating, &old.conditions) != (&new.labels, new.terminating, &new.conditions)
                || ranked_by.is_some_and(|resource| old.allocatable(resource) != new.allocatable(resource))
        }
        _ => true,
    };
    matters
        && (versions.into_iter().flatten().any(|cluster| rule.selects(cluster))
            || rule.decisions.iter().any(|incumbent| incumbent == name))
}

pub fn policy(rule: &Rule, key: &Key) -> bool {
    rule.policies.iter().flatten().any(|referred| referred == key)
}

pub fn binding(rule: &Rule, versions: Versions<Binding>) -> bool {
    let names = |author| versions.into_iter().flatten().any(|binding| binding.subjects.overlap(author));
    rule.author.as_ref().is_some_and(names)
}

pub fn role(rule: &Rule, versions: Versions<Role>) -> bool {
    rule.author.is_some() && versions.into_iter().flatten().any(|role| role.reach != Reach::NOTHING)
}

/// The names of the rules that own the page, and of the one that its name may have stopped or
/// started blocking.
pub fn page<'a>(name: &'a str, versions: Versions<'a, Page>) -> BTreeSet<&'a str> {
    let [old, new] = versions.map(|page| page.map(Page::rule));
    let namesake = pages::named_after(name).filter(|_| old != new || new.is_none());
    [old.flatten(), new.flatten(), namesake].into_iter().flatten().collect()
}
