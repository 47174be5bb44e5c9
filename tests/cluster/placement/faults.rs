//! No restart, failure or lagging cache shortens a rule's decisions.

use anyhow::Result;
use kube::ResourceExt;
use levee_sandbox::{Levee, proxy::Requests, until};
use serde_json::{Value, json};

use super::{hub::*, objects::*};

const BOTH: &[&str] = &["bonn", "oslo"];

/// The rule `web`, which has both clusters by way of every kind of input.
async fn settled() -> Result<(Hub, Levee)> {
    let hub = Hub::take().await?;
    let spec = with(selecting(json!({"env": "prod"})), json!({"policies": [{"name": "cis"}]}));
    hub.create([
        cluster("bonn", json!({"env": "prod"})),
        cluster("oslo", json!({"env": "prod"})),
        policy("cis", &[("bonn", "Compliant"), ("oslo", "Compliant")]),
        role("viewer", BOTH),
        binding("dana", "viewer", "dana"),
        with(rule("web", spec), authored_by("dana")),
    ])
    .await?;
    let levee = hub.start().await?;
    hub.settles("web", BOTH).await?;
    hub.catch_up().await?;
    Ok((hub, levee))
}

/// Changes with any write to the rule or its pages.
async fn versions(hub: &Hub) -> Result<Vec<Option<String>>> {
    let rule = hub.api(RULE).get("web").await?;
    Ok(hub.pages("web").await?.iter().chain([&rule]).map(ResourceExt::resource_version).collect())
}

async fn reconciles(levee: &Levee) -> Result<f64> {
    levee.metric("levee_passes_total", &[]).await
}

#[tokio::test]
async fn a_restart_writes_nothing_whichever_list_comes_last() -> Result<()> {
    let (hub, mut levee) = settled().await?;
    let before = (versions(&hub).await?, hub.writes("web"));
    for late in ["managedclusters", "clusterroles", "clusterrolebindings", "policies", "placementdecisions"] {
        drop(levee);
        let held = hub.proxy.hold_requests(Requests::reads().path(&format!("/{late}?")));
        let watches = hub.proxy.count(Requests::watches());
        levee = hub.start().await?;
        held.wait_hit().await?;
        until("the other lists to end", async || Ok(hub.proxy.count(Requests::watches()) >= watches + 5))
            .await?;
        until("a reconcile", async || Ok(reconciles(&levee).await? > 0.0)).await?;
        held.release();
        hub.catch_up().await?;
        assert_eq!((versions(&hub).await?, hub.writes("web")), before, "{late} came last");
        assert_eq!(levee.metric("levee_passes_total", &[("result", "conflict")]).await?, 0.0, "{late}");
    }
    Ok(())
}

#[tokio::test]
async fn losing_the_api_server_in_the_middle_of_a_reconcile_changes_nothing() -> Result<()> {
    let (hub, levee) = settled().await?;
    let before = versions(&hub).await?;
    // The reconcile is told that the cluster has left, and is cut off while it makes sure.
    let stuck = hub.proxy.hold_requests(Requests::reads().path("/managedclusters/bonn"));
    hub.label("bonn", json!({"env": "dev"})).await?;
    stuck.wait_hit().await?;
    let silence = hub.proxy.cut_watches(Requests::watches().path("/managedclusters"));
    hub.label("bonn", json!({"env": "prod"})).await?;
    hub.sandbox.stop_apiserver();
    stuck.release();
    let failed = until("the reconcile to fail", async || Ok(levee.log().contains("reconcile failed"))).await;
    hub.sandbox.start_apiserver().await?;
    failed?;

    silence.release();
    hub.create([rule("later", selecting(json!({"env": "prod"})))]).await?;
    hub.settles("later", BOTH).await?;
    hub.catch_up().await?;
    assert_eq!(versions(&hub).await?, before);
    Ok(())
}

