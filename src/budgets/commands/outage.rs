//! Which operations the API server fails while levee does not answer.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::{
    RuleWithOperations, ValidatingWebhook, ValidatingWebhookConfiguration,
};

use super::{Fix, ShellCommand};
use crate::{
    budgets::{
        api::{Operation, route::Route},
        count::namespace::Namespace,
    },
    runtime::selector::{Labels, Selector},
};

pub const DOWN: &str = "levee is down";
pub const UNJUDGED: &str = "levee is down, so it passes unjudged";

/// The fix for whatever fails because levee is down.
pub fn revive() -> Fix {
    Fix::with_command(
        "Bring levee back. Until then an administrator can switch every budget off",
        ShellCommand::new(["kubectl", "delete", "validatingwebhookconfiguration", "levee"]),
    )
}

/// What the stored entries say of the namespace that has these labels.
pub fn by_entries(
    configuration: &ValidatingWebhookConfiguration,
    labels: &impl Labels,
) -> BTreeSet<Operation> {
    let fails_here = |entry: &&ValidatingWebhook| {
        let namespaces = entry.namespace_selector.as_ref().and_then(|wire| Selector::try_from(wire).ok());
        entry.failure_policy.as_deref() != Some("Ignore")
            && namespaces.is_none_or(|namespaces| namespaces.matches(labels))
    };
    let entries = configuration.webhooks.iter().flatten().filter(fails_here);
    let rules: Vec<_> = entries.flat_map(|entry| entry.rules.iter().flatten()).collect();
    Operation::ALL
        .into_iter()
        .filter(|operation| rules.iter().any(|rule| matches(rule, *operation)))
        .collect()
}

/// What the entries should say. A budget without a status has yet to be entered in them.
pub fn by_settings(namespace: &Namespace) -> BTreeSet<Operation> {
    let settings = namespace.budgets().filter(|budget| budget.stored.is_some()).map(|b| &b.settings);
    Route::of(settings).unwrap_or_default().closed
}

fn matches(rule: &RuleWithOperations, operation: Operation) -> bool {
    let (verb, resource) = match operation {
        Operation::Delete => ("DELETE", "pods"),
        Operation::Evict => ("CREATE", "pods/eviction"),
        Operation::Update => ("UPDATE", "pods"),
        Operation::Resize => ("UPDATE", "pods/resize"),
    };
    let has = |names: &Option<Vec<String>>, wanted: &str| names.iter().flatten().any(|name| name == wanted);
    has(&rule.operations, verb) && has(&rule.resources, resource)
}

/// Why a request of this kind fails.
pub fn failure(operation: Operation, namespace: &str) -> String {
    let requests = match operation {
        Operation::Delete => "pod deletes",
        Operation::Evict => "evictions",
        Operation::Update => "pod restarts",
        Operation::Resize => "pod resizes",
    };
    format!("{DOWN}, so {requests} fail in namespace {namespace}")
}
