//! What a kubelet does next with a pod.
//!
//! Like a real kubelet, it works on one snapshot of the spec at a time. It first reports the snapshot's
//! generation, then starts or restarts the containers, and only then looks at the spec again.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Pod, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::{
    EXIT_CODE, HOLD, RESTART_DELAY_MS, START_DELAY_MS, STOP_DELAY_MS, annotation,
    runs::Runs,
    status::{TERMINATED, View},
};

/// One write. All but the last replace the pod's status.
#[derive(Debug)]
pub(super) enum Step {
    Start(PodStatus),
    Restart(PodStatus),
    /// Any other change of status.
    Report(PodStatus),
    Stop(PodStatus),
    Remove,
}

impl Step {
    /// How long the pod wants this step put off.
    pub fn delay(&self, pod: &Pod) -> Duration {
        let key = match self {
            Self::Start(_) => START_DELAY_MS,
            Self::Restart(_) => RESTART_DELAY_MS,
            Self::Stop(_) => STOP_DELAY_MS,
            Self::Remove | Self::Report(_) => return Duration::ZERO,
        };
        Duration::from_millis(annotation(pod, key).unwrap_or(0))
    }
}

/// What the kubelet remembers of one pod.
#[derive(Default)]
pub(super) struct Lifecycle {
    runs: Runs,
    /// The pod as it was when the start or restart that is under way began.
    snapshot: Option<Arc<Pod>>,
}

impl Lifecycle {
    /// Gives the same step again until `pod` shows that it was taken.
    pub fn next_step(&mut self, pod: &Arc<Pod>, now: Timestamp) -> Option<Step> {
        if annotation(pod, HOLD) == Some(true) {
            return None;
        }
        self.runs.adopt(pod.spec.as_ref()?, pod.status.as_ref()?);
        let view = view(pod, pod, &self.runs, now)?;
        if pod.metadata.deletion_timestamp.is_some() {
            return terminate(&view);
        }
        if is_finished(pod) {
            return None;
        }
        if let Some(code) = annotation(pod, EXIT_CODE).filter(|_| view.has_started()) {
            return Some(Step::Report(view.finished(code)));
        }
        self.sync(pod, now)
    }

    fn sync(&mut self, pod: &Arc<Pod>, now: Timestamp) -> Option<Step> {
        let has_work = |snapshot: &Arc<Pod>| {
            let view = view(pod, snapshot, &self.runs, now);
            view.is_some_and(|view| if view.has_started() { view.must_restart() } else { view.can_start() })
        };
        self.snapshot = self.snapshot.take().into_iter().chain([pod.clone()]).find(has_work);
        let view = view(pod, self.snapshot.as_ref().unwrap_or(pod), &self.runs, now)?;
        let report = match (view.has_started(), &self.snapshot) {
            (false, _) => view.creating(),
            (true, Some(_)) => view.before_stopping(),
            (true, None) => view.synced(),
        };
        let (step, status): (fn(PodStatus) -> Step, _) = match &self.snapshot {
            _ if report != *view.status => (Step::Report, report),
            None => return None,
            Some(_) if view.has_started() => (Step::Restart, view.synced()),
            Some(_) => (Step::Start, view.synced()),
        };
        let resized = view.resize_refusal().is_none();
        let spec = self.snapshot.as_ref().unwrap_or(pod).spec.as_ref()?;
        self.runs.record(spec, pod.status.as_ref()?, &status, resized);
        Some(step(status))
    }
}

fn view<'a>(pod: &'a Pod, snapshot: &'a Pod, runs: &'a Runs, now: Timestamp) -> Option<View<'a>> {
    Some(View {
        pod,
        status: pod.status.as_ref()?,
        snapshot,
        spec: snapshot.spec.as_ref()?,
        runs,
        now: Time(now),
    })
}

fn terminate(view: &View<'_>) -> Option<Step> {
    let pod = view.pod;
    // The last phase costs a write, so only a pod that a finalizer keeps or that stops slowly gets one.
    let lingers = !pod.finalizers().is_empty() || pod.annotations().contains_key(STOP_DELAY_MS);
    if lingers && !is_finished(pod) {
        return Some(Step::Stop(view.finished(TERMINATED)));
    }
    // A delete with no grace period is two writes, and an API server that dies between them leaves the pod.
    let awaits_finalizer =
        pod.metadata.deletion_grace_period_seconds == Some(0) && !pod.finalizers().is_empty();
    (!awaits_finalizer).then_some(Step::Remove)
}

fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::kubelet::{
        recording::{self, Frame, State},
        runs::statuses,
    };

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    /// Takes the step that is due, and returns whether there was one.
    fn step(lifecycle: &mut Lifecycle, pod: &mut Pod) -> bool {
        match lifecycle.next_step(&Arc::new(pod.clone()), NOW) {
            Some(Step::Start(status) | Step::Restart(status) | Step::Report(status) | Step::Stop(status)) => {
                pod.status.replace(status).is_some()
            }
            Some(Step::Remove) | None => false,
        }
    }

    /// Takes every step that is due, and returns how many writes that took.
    fn settle(lifecycle: &mut Lifecycle, pod: &mut Pod) -> usize {
        (0..10).take_while(|_| step(lifecycle, pod)).count()
    }

    /// Given the same changes at the same points, it must report all that the real kubelet did, in that
    /// order, and restart nothing more. Readiness is left out, since it follows the probes' timing.
    #[test]
    fn it_reports_what_a_real_kubelet_did() {
        for name in ["image", "unpullable", "resize", "revert", "two-changes", "starting"] {
            let frames = recording::load(name).unwrap();
            let earlier_restarts = frames[0].status.as_ref().map_or(0, |status| status.restarts);
            let progress = |frame: &Frame, earlier: i32| {
                let it = frame.status.clone()?;
                let state = (it.state == State::Running, it.id.is_some());
                Some((it.observed_generation, state, it.image, it.restarts - earlier))
            };
            let simulated = |pod: &Pod| progress(&Frame::of(pod).unwrap(), 0);
            let (mut lifecycle, mut pod) = (Lifecycle::default(), Pod::default());
            pod.status = Some(PodStatus::default());
            for frame in &frames {
                let container = json!({
                    "name": "app",
                    "image": frame.image,
                    "resources": {"limits": {"memory": frame.memory}},
                    "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
                });
                pod.metadata.generation = Some(frame.generation);
                pod.spec = serde_json::from_value(json!({"containers": [container]})).unwrap();
                while simulated(&pod) != progress(frame, earlier_restarts) {
                    assert!(step(&mut lifecycle, &mut pod), "{name}: it never reports {frame:?}");
                }
            }
            settle(&mut lifecycle, &mut pod);
            assert_eq!(simulated(&pod), progress(frames.last().unwrap(), earlier_restarts), "{name}");
        }
    }

    #[test]
    fn a_delete_that_stopped_halfway_is_finished() {
        let mut pod = crate::fixtures::pod("web", "web");
        pod.status = Some(PodStatus::default());
        pod.metadata.deletion_timestamp = Some(Time(NOW));
        pod.metadata.deletion_grace_period_seconds = Some(0);
        assert!(matches!(Lifecycle::default().next_step(&Arc::new(pod), NOW), Some(Step::Remove)));
    }

    /// The sandbox's API server refuses to resize a pod's own resources, so this cannot run against it.
    #[test]
    fn a_pod_level_resize_restarts_only_the_containers_that_inherit_the_limit() {
        let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
        let limit = |memory: &str| -> Value { json!({"limits": {"memory": memory}}) };
        let pod = json!({"metadata": {}, "status": {}, "spec": {"resources": limit("2Gi"), "containers": [
            {"name": "inherits", "image": "app", "resizePolicy": policy},
            {"name": "own-limit", "image": "app", "resizePolicy": policy, "resources": limit("1Gi")},
            {"name": "no-policy", "image": "app"},
        ]}});
        let (mut lifecycle, mut pod) = (Lifecycle::default(), serde_json::from_value::<Pod>(pod).unwrap());
        assert_eq!(settle(&mut lifecycle, &mut pod), 2);

        pod.spec.as_mut().unwrap().resources = serde_json::from_value(limit("3Gi")).unwrap();
        assert_eq!(settle(&mut lifecycle, &mut pod), 3);
        let restarts: Vec<_> = statuses(pod.status.as_ref().unwrap()).map(|it| it.restart_count).collect();
        assert_eq!(restarts, [1, 0, 0]);
    }
}
