//! Which operations the API server fails while levee does not answer.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::{
    RuleWithOperations, ValidatingWebhook, ValidatingWebhookConfiguration,
};

use super::{Fix, ShellCommand};
use crate::{
    budgets::{
        admission::TRACES,
        api::{
            Operation,
            route::{KUBE_SYSTEM, Route},
        },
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

/// The stored entries that judge pods, each with the namespaces that it selects.
pub struct Entries<'a>(Vec<(&'a ValidatingWebhook, Selector)>);

impl<'a> Entries<'a> {
    pub fn of(configuration: &'a ValidatingWebhookConfiguration) -> Self {
        let mut entries = Vec::new();
        for entry in configuration.webhooks.iter().flatten().filter(|entry| entry.name != TRACES) {
            let namespaces = entry.namespace_selector.as_ref().and_then(|wire| Selector::try_from(wire).ok());
            entries.push((entry, namespaces.unwrap_or_default()));
        }
        Self(entries)
    }
}

/// What the stored entries say of the namespace that has these labels.
pub fn by_entries(entries: &Entries<'_>, labels: &impl Labels) -> Route {
    let mut route = Route::default();
    for (entry, _) in entries.0.iter().filter(|(_, namespaces)| namespaces.matches(labels)) {
        for operation in Operation::ALL {
            if !entry.rules.iter().flatten().any(|rule| matches(rule, operation)) {
                continue;
            }
            route.guarded.insert(operation);
            if entry.failure_policy.as_deref() != Some("Ignore") {
                route.closed.insert(operation);
            }
        }
    }
    route
}

/// What the entries should say. A budget without a status has yet to be entered in them.
pub fn by_settings(namespace: &Namespace) -> BTreeSet<Operation> {
    if namespace.name == KUBE_SYSTEM {
        return BTreeSet::new();
    }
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
