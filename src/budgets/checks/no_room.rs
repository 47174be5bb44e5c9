//! The promise itself: an available pod may go only if enough others stay.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::{Advice, EditTarget},
    cause::{Cause, Waiting},
    shortage::{Shortage, pods},
};
use crate::budgets::{api::settings::Limit, count::Counts};

/// One more disruption would leave fewer than `floor` available.
#[derive(Debug)]
pub struct NoRoom {
    pub shortage: Shortage,
    pub floor: u32,
    /// How many pods beyond the workloads' size count once they are available, or their reservation has lapsed.
    surplus: u32,
    limit: Limit,
    /// The total that an annotation sets in place of the workloads' size.
    fixed_total: Option<u32>,
    /// It leaves out pods of its workloads, as one for a database's primary does.
    is_for_a_role: bool,
    budget: EditTarget,
}

/// Why further replicas are no cure for a budget that leaves out pods of its workload.
pub(super) const FOR_A_ROLE: &str =
    "It covers only some of its workload's pods, so hand the pod's role to another, or loosen it";

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    Some(Arc::new(find(count, disruption)?))
}

/// Applies the limit to the whole budget, or with `levee.dev/shard-key` to the pod's shard.
pub(super) fn find(count: &Count<'_>, disruption: &Disruption) -> Option<NoRoom> {
    let counts = count.around(&disruption.pod);
    if !disruption.is_in_service(count) || !disruption.leaves_too_few(count, counts) {
        return None;
    }
    let mut no_room =
        NoRoom::new(count, Shortage::around(count, &disruption.pod), counts.floor(disruption.operation));
    // Surplus pods are gone before anybody else could count on them. Their controller is the one who removes them.
    if disruption.is_by_own_controller() && count.groups.is_none() {
        no_room.surplus = count.active.saturating_sub(counts.size);
    }
    Some(no_room)
}

impl NoRoom {
    pub fn new(count: &Count<'_>, shortage: Shortage, floor: u32) -> Self {
        let settings = &count.budget.settings;
        Self {
            shortage,
            floor,
            surplus: 0,
            limit: settings.limit,
            fixed_total: settings.total,
            is_for_a_role: count.budget.members.by_owner.iter().any(|(owner, covered)| {
                owner.as_ref().is_some_and(|owner| count.index().pods.active_of(owner) > covered.active)
            }),
            budget: EditTarget::budget(count),
        }
    }

    /// The advice for a budget that has no room even with every pod available.
    fn advice_when_too_tight(&self) -> Advice {
        if self.is_for_a_role {
            return self.budget.advise("Waiting will not help, and nor will more replicas", FOR_A_ROLE);
        }
        let Counts { size, desired, .. } = self.shortage.counts;
        let has_room = |size: &u32| *size > self.limit.desired(self.fixed_total.unwrap_or(*size));
        // A percentage below 100 leaves room within a hundred replicas.
        let smallest = size.max(desired).saturating_add(1);
        match (smallest..smallest.saturating_add(100)).find(has_room) {
            Some(size) => self.budget.advise(
                "Waiting will not help: scale the workload up or loosen the budget",
                format!("Scale up to {size} replicas, or loosen the budget"),
            ),
            None => self.budget.advise(
                "Waiting will not help: loosen the budget, which has no room at any size",
                "Loosen the budget, which has no room at any size",
            ),
        }
    }
}

impl Cause for NoRoom {
    fn label(&self) -> &'static str {
        "exhausted"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} ({}) has no room: {}", self.limit, self.shortage.tally(self.floor))
    }

    fn waiting(&self) -> Waiting {
        let shortage = &self.shortage;
        let at_most = shortage.counts.size.saturating_add(self.surplus).saturating_sub(shortage.ownerless);
        if at_most <= self.floor {
            Waiting::Hopeless
        } else if at_most.saturating_sub(shortage.broken) <= self.floor {
            Waiting::NeedsRepair
        } else {
            Waiting::CanHelp
        }
    }

    fn advice(&self) -> Advice {
        let shortage = &self.shortage;
        if shortage.counts.size.saturating_add(self.surplus) <= self.floor {
            return self.advice_when_too_tight();
        }
        if self.waiting() == Waiting::Hopeless {
            let lost = pods(shortage.ownerless, "missing");
            let summary = format!("Waiting will not help: no controller replaces {lost}");
            return shortage.advice(summary, format!("Replace {}", shortage.awaited()));
        }
        shortage
            .advice(shortage.summary(self.waiting()), format!("Wait for, or mend, {}", shortage.awaited()))
    }

    fn is_shortage(&self) -> bool {
        true
    }

    fn surge_would_help(&self) -> bool {
        self.shortage.sound() >= self.floor
    }
}
