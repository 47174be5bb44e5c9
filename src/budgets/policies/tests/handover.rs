//! The way from one set of budgets to the next.

use std::time::Duration;

use super::{
    super::{heirs::Heirs, plan::Handover, status::Problem},
    *,
};
use crate::budgets::{api::settings::Target, index::kinds::STATEFUL_SETS};

const NOTHING: [&str; 0] = [];

/// A StatefulSet of three, under the template's budget.
fn guarded() -> Cluster {
    let mut cluster = Cluster::new(json!({}));
    cluster.workload(STATEFUL_SETS, "db", 3, json!({}));
    cluster.pods("db", 3, &owned_by("apps/v1", "StatefulSet", "db"));
    assert_eq!(cluster.settle(), ["db-statefulset"]);
    cluster
}

#[test]
fn the_old_budget_goes_once_the_new_one_binds_and_has_its_reservations() {
    let mut cluster = guarded();
    cluster.pdb("db", json!({}));
    assert_eq!(cluster.step(), ["create db-pdb"]);
    assert_eq!(cluster.step(), NOTHING);
    let (old, new) = (cluster.name_of("db-statefulset"), cluster.name_of("db-pdb"));
    cluster.count(&new);
    cluster.edit(&old, json!({"status": {"disruptedPods": {"db-0/db-0/0//id=1": "2027-01-15T08:00:00Z"}}}));
    assert_eq!(cluster.step(), NOTHING);
    cluster.count(&new);
    assert_eq!(cluster.budgets[&new]["status"]["unavailableAllowed"], 0);
    assert_eq!(cluster.step(), ["delete db-statefulset"]);
}

#[test]
fn a_deleted_policys_budget_goes_only_once_that_of_the_next_policy_binds() {
    let mut cluster = guarded();
    cluster.policies = vec![policy("next", json!({"groupByLabel": "app"}))];
    assert_eq!(cluster.step(), ["create app-db-group"]);
    cluster.count(&cluster.name_of("app-db-group"));
    assert_eq!(cluster.step(), ["delete db-statefulset"]);
}

#[test]
fn a_written_budget_takes_over_only_once_a_surge_has_ended() {
    let mut cluster = Cluster::new(json!({}));
    cluster.deployment("web", 1);
    assert_eq!(cluster.settle(), ["web-deployment"]);
    cluster.pods("web", 1, &owned_by("apps/v1", "Deployment", "web"));
    cluster.write("web", json!({}));
    assert_eq!(cluster.settle(), ["web", "web-deployment"]);
    cluster.namespace.set_pod("web-0", None);
    assert_eq!(cluster.settle(), ["web"]);
}

#[test]
fn an_edit_is_put_back_and_what_others_added_is_kept() {
    let mut cluster = guarded();
    let name = cluster.name_of("db-statefulset");
    cluster.edit(&name, json!({"metadata": {"labels": {"cost": "1"}, "annotations": {"note": "hello"}}}));
    assert_eq!(cluster.step(), NOTHING);
    let before = cluster.budgets[&name].clone();
    for edit in [
        json!({"spec": {"maxUnavailable": "100%"}}),
        json!({"spec": {"targetRef": {"name": "other"}}}),
        json!({"metadata": {"annotations": {"levee.dev/mode": "audit"}}}),
        json!({"metadata": {"annotations": {"kruise.io/pub-protect-operations": "resize"}}}),
        json!({"metadata": {"labels": {"levee.dev/policy": null}}}),
        json!({"metadata": {"ownerReferences": null}}),
    ] {
        cluster.edit(&name, edit.clone());
        assert_eq!(cluster.step(), ["replace db-statefulset"], "{edit}");
        for part in ["/spec", "/metadata/labels", "/metadata/annotations", "/metadata/ownerReferences"] {
            assert_eq!(cluster.budgets[&name].pointer(part), before.pointer(part), "{edit}");
        }
    }
}

#[test]
fn a_copy_or_an_orphan_is_a_written_budget() {
    let mut cluster = guarded();
    let mut copy = cluster.budget("db-statefulset").clone();
    copy["metadata"]["name"] = "mine".into();
    cluster.store(copy);
    assert_eq!(cluster.settle(), ["mine"]);
    cluster.policies.clear();
    assert_eq!(cluster.settle(), ["mine"]);

    let mut cluster = guarded();
    cluster.policies[0].deleting = true;
    cluster.edit(&cluster.name_of("db-statefulset"), json!({"metadata": {"ownerReferences": null}}));
    assert_eq!(cluster.step(), NOTHING);
    cluster.policies = vec![policy("other", json!({}))];
    assert_eq!(cluster.step(), NOTHING);
    assert_eq!(cluster.counts("other"), [0, 1, 0, 0]);
}

#[test]
fn an_invalid_policy_keeps_its_budgets_and_a_deleted_one_does_not() {
    let mut cluster = guarded();
    cluster.policies = vec![policy("default", json!({"groupByLabel": "a b"})), policy("other", json!({}))];
    assert_eq!(cluster.step(), NOTHING);
    assert_eq!(cluster.counts("other"), [0, 0, 0, 1]);
    cluster.policies.clear();
    assert_eq!(cluster.plan().presumed_deleted, ["default".to_owned()].into());
    assert_eq!(cluster.step(), ["delete db-statefulset"]);
}

