//! The API server stores values that k8s-openapi's types reject. They must not stop a command.

use kube::api::{Patch, PatchParams};
use levee_sandbox::{Sandbox, fixtures};
use serde_json::json;

use super::levee;
use crate::budgets::world::{Space, with};

const END_OF_TIME: &str = "9999-12-31T23:59:59Z";

#[tokio::test]
async fn a_node_and_a_pod_with_an_unreadable_field_are_still_forecast() {
    let sandbox = Sandbox::builder().api_only().start().await.unwrap();
    let space = Space::new(&sandbox, "shop").await;
    let taint = json!({"key": "old", "effect": "PreferNoSchedule", "timeAdded": END_OF_TIME});
    let node =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "odd"}, "spec": {"taints": [taint]}});
    sandbox.apply(&node.to_string()).await.unwrap();
    let spec = json!({"nodeName": "odd", "volumes": [{"name": "scratch", "emptyDir": {}}]});
    space.create(with(fixtures::pod("web-0", "web"), json!({"spec": spec}))).await;
    let patch = Patch::Merge(json!({"status": {"startTime": END_OF_TIME}}));
    space.api("v1", "Pod").patch_status("web-0", &PatchParams::default(), &patch).await.unwrap();

    let ran = levee(&sandbox, "drain-check odd -o json").await;
    let forecast = ran.json();
    assert_eq!(forecast["pods"][0]["name"], "web-0");
    assert_eq!(forecast["flags"], json!(["--delete-emptydir-data", "--force"]));
    for warning in [
        "Node odd is read without spec.taints[0].timeAdded",
        "Pod shop/web-0 is read without status.startTime",
    ] {
        assert_eq!(ran.err.matches(warning).count(), 1, "{}", ran.err);
    }
    levee(&sandbox, "explain web-0 -n shop").await.says(&["Evict allowed"]);
}
