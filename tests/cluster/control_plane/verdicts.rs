//! Control planes that stand still, each judged by the running binary.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::future::{join_all, try_join_all};
use kube::api::{DeleteParams, ListParams};
use levee_sandbox::capi::{Health, Kind, Version, condition};
use serde::Deserialize;
use serde_json::json;

use super::rig::*;
use crate::support::conformance;

#[tokio::test]
async fn each_v1beta2_control_plane_gets_its_verdict() -> Result<()> {
    judge_all(Version::V1beta2).await
}

#[tokio::test]
async fn each_v1beta1_control_plane_gets_its_verdict() -> Result<()> {
    judge_all(Version::V1beta1).await
}

#[derive(Deserialize)]
struct Case {
    name: String,
    replicas: Option<usize>,
    /// Each zone, and whether it takes control planes.
    domains: Option<BTreeMap<String, bool>>,
    /// Each Machine's zone; empty for none.
    machines: Option<Vec<String>>,
    #[serde(default)]
    state: State,
    expect: Expect,
    /// The cause of a rollout, or the reason for a hold.
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Expect {
    Rollout,
    Hold,
    None,
}

/// How a control plane differs from a healthy one at rest.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct State {
    topology: Option<bool>,
    upgrade_pending: bool,
    paused: Option<Object>,
    deleting: Option<Object>,
    opt_out: Option<Object>,
    stale: Option<Object>,
    outdated: usize,
    condition_false: bool,
    /// The last so many Machines are unreachable.
    not_ready: usize,
    /// The health of one Machine in each of these zones.
    health: BTreeMap<String, Health>,
    /// The zone whose Machines are annotated to be deleted first.
    marked: Option<String>,
    /// A condition of the KCP that is `False` although every Machine is healthy.
    failing: Option<String>,
    max_surge: Option<u8>,
    timestamp_minutes: Option<i64>,
    failed_attempts: Option<u32>,
    /// Set if the need is younger than the default settle time.
    need_seconds: Option<u32>,
    /// Open records on other control planes.
    active_elsewhere: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Object {
    Cluster,
    Kcp,
}

impl Object {
    fn kind(self) -> Kind {
        if self == Self::Cluster { Kind::Cluster } else { KCP }
    }
}

async fn judge_all(version: Version) -> Result<()> {
    let mut cases: Vec<Case> = serde_saphyr::from_str(include_str!("verdicts.yaml"))?;
    cases.extend(conformance::dir().into_iter().flat_map(|_| conformance::cases("control-plane")));
    let rig = Rig::faithful(version).await?;

    // Cases share a levee if they need the same flags and the same fleet around them.
    let mut batches = BTreeMap::<_, Vec<&Case>>::new();
    for case in &cases {
        ensure!(case.state.need_seconds.is_none_or(|seconds| seconds < 300), "{} has settled", case.name);
        batches
            .entry((case.state.need_seconds.is_some(), case.state.active_elsewhere))
            .or_default()
            .push(case);
    }
    for ((settling, elsewhere), cases) in batches {
        let mut flags = Vec::new();
        flags.extend((!settling).then_some("settle=0"));
        flags.extend(elsewhere.is_none().then_some("max-active=0"));
        judge_batch(&rig, &cases, &flags, elsewhere.unwrap_or(0)).await?;
    }
    Ok(())
}

async fn judge_batch(rig: &Rig, cases: &[&Case], flags: &[&str], elsewhere: usize) -> Result<()> {
    for index in 0..elsewhere {
        let other = rig.plane(&format!("rolling-{index}"), AB, ABC).await?;
        let at = minutes_from_now(-1);
        other.patch(KCP, other.after(at)).await?;
        other.annotate(KCP, STATE, json!({"at": at, "reason": "DomainRemoved"}).to_string()).await?;
    }
    let subjects = try_join_all(cases.iter().map(|case| case.stage(rig))).await?;
    let before = try_join_all(subjects.iter().map(|subject| subject.kcp())).await?;

    let levee = rig.levee(flags).start().await?;
    rig.barrier(&levee).await?;
    let checks = cases.iter().zip(&subjects).zip(before).map(async |((case, subject), before)| {
        let check = async {
            if case.expect == Expect::Rollout {
                let record = subject.opened().await?;
                ensure!(
                    record["reason"] == case.reason && record["domains"] == json!(case.eligible()),
                    "{record}"
                );
                ensure!(record["attempt"] == case.state.failed_attempts.unwrap_or(0) + 1, "{record}");
                ensure!(subject.timestamp(&subject.kcp().await?) == Some(started(&record)));
                return subject.reported("RolloutTriggered", &case.reason).await;
            }
            if case.expect == Expect::Hold {
                // `FleetLimit` is reported only once the newest Machine's second is over.
                subject.held(&case.reason).await?;
            }
            ensure!(subject.kcp().await?.metadata.resource_version == before.metadata.resource_version);
            let notes = subject.notes("RolloutHeld").await;
            let reasons: Vec<_> = notes.iter().filter_map(|note| note.split(':').next()).collect();
            let expected = Vec::from_iter((case.expect == Expect::Hold).then_some(&case.reason));
            ensure!(reasons == expected, "held for {notes:?}");
            Ok(())
        };
        check.await.err().map(|error| format!("case {}: {error:#}", case.name))
    });
    let failures: Vec<_> = join_all(checks).await.into_iter().flatten().collect();
    ensure!(failures.is_empty(), "{failures:#?}");

    levee.stop().await?;
    for kind in [Kind::Cluster, KCP, Kind::Machine] {
        subjects[0].api(kind).delete_collection(&DeleteParams::default(), &ListParams::default()).await?;
    }
    Ok(())
}

impl Case {
    fn domains(&self) -> Vec<(&str, bool)> {
        match &self.domains {
            Some(domains) => domains.iter().map(|(name, open)| (name.as_str(), *open)).collect(),
            None => AB.iter().map(|zone| (*zone, true)).collect(),
        }
    }

