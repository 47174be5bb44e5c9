//! What the commands need to know of a pod beyond what the index keeps.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Pod, PodCondition, PodSpec, PodStatus},
    jiff::Timestamp,
};

use super::forecast::needs::Needs;
use crate::runtime::time::between;

/// A pod that turned Ready later than this after it got a node has more likely been unready in between.
const LONGEST_START_UP: Duration = Duration::from_secs(60 * 60);

/// A command may hold these for every pod of a cluster, so the rest of the pod is dropped.
#[derive(Debug, Default)]
pub struct PodDetails {
    /// A kubelet runs the pod from a file, and no drain touches it.
    pub is_mirror: bool,
    pub has_empty_dir: bool,
    /// When a terminating pod should be gone.
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<String>,
    /// What the kubelet or the scheduler says is wrong, such as `CrashLoopBackOff`.
    pub complaint: Option<String>,
    pub needs: Needs,
    /// How long it took from getting a node to being Ready, if that can be told.
    pub start_up: Option<Duration>,
    /// How long its `preStop` hooks sleep.
    pub shortest_stop: Duration,
    pub grace_period: Duration,
}

impl From<Pod> for PodDetails {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let spec = spec.unwrap_or_default();
        let grace_period = seconds(spec.termination_grace_period_seconds.unwrap_or(30));
        Self {
            is_mirror: metadata.annotations.unwrap_or_default().contains_key("kubernetes.io/config.mirror"),
            has_empty_dir: spec.volumes.iter().flatten().any(|volume| volume.empty_dir.is_some()),
            deletion_timestamp: metadata.deletion_timestamp.map(|time| time.0),
            finalizers: metadata.finalizers.unwrap_or_default(),
            complaint: status.as_ref().and_then(complaint),
            start_up: status.as_ref().and_then(start_up),
            shortest_stop: pre_stop_sleep(&spec).min(grace_period),
            grace_period,
            needs: spec.into(),
        }
    }
}

/// At most a day, so that sums of such times cannot overflow.
fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.clamp(0, 24 * 60 * 60).unsigned_abs())
}

fn start_up(status: &PodStatus) -> Option<Duration> {
    let since = |name: &str| {
        let mut conditions = status.conditions.iter().flatten();
        let condition = conditions.find(|condition| condition.type_ == name && condition.status == "True")?;
        Some(condition.last_transition_time.as_ref()?.0)
    };
    let scheduled = since("PodScheduled").or(status.start_time.as_ref().map(|time| time.0))?;
    Some(between(scheduled, since("Ready")?)).filter(|time| *time <= LONGEST_START_UP)
}

/// The longest sleep of a hook, by the field for that or by the usual command.
fn pre_stop_sleep(spec: &PodSpec) -> Duration {
    let mut longest = 0;
    for hook in spec.containers.iter().filter_map(|container| container.lifecycle.as_ref()?.pre_stop.as_ref())
    {
        let command = hook.exec.as_ref().and_then(|exec| exec.command.as_ref()).map(|words| words.join(" "));
        let by_command = command.and_then(|command| command.rsplit_once("sleep ")?.1.trim().parse().ok());
        longest = longest.max(hook.sleep.as_ref().map(|sleep| sleep.seconds).or(by_command).unwrap_or(0));
    }
    seconds(longest)
}

fn complaint(status: &PodStatus) -> Option<String> {
    for container in status.init_container_statuses.iter().chain(&status.container_statuses).flatten() {
        let reason = container.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref());
        if let Some(reason) = reason.filter(|reason| !reason.is_empty()) {
            return Some(format!("container {}: {reason}", container.name));
        }
    }
    let failed = |name: &str| {
        let mut conditions = status.conditions.iter().flatten();
        conditions.find(|condition| condition.type_ == name && condition.status == "False")
    };
    let PodCondition { message, reason, .. } = failed("PodScheduled").or(failed("Ready"))?;
    [message, reason].into_iter().flatten().find(|text| !text.is_empty()).cloned()
}
