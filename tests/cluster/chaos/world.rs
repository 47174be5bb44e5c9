//! A namespace with its own levee, which has only the rights it asks for and calls through a proxy.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, runtime::WatchStreamExt, runtime::watcher};
use levee_sandbox::{Levee, LeveeBuilder, Proxy, Sandbox, eventually, levee::install_crds, until};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{LEVEE, event_notes, rights};

pub const RUN: &str = "KrknScenarioRun";
pub const REQUEST: &str = "KrknTargetRequest";
pub const CONFIG: &str = "KrknOperatorTargetProviderConfig";
pub const PROVIDER: &str = "KrknOperatorTargetProvider";
pub const TARGET: &str = "KrknOperatorTarget";
/// levee's provider name.
pub const SELF: &str = "krkn-operator";
/// In every kubeconfig of [`World::add_target`].
pub const CREDENTIAL: &str = "hunter2-of-the-target";

/// An API server with the CRDs that levee generates.
async fn new_cluster() -> Result<Sandbox> {
    let builder = Sandbox::builder().api_only();
    let policed = builder.apiserver_arg("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
    let sandbox = policed.start().await?;
    install_crds(&sandbox, LEVEE, "chaos").await?;
    Ok(sandbox)
}

pub struct World {
    pub sandbox: Sandbox,
    pub client: Client,
    pub namespace: String,
    pub proxy: Proxy,
    /// The uid of every pod that has existed.
    pods_seen: Arc<Mutex<BTreeSet<String>>>,
    _watch: AbortOnDropHandle<()>,
}

impl World {
    /// On the API server that the suite shares.
    pub async fn new(namespace: &str) -> Result<Self> {
        static SHARED: OnceCell<Sandbox> = OnceCell::const_new();
        Self::within(SHARED.get_or_try_init(new_cluster).await?, namespace).await
    }

    pub async fn within(sandbox: &Sandbox, namespace: &str) -> Result<Self> {
        static ASKED: OnceCell<Vec<(Option<String>, Value)>> = OnceCell::const_new();
        let asked = ASKED.get_or_try_init(|| rights::asked_for(sandbox, "chaos")).await?;
        ensure!(
            asked.iter().all(|(namespace, _)| namespace.is_some()),
            "some right is cluster-wide: {asked:?}"
        );
        let (rules, home) = (Vec::from_iter(asked.iter().map(|(_, rule)| rule)), format!("{namespace}-home"));
        let account = sandbox.client_as(&format!("system:serviceaccount:{home}:levee"), &[]);
        for namespace in [namespace, &home] {
            sandbox.create_namespace(namespace).await?;
            rights::grant(sandbox, &home, Some(namespace), &rules).await?;
            let pods = Api::<Pod>::namespaced(account.clone(), namespace);
            until("the role to take effect", async || Ok(pods.list(&Default::default()).await.is_ok()))
                .await?;
        }

        let (client, pods_seen) = (sandbox.client(), Arc::new(Mutex::new(BTreeSet::new())));
        let pods = watcher(Api::<Pod>::namespaced(client.clone(), namespace), Default::default());
        let seen = pods_seen.clone();
        let watch = tokio::spawn(pods.default_backoff().touched_objects().for_each(move |pod| {
            seen.lock().extend(pod.ok().and_then(|pod| pod.metadata.uid));
            async {}
        }));
        let (proxy, _watch) = (Proxy::start(sandbox)?, AbortOnDropHandle::new(watch));
        Ok(Self { sandbox: sandbox.clone(), client, namespace: namespace.into(), proxy, pods_seen, _watch })
    }

    /// The Lease is in another namespace, so that every write to this one is the controllers'.
    pub async fn levee(&self) -> Result<LeveeBuilder> {
        let home = format!("{}-home", self.namespace);
        let levee = rights::confined(&self.sandbox, &self.proxy, &home, "chaos").await?;
        Ok(levee
            .namespace(&home)
            .args(["--chaos-namespace", &self.namespace])
            .env("LEVEE_LEASE_DURATION", "2m"))
    }

    /// Starts levee and waits until it has registered.
    pub async fn start(&self, args: &[&str]) -> Result<Levee> {
        let levee = self.levee().await?.args(args).start().await?;
        until("levee to register", async || Ok(registrations(&levee) == 1)).await?;
        Ok(levee)
    }

    /// Kills levee if it runs, and starts it again without waiting out the lease.
    pub async fn restart(&self, levee: &mut Levee) -> Result<()> {
        levee.kill();
        let before = registrations(levee);
        levee.fail_over().await?;
        until("levee to register again", async || Ok(registrations(levee) > before)).await
    }

    fn path(&self, kind: &str, name: &str) -> String {
        let root = match kind {
            "Event" => "apis/events.k8s.io/v1",
            _ if kind.starts_with("Krkn") => "apis/krkn.krkn-chaos.dev/v1alpha1",
            _ => "api/v1",
        };
        let path = format!("/{root}/namespaces/{}/{}s/{name}", self.namespace, kind.to_lowercase());
        path.trim_end_matches('/').to_owned()
    }

    async fn call(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let media = match method {
            "PATCH" if body.is_array() => "application/json-patch+json",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = http::Request::builder().method(method).uri(path).header("content-type", media);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.client.request(request.body(body).unwrap()).await
    }

    /// Creates an object from its other fields, and then gives it their `status`.
    pub async fn create(&self, kind: &str, name: &str, fields: Value) -> Result<()> {
        let version = if kind.starts_with("Krkn") { "krkn.krkn-chaos.dev/v1alpha1" } else { "v1" };
        let object = merged(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}), fields);
        self.call("POST", &self.path(kind, ""), &object).await.with_context(|| format!("{kind} {name}"))?;
        match object.get("status") {
            Some(status) => self.patch_status(kind, name, status.clone()).await,
            None => Ok(()),
        }
    }

    /// `null` if it does not exist.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        match self.call("GET", &self.path(kind, name), &Value::Null).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Value::Null),
            object => Ok(object?),
        }
    }

    pub async fn list(&self, kind: &str, selector: &str) -> Result<Vec<Value>> {
        let path = format!("{}?labelSelector={selector}", self.path(kind, ""));
        Ok(serde_json::from_value(self.call("GET", &path, &Value::Null).await?["items"].take())?)
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        Ok(self.call("PATCH", &self.path(kind, name), &patch).await.map(drop)?)
    }

    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Result<()> {
        self.patch(kind, &format!("{name}/status"), json!({"status": status})).await
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        Ok(self.call("DELETE", &self.path(kind, name), &json!({})).await.map(drop)?)
    }

    /// One key of a Secret or ConfigMap, decoded.
    pub async fn data(&self, kind: &str, name: &str, key: &str) -> Result<String> {
        let object = self.get(kind, name).await?;
        let value = object["data"][key].as_str().with_context(|| format!("{kind} {name} has no {key}"))?;
        Ok(if kind == "Secret" { String::from_utf8(BASE64_STANDARD.decode(value)?)? } else { value.into() })
    }

    /// Waits until the object [`fits`] `expected`, and returns it.
    pub async fn expect(&self, kind: &str, name: &str, expected: Value) -> Result<Value> {
        eventually(&format!("{kind} {name}"), async || {
            let object = self.get(kind, name).await?;
            fits(&object, &expected).map(|()| Some(object))
        })
        .await
    }

    /// Waits for an Event about the object, and returns its note.
    pub async fn expect_event(&self, name: &str, reason: &str) -> Result<String> {
        eventually(reason, async || Ok(event_notes(&self.client, &self.namespace, name, reason).await.pop()))
            .await
    }

    /// A target whose Secret holds `stored`.
    pub async fn add_target_with(&self, cluster: &str, stored: &str) -> Result<()> {
        let secret = format!("{cluster}-creds");
        self.create("Secret", &secret, json!({"stringData": {"kubeconfig": stored}})).await?;
        let spec = json!({
            "uuid": cluster, "clusterName": cluster, "clusterAPIURL": format!("https://{cluster}.invalid"),
            "secretType": "kubeconfig", "secretUUID": secret,
        });
        self.create(TARGET, cluster, json!({"spec": spec})).await
    }

    pub async fn add_target(&self, cluster: &str) -> Result<()> {
        self.add_target_with(
            cluster,
            &json!({"kubeconfig": BASE64_STANDARD.encode(kubeconfig(cluster))}).to_string(),
        )
        .await
    }

    pub async fn add_request(&self, kind: &str, name: &str) -> Result<()> {
        self.create(kind, name, json!({"spec": {"uuid": name}})).await
    }

    /// Targets, and the request `drill` completed with them.
    pub async fn offer(&self, clusters: &[&str]) -> Result<()> {
        for cluster in clusters {
            self.add_target(cluster).await?;
        }
        self.add_request(REQUEST, "drill").await?;
        self.expect(REQUEST, "drill", json!({"status": {"status": "Completed"}})).await.map(drop)
    }

    /// A run against `east` through the request `drill`, unless `spec` says otherwise.
    pub async fn add_run(&self, name: &str, spec: Value) -> Result<()> {
        let usual = json!({
            "targetRequestId": "drill", "targetClusters": {SELF: ["east"]},
            "scenarioName": "pod-scenarios", "scenarioImage": "pod-scenarios",
        });
        self.create(RUN, name, json!({"spec": merged(usual, spec)})).await
    }

    /// The position and entry of the job named `cluster` or `provider/cluster`.
    pub async fn job(&self, run: &str, job: &str) -> Result<(usize, Value)> {
        let status = self.get(RUN, run).await?["status"].take();
        let is_it = |entry: &Value| match job.split_once('/') {
            Some((provider, cluster)) => entry["providerName"] == provider && entry["clusterName"] == cluster,
            None => entry["clusterName"] == job,
        };
        let mut jobs = status["clusterJobs"].as_array().into_iter().flatten().cloned().enumerate();
        jobs.find(|(_, entry)| is_it(entry)).with_context(|| format!("no job {job} in {status}"))
    }

    /// Waits until the job [`fits`] `expected`, and returns it.
    pub async fn expect_job(&self, run: &str, job: &str, expected: Value) -> Result<Value> {
        eventually(&format!("job {job} of {run}"), async || {
            let (_, entry) = self.job(run, job).await?;
            fits(&entry, &expected).map(|()| Some(entry))
        })
        .await
    }

    /// Waits until the job names a pod, and returns the name.
    pub async fn pod_name(&self, run: &str, job: &str) -> Result<String> {
        Ok(text(&self.expect_job(run, job, json!({"podName": "$set"})).await?["podName"]).into())
    }

    /// Sets the phase of the job's pod, and its container's state unless that is `null`.
    pub async fn set_pod(&self, run: &str, job: &str, phase: &str, state: Value) -> Result<()> {
        let container = json!({
            "name": "scenario", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state,
        });
        let status = json!({"phase": phase, "containerStatuses": (!state.is_null()).then_some([container])});
        self.patch_status("Pod", &self.pod_name(run, job).await?, status).await
    }

    pub async fn fail_pod(&self, run: &str, job: &str) -> Result<()> {
        self.set_pod(run, job, "Failed", json!({"terminated": {"exitCode": 1, "reason": "Error"}})).await
    }

    pub async fn cancel(&self, run: &str, job: &str) -> Result<()> {
        self.expect_job(run, job, json!({"phase": "$set"})).await?;
        let path = format!("/status/clusterJobs/{}/cancelRequested", self.job(run, job).await?.0);
        self.patch(RUN, &format!("{run}/status"), json!([{"op": "add", "path": path, "value": true}])).await
    }

    /// Every pod there has been in the namespace, deleted ones included.
    pub async fn pods_created(&self) -> Result<usize> {
        let present = self.list("Pod", "").await?;
        let mut seen = self.pods_seen.lock();
        seen.extend(present.iter().map(|pod| text(&pod["metadata"]["uid"]).to_owned()));
        Ok(seen.len())
    }
}

