//! The upgrade step, which is to apply the CRDs and the roles with the image. It starts from commit b2db4bb's.

use std::time::Duration;

use levee_sandbox::Sandbox;
use serde_json::json;

use super::site::{MANIFESTS, Site, held_by};
use crate::budgets::world::{max_unavailable, refused};

const ROLES_AND_CRD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/b2db4bb/install");

#[tokio::test]
async fn a_new_image_is_safe_before_the_upgrade_step_and_complete_after_it() {
    let mut site = Site::start(Sandbox::builder()).await;
    let files = ["namespace", "deployment", "webhooks"].map(|name| format!("{MANIFESTS}/base/{name}.yaml"));
    site.kubectl("apply -f", &[&files.join(","), "-f", ROLES_AND_CRD]).await;
    let levee = site.replica().await;
    let (shop, _) = site.guarded("shop").await;

    // The refusals called for remedies that levee has no right to. That must not keep room from opening.
    shop.release_replacements();
    shop.settled("web", [3, 2, 3, 1]).await;

    // The old CRD has no place for the sizes of shards, so such a budget admits nothing.
    shop.stateful_set("db", 2).await;
    shop.annotated_budget("db", max_unavailable("db", 1), json!({"levee.dev/shard-key": "app"})).await;
    shop.counts("db", [2, 1, 2, 1]).await;
    held_by("apply the CRDs", &shop, "db-0").await;

    // A write that the CRD prunes to no change shows only in the API server's count of requests.
    let writes = async || {
        let metrics = site.kubectl("get --raw /metrics", &[]).await;
        let is_write = |line: &&str| {
            line.starts_with("apiserver_request_total")
                && line.contains(r#"resource="podunavailablebudgets""#)
                && line.contains(r#"subresource="status""#)
        };
        let counts = metrics.lines().filter(is_write).map(|line| line.rsplit(' ').next().unwrap());
        counts.map(|count| count.parse::<u32>().unwrap()).sum::<u32>()
    };
    let before = writes().await;
    // levee would write again after 250 ms.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(before > 0);
    assert_eq!(writes().await, before);

    levee.kill();
    site.kubectl("apply -k", &[MANIFESTS]).await;
    site.kubectl("wait --for=condition=Established crd --all", &[]).await;
    let _upgraded = site.replica().await;
    shop.status_where("db", |status| status["groups"]["sizes"] == json!({"db;": 2})).await;
    shop.hold_replacements();
    shop.evict_patiently("db-0").await;
    refused(shop.evict("db-1").await, 429, "1 of 2 pods available in shard db");
}
