//! levee on OpenKruise's own CRDs, which prune levee's additions to the status and validate little.

use futures::future::join_all;
use levee_sandbox::{Proxy, Requests, Sandbox, kubelet, until};
use serde_json::{Value, json};

use super::{drains::drain_waits_and_then_finishes, world::*};
use crate::support::{LEVEE, conformance};

/// The upstream CRD if it is at hand, and otherwise one that prunes the same fields.
fn crd(version: &str) -> String {
    if let Some(dir) = conformance::dir() {
        let file = format!("upstream-crds/budgets/{version}/policy.kruise.io_podunavailablebudgets.yaml");
        return std::fs::read_to_string(dir.join(file)).unwrap();
    }
    let (number, times) =
        (json!({"type": "integer"}), json!({"type": "object", "additionalProperties": {"type": "string"}}));
    let schema = json!({"type": "object", "properties": {
        "spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "status": {"type": "object", "properties": {
            "observedGeneration": number, "totalReplicas": number, "desiredAvailable": number,
            "currentAvailable": number, "unavailableAllowed": number, "disruptedPods": times, "unavailablePods": times,
        }},
    }});
    let names = json!({"kind": "PodUnavailableBudget", "plural": "podunavailablebudgets"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "podunavailablebudgets.policy.kruise.io"},
        "spec": {"group": "policy.kruise.io", "scope": "Namespaced", "names": names, "versions": [{
            "name": version, "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": schema},
        }]},
    })
    .to_string()
}

async fn works_on(version: &'static str) {
    let sandbox = Sandbox::builder().start().await.unwrap();
    sandbox.apply(&crd(version)).await.unwrap();
    let space = async |name| Space { version, ..Space::new(&sandbox, name).await };
    let invalid = space("invalid").await;
    store_invalid_budgets(&invalid).await;
    let proxy = Proxy::start(&sandbox).unwrap();
    let _levee = levee(&sandbox).kubeconfig(proxy.kubeconfig()).start().await.unwrap();

    let (crowd, updates, zones) = (space("crowd").await, space("updates").await, space("zones").await);
    let governed = space("governed").await;
    tokio::join!(
        crate::policies::kruise::a_shut_pdb_holds_evictions_only(&governed),
        a_crowd_is_limited(&crowd),
        an_update_is_reserved(&updates),
        invalid_budgets_say_so(&invalid)
    );
    a_topology_key_refuses(&zones).await;

    // A write loop would run for as long as the drain does.
    crowd.settled("db", [20, 15, 15, 0]).await;
    let writes = || proxy.count(Requests::writes().path("/namespaces/crowd/podunavailablebudgets/"));
    let before = writes();
    drain_waits_and_then_finishes(&sandbox, &space("drain").await).await;
    assert_eq!(writes(), before, "a pruned status is written again and again");
}

async fn a_crowd_is_limited(app: &Space) {
    let pods = app.stateful_set("db", 20).await;
    let operations = json!({"kruise.io/pub-protect-operations": "evict, Delete"});
    app.annotated_budget("db", max_unavailable("db", "25%"), operations).await;
    let status = app.counts("db", [20, 15, 20, 5]).await;
    assert!(status["conditions"].is_null());
    app.hold_replacements();
    let outcomes = join_all(pods.iter().map(|pod| app.evict(pod))).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 5);
    let survivor = &pods[outcomes.iter().position(Result::is_err).unwrap()];
    refused(app.delete(survivor).await, 403, "no room");
    app.annotate(survivor, kubelet::HOLD, Some("true")).await;
    app.set_image(survivor, "app:2").await.expect("updates are not protected");
}

async fn an_update_is_reserved(app: &Space) {
    app.bare_pods("db", 3).await;
    app.budget("db", max_unavailable("db", 1)).await;
    app.counts("db", [3, 2, 3, 1]).await;
    app.annotate("db-0", kubelet::HOLD, Some("true")).await;
    app.set_image("db-0", "app:2").await.unwrap();
    assert_eq!(reserved_pods(&app.status("db").await), ["db-0"]);
    refused(app.set_image("db-1", "app:2").await, 403, "db-0 (being updated)");
    app.annotate("db-0", kubelet::HOLD, None).await;
    app.settled("db", [3, 2, 3, 1]).await;
}

