//! Lagging caches, lost replies, several replicas and no leader.

use std::time::Duration;

use futures::future::join_all;
use levee_sandbox::{Requests, fixtures, kubelet, until};
use serde_json::{Value, json};

use super::{reservations::with_room_for_one, settings::zoned, stage::*, world::*};

#[tokio::test]
async fn a_cache_that_is_behind_earns_no_free_pass() {
    let stage = Stage::new("behind").await;
    let (app, replica) = (&stage.app, stage.replica(&[]).await);
    app.bare_pods("unready", 1).await;
    app.annotate("unready-0", kubelet::READY, Some("false")).await;
    app.stateful_set("zero", 0).await;
    for name in ["missing", "unready", "zero"] {
        app.budget(name, max_unavailable(name, 0)).await;
    }
    app.counts("unready", [1, 1, 0, 0]).await;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "owner"});
    app.budget("owner", json!({"targetRef": target, "maxUnavailable": 0})).await;

    let _cuts = ["pods", "deployments", "replicasets", "statefulsets"]
        .map(|r| replica.proxy.cut_watches(watches_of(r)));
    app.bare_pods("missing", 1).await;
    app.annotate("unready-0", kubelet::READY, None).await;
    app.ready("unready", 1).await;
    app.scale("StatefulSet", "zero", 1).await;
    app.ready("zero", 1).await;
    let owned = app.deployment("owner", 1).await;
    for pod in ["missing-0", "unready-0", "zero-0", &owned[0]] {
        refused(app.evict(pod).await, 429, "");
    }
}

#[tokio::test]
async fn an_eviction_right_after_another_is_not_decided_by_an_unproven_cache() {
    let stage = Stage::new("unproven").await;
    let (app, replica) = (&stage.app, stage.replica(&[]).await);
    app.bare_pods("web", 2).await;
    app.budget("web", max_unavailable("web", 2)).await;
    app.budget("db", max_unavailable("db", 0)).await;
    app.counts("web", [2, 0, 2, 2]).await;

    let _cut = replica.proxy.cut_watches(watches_of("pods"));
    let relabel = ["label", "--overwrite", "-n", &app.name, "pod/web-1", "app=db"];
    stage.sandbox.kubectl_ok(relabel).await.unwrap();
    app.evict("web-0").await.unwrap();
    refused(app.evict("web-1").await, 429, "\"db\"");
}

#[tokio::test]
async fn pods_that_were_just_relabelled_into_a_budget_are_not_missed_under_lag() {
    let stage = Stage::new("just-relabelled").await;
    let (app, replica) = (&stage.app, stage.replica(&[]).await);
    let pods = app.bare_pods("web", 15).await;
    app.budget("web", with(max_unavailable("web", "100%"), json!({"protectOperations": ["EVICT"]}))).await;
    app.budget("db", max_unavailable("db", 0)).await;
    app.counts("web", [15, 0, 15, 15]).await;

    let _lag = replica.proxy.delay_watches(watches_of("pods"), Duration::from_millis(300));
    for round in pods.chunks(3) {
        // The first eviction's read, once the watch has passed it, proves the cache almost current.
        app.evict(&round[0]).await.unwrap();
        app.settled_reservations("web").await;
        app.evict(&round[1]).await.unwrap();
        app.update(&round[2], json!({"metadata": {"labels": {"app": "db"}}})).await.unwrap();
        refused(app.evict(&round[2]).await, 429, "\"db\"");
    }
}

#[tokio::test]
async fn a_stale_object_and_repeated_reviews_cost_exactly_one() {
    let stage = Stage::new("repeats").await;
    let replica = stage.replica(&[]).await;
    let app = with_room_for_one(stage.app.clone()).await;
    let delete = |pod: Value| json!({"kind": {"kind": "Pod"}, "operation": "DELETE", "oldObject": pod});
    let pod = async |name| json!(app.pods().get(name).await.unwrap());

    let first = delete(pod("web-0").await);
    for outcome in join_all((0..4).map(|_| replica.review(&app, first.clone()))).await {
        outcome.unwrap();
    }
    replica.evict(&app, "web-0").await.unwrap();
    assert_eq!(reservations(&app.counts("web", [3, 2, 2, 0]).await), ["web-0"]);

    let not_yet_ready = with(pod("web-1").await, json!({"status": {"phase": "Pending", "conditions": []}}));
    refused(replica.review(&app, delete(not_yet_ready)).await, 403, "no room");
}

