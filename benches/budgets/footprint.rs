//! Memory, idle writes, and how costs grow with the number of pods.

use std::time::Duration;

use anyhow::Result;
use levee_sandbox::{Proxy, Requests, Sandbox};

use crate::{
    apply_policy, cluster,
    fleet::{Fleet, LEVEE_BUDGET},
    mould::Mould,
    report::{Limit::AtMost, Report, Samples},
    run::{Run, Shape, all_counted, levee},
};

const MIB: f64 = (1 << 20) as f64;
const PODS_A_BUDGET: usize = 100;
const BUDGETS_A_NAMESPACE: usize = 10;
const IDLE: Duration = Duration::from_secs(25);

/// 10,000 pods under 100 budgets, on the real API server.
pub async fn real_pods(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let client = sandbox.client();
    for index in 0..100 {
        let fleet = Fleet::new(sandbox, &client, &format!("team-{}", index / BUDGETS_A_NAMESPACE)).await?;
        let app = format!("app-{index}");
        fleet.app(&app, PODS_A_BUDGET, PODS_A_BUDGET).await?;
        fleet.budget(LEVEE_BUDGET, &app, PODS_A_BUDGET, PODS_A_BUDGET - 10).await?;
    }
    let direct = levee(sandbox).start().await?;
    all_counted(&direct, 10_000).await?;
    report.check(
        "Peak memory, 10,000 pods, 100 budgets",
        direct.peak_rss_bytes()? as f64 / MIB,
        " MiB",
        AtMost(35.0),
    );
    direct.stop().await?;

    // A new leader that finds every status right, watched through a proxy that counts.
    let proxy = Proxy::start(sandbox)?;
    let watched = levee(sandbox).kubeconfig(proxy.kubeconfig()).start().await?;
    watched.wait_leader().await?;
    let writes = || proxy.count(Requests::writes()) - proxy.count(Requests::writes().path("/leases"));
    let before = writes();
    tokio::time::sleep(IDLE).await;
    report.check("Writes in 25 idle seconds, the Lease aside", (writes() - before) as f64, "", AtMost(0.0));
    report.check("Writes to pods", proxy.count(Requests::writes().path("/pods/")) as f64, "", AtMost(0.0));
    Ok(())
}

/// 150,000 pods under 15,000 budgets from a policy. The peak includes making them, scrapes and relists.
pub async fn largest_cluster(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let shape = Shape { apps: 15_000, apps_each: 100, pods_each: 10 };
    let (mould, apps) = (Mould::take(sandbox).await?, shape.create(sandbox, "team").await?);
    apply_policy(sandbox).await?;
    let run = Run::start(sandbox, &mould, apps, shape).await?;
    run.relist_twice().await?;
    run.time_of_a_verdict(0).await?;
    let peak = run.levee.peak_rss_bytes()? as f64 / MIB;
    report.check("Peak memory, 150,000 pods, 15,000 budgets from a policy", peak, " MiB", AtMost(200.0));
    Ok(())
}

/// In place of whatever ran there before.
async fn start(sandbox: &Sandbox, mould: &Mould, name: &str, apps: usize, pods_each: usize) -> Result<Run> {
    sandbox.kubectl_ok(["delete", "pub,statefulsets", "--all", "--all-namespaces", "--wait=false"]).await?;
    let shape = Shape { apps, apps_each: BUDGETS_A_NAMESPACE, pods_each };
    Run::start(sandbox, mould, shape.create_with_budgets(sandbox, name).await?, shape).await
}

pub async fn at_scale(sandbox: &Sandbox, rounds: usize, report: &mut Report) -> Result<()> {
    let mould = Mould::take(sandbox).await?;
    let [mut small, mut large]: [Samples; 2] = Default::default();
    for round in 0..rounds {
        for (costs, pods) in [(&mut small, 50), (&mut large, 5000)] {
            let run = start(sandbox, &mould, &format!("churn-{round}-{pods}"), 1, pods).await?;
            costs.push(run.cost_of_a_pod_event().await?);
            run.levee.stop().await?;
        }
    }
    println!("\nCPU for one pod event, in µs: {small} in a budget of 50 pods, {large} in one of 5,000");
    let growth = large.against(&small).median();
    report.check("Cost of a pod event, 5,000 pods a budget against 50", growth, "×", AtMost(1.25));

    // Both run at once, each in its own cluster, so that their verdicts can take turns.
    let base = start(sandbox, &mould, "base", 100, PODS_A_BUDGET).await?;
    let tenfold = start(&cluster(&[]).await?, &mould, "tenfold", 1000, PODS_A_BUDGET).await?;
    let [mut base_time, mut time]: [Samples; 2] = Default::default();
    for run in [&base, &tenfold] {
        run.relist_twice().await?;
        // Lets levee finish with the relist.
        run.time_of_a_verdict(0).await?;
    }
    for round in 1..=rounds {
        base_time.push(base.time_of_a_verdict(round).await?);
        time.push(tenfold.time_of_a_verdict(round).await?);
    }
    let (base_peak, peak) = (base.levee.peak_rss_bytes()? as f64, tenfold.levee.peak_rss_bytes()? as f64);
    println!(
        "Peak memory with two relists: {:.1} MiB at 10,000 pods, {:.1} MiB at 100,000",
        base_peak / MIB,
        peak / MIB
    );
    println!("A verdict inside levee, in µs: {base_time} at 10,000 pods, {time} at 100,000");
    report.check(
        "Memory for each further pod, relists included",
        ((peak - base_peak) / 90e3).round(),
        " B",
        AtMost(1024.0),
    );
    report.check(
        "Verdict time, 100,000 pods against 10,000",
        time.against(&base_time).median(),
        "×",
        AtMost(1.25),
    );
    Ok(())
}
