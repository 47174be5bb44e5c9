//! Every status that the simulated kubelet writes, in order.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{Patch, WatchEvent, WatchParams},
};
use levee_sandbox::{fixtures::is_ready, kubelet};
use serde_json::{Value, json};

use crate::sandbox;

/// A delay that lasts until the test shortens it.
const ENDLESS: &str = "600000";
const CREATING: &str = "generation 1: Pending, ContainerCreating app:1 without ID, 0 restarts";
const STARTED: &str = "generation 1: Running, ready docker.io/library/app:1, 0 restarts";

/// One pod, alone in its namespace, and a watch on it.
struct Watched {
    pods: Api<Pod>,
    events: BoxStream<'static, kube::Result<WatchEvent<Pod>>>,
    last: Pod,
}

impl Watched {
    async fn create(namespace: &str, image: &str, annotations: Value) -> Self {
        sandbox().await.create_namespace(namespace).await.unwrap();
        let pods = Api::<Pod>::namespaced(sandbox().await.client(), namespace);
        let pod = json!({"metadata": {"name": "pod", "annotations": annotations}, "spec": {
            "nodeName": "node-0",
            "containers": [{
                "name": "app",
                "image": image,
                "resources": {"requests": {"memory": "1Gi"}},
                "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
            }],
        }});
        let last = pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
        let events = pods.watch(&WatchParams::default(), &last.resource_version().unwrap()).await.unwrap();
        Self { events: events.boxed(), pods, last }
    }

    async fn started(namespace: &str, annotations: Value) -> Self {
        let mut pod = Self::create(namespace, "app:1", annotations).await;
        pod.shows(&[CREATING, STARTED]).await;
        pod
    }

    async fn patch(&self, patch: Value) {
        self.pods.patch("pod", &Default::default(), &Patch::Strategic(patch)).await.unwrap();
    }

    async fn annotate(&self, key: &str, value: Option<&str>) {
        self.patch(json!({"metadata": {"annotations": {key: value}}})).await;
    }

    async fn set_image(&self, image: &str) {
        self.patch(json!({"spec": {"containers": [{"name": "app", "image": image}]}})).await;
    }

    async fn resize(&self, memory: &str) {
        let patch =
            json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"memory": memory}}}]}});
        self.pods.patch_resize("pod", &Default::default(), &Patch::Strategic(patch)).await.unwrap();
    }

    /// Checks that these are the next changes of status, with no other among them.
    async fn shows(&mut self, expected: &[&str]) {
        for expected in expected {
            let next = tokio::time::timeout(Duration::from_secs(90), self.next_change()).await;
            assert_eq!(next.as_deref(), Ok(*expected));
        }
    }

    async fn next_change(&mut self) -> String {
        loop {
            match self.events.next().await.unwrap().unwrap() {
                WatchEvent::Modified(pod) if pod.status != self.last.status => {
                    self.last = pod;
                    return self.describe();
                }
                WatchEvent::Deleted(_) => return "gone".into(),
                _ => {}
            }
        }
    }

    fn container_id(&self) -> Option<String> {
        self.last.status.as_ref()?.container_statuses.as_ref()?[0].container_id.clone()
    }

    fn describe(&self) -> String {
        let status = self.last.status.as_ref().unwrap();
        let container = &status.container_statuses.as_ref().unwrap()[0];
        assert_eq!(container.ready, is_ready(&self.last));
        let state = container.state.as_ref().unwrap();
        let state = match &state.waiting {
            Some(waiting) => waiting.reason.as_deref().unwrap(),
            None if state.terminated.is_some() => "terminated",
            None if container.ready => "ready",
            None => "unready",
        };
        let resizes = status.conditions.iter().flatten().filter(|it| it.type_.starts_with("PodResize"));
        let resizes: Vec<_> =
            resizes.flat_map(|it| [", ", it.reason.as_deref().unwrap_or(&it.type_)]).collect();
        format!(
            "generation {}: {}, {state} {}{}, {} restarts{}",
            status.observed_generation.unwrap(),
            status.phase.as_deref().unwrap(),
            container.image,
            if container.container_id.is_some() { "" } else { " without ID" },
            container.restart_count,
            resizes.concat(),
        )
    }
}

#[tokio::test]
async fn a_restart_that_has_begun_is_finished_even_after_a_revert() {
    let mut pod = Watched::started("revert", json!({kubelet::RESTART_DELAY_MS: ENDLESS})).await;
    let first_run = pod.container_id();
    pod.set_image("app:2").await;
    pod.shows(&["generation 2: Running, ready docker.io/library/app:1, 0 restarts"]).await;
    assert_eq!(pod.container_id(), first_run);

    pod.set_image("app:1").await;
    // The probe's result is still reported, and shows that the generation stands still.
    pod.annotate(kubelet::READY, Some("false")).await;
    pod.shows(&["generation 2: Running, unready docker.io/library/app:1, 0 restarts"]).await;
    pod.annotate(kubelet::READY, None).await;
    pod.annotate(kubelet::RESTART_DELAY_MS, None).await;
    pod.shows(&[
        "generation 2: Running, ready docker.io/library/app:1, 0 restarts",
        "generation 2: Running, unready docker.io/library/app:2, 1 restarts",
        "generation 3: Running, ready docker.io/library/app:2, 1 restarts",
        "generation 3: Running, unready docker.io/library/app:1, 2 restarts",
        "generation 3: Running, ready docker.io/library/app:1, 2 restarts",
    ])
    .await;
    assert_ne!(pod.container_id(), first_run);
}

