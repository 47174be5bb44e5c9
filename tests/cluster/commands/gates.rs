//! `drain-check` as a pipeline's gate: what it knows beyond budgets, what it can leave out, and its exit codes.

use kube::api::{Patch, PatchParams};
use levee_sandbox::fixtures;
use serde_json::{Value, json};

use super::{
    drains::{bare, check},
    levee, pdb, pdb_counts,
};
use crate::budgets::world::{Space, max_unavailable, min_available, with};

/// A Deployment whose pods all start on `node-0`, with `spec` in their template.
async fn on_first_node(space: &Space, name: &str, replicas: usize, spec: Value) {
    let template = json!({"spec": with(spec, json!({"nodeName": "node-0"}))});
    space
        .run(
            with(fixtures::deployment(name, replicas as i32), json!({"spec": {"template": template}})),
            replicas,
        )
        .await;
}

/// No controller counts quotas here, so this does.
async fn set_quota(space: &Space, hard: usize, used: usize) {
    let status = json!({"status": {"hard": {"pods": hard.to_string()}, "used": {"pods": used.to_string()}}});
    space
        .api("v1", "ResourceQuota")
        .patch_status("pods", &PatchParams::default(), &Patch::Merge(status))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_full_quota_rules_out_a_surge_and_one_that_is_exceeded_a_replacement() {
    let space = Space::shared("gate-quota").await;
    on_first_node(&space, "web", 2, json!({})).await;
    space.annotated_budget("web", max_unavailable("web", 0), json!({"levee.dev/surge": "true"})).await;
    space.create(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}, "spec": {"hard": {"pods": "3"}}})).await;
    set_quota(&space, 3, 2).await;
    assert_eq!(check(&space, "node-0").await.0, 0);
    set_quota(&space, 2, 2).await;
    let (code, _, forecast) = check(&space, "node-0").await;
    assert!(
        code == 3
            && forecast["pods"][0]["reason"]
                .as_str()
                .unwrap()
                .contains("ResourceQuota pods has no pods left"),
        "{forecast}"
    );

    space.edit_budget("web", json!({"spec": {"maxUnavailable": 1}})).await;
    space.counts("web", [2, 1, 2, 1]).await;
    assert_eq!(check(&space, "node-0").await.0, 0);
    set_quota(&space, 1, 2).await;
    let (code, _, forecast) = check(&space, "node-0 --assume-room").await;
    assert_eq!((code, &forecast["pods"][1]["remedy"]), (3, &json!("Raise the quota")));
}

#[tokio::test]
async fn a_long_wait_is_told_by_its_length() {
    let space = Space::shared("gate-wait").await;
    on_first_node(&space, "web", 2, json!({})).await;
    space.annotated_budget("web", max_unavailable("web", 1), json!({"levee.dev/min-ready": "10m"})).await;
    levee(&space.sandbox, "drain-check node-0 -n gate-wait").await.says(&["2 after a wait of up to 20 min"]);
}

#[tokio::test]
async fn a_tolerated_cordon_is_warned_of_and_another_groups_daemon_set_is_evicted() {
    let space = Space::shared("gate-warn").await;
    on_first_node(&space, "web", 1, json!({"tolerations": [{"operator": "Exists"}]})).await;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "DaemonSet", "name": "agent", "uid": "u", "controller": true});
    bare(&space, "agent-0", "agent", "node-0", json!({"metadata": {"ownerReferences": [owner]}})).await;
    let devices = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]});
    on_first_node(&space, "model", 1, devices).await;
    let (_, _, forecast) = check(&space, "node-0").await;
    assert_eq!((&forecast["pods"][0]["fate"], &forecast["flags"]), (&json!("now"), &json!([])));
    assert!(forecast["pods"][1]["warnings"].to_string().contains("it claims devices"), "{forecast}");
    assert!(forecast["pods"][2]["warnings"].to_string().contains("it tolerates the cordon"), "{forecast}");
}

#[tokio::test]
async fn a_workload_can_be_left_out_and_an_outage_can_fail() {
    let space = Space::shared("gate-codes").await;
    on_first_node(&space, "primary", 1, json!({})).await;
    on_first_node(&space, "solo", 1, json!({})).await;
    space.create(pdb("primary", min_available("primary", 1))).await;
    pdb_counts(&space, "primary", 1).await;
    for turns in ["node-0", "node-0 --each --parallel 2"] {
        for (flags, code) in [
            ("", 3),
            (" --fail-on-outage", 3),
            (" --ignore deploy/primary", 0),
            (" --ignore pdb/primary --fail-on-outage", 4),
            (" --ignore gate-codes/deploy/primary,deploy/solo --fail-on-outage", 0),
        ] {
            assert_eq!(
                levee(&space.sandbox, &format!("drain-check -n gate-codes {turns}{flags}")).await.code,
                code,
                "{turns}{flags}"
            );
        }
    }
    let ran =
        levee(&space.sandbox, "drain-check -n gate-codes --each --parallel 1 --ignore sts/primary").await;
    assert!(ran.err.contains("--ignore statefulset/primary matches no pod"), "{ran:?}");
    assert!(ran.out.contains("node-0 waits for gate-codes/pdb/primary"), "{ran:?}");
}
