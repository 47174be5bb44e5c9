//! The record of a wait: a condition on the pod whose disruption was refused.
//!
//! While it is `True`, its reason is the operation and its message is `OPERATION by "CALLER": CAUSE`,
//! with the caller as a JSON string. Any later leader reads from this what to wake, and when.

use k8s_openapi::{api::core::v1::PodCondition, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::Operation;
use crate::runtime::text::clip;

pub const PENDING: &str = "levee.dev/DisruptionPending";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pending {
    pub operation: Operation,
    pub caller: Box<str>,
    /// The condition's `lastTransitionTime`.
    pub since: Timestamp,
    /// Its `lastProbeTime`: a time at which somebody asked. Repeats renew it only before it expires.
    pub asked: Timestamp,
}

/// Why a wait is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Allowed,
    Abandoned,
}

impl Pending {
    /// Reads a condition that is `True`. `None` if levee did not write it.
    pub fn parse(reason: &str, message: &str, since: Timestamp, asked: Timestamp) -> Option<Self> {
        let operation = Operation::ALL.into_iter().find(|operation| operation.name() == reason)?;
        let quoted = message.strip_prefix(reason)?.strip_prefix(" by ")?;
        let caller = serde_json::Deserializer::from_str(quoted).into_iter().next()?.ok()?;
        Some(Self { operation, caller, since, asked })
    }

    pub fn condition(&self, cause: &str) -> PodCondition {
        let (operation, caller) = (self.operation.name(), serde_json::Value::from(clip(&self.caller, 512)));
        let message = format!("{operation} by {caller}: {}", clip(cause, 1024));
        condition("True", operation, message, self.since, self.asked)
    }

    pub fn ended(&self, ending: Ending, now: Timestamp) -> PodCondition {
        let (reason, message) = match ending {
            Ending::Allowed => ("Allowed", "would be admitted now"),
            Ending::Abandoned => ("Abandoned", "is no longer asked for"),
        };
        condition("False", reason, format!("{} {message}", self.operation.name()), now, self.asked)
    }
}

fn condition(
    status: &str,
    reason: &str,
    message: String,
    since: Timestamp,
    asked: Timestamp,
) -> PodCondition {
    PodCondition {
        type_: PENDING.into(),
        status: status.into(),
        reason: Some(reason.into()),
        message: Some(message),
        last_transition_time: Some(Time(since)),
        last_probe_time: Some(Time(asked)),
        ..PodCondition::default()
    }
}
