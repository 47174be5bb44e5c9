//! Seeds and registrations from their deletion to their end.

use levee_sandbox::{proxy::Requests, until};
use serde_json::{Value, json};

use super::{
    fixtures::*,
    garden::{Garden, reconciles, writes},
    objects::name,
};

fn finalizers(names: &[&str]) -> Value {
    json!({"metadata": {"finalizers": names}})
}

#[tokio::test]
async fn a_deleted_seed_says_what_holds_it_and_goes_after_its_last_installation() {
    let (doomed, backups) = (seed("a").with(finalizers(&[HOLD])), bucket("backups", "a", "s3"));
    let registered = [provider("aws"), serving("BackupBucket", "s3"), by_policy("always", "Always")];
    let garden =
        Garden::with(&[&registered[..], &[doomed.clone(), backups.clone(), seed("b")]].concat()).await;
    let levee = garden.start().await;
    garden.expect("a", &["always", "aws", "s3"]).await;
    let aws = garden.installation("aws", "a", |_| true).await;
    garden.edit(&aws, finalizers(&[HOLD])).await;
    garden.edit(&aws, required("True")).await;

    garden.delete(&doomed).await;
    garden.expect("a", &["aws", "s3"]).await;
    let held = async |why: &str| garden.expect_event(&doomed, "DeletionHeld", why).await;
    held("BackupBucket backups needs BackupBucket/s3").await;
    held(&format!("{} on Seed a: the gardenlet reports the condition Required=True", name(&aws))).await;

    let levee = garden.settle(levee).await;
    garden.edit(&doomed, json!({"status": {"note": "any update counts now"}})).await;
    until("another reconcile", async || Ok(reconciles(&levee, "a").len() > 1)).await.unwrap();

    garden.delete(&backups).await;
    garden.edit(&aws, required("False")).await;
    held("waits for its finalizers example.com/hold").await;
    garden.expect("a", &["aws"]).await;
    let remaining = async || garden.get(&doomed).await.unwrap()["metadata"]["finalizers"].clone();
    assert_eq!(remaining().await, json!([HOLD, FINALIZER]));
    garden.edit(&aws, finalizers(&[])).await;
    until("levee's finalizer to go", async || Ok(remaining().await == json!([HOLD]))).await.unwrap();
    garden.edit(&doomed, finalizers(&[])).await;
    garden.expect_gone(&doomed).await;
    garden.expect("a", &[]).await;
    garden.expect("b", &["always", "aws"]).await;
}

#[tokio::test]
async fn a_deleted_registration_says_what_holds_it_and_goes_with_its_last_installation() {
    let (old, orphan) = (provider("aws"), installation("aws", "gone"));
    let garden = Garden::with(&[seed("a"), old.clone(), orphan.clone()]).await;
    let _levee = garden.start().await;
    let installed = garden.installation("aws", "a", |_| true).await;
    garden.delete(&old).await;
    garden.add(&provider("aws").meta(json!({"name": "successor"}))).await;
    garden.expect("a", &["aws", "successor"]).await;
    garden.expect_event(&old, "DeletionHeld", "on Seed a: Seed a needs ControlPlane/aws").await;
    garden.expect_event(&old, "DeletionHeld", "aws-on-gone on no existing Seed").await;

    // Its reconcile is not retried, so only the deletions can bring the one that lets it go.
    garden.delete(&installed).await;
    garden.delete(&orphan).await;
    garden.expect_gone(&old).await;
    garden.expect("a", &["successor"]).await;
}

#[tokio::test]
async fn a_registration_outlives_an_installation_that_is_still_on_its_way() {
    let late = by_policy("late", "Always");
    let garden = Garden::with(&[seed("a"), provider("aws")]).await;
    let levee = garden.start().await;
    garden.expect("a", &["aws"]).await;
    let create = garden.proxy.hold_requests(Requests::any().method("POST").path("controllerinstallations"));
    garden.add(&late).await;
    create.wait_hit().await.unwrap();
    garden.delete(&late).await;
    // A later registration gets its finalizer, so the reconcile over the deleted one has begun.
    garden.add(&registration("probe", &[])).await;
    until("the probe's finalizer", async || Ok(garden.proxy.count(writes().path("/probe")) > 0))
        .await
        .unwrap();
    assert!(garden.get(&late).await.is_some());

    create.release();
    garden.expect_gone(&late).await;
    assert_eq!(garden.on("a").await, ["aws"]);
    assert_eq!(levee.metric("levee_extensions_writes_total", &[("action", "delete")]).await.unwrap(), 1.0);
}

#[tokio::test]
async fn required_stops_a_deletion_that_is_already_on_its_way() {
    let idle = installation("idle", "a");
    let garden = Garden::with(&[seed("a"), provider("aws"), registration("idle", &[]), idle.clone()]).await;
    let delete = garden.proxy.hold_requests(Requests::any().method("DELETE"));
    let _levee = garden.start().await;
    delete.wait_hit().await.unwrap();
    garden.edit(&idle, required("True")).await;
    delete.release();
    garden.installation("idle", "a", |it| it["metadata"]["labels"].is_object()).await;
}

#[tokio::test]
async fn a_shoot_that_arrives_during_a_pass_stops_its_deletions() {
    let guarded = |object: Value| object.with(finalizers(&[FINALIZER]));
    let given = [seed("a"), seed("b"), provider("aws"), serving("Network", "calico")].map(guarded);
    let garden =
        Garden::with(&[&given[..], &[installation("calico", "a"), installation("aws", "b")]].concat()).await;
    let create =
        garden.proxy.hold_replies(Requests::any().method("POST").path("controllerinstallations").times(1));
    let _levee = garden.start().await;
    create.wait_hit().await.unwrap();
    garden.add(&shoot("new", "a", "calico")).await;
    garden.add(&shoot("probe", "b", "calico")).await;
    garden.expect("b", &["aws", "calico"]).await;
    create.release();
    garden.installation("calico", "a", |it| it["metadata"]["labels"].is_object()).await;
    assert_eq!(garden.proxy.count(Requests::any().method("DELETE")), 0);
}
