//! A request can pass a budget only because its pod or its gang was not available. If that recovered
//! before the reservation was stored, another request may have counted on it. So it is read again.

use crate::{
    budgets::{
        checks::{gang::GangCheck, refusal::Refusal},
        index::Index,
        replica::io::{Call, Reply},
    },
    runtime::meta::Key,
};

/// What has to be unavailable still.
#[derive(PartialEq)]
pub enum Recheck {
    Pod,
    Gang(GangCheck),
}

impl Recheck {
    pub(super) fn call(&self, pod: Key) -> Call {
        match self {
            Self::Pod => Call::ReadPod(pod),
            Self::Gang(gang) => Call::ListPods(pod.namespace, gang.labels.clone()),
        }
    }

    /// Whether the request may go on, given the reply to [`Self::call`].
    pub(super) fn judge(&self, reply: Reply, index: Option<&Index>) -> Result<(), Refusal> {
        let (what, is_down) = match (self, reply) {
            (Self::Pod, Reply::Pod(pod)) => {
                ("pod", pod.map(|pod| pod.is_none_or(|pod| !pod.reduce().is_available())))
            }
            (Self::Gang(gang), Reply::Pods(pods)) => {
                ("pod's gang", pods.map(|pods| index.is_some_and(|index| gang.is_down(&pods, index))))
            }
            _ => ("pod", Err("the reply is of the wrong kind".to_owned())),
        };
        match is_down {
            Ok(true) => Ok(()),
            Ok(false) => Err(Refusal::trouble(format!("the {what} has just turned Ready"))),
            Err(error) => Err(Refusal::trouble(format!("it cannot read the {what} ({error})"))),
        }
    }
}
