//! Minimal workloads, labelled `app=<name>`, with one container named `app`.
//!
//! They name no namespace, so they go wherever the `Api` that creates them points.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, DaemonSetSpec, Deployment, DeploymentSpec, StatefulSet, StatefulSetSpec},
        batch::v1::{Job, JobSpec},
        core::v1::{Container, Node, NodeCondition, NodeStatus, Pod, PodSpec, PodTemplateSpec},
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::LabelSelector},
};
use kube::{
    Api, Client, ResourceExt,
    api::{EvictParams, ListParams, ObjectMeta, Patch, PatchParams},
};
use serde_json::json;

use crate::wait::Patience;

/// The name of every fixture's container.
pub const CONTAINER: &str = "app";
/// The image of every fixture's container. Nothing pulls it.
pub const IMAGE: &str = "registry.example/app:1";

pub fn pod_template(app: &str) -> PodTemplateSpec {
    let container = Container { name: CONTAINER.into(), image: Some(IMAGE.into()), ..Default::default() };
    PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: Some(labels(app)), ..Default::default() }),
        spec: Some(PodSpec { containers: vec![container], ..Default::default() }),
    }
}

/// A pod without an owner, labelled `app=<app>`.
pub fn pod(name: &str, app: &str) -> Pod {
    Pod { metadata: labelled(name, app), spec: pod_template(app).spec, status: None }
}

pub fn deployment(name: &str, replicas: i32) -> Deployment {
    let spec = DeploymentSpec {
        replicas: Some(replicas),
        selector: selector(name),
        template: pod_template(name),
        ..Default::default()
    };
    Deployment { metadata: labelled(name, name), spec, status: None }
}

/// A StatefulSet that starts and stops its pods in parallel.
pub fn stateful_set(name: &str, replicas: i32) -> StatefulSet {
    let spec = StatefulSetSpec {
        replicas: Some(replicas),
        pod_management_policy: Some("Parallel".into()),
        service_name: Some(name.into()),
        selector: selector(name),
        template: pod_template(name),
        ..Default::default()
    };
    StatefulSet { metadata: labelled(name, name), spec, status: None }
}

pub fn daemon_set(name: &str) -> DaemonSet {
    let spec = DaemonSetSpec { selector: selector(name), template: pod_template(name), ..Default::default() };
    DaemonSet { metadata: labelled(name, name), spec, status: None }
}

/// A Job whose pods run until they get the annotation [`crate::kubelet::EXIT_CODE`].
pub fn job(name: &str, parallelism: i32, completions: i32) -> Job {
    let mut template = pod_template(name);
    template.spec.get_or_insert_default().restart_policy = Some("Never".into());
    let spec = JobSpec {
        parallelism: Some(parallelism),
        completions: Some(completions),
        template,
        ..Default::default()
    };
    Job { metadata: labelled(name, name), spec: Some(spec), status: None }
}

/// Selects the pods labelled `app=<app>`.
pub fn selector(app: &str) -> LabelSelector {
    LabelSelector { match_labels: Some(labels(app)), match_expressions: None }
}

/// Whether a pod is Ready and not terminating.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Waits until exactly `count` matching pods are Ready and not terminating, and returns them by name.
pub async fn wait_ready_pods(
    client: &Client,
    namespace: &str,
    label_selector: &str,
    count: usize,
) -> Result<Vec<Pod>> {
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    let params = ListParams::default().labels(label_selector);
    let mut patience = Patience::new(&format!("{count} ready pods with {label_selector} in {namespace}"));
    loop {
        let check = async {
            let mut pods = api.list(&params).await?.items;
            let total = pods.len();
            pods.retain(is_ready);
            ensure!(pods.len() == count, "{} of {total} are ready", pods.len());
            pods.sort_by_key(Pod::name_any);
            Ok(Some(pods))
        };
        if let Some(pods) = patience.attempt(check).await? {
            return Ok(pods);
        }
    }
}

/// Asks once for a pod's eviction.
pub async fn evict(client: &Client, namespace: &str, name: &str) -> kube::Result<()> {
    Api::<Pod>::namespaced(client.clone(), namespace).evict(name, &EvictParams::default()).await.map(drop)
}

/// Sets an annotation on a pod or, with `None`, removes it.
pub async fn annotate_pod(
    client: &Client,
    namespace: &str,
    name: &str,
    key: &str,
    value: Option<&str>,
) -> kube::Result<Pod> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
    Api::namespaced(client.clone(), namespace).patch(name, &PatchParams::default(), &patch).await
}

/// A Ready node. It has no address, so the API server never tries to call it.
pub fn node(name: &str, zone: &str) -> Node {
    let labels = [
        ("kubernetes.io/hostname", name),
        ("kubernetes.io/os", "linux"),
        ("topology.kubernetes.io/zone", zone),
    ];
    let room = [("cpu", "100k"), ("memory", "1Pi"), ("ephemeral-storage", "1Pi"), ("pods", "100k")];
    let room = BTreeMap::from(room.map(|(resource, amount)| (resource.into(), Quantity(amount.into()))));
    let ready = NodeCondition { type_: "Ready".into(), status: "True".into(), ..Default::default() };
    Node {
        metadata: ObjectMeta {
            labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
            ..named(name)
        },
        spec: None,
        status: Some(NodeStatus {
            capacity: Some(room.clone()),
            allocatable: Some(room),
            conditions: Some(vec![ready]),
            ..Default::default()
        }),
    }
}

pub(crate) fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..Default::default() }
}

fn labelled(name: &str, app: &str) -> ObjectMeta {
    ObjectMeta { labels: Some(labels(app)), ..named(name) }
}

fn labels(app: &str) -> BTreeMap<String, String> {
    [("app".into(), app.into())].into()
}
