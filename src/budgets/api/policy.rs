//! BudgetPolicy as it is stored, and the CRD that levee ships for it.

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Condition, Spec};
use crate::runtime::{crd::Crd, discovery::Kind, meta::Meta};

pub const POLICIES: Kind =
    Kind { group: "levee.dev", versions: &["v1alpha1"], kind: "BudgetPolicy", plural: "budgetpolicies" };

/// On a budget that was made to replace a written one which still exists, so that the leader
/// leaves it there for a while. The time is by its maker's clock. It is no setting, so it is not under `levee.dev/`.
pub const KEEP_UNTIL: &str = "status.levee.dev/keep-until";

/// The fields of a budget's spec that differ from one workload to the next.
pub const NOT_IN_TEMPLATES: [&str; 3] = ["selector", "targetRef", "protectTotalReplicas"];

/// Gives a PodUnavailableBudget to every workload that it selects and that has none of its own.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq)]
#[schemars(extend("required" = ["spec"], "x-kubernetes-validations" = [{
    "rule": "size(self.metadata.name) <= 63",
    "message": "metadata.name: must be at most 63 characters, since it becomes a label",
}]))]
pub struct BudgetPolicy {
    #[schemars(skip)]
    pub metadata: Meta,
    // Read in a second step, so that a policy which makes no sense can still be reported.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(with = "PolicySpec")]
    pub spec: Value,
    pub status: Option<PolicyStatus>,
}

/// Which workloads get a budget, and what it looks like.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// Selects namespaces by label. The default is every namespace that levee guards.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub namespace_selector: Option<LabelSelector>,
    /// Selects workloads by the labels of their pod templates. The default is every workload.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub pod_selector: Option<LabelSelector>,
    /// Makes one budget for each value of this pod label, instead of one for each workload.
    pub group_by_label: Option<String>,
    /// Teams can add to this policy, and cannot shed it: its budgets stay beside theirs, and its deadline passes theirs.
    pub binding: Option<bool>,
    /// A Deployment or a StatefulSet of this age, such as 24h, cannot be deleted or scaled to zero by a slip while it runs. Nor
    /// can its Services, its claims and its namespace. The annotation levee.dev/keep=false lets it go.
    pub keep_after: Option<String>,
    pub template: Template,
}

/// A budget without selector or targetRef.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Template {
    pub metadata: Option<TemplateMetadata>,
    #[schemars(schema_with = "template_spec")]
    pub spec: Spec,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// The budgets' levee.dev/ settings. Here levee.dev/rollouts is careful, and levee.dev/when-down and
    /// levee.dev/forced-drains are admit, unless they are set.
    pub annotations: Option<BTreeMap<String, String>>,
}

/// The forbidden fields stay in the schema, or the API server would drop them without a word.
fn template_spec(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = Spec::json_schema(generator);
    let mut rules = vec![json!({
        "rule": "has(self.maxUnavailable) != has(self.minAvailable)",
        "message": "set exactly one of maxUnavailable and minAvailable",
    })];
    for field in NOT_IN_TEMPLATES {
        if let Some(Value::Object(property)) = schema.pointer_mut(&format!("/properties/{field}")) {
            property.insert("description".into(), "Not allowed in a template.".into());
        }
        rules.push(json!({
            "rule": format!("!has(self.{field})"),
            "fieldPath": format!(".{field}"),
            "message": "not allowed in a template",
        }));
    }
    schema.insert("description".into(), "How many of a workload's pods must stay available.".into());
    schema.insert("x-kubernetes-validations".into(), rules.into());
    schema
}

/// What became of the workloads that the policy selects. A pod without an owner counts as one.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the spec that every namespace has been compared with.
    pub observed_generation: i64,
    /// enforce or audit. Empty if the policy is invalid.
    pub mode: String,
    /// How many budgets the policy owns.
    pub budgets: u32,
    /// Workloads that are guarded by those budgets.
    pub covered: u32,
    /// Workloads that are left to a budget which someone wrote.
    pub overridden: u32,
    /// Workloads that get no budget, such as Jobs, DaemonSets and bare pods.
    pub skipped: u32,
    /// Workloads that are left to another policy.
    pub outranked: u32,
    /// Ready says whether all its budgets are in place, and Outranked which policies win over it.
    pub conditions: Vec<Condition>,
}

pub fn crd() -> anyhow::Result<CustomResourceDefinition> {
    Ok(Crd::of::<BudgetPolicy>(POLICIES)?
        .cluster_scoped()
        .with_status()
        .column("Mode", "string", ".status.mode")
        .column("Covered", "integer", ".status.covered")
        .column("Overridden", "integer", ".status.overridden")
        .column("Skipped", "integer", ".status.skipped")
        .column("Outranked", "integer", ".status.outranked")
        .column("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#)
        .column("Age", "date", ".metadata.creationTimestamp")
        .build())
}
