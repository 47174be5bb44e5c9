//! The kinds of workload that a drain meets.

use std::time::Duration;

use kube::ResourceExt;
use levee_sandbox::{ZONES, fixtures, kubelet, until, volumes};
use serde_json::{Value, json};

use crate::budgets::world::{Space, with};

pub const APP: &str = "web";
pub const START_UP: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Single,
    Three,
    /// One replica, in a namespace whose quota has no room for a second pod.
    FullQuota,
    /// One replica in each zone, by a required spread. With `BySet` that tells ReplicaSets apart.
    Spread,
    SpreadBySet,
    AntiAffinity,
    /// One replica with a ReadWriteOnce claim that every node can mount.
    Claim,
    /// A StatefulSet with a local volume on each node.
    Store,
    /// One replica, of which only the oldest pod is Ready.
    LeaderOnly,
    /// Three replicas, of which one never turns Ready again.
    CrashLoop,
    /// One replica, whose rollout begins with the upgrade.
    Rolling,
    Bare,
}

impl Kind {
    pub const ALL: [Self; 12] = [
        Self::Single,
        Self::FullQuota,
        Self::Spread,
        Self::Three,
        Self::Claim,
        Self::Store,
        Self::LeaderOnly,
        Self::SpreadBySet,
        Self::Bare,
        Self::Rolling,
        Self::AntiAffinity,
        Self::CrashLoop,
    ];

    pub fn is_spread(self) -> bool {
        matches!(self, Self::Spread | Self::SpreadBySet | Self::AntiAffinity)
    }

    pub fn replicas(self) -> usize {
        if self.is_spread() || matches!(self, Self::Three | Self::Store | Self::CrashLoop) { 3 } else { 1 }
    }

    /// How long a single replica is down when it is evicted with no guard. A ReplicaSet that meets a full quota
    /// backs off for 5 s.
    pub fn plain_move(self) -> Duration {
        if self == Self::FullQuota { START_UP + Duration::from_secs(5) } else { START_UP }
    }

    /// Runs it on `nodes`, of which the first three exist so far. Returns how many pods are Ready.
    pub async fn create(self, space: &Space, nodes: &[String]) -> usize {
        let on_own_nodes = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_own_nodes]}}});
        let mut template = json!({
            "metadata": {"annotations": {kubelet::START_DELAY_MS: START_UP.as_millis().to_string()}},
            "spec": with(self.pod_spec(space, nodes).await, json!({"affinity": affinity})),
        });
        if self == Self::LeaderOnly {
            template["metadata"]["annotations"][kubelet::READY] = "false".into();
        }
        let replicas = self.replicas();
        let workload = match self {
            Self::Bare => with(fixtures::pod(APP, APP), template),
            Self::Store => {
                let store =
                    volumes::store(&space.sandbox, &space.name, APP, &nodes[..ZONES.len()]).await.unwrap();
                with(store, json!({"spec": {"template": template}}))
            }
            _ => with(fixtures::deployment(APP, replicas as i32), json!({"spec": {"template": template}})),
        };
        let pods = tokio::select! {
            pods = space.run(workload, replicas) => pods,
            () = elect(space), if self == Self::LeaderOnly => unreachable!(),
        };
        match self {
            Self::FullQuota => fill_quota(space).await,
            Self::CrashLoop => {
                space.annotate(&pods[0], kubelet::READY, Some("false")).await;
                return replicas - 1;
            }
            _ => {}
        }
        replicas
    }

    async fn pod_spec(self, space: &Space, nodes: &[String]) -> Value {
        let by_zone =
            json!({"topologyKey": "topology.kubernetes.io/zone", "labelSelector": fixtures::selector(APP)});
        let spread = with(&by_zone, json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
        match self {
            Self::Spread => json!({"topologySpreadConstraints": [spread]}),
            Self::SpreadBySet => {
                json!({"topologySpreadConstraints": [with(spread, json!({"matchLabelKeys": ["pod-template-hash"]}))]})
            }
            Self::AntiAffinity => {
                json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [by_zone]}}})
            }
            Self::Claim => {
                json!({"volumes": [volumes::claim(&space.sandbox, &space.name, "data", nodes).await.unwrap()]})
            }
            _ => json!({}),
        }
    }

    /// What the application and its team do during the upgrade.
    pub async fn run(self, space: &Space) {
        match self {
            Self::LeaderOnly => elect(space).await,
            Self::Rolling => space.roll("Deployment", APP, "app:2").await,
            _ => {}
        }
    }
}

async fn fill_quota(space: &Space) {
    let spec = json!({"hard": {"pods": 1}});
    space
        .create(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": APP}, "spec": spec}))
        .await;
    let is_full =
        async || Ok(space.api("v1", "ResourceQuota").get(APP).await?.data["status"]["used"]["pods"] == "1");
    until("the quota to be counted", is_full).await.unwrap();
}

/// Lets a pod turn Ready whenever no other leads. Never returns.
async fn elect(space: &Space) {
    loop {
        let mut pods = space.pods().list(&Default::default()).await.unwrap().items;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        if pods.iter().all(|pod| pod.annotations().contains_key(kubelet::READY))
            && let Some(pod) = pods.first()
        {
            // The pod may have gone meanwhile.
            _ = fixtures::annotate_pod(&space.client, &space.name, &pod.name_any(), kubelet::READY, None)
                .await;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
