//! Several budgets over the same pods.

use futures::future::join_all;
use levee_sandbox::kubelet;

use super::{stage::*, world::*};
use crate::support::event_notes;

#[tokio::test]
async fn a_new_budget_counts_what_the_one_that_it_replaces_has_admitted() {
    let app = Space::shared("renamed").await;
    app.stateful_set("web", 3).await;
    app.budget("old", max_unavailable("web", 1)).await;
    app.annotate("web-0", kubelet::HOLD, Some("true")).await;
    app.set_image("web-0", "app:2").await.unwrap();

    // The old one is gone before the new one has a status.
    app.create(app.budget_object("new", max_unavailable("web", 1), serde_json::json!({}))).await;
    app.budgets().delete("old", &Default::default()).await.unwrap();
    assert_eq!(reserved_pods(&app.counts("new", [3, 2, 2, 0]).await), ["web-0"]);
    refused(app.evict("web-1").await, 429, "web-0 (being updated)");
    app.annotate("web-0", kubelet::HOLD, None).await;
    app.settled("new", [3, 2, 3, 1]).await;
}

#[tokio::test]
async fn a_budget_that_is_replaced_during_a_burst_keeps_its_floor() {
    let stage = Stage::new("renamed-in-burst").await;
    let (app, replica) = (&stage.app, stage.replica(&[]).await);
    let pods = app.stateful_set("web", 40).await;
    app.budget("old", min_available("web", 30)).await;
    app.counts("old", [40, 30, 40, 10]).await;

    // These reviews come straight from the test, so what they admit has yet to land.
    let admitted = async |pods: &[String]| {
        join_all(pods.iter().map(|pod| replica.evict(app, pod)))
            .await
            .iter()
            .filter(|outcome| outcome.is_ok())
            .count()
    };
    assert_eq!(admitted(&pods[..6]).await, 6);
    let (during, ()) = tokio::join!(admitted(&pods[6..8]), async {
        app.create(app.budget_object("new", min_available("web", 30), serde_json::json!({}))).await;
        app.budgets().delete("old", &Default::default()).await.unwrap();
    });
    app.counts("new", [40, 30, 32, 2]).await;
    assert_eq!((during, admitted(&pods[8..]).await), (2, 2));
}

#[tokio::test]
async fn what_a_later_budget_refuses_does_not_stay_reserved_in_an_earlier_one() {
    let stage = Stage::new("lost-race").await;
    // Nothing lapses here, so an entry that goes was dropped.
    let (app, replica) = (&stage.app, stage.replica(&["--delete-lapse=1h"]).await);
    let pods = app.stateful_set("web", 8).await;
    app.budget("first", max_unavailable("web", 3)).await;
    app.budget("second", max_unavailable("web", 1)).await;
    app.hold_replacements();

    // Three are stored in the first budget before the second has stored any.
    let held = replica.proxy.hold_requests(status_writes(app).path("/second/"));
    let (outcomes, ()) = tokio::join!(join_all(pods.iter().map(|pod| app.evict(pod))), async {
        app.counts("first", [8, 5, 5, 0]).await;
        held.release();
    });
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    app.settled("first", [8, 5, 7, 2]).await;
    assert_eq!(event_notes(&app.client, &app.name, "first", "NotDeleted").await, [""; 0]);
}
