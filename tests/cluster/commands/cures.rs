//! Each cause of a refusal with its advice: the test does what `explain` says, and then the pod goes.

use kube::api::{Patch, PatchParams};
use levee_sandbox::{eventually, fixtures, kubelet};
use serde_json::{Value, json};

use super::{Ran, levee, pdb, pdb_counts};
use crate::budgets::world::{Space, max_unavailable, min_available, with};

/// The first fix that `explain` gives for the pod, once that holds `words`, with all that it prints.
async fn advised(space: &Space, pod: &str, words: &str) -> (String, String) {
    let line = format!("explain {pod} -n {}", space.name);
    let look = async || {
        let fix = levee(&space.sandbox, &format!("{line} -o json")).await.json()["remedies"][0].take();
        Ok(fix.as_str().filter(|fix| fix.contains(words)).map(str::to_owned))
    };
    let fix = eventually(&format!("the advice {words:?}"), look).await.unwrap();
    assert!(space.could_evict(pod).await.is_err(), "{pod} is not held");
    (fix, levee(&space.sandbox, &line).await.out)
}

/// Runs the command that ends a fix, as a shell would.
async fn paste(space: &Space, fix: &str) {
    let start = fix.find(": kubectl ").or(fix.find(": levee ")).unwrap();
    let script = format!(
        r#"kubectl() {{ "$0" "$@"; }}; program=$1; levee() {{ "$program" "$@"; }}; {}"#,
        &fix[start + 2..]
    );
    let mut shell = space.sandbox.command("bash");
    shell.args(["-c", &script]).arg(&space.sandbox.tools().kubectl).arg(crate::support::LEVEE);
    Ran::from(shell.output().await.unwrap()).says(&[]);
}

async fn crash(space: &Space, pod: &str) {
    space.annotate(pod, kubelet::HOLD, Some("true")).await;
    let waiting = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let container = json!({"name": fixtures::CONTAINER, "image": "app:1", "imageID": "", "ready": false, "restartCount": 3, "state": waiting});
    let status = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]}});
    space.pods().patch_status(pod, &PatchParams::default(), &Patch::Strategic(status)).await.unwrap();
}

async fn first_finding(space: &Space) -> Value {
    levee(&space.sandbox, &format!("report -n {} -o json", space.name)).await.json()["findings"][0].take()
}

#[tokio::test]
async fn a_budget_or_a_pdb_that_is_too_tight_is_cured_by_scaling_up() {
    let space = Space::shared("cure-scale").await;
    space.stateful_set("web", 2).await;
    space.stateful_set("api", 2).await;
    space.budget("web", min_available("web", 2)).await;
    space.create(pdb("api", min_available("api", 2))).await;
    for (app, words) in [("web", "Scale up to 3 replicas"), ("api", "Scale up, or loosen")] {
        advised(&space, &format!("{app}-0"), words).await;
        space.scale("StatefulSet", app, 3).await;
        space.evict_patiently(&format!("{app}-0")).await;
    }
}

#[tokio::test]
async fn a_shut_pdb_is_named_in_place_of_a_budget_and_no_deadline_is_promised() {
    let space = Space::shared("cure-shut").await;
    space.stateful_set("web", 2).await;
    space.annotated_budget("web", max_unavailable("web", 0), json!({"levee.dev/deadline": "10m"})).await;
    space.create(pdb("web", max_unavailable("web", 0))).await;
    pdb_counts(&space, "web", 2).await;
    let node = space.pods().get("web-0").await.unwrap().spec.unwrap().node_name.unwrap();
    let ran = levee(&space.sandbox, &format!("drain-check {node} -n cure-shut -o json")).await;
    let pod = &ran.json()["pods"][0];
    assert!(pod["fate"] == "never" && !ran.out.contains("lets the pod go"), "{pod}");
    assert!(pod["remedy"].as_str().unwrap().ends_with("kubectl edit -n cure-shut pdb/web"), "{pod}");

    space.edit("policy/v1", "PodDisruptionBudget", "web", json!({"spec": {"maxUnavailable": 1}})).await;
    advised(&space, "web-0", "kubectl edit -n cure-shut pub/web").await;
    space.edit_budget("web", json!({"spec": {"maxUnavailable": 1}})).await;
    space.evict_patiently("web-0").await;
}

#[tokio::test]
async fn a_primary_is_told_to_hand_over_and_not_to_scale_up() {
    let space = Space::shared("cure-role").await;
    space.stateful_set("db", 3).await;
    let give_role = async |pod: &str, role: Option<&str>| {
        space.update(pod, json!({"metadata": {"labels": {"role": role}}})).await.unwrap()
    };
    let of_primary = json!({"selector": {"matchLabels": {"role": "primary"}}, "minAvailable": 1});
    give_role("db-0", Some("primary")).await;
    space.create(pdb("primary", of_primary.clone())).await;
    let (_, printed) = advised(&space, "db-0", "hand the pod's role to another").await;
    space.budget("primary", of_primary).await;
    let (_, with_budget) = advised(&space, "db-0", "hand the pod's role to another").await;
    assert!(!(printed + &with_budget).to_lowercase().contains("scale"), "{with_budget}");
    give_role("db-1", Some("primary")).await;
    give_role("db-0", None).await;
    space.evict_patiently("db-0").await;
}

