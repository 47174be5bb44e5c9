//! One workload passes from budget to budget, and is guarded throughout.

use std::{cell::Cell, time::Duration};

use super::*;
use crate::budgets::world::{max_unavailable, reserved_pods};

/// Every budget here allows one disruption of `db`'s three pods, and a reservation has taken that.
pub async fn a_reservation_passes_from_budget_to_budget(site: &Site) {
    let app = Scene::new(site, "handover", json!({})).await;
    app.stateful_set("db", 3).await;
    let [first] = app.has(["db-statefulset"]).await;
    app.counts(&first.name_any(), [3, 2, 3, 1]).await;
    app.reserve("db-0").await;

    let is_over = Cell::new(false);
    let keep_asking = async {
        while !is_over.get() {
            let dry_run = kube::api::DeleteParams::default().dry_run();
            assert!(app.pods().delete("db-1", &dry_run).await.is_err(), "a second pod could be deleted");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let is_under = async |stem| {
        let [budget] = app.has([stem]).await;
        assert_eq!(reserved_pods(&budget.data["status"]), ["db-0"], "{stem}");
        budget
    };
    let changes = async {
        app.create(pdb("db", json!({"maxUnavailable": 1}))).await;
        is_under("db-pdb").await;

        app.budget("mine", max_unavailable("db", 1)).await;
        is_under("mine").await;
        app.tallies([0, 1, 0, 0]).await;
        app.remove("pub", "mine").await;
        is_under("db-pdb").await;

        app.remove("pdb", "db").await;
        let budget = is_under("db-statefulset").await;
        assert_eq!(budget.name_any(), first.name_any());
        app.edit_policy(json!({"template": {"spec": {"maxUnavailable": 1}}})).await;
        app.shows(&budget, "/spec/maxUnavailable", json!(1)).await;
        is_under("db-statefulset").await;

        app.budget("mine", max_unavailable("db", 1)).await;
        is_under("mine").await;
        app.edit_budget("mine", json!({"spec": max_unavailable("other", 1)})).await;
        app.remove("pub", "mine").await;
        is_under("db-statefulset").await;

        app.edit_policy(json!({"groupByLabel": "app"})).await;
        is_under("app-db-group").await;
        is_over.set(true);
    };
    tokio::join!(keep_asking, changes);
}
