//! RBAC as single rights, so that what is shipped can be compared with what the code asks for.

use std::collections::BTreeSet;

use clap::Parser;
use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};
use serde_json::{Value, from_value};

use super::{owners, policies, remedies, render::Objects};
use crate::{
    budgets::api::BUDGETS,
    cli::{Cli, Command},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub namespace: Option<String>,
    pub group: String,
    pub resource: String,
    pub name: Option<String>,
    pub verb: String,
}

/// What `levee` with these arguments needs in `namespace`.
pub fn needed(args: &[String], namespace: &str) -> BTreeSet<Grant> {
    let cli = Cli::try_parse_from(["levee".to_owned()].iter().chain(args)).unwrap();
    let Command::Run(run) = cli.command else { panic!("not `levee run`: {args:?}") };
    let mut grants = BTreeSet::new();
    for permission in run.permissions(namespace) {
        let resource = Vec::from_iter([permission.kind.plural].into_iter().chain(permission.subresource));
        grants.extend(permission.verbs.iter().map(|verb| Grant {
            namespace: permission.namespace.clone(),
            group: permission.kind.group.into(),
            resource: resource.join("/"),
            name: permission.name.clone(),
            verb: (*verb).into(),
        }));
        if permission.kind == BUDGETS {
            grants.extend(owners::grants());
            grants.extend(policies::grants());
        }
    }
    grants
}

/// Whether Kubernetes adds this role's rules to `view` or `edit`.
pub fn is_for_users(role: &Value) -> bool {
    let label = |name| &role["metadata"]["labels"][format!("rbac.authorization.k8s.io/aggregate-to-{name}")];
    ["view", "edit"].into_iter().any(|name| label(name) == "true")
}

/// What `objects` grant to levee. Each role that is not for users must be bound, and to the Deployment's
/// account alone.
pub fn shipped(objects: &Objects) -> BTreeSet<Grant> {
    let deployment = objects.deployment();
    let account = Subject {
        kind: "ServiceAccount".into(),
        name: from_value(deployment["spec"]["template"]["spec"]["serviceAccountName"].clone()).unwrap(),
        namespace: from_value(deployment["metadata"]["namespace"].clone()).unwrap(),
        api_group: None,
    };
    let mut roles: Vec<_> = objects.of_kind("Role").chain(objects.of_kind("ClusterRole")).collect();
    roles.retain(|role| !is_for_users(role));
    let mut grants = BTreeSet::new();
    for binding in objects.of_kind("RoleBinding").chain(objects.of_kind("ClusterRoleBinding")) {
        assert_eq!(binding["subjects"], serde_json::json!([account]));
        let (target, namespace) = (&binding["roleRef"], &binding["metadata"]["namespace"]);
        let bound = roles.iter().position(|role| {
            role["kind"] == target["kind"]
                && role["metadata"]["name"] == target["name"]
                && role["metadata"]["namespace"] == *namespace
        });
        let role = roles.remove(bound.unwrap_or_else(|| panic!("{target} is not shipped")));
        for rule in from_value::<Option<Vec<PolicyRule>>>(role["rules"].clone()).unwrap().unwrap_or_default()
        {
            grants.extend(expand(rule, namespace.as_str()));
        }
    }
    assert!(roles.is_empty(), "not bound: {roles:?}");
    grants
}

fn expand(rule: PolicyRule, namespace: Option<&str>) -> Vec<Grant> {
    let names = rule.resource_names.map_or(vec![None], |names| names.into_iter().map(Some).collect());
    let mut grants = Vec::new();
    for group in &rule.api_groups.unwrap() {
        for resource in rule.resources.iter().flatten() {
            for name in &names {
                grants.extend(rule.verbs.iter().map(|verb| Grant {
                    namespace: namespace.map(Into::into),
                    group: group.clone(),
                    resource: resource.clone(),
                    name: name.clone(),
                    verb: verb.clone(),
                }));
            }
        }
    }
    grants
}

/// Asserts that `objects` grant what their Deployment's arguments need, the remedies if budgets are on, and
/// nothing else.
pub fn assert_exact(objects: &Objects) {
    let (args, namespace) = (objects.args(), &objects.deployment()["metadata"]["namespace"]);
    let (mut needed, shipped) = (needed(&args, namespace.as_str().unwrap()), shipped(objects));
    if needed.iter().any(|grant| grant.resource == BUDGETS.plural) {
        needed.extend(remedies::grants());
    }
    let (missing, spare) = (&needed - &shipped, &shipped - &needed);
    assert!(missing.is_empty() && spare.is_empty(), "{args:?}\nmissing: {missing:#?}\nspare: {spare:#?}");
}