#[tokio::test]
async fn while_rbac_cannot_be_read_a_rule_with_an_identity_neither_shrinks_nor_grows() -> Result<()> {
    let (hub, levee) = settled().await?;
    hub.create([rule("anonymous", json!({}))]).await?;
    let grant = |clusters| hub.patch(ROLE, "viewer", role("viewer", clusters));

    let before = versions(&hub).await?;
    let fault = hub.proxy.fail(Requests::reads().path("/clusterrolebindings"), 403);
    retried(&levee, "failed", grant(&["oslo"])).await?;
    hub.explains("web", "PassFailed", "cannot read RBAC objects").await?;
    hub.create([cluster("lima", json!({}))]).await?;
    hub.settles("anonymous", &["bonn", "lima", "oslo"]).await?;
    assert_eq!(versions(&hub).await?, before);
    fault.release();
    hub.settles("web", &["oslo"]).await?;

    let before = versions(&hub).await?;
    let fault = hub.proxy.fail(Requests::reads().path("/clusterroles/"), 500);
    retried(&levee, "failed", grant(BOTH)).await?;
    assert_eq!(versions(&hub).await?, before);
    fault.release();
    hub.settles("web", BOTH).await
}

/// The user prepares an object and then edits the rule to rely on it, but levee hears only of the edit.
async fn outruns(
    (hub, levee): &(Hub, Levee),
    plural: &str,
    prepare: impl Future<Output = Result<()>>,
    edit: Value,
) -> Result<()> {
    let before = hub.writes("web");
    let _silence = hub.proxy.cut_watches(Requests::watches().path(&format!("/{plural}?")));
    let _no_relist = hub.proxy.hold_requests(Requests::discovery());
    prepare.await?;
    retried(levee, "conflict", hub.patch(RULE, "web", edit)).await?;
    assert_eq!(hub.writes("web"), before);
    hub.settles("web", BOTH).await
}

#[tokio::test]
async fn a_label_that_is_not_seen_yet_evicts_nobody() -> Result<()> {
    let running = settled().await?;
    let relabel = running.0.label("bonn", json!({"tier": "gold"}));
    running.0.label("oslo", json!({"tier": "gold"})).await?;
    outruns(&running, "managedclusters", relabel, json!({"spec": selecting(json!({"tier": "gold"}))})).await
}

#[tokio::test]
async fn a_binding_that_is_not_seen_yet_evicts_nobody() -> Result<()> {
    let running = settled().await?;
    let bind = running.0.create([binding("eve", "viewer", "eve")]);
    outruns(&running, "clusterrolebindings", bind, authored_by("eve")).await
}

#[tokio::test]
async fn a_verdict_that_is_not_seen_yet_evicts_nobody() -> Result<()> {
    let running = settled().await?;
    let (hub, under_pci) = (&running.0, json!({"policies": [{"name": "pci"}]}));
    hub.create([policy("pci", &[("bonn", "NonCompliant"), ("oslo", "Compliant")])]).await?;
    hub.create([rule("witness", under_pci.clone())]).await?;
    hub.settles("witness", &["oslo"]).await?;
    hub.catch_up().await?;
    let mend = hub.set_status(POLICY, "pci", compliance(&[("bonn", "Compliant")]));
    outruns(&running, "policies", mend, json!({"spec": under_pci})).await
}

#[tokio::test]
async fn a_newcomer_that_is_already_gone_displaces_nobody() -> Result<()> {
    let running = settled().await?;
    let hub = &running.0;
    let ranked = json!({
        "clusterSelector": null, "policies": null, "resourceHint": {"type": "cpu"}, "clusterReplicas": 2,
    });
    let large = with(cluster("lima", json!({})), json!({"status": {"allocatable": {"cpu": "9"}}}));
    hub.create([large, rule("witness", json!({"resourceHint": {"type": "cpu"}}))]).await?;
    hub.settles("witness", &["lima", "bonn", "oslo"]).await?;
    hub.catch_up().await?;
    let edit = json!({"metadata": {"annotations": null}, "spec": ranked});
    outruns(&running, "managedclusters", hub.delete(CLUSTER, "lima"), edit).await
}

#[tokio::test]
async fn a_status_is_not_written_over_a_rule_that_changed_meanwhile() -> Result<()> {
    let (hub, levee) = settled().await?;
    let stuck = hub.proxy.hold_requests(Requests::writes().path("/placementrules/web/"));
    hub.patch(RULE, "web", json!({"spec": {"clusterReplicas": 0}})).await?;
    stuck.wait_hit().await?;
    hub.patch(RULE, "web", json!({"spec": {"clusterReplicas": null}})).await?;
    let before = versions(&hub).await?;
    stuck.release();
    let conflicts = async || levee.metric("levee_passes_total", &[("result", "conflict")]).await;
    until("a conflict", async || Ok(conflicts().await? > 0.0)).await?;
    hub.catch_up().await?;
    assert_eq!(versions(&hub).await?, before);
    Ok(())
}
