//! Drains that are played step by step, with no fault, to pin down times that a real cluster would take hours for.

mod outdated;
mod schedules;
mod tenants;

use super::{
    model::{
        Action, App, Caller, Choice, Cluster, Drain, Drainer, Limit, Namespace, Pod, Rules, SECOND, Shape,
        Time,
    },
    peers::SURGE_TIMEOUT,
    scripts::Script,
    setup::Focus,
    world::World,
};

const MINUTE: Time = 60 * SECOND;
const SHUT: Limit = Limit::MaxUnavailable(0);
const ONE: Limit = Limit::MaxUnavailable(1);

fn plain(limit: Limit) -> Rules {
    Rules::new(Choice::App(0), limit)
}

fn surging(limit: Limit) -> Rules {
    Rules { surge: true, ..plain(limit) }
}

/// One namespace, in which each application has a budget of its own.
fn world(focus: &[Focus], apps: &[(Shape, usize, Rules)]) -> World {
    let mut world = World::focused(0, focus);
    let namespace = Namespace {
        apps: apps.iter().map(|(shape, size, _)| App::new(*shape, *size)).collect(),
        ..Namespace::default()
    };
    world.cluster = Cluster { namespaces: vec![namespace], ..Cluster::default() };
    let budgets =
        apps.iter().enumerate().map(|(app, (.., rules))| Rules { choice: Choice::App(app), ..*rules });
    world.drafts = vec![budgets.collect()];
    world.start();
    world.wait(30 * SECOND);
    world
}

/// With the pod in the first slot, which is on node 0.
fn one_app(shape: Shape, size: usize, rules: Rules) -> (World, Pod) {
    let world = world(&[Focus::Drains], &[(shape, size, rules)]);
    let pod = world.pod(0, 0);
    (world, pod)
}

/// Two stores on local volumes, with a pod on each node.
fn two_stores(second: Rules) -> World {
    let stores = [(Shape::StatefulSet, 3, plain(ONE)), (Shape::StatefulSet, 3, second)];
    world(&[Focus::Drains, Focus::Script(Script::Upgrades)], &stores)
}

impl World {
    fn wait(&mut self, time: Time) {
        self.run_until(self.now + time).unwrap();
    }

    fn pod(&self, app: usize, slot: usize) -> Pod {
        self.cluster[0].active_pods(app).find(|pod| pod.slot == slot).unwrap().clone()
    }

    fn mark_node(&mut self, zone: usize, drainer: Drainer) {
        self.begin_drain(Drain::new(zone, self.now, drainer));
        self.wait(100);
    }

    /// Asks for the pods every 5 s, until they are gone or `time` has passed. Returns how long that took.
    fn keep_asking(&mut self, drainer: Drainer, pods: &[&Pod], time: Time) -> Time {
        let began = self.now;
        while self.now < began + time && pods.iter().any(|pod| self.is_still_active(pod)) {
            for pod in pods {
                self.ask_as(drainer, pod, Action::Evict);
            }
            self.wait(5 * SECOND);
        }
        self.now - began
    }

    fn fail_for(&mut self, pod: &Pod, time: Time) {
        self.oracles[0].lost(pod, self.now);
        self.cluster[0].pods.get_mut(&pod.name).unwrap().status.ready = false;
        self.store_pod(0, &pod.name);
        self.turn_ready(0, &pod.name, time..time + 1);
        self.wait(SECOND);
    }

    fn says(&self) -> String {
        self.last_refusal.as_ref().unwrap().to_string()
    }

    fn is_detached(&self, pod: &Pod) -> bool {
        self.cluster[0].pods[&pod.name].detached
    }

