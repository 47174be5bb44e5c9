//! `levee.dev/min-ready`.

use futures::future::join_all;

use super::*;
use crate::budgets::waits::put_to_sleep;

#[tokio::test]
async fn a_pod_adds_room_only_once_it_has_settled() {
    together!(
        a_replacement_holds_up_the_next_pod(),
        pods_that_have_flapped_are_not_free_to_go(),
        a_sleeping_controller_is_woken_when_the_time_is_up(),
    );
}

/// `web-0` to `web-2`, which have been Ready for longer than the hour that their budget wants.
pub async fn settled_pods(app: &Space) -> Vec<String> {
    let pods = app.stateful_set("web", 3).await;
    app.annotated_budget("web", max_unavailable("web", 1), json!({MIN_READY: " 1H "})).await;
    app.counts("web", [3, 2, 0, 0]).await;
    ready_for(app, &pods, 2 * HOUR).await;
    app.counts("web", [3, 2, 3, 1]).await;
    pods
}

/// What a refusal of `web-1` says is left of the time of `web-0`.
pub async fn seconds_left(app: &Space) -> i64 {
    let refusal = comes_to_refuse(app, "web-1", "web-0 is settling for ").await;
    refusal.split("settling for ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

async fn a_replacement_holds_up_the_next_pod() {
    let app = Space::shared("settling").await;
    settled_pods(&app).await;
    app.evict("web-0").await.unwrap();
    assert!((HOUR - 100..=HOUR + 1).contains(&seconds_left(&app).await));
    app.settled("web", [3, 2, 2, 0]).await;
    refused(app.delete("web-1").await, 403, "settling");
    app.could_evict("web-0").await.expect("enough settled pods stay");

    ready_for(&app, &["web-0"], HOUR - 2).await;
    app.counts("web", [3, 2, 3, 1]).await;
    app.evict("web-1").await.unwrap();
}

async fn pods_that_have_flapped_are_not_free_to_go() {
    let app = Space::shared("flapping").await;
    let pods = settled_pods(&app).await;
    for ready in [false, true] {
        join_all(pods.iter().map(|pod| set_ready(&app, pod, ready))).await;
    }
    comes_to_refuse(&app, "web-0", "settling").await;
    for outcome in join_all(pods.iter().map(|pod| app.delete(pod))).await {
        refused(outcome, 403, "0 of 3 pods available");
    }
    set_ready(&app, "web-0", false).await;
    comes_to_admit(&app, "web-0").await;
}

async fn a_sleeping_controller_is_woken_when_the_time_is_up() {
    let app = Space::shared("settling-wakes").await;
    put_to_sleep(&app).await;
    let uid = app.uid("db-1").await;
    let patch = json!({"metadata": {"annotations": {MIN_READY: "1h"}}, "spec": {"maxUnavailable": 1}});
    app.edit_budget("db", patch).await;
    app.counts("db", [2, 1, 0, 0]).await;

    let start = Timestamp::now();
    ready_for(&app, &["db-0"], HOUR - 4).await;
    replaced(&app, "db-1", &uid).await;
    assert!(Timestamp::now() >= start + SignedDuration::from_secs(4));
}
