//! Which requests reach levee, and which of them fail while it is down.

use futures::future::join_all;
use serde_json::json;

use super::{neighbours, waits::put_to_sleep, world::*};

/// Each step changes the cluster in a way that no other test may see, so they share one of their own.
#[tokio::test]
async fn neighbours_pass_and_only_what_a_budget_enforces_needs_levee() {
    let mut world = World::start(&["--extra-exempt-users=volcano", "--extra-exempt-groups=batch"]).await;
    tokio::join!(
        neighbours::an_update_in_place_is_judged_when_its_gate_closes(&world),
        neighbours::extra_exemptions_leave_the_defaults_in_place(&world),
        a_first_budget_binds_by_the_time_that_it_has_a_status(&world),
    );
    a_namespace_without_budgets_never_calls(&world).await;
    only_guarded_operations_fail_and_waits_outlive_the_leader(&mut world).await;
    neighbours::autoscalers_delete_only_from_nodes_that_are_going(&world).await;
}

async fn a_first_budget_binds_by_the_time_that_it_has_a_status(World { sandbox, .. }: &World) {
    let bind = async |index| {
        let app = Space::new(sandbox, &format!("first-{index}")).await;
        app.bare_pods("web", 1).await;
        app.budget("web", min_available("web", 1)).await;
        refused(app.delete("web-0").await, 403, "guarded-pods.levee.dev");
    };
    join_all((0..12).map(bind)).await;
}

async fn a_namespace_without_budgets_never_calls(World { sandbox, levee }: &World) {
    let app = Space::new(sandbox, "no-budgets").await;
    app.bare_pods("web", 3).await;
    let unguarded =
        async || levee.metric("levee_budget_verdicts_total", &[("reason", "unguarded")]).await.ok();
    let before = unguarded().await;
    app.evict("web-0").await.unwrap();
    app.delete("web-1").await.unwrap();
    app.set_image("web-2", "app:2").await.unwrap();
    assert_eq!(unguarded().await, before);

    let selector =
        ["get", "validatingwebhookconfiguration/levee", "-o=jsonpath={.webhooks[0].namespaceSelector}"];
    let selector = sandbox.kubectl_ok(selector).await.unwrap();
    assert!(selector.contains(r#""NotIn","values":["kube-node-lease","kube-system","#), "{selector}");
}

async fn only_guarded_operations_fail_and_waits_outlive_the_leader(world: &mut World) {
    // Whether an eviction, a delete and a change of labels fail while levee is down.
    let cases = [
        ("down-all", json!({}), json!({}), [true, true, true]),
        ("down-evictions", json!({"protectOperations": ["EVICT"]}), json!({}), [true, false, false]),
        ("down-deletes", json!({"protectOperations": ["DELETE", "RESIZE"]}), json!({}), [false, true, false]),
        ("down-admit", json!({}), json!({"levee.dev/when-down": "Admit"}), [false, false, false]),
    ];
    let mut spaces = Vec::new();
    for (name, operations, settings, _) in &cases {
        let app = Space::new(&world.sandbox, name).await;
        app.bare_pods("web", 4).await;
        app.annotated_budget("web", with(min_available("web", 4), operations.clone()), settings.clone())
            .await;
        // It guards everything, and so has every request judged, but makes none fail.
        app.annotated_budget("audit", min_available("web", 4), json!({"levee.dev/mode": "audit"})).await;
        spaces.push(app);
    }
    refused(spaces[1].evict("web-0").await, 429, "guarded-evictions.levee.dev");
    refused(spaces[3].delete("web-0").await, 403, "other-pods.levee.dev");
    let sleeper = Space::new(&world.sandbox, "down-sleeper").await;
    put_to_sleep(&sleeper).await;

    world.levee.stop().await.unwrap();
    for (app, (name, .., expected)) in spaces.iter().zip(cases) {
        let relabel = json!({"metadata": {"labels": {"role": "primary"}}});
        let outcomes =
            [app.evict("web-0").await, app.delete("web-1").await, app.update("web-2", relabel).await];
        let failed = |outcome: Outcome| {
            outcome.inspect_err(|e| assert!(e.message.contains("failed calling"), "{e:?}")).is_err()
        };
        assert_eq!(outcomes.map(failed), expected, "{name}");
    }
    let all = &spaces[0];
    all.annotate("web-0", "pub.kruise.io/no-protect", Some("1")).await;
    all.delete("web-0").await.unwrap();
    let preempted = disruption_target("True", "PreemptionByScheduler");
    all.set_conditions("web-1", preempted).await.unwrap();
    all.delete("web-1").await.unwrap();
    all.budgets().delete("web", &Default::default()).await.unwrap();
    sleeper.edit_budget("db", json!({"spec": {"maxUnavailable": 1}})).await;

    world.levee.restart().await.unwrap();
    sleeper.rolled("db", 2, "app:2").await;
}
