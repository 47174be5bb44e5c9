//! Whether a node is being drained, and since when.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Taint, jiff::Timestamp};
use serde::Deserialize;

use crate::runtime::{meta::Meta, selector::PackedLabels};

/// Karpenter's since version 1 and before it, and cluster-autoscaler's.
const AUTOSCALER_TAINTS: [&str; 3] =
    ["karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];
/// Kubernetes adds this to a cordoned node, with the time.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// By node. One that has not been drained while levee watched has no entry.
pub type Drains = BTreeMap<String, Drain>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drain {
    pub cordoned: bool,
    /// An autoscaler has tainted it, or it is being deleted.
    pub removing: bool,
    /// When it began, or was called off. The epoch if that is not known.
    pub since: Timestamp,
}

impl Drain {
    pub fn is_on(self) -> bool {
        self.cordoned || self.removing
    }

    /// Carries over what only an earlier version of the node tells.
    pub fn follow(self, earlier: Self, now: Timestamp) -> Self {
        let since = if self.is_on() == earlier.is_on() { earlier.since } else { now };
        Self { since: self.since.max(since), ..self }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "NodeObject")]
pub struct Node {
    pub labels: PackedLabels,
    pub drain: Drain,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeObject {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

impl From<NodeObject> for Node {
    fn from(NodeObject { metadata, spec }: NodeObject) -> Self {
        let removing = metadata.is_terminating()
            || spec.taints.iter().any(|taint| AUTOSCALER_TAINTS.contains(&&*taint.key));
        let cordon = spec.taints.iter().find(|taint| spec.unschedulable && taint.key == CORDON_TAINT);
        let since = cordon.and_then(|taint| Some(taint.time_added.as_ref()?.0)).unwrap_or_default();
        let drain = Drain { cordoned: spec.unschedulable, removing, since };
        Self { labels: (&metadata.labels).into(), drain }
    }
}
