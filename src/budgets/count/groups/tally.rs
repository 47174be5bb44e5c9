//! The pods in each gang and shard, tallied as events arrive.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    budgets::{
        api::{Owner, digest, settings::BudgetSettings},
        count::members::Tally,
        index::pod::Pod,
    },
    runtime::selector::Labels,
};

const SET_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const SET_GROUP: &str = "leaderworkerset.sigs.k8s.io/group-key";

/// Each field has the values of one key's labels, with commas between them. It is empty if the budget
/// does not have that key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupName {
    pub shard: String,
    pub gang: String,
}

impl GroupName {
    /// The group of a pod or a template with these labels. The error is a label that it lacks.
    pub fn of<'a>(settings: &'a BudgetSettings, labels: &impl Labels) -> Result<Self, &'a str> {
        Ok(Self { shard: values(&settings.shard_key, labels)?, gang: values(&settings.gang_key, labels)? })
    }

    /// Reads a key of `status.groups.sizes`.
    pub(super) fn parse(key: &str) -> Self {
        let (shard, gang) = key.split_once(';').unwrap_or((key, ""));
        Self { shard: shard.to_owned(), gang: gang.to_owned() }
    }

    pub(super) fn to_key(&self) -> String {
        format!("{};{}", self.shard, self.gang)
    }
}

/// The values of the labels `keys`, with commas between them. The error is a label that is missing.
pub(super) fn values<'a>(keys: &'a [String], labels: &impl Labels) -> Result<String, &'a str> {
    let values = keys.iter().map(|key| labels.label(key).ok_or(key.as_str()));
    Ok(values.collect::<Result<Vec<_>, _>>()?.join(","))
}

/// What a LeaderWorkerSet's pod says of the group that the set has put it in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SizeAnnotation {
    /// A digest of the set's name.
    pub set: u32,
    pub size: u32,
    /// A digest of the label that names the pod's group in the set.
    pub set_group: Option<u32>,
}

impl SizeAnnotation {
    fn of(pod: &Pod) -> Option<Self> {
        if pod.gang_size == 0 {
            return None;
        }
        Some(Self {
            set: digest(pod.labels.label(SET_NAME)),
            size: pod.gang_size.into(),
            set_group: pod.labels.label(SET_GROUP).map(|group| digest([group])),
        })
    }
}

/// The pods of one owner that are tallied together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bucket {
    /// `None` for pods that lack one of the labels.
    pub group: Option<Arc<GroupName>>,
    pub annotation: Option<SizeAnnotation>,
}

impl Bucket {
    fn of(pod: &Pod, settings: &BudgetSettings) -> Self {
        let annotation = if settings.gang_key.is_empty() { None } else { SizeAnnotation::of(pod) };
        Self { group: GroupName::of(settings, &pod.labels).ok().map(Arc::new), annotation }
    }
}

/// A budget's active members, by direct owner and group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupTally {
    pub(super) by_owner: BTreeMap<Option<Arc<Owner>>, BTreeMap<Bucket, Tally>>,
}

impl GroupTally {
    pub fn add(&mut self, pod: &Pod, settings: &BudgetSettings) {
        let buckets = self.by_owner.entry(pod.owner.clone()).or_default();
        buckets.entry(Bucket::of(pod, settings)).or_default().add(pod);
    }

    /// `pod` is as it was when it was added.
    pub fn remove(&mut self, pod: &Pod, settings: &BudgetSettings) {
        let Some(buckets) = self.by_owner.get_mut(&pod.owner) else { return };
        let bucket = Bucket::of(pod, settings);
        let Some(tally) = buckets.get_mut(&bucket) else { return };
        tally.remove(pod);
        if tally.active == 0 {
            buckets.remove(&bucket);
        }
        if buckets.is_empty() {
            self.by_owner.remove(&pod.owner);
        }
    }
}
