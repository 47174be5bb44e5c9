//! StatefulSets with pods of a realistic size, and budgets for them.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{Pod, PodSpec, PodStatus},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, EvictParams, GroupVersionKind, ListParams, Patch,
        PatchParams, PostParams,
    },
};
use levee_sandbox::{Sandbox, fixtures, until};
use serde_json::json;

/// The API group and kind of a budget.
pub type BudgetKind = (&'static str, &'static str, &'static str);
pub const LEVEE_BUDGET: BudgetKind = ("policy.kruise.io", "v1beta1", "PodUnavailableBudget");
pub const NATIVE_BUDGET: BudgetKind = ("policy", "v1", "PodDisruptionBudget");

#[derive(Clone)]
pub struct Fleet {
    pub client: Client,
    pub namespace: String,
}

impl Fleet {
    pub async fn new(sandbox: &Sandbox, client: &Client, namespace: &str) -> Result<Self> {
        sandbox.create_namespace(namespace).await?;
        Ok(Self { client: client.clone(), namespace: namespace.to_owned() })
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn budgets(&self, (group, version, kind): BudgetKind) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
    }

    pub async fn stateful_set(&self, app: &str, replicas: usize) -> Result<StatefulSet> {
        let sets = Api::namespaced(self.client.clone(), &self.namespace);
        Ok(sets.create(&PostParams::default(), &fixtures::stateful_set(app, replicas.try_into()?)).await?)
    }

    /// A StatefulSet whose first `ready` pods are Ready.
    pub async fn app(&self, app: &str, replicas: usize, ready: usize) -> Result<()> {
        let owner = self.stateful_set(app, replicas).await?;
        let create = async |index| {
            let name = format!("{app}-{index}");
            let labels = [
                ("app", app),
                ("statefulset.kubernetes.io/pod-name", &name),
                ("apps.kubernetes.io/pod-index", &format!("{index}")),
                ("controller-revision-hash", &format!("{app}-6c8d9f7b54")),
            ];
            let metadata = ObjectMeta {
                labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
                owner_references: Some(owner.controller_owner_ref(&()).into_iter().collect()),
                name: Some(name.clone()),
                ..Default::default()
            };
            self.pods()
                .create(&PostParams::default(), &Pod { metadata, spec: Some(spec()?), status: None })
                .await?;
            self.set_ready(&name, index < ready).await
        };
        stream::iter(0..replicas).map(create).buffer_unordered(16).try_collect().await
    }

    pub async fn set_ready(&self, pod: &str, ready: bool) -> Result<()> {
        let params = PatchParams { field_manager: Some("kubelet".into()), ..Default::default() };
        self.pods().patch_status(pod, &params, &Patch::Merge(json!({"status": status(ready)?}))).await?;
        Ok(())
    }

    /// Evicts a pod as a dry run, whatever the answer.
    pub async fn rehearse(&self, pod: &str) {
        let post_options = PostParams { dry_run: true, field_manager: None };
        drop(self.pods().evict(pod, &EvictParams { post_options, delete_options: None }).await);
    }

    /// A budget that keeps `floor` of the app's pods.
    pub async fn budget(&self, kind: BudgetKind, app: &str, replicas: usize, floor: usize) -> Result<()> {
        let budget = serde_json::from_value(json!({
            "apiVersion": format!("{}/{}", kind.0, kind.1), "kind": kind.2, "metadata": {"name": app},
            "spec": {"selector": fixtures::selector(app), "maxUnavailable": replicas - floor},
        }))?;
        self.budgets(kind).create(&PostParams::default(), &budget).await?;
        Ok(())
    }

    /// Waits until the budget's status counts `pods` as available.
    pub async fn counted(&self, kind: BudgetKind, app: &str, pods: usize) -> Result<()> {
        let field = if kind == LEVEE_BUDGET { "currentAvailable" } else { "currentHealthy" };
        until("the budget's status", async || {
            Ok(self.budgets(kind).get(app).await?.data["status"][field] == pods)
        })
        .await
    }

    pub async fn clear(&self) -> Result<()> {
        let (now, all) = (DeleteParams::default().grace_period(0), ListParams::default());
        for kind in [LEVEE_BUDGET, NATIVE_BUDGET] {
            self.budgets(kind).delete_collection(&now, &all).await?;
        }
        self.pods().delete_collection(&now, &all).await?;
        Ok(())
    }
}

fn spec() -> serde_json::Result<PodSpec> {
    let env = (0..20)
        .map(|n| json!({"name": format!("SETTING_NUMBER_{n}"), "value": format!("a typical value {n}")}));
    serde_json::from_value(json!({
        "nodeName": "node-0",
        "containers": [{
            "name": "app",
            "image": fixtures::IMAGE,
            "env": Vec::from_iter(env),
            "ports": [{"name": "http", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/healthz", "port": "http"}},
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        }],
    }))
}

fn status(ready: bool) -> serde_json::Result<PodStatus> {
    let since = "2026-01-01T00:00:00Z";
    let conditions =
        [("PodScheduled", true), ("Initialized", true), ("ContainersReady", ready), ("Ready", ready)];
    let conditions = conditions.map(|(name, holds)| {
        json!({"type": name, "status": if holds { "True" } else { "False" }, "lastTransitionTime": since})
    });
    serde_json::from_value(json!({
        "phase": "Running",
        "conditions": conditions,
        "startTime": since,
        "containerStatuses": [{
            "name": "app", "ready": ready, "restartCount": 0, "state": {"running": {"startedAt": since}},
            "image": fixtures::IMAGE, "imageID": format!("app@sha256:{}", "1".repeat(64)),
            "containerID": format!("containerd://{}", "2".repeat(64)),
        }],
    }))
}
