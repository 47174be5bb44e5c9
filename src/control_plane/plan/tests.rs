use k8s_openapi::jiff::SignedDuration;

use super::*;
use crate::{
    control_plane::{
        api::{MachineHealth, Trouble, Version},
        record::Cause,
    },
    runtime::meta::Key,
};

const NOON: Timestamp = Timestamp::constant(1_800_014_400, 0);
const POLICY: Policy = Policy {
    settle: Duration::from_secs(300),
    cooldown: Duration::from_secs(900),
    max_attempts: NonZeroU32::new(2).unwrap(),
};
const DISK_PRESSURE: MachineHealth =
    MachineHealth { unready: true, failed: false, trouble: Trouble { components: false, etcd: false } };
const UNREACHABLE: MachineHealth =
    MachineHealth { trouble: Trouble { components: true, etcd: true }, ..DISK_PRESSURE };
const API_SERVER_DOWN: MachineHealth =
    MachineHealth { unready: true, failed: true, trouble: Trouble { components: true, etcd: false } };

fn minutes_ago(minutes: i64) -> Timestamp {
    NOON - SignedDuration::from_mins(minutes)
}

/// Healthy Machines, a day old, of a KCP that wants three, in a Cluster that has the domains `a` and `b`.
fn plane<const N: usize>(placement: [&str; N]) -> Plane {
    let domains = [("a".into(), true), ("b".into(), true)].into();
    let machine = |(index, domain): (usize, &str)| Machine {
        name: format!("cp-{index}"),
        domain: Some(domain.into()),
        created: minutes_ago(24 * 60),
        ..Default::default()
    };
    let kcp = ControlPlane {
        api: Version::V1beta2,
        key: Key::default(),
        uid: String::new(),
        resource_version: String::new(),
        off_limits: false,
        opted_out: false,
        observed: true,
        kubernetes_version: "v1.34.0".into(),
        replicas: 3,
        ready: 3,
        trouble: Trouble::default(),
        surges: true,
        outdated: false,
        timestamp: None,
        record: None,
    };
    Plane {
        cluster: Arc::new(Cluster { observed: true, domains, ..Default::default() }),
        kcp: Arc::new(kcp),
        machines: placement.into_iter().enumerate().map(machine).map(Arc::new).collect(),
    }
}

fn stranded() -> Plane {
    plane(["a", "b", "c"])
}

fn open(at: Timestamp) -> Record {
    Record {
        domains: vec!["a".into(), "b".into()],
        attempt: 1,
        ..Record::open(at, Cause::DomainRemoved, 3, None)
    }
}

fn closed(outcome: Outcome, attempt: u32) -> Record {
    Record { attempt, ended_at: Some(minutes_ago(60)), outcome: Some(outcome), ..open(minutes_ago(90)) }
}

impl Plane {
    fn with(mut self, edit: impl FnOnce(&mut ControlPlane)) -> Self {
        edit(Arc::make_mut(&mut self.kcp));
        self
    }

    fn after(self, record: Record) -> Self {
        self.with(|kcp| (kcp.timestamp, kcp.record) = (Some(record.at), Some(record)))
    }

    fn created(mut self, at: Timestamp) -> Self {
        self.machines.iter_mut().for_each(|machine| Arc::make_mut(machine).created = at);
        self
    }

    fn machine(mut self, index: usize, edit: impl FnOnce(&mut Machine)) -> Self {
        edit(Arc::make_mut(&mut self.machines[index]));
        self
    }

    fn sick(self, index: usize, health: MachineHealth) -> Self {
        self.machine(index, |machine| machine.health = health)
    }

    fn without_surge(self) -> Self {
        self.with(|kcp| kcp.surges = false)
    }

    fn retries(&self) -> Record {
        match self.verdict() {
            Verdict::Retry(record) => record,
            other => panic!("no retry: {other:?}"),
        }
    }

    fn verdict(&self) -> Verdict {
        self.judge(&POLICY, POLICY.settle, NOON)
    }

    fn held(&self) -> Option<Reason> {
        if let Verdict::Hold(_, hold) = self.verdict() { Some(hold.reason) } else { None }
    }

    fn closes(&self) -> Option<Outcome> {
        if let Verdict::Close(record) = self.verdict() { record.outcome } else { None }
    }

    fn rolls(&self) -> Record {
        match self.verdict() {
            Verdict::Roll(_, record) => record,
            other => panic!("no rollout: {other:?}"),
        }
    }
}

