//! The scenes about a policy, which are the README's first steps.

use anyhow::{Result, ensure};
use levee_sandbox::{Sandbox, until, wait_ready_pods};

use crate::narrator::{heading, quote, run, show};

const POLICY: &str = include_str!("../../manifests/examples/policy.yaml");
const ENFORCE: &str = r#"{"spec":{"template":{"metadata":{"annotations":{"levee.dev/mode":"enforce"}}}}}"#;
const NAMESPACE: &str = "shop";

pub async fn scenes(sandbox: &Sandbox) -> Result<()> {
    let kubelet = sandbox.kubelet();
    sandbox.create_namespace(NAMESPACE).await?;
    sandbox.apply_in(NAMESPACE, include_str!("shop.yaml")).await?;
    ready(sandbox, [4, 3]).await?;

    heading("One policy in audit mode gives every workload a budget");
    sandbox.apply(POLICY).await?;
    quote(POLICY);
    at_rest(sandbox, "audit").await?;
    run(sandbox, "kubectl get budgetpolicies").await?;
    run(sandbox, "kubectl get pub -A").await?;

    heading("Nothing is refused yet, and the report says what would have been");
    kubelet.hold_starts(NAMESPACE);
    run(sandbox, "kubectl delete pods -n shop -l app=cart").await?;
    kubelet.release_starts(NAMESPACE);
    let tallies = ["get", "pub", "-A", "-o=jsonpath={.items[*].status.refusals.tallies}"];
    until("the audit to be stored", async || Ok(sandbox.kubectl_ok(tallies).await?.contains("DELETE")))
        .await?;
    at_rest(sandbox, "audit").await?;
    run(sandbox, "levee report -A").await?;

    heading("Enforced, it stops the deletion of every pod in the cluster at each workload's floor");
    run(sandbox, &format!("kubectl patch budgetpolicy default --type merge -p {ENFORCE}")).await?;
    at_rest(sandbox, "enforce").await?;
    kubelet.hold_starts(NAMESPACE);
    ensure!(!show(sandbox, "kubectl delete pods --all -A").await?, "every delete was admitted");
    ready(sandbox, [3, 2]).await?;
    run(sandbox, "kubectl get deployments,statefulsets -n shop").await?;

    heading("Once a workload has run for keepAfter, here at once, no slip removes it");
    run(sandbox, r#"kubectl patch budgetpolicy default --type merge -p {"spec":{"keepAfter":"0s"}}"#).await?;
    let rehearsal = ["delete", "namespace", NAMESPACE, "--dry-run=server"];
    until("the shop to be kept", async || Ok(sandbox.kubectl_ok(rehearsal).await.is_err())).await?;
    for slip in ["kubectl delete namespace shop", "kubectl scale -n shop deployment/cart --replicas=0"] {
        ensure!(!show(sandbox, slip).await?, "`{slip}` was admitted");
    }

    // The scenes that follow write their own budgets, and drain nodes.
    kubelet.release_starts(NAMESPACE);
    sandbox.kubectl_ok(["annotate", "namespace", NAMESPACE, "levee.dev/keep=false"]).await?;
    sandbox.kubectl_ok(["delete", "budgetpolicy", "default"]).await?;
    sandbox.kubectl_ok(["delete", "-n", NAMESPACE, "deployments,statefulsets,pdb", "--all"]).await?;
    let left = ["get", "-n", NAMESPACE, "pods,pub", "-o=name"];
    until("the shop to close", async || Ok(sandbox.kubectl_ok(left).await?.is_empty())).await
}

async fn ready(sandbox: &Sandbox, counts: [usize; 2]) -> Result<()> {
    for (selector, count) in ["app=cart", "app=queue"].into_iter().zip(counts) {
        wait_ready_pods(&sandbox.client(), NAMESPACE, selector, count).await?;
    }
    Ok(())
}

/// Waits until both budgets are in `mode` and have room, and the policy says so.
async fn at_rest(sandbox: &Sandbox, mode: &str) -> Result<()> {
    let fields = "-o=jsonpath={range .items[*].status}{.mode}={.covered}{.unavailableAllowed} {end}";
    let states = ["get", "budgetpolicies,pub", "-n", NAMESPACE, fields];
    let expected = format!("{mode}=2 {mode}=1 {mode}=1 ");
    until("the budgets to have room", async || Ok(sandbox.kubectl_ok(states).await? == expected)).await
}
