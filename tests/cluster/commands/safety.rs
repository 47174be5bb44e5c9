//! What `report` finds, and that its remedies work.

use kube::api::{Patch, PatchParams};
use levee_sandbox::{Sandbox, fixtures, kubelet::READY, levee::install_crds, until};
use serde_json::{Value, json};

use super::{Ran, grant, levee, pdb, pdb_counts};
use crate::{
    budgets::world::{Space, max_unavailable, min_available, with},
    support::LEVEE,
};

async fn report(space: &Space) -> Value {
    levee(&space.sandbox, &format!("report -n {} -o json", space.name)).await.json()
}

/// Each finding as `SEVERITY CHECK OBJECTS`.
fn outline(report: &Value) -> Vec<String> {
    let line =
        |finding: &Value| format!("{} {} {}", finding["severity"], finding["check"], finding["objects"]);
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| line(finding).replace(['"', '[', ']'], ""))
        .collect()
}

fn remedy<'a>(report: &'a Value, start: &str) -> &'a str {
    let position = outline(report).iter().position(|line| line.starts_with(start)).unwrap();
    report["findings"][position]["remedy"].as_str().unwrap()
}

/// Gives a remedy's command to a shell, as a reader would.
async fn follow(space: &Space, remedy: &str) {
    let (_, command) = remedy.split_once(": kubectl ").unwrap();
    let mut shell = space.sandbox.command("sh");
    shell
        .args(["-c", &format!("\"$0\" {command}")])
        .arg(space.sandbox.kubectl(["help"]).as_std().get_program());
    let ran = Ran::from(shell.env("KUBECONFIG", space.sandbox.kubeconfig()).output().await.unwrap());
    assert_eq!(ran.code, 0, "{ran:?}");
}

#[tokio::test]
async fn every_kind_of_finding_is_listed_worst_first() {
    let space = Space::shared("report-all").await;
    let apps = [("fine", 2), ("naked", 2), ("solo", 1), ("shut", 2), ("twice", 2), ("tight", 2), ("run", 1)];
    futures::future::join_all(apps.map(|(name, replicas)| space.stateful_set(name, replicas))).await;
    space.run(fixtures::job("batch", 1, 1), 1).await;
    space.create(fixtures::deployment("asleep", 0)).await;
    let audit = json!({"levee.dev/mode": "audit"});
    space.annotated_budget("tight", min_available("tight", 2), audit).await;
    for (name, app) in [("fine", "fine"), ("fine-too", "fine"), ("typo", "nobody"), ("asleep", "asleep")] {
        space.budget(name, max_unavailable(app, 1)).await;
    }
    space.annotate("fine-0", "pub.kruise.io/no-protect", Some("true")).await;
    let operator = space
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "operator"}}))
        .await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "uid": operator.metadata.uid, "controller": true});
    space
        .create(with(pdb("run", min_available("run", 1)), json!({"metadata": {"ownerReferences": [owner]}})))
        .await;
    pdb_counts(&space, "run", 1).await;
    for (name, app, limit, healthy) in [
        ("shut", "shut", 0, 2),
        ("one", "twice", 1, 2),
        ("two", "twice", 1, 2),
        ("typo", "nobody", 1, 0),
        ("asleep", "asleep", 1, 0),
    ] {
        space.create(pdb(name, max_unavailable(app, limit))).await;
        pdb_counts(&space, name, healthy).await;
    }
    space.create(pdb("batch", max_unavailable("batch", 1))).await;
    let pdbs = space.api("policy/v1", "PodDisruptionBudget");
    let failed =
        async || Ok(pdbs.get("batch").await?.data["status"]["conditions"][0]["reason"] == "SyncFailed");
    until("the PodDisruptionBudget to fail", failed).await.unwrap();

    let found = report(&space).await;
    let expected = [
        "high budget-never-allows pub/tight",
        "high pdbs-collide pdb/one,pdb/two",
        "high pdb-uncountable pdb/batch",
        "high pdb-never-allows pdb/run",
        "high pdb-never-allows pdb/shut",
        "medium no-protect pod/fine-0",
        "medium uncovered statefulset/naked",
        "medium uncovered statefulset/solo",
        "medium single-replica statefulset/solo",
        "low covers-nothing pub/typo",
        "low covers-nothing pdb/typo",
        "low budgets-overlap pub/fine,pub/fine-too",
    ];
    assert_eq!(outline(&found), expected);
    assert_eq!(
        found["totals"],
        json!({"budgets": 5, "auditing": 1, "pdbs": 7, "workloads": 7, "covered": 5})
    );
    assert_eq!([&found["verdict"], &found["levee"]], ["unsafe", "up"]);
    levee(&space.sandbox, "report -n report-all").await.says(&[
        "HIGH: budgets that never allow a disruption - report-all pub/tight: minAvailable: 2 leaves no room",
        "Fix: Scale up to 3 replicas",
        "Fix: ConfigMap operator manages pdb/run",
        "Fix: Loosen the PodDisruptionBudget, which has no room at any size",
        "statefulset/naked: 2 replicas - report-all statefulset/solo: 1 replica Fix: Apply a BudgetPolicy",
        "It is not safe to enforce: budgets that never allow a disruption.",
    ]);
    grant(&space, "--user=ann", "list", &["*"]).await;
    assert_eq!(
        outline(&levee(&space.sandbox, "report -n report-all -o json --as ann").await.json()),
        expected
    );

    space.scale("StatefulSet", "tight", 3).await;
    follow(&space, remedy(&found, "medium no-protect")).await;
    space.ready("tight", 3).await;
    let mended = report(&space).await;
    assert_eq!(outline(&mended), [&expected[1..5], &expected[6..]].concat());
    assert_eq!(mended["verdict"], "safe");
}

