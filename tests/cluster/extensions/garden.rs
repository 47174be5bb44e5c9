//! An empty garden for each test. Its kinds are cluster-scoped, so tests take turns on a few clusters.

use std::{collections::BTreeSet, ops::Deref};

use anyhow::{Result, ensure};
use kube::api::{Patch, PatchParams};
use levee_sandbox::{
    Levee, LeveeBuilder, Loan, Pool, Sandbox, eventually,
    levee::install_crds,
    proxy::{Proxy, Requests},
    until,
};
use serde_json::{Value, json};

use super::objects::{INSTALLATION, Objects, name, text};
use crate::support::{LEVEE, event_notes, rights};

static CLUSTERS: Pool = Pool::new(2);

pub struct Garden {
    objects: Objects,
    /// Between levee and the API server.
    pub proxy: Proxy,
    pub sandbox: Sandbox,
    _loan: Loan,
}

impl Deref for Garden {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

pub fn writes() -> Requests {
    Requests::writes().path("core.gardener.cloud")
}

async fn start_cluster() -> Result<Sandbox> {
    let sandbox = Sandbox::builder().api_only().start().await?;
    sandbox.create_namespace("garden").await?;
    install_crds(&sandbox, LEVEE, "extensions").await?;
    rights::grant_all(&sandbox, "extensions").await?;
    Ok(sandbox)
}

impl Garden {
    pub async fn with(objects: &[Value]) -> Self {
        let loan = CLUSTERS.borrow(start_cluster).await.unwrap();
        let sandbox = loan.clone();
        let proxy = Proxy::start(&sandbox).unwrap();
        let garden = Self { objects: Objects(sandbox.client()), proxy, sandbox, _loan: loan };
        for kind in [
            INSTALLATION,
            "Seed",
            "Shoot",
            "BackupBucket",
            "BackupEntry",
            "ControllerRegistration",
            "ControllerDeployment",
            "Secret",
            "ConfigMap",
            "Event",
        ] {
            garden.clear(kind).await;
        }
        for object in objects {
            garden.add(object).await;
        }
        garden
    }

    async fn clear(&self, kind: &str) {
        let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        let emptied = until("the garden to be empty", async || {
            let mut left = self.list(kind).await;
            left.retain(|object| object["metadata"]["namespace"] != "kube-system");
            for object in &left {
                let api = self.api(object);
                if object["metadata"]["finalizers"].is_array() {
                    api.patch(name(object), &PatchParams::default(), &release).await?;
                }
                // A terminating object went with its finalizers.
                let _ = api.delete(name(object), &Default::default()).await;
            }
            Ok(left.is_empty())
        });
        emptied.await.unwrap();
    }

    /// Creates the object's namespace too.
    pub async fn add(&self, object: &Value) {
        if let Some(namespace) = object["metadata"]["namespace"].as_str() {
            self.sandbox.create_namespace(namespace).await.unwrap();
        }
        self.create(object).await;
    }

    pub async fn replica(&self) -> LeveeBuilder {
        let levee = rights::confined(&self.sandbox, &self.proxy, "default", "extensions").await.unwrap();
        levee.env("RUST_LOG", "info,levee::extensions=debug").args(["--log-format", "json"])
    }

    /// Removes the Lease, so that the next replica to start leads at once.
    pub async fn depose(&self) {
        for lease in self.list("Lease").await.iter().filter(|lease| name(lease) == "levee") {
            self.delete(lease).await;
        }
    }

    pub async fn start(&self) -> Levee {
        self.depose().await;
        self.replica().await.start().await.unwrap()
    }

