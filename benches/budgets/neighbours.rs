//! What one namespace's load costs the others: the CPU for pods that wait under each setting, and the
//! longest step in a namespace of 5,000 workloads.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use kube::api::{DeleteParams, PostParams};
use levee_sandbox::{Levee, Sandbox, evict, metrics::sum, until};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::{
    apply_policy,
    fleet::{Fleet, LEVEE_BUDGET},
    mould::Mould,
    report::{Limit::AtMost, Report},
    run::{Run, Shape, levee},
};

const APPS: usize = 20;
const PODS_EACH: usize = 100;
const WAITING: usize = 100;
/// `kubectl drain` asks again after this long.
const RETRY: Duration = Duration::from_secs(5);
const MEASURED_ROUNDS: u32 = 4;
/// Each is compared with a budget that has no setting.
const SETTINGS: [(&str, &str); 4] = [
    ("levee.dev/shard-key", "app"),
    ("levee.dev/shard-key", "apps.kubernetes.io/pod-index"),
    ("levee.dev/gang-key", "app"),
    ("levee.dev/min-ready", "30s"),
];
/// The upper bounds of the buckets of `levee_budget_step_seconds`.
const BUCKETS: [&str; 11] =
    ["0.0001", "0.0005", "0.001", "0.0025", "0.005", "0.01", "0.025", "0.05", "0.1", "0.5", "+Inf"];
const NEW_WORKLOADS: usize = 20;

/// 100 of 2,000 real pods are asked for again and again, under one budget that has no room.
pub async fn waiting_pods(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let fleet = Fleet::new(sandbox, &sandbox.client(), "waiting").await?;
    for app in 0..APPS {
        fleet.app(&format!("app-{app}"), PODS_EACH, PODS_EACH).await?;
    }
    let levee = levee(sandbox).start().await?;
    let plain = cost_of_waiting(&fleet, &levee, ("example.com/note", "no setting")).await?;
    println!("\nCPU for {WAITING} waiting pods: {plain:.2?} under a plain budget");
    for (key, value) in SETTINGS {
        let cost = cost_of_waiting(&fleet, &levee, (key, value)).await?;
        println!("CPU for {WAITING} waiting pods: {cost:.2?} with {key}: {value}");
        let measure = format!("CPU for waiting pods with `{key}: {value}`, against a plain budget");
        report.check(&measure, cost.div_duration_f64(plain), "×", AtMost(2.0));
    }
    Ok(())
}

async fn cost_of_waiting(fleet: &Fleet, levee: &Levee, (key, value): (&str, &str)) -> Result<Duration> {
    let every_app = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
    let budget = serde_json::from_value(json!({
        "apiVersion": "policy.kruise.io/v1beta1", "kind": "PodUnavailableBudget",
        "metadata": {"name": "all", "annotations": {key: value}},
        "spec": {"selector": every_app, "maxUnavailable": 0},
    }))?;
    let budgets = fleet.budgets(LEVEE_BUDGET);
    budgets.create(&PostParams::default(), &budget).await?;
    let is_counted = async || Ok(budgets.get("all").await?.data["status"]["totalReplicas"].is_number());
    until("the budget's status", is_counted).await?;

    // The first round writes the record of each wait, and is not measured.
    ask_for_all(fleet).await?;
    let before = levee.cpu_time()?;
    for _ in 0..MEASURED_ROUNDS {
        ask_for_all(fleet).await?;
    }
    let cost = levee.cpu_time()? - before;
    budgets.delete("all", &DeleteParams::default()).await?;
    Ok(cost)
}

/// Asks for each waiting pod once, evenly over the time of one retry.
async fn ask_for_all(fleet: &Fleet) -> Result<()> {
    let began = Instant::now();
    for index in 0..WAITING {
        let pod = format!("app-{}-{index}", index % APPS);
        ensure!(evict(&fleet.client, &fleet.namespace, &pod).await.is_err(), "{pod} was evicted");
        sleep_until(began + RETRY * (index as u32 + 1) / WAITING as u32).await;
    }
    Ok(())
}

/// Workloads join a namespace of 5,000 under a policy, one at a time, while levee is scraped. Each
/// has the namespace planned again, and gets a budget whose members have to be found.
pub async fn longest_step(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let shape = Shape { apps: 5000, apps_each: 5000, pods_each: 3 };
    let (mould, apps) = (Mould::take(sandbox).await?, shape.create(sandbox, "large").await?);
    let namespace = apps.first().context("no workload")?.namespace.clone();
    apply_policy(sandbox).await?;
    let run = Run::start(sandbox, &mould, apps, shape).await?;
    run.cpu_once_quiet().await?;

    let (fleet, before) = (Fleet { client: sandbox.client(), namespace }, steps(&run.levee).await?);
    for index in 0..NEW_WORKLOADS {
        fleet.stateful_set(&format!("new-{index}"), 3).await?;
        let is_counted = async || {
            let series = run.levee.metrics().await?;
            Ok(series.contains(&format!("budget=\"new-{index}-statefulset-")))
        };
        until("the new workload's budget", is_counted).await?;
    }
    let after = steps(&run.levee).await?;
    let counts = Vec::from_iter(after.iter().zip(before).map(|(after, before)| after - before));
    let all = counts.last().copied().context("no bucket")?;
    println!("\nOf {all} steps among 5,000 workloads, so many took longer than:");
    for (bound, count) in BUCKETS.iter().zip(&counts) {
        println!("{bound:>7} s: {}", all - count);
    }
    // A step can also lose its core to another process, so a rare long one is no regression. A pass
    // over the namespace in one step would come with each new workload.
    let within_5_ms = BUCKETS.iter().position(|bound| *bound == "0.005").context("no such bucket")?;
    let measure = format!("Steps of over 5 ms while {NEW_WORKLOADS} workloads join 5,000");
    report.check(&measure, all - counts[within_5_ms], "", AtMost(NEW_WORKLOADS as f64 / 2.0));
    Ok(())
}

/// How many steps have taken at most each bucket's time.
async fn steps(levee: &Levee) -> Result<Vec<f64>> {
    let text = levee.metrics().await?;
    BUCKETS.iter().map(|bound| sum(&text, "levee_budget_step_seconds_bucket", &[("le", bound)])).collect()
}
