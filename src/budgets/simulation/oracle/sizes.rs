//! How many pods a budget should have, and from when levee has to know that.
//!
//! Where no object states an application's size, levee can only have learnt it by seeing all the pods at
//! once. The oracle takes it as learnt when the model has given the leader that chance, and time to store
//! the result. It never looks at what levee has stored.

use std::collections::BTreeMap;

use super::{Case, Oracle, PodId, Record};
use crate::budgets::simulation::model::{Budget, Choice, GroupKey, MAX_APPS, Namespace, Rules, SECOND, Time};

/// A leader that no fault touches has counted a change after this time.
const TIME_TO_SEE: Time = 200;
/// It has read the owners of a new budget's pods after this time, or has stored what it counted.
const TIME_TO_STORE: Time = 3 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// By application, how many pods it wants.
    pub wanted: [usize; MAX_APPS],
    /// By application, how many of its pods have the role of primary.
    primaries: [usize; MAX_APPS],
}

impl Sizes {
    fn of(namespace: &Namespace) -> Self {
        let mut sizes = Self::default();
        for (index, app) in namespace.apps.iter().enumerate() {
            sizes.wanted[index] = app.size;
        }
        for pod in namespace.pods.values().filter(|pod| pod.is_primary && !pod.terminating && !pod.relabelled)
        {
            sizes.primaries[pod.app] += 1;
        }
        sizes
    }

    pub fn total(&self, choice: Choice) -> usize {
        match choice {
            Choice::App(app) | Choice::Target(app) => self.wanted[app],
            Choice::Replicas(app) => self.wanted[app].saturating_sub(self.primaries[app]),
            Choice::Even(app) => self.wanted[app].div_ceil(2),
            Choice::All => self.wanted.iter().sum(),
        }
    }

    /// Whether a scale-down has left the pod over, so that it cannot stand in for another of its gang.
    pub(super) fn is_left_over(&self, namespace: &Namespace, pod: PodId) -> bool {
        namespace.apps[pod.app].shape.reuses_names() && pod.slot >= self.wanted[pod.app]
    }

    /// The size of each gang or shard, by its application and its number.
    pub fn groups(
        &self,
        namespace: &Namespace,
        choice: Choice,
        key: GroupKey,
    ) -> BTreeMap<(usize, usize), usize> {
        let mut groups = BTreeMap::new();
        for (index, app) in namespace.apps.iter().enumerate() {
            for slot in (0..self.wanted[index]).filter(|slot| choice.has_slot(index, *slot)) {
                *groups.entry((index, key.group(app, slot))).or_default() += 1;
            }
        }
        groups
    }
}

/// How many pods a budget should have now.
pub fn total(namespace: &Namespace, choice: Choice) -> usize {
    Sizes::of(namespace).total(choice)
}

/// How many pods each of a budget's gangs or shards should have now.
pub fn group_sizes(namespace: &Namespace, choice: Choice, key: GroupKey) -> Vec<usize> {
    Sizes::of(namespace).groups(namespace, choice, key).into_values().collect()
}

/// How far one budget has come in learning the sizes that no object states.
#[derive(Default)]
pub struct Learning {
    /// The generation of its spec, and since when it has had that. An edit lets it start again.
    generation: u32,
    began: Time,
    /// When the leader had all the pods before its eyes.
    seen: Option<Time>,
    /// From when the budget has to keep to those sizes.
    known: Option<Time>,
    /// Since the leader last had all the pods before its eyes, a group may have become larger than it has
    /// been seen to be, and one may have become smaller.
    has_grown: bool,
    has_shrunk: bool,
}

impl Learning {
    pub fn observe(&mut self, generation: u32, now: Time) {
        if self.generation != generation {
            *self = Self {
                generation,
                began: now,
                has_grown: true,
                has_shrunk: self.has_shrunk,
                ..Self::default()
            };
        }
    }

    /// The restored status may have sizes that were about to fall.
    pub fn restored(&mut self) {
        self.has_shrunk = true;
    }

    /// A pod that is missing from a group that levee has never seen complete can be taken for one that
    /// another workload's group has lost by a scale-down. No template tells them apart.
    pub fn may_confuse_groups(&self, namespace: &Namespace, rules: &Rules) -> bool {
        self.has_grown
            && self.has_shrunk
            && remembers_groups(rules)
            && rules.choice == Choice::All
            && namespace.apps.len() > 1
    }
}

fn remembers_groups(rules: &Rules) -> bool {
    rules.grouping.is_some_and(|grouping| grouping.key() == GroupKey::Team)
}

