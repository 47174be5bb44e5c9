//! Providers, requests, the clusters Secret and cleanup.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use levee_sandbox::{Levee, Requests, Sandbox, until};
use serde_json::{Value, json};

use super::world::{CONFIG, PROVIDER, REQUEST, RUN, SELF, TARGET, World, fits, text};
use crate::support::LEVEE;

fn completed() -> Value {
    json!({"status": {"status": "Completed", "completed": "$set"}})
}

/// The object's name is not the provider's.
async fn add_provider(world: &World, name: &str, active: bool) -> Result<()> {
    world
        .create(
            PROVIDER,
            &format!("{name}-object"),
            json!({"spec": {"operator-name": name, "active": active}}),
        )
        .await
}

async fn expect_gone(world: &World, kind: &str, name: &str) -> Result<()> {
    world.expect(kind, name, Value::Null).await.map(drop)
}

#[tokio::test]
async fn the_provider_beats_obeys_an_administrator_and_withdraws_on_shutdown() -> Result<()> {
    let world = World::new("provider").await?;
    let mut levee = world.start(&["--chaos-heartbeat=1s"]).await?;
    let registered =
        json!({"spec": {"operator-name": SELF, "active": true}, "status": {"timestamp": "$set"}});
    fits(&world.get(PROVIDER, SELF).await?, &registered)?;

    world.patch(PROVIDER, SELF, json!({"spec": {"active": false}})).await?;
    world.add_request(REQUEST, "ignored").await?;
    world.add_request(CONFIG, "unanswered").await?;
    let labelled = json!({"labels": {"krkn.krkn-chaos.dev/uuid": "unanswered"}});
    let status = json!({"status": "pending", "created": "$set", "configData": null});
    world.expect(CONFIG, "unanswered", json!({"metadata": labelled, "status": status})).await?;
    let beat = world.get(PROVIDER, SELF).await?["status"].take();
    until("a heartbeat", async || Ok(world.get(PROVIDER, SELF).await?["status"] != beat)).await?;
    let reconciles = [("controller", "chaos-target-requests"), ("result", "done")];
    until("a reconcile", async || Ok(levee.metric("levee_passes_total", &reconciles).await? > 0.0)).await?;
    fits(&world.get(PROVIDER, SELF).await?, &json!({"spec": {"active": false}}))?;
    fits(&world.get(REQUEST, "ignored").await?, &json!({"metadata": {"labels": null}, "status": null}))?;

    world.restart(&mut levee).await?;
    world.expect(REQUEST, "ignored", completed()).await?;
    let answer =
        json!({"configData": {SELF: {"config-map": "", "namespace": "provider"}}, "status": "Completed"});
    world.expect(CONFIG, "unanswered", json!({"status": answer})).await?;
    assert!(levee.stop().await?.success());
    fits(&world.get(PROVIDER, SELF).await?, &json!({"spec": {"active": false}}))
}

#[tokio::test]
async fn a_request_waits_for_the_live_providers_by_name() -> Result<()> {
    let world = World::new("completion").await?;
    let elsewhere = World::new("completion-elsewhere").await?;
    add_provider(&elsewhere, "foreign", true).await?;
    elsewhere.add_target("foreign").await?;
    add_provider(&world, "fleet", true).await?;
    let _levee = world.start(&["--chaos-provider-staleness=1h", "--chaos-heartbeat=1h"]).await?;
    world.add_target("off").await?;
    world.patch_status(TARGET, "off", json!({"ready": false})).await?;

    // Two answers for two providers, but one of them is from a stranger.
    let status = json!({"targetData": {"stranger": []}});
    world.create(REQUEST, "first", json!({"spec": {"uuid": "first"}, "status": status})).await?;
    let answered = world.expect(REQUEST, "first", json!({"status": {"targetData": {SELF: []}}})).await?;
    assert_eq!(answered["status"]["status"], "pending");
    world.patch(PROVIDER, "fleet-object", json!({"spec": {"active": false}})).await?;
    world.expect(REQUEST, "first", completed()).await?;

    // Nothing but time passes after this heartbeat, which is three seconds short of stale.
    world.patch(PROVIDER, "fleet-object", json!({"spec": {"active": true}})).await?;
    world.add_target("late").await?;
    world.add_request(REQUEST, "second").await?;
    world
        .expect(REQUEST, "second", json!({"status": {"targetData": {SELF: [{"cluster-name": "late"}]}}}))
        .await?;
    let stale_at = Timestamp::now().as_second() + 3;
    let beat = json!({"timestamp": Timestamp::from_second(stale_at - 3600)?});
    world.patch_status(PROVIDER, "fleet-object", beat).await?;
    let second = world.expect(REQUEST, "second", completed()).await?;
    assert!(text(&second["status"]["completed"]).parse::<Timestamp>()?.as_second() >= stale_at);
    fits(&world.get(REQUEST, "first").await?, &json!({"status": {"targetData": {SELF: []}}}))
}

