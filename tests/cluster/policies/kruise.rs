//! A policy beside OpenKruise's CRD, whose older version has no field for operations.

use super::*;
use crate::{budgets::world::refused, support::LEVEE};

pub async fn a_shut_pdb_holds_evictions_only(space: &Space) {
    let crds = space.sandbox.command(LEVEE).arg("crds").output().await.unwrap().stdout;
    let crds = String::from_utf8(crds).unwrap();
    let of_policies = crds.split("\n---\n").find(|crd| crd.contains("kind: BudgetPolicy")).unwrap();
    space.sandbox.apply(of_policies).await.unwrap();

    let app = Scene { space: space.clone(), policy: space.name.clone() };
    app.sandbox.apply(&app.manifest(json!({})).to_string()).await.unwrap();
    app.create(pdb("db", json!({"maxUnavailable": 0}))).await;
    app.stateful_set("db", 1).await;
    app.tallies([1, 0, 0, 0]).await;
    let [budget] = app.has(["db-pdb"]).await;
    app.counts(&budget.name_any(), [1, 1, 1, 0]).await;
    refused(app.evict("db-0").await, 429, r#"PodDisruptionBudget "db" has no room"#);
    app.delete("db-0").await.unwrap();
}
