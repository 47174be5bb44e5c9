//! Drains and upgrades nodes with the habits of the real drainers, at a pace that a test chooses.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use k8s_openapi::{
    api::core::v1::{Node, NodeSpec, Pod, Taint},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::evict;

/// How often it looks whether the node is empty, as `kubectl drain` does.
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    /// Cordons, and asks until the node is empty.
    Kubectl,
    /// Cordons. After a while it uncordons, and starts again later.
    Kured,
    /// The same with its taint beside the cordon.
    ClusterAutoscaler,
    /// Taints, and asks for every pod that lacks `karpenter.sh/do-not-disrupt`.
    Karpenter,
    /// Cordons, and asks once. Then it deletes what is left, as `kubectl drain --disable-eviction` does.
    Forcing,
}

pub struct Drainer {
    client: Client,
    habit: Habit,
    /// The time between two tries for one pod.
    retry: Duration,
    /// The UIDs of the pods that it has evicted.
    pub evicted: Mutex<BTreeSet<String>>,
}

impl Drainer {
    pub fn new(client: Client, habit: Habit, retry: Duration) -> Self {
        Self { client, habit, retry, evicted: Mutex::default() }
    }

    /// Drains `nodes` in their order, `at_once` at a time. Each is `away` once it is empty, and then returns.
    pub async fn upgrade(&self, nodes: &[String], at_once: usize, away: Duration) -> Result<()> {
        let upgrades = stream::iter(nodes).map(async |node| {
            self.drain(node).await?;
            sleep(away).await;
            self.mark(node, false).await
        });
        upgrades.buffer_unordered(at_once).try_collect().await
    }

    /// Returns once the node is empty, and leaves it marked.
    pub async fn drain(&self, node: &str) -> Result<()> {
        let gives_up = matches!(self.habit, Habit::Kured | Habit::ClusterAutoscaler);
        self.mark(node, true).await?;
        if self.habit == Habit::Forcing && !self.evict_all(node, 1).await? {
            self.delete_all(node).await?;
        }
        while !self.evict_all(node, if gives_up { 3 } else { u32::MAX }).await? {
            self.mark(node, false).await?;
            sleep(self.retry).await;
            self.mark(node, true).await?;
        }
        Ok(())
    }

    /// Returns whether the node is empty after at most `tries` for each pod.
    async fn evict_all(&self, node: &str, tries: u32) -> Result<bool> {
        let (pods, on_node) = (Api::<Pod>::all(self.client.clone()), format!("spec.nodeName={node}"));
        for _ in 0..tries {
            let (next_try, mut has_asked) = (Instant::now() + self.retry, false);
            while Instant::now() < next_try {
                let left = pods.list(&ListParams::default().fields(&on_node)).await?.items;
                if left.is_empty() {
                    return Ok(true);
                }
                if !std::mem::replace(&mut has_asked, true) {
                    join_all(left.iter().map(|pod| self.ask_for(pod))).await;
                }
                sleep(POLL.min(next_try.saturating_duration_since(Instant::now()))).await;
            }
        }
        Ok(false)
    }

    /// A refusal is an error, since kubectl does not try again. One that says to try again is run again, as by a person.
    async fn delete_all(&self, node: &str) -> Result<()> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        for pod in Api::<Pod>::all(self.client.clone()).list(&on_node).await? {
            let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
            loop {
                match pods.delete(&pod.name_any(), &Default::default()).await {
                    Err(kube::Error::Api(status)) if status.code == 429 => sleep(self.retry).await,
                    Err(kube::Error::Api(status)) if status.code == 404 => break,
                    Err(error) => return Err(error.into()),
                    Ok(_) => break,
                }
            }
        }
        Ok(())
    }

    async fn ask_for(&self, pod: &Pod) {
        let is_spared =
            self.habit == Habit::Karpenter && pod.annotations().contains_key("karpenter.sh/do-not-disrupt");
        if pod.metadata.deletion_timestamp.is_none()
            && !is_spared
            && evict(&self.client, &pod.namespace().unwrap_or_default(), &pod.name_any()).await.is_ok()
        {
            self.evicted.lock().extend(pod.uid());
        }
    }

    /// Puts its marks on a node, or takes them off.
    pub async fn mark(&self, node: &str, is_on: bool) -> Result<()> {
        let taint = |key: &str, value| Taint {
            key: key.into(),
            value,
            effect: "NoSchedule".into(),
            time_added: None,
        };
        let taints = match self.habit {
            Habit::Karpenter if is_on => vec![taint("karpenter.sh/disrupted", None)],
            Habit::ClusterAutoscaler if is_on => {
                vec![taint("ToBeDeletedByClusterAutoscaler", Some(Timestamp::now().as_second().to_string()))]
            }
            _ => Vec::new(),
        };
        let unschedulable = Some(is_on && self.habit != Habit::Karpenter);
        let spec = Some(NodeSpec { unschedulable, taints: Some(taints), ..NodeSpec::default() });
        let patch = Patch::Merge(Node { spec, ..Node::default() });
        Api::<Node>::all(self.client.clone()).patch(node, &Default::default(), &patch).await?;
        Ok(())
    }
}
