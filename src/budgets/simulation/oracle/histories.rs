//! A history for each excuse, played once within the excuse's limit and once beyond it.

mod deadlines;
mod policies;

use super::{Case, Knowledge, Oracle, Path};
use crate::budgets::simulation::model::{
    Action, App, Budget, Caller, Choice, Container, Drain, Drainer, GroupKey, Grouping, Limit, Namespace,
    Pod, Rules, SECOND, Shape, Status, Time,
};

/// When the event of most histories happens.
const T: Time = 200 * SECOND;
const ONE_MAY_GO: Limit = Limit::MaxUnavailable(1);
const NONE_MAY_GO: Limit = Limit::MaxUnavailable(0);

struct History {
    namespace: Namespace,
    oracle: Oracle,
    caller: Caller,
    drains: Vec<Drain>,
    /// Nothing else refuses what levee admits.
    lands: bool,
}

fn whole_app(limit: Limit) -> Rules {
    Rules::new(Choice::App(0), limit)
}

fn serving(app: usize, slot: usize) -> (String, Pod) {
    let (name, uid) = ((10 * app + slot).to_string(), (10 * app + slot) as u64);
    let (status, container) = (Status { ready: true, ..Status::default() }, Container::Running { image: 0 });
    (name.clone(), Pod { name, uid, app, slot, status, container, ..Pod::default() })
}

/// Of a replica that has been told everything by the time that the request arrives.
fn told(time: Time) -> Knowledge {
    let (arrived, is_untroubled) = (time, true);
    Knowledge {
        arrived,
        pods: time,
        budgets: time,
        workloads: time,
        routes: time,
        is_untroubled,
        ..Knowledge::default()
    }
}

impl History {
    /// Two applications with four pods each, which serve. The pods' names are 0 to 3, and 10 to 13.
    fn of(shape: Shape, rules: Option<Rules>) -> Self {
        let namespace = Namespace {
            apps: vec![App::new(shape, 4); 2],
            pods: (0..8).map(|number| serving(number / 4, number % 4)).collect(),
            ..Namespace::default()
        };
        let (oracle, caller) = (Oracle::default(), Caller::Person);
        let mut history = Self { namespace, oracle, caller, drains: Vec::new(), lands: true };
        history.change(0, |_| ());
        if let Some(rules) = rules {
            history.write(0, 1, rules);
        }
        history
    }

    fn new(rules: Rules) -> Self {
        Self::of(Shape::StatefulSet, Some(rules))
    }

    fn change(&mut self, now: Time, change: impl FnOnce(&mut Namespace)) {
        change(&mut self.namespace);
        self.oracle.observe(&self.namespace, now);
    }

    fn change_pod(&mut self, now: Time, pod: &str, change: impl FnOnce(&mut Pod)) {
        self.change(now, |namespace| change(namespace.pods.get_mut(pod).unwrap()));
    }

    fn write(&mut self, now: Time, uid: u64, rules: Rules) {
        self.change(now, |namespace| _ = namespace.budgets.insert(uid.to_string(), Budget::new(uid, rules)));
    }

    fn fail(&mut self, now: Time, pod: &str) {
        self.oracle.lost(&self.namespace.pods[pod], now);
        self.change_pod(now, pod, |pod| pod.status.ready = false);
    }

    /// The request's ID is `now`.
    fn accepts(&mut self, now: Time, action: Action, pod: &str, knowledge: &Knowledge) -> bool {
        let Self { caller, lands, .. } = *self;
        let (pod, drains) = (&self.namespace.pods[pod], &self.drains);
        let case = Case { request: now, pod, action, caller, knowledge, drains, skew: 0, lands };
        self.oracle.admit(&self.namespace, &case, now).is_ok()
    }

    /// An eviction that is answered as it arrives.
    fn evicts(&mut self, pod: &str, knowledge: Knowledge) -> bool {
        self.accepts(knowledge.arrived, Action::Evict, pod, &knowledge)
    }
}

