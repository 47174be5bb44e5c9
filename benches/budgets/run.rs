//! levee over real StatefulSets and budgets, with pods from the stand-in.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use levee_sandbox::{Levee, LeveeBuilder, Sandbox, http::Https, until, until_within};

use crate::{
    LEVEE,
    fleet::{Fleet, LEVEE_BUDGET},
    mould::{App, Mould},
    stand_in::StandIn,
};

const VERDICTS: usize = 500;
const POD_EVENTS: usize = 30_001;
const PATIENCE: Duration = Duration::from_secs(1200);

pub fn levee(sandbox: &Sandbox) -> LeveeBuilder {
    Levee::builder(sandbox, LEVEE)
}

/// Waits until the gauge of that name adds up to `sum` over all budgets.
pub async fn adds_up(levee: &Levee, gauge: &str, sum: usize) -> Result<()> {
    let check = async || {
        let is_right = levee.metric(gauge, &[]).await? == sum as f64;
        if !is_right {
            // Each scrape costs CPU for every budget.
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        Ok(is_right)
    };
    until_within(PATIENCE, gauge, check).await
}

pub async fn all_counted(levee: &Levee, pods: usize) -> Result<()> {
    adds_up(levee, "levee_budget_available", pods).await
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub apps: usize,
    /// In each namespace.
    pub apps_each: usize,
    /// In each app.
    pub pods_each: usize,
}

impl Shape {
    /// The StatefulSets, in namespaces that begin with `prefix`.
    pub async fn create(self, sandbox: &Sandbox, prefix: &str) -> Result<Vec<App>> {
        let (client, mut apps) = (sandbox.client(), Vec::new());
        for first in (0..self.apps).step_by(self.apps_each) {
            let fleet = Fleet::new(sandbox, &client, &format!("{prefix}-{first}")).await?;
            let create = async |index| {
                let name = format!("app-{index}");
                let uid = fleet.stateful_set(&name, self.pods_each).await?.uid().context("no UID")?;
                anyhow::Ok(App { namespace: fleet.namespace.clone(), name, uid })
            };
            let created = stream::iter(first..self.apps.min(first + self.apps_each)).map(create).buffered(8);
            apps.extend(created.try_collect::<Vec<_>>().await?);
        }
        Ok(apps)
    }

    /// The same, each with a budget that keeps half its pods.
    pub async fn create_with_budgets(self, sandbox: &Sandbox, prefix: &str) -> Result<Vec<App>> {
        let (client, apps) = (sandbox.client(), self.create(sandbox, prefix).await?);
        let create = async |app: &App| {
            let fleet = Fleet { client: client.clone(), namespace: app.namespace.clone() };
            fleet.budget(LEVEE_BUDGET, &app.name, self.pods_each, self.pods_each / 2).await
        };
        stream::iter(&apps).map(create).buffered(8).try_collect::<()>().await?;
        Ok(apps)
    }
}

pub struct Run {
    sandbox: Sandbox,
    stand_in: Arc<StandIn>,
    pub levee: Levee,
}

impl Run {
    /// Returns once every pod has been counted.
    pub async fn start(sandbox: &Sandbox, mould: &Mould, apps: Vec<App>, shape: Shape) -> Result<Self> {
        let stand_in = StandIn::new(sandbox.client(), mould.clone(), apps, shape.pods_each);
        let address = sandbox.free_addr()?;
        stand_in.serve(address).await?;
        let kubeconfig = sandbox.kubeconfig_for(sandbox.admin_token(), Some(&format!("http://{address}")))?;
        let levee = levee(sandbox).kubeconfig(kubeconfig).start().await?;
        all_counted(&levee, stand_in.len()).await?;
        Ok(Self { sandbox: sandbox.clone(), stand_in, levee })
    }

    /// In microseconds of levee's CPU time. It leaves one pod unready.
    pub async fn cost_of_a_pod_event(&self) -> Result<f64> {
        let before = self.levee.cpu_time()?;
        self.stand_in.churn(POD_EVENTS);
        until("the changes to be sent", async || Ok(self.stand_in.is_idle())).await?;
        let used = self.cpu_once_quiet().await? - before;
        all_counted(&self.levee, self.stand_in.len() - 1).await?;
        Ok(used.as_secs_f64() * 1e6 / POD_EVENTS as f64)
    }

    /// levee's CPU time, once that has stood still for longer than a status write is put off.
    pub async fn cpu_once_quiet(&self) -> Result<Duration> {
        let mut last = self.levee.cpu_time()?;
        loop {
            tokio::time::sleep(Duration::from_millis(400)).await;
            let now = self.levee.cpu_time()?;
            if std::mem::replace(&mut last, now) == now {
                return Ok(now);
            }
        }
    }

    pub async fn relist_twice(&self) -> Result<()> {
        for lists in [2, 3] {
            self.stand_in.expire();
            until("a relist", async || Ok(self.stand_in.lists() >= lists)).await?;
        }
        Ok(())
    }

    /// The mean time of a dry-run delete, in microseconds. Each round asks about other pods.
    pub async fn time_of_a_verdict(&self, round: usize) -> Result<f64> {
        let Self { sandbox, stand_in, levee } = self;
        let secret = Api::<Secret>::namespaced(sandbox.client(), "levee-system").get("levee-tls").await?;
        let ca = secret.data.and_then(|mut data| data.remove("ca.crt")).context("no CA")?;
        let https = Https::new(levee.webhook_addr(), ca.0);
        let spent = async || levee.metric("levee_review_duration_seconds_sum", &[]).await;
        let before = spent().await?;
        for index in round * VERDICTS..(round + 1) * VERDICTS {
            let pod = stand_in.pod(index * 97 % stand_in.len(), 1);
            let (namespace, pod) = (&pod.app.namespace, stand_in.mould.json(pod)?);
            let review = format!(
                r#"{{"request":{{"uid":"u","kind":{{"kind":"Pod"}},"operation":"DELETE","dryRun":true,
                "namespace":"{namespace}","oldObject":{pod}}}}}"#
            );
            let reply = https.post("/validate/pods", review).await?.body;
            ensure!(reply.contains(r#""allowed":true"#), "{reply}");
        }
        let guarded = levee.metric("levee_budget_verdicts_total", &[("reason", "within_budget")]).await?;
        ensure!(guarded == ((round + 1) * VERDICTS) as f64, "some pods were under no budget");
        Ok((spent().await? - before) * 1e6 / VERDICTS as f64)
    }
}
