//! A Seed that is a self-hosted Shoot. The tests play the part of that Shoot's own controller.

use serde_json::{Value, json};

use super::{
    fixtures::*,
    garden::{Garden, reconciles, writes},
};

fn extensions(types: &[&str]) -> Value {
    json!({"spec": {"extensions": types.iter().map(|name| json!({"type": name})).collect::<Vec<_>>()}})
}

fn is_seed_owned(installation: &Value) -> bool {
    installation["metadata"]["labels"]["seed-ref-name"] == "root"
}

#[tokio::test]
async fn a_seed_waits_for_its_shoot_shares_with_it_and_hands_over_to_it() {
    let [root, shoot] = self_hosted("");
    let registered = [provider("aws"), serving("Extension", "both"), serving("Extension", "moved")];
    let garden =
        Garden::with(&[&registered[..], &[root.clone().with(extensions(&["both", "moved"]))]].concat()).await;
    let _levee = garden.start().await;
    garden.expect_event(&root, "MissingObject", "Seed root refers to Shoot garden/root").await;
    assert_eq!(garden.proxy.count(writes().path("controllerinstallations")), 0);

    garden.add(&shoot).await;
    garden.expect("root", &["both", "moved"]).await;
    garden.installation("both", "root", is_seed_owned).await;
    garden.expect_event(&root, "AwaitingShoot", "needs aws too").await;
    garden.add(&shoots_installation("aws")).await;
    let shared = garden.installation("aws", "root", |_| true).await;
    assert_eq!(shared["spec"], shoots_installation("aws").spec(json!({"seedRef": {"name": "root"}}))["spec"]);

    garden.edit(&shoot, extensions(&["both"])).await;
    garden.installation("both", "root", |it| !is_seed_owned(it)).await;
    // Only `Required` keeps it on the Seed, which ends with the hand-over: that needs a second reconcile.
    let moved = garden.installation("moved", "root", is_seed_owned).await;
    garden.edit(&moved, required("True")).await;
    garden.edit(&root, extensions(&["both"])).await;
    let renewed = |it: &Value| it["spec"]["seedRef"] != moved["spec"]["seedRef"];
    garden.installation("moved", "root", renewed).await;
    garden.edit(&shoot, extensions(&["both", "moved"])).await;
    garden.installation("moved", "", |it| !is_seed_owned(it)).await;

    garden.delete(&root).await;
    garden.expect_gone(&root).await;
    garden.expect("", &["aws", "both", "moved"]).await;
}

#[tokio::test]
async fn what_only_the_seed_needs_follows_the_shoots_spec_and_stays_while_required() {
    let [root, shoot] = self_hosted("");
    let (root, shoot) = (root.with(extensions(&["probe"])), shoot.spec(json!({"provider": {"type": "gcp"}})));
    let registered = [provider("aws"), serving("Extension", "probe"), serving("BackupBucket", "s3")];
    let garden =
        Garden::with(&[&registered[..], &[root.clone(), shoot.clone(), bucket("b", "root", "s3")]].concat())
            .await;
    let levee = garden.start().await;
    garden.expect("root", &["aws", "probe", "s3"]).await;

    let levee = garden.settle(levee).await;
    garden.edit(&shoot, json!({"status": {"note": "heartbeat"}})).await;
    garden.add(&seed("other")).await;
    garden.expect("other", &["aws"]).await;
    assert_eq!(reconciles(&levee, "root").len(), 1);
    garden.expect_renewal(&shoot, json!({"spec": {"size": 2}}), "root", "shootRef").await;

    // A backup of the Shoot's is on no Seed, and still changes who needs its provider.
    let shoots = json!({"seedName": null, "shootRef": {"name": "root", "namespace": "garden"}});
    garden.add(&bucket("own", "", "s3").spec(shoots)).await;
    garden.installation("s3", "", |it| !is_seed_owned(it)).await;

    let aws = garden.installation("aws", "root", is_seed_owned).await;
    garden.edit(&aws, required("True")).await;
    garden.delete(&root).await;
    garden.expect("root", &["aws"]).await;
    garden.expect_event(&root, "DeletionHeld", "Required=True").await;
    garden.edit(&aws, required("False")).await;
    garden.expect_gone(&aws).await;
    garden.expect_gone(&root).await;
}