#[test]
fn a_budget_that_is_new_or_newly_enforces_goes_unseen_only_for_so_long() {
    let cases = [
        (Path::Closed, T, 31 * SECOND, true),
        (Path::Closed, T, 31 * SECOND + 1, false),
        (Path::Closed, T + 1, SECOND, false),
        (Path::Open, T, 150 * SECOND, true),
        (Path::Open, T, 150 * SECOND + 1, false),
    ];
    let rules = Rules { admits_when_down: true, ..whole_app(NONE_MAY_GO) };
    for before in [None, Some(Rules { audit: true, ..rules })] {
        for (path, budgets, age, is_accepted) in cases {
            let mut history = History::of(Shape::StatefulSet, before);
            history.write(T, 1, rules);
            assert_eq!(
                history.evicts("0", Knowledge { path, budgets, ..told(T + age) }),
                is_accepted,
                "{path:?} {age}"
            );
        }
    }
}

#[test]
fn an_entry_is_late_only_until_the_leader_knows_the_budget() {
    let cases = [(T, 150 * SECOND, true), (T, 150 * SECOND + 1, false), (T + 1, SECOND, false)];
    for path in [Path::Unrouted, Path::Open, Path::Unanswered] {
        for (routes, age, is_accepted) in cases {
            let mut history = History::of(Shape::StatefulSet, None);
            history.write(T, 1, whole_app(ONE_MAY_GO));
            assert_eq!(
                history.evicts("0", Knowledge { path, routes, ..told(T + age) }),
                is_accepted,
                "{path:?} {age}"
            );
        }
    }
}

#[test]
fn only_a_budget_that_admits_when_levee_is_down_lets_an_unanswered_request_pass() {
    let cases = [(true, Path::Unanswered, true), (false, Path::Unanswered, false), (true, Path::Open, false)];
    for (admits_when_down, path, is_accepted) in cases {
        let mut history = History::new(Rules { admits_when_down, ..whole_app(NONE_MAY_GO) });
        assert_eq!(history.evicts("0", Knowledge { path, ..told(T) }), is_accepted);
    }
}

#[test]
fn a_failure_excuses_only_a_replica_that_lags_and_only_for_so_long() {
    for (pods, age, is_accepted) in
        [(T, 31 * SECOND, true), (T, 31 * SECOND + 1, false), (T + 1, SECOND, false)]
    {
        let mut history = History::new(whole_app(ONE_MAY_GO));
        history.fail(T, "3");
        assert_eq!(history.evicts("0", Knowledge { pods, ..told(T + age) }), is_accepted);
    }
}

#[test]
fn a_failure_excuses_only_the_pod_that_failed() {
    for has_recovered in [true, false] {
        let mut history = History::new(whole_app(ONE_MAY_GO));
        history.fail(T, "3");
        history.fail(T + 1, "3");
        history.fail(T + 1, "13");
        history.change_pod(T + 2, "3", |pod| pod.status.ready = has_recovered);
        assert!(history.evicts("0", Knowledge { pods: T, ..told(T + 10) }));
        assert!(!history.evicts("1", Knowledge { pods: T, ..told(T + 20) }));
    }
}

#[test]
fn the_pods_of_a_workload_that_is_torn_down_count_only_until_the_replica_must_know() {
    for (workloads, age, is_accepted) in
        [(T, 31 * SECOND, true), (T, 31 * SECOND + 1, false), (T + 1, SECOND, false)]
    {
        let mut history = History::new(Rules::new(Choice::All, Limit::MinAvailable(5)));
        history.oracle.torn_down(&history.namespace, 1, T);
        history.change(T, |namespace| namespace.apps[1].size = 0);
        assert_eq!(history.evicts("0", Knowledge { workloads, ..told(T + age) }), is_accepted);
    }
}

