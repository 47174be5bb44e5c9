//! Where a deadline stops being an excuse.

use super::*;

/// Pods 0 and 3 are on a node that is being drained, and were refused at once.
fn stuck_drain(until: Time) -> History {
    let mut history = History::new(Rules { deadline: Some(100), ..whole_app(NONE_MAY_GO) });
    history.drains.push(Drain { until, ..Drain::new(0, T, Drainer::Person) });
    for pod in ["0", "3"] {
        history.oracle.refused(&history.namespace.pods[pod], T);
    }
    history
}

#[test]
fn a_deadline_passes_only_for_a_pod_that_has_held_up_a_drain_for_so_long() {
    for (pod, waited, until, is_accepted) in
        [("0", 100, 100, true), ("0", 99, 100, false), ("0", 100, 99, false), ("1", 100, 100, false)]
    {
        assert_eq!(
            stuck_drain(T + until).evicts(pod, told(T + waited)),
            is_accepted,
            "{pod} {waited} {until}"
        );
    }
}

#[test]
fn a_deadline_lets_a_delete_pass_unless_it_is_a_rollouts() {
    let cases = [
        (Caller::Person, Action::Delete, true),
        (Caller::StatefulSetController, Action::Delete, false),
        (Caller::Person, Action::SetImage(1), false),
    ];
    for (caller, action, is_accepted) in cases {
        let mut history = History { caller, ..stuck_drain(Time::MAX) };
        assert_eq!(history.accepts(T + 100, action, "0", &told(T + 100)), is_accepted);
    }
}

#[test]
fn a_nodes_deadline_counts_where_it_is_the_shorter() {
    for (deadline, waited, is_accepted) in [(50, 50, true), (50, 49, false), (200, 100, true)] {
        let mut history = stuck_drain(Time::MAX);
        history.drains[0].deadline = Some(deadline);
        assert_eq!(history.evicts("0", told(T + waited)), is_accepted);
    }
}

#[test]
fn only_an_autoscalers_drain_goes_on_after_a_break_and_only_within_an_hour() {
    let (person, autoscaler, hour) = (Drainer::Person, Drainer::ClusterAutoscaler, 3600 * SECOND);
    let cases = [
        (autoscaler, autoscaler, hour, true),
        (autoscaler, autoscaler, hour + 1, false),
        (person, autoscaler, hour, false),
        (autoscaler, person, hour, false),
    ];
    for (first, second, pause, is_accepted) in cases {
        let mut history = stuck_drain(T + 10);
        history.drains[0].drainer = first;
        history.drains.push(Drain::new(0, T + 10 + pause, second));
        assert_eq!(history.evicts("0", told(T + 20 + pause)), is_accepted, "{first:?} {second:?} {pause}");
    }
}

#[test]
fn the_next_deadline_runs_from_a_pods_first_admission() {
    for (next, is_accepted) in [(200, true), (199, false)] {
        let mut history = stuck_drain(Time::MAX);
        for (now, lands) in [(100, false), (110, true)] {
            history.lands = lands;
            assert!(history.evicts("0", told(T + now)));
        }
        assert_eq!(history.evicts("3", told(T + next)), is_accepted);
    }
}

#[test]
fn the_next_deadline_runs_from_a_failed_request_only_if_that_was_overdue() {
    for (failed, next, is_accepted) in
        [(100, 200, true), (100, 199, false), (99, 209, false), (99, 210, true)]
    {
        let mut history = stuck_drain(Time::MAX);
        history.oracle.failed(&history.namespace.pods["0"], T + failed);
        assert!(history.evicts("0", told(T + 110)));
        assert_eq!(history.evicts("3", told(T + next)), is_accepted, "{failed} {next}");
    }
}

#[test]
fn a_pod_that_is_settling_when_another_is_forced_can_be_its_replacement() {
    for (min_ready, ready_for, is_accepted) in [(4000, 5000, true), (4000, 5001, false), (0, 1, false)] {
        let mut history = stuck_drain(Time::MAX);
        history.write(0, 1, Rules { min_ready, ..history.namespace.budgets["1"].rules });
        history.change_pod(T, "1", |pod| pod.status.ready_since = T + 100 - ready_for);
        assert!(history.evicts("0", told(T + 100)));
        assert_eq!(history.evicts("3", told(T + 150)), is_accepted, "{min_ready} {ready_for}");
    }
}
