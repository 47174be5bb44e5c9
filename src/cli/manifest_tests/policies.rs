//! The rights that BudgetPolicies need, and the chart's policy. levee starts and judges without them.

use std::fs;

use serde_json::{Value, json};

use super::{
    grants::Grant,
    render::{checkout, helm},
};
use crate::{
    budgets::api::{BUDGETS, policy::POLICIES},
    runtime::discovery::{ACCESS_REVIEWS, CLAIMS, SERVICES},
};

pub fn grants() -> impl Iterator<Item = Grant> {
    let rights: [(_, _, &[&str]); 6] = [
        (SERVICES, "", &["list"]),
        (CLAIMS, "", &["list"]),
        (ACCESS_REVIEWS, "", &["create"]),
        (POLICIES, "", &["list", "watch"]),
        (POLICIES, "/status", &["patch"]),
        (BUDGETS, "", &["create", "update", "delete"]),
    ];
    rights.into_iter().flat_map(|(kind, subresource, verbs)| {
        verbs.iter().map(move |verb| Grant {
            group: kind.group.into(),
            resource: format!("{}{subresource}", kind.plural),
            verb: (*verb).into(),
            ..Grant::default()
        })
    })
}

#[test]
fn the_charts_policy_is_the_example_and_takes_its_values() {
    let policy = |values| helm("dam", "ops", &[values]).of_kind("BudgetPolicy").next().cloned();
    let example = fs::read_to_string(checkout("manifests/examples/policy.yaml")).unwrap();
    let example: Value = serde_saphyr::from_str(&example).unwrap();
    assert_eq!(policy("policy.mode=enforce"), None);
    assert_eq!(policy("policy.enabled=true,policy.keepAfter=24h,crds=false"), Some(example));

    let limited = policy("policy.enabled=true,policy.maxUnavailable=2").unwrap();
    assert_eq!(limited["spec"]["template"]["spec"]["maxUnavailable"], 2);

    let binding = policy("policy.enabled=true,policy.binding=true").unwrap();
    assert_eq!(binding["spec"]["binding"], true);

    let changed =
        policy("policy.enabled=true,policy.settings.surge=false,policy.settings.deadline=30m").unwrap();
    let expected =
        json!({"levee.dev/mode": "audit", "levee.dev/surge": "false", "levee.dev/deadline": "30m"});
    assert_eq!(changed["spec"]["template"]["metadata"]["annotations"], expected);
}
