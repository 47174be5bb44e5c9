//! Which budgets exist once a namespace is at rest.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::budgets::api::generated;
use crate::{
    budgets::{
        index::{
            kinds::{DAEMON_SETS, JOBS, REPLICA_SETS, STATEFUL_SETS},
            workload::Failure,
        },
        policies::Problem,
    },
    runtime::text::dns_label,
};

#[test]
fn only_scalable_workloads_get_the_template() {
    let mut cluster = Cluster::new(json!({}));
    cluster.deployment("web", 3);
    cluster.workload(REPLICA_SETS, "web-1", 3, owned_by("apps/v1", "Deployment", "web"));
    cluster.deployment("idle", 0);
    cluster.workload(STATEFUL_SETS, "db", 3, json!({}));
    cluster.workload(REPLICA_SETS, "lone", 2, json!({}));
    cluster.custom("shards", scaled(2));
    cluster.custom("pipeline", Workload::default());
    cluster.workload(DAEMON_SETS, "agent", 3, json!({}));
    cluster.workload(JOBS, "batch", 1, json!({}));
    cluster.workload(JOBS, "suspended", 1, json!({"spec": {"suspend": true}}));
    cluster.pods("bare", 2, &json!({}));
    let made = ["db-statefulset", "idle-deployment", "lone-replicaset", "shards-shard", "web-deployment"];
    assert_eq!(cluster.settle(), made);
    assert_eq!(cluster.counts("default"), [5, 0, 5, 0]);

    let budget = cluster.budget("web-deployment");
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    assert_eq!(budget["spec"], json!({"targetRef": target, "maxUnavailable": "25%"}));
    assert_eq!(budget["metadata"]["labels"], json!({"levee.dev/policy": "default"}));
    let settings = json!({"levee.dev/rollouts": "careful", "levee.dev/forced-drains": "admit", "levee.dev/when-down": "admit"});
    assert_eq!(budget["metadata"]["annotations"], settings);
}

#[test]
fn any_written_budget_overrides_the_template_and_a_pdb() {
    let mut cluster = Cluster::new(json!({}));
    ["audited", "partial", "targeted"].into_iter().for_each(|name| cluster.deployment(name, 3));
    cluster.pdb("audited", json!({}));
    cluster.write("audited", json!({"metadata": {"annotations": {"levee.dev/mode": "audit"}}}));
    cluster.write("partial", json!({"spec": {"protectOperations": ["RESIZE"]}}));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "targeted"});
    cluster.write("targeted", json!({"spec": {"selector": null, "targetRef": target}}));
    assert_eq!(cluster.settle(), ["audited", "partial", "targeted"]);
    assert_eq!(cluster.counts("default"), [0, 3, 0, 0]);
}

#[test]
fn a_pdb_gives_its_selector_and_its_limit_and_holds_unready_pods_by_itself() {
    let mut cluster = Cluster::new(json!({}));
    cluster.workload(DAEMON_SETS, "agent", 3, json!({}));
    cluster.pdb("agent", json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}));
    cluster.pods("bare", 3, &json!({}));
    cluster.pdb("bare", json!({"spec": {"maxUnavailable": null, "minAvailable": "050%"}}));
    cluster.pdb("nothing", json!({}));
    assert_eq!(cluster.settle(), ["agent-pdb", "bare-pdb"]);
    let selector = json!({"matchLabels": {"app": "bare"}});
    assert_eq!(cluster.budget("bare-pdb")["spec"], json!({"selector": selector, "minAvailable": "50%"}));
    let unready = |stem| &cluster.budget(stem)["metadata"]["annotations"]["levee.dev/unready-pods"];
    assert_eq!([unready("agent-pdb"), unready("bare-pdb")], [&json!("always"), &Value::Null]);

    cluster.pdb("nothing", json!({"spec": {"selector": {"matchLabels": null}}}));
    assert_eq!(cluster.settle(), ["agent-pdb", "bare-pdb", "nothing-pdb"]);
    assert_eq!(cluster.budget("nothing-pdb")["status"]["totalReplicas"], 3);
}

#[test]
fn operators_and_shut_pdbs_are_guarded_against_evictions_only() {
    let mut cluster = Cluster::new(json!({}));
    let operator = owned_by("example.com/v1", "Database", "main");
    cluster.workload(STATEFUL_SETS, "a", 3, operator.clone());
    cluster.workload(STATEFUL_SETS, "b", 3, operator.clone());
    cluster.pdb("b", json!({}));
    ["c", "d", "e", "open"].into_iter().for_each(|name| cluster.deployment(name, 3));
    cluster.pdb("c", operator);
    cluster.pdb("d", json!({"spec": {"maxUnavailable": 0}}));
    cluster.pdb("e", json!({"spec": {"maxUnavailable": null, "minAvailable": 3}}));
    cluster.custom("f", Workload::default());
    cluster.pdb("f", json!({}));
    cluster.pdb("open", owned_by("apps/v1", "Deployment", "open"));
    for stem in cluster.settle() {
        let expected = if stem == "open-pdb" { Value::Null } else { json!(["EVICT"]) };
        assert_eq!(cluster.budget(&stem)["spec"]["protectOperations"], expected, "{stem}");
    }
    assert_eq!(cluster.budgets.len(), 7);

    cluster.policies =
        vec![policy("default", json!({"template": {"spec": {"protectOperations": ["DELETE"]}}}))];
    assert_eq!(cluster.settle(), ["open-pdb"]);
}