#[tokio::test]
async fn a_change_during_creation_starts_the_old_image_and_then_restarts_it() {
    let mut pod = Watched::create("creating", "app:1", json!({kubelet::START_DELAY_MS: ENDLESS})).await;
    pod.shows(&[CREATING]).await;
    pod.set_image("app:2").await;
    pod.annotate(kubelet::START_DELAY_MS, Some("1")).await;
    pod.shows(&[
        "generation 1: Running, unready docker.io/library/app:1, 0 restarts",
        "generation 2: Running, ready docker.io/library/app:1, 0 restarts",
        "generation 2: Running, unready docker.io/library/app:2, 1 restarts",
        "generation 2: Running, ready docker.io/library/app:2, 1 restarts",
    ])
    .await;
}

#[tokio::test]
async fn another_spelling_of_the_same_image_restarts_the_container() {
    let mut pod = Watched::started("spelling", json!({})).await;
    pod.set_image("docker.io/library/app:1").await;
    pod.shows(&[
        "generation 2: Running, ready docker.io/library/app:1, 0 restarts",
        "generation 2: Running, unready docker.io/library/app:1, 1 restarts",
        "generation 2: Running, ready docker.io/library/app:1, 1 restarts",
    ])
    .await;
}

#[tokio::test]
async fn an_unpullable_image_stops_the_old_run_and_keeps_its_identity() {
    let mut pod = Watched::started("no-pull", json!({})).await;
    let first_run = pod.container_id();
    pod.set_image("app:unpullable").await;
    pod.shows(&[
        "generation 2: Running, ready docker.io/library/app:1, 0 restarts",
        "generation 2: Running, ImagePullBackOff docker.io/library/app:1, 0 restarts",
    ])
    .await;
    assert_eq!(pod.container_id(), first_run);
    pod.set_image("app:1").await;
    pod.shows(&[
        "generation 3: Running, ImagePullBackOff docker.io/library/app:1, 0 restarts",
        "generation 3: Running, unready docker.io/library/app:1, 1 restarts",
        "generation 3: Running, ready docker.io/library/app:1, 1 restarts",
    ])
    .await;
}

#[tokio::test]
async fn a_new_pod_stays_pending_until_its_image_can_be_pulled() {
    let mut pod = Watched::create("never-pulled", "unpullable", json!({})).await;
    pod.shows(&["generation 1: Pending, ImagePullBackOff unpullable without ID, 0 restarts"]).await;
    pod.set_image("app:1").await;
    pod.shows(&[
        "generation 2: Pending, ContainerCreating app:1 without ID, 0 restarts",
        "generation 2: Running, ready docker.io/library/app:1, 0 restarts",
    ])
    .await;
}

#[tokio::test]
async fn a_deferred_resize_goes_ahead_once_the_annotation_goes() {
    let mut pod = Watched::started("deferred", json!({kubelet::RESIZE: "deferred"})).await;
    pod.resize("2Gi").await;
    pod.shows(&["generation 2: Running, ready docker.io/library/app:1, 0 restarts, Deferred"]).await;
    pod.annotate(kubelet::RESIZE, None).await;
    pod.shows(&[
        "generation 2: Running, ready docker.io/library/app:1, 0 restarts, PodResizeInProgress",
        "generation 2: Running, unready docker.io/library/app:1, 1 restarts",
        "generation 2: Running, ready docker.io/library/app:1, 1 restarts",
    ])
    .await;
}

#[tokio::test]
async fn a_resize_that_is_reverted_during_its_restart_restarts_twice() {
    let mut pod = Watched::started("resize-revert", json!({kubelet::RESTART_DELAY_MS: ENDLESS})).await;
    pod.resize("2Gi").await;
    pod.shows(&["generation 2: Running, ready docker.io/library/app:1, 0 restarts, PodResizeInProgress"])
        .await;
    pod.resize("1Gi").await;
    pod.annotate(kubelet::RESTART_DELAY_MS, None).await;
    pod.shows(&[
        "generation 2: Running, unready docker.io/library/app:1, 1 restarts",
        "generation 3: Running, ready docker.io/library/app:1, 1 restarts, PodResizeInProgress",
        "generation 3: Running, unready docker.io/library/app:1, 2 restarts",
        "generation 3: Running, ready docker.io/library/app:1, 2 restarts",
    ])
    .await;
}

#[tokio::test]
async fn a_change_that_is_reverted_while_the_pod_is_held_is_never_seen() {
    let mut pod = Watched::started("unseen", json!({})).await;
    pod.annotate(kubelet::HOLD, Some("true")).await;
    pod.set_image("app:2").await;
    pod.set_image("app:1").await;
    pod.annotate(kubelet::HOLD, None).await;
    pod.shows(&["generation 3: Running, ready docker.io/library/app:1, 0 restarts"]).await;
}

#[tokio::test]
async fn a_pod_that_stops_slowly_is_ready_until_its_last_phase() {
    let mut pod = Watched::started("last-phase", json!({kubelet::STOP_DELAY_MS: "50"})).await;
    pod.pods.delete("pod", &Default::default()).await.unwrap();
    pod.shows(&["generation 1: Failed, terminated docker.io/library/app:1, 0 restarts", "gone"]).await;
}
