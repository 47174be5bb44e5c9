//! What an earlier release's policies made is edited in place.

use super::*;
use crate::budgets::{
    api::{
        policy::PolicyStatus,
        settings::{BudgetSettings, Rollouts},
    },
    tests::stored::Recording,
};

#[test]
fn the_budgets_that_a_policy_of_644746a_made_keep_their_names_and_specs() {
    let recording = Recording::open();
    let (_, object) = recording.objects::<Value>("BudgetPolicy", "").remove(0);
    let status: PolicyStatus = from_value(object["status"].clone()).unwrap();
    assert_eq!(json!(status), object["status"]);

    let policies = [Policy::new(&from_value(object).unwrap())];
    let mut namespace = recording.namespace("teams");
    let made_by = Vec::from_iter(namespace.budgets().map(|budget| budget.metadata.policy()));
    assert_eq!(made_by, [Some("teams"); 3]);

    let view = View::complete(Now { wall: recording.time, ..Now::default() }, None);
    let snapshot = Copier::default().advance(&mut namespace, &view, usize::MAX).unwrap();
    let steps = Plan::new(&snapshot, &policies).steps;
    assert_eq!(steps.len(), 3);
    for step in steps {
        let Step::Replace(budget) = step else { panic!("{step:?}") };
        let (old, new) = (
            &namespace.budget(&budget.0.name).unwrap().settings,
            BudgetSettings::new(&budget.1, &budget.0.annotations),
        );
        // Only the defaults have changed.
        let defaults = BudgetSettings {
            rollouts: Rollouts::Careful,
            admits_forced_drains: true,
            guards_unready: false,
            ..old.clone()
        };
        assert_eq!(new, defaults);
    }
}