#[test]
fn an_edit_that_would_forget_missing_pods_waits_for_them() {
    let mut cluster = Cluster::new(json!({}));
    // Nothing says how many pods this owner should have.
    let sizeless = owned_by("batch/v1", "CronJob", "bare");
    cluster.pods("bare", 4, &sizeless);
    cluster.pdb("bare", json!({}));
    cluster.settle();
    cluster.namespace.set_pod("bare-0", None);
    cluster.pdb("bare", json!({"spec": {"maxUnavailable": "25%"}}));
    cluster.settle();
    assert_eq!(cluster.budget("bare-pdb")["status"]["unavailableAllowed"], 0);
    assert!(matches!(cluster.plan().tallies["default"].problem, Some((Problem::PodsMissing(_), _))));
    cluster.pods("bare", 4, &sizeless);
    cluster.settle();
    assert_eq!(cluster.budget("bare-pdb")["spec"]["maxUnavailable"], "25%");
}

#[test]
fn an_heir_outlasts_the_wait_for_a_written_budgets_deletion() {
    let mut cluster = guarded();
    cluster.deployment("unrelated", 2);
    cluster.write("db", json!({}));
    cluster.settle();
    cluster.delete(&cluster.name_of("unrelated-deployment"));
    let handover = Handover::new(cluster.snapshot().unwrap(), &cluster.policies, "db", None, NOON);
    handover.steps.iter().for_each(|step| cluster.take(step));
    assert_eq!(Vec::from_iter(handover.successors), [cluster.name_of("db-statefulset")]);
    assert_eq!(cluster.settle(), ["db", "db-statefulset", "unrelated-deployment"]);

    let mut heirs = Heirs::default();
    let mut deletes_at = |cluster: &Cluster, seconds| {
        let mut plan = cluster.plan();
        heirs.expire("shop", &mut plan, Duration::from_secs(seconds));
        matches!(plan.steps[..], [Step::Delete(_)])
    };
    assert_eq!([100, 129, 130].map(|seconds| deletes_at(&cluster, seconds)), [false, false, true]);
    // Another attempt, through a replica whose clock is an hour behind.
    let earlier = NOON - Duration::from_secs(3600);
    let again = Handover::new(cluster.snapshot().unwrap(), &cluster.policies, "db", None, earlier);
    for step in &again.steps {
        cluster.take(step);
    }
    assert_eq!([131, 160, 161].map(|seconds| deletes_at(&cluster, seconds)), [false, false, true]);
    cluster.delete("db");
    assert_eq!(cluster.step(), ["replace db-statefulset"]);
    assert_eq!(cluster.step(), NOTHING);
}

/// The workloads among `apps` that a budget with a status covers.
fn bound<'a>(cluster: &Cluster, apps: &[&'a str]) -> Vec<&'a str> {
    let is_bound = |app: &&str| {
        let pod = cluster.namespace.index().pods.get(&format!("{app}-0")).unwrap();
        cluster.namespace.budgets().filter(|budget| budget.stored.is_some()).any(|budget| {
            match budget.settings.target.as_ref().unwrap() {
                Target::Labels(selector) => selector.matches(&pod.labels),
                Target::Workload(target) => *target.name.name == **app,
            }
        })
    };
    apps.iter().copied().filter(is_bound).collect()
}

/// Steps and statuses land one at a time and in any order, as if the leader died after each.
#[test]
fn no_order_of_changes_and_steps_leaves_a_workload_unguarded() {
    const APPS: [&str; 3] = ["a", "b", "c"];
    for seed in 0..100 {
        let (mut random, mut cluster) = (fastrand::Rng::with_seed(seed), Cluster::new(json!({})));
        for app in APPS {
            let ring = json!({"metadata": {"labels": {"ring": (app == "c").to_string()}}});
            cluster.workload(STATEFUL_SETS, app, 3, json!({"spec": {"template": ring}}));
            cluster.pods(app, 3, &merged(owned_by("apps/v1", "StatefulSet", app), &ring));
        }
        cluster.settle();
        for _ in 0..60 {
            let [app, other] = [(); 2].map(|()| random.choice(APPS).unwrap());
            let apps = json!([{"key": "app", "operator": "In", "values": [app, other]}]);
            let selector = json!({"spec": {"selector": {"matchLabels": null, "matchExpressions": apps}}});
            match random.u8(..16) {
                0 => cluster.pdb(random.choice(APPS).unwrap(), selector),
                1 => cluster.namespace.pdbs_mut().remove(app),
                2 if !cluster.budgets.contains_key(app) => cluster.write(app, selector),
                3 if cluster.budgets.contains_key(app) => {
                    let snapshot = cluster.snapshot().unwrap();
                    let Handover { steps, successors } =
                        Handover::new(snapshot, &cluster.policies, app, None, NOON);
                    steps.iter().for_each(|step| cluster.take(step));
                    successors.iter().for_each(|heir| cluster.count(heir));
                    cluster.delete(app);
                }
                4 => {
                    let changes = [json!({}), json!({"groupByLabel": "ring"}), min_available(1)];
                    cluster.policies = vec![policy("default", random.choice(changes).unwrap())];
                }
                5..10 => {
                    cluster.count(&random.choice(Vec::from_iter(cluster.budgets.keys().cloned())).unwrap())
                }
                _ => random.choice(cluster.plan().steps).iter().for_each(|step| cluster.take(step)),
            }
            assert_eq!(bound(&cluster, &APPS), APPS, "seed {seed}");
        }
        cluster.settle();
        assert_eq!(cluster.plan().tallies["default"].problem, None, "seed {seed}");
    }
}
