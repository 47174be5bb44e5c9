//! A hub cluster for one test at a time. A rule can see every cluster and levee sees every rule, so
//! tests take turns on a few API servers, each with a levee of its own.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::events::v1::Event;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, Patch},
};
use levee_sandbox::{
    Levee, LeveeBuilder, Loan, Pool, Sandbox,
    levee::install_crds,
    proxy::{Proxy, Requests},
    until,
};
use serde_json::{Value, json};

use super::objects::*;
use crate::support::{LEVEE, conformance, event_notes, rights};

pub const RULE_LABEL: &str = "cluster.open-cluster-management.io/placementrule";
pub const NONE: &[&str] = &[];
const LOG: &str = "info,levee::placement=debug";
/// On everything that a test creates, to tell its RBAC objects from the cluster's own.
const MARK: &str = "made-by-test";

static CLUSTERS: Pool = Pool::new(2);

pub struct Hub {
    pub sandbox: Sandbox,
    pub client: Client,
    /// Between levee and the API server.
    pub proxy: Proxy,
    /// Goes through the proxy.
    pub levee: LeveeBuilder,
    _loan: Option<Loan>,
}

impl Hub {
    /// A shared API server, emptied. levee has only the rights that it asks for.
    pub async fn take() -> Result<Self> {
        let loan = CLUSTERS.borrow(start_shared).await?;
        let sandbox = loan.clone();
        let mut hub = Self { _loan: Some(loan), ..Self::of(sandbox)? };
        hub.levee =
            rights::confined(&hub.sandbox, &hub.proxy, "default", "placement").await?.env("RUST_LOG", LOG);
        hub.empty().await?;
        Ok(hub)
    }

    pub fn of(sandbox: Sandbox) -> Result<Self> {
        let proxy = Proxy::start(&sandbox)?;
        let levee = Levee::builder(&sandbox, LEVEE)
            .controllers("placement")
            .kubeconfig(proxy.kubeconfig())
            .env("RUST_LOG", LOG);
        Ok(Self { client: sandbox.client(), sandbox, proxy, levee, _loan: None })
    }

    pub async fn empty(&self) -> Result<()> {
        for kind in [RULE, PAGE, CLUSTER, POLICY, ROLE, BINDING] {
            let which = ListParams::default().labels(if matches!(kind, ROLE | BINDING) { MARK } else { "" });
            self.api(kind).delete_collection(&Default::default(), &which).await?;
            for held in self.api(kind).list(&which).await? {
                self.patch(kind, &held.name_any(), json!({"metadata": {"finalizers": null}})).await?;
            }
        }
        let events = Api::<Event>::namespaced(self.client.clone(), "default");
        events.delete_collection(&Default::default(), &Default::default()).await?;
        Ok(())
    }

    /// Each levee gets a new Lease, so that none waits for a killed one's to expire.
    pub async fn start_with(&self, args: &[&str]) -> Result<Levee> {
        let levee = self.levee.clone().args(["--name", &unique("levee")]).args(args).start().await?;
        levee.wait_leader().await?;
        Ok(levee)
    }

    pub async fn start(&self) -> Result<Levee> {
        self.start_with(&[]).await
    }

    pub fn api(&self, kind: &str) -> Api<DynamicObject> {
        api(&self.client, kind)
    }

