//! A refusal and every command give the same advice, and show names from the cluster as text.

use levee_sandbox::until;
use serde_json::{Value, json};

use super::{Ran, levee, pdb};
use crate::budgets::world::{Space, World, max_unavailable, refused, with};

/// The fix for the first pod of a StatefulSet `web`, as `explain`, `drain-check` and `report` give it.
async fn fixes(space: &Space) -> [String; 3] {
    let ask =
        async |line: &str| levee(&space.sandbox, &format!("{line} -n {} -o json", space.name)).await.json();
    let node = space.pods().get("web-0").await.unwrap().spec.unwrap().node_name.unwrap();
    let (explained, drained) = (ask("explain web-0").await, ask(&format!("drain-check {node}")).await);
    let reported = ask("report").await;
    [&explained["remedies"][0], &drained["pods"][0]["remedy"], &reported["findings"][0]["remedy"]]
        .map(|fix| fix.as_str().unwrap().to_owned())
}

#[tokio::test]
async fn a_written_budget_with_a_policys_label_gets_a_written_budgets_advice() {
    let space = Space::shared("advice-label").await;
    space.stateful_set("web", 2).await;
    let budget = space.budget_object("web", max_unavailable("web", 0), json!({}));
    space.create(with(budget, json!({"metadata": {"labels": {"levee.dev/policy": "all"}}}))).await;
    space.counts("web", [2, 2, 2, 0]).await;

    let status = refused(space.evict("web-0").await, 429, "loosen the budget");
    assert!(!status.message.contains("BudgetPolicy"), "{status:?}");
    let expected = "Loosen the budget, which has no room at any size: kubectl edit -n advice-label pub/web";
    assert_eq!(fixes(&space).await, [expected; 3]);
    let status = levee(&space.sandbox, "status -n advice-label -o json").await.json();
    assert_eq!(
        (&status["budgets"][0]["name"], &status["budgets"][0]["policy"]),
        (&json!("web"), &Value::Null)
    );
}

#[tokio::test]
async fn a_name_with_control_characters_is_shown_as_text_and_its_command_can_be_pasted() {
    const NAME: &str = "a\u{1b}[2J\u{9b}\nerror: forged'; exit 7; $(exit 8)";
    let is_text =
        |text: &str| !text.contains(|c: char| c.is_control() && c != '\n') && !text.contains("\nerror");
    let space = Space::shared("advice-text").await;
    space.stateful_set("web", 2).await;
    space.budget("web", max_unavailable("web", 1)).await;
    space.create(pdb(NAME, max_unavailable("web", 0))).await;
    let pdbs = space.api("policy/v1", "PodDisruptionBudget");
    let is_counted =
        async || Ok(pdbs.list(&Default::default()).await?.items[0].data["status"]["currentHealthy"] == 2);
    until("the PodDisruptionBudget to be counted", is_counted).await.unwrap();
    let is_known = async || {
        Ok(space
            .could_evict("web-0")
            .await
            .is_err_and(|status| status.message.contains("2 of 2 pods healthy")))
    };
    until("levee to refuse for the PodDisruptionBudget", is_known).await.unwrap();

    let status =
        refused(space.evict("web-0").await, 429, "\"a [2J  error: forged'; exit 7; $(exit 8)\" has no room");
    assert_eq!(
        status.details.unwrap().causes[0].message,
        "(held by pdb/a [2J  error: forged'; exit 7; $(exit 8))"
    );
    let recorded = space.pending("web-0", "True", "EVICT").await;
    assert!(
        recorded["message"].as_str().is_some_and(|text| text.contains("forged") && is_text(text)),
        "{recorded}"
    );
    let running = &World::shared().await.levee;
    until("the log line", async || Ok(running.log().contains("exit 7"))).await.unwrap();
    assert!(is_text(&running.log()));

    for line in ["status", "explain web-0", "drain-check --each", "report", "convert"] {
        for format in ["", " -o json", " -o yaml"] {
            let Ran { out, err, .. } = levee(&space.sandbox, &format!("{line} -n advice-text{format}")).await;
            // YAML indents the further lines of a string.
            assert!(is_text(&out) && is_text(&err), "{line}{format}: {out:?} {err:?}");
            assert!(line == "status" || out.contains("forged") || err.contains("forged"), "{line}{format}");
        }
    }

    let [explained, drained, reported] = fixes(&space).await;
    assert!(explained == drained && drained == reported, "{explained:?} {drained:?} {reported:?}");
    // The advised command runs as it is, but its `kubectl edit` prints the object in place of opening an editor.
    let (_, command) = explained.split_once("at any size: ").unwrap();
    let script = format!(r#"kubectl() {{ shift; "$0" get -o json "$@"; }}; {command}"#);
    let mut shell = space.sandbox.command("bash");
    shell.args(["-c", &script]).arg(space.sandbox.kubectl(["help"]).as_std().get_program());
    let ran = Ran::from(shell.env("KUBECONFIG", space.sandbox.kubeconfig()).output().await.unwrap());
    assert_eq!((ran.code, &ran.json()["metadata"]["name"]), (0, &json!(NAME)));
}
