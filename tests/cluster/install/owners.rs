//! The rights to read custom owners: those that are shipped, and those that users add.

use levee_sandbox::{Sandbox, until};

use super::site::{ACCOUNT, MANIFESTS, Site};
use crate::budgets::{
    counting::custom_kind,
    world::{Space, outcome},
};

/// Whether levee's account may get an object of this kind. It need not exist, since rights are checked first.
async fn may_get(site: &Site, api_version: &str, plural: &str) -> bool {
    let client = site.sandbox.client_as(ACCOUNT, &[]);
    let request = http::Request::get(format!("/apis/{api_version}/namespaces/shop/{plural}/absent"));
    let code = outcome(client.request_text(request.body(Vec::new()).unwrap()).await).unwrap_err().code;
    assert!(matches!(code, 403 | 404), "{code}");
    code == 404
}

#[tokio::test]
async fn well_known_owners_can_be_read_without_aggregation() {
    let site = Site::shared().await;
    let granted = async || Ok(may_get(&site, "core.strimzi.io/v1", "strimzipodsets").await);
    until("the shipped role to hold", granted).await.unwrap();
    assert!(!may_get(&site, "kafka.strimzi.io/v1", "kafkausers").await);
}

#[tokio::test]
async fn a_labelled_role_adds_an_owner_through_upgrades_until_it_loses_the_label() {
    let site = Site::start(Sandbox::builder()).await;
    site.kubectl("apply -k", &[MANIFESTS]).await;
    custom_kind(&Space::new(&site.sandbox, "shop").await, "Shard", false).await;
    let reads_shards = async || may_get(&site, "example.com/v1", "shards").await;
    site.kubectl("create clusterrole levee-shards --verb=get --resource=shards.example.com", &[]).await;
    assert!(!reads_shards().await);

    site.kubectl("label clusterrole levee-shards levee.dev/aggregate-to-owners=true", &[]).await;
    until("the labelled role to hold", async || Ok(reads_shards().await)).await.unwrap();

    // An upgrade that wrote to the role would take the right away until Kubernetes put it back.
    let version = async || {
        site.kubectl("get clusterrole levee-owners -o jsonpath={.metadata.resourceVersion}", &[]).await
    };
    let before = version().await;
    site.kubectl("apply -k", &[MANIFESTS]).await;
    assert_eq!(version().await, before);
    site.kubectl("apply --server-side -k", &[MANIFESTS]).await;
    assert!(reads_shards().await);

    site.kubectl("label clusterrole levee-shards levee.dev/aggregate-to-owners-", &[]).await;
    until("the right to end", async || Ok(!reads_shards().await)).await.unwrap();
}