    fn eligible(&self) -> Vec<&str> {
        self.domains().into_iter().filter(|(_, open)| *open).map(|(name, _)| name).collect()
    }

    async fn stage(&self, rig: &Rig) -> Result<Subject> {
        let (state, version) = (&self.state, rig.version);
        let machines =
            self.machines.as_ref().map_or(ABC.to_vec(), |all| all.iter().map(String::as_str).collect());
        let replicas = self.replicas.unwrap_or(machines.len());
        let subject = rig.plane(&self.name, &[], &machines).await?;

        let kcp = subject.patch(KCP, json!({"spec": {"replicas": replicas}})).await?;
        if state.topology != Some(false) {
            let next =
                if state.upgrade_pending { "v1.99.0".into() } else { kcp.data["spec"]["version"].clone() };
            subject.set_topology(json!({"version": next})).await?;
        }
        if let Some(surge) = state.max_surge {
            subject.set_surge(surge).await?;
        }
        if let Some(minutes) = state.timestamp_minutes {
            subject.patch(KCP, subject.after(minutes_from_now(minutes))).await?;
        }
        if let Some(attempt) = state.failed_attempts {
            let at = minutes_from_now(-90);
            let record = json!({
                "at": at, "reason": "Imbalanced", "domains": self.eligible(), "replicas": replicas,
                "attempt": attempt, "endedAt": minutes_from_now(-60), "outcome": "NotConverged",
            });
            subject.patch(KCP, subject.after(at)).await?;
            subject.annotate(KCP, STATE, record.to_string()).await?;
        }
        match state.paused {
            Some(Object::Cluster) => {
                _ = subject.patch(Kind::Cluster, json!({"spec": {"paused": true}})).await?
            }
            Some(Object::Kcp) => _ = subject.annotate(KCP, "cluster.x-k8s.io/paused", "").await?,
            None => {}
        }
        if let Some(object) = state.opt_out {
            subject.annotate(object.kind(), POLICY, "off").await?;
        }
        if let Some(kind) = state.deleting.map(Object::kind) {
            subject.patch(kind, json!({"metadata": {"finalizers": ["example.com/keep"]}})).await?;
            subject.api(kind).delete(&subject.name_of(kind), &DeleteParams::default()).await?;
        }

        subject.set_domains(&self.domains()).await?;
        let unreachable =
            machines.iter().rev().take(state.not_ready).map(|zone| (*zone, Health::Unreachable));
        for (zone, health) in unreachable.chain(state.health.iter().map(|(zone, health)| (&**zone, *health)))
        {
            subject.set_health(zone, health).await?;
        }
        if let Some(zone) = &state.marked {
            subject.mark_for_deletion(zone).await?;
        }
        let mut status = json!({
            "observedGeneration": subject.kcp().await?.metadata.generation,
            version.pick("updatedReplicas", "upToDateReplicas"): machines.len() - state.outdated,
        });
        if state.condition_false {
            status["conditions"] = json!([subject.up_to_date_condition(false)]);
        }
        if let Some(kind) = &state.failing {
            status["conditions"] = json!([condition(kind, "False", "Simulated")]);
        }
        subject.patch(KCP, json!({"status": status})).await?;
        if let Some(kind) = state.stale.map(Object::kind) {
            let endpoint = json!({"controlPlaneEndpoint": {"host": "api.example", "port": 443}});
            let change =
                if kind == KCP { subject.after(minutes_from_now(-600)) } else { json!({"spec": endpoint}) };
            subject.patch(kind, change).await?;
        }
        Ok(subject)
    }
}
