//! With `levee.dev/topology-key`, pods may be unavailable in one domain at a time.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    shortage::Shortage,
    surge,
};
use crate::budgets::{count::topology::UNKNOWN, index::pod::Pod};

#[derive(Debug)]
pub struct OtherDomain {
    shortage: Shortage,
    /// The node label whose values are the domains.
    key: String,
    /// The pod's domain.
    own: String,
    disrupted: String,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let topology = count.topology.as_ref()?;
    if !disruption.is_in_service(count) || surge::removes_extra_pod(count, disruption) {
        return None;
    }
    let disrupted = beside(count, &disruption.pod)?;
    Some(Arc::new(OtherDomain {
        shortage: Shortage::of(count),
        key: topology.key.to_owned(),
        own: topology.domain_of(&disruption.pod).to_owned(),
        disrupted: disrupted.to_owned(),
    }))
}

/// A domain other than the pod's that is disrupted.
pub(super) fn beside<'a>(count: &Count<'a>, pod: &Pod) -> Option<&'a str> {
    let topology = count.topology.as_ref()?;
    let own = topology.domain_of(pod);
    topology.disrupted().find(|domain| *domain != own || own == UNKNOWN)
}

impl Cause for OtherDomain {
    fn label(&self) -> &'static str {
        "other_domain"
    }

    fn sentence(&self, budget: &str) -> String {
        let Self { shortage, key, own, disrupted } = self;
        let disrupted = if disrupted == UNKNOWN { "an unknown one" } else { disrupted };
        let tally = shortage.tally(shortage.counts.desired);
        format!(
            "{budget} allows one {key} at a time: this pod is in {own} and {disrupted} is disrupted; {tally}"
        )
    }

    fn waiting(&self) -> Waiting {
        if self.shortage.broken > 0 { Waiting::NeedsRepair } else { Waiting::CanHelp }
    }

    fn advice(&self) -> Advice {
        let Self { shortage, key, .. } = self;
        let fix = format!("Finish with the disrupted {key} first: wait for, or mend, {}", shortage.awaited());
        shortage.advice(shortage.summary(self.waiting()), fix)
    }

    fn is_shortage(&self) -> bool {
        true
    }
}