#[test]
fn a_reported_domain_counts_only_where_the_spec_has_none_and_the_cluster_lists_it() {
    let cause = |asked: [Option<&str>; 3], reported: &str| {
        let mut plane = plane(["a"; 3]);
        for (index, asked) in asked.into_iter().enumerate() {
            plane = plane.machine(index, |machine| {
                machine.domain = asked.map(Into::into);
                machine.reported_domain = Some(reported.into());
            });
        }
        plane.need().map(|need| need.cause)
    };
    assert_eq!(cause([None; 3], "a"), Some(Cause::Imbalanced));
    assert_eq!(cause([None; 3], "a-rack-1"), None);
    assert_eq!(cause([Some("a"), Some("b"), Some("b")], "a"), None);
}

#[test]
fn the_gravest_hold_is_the_one_reported() {
    type Spoil = fn(&mut Cluster, &mut ControlPlane);
    let mildest_first: [(Reason, Spoil); 9] = [
        (Reason::Cooldown, |_, kcp| kcp.timestamp = Some(minutes_ago(1))),
        (Reason::GaveUp, |_, kcp| kcp.record = Some(closed(Outcome::NotConverged, 2))),
        (Reason::Unhealthy, |_, kcp| kcp.ready = 2),
        (Reason::UpgradePending, |cluster, _| cluster.topology_version = Some("v1.35.0".into())),
        (Reason::Scaling, |_, kcp| kcp.replicas = 5),
        (Reason::RollingOut, |_, kcp| kcp.outdated = true),
        (Reason::Scheduled, |_, kcp| kcp.timestamp = Some(minutes_ago(-1))),
        (Reason::NotObserved, |cluster, _| cluster.observed = false),
        (Reason::NoEligibleDomain, |cluster, _| cluster.domains = [("a".into(), false)].into()),
    ];
    let mut plane = stranded();
    for (reason, spoil) in mildest_first {
        spoil(Arc::make_mut(&mut plane.cluster), Arc::make_mut(&mut plane.kcp));
        let verdict = plane.judge(&POLICY, Duration::ZERO, NOON);
        assert!(
            matches!(&verdict, Verdict::Hold(_, hold) if hold.reason == reason),
            "{reason:?}: {verdict:?}"
        );
    }
}

#[test]
fn a_good_placement_is_never_held() {
    assert_eq!(plane(["a", "b", "a"]).with(|kcp| kcp.ready = 0).verdict(), Verdict::Nothing);
}

#[test]
fn a_timed_hold_says_how_long_it_lasts() {
    let remaining =
        |plane: Plane, needed_for| match plane.judge(&POLICY, Duration::from_secs(needed_for), NOON) {
            Verdict::Hold(_, hold) => (hold.reason, hold.remaining.unwrap().as_secs()),
            other => panic!("not held: {other:?}"),
        };
    assert_eq!(remaining(stranded(), 299), (Reason::Settling, 1));
    let planned = stranded().with(|kcp| kcp.timestamp = Some(minutes_ago(-10)));
    assert_eq!(remaining(planned, 300), (Reason::Scheduled, 600));
    let long = Record { ended_at: Some(minutes_ago(14)), ..closed(Outcome::Converged, 1) };
    assert_eq!(remaining(stranded().after(long), 300), (Reason::Cooldown, 60));
}

#[test]
fn without_surge_an_unready_machine_is_tolerated_only_if_it_goes_first() {
    let rolls = |plane: Plane| match plane.without_surge().held() {
        None => true,
        Some(Reason::Unhealthy) => false,
        other => panic!("held for {other:?}"),
    };
    for health in [DISK_PRESSURE, UNREACHABLE] {
        assert!(rolls(stranded().sick(2, health)));
        assert!(!rolls(stranded().sick(0, health)));
        assert!(rolls(stranded().sick(0, health).machine(0, |m| m.marked = true)));
    }
    assert!(rolls(stranded().sick(0, API_SERVER_DOWN)));
    assert!(!rolls(stranded().sick(2, API_SERVER_DOWN).machine(1, |m| m.marked = true)));

    // Of two outside the domains the older goes, or else the first by name. Having no domain is outside.
    let two_out = || plane(["a", "c", "c"]).sick(2, UNREACHABLE);
    assert!(!rolls(two_out()));
    assert!(rolls(two_out().machine(2, |m| m.created = minutes_ago(9999))));
    assert!(!rolls(stranded().sick(2, UNREACHABLE).machine(0, |m| m.domain = None)));
}

