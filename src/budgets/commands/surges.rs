//! What a snapshot needs to know of surges, beyond what the index holds.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::Client;

use super::{
    Warnings,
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
        driver::surroundings,
        index::pod::Pod,
    },
    runtime::client::ApiError,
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

    /// Makes the live reads with which levee would begin a surge for each of the pods `asked_about`.
    pub async fn find_obstacles(
        &mut self,
        client: &Client,
        cluster: &Cluster,
        asked_about: impl Fn(&Pod) -> bool,
        warnings: &mut Warnings,
    ) -> Result<()> {
        let mut sets = BTreeMap::<_, Vec<Pod>>::new();
        for pod in self.active_pods().filter(|pod| asked_about(pod)) {
            if let Some(Surge::Due(_)) = surge::of(&self.namespace, &cluster.view(), pod) {
                sets.entry(pod.owner.as_deref().cloned()).or_default().push(pod.clone());
            }
        }
        if sets.is_empty() {
            return Ok(());
        }
        match self.decline_obstructed(client, sets).await {
            Err(error) if error.is_forbidden() => warnings.push(format!(
                "assuming that nothing rules out a surge in {}: you may not read its Services, NetworkPolicies and claims",
                self.namespace.name
            )),
            read => read.map_err(|error| error.advice("read Services, NetworkPolicies and claims"))?,
        }
        Ok(())
    }

    /// Rules out the surges that meet an obstacle. The first pod of each ReplicaSet stands for the others.
    async fn decline_obstructed(
        &mut self,
        client: &Client,
        sets: BTreeMap<Option<Owner>, Vec<Pod>>,
    ) -> Result<(), ApiError> {
        let namespace = self.namespace.name.clone();
        let mut around = surroundings::of_namespace(client, &namespace).await?;
        for (set, mut pods) in sets {
            let Some(first) = pods.first() else { continue };
            let replicas =
                set.and_then(|set| self.namespace.index().owners.link(&set).found()?.size.number());
            surroundings::turn_to(&mut around, client, &namespace, &first.name).await?;
            if let Some(why) = around.obstacle(replicas.unwrap_or(0), true) {
                for pod in &mut pods {
                    self.decline_surge(pod, &why);
                }
            }
        }
        Ok(())
    }
}
