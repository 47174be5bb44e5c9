//! Rollouts and drains, on the real controllers. In a round the guards run side by side, each in its
//! own namespace and on its own nodes, and their pods take the same times to start.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::util::intstr::IntOrString};
use kube::{
    Api, ResourceExt,
    api::Patch,
    runtime::{WatchStreamExt, watcher},
};
use levee_sandbox::{Sandbox, fixtures, kubelet::READY, wait_ready_pods};
use serde_json::json;

use crate::{
    fleet::{BudgetKind, Fleet, LEVEE_BUDGET, NATIVE_BUDGET},
    report::{Limit::AtMost, Report, Samples},
    run::levee,
    whole_cluster,
};

const APP: &str = "web";
/// The time goes into waiting, so rounds can overlap.
const ROUNDS_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Guard {
    /// The Deployment's own `maxUnavailable: 1`.
    Strategy,
    Budget(BudgetKind),
    Surge,
}

pub async fn run(rounds: usize, report: &mut Report) -> Result<()> {
    let sandbox = whole_cluster(1).await?;
    let levee = levee(&sandbox).start().await?;
    levee.wait_leader().await?;

    let guards = [Guard::Strategy, Guard::Budget(LEVEE_BUDGET)];
    let [strategy, paced] = compare(&sandbox, "roll", rounds, guards, 12, Trial::roll).await?;
    println!("A rolling update of 12, in s: {strategy} by its own strategy, {paced} under levee");
    let ratios = paced.against(&strategy);
    report.check("Rolling update, against the Deployment's own limit", ratios.median(), "×", AtMost(1.1));
    report.check("The worst of those rounds", ratios.quantile(1.0), "×", AtMost(1.3));

    let guards = [Guard::Budget(NATIVE_BUDGET), Guard::Budget(LEVEE_BUDGET), Guard::Surge];
    let [pdb, plain, surge] = compare(&sandbox, "drain", rounds, guards, 8, Trial::drain).await?;
    println!("A drain of 8, in s: {pdb} under a PDB, {plain} under levee, {surge} with surges");
    report.check("Drain, against a PDB", plain.against(&pdb).median(), "×", AtMost(1.25));
    report.check("Drain with surges, against a PDB", surge.against(&pdb).median(), "×", AtMost(0.6));
    Ok(())
}

/// The seconds that `work` takes under each guard.
async fn compare<const N: usize>(
    sandbox: &Sandbox,
    name: &str,
    rounds: usize,
    guards: [Guard; N],
    replicas: usize,
    work: impl AsyncFn(&Trial) -> Result<()>,
) -> Result<[Samples; N]> {
    let round = async |round: usize| {
        let prepare =
            async |(arm, guard)| Trial::new(sandbox, &format!("{name}-{round}-{arm}"), guard, replicas).await;
        let trials = try_join_all(guards.into_iter().enumerate().map(prepare)).await?;
        try_join_all(trials.iter().map(|trial| trial.time(round as u64, work(trial)))).await
    };
    let times: Vec<_> = stream::iter(0..rounds).map(round).buffered(ROUNDS_AT_ONCE).try_collect().await?;
    let mut samples = guards.map(|_| Samples::default());
    for round in times {
        samples.iter_mut().zip(round).for_each(|(samples, time)| samples.push(time.as_secs_f64()));
    }
    Ok(samples)
}

/// A Deployment whose pods are all on the node that has its namespace's name, and a spare node.
struct Trial {
    sandbox: Sandbox,
    fleet: Fleet,
    replicas: usize,
}

impl Trial {
    async fn new(sandbox: &Sandbox, name: &str, guard: Guard, replicas: usize) -> Result<Self> {
        let fleet = Fleet::new(sandbox, &sandbox.client(), name).await?;
        let trial = Self { sandbox: sandbox.clone(), fleet, replicas };
        let (fleet, mut deployment) = (&trial.fleet, fixtures::deployment(APP, replicas.try_into()?));
        let template = &mut deployment.spec.template;
        template.metadata.get_or_insert_default().annotations = Some([(READY.into(), "false".into())].into());
        template.spec.get_or_insert_default().node_selector =
            Some([("topology.kubernetes.io/zone".into(), name.into())].into());
        if guard == Guard::Strategy {
            let rolling =
                deployment.spec.strategy.get_or_insert_default().rolling_update.get_or_insert_default();
            rolling.max_unavailable = Some(IntOrString::Int(1));
        }
        sandbox.add_node(name, name).await?;
        trial.deployments().create(&Default::default(), &deployment).await?;
        trial.time(0, async { wait_ready_pods(&fleet.client, name, "", replicas).await.map(drop) }).await?;
        sandbox.add_node(&format!("{name}-spare"), name).await?;

        let kind = match guard {
            Guard::Strategy => return Ok(trial),
            Guard::Budget(kind) => kind,
            Guard::Surge => LEVEE_BUDGET,
        };
        fleet.budget(kind, APP, replicas, replicas - 1).await?;
        if guard == Guard::Surge {
            sandbox.kubectl_ok(["annotate", "-n", name, "pub", APP, "levee.dev/surge=true"]).await?;
        }
        fleet.counted(kind, APP, replicas).await?;
        Ok(trial)
    }

    fn deployments(&self) -> Api<Deployment> {
        Api::namespaced(self.fleet.client.clone(), &self.fleet.namespace)
    }

    /// Meanwhile each new pod turns Ready 2 to 6 s after it appears, as the seed has it.
    async fn time(&self, seed: u64, work: impl Future<Output = Result<()>>) -> Result<Duration> {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(seed), BTreeSet::new());
        let pods =
            watcher(self.fleet.pods(), Default::default()).applied_objects().err_into::<anyhow::Error>();
        let starts = pods.try_for_each_concurrent(None, |pod| {
            let new = pod.annotations().contains_key(READY).then(|| pod.name_any());
            let start =
                new.filter(|name| seen.insert(name.clone())).map(|name| (name, random.u64(2000..=6000)));
            async move {
                let Some((name, millis)) = start else { return Ok(()) };
                tokio::time::sleep(Duration::from_millis(millis)).await;
                let Fleet { client, namespace } = &self.fleet;
                Ok(fixtures::annotate_pod(client, namespace, &name, READY, None).await.map(drop)?)
            }
        });
        let started = Instant::now();
        tokio::select! {
            done = work => done.map(|()| started.elapsed()),
            ended = starts => bail!("the watch of {} ended: {ended:?}", self.fleet.namespace),
        }
    }

    /// Until every pod is new and available, and no old one is left.
    async fn roll(&self) -> Result<()> {
        let patch = json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}});
        self.deployments().patch(APP, &Default::default(), &Patch::Merge(patch)).await?;
        let status = ["rollout", "status", "deployment", APP, "--timeout=280s", "-n", &self.fleet.namespace];
        self.sandbox.kubectl_ok(status).await.map(drop)
    }

    /// Until the node is empty, and the application is whole again.
    async fn drain(&self) -> Result<()> {
        let Fleet { client, namespace } = &self.fleet;
        self.sandbox.kubectl_ok(["drain", namespace, "--timeout=280s"]).await?;
        wait_ready_pods(client, namespace, "", self.replicas).await.map(drop)
    }
}
