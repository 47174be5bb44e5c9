use super::*;
use crate::budgets::{
    api::{Owner, RECOUNT},
    checks::caller::Caller,
    index::{
        kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
        owners::Lookup,
        workload::{Failure, Size, Workload},
    },
};

const CUSTOM: &str = "example.com/v1";

fn total(namespace: &mut Namespace, seconds: u64) -> u32 {
    with_count(namespace, view(seconds), |count| count.own.total)
}

fn set_custom(namespace: &mut Namespace, name: &str, size: Size, generation: i64) {
    let workload = Workload { uid: name.into(), size, generation, ..Workload::default() };
    namespace.set_lookup(&Owner::new(CUSTOM, "Store", name, name), Some(Lookup::Found(Box::new(workload))));
}

/// `pods` pods `<owner>0` and so on, changed by `changes`.
fn set_pods(
    namespace: &mut Namespace,
    (api_version, kind, owner): (&str, &str, &str),
    pods: u32,
    changes: Value,
) {
    let changes = merged(owned_by(api_version, kind, owner), &changes);
    (0..pods).for_each(|index| set(namespace, &pod(&format!("{owner}{index}"), 1, changes.clone())));
}

fn store_of(size: Size, pods: u32) -> Namespace {
    let mut namespace = guarded(json!({}));
    set_custom(&mut namespace, "s", size, 1);
    set_pods(&mut namespace, (CUSTOM, "Store", "s"), pods, json!({}));
    total(&mut namespace, 0);
    namespace
}

#[test]
fn a_workload_that_goes_before_its_pods_leaves_no_total_behind() {
    let mut namespace = guarded(json!({}));
    set_workload(&mut namespace, REPLICA_SETS, "rs", 1, json!({}));
    set_pods(&mut namespace, ("apps/v1", "ReplicaSet", "rs"), 1, json!({}));
    assert_eq!(total(&mut namespace, 0), 1);

    namespace.set_workload(&OwnerName::of(REPLICA_SETS, "rs"), None);
    total(&mut namespace, 0);
    namespace.set_pod("rs0", None);
    namespace.set_lookup(&Owner::new("apps/v1", "ReplicaSet", "rs", "rs"), Some(Lookup::Gone));
    assert_eq!(store(&mut namespace, view(0), &json!({}), None).remembered_sizes, Some(Vec::new()));
    assert_eq!(total(&mut namespace, 0), 0);
}

#[test]
fn a_remembered_size_falls_only_a_minute_after_its_owner_has_changed() {
    let mut namespace = store_of(Size::None, 5);
    namespace.set_pod("s4", None);
    assert_eq!([10, 1000].map(|seconds| total(&mut namespace, seconds)), [5, 5]);

    set_custom(&mut namespace, "s", Size::None, 2);
    assert_eq!([1000, 1059, 1060].map(|seconds| total(&mut namespace, seconds)), [5, 5, 4]);
    // The same change explains the next pod, but none once the owner has been whole for ten minutes.
    namespace.set_pod("s3", None);
    assert_eq!([1070, 1130, 1730].map(|seconds| total(&mut namespace, seconds)), [4, 3, 3]);
    namespace.set_pod("s2", None);
    assert_eq!([1740, 3000].map(|seconds| total(&mut namespace, seconds)), [3, 3]);
}

#[test]
fn a_scale_is_believed_through_a_scale_down_and_a_surge_but_not_with_unexplained_pods() {
    assert_eq!(total(&mut store_of(Size::Scale(1), 3), 0), 3);
    assert_eq!(total(&mut store_of(Size::Scale(0), 3), 0), 3);

    let mut shrunk = store_of(Size::Scale(6), 6);
    set_custom(&mut shrunk, "s", Size::Scale(2), 2);
    assert_eq!(total(&mut shrunk, 1), 2);

    let (mut surged, revision) = (
        store_of(Size::Scale(3), 0),
        |hash| json!({"metadata": {"labels": {"controller-revision-hash": hash}}}),
    );
    set_pods(&mut surged, (CUSTOM, "Store", "s"), 4, revision("old"));
    set_pods(&mut surged, (CUSTOM, "Store", "s"), 1, revision("new"));
    assert_eq!(total(&mut surged, 1), 3);
}

#[test]
fn a_custom_workload_whose_last_pod_is_gone_stays_in_the_total() {
    let mut namespace = store_of(Size::Scale(1), 1);
    set_workload(&mut namespace, STATEFUL_SETS, "db", 1, json!({}));
    namespace.set_pod("s0", None);
    assert_eq!(total(&mut namespace, 1), 2);
}

