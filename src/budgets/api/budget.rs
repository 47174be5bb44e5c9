//! PodUnavailableBudget as it is stored, and the CRD that levee ships for it.
//!
//! The types are lenient, because OpenKruise's CRDs accept more than levee's: a budget that makes
//! no sense must still be readable, so that it can be reported.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::Status;
use crate::runtime::{crd::Crd, discovery::Kind, meta::null_as_default};

/// A new value asks the leader to forget the budget's remembered sizes. It is a request and no
/// setting, so it is not under `levee.dev/`, where earlier releases refuse every unknown key.
pub const RECOUNT: &str = "status.levee.dev/recount";

/// Names the BudgetPolicy that made a budget.
pub const POLICY_LABEL: &str = "levee.dev/policy";

pub const BUDGETS: Kind = Kind {
    group: "policy.kruise.io",
    versions: &["v1beta1", "v1alpha1"],
    kind: "PodUnavailableBudget",
    plural: "podunavailablebudgets",
};

/// Caps how many pods of an application may be out of service through deletes, evictions and
/// restarts.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(extend("required" = ["spec"]))]
pub struct PodUnavailableBudget {
    #[serde(default)]
    #[schemars(skip)]
    pub metadata: Metadata,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "always")]
    #[schemars(with = "Spec")]
    pub spec: Spec,
    #[serde(default, deserialize_with = "readable", skip_serializing_if = "always")]
    #[schemars(with = "Option<Status>")]
    pub status: Option<Status>,
}

/// A status that cannot be read counts as absent, so that the budget still binds and is counted again.
fn readable<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Status>, D::Error> {
    Ok(serde_json::from_str(Box::<RawValue>::deserialize(from)?.get()).ok())
}

/// Keeps schemars from writing a `default` into the schema.
fn always<T>(_: &T) -> bool {
    true
}

/// Has every field that users write, because a [`StatusUpdate`] must repeat them.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    generate_name: Option<String>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Arc<BTreeMap<String, String>>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: Arc<BTreeMap<String, String>>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "<[Parent]>::is_empty")]
    pub owner_references: Arc<[Parent]>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    finalizers: Vec<String>,
    #[serde(deserialize_with = "null_as_default", skip_serializing)]
    pub managed_fields: Vec<Manager>,
}

impl Metadata {
    /// Saves memory, by sharing what `other` has too.
    pub fn share_with(&mut self, other: &Self) {
        fn share<T: PartialEq + ?Sized>(own: &mut Arc<T>, other: &Arc<T>) {
            if own == other {
                own.clone_from(other);
            }
        }
        share(&mut self.labels, &other.labels);
        share(&mut self.annotations, &other.annotations);
        share(&mut self.owner_references, &other.owner_references);
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub struct Parent {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

/// The body of a status write. The API server handles it faster than a patch.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusUpdate<'a> {
    pub api_version: String,
    pub kind: &'a str,
    pub metadata: &'a Metadata,
    pub status: &'a Status,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(default)]
pub struct Manager {
    pub manager: String,
    pub subresource: String,
    pub time: String,
}

/// Which pods the budget covers, and how many of them must stay available.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.selector) != has(self.targetRef)", "message": "set exactly one of selector and targetRef"},
    {"rule": "has(self.maxUnavailable) != has(self.minAvailable)", "message": "set exactly one of maxUnavailable and minAvailable"},
]))]
pub struct Spec {
    /// Selects the pods by label. It may not be empty. Set this or targetRef.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-map-type" = "atomic", "x-kubernetes-validations" = [{
        "rule": "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",
        "message": "must not be empty",
    }]))]
    pub selector: Option<LabelSelector>,
    /// Selects the pods of one workload, through any chain of owners. Set this or selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<TargetRef>,
    /// How many pods may be unavailable: a number, or a percentage of the total, rounded up. Set
    /// this or minAvailable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<Amount>,
    /// How many pods must stay available: a number, or a percentage of the total, rounded up. Set
    /// this or maxUnavailable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_available: Option<Amount>,
    /// The operations to guard. The default is DELETE, EVICT and UPDATE.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("items" = {"type": "string", "enum": ["DELETE", "EVICT", "UPDATE", "RESIZE"]}))]
    pub protect_operations: Option<Vec<String>>,
    /// Overrides the total that levee derives from the workloads.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1), extend("format" = "int32"))]
    pub protect_total_replicas: Option<i64>,
    /// Operations on these pods are always admitted. They still count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub ignored_pod_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["apiVersion", "kind", "name"]))]
pub struct TargetRef {
    /// Only the group is compared, never the version.
    #[schemars(length(min = 1))]
    pub api_version: Option<String>,
    /// Such as Deployment, or any kind with a scale subresource.
    #[schemars(length(min = 1))]
    pub kind: Option<String>,
    /// The workload's name, in the budget's namespace.
    #[schemars(length(min = 1))]
    pub name: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Amount {
    Number(i64),
    Text(String),
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')",
                "message": "must be an integer of 0 or more, or a percentage from 0% to 100%",
            }],
        })
    }
}

pub fn crd() -> anyhow::Result<CustomResourceDefinition> {
    Ok(Crd::of::<PodUnavailableBudget>(BUDGETS)?
        .with_status()
        .short_name("pub")
        .column("Allowed", "integer", ".status.unavailableAllowed")
        .column("Current", "integer", ".status.currentAvailable")
        .column("Desired", "integer", ".status.desiredAvailable")
        .column("Total", "integer", ".status.totalReplicas")
        .column("Age", "date", ".metadata.creationTimestamp")
        .column("Mode", "string", ".status.mode")
        .build())
}
