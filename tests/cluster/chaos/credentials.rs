//! Bad input fails only its own job, and no credential leaves a Secret on the way.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::world::{CREDENTIAL, REQUEST, RUN, SELF, World, kubeconfig, merged, text};

const PASSWORD: &str = "hunter2-of-the-registry";

#[tokio::test]
async fn bad_input_fails_only_its_job_and_no_credential_gets_out() -> Result<()> {
    let world = World::new("bad-input").await?;
    let levee = world.levee().await?.env("RUST_LOG", "trace").start().await?;
    let bad_targets = [
        ("raw", kubeconfig("raw"), r#"key "kubeconfig" of Secret "raw-creds" is not the JSON"#),
        ("quoted", json!(CREDENTIAL).to_string(), r#"of Secret "quoted-creds" is not the JSON"#),
        (
            "empty",
            json!({"token": CREDENTIAL}).to_string(),
            r#"Secret "empty-creds" holds an empty kubeconfig"#,
        ),
        ("plain", json!({"kubeconfig": kubeconfig("plain")}).to_string(), "is not valid base64"),
        ("gone", String::new(), r#"Secret "gone-creds" does not exist"#),
    ];
    let mut clusters = vec!["east"];
    for (cluster, stored, _) in &bad_targets {
        world.add_target_with(cluster, stored).await?;
        clusters.push(cluster);
    }
    world.delete("Secret", "gone-creds").await?;
    world.offer(&["east"]).await?;
    world.expect_event("drill", "TargetWithoutCredentials").await?;

    let login = json!({"registryURL": "r.invalid", "scenarioRepository": "hub", "username": "u", "password": PASSWORD});
    let file =
        |name: &str, content: &str| json!({"files": [{"name": name, "content": content, "mountPath": "/f"}]});
    let bad_runs = [
        ("duration", json!({"retryDelay": "10"}), r#"retryDelay "10": expected a duration"#),
        ("content", file("plan", "not base64"), r#"the content of file "plan" is not valid base64"#),
        ("file-name", file("../My Plan", ""), r#"file name "../My Plan" is not usable"#),
        ("label", json!({"scenarioName": "two words"}), r#"Invalid value: "two words""#),
        ("request", json!({"targetRequestId": "100%"}), r#"Secret "100%" does not exist"#),
        // Refused only once everything else of the attempt exists.
        (
            "variable",
            merged(file("plan", ""), json!({"environment": {"A=B": ""}})),
            r#"Invalid value: "A=B""#,
        ),
    ];
    for (run, spec, _) in &bad_runs {
        world.add_run(run, merged(login.clone(), spec.clone())).await?;
    }
    let good = merged(file("Pod_kill.yml", "aGk="), json!({"targetClusters": {SELF: clusters}}));
    world.add_run("mixed", merged(login, good)).await?;

    let by_target = bad_targets.iter().map(|(cluster, _, cause)| ("mixed", *cluster, cause));
    for (run, cluster, cause) in by_target.chain(bad_runs.iter().map(|(run, _, cause)| (*run, "east", cause)))
    {
        let failed = json!({"phase": "Failed", "failureReason": "JobCreationFailed", "podName": null});
        let job = world.expect_job(run, cluster, failed).await?;
        assert!(text(&job["message"]).contains(cause), "{job}");
        for kind in ["Secret", "ConfigMap"] {
            let left = world.list(kind, &format!("krkn-job-id={}", text(&job["jobId"]))).await?;
            assert!(left.is_empty(), "{run} left a {kind} behind");
        }
    }
    let pod = world.pod_name("mixed", "east").await?;
    assert_eq!(world.data("Secret", &format!("{pod}-kubeconfig"), "config").await?, kubeconfig("east"));
    world.set_pod("mixed", "east", "Succeeded", json!(null)).await?;
    world.expect_event("mixed", "PartiallyFailed").await?;
    assert_eq!(world.pods_created().await?, 1);

    let mut public = vec![("log", levee.log()), ("metrics", levee.metrics().await?)];
    for kind in ["Event", "ConfigMap", "Pod", REQUEST] {
        public.push((kind, json!(world.list(kind, "").await?).to_string()));
    }
    let statuses: Vec<_> =
        world.list(RUN, "").await?.into_iter().map(|mut run| run["status"].take()).collect();
    public.push(("status", json!(statuses).to_string()));
    let stored = json!(world.list("Secret", "").await?).to_string();
    for credential in [CREDENTIAL, PASSWORD] {
        let traces = traces(credential, 2);
        assert!(traces.iter().any(|trace| stored.contains(trace)), "the search would miss a leak");
        for (place, contents) in &public {
            assert!(contents.len() > 100, "nothing to search in {place}");
            assert!(!traces.iter().any(|trace| contents.contains(trace)), "{credential} is in {place}");
        }
    }
    Ok(())
}

/// What `secret` leaves in text that went through base64 up to `layers` times, at any alignment.
fn traces(secret: &str, layers: usize) -> Vec<String> {
    let mut found = vec![secret.to_owned()];
    for skip in (0..3).filter(|_| layers > 0) {
        let aligned = &secret[skip..];
        found.extend(traces(&BASE64_STANDARD.encode(&aligned[..aligned.len() / 3 * 3]), layers - 1));
    }
    found
}
