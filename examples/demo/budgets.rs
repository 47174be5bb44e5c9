//! The scenes about budgets. Each checks what it claims, so the demo fails rather than mislead.

use anyhow::{Result, ensure};
use levee_sandbox::{Sandbox, until, wait_ready_pods};

use crate::narrator::{heading, quote, run, show};

const WEB_BUDGET: &str = include_str!("../../manifests/examples/budget.yaml");
const BLOG_BUDGET: &str = include_str!("../../manifests/examples/surge.yaml");
const DB_BUDGET: &str = include_str!("../../manifests/examples/budget-by-zone.yaml");

pub async fn scenes(sandbox: &Sandbox) -> Result<()> {
    let kubelet = sandbox.kubelet();

    heading("An app with three pods gets a budget of its own");
    sandbox.kubectl_ok(["cordon", "-l", "kubernetes.io/hostname!=node-0"]).await?;
    sandbox.apply(include_str!("web.yaml")).await?;
    ready(sandbox, "web", 3).await?;
    sandbox.apply(WEB_BUDGET).await?;
    quote(WEB_BUDGET);
    allows(sandbox, "web", 1).await?;
    run(sandbox, "kubectl get pub").await?;

    heading("Deleting all its pods at once is stopped at the limit");
    kubelet.hold_starts("default");
    ensure!(!show(sandbox, "kubectl delete pods -l app=web").await?, "every delete was admitted");
    let survivors = ready(sandbox, "web", 2).await?;

    heading("Why can this pod not go?");
    show(sandbox, &format!("levee explain {}", survivors[0])).await?;
    kubelet.release_starts("default");
    allows(sandbox, "web", 1).await?;

    heading("A bad rollout that may replace every pod at once is stopped after one");
    run(sandbox, "kubectl set image deployment/web app=web:broken").await?;
    let refusals = ["get", "events", "--field-selector=reason=FailedDelete", "-o=name"];
    until("the rollout to be refused", async || Ok(!sandbox.kubectl_ok(refusals).await?.is_empty())).await?;
    ready(sandbox, "web", 2).await?;
    run(sandbox, "kubectl get pods -l app=web").await?;
    run(sandbox, "kubectl rollout undo deployment/web").await?;
    sandbox.kubectl_ok(["rollout", "status", "deployment/web", "--timeout=90s"]).await?;
    allows(sandbox, "web", 1).await?;

    heading("A drain waits for each replacement, then finishes");
    sandbox.kubectl_ok(["uncordon", "-l", "kubernetes.io/hostname"]).await?;
    run(sandbox, "kubectl drain node-0").await?;
    sandbox.kubectl_ok(["uncordon", "node-0"]).await?;

    surge(sandbox).await?;

    heading("With a topology key a whole zone may go at once, but never two");
    sandbox.apply(include_str!("db.yaml")).await?;
    ready(sandbox, "db", 6).await?;
    sandbox.apply(DB_BUDGET).await?;
    allows(sandbox, "db", 6).await?;
    let drain = |zone| format!("kubectl drain -l topology.kubernetes.io/zone={zone} --pod-selector app=db");
    run(sandbox, &drain("zone-a")).await?;
    ensure!(!show(sandbox, &format!("{} --timeout 2s", drain("zone-b"))).await?, "two zones were drained");
    run(sandbox, "kubectl uncordon -l topology.kubernetes.io/zone=zone-a").await?;
    allows(sandbox, "db", 6).await?;
    run(sandbox, &drain("zone-b")).await?;
    sandbox.kubectl_ok(["uncordon", "-l", "kubernetes.io/hostname"]).await?;
    allows(sandbox, "db", 6).await
}

async fn surge(sandbox: &Sandbox) -> Result<()> {
    heading("A single replica moves with no outage");
    sandbox.apply(include_str!("blog.yaml")).await?;
    let old = ready(sandbox, "blog", 1).await?;
    sandbox.apply(BLOG_BUDGET).await?;
    quote(BLOG_BUDGET);
    allows(sandbox, "blog", 0).await?;
    let node = sandbox.kubectl_ok(["get", "pod", &old[0], "-o=jsonpath={.spec.nodeName}"]).await?;

    let watch = sandbox.kubectl(["get", "pods", "-l", "app=blog", "--watch"]);
    let watch = sandbox.spawn("watch", watch.into_std())?;
    until("the watch to begin", async || Ok(watch.log().contains(&old[0]))).await?;
    run(sandbox, &format!("kubectl drain {node} --pod-selector app=blog")).await?;
    until("the watch to show the end", async || Ok(watch.log().contains("Terminating"))).await?;
    let seen = watch.log();
    println!("$ kubectl get pods -l app=blog --watch  # meanwhile");
    quote(&seen);
    let mut before_the_eviction = seen.lines().take_while(|line| !line.contains("Terminating"));
    ensure!(
        before_the_eviction.any(|line| line.contains(" 1/1 ") && !line.contains(&old[0])),
        "no pod served"
    );
    sandbox.kubectl_ok(["uncordon", &node]).await.map(drop)
}

async fn ready(sandbox: &Sandbox, app: &str, count: usize) -> Result<Vec<String>> {
    let pods = wait_ready_pods(&sandbox.client(), "default", &format!("app={app}"), count).await?;
    Ok(pods.into_iter().filter_map(|pod| pod.metadata.name).collect())
}

async fn allows(sandbox: &Sandbox, budget: &str, count: u32) -> Result<()> {
    let allowed = ["get", "pub", budget, "-o=jsonpath={.status.unavailableAllowed}"];
    until("the budget to have room", async || Ok(sandbox.kubectl_ok(allowed).await? == count.to_string()))
        .await
}
