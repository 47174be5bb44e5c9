//! Where a policy may leave a workload without a budget.

use super::*;
use crate::budgets::simulation::{
    model::{Cluster, Policy},
    oracle::policies::{Deletion, check_generated},
};

fn under_a_policy(namespace: Namespace) -> Cluster {
    let template = whole_app(ONE_MAY_GO);
    let policy = Policy {
        uid: 9,
        version: 0,
        generation: 1,
        only_production: false,
        only_app: None,
        binding: false,
        template,
        status: None,
    };
    Cluster { namespaces: vec![namespace], policies: [("default".to_owned(), policy)].into(), revision: 0 }
}

#[test]
fn a_hand_over_may_leave_a_gap_only_for_what_the_replica_cannot_know() {
    let (reviewed, troubled) =
        (Deletion::Reviewed { is_untroubled: true }, Deletion::Reviewed { is_untroubled: false });
    let cases = [
        ("nothing", Deletion::AtOwnRisk, SECOND, true),
        ("nothing", reviewed, SECOND, false),
        ("nothing", troubled, SECOND, false),
        ("policy edited", reviewed, 5 * SECOND, true),
        ("policy edited", reviewed, 5 * SECOND + 1, false),
        ("policy edited", troubled, 150 * SECOND, true),
        ("policy edited", troubled, 150 * SECOND + 1, false),
        ("heir deleted", reviewed, 5 * SECOND, true),
        ("heir deleted", reviewed, 5 * SECOND + 1, false),
        ("budget written", reviewed, 5 * SECOND, true),
        ("budget written", reviewed, 5 * SECOND + 1, false),
        ("emptied", reviewed, 5 * SECOND, true),
        ("emptied", reviewed, 5 * SECOND + 1, false),
    ];
    for (event, deletion, age, is_accepted) in cases {
        let rules = whole_app(ONE_MAY_GO);
        let mut history = History::of(Shape::CloneSet, Some(rules).filter(|_| event != "budget written"));
        let cluster = under_a_policy(Namespace { budgets: [].into(), ..history.namespace.clone() });
        match event {
            "policy edited" => history.oracle.policies_changed(T),
            "heir deleted" => history
                .oracle
                .check_hand_over(&cluster, 0, &Budget::new(2, rules), Deletion::AtOwnRisk, T)
                .unwrap(),
            "budget written" => history.write(T, 1, rules),
            "emptied" => {
                history.change(T - 1, |namespace| namespace.pods.clear());
                history.change(T, |namespace| namespace.pods.extend([serving(0, 0)]));
            }
            _ => {}
        }
        let verdict = history.oracle.check_hand_over(&cluster, 0, &Budget::new(1, rules), deletion, T + age);
        assert_eq!(verdict.is_ok(), is_accepted, "{event} {deletion:?} {age}");
    }
}

#[test]
fn a_budget_by_role_overrides_a_policy_only_if_it_covers_a_pod() {
    for (pods, needs_generated) in [(1, true), (2, false)] {
        let mut namespace = History::new(Rules::new(Choice::Replicas(0), ONE_MAY_GO)).namespace;
        namespace.apps.truncate(1);
        namespace.pods.retain(|_, pod| pod.uid < pods);
        namespace.pods.get_mut("0").unwrap().is_primary = true;
        assert_eq!(check_generated(&under_a_policy(namespace), 0).is_err(), needs_generated);
    }
}
