//! Choosing what a sandbox runs, and starting it.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::{Api, Client};

use crate::{
    Kubelet, Sandbox,
    access::User,
    control_plane::{ControlPlane, starting},
    tools,
};

/// The zones of the first nodes, in turn.
pub const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];

/// What the controller manager runs by default. Without the node lifecycle, nodes need no heartbeat.
pub const DEFAULT_CONTROLLERS: &[&str] = &[
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "namespace",
    "podgc",
    "replicaset",
    "replicationcontroller",
    "serviceaccount",
    "statefulset",
];

/// See [`Sandbox::builder`]. Later calls override earlier ones.
#[must_use]
pub struct SandboxBuilder {
    nodes: usize,
    controllers: Vec<String>,
    scheduler: bool,
    kubelet: bool,
    apiserver_args: Vec<String>,
    http1_webhooks: bool,
    pub(crate) real_node: bool,
    progress: Box<dyn Fn(&str) + Send + Sync>,
}

impl SandboxBuilder {
    pub(crate) fn new() -> Self {
        let builder = Self {
            nodes: ZONES.len(),
            controllers: Vec::new(),
            scheduler: true,
            kubelet: true,
            apiserver_args: Vec::new(),
            http1_webhooks: false,
            real_node: false,
            progress: Box::new(|_| {}),
        };
        builder.controllers(DEFAULT_CONTROLLERS)
    }

    /// Runs only etcd and the API server. Pods can be created, and nothing acts on them.
    pub fn api_only(self) -> Self {
        self.nodes(0).controllers(&[]).scheduler(false).kubelet(false)
    }

    /// Creates `node-0`, `node-1` and so on, spread over [`ZONES`]. The default is three.
    pub fn nodes(mut self, count: usize) -> Self {
        self.nodes = count;
        self
    }

    /// Replaces [`DEFAULT_CONTROLLERS`]. With none, no controller manager runs.
    pub fn controllers(mut self, names: &[&str]) -> Self {
        self.controllers = names.iter().map(ToString::to_string).collect();
        self
    }

    /// Whether the scheduler runs.
    pub fn scheduler(mut self, enabled: bool) -> Self {
        self.scheduler = enabled;
        self
    }

    /// Whether the simulated kubelet runs.
    pub fn kubelet(mut self, enabled: bool) -> Self {
        self.kubelet = enabled;
        self
    }

    /// Adds an argument to the API server's, after the sandbox's own.
    pub fn apiserver_arg(mut self, arg: impl Into<String>) -> Self {
        self.apiserver_args.push(arg.into());
        self
    }

    /// Makes the API server call loopback URLs as it calls a Service: over HTTP/1.1, with a connection for
    /// each concurrent review. Otherwise one HTTP/2 connection takes them all to one replica.
    pub fn http1_webhooks(mut self) -> Self {
        self.http1_webhooks = true;
        self
    }

    /// Calls `report` with a short line before each step of the start.
    pub fn progress(mut self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.progress = Box::new(report);
        self
    }

    /// Installs the binaries if need be, starts them and waits until the cluster can be used.
    pub async fn start(self) -> Result<Sandbox> {
        let tools = tokio::task::spawn_blocking(tools::control_plane).await??;
        let mut plane = ControlPlane::prepare(tools, self.apiserver_args)?;
        (plane.http1_webhooks, plane.real_node) = (self.http1_webhooks, self.real_node);
        (plane.controllers, plane.scheduler) = (self.controllers, self.scheduler);

        (self.progress)("starting etcd");
        let etcd = plane.start_etcd().await?;
        (self.progress)("starting kube-apiserver");
        let apiserver = plane.start_apiserver().await?;
        let client = Client::try_from(plane.access.config(User::Admin))?;
        // The API server creates its namespaces in the background, this one last.
        let namespaces = Api::<Namespace>::all(client.clone());
        let seeded = || async { Ok(namespaces.get_opt("default").await?.is_some()) };
        apiserver.wait_until(starting("kube-apiserver"), seeded).await?;

        let mut clients = Vec::new();
        if plane.scheduler {
            (self.progress)("starting kube-scheduler");
            clients.push(plane.spawn_scheduler()?);
        }
        if !plane.controllers.is_empty() {
            (self.progress)("starting kube-controller-manager");
            let manager = plane.spawn_controller_manager()?;
            if plane.controllers.iter().any(|name| name == "serviceaccount") {
                // No controller acts before all have started, so one's work stands for the rest.
                let accounts = Api::<ServiceAccount>::namespaced(client, "default");
                let acts = || async { Ok(accounts.get_opt("default").await?.is_some()) };
                manager.wait_until(starting("kube-controller-manager"), acts).await?;
            }
            clients.push(manager);
        }
        clients.iter().chain([&etcd]).try_for_each(|child| child.ensure_running())?;

        let kubelet = Kubelet::new();
        if self.kubelet {
            (self.progress)("starting the simulated nodes");
            kubelet.start(&plane).await?;
        }
        let sandbox = Sandbox::new(plane, etcd, apiserver, clients, kubelet)?;
        for (index, zone) in ZONES.iter().cycle().take(self.nodes).enumerate() {
            sandbox.add_node(&format!("node-{index}"), zone).await?;
        }
        Ok(sandbox)
    }
}
