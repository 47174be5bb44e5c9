//! The replicas of levee in one turn, which the API server calls as it would through a Service.

use std::{
    net::{Ipv4Addr, TcpListener},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::{
    api::admissionregistration::v1::ValidatingWebhookConfiguration,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::{Api, api::PostParams};
use levee_sandbox::{Balancer, Levee, Sandbox, until};

use crate::{LEVEE, fleet::Fleet};

/// The webhook configuration that [`Replicas::call_without_budget`] makes.
const COPY: &str = "copy";

#[derive(Default)]
pub struct Replicas {
    all: Vec<Levee>,
    _balancer: Option<Balancer>,
}

impl Replicas {
    /// The API server uses HTTP/2 for a URL that it knows to be loopback, and HTTP/1.1 for any other.
    /// `0.0.0.0` is another, and leads to 127.0.0.1. Switching its HTTP/2 off altogether would slow
    /// its calls to itself, and with them the unguarded evictions that levee is measured against.
    pub async fn start(sandbox: &Sandbox, count: usize) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let url = format!("https://0.0.0.0:{}", address.port());
        let levee = Levee::builder(sandbox, LEVEE).controllers("budgets").webhook_url(url);
        match count {
            0 => Ok(Self::default()),
            1 => Ok(Self { all: vec![levee.webhook_addr(address).start().await?], _balancer: None }),
            _ => {
                let balancer = Balancer::start_on(sandbox, address)?;
                let all = try_join_all((0..count).map(|_| levee.clone().start())).await?;
                balancer.set_backends(all.iter().map(Levee::webhook_addr));
                Ok(Self { all, _balancer: Some(balancer) })
            }
        }
    }

    /// Has levee called for a namespace without budgets, by a copy of its entry. It admits at once, so
    /// this shows what the call alone costs.
    pub async fn call_without_budget(&self, fleet: &Fleet) -> Result<()> {
        let api = Api::<ValidatingWebhookConfiguration>::all(fleet.client.clone());
        let mut entries = api.get("levee").await?.webhooks.into_iter().flatten();
        let mut entry = entries.find(|entry| entry.name == "guarded-pods.levee.dev").context("no entry")?;
        let name = [("kubernetes.io/metadata.name".to_owned(), fleet.namespace.clone())];
        entry.namespace_selector =
            Some(LabelSelector { match_labels: Some(name.into()), match_expressions: None });
        let metadata = ObjectMeta { name: Some(COPY.to_owned()), ..Default::default() };
        api.create(
            &PostParams::default(),
            &ValidatingWebhookConfiguration { metadata, webhooks: Some(vec![entry]) },
        )
        .await?;
        until("levee to be called", async || {
            fleet.rehearse("web-0").await;
            Ok(self.metric("levee_budget_verdicts_total").await? > 0.0)
        })
        .await
    }

    /// After concurrent reviews. HTTP/2 would have taken them all to one replica, on one connection.
    pub async fn ensure_http1(&self) -> Result<()> {
        for replica in &self.all {
            let open = replica.metric("levee_webhook_connections", &[]).await?;
            ensure!(open > 1.0, "a replica has {open} connections, so it is not called over HTTP/1.1");
        }
        Ok(())
    }

    pub async fn metric(&self, name: &str) -> Result<f64> {
        Ok(try_join_all(self.all.iter().map(|replica| replica.metric(name, &[]))).await?.iter().sum())
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        self.all.iter().map(|replica| replica.cpu_time()).sum()
    }

    /// Leaves the API server unguarded.
    pub async fn stop(self, sandbox: &Sandbox) -> Result<()> {
        try_join_all(self.all.iter().map(Levee::stop)).await?;
        sandbox
            .kubectl_ok(["delete", "--ignore-not-found", "validatingwebhookconfiguration", "levee", COPY])
            .await?;
        Ok(())
    }
}
