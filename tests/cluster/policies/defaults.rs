//! A policy that sets only a limit holds nothing that nobody has asked it to hold.

use super::*;
use crate::{
    budgets::world::{World, levee, max_unavailable, refused},
    commands,
};

pub async fn a_copy_of_a_pdb_holds_no_more_than_its_pdb(site: &Site) {
    let app = Scene::new(site, "debugged", json!({})).await;
    let tenant = app.tenant().await;
    tenant.create(pdb("web", json!({"maxUnavailable": 1}))).await;
    let pods = tenant.deployment("web", 3).await;
    let [copy] = app.has(["web-pdb"]).await;
    tenant.create(fixtures::pod("debug", "web")).await;
    app.counts(&copy.name_any(), [3, 2, 4, 2]).await;
    tenant.delete("debug").await.unwrap();
    app.settled(&copy.name_any(), [3, 2, 3, 1]).await;

    for pod in &pods {
        app.annotate(pod, kubelet::READY, Some("false")).await;
    }
    app.counts(&copy.name_any(), [3, 2, 0, 0]).await;
    tenant.delete(&pods[0]).await.unwrap();
}

pub async fn only_somebody_who_may_patch_the_node_forces_a_drain(site: &Site) {
    let app = Scene::new(site, "forced", json!({})).await;
    let (tenant, on_node) = (app.tenant().await, app.own_node().await);
    tenant.create(pdb("web", json!({"maxUnavailable": 1}))).await;
    let pods = tenant.run(with(fixtures::deployment("web", 3), on_node), 3).await;
    let [copy] = app.has(["web-pdb"]).await;
    app.counts(&copy.name_any(), [3, 2, 3, 1]).await;
    app.hold_replacements();
    app.evict_patiently(&pods[0]).await;
    refused(app.delete(&pods[1]).await, 403, "no room");
    site.kubectl("cordon forced", &[]).await;
    refused(tenant.delete(&pods[1]).await, 403, "no room");

    app.drain(&["--disable-eviction"]).await.says(&["drained"]);
    app.event(&pods[1], "DrainForced", "admin may patch this pod's node").await;
}

