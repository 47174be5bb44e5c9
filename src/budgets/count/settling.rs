//! With `levee.dev/min-ready`, a pod adds room only once it has been Ready for a while. Until then it is
//! *settling*. The time is the kubelet's, on the pod, so it outlives a restart of levee.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Count,
    budget::Budget,
    groups::{GroupName, SizedGroups},
};
use crate::{
    budgets::{
        api::settings::BudgetSettings,
        index::{Index, pod::Pod},
        safeguard::Safeguard,
    },
    runtime::time::between,
};

/// When a pod turned Ready, in Unix seconds, and its name. Pods settle in this order.
type ReadyPod = (i64, Arc<str>);

/// A budget's available members in the order in which they turned Ready, kept as events arrive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReadyTimes(BTreeSet<ReadyPod>);

impl ReadyTimes {
    pub fn add(&mut self, pod: &Pod) {
        if pod.is_available() {
            self.0.insert((pod.state_since, pod.name.clone()));
        }
    }

    /// `pod` is as it was when it was added.
    pub fn remove(&mut self, pod: &Pod) {
        self.0.remove(&(pod.state_since, pod.name.clone()));
    }

    /// The pods that have not been Ready for `min_ready` at the time `now`.
    fn recent(&self, min_ready: Duration, now: Timestamp) -> impl Iterator<Item = &ReadyPod> {
        let earliest = now.saturating_sub(min_ready).unwrap_or(Timestamp::MIN).as_second();
        self.0.range((earliest, Arc::default())..)
    }
}

/// The pods that were settling when a budget was last refreshed, whether or not they are reserved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SettlingPods {
    /// When each turned Ready.
    by_name: BTreeMap<Arc<str>, i64>,
    /// The next pod to settle.
    next: Option<ReadyPod>,
    /// By shard, the pods whose settling adds room, in order. With gangs, that is the last pod of each gang
    /// that lacks nothing else.
    queues: BTreeMap<String, Vec<ReadyPod>>,
    last_in_gang: BTreeMap<GroupName, ReadyPod>,
}

impl SettlingPods {
    pub(super) const NONE: &'static Self = &Self {
        by_name: BTreeMap::new(),
        next: None,
        queues: BTreeMap::new(),
        last_in_gang: BTreeMap::new(),
    };

    pub(super) fn find(times: &ReadyTimes, budget: &Budget, index: &Index, now: Timestamp) -> Self {
        let recent = || times.recent(budget.settings.min_ready, now);
        let mut settling = Self { next: recent().next().cloned(), ..Self::default() };
        for (since, name) in recent() {
            let is_torn_down = index.pods.get(name).is_some_and(|pod| budget.is_torn_down(pod));
            if !is_torn_down && Safeguard::Settling.holds() {
                settling.by_name.insert(name.clone(), *since);
            }
        }
        settling
    }

    /// Whether the time has settled a pod since they were found. A clock that is set back can also unsettle one.
    pub(super) fn are_outdated(&self, times: &ReadyTimes, min_ready: Duration, now: Timestamp) -> bool {
        times.recent(min_ready, now).next() != self.next.as_ref()
    }

    /// Fills the queues, which needs the groups that were sized with these pods.
    pub(super) fn queue_up(
        &mut self,
        settings: &BudgetSettings,
        groups: Option<&SizedGroups>,
        index: &Index,
    ) {
        for (name, since) in &self.by_name {
            let Some(pod) = index.pods.get(name) else { continue };
            let Ok(group) = GroupName::of(settings, &pod.labels) else { continue };
            let ready = (*since, name.clone());
            if settings.gang_key.is_empty() {
                self.queues.entry(group.shard).or_default().push(ready);
            } else if groups.and_then(|groups| groups.get(&group)).is_some_and(|gang| gang.is_settling())
                && self.last_in_gang.get(&group).is_none_or(|last| *last < ready)
            {
                self.last_in_gang.insert(group, ready);
            }
        }
        for (gang, last) in &self.last_in_gang {
            self.queues.entry(gang.shard.clone()).or_default().push(last.clone());
        }
        for queue in self.queues.values_mut() {
            queue.sort_unstable();
        }
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_name.keys()
    }

    /// What stands for a pod in the queues: the pod itself, or the last pod of its gang.
    fn entry_for(&self, pod: &Pod, settings: &BudgetSettings) -> Option<ReadyPod> {
        if settings.gang_key.is_empty() {
            return Some((*self.by_name.get(&pod.name)?, pod.name.clone()));
        }
        self.last_in_gang.get(&GroupName::of(settings, &pod.labels).ok()?).cloned()
    }
}

