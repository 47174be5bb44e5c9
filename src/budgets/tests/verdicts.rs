use super::*;
use crate::budgets::{
    api::{
        POLICY_LABEL, generated,
        settings::{Limit, Share},
    },
    checks::example::PINNED,
    index::{owners::Lookup, workload::Failure},
};

#[test]
fn percentages_round_up() {
    assert_eq!(Limit::MaxUnavailable(Share::Percent(1)).desired(3), 2);
    assert_eq!(Limit::MinAvailable(Share::Percent(34)).desired(3), 2);
    assert_eq!(Limit::MinAvailable(Share::Percent(100)).desired(u32::MAX), u32::MAX);
    assert_eq!(Limit::MaxUnavailable(Share::Pods(5)).desired(3), 0);
}

#[test]
fn a_pod_yields_from_near_the_end_of_its_entry_until_a_while_after() {
    let (mut namespace, evict) = (three(), eviction(&pod("a", 1, json!({}))));
    admit(&mut namespace, 0, &evict);
    assert_eq!([14, 15].map(|seconds| cause(&mut namespace, seconds, &evict)), ["admitted", "yielding"]);

    namespace.set_budget(budget(3, &json!({}), None), at(20));
    assert_eq!([29, 30].map(|seconds| cause(&mut namespace, seconds, &evict)), ["yielding", "admitted"]);
}

#[test]
fn a_pod_whose_entry_was_dropped_early_does_not_yield() {
    let (mut namespace, evict) = (three(), eviction(&pod("a", 1, json!({}))));
    admit(&mut namespace, 0, &evict);
    namespace.set_budget(budget(3, &json!({}), None), at(1));
    assert_eq!(cause(&mut namespace, 1, &evict), "admitted");
}

#[test]
fn an_entry_made_for_an_unready_pod_is_no_free_pass_once_it_is_ready() {
    let mut namespace = three();
    let unready = |name| pod(name, 4, json!({"status": {"conditions": []}}));
    for name in ["a", "b"] {
        set(&mut namespace, &unready(name));
    }
    admit(&mut namespace, 0, &eviction(&unready("a")));
    assert_eq!(cause(&mut namespace, 1, &eviction(&pod("a", 5, json!({})))), "exhausted");
}

#[test]
fn a_pod_that_the_cache_has_not_reached_is_waited_for() {
    let mut namespace = guarded(json!({"spec": {"maxUnavailable": 0}}));
    assert_eq!(cause(&mut namespace, 0, &eviction(&pod("new", 10, json!({})))), "trouble");
}

#[test]
fn a_refusal_names_three_pods_and_counts_the_rest() {
    let (mut namespace, owner) = (guarded(json!({})), owned_by("apps/v1", "StatefulSet", "web"));
    set_workload(&mut namespace, crate::budgets::index::kinds::STATEFUL_SETS, "web", 7, json!({}));
    for name in ["a", "b", "d", "e", "f", "g"] {
        let phase = if name < "c" { "Running" } else { "Pending" };
        set(&mut namespace, &pod(name, 4, merged(json!({"status": {"phase": phase}}), &owner)));
    }
    assert_eq!(
        refusal(&mut namespace, view(0), &eviction(&pod("a", 4, owner))).unwrap().to_string(),
        "disruption budget \"web\" (maxUnavailable: 1) has no room: 2 of 7 pods available, 6 required. Waiting can \
         help: it is waiting for d (not scheduled), e (not scheduled), f (not scheduled), 1 more, web-0 (missing)"
    );
}

#[test]
fn a_refusal_does_not_wait_for_a_pod_that_nothing_replaces() {
    let mut namespace = three();
    admit(&mut namespace, 0, &eviction(&pod("c", 3, json!({}))));
    namespace.set_pod("c", None);
    assert_eq!(
        refusal(&mut namespace, view(0), &eviction(&pod("a", 1, json!({})))).unwrap().to_string(),
        "disruption budget \"web\" (maxUnavailable: 1) has no room: 2 of 3 pods available, 2 required. Waiting will \
         not help: no controller replaces 1 missing pod. If pods were removed for good, run `levee recount web -n shop`"
    );
}

#[test]
fn a_budget_whose_status_is_unreadable_is_still_read() {
    let stored = json!({"spec": {"maxUnavailable": 1}, "status": {"totalReplicas": 1e12}}).to_string();
    let budget: PodUnavailableBudget = serde_json::from_str(&stored).unwrap();
    assert!(budget.spec.max_unavailable.is_some() && budget.status.is_none());
}