/// They are stored before levee's webhook can refuse them.
async fn store_invalid_budgets(app: &Space) {
    let bad_operator = json!({"matchExpressions": [{"key": "app", "operator": "Near"}]});
    let budgets: [(&str, Value); 5] = [
        ("both", with(max_unavailable("both", 1), json!({"minAvailable": 1}))),
        ("words", max_unavailable("words", "two")),
        ("everything", json!({"selector": {}, "maxUnavailable": 0})),
        ("operator", json!({"selector": bad_operator, "maxUnavailable": 0})),
        ("good", max_unavailable("good", 3_000_000_000u64)),
    ];
    for (name, spec) in budgets {
        app.create(app.budget_object(name, spec, json!({}))).await;
    }
}

async fn invalid_budgets_say_so(app: &Space) {
    for name in ["both", "words", "good"] {
        app.bare_pods(name, 1).await;
    }
    refused(app.evict("both-0").await, 429, "exactly one of maxUnavailable and minAvailable");
    refused(app.delete("words-0").await, 403, r#"spec.maxUnavailable: "two""#);
    app.event("everything", "InvalidBudget", "spec.selector: must not be empty").await;
    app.event("operator", "InvalidBudget", "Near").await;
    app.counts("good", [1, 0, 1, 1]).await;
    app.evict("good-0").await.unwrap();

    app.edit_budget("words", json!({"spec": {"maxUnavailable": 1}})).await;
    app.evict_patiently("words-0").await;
    let still_invalid =
        app.try_create(app.budget_object("new", max_unavailable("x", "two"), json!({}))).await;
    assert!(outcome(still_invalid).unwrap_err().message.contains("spec.maxUnavailable"));
}

async fn a_topology_key_refuses(app: &Space) {
    app.bare_pods("db", 2).await;
    let key = json!({"levee.dev/topology-key": "topology.kubernetes.io/zone"});
    app.annotated_budget("db", max_unavailable("db", 1), key).await;
    app.event("db", "TopologyUnsupported", "prunes").await;
    refused(app.evict("db-0").await, 429, "the installed CRD prunes");
    until("the status to allow nothing", async || Ok(app.status("db").await["unavailableAllowed"] == 0))
        .await
        .unwrap();
}

/// The status of that CRD has conditions and the disrupted domain, and nothing later.
#[tokio::test]
async fn on_the_crd_of_format_1_the_total_survives_a_restart_and_nothing_is_written_at_rest() {
    let sandbox = cluster().await;
    let later = ["disruptedDomainPods", "rememberedSizes", "observedRecount", "unreadableOwners"];
    let remove = |version, field| json!({"op": "remove", "path": format!("/spec/versions/{version}/schema/openAPIV3Schema/properties/status/properties/{field}")});
    let patch = json!([0, 1].map(|version| later.map(|field| remove(version, field))).concat()).to_string();
    sandbox
        .kubectl_ok(["patch", "crd/podunavailablebudgets.policy.kruise.io", "--type=json", "-p", &patch])
        .await
        .unwrap();
    let (app, mut levee) = (Space::new(&sandbox, "shop").await, levee(&sandbox).start().await.unwrap());
    app.bare_pods("web", 3).await;
    app.budget("web", max_unavailable("web", 1)).await;
    app.evict("web-0").await.unwrap();
    app.gone("web-0").await;
    app.settled("web", [3, 2, 2, 0]).await;
    assert!(app.status("web").await["rememberedSizes"].is_null());

    levee.stop().await.unwrap();
    levee.restart().await.unwrap();
    levee.wait_leader().await.unwrap();
    refused(app.evict("web-1").await, 429, "2 of 3 pods available");
    let recount = sandbox.command(LEVEE).args(["recount", "web", "-n", "shop"]).output().await.unwrap();
    assert_eq!(
        String::from_utf8_lossy(&recount.stdout),
        "The total of budget shop/web was 3 and is now 2.\n"
    );

    // A recount that changes nothing takes three seconds here, in which a write loop would show.
    let writes = async || levee.metric("levee_budget_writes_total", &[]).await.unwrap();
    let before = writes().await;
    let recount = sandbox.command(LEVEE).args(["recount", "pub/web", "-n", "shop"]).output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&recount.stdout), "The total of budget shop/web is still 2.\n");
    assert!(writes().await - before <= 2.0);
}

#[tokio::test]
async fn budgets_work_on_the_v1alpha1_crd() {
    works_on("v1alpha1").await;
}

#[tokio::test]
async fn budgets_work_on_the_v1beta1_crd() {
    works_on("v1beta1").await;
}
