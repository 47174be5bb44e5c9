//! `levee run`: wires the runtime, the webhook server and the chosen controllers together.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::Context as _;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::controllers::{self, Selection};
use crate::{
    runtime::{
        Context,
        client::Connection,
        events::Events,
        health,
        leader::{self, Election},
        logging,
        metrics::Metrics,
        permissions::{self, Permission},
        supervisor::Supervisor,
        text,
    },
    webhook::{self, Server, Webhooks, hook::Stage},
};

const STARTING: &str = "start-up";
/// A busy node can take many seconds to stop routing to a pod. With the wait for reviews in progress,
/// this still fits in a pod's default grace period of 30 s.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(15);

#[derive(clap::Args, Debug)]
pub struct Run {
    #[command(flatten)]
    selection: Selection,

    /// levee's own namespace, for its Lease and Secret [default: the pod's, else levee-system]
    #[arg(long, env = "LEVEE_NAMESPACE", value_name = "NS", value_parser = text::dns_label)]
    namespace: Option<String>,

    /// Name of the Lease, the Service and the webhook configurations; the Secret is NAME-tls
    #[arg(long, env = "LEVEE_NAME", default_value = "levee", value_parser = text::dns_label)]
    name: String,

    /// Where to serve /metrics, /healthz and /readyz [default: --metrics-port on every address in a pod, else on 127.0.0.1]
    #[arg(long, env = "LEVEE_METRICS_ADDR", value_name = "IP:PORT")]
    metrics_addr: Option<SocketAddr>,

    /// The port for metrics and probes, unless --metrics-addr is given
    #[arg(long, env = "LEVEE_METRICS_PORT", value_name = "PORT", default_value_t = 8080)]
    metrics_port: u16,

    /// Format of the logs; RUST_LOG sets their level
    #[arg(long, env = "LEVEE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,

    /// How long the controllers stand still after their leader dies
    #[arg(long, env = "LEVEE_LEASE_DURATION", value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = text::seconds)]
    lease_duration: Duration,

    /// How long to keep answering reviews after SIGTERM [default: 15s in a pod, else 0s]
    #[arg(long, env = "LEVEE_SHUTDOWN_DELAY", value_name = "DURATION", value_parser = text::duration)]
    shutdown_delay: Option<Duration>,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    webhook: webhook::Settings,

    #[command(flatten)]
    controllers: controllers::Settings,
}

impl Run {
    pub async fn execute(self) -> anyhow::Result<()> {
        // By default the allocator keeps freed pages for some seconds, and the lists at start-up pile up in them.
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
        let _logs = logging::start(self.log_format)?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut stopped = std::pin::pin!(async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        });
        let (context, election, server) = tokio::select! {
            started = self.start() => started?,
            () = &mut stopped => return Ok(()),
        };
        let resigned = CancellationToken::new();
        let election = context.supervisor.spawn_finite("election", election.run(resigned.clone()));
        context.readiness.done(STARTING);
        stopped.await;

        info!("shutting down");
        context.readiness.wait_for("shutdown");
        let hand_over = async {
            context.resign().await;
            resigned.cancel();
            election.await
        };
        let in_pod = if self.connection.in_cluster() { SHUTDOWN_DELAY } else { Duration::ZERO };
        let drain = async {
            if let Some(server) = server {
                server.drain(self.shutdown_delay.unwrap_or(in_pod)).await;
            }
        };
        Ok(tokio::join!(hand_over, drain).0?)
    }

    async fn start(&self) -> anyhow::Result<(Context, Election, Option<Server>)> {
        let client = self.connection.client().await?;
        let namespace = match &self.namespace {
            Some(namespace) => namespace,
            None if self.connection.in_cluster() => client.default_namespace(),
            None => "levee-system",
        };
        permissions::check(&client, self.permissions(namespace)).await?;

        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "levee".into());
        let identity = format!("{host}_{:08x}", fastrand::u32(..));
        let election = Election::new(client.clone(), namespace, &self.name, &identity, self.lease_duration);
        anyhow::ensure!(
            !election.lacks_namespace().await,
            "namespace {namespace} does not exist; create it, or name another with --namespace"
        );
        let metrics = Metrics::new();
        let leader: Gauge = metrics.add("leader", "1 on the replica that runs the controllers");
        let leadership = election.leadership();
        metrics.on_scrape(move || _ = leader.set(leadership.is_leader().into()));
        let supervisor = Supervisor::default();
        let events = Events::start(client.clone(), &identity, &metrics, &supervisor);
        let context = Context::new(
            client.clone(),
            namespace,
            election.leadership(),
            events,
            metrics,
            supervisor.clone(),
        );
        context.readiness.wait_for(STARTING);

        let address = self.metrics_addr.unwrap_or_else(|| self.default_address(self.metrics_port));
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address} (--metrics-addr)"))?;
        let health = health::serve(listener, context.metrics.clone(), context.readiness.clone(), supervisor);
        context.spawn("health-server", health);

        let controllers = self.selection.chosen();
        info!(version = env!("CARGO_PKG_VERSION"), ?controllers, namespace, identity, "starting");
        let mut webhooks = Webhooks::new(&context);
        for controller in controllers {
            controller.start(&context, &self.controllers, &mut webhooks);
        }
        let mut server = None;
        if !self.stages().is_empty() {
            let address =
                self.webhook.webhook_addr.unwrap_or_else(|| self.default_address(self.webhook.webhook_port));
            server = Some(webhooks.serve(&context, &self.webhook, &self.name, address).await?);
        }
        Ok((context, election, server))
    }

    /// Everything that the process needs, given its flags.
    pub(super) fn permissions(&self, namespace: &str) -> Vec<Permission> {
        let mut needed = leader::permissions(namespace, &self.name);
        needed.extend(self.webhook.permissions(namespace, &self.name, &self.stages()));
        for controller in self.selection.chosen() {
            needed.extend(controller.permissions(&self.controllers, namespace));
        }
        needed
    }

    fn stages(&self) -> Vec<Stage> {
        self.selection.chosen().into_iter().filter_map(|controller| controller.stage()).collect()
    }

    fn default_address(&self, port: u16) -> SocketAddr {
        match self.connection.in_cluster() {
            false => (Ipv4Addr::LOCALHOST, port).into(),
            // A pod may have only an IPv6 address, and on Linux this socket takes both families.
            true if TcpSocket::new_v6().is_ok() => (Ipv6Addr::UNSPECIFIED, port).into(),
            true => (Ipv4Addr::UNSPECIFIED, port).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command};

    use super::*;

    #[test]
    fn every_flag_has_a_variable_of_the_same_name() {
        let command = Run::augment_args(Command::new("run"));
        assert!(command.get_arguments().count() > 10);
        for flag in command.get_arguments() {
            let expected = format!("LEVEE_{}", flag.get_long().unwrap().to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env(), Some(expected.as_ref()));
        }
    }
}