#[tokio::test]
async fn what_another_provider_writes_at_the_same_moment_is_kept() -> Result<()> {
    let world = World::new("rivals").await?;
    add_provider(&world, "fleet", true).await?;
    world.add_target("east").await?;
    let _levee = world.start(&[]).await?;

    let creating = world.proxy.hold_requests(Requests::any().method("POST").path("/secrets"));
    world.add_request(REQUEST, "drill").await?;
    creating.wait_hit().await?;
    fits(&world.get(REQUEST, "drill").await?, &json!({"status": {"status": "pending", "targetData": null}}))?;
    let theirs = |cluster: &str| json!({"fleet": {cluster: {"kubeconfig": "eA=="}}}).to_string();
    world
        .create("Secret", "drill", json!({"stringData": {"managed-clusters": theirs("a"), "note": "n"}}))
        .await?;

    let updating = world.proxy.hold_requests(Requests::any().method("PUT").path("/secrets"));
    creating.release();
    updating.wait_hit().await?;
    world.patch("Secret", "drill", json!({"stringData": {"managed-clusters": theirs("b")}})).await?;

    let answering = world.proxy.hold_requests(Requests::writes().path("/drill/status"));
    updating.release();
    answering.wait_hit().await?;
    let offer = json!([{"cluster-name": "b", "cluster-api-url": ""}]);
    world.patch_status(REQUEST, "drill", json!({"targetData": {"fleet": offer}})).await?;
    answering.release();

    let answers =
        json!({"fleet": offer, SELF: [{"cluster-name": "east", "cluster-api-url": "https://east.invalid"}]});
    world.expect(REQUEST, "drill", json!({"status": {"status": "Completed", "targetData": answers}})).await?;
    let clusters = serde_json::from_str(&world.data("Secret", "drill", "managed-clusters").await?)?;
    fits(&clusters, &json!({"fleet": {"a": null, "b": "$set"}, SELF: {"east": {"kubeconfig": "$set"}}}))?;
    let owners = json!([{"kind": REQUEST, "name": "drill", "controller": true}]);
    fits(
        &world.get("Secret", "drill").await?,
        &json!({"metadata": {"ownerReferences": owners}, "data": {"note": "$set"}}),
    )?;

    let answering = world.proxy.hold_requests(Requests::writes().path("/settings/status"));
    world.add_request(CONFIG, "settings").await?;
    answering.wait_hit().await?;
    let location = json!({"config-map": "fleet", "namespace": "rivals"});
    world.patch_status(CONFIG, "settings", json!({"configData": {"fleet": location}})).await?;
    answering.release();
    let status = json!({"status": "Completed", "configData": {"fleet": location, SELF: "$set"}});
    world.expect(CONFIG, "settings", json!({"status": status})).await.map(drop)
}