#[tokio::test]
async fn it_checks_pdbs_before_levee_is_installed_and_reads_what_levee_has_stored() {
    let sandbox = Sandbox::builder().start().await.unwrap();
    let space = Space::new(&sandbox, "shop").await;
    tokio::join!(space.stateful_set("web", 2), space.stateful_set("db", 2));
    space.create(pdb("db", min_available("db", 2))).await;
    pdb_counts(&space, "db", 2).await;
    let before = levee(&sandbox, "report -A -o yaml").await;
    let found: Value = serde_saphyr::from_str(&before.out).unwrap();
    assert_eq!(outline(&found), ["high pdb-never-allows pdb/db", "medium uncovered statefulset/web"]);
    assert_eq!((&found["verdict"], &*before.err), (&json!("no-budgets"), ""));
    assert!(remedy(&found, "medium uncovered").contains("install levee"));

    // With no levee to refuse or restate them, budgets can be given any content.
    install_crds(&sandbox, LEVEE, "budgets").await.unwrap();
    let audit = json!({"levee.dev/mode": "audit", "levee.dev/exempt-users": "old"});
    space.create(space.budget_object("web", max_unavailable("web", 1), audit.clone())).await;
    space
        .create(space.budget_object("bad", max_unavailable("x", 1), json!({"levee.dev/mod": "audit"})))
        .await;
    // A policy's copy of the PodDisruptionBudget is known by its name, together with the label.
    const COPY: &str = "db-pdb-5e0879251f8a";
    let copy = space.budget_object(
        COPY,
        with(min_available("db", 2), json!({"protectOperations": ["EVICT"]})),
        audit,
    );
    space.create(with(copy, json!({"metadata": {"labels": {"levee.dev/policy": "default"}}}))).await;
    let tally = |caller: &str, operation: &str, audited: bool, count: u32| json!({"caller": caller, "operation": operation, "audited": audited, "count": count, "lastTime": "2026-01-02T03:04:05Z"});
    const ODD: &str = "o'brien $(exit 1)";
    let tallies = [
        tally(ODD, "DELETE", true, 2),
        tally("system:serviceaccount:kube-system:statefulset-controller", "DELETE", true, 9),
        tally("admin", "EVICT", false, 1),
    ];
    let counts =
        json!({"totalReplicas": 2, "desiredAvailable": 1, "currentAvailable": 2, "unavailableAllowed": 1});
    let summary =
        json!({"mode": "audit", "refusals": {"updated": "2026-01-02T03:04:05Z", "tallies": tallies}});
    for (name, status) in [("web", with(&counts, summary)), (COPY, counts)] {
        let patch = Patch::Merge(json!({"status": status}));
        space.budgets().patch_status(name, &PatchParams::default(), &patch).await.unwrap();
    }

    let found = report(&space).await;
    let expected = [
        "high levee-absent ",
        "high budget-uncountable pub/bad",
        "high pdb-never-allows pdb/db",
        "medium would-refuse pub/web",
        "medium would-refuse pub/web",
        &format!("medium unchecked pub/{COPY}"),
        "low refused pub/web",
    ];
    assert_eq!(outline(&found), expected);
    assert_eq!(
        [&found["findings"][3]["requests"], &found["findings"][4]["requests"]],
        [&tallies[1], &tallies[0]]
    );
    for finding in [3, 4] {
        follow(&space, found["findings"][finding]["remedy"].as_str().unwrap()).await;
    }
    let annotations = space.budgets().get("web").await.unwrap().metadata.annotations.unwrap();
    assert_eq!(annotations["levee.dev/exempt-users"], format!("old,{ODD}"));
    assert!(!outline(&report(&space).await).iter().any(|line| line.starts_with("medium would-refuse")));
    levee(&sandbox, "report -n shop")
        .await
        .says(&["1 EVICT request by admin, the last at 2026-01-02T03:04:05Z"]);
}