#[test]
fn a_domain_that_has_its_pods_again_is_cleared_while_another_is_short() {
    let zone =
        |zone: &str| (zone.to_owned(), (&BTreeMap::from([("zone".to_owned(), zone.to_owned())])).into());
    let nodes = Nodes::from([zone("a"), zone("b")]);
    let spec = json!({"metadata": {"annotations": {"levee.dev/topology-key": "zone"}}, "spec": {"maxUnavailable": "100%"}});
    let on = |name: &str, changes| pod(name, 4, merged(json!({"spec": {"nodeName": name[..1]}}), &changes));
    let (mut namespace, view) = (guarded(spec.clone()), zoned_view(&nodes));
    for name in ["a0", "a1", "b0", "b1"] {
        set(&mut namespace, &on(name, json!({})));
    }
    store(&mut namespace, view, &spec, None);

    let unready = on("b0", json!({"status": {"conditions": []}}));
    for gone in [on("a0", json!({})), unready] {
        set(&mut namespace, &gone);
        store(&mut namespace, view, &spec, Some(&eviction(&gone)));
        namespace.set_pod(&gone.metadata.name, None);
    }
    assert_eq!(store(&mut namespace, view, &spec, None).disrupted_domain.unwrap(), "a,b");
    assert_eq!(
        refusal(&mut namespace, view, &eviction(&on("a1", json!({})))).unwrap().label(),
        "other_domain"
    );

    set(&mut namespace, &on("b2", json!({})));
    assert_eq!(store(&mut namespace, view, &spec, None).disrupted_domain.unwrap(), "a");
    assert_eq!(refusal(&mut namespace, view, &eviction(&on("a1", json!({})))), None);
}

#[test]
fn a_stateful_set_that_recreates_is_not_held_by_its_budget_and_nobody_else_is_let_through() {
    use crate::budgets::{checks::caller::Caller, index::kinds::STATEFUL_SETS};
    let causes = |strategy: &str| {
        let mut namespace = guarded(json!({"spec": {"maxUnavailable": 0}}));
        set_workload(
            &mut namespace,
            STATEFUL_SETS,
            "web",
            1,
            json!({"spec": {"updateStrategy": {"type": strategy}}}),
        );
        let web = pod("web-0", 1, owned_by("apps/v1", "StatefulSet", "web"));
        set(&mut namespace, &web);
        ["system:serviceaccount:kube-system:statefulset-controller", "system:kube-controller-manager", "ann"]
            .map(|name| {
                cause(
                    &mut namespace,
                    0,
                    &Disruption::new(Operation::Delete, web.reduce()).by(Caller::named(name)),
                )
            })
    };
    assert_eq!(causes("Recreate"), ["admitted", "admitted", "exhausted"]);
    assert_eq!(causes("RollingUpdate"), ["exhausted"; 3]);
}