#[test]
fn a_torn_down_pod_counts_no_longer_once_the_replica_has_seen_it_go() {
    for (pods, is_accepted) in [(T + 10, true), (T + 11, false)] {
        let mut history = History::new(Rules::new(Choice::All, Limit::MinAvailable(5)));
        history.oracle.torn_down(&history.namespace, 1, T);
        history.change(T, |namespace| namespace.apps[1].size = 0);
        history.change(T + 10, |namespace| namespace.pods.retain(|_, pod| pod.app == 0));
        assert_eq!(history.evicts("0", Knowledge { workloads: T, pods, ..told(T + 20) }), is_accepted);
    }
}

#[test]
fn a_size_of_zero_excuses_a_pod_of_its_own_workload_only_until_a_custom_scale_is_polled() {
    let cases = [
        (Shape::CloneSet, 30 * SECOND, true),
        (Shape::CloneSet, 30 * SECOND + 1, false),
        (Shape::StatefulSet, SECOND, false),
    ];
    for (shape, age, is_accepted) in cases {
        let mut history = History::of(shape, Some(whole_app(ONE_MAY_GO)));
        history.change(SECOND, |namespace| namespace.apps[0].size = 0);
        history.change(T, |namespace| namespace.apps[0].size = 5);
        let workloads = if shape == Shape::CloneSet { T + age } else { T };
        assert_eq!(
            history.evicts("0", Knowledge { workloads, ..told(T + age) }),
            is_accepted,
            "{shape:?} {age}"
        );
    }
}

#[test]
fn a_pod_goes_as_torn_down_only_if_its_workload_was_empty_during_the_request() {
    for (arrived, is_accepted) in [(T, true), (T + 1, false)] {
        let mut history = History::new(whole_app(NONE_MAY_GO));
        history.change(T - 10, |namespace| namespace.apps[0].size = 0);
        history.change(T, |namespace| (namespace.apps[0].size, namespace.apps[0].emptied_at) = (4, Some(T)));
        let lagging = Knowledge { workloads: T - 5, ..told(arrived) };
        assert_eq!(history.accepts(T + 10, Action::Delete, "0", &lagging), is_accepted);
    }
}

#[test]
fn an_old_size_excuses_only_until_its_watch_or_its_poll_must_have_shown_the_new_one() {
    let cases = [
        (Shape::StatefulSet, T, 31 * SECOND, true),
        (Shape::StatefulSet, T, 31 * SECOND + 1, false),
        (Shape::StatefulSet, T + 1, SECOND, false),
        (Shape::CloneSet, T + 1, 30 * SECOND, true),
        (Shape::CloneSet, T + 1, 30 * SECOND + 1, false),
    ];
    for (shape, workloads, age, is_accepted) in cases {
        let mut history = History::of(shape, Some(whole_app(ONE_MAY_GO)));
        history.change(T, |namespace| namespace.apps[0].size = 5);
        assert_eq!(
            history.evicts("0", Knowledge { workloads, ..told(T + age) }),
            is_accepted,
            "{shape:?} {age}"
        );
    }
}

#[test]
fn only_a_lagging_replica_may_pair_an_old_size_with_a_new_role() {
    for (workloads, is_accepted) in [(T, true), (T + 1, false)] {
        let mut history = History::new(Rules::new(Choice::Replicas(0), ONE_MAY_GO));
        history.change(T, |namespace| {
            namespace.apps[0].size = 5;
            namespace.pods.get_mut("0").unwrap().is_primary = true;
        });
        assert_eq!(history.evicts("1", Knowledge { workloads, ..told(T + 50) }), is_accepted);
    }
}

#[test]
fn a_size_that_no_object_states_binds_once_a_steady_leader_has_had_time_to_store_it() {
    // The leader's trouble, a recount and a scale-down come at T + 1 s, and the pod goes after 3 s.
    for (event, is_accepted) in
        [("nothing", false), ("trouble", true), ("recount", true), ("scale-down", false)]
    {
        let mut history = History::of(Shape::Sizeless, Some(whole_app(ONE_MAY_GO)));
        for time in (T..=T + 3 * SECOND).step_by(500) {
            let happens = |name| event == name && time == T + SECOND;
            history.oracle.let_sizes_be_learnt(&history.namespace, !happens("trouble"), false, time);
            if happens("recount") {
                history.oracle.recounted(1, time);
            }
            if happens("scale-down") {
                history.change(time, |namespace| namespace.apps[0].size = 3);
            }
        }
        history.change(T + 3 * SECOND, |namespace| namespace.pods.retain(|_, pod| pod.slot < 2));
        assert_eq!(history.evicts("0", told(T + 4 * SECOND)), is_accepted, "{event}");
    }
}

