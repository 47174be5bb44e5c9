//! What a policy's defaults let through, and what a binding one imposes.

use super::*;
use crate::budgets::{
    api::Owner,
    keep::io::{Act, Ruling, Slip},
    machines::Input,
    simulation::model::Policy,
};

impl World {
    /// Whether a delete by this caller passes.
    fn deletes(&mut self, pod: &Pod, caller: Caller) -> bool {
        self.ask(0, &pod.name, Action::Delete, caller);
        self.wait(5 * SECOND);
        !self.is_still_active(pod)
    }

    fn bind(&mut self, template: Rules) {
        let uid = self.next_serial();
        let policy = Policy {
            uid,
            version: 0,
            generation: 1,
            only_production: false,
            only_app: None,
            binding: true,
            template,
            status: None,
        };
        self.cluster.policies.insert("default".into(), policy);
        self.store_policy("default");
        self.wait(10 * SECOND);
    }
}

#[test]
fn a_careful_rollout_waits_for_a_pod_on_its_way_back_for_ten_minutes_at_most() {
    let careful = Rules { frees_rollouts: true, is_careful: true, ..plain(ONE) };
    let (mut world, evicted) = one_app(Shape::StatefulSet, 3, careful);
    world.starts_held_until = 60 * MINUTE;
    world.keep_asking(Drainer::Person, &[&evicted], MINUTE);
    let next = world.pod(0, 2);
    world.wait(9 * MINUTE);
    assert!(!world.deletes(&next, Caller::StatefulSetController));
    // The controller sleeps until levee ends the record of its wait.
    let is_waiting =
        |world: &World| world.pod(0, 2).pending.is_some_and(|it| it.contains(r#""status":"True""#));
    assert!(is_waiting(&world));
    world.wait(MINUTE + 30 * SECOND);
    assert!(
        !world.is_still_active(&next)
            || (!is_waiting(&world) && world.deletes(&next, Caller::StatefulSetController))
    );

    // With no room at all it could never roll.
    let (mut world, pod) = one_app(Shape::StatefulSet, 3, Rules { limit: SHUT, ..careful });
    world.starts_held_until = 60 * MINUTE;
    assert!(world.deletes(&pod, Caller::StatefulSetController));
    assert!(world.deletes(&world.pod(0, 2), Caller::StatefulSetController));
}

#[test]
fn only_an_administrator_forces_a_drain_and_a_binding_policy_lets_that_pass_a_tenants_budget() {
    let (mut world, pod) = one_app(Shape::StatefulSet, 3, plain(SHUT));
    world.mark_node(0, Drainer::Person);
    assert!(!world.deletes(&pod, Caller::Administrator));
    world.bind(Rules { admits_forced_drains: true, ..plain(ONE) });
    assert!(!world.deletes(&pod, Caller::Person));
    assert!(!world.deletes(&world.pod(0, 1), Caller::Administrator));
    assert!(world.deletes(&pod, Caller::Administrator));
}

#[test]
fn a_binding_deadline_passes_a_tenants_budget_and_freeze_whatever_owns_the_pods() {
    for shape in [Shape::StatefulSet, Shape::Sizeless, Shape::Bare] {
        let (mut world, pod) = one_app(shape, 3, Rules { freeze: Some((0, 59)), ..plain(SHUT) });
        world.bind(Rules { deadline: Some(MINUTE), ..plain(ONE) });
        world.mark_node(0, Drainer::Person);
        let waited = world.keep_asking(Drainer::Person, &[&pod], 5 * MINUTE);
        assert!((MINUTE..MINUTE + 20 * SECOND).contains(&waited), "{shape:?}: {waited}");
    }
}

#[test]
fn a_tenants_short_deadline_does_not_pass_the_floor() {
    let (mut world, pod) = one_app(Shape::StatefulSet, 3, Rules { deadline: Some(SECOND), ..plain(SHUT) });
    world.bind(Rules { deadline: Some(2 * MINUTE), ..plain(SHUT) });
    world.mark_node(0, Drainer::Person);
    assert!((2 * MINUTE..3 * MINUTE).contains(&world.keep_asking(Drainer::Person, &[&pod], 5 * MINUTE)));
}

#[test]
fn every_replica_keeps_a_workload_from_its_age_until_ten_minutes_after_its_last_pod_served() {
    let is_kept = |world: &mut World| {
        [0, 1, 2].map(|peer| {
            let object = Owner::new("apps/v1", "StatefulSet", "app0", "StatefulSet-app0");
            let act = Act::DeleteWorkload { replicas: 1, orphans_pods: false };
            let slip = Slip {
                namespace: "ns0".into(),
                object,
                act,
                caller: "ann".into(),
                keep: None,
                protection: None,
            };
            let id = world.next_serial();
            world.feed(peer, Input::ReviewSlip(id, Box::new(slip)));
            world.wait(SECOND);
            matches!(world.last_ruling.take().unwrap(), Ruling::Loses(_))
        })
    };
    let (mut world, pod) = one_app(Shape::StatefulSet, 1, plain(ONE));
    world.bind(plain(ONE));
    assert_eq!(is_kept(&mut world), [false; 3]);
    world.wait(MINUTE);
    assert_eq!(is_kept(&mut world), [true; 3]);
    world.starts_held_until = 60 * MINUTE;
    assert!(world.deletes(&pod, Caller::Person));
    world.wait(9 * MINUTE);
    assert_eq!(is_kept(&mut world), [true; 3]);
    world.wait(MINUTE);
    assert_eq!(is_kept(&mut world), [false; 3]);
}
