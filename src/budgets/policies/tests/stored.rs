//! What an earlier release's policies made stays as it is.

use super::*;
use crate::budgets::{api::policy::PolicyStatus, tests::stored::Recording};

#[test]
fn the_budgets_that_a_policy_of_644746a_made_need_no_write() {
    let recording = Recording::open();
    let (_, object) = recording.objects::<Value>("BudgetPolicy", "").remove(0);
    let status: PolicyStatus = from_value(object["status"].clone()).unwrap();
    assert_eq!(json!(status), object["status"]);

    let policies = [Policy::new(&from_value(object).unwrap())];
    let mut namespace = recording.namespace("teams");
    let made_by = Vec::from_iter(namespace.budgets().map(|budget| budget.metadata.policy()));
    assert_eq!(made_by, [Some("teams"); 3]);

    let steps = |namespace: &mut Namespace| {
        let view = View::complete(Now { wall: recording.time, ..Now::default() }, None);
        let snapshot = Copier::default().advance(namespace, &view, usize::MAX).unwrap();
        Plan::new(&snapshot, &policies).steps.len()
    };
    assert_eq!(steps(&mut namespace), 0);
    let first = namespace.budgets().next().unwrap().name().to_owned();
    namespace.remove_budget(&first);
    assert_eq!(steps(&mut namespace), 1);
}