#[test]
fn a_selector_for_one_set_of_a_deployment_is_charged_for_that_set() {
    let mut namespace = guarded(json!({"spec": {"selector": {"matchLabels": {"track": "canary"}}}}));
    set_workload(&mut namespace, DEPLOYMENTS, "d", 5, json!({}));
    for (name, replicas) in [("stable", 4), ("canary", 2)] {
        let labels = json!({"metadata": {"labels": {"track": name}}});
        let set = merged(owned_by("apps/v1", "Deployment", "d"), &json!({"spec": {"template": labels}}));
        set_workload(&mut namespace, REPLICA_SETS, name, replicas, set);
        set_pods(&mut namespace, ("apps/v1", "ReplicaSet", name), replicas, labels);
    }
    namespace.set_pod("canary0", None);
    assert_eq!(total(&mut namespace, 0), 2);
}

#[test]
fn pods_that_are_orphaned_and_adopted_again_are_counted_once() {
    let mut namespace = three();
    assert_eq!(total(&mut namespace, 0), 3);
    set_workload(&mut namespace, STATEFUL_SETS, "db", 3, json!({}));
    ["a", "b", "c"]
        .into_iter()
        .for_each(|name| set(&mut namespace, &pod(name, 5, owned_by("apps/v1", "StatefulSet", "db"))));
    assert_eq!(total(&mut namespace, 0), 3);
}

#[test]
fn the_pods_of_a_workload_at_zero_make_no_room_for_others() {
    let mut namespace = guarded(json!({}));
    for (name, replicas) in [("going", 0), ("staying", 3)] {
        set_workload(&mut namespace, STATEFUL_SETS, name, replicas, json!({}));
        set_pods(&mut namespace, ("apps/v1", "StatefulSet", name), 3, json!({}));
    }
    assert_eq!(with_count(&mut namespace, view(0), |count| count.allowed()), 1);
}

#[test]
fn an_unreadable_owner_holds_only_the_pods_that_could_be_the_targets() {
    let verdicts = |api_version: &str, kind: &str| {
        let target = json!({"apiVersion": api_version, "kind": kind, "name": "target"});
        let mut namespace = guarded(json!({"spec": {"selector": null, "targetRef": target}}));
        let hidden = Workload { uid: "s".into(), hidden: Some(Failure::NotServed), ..Workload::default() };
        namespace.set_lookup(&Owner::new(CUSTOM, "Store", "s", "s"), Some(Lookup::Found(Box::new(hidden))));
        let below = pod("s0", 1, owned_by(CUSTOM, "Store", "s"));
        set(&mut namespace, &below);
        (
            cause(&mut namespace, 0, &eviction(&below)),
            with_count(&mut namespace, view(0), |count| count.problem().is_some()),
        )
    };
    assert_eq!(verdicts(CUSTOM, "Database"), ("owner_unreadable", true));
    assert_eq!(verdicts("apps/v1", "Deployment"), ("admitted", false));
    assert_eq!(verdicts("argoproj.io/v1alpha1", "Rollout"), ("admitted", false));
}

#[test]
fn a_recount_that_was_asked_for_while_levee_was_down_is_made_once() {
    let mut before = three();
    let status = admit(&mut before, 0, &eviction(&pod("c", 3, json!({}))));
    let restart = |changes: &Value, status: Status, pods: &[&str]| {
        let mut namespace = Namespace::new("shop");
        namespace.set_budget(budget(5, changes, Some(status)), at(0));
        pods.iter().for_each(|name| set(&mut namespace, &pod(name, 1, json!({}))));
        store(&mut namespace, view(0), changes, None)
    };
    assert_eq!(restart(&json!({}), status.clone(), &["a", "b"]).total_replicas, 3);
    let asked = json!({"metadata": {"annotations": {RECOUNT: "1"}}});
    let recounted = restart(&asked, status, &["a", "b"]);
    assert_eq!(recounted.total_replicas, 2);
    assert_eq!(restart(&asked, recounted, &["a"]).total_replicas, 2);
}

#[test]
fn a_scale_down_finishes_under_a_selector_for_a_role() {
    let mut namespace =
        guarded(json!({"spec": {"selector": {"matchLabels": {"role": "replica"}}, "maxUnavailable": 0}}));
    let role = |role| json!({"metadata": {"labels": {"role": role}}});
    set_workload(&mut namespace, STATEFUL_SETS, "db", 4, json!({}));
    set_pods(&mut namespace, ("apps/v1", "StatefulSet", "db"), 5, role("replica"));
    set_pods(&mut namespace, ("apps/v1", "StatefulSet", "db"), 1, role("primary"));
    assert_eq!(with_count(&mut namespace, view(0), |count| (count.own.total, count.allowed())), (3, 1));
}