#[test]
fn spending_a_pdbs_room_does_not_make_it_look_shut() {
    let mut cluster = Cluster::new(json!({}));
    cluster.pods("bare", 3, &json!({}));
    cluster.pdb("bare", json!({"spec": {"maxUnavailable": null, "minAvailable": 2}}));
    cluster.settle();
    for pod in ["bare-0", "bare-1", "bare-2"] {
        cluster.namespace.set_pod(pod, None);
        assert_eq!(cluster.settle(), ["bare-pdb"]);
        assert_eq!(cluster.budget("bare-pdb")["metadata"]["generation"], 1);
    }
    *cluster.namespace.pdbs_mut() = Default::default();
    assert_eq!(cluster.settle(), [""; 0]);
}

#[test]
fn a_single_replica_can_go_unless_the_template_never_allows_anything() {
    for (template, replicas, allowed) in [
        (json!({}), 1, 1),
        (min_available(1), 1, 1),
        (min_available("50%"), 1, 1),
        (min_available(2), 2, 0),
        (min_available("100%"), 1, 0),
        (json!({"template": {"spec": {"maxUnavailable": 0}}}), 1, 0),
    ] {
        let mut cluster = Cluster::new(template.clone());
        cluster.workload(STATEFUL_SETS, "db", replicas, json!({}));
        cluster.pods("db", replicas, &owned_by("apps/v1", "StatefulSet", "db"));
        cluster.settle();
        assert_eq!(cluster.budget("db-statefulset")["status"]["unavailableAllowed"], allowed, "{template}");
    }
}

#[test]
fn the_narrower_policy_wins_and_then_the_first_by_name() {
    let mut cluster = Cluster::new(json!({}));
    ["web", "db"].into_iter().for_each(|name| cluster.deployment(name, 3));
    let owners = |cluster: &mut Cluster, name: &str, changes: Value| {
        cluster.policies.push(policy(name, changes));
        let stems = cluster.settle();
        let label = |stem: &String| cluster.budget(stem)["metadata"]["labels"]["levee.dev/policy"].clone();
        stems.iter().map(label).collect::<Vec<_>>()
    };
    let team = |team| json!({"namespaceSelector": {"matchLabels": {"team": team}}});
    assert_eq!(owners(&mut cluster, "later", json!({})), ["default", "default"]);
    assert_eq!(owners(&mut cluster, "another-team", team("bank")), ["default", "default"]);
    assert_eq!(owners(&mut cluster, "team", team("shop")), ["team", "team"]);
    assert_eq!(
        owners(&mut cluster, "web", json!({"podSelector": {"matchLabels": {"app": "web"}}})),
        ["team", "web"]
    );
    assert_eq!([cluster.counts("default"), cluster.counts("team")], [[0, 0, 0, 2], [1, 0, 0, 1]]);
    assert_eq!(cluster.plan().tallies["later"].winners, ["team", "web"].map(String::from).into());
}

#[test]
fn a_labels_value_has_one_budget_which_outlasts_its_pods() {
    let mut cluster = Cluster::new(json!({"groupByLabel": " ring "}));
    let ring = |value| json!({"metadata": {"labels": {"ring": value}}});
    for (name, value) in [("one", "A"), ("two", "A"), ("three", "a")] {
        cluster.workload(STATEFUL_SETS, name, 2, json!({"spec": {"template": ring(value)}}));
    }
    cluster.deployment("plain", 2);
    cluster.workload(STATEFUL_SETS, "late", 2, json!({}));
    cluster.pods("late", 2, &merged(owned_by("apps/v1", "StatefulSet", "late"), &ring("b")));
    assert_eq!(cluster.settle(), ["ring-a-group", "ring-a-group", "ring-b-group"]);
    assert_eq!(cluster.counts("default"), [4, 0, 1, 0]);
    let totals = cluster.budgets.values().map(|budget| budget["status"]["totalReplicas"].as_i64().unwrap());
    assert_eq!(totals.sum::<i64>(), 8);

    ["late-0", "late-1"].into_iter().for_each(|pod| _ = cluster.namespace.set_pod(pod, None));
    assert_eq!(cluster.settle().len(), 3);
    cluster.workload(STATEFUL_SETS, "late", 0, json!({}));
    assert_eq!(cluster.settle(), ["ring-a-group", "ring-a-group"]);
}