#[test]
fn a_request_that_the_budget_had_no_say_in_excuses_its_pod_only_until_it_shows() {
    let cases = [(None, 5 * SECOND, true), (Some(T + 10), 5 * SECOND, false), (None, 90 * SECOND + 1, false)];
    for (restarted, age, is_accepted) in cases {
        let mut history = History::new(Rules { evictions_only: true, ..whole_app(ONE_MAY_GO) });
        assert!(history.accepts(T, Action::SetImage(1), "3", &told(T)));
        history.oracle.landed(T);
        history.change_pod(T, "3", |pod| pod.image = 1);
        if let Some(time) = restarted {
            history.change_pod(time, "3", |pod| {
                (pod.container, pod.status.ready) = (Container::Running { image: 1 }, false)
            });
        }
        assert_eq!(history.evicts("0", told(T + age)), is_accepted);
    }
}

#[test]
fn a_new_budget_misses_another_ones_entry_only_if_the_replica_was_not_watching() {
    for (listed_budgets, is_accepted) in [(T, true), (T - 1, false)] {
        let mut history = History::new(whole_app(ONE_MAY_GO));
        assert!(history.evicts("3", told(T)));
        history.change(T + 10, |namespace| namespace.budgets.clear());
        history.write(T + 10, 2, whole_app(ONE_MAY_GO));
        assert_eq!(history.evicts("0", Knowledge { listed_budgets, ..told(T + 20) }), is_accepted);
    }
}

#[test]
fn a_budget_that_was_handed_over_has_no_moment_in_which_it_is_unseen() {
    for (is_handed_over, is_accepted) in [(false, true), (true, false)] {
        let mut history = History::new(whole_app(NONE_MAY_GO));
        history.write(T, 2, whole_app(NONE_MAY_GO));
        if is_handed_over {
            history.oracle.handed_over(&history.namespace.budgets["1"], &history.namespace.budgets["2"]);
        }
        history.change(T + 10, |namespace| _ = namespace.budgets.remove("1"));
        assert_eq!(history.evicts("0", Knowledge { budgets: T, ..told(T + 20) }), is_accepted);
    }
}

#[test]
fn a_restore_goes_unnoticed_only_for_so_long() {
    for (age, is_accepted) in [(31 * SECOND, true), (31 * SECOND + 1, false)] {
        let mut history = History::new(whole_app(NONE_MAY_GO));
        history.oracle.restored(&history.namespace, T);
        assert_eq!(
            history.evicts("0", Knowledge { unnoticed_restore: Some(T), ..told(T + age) }),
            is_accepted
        );
    }
}

#[test]
fn a_restore_excuses_a_pod_that_starts_only_if_it_has_to_restart_again_and_only_for_so_long() {
    for (image, age, is_accepted) in [(1, 90 * SECOND, true), (1, 90 * SECOND + 1, false), (0, SECOND, false)]
    {
        let mut history = History::new(whole_app(ONE_MAY_GO));
        history.change_pod(T, "1", |pod| {
            (pod.container, pod.status.ready) = (Container::Starting { image, generation: 1 }, false);
        });
        history.oracle.restored(&history.namespace, T);
        assert_eq!(history.evicts("0", told(T + age)), is_accepted, "{image} {age}");
    }
}

