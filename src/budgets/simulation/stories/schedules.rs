//! Windows, freezes and the marks that tell autoscalers of them.

use super::*;

const CLOSED: Option<(u64, u64)> = Some((1, 10));

fn marks(world: &World) -> Vec<Option<String>> {
    world.cluster[0].pods.values().map(|pod| pod.marks.get("karpenter.sh/do-not-disrupt").cloned()).collect()
}

#[test]
fn pods_are_marked_once_at_the_closing_and_a_drain_goes_on_at_the_opening() {
    let (mut world, pod) = one_app(Shape::Deployment, 2, Rules { outside_window: CLOSED, ..surging(SHUT) });
    assert_eq!(marks(&world), [None, None]);
    world.wait(32 * SECOND);
    // The pods started in the run's first second.
    assert_eq!((marks(&world), world.totals.marks), (vec![Some("600s".to_owned()); 2], 2));
    world.mark_node(0, Drainer::Person);
    world.keep_asking(Drainer::Person, &[&pod], 8 * MINUTE + 50 * SECOND);
    assert_eq!((world.is_still_active(&pod), world.totals.surges, world.totals.marks), (true, 0, 2));
    let refusal = world.last_refusal.as_ref().unwrap().to_string();
    assert!(refusal.contains("evictions open at Fri 2027-01-15 09:10 Europe/Berlin"), "{refusal}");

    assert!(world.keep_asking(Drainer::Person, &[&pod], 2 * MINUTE) < MINUTE);
    assert_eq!((world.totals.surges, world.totals.marks), (1, 4));
}

#[test]
fn a_budgets_own_deadline_stops_in_its_freeze_and_a_nodes_does_not() {
    let frozen = Rules { freeze: CLOSED, deadline: Some(2 * MINUTE), ..plain(SHUT) };
    for (deadline, goes_at) in
        [(None, 11 * MINUTE + 30 * SECOND), (Some(3 * MINUTE), 3 * MINUTE + 30 * SECOND)]
    {
        let (mut world, pod) = one_app(Shape::StatefulSet, 3, frozen);
        world.begin_drain(Drain { deadline, ..Drain::new(0, world.now, Drainer::Person) });
        world.keep_asking(Drainer::Person, &[&pod], 20 * MINUTE);
        assert!((goes_at..goes_at + 20 * SECOND).contains(&world.now), "{}", world.now);
    }
}

#[test]
fn a_budget_that_never_has_room_marks_its_pods_until_their_node_goes_anyway() {
    for way_out in
        [Rules { deadline: Some(MINUTE), ..plain(SHUT) }, surging(SHUT), Rules { audit: true, ..plain(SHUT) }]
    {
        assert_eq!(one_app(Shape::Deployment, 2, way_out).0.totals.marks, 0);
    }
    let (mut world, pod) = one_app(Shape::StatefulSet, 2, surging(SHUT));
    assert_eq!(marks(&world), vec![Some("true".to_owned()); 2]);
    world.mark_node(pod.zone(), Drainer::Karpenter);
    world.wait(2 * SECOND);
    assert_eq!(marks(&world), [None, Some("true".to_owned())]);
}

#[test]
fn a_drain_that_waits_for_a_window_keeps_no_room_from_another() {
    let apps = [
        (Shape::StatefulSet, 1, Rules { freeze: CLOSED, ..plain(ONE) }),
        (Shape::StatefulSet, 2, plain(ONE)),
    ];
    let mut world = world(&[Focus::Drains], &apps);
    world.write_budget(0, "shared", Rules::new(Choice::All, ONE));
    world.wait(MINUTE);
    let (frozen, free) = (world.pod(0, 0), [world.pod(1, 0), world.pod(1, 1)]);
    world.mark_node(0, Drainer::Person);
    world.keep_asking(Drainer::Person, &[&frozen, &free[0]], MINUTE);
    world.mark_node(1, Drainer::Person);
    world.keep_asking(Drainer::Person, &[&frozen, &free[1]], 10 * SECOND);
    assert_eq!([&frozen, &free[1]].map(|pod| world.is_still_active(pod)), [true, false]);
}