    /// Replaces levee until a new one looks at every Seed and writes nothing. That leaves no reconcile
    /// pending, so any later one has a cause.
    pub async fn settle(&self, mut levee: Levee) -> Levee {
        // The old one may have been cut short, and a hand-over takes two reconciles.
        for _ in 0..4 {
            drop(levee);
            let written = self.proxy.count(writes());
            levee = self.start().await;
            for seed in self.list("Seed").await {
                until("a first reconcile", async || Ok(!reconciles(&levee, name(&seed)).is_empty()))
                    .await
                    .unwrap();
            }
            if self.proxy.count(writes()) == written {
                return levee;
            }
        }
        panic!("levee keeps writing: {:#?}", self.proxy.seen(writes()));
    }

    /// Sorted, as registration and Seed.
    pub async fn installed(&self) -> Vec<(String, String)> {
        let names = |installation: &Value| {
            let named = |field: &str| text(&installation["spec"][field]["name"]).to_owned();
            (named("registrationRef"), named("seedRef"))
        };
        let mut installed: Vec<_> = self.list(INSTALLATION).await.iter().map(names).collect();
        installed.sort();
        installed
    }

    /// The registrations whose installations name `seed`, sorted.
    pub async fn on(&self, seed: &str) -> Vec<String> {
        self.installed().await.into_iter().filter(|(_, on)| on == seed).map(|(name, _)| name).collect()
    }

    /// Waits until exactly these registrations are installed on `seed`, once each.
    pub async fn expect(&self, seed: &str, registrations: &[&str]) {
        let expected = Vec::from_iter(BTreeSet::from_iter(registrations.iter().copied()));
        let what = format!("{expected:?} on {seed}");
        let reached = until(&what, async || {
            let found = self.on(seed).await;
            ensure!(found == expected, "found {found:?}");
            Ok(true)
        });
        reached.await.unwrap();
    }

    /// Waits for an installation of `registration` on `seed` of which `holds` is true.
    pub async fn installation(
        &self,
        registration: &str,
        seed: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let what = format!("the installation of {registration} on {seed:?}");
        let reached = eventually(&what, async || {
            let found = self.list(INSTALLATION).await.into_iter().find(|installation| {
                let named = |field: &str| text(&installation["spec"][field]["name"]);
                (named("registrationRef"), named("seedRef")) == (registration, seed)
            });
            ensure!(found.as_ref().is_some_and(&holds), "found {}", json!(found));
            Ok(found)
        });
        reached.await.unwrap()
    }

    /// Edits `object`, and waits until `aws` on `seed` has its new version at `pointer` in `spec`.
    pub async fn expect_renewal(&self, object: &Value, patch: Value, seed: &str, pointer: &str) -> Value {
        self.edit(object, patch).await;
        let version = self.get(object).await.unwrap()["metadata"]["resourceVersion"].clone();
        let pointer = format!("/spec/{pointer}/resourceVersion");
        self.installation("aws", seed, |it| it.pointer(&pointer) == Some(&version)).await
    }

    pub async fn expect_gone(&self, object: &Value) {
        until(&format!("{} to go", name(object)), async || Ok(self.get(object).await.is_none()))
            .await
            .unwrap();
    }

    /// Waits for an Event about `object` whose note has `part`.
    pub async fn expect_event(&self, object: &Value, reason: &str, part: &str) {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let what = format!("{reason} on {} with {part:?}", name(object));
        let published = until(&what, async || {
            let notes = event_notes(&self.objects.0, namespace, name(object), reason).await;
            ensure!(notes.iter().any(|note| note.contains(part)), "found {notes:?}");
            Ok(true)
        });
        published.await.unwrap();
    }
}

/// The fields of the log lines with `message`.
pub fn logged(levee: &Levee, message: &str) -> Vec<Value> {
    let log = levee.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines
        .map(|line| line.get("fields").cloned().unwrap_or(line))
        .filter(|line| line["message"] == message)
        .collect()
}

/// Whether each of the reconciles over `seed` so far succeeded.
pub fn reconciles(levee: &Levee, seed: &str) -> Vec<bool> {
    logged(levee, "reconcile ended")
        .iter()
        .filter(|line| line["seed"] == seed)
        .map(|line| line["ok"] == true)
        .collect()
}
