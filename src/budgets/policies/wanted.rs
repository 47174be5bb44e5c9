//! What a generated budget looks like: one for a workload, for a label's value, or for a PDB.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{Policy, Rules, snapshot::Existing};
use crate::{
    budgets::{
        api::{
            Amount, Metadata, Operation, OwnerName, POLICY_LABEL, Parent, Spec, TargetRef, generated,
            policy::{KEEP_UNTIL, POLICIES},
            settings::{BudgetSettings, Limit, OPERATIONS, Share, TOTAL, UNREADY_PODS, every_pod},
        },
        index::pdb::Pdb,
    },
    runtime::selector::Selector,
};

/// A policy that is in force in the namespace.
#[derive(Clone, Copy)]
pub struct Applicable<'a> {
    pub policy: &'a Policy,
    pub rules: &'a Rules,
}

/// Which pods a budget is for, and the name that follows from that.
pub struct Subject {
    pub name: String,
    selector: Option<LabelSelector>,
    target_ref: Option<TargetRef>,
}

impl Subject {
    pub fn workload(workload: &OwnerName) -> Self {
        // Only the group counts in a `targetRef`, and an owner's version is not kept.
        let api_version = format!("{}/v1", workload.group).trim_start_matches('/').to_owned();
        let [kind, name] = [&workload.kind, &workload.name].map(|text| Some(text.to_string()));
        Self {
            name: generated::name(&workload.name, &workload.kind, &workload.group),
            selector: None,
            target_ref: Some(TargetRef { api_version: Some(api_version), kind, name }),
        }
    }

    pub fn pdb(pdb: &Pdb, selector: &Selector) -> Self {
        let selector = if selector.is_empty() { every_pod() } else { selector.into() };
        Self::selecting(&pdb.name, generated::FROM_PDB, selector)
    }

    pub fn selecting(subject: &str, kind: &str, selector: LabelSelector) -> Self {
        let labels = selector.match_labels.iter().flatten().map(|(key, value)| format!("{key}={value};"));
        let expressions = selector.match_expressions.iter().flatten().map(|term| {
            format!(
                "{} {} {};",
                term.key,
                term.operator,
                term.values.as_deref().unwrap_or_default().join(",")
            )
        });
        let name = generated::name(subject, kind, &labels.chain(expressions).collect::<String>());
        Self { name, selector: Some(selector), target_ref: None }
    }
}

/// A budget that should exist.
pub struct Wanted<'a> {
    pub policy: &'a Policy,
    pub name: String,
    pub spec: Spec,
    annotations: BTreeMap<String, String>,
    pub settings: BudgetSettings,
}

impl<'a> Applicable<'a> {
    /// The template's budget, for workloads that have `size` pods between them.
    pub fn budget(self, subject: Subject, size: u32, evictions_only: bool) -> Option<Wanted<'a>> {
        // A single replica can only move by stopping. Only a limit that never allows anything is
        // taken to mean that it must not.
        let limit = match self.rules.settings.limit {
            limit if size <= 1 && limit.desired(1) > 0 && !limit.never_allows() => {
                Limit::MaxUnavailable(Share::Pods(1))
            }
            limit => limit,
        };
        self.wanted(subject, limit, self.rules.annotations.clone(), evictions_only)
    }

    /// The template's budget, with a PDB's limit and its rule for unready pods.
    pub fn budget_like(self, pdb: &Pdb, subject: Subject, evictions_only: bool) -> Option<Wanted<'a>> {
        let mut annotations = self.rules.annotations.clone();
        let unready = if pdb.always_evicts_unready { "always" } else { "if-healthy" };
        annotations.insert(UNREADY_PODS.to_owned(), unready.to_owned());
        self.wanted(subject, pdb.limit, annotations, evictions_only)
    }

    /// `None` if it would guard nothing, because the template leaves evictions alone.
    fn wanted(
        self,
        Subject { name, selector, target_ref }: Subject,
        limit: Limit,
        annotations: BTreeMap<String, String>,
        evictions_only: bool,
    ) -> Option<Wanted<'a>> {
        let amount = |share| match share {
            Share::Pods(pods) => Some(Amount::Number(pods.into())),
            Share::Percent(percent) => Some(Amount::Text(format!("{percent}%"))),
        };
        let (max_unavailable, min_available) = match limit {
            Limit::MaxUnavailable(share) => (amount(share), None),
            Limit::MinAvailable(share) => (None, amount(share)),
        };
        let mut spec =
            Spec { selector, target_ref, max_unavailable, min_available, ..self.rules.spec.clone() };
        if evictions_only {
            let evict = self.rules.settings.operations.get(&Operation::Evict)?;
            spec.protect_operations = Some(vec![evict.name().to_owned()]);
        }
        let settings = BudgetSettings::new(&spec, &annotations);
        Some(Wanted { policy: self.policy, name, spec, annotations, settings })
    }
}

impl Wanted<'_> {
    /// Whether `existing` means the same, however it is spelled, and belongs to the same policy.
    pub fn is_met_by(&self, existing: &Existing) -> bool {
        existing.settings == self.settings
            && existing.metadata.labels.get(POLICY_LABEL) == Some(&self.policy.name)
            && existing.metadata.policy_owner().is_some_and(|owner| owner.uid == self.policy.uid)
    }

    /// Whether writing it over `existing` would forget missing pods, and so make room that is not there.
    pub fn would_forget(&self, existing: &Existing) -> bool {
        let (new, old) = (&self.settings, &existing.settings);
        let edits_spec =
            (new.limit, &new.operations, &new.ignored) != (old.limit, &old.operations, &old.ignored);
        let needs_total = !matches!(new.limit, Limit::MinAvailable(Share::Pods(_)));
        existing.misses_remembered
            && edits_spec
            && needs_total
            && new.target == old.target
            && new.enforces()
            && old.enforces()
    }

    /// Keeps the labels and annotations that others have put on `existing`, unless they are settings.
    pub fn metadata(&self, existing: Option<&Existing>) -> Metadata {
        let mut metadata = existing.map(|budget| Arc::as_ref(&budget.metadata).clone()).unwrap_or_default();
        metadata.name.clone_from(&self.name);
        Arc::make_mut(&mut metadata.labels).insert(POLICY_LABEL.to_owned(), self.policy.name.clone());
        let own = BTreeSet::from([OPERATIONS, TOTAL, KEEP_UNTIL]);
        let annotations = Arc::make_mut(&mut metadata.annotations);
        annotations.retain(|key, _| !key.starts_with("levee.dev/") && !own.contains(key.as_str()));
        annotations.extend(self.annotations.clone());
        metadata.owner_references = Arc::new([Parent {
            api_version: POLICIES.preferred().api_version(),
            kind: POLICIES.kind.to_owned(),
            name: self.policy.name.clone(),
            uid: self.policy.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }]);
        metadata
    }
}