#[test]
fn only_a_scale_down_takes_the_last_pod_of_a_role() {
    let controller = "system:serviceaccount:kube-system:replicaset-controller";
    // The ReplicaSet of the pod that is outside the budget, who deletes the other, and the verdict.
    let cases =
        [("old", controller, "admitted"), ("old", "ann", "exhausted"), ("new", controller, "exhausted")];
    for (other_set, caller, verdict) in cases {
        let selector = json!({"matchLabels": {"role": "replica"}});
        let mut namespace = guarded(json!({"spec": {"selector": selector, "maxUnavailable": 0}}));
        set_workload(&mut namespace, DEPLOYMENTS, "web", 1, json!({}));
        for name in ["old", "new"] {
            let replicas = u32::from(name == other_set);
            set_workload(
                &mut namespace,
                REPLICA_SETS,
                name,
                replicas,
                owned_by("apps/v1", "Deployment", "web"),
            );
        }
        let with_role = |role, set| {
            let labels = json!({"metadata": {"labels": {"role": role}}});
            pod(role, 1, merged(owned_by("apps/v1", "ReplicaSet", set), &labels))
        };
        let last = with_role("replica", "old");
        set(&mut namespace, &last);
        set(&mut namespace, &with_role("primary", other_set));
        let delete = Disruption::new(Operation::Delete, last.reduce()).by(Caller::named(caller));
        assert_eq!(cause(&mut namespace, 0, &delete), verdict, "{other_set} {caller}");
    }
}

#[test]
fn a_size_that_another_replica_stored_for_a_new_spec_is_taken_in() {
    let mut namespace = three();
    let mut status = store(&mut namespace, view(0), &json!({}), None);
    namespace.budget_mut(BUDGET).unwrap().written_sizes.clone_from(&status.remembered_sizes);
    let edited = json!({"metadata": {"generation": 2}});
    namespace.set_pod("c", None);
    namespace.set_budget(budget(3, &edited, Some(status.clone())), at(0));
    status.observed_generation = Some(2);
    namespace.set_budget(budget(4, &edited, Some(status)), at(0));
    assert_eq!(total(&mut namespace, 0), 3);
}

#[test]
fn a_stored_total_outweighs_a_scale_that_may_count_shards_until_a_recount() {
    let status = store(&mut store_of(Size::Scale(1), 3), view(0), &json!({}), None);
    let pruned = Status { remembered_sizes: None, ..status };
    let mut restarted = Namespace::new("shop");
    restarted.set_budget(budget(2, &json!({}), Some(pruned.clone())), at(0));
    set_custom(&mut restarted, "s", Size::Scale(1), 1);
    set_pods(&mut restarted, (CUSTOM, "Store", "s"), 1, json!({}));
    assert_eq!([0, 3600].map(|seconds| total(&mut restarted, seconds)), [3, 3]);
    let recount = json!({"metadata": {"annotations": {"status.levee.dev/recount": "1"}}});
    restarted.set_budget(budget(3, &recount, Some(pruned)), at(3600));
    assert_eq!(total(&mut restarted, 3600), 1);
}

#[test]
fn a_pod_that_is_listed_again_unchanged_stays_where_it_is() {
    let mut namespace = three();
    let stored = |namespace: &Namespace| namespace.index().pods.get("a").unwrap().name.clone();
    let before = stored(&namespace);
    set(&mut namespace, &pod("a", 1, json!({})));
    assert!(std::sync::Arc::ptr_eq(&before, &stored(&namespace)));
    // After a restore from a backup, an old version can have a new meaning.
    set(&mut namespace, &pod("a", 1, json!({"status": {"conditions": []}})));
    assert_eq!(with_count(&mut namespace, view(0), |count| count.own.available), 2);
}

#[test]
fn a_failure_that_only_the_forcing_replica_has_seen_is_no_replacement() {
    let settings = json!({"metadata": {"annotations": {"levee.dev/deadline": "30m"}}});
    let [mut ahead, mut behind] = [three(), three()];
    ahead.set_budget(budget(2, &settings, None), at(0));
    set(&mut ahead, &pod("c", 4, json!({"status": {"conditions": []}})));
    let evict = eviction(&pod("a", 1, json!({})));
    let status = with_count(&mut ahead, view(0), |mut count| {
        count.reserve(&evict.pod, evict.reservation(1, [].into()));
        count.force(&evict.pod, Duration::from_secs(600));
        count.status()
    });
    let holds_next =
        |namespace: &mut Namespace| with_count(namespace, view(1), |count| count.forced.is_some());
    behind.set_budget(budget(3, &settings, status), at(0));
    assert!(holds_next(&mut behind));

    set(&mut behind, &pod("c", 4, json!({"status": {"conditions": []}})));
    behind.set_pod("a", None);
    assert!(holds_next(&mut behind));
    set(&mut behind, &pod("d", 6, json!({})));
    assert!(!holds_next(&mut behind));
}

#[test]
fn one_pass_for_all_selectors_finds_what_a_pass_for_each_does() {
    let mut each = three();
    set(&mut each, &pod("unready", 4, json!({"status": {"conditions": []}})));
    set(&mut each, &pod("other", 5, json!({"metadata": {"labels": {"app": "db"}}})));
    set_workload(&mut each, STATEFUL_SETS, "web", 2, json!({}));
    let mut all = each.clone();
    all.tally_selectors();
    assert_eq!(all.budget(BUDGET).unwrap().members.total.active, 4);
    let found =
        |namespace| with_count(namespace, view(0), |count| (count.budget.members.clone(), count.status()));
    assert_eq!(found(&mut all), found(&mut each));
}
