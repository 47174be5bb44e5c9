//! What the commands cost with 5,000 workloads in one namespace on 500 nodes, against a tenth of both.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{
        core::v1::{Pod, PodCondition, PodStatus},
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetStatus},
    },
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use kube::{Api, Resource, api::Patch};
use levee_sandbox::{Sandbox, fixtures};

use crate::{
    LEVEE, cluster,
    fleet::{Fleet, LEVEE_BUDGET, NATIVE_BUDGET},
    report::{Limit::AtMost, Report, Samples},
    run::{all_counted, levee},
};

const PODS_EACH: usize = 3;
const WORKLOADS_PER_NODE: usize = 10;
const ROUNDS: usize = 3;
const UPGRADE: &str = "drain-check --each --parallel 20";
const COMMANDS: [&str; 4] = ["status -A", "report -A", "drain-check --each", UPGRADE];

/// In seconds.
#[derive(Default)]
struct Cost {
    cpu: Samples,
    wall: Samples,
}

pub async fn run(report: &mut Report) -> Result<()> {
    let (few, many) = (measure(500).await?, measure(5000).await?);
    for (command, (few, many)) in COMMANDS.iter().zip(few.iter().zip(&many)) {
        println!("{command}, in CPU seconds: {} with 500 workloads, {} with 5,000", few.cpu, many.cpu);
        let growth = many.cpu.median() / few.cpu.median();
        report.check(&format!("`{command}`, 5,000 workloads against 500"), growth, "×", AtMost(15.0));
        if *command == UPGRADE {
            report.check(
                "The forecast for 500 nodes and 15,000 pods",
                many.wall.median(),
                " s",
                AtMost(10.0),
            );
        }
    }
    Ok(())
}

/// Every other workload has a budget, and the rest have PodDisruptionBudgets.
async fn measure(workloads: usize) -> Result<Vec<Cost>> {
    let (sandbox, nodes) = (cluster(&[]).await?, workloads / WORKLOADS_PER_NODE);
    let fleet = Fleet::new(&sandbox, &sandbox.client(), "crowd").await?;
    let add_node = async |index| sandbox.add_node(&format!("node-{index:03}"), "zone").await;
    stream::iter(0..nodes).map(add_node).buffered(8).try_collect::<()>().await?;
    stream::iter(0..workloads)
        .map(|index| add_workload(&fleet, index, nodes))
        .buffered(8)
        .try_collect::<()>()
        .await?;
    let levee = levee(&sandbox).start().await?;
    all_counted(&levee, workloads / 2 * PODS_EACH).await?;
    fleet.counted(LEVEE_BUDGET, "app-98", PODS_EACH).await?;
    let mut costs = Vec::new();
    for command in COMMANDS {
        let mut cost = Cost::default();
        for _ in 0..ROUNDS {
            let began = Instant::now();
            cost.cpu.push(cpu_seconds(&sandbox, command).await?);
            cost.wall.push(began.elapsed().as_secs_f64());
        }
        costs.push(cost);
    }
    Ok(costs)
}

async fn add_workload(fleet: &Fleet, index: usize, nodes: usize) -> Result<()> {
    let (app, mut dice) = (format!("app-{index}"), fastrand::Rng::with_seed(index as u64));
    let owner = fleet.stateful_set(&app, PODS_EACH).await?.controller_owner_ref(&()).context("no UID")?;
    let since = |type_: &str, seconds_ago| PodCondition {
        type_: type_.into(),
        status: "True".into(),
        last_transition_time: Some(Time(Timestamp::now() - SignedDuration::from_secs(seconds_ago))),
        ..PodCondition::default()
    };
    for ordinal in 0..PODS_EACH {
        let name = format!("{app}-{ordinal}");
        let mut pod = fixtures::pod(&name, &app);
        pod.metadata.owner_references = Some(vec![owner.clone()]);
        pod.spec.get_or_insert_default().node_name = Some(format!("node-{:03}", dice.usize(..nodes)));
        fleet.pods().create(&Default::default(), &pod).await?;
        let conditions = Some(vec![since("PodScheduled", 600), since("Ready", 580)]);
        let status = Some(PodStatus { phase: Some("Running".into()), conditions, ..PodStatus::default() });
        fleet
            .pods()
            .patch_status(&name, &Default::default(), &Patch::Merge(Pod { status, ..Pod::default() }))
            .await?;
    }
    if index.is_multiple_of(2) {
        return fleet.budget(LEVEE_BUDGET, &app, PODS_EACH, PODS_EACH - 1).await;
    }
    fleet.budget(NATIVE_BUDGET, &app, PODS_EACH, PODS_EACH - 1).await?;
    let pods = i32::try_from(PODS_EACH)?;
    let status = PodDisruptionBudgetStatus {
        observed_generation: Some(1),
        expected_pods: pods.into(),
        current_healthy: pods.into(),
        desired_healthy: (pods - 1).into(),
        disruptions_allowed: 1.into(),
        ..Default::default()
    };
    let counted = Patch::Merge(PodDisruptionBudget { status: Some(status), ..Default::default() });
    let pdbs = Api::<PodDisruptionBudget>::namespaced(fleet.client.clone(), &fleet.namespace);
    pdbs.patch_status(&app, &Default::default(), &counted).await?;
    Ok(())
}

/// The user and system time of one run, as the shell's `time` gives them.
async fn cpu_seconds(sandbox: &Sandbox, command: &str) -> Result<f64> {
    let script = format!(r#"TIMEFORMAT="%U %S"; time "$0" {command} > /dev/null"#);
    let output = sandbox.command("bash").args(["-c", &script, LEVEE]).output().await?;
    let printed = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "`levee {command}` failed: {printed}");
    let times = printed.lines().last().context("no times")?.split(' ').map(str::parse::<f64>);
    Ok(times.sum::<Result<f64, _>>()?)
}
