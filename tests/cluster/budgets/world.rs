//! A cluster guarded by levee, and a namespace in it to play with.

use std::collections::BTreeSet;

use anyhow::ensure;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    core::Status,
};
use levee_sandbox::{Levee, LeveeBuilder, Sandbox, eventually, fixtures, levee::install_crds, until};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::support::{LEVEE, event_notes};

/// The API server's answer to a request that may be refused.
pub type Outcome = Result<(), Box<Status>>;

pub struct World {
    pub sandbox: Sandbox,
    pub levee: Levee,
}

impl World {
    /// For tests that stay in their own namespace and leave levee running.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<World> = OnceCell::const_new();
        SHARED.get_or_init(|| Self::start(&[])).await
    }

    pub async fn start(flags: &[&str]) -> Self {
        let sandbox = cluster().await;
        let levee = levee(&sandbox).args(flags).start().await.unwrap();
        Self { sandbox, levee }
    }
}

/// `.ci/package` points this at an installed binary.
fn binary() -> String {
    std::env::var("LEVEE_TEST_BINARY").unwrap_or_else(|_| LEVEE.to_owned())
}

/// A whole control plane with levee's CRD.
pub async fn cluster() -> Sandbox {
    let sandbox = Sandbox::builder().start().await.unwrap();
    install_crds(&sandbox, binary(), "budgets").await.unwrap();
    sandbox
}

pub fn levee(sandbox: &Sandbox) -> LeveeBuilder {
    Levee::builder(sandbox, binary()).controllers("budgets")
}

/// A budget's spec for the pods labelled `app=<app>`.
pub fn max_unavailable(app: &str, amount: impl Serialize) -> Value {
    json!({"selector": {"matchLabels": {"app": app}}, "maxUnavailable": amount})
}

pub fn min_available(app: &str, amount: impl Serialize) -> Value {
    json!({"selector": {"matchLabels": {"app": app}}, "minAvailable": amount})
}

/// `base` with `patch` merged into it.
pub fn with(base: impl Serialize, patch: Value) -> Value {
    let mut merged = json!(base);
    json_patch::merge(&mut merged, &patch);
    merged
}

/// Asserts that a budget refused, with this code and with `words` in the message.
#[track_caller]
pub fn refused(outcome: Outcome, code: u16, words: &str) -> Box<Status> {
    let status = outcome.expect_err("the request was admitted");
    assert_eq!(status.code, code, "{}", status.message);
    for words in ["disruption budget", words] {
        assert!(status.message.contains(words), "no {words:?} in: {}", status.message);
    }
    status
}

pub fn outcome<T>(result: kube::Result<T>) -> Outcome {
    match result {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) => Err(status),
        Err(other) => panic!("no answer from the API server: {other}"),
    }
}

#[derive(Clone)]
pub struct Space {
    pub sandbox: Sandbox,
    pub client: Client,
    pub name: String,
    /// The version in which budgets are written and read.
    pub version: &'static str,
}

impl Space {
    pub async fn shared(name: &str) -> Self {
        Self::new(&World::shared().await.sandbox, name).await
    }

    pub async fn new(sandbox: &Sandbox, name: &str) -> Self {
        sandbox.create_namespace(name).await.unwrap();
        Self { sandbox: sandbox.clone(), client: sandbox.client(), name: name.into(), version: "v1beta1" }
    }

    /// The same namespace, for another caller. Being in `system:masters` gives it every right.
    pub fn acting_as(&self, user: &str, group: &str) -> Self {
        Self { client: self.sandbox.client_as(user, &[group, "system:masters"]), ..self.clone() }
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    pub fn api(&self, api_version: &str, kind: &str) -> Api<DynamicObject> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Api::namespaced_with(self.client.clone(), &self.name, &resource)
    }

    pub fn budgets(&self) -> Api<DynamicObject> {
        self.api(&format!("policy.kruise.io/{}", self.version), "PodUnavailableBudget")
    }

