//! With `levee.dev/gang-key`, the first pod of a whole gang takes the gang's place in the budget, and the
//! others go free.
//!
//! A cache can show a gang as down that has healed since. So if the budget has no room, the replica lists the
//! gang's pods once the reservation is stored, and [`GangCheck`] says whether the pass stands.

use super::Count;
use crate::{
    budgets::{
        api::settings::Target,
        count::members::Membership,
        index::{Index, pod::Pod},
    },
    runtime::selector::Labels,
};

/// Whether the pod's gang would be down even with this pod serving. One that is only reserved is not:
/// its other pods need no further room, but they stay while the budget is below its limit.
pub fn is_down_anyway(count: &Count<'_>, pod: &Pod) -> bool {
    let Some(mut gang) = count.groups.as_ref().and_then(|groups| groups.gang_of(pod)) else { return false };
    let is_serving = count.index().pods.get(&pod.name).is_some_and(|cached| count.is_serving(cached));
    gang.available += gang.reserved + u32::from(!is_serving);
    !gang.is_up()
}

/// Whether another pod has already taken the place of this one's gang.
pub fn is_reserved(count: &Count<'_>, pod: &Pod) -> bool {
    let gang = count.groups.as_ref().and_then(|groups| groups.gang_of(pod));
    gang.is_some_and(|gang| gang.reserved > count.is_reserved(&pod.name).into())
}

/// Whether `other` names this pod, or one of its gang.
pub fn go_together(count: &Count<'_>, pod: &Pod, other: &str) -> bool {
    let gangs = count.groups.as_ref().filter(|groups| groups.has_gangs());
    *other == *pod.name
        || gangs
            .zip(count.index().pods.get(other))
            .is_some_and(|(gangs, other)| gangs.place(other) == gangs.place(pod))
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
    pub fn of(count: &Count<'_>, pod: &Pod) -> Option<Self> {
        let (settings, gang) = (&count.budget.settings, count.groups.as_ref()?.gang_of(pod)?);
        let keys = settings.shard_key.iter().chain(&settings.gang_key);
        let terms = keys.filter_map(|key| Some(format!("{key}={}", pod.labels.label(key)?)));
        Some(Self {
            labels: Vec::from_iter(terms).join(","),
            target: settings.target.clone()?,
            size: gang.size,
        })
    }

    /// `live` are the pods that its labels select now.
    pub fn is_down(&self, live: &[Pod], index: &Index) -> bool {
        let members = || {
            live.iter()
                .filter(|pod| pod.is_active() && self.target.covers(pod, &index.owners) != Membership::Out)
        };
        (members().count() as u32) < self.size || members().any(|pod| !pod.is_available())
    }
}
