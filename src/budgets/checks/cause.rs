//! What every reason to refuse tells of itself. The webhook, the metrics and the commands ask only this.

use std::{any::Any, fmt::Debug, time::Duration};

use super::advice::Advice;

/// What a check has found.
pub trait Cause: Any + Debug + Send + Sync {
    /// The reason in one word, for metrics and logs.
    fn label(&self) -> &'static str;

    /// Says what is in the way. `budget` is a phrase such as `disruption budget "web"`.
    fn sentence(&self, budget: &str) -> String;

    fn waiting(&self) -> Waiting;

    fn advice(&self) -> Advice;

    /// Whether a delete or an update is told to retry, with 429 in place of 403. An eviction always is.
    fn is_retryable(&self) -> bool {
        self.waiting() == Waiting::Brief
    }

    /// Whether the budget is short of available pods. Such a refusal can wedge a rollout.
    fn is_shortage(&self) -> bool {
        false
    }

    /// The moment after which the cause is sure to end. The request is then held instead of refused.
    fn ends_in(&self) -> Option<Duration> {
        None
    }

    /// When the cause may end though nothing changes. A controller that waits is woken then.
    fn changes_in(&self) -> Option<Duration> {
        None
    }

    /// Whether the budget cannot be counted. Only a binding policy's deadline gets a pod past that.
    fn is_fault(&self) -> bool {
        false
    }

    /// Whether one more available pod would end the refusal.
    fn surge_would_help(&self) -> bool {
        false
    }
}

/// Whether a cause ends if nobody does anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// It ends within seconds, and says nothing of the application.
    Brief,
    /// What would end it is on its way.
    CanHelp,
    /// It ends only if pods recover that are not just starting.
    NeedsRepair,
    /// Somebody has to change a budget, a workload or a right first.
    Hopeless,
}