    pub async fn try_create(&self, object: impl Serialize) -> kube::Result<DynamicObject> {
        let object: DynamicObject = serde_json::from_value(json!(object)).unwrap();
        let types = object.types.clone().unwrap();
        self.api(&types.api_version, &types.kind).create(&PostParams::default(), &object).await
    }

    pub async fn create(&self, object: impl Serialize) -> DynamicObject {
        self.try_create(object).await.unwrap()
    }

    /// Creates a workload and returns the names of its `pods` Ready pods.
    pub async fn run(&self, workload: impl Serialize, pods: usize) -> Vec<String> {
        let app = self.create(workload).await.labels()["app"].clone();
        self.ready(&app, pods).await
    }

    pub async fn deployment(&self, name: &str, replicas: usize) -> Vec<String> {
        self.run(fixtures::deployment(name, replicas as i32), replicas).await
    }

    pub async fn stateful_set(&self, name: &str, replicas: usize) -> Vec<String> {
        self.run(fixtures::stateful_set(name, replicas as i32), replicas).await
    }

    /// Creates `<app>-0` and so on, with no owner.
    pub async fn bare_pods(&self, app: &str, count: usize) -> Vec<String> {
        for index in 0..count {
            self.create(fixtures::pod(&format!("{app}-{index}"), app)).await;
        }
        self.ready(app, count).await
    }

    pub async fn ready(&self, app: &str, count: usize) -> Vec<String> {
        let selector = format!("app={app}");
        let pods = fixtures::wait_ready_pods(&self.client, &self.name, &selector, count).await.unwrap();
        pods.iter().map(Pod::name_any).collect()
    }

    /// Waits until no pod of `app` is left, not even a terminating one.
    pub async fn emptied(&self, app: &str) {
        let selector = kube::api::ListParams::default().labels(&format!("app={app}"));
        until("every pod to go", async || Ok(self.pods().list(&selector).await?.items.is_empty()))
            .await
            .unwrap();
    }

    pub async fn gone(&self, pod: &str) {
        until("the pod to go", async || Ok(self.pods().get_opt(pod).await?.is_none())).await.unwrap();
    }

    pub async fn uid(&self, pod: &str) -> String {
        self.pods().get(pod).await.unwrap().uid().unwrap()
    }

    /// Keeps new pods Pending, so that a spent budget stays spent.
    pub fn hold_replacements(&self) {
        self.sandbox.kubelet().hold_starts(&self.name);
    }

    pub fn release_replacements(&self) {
        self.sandbox.kubelet().release_starts(&self.name);
    }

