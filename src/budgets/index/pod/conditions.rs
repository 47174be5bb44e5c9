//! What a pod's conditions and its containers' states tell.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::{ContainerStatus, PodObject};
use crate::budgets::api::pending::{PENDING, Pending};

/// The readiness gate that OpenKruise closes before it updates a pod in place.
pub const IN_PLACE_GATE: &str = "InPlaceUpdateReady";
/// The reasons for `DisruptionTarget` with which a scheduler or the taint manager announces a delete.
pub const INVOLUNTARY_REASONS: [&str; 2] = ["PreemptionByScheduler", "DeletionByTaintManager"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(deserialize_with = "crate::runtime::meta::saturating_time")]
    pub last_probe_time: Option<Timestamp>,
    #[serde(deserialize_with = "crate::runtime::meta::saturating_time")]
    pub last_transition_time: Option<Timestamp>,
}

/// What keeps a pod from turning Ready until somebody mends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContainerFailure {
    Crashing,
    NoImage,
    CannotStart,
}

impl ContainerFailure {
    fn of(ContainerStatus { state, restart_count, .. }: &ContainerStatus) -> Option<Self> {
        match state.waiting.as_ref().map(|waiting| waiting.reason.as_str()) {
            Some("CrashLoopBackOff") => Some(Self::Crashing),
            Some("ImagePullBackOff" | "ErrImagePull" | "ErrImageNeverPull" | "InvalidImageName") => {
                Some(Self::NoImage)
            }
            Some("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError") => {
                Some(Self::CannotStart)
            }
            // A crash loop shows as this for part of each round.
            _ => (state.terminated.is_some() && *restart_count > 1).then_some(Self::Crashing),
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Crashing => "crashing",
            Self::NoImage => "cannot get its image",
            Self::CannotStart => "cannot start",
        }
    }
}

impl PodObject {
    fn any_condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name)
    }

    /// The condition of that name, if it is `True`.
    pub(super) fn condition(&self, name: &str) -> Option<&Condition> {
        self.any_condition(name).filter(|condition| condition.status == "True")
    }

    fn failed(&self, name: &str) -> Option<&Condition> {
        self.any_condition(name).filter(|condition| condition.status == "False")
    }

    pub fn is_gate_closed(&self) -> bool {
        self.failed(IN_PLACE_GATE).is_some()
    }

    /// Whether a scheduler is preempting the pod, or the taint manager removing it, under whatever name they run.
    pub fn is_condemned(&self) -> bool {
        self.condition("DisruptionTarget")
            .is_some_and(|target| INVOLUNTARY_REASONS.contains(&&*target.reason))
    }

    /// When the pod last turned Ready or ceased to be. A container's start counts too, since one without a
    /// readiness probe can restart and leave its pod Ready all the while.
    pub(super) fn state_since(&self) -> Option<Timestamp> {
        if self.metadata.is_terminating() {
            return self.metadata.deletion_timestamp;
        }
        let Some(ready) = self.any_condition("Ready") else { return self.metadata.creation_timestamp };
        if ready.status != "True" {
            return ready.last_transition_time;
        }
        let starts = self.statuses().filter_map(|status| status.state.running.as_ref()?.started_at);
        starts.chain(ready.last_transition_time).max()
    }

    pub(super) fn pending(&self) -> Option<Pending> {
        let Condition { reason, message, last_transition_time, last_probe_time, .. } =
            self.condition(PENDING)?;
        Pending::parse(reason, message, (*last_transition_time)?, (*last_probe_time)?)
    }

    pub(super) fn container_failure(&self) -> Option<ContainerFailure> {
        // An init container that has run to its end is no crash.
        let starting = self.status.init_container_statuses.iter().filter(|init| init.state.waiting.is_some());
        self.status.container_statuses.iter().chain(starting).find_map(ContainerFailure::of)
    }
}
