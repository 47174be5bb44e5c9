//! The admission server: TLS, certificates, the review envelope and registration with the API
//! server. Features add routes and hooks to [`Webhooks`]; nothing here knows what they decide.

mod arrivals;
mod connections;
mod directory;
pub mod hook;
mod intake;
mod keyring;
mod registration;
pub mod review;
mod secret;
mod server;
mod tls;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use axum::{Extension, Router, extract::Request, routing::post};
use tokio::sync::watch;

pub use self::server::Server;
use self::{
    hook::{Endpoint, Hook, Stage},
    intake::Intake,
    keyring::Lifetimes,
    registration::Registrar,
    review::{Answer, Review},
    tls::Certificates,
};
use crate::runtime::{Context, permissions::Permission, text};

#[derive(clap::Args, Clone, Debug)]
#[group(id = "webhook")]
#[command(next_help_heading = "Webhook")]
pub struct Settings {
    /// Where to serve reviews [default: --webhook-port on every address in a pod, else on 127.0.0.1]
    #[arg(long, env = "LEVEE_WEBHOOK_ADDR", value_name = "IP:PORT")]
    pub webhook_addr: Option<SocketAddr>,

    /// The port for reviews, unless --webhook-addr is given
    #[arg(long, env = "LEVEE_WEBHOOK_PORT", value_name = "PORT", default_value_t = 9443)]
    pub webhook_port: u16,

    /// Out of a cluster: create or update the webhook configurations for this URL
    #[arg(long, env = "LEVEE_WEBHOOK_URL", value_name = "https://HOST:PORT", value_parser = Endpoint::parse_url)]
    webhook_url: Option<Endpoint>,

    /// Use and hot-reload tls.crt, tls.key and ca.crt from here instead of self-managed certificates
    #[arg(long, env = "LEVEE_CERT_DIR", value_name = "DIR")]
    cert_dir: Option<PathBuf>,

    /// Lifetime of a self-managed serving certificate; it is replaced after two thirds
    #[arg(long, env = "LEVEE_CERT_LIFETIME", value_name = "DURATION", default_value = "2160h", value_parser = lifetime)]
    cert_lifetime: Duration,

    /// Lifetime of the self-managed CA; it is replaced after two thirds
    #[arg(long, env = "LEVEE_CA_LIFETIME", value_name = "DURATION", default_value = "43800h", value_parser = lifetime)]
    ca_lifetime: Duration,

    /// Accept only callers with a client certificate from a CA in this PEM file
    #[arg(long, env = "LEVEE_CLIENT_CA", value_name = "FILE")]
    client_ca: Option<PathBuf>,

    /// Open connections to allow; beyond this, the one idle longest is closed
    #[arg(long, env = "LEVEE_WEBHOOK_MAX_CONNECTIONS", value_name = "N", default_value_t = 768)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    webhook_max_connections: u16,

    /// After this time an HTTP/1.1 caller is told to open a new connection
    #[arg(long, env = "LEVEE_WEBHOOK_CONNECTION_AGE", value_name = "DURATION", default_value = "30s", value_parser = text::seconds)]
    webhook_connection_age: Duration,
}

fn lifetime(value: &str) -> Result<Duration, String> {
    let lifetime = text::duration(value)?;
    (lifetime.as_secs() >= 10).then_some(lifetime).ok_or_else(|| "must be at least 10s".to_owned())
}

impl Settings {
    /// What serving the hooks of `stages` needs. `name` is the installation's.
    pub fn permissions(&self, namespace: &str, name: &str, stages: &[Stage]) -> Vec<Permission> {
        let creates = self.webhook_url.is_some();
        let mut needed: Vec<_> =
            stages.iter().flat_map(|stage| registration::permissions(*stage, name, creates)).collect();
        if !stages.is_empty() && self.cert_dir.is_none() {
            needed.extend(secret::permissions(namespace, name));
        }
        needed
    }
}

/// A feature's entries in a webhook configuration. `None` while it cannot tell yet, which leaves
/// the stored entries alone.
pub type Hooks = watch::Receiver<Option<Vec<Hook>>>;

/// Tells a feature that the API server has stored the hooks which it published before this time, or
/// that there is no configuration to store them in. Only the leader hears.
pub type Registered = watch::Receiver<Option<Instant>>;

/// Collects what the features serve.
pub struct Webhooks {
    router: Router,
    intake: Arc<Intake>,
    hooks: Vec<(Stage, Hooks)>,
    registered: BTreeMap<Stage, watch::Sender<Option<Instant>>>,
}

impl Webhooks {
    pub fn new(context: &Context) -> Self {
        Self {
            router: Router::new(),
            intake: Arc::new(Intake::new(&context.metrics)),
            hooks: Vec::new(),
            registered: BTreeMap::new(),
        }
    }

    /// Answers the reviews posted to `path`.
    pub fn route<F, Fut>(&mut self, path: &'static str, decide: F)
    where
        F: Fn(Review) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Answer> + Send + 'static,
    {
        let intake = self.intake.clone();
        let handler = move |Extension(connection), request: Request| async move {
            intake.handle(path, connection, request, decide).await
        };
        self.router = std::mem::take(&mut self.router).route(path, post(handler));
    }

    /// Keeps `hooks` in the configuration of `stage`.
    pub fn register(&mut self, stage: Stage, hooks: Hooks) -> Registered {
        self.hooks.push((stage, hooks));
        self.registered.entry(stage).or_default().subscribe()
    }

    /// Starts the certificates, the registration and the server.
    pub async fn serve(
        self,
        context: &Context,
        settings: &Settings,
        name: &str,
        address: SocketAddr,
    ) -> anyhow::Result<Server> {
        let listener = server::listen(address)
            .with_context(|| format!("cannot listen on {address} (--webhook-addr)"))?;
        let endpoint = settings.webhook_url.clone().unwrap_or_else(|| Endpoint::Service {
            namespace: context.namespace.to_string(),
            name: name.to_owned(),
        });
        let certificates = Certificates::new(context);
        let acceptor = certificates.acceptor(settings.client_ca.as_deref())?;
        match &settings.cert_dir {
            Some(dir) => directory::start(context, dir, endpoint.clone(), &certificates)?,
            None => {
                let lifetimes = Lifetimes { ca: settings.ca_lifetime, leaf: settings.cert_lifetime };
                secret::start(context, name, endpoint.host(), lifetimes, &certificates).await?;
            }
        }
        for (stage, registered) in self.registered {
            let hooks = self.hooks.iter().filter(|(at, _)| *at == stage).map(|(_, h)| h.clone()).collect();
            Registrar::start(context, stage, name, endpoint.clone(), hooks, registered, &certificates);
        }
        context.spawn("certificate-rotation", certificates.rotate());
        Ok(Server::start(
            context,
            listener,
            acceptor,
            self.router,
            settings.webhook_max_connections.into(),
            settings.webhook_connection_age,
        ))
    }
}