#[tokio::test]
async fn a_secret_that_only_shares_the_name_is_not_taken_over() -> Result<()> {
    let world = World::new("foreign-secret").await?;
    let _levee = world.start(&["--chaos-heartbeat=1s"]).await?;
    world.create("Secret", "database", json!({"stringData": {"password": "p"}})).await?;
    let before = world.get("Secret", "database").await?;
    world.add_request(REQUEST, "database").await?;
    world.create(REQUEST, "odd", json!({"spec": {"uuid": "Odd_Name"}})).await?;

    let note = world.expect_event("database", "CannotAnswer").await?;
    assert_eq!(note, r#"Secret "database" exists and is not a clusters Secret; choose another spec.uuid"#);
    assert!(world.expect_event("odd", "CannotAnswer").await?.contains("cannot be the name of a Secret"));
    assert_eq!(world.get("Secret", "database").await?, before);
    fits(
        &world.get(REQUEST, "database").await?,
        &json!({"status": {"status": "pending", "targetData": null}}),
    )?;

    world.delete("Secret", "database").await?;
    world.expect(REQUEST, "database", completed()).await.map(drop)
}

#[tokio::test]
async fn old_requests_go_by_themselves_unless_a_run_needs_them() -> Result<()> {
    let world = World::new("cleanup").await?;
    world.add_target("east").await?;
    world.add_request(REQUEST, "drill").await?;
    world.add_run("r1", json!({})).await?;
    world
        .create(CONFIG, "undated", json!({"spec": {"uuid": "u"}, "status": {"status": "Completed"}}))
        .await?;
    // An unseen run must count too.
    let blind = world.proxy.hold_requests(Requests::reads().path("/krknscenarioruns?").times(1));
    let _levee = world.start(&["--chaos-cleanup-age=2s"]).await?;
    blind.wait_hit().await?;
    world.expect(REQUEST, "drill", completed()).await?;

    world.add_request(REQUEST, "unused").await?;
    world.add_request(CONFIG, "settings").await?;
    expect_gone(&world, REQUEST, "unused").await?;
    expect_gone(&world, CONFIG, "settings").await?;
    fits(&world.get(REQUEST, "drill").await?, &completed())?;
    blind.release();

    world.set_pod("r1", "east", "Succeeded", Value::Null).await?;
    expect_gone(&world, REQUEST, "drill").await?;
    fits(&world.get(RUN, "r1").await?, &json!({"status": {"phase": "Succeeded"}}))?;
    fits(&world.get(CONFIG, "undated").await?, &json!({"status": {"status": "Completed"}}))
}

#[tokio::test]
async fn crds_may_come_late_and_an_object_without_a_spec_holds_up_nothing() -> Result<()> {
    let sandbox = Sandbox::builder().api_only().start().await?;
    let levee = Levee::builder(&sandbox, LEVEE).controllers("chaos").namespace("late");
    let levee = levee.arg("--chaos-cleanup-age=1s").start().await?;
    until("levee to miss the API", async || Ok(levee.log().contains("this API is not installed"))).await?;

    // As lenient as krkn-operator's own.
    let crds = sandbox.command(LEVEE).args(["crds", "--controllers", "chaos"]).output().await?.stdout;
    for mut crd in serde_saphyr::from_multiple::<Value>(str::from_utf8(&crds)?)? {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!([]);
        sandbox.apply(&crd.to_string()).await?;
    }
    let world = World::within(&sandbox, "late").await?;
    for kind in [PROVIDER, TARGET, REQUEST, CONFIG, RUN] {
        world.create(kind, "empty", json!({})).await?;
    }
    world.add_target("east").await?;
    world.add_run("r1", json!({"targetClusters": {"nobody": ["east"]}})).await?;
    world.expect(RUN, "r1", json!({"status": {"phase": "Failed"}})).await?;
    // It is deleted only once it has been completed and the runs have been listed.
    world.add_request(REQUEST, "drill").await?;
    expect_gone(&world, REQUEST, "drill").await?;
    assert!(world.data("Secret", "drill", "managed-clusters").await?.contains("east.invalid"));
    Ok(())
}
