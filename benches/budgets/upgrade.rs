//! Upgrades 30 nodes with Deployments and stores on local volumes: six at once under levee, by name and in the order
//! that the forecast advises, and under PodDisruptionBudgets six at once and one at a time. The rounds of each run side
//! by side on nodes of their own, since the time goes into waiting. More at once would slow the API server down.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::PodTemplateSpec,
};
use kube::Api;
use levee_sandbox::{
    Sandbox,
    drainer::{Drainer, Habit},
    fixtures, kubelet, volumes, wait_ready_pods,
};
use serde::Deserialize;

use crate::{
    LEVEE,
    fleet::{BudgetKind, Fleet, LEVEE_BUDGET, NATIVE_BUDGET},
    report::{Limit::AtMost, Report, Samples},
    run::levee,
    whole_cluster,
};

const ROUNDS: u64 = 5;
const NODES: usize = 30;
const AT_ONCE: usize = 6;
/// The replicas of each workload. Every budget has a limit of one pod.
const STORES: [usize; 8] = [3, 3, 3, 3, 3, 5, 5, 7];
const DEPLOYMENTS: [usize; 10] = [1, 1, 1, 2, 2, 3, 3, 3, 4, 6];
const START_UP: Duration = Duration::from_secs(3);
const AWAY: Duration = Duration::from_secs(25);
const RETRY: Duration = Duration::from_secs(5);

/// The larger of the waves of nodes, and the turns of the largest store, whose pods are each away and then start.
fn lower_bound() -> Duration {
    let turns = STORES.into_iter().max().unwrap_or(0) as u32;
    (AWAY * NODES.div_ceil(AT_ONCE) as u32).max((AWAY + START_UP) * turns)
}

pub async fn run(report: &mut Report) -> Result<()> {
    println!("An upgrade of {NODES} nodes, whose lower bound is {:?}:", lower_bound());
    let advised =
        measure("levee, six at once in the advised order", LEVEE_BUDGET, AT_ONCE, Order::Advised).await?;
    let by_name = measure("levee, six at once", LEVEE_BUDGET, AT_ONCE, Order::ByName).await?;
    measure("PDBs, six at once", NATIVE_BUDGET, AT_ONCE, Order::ByName).await?;
    let serial = measure("PDBs, one at a time", NATIVE_BUDGET, 1, Order::ByName).await?;
    let deadlocks = advised.deadlocks + by_name.deadlocks;
    let [advised, by_name, serial] = [advised, by_name, serial].map(|rounds| rounds.seconds.median());
    let bound = lower_bound().as_secs_f64();
    report.check("Upgrades under levee that never end", deadlocks.into(), "", AtMost(0.0));
    report.check("Upgrade in the advised order, against its lower bound", advised / bound, "×", AtMost(1.5));
    report.check(
        "Upgrade in the advised order, against PDBs one at a time",
        advised / serial,
        "×",
        AtMost(0.4),
    );
    // In an order that knows nothing of the stores, drains fill their places while they wait for the same budget.
    report.check("Upgrade by name, against its lower bound", by_name / bound, "×", AtMost(1.9));
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    ByName,
    Advised,
}

#[derive(Default)]
struct Rounds {
    seconds: Samples,
    deadlocks: u32,
}

async fn measure(title: &str, guard: BudgetKind, at_once: usize, order: Order) -> Result<Rounds> {
    let sandbox = whole_cluster(0).await?;
    let levee = levee(&sandbox).start().await?;
    levee.wait_leader().await?;
    let mut trials = Vec::new();
    for round in 0..ROUNDS {
        let mut trial = Trial::new(&sandbox, &format!("up-{round}"), round, guard).await?;
        if order == Order::Advised {
            trial.nodes = trial.advised_order(&sandbox).await?;
        }
        trials.push(trial);
    }
    let mut rounds = Rounds::default();
    for time in try_join_all(trials.iter().map(|trial| trial.time(at_once))).await? {
        match time {
            Some(time) => rounds.seconds.push(time.as_secs_f64()),
            None => rounds.deadlocks += 1,
        }
    }
    let Rounds { seconds, deadlocks } = &rounds;
    let time = if u64::from(*deadlocks) < ROUNDS { format!("{seconds} s") } else { "no time".to_owned() };
    println!("{title}: {time}, with {deadlocks} of {ROUNDS} rounds never ending");
    Ok(rounds)
}

