//! The budgets of a binding policy.

use super::{overrides::annotated, *};
use crate::budgets::index::kinds::JOBS;

#[test]
fn the_floor_stays_beside_whatever_a_tenant_writes_even_under_its_name() {
    let mut cluster = Cluster::new(json!({"binding": true}));
    cluster.deployment("web", 4);
    cluster.settle();
    let name = cluster.name_of("web-deployment");
    cluster.delete(&name);
    cluster.write(&name, annotated(json!({"levee.dev/mode": "audit"})));
    cluster.pdb("web", json!({"spec": {"maxUnavailable": "100%"}}));
    cluster.write("web", json!({}));
    assert_eq!(cluster.settle(), ["web", "web-deployment", "web-deployment"]);
    cluster.delete("web");
    cluster.delete(&name);
    assert_eq!(cluster.settle(), ["web-deployment", "web-pdb"]);
    assert_eq!(cluster.budget("web-deployment")["metadata"]["labels"]["levee.dev/binding"], "floor");
    assert_eq!(cluster.counts("default"), [1, 0, 0, 0]);
}

#[test]
fn annotations_only_add_and_stand_beside_the_floor() {
    let mut cluster =
        Cluster::new(json!({"binding": true, "template": annotated(json!({"levee.dev/deadline": "1h"}))}));
    let adds = json!({"levee.dev/max-unavailable": "1", "levee.dev/surge": "true", "levee.dev/window": "1:00-3:00 UTC"});
    cluster.workload(DEPLOYMENTS, "adds", 8, annotated(adds));
    let sheds = json!({"levee.dev/max-unavailable": "3", "levee.dev/mode": "audit", "levee.dev/deadline": "none", "levee.dev/when-down": "Admit"});
    cluster.workload(DEPLOYMENTS, "sheds", 8, annotated(sheds));
    assert_eq!(cluster.settle(), ["adds-deployment", "adds-team", "sheds-deployment"]);
    let shown = |stem: &str| {
        let (spec, annotations) =
            (&cluster.budget(stem)["spec"], &cluster.budget(stem)["metadata"]["annotations"]);
        let [surge, window, deadline] =
            ["surge", "window", "deadline"].map(|key| &annotations[format!("levee.dev/{key}")]);
        json!([spec["maxUnavailable"], surge, window, deadline])
    };
    assert_eq!(shown("adds-deployment"), json!(["25%", "true", null, "1h"]));
    assert_eq!(shown("adds-team"), json!([1, "true", "1:00-3:00 UTC", null]));
    assert_eq!(shown("sheds-deployment"), json!(["25%", null, null, "1h"]));
    assert!(cluster.complaints().len() == 3 && cluster.complaints().iter().all(|it| it.starts_with("sheds")));
}

#[test]
fn a_written_budget_over_pods_without_a_floor_has_a_ceiling_for_as_long_as_it_exists() {
    let mut cluster = Cluster::new(json!({"binding": true}));
    cluster.workload(JOBS, "batch", 1, json!({}));
    cluster.write("batch", json!({"spec": {"maxUnavailable": 0}}));
    assert_eq!(cluster.settle(), ["batch", "batch-ceiling"]);
    cluster.namespace.set_workload(&OwnerName::of(JOBS, "batch"), None);
    cluster.delete("batch");
    assert_eq!(cluster.settle(), [""; 0]);
}

#[test]
fn a_binding_policy_wins_but_in_audit_mode_binds_nothing_and_outranks_none_that_enforces() {
    let mode = |mode: &str| json!({"template": annotated(json!({"levee.dev/mode": mode}))});
    for (binding, narrow, winner) in
        [("enforce", "enforce", "default"), ("audit", "audit", "default"), ("audit", "enforce", "narrow")]
    {
        let mut cluster = Cluster::new(merged(mode(binding), &json!({"binding": true})));
        cluster.policies.push(policy(
            "narrow",
            merged(mode(narrow), &json!({"podSelector": {"matchLabels": {"app": "web"}}})),
        ));
        cluster.deployment("web", 4);
        cluster.settle();
        assert_eq!(cluster.budget("web-deployment")["metadata"]["labels"]["levee.dev/policy"], winner);
        cluster.write("web", json!({}));
        assert_eq!(cluster.settle().len(), if binding == "enforce" { 2 } else { 1 });
    }
}
