//! Runs: launching, following, retrying and stopping.

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use levee_sandbox::{Requests, until};
use serde_json::{Value, json};

use super::world::{PROVIDER, REQUEST, RUN, SELF, World, fits, kubeconfig, text};

#[tokio::test]
async fn a_run_waits_for_its_request_and_hits_each_pair_once() -> Result<()> {
    let world = World::new("pairs").await?;
    world.create(PROVIDER, "fleet", json!({"spec": {"operator-name": "fleet"}})).await?;
    let theirs = json!({"fleet": {"east": {"kubeconfig": "ZmxlZXQ="}}}).to_string();
    world.create("Secret", "drill", json!({"stringData": {"managed-clusters": theirs}})).await?;
    world.add_target("east").await?;
    world.add_target("west").await?;
    world.add_request(REQUEST, "drill").await?;
    world.add_run("r1", json!({"targetClusters": {SELF: ["east", "east"], "fleet": ["east"]}})).await?;
    let _levee = world.start(&[]).await?;

    world.expect_event("r1", "WaitingForRequest").await?;
    let waiting = json!({"phase": "Pending", "totalTargets": 2, "clusterJobs": null});
    fits(&world.get(RUN, "r1").await?["status"], &waiting)?;
    let scores = json!([{"clusterName": "east", "score": 0.5}]);
    let conditions = json!([{
        "type": "Scored", "status": "True", "reason": "Done", "message": "m", "lastTransitionTime": "2020-01-01T00:00:00Z",
    }]);
    world.patch_status(RUN, "r1", json!({"resiliencyScores": scores, "conditions": conditions})).await?;
    world.patch_status(REQUEST, "drill", json!({"targetData": {"fleet": []}})).await?;

    for (job, config) in [("krkn-operator/east", kubeconfig("east")), ("fleet/east", "fleet".into())] {
        let secret = format!("{}-kubeconfig", world.pod_name("r1", job).await?);
        assert_eq!(world.data("Secret", &secret, "config").await?, config);
        world.set_pod("r1", job, "Succeeded", Value::Null).await?;
    }
    assert_eq!(world.expect_event("r1", "Succeeded").await?, "2 of 2 jobs succeeded");

    world.patch(RUN, "r1", json!({"spec": {"targetClusters": {SELF: ["east", "west"]}}})).await?;
    world
        .expect_job("r1", "west", json!({"phase": "Pending", "clusterApiUrl": "https://west.invalid"}))
        .await?;
    let status =
        json!({"phase": "Running", "totalTargets": 2, "resiliencyScores": scores, "conditions": conditions});
    fits(&world.get(RUN, "r1").await?["status"], &status)?;
    assert_eq!(world.pods_created().await?, 3);

    let table = world.sandbox.kubectl_ok(["get", "ksr", "-n", "pairs"]).await?;
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        words.starts_with("NAME PHASE TARGETS RUNNING SUCCEEDED FAILED AGE r1 Running 2 0 2 0 "),
        "{table}"
    );
    Ok(())
}

#[tokio::test]
async fn a_stuck_pod_says_why_has_a_deadline_and_runs_without_rights() -> Result<()> {
    let world = World::new("stuck").await?;
    let _levee =
        world.start(&["--chaos-scenario-deadline=10m", "--chaos-runner-service-account=runner"]).await?;
    world.offer(&["east"]).await?;
    world.add_run("r1", json!({"maxRetries": 0})).await?;
    let pod = world.pod_name("r1", "east").await?;
    let spec = json!({"activeDeadlineSeconds": 600, "serviceAccountName": "runner"});
    fits(&world.get("Pod", &pod).await?, &json!({"spec": spec}))?;
    assert_eq!(world.proxy.count(Requests::any().path("rbac.authorization.k8s.io")), 0);

    let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such tag"}});
    world.set_pod("r1", "east", "Pending", waiting).await?;
    world
        .expect_job("r1", "east", json!({"phase": "Pending", "message": "ImagePullBackOff: no such tag"}))
        .await?;
    world.set_pod("r1", "east", "Running", Value::Null).await?;
    world.expect_job("r1", "east", json!({"phase": "Running", "message": null})).await?;
    let overdue = json!({"phase": "Failed", "reason": "DeadlineExceeded", "message": "too long"});
    world.patch_status("Pod", &pod, overdue).await?;
    let note = world.expect_event("r1", "Failed").await?;
    assert_eq!(note, "0 of 1 jobs succeeded; east is MaxRetriesExceeded. DeadlineExceeded: too long");
    Ok(())
}