/// The members that are Ready and add no room yet, at one moment. Reserved pods are not among them.
#[derive(Clone)]
pub struct Settling<'a> {
    pods: &'a SettlingPods,
    /// Those of `pods` that are reserved.
    reserved: BTreeSet<Arc<str>>,
    min_ready: Duration,
    now: Timestamp,
}

impl<'a> Settling<'a> {
    pub(super) fn new(budget: &'a Budget, now: Timestamp) -> Self {
        Self { pods: budget.settling(), reserved: BTreeSet::new(), min_ready: budget.settings.min_ready, now }
    }

    /// Returns whether the pod was settling.
    pub(super) fn reserve(&mut self, name: &Arc<str>) -> bool {
        self.pods.contains(name) && self.reserved.insert(name.clone())
    }

    pub(super) fn count(&self) -> u32 {
        (self.pods.by_name.len() - self.reserved.len()) as u32
    }

    /// How much longer the pod of that name is settling, if it is.
    pub fn get(&self, name: &str) -> Option<Duration> {
        if self.reserved.contains(name) {
            return None;
        }
        self.pods.by_name.get(name).map(|since| self.time_left(*since))
    }

    /// In name order.
    pub fn names(&self) -> impl Iterator<Item = &'a Arc<str>> {
        self.pods.names().filter(|name| !self.reserved.contains(*name))
    }

    /// The pods whose settling adds room to a shard, the soonest first.
    pub fn names_in(&self, shard: &str) -> impl Iterator<Item = &'a Arc<str>> {
        let names = self.pods.queues.get(shard).into_iter().flatten().map(|(_, name)| name);
        names.filter(|name| !self.reserved.contains(*name))
    }

    fn time_left(&self, ready_since: i64) -> Duration {
        // The kubelet's time has been rounded down to a second.
        let since = Timestamp::from_second(ready_since.saturating_add(1)).unwrap_or(Timestamp::MAX);
        between(self.now, since.saturating_add(self.min_ready).unwrap_or(Timestamp::MAX))
    }
}

impl Count<'_> {
    /// How long it is until the next pod has settled.
    pub fn settles_in(&self) -> Option<Duration> {
        let (since, _) = self.settling.pods.next.as_ref()?;
        // Nothing is refreshed during a list, and a time that has passed would be asked for again and again.
        Some(self.settling.time_left(*since)).filter(|left| !left.is_zero())
    }

    /// The pod whose settling gives `pod`'s shard `lacking` further pods or gangs, and how long that takes.
    /// `pod` and its own gang do not help, nor do reserved pods and their gangs.
    pub fn last_to_settle(&self, pod: &Pod, lacking: u32) -> Option<(Arc<str>, Duration)> {
        let (settings, settling) = (&self.budget.settings, self.settling.pods);
        let queue = settling.queues.get(&GroupName::of(settings, &pod.labels).ok()?.shard)?;
        let reserved = self.reserved.keys().filter_map(|name| self.index().pods.get(name));
        let unhelpful = reserved.chain([pod]).filter_map(|pod| settling.entry_for(pod, settings));
        let skipped: BTreeSet<usize> =
            unhelpful.filter_map(|entry| queue.binary_search(&entry).ok()).collect();
        let mut position = lacking.checked_sub(1)? as usize;
        for skipped in skipped {
            if skipped <= position {
                position += 1;
            }
        }
        let (since, name) = queue.get(position)?;
        Some((name.clone(), self.settling.time_left(*since)))
    }
}
