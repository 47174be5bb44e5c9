//! A running sandbox.

use std::{
    ffi::OsStr,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::{Namespace, ServiceAccount},
};
use kube::{Api, Client, Config, api::PostParams};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Kubelet, Process, SandboxBuilder, Signal, Snapshot,
    access::User,
    apply,
    control_plane::{ControlPlane, ETCD_DATA},
    fixtures,
    host::{Host, isolate},
    tools::Tools,
};

/// A cluster on loopback. Clones share it, and the last one to be dropped stops it and removes its files.
#[derive(Clone)]
pub struct Sandbox(Arc<Inner>);

struct Inner {
    apiserver: Mutex<Option<Process>>,
    etcd: Mutex<Process>,
    /// The controller manager and the scheduler.
    clients: Mutex<Vec<Process>>,
    kubelet: Kubelet,
    kubeconfig: PathBuf,
    plane: ControlPlane,
}

impl Sandbox {
    /// By default: the whole control plane and three nodes.
    pub fn builder() -> SandboxBuilder {
        SandboxBuilder::new()
    }

    pub(crate) fn new(
        plane: ControlPlane,
        etcd: Process,
        apiserver: Process,
        clients: Vec<Process>,
        kubelet: Kubelet,
    ) -> Result<Self> {
        let kubeconfig = plane.access.kubeconfig(&plane.host, plane.access.token(User::Admin), None)?;
        let apiserver = Mutex::new(Some(apiserver));
        let (etcd, clients) = (Mutex::new(etcd), Mutex::new(clients));
        Ok(Self(Arc::new(Inner { apiserver, etcd, clients, kubelet, kubeconfig, plane })))
    }

    pub(crate) fn token(&self, user: User) -> &str {
        self.0.plane.access.token(user)
    }

    pub(crate) fn host(&self) -> &Host {
        &self.0.plane.host
    }

    /// A new administrator's client, tied to the current runtime. It retries nothing.
    pub fn client(&self) -> Client {
        connect(self.config())
    }

    /// A client that impersonates `user`.
    pub fn client_as(&self, user: &str, groups: &[&str]) -> Client {
        let mut config = self.config();
        config.auth_info.impersonate = Some(user.to_owned());
        config.auth_info.impersonate_groups = Some(groups.iter().map(ToString::to_string).collect());
        connect(config)
    }

    /// The configuration of [`Self::client`].
    pub fn config(&self) -> Config {
        self.0.plane.access.config(User::Admin)
    }

    /// The administrator's bearer token.
    pub fn admin_token(&self) -> &str {
        self.0.plane.access.token(User::Admin)
    }

    /// The authority behind the API server's certificate.
    pub fn ca_pem(&self) -> String {
        self.0.plane.access.authority.pem()
    }

    /// The administrator's kubeconfig. Like all of a sandbox's, it refers to no other file.
    pub fn kubeconfig(&self) -> &Path {
        &self.0.kubeconfig
    }

    /// Writes a kubeconfig for a bearer token, with another server's URL if one is given.
    pub fn kubeconfig_for(&self, token: &str, server: Option<&str>) -> Result<PathBuf> {
        self.0.plane.access.kubeconfig(self.host(), token, server)
    }

    /// Writes an administrator's kubeconfig for a TCP relay on 127.0.0.1 or on [`Self::ip`].
    pub fn kubeconfig_via(&self, addr: SocketAddr) -> Result<PathBuf> {
        self.kubeconfig_for(self.admin_token(), Some(&format!("https://{addr}")))
    }

    /// A token, good for a day, of a service account that is created if it is missing.
    pub async fn service_account_token(&self, namespace: &str, name: &str) -> Result<String> {
        let accounts = Api::namespaced(self.client(), namespace);
        let account = ServiceAccount { metadata: fixtures::named(name), ..Default::default() };
        create_if_missing(&accounts, &account).await?;
        let spec = TokenRequestSpec { expiration_seconds: Some(24 * 60 * 60), ..Default::default() };
        let request = TokenRequest { spec: Some(spec), ..Default::default() };
        let reply: TokenRequest =
            accounts.create_subresource("token", name, &PostParams::default(), &request).await?;
        reply.status.and_then(|status| status.token).context("the API server issued no token")
    }

    /// Writes a kubeconfig for [`Self::service_account_token`].
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<PathBuf> {
        self.kubeconfig_for(&self.service_account_token(namespace, name).await?, None)
    }

    pub fn api_addr(&self) -> SocketAddr {
        self.0.plane.access.addr
    }

    /// The loopback address that the sandbox listens on. On Linux no other sandbox has it.
    pub fn ip(&self) -> Ipv4Addr {
        self.host().ip()
    }

    /// The range of ClusterIPs, in CIDR form. They are loopback addresses, on Linux of this sandbox alone.
    pub fn service_range(&self) -> String {
        self.host().service_range()
    }

    /// A port on [`Self::ip`] that nothing listens on.
    pub fn free_addr(&self) -> Result<SocketAddr> {
        self.host().free_addr()
    }

    /// A private folder that goes with the sandbox.
    pub fn dir(&self) -> &Path {
        self.host().dir()
    }

    /// The binaries that the sandbox runs.
    pub fn tools(&self) -> &Tools {
        &self.0.plane.tools
    }

    pub fn kubelet(&self) -> &Kubelet {
        &self.0.kubelet
    }

    /// The log of `etcd`, `kube-apiserver`, `kube-controller-manager`, `kube-scheduler`, `kubelet` or of a
    /// name given to [`Self::spawn`].
    pub fn log(&self, component: &str) -> String {
        self.host().log(component)
    }

