//! What a BudgetPolicy asks for, checked.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{
    budgets::api::{
        Spec, TargetRef,
        policy::{BudgetPolicy, NOT_IN_TEMPLATES, PolicySpec},
        settings::{BudgetSettings, FORCED_DRAINS, Limit, ROLLOUTS, Share, WHEN_DOWN},
    },
    runtime::{
        selector::{Selector, is_label_key, is_label_value},
        text::{self, clip},
    },
};

/// A generated budget never keeps a fix from rolling out or an administrator from emptying a node, and holds nothing
/// at all while levee is down.
const HARMLESS: [(&str, &str); 3] = [(ROLLOUTS, "careful"), (FORCED_DRAINS, "admit"), (WHEN_DOWN, "admit")];

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub deleting: bool,
    /// The error names every fault, each with its field.
    pub rules: Result<Rules, String>,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub namespaces: Selector,
    pub pods: Selector,
    pub group_by: Option<String>,
    /// What the spec says. See [`Self::binds`].
    pub binding: bool,
    pub keep_after: Option<Duration>,
    /// The template, with the defaults filled in.
    pub spec: Spec,
    pub annotations: BTreeMap<String, String>,
    /// What the template means. Its target is a stand-in.
    pub settings: BudgetSettings,
}

impl Policy {
    pub fn new(BudgetPolicy { metadata, spec, .. }: &BudgetPolicy) -> Self {
        let rules = match serde_path_to_error::deserialize(spec) {
            _ if !is_label_value(&metadata.name) => {
                Err("metadata.name: must be at most 63 characters, since it becomes a label".to_owned())
            }
            Ok(spec) => Rules::new(spec),
            Err(error) => {
                Err(format!("{}: {}", format!("spec.{}", error.path()).trim_end_matches('.'), error.inner()))
            }
        };
        Self {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            generation: metadata.generation,
            deleting: metadata.is_terminating(),
            rules: rules.map_err(|fault| clip(&fault, 1000)),
        }
    }

    /// `None` if the policy's budgets must stay as they are: it is invalid, or the garbage collector is
    /// deleting or orphaning them.
    pub fn in_force(&self) -> Option<&Rules> {
        if self.deleting { None } else { self.rules.as_ref().ok() }
    }

    /// Whether it has `keepAfter`.
    pub fn keeps(&self) -> bool {
        self.in_force().is_some_and(|rules| rules.keep_after.is_some())
    }

    /// Where policies select the same workload, the lowest rank wins: one that binds, then one that selects pods,
    /// then one that selects namespaces, then the first by name.
    pub(super) fn rank(&self) -> impl Ord {
        let rank = |rules: &Rules| {
            (!rules.binds(), rules.pods.is_empty() && rules.group_by.is_none(), rules.namespaces.is_empty())
        };
        (self.in_force().map(rank), &self.name)
    }
}

/// Puts the winner first among policies that select one workload, and are in the order of their rank. A binding policy in
/// audit mode wins over the others in audit mode, and over none that enforces.
pub fn put_winner_first<'a, T>(selecting: &mut [T], rules_of: impl Fn(&T) -> &'a Rules) {
    if selecting.iter().all(|policy| rules_of(policy).settings.audit) {
        selecting.sort_by_key(|policy| !rules_of(policy).binding);
    } else {
        selecting.sort_by_key(|policy| rules_of(policy).binding && !rules_of(policy).binds());
    }
}

impl Rules {
    fn new(policy: PolicySpec) -> Result<Self, String> {
        let mut faults = Vec::new();
        let mut selector = |field: &str, wire: Option<LabelSelector>| {
            let selector = Selector::try_from(&wire.unwrap_or_default());
            selector.map_err(|cause| faults.push(format!("spec.{field}: {cause}"))).unwrap_or_default()
        };
        let namespaces = selector("namespaceSelector", policy.namespace_selector);
        let pods = selector("podSelector", policy.pod_selector);
        let group_by = policy.group_by_label.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        if let Some(key) = group_by.as_ref().filter(|key| !is_label_key(key)) {
            faults.push(format!("spec.groupByLabel: {key:?} is not a valid label key"));
        }

        let keep_after = policy.keep_after.map(|age| text::duration(&age.trim().to_lowercase())).transpose();
        let keep_after =
            keep_after.map_err(|cause| faults.push(format!("spec.keepAfter: {cause}"))).unwrap_or_default();

        let mut spec = policy.template.spec;
        let were_set = [
            spec.selector.take().is_some(),
            spec.target_ref.take().is_some(),
            spec.protect_total_replicas.take().is_some(),
        ];
        for (field, _) in NOT_IN_TEMPLATES.into_iter().zip(were_set).filter(|(_, was_set)| *was_set) {
            faults.push(format!("spec.template.spec.{field}: not allowed in a template"));
        }
        let mut annotations = policy.template.metadata.and_then(|meta| meta.annotations).unwrap_or_default();
        for (key, _) in annotations.extract_if(.., |key, _| !key.starts_with("levee.dev/")) {
            faults.push(format!("spec.template: annotation {key}: only levee.dev/ settings are accepted"));
        }
        for (key, value) in HARMLESS {
            annotations.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        }
        let [api_version, kind, name] = ["v1", "Any", "any"].map(|text| Some(text.to_owned()));
        let stand_in = Spec { target_ref: Some(TargetRef { api_version, kind, name }), ..spec.clone() };
        let settings = BudgetSettings::new(&stand_in, &annotations);
        faults.extend(settings.fault.iter().map(|fault| format!("spec.template: {fault}")));

        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        let binding = policy.binding.unwrap_or(false);
        Ok(Self { namespaces, pods, group_by, binding, keep_after, spec, annotations, settings })
    }

    /// Whether teams cannot shed the policy.
    pub fn binds(&self) -> bool {
        self.binding && !self.settings.audit
    }

    /// The template's limit for `size` pods. A single replica can only move by stopping, and only a limit that never
    /// allows anything is taken to mean that it must not.
    pub fn limit_for(&self, size: u32) -> Limit {
        let limit = self.settings.limit;
        if size <= 1 && limit.desired(1) > 0 && !limit.never_allows() {
            return Limit::MaxUnavailable(Share::Pods(1));
        }
        limit
    }

    /// A warning, if the limit leaves some replicated workloads no room at all, or the window is hardly ever open.
    pub fn warning(&self) -> Option<String> {
        let limit = self.settings.limit;
        if limit.never_allows() {
            return Some(format!("{limit} never allows a disruption, so it will block node drains"));
        }
        if let Some(warning) = self.settings.schedule.warning() {
            return Some(warning);
        }
        (limit.desired(2) >= 2).then(|| {
            format!(
                "{limit} never allows a disruption of a workload with 2 replicas, so it will block node \
                 drains; maxUnavailable always leaves room"
            )
        })
    }
}
