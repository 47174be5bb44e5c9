//! A pod whose chain of owners cannot be read may be the budget's, so it is not let go unjudged.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    trouble::Trouble,
};
use crate::budgets::count::{fault::HiddenOwner, members::Membership};

#[derive(Debug)]
pub struct UnknownMember(pub HiddenOwner);

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let (pod, index) = (&disruption.pod, count.index());
    if count.budget.covers(pod, index) != Membership::Unknown || disruption.relabels_unready_pod() {
        return None;
    }
    let (owner, failure) = index.owners.chain(pod.owner.as_deref()).break_point()?;
    let Some(failure) = failure else {
        return Some(Trouble::behind(format!("it is reading {}", owner.name)));
    };
    Some(Arc::new(UnknownMember(HiddenOwner { owner: owner.name.clone(), cause: failure.clone() })))
}

impl Cause for UnknownMember {
    fn label(&self) -> &'static str {
        "owner_unreadable"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} may cover this pod, but {}", self.0)
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn waiting(&self) -> Waiting {
        if self.0.cause.may_pass() { Waiting::CanHelp } else { Waiting::Hopeless }
    }

    fn advice(&self) -> Advice {
        let HiddenOwner { owner, cause } = &self.0;
        let summary = if cause.may_pass() {
            "Waiting helps only if that error passes"
        } else {
            "Waiting will not help"
        };
        Advice::new(summary, format!("Let levee read {owner}: {cause}"))
    }

    fn is_retryable(&self) -> bool {
        true
    }
}
