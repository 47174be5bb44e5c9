//! The rights with which budgets end a wait. levee starts and judges without them.

use std::collections::BTreeSet;

use serde_json::{Value, from_value};

use super::{
    grants::{Grant, shipped},
    render::{helm, uninstall_hooks},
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

#[test]
fn the_uninstall_hook_comes_with_the_rights_and_runs_where_and_what_levee_does() {
    for off in ["remedies=false", "controllers.budgets=false"] {
        assert_eq!(uninstall_hooks(&[off]).names(), [""; 0], "{off}");
    }
    let values = ["image.digest=sha256:00,imagePullSecrets[0].name=pull,tolerations[0].operator=Exists"];
    let (hooks, release) = (uninstall_hooks(&values), helm("dam", "ops", &values));
    let job = hooks.of_kind("Job").next().unwrap();
    let [hook, levee] = [job, release.deployment()].map(|owner| &owner["spec"]["template"]["spec"]);
    for field in [
        "/containers/0/image",
        "/containers/0/securityContext",
        "/securityContext",
        "/imagePullSecrets",
        "/nodeSelector",
        "/tolerations",
    ] {
        assert_eq!(hook.pointer(field).unwrap(), levee.pointer(field).unwrap(), "{field}");
    }
    // The release's class is gone by then, and Helm waits for five minutes.
    assert!(hook["priorityClassName"].is_null());
    assert!(job["spec"]["activeDeadlineSeconds"].as_u64().unwrap() < 300);
}
