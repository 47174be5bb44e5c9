//! Converted budgets are accepted by the cluster, and decide as their PodDisruptionBudgets did.

use std::fs::File;

use kube::api::{DeleteParams, ListParams};
use levee_sandbox::{fixtures, kubelet::READY};
use serde_json::json;

use super::{Ran, levee, pdb, pdb_counts};
use crate::{
    budgets::world::{Space, World, max_unavailable, min_available, with},
    support::LEVEE,
};

#[tokio::test]
async fn a_converted_budget_gives_the_verdicts_of_its_pdb() {
    // Each has three pods, of which the last is not Ready. The names are not strings to YAML 1.1.
    let cases = [
        ("on", max_unavailable("on", "34%"), [true, true]),
        ("1e3", min_available("1e3", 2), [false, true]),
        ("010", min_available("010", 3), [false, false]),
        (
            "no",
            with(min_available("no", 3), json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"})),
            [false, true],
        ),
        ("all", json!({"selector": {}, "minAvailable": "50%"}), [false, true]),
    ];
    let check = async |(app, spec, expected): (&str, _, [bool; 2])| {
        let space = Space::shared(&format!("convert-{app}")).await;
        let pods = space.run(fixtures::deployment(app, 3), 3).await;
        space.annotate(&pods[2], READY, Some("false")).await;
        space.create(pdb(app, spec)).await;
        space.ready(app, 2).await;
        pdb_counts(&space, app, 2).await;
        let verdicts =
            async || [space.could_evict(&pods[0]).await.is_ok(), space.could_evict(&pods[2]).await.is_ok()];
        assert_eq!(verdicts().await, expected, "PodDisruptionBudget {app}");

        let converted = levee(&space.sandbox, &format!("convert -n {} --mode enforce", space.name)).await;
        let file = space.sandbox.dir().join(format!("{}.yaml", space.name));
        std::fs::write(&file, converted.out).unwrap();
        space.sandbox.kubectl_ok(["create", "-f", file.to_str().unwrap()]).await.unwrap();
        let pdbs = space.api("policy/v1", "PodDisruptionBudget");
        pdbs.delete_collection(&DeleteParams::default(), &ListParams::default()).await.unwrap();
        space.status_where(app, |status| status["currentAvailable"] == 2).await;
        let agrees = async || Ok(verdicts().await == expected);
        levee_sandbox::until(&format!("budget {app} to agree"), agrees).await.unwrap();
        space.delete(&pods[0]).await.unwrap();
    };
    futures::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn converting_again_weakens_no_budget_unasked() {
    let space = Space::shared("convert-again").await;
    for name in ["audited", "enforced", "new"] {
        space.create(pdb(name, max_unavailable(name, 1))).await;
    }
    space
        .annotated_budget("audited", max_unavailable("audited", 1), json!({"levee.dev/mode": "audit"}))
        .await;
    space.budget("enforced", max_unavailable("enforced", 1)).await;
    let convert = async |flags: &str| {
        let ran = levee(&space.sandbox, &format!("convert -n convert-again -o json{flags}")).await;
        let mode =
            |index: usize| ran.json()["items"][index]["metadata"]["annotations"]["levee.dev/mode"].clone();
        ([0, 1, 2].map(mode), ran.err)
    };

    let (modes, warnings) = convert("").await;
    assert_eq!(modes, ["audit", "enforce", "audit"]);
    assert!(warnings.contains("convert-again/enforced: its budget is enforced, and stays so"), "{warnings}");
    assert!(warnings.contains("guards DELETE, UPDATE too, and this ends that"), "{warnings}");
    let (modes, warnings) = convert(" --mode audit --guard-all").await;
    assert_eq!(modes, ["audit"; 3]);
    assert_eq!(
        warnings,
        "warning: convert-again/enforced: its budget is enforced, and this turns it back to audit\n"
    );
}

#[tokio::test]
async fn files_and_standard_input_give_the_same_and_an_error_gives_nothing() {
    let sandbox = &World::shared().await.sandbox;
    let [good, bad] = ["good.json", "bad.yaml"].map(|name| sandbox.dir().join(name).display().to_string());
    std::fs::write(&good, pdb("web", max_unavailable("web", 1)).to_string()).unwrap();
    std::fs::write(&bad, "kind: PodDisruptionBudget\nmetadata: {name: db}\nspec:\n  minAvailble: 1\n")
        .unwrap();

    let named = levee(sandbox, &format!("convert -f {good}")).await;
    named.says(&["kind: PodUnavailableBudget", "levee.dev/mode: audit", "protectOperations: - EVICT"]);
    let piped = std::process::Command::new(LEVEE).arg("convert").stdin(File::open(&good).unwrap()).output();
    assert_eq!(Ran::from(piped.unwrap()).out, named.out);
    let all = levee(sandbox, &format!("convert {good} --guard-all -o json")).await.json();
    assert_eq!(all["items"][0]["spec"]["protectOperations"], json!(["DELETE", "EVICT", "UPDATE"]));
    assert_eq!(all["items"][0]["metadata"]["annotations"]["levee.dev/rollouts"], "free");
    assert!(!named.out.contains("rollouts"));
    levee(sandbox, &format!("convert {good} {bad}"))
        .await
        .fails_with("bad.yaml:4: spec.minAvailble: unknown field");
    levee(sandbox, "convert").await.fails_with("holds no PodDisruptionBudget");
}