    pub async fn edit(&self, api_version: &str, kind: &str, name: &str, patch: Value) {
        self.api(api_version, kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn scale(&self, kind: &str, name: &str, replicas: u32) {
        self.edit("apps/v1", kind, name, json!({"spec": {"replicas": replicas}})).await;
    }

    pub fn budget_object(&self, name: &str, spec: Value, annotations: Value) -> Value {
        json!({
            "apiVersion": format!("policy.kruise.io/{}", self.version),
            "kind": "PodUnavailableBudget",
            "metadata": {"name": name, "annotations": annotations},
            "spec": spec,
        })
    }

    /// Creates a budget and waits until levee has counted it.
    pub async fn budget(&self, name: &str, spec: Value) {
        self.annotated_budget(name, spec, json!({})).await;
    }

    pub async fn annotated_budget(&self, name: &str, spec: Value, annotations: Value) {
        self.create(self.budget_object(name, spec, annotations)).await;
        self.status_where(name, |status| !status.is_null()).await;
    }

    pub async fn edit_budget(&self, name: &str, patch: Value) {
        self.budgets().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn status(&self, budget: &str) -> Value {
        self.budgets().get(budget).await.unwrap().data["status"].clone()
    }

    /// Waits for a status of the current generation for which `holds`.
    pub async fn status_where(&self, budget: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let check = async || {
            let stored = self.budgets().get(budget).await?;
            let status = &stored.data["status"];
            ensure!(
                status["observedGeneration"] == json!(stored.metadata.generation) && holds(status),
                "{status}"
            );
            Ok(Some(status.clone()))
        };
        eventually(&format!("the status of {}/{budget}", self.name), check).await.unwrap()
    }

    /// Waits for `[total, desired, available, allowed]`.
    pub async fn counts(&self, budget: &str, expected: [u32; 4]) -> Value {
        let fields = ["totalReplicas", "desiredAvailable", "currentAvailable", "unavailableAllowed"];
        self.status_where(budget, |status| fields.iter().zip(expected).all(|(field, n)| status[field] == n))
            .await
    }

    /// [`Self::counts`] with nothing reserved.
    pub async fn settled(&self, budget: &str, expected: [u32; 4]) {
        self.settled_reservations(budget).await;
        self.counts(budget, expected).await;
    }

    pub async fn settled_reservations(&self, budget: &str) {
        self.status_where(budget, |status| reservations(status).is_empty()).await;
    }

    /// Waits for an Event about `name` whose note has `words`.
    pub async fn event(&self, name: &str, reason: &str, words: &str) {
        let check = async || {
            let notes = event_notes(&self.client, &self.name, name, reason).await;
            ensure!(notes.iter().any(|note| note.contains(words)), "{notes:?}");
            Ok(true)
        };
        until(&format!("a {reason} Event with {words:?}"), check).await.unwrap();
    }

    pub async fn evict(&self, pod: &str) -> Outcome {
        self.evict_with(pod, json!({})).await
    }

    /// `options` are the Eviction's `deleteOptions`.
    pub async fn evict_with(&self, pod: &str, options: Value) -> Outcome {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}, "deleteOptions": options,
        });
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", self.name);
        let request = http::Request::post(path).header("content-type", "application/json");
        outcome(self.client.request_text(request.body(eviction.to_string().into()).unwrap()).await)
    }

    /// A dry run, as `kubectl drain --dry-run=server` sends it.
    pub async fn could_evict(&self, pod: &str) -> Outcome {
        self.evict_with(pod, json!({"dryRun": ["All"]})).await
    }

    /// Retries as a drain does.
    pub async fn evict_patiently(&self, pod: &str) {
        until("the eviction to pass", async || Ok(self.evict(pod).await.map(|()| true)?)).await.unwrap();
    }

    pub async fn delete(&self, pod: &str) -> Outcome {
        outcome(self.pods().delete(pod, &DeleteParams::default()).await)
    }

    /// A strategic merge patch.
    pub async fn update(&self, pod: &str, patch: Value) -> Outcome {
        outcome(self.pods().patch(pod, &PatchParams::default(), &Patch::Strategic(patch)).await)
    }

    pub async fn set_image(&self, pod: &str, image: &str) -> Outcome {
        self.update(pod, json!({"spec": {"containers": [{"name": fixtures::CONTAINER, "image": image}]}}))
            .await
    }

    /// Changes the image in a workload's template.
    pub async fn roll(&self, kind: &str, name: &str, image: &str) {
        let containers = json!([{"name": fixtures::CONTAINER, "image": image}]);
        self.edit("apps/v1", kind, name, json!({"spec": {"template": {"spec": {"containers": containers}}}}))
            .await;
    }

    /// Waits until `app` has just `count` pods, all Ready and with this image.
    pub async fn rolled(&self, app: &str, count: usize, image: &str) {
        let selector = kube::api::ListParams::default().labels(&format!("app={app}"));
        let check = async || {
            let pods = self.pods().list(&selector).await?.items;
            let is_new =
                |pod: &&Pod| fixtures::is_ready(pod) && json!(pod.spec)["containers"][0]["image"] == image;
            let new = pods.iter().filter(is_new).count();
            ensure!((new, pods.len()) == (count, count), "{new} of {} pods", pods.len());
            Ok(true)
        };
        until(&format!("{}/{app} to run {image}", self.name), check).await.unwrap();
    }