    fn is_waiting(&self, pod: &Pod) -> bool {
        self.cluster[0].pods[&pod.name]
            .pending
            .as_ref()
            .is_some_and(|record| record.contains(r#""status":"True""#))
    }
}

#[test]
fn without_a_drain_only_a_repeat_by_the_same_caller_begins_a_surge() {
    let cases = [
        (500, Caller::Person, 0),
        (3 * SECOND, Caller::Person, 1),
        (29 * SECOND, Caller::Person, 1),
        (32 * SECOND, Caller::Person, 0),
        (5 * SECOND, Caller::Operator, 0),
    ];
    for (gap, caller, surges) in cases {
        let (mut world, pod) = one_app(Shape::Deployment, 1, surging(ONE));
        world.ask(0, &pod.name, Action::Evict, Caller::Person);
        world.wait(gap);
        assert!(world.says().contains("if you drain the pod's node, or ask again"), "{}", world.says());
        world.ask(0, &pod.name, Action::Evict, caller);
        world.wait(5 * MINUTE);
        assert_eq!((world.totals.surges, world.is_still_active(&pod)), (surges, true), "{gap} {caller:?}");
        assert!(!world.is_detached(&pod));
    }
}

#[test]
fn a_last_pod_that_is_tried_now_and_then_stays_for_good_and_a_later_cordon_moves_nothing() {
    let (mut world, pod) = one_app(Shape::Deployment, 1, surging(ONE));
    for _ in 0..30 {
        world.ask(0, &pod.name, Action::Evict, Caller::Person);
        world.wait(MINUTE);
    }
    world.mark_node(0, Drainer::Person);
    world.wait(MINUTE);
    assert_eq!((world.totals.surges, world.is_still_active(&pod)), (0, true));
}

#[test]
fn a_drain_that_is_stopped_moves_no_pod_and_can_be_run_again() {
    let (mut world, pod) = one_app(Shape::Deployment, 6, surging(SHUT));
    let pods = [&pod, &world.pod(0, 3)];
    world.mark_node(0, Drainer::Person);
    world.keep_asking(Drainer::Person, &pods, SECOND);
    world.wait(SURGE_TIMEOUT + 10 * SECOND);
    assert_eq!((world.totals.surges, world.cluster[0].active_pods(0).count()), (1, 6));
    assert!(pods.iter().all(|pod| world.is_still_active(pod) && !world.is_detached(pod)));
    assert!(world.keep_asking(Drainer::Person, &pods, MINUTE) <= 25 * SECOND);
}

#[test]
fn a_last_pod_still_gets_its_replacement_when_a_stopped_drain_is_run_again() {
    let (mut world, pod) = one_app(Shape::Deployment, 1, surging(ONE));
    world.mark_node(0, Drainer::Person);
    world.keep_asking(Drainer::Person, &[&pod], SECOND);
    world.wait(2 * SURGE_TIMEOUT);
    let pod = world.pod(0, 0);
    world.keep_asking(Drainer::Person, &[&pod], MINUTE);
    assert_eq!((world.totals.surges, world.is_still_active(&pod)), (2, false));
}

#[test]
fn one_ask_begins_no_second_surge_however_soon_the_first_ends() {
    let (mut world, pod) = one_app(Shape::Deployment, 1, surging(ONE));
    world.mark_node(0, Drainer::Person);
    world.keep_asking(Drainer::Person, &[&pod], SECOND);
    assert!(world.is_detached(&pod));
    for rules in [plain(ONE), surging(ONE)] {
        world.write_budget(0, "budget0", rules);
        world.wait(5 * SECOND);
    }
    assert_eq!((world.totals.surges, world.is_still_active(&pod)), (1, true));
    world.keep_asking(Drainer::Person, &[&pod], MINUTE);
    assert_eq!((world.totals.surges, world.is_still_active(&pod)), (2, false));
}

#[test]
fn levee_finishes_a_move_for_an_autoscaler_that_has_stopped_asking() {
    for drainer in [Drainer::Karpenter, Drainer::ClusterAutoscaler] {
        let (mut world, pod) = one_app(Shape::Deployment, 1, surging(ONE));
        world.starts_held_until = world.now + 20 * SECOND;
        world.mark_node(0, drainer);
        world.keep_asking(drainer, &[&pod], 10 * SECOND);
        assert_eq!(world.cluster[0].pods[&pod.name].is_marked, drainer == Drainer::Karpenter);
        if drainer == Drainer::ClusterAutoscaler {
            world.end_drain(0);
        }
        world.wait(40 * SECOND);
        assert_eq!((world.totals.surges, world.is_still_active(&pod)), (1, false), "{drainer:?}");
    }
}

#[test]
fn the_time_of_failed_surges_adds_up_across_cordons() {
    let (mut world, pod) = one_app(Shape::Deployment, 1, surging(ONE));
    world.starts_held_until = Time::MAX / 2;
    let mut drains = 0;
    while world.is_still_active(&pod) && drains < 5 {
        drains += 1;
        world.mark_node(0, Drainer::Person);
        world.keep_asking(Drainer::Person, &[&pod], 25 * SECOND);
        world.end_drain(0);
        world.wait(15 * MINUTE);
    }
    assert_eq!(drains, 3);
}

#[test]
fn a_delete_that_a_replica_set_no_longer_wants_does_not_keep_a_pod_from_its_surge() {
    let (mut world, pod) = one_app(Shape::Deployment, 3, surging(SHUT));
    world.ask(0, &pod.name, Action::Delete, Caller::ReplicaSetController);
    world.wait(5 * SECOND);
    world.keep_asking(Drainer::Person, &[&pod], 25 * SECOND);
    assert_eq!((world.totals.surges, world.is_still_active(&pod)), (1, false));
}

#[test]
fn a_deadline_survives_an_autoscalers_break_of_under_an_hour_and_no_uncordon() {
    let cases = [
        (Drainer::ClusterAutoscaler, 55 * MINUTE, false),
        (Drainer::ClusterAutoscaler, 65 * MINUTE, true),
        (Drainer::Person, MINUTE, true),
    ];
    for (drainer, pause, stays) in cases {
        let (mut world, pod) =
            one_app(Shape::StatefulSet, 3, Rules { deadline: Some(3 * MINUTE), ..plain(SHUT) });
        world.mark_node(0, drainer);
        world.keep_asking(drainer, &[&pod], 2 * MINUTE);
        world.end_drain(0);
        world.wait(pause / 2);
        world.start_peer(0);
        world.move_lease(1);
        world.wait(pause / 2);
        assert_eq!(world.is_waiting(&pod), !stays);
        world.mark_node(0, drainer);
        world.keep_asking(drainer, &[&pod], 2 * MINUTE);
        assert_eq!(world.is_still_active(&pod), stays, "{drainer:?} {pause}");
    }
}

#[test]
fn a_moment_of_room_does_not_reset_a_deadline() {
    let (mut world, pod) =
        one_app(Shape::StatefulSet, 3, Rules { deadline: Some(15 * SECOND), ..plain(ONE) });
    let flapping = world.pod(0, 1);
    world.mark_node(0, Drainer::Person);
    for _ in 0..5 {
        for ready in [false, true] {
            world.oracles[0].lost(&flapping, world.now);
            world.cluster[0].pods.get_mut(&flapping.name).unwrap().status.ready = ready;
            world.store_pod(0, &flapping.name);
            world.wait(SECOND);
            if !ready {
                world.ask_as(Drainer::Person, &pod, Action::Evict);
            }
            world.wait(1500);
        }
    }
    assert!(!world.is_still_active(&pod));
}

#[test]
fn a_waiting_pod_is_written_to_once() {
    for (rules, most_for_each_that_goes) in [(plain(ONE), 1), (surging(SHUT), 2)] {
        let (mut world, _) = one_app(Shape::Deployment, 90, rules);
        let pods = world.pods_in(0);
        world.mark_node(0, Drainer::Person);
        world.keep_asking(Drainer::Person, &Vec::from_iter(&pods), 90 * SECOND);
        let gone = pods.iter().filter(|pod| !world.is_still_active(pod)).count() as u64;
        assert!(gone >= 8, "{gone}");
        assert!(world.totals.records <= 30 + most_for_each_that_goes * gone, "{gone} {:?}", world.totals);
    }
}

#[test]
fn a_forgotten_drain_delays_others_by_under_a_minute() {
    for has_asked in [false, true] {
        let mut world = two_stores(plain(ONE));
        let (older, younger) = (world.pod(0, 1), world.pod(0, 0));
        world.mark_node(1, Drainer::Person);
        if has_asked {
            world.fail_for(&world.pod(0, 2), 8 * SECOND);
            world.keep_asking(Drainer::Person, &[&older], SECOND);
        }
        world.wait(5 * SECOND);
        world.mark_node(0, Drainer::Person);
        let took = world.keep_asking(Drainer::Person, &[&younger], 2 * MINUTE);
        assert!(world.says().contains("for the drain of node node1"), "{}", world.says());
        assert!((20 * SECOND..=MINUTE).contains(&took), "{has_asked} {took}");
    }
}

#[test]
fn a_stuck_drain_keeps_no_room_for_a_pod_that_it_never_reaches() {
    let mut world = two_stores(plain(SHUT));
    let (stuck, younger) = (world.pod(1, 0), world.pod(0, 1));
    world.mark_node(0, Drainer::Karpenter);
    world.mark_node(1, Drainer::Karpenter);
    world.keep_asking(Drainer::Karpenter, &[&stuck, &younger], 25 * SECOND);
    assert!(world.is_still_active(&younger));
    world.keep_asking(Drainer::Karpenter, &[&stuck, &younger], 15 * SECOND);
    assert!(!world.is_still_active(&younger));
}

#[test]
fn a_drain_that_pods_have_to_return_to_keeps_its_place_through_a_pause() {
    let mut world = two_stores(plain(ONE));
    let (first, second, younger) = (world.pod(0, 1), world.pod(1, 1), world.pod(1, 0));
    world.fail_for(&world.pod(1, 2), 20 * SECOND);
    world.mark_node(1, Drainer::Person);
    world.keep_asking(Drainer::Person, &[&first, &second], 10 * SECOND);
    world.mark_node(0, Drainer::Person);
    world.keep_asking(Drainer::Person, &[&younger], 5 * MINUTE);
    assert!(world.is_still_active(&younger));
    assert_eq!(world.keep_asking(Drainer::Person, &[&second], MINUTE), 5 * SECOND);
}

#[test]
fn a_circle_that_deletes_have_made_is_named_and_its_advice_ends_it() {
    let mut world = two_stores(plain(ONE));
    let held = [world.pod(1, 0), world.pod(0, 1)];
    for node in 0..2 {
        world.mark_node(node, Drainer::Person);
        world.ask(0, &world.pod(node, node).name, Action::Delete, Caller::Person);
    }
    world.wait(5 * SECOND);
    world.keep_asking(Drainer::Person, &[&held[0], &held[1]], 10 * SECOND);
    for pod in &held {
        world.keep_asking(Drainer::Person, &[pod], SECOND);
        let says = world.says();
        assert!(says.contains("wait for each other") && says.contains("`kubectl uncordon node1`"), "{says}");
    }
    world.end_drain(1);
    assert!(world.keep_asking(Drainer::Person, &[&held[0]], MINUTE) <= 15 * SECOND);
}

#[test]
fn a_pod_that_is_starting_waits_for_the_older_drain_and_one_that_stays_unready_does_not() {
    for (unready_for, leaves_first) in [(20 * SECOND, false), (10 * MINUTE, true)] {
        let mut world = two_stores(plain(ONE));
        let (older, starting) = (world.pod(0, 0), world.pod(0, 1));
        world.cluster[0].pods.get_mut(&starting.name).unwrap().status.ready_since = world.now;
        world.fail_for(&starting, unready_for);
        for node in 0..2 {
            world.mark_node(node, Drainer::Person);
        }
        world.keep_asking(Drainer::Person, &[&older, &starting], 15 * SECOND);
        assert!(world.is_still_active(&starting));
        world.keep_asking(Drainer::Person, &[&older, &starting], 2 * MINUTE);
        assert_eq!([&older, &starting].map(|pod| world.is_still_active(pod)), [leaves_first, !leaves_first]);
    }
}

#[test]
fn a_node_that_is_cordoned_again_before_its_pod_is_back_goes_first() {
    let mut world = two_stores(plain(ONE));
    let held = [world.pod(0, 0), world.pod(1, 0), world.pod(1, 1)];
    world.mark_node(1, Drainer::Person);
    world.starts_held_until = world.now + 20 * SECOND;
    world.keep_asking(Drainer::Person, &[&world.pod(0, 1)], 10 * SECOND);
    world.end_drain(1);
    world.wait(5 * SECOND);
    for node in 0..2 {
        world.mark_node(node, Drainer::Person);
    }
    world.keep_asking(Drainer::Person, &Vec::from_iter(&held), 15 * SECOND);
    assert_eq!(held.each_ref().map(|pod| world.is_still_active(pod)), [true, true, false]);
}

#[test]
fn drains_that_begin_as_their_cordons_lose_their_places_still_take_turns() {
    for wait in (29_000..30_200).step_by(100) {
        let mut world = two_stores(plain(ONE));
        for node in 0..2 {
            world.begin_drain(Drain::new(node, world.now, Drainer::Person));
        }
        world.wait(wait);
        let pods = [world.pod(0, 0), world.pod(1, 1), world.pod(1, 0), world.pod(0, 1)];
        for pod in &pods {
            world.ask_as(Drainer::Person, pod, Action::Evict);
            world.wait(90);
        }
        world.keep_asking(Drainer::Person, &Vec::from_iter(&pods), 15 * SECOND);
        let [first, second, third, fourth] = pods.each_ref().map(|pod| world.is_still_active(pod));
        assert!(first == third && second == fourth && first != second, "{wait}");
    }
}

#[test]
fn at_the_end_of_a_run_only_a_rollout_that_a_shut_budget_by_role_holds_gets_a_persons_help() {
    let cases = [
        (Choice::Replicas(0), SHUT, 1, true),
        (Choice::Replicas(0), ONE, 1, false),
        (Choice::Replicas(0), SHUT, 2, false),
        (Choice::App(0), SHUT, 1, false),
    ];
    for (choice, limit, size, is_helped) in cases {
        let (mut world, old) = one_app(Shape::Deployment, size, plain(ONE));
        world.roll(0, 0, false);
        let new = Pod { name: "new".into(), revision: old.revision + 1, is_primary: true, ..old.clone() };
        let namespace = &mut world.cluster[0];
        namespace.budgets.get_mut("budget0").unwrap().rules = Rules::new(choice, limit);
        namespace.pods.get_mut(&old.name).unwrap().is_primary = false;
        namespace.pods.insert(new.name.clone(), new);
        world.release_last_of_role(0);
        assert_eq!(world.is_still_active(&old), !is_helped, "{choice:?} {limit:?} {size}");
    }
}
