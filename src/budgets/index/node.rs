//! Whether a node is being drained, and since when.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{api::core::v1::Taint, jiff::Timestamp};
use serde::Deserialize;

use crate::{
    budgets::api::{
        Operation,
        pending::Pending,
        settings::{DEADLINE, parse_deadline},
    },
    runtime::{meta::Meta, selector::PackedLabels, time::between},
};

/// Since Karpenter's version 1, and before it.
const KARPENTER_TAINTS: [&str; 2] = ["karpenter.sh/disrupted", "karpenter.sh/disruption"];
/// Its value is the time, in Unix seconds.
const CLUSTER_AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// Kubernetes adds this to a cordoned node, with the time.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// By node. One that has not been drained while levee watched has no entry, unless it has a deadline.
pub type Drains = BTreeMap<String, Drain>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drain {
    pub cordoned: bool,
    /// Whose taint the node has.
    pub autoscaler: Option<Autoscaler>,
    pub deleting: bool,
    /// When it began, if the Node says.
    pub stated: Option<Timestamp>,
    /// When it began, or was called off. The epoch if that is not known.
    pub since: Timestamp,
    pub deadline: NodeDeadline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Autoscaler {
    Karpenter,
    Cluster,
}

/// A Node's annotation `levee.dev/deadline`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeDeadline {
    #[default]
    Absent,
    Unreadable,
    After(Duration),
}

impl Drain {
    pub fn is_on(self) -> bool {
        self.cordoned || self.autoscaler.is_some() || self.deleting
    }

    /// Carries over what only an earlier version of the node tells.
    pub fn follow(self, earlier: Self, now: Timestamp) -> Self {
        let since = if self.is_on() == earlier.is_on() { earlier.since } else { now };
        Self { since: self.since.max(since), ..self }
    }

    /// Whether a stored time, which has been rounded down to a second, lies before the drain began or ended.
    pub fn is_after(self, time: Timestamp) -> bool {
        between(time, self.since) >= Duration::from_secs(1)
    }

    /// Since when this drain has been asking for the pod that has `record`. `None` if the record is of
    /// something else. An autoscaler that gives up and comes back goes on with the same drain.
    pub fn asks_since(self, record: &Pending) -> Option<Timestamp> {
        if record.operation != Operation::Evict || !self.is_on() {
            return None;
        }
        if record.notes.autoscaler && self.autoscaler.is_some() {
            return Some(record.since);
        }
        (!self.is_after(record.asked)).then(|| record.since.max(self.since))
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
        let (mut autoscaler, mut times) = (None, Vec::from_iter(metadata.deletion_timestamp));
        for Taint { key, value, time_added, .. } in &spec.taints {
            if KARPENTER_TAINTS.contains(&key.as_str()) {
                autoscaler = Some(Autoscaler::Karpenter);
            } else if key == CLUSTER_AUTOSCALER_TAINT {
                autoscaler.get_or_insert(Autoscaler::Cluster);
                times.extend(
                    value.as_ref().and_then(|value| Timestamp::from_second(value.parse().ok()?).ok()),
                );
            } else if key == CORDON_TAINT && spec.unschedulable {
                times.extend(time_added.as_ref().map(|time| time.0));
            }
        }
        let stated = times.into_iter().min();
        let drain = Drain {
            cordoned: spec.unschedulable,
            autoscaler,
            deleting: metadata.is_terminating(),
            stated,
            since: stated.unwrap_or_default(),
            deadline: match metadata.annotation(DEADLINE).map(parse_deadline) {
                None => NodeDeadline::Absent,
                Some(Ok(deadline)) => NodeDeadline::After(deadline),
                Some(Err(_)) => NodeDeadline::Unreadable,
            },
        };
        Self { labels: (&metadata.labels).into(), drain }
    }
}