    /// Waits until the pod's `levee.dev/DisruptionPending` has this status and reason, and returns it.
    pub async fn pending(&self, pod: &str, status: &str, reason: &str) -> Value {
        let check = async || {
            let conditions = self.pods().get(pod).await?.status.and_then(|status| status.conditions);
            let found =
                json!(conditions.into_iter().flatten().find(|c| c.type_ == "levee.dev/DisruptionPending"));
            ensure!(found["status"] == status && found["reason"] == reason, "{found}");
            Ok(Some(found))
        };
        eventually(&format!("the wait of {}/{pod}", self.name), check).await.unwrap()
    }

    pub async fn set_conditions(&self, pod: &str, conditions: Value) -> Outcome {
        let patch = Patch::Strategic(json!({"status": {"conditions": conditions}}));
        outcome(self.pods().patch_status(pod, &PatchParams::default(), &patch).await)
    }

    /// Applies a budget with `kubectl`, and returns the warnings.
    pub async fn warnings(&self, name: &str, spec: Value, annotations: Value) -> String {
        let file = self.sandbox.dir().join(format!("{}-{name}.json", self.name));
        std::fs::write(&file, self.budget_object(name, spec, annotations).to_string()).unwrap();
        let apply = ["apply", "--dry-run=server", "-n", &self.name, "-f", file.to_str().unwrap()];
        let output = self.sandbox.kubectl(apply).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// `None` removes the annotation.
    pub async fn annotate(&self, pod: &str, key: &str, value: Option<&str>) {
        fixtures::annotate_pod(&self.client, &self.name, pod, key, value).await.unwrap();
    }

    /// Makes the API server refuse, after levee has admitted them, the deletes and evictions of
    /// pods whose name ends in `-0`. A quota or another webhook could do the same.
    pub async fn veto_removals(&self, probe: &str) {
        let name = format!("veto-{}", self.name);
        let veto = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": [{
                "name": "veto.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": format!("https://{}", self.sandbox.free_addr().unwrap())},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
                "rules": [
                    {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]},
                    {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]},
                ],
                "matchConditions": [{
                    "name": "first-pod",
                    "expression": "request.?name.orValue('').endsWith('-0') && !('system:nodes' in request.userInfo.groups)",
                }],
            }],
        });
        self.sandbox.apply(&veto.to_string()).await.unwrap();
        let vetoed =
            async || Ok(self.could_evict(probe).await.is_err_and(|status| status.message.contains("veto")));
        until("the veto to take effect", vetoed).await.unwrap();
    }

    pub async fn lift_veto(&self) {
        let name = format!("veto-{}", self.name);
        self.sandbox.kubectl_ok(["delete", "validatingwebhookconfiguration", &name]).await.unwrap();
    }
}

/// The name of the pod in each of a status's entries.
pub fn reservations(status: &Value) -> Vec<String> {
    let maps = ["disruptedPods", "unavailablePods"].into_iter().filter_map(|map| status[map].as_object());
    maps.flat_map(|map| map.keys()).map(|key| key.split('/').next().unwrap().to_owned()).collect()
}

/// Those names, each once, for use after an update. The API server reviews an update again if it first
/// tried it on a stale pod, and each review leaves an entry.
pub fn reserved_pods(status: &Value) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(reservations(status)))
}

/// As a list of conditions. Kubernetes takes one without a recent time for stale, and resets it at once.
pub fn disruption_target(status: &str, reason: &str) -> Value {
    let now = format!("{:.0}", k8s_openapi::jiff::Timestamp::now());
    json!([{"type": "DisruptionTarget", "status": status, "reason": reason, "lastTransitionTime": now}])
}
