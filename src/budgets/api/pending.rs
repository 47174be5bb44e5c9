//! The record of a wait: a condition on the pod whose disruption was refused.
//!
//! While it is `True`, its reason is the operation and its message is `OPERATION by "CALLER": CAUSE`,
//! with the caller as a JSON string. The record of an eviction can end with [`Notes`], as a JSON object. Any
//! later leader reads from this what to wake, and when.

use k8s_openapi::{api::core::v1::PodCondition, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Serialize};

use super::{Operation, is_default};
use crate::runtime::text::clip;

pub const PENDING: &str = "levee.dev/DisruptionPending";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pending {
    pub operation: Operation,
    pub caller: Box<str>,
    /// The condition's `lastTransitionTime`.
    pub since: Timestamp,
    /// Its `lastProbeTime`: a time at which somebody asked. Most repeats do not renew it.
    pub asked: Timestamp,
    pub notes: Notes,
}

/// What other replicas have to know of a refused eviction.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub struct Notes {
    /// When the pod's node joined the line of drains.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Timestamp>,
    /// An autoscaler had tainted the node.
    #[serde(skip_serializing_if = "is_default")]
    pub autoscaler: bool,
    /// The same caller had asked shortly before.
    #[serde(skip_serializing_if = "is_default")]
    pub repeated: bool,
    /// The pod's gate has said no.
    #[serde(skip_serializing_if = "is_default")]
    pub red_gate: bool,
    /// Why the pod gets no surge, where levee may not note that in an annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_surge: Option<Box<str>>,
}

/// Why a wait is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Allowed,
    Abandoned,
}

impl Pending {
    /// The record of a first refusal.
    pub fn new(operation: Operation, caller: &str, now: Timestamp) -> Self {
        Self { operation, caller: caller.into(), since: now, asked: now, notes: Notes::default() }
    }

    /// Reads a condition that is `True`. `None` if levee did not write it.
    pub fn parse(reason: &str, message: &str, since: Timestamp, asked: Timestamp) -> Option<Self> {
        let operation = Operation::ALL.into_iter().find(|operation| operation.name() == reason)?;
        let quoted = message.strip_prefix(reason)?.strip_prefix(" by ")?;
        let caller = serde_json::Deserializer::from_str(quoted).into_iter().next()?.ok()?;
        let mut starts = message.rmatch_indices(" {\"");
        let notes = starts.find_map(|(start, _)| serde_json::from_str(&message[start..]).ok());
        Some(Self { operation, caller, since, asked, notes: notes.unwrap_or_default() })
    }

    pub fn condition(&self, cause: &str) -> PodCondition {
        let (operation, caller) = (self.operation.name(), serde_json::Value::from(clip(&self.caller, 512)));
        let mut message = format!("{operation} by {caller}: {}", clip(cause, 1024));
        if self.notes != Notes::default() {
            message = format!("{message} {}", serde_json::to_string(&self.notes).unwrap_or_default());
        }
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

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_record_reads_back_whatever_its_texts_hold(
            caller in r#"[ a"{}:\\]{0,8}"#, cause in r#"[ a"{}:\\]{0,8}"#, why in r#"[ a"{}:\\]{0,8}"#, repeated: bool,
        ) {
            let time = Timestamp::UNIX_EPOCH;
            let notes = Notes { place: Some(time), repeated, no_surge: Some(why.into()), ..Notes::default() };
            let record = Pending { notes, ..Pending::new(Operation::Evict, &caller, time) };
            let message = record.condition(&cause).message.unwrap();
            prop_assert_eq!(Pending::parse("EVICT", &message, time, time), Some(record));
        }
    }
}