#[test]
fn waiting_cannot_help_for_a_pod_that_crashes_or_has_long_been_unready() {
    let outlook = |status: Value| {
        let mut namespace = three();
        let conditions = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": at(0).wall}]}});
        set(&mut namespace, &pod("c", 4, merged(conditions, &json!({"status": status}))));
        [599, 600].map(|seconds| {
            let refusal = refusal(&mut namespace, view(seconds), &eviction(&pod("a", 1, json!({})))).unwrap();
            refusal.to_string().split_once("required. ").unwrap().1.to_owned()
        })
    };
    assert_eq!(
        outlook(json!({})),
        [
            "Waiting can help: it is waiting for c (not Ready)",
            "Waiting alone will not help: it needs c (not Ready for 10 minutes)"
        ]
    );
    let crashing =
        json!({"containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]});
    assert_eq!(outlook(crashing), ["Waiting alone will not help: it needs c (crashing)"; 2]);
}

#[test]
fn a_check_needs_only_its_file_and_its_line_in_a_list() {
    let pinned = pod("a", 1, json!({"metadata": {"labels": {PINNED: "yes"}}}));
    let refusal = refusal(&mut three(), view(0), &eviction(&pinned)).unwrap();
    assert_eq!(
        refusal.to_string(),
        "disruption budget \"web\" keeps pods that are pinned. Waiting will not help: unpin the pod"
    );
    assert_eq!(
        (refusal.label(), refusal.waiting_can_help(), refusal.is_retryable()),
        ("pinned", false, false)
    );
    assert_eq!(
        refusal.advice().fix.command.unwrap().to_string(),
        "kubectl label -n shop pod/a example.com/pinned-"
    );
}

fn delete(pod: &PodObject) -> Disruption {
    Disruption::new(Operation::Delete, pod.reduce())
}

#[test]
fn only_what_levee_cannot_know_is_told_to_retry() {
    let refuse = |spec: Value, pod: &PodObject| {
        let mut namespace = guarded(spec);
        set(&mut namespace, pod);
        if let Some(owner) = pod.reduce().owner {
            namespace.set_lookup(&owner, Some(Lookup::Failed(Failure::Forbidden("shards".into()))));
        }
        let refusal = refusal(&mut namespace, view(0), &delete(pod)).unwrap();
        (refusal.label(), refusal.is_retryable())
    };
    let (bare, owned) = (pod("a", 1, json!({})), pod("a", 1, owned_by("example.com/v1", "Shard", "s")));
    let target = json!({"apiVersion": "example.com/v1", "kind": "Database", "name": "db"});
    assert_eq!(refuse(json!({"spec": {"maxUnavailable": 0}}), &bare), ("exhausted", false));
    assert_eq!(refuse(json!({"spec": {"maxUnavailable": "many"}}), &bare), ("budget_fault", false));
    assert_eq!(refuse(json!({}), &owned), ("budget_fault", true));
    assert!(Refusal::trouble("it").is_retryable() && Refusal::behind("it").is_retryable());

    let mut namespace = guarded(json!({"spec": {"selector": null, "targetRef": target}}));
    set(&mut namespace, &owned);
    namespace.refresh(BUDGET, &view(0));
    for owner in namespace.wanted_lookups(&view(0)) {
        let is_shard = &*owner.name.kind == "Shard";
        let lookup =
            if is_shard { Lookup::Failed(Failure::Forbidden("shards".into())) } else { Lookup::Gone };
        namespace.set_lookup(&owner, Some(lookup));
    }
    let hidden = refusal(&mut namespace, view(0), &delete(&owned)).unwrap();
    assert_eq!((hidden.label(), hidden.is_retryable()), ("owner_unreadable", true));
}

#[test]
fn a_caller_that_levee_cannot_wake_is_told_so() {
    let (mut namespace, web) = (guarded(json!({"spec": {"maxUnavailable": 0}})), pod("a", 1, json!({})));
    set(&mut namespace, &web);
    let mut warns = |has_remedies, disruption: Disruption| {
        let message =
            refusal(&mut namespace, View { has_remedies, ..view(0) }, &disruption).unwrap().to_string();
        message.contains("levee lacks its role for remedies")
            && message.ends_with("any change to the pod wakes it")
    };
    assert!(warns(false, delete(&web)));
    assert!(!warns(true, delete(&web)));
    assert!(!warns(false, eviction(&web)));
}

#[test]
fn only_a_budget_that_a_policy_made_is_not_to_be_edited() {
    let advice = |name: &str| {
        let metadata = json!({"name": name, "labels": {POLICY_LABEL: "all"}});
        let mut namespace = guarded(json!({"metadata": metadata, "spec": {"maxUnavailable": 0}}));
        let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "a", "controller": true});
        let web = pod("a", 1, json!({"metadata": {"ownerReferences": [owner]}}));
        set(&mut namespace, &web);
        namespace.refresh(name, &view(0));
        let count = Count::new(&namespace, namespace.budget(name).unwrap(), view(0));
        let refusal = judge(&count, &eviction(&web)).unwrap();
        (refusal.to_string().contains("BudgetPolicy all made it"), refusal.advice().fix.to_string())
    };
    let loosen = "Loosen the budget, which has no room at any size";
    assert_eq!(advice("web"), (false, format!("{loosen}: kubectl edit -n shop pub/web")));
    assert_eq!(
        advice(&generated::name("web", "Deployment", "apps")),
        (
            true,
            format!(
                "{loosen}. BudgetPolicy all made it, so change it by the workload's levee.dev/ annotations"
            )
        )
    );
}

#[test]
fn a_scale_down_behind_a_reservation_is_told_that_waiting_can_help() {
    use crate::budgets::{checks::caller::Caller, index::kinds::REPLICA_SETS};
    let limit = json!({"spec": {"maxUnavailable": null, "minAvailable": 2}});
    let (mut namespace, owner) = (guarded(limit.clone()), owned_by("apps/v1", "ReplicaSet", "web"));
    set_workload(&mut namespace, REPLICA_SETS, "web", 2, json!({}));
    let pods = ["a", "b", "c"].map(|name| pod(name, 4, owner.clone()));
    for pod in &pods {
        set(&mut namespace, pod);
    }
    let controller = Caller::named("system:serviceaccount:kube-system:replicaset-controller");
    let [first, second] = [&pods[0], &pods[1]]
        .map(|pod| Disruption::new(Operation::Delete, pod.reduce()).by(controller.clone()));
    assert_eq!(cause(&mut namespace, 0, &second), "admitted");
    // If the first delete never lands, its reservation lapses and the second has room again.
    store(&mut namespace, view(0), &limit, Some(&first));
    let said = refusal(&mut namespace, view(1), &second).unwrap().to_string();
    assert!(said.contains("Waiting can help: it is waiting for a ("), "{said}");
    // Nobody else can count on the surplus pod.
    let said = refusal(&mut namespace, view(1), &eviction(&pods[1])).unwrap().to_string();
    assert!(said.contains("Waiting will not help: scale the workload up"), "{said}");
}
