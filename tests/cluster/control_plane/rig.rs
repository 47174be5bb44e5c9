//! A sandbox with Cluster API's kinds, and what the scenarios ask of it.

use std::{
    ops::Deref,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use levee_sandbox::{
    Levee, LeveeBuilder, Sandbox,
    capi::{self, Kind, Plane, Step, Version},
    eventually, until,
};
use serde_json::{Value, json};

use crate::support::{LEVEE, conformance, event_notes};

pub const KCP: Kind = Kind::KubeadmControlPlane;
pub const STATE: &str = "levee.dev/rollout-state";
pub const REQUEST: &str = "levee.dev/rollout-request";
pub const POLICY: &str = "levee.dev/rollout-policy";

pub const ABC: &[&str] = &["a", "b", "c"];
pub const AB: &[&str] = &["a", "b"];

pub struct Rig {
    pub sandbox: Sandbox,
    pub client: Client,
    pub version: Version,
    barriers: AtomicUsize,
}

impl Rig {
    /// Without Cluster API.
    pub async fn bare(version: Version) -> Result<Self> {
        let sandbox = Sandbox::builder().api_only().start().await?;
        Ok(Self { client: sandbox.client(), sandbox, version, barriers: AtomicUsize::new(0) })
    }

    /// With the sandbox's own CRDs, which accept anything.
    pub async fn minimal(version: Version) -> Result<Self> {
        let rig = Self::bare(version).await?;
        capi::install_crds(&rig.sandbox, version).await?;
        Ok(rig)
    }

    /// With Cluster API's own CRDs, if they are at hand.
    pub async fn faithful(version: Version) -> Result<Self> {
        let rig = Self::bare(version).await?;
        if !conformance::install_crds(&rig.sandbox, &format!("control-plane/{}", version.name())).await? {
            capi::install_crds(&rig.sandbox, version).await?;
        }
        Ok(rig)
    }

    /// `flags` lack their common prefix.
    pub fn levee(&self, flags: &[&str]) -> LeveeBuilder {
        let flags = flags.iter().map(|flag| format!("--failure-domain-rollout-{flag}"));
        Levee::builder(&self.sandbox, LEVEE).controllers("control-plane").args(flags)
    }

    pub async fn plane(&self, name: &str, zones: &[&str], machines: &[&str]) -> Result<Subject> {
        let plane = Plane::new(&self.client, self.version, "default", name).create(zones, machines).await?;
        Ok(Subject { plane, client: self.client.clone() })
    }

    /// Returns once levee has judged everything that was written before the call, and has published its
    /// Events. Watches, reconciles and Events keep their order, so a control plane made now comes last.
    pub async fn barrier(&self, levee: &Levee) -> Result<()> {
        for _ in 0..2 {
            // The first may arrive within levee's initial lists, which are in name order.
            let name = format!("barrier-{}", self.barriers.fetch_add(1, Ordering::Relaxed));
            let marker = self.plane(&name, &[], &["a"]).await?;
            marker.set_domains(&[("a", false)]).await?;
            let seen = marker.held("NoEligibleDomain").await;
            seen.map_err(|error| error.context(levee.log_tail(20)))?;
        }
        Ok(())
    }
}

/// A control plane under test.
pub struct Subject {
    plane: Plane,
    client: Client,
}

impl Deref for Subject {
    type Target = Plane;

    fn deref(&self) -> &Plane {
        &self.plane
    }
}

impl Subject {
    pub async fn notes(&self, reason: &str) -> Vec<String> {
        event_notes(&self.client, &self.namespace, &self.kcp_name(), reason).await
    }

    /// Waits for an Event whose note starts with `start`.
    pub async fn reported(&self, reason: &str, start: &str) -> Result<()> {
        until(&format!("{reason} {start} on {}", self.name), async || {
            let notes = self.notes(reason).await;
            ensure!(notes.iter().any(|note| note.starts_with(start)), "there are only {notes:?}");
            Ok(true)
        })
        .await
    }

    pub async fn held(&self, reason: &str) -> Result<()> {
        self.reported("RolloutHeld", reason).await
    }

    /// Waits for an open record, and returns it.
    pub async fn opened(&self) -> Result<Value> {
        let what = format!("a rollout of {}", self.name);
        eventually(&what, async || Ok(Some(record(&self.kcp().await?)).filter(is_open))).await
    }

    /// Waits for a closed record, and returns its outcome.
    pub async fn outcome(&self) -> Result<String> {
        let what = format!("the end of the rollout of {}", self.name);
        eventually(&what, async || Ok(record(&self.kcp().await?)["outcome"].as_str().map(str::to_owned)))
            .await
    }

    /// How often the KCP's spec has changed, which in most scenarios only a rollout's start does.
    pub async fn rollouts(&self) -> Result<i64> {
        Ok(self.kcp().await?.metadata.generation.unwrap() - 1)
    }

    /// Plays the KCP controller until it has nothing left to do, and returns how many actions it took.
    pub async fn play(&self) -> Result<usize> {
        let mut actions = 0;
        while self.step().await? != Step::Rest {
            actions += 1;
            ensure!(actions < 100, "the rollout of {} does not end", self.name);
        }
        Ok(actions)
    }

    pub async fn annotate(&self, kind: Kind, key: &str, value: impl Into<Value>) -> Result<DynamicObject> {
        self.patch(kind, json!({"metadata": {"annotations": {key: value.into()}}})).await
    }

    /// Gives the Cluster a ClusterClass, with these further fields in its `spec.topology`.
    pub async fn set_topology(&self, fields: Value) -> Result<()> {
        let mut topology =
            self.version.pick(json!({"class": "quick"}), json!({"classRef": {"name": "quick"}}));
        topology["version"] = self.kcp_manifest(1)["spec"]["version"].take();
        json_patch::merge(&mut topology, &fields);
        let cluster = self.patch(Kind::Cluster, json!({"spec": {"topology": topology}})).await?;
        let observed = json!({"status": {"observedGeneration": cluster.metadata.generation}});
        self.patch(Kind::Cluster, observed).await.map(drop)
    }

    pub async fn set_surge(&self, surge: u8) -> Result<()> {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge}});
        let spec = self
            .version
            .pick(json!({"rolloutStrategy": strategy}), json!({"rollout": {"strategy": strategy}}));
        self.patch(KCP, json!({"spec": spec})).await.map(drop)
    }

    /// Waits until a rollout that is requested now would replace every Machine.
    pub async fn aged(self) -> Result<Self> {
        let created = Timestamp::now().as_second();
        until("the Machines to be a second old", async || Ok(Timestamp::now().as_second() > created)).await?;
        Ok(self)
    }

    /// A patch that sets the rollout timestamp.
    pub fn after(&self, at: Timestamp) -> Value {
        self.version.pick(json!({"spec": {"rolloutAfter": at}}), json!({"spec": {"rollout": {"after": at}}}))
    }

    /// The number of Machines in each zone that has any, in ascending order.
    pub async fn counts(&self) -> Result<Vec<usize>> {
        let mut counts: Vec<_> = self.spread().await?.into_values().collect();
        counts.sort();
        Ok(counts)
    }
}

