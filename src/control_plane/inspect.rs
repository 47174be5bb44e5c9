//! Each control plane's spread and any hold, by the controller's own rules on a view read with the
//! user's credentials.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use clap::{Args, FromArgMatches};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    api::{CLUSTERS, CONTROL_PLANE_LABEL, CONTROL_PLANES, Cluster, ControlPlane, MACHINES, Machine},
    plan::{Plane, Policy, Verdict},
    record::Cause,
};
use crate::runtime::{
    client::ApiError,
    discovery::Kind,
    meta::{Key, MetaOnly},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlaneReport {
    pub namespace: String,
    pub name: String,
    pub cluster: Option<String>,
    pub replicas: u32,
    pub ready: u32,
    /// Machines by failure domain, with the eligible domains that have none.
    pub spread: BTreeMap<String, u32>,
    /// Machines without a failure domain.
    pub unplaced: u32,
    pub state: State,
    /// Why it needs a rollout.
    pub need: Option<Cause>,
    /// What keeps that rollout from starting.
    pub hold: Option<String>,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Well placed, healthy and at rest.
    Settled,
    /// It needs a rollout, and only the settling time or the fleet's limit can be in the way.
    Due,
    Held,
    Rolling,
    /// Well placed, but Machines are coming or going.
    Scaling,
    /// Well placed, but not healthy.
    Unhealthy,
    Ignored,
}

/// An empty `namespace` means all. `None` if Cluster API is not installed, or not the user's to see.
pub async fn read(
    client: &Client,
    namespace: &str,
    warnings: &mut Vec<String>,
) -> Result<Option<Vec<PlaneReport>>> {
    let mut reader = Reader { client, namespace, warnings };
    let Some(kcps) = reader.list::<ControlPlane>(CONTROL_PLANES, "").await? else { return Ok(None) };
    let Some(mut clusters) = reader.list::<Cluster>(CLUSTERS, "").await? else { return Ok(None) };
    let Some(machines) = reader.list::<Machine>(MACHINES, CONTROL_PLANE_LABEL).await? else {
        return Ok(None);
    };

    // Should a second Cluster name the same KCP, Cluster API stays with the first.
    clusters.sort_by_key(|(_, cluster)| cluster.created);
    let clusters = by_reference(clusters, |cluster| &cluster.control_plane);
    let machines = by_reference(machines, |machine| &machine.cluster);
    // How `levee run` was started cannot be seen from here, so its defaults and variables stand in.
    let policy = Policy::augment_args(clap::Command::new("levee")).try_get_matches_from(["levee"])?;
    let (policy, now) = (Policy::from_arg_matches(&policy)?, Timestamp::now());
    let report = |(key, kcp): (Key, Arc<ControlPlane>)| {
        let cluster = clusters.get(&key).and_then(|clusters| clusters.first()).cloned().unwrap_or_default();
        let machines = machines.get(&Key::new(key.namespace, &cluster.name)).cloned().unwrap_or_default();
        PlaneReport::new(&Plane { cluster, kcp, machines }, &policy, now)
    };
    Ok(Some(kcps.into_iter().map(report).collect()))
}

struct Reader<'a> {
    client: &'a Client,
    namespace: &'a str,
    warnings: &'a mut Vec<String>,
}

type Listed<T> = Vec<(Key, Arc<T>)>;

impl Reader<'_> {
    async fn list<T: DeserializeOwned>(&mut self, kind: Kind, labels: &str) -> Result<Option<Listed<T>>> {
        let advise = |error: ApiError| error.advice(&kind.listing(self.namespace));
        let Some(resource) = kind.discover(self.client).await.map_err(advise)? else { return Ok(None) };
        let mut objects = Vec::new();
        let visit = |object: Box<RawValue>| {
            let MetaOnly { metadata } = serde_json::from_str(object.get()).unwrap_or_default();
            let key = Key::new(metadata.namespace, metadata.name);
            match serde_json::from_str(object.get()) {
                Ok(object) => objects.push((key, object)),
                Err(cause) => self.warnings.push(format!("{} {key} cannot be read: {cause}", kind.kind)),
            }
        };
        match resource.api(self.client, self.namespace).each(labels, visit).await {
            Ok(()) => Ok(Some(objects)),
            Err(error) if error.is_forbidden() => {
                self.warnings.push(format!("control planes are left out: {}", advise(error)));
                Ok(None)
            }
            Err(error) => Err(advise(error)),
        }
    }
}

/// Groups objects by the other one in their namespace that they name.
fn by_reference<T>(objects: Listed<T>, named: impl Fn(&T) -> &Option<String>) -> BTreeMap<Key, Vec<Arc<T>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, object) in objects {
        if let Some(name) = named(&object).clone() {
            groups.entry(Key::new(key.namespace, name)).or_default().push(object);
        }
    }
    groups
}

impl PlaneReport {
    fn new(plane: &Plane, policy: &Policy, now: Timestamp) -> Self {
        let Plane { cluster, kcp, machines } = plane;
        let mut spread: BTreeMap<_, _> = cluster.eligible().into_iter().map(|domain| (domain, 0)).collect();
        let mut unplaced = 0;
        for machine in machines {
            match plane.domain_of(machine) {
                Some(domain) => *spread.entry(domain.to_owned()).or_default() += 1,
                None => unplaced += 1,
            }
        }
        let ignored = |why: &str| (State::Ignored, None, Some(why.to_owned()));
        let (state, hold, detail) = match (plane.judge(policy, Duration::MAX, now), kcp.open_record()) {
            _ if cluster.name.is_empty() => ignored("no Cluster names it"),
            _ if kcp.off_limits || cluster.off_limits => ignored("paused, opted out or being deleted"),
            (Verdict::Hold(need, hold), _) => (
                State::Held,
                Some(format!("{:?}", hold.reason)),
                Some(format!("{} ({})", hold.detail, need.detail)),
            ),
            (_, Some(open)) => (State::Rolling, None, Some(format!("{:?}, since {}", open.reason, open.at))),
            _ => {
                let states = [
                    (State::Due, plane.need().map(|need| need.detail)),
                    (State::Rolling, plane.rolling().map(|hold| hold.detail)),
                    (State::Scaling, plane.scaling().map(|hold| hold.detail)),
                    (State::Unhealthy, plane.unhealthy().map(|hold| hold.detail)),
                ];
                let first = states.into_iter().find(|(_, detail)| detail.is_some());
                first.map_or((State::Settled, None, None), |(state, detail)| (state, None, detail))
            }
        };
        Self {
            namespace: kcp.key.namespace.clone(),
            name: kcp.key.name.clone(),
            cluster: Some(cluster.name.clone()).filter(|name| !name.is_empty()),
            replicas: kcp.replicas,
            ready: plane.ready(),
            spread,
            unplaced,
            state,
            need: plane.need().map(|need| need.cause),
            hold,
            detail,
        }
    }
}
