//! With `levee.dev/gate`, the pod itself has the last word.
//!
//! An application can report green just after it has lost a pod. So it is asked only once the budget
//! has been quiet for a while, and its yes is void after any further reservation.

use std::time::Duration;

use super::{Cause, Count, Disruption, gang};
use crate::budgets::safeguard::Safeguard;

pub const QUIET: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateAnswer {
    /// The budget's UID, and its ledger's epoch when the pod was asked.
    pub budget: String,
    pub epoch: u64,
    pub state: Result<(), Gated>,
}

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

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Cause> {
    let (budget, pod) = (count.budget, &disruption.pod);
    budget.settings.gate.as_ref().filter(|_| {
        pod.is_available() && disruption.is_in_service(count) && !gang::is_reserved(count, pod)
    })?;
    let quiet_since = budget.ledger.quiet_since.filter(|_| count.held.is_empty());
    let left = quiet_since.map_or(QUIET, |since| (since + QUIET).saturating_sub(count.view.now.steady));
    if !left.is_zero() && Safeguard::QuietGate.holds() {
        return Some(Cause::Gate(Gated::TooSoon(left)));
    }
    let is_current =
        |answer: &&GateAnswer| answer.budget == budget.metadata.uid && answer.epoch == budget.ledger.epoch;
    let answer = disruption.gate_answers.iter().rfind(is_current);
    answer.map_or(Err(Gated::Unasked), |answer| answer.state.clone()).err().map(Cause::Gate)
}