#[test]
fn an_unready_machine_is_tolerated_only_if_it_is_all_that_is_wrong_and_the_need_is_urgent() {
    let tolerated = || stranded().without_surge().sick(2, API_SERVER_DOWN);
    assert_eq!(tolerated().with(|kcp| (kcp.ready, kcp.trouble.components) = (2, true)).held(), None);
    for plane in [
        tolerated().with(|kcp| kcp.surges = true),
        tolerated().with(|kcp| kcp.ready = 1),
        tolerated().with(|kcp| kcp.trouble.etcd = true),
        tolerated().sick(0, DISK_PRESSURE),
        stranded().without_surge().with(|kcp| kcp.ready = 2),
        plane(["a", "a", "a"]).without_surge().sick(0, API_SERVER_DOWN),
    ] {
        assert_eq!(plane.held(), Some(Reason::Unhealthy), "{plane:?}");
    }
}

#[test]
fn a_full_count_of_ready_replicas_does_not_prove_health() {
    assert_eq!(stranded().sick(0, API_SERVER_DOWN).ready(), 2);
    for plane in [
        stranded().sick(0, API_SERVER_DOWN),
        stranded().with(|kcp| kcp.trouble.components = true),
        stranded().with(|kcp| kcp.trouble.etcd = true),
    ] {
        assert_eq!(plane.held(), Some(Reason::Unhealthy), "{plane:?}");
    }
}

#[test]
fn a_surge_machine_makes_no_need_and_hides_none() {
    let cause = |placement: [&str; 4]| plane(placement).need().map(|need| need.cause);
    assert_eq!(cause(["a", "a", "b", "a"]), None);
    assert_eq!(cause(["a", "a", "a", "a"]), Some(Cause::Imbalanced));
    assert_eq!(cause(["c", "c", "c", "a"]), Some(Cause::DomainRemoved));
}

#[test]
fn a_machine_that_is_being_deleted_makes_no_need_but_delays_one() {
    let deleting = |index: usize| {
        let mut plane = stranded();
        Arc::make_mut(&mut plane.machines[index]).deleting = true;
        plane
    };
    assert_eq!(deleting(2).verdict(), Verdict::Nothing);
    assert_eq!(deleting(0).held(), Some(Reason::Scaling));
}

#[test]
fn the_timestamp_is_a_whole_second_later_than_every_machine() {
    let now = NOON + SignedDuration::from_millis(250);
    let judge = |plane: Plane| plane.judge(&POLICY, POLICY.settle, now);
    assert_eq!(judge(stranded().created(NOON)), Verdict::Wait(Duration::from_millis(750)));
    let verdict = judge(stranded().created(NOON - SignedDuration::from_secs(1)));
    assert!(matches!(&verdict, Verdict::Roll(_, record) if *record == open(NOON)), "{verdict:?}");
}

#[test]
fn attempts_add_up_only_while_the_problem_stays_the_same() {
    let next = |last| stranded().after(last).rolls().attempt;
    assert_eq!(next(closed(Outcome::NotConverged, 1)), 2);
    assert_eq!(next(closed(Outcome::Interrupted, 1)), 2);
    assert_eq!(next(closed(Outcome::Converged, 2)), 1);
    assert_eq!(next(Record { replicas: 5, ..closed(Outcome::NotConverged, 2) }), 1);
    assert_eq!(next(Record { domains: vec!["a".into()], ..closed(Outcome::NotConverged, 2) }), 1);
}

#[test]
fn the_last_request_is_carried_into_the_next_record() {
    let (request, earlier_requests) = (Some("ticket".into()), vec!["older".into()]);
    let last = Record { request, earlier_requests, ..closed(Outcome::Converged, 0) };
    let next = stranded().after(last.clone()).rolls();
    assert_eq!((next.request, next.earlier_requests), (last.request, last.earlier_requests));
}

#[test]
fn a_record_closes_once_every_machine_is_new_and_at_rest() {
    let at = minutes_ago(20);
    let done = || plane(["a", "b", "a"]).after(open(at)).created(at);
    assert_eq!(done().closes(), Some(Outcome::Converged));
    assert_eq!(stranded().after(open(at)).created(at).closes(), Some(Outcome::NotConverged));

    assert_eq!(done().created(minutes_ago(21)).closes(), None);
    assert_eq!(done().with(|kcp| kcp.observed = false).closes(), None);
    assert_eq!(done().with(|kcp| kcp.ready = 2).closes(), None);
    assert_eq!(done().with(|kcp| kcp.replicas = 1).closes(), None);
}

