//! The rights with which budgets end a wait. levee starts and judges without them.

use std::collections::BTreeSet;

use serde_json::{Value, from_value};

use super::{
    grants::{Grant, shipped},
    render::helm,
};

/// Group, resource and verb. The admission policy in `confine-remedies.yaml` must limit each.
const WRITES: [(&str, &str, &str); 4] = [
    ("", "pods", "patch"),
    ("", "pods/status", "patch"),
    ("apps", "replicasets/scale", "patch"),
    ("", "pods/eviction", "create"),
];
/// What may stand in the way of a surge, besides Services.
const READS: [(&str, &str, &str); 2] =
    [("networking.k8s.io", "networkpolicies", "list"), ("", "persistentvolumeclaims", "get")];

pub fn grants() -> BTreeSet<Grant> {
    let grant = |(group, resource, verb): (&str, &str, &str)| Grant {
        group: group.into(),
        resource: resource.into(),
        verb: verb.into(),
        ..Grant::default()
    };
    WRITES.into_iter().chain(READS).map(grant).collect()
}

#[test]
fn one_value_removes_the_rights_and_their_policy_and_nothing_else() {
    let (with, without) = (helm("dam", "ops", &[]), helm("dam", "ops", &["remedies=false"]));
    assert_eq!(&shipped(&with) - &shipped(&without), grants());
    let removed = &BTreeSet::from_iter(with.names()) - &BTreeSet::from_iter(without.names());
    let kinds = [
        "ClusterRole",
        "ClusterRoleBinding",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
    ];
    assert_eq!(removed, kinds.map(|kind| format!("{kind}//dam-remedies")).into());
}

#[test]
fn the_policy_follows_the_releases_account_and_matches_each_right() {
    let objects = helm("dam", "ops", &[]);
    let spec = |kind| {
        &objects.of_kind(kind).find(|object| object["metadata"]["name"] == "dam-remedies").unwrap()["spec"]
    };
    assert_eq!(spec("ValidatingAdmissionPolicyBinding")["policyName"], "dam-remedies");
    let policy = spec("ValidatingAdmissionPolicy");
    let caller = "request.userInfo.username == 'system:serviceaccount:ops:dam'";
    assert_eq!(policy["matchConditions"][0]["expression"], caller);

    let rules: Vec<Value> = from_value(policy["matchConstraints"]["resourceRules"].clone()).unwrap();
    for (group, resource, _) in WRITES {
        let matches = |rule: &Value| rule["apiGroups"][0] == group && rule["resources"][0] == resource;
        assert!(rules.iter().any(matches), "{resource}");
    }
}