#[tokio::test]
async fn an_update_that_is_reviewed_again_costs_one_in_its_budget_and_in_the_next() {
    let stage = Stage::new("reviewed-again").await;
    let replica = stage.replica(&[]).await;
    let app = with_room_for_one(stage.app.clone()).await;

    // The pod changes while the first review waits, so the API server starts over.
    let held = replica.proxy.hold_requests(status_writes(&app));
    let (update, ()) = tokio::join!(app.set_image("web-0", "app:2"), async {
        let is_waiting = async || Ok(replica.levee.metric("levee_reviews_in_progress", &[]).await? > 0.0);
        held.wait_hit().await.unwrap();
        until("the review to be waiting", is_waiting).await.unwrap();
        app.annotate("web-0", kubelet::HOLD, Some("true")).await;
        held.release();
    });
    update.expect("its first entry is not in its way");
    let made = reservations(&app.counts("web", [3, 2, 2, 0]).await).len();
    assert!(made >= 2, "it was reviewed once");

    app.budget("next", max_unavailable("web", 2)).await;
    assert_eq!(reservations(&app.counts("next", [3, 1, 2, 1]).await), vec!["web-0"; made]);

    app.annotate("web-0", kubelet::HOLD, None).await;
    app.settled("web", [3, 2, 3, 1]).await;
    app.settled("next", [3, 1, 3, 2]).await;
}

#[tokio::test]
async fn a_new_leader_that_is_behind_still_counts_a_dropped_reservation() {
    let stage = Stage::new("dropped").await;
    let (ahead, behind) = (stage.replica(&[]).await, stage.replica(&[]).await);
    let app = with_room_for_one(stage.app.clone()).await;
    behind.comes_to_say(&app, "web-1", None).await;
    app.hold_replacements();

    let cut = behind.proxy.cut_watches(watches_of("pods"));
    app.evict("web-0").await.unwrap();
    app.settled("web", [3, 2, 2, 0]).await;
    ahead.levee.stop().await.unwrap();
    behind.levee.wait_leader().await.unwrap();
    refused(behind.evict(&app, "web-1").await, 429, "web-0 (being removed)");

    cut.release();
    app.release_replacements();
    behind.comes_to_say(&app, "web-1", None).await;
}

#[tokio::test]
async fn a_replica_that_missed_a_reservation_altogether_lists_the_pods_again() {
    let stage = Stage::new("gap").await;
    let (ahead, behind) = (stage.replica(&[]).await, stage.replica(&[]).await);
    let app = with_room_for_one(stage.app.clone()).await;
    behind.comes_to_say(&app, "web-1", None).await;
    app.hold_replacements();

    let budgets = || watches_of("podunavailablebudgets");
    let (_pods_cut, budgets_cut) =
        (behind.proxy.cut_watches(watches_of("pods")), behind.proxy.cut_watches(budgets()));
    app.evict("web-0").await.unwrap();
    app.settled("web", [3, 2, 2, 0]).await;
    let expired = behind.proxy.fail(budgets().times(1), 410);
    behind.proxy.close_watches(budgets());
    expired.wait_hit().await.unwrap();
    budgets_cut.release();
    ahead.levee.stop().await.unwrap();
    behind.levee.wait_leader().await.unwrap();

    refused(behind.evict(&app, "web-1").await, 429, "");
    behind.comes_to_say(&app, "web-1", Some("2 of 3 pods available")).await;
}

#[tokio::test]
async fn without_a_leader_a_replica_admits_only_what_its_own_view_allows() {
    let stage = Stage::new("leaderless").await;
    let replica = stage.replica(&[]).await;
    let app = with_room_for_one(stage.app.clone()).await;
    stage.depose(&replica).await;

    app.annotate("web-0", kubelet::READY, Some("false")).await;
    replica.comes_to_say(&app, "web-1", Some("web-0 (not Ready)")).await;
    assert_eq!(app.status("web").await["unavailableAllowed"], 1);
    refused(app.evict("web-1").await, 429, "no room");
}

#[tokio::test]
async fn a_follower_heeds_a_failure_that_only_the_leader_has_seen() {
    let stage = Stage::new("heeds").await;
    let (_leader, follower) = (stage.replica(&[]).await, stage.replica(&[]).await);
    let app = with_room_for_one(stage.app.clone()).await;
    follower.comes_to_say(&app, "web-1", None).await;

    let _cut = follower.proxy.cut_watches(watches_of("pods"));
    app.annotate("web-0", kubelet::READY, Some("false")).await;
    app.counts("web", [3, 2, 2, 0]).await;
    refused(follower.evict(&app, "web-1").await, 429, "");
}