impl Oracle {
    pub(super) fn observe_sizes(&mut self, namespace: &Namespace, now: Time) {
        let sizes = Sizes::of(namespace);
        let before = self.sizes.since(Time::MAX).next().copied().unwrap_or(sizes);
        self.sizes.set(now, sizes);
        for (old, new) in before.wanted.into_iter().zip(sizes.wanted).filter(|(old, new)| old != new) {
            for Record { learning, rules, .. } in self.records.values_mut() {
                learning.has_grown |= new > old;
                learning.has_shrunk |= new < old;
                if rules.since(Time::MAX).any(remembers_groups) {
                    learning.seen = None;
                }
            }
        }
        for (index, app) in namespace.apps.iter().enumerate() {
            let pods = namespace.active_pods(index).filter(|pod| !pod.relabelled).count();
            if pods >= app.size && app.sets.len() == 1 {
                self.complete_since.entry(index).or_insert(now);
            } else {
                self.complete_since.remove(&index);
            }
        }
    }

    /// Called several times a second. `has_steady_leader` is whether one replica leads, and no fault has
    /// touched it for a while. `prunes` is whether the CRD keeps only a budget's total.
    pub fn let_sizes_be_learnt(
        &mut self,
        namespace: &Namespace,
        has_steady_leader: bool,
        prunes: bool,
        now: Time,
    ) {
        for budget in namespace.budgets.values() {
            let choice = budget.rules.choice;
            let is_complete = namespace.apps.iter().enumerate().all(|(index, app)| {
                let is_shown =
                    self.complete_since.get(&index).is_some_and(|since| since + TIME_TO_SEE <= now);
                let is_stated = app.shape.states_size() && !remembers_groups(&budget.rules);
                is_shown || is_stated || !choice.has_app(index)
            });
            // A total tells a size only if it is that of one whole application.
            let can_be_stored = !prunes || matches!(choice, Choice::App(_) | Choice::Target(_));
            let learning = &mut self.records.entry(budget.uid).or_default().learning;
            match learning.seen {
                _ if !has_steady_leader || !can_be_stored => learning.seen = None,
                None if is_complete && learning.began + TIME_TO_STORE <= now => learning.seen = Some(now),
                Some(seen) if seen + TIME_TO_STORE <= now => {
                    learning.known = learning.known.or(Some(now));
                    (learning.has_grown, learning.has_shrunk) = (false, false);
                }
                _ => {}
            }
        }
    }

    /// Somebody has asked the budget to forget the sizes that it remembers.
    pub fn recounted(&mut self, budget: u64, now: Time) {
        let learning = &mut self.records.entry(budget).or_default().learning;
        (learning.began, learning.seen, learning.known) = (now, None, None);
        learning.has_grown = true;
    }

    /// The time from which the replica may not have been told of the sizes that these rules count by.
    pub(super) fn sizes_horizon(namespace: &Namespace, rules: &Rules, case: &Case<'_>) -> Time {
        let mut apps = namespace.apps.iter().enumerate();
        let is_polled = apps.any(|(index, app)| rules.choice.has_app(index) && app.shape.has_polled_size());
        case.knowledge.sizes_horizon(is_polled)
    }

    /// The smallest and the largest sizes that the replica could still have believed. Sizes and roles come
    /// by different watches, so it can pair an old one with a new one.
    pub(super) fn believable_sizes(
        &self,
        namespace: &Namespace,
        budget: &Budget,
        case: &Case<'_>,
    ) -> [Sizes; 2] {
        let [mut least, mut most] = [Sizes::of(namespace); 2];
        for sizes in self.sizes.since(Self::sizes_horizon(namespace, &budget.rules, case)) {
            for app in 0..MAX_APPS {
                // That the pod's own workload is empty is believed only on a live read. A custom scale of zero
                // is not believed at all beside new pods, which are then all that is known of the size.
                if sizes.wanted[app] > 0 || app != case.pod.app || namespace.apps[app].shape.has_polled_size()
                {
                    least.wanted[app] = least.wanted[app].min(sizes.wanted[app]);
                }
                least.primaries[app] = least.primaries[app].max(sizes.primaries[app]);
                most.wanted[app] = most.wanted[app].max(sizes.wanted[app]);
            }
        }
        let known = self.records[&budget.uid].learning.known;
        if known.is_none_or(|known| known >= case.knowledge.arrived) {
            for (index, app) in namespace.apps.iter().enumerate() {
                if !app.shape.states_size() {
                    least.wanted[index] = 0;
                }
            }
        }
        [least, most]
    }
}