#[test]
fn a_running_rollout_is_never_held() {
    let running = stranded().after(open(minutes_ago(20))).with(|kcp| kcp.outdated = true);
    assert_eq!(running.verdict(), Verdict::Nothing);
    assert_eq!(running.sick(0, UNREACHABLE).verdict(), Verdict::Nothing);
}

/// A rollout of twenty minutes ago whose timestamp is gone.
fn undone(resumes: u32, retried_at: Option<Timestamp>) -> Plane {
    stranded().after(Record { resumes, retried_at, ..open(minutes_ago(20)) }).with(|kcp| kcp.timestamp = None)
}

#[test]
fn a_timestamp_that_is_undone_is_put_back_and_a_later_one_is_left() {
    let with = |timestamp| undone(0, None).with(|kcp| kcp.timestamp = timestamp);
    for timestamp in [None, Some(minutes_ago(30))] {
        let resumed = Record { resumes: 1, retried_at: Some(NOON), ..open(minutes_ago(20)) };
        assert_eq!(with(timestamp).retries(), resumed);
    }
    for timestamp in [minutes_ago(10), minutes_ago(-30)] {
        assert_eq!(with(Some(timestamp)).closes(), Some(Outcome::Interrupted));
    }
    assert_eq!(with(None).created(minutes_ago(10)).closes(), Some(Outcome::NotConverged));
}

#[test]
fn a_fight_over_the_timestamp_slows_down_and_ends() {
    assert_eq!(undone(1, Some(NOON)).verdict(), Verdict::Wait(Duration::from_secs(10)));
    assert_eq!(undone(5, Some(minutes_ago(1))).verdict(), Verdict::Wait(Duration::from_secs(100)));
    assert_eq!(undone(5, Some(minutes_ago(3))).retries().resumes, 6);
    assert_eq!(undone(6, Some(NOON)).closes(), Some(Outcome::Interrupted));
}

#[test]
fn a_rollout_is_not_resumed_at_the_cost_of_a_ready_machine_or_of_every_domain() {
    let sick = |index| undone(0, None).sick(index, DISK_PRESSURE);
    assert_eq!(sick(0).without_surge().held(), Some(Reason::Unhealthy));
    assert_eq!([sick(0).retries().resumes, sick(2).without_surge().retries().resumes], [1, 1]);
    // A Machine that is new does not go first, even with a failed component.
    let new_and_failed = undone(0, None).sick(0, API_SERVER_DOWN).machine(0, |m| m.created = minutes_ago(5));
    assert_eq!(new_and_failed.without_surge().held(), Some(Reason::Unhealthy));

    let mut nowhere = undone(0, None);
    Arc::make_mut(&mut nowhere.cluster).domains = [("a".into(), false)].into();
    assert_eq!(nowhere.held(), Some(Reason::NoEligibleDomain));
}

#[test]
fn only_a_rollout_that_is_undone_under_the_opt_out_is_aborted() {
    let outcome = |plane: Plane| aborted(&plane.kcp, NOON).and_then(|record| record.outcome);
    assert_eq!(outcome(undone(0, None).with(|kcp| kcp.opted_out = true)), Some(Outcome::Interrupted));
    assert_eq!(outcome(undone(0, None)), None);
    assert_eq!(outcome(stranded().after(open(minutes_ago(20))).with(|kcp| kcp.opted_out = true)), None);
}

#[test]
fn a_timestamp_that_cluster_api_overlooks_moves_back_to_just_after_the_newest_machine() {
    let overlooked = |record| stranded().machine(1, |m| m.created = minutes_ago(30)).after(record);
    assert_eq!(overlooked(open(NOON)).verdict(), Verdict::Wait(Duration::from_secs(3)));
    assert_eq!(overlooked(open(minutes_ago(1))).with(|kcp| kcp.observed = false).verdict(), Verdict::Nothing);

    let earliest = minutes_ago(30) + SignedDuration::from_secs(1);
    for at in [minutes_ago(1), minutes_ago(-60)] {
        let nudged = overlooked(open(at)).retries();
        assert_eq!((nudged.at, nudged.timestamp(), nudged.nudges), (at, earliest, 1));
        let next = |record| overlooked(record).with(|kcp| kcp.timestamp = Some(earliest));
        assert_eq!(next(nudged.clone()).verdict(), Verdict::Wait(Duration::from_secs(6)));
        let often = Record { nudges: u32::MAX, ..nudged.clone() };
        assert_eq!(next(often).verdict(), Verdict::Wait(Duration::from_secs(60)));
        assert_eq!(next(nudged).created(minutes_ago(2)).closes(), Some(Outcome::NotConverged));
    }
}
