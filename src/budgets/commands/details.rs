//! What the commands need to know of a pod beyond what the index keeps.

use k8s_openapi::{
    api::core::v1::{Pod, PodCondition, PodStatus},
    jiff::Timestamp,
};

use super::forecast::needs::Needs;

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
}

impl From<Pod> for PodDetails {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let spec = spec.unwrap_or_default();
        Self {
            is_mirror: metadata.annotations.unwrap_or_default().contains_key("kubernetes.io/config.mirror"),
            has_empty_dir: spec.volumes.iter().flatten().any(|volume| volume.empty_dir.is_some()),
            deletion_timestamp: metadata.deletion_timestamp.map(|time| time.0),
            finalizers: metadata.finalizers.unwrap_or_default(),
            complaint: status.as_ref().and_then(complaint),
            needs: spec.into(),
        }
    }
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
