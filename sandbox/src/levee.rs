//! A `levee run` process in a sandbox.

use std::{
    ffi::{OsStr, OsString},
    net::SocketAddr,
    ops::Deref,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;

use crate::{
    Process, Sandbox, Signal,
    host::isolate,
    http::{self, StatusCode},
    metrics,
    proxy::Rule,
    sandbox::output_of,
    wait::Patience,
};

const STOP_LIMIT: Duration = Duration::from_secs(90);

/// Applies the CRDs that `levee crds` prints for these comma-separated controllers.
pub async fn install_crds(sandbox: &Sandbox, binary: impl AsRef<Path>, controllers: &str) -> Result<()> {
    let mut command = sandbox.command(binary.as_ref());
    command.args(["crds", "--controllers", controllers]);
    sandbox.apply(&output_of(command).await?).await
}

/// See [`Levee::builder`]. Clones start further replicas.
#[derive(Clone)]
#[must_use]
pub struct LeveeBuilder {
    sandbox: Sandbox,
    binary: PathBuf,
    kubeconfig: PathBuf,
    namespace: String,
    controllers: Option<String>,
    webhook_addr: Option<SocketAddr>,
    webhook_url: WebhookUrl,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

#[derive(Clone)]
enum WebhookUrl {
    Own,
    Given(String),
    Omitted,
}

impl LeveeBuilder {
    /// Passes `--controllers`.
    pub fn controllers(mut self, names: &str) -> Self {
        self.controllers = Some(names.to_owned());
        self
    }

    /// levee's own namespace, created if it is missing. The default is `levee-system`.
    pub fn namespace(mut self, name: &str) -> Self {
        self.namespace = name.to_owned();
        self
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((key.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// The default is the administrator's.
    pub fn kubeconfig(mut self, path: impl AsRef<Path>) -> Self {
        self.kubeconfig = path.as_ref().to_owned();
        self
    }

    /// The default is a free port on [`Sandbox::ip`].
    pub fn webhook_addr(mut self, addr: SocketAddr) -> Self {
        self.webhook_addr = Some(addr);
        self
    }

    /// The default is the replica's own webhook address.
    pub fn webhook_url(mut self, url: impl Into<String>) -> Self {
        self.webhook_url = WebhookUrl::Given(url.into());
        self
    }

    /// Passes no `--webhook-url`, as in a cluster.
    pub fn without_webhook_url(mut self) -> Self {
        self.webhook_url = WebhookUrl::Omitted;
        self
    }

    /// Starts levee and does not wait for it.
    pub async fn spawn(self) -> Result<Levee> {
        self.sandbox.create_namespace(&self.namespace).await?;
        let webhook_addr = self.webhook_addr.map_or_else(|| self.sandbox.free_addr(), Ok)?;
        let metrics_addr = self.sandbox.free_addr()?;
        let name = self.sandbox.host().unique("levee");
        let process = self.sandbox.spawn(&name, self.command(webhook_addr, metrics_addr))?;
        Ok(Levee { process, name, webhook_addr, metrics_addr, settings: self })
    }

    /// Starts levee and waits until it is ready.
    pub async fn start(self) -> Result<Levee> {
        let levee = self.spawn().await?;
        levee.wait_ready().await?;
        Ok(levee)
    }

    fn command(&self, webhook_addr: SocketAddr, metrics_addr: SocketAddr) -> Command {
        let mut command = Command::new(&self.binary);
        isolate(&mut command);
        command.env("LEVEE_LEASE_DURATION", "15s").envs(self.env.iter().cloned());
        command.args(["run", "--kubeconfig"]).arg(&self.kubeconfig).args(["--namespace", &self.namespace]);
        command.args([
            "--webhook-addr",
            &webhook_addr.to_string(),
            "--metrics-addr",
            &metrics_addr.to_string(),
        ]);
        let url = match &self.webhook_url {
            WebhookUrl::Own => Some(format!("https://{webhook_addr}")),
            WebhookUrl::Given(url) => Some(url.clone()),
            WebhookUrl::Omitted => None,
        };
        command.args(url.iter().flat_map(|url| ["--webhook-url", url]));
        command.args(self.controllers.iter().flat_map(|names| ["--controllers", names]));
        command.args(&self.args);
        command
    }
}

/// One replica of levee, killed on drop. Dropped in a panic, it prints the end of its log.
pub struct Levee {
    process: Process,
    name: String,
    webhook_addr: SocketAddr,
    metrics_addr: SocketAddr,
    settings: LeveeBuilder,
}

impl Levee {
    pub fn builder(sandbox: &Sandbox, binary: impl AsRef<Path>) -> LeveeBuilder {
        LeveeBuilder {
            sandbox: sandbox.clone(),
            binary: binary.as_ref().to_owned(),
            kubeconfig: sandbox.kubeconfig().to_owned(),
            namespace: "levee-system".into(),
            controllers: None,
            webhook_addr: None,
            webhook_url: WebhookUrl::Own,
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn webhook_addr(&self) -> SocketAddr {
        self.webhook_addr
    }

    pub fn metrics_addr(&self) -> SocketAddr {
        self.metrics_addr
    }

    /// Whether `/readyz` answers 200.
    pub async fn is_ready(&self) -> bool {
        self.get("/readyz").await.is_ok()
    }

    /// Waits for [`Self::is_ready`], and fails with the log if levee exits first.
    pub async fn wait_ready(&self) -> Result<()> {
        let ready = || async { self.get("/readyz").await.map(|_| true) };
        self.process.wait_until(Patience::new("levee to be ready"), ready).await
    }

    pub async fn is_leader(&self) -> Result<bool> {
        Ok(self.metric("levee_leader", &[]).await? == 1.0)
    }

    pub async fn wait_leader(&self) -> Result<()> {
        self.process.wait_until(Patience::new("levee to lead"), || self.is_leader()).await
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> Result<String> {
        self.get("/metrics").await
    }

    /// The sum of the series that have this full name and at least these labels. Zero if there is none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        metrics::sum(&self.metrics().await?, name, labels)
    }

    /// Sends SIGTERM and waits for levee to exit.
    pub async fn stop(&self) -> Result<ExitStatus> {
        self.process.signal(Signal::Term)?;
        let exited = timeout(STOP_LIMIT, self.process.wait()).await;
        exited.with_context(|| format!("levee ignores SIGTERM. Its log ends:\n{}", self.process.log_tail(30)))
    }

    /// Kills levee if it runs, and starts it with the same addresses, arguments and log without waiting.
    pub fn respawn(&mut self) -> Result<()> {
        self.process.kill();
        let command = self.settings.command(self.webhook_addr, self.metrics_addr);
        self.process = self.settings.sandbox.spawn(&self.name, command)?;
        Ok(())
    }

    /// [`Self::respawn`], then [`Self::wait_ready`].
    pub async fn restart(&mut self) -> Result<()> {
        self.respawn()?;
        self.wait_ready().await
    }

    /// [`Self::restart`] after a crash. The Lease is deleted, which spares the wait for it to expire.
    pub async fn fail_over(&mut self) -> Result<()> {
        self.process.kill();
        let lease = ["delete", "lease/levee", "--ignore-not-found", "-n", &self.settings.namespace];
        self.settings.sandbox.kubectl_ok(lease).await?;
        self.restart().await
    }

    /// Kills levee while `step` holds one of its calls. Its successor meets none of these faults.
    pub async fn die_at(&mut self, step: Rule, others: impl IntoIterator<Item = Rule>) -> Result<()> {
        step.wait_hit().await?;
        self.process.kill();
        drop((step, others));
        self.fail_over().await
    }

    async fn get(&self, path: &str) -> Result<String> {
        let response = http::get(self.metrics_addr, path).await?;
        ensure!(response.status == StatusCode::OK, "{path} answers {}: {}", response.status, response.body);
        Ok(response.body)
    }
}

impl Deref for Levee {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Levee {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The log of {} ends:\n{}", self.name, self.process.log_tail(60));
        }
    }
}