    pub async fn create(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let marked =
            objects.into_iter().map(|object| with(object, json!({"metadata": {"labels": {MARK: ""}}})));
        stream::iter(marked).map(|object| create(&self.client, object)).buffered(8).try_collect().await
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.api(kind).patch(name, &Default::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub async fn label(&self, cluster: &str, labels: Value) -> Result<()> {
        self.patch(CLUSTER, cluster, json!({"metadata": {"labels": labels}})).await
    }

    pub async fn set_status(&self, kind: &str, name: &str, status: Value) -> Result<()> {
        self.api(kind)
            .patch_status(name, &Default::default(), &Patch::Merge(json!({"status": status})))
            .await?;
        Ok(())
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.api(kind).delete(name, &Default::default()).await?;
        Ok(())
    }

    pub async fn decisions(&self, kind: &str, name: &str) -> Result<Vec<String>> {
        Ok(decisions(&self.api(kind).get(name).await?))
    }

    /// The pages that a consumer of the rule finds.
    pub async fn pages(&self, rule: &str) -> Result<Vec<DynamicObject>> {
        Ok(self.api(PAGE).list(&ListParams::default().labels(&format!("{RULE_LABEL}={rule}"))).await?.items)
    }

    /// Waits until the rule's status and its pages are, in every detail, those of these clusters.
    pub async fn settles(&self, name: &str, clusters: &[impl AsRef<str>]) -> Result<()> {
        let clusters: Vec<&str> = clusters.iter().map(AsRef::as_ref).collect();
        until(&format!("rule {name} to have {clusters:?}"), async || {
            let rule = self.api(RULE).get(name).await?;
            let status = &rule.data["status"];
            ensure!(status["decisions"] == stored(&clusters)["decisions"], "its status is {status}");
            let owners = json!([{
                "apiVersion": "apps.open-cluster-management.io/v1", "kind": RULE, "name": name,
                "uid": rule.uid(), "controller": true, "blockOwnerDeletion": true,
            }]);
            let page = |(number, part)| json!([format!("{name}-decision-{number}"), owners, paged(part)]);
            let wanted: Value = (1..).zip(clusters.chunks(100)).map(page).collect();
            let describe =
                |page: &DynamicObject| json!([page.name_any(), page.owner_references(), page.data["status"]]);
            let pages: Value = self.pages(name).await?.iter().map(describe).collect();
            ensure!(pages == wanted, "its pages are {pages}");
            Ok(true)
        })
        .await
    }

    /// Waits for an Event about the rule whose note has this text.
    pub async fn explains(&self, rule: &str, reason: &str, text: &str) -> Result<()> {
        until(&format!("a {reason} Event about {rule} that says {text}"), async || {
            let notes = event_notes(&self.client, "default", rule, reason).await;
            ensure!(notes.iter().any(|note| note.contains(text)), "the notes are {notes:?}");
            Ok(true)
        })
        .await
    }

    /// Waits until levee has every cache, and has begun the reconciles for all earlier changes to rules
    /// and pages: it then deletes the stray page of a rule that needs them all.
    pub async fn catch_up(&self) -> Result<()> {
        let name = unique("sentinel");
        let spec = json!({"clusters": [{"name": "nowhere"}], "policies": [{"name": "none"}]});
        let stray = object(PAGE, &name, json!({"metadata": {"labels": {RULE_LABEL: name}}}));
        self.create([with(rule(&name, spec), authored_by("nobody")), stray]).await?;
        self.settles(&name, NONE).await?;
        self.delete(RULE, &name).await
    }

    /// How often levee has tried to write to the rule or its pages, short of creating one.
    pub fn writes(&self, rule: &str) -> usize {
        let count = |path: String| self.proxy.count(Requests::writes().path(&path));
        count(format!("/placementrules/{rule}/")) + count(format!("/placementdecisions/{rule}-decision-"))
    }
}

/// The status of a rule that has these clusters.
pub fn stored(clusters: &[impl AsRef<str>]) -> Value {
    let entry = |name: &str| json!({"clusterName": name, "clusterNamespace": name});
    let entries: Vec<Value> = clusters.iter().map(|name| entry(name.as_ref())).collect();
    json!({"decisions": Some(entries).filter(|entries| !entries.is_empty())})
}

/// The status of a page that has these clusters.
pub fn paged(clusters: &[&str]) -> Value {
    let entries: Value = clusters.iter().map(|name| json!({"clusterName": name, "reason": ""})).collect();
    json!({"decisions": entries})
}

pub fn selecting(labels: Value) -> Value {
    json!({"clusterSelector": {"matchLabels": labels}})
}

/// Runs `cause`, and waits for two more reconciles with this result, so that a retry is among them.
pub async fn retried(levee: &Levee, result: &str, cause: impl Future<Output = Result<()>>) -> Result<()> {
    let count = async || levee.metric("levee_passes_total", &[("result", result)]).await;
    let before = count().await?;
    cause.await?;
    until(&format!("reconciles to end as {result}"), async || Ok(count().await? >= before + 2.0)).await
}

pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

async fn start_shared() -> Result<Sandbox> {
    let strict = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let sandbox = Sandbox::builder().api_only().apiserver_arg(strict).start().await?;
    if !conformance::install_crds(&sandbox, "placement").await? {
        install_crds(&sandbox, LEVEE, "placement").await?;
    }
    rights::grant_all(&sandbox, "placement").await?;
    Ok(sandbox)
}
