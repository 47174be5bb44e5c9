//! A budget's status. It is the only state that replicas share.
//!
//! levee's CRD keeps all of it, and OpenKruise's CRDs prune every field after `unavailablePods`. So each of
//! those may be absent, and [`Status::is_pruned`] is the one way to tell which CRD is installed.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Owner, OwnerName};

/// What levee has counted, and the disruptions that it has admitted but not yet seen happen.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Status {
    /// The generation of the spec that was counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// How many pods there should be.
    pub total_replicas: i32,
    /// How many pods must stay available.
    pub desired_available: i32,
    /// How many pods are Ready and not reserved.
    pub current_available: i32,
    /// How many more pods may be disrupted now.
    pub unavailable_allowed: i32,
    /// Admitted deletes and evictions, by pod, with the time of admission.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub disrupted_pods: BTreeMap<String, String>,
    /// Admitted updates, by pod, with the time of admission.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unavailable_pods: BTreeMap<String, String>,
    /// With levee.dev/topology-key, the domain that is being disrupted. Several are joined by commas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disrupted_domain: Option<String>,
    /// For each disrupted domain, how many pods it has when none is missing.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub disrupted_domain_pods: BTreeMap<String, u32>,
    /// What the total depends on that the cluster no longer shows once pods are gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remembered_sizes: Option<Vec<RememberedSize>>,
    /// The last value of the annotation status.levee.dev/recount that was acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_recount: Option<String>,
    /// Owners that the count depends on and that levee cannot read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable_owners: Vec<UnreadableOwner>,
    /// enforce or audit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// What the budget has refused, and what it would have refused in audit mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusals: Option<Box<Refusals>>,
    /// With levee.dev/deadline, the pod that was last let go beyond the limit, until it is replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced: Option<Box<Forced>>,
    /// The nodes being drained that pods were evicted from, until no pod is missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vacated_nodes: Vec<String>,
    /// With levee.dev/gang-key or levee.dev/shard-key, how many pods each group should have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<Arc<GroupSizes>>,
    /// Ready says whether the budget can be counted, and DisruptionAllowed whether it has room.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Ready or DisruptionAllowed.
    pub r#type: String,
    /// True or False.
    pub status: String,
    /// The cause, in one word.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// When status last changed.
    pub last_transition_time: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase")]
pub struct Forced {
    /// The pod's name.
    pub pod: String,
    /// The pod's UID.
    pub uid: String,
    /// When its removal was admitted.
    pub time: String,
    /// How many pods are available once it has been replaced.
    pub available_after: u32,
    /// The deadline that had passed, in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq, Hash)]
pub struct GroupSizes {
    /// The shard key and the gang key that these are for, with a semicolon between them.
    pub keys: String,
    /// By the values of those labels, joined in the same way.
    pub sizes: BTreeMap<String, u32>,
    /// The part of each size that workloads or annotations state. The rest is remembered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stated: BTreeMap<String, u32>,
}

/// A summary over all replicas. It leaves out dry runs, and causes that pass within seconds.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq, Hash)]
pub struct Refusals {
    /// When a replica last added to it.
    pub updated: String,
    /// Up to 20, the latest first.
    pub tallies: Vec<RefusalTally>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase")]
pub struct RefusalTally {
    /// The user who asked.
    pub caller: String,
    /// DELETE, EVICT, UPDATE or RESIZE.
    pub operation: String,
    /// The requests were admitted, because the budget was in audit mode.
    pub audited: bool,
    /// How many requests there were. Each retry counts.
    pub count: u32,
    /// When the last one was made.
    pub last_time: String,
}

/// The size of one owner's pods, where no watched workload gives it.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq, Hash)]
pub struct RememberedSize {
    /// Absent for pods without an owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// The most pods that it has had. Zero while its own size is believed.
    pub pods: u32,
    /// Its highest scale since it last had no more pods than its scale.
    pub scale: u32,
    /// How many of its pods the budget covered when none was missing or without a role.
    #[serde(default)]
    pub selected: u32,
    /// Its generation when it last had all its pods for a while.
    pub generation: i64,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnreadableOwner {
    pub owner: OwnerName,
    pub needs: Need,
    /// Why it cannot be read.
    pub cause: String,
}

/// What levee needs to know of an owner: its Size, or its own Owner.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Need {
    Size,
    Owner,
}

impl Status {
    /// Whether the installed CRD has dropped levee's own fields from this status, as OpenKruise's CRDs do.
    /// Every release has written conditions, so a status without them has been pruned.
    pub fn is_pruned(&self) -> bool {
        self.conditions.is_empty()
    }

    /// Whether it shows that the CRD keeps `refusals`, `forced` and `groups`. A status that the first
    /// release wrote is not pruned, and still does not show that.
    pub fn has_all_fields(&self) -> bool {
        self.mode.is_some()
    }

    /// Just the fields that every supported CRD keeps.
    pub fn pruned(self) -> Self {
        Self {
            observed_generation: self.observed_generation,
            total_replicas: self.total_replicas,
            desired_available: self.desired_available,
            current_available: self.current_available,
            unavailable_allowed: self.unavailable_allowed,
            disrupted_pods: self.disrupted_pods,
            unavailable_pods: self.unavailable_pods,
            ..Self::default()
        }
    }
}