/// `null` if there is none that can be read.
pub fn record(kcp: &DynamicObject) -> Value {
    kcp.annotations().get(STATE).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub fn is_open(record: &Value) -> bool {
    record.is_object() && record["endedAt"].is_null()
}

pub fn started(record: &Value) -> Timestamp {
    record["at"].as_str().unwrap().parse().unwrap()
}

/// In whole seconds.
pub fn minutes_from_now(minutes: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap() + SignedDuration::from_mins(minutes)
}

/// The API server takes a moment to load a new webhook configuration.
pub async fn wait_until_called(subject: &Subject, levee: &Levee) -> Result<()> {
    until("the API server to call levee", async || {
        let (params, patch) = (PatchParams::default().dry_run(), Patch::Merge(json!({})));
        subject.api(KCP).patch(&subject.kcp_name(), &params, &patch).await?;
        Ok(levee.metric("levee_review_duration_seconds_count", &[]).await? > 0.0)
    })
    .await
}

pub async fn gauge_reaches(levee: &Levee, name: &str, labels: &[(&str, &str)], value: f64) -> Result<()> {
    until(&format!("{name} {labels:?} to be {value}"), async || {
        let actual = levee.metric(name, labels).await?;
        ensure!(actual == value, "it is {actual}");
        Ok(true)
    })
    .await
}
