//! What a generated budget looks like: one for a workload, for a label's value, or for a PDB, and those that a
//! binding policy puts beside them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Policy, Rules, overrides::Overrides, snapshot::Existing, subject::Subject};
use crate::budgets::api::{
    Amount, Metadata, Operation, POLICY_LABEL, Parent, Spec,
    generated::{BINDING_LABEL, Role},
    policy::{KEEP_UNTIL, POLICIES},
    settings::{
        BudgetSettings, DEADLINE, FORCED_DRAINS, FREEZE, GATE, Limit, OPERATIONS, ROLLOUTS, Share, TOTAL,
        UNREADY_PODS, WHEN_DOWN, WINDOW,
    },
};

/// A policy that is in force in the namespace.
#[derive(Clone, Copy)]
pub struct Applicable<'a> {
    pub policy: &'a Policy,
    pub rules: &'a Rules,
    /// Nothing may be refused in the namespace while levee is down, whatever the template says.
    pub never_closes: bool,
}

/// A budget that should exist.
pub struct Wanted<'a> {
    pub policy: &'a Policy,
    pub subject: Subject,
    /// One of the subject's names. It is empty until the assignment has chosen it.
    pub name: String,
    pub role: Option<Role>,
    pub spec: Spec,
    annotations: BTreeMap<String, String>,
    pub settings: BudgetSettings,
}

/// Where a budget differs from its template, before any workload has had its say.
pub struct Draft {
    pub subject: Subject,
    pub limit: Limit,
    pub evictions_only: bool,
    /// Its PDB lets every unready pod go. A PDB that does not holds those evictions by itself, and its rule is
    /// not meant for deletes.
    pub frees_unready: bool,
}

impl<'a> Applicable<'a> {
    /// The draft's budget. Under a binding policy, what teams add is a second budget beside it, so that the floor keeps
    /// a clock of its own. There is none if it would guard nothing, because the template leaves evictions alone.
    pub fn budgets(self, draft: Draft, mut overrides: Overrides) -> Vec<Wanted<'a>> {
        let Draft { subject, mut limit, evictions_only, frees_unready } = draft;
        let (mut spec, mut annotations) = (self.rules.spec.clone(), self.rules.annotations.clone());
        if evictions_only {
            if !self.rules.settings.operations.contains(&Operation::Evict) {
                return Vec::new();
            }
            spec.protect_operations = Some(vec![Operation::Evict.name().to_owned()]);
        }
        if frees_unready {
            annotations.insert(UNREADY_PODS.to_owned(), "always".to_owned());
        }
        if !self.rules.binds() {
            overrides.apply(&mut limit, &mut annotations);
            return vec![self.wanted(subject, None, limit, spec, annotations)];
        }
        overrides.split_off_surge().apply(&mut limit, &mut annotations);
        let mut budgets =
            vec![self.wanted(subject.clone(), Some(Role::Floor), limit, spec.clone(), annotations.clone())];
        if !overrides.is_empty() {
            annotations.retain(|key, _| ![DEADLINE, GATE, WINDOW, FREEZE].contains(&key.as_str()));
            overrides.apply(&mut limit, &mut annotations);
            budgets.push(self.wanted(subject.beside(Role::Team), Some(Role::Team), limit, spec, annotations));
        }
        budgets
    }

    /// The budget that brings the template's ways past a limit to the pods of `written`. `None` if it has none.
    pub fn ceiling(self, written: &Existing) -> Option<Wanted<'a>> {
        let template = &self.rules.settings;
        if template.deadline.is_none() && !template.admits_forced_drains {
            return None;
        }
        let subject =
            Subject::like(&written.metadata.name, written.settings.target.as_ref()?).beside(Role::Ceiling);
        let mut annotations = self.rules.annotations.clone();
        annotations.retain(|key, _| [DEADLINE, FORCED_DRAINS].contains(&key.as_str()));
        for (key, value) in [(ROLLOUTS, "free"), (WHEN_DOWN, "admit")] {
            annotations.insert(key.to_owned(), value.to_owned());
        }
        let operations = written.settings.operations.iter().map(|operation| operation.name().to_owned());
        let spec = Spec { protect_operations: Some(operations.collect()), ..Spec::default() };
        let no_limit = Limit::MaxUnavailable(Share::Percent(100));
        Some(self.wanted(subject, Some(Role::Ceiling), no_limit, spec, annotations))
    }

    fn wanted(
        self,
        subject: Subject,
        role: Option<Role>,
        limit: Limit,
        mut spec: Spec,
        mut annotations: BTreeMap<String, String>,
    ) -> Wanted<'a> {
        let amount = |share| match share {
            Share::Pods(pods) => Some(Amount::Number(pods.into())),
            Share::Percent(percent) => Some(Amount::Text(format!("{percent}%"))),
        };
        (spec.max_unavailable, spec.min_available) = match limit {
            Limit::MaxUnavailable(share) => (amount(share), None),
            Limit::MinAvailable(share) => (None, amount(share)),
        };
        (spec.selector, spec.target_ref) = (subject.selector.clone(), subject.target_ref.clone());
        if self.never_closes {
            annotations.insert(WHEN_DOWN.to_owned(), "admit".to_owned());
        }
        let settings = BudgetSettings::new(&spec, &annotations);
        Wanted { policy: self.policy, subject, name: String::new(), role, spec, annotations, settings }
    }
}

impl Wanted<'_> {
    /// Whether `existing` means the same, however it is spelled, and belongs to the same policy.
    pub fn is_met_by(&self, existing: &Existing) -> bool {
        existing.settings == self.settings
            && existing.metadata.labels.get(BINDING_LABEL).map(String::as_str) == self.role.map(Role::word)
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
        let labels = Arc::make_mut(&mut metadata.labels);
        labels.insert(POLICY_LABEL.to_owned(), self.policy.name.clone());
        labels.remove(BINDING_LABEL);
        labels.extend(self.role.map(|role| (BINDING_LABEL.to_owned(), role.word().to_owned())));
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
