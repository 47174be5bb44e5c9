//! The statuses that a kubelet reports while it brings a pod to one snapshot of its spec.

use k8s_openapi::{
    api::core::v1::{
        Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting,
        ContainerStatus, Pod, PodCondition, PodSpec, PodStatus, ResourceRequirements,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use ring::digest::{SHA256, digest};

use super::{
    IP, READY, RESIZE, START_DELAY_MS, annotation, image,
    runs::{Amounts, Runs, containers, pod_limits, statuses},
};
use crate::tools::hex;

/// The exit code of a process that SIGTERM ended.
pub(super) const TERMINATED: i32 = 143;
const RESIZE_PENDING: &str = "PodResizePending";
const RESIZE_IN_PROGRESS: &str = "PodResizeInProgress";

pub(super) struct View<'a> {
    /// The pod as it is now.
    pub pod: &'a Pod,
    pub status: &'a PodStatus,
    /// The pod as it was when the kubelet began its present work, and its spec at that time.
    pub snapshot: &'a Pod,
    pub spec: &'a PodSpec,
    pub runs: &'a Runs,
    pub now: Time,
}

impl View<'_> {
    pub fn has_started(&self) -> bool {
        self.status.phase.as_deref() == Some("Running")
    }

    pub fn can_start(&self) -> bool {
        !containers(self.spec).any(|spec| image::is_unpullable(image_of(spec)))
    }

    /// Whether the snapshot stops a running container, or lets one that was stopped run again.
    pub fn must_restart(&self) -> bool {
        let can_resume =
            |spec| self.previous(spec).is_some_and(is_waiting) && !image::is_unpullable(image_of(spec));
        self.long_lived().any(|spec| self.is_doomed(spec) || can_resume(spec))
    }

    /// Pending, with no container created yet.
    pub fn creating(&self) -> PodStatus {
        let status = |spec: &Container| ContainerStatus {
            name: spec.name.clone(),
            image: image_of(spec).to_owned(),
            started: Some(false),
            state: Some(waiting(spec)),
            last_state: Some(ContainerState::default()),
            ..Default::default()
        };
        self.assemble("Pending", status)
    }

    /// Running, with the doomed containers still as they were.
    pub fn before_stopping(&self) -> PodStatus {
        let mut status = self.assemble("Running", |spec| self.container(spec, false));
        let resizing =
            self.resize_refusal().is_none() && self.long_lived().any(|spec| self.wants_resize(spec));
        if resizing {
            self.set_condition(&mut status, RESIZE_IN_PROGRESS, true, None);
        }
        status
    }

    /// Running, with every container brought to the snapshot.
    pub fn synced(&self) -> PodStatus {
        let mut status = self.assemble("Running", |spec| self.container(spec, true));
        remove_condition(&mut status, RESIZE_IN_PROGRESS);
        status
    }

    pub fn finished(&self, exit_code: i32) -> PodStatus {
        let mut status = self.status.clone();
        let containers = status.container_statuses.iter_mut().chain(&mut status.init_container_statuses);
        for container in containers.flatten().filter(|container| container.started == Some(true)) {
            container.state = Some(self.terminated(container, exit_code));
            (container.ready, container.started) = (false, Some(false));
        }
        let (phase, reason) =
            if exit_code == 0 { ("Succeeded", "PodCompleted") } else { ("Failed", "PodFailed") };
        status.phase = Some(phase.into());
        for kind in ["ContainersReady", "Ready"] {
            self.set_condition(&mut status, kind, false, Some(reason));
        }
        status
    }

    /// Why the kubelet does not apply a resize, as the reason of the condition `PodResizePending`.
    pub fn resize_refusal(&self) -> Option<&'static str> {
        match self.snapshot.annotations().get(RESIZE)?.as_str() {
            "infeasible" => Some("Infeasible"),
            "deferred" => Some("Deferred"),
            _ => None,
        }
    }

    fn assemble(&self, phase: &str, container: impl Fn(&Container) -> ContainerStatus) -> PodStatus {
        let generation = self.snapshot.metadata.generation;
        let mut status = PodStatus {
            phase: Some(phase.into()),
            pod_ip: self.snapshot.annotations().get(IP).or(self.status.pod_ip.as_ref()).cloned(),
            start_time: self.status.start_time.clone().or_else(|| Some(self.now.clone())),
            // An API server that does not keep this field would otherwise be written to again and again.
            observed_generation: match self.status.start_time {
                Some(_) => self.status.observed_generation.and(generation),
                None => generation,
            },
            container_statuses: Some(self.spec.containers.iter().map(&container).collect()),
            init_container_statuses: self
                .spec
                .init_containers
                .as_ref()
                .map(|specs| specs.iter().map(&container).collect()),
            ..self.status.clone()
        };
        let running = phase == "Running";
        let containers_ready = statuses(&status).all(|each| each.ready);
        let gates_open = self.spec.readiness_gates.iter().flatten().all(|gate| {
            let mut conditions = self.status.conditions.iter().flatten();
            conditions.any(|condition| condition.type_ == gate.condition_type && condition.status == "True")
        });
        self.set_condition(&mut status, "PodScheduled", true, None);
        self.set_condition(&mut status, "PodReadyToStartContainers", running, None);
        self.set_condition(&mut status, "Initialized", running || self.spec.init_containers.is_none(), None);
        for (kind, holds) in
            [("ContainersReady", containers_ready), ("Ready", containers_ready && gates_open)]
        {
            self.set_condition(&mut status, kind, holds, (!holds).then_some("ContainersNotReady"));
        }
        match self.resize_refusal().filter(|_| self.long_lived().any(|spec| self.wants_resize(spec))) {
            Some(reason) => self.set_condition(&mut status, RESIZE_PENDING, true, Some(reason)),
            None => remove_condition(&mut status, RESIZE_PENDING),
        }
        status
    }

    /// The status of a container in a Running pod, before or after the snapshot is `applied`.
    fn container(&self, spec: &Container, applied: bool) -> ContainerStatus {
        if !self.long_lived().any(|each| each.name == spec.name) {
            return self.completed(spec);
        }
        let old = self.previous(spec).filter(|old| old.container_id.is_some());
        let mut status = match old {
            // Without a start delay the first run is ready at once, which saves a write for each pod.
            None => ContainerStatus {
                ready: self.is_healthy(image_of(spec))
                    && !self.pod.annotations().contains_key(START_DELAY_MS),
                ..self.launched(spec, 0)
            },
            Some(old) if applied && (is_waiting(old) || self.is_doomed(spec)) => self.replaced(spec, old),
            Some(old) => {
                ContainerStatus { ready: !is_waiting(old) && self.is_healthy(&old.image), ..old.clone() }
            }
        };
        let (wanted, accepted) = (resources(spec), self.resize_refusal().is_none());
        if status.resources.is_none() || accepted {
            status.allocated_resources.clone_from(&wanted.requests);
        }
        // The API server refuses to resize a container whose status has no resources.
        if status.resources.is_none() || (accepted && applied) {
            status.resources = Some(wanted);
        }
        status
    }

    /// The old run is stopped before the new image is pulled. If that fails, the status keeps its identity.
    fn replaced(&self, spec: &Container, old: &ContainerStatus) -> ContainerStatus {
        let last_state =
            if is_waiting(old) { old.last_state.clone() } else { Some(self.terminated(old, TERMINATED)) };
        if image::is_unpullable(image_of(spec)) {
            let state = Some(waiting(spec));
            return ContainerStatus { state, last_state, ready: false, started: Some(false), ..old.clone() };
        }
        ContainerStatus {
            last_state,
            resources: old.resources.clone(),
            allocated_resources: old.allocated_resources.clone(),
            ..self.launched(spec, old.restart_count + 1)
        }
    }

    /// An ordinary init container, which ran once.
    fn completed(&self, spec: &Container) -> ContainerStatus {
        self.previous(spec).filter(|old| old.container_id.is_some()).cloned().unwrap_or_else(|| {
            let launched = self.launched(spec, 0);
            let state = Some(self.terminated(&launched, 0));
            ContainerStatus { ready: true, started: Some(false), state, ..launched }
        })
    }

    /// A container that has just started and is not ready yet.
    fn launched(&self, spec: &Container, restart_count: i32) -> ContainerStatus {
        let image = image::normalized(image_of(spec));
        let instance = format!("{}/{}/{restart_count}", self.pod.uid().unwrap_or_default(), spec.name);
        let running = ContainerStateRunning { started_at: Some(self.now.clone()) };
        ContainerStatus {
            name: spec.name.clone(),
            container_id: Some(format!("sandbox://{}", sha256(&instance))),
            // Runtimes report the digest for their own platform, which is not the one that a spec pins.
            image_id: format!("{}@sha256:{}", image::repository(&image), sha256(&image)),
            image,
            restart_count,
            started: Some(true),
            state: Some(ContainerState { running: Some(running), ..Default::default() }),
            last_state: Some(ContainerState::default()),
            ..Default::default()
        }
    }

    fn terminated(&self, container: &ContainerStatus, exit_code: i32) -> ContainerState {
        let terminated = ContainerStateTerminated {
            container_id: container.container_id.clone(),
            exit_code,
            reason: Some(if exit_code == 0 { "Completed" } else { "Error" }.into()),
            started_at: container.state.as_ref().and_then(|state| state.running.as_ref()?.started_at.clone()),
            finished_at: Some(self.now.clone()),
            ..Default::default()
        };
        ContainerState { terminated: Some(terminated), ..Default::default() }
    }

    fn is_doomed(&self, spec: &Container) -> bool {
        let run = self.previous(spec).filter(|old| !is_waiting(old)).and_then(|old| self.runs.get(old));
        run.is_some_and(|run| {
            run.image != image_of(spec) || (self.resize_refusal().is_none() && self.resize_restarts(spec))
        })
    }

    /// Whether a resource has changed whose resize policy asks for a restart.
    fn resize_restarts(&self, spec: &Container) -> bool {
        let Some(old) = self.previous(spec) else { return false };
        let (Some(running), Some(run)) = (&old.resources, self.runs.get(old)) else { return false };
        let restarting =
            spec.resize_policy.iter().flatten().filter(|policy| policy.restart_policy == "RestartContainer");
        restarting.map(|policy| &policy.resource_name).any(|name| {
            let amount = |of: Option<&Amounts>| of?.get(name).cloned();
            let effective = |own: &ResourceRequirements, pod_limits: Option<&Amounts>| {
                (amount(own.requests.as_ref()), amount(own.limits.as_ref()).or_else(|| amount(pod_limits)))
            };
            effective(running, run.pod_limits.as_ref()) != effective(&resources(spec), pod_limits(self.spec))
        })
    }

    fn wants_resize(&self, spec: &Container) -> bool {
        let running = self.previous(spec).and_then(|old| old.resources.as_ref());
        running.is_some_and(|running| *running != resources(spec)) || self.resize_restarts(spec)
    }

    /// Whether a container that runs `image` passes its probe. A broken init container fails them all.
    fn is_healthy(&self, image: &str) -> bool {
        let init_containers = self.spec.init_containers.iter().flatten();
        let mut init_images =
            init_containers.map(|spec| self.previous(spec).map_or(image_of(spec), |old| &old.image));
        annotation(self.pod, READY) != Some(false)
            && !image::is_broken(image)
            && !init_images.any(image::is_broken)
    }

    fn long_lived(&self) -> impl Iterator<Item = &Container> {
        self.spec
            .containers
            .iter()
            .chain(self.spec.init_containers.iter().flatten().filter(|spec| is_sidecar(spec)))
    }

    fn previous(&self, spec: &Container) -> Option<&ContainerStatus> {
        statuses(self.status).find(|status| status.name == spec.name)
    }

    fn set_condition(&self, status: &mut PodStatus, kind: &str, holds: bool, reason: Option<&str>) {
        let condition = PodCondition {
            type_: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.map(Into::into),
            last_transition_time: Some(self.now.clone()),
            observed_generation: self.snapshot.metadata.generation,
            ..Default::default()
        };
        let conditions = status.conditions.get_or_insert_default();
        match conditions.iter_mut().find(|old| old.type_ == kind) {
            Some(old)
                if old.status != condition.status
                    || (kind == RESIZE_PENDING && old.reason != condition.reason) =>
            {
                *old = condition
            }
            // A second resize is refused at its own generation.
            Some(old) if kind == RESIZE_PENDING => old.observed_generation = condition.observed_generation,
            Some(_) => {}
            None => conditions.push(condition),
        }
    }
}

fn remove_condition(status: &mut PodStatus, kind: &str) {
    status.conditions.get_or_insert_default().retain(|condition| condition.type_ != kind);
}

/// The state of a container that has no run yet, or none any more.
fn waiting(spec: &Container) -> ContainerState {
    let reason = if image::is_unpullable(image_of(spec)) { "ImagePullBackOff" } else { "ContainerCreating" };
    let waiting = ContainerStateWaiting { reason: Some(reason.into()), message: None };
    ContainerState { waiting: Some(waiting), ..Default::default() }
}

fn is_waiting(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.waiting.is_some())
}

fn image_of(spec: &Container) -> &str {
    spec.image.as_deref().unwrap_or_default()
}

fn is_sidecar(spec: &Container) -> bool {
    spec.restart_policy.as_deref() == Some("Always")
}

fn resources(spec: &Container) -> ResourceRequirements {
    spec.resources.clone().unwrap_or_default()
}

fn sha256(text: &str) -> String {
    hex(digest(&SHA256, text.as_bytes()).as_ref())
}
