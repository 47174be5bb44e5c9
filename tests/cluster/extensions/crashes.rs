//! However a write and its sender part, no installation is made twice.

use levee_sandbox::{Signal, proxy::Requests, until};
use serde_json::json;

use super::{
    fixtures::*,
    garden::{Garden, reconciles, writes},
};

fn creates() -> Requests {
    Requests::any().method("POST").path("controllerinstallations")
}

/// Each write is sent by one levee, which is killed, and again by its successor, which is killed
/// too. Only then do both requests reach the API server.
#[tokio::test]
async fn killing_levee_at_every_write_makes_no_duplicate() {
    let retiring = registration("retiring", &[]).terminating(FINALIZER);
    let garden = Garden::with(&[
        seed("a"),
        shoot("web", "a", "calico"),
        provider("aws"),
        serving("Network", "calico"),
        by_policy("always", "Always"),
        retiring.clone(),
        installation("aws", "a"),
        installation("retiring", "a"),
    ])
    .await;
    let mut kills = 0;
    while garden.get(&retiring).await.is_some() {
        let in_flight = garden.proxy.hold_requests(writes());
        for _ in 0..2 {
            let (sent, _levee) = (in_flight.hits(), garden.start().await);
            let wrote = async || Ok(in_flight.hits() > sent || garden.get(&retiring).await.is_none());
            until("a write", wrote).await.unwrap();
            kills += 1;
        }
        in_flight.release();
        assert!(kills < 60, "no progress");
    }
    // The finalizers, two creates, an update, a delete and the release.
    assert!(kills >= 2 * 6, "{kills}");
    assert!(garden.proxy.count(creates()) > 2, "no create was sent twice");
    let _levee = garden.settle(garden.start().await).await;
    assert_eq!(garden.on("a").await, ["always", "aws", "calico"]);
}

#[tokio::test]
async fn a_deposed_leaders_late_create_makes_no_duplicate() {
    let garden = Garden::with(&[seed("a"), provider("aws")]).await;
    let late = garden.proxy.hold_requests(creates().times(1));
    let old = garden.start().await;
    late.wait_hit().await.unwrap();
    old.signal(Signal::Stop).unwrap();
    let new = garden.start().await;
    garden.expect("a", &["aws"]).await;
    late.release();
    old.signal(Signal::Cont).unwrap();
    until("the old leader to learn it", async || Ok(!old.is_leader().await?)).await.unwrap();

    // The next change of leader is an orderly one, and comes in the middle of a reconcile too.
    let late = garden.proxy.hold_requests(creates().times(1));
    garden.add(&by_policy("always", "Always")).await;
    late.wait_hit().await.unwrap();
    assert!(new.stop().await.unwrap().success());
    garden.expect("a", &["always", "aws"]).await;
    late.release();
    garden.expect_renewal(&seed("a"), json!({"spec": {"size": 2}}), "a", "seedRef").await;
    assert_eq!(garden.on("a").await, ["always", "aws"]);
    assert_eq!(garden.proxy.count(creates()), 4);
}

#[tokio::test]
async fn a_lost_reply_and_a_lagging_watch_cause_no_second_create() {
    let garden = Garden::with(&[seed("a").meta(json!({"finalizers": [FINALIZER]})), provider("aws")]).await;
    let _lag = garden.proxy.cut_watches(Requests::watches().path("controllerinstallations"));
    let lost = garden.proxy.drop_replies(creates());
    let levee = garden.start().await;
    lost.wait_hit().await.unwrap();
    until("a sound reconcile", async || {
        Ok(reconciles(&levee, "a").windows(2).any(|two| two == [false, true]))
    })
    .await
    .unwrap();
    assert_eq!(garden.on("a").await, ["aws"]);
    assert_eq!(garden.proxy.count(creates()), 1);
}
