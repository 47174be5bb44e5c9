//! What a namespace of 2,000 budgets costs, against one of 200. Each is in a cluster of its own.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::StatefulSet;
use kube::{Api, api::Patch};
use levee_sandbox::Sandbox;
use serde_json::json;

use crate::{
    cluster,
    mould::{App, Mould},
    report::{Limit::AtMost, Report, Samples},
    run::{Run, Shape, adds_up},
};

const PODS_EACH: usize = 10;
/// So many workloads grow, and then shrink again.
const RESIZED: usize = 200;
const MEASURES: [(&str, &str, f64); 4] = [
    ("CPU at start", "ms", 12.0),
    ("A verdict", "µs", 1.4),
    ("CPU for a workload change", "µs", 1.5),
    ("CPU for a pod event", "µs", 1.25),
];

struct Crowd {
    sandbox: Sandbox,
    shape: Shape,
    mould: Mould,
    apps: Vec<App>,
    samples: [Samples; MEASURES.len()],
}

pub async fn run(rounds: usize, report: &mut Report) -> Result<()> {
    let (mut few, mut many) = (Crowd::new(200).await?, Crowd::new(2000).await?);
    for _ in 0..rounds {
        few.turn().await?;
        many.turn().await?;
    }
    for ((name, unit, limit), (few, many)) in MEASURES.into_iter().zip(few.samples.iter().zip(&many.samples))
    {
        println!("{name}, in {unit}: {few} among 200 budgets, {many} among 2,000");
        report.check(
            &format!("{name}, 2,000 budgets against 200"),
            many.against(few).median(),
            "×",
            AtMost(limit),
        );
    }
    Ok(())
}

impl Crowd {
    async fn new(budgets: usize) -> Result<Self> {
        let (sandbox, shape) =
            (cluster(&[]).await?, Shape { apps: budgets, apps_each: budgets, pods_each: PODS_EACH });
        let (mould, apps) =
            (Mould::take(&sandbox).await?, shape.create_with_budgets(&sandbox, "crowd").await?);
        // The first start writes every status, which no later one has to.
        Run::start(&sandbox, &mould, apps.clone(), shape).await?.levee.stop().await?;
        Ok(Self { sandbox, shape, mould, apps, samples: Default::default() })
    }

    async fn turn(&mut self) -> Result<()> {
        let run = Run::start(&self.sandbox, &self.mould, self.apps.clone(), self.shape).await?;
        run.levee.wait_leader().await?;
        let start = run.cpu_once_quiet().await?.as_secs_f64() * 1e3;
        let verdict = run.time_of_a_verdict(0).await?;
        let change = (self.resize(&run, 1).await? + self.resize(&run, 0).await?) / 2.0;
        let costs = [start, verdict, change, run.cost_of_a_pod_event().await?];
        self.samples.iter_mut().zip(costs).for_each(|(samples, cost)| samples.push(cost));
        run.levee.stop().await.map(drop)
    }

    /// The microseconds of CPU for each workload, with the status write that follows.
    async fn resize(&self, run: &Run, extra: usize) -> Result<f64> {
        let (client, before) = (self.sandbox.client(), run.levee.cpu_time()?);
        let patch = Patch::Merge(json!({"spec": {"replicas": PODS_EACH + extra}}));
        let resize = async |app: &App| {
            let sets = Api::<StatefulSet>::namespaced(client.clone(), &app.namespace);
            sets.patch(&app.name, &Default::default(), &patch).await.map(drop)
        };
        stream::iter(self.apps.iter().take(RESIZED)).map(resize).buffered(4).try_collect::<()>().await?;
        let used = run.cpu_once_quiet().await? - before;
        adds_up(&run.levee, "levee_budget_desired", self.apps.len() * PODS_EACH / 2 + RESIZED * extra)
            .await?;
        Ok(used.as_secs_f64() * 1e6 / RESIZED as f64)
    }
}