#[tokio::test]
async fn a_status_that_is_absent_or_behind_is_computed_and_never_skipped() {
    let stage = Stage::new("uncounted").await;
    let (app, replica) = (&stage.app, stage.replica(&[]).await);
    // Only a leader enters a namespace in the webhook's configuration.
    app.budget("other", max_unavailable("other", 1)).await;
    stage.depose(&replica).await;
    app.stateful_set("web", 4).await;
    app.hold_replacements();

    app.create(app.budget_object("web", max_unavailable("web", 0), json!({}))).await;
    replica.comes_to_say(app, "web-0", Some("4 of 4 pods available")).await;
    refused(app.evict("web-0").await, 429, "no room");
    assert!(app.status("web").await.is_null());

    app.edit_budget("web", json!({"spec": {"maxUnavailable": 3}})).await;
    app.evict_patiently("web-0").await;
    assert_eq!(app.status("web").await["unavailableAllowed"], 2);

    // The stored allowance is now too generous, and this replica has not heard of the change.
    let cut = replica.proxy.cut_watches(watches_of("podunavailablebudgets"));
    app.edit_budget("web", json!({"spec": {"maxUnavailable": 1}})).await;
    let conflict = async || {
        Ok(replica.levee.metric("levee_budget_writes_total", &[("result", "conflict")]).await? > 0.0)
    };
    let (outcome, ()) = tokio::join!(app.evict("web-1"), async {
        until("the write to conflict", conflict).await.unwrap();
        cut.release();
    });
    refused(outcome, 429, "maxUnavailable: 1");
}

#[tokio::test]
async fn a_replica_that_is_silently_cut_off_refuses_and_stays_ready() {
    let stage = Stage::new("silence").await;
    let replica = stage.replica(&["--stale-after=6s"]).await;
    let app = with_room_for_one(stage.app.clone()).await;
    app.bare_pods("unguarded", 1).await;

    let cut =
        (replica.proxy.cut_watches(Requests::watches()), replica.proxy.hold_requests(Requests::discovery()));
    replica.comes_to_say(&app, "web-0", Some("cut off")).await;
    refused(app.delete("web-0").await, 429, "cut off");
    assert!(replica.levee.is_ready().await);
    assert_eq!(replica.levee.metric("levee_budget_view_stale", &[]).await.unwrap(), 1.0);
    // A budget that the replica has not seen could cover this pod.
    refused(app.delete("unguarded-0").await, 429, "cut off");

    drop(cut);
    app.evict_patiently("unguarded-0").await;
    app.evict_patiently("web-0").await;
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_admits_nobody() {
    let stage = Stage::new("lost").await;
    let replica = stage.replica(&[]).await;
    let app = with_room_for_one(stage.app.clone()).await;
    let uid = app.uid("web-0").await;

    let _lost = replica.proxy.drop_replies(status_writes(&app).times(1));
    // The API server may review a delete twice, but an eviction only once.
    refused(app.evict("web-0").await, 429, "could not record");
    assert_eq!(reservations(&app.counts("web", [3, 2, 2, 0]).await), ["web-0"]);
    assert!(fixtures::is_ready(&app.pods().get("web-0").await.unwrap()) && app.uid("web-0").await == uid);
    refused(app.evict("web-1").await, 429, "no room");
    app.delete("web-0").await.unwrap();
}

#[tokio::test]
async fn waiting_admissions_share_a_write_and_none_is_answered_before_it() {
    let stage = Stage::new("batch").await;
    let (app, replica) = (&stage.app, stage.replica(&[]).await);
    let pods = app.stateful_set("web", 30).await;
    app.budget("web", max_unavailable("web", "100%")).await;
    app.counts("web", [30, 0, 30, 30]).await;
    let before = replica.proxy.count(status_writes(app));

    let held = replica.proxy.hold_requests(status_writes(app));
    let asks = join_all(pods.iter().map(|pod| replica.evict(app, pod)));
    let waiting = async || replica.levee.metric("levee_reviews_in_progress", &[]).await;
    let (outcomes, ()) = tokio::join!(asks, async {
        until("every request to be waiting", async || Ok(waiting().await? == 30.0)).await.unwrap();
        assert_eq!(replica.levee.metric("levee_budget_verdicts_total", &[]).await.unwrap(), 0.0);
        held.release();
    });
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert!(replica.proxy.count(status_writes(app)) - before <= 3);
    assert_eq!(reservations(&app.status("web").await).len(), 30);
    assert_eq!(waiting().await.unwrap(), 0.0);
}

#[tokio::test]
async fn of_two_zones_that_race_through_different_replicas_one_wins() {
    let stage = Stage::new("zone-race").await;
    let (app, one, other) = (&stage.app, stage.replica(&[]).await, stage.replica(&[]).await);
    zoned(app).await;
    other.comes_to_say(app, "web-b0", None).await;

    // Both have decided to admit before either write lands.
    let holds = [&one, &other].map(|replica| replica.proxy.hold_requests(status_writes(app)));
    let (delete, eviction, ()) = tokio::join!(app.delete("web-a0"), other.evict(app, "web-b0"), async move {
        join_all(holds.iter().map(|hold| hold.wait_hit())).await.into_iter().for_each(Result::unwrap);
    });
    assert!(delete.is_ok() != eviction.is_ok(), "{delete:?} {eviction:?}");
    let winner = if delete.is_ok() { "zone-a" } else { "zone-b" };
    assert!(delete.and(eviction).unwrap_err().message.contains(&format!("{winner} is disrupted")));
}
