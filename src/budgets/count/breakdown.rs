//! What a budget with a gang key, a shard key, `min-ready` or a topology key keeps beyond its members.
//!
//! Every review and every waiting pod asks for a count. So whatever takes a look at many pods is done here,
//! at most once for each change, and never for a count.

use std::sync::OnceLock;

use super::{
    groups::{GroupTally, SizedGroups},
    settling::{ReadyTimes, SettlingPods},
    topology::PodsByDomain,
};
use crate::budgets::{api::settings::BudgetSettings, index::pod::Pod};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Breakdown {
    /// These two follow each pod event.
    pub group_tally: GroupTally,
    pub ready_times: ReadyTimes,
    /// These two are worked out when the budget is refreshed.
    pub settling: SettlingPods,
    pub groups: Option<SizedGroups>,
    /// This is worked out by the first count that needs it after a refresh.
    pub domains: OnceLock<PodsByDomain>,
}

impl Breakdown {
    /// An empty one, or `None` if these settings need none.
    pub fn for_settings(settings: &BudgetSettings) -> Option<Box<Self>> {
        let is_needed =
            settings.has_groups() || !settings.min_ready.is_zero() || settings.topology_key.is_some();
        if is_needed { Some(Box::default()) } else { None }
    }

    /// Whether a breakdown that was tallied under the settings `old` still holds under `new`.
    pub fn survives(old: &BudgetSettings, new: &BudgetSettings) -> bool {
        old.gang_key == new.gang_key
            && old.shard_key == new.shard_key
            && old.min_ready == new.min_ready
            && old.topology_key == new.topology_key
    }

    /// `pod` is an active member.
    pub fn add(&mut self, pod: &Pod, settings: &BudgetSettings) {
        if settings.has_groups() {
            self.group_tally.add(pod, settings);
        }
        if !settings.min_ready.is_zero() {
            self.ready_times.add(pod);
        }
    }

    /// `pod` is as it was when it was added.
    pub fn remove(&mut self, pod: &Pod, settings: &BudgetSettings) {
        self.group_tally.remove(pod, settings);
        self.ready_times.remove(pod);
    }
}