#[test]
fn only_the_callers_that_a_budget_names_pass_its_limit() {
    let lenient = Rules { frees_rollouts: true, exempts_operator: true, ..whole_app(NONE_MAY_GO) };
    let cases = [
        (lenient, Caller::Operator, Action::Evict, true),
        (lenient, Caller::StatefulSetController, Action::Delete, true),
        (lenient, Caller::StatefulSetController, Action::Evict, false),
        (lenient, Caller::ReplicaSetController, Action::Delete, false),
        (lenient, Caller::Person, Action::Delete, false),
        (whole_app(NONE_MAY_GO), Caller::Operator, Action::Evict, false),
        (whole_app(NONE_MAY_GO), Caller::StatefulSetController, Action::Delete, false),
    ];
    for (rules, caller, action, is_accepted) in cases {
        let mut history = History { caller, ..History::new(rules) };
        assert_eq!(history.accepts(T, action, "0", &told(T)), is_accepted, "{caller:?} {action:?}");
    }
}

#[test]
fn an_autoscaler_passes_only_with_a_delete_from_a_node_that_is_being_drained() {
    let removal = Drain { until: T, ..Drain::new(0, 0, Drainer::Karpenter) };
    let cases = [
        (removal, Action::Delete, true),
        (removal, Action::Evict, false),
        (Drain { until: T - 1, ..removal }, Action::Delete, false),
        (Drain { zone: 1, ..removal }, Action::Delete, false),
        (Drain { drainer: Drainer::Person, ..removal }, Action::Delete, true),
    ];
    for (drain, action, is_accepted) in cases {
        let mut history = History {
            caller: Caller::Autoscaler,
            drains: vec![drain],
            ..History::new(whole_app(NONE_MAY_GO))
        };
        assert_eq!(history.accepts(T, action, "0", &told(T)), is_accepted, "{drain:?} {action:?}");
    }
}

#[test]
fn others_wait_for_an_exempt_caller_unless_it_overtook_them_or_its_replica_was_in_trouble() {
    for (is_untroubled, arrived, is_accepted) in [(true, T + 1, false), (true, T, true), (false, T + 1, true)]
    {
        let mut history = History::new(Rules { exempts_operator: true, ..whole_app(ONE_MAY_GO) });
        history.caller = Caller::Operator;
        assert!(history.evicts("3", Knowledge { is_untroubled, ..told(T) }));
        history.caller = Caller::Person;
        assert_eq!(history.accepts(T + 10, Action::Evict, "0", &told(arrived)), is_accepted);
    }
}

#[test]
fn the_rest_of_a_gang_may_follow_an_exempt_caller_past_only_an_eviction_that_was_waiting() {
    for (arrived, is_accepted) in [(T, true), (T + 1, false)] {
        let grouping = Some(Grouping::Gangs(GroupKey::Pair));
        let mut history = History::new(Rules { exempts_operator: true, grouping, ..whole_app(ONE_MAY_GO) });
        history.caller = Caller::Operator;
        assert!(history.evicts("3", told(T)));
        history.caller = Caller::Person;
        assert!(history.evicts("2", told(T + 5)));
        assert_eq!(history.accepts(T + 10, Action::Evict, "0", &told(arrived)), is_accepted);
    }
}

#[test]
fn a_scale_downs_delete_may_overtake_only_an_eviction_that_was_waiting() {
    for (eviction, is_accepted) in [(100, true), (125, false)] {
        let mut history = History::new(whole_app(Limit::MinAvailable(3)));
        history.change(110, |namespace| namespace.apps[0].size = 2);
        assert!(history.accepts(120, Action::Delete, "3", &told(115)));
        assert_eq!(history.accepts(130, Action::Evict, "0", &told(eviction)), is_accepted);
    }
}

#[test]
fn a_pod_needs_no_room_only_if_it_turned_ready_during_its_request_and_nobody_has_counted_on_it() {
    for (arrived, is_counted_on, is_accepted) in [(T, false, true), (T + 1, false, false), (T, true, false)] {
        let mut history = History::new(whole_app(if is_counted_on { ONE_MAY_GO } else { NONE_MAY_GO }));
        history.change_pod(T, "0", |pod| pod.status.ready_since = T);
        assert!(!is_counted_on || history.evicts("1", told(T + 5)));
        assert_eq!(history.accepts(T + 10, Action::Evict, "0", &told(arrived)), is_accepted);
    }
}