    /// Starts a child that cannot outlive the sandbox. Children of the same name share a log.
    pub fn spawn(&self, name: &str, command: Command) -> Result<Process> {
        self.host().spawn(name, command)
    }

    /// A command, such as `helm`, that knows this cluster and no other, and cannot outlive it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> tokio::process::Command {
        let mut command = Command::new(program);
        isolate(&mut command);
        for variable in ["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
            command.env(variable, self.dir());
        }
        command.env("KUBECONFIG", self.kubeconfig()).stdin(Stdio::null());
        self.host().adopt(&mut command);
        let mut command = tokio::process::Command::from(command);
        command.kill_on_drop(true);
        command
    }

    /// `kubectl` as a [`Self::command`].
    pub fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> tokio::process::Command {
        let mut command = self.command(&self.tools().kubectl);
        command.args(args);
        command
    }

    /// Runs `kubectl` and returns its standard output, or fails with its standard error.
    pub async fn kubectl_ok(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        output_of(self.kubectl(args)).await
    }

    /// Applies YAML documents or a JSON object on the server side, in order. Objects that name no namespace
    /// go to `default`. On return, CRDs among them are established and in discovery.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        self.apply_in("default", manifests).await
    }

    /// [`Self::apply`] with another namespace for the objects that name none.
    pub async fn apply_in(&self, namespace: &str, manifests: &str) -> Result<()> {
        apply::apply(self.client(), namespace, manifests).await
    }

    /// Creates a namespace unless it exists. It takes pods at once.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let namespace = Namespace { metadata: fixtures::named(name), ..Default::default() };
        let namespaces = Api::all(self.client());
        create_if_missing(&namespaces, &namespace).await.with_context(|| format!("creating namespace {name}"))
    }

    /// Adds a Ready node with room for any number of pods.
    pub async fn add_node(&self, name: &str, zone: &str) -> Result<()> {
        let node = fixtures::node(name, zone);
        let nodes = Api::all(self.client());
        nodes.create(&PostParams::default(), &node).await.with_context(|| format!("creating node {name}"))?;
        Ok(())
    }

    /// Kills the API server. The cluster's state stays in etcd.
    pub fn stop_apiserver(&self) {
        self.0.apiserver.lock().take();
    }

    /// Starts a stopped API server on its old address and waits until it is ready.
    pub async fn start_apiserver(&self) -> Result<()> {
        ensure!(
            !self.0.apiserver.lock().as_ref().is_some_and(Process::is_running),
            "the API server is running"
        );
        let apiserver = self.0.plane.start_apiserver().await?;
        *self.0.apiserver.lock() = Some(apiserver);
        Ok(())
    }

    /// Starts a further API server on the same etcd, which [`Self::stop_apiserver`] leaves running. Returns
    /// it with an administrator's client.
    pub async fn add_apiserver(&self, args: &[&str]) -> Result<(Process, Client)> {
        self.0.plane.start_apiserver_on(self.free_addr()?, &self.host().unique("kube-apiserver"), args).await
    }

    pub async fn restart_apiserver(&self) -> Result<()> {
        self.stop_apiserver();
        self.start_apiserver().await
    }

    /// Copies the cluster's state. etcd is frozen for the moment that this takes, and no watch breaks.
    pub async fn snapshot_etcd(&self) -> Result<Snapshot> {
        let sandbox = self.clone();
        let copy = move || {
            let etcd = sandbox.0.etcd.lock();
            etcd.signal(Signal::Stop)?;
            let snapshot = Snapshot::of(&sandbox.dir().join(ETCD_DATA), sandbox.dir());
            etcd.signal(Signal::Cont)?;
            snapshot
        };
        tokio::task::spawn_blocking(copy).await?.context("copying etcd's data")
    }

    /// Takes the cluster back to a snapshot, revision included, and waits until the API server is ready
    /// on its old address. The controller manager, the scheduler and the simulated kubelet start afresh,
    /// because their caches are from the future. Stop any server from [`Self::add_apiserver`] first.
    pub async fn restore_etcd(&self, snapshot: &Snapshot) -> Result<()> {
        let Inner { etcd, clients, kubelet, plane, .. } = &*self.0;
        clients.lock().clear();
        self.stop_apiserver();
        kubelet.restart(plane);
        etcd.lock().kill();
        snapshot.replace(&self.dir().join(ETCD_DATA)).context("restoring etcd's data")?;
        let restored = plane.start_etcd().await?;
        *etcd.lock() = restored;
        self.start_apiserver().await?;
        if plane.scheduler {
            clients.lock().push(plane.spawn_scheduler()?);
        }
        if !plane.controllers.is_empty() {
            clients.lock().push(plane.spawn_controller_manager()?);
        }
        Ok(())
    }
}

#[expect(clippy::expect_used, reason = "the sandbox made the configuration, and used it while starting")]
fn connect(config: Config) -> Client {
    Client::try_from(config).expect("the sandbox's own configuration is valid")
}

async fn create_if_missing<K>(api: &Api<K>, object: &K) -> Result<()>
where
    K: Clone + DeserializeOwned + Serialize + std::fmt::Debug,
{
    match api.create(&PostParams::default(), object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

pub(crate) async fn output_of(mut command: tokio::process::Command) -> Result<String> {
    let args: Vec<_> = command.as_std().get_args().map(OsStr::to_string_lossy).collect();
    let line = format!("{} {}", command.as_std().get_program().display(), args.join(" "));
    let output = command.output().await.with_context(|| format!("running `{line}`"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{line}` failed ({}): {}", output.status, stderr.trim_end());
    Ok(String::from_utf8(output.stdout)?)
}
