//! Replicas whose caches are behind the cluster.

use super::*;
use crate::budgets::simulation::{oracle::Path, wire};

#[test]
fn a_replica_that_is_cut_off_does_not_note_an_autoscaler_whose_taint_may_be_gone() {
    for (is_cut_off, is_noted) in [(false, true), (true, false)] {
        let (mut world, pod) =
            one_app(Shape::StatefulSet, 3, Rules { deadline: Some(10 * MINUTE), ..plain(SHUT) });
        world.mark_node(0, Drainer::ClusterAutoscaler);
        world.wait(5 * SECOND);
        if is_cut_off {
            world.cut_all(1, 2 * MINUTE..3 * MINUTE);
            world.end_drain(0);
        }
        world.wait(MINUTE);
        world.evict_through(1, pod.clone(), None);
        world.wait(20 * SECOND);
        let record = world.pod(0, 0).pending.unwrap_or_default();
        assert_eq!(record.contains("autoscaler"), is_noted, "{record}");
    }
}

#[test]
fn a_mode_that_only_the_reply_to_a_status_write_brings_gets_its_webhook_entry() {
    let (mut world, pod) = one_app(Shape::StatefulSet, 3, Rules { audit: true, ..plain(ONE) });
    assert_eq!(world.entries.path(0, Action::Evict), Path::Open);
    // A restore has given the budget's version another meaning, and no watch has noticed.
    let manifest = wire::manifest("budget0", &plain(ONE), &world.cluster[0]);
    let budget = world.cluster[0].budgets.get_mut("budget0").unwrap();
    (budget.rules, budget.manifest) = (plain(ONE), manifest.into());
    world.set_lag(world.lease_holder, crate::budgets::api::BUDGETS, SECOND);
    world.fail_for(&pod, 10 * SECOND);
    world.wait(30 * SECOND);
    assert_eq!(world.entries.path(0, Action::Evict), Path::Closed);
}
