use super::*;
use crate::budgets::api::settings::{Limit, Share};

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
    ["a", "b"].into_iter().for_each(|name| set(&mut namespace, &unready(name)));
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
    ["a0", "a1", "b0", "b1"].into_iter().for_each(|name| set(&mut namespace, &on(name, json!({}))));
    store(&mut namespace, view, &spec, None);

    let unready = on("b0", json!({"status": {"conditions": []}}));
    for gone in [on("a0", json!({})), unready] {
        set(&mut namespace, &gone);
        store(&mut namespace, view, &spec, Some(&eviction(&gone)));
        namespace.set_pod(&gone.metadata.name, None);
    }
    assert_eq!(store(&mut namespace, view, &spec, None).disrupted_domain.unwrap(), "a,b");
    assert_eq!(
        refusal(&mut namespace, view, &eviction(&on("a1", json!({})))).unwrap().cause.label(),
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
