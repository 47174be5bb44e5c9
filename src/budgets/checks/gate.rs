//! With `levee.dev/gate`, the pod itself has the last word.
//!
//! An application can report green just after it has lost a pod. So it is asked only once the budget
//! has been quiet for a while, and its yes is void after any further reservation.

use std::{sync::Arc, time::Duration};

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    gang, surge,
};
use crate::budgets::safeguard::Safeguard;

/// How long a budget must have had no reservation before a gate is asked.
pub const QUIET: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateAnswer {
    /// The budget's UID, and its ledger's epoch when the pod was asked.
    pub budget: String,
    pub epoch: u64,
    pub state: Result<(), Gated>,
}

/// Why a gate has not said yes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gated {
    /// All else admits the request, so the pod is to be asked.
    Unasked,
    /// The last disruption is too recent, by at least this much.
    TooSoon(Duration),
    /// This replica is asking the budget's pods as often as it may.
    Busy,
    /// What the pod said, or why it said nothing.
    Red(String),
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let (budget, pod) = (count.budget, &disruption.pod);
    if budget.settings.gate.is_none()
        || !pod.is_available()
        || !disruption.is_in_service(count)
        || gang::is_reserved(count, pod)
        || surge::removes_extra_pod(count, disruption)
    {
        return None;
    }
    let left = match budget.ledger.quiet_since {
        Some(since) if count.held.is_empty() => (since + QUIET).saturating_sub(count.view.now.steady),
        _ => QUIET,
    };
    if !left.is_zero() && Safeguard::QuietGate.holds() {
        return Some(Arc::new(Gated::TooSoon(left)));
    }
    let is_current =
        |answer: &&GateAnswer| answer.budget == budget.metadata.uid && answer.epoch == budget.ledger.epoch;
    let Some(answer) = disruption.gate_answers.iter().rfind(is_current) else {
        return Some(Arc::new(Gated::Unasked));
    };
    match &answer.state {
        Ok(()) => None,
        Err(gated) => Some(Arc::new(gated.clone())),
    }
}

impl Cause for Gated {
    fn label(&self) -> &'static str {
        "gate"
    }

    fn sentence(&self, budget: &str) -> String {
        match self {
            Self::Unasked => format!("{budget} has yet to ask the pod's gate"),
            Self::TooSoon(_) => {
                format!("{budget} asks the pod's gate only {QUIET:?} after its last disruption has shown")
            }
            Self::Busy => format!("{budget} is asking as many gates as it may"),
            Self::Red(answer) => format!("{budget} asked the pod's gate, which {answer}"),
        }
    }

    fn changes_in(&self) -> Option<Duration> {
        if let Self::TooSoon(left) = self { Some(*left) } else { None }
    }

    fn waiting(&self) -> Waiting {
        match self {
            Self::Unasked | Self::Busy => Waiting::Brief,
            Self::TooSoon(_) | Self::Red(_) => Waiting::CanHelp,
        }
    }

    fn advice(&self) -> Advice {
        let summary = match self {
            Self::Unasked | Self::Busy => "Try again shortly".to_owned(),
            Self::TooSoon(left) => {
                format!("Waiting can help: try again in {} s", left.as_millis().div_ceil(1000))
            }
            Self::Red(_) => "Waiting helps only if the application changes its answer".to_owned(),
        };
        Advice::new(summary, "Wait until the application's gate says yes")
    }

    fn is_retryable(&self) -> bool {
        true
    }
}