/// A namespace with nodes of its own.
struct Trial {
    fleet: Fleet,
    nodes: Vec<String>,
}

impl Trial {
    /// The seed places the stores. The scheduler places the Deployments.
    async fn new(sandbox: &Sandbox, name: &str, seed: u64, guard: BudgetKind) -> Result<Self> {
        let fleet = Fleet::new(sandbox, &sandbox.client(), name).await?;
        let nodes = Vec::from_iter((0..NODES).map(|index| format!("{name}-{index:02}")));
        try_join_all(nodes.iter().map(|node| sandbox.add_node(node, name))).await?;
        let prepare = |template: &mut PodTemplateSpec| {
            let delay = (kubelet::START_DELAY_MS.to_owned(), START_UP.as_millis().to_string());
            template.metadata.get_or_insert_default().annotations = Some([delay].into());
            let zone = ("topology.kubernetes.io/zone".to_owned(), name.to_owned());
            template.spec.get_or_insert_default().node_selector = Some([zone].into());
        };
        let (mut dice, mut apps) = (fastrand::Rng::with_seed(seed), Vec::new());
        for (index, replicas) in STORES.into_iter().enumerate() {
            let (app, homes) =
                (format!("store-{index}"), dice.choose_multiple(nodes.iter().cloned(), replicas));
            let mut store = volumes::store(sandbox, name, &app, &homes).await?;
            prepare(&mut store.spec.template);
            Api::<StatefulSet>::namespaced(sandbox.client(), name)
                .create(&Default::default(), &store)
                .await?;
            apps.push((app, replicas));
        }
        for (index, replicas) in DEPLOYMENTS.into_iter().enumerate() {
            let app = format!("web-{index}");
            let mut deployment = fixtures::deployment(&app, replicas.try_into()?);
            prepare(&mut deployment.spec.template);
            Api::<Deployment>::namespaced(sandbox.client(), name)
                .create(&Default::default(), &deployment)
                .await?;
            apps.push((app, replicas));
        }
        for (app, replicas) in &apps {
            fleet.budget(guard, app, *replicas, replicas - 1).await?;
        }
        if guard == LEVEE_BUDGET {
            sandbox.kubectl_ok(["annotate", "-n", name, "pub", "--all", "levee.dev/surge=true"]).await?;
        }
        for (app, replicas) in &apps {
            fleet.counted(guard, app, *replicas).await?;
        }
        Ok(Self { fleet, nodes })
    }

    async fn advised_order(&self, sandbox: &Sandbox) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Answer {
            forecast: Forecast,
        }
        #[derive(Deserialize)]
        struct Forecast {
            order: Vec<String>,
            #[serde(rename = "orderSeconds")]
            order_seconds: Option<u64>,
        }
        let name = &self.fleet.namespace;
        let line = format!(
            "drain-check --each -l topology.kubernetes.io/zone={name} -n {name} --parallel {AT_ONCE} --node-time {}s -o json",
            AWAY.as_secs()
        );
        let output = sandbox.command(LEVEE).args(line.split(' ')).output().await?;
        let Forecast { order, order_seconds } = serde_json::from_slice::<Answer>(&output.stdout)?.forecast;
        println!("{name}: the forecast for the advised order is {order_seconds:?} s");
        Ok(order)
    }

    /// Until every node is back and every pod is Ready. `None` if that takes longer than any order of the nodes would.
    async fn time(&self, at_once: usize) -> Result<Option<Duration>> {
        let Fleet { client, namespace } = &self.fleet;
        let (drainer, began) = (Drainer::new(client.clone(), Habit::Kubectl, RETRY), Instant::now());
        let limit = (AWAY + START_UP + 2 * RETRY) * NODES as u32;
        let Ok(upgraded) = tokio::time::timeout(limit, drainer.upgrade(&self.nodes, at_once, AWAY)).await
        else {
            return Ok(None);
        };
        upgraded?;
        wait_ready_pods(client, namespace, "", STORES.iter().chain(&DEPLOYMENTS).sum()).await?;
        Ok(Some(began.elapsed()))
    }
}
