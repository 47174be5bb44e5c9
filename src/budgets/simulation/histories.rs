//! Histories in which the oracle has to excuse an admission, and which few seeds reach. Each is also
//! played without the excuse.

use super::{
    model::{Action, App, Budget, Choice, Cluster, Container, Cordon, Limit, Pod, Shape, Status, Time},
    oracle::{Case, Knowledge, Oracle},
};

struct History {
    cluster: Cluster,
    oracle: Oracle,
    /// Nothing else refuses what levee admits.
    lands: bool,
}

impl History {
    /// A StatefulSet whose four pods serve, under one budget.
    fn new(choice: Choice, limit: Limit) -> Self {
        let pod = |slot: usize| Pod {
            name: slot.to_string(),
            uid: slot as u64,
            slot,
            status: Status { ready: true, ..Status::default() },
            container: Container::Running { image: 0 },
            ..Pod::default()
        };
        let cluster = Cluster {
            apps: vec![App::new(Shape::StatefulSet, 4)],
            pods: (0..4).map(|slot| (slot.to_string(), pod(slot))).collect(),
            budgets: [("budget".to_owned(), Budget::new(9, choice, limit))].into(),
            ..Cluster::default()
        };
        let mut oracle = Oracle::default();
        oracle.observe(&cluster, 0);
        Self { cluster, oracle, lands: true }
    }

    fn change(&mut self, now: Time, change: impl FnOnce(&mut Cluster)) {
        change(&mut self.cluster);
        self.oracle.observe(&self.cluster, now);
    }

    fn accepts(&mut self, now: Time, action: Action, pod: &str, knowledge: &Knowledge) -> bool {
        let (pod, lands) = (&self.cluster.pods[pod], self.lands);
        let case = Case { request: now, pod, action, knowledge, as_teardown: false, lands };
        self.oracle.admit(&self.cluster, &case, now).is_ok()
    }
}

/// Of a replica with no lag.
fn arrived(time: Time) -> Knowledge {
    Knowledge { arrived: time, pods: time, budgets: time, workloads: time, ..Knowledge::default() }
}

#[test]
fn a_scale_downs_delete_may_overtake_only_an_eviction_that_was_waiting() {
    for (eviction, is_accepted) in [(100, true), (125, false)] {
        let mut history = History::new(Choice::App(0), Limit::MinAvailable(3));
        history.change(110, |cluster| cluster.apps[0].size = 2);
        assert!(history.accepts(120, Action::Delete, "3", &arrived(115)));
        assert_eq!(history.accepts(130, Action::Evict, "0", &arrived(eviction)), is_accepted);
    }
}

#[test]
fn only_a_lagging_replica_may_pair_an_old_size_with_a_new_role() {
    for (workloads, is_accepted) in [(50, true), (150, false)] {
        let mut history = History::new(Choice::Replicas(0), Limit::MaxUnavailable(1));
        history.change(100, |cluster| {
            cluster.apps[0].size = 5;
            cluster.pods.get_mut("0").unwrap().is_primary = true;
        });
        let knowledge = Knowledge { workloads, ..arrived(150) };
        assert_eq!(history.accepts(160, Action::Evict, "1", &knowledge), is_accepted);
    }
}

#[test]
fn the_next_deadline_runs_from_a_pods_first_admission() {
    for (next, is_accepted) in [(200, true), (199, false)] {
        let mut history = History::new(Choice::App(0), Limit::MaxUnavailable(0));
        history.change(0, |cluster| cluster.budgets.get_mut("budget").unwrap().deadline = Some(100));
        history.oracle.cordons.push(Cordon { zone: 0, from: 0, until: Time::MAX });
        history.oracle.first_refusals.extend([(0, 0), (3, 0)]);
        for (now, lands) in [(100, false), (110, true)] {
            history.lands = lands;
            assert!(history.accepts(now, Action::Evict, "0", &arrived(now)));
        }
        assert_eq!(history.accepts(next, Action::Evict, "3", &arrived(next)), is_accepted);
    }
}