pub async fn a_rollout_waits_for_the_member_that_a_drain_has_taken(site: &Site) {
    let app = Scene::new(site, "quorum", json!({})).await;
    let tenant = app.tenant().await;
    tenant.stateful_set("db", 3).await;
    let [budget] = app.has(["db-statefulset"]).await;
    app.counts(&budget.name_any(), [3, 2, 3, 1]).await;
    app.hold_replacements();
    app.evict_patiently("db-0").await;
    app.settled(&budget.name_any(), [3, 2, 2, 0]).await;
    tenant.roll("StatefulSet", "db", "app:2").await;
    let wait = app.pending("db-2", "True", "DELETE").await;
    assert!(wait["message"].as_str().unwrap().contains("wait for 1 returning pod"), "{wait}");
    assert_eq!(app.ready("db", 2).await, ["db-1", "db-2"]);
    app.release_replacements();
    app.rolled("db", 3, "app:2").await;

    // The fix for a member that crashes is not held.
    app.annotate("db-0", kubelet::HOLD, Some("true")).await;
    let crashing = json!({"name": fixtures::CONTAINER, "image": "app:2", "imageID": "", "ready": false, "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    let status = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [crashing]}});
    app.pods().patch_status("db-0", &PatchParams::default(), &Patch::Strategic(status)).await.unwrap();
    app.counts(&budget.name_any(), [3, 2, 2, 0]).await;
    tenant.roll("StatefulSet", "db", "app:3").await;
    let is_new = async || Ok(json!(app.pods().get("db-2").await?.spec)["containers"][0]["image"] == "app:3");
    until("the fix to reach db-2", is_new).await.unwrap();
}

pub async fn kube_system_is_covered_and_never_fails_closed(site: &Site) {
    let space = Space {
        sandbox: site.sandbox.clone(),
        client: site.sandbox.client(),
        name: "kube-system".into(),
        version: "v1beta1",
    };
    let system = Scene { space, policy: "system".into() };
    site.sandbox.apply(&system.manifest(setting("when-down", "refuse")).to_string()).await.unwrap();
    let pods = system.deployment("dns", 2).await;
    let [budget] = system.has(["dns-deployment"]).await;
    assert_eq!(budget.annotations()["levee.dev/when-down"], "admit");
    system.counts(&budget.name_any(), [2, 1, 2, 1]).await;
    system.hold_replacements();
    system.evict_patiently(&pods[0]).await;
    refused(system.evict(&pods[1]).await, 429, "other-pods.levee.dev");

    let warnings = system.warnings("own", max_unavailable("dns", 1), json!({})).await;
    assert!(warnings.contains("unless it runs with --guard-kube-system"), "{warnings}");
    system.budget("own", max_unavailable("dns", 1)).await;
    refused(system.evict(&pods[1]).await, 429, "other-pods.levee.dev");
}

pub async fn two_names_with_one_digest_get_a_budget_each(site: &Site) {
    let (app, stem) = (Scene::new(site, "namesakes", json!({})).await, "long".repeat(10));
    // These were found by trying some 100,000.
    for end in ["58ad9460", "df9ea564"] {
        app.create(fixtures::deployment(&format!("{stem}-{end}"), 0)).await;
    }
    assert_eq!(app.tallies([2, 0, 0, 0]).await["budgets"], 2);
}

#[tokio::test]
async fn namespaces_that_the_webhook_configuration_has_no_room_for_are_guarded_and_reported() {
    let World { sandbox, levee } = &World::start(&["--webhook-name-bytes=20"]).await;
    for (name, entry) in [("first", "guarded-pods"), ("second", "other-pods")] {
        let space = Space::new(sandbox, name).await;
        let pods = space.bare_pods("web", 1).await;
        space.budget("web", max_unavailable("web", 0)).await;
        refused(space.evict(&pods[0]).await, 429, entry);
    }
    assert!(levee.process().log().contains("too many namespaces for the webhook configuration"));
    let report = commands::levee(sandbox, "report -A").await;
    report.says(&["second namespace/second: its requests pass while levee is down"]);
    assert!(!report.out.contains("namespace/first"));
}

#[tokio::test]
async fn an_admitted_disruption_is_in_the_log_and_in_the_audit_log() {
    let folder = tempfile::tempdir().unwrap();
    let [policy, log] = ["policy.json", "audit.log"].map(|name| folder.path().join(name));
    let rules =
        json!([{"level": "Metadata", "verbs": ["create"], "resources": [{"resources": ["pods/eviction"]}]}]);
    std::fs::write(
        &policy,
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}).to_string(),
    )
    .unwrap();
    let builder =
        Sandbox::builder().nodes(1).apiserver_arg(format!("--audit-policy-file={}", policy.display()));
    let sandbox = builder.apiserver_arg(format!("--audit-log-path={}", log.display())).start().await.unwrap();
    levee_sandbox::levee::install_crds(&sandbox, crate::support::LEVEE, "budgets").await.unwrap();
    let running = levee(&sandbox).start().await.unwrap();
    let space = Space::new(&sandbox, "shop").await;
    space.stateful_set("db", 3).await;
    space.budget("db", max_unavailable("db", 2)).await;
    space.counts("db", [3, 1, 3, 2]).await;
    let node = space.pods().get("db-0").await.unwrap().spec.unwrap().node_name.unwrap();
    space.could_evict("db-1").await.unwrap();
    space.acting_as("ann", "people").evict("db-0").await.unwrap();

    let annotated = async || {
        let lines = std::fs::read_to_string(&log)?;
        let mut entries = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(entries.find(|entry| entry["annotations"]["guarded-pods.levee.dev/pod"].is_string()))
    };
    let entry = eventually("the audit log's entry", annotated).await.unwrap();
    let said = ["pod", "node", "caller", "operation", "room-left"];
    let said = said.map(|key| entry["annotations"][format!("guarded-pods.levee.dev/{key}")].clone());
    assert_eq!(said, ["shop/db-0", &node, "ann", "EVICT", "db=1"]);
    let log = running.process().log();
    let [line] = Vec::from_iter(log.lines().filter(|line| line.contains("admitted a disruption")))[..] else {
        panic!("{log}")
    };
    assert!(["INFO", "db-0", &node, "ann", "EVICT", "db=1"].iter().all(|word| line.contains(word)), "{line}");
}
