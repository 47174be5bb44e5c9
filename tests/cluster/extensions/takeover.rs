//! Installations that someone else made.

use serde_json::json;

use super::{
    fixtures::*,
    garden::{Garden, reconciles, writes},
    objects::{INSTALLATION, name},
};

#[tokio::test]
async fn duplicates_are_reported_and_share_one_fate() {
    let twin =
        |registration| installation(registration, "a").meta(json!({"name": format!("{registration}-twin")}));
    let pairs = ["aws", "idle"].map(|name| [installation(name, "a"), twin(name)]).concat();
    let garden =
        Garden::with(&[&pairs[..], &[seed("a"), provider("aws"), registration("idle", &[])]].concat()).await;
    let levee = garden.start().await;
    garden
        .expect_event(
            &seed("a"),
            "DuplicateInstallations",
            "aws is installed more than once: aws-on-a, aws-twin",
        )
        .await;
    garden.expect_gone(&twin("idle")).await;
    garden.expect_gone(&installation("idle", "a")).await;
    let kept = garden.list(INSTALLATION).await;
    assert_eq!(kept.iter().map(name).collect::<Vec<_>>(), ["aws-on-a", "aws-twin"]);
    assert!(kept.iter().all(|it| it["metadata"]["labels"]["seed-spec-hash"].is_string()), "{kept:?}");

    let written = garden.proxy.count(writes());
    let levee = garden.settle(levee).await;
    assert_eq!(reconciles(&levee, "a"), [true]);
    assert_eq!(garden.proxy.count(writes()), written);
}

#[tokio::test]
async fn a_name_that_an_unrelated_installation_has_is_passed_over() {
    let garden = Garden::with(&[seed("a"), provider("aws")]).await;
    let levee = garden.start().await;
    let first = garden.installation("aws", "a", |_| true).await;
    drop(levee);
    garden.delete(&first).await;
    let squatter = installation("aws", "elsewhere").meta(json!({"name": name(&first)}));
    garden.add(&squatter).await;
    let before = garden.get(&squatter).await;

    let _levee = garden.start().await;
    garden.installation("aws", "a", |it| name(it).starts_with("aws-")).await;
    assert_eq!(garden.get(&squatter).await, before);
}
