//! A budget that is invalid, or whose size cannot be read, allows nothing.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::{Advice, EditTarget},
    cause::{Cause, Waiting},
};
use crate::budgets::count::fault::Fault;

#[derive(Debug)]
pub struct BudgetFault {
    fault: Fault,
    budget: EditTarget,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    // During a list, the fault is that of an earlier moment.
    if count.view.listing.is_some() || disruption.relabels_unready_pod() {
        return None;
    }
    Some(Arc::new(BudgetFault::of(count)?))
}

impl BudgetFault {
    pub fn of(count: &Count<'_>) -> Option<Self> {
        Some(Self { fault: count.fault.clone()?, budget: EditTarget::budget(count) })
    }
}

impl Cause for BudgetFault {
    fn label(&self) -> &'static str {
        "budget_fault"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} allows nothing, because {}", self.fault)
    }

    fn waiting(&self) -> Waiting {
        match &self.fault {
            Fault::SizeUnreadable(_, failure) if failure.may_pass() => Waiting::CanHelp,
            _ => Waiting::Hopeless,
        }
    }

    fn advice(&self) -> Advice {
        let summary = if self.waiting() == Waiting::Hopeless {
            "Waiting will not help"
        } else {
            "Waiting helps only if that error passes"
        };
        match &self.fault {
            Fault::Invalid(_) => self.budget.advise(summary, "Correct the budget"),
            fault => Advice::new(summary, format!("Mend {}: {fault}", self.budget.objects.join(" "))),
        }
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn is_retryable(&self) -> bool {
        matches!(self.fault, Fault::SizeUnreadable(..))
    }
}