#[test]
fn a_pod_escapes_the_budget_for_replicas_only_if_its_role_changed_during_its_request() {
    for (arrived, is_accepted) in [(T, true), (T + 1, false)] {
        let mut history = History::new(Rules::new(Choice::Replicas(0), NONE_MAY_GO));
        history.change_pod(T, "0", |pod| pod.labelled_at = T);
        assert_eq!(history.accepts(T + 10, Action::Evict, "0", &told(arrived)), is_accepted);
    }
}

#[test]
fn a_gangs_pods_go_free_only_while_it_has_too_few_that_serve() {
    let gangs =
        Rules { grouping: Some(Grouping::Gangs(GroupKey::App)), ..Rules::new(Choice::All, ONE_MAY_GO) };
    // The other gang is down, so there is no room. Pod 4 is a surge pod, or is left over from a scale-down.
    let cases = [
        (Shape::Deployment, &[][..], true),
        (Shape::Deployment, &["4"], false),
        (Shape::Deployment, &["3"], false),
        (Shape::Deployment, &["4", "3"], true),
        (Shape::StatefulSet, &[], false),
        (Shape::StatefulSet, &["3"], true),
    ];
    for (shape, unready, is_accepted) in cases {
        let mut history = History::of(shape, Some(gangs));
        history.change(T, |namespace| namespace.pods.extend([serving(0, 4)]));
        for pod in unready.iter().chain(&["13"]) {
            history.fail(T, pod);
        }
        assert_eq!(history.evicts("0", told(T + 1)), is_accepted, "{unready:?}");
    }
}

#[test]
fn a_gates_yes_counts_only_for_the_request_that_asked_and_well_after_the_last_pod() {
    for (yes, arrived, is_accepted) in [(5000, 5000, true), (4999, 4999, false), (5000, 5001, false)] {
        let mut history = History::new(Rules { gate: true, ..whole_app(Limit::MaxUnavailable(2)) });
        history.oracle.gate_said_yes(0, T);
        assert!(history.evicts("0", told(T)));
        history.oracle.gate_said_yes(1, T + yes);
        assert_eq!(history.accepts(T + 6000, Action::Evict, "1", &told(T + arrived)), is_accepted);
    }
}

#[test]
fn only_a_replica_set_passes_a_gate_and_only_soon_after_a_pod_was_put_back() {
    let set = Caller::ReplicaSetController;
    for (caller, age, is_accepted) in
        [(set, 120 * SECOND, true), (set, 120 * SECOND + 1, false), (Caller::Person, 1, false)]
    {
        let rules = Rules { gate: true, ..whole_app(ONE_MAY_GO) };
        let mut history = History { caller, ..History::of(Shape::Deployment, Some(rules)) };
        history.oracle.wishes.put_back(0, T);
        assert_eq!(history.accepts(T + age, Action::Delete, "0", &told(T + age)), is_accepted);
    }
}

#[test]
fn remembered_groups_may_be_confused_only_if_one_has_shrunk_before_all_were_seen_complete() {
    let cases = [
        (GroupKey::Team, false, true, true),
        (GroupKey::Team, true, true, false),
        (GroupKey::Team, false, false, false),
        (GroupKey::App, false, true, false),
    ];
    for (key, were_seen, shrinks, is_accepted) in cases {
        let mut history = History::new(Rules {
            grouping: Some(Grouping::Shards(key)),
            ..Rules::new(Choice::All, ONE_MAY_GO)
        });
        for time in [T, T + 3 * SECOND] {
            history.oracle.let_sizes_be_learnt(&history.namespace, were_seen, false, time);
        }
        history.change(T + 4 * SECOND, |namespace| {
            namespace.pods.remove("3");
            namespace.apps[1].size -= usize::from(shrinks);
        });
        assert_eq!(history.evicts("0", told(T + 5 * SECOND)), is_accepted, "{key:?} {were_seen} {shrinks}");
    }
}
