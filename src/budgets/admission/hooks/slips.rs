//! The entry for the requests that could remove an application. It fails open.

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;

use super::{conditions, namespaces};
use crate::{
    budgets::{
        admission::{Exemptions, SLIP_PATH},
        index::kinds::DEPLOYMENTS,
    },
    runtime::discovery::{Kind, PODS},
    webhook::hook::{Hook, rule},
};

/// Unless some policy `keeps` workloads, levee hears only of the delete of an object that has a mark of its own.
pub fn hook(keeps: bool, exemptions: &Exemptions) -> Hook {
    let in_group = |group, versions| Kind { group, versions, ..PODS };
    let in_any_scope = |rule| RuleWithOperations { scope: Some("*".into()), ..rule };
    // An update can lift the protection, or scale to zero.
    let operations: &[&str] = if keeps { &["DELETE", "UPDATE"] } else { &["DELETE"] };
    let mut rules = vec![
        rule(DEPLOYMENTS, operations, &["deployments", "statefulsets"]),
        rule(DEPLOYMENTS, &["DELETE"], &["replicasets"]),
        in_any_scope(rule(PODS, operations, &["services", "persistentvolumeclaims", "namespaces"])),
        in_any_scope(rule(
            in_group("apiextensions.k8s.io", &["v1"]),
            operations,
            &["customresourcedefinitions"],
        )),
        rule(in_group("networking.k8s.io", &["v1"]), &["DELETE"], &["ingresses"]),
        rule(
            in_group("apps.kruise.io", &["*"]),
            &["DELETE"],
            &["clonesets", "statefulsets", "uniteddeployments"],
        ),
    ];
    if keeps {
        rules.push(rule(DEPLOYMENTS, &["UPDATE"], &["deployments/scale", "statefulsets/scale"]));
    }
    Hook {
        name: "keep.levee.dev",
        path: SLIP_PATH,
        rules,
        fail_closed: false,
        side_effects: true,
        timeout_seconds: 5,
        namespaces: namespaces(None, exemptions.namespaces.iter().cloned().collect()),
        conditions: conditions::may_slip(keeps, exemptions),
    }
}
