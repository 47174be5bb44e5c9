//! A new image in an installation whose roles and CRD are still those of commit b2db4bb.

use levee_sandbox::Sandbox;

use super::site::{MANIFESTS, Site};
use crate::budgets::applications::groups::a_key_that_cannot_be_stored_refuses;

const ROLES_AND_CRD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/b2db4bb/install");

#[tokio::test]
async fn with_the_roles_and_the_crd_of_b2db4bb_levee_starts_and_judges() {
    let mut site = Site::start(Sandbox::builder()).await;
    let files = ["namespace", "deployment", "webhooks"].map(|name| format!("{MANIFESTS}/base/{name}.yaml"));
    site.kubectl("apply -f", &[&files.join(","), "-f", ROLES_AND_CRD]).await;
    let _levee = site.replica().await;
    let (shop, pods) = site.guarded("shop").await;

    // The refusals called for remedies that levee has no right to. That must not keep room from opening.
    shop.release_replacements();
    shop.settled("web", [3, 2, 3, 1]).await;
    shop.evict_patiently(&pods[0]).await;

    a_key_that_cannot_be_stored_refuses(&shop).await;
}