#[tokio::test]
async fn a_pdb_over_crashing_pods_is_cured_by_always_allow() {
    let space = Space::shared("cure-crash").await;
    space.stateful_set("web", 2).await;
    space.create(pdb("web", max_unavailable("web", 1))).await;
    for pod in ["web-0", "web-1"] {
        crash(&space, pod).await;
    }
    pdb_counts(&space, "web", 0).await;
    let (fix, printed) = advised(&space, "web-0", "AlwaysAllow").await;
    assert!(!printed.to_lowercase().contains("waiting can help"), "{printed}");
    let finding = first_finding(&space).await;
    assert_eq!((&finding["check"], &finding["remedy"]), (&json!("pdb-spent"), &json!(fix)));
    paste(&space, &fix).await;
    space.evict_patiently("web-0").await;
}

#[tokio::test]
async fn a_bad_deploy_is_named_and_undone() {
    let space = Space::shared("cure-deploy").await;
    let strategy = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}});
    space.run(with(fixtures::deployment("web", 3), strategy), 3).await;
    space.budget("web", max_unavailable("web", 1)).await;
    space.create(pdb("web", max_unavailable("web", 1))).await;
    space.roll("Deployment", "web", "app:unpullable").await;
    pdb_counts(&space, "web", 2).await;
    let pod = space.ready("web", 2).await.remove(0);
    let (fix, printed) = advised(&space, &pod, "rollout of Deployment web").await;
    assert!(
        printed.contains("waiting will not help") && !printed.to_lowercase().contains("waiting can help"),
        "{printed}"
    );
    paste(&space, &fix).await;
    space.evict_patiently(&pod).await;
}

#[tokio::test]
async fn a_broken_pod_is_mended_and_a_second_pdb_is_removed() {
    let space = Space::shared("cure-mend").await;
    space.stateful_set("web", 2).await;
    space.budget("web", max_unavailable("web", 1)).await;
    space.annotate("web-1", kubelet::READY, Some("false")).await;
    advised(&space, "web-0", "or mend, web-1").await;
    space.annotate("web-1", kubelet::READY, None).await;
    for name in ["one", "two"] {
        space.create(pdb(name, max_unavailable("web", 1))).await;
    }
    advised(&space, "web-0", "under one PodDisruptionBudget only").await;
    space.api("policy/v1", "PodDisruptionBudget").delete("two", &Default::default()).await.unwrap();
    space.evict_patiently("web-0").await;
}

#[tokio::test]
async fn pods_without_a_controller_are_recounted_and_their_pdb_gets_a_whole_number() {
    let space = Space::shared("cure-bare").await;
    let pods = space.bare_pods("web", 3).await;
    space.budget("web", max_unavailable("web", 1)).await;
    space.evict_patiently(&pods[0]).await;
    space.gone(&pods[0]).await;
    space.settled("web", [3, 2, 2, 0]).await;
    let (fix, _) = advised(&space, &pods[1], "levee recount").await;
    paste(&space, &fix).await;
    space.create(pdb("web", max_unavailable("web", 1))).await;
    advised(&space, &pods[1], "whole number in minAvailable").await;
    let whole = json!({"spec": {"maxUnavailable": null, "minAvailable": 1}});
    space.edit("policy/v1", "PodDisruptionBudget", "web", whole).await;
    space.evict_patiently(&pods[1]).await;
}

#[tokio::test]
async fn an_eviction_that_would_only_have_waited_and_a_crash_that_holds_nothing_leave_the_report_safe() {
    let space = Space::shared("cure-report").await;
    space.stateful_set("web", 3).await;
    space.stateful_set("job", 2).await;
    for app in ["web", "job"] {
        space.annotated_budget(app, max_unavailable(app, 1), json!({"levee.dev/mode": "audit"})).await;
    }
    for pod in ["job-0", "job-1"] {
        crash(&space, pod).await;
    }
    space.hold_replacements();
    for pod in ["web-0", "web-1"] {
        space.evict(pod).await.unwrap();
    }
    space.release_replacements();
    space.status_where("web", |status| status["refusals"]["tallies"][0]["operation"] == "EVICT").await;
    space.ready("web", 3).await;
    let report = levee(&space.sandbox, "report -n cure-report -o json").await.json();
    assert_eq!((&report["verdict"], &report["findings"]), (&json!("safe"), &json!([])));
}

#[tokio::test]
async fn a_surge_is_advised_only_where_it_would_begin() {
    let space = Space::shared("cure-surge").await;
    let volume = levee_sandbox::volumes::claim(&space.sandbox, &space.name, "data", &["node-0".to_owned()])
        .await
        .unwrap();
    space
        .run(
            with(
                fixtures::deployment("stored", 1),
                json!({"spec": {"template": {"spec": {"volumes": [volume]}}}}),
            ),
            1,
        )
        .await;
    space.deployment("free", 1).await;
    let report = levee(&space.sandbox, "report -n cure-surge -o json").await.json();
    let findings = report["findings"].as_array().unwrap().iter();
    let advised = findings.filter(|finding| finding["remedy"].as_str().unwrap().contains("levee.dev/surge"));
    assert_eq!(Vec::from_iter(advised.map(|finding| &finding["objects"][0])), ["deployment/free"]);
}
