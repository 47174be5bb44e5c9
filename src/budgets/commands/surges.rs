//! What a snapshot needs to know of surges, beyond what the index holds.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::{
    api::{
        core::v1::{self as core, PersistentVolumeClaim, Service},
        networking::v1::NetworkPolicy,
    },
    jiff::Timestamp,
};
use kube::{Client, ResourceExt};
use serde_json::value::RawValue;

use super::{
    Warnings, decode,
    forecast::needs::Needs,
    snapshot::{Cluster, Snapshot},
};
use crate::{
    budgets::{
        api::{
            Owner,
            surge::{Ended, SurgeState},
        },
        checks::surge::{self, Surge},
        count::Count,
        driver::surroundings::NETWORK_POLICIES,
        index::pod::Pod,
        remedies::obstacles::{self, Surroundings, claim_names},
    },
    runtime::{
        discovery::{CLAIMS, PODS, SERVICES},
        meta::Key,
    },
};

impl Snapshot {
    /// Whether levee would start a replacement before this pod goes, or has.
    pub fn can_surge(&self, pod: &Pod, cluster: &Cluster) -> bool {
        matches!(surge::of(&self.namespace, &cluster.view(), pod), Some(Surge::Due(_) | Surge::Started))
    }

    /// Whether a budget that has no room to spare can still be drained, one surge after another.
    pub fn surges_make_room(&self, count: &Count<'_>, cluster: &Cluster) -> bool {
        count.agreed.size >= count.agreed.desired
            && self.pods_under(count.budget).all(|pod| self.can_surge(pod, cluster))
    }

    /// Rules out a surge for `pod`, as levee does by a note on it.
    pub fn decline_surge(&mut self, pod: &mut Pod, why: &str) {
        pod.surge = Some(Box::new(SurgeState::Ended(Ended::new(Timestamp::MAX, why))));
        self.namespace.set_pod(&pod.name, Some(pod.clone()));
    }

    /// Whether a surge would move the pod if a budget asked for one.
    pub fn could_surge(&self, pod: &Pod) -> bool {
        surge::deployment(&self.namespace, pod.owner.as_deref(), pod).is_ok()
            && pod.owner.as_deref().is_none_or(|set| !self.obstacles.contains_key(set))
    }

    /// Whether some budget asks for surges of the pod.
    pub fn wants_surge(&self, pod: &Pod) -> bool {
        surge::is_wanted(&self.namespace, pod)
    }

    /// Rules out the surges that meet an obstacle.
    pub fn decline_obstructed(&mut self, cluster: &Cluster) {
        let mut declined = Vec::new();
        for (set, why) in &self.obstacles {
            let is_due =
                |pod: &&Pod| matches!(surge::of(&self.namespace, &cluster.view(), pod), Some(Surge::Due(_)));
            declined.extend(
                self.namespace.index().pods.of(set).filter(is_due).map(|pod| (pod.clone(), why.clone())),
            );
        }
        for (mut pod, why) in declined {
            self.decline_surge(&mut pod, &why);
        }
    }
}

/// Reads what levee would before it began a surge for each of the `candidates`. An empty `namespace` means all.
pub async fn find_obstacles(
    snapshots: &mut BTreeMap<String, Snapshot>,
    client: &Client,
    namespace: &str,
    candidates: impl Fn(&Snapshot, &Pod) -> bool,
    warnings: &mut Warnings,
) -> Result<()> {
    // One pod of each ReplicaSet stands for the others.
    let mut sets = BTreeMap::<Key, Owner>::new();
    for (name, snapshot) in &*snapshots {
        let pods =
            snapshot.active_pods().filter(|pod| candidates(snapshot, pod) && snapshot.could_surge(pod));
        for (set, pod) in BTreeMap::from_iter(pods.filter_map(|pod| Some((pod.owner.as_deref()?, pod)))) {
            sets.insert(Key::new(name, &*pod.name), set.clone());
        }
    }
    if sets.is_empty() {
        return Ok(());
    }
    let mut pods = Vec::new();
    let visit = |object: Box<RawValue>| {
        if let Some(set) = sets.remove(&decode::identity(&object).key()) {
            pods.extend(decode::leniently::<core::Pod>(PODS, &object, warnings).map(|pod| (set, pod)));
        }
    };
    let listed = PODS.preferred().api(client, namespace).each("", visit).await;
    listed.map_err(|error| error.advice(&PODS.listing(namespace)))?;

    let (mut services, mut policies, mut claims) =
        (Vec::<Service>::new(), Vec::<NetworkPolicy>::new(), BTreeMap::new());
    let add_claim = |claim: PersistentVolumeClaim| {
        claims.insert(Key::new(claim.namespace().unwrap_or_default(), claim.name_any()), claim);
    };
    let has_claims = pods.iter().any(|(_, pod)| claim_names(pod).next().is_some());
    let sees_all = decode::list(client, SERVICES, namespace, warnings, |one| services.push(one)).await?
        && decode::list(client, NETWORK_POLICIES, namespace, warnings, |one| policies.push(one)).await?
        && (!has_claims || decode::list(client, CLAIMS, namespace, warnings, add_claim).await?);
    let is_wanted = |snapshot: &Snapshot| snapshot.namespace.budgets().any(|budget| budget.settings.surges());
    if !sees_all && snapshots.values().any(is_wanted) {
        warnings.push(
            "assuming that nothing rules out a surge: you may not list Services, NetworkPolicies and claims"
                .into(),
        );
    }
    services.retain(obstacles::service_mentions_hash);
    policies.retain(obstacles::policy_mentions_hash);
    for (set, pod) in pods {
        let name = pod.namespace().unwrap_or_default();
        let Some(snapshot) = snapshots.get_mut(&name) else { continue };
        let over_quota = snapshot.quotas.refusal(&Needs::from(pod.spec.clone().unwrap_or_default()));
        let around = Surroundings {
            claims: claim_names(&pod)
                .filter_map(|claim| claims.get(&Key::new(&name, claim)))
                .cloned()
                .collect(),
            services: services
                .iter()
                .filter(|one| one.metadata.namespace == pod.metadata.namespace)
                .cloned()
                .collect(),
            policies: policies
                .iter()
                .filter(|one| one.metadata.namespace == pod.metadata.namespace)
                .cloned()
                .collect(),
            pod,
        };
        let replicas = snapshot.namespace.index().owners.link(&set).found().and_then(|set| set.size.number());
        if let Some(why) = around.obstacle(replicas.unwrap_or(0), true).or(over_quota) {
            snapshot.obstacles.insert(set, why);
        }
    }
    Ok(())
}