#[test]
fn an_unreadable_owner_neither_gains_a_budget_nor_loses_one() {
    let unreadable = || Workload { size: Size::Unreadable(Failure::NotServed), ..Workload::default() };
    let mut cluster = Cluster::new(json!({}));
    cluster.custom("known", scaled(2));
    assert_eq!(cluster.settle(), ["known-shard"]);
    cluster.custom("known", unreadable());
    cluster.custom("new", unreadable());
    cluster.pdb("new", json!({}));
    assert_eq!(cluster.settle(), ["known-shard"]);
    let problem = cluster.plan().tallies["default"].problem.clone();
    assert!(matches!(problem, Some((Problem::Unreadable(cause), _)) if cause.starts_with("Shard known: ")));
}

#[test]
fn a_custom_workloads_budget_never_holds_pods_that_are_not_its_own() {
    let hidden = || Workload { hidden: Some(Failure::Forbidden("shards.example.com".into())), ..scaled(2) };
    let mut cluster = Cluster::new(json!({}));
    let selector = (&BTreeMap::from([("app".to_owned(), "a".to_owned())])).into();
    cluster.custom("a", Workload { selector, ..hidden() });
    cluster.custom("b", hidden());
    assert_eq!(cluster.settle(), ["a-shard"]);
    assert_eq!(cluster.budget("a-shard")["spec"]["selector"], json!({"matchLabels": {"app": "a"}}));
    assert_eq!(cluster.counts("default"), [1, 0, 1, 0]);
}

#[test]
fn owners_that_nothing_has_read_are_asked_for() {
    let mut cluster = Cluster::new(json!({}));
    cluster.pods("direct", 1, &owned_by("example.com/v1", "Shard", "direct"));
    cluster.workload(REPLICA_SETS, "set", 1, owned_by("argoproj.io/v1alpha1", "Rollout", "above-a-set"));
    cluster.workload(STATEFUL_SETS, "db", 1, owned_by("example.com/v1", "Database", "operator"));
    let unread = cluster.snapshot().unwrap().unread_owners();
    assert_eq!(Vec::from_iter(unread.iter().map(|owner| &*owner.name.name)), ["above-a-set", "direct"]);

    cluster.custom("direct", scaled(2));
    let unread = cluster.snapshot().unwrap().unread_owners();
    assert_eq!(Vec::from_iter(unread.iter().map(|owner| &*owner.name.name)), ["above-a-set", "operator"]);
}

#[test]
fn each_fault_of_a_policy_names_its_field() {
    let template = |template| json!({"template": template});
    for (changes, words) in [
        (json!({"podSelector": {"matchLabels": {"a b": "c"}}}), "spec.podSelector: \"a b\""),
        (json!({"namespaceSelector": {"matchLabels": {"a": "b c"}}}), "spec.namespaceSelector: \"b c\""),
        (json!({"groupByLabel": "a b"}), "spec.groupByLabel: "),
        (json!({"groupByLabel": 7}), "spec.groupByLabel: invalid type"),
        (json!({"template": null}), "spec: missing field `template`"),
        (template(json!({"spec": {"selector": {}}})), "spec.template.spec.selector: not allowed"),
        (template(json!({"spec": {"maxUnavailable": "x"}})), "spec.template: spec.maxUnavailable: "),
        (template(json!({"metadata": {"annotations": {"a": "b"}}})), "spec.template: annotation a: "),
        (
            template(json!({"metadata": {"annotations": {"levee.dev/mode": "x"}}})),
            "annotation levee.dev/mode: ",
        ),
    ] {
        let fault = policy("default", changes).rules.unwrap_err();
        assert!(fault.contains(words), "{fault}");
    }
    assert!(policy(&"x".repeat(64), json!({})).rules.unwrap_err().starts_with("metadata.name"));
}

#[test]
fn names_never_change() {
    assert_eq!(generated::name("web", "Deployment", "apps"), "web-deployment-8f137f7a6fe1");
    let mut cluster = Cluster::new(json!({}));
    cluster.deployment("web", 3);
    let term = json!({"key": "tier", "operator": "NotIn", "values": ["a", "b"]});
    cluster.pdb("web", json!({"spec": {"selector": {"matchExpressions": [term]}}}));
    cluster.settle();
    assert_eq!(cluster.name_of("web-pdb"), "web-pdb-39cb635e8b28");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn names_are_valid_and_distinct(prefix in "[a-z0-9][a-zA-Z0-9._-]{0,250}", ends in prop::collection::btree_set("[a-zA-Z0-9.]{2}", 8)) {
        let subjects = || ends.iter().map(|end| format!("{prefix}{end}"));
        let both = subjects().flat_map(|name| ["Deployment", "AVeryLongCustomKind"].map(|kind| generated::name(&name, kind, "")));
        let all = BTreeSet::from_iter(both);
        prop_assert_eq!(all.len(), 16);
        prop_assert!(all.iter().all(|name| dns_label(name).is_ok()), "{:?}", all);
    }
}