#[tokio::test]
async fn the_wait_for_a_retry_survives_a_restart_and_the_loss_of_the_pod() -> Result<()> {
    let world = World::new("backoff").await?;
    let mut levee = world.start(&[]).await?;
    world.offer(&["east"]).await?;
    world.add_run("r1", json!({"retryDelay": "1h", "retryBackoff": "fixed"})).await?;
    world.fail_pod("r1", "east").await?;
    let first = world.expect_job("r1", "east", json!({"phase": "Pending", "retryCount": 1})).await?;
    world.fail_pod("r1", "east").await?;
    world.expect_job("r1", "east", json!({"phase": "Retrying", "podName": first["podName"]})).await?;
    fits(
        &world.get(RUN, "r1").await?["status"],
        &json!({"phase": "Running", "runningJobs": 1, "failedJobs": 0}),
    )?;

    // Brings the end of the hour near; from here on, only a timer can launch the retry.
    levee.kill();
    world.delete("Pod", text(&first["podName"])).await?;
    let due = Timestamp::now() + SignedDuration::from_secs(3);
    let last = due - SignedDuration::from_hours(1);
    let rewind = json!([{"op": "replace", "path": "/status/clusterJobs/0/lastRetryTime", "value": format!("{last:.0}")}]);
    world.patch(RUN, "r1/status", rewind).await?;
    world.restart(&mut levee).await?;
    let second = world.expect_job("r1", "east", json!({"phase": "Pending", "retryCount": 2})).await?;
    assert!(text(&second["lastRetryTime"]).parse::<Timestamp>()?.as_second() >= due.as_second());

    world.delete("Secret", "drill").await?;
    world.patch(RUN, "r1", json!({"spec": {"retryDelay": "1ms"}})).await?;
    world.fail_pod("r1", "east").await?;
    let message = r#"Retry failed: Secret "drill" does not exist"#;
    world.expect_job("r1", "east", json!({"phase": "Failed", "retryCount": 3, "message": message})).await?;
    assert_eq!(world.pods_created().await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_cancelled_job_stops_its_own_pod_and_is_never_retried() -> Result<()> {
    let world = World::new("cancel").await?;
    let _levee = world.start(&[]).await?;
    let clusters = ["east", "done", "lost", "forged"];
    world.offer(&clusters).await?;
    world.add_run("r1", json!({"targetClusters": {SELF: clusters}})).await?;

    // Bound to a node, a pod lingers for its grace period.
    let pod = world.pod_name("r1", "east").await?;
    let binding = json!({"kind": "Binding", "target": {"name": "node"}, "metadata": {"name": pod}});
    world.create("Binding", &pod, binding).await?;
    world.set_pod("r1", "east", "Running", Value::Null).await?;
    world.cancel("r1", "east").await?;
    world.expect_job("r1", "east", json!({"phase": "Cancelled", "completionTime": "$set"})).await?;
    fits(&world.get("Pod", &pod).await?, &json!({"metadata": {"deletionGracePeriodSeconds": 30}}))?;
    world.fail_pod("r1", "east").await?;

    world.set_pod("r1", "lost", "Running", Value::Null).await?;
    world.expect_job("r1", "lost", json!({"phase": "Running"})).await?;
    world.delete("Pod", &world.pod_name("r1", "lost").await?).await?;
    world.expect_job("r1", "lost", json!({"phase": "Failed", "failureReason": "PodNotFound"})).await?;

    let blind = world.proxy.cut_watches(Requests::watches().path("/pods"));
    world.set_pod("r1", "done", "Succeeded", Value::Null).await?;
    world.cancel("r1", "done").await?;
    world.expect_job("r1", "done", json!({"phase": "Succeeded"})).await?;
    blind.release();

    world.create("Pod", "bystander", json!({"spec": {"containers": [{"name": "c", "image": "i"}]}})).await?;
    let path = format!("/status/clusterJobs/{}/podName", world.job("r1", "forged").await?.0);
    world.patch(RUN, "r1/status", json!([{"op": "replace", "path": path, "value": "bystander"}])).await?;
    world.cancel("r1", "forged").await?;
    world.expect(RUN, "r1", json!({"status": {"phase": "PartiallyFailed", "failedJobs": 3}})).await?;
    fits(&world.get("Pod", "bystander").await?, &json!({"metadata": {"name": "bystander"}}))?;
    assert_eq!(world.pods_created().await?, clusters.len() + 1);
    Ok(())
}

#[tokio::test]
async fn nothing_is_launched_for_a_run_that_is_being_deleted_or_is_too_large() -> Result<()> {
    let world = World::new("no-launch").await?;
    let mut levee = world.start(&[]).await?;
    world.offer(&["east"]).await?;
    levee.kill();
    world.add_run("doomed", json!({})).await?;
    world.patch(RUN, "doomed", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
    world.delete(RUN, "doomed").await?;
    let clusters: Vec<_> = (0..1000).map(|n| format!("c{n}")).chain(["east".into()]).collect();
    world.add_run("huge", json!({"targetClusters": {SELF: clusters}})).await?;
    world.restart(&mut levee).await?;

    assert!(
        world
            .expect_event("huge", "TooManyClusters")
            .await?
            .ends_with("1001 clusters, and the limit is 1000")
    );
    world.expect(RUN, "doomed", json!({"status": {"phase": "Pending"}})).await?;
    let reconciles = [("controller", "chaos-runs"), ("result", "done")];
    until("two reconciles over each", async || {
        Ok(levee.metric("levee_passes_total", &reconciles).await? >= 4.0)
    })
    .await?;
    assert_eq!(world.pods_created().await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_finished_run_is_neither_read_nor_written() -> Result<()> {
    let world = World::new("quiet").await?;
    let mut levee = world.start(&[]).await?;
    world.offer(&["east"]).await?;
    world.add_run("r1", json!({})).await?;
    world.set_pod("r1", "east", "Succeeded", Value::Null).await?;
    world.expect_event("r1", "Succeeded").await?;
    assert_eq!(levee.metric("levee_chaos_launches_total", &[("result", "created")]).await?, 1.0);
    assert_eq!(levee.metric("levee_chaos_runs_finished_total", &[("phase", "Succeeded")]).await?, 1.0);

    levee.kill();
    world.delete("Pod", &world.pod_name("r1", "east").await?).await?;
    let calls = || world.proxy.count(Requests::any().path("/krknscenarioruns/r1"));
    let before = calls();
    world.restart(&mut levee).await?;
    let reconciles = [("controller", "chaos-runs")];
    until("a reconcile", async || Ok(levee.metric("levee_passes_total", &reconciles).await? > 0.0)).await?;
    assert_eq!((calls(), world.pods_created().await?), (before, 1));
    Ok(())
}
