//! With `levee.dev/gang-key`, the first pod to leave an available gang takes the gang's place in the budget, and the
//! others go free.
//!
//! A cache can show a gang as down that has healed since. So if the budget has no room, the replica lists the
//! gang's pods once the reservation is stored, and [`GangCheck`] says whether the pass stands.

use std::collections::BTreeMap;

use super::Count;
use crate::{
    budgets::{
        api::settings::Target,
        count::members::Membership,
        index::{Index, pod::Pod, workload::Size},
    },
    runtime::selector::Labels,
};

/// Whether the pod's gang would be down even with this pod serving. A gang whose pods are only reserved is not
/// down: its other pods need no further room, but they stay while the budget is below its limit.
pub fn is_down_anyway(count: &Count<'_>, pod: &Pod) -> bool {
    let Some(gang) = count.groups.as_ref().and_then(|groups| groups.gang_of(pod)) else { return false };
    let is_serving = count.index().pods.get(&pod.name).is_some_and(|cached| count.is_serving(cached));
    gang.serving() + u32::from(!is_serving) < gang.certain_size
}

/// Whether another pod has already taken the place of this one's gang.
pub fn is_reserved(count: &Count<'_>, pod: &Pod) -> bool {
    let gang = count.groups.as_ref().and_then(|groups| groups.gang_of(pod));
    gang.is_some_and(|gang| gang.reserved > count.is_reserved(&pod.name).into())
}

/// Whether `other` names this pod, or one of its gang.
pub fn go_together(count: &Count<'_>, pod: &Pod, other: &str) -> bool {
    if *other == *pod.name {
        return true;
    }
    let Some(groups) = &count.groups else { return false };
    count.index().pods.get(other).is_some_and(|other| groups.share_a_gang(pod, other))
}

/// A gang that has to be down still.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GangCheck {
    /// A label selector for its pods.
    pub labels: String,
    target: Target,
    size: u32,
}

impl GangCheck {
    /// `None` unless the cache shows the pod's gang as down.
    pub fn of(count: &Count<'_>, pod: &Pod) -> Option<Self> {
        if !is_down_anyway(count, pod) {
            return None;
        }
        let (settings, gang) = (&count.budget.settings, count.groups.as_ref()?.gang_of(pod)?);
        let keys = settings.shard_key.iter().chain(&settings.gang_key);
        let terms = keys.filter_map(|key| Some(format!("{key}={}", pod.labels.label(key)?)));
        Some(Self {
            labels: Vec::from_iter(terms).join(","),
            target: settings.target.clone()?,
            size: gang.certain_size,
        })
    }

    /// `live` are the pods that its labels select now.
    pub fn is_down(&self, live: &[Pod], index: &Index) -> bool {
        // As in the count, a workload's pods beyond its size do not stand in for those of another.
        let mut serving = BTreeMap::<_, u32>::new();
        for pod in live {
            let is_member = self.target.covers(pod, &index.owners) != Membership::Out;
            if !is_member || !pod.is_available() || index.is_surplus(pod) {
                continue;
            }
            let workload = index.owners.chain(pod.owner.as_deref()).workload();
            let size = workload.and_then(|(_, link)| link.found()).map(|workload| &workload.size);
            let pods = serving.entry(workload.map(|(owner, _)| owner)).or_default();
            if !matches!(size, Some(Size::Pods(size)) if *pods >= *size) {
                *pods += 1;
            }
        }
        serving.values().sum::<u32>() < self.size
    }
}
