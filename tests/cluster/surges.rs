//! Surges and deadlines, on the real controllers and under the shipped account.

mod autoscalers;
mod deadlines;
mod declines;
mod drains;
mod endings;
mod last_pods;
mod leaders;

use std::ops::Deref;

use anyhow::ensure;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ListParams};
use levee_sandbox::{
    DEFAULT_CONTROLLERS, Process, Proxy, Sandbox,
    drainer::{Drainer, Habit},
    fixtures, kubelet, until,
};
use serde_json::{Value, json};

use crate::{
    budgets::world::*,
    commands::levee as command,
    install::{
        chart::helm,
        site::{Site, held_by},
    },
};

const SURGE: &str = "levee.dev/surge";
const STATE: &str = "levee.dev/surge-state";
const HASH: &str = "pod-template-hash";
const STARTS_FIRST: &str = "levee starts a replacement first";

#[tokio::test]
async fn drains_finish_with_no_downtime_and_leave_no_pod_behind() {
    let controllers =
        [DEFAULT_CONTROLLERS, &["endpointslice", "horizontalpodautoscaling", "resourcequota"]].concat();
    let builder = Sandbox::builder().nodes(1).controllers(&controllers);
    let mut site = Site::start(builder).await;
    helm(&site, "install", &["--create-namespace"]).await;
    let proxy = Proxy::start(&site.sandbox).unwrap();
    let mut leader = site.replica_via(Some(&proxy.url())).await;
    let follower = site.replica().await;
    let sandbox = &site.sandbox;
    together!(drains::all(sandbox), endings::all(sandbox));
    together!(declines::all(sandbox), deadlines::all(sandbox));
    together!(autoscalers::all(sandbox), last_pods::all(sandbox));
    drop(follower);
    leaders::all(&site, &mut leader, &proxy).await;
}

/// A namespace with two nodes of its own, so that a drain meets no other scene's pods.
struct Scene {
    space: Space,
    /// Where its first pods run.
    node: String,
}

impl Deref for Scene {
    type Target = Space;

    fn deref(&self) -> &Space {
        &self.space
    }
}

impl Scene {
    /// Runs `workload`, which is named `web`, and returns its pods too.
    async fn with(sandbox: &Sandbox, name: &str, workload: Value) -> (Self, Vec<String>) {
        let scene = Self { space: Space::new(sandbox, name).await, node: format!("{name}-old") };
        let template = json!({
            "metadata": {"annotations": {kubelet::IP: "192.0.2.1"}},
            "spec": {"nodeSelector": {"topology.kubernetes.io/zone": name}},
        });
        let replicas = workload["spec"]["replicas"].as_u64().unwrap() as usize;
        sandbox.add_node(&scene.node, name).await.unwrap();
        let pods = scene.run(with(workload, json!({"spec": {"template": template}})), replicas).await;
        sandbox.add_node(&format!("{name}-new"), name).await.unwrap();
        (scene, pods)
    }

    /// A Deployment whose budget asks for surges and has no room.
    async fn shut(sandbox: &Sandbox, name: &str, replicas: u32, spec: Value) -> (Self, Vec<String>) {
        let (scene, pods) = Self::with(sandbox, name, deployment(replicas, spec)).await;
        scene.surging(min_available("web", replicas)).await;
        scene.counts("web", [replicas, replicas, replicas, 0]).await;
        (scene, pods)
    }

    /// One replica, detached for a replacement that is kept from starting.
    async fn midway(sandbox: &Sandbox, name: &str) -> (Self, String) {
        let (scene, mut pods) = Self::shut(sandbox, name, 1, json!({})).await;
        scene.hold_replacements();
        scene.begin_surge(&pods[0]).await;
        scene.has(2, 1).await;
        (scene, pods.remove(0))
    }

    /// Cordons the node, and asks for the pod once levee has seen that.
    async fn begin_surge(&self, pod: &str) {
        self.node_is("cordon").await;
        self.ask_in_a_drain(pod).await;
    }

    async fn ask_in_a_drain(&self, pod: &str) {
        held_by("first, so try again", self, pod).await;
        refused(self.evict(pod).await, 429, STARTS_FIRST);
    }

    /// Makes it look as if the pod's surge had begun long ago.
    async fn time_out(&self, pod: &str) {
        let state: Value =
            serde_json::from_str(&self.pods().get(pod).await.unwrap().annotations()[STATE]).unwrap();
        let long_ago = with(state, json!({"since": "2020-01-01T00:00:00Z"}));
        self.annotate(pod, STATE, Some(&long_ago.to_string())).await;
    }

    async fn surging(&self, spec: Value) {
        self.annotated_budget("web", spec, json!({SURGE: " True "})).await;
    }

    async fn node_is(&self, verb: &str) {
        self.sandbox.kubectl_ok([verb, &self.node]).await.unwrap();
    }

    fn drainer(&self, habit: Habit) -> Drainer {
        Drainer::new(self.client.clone(), habit, std::time::Duration::from_secs(2))
    }

    fn start_drain(&self) -> Process {
        let drain = self.sandbox.kubectl(["drain", &self.node, "--pod-selector=app=web", "--timeout=150s"]);
        self.sandbox.spawn(&format!("drain-{}", self.name), drain.into_std()).unwrap()
    }

    async fn drain(&self) {
        let drain = self.start_drain();
        assert!(drain.wait().await.success(), "{}", drain.log());
    }

    /// Waits for just that many pods, of which `detached` belong to the Deployment and the others to a ReplicaSet.
    async fn has(&self, count: usize, detached: usize) -> Vec<String> {
        let check = async || {
            let pods = self.pods().list(&ListParams::default()).await?.items;
            let of = |kind: &str| pods.iter().filter(|pod| is_owned_by(pod, kind)).count();
            let found = (pods.len(), of("Deployment"), of("ReplicaSet"));
            ensure!(found == (count, detached, count - detached), "{found:?}");
            Ok(Some(pods.iter().map(Pod::name_any).collect()))
        };
        levee_sandbox::eventually(&format!("{count} pods in {}, {detached} detached", self.name), check)
            .await
            .unwrap()
    }

    /// Waits until the pod is its ReplicaSet's only one again.
    async fn is_put_back(&self, pod: &str, why: &str) {
        self.event(pod, "SurgeEnded", why).await;
        assert_eq!(self.has(1, 0).await, [pod]);
    }

    /// Waits until the only pod is another than `pod`, and Ready.
    async fn has_moved(&self, pod: &str) {
        self.gone(pod).await;
        self.has(1, 0).await;
        self.ready("web", 1).await;
    }

    async fn ask(&self, question: &str) -> crate::commands::Ran {
        command(&self.sandbox, &format!("{question} -n {}", self.name)).await
    }
}

fn deployment(replicas: u32, spec: Value) -> Value {
    with(fixtures::deployment("web", replicas as i32), json!({"spec": spec}))
}

fn max_surge(pods: u32) -> Value {
    json!({"strategy": {"rollingUpdate": {"maxSurge": pods, "maxUnavailable": 1}}})
}

fn service(selector: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": selector, "ports": [{"port": 80}]}})
}

/// A ReplicaSet's pod has the hash, and a detached one has not.
fn is_owned_by(pod: &Pod, kind: &str) -> bool {
    matches!(pod.owner_references(), [owner] if owner.kind == kind)
        && pod.labels().contains_key(HASH) == (kind == "ReplicaSet")
}