fn registrations(levee: &Levee) -> usize {
    levee.log().matches("registered as a chaos provider").count()
}

pub fn kubeconfig(cluster: &str) -> String {
    format!("{{kind: Config, users: [{{name: {cluster}, user: {{token: {CREDENTIAL}}}}}]}}")
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Whether `actual` has what `expected` shows. A map may have more keys, and a list must have the
/// same items in any order. `null` stands for absent or empty, `0` for zero or absent, `$set` for
/// anything else than `null` does, and `$prefix(x)` for a string that starts with `x`.
pub fn fits(actual: &Value, expected: &Value) -> Result<()> {
    let empty = [json!(null), json!(""), json!([]), json!({})].contains(actual);
    let fine = match expected {
        Value::Object(fields) => {
            return fields.iter().try_for_each(|(key, field)| {
                let mut found = actual[key].clone();
                // Admission may add a service account's volume.
                if let ("volumes" | "volumeMounts", Some(all)) = (key.as_str(), found.as_array_mut()) {
                    all.retain(|volume| !text(&volume["name"]).starts_with("kube-api-access-"));
                }
                fits(&found, field).with_context(|| key.clone())
            });
        }
        Value::Array(wanted) => actual.as_array().is_some_and(|items| {
            let mut left: Vec<_> = items.iter().collect();
            let take = |want| left.iter().position(|item| fits(item, want).is_ok()).map(|at| left.remove(at));
            items.len() == wanted.len() && wanted.iter().map(take).all(|taken| taken.is_some())
        }),
        Value::Null => empty,
        Value::String(word) if word == "$set" => !empty,
        Value::String(word) if word.starts_with("$prefix(") => {
            actual.as_str().is_some_and(|actual| actual.starts_with(&word["$prefix(".len()..word.len() - 1]))
        }
        _ => actual == expected || (*expected == 0 && actual.is_null()),
    };
    ensure!(fine, "expected {expected}, found {actual}");
    Ok(())
}