#[tokio::test]
async fn a_budget_that_broken_pods_have_spent_asks_for_a_review() {
    let space = Space::shared("report-spent").await;
    space.stateful_set("web", 2).await;
    space.annotated_budget("web", max_unavailable("web", 1), json!({"levee.dev/mode": "audit"})).await;
    space.annotate("web-1", READY, Some("false")).await;
    space.ready("web", 1).await;
    assert_eq!(report(&space).await["verdict"], "safe");

    space.set_image("web-1", "unpullable").await.unwrap();
    let is_found = async || Ok(outline(&report(&space).await) == ["medium budget-spent pub/web"]);
    until("the report to show the pod", is_found).await.unwrap();
    levee(&space.sandbox, "report -n report-spent")
        .await
        .says(&["it needs web-1", "Review before you enforce"]);
}

#[tokio::test]
async fn what_audit_mode_would_refuse_is_reported_and_its_remedy_lets_it_pass() {
    let space = Space::shared("report-audit").await;
    space.stateful_set("web", 3).await;
    space.annotated_budget("web", max_unavailable("web", 1), json!({"levee.dev/mode": "audit"})).await;
    space.annotate("web-2", READY, Some("false")).await;
    space.counts("web", [3, 2, 2, 0]).await;
    let operator = space.acting_as("operator", "operators");
    operator.delete("web-0").await.unwrap();
    space.status_where("web", |status| !status["refusals"].is_null()).await;

    let found = report(&space).await;
    assert_eq!(
        (outline(&found), &found["verdict"]),
        (vec!["medium would-refuse pub/web".into()], &json!("review"))
    );
    assert!(
        found["findings"][0]["message"]
            .as_str()
            .unwrap()
            .starts_with("1 DELETE request by operator, the last at")
    );
    follow(&space, remedy(&found, "medium")).await;
    assert_eq!(report(&space).await["verdict"], "safe");

    space.edit_budget("web", json!({"metadata": {"annotations": {"levee.dev/mode": "enforce"}}})).await;
    space.status_where("web", |status| status["mode"] == "enforce").await;
    space.delete("web-1").await.unwrap_err();
    operator.delete("web-1").await.unwrap();
}
