//! What holds for any garden.

use proptest::{
    prelude::*,
    sample::subsequence,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::World;
use crate::extensions::{fixtures::*, plan::Request};

const NAMES: [&str; 4] = ["aws", "calico", "cilium", "audit"];

/// `object` with any of `patches`.
fn varied(object: Value, patches: Vec<Value>) -> impl Strategy<Value = Value> {
    let most = patches.len().min(2);
    subsequence(patches, 0..=most)
        .prop_map(move |chosen| chosen.into_iter().fold(object.clone(), Value::with))
}

fn worlds() -> impl Strategy<Value = World> {
    let terminating = || json!({}).terminating(FINALIZER);
    let spec = |spec| json!({"spec": spec});
    let [hosted_seed, own_shoot] = self_hosted("calico");
    let audited = spec(json!({"extensions": [{"type": "audit"}]}));
    let seeds = varied(seed("root"), vec![hosted_seed, terminating(), audited.clone()]);
    let registrations =
        [("Network", "calico"), ("Network", "cilium"), ("Extension", "audit")].map(|(kind, name)| {
            let deployment = |deployment| spec(json!({"deployment": deployment}));
            let patches = vec![
                terminating(),
                deployment(json!({"policy": "Always"})),
                deployment(json!({"seedSelector": {"matchLabels": {"no": "seed"}}})),
                deployed_by("chart"),
            ];
            varied(serving(kind, name), patches)
        });
    let others = vec![
        deployment("chart", &[]),
        shoot("hosted", "root", "cilium").with(audited),
        shoot("leaving", "other", "calico").with(json!({"status": {"seedName": "root"}})),
        shoot("foreign", "other", "weave"),
        shoot("unserved", "root", "weave"),
    ];
    let installations = prop::sample::select(&NAMES[..]).prop_flat_map(move |name| {
        let shared =
            spec(shoots_installation(name)["spec"].clone()).spec(json!({"seedRef": {"name": "root"}}));
        let patches = vec![
            shared.clone().meta(json!({"labels": {"seed-ref-name": "root"}})),
            shared.clone().spec(json!({"seedRef": {"name": "other"}})),
            shared,
            spec(json!({"seedRef": {"name": "other"}})),
            required("True"),
            terminating(),
        ];
        varied(installation(name, "root"), patches)
    });
    (seeds, registrations, subsequence(others, 0..=4), prop::collection::vec(installations, 0..6)).prop_map(
        move |(seed, registrations, others, installations)| {
            let numbered = |(index, it): (usize, Value)| it.meta(json!({"name": format!("i{index}")}));
            let installations = installations.into_iter().enumerate().map(numbered);
            World::new(
                [seed, own_shoot.clone()].into_iter().chain(registrations).chain(others).chain(installations),
            )
        },
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::with_cases(200) })]

    #[test]
    fn a_fault_removes_nothing_and_what_is_wanted_is_never_removed(world in worlds()) {
        let plan = world.plan();
        prop_assert!(plan.faults.is_empty() || plan.removals.is_empty());
        for write in &plan.removals {
            let (Request::Patch(target, _) | Request::Delete(target)) = write.request("root") else {
                panic!("{write:?} removes nothing");
            };
            prop_assert!(!plan.wanted.contains_key(&target.registration));
            prop_assert!(target.belongs_to(&world.view().seed));
        }
    }

    #[test]
    fn no_write_is_one_that_a_garden_refuses(mut world in worlds()) {
        let before = world.installations();
        world.reconcile();
        for new in world.installations() {
            prop_assert!(new.seed.is_some() || new.shoot.is_some());
            let Some(old) = before.iter().find(|old| old.meta.name == new.meta.name) else { continue };
            prop_assert!(!old.meta.is_terminating() || old.state == new.state);
            prop_assert_eq!(&old.registration, &new.registration);
            prop_assert!(old.seed_name().zip(new.seed_name()).is_none_or(|(old, new)| old == new));
            prop_assert_eq!(old.shoot.as_ref().map(|it| it.key()), new.shoot.as_ref().map(|it| it.key()));
        }
    }

    #[test]
    fn passes_settle_and_add_no_duplicate_wherever_they_are_cut_short(mut world in worlds(), cut in 0..4_usize) {
        let count = |world: &World, name: &str| {
            let seed = world.view().seed;
            world.installations().iter().filter(|it| it.registration == name && it.belongs_to(&seed)).count()
        };
        let before = NAMES.map(|name| count(&world, name));
        let plan = world.plan();
        plan.installs.iter().chain(&plan.removals).take(cut).for_each(|write| world.apply(write));
        // A hand-over takes two reconciles.
        world.reconcile();
        world.reconcile();
        let (plan, view) = (world.plan(), world.view());
        prop_assert!(plan.is_idle(), "{plan:?}");
        for (name, before) in NAMES.into_iter().zip(before) {
            prop_assert!(count(&world, name) <= before.max(1));
            let due = plan.faults.is_empty() && plan.wanted.contains_key(name) && view.seed.own_shoot().is_none();
            prop_assert!(!due || view.registrations[name].meta.is_terminating() || count(&world, name) > 0);
        }
    }
}
