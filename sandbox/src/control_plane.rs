//! The command lines of the four real components, tuned for a cheap start.

use std::{net::SocketAddr, path::Path, process::Command, time::Duration};

use anyhow::Result;
use kube::Client;
use rcgen::KeyPair;
use tokio::net::TcpStream;

use crate::{
    Process,
    access::{Access, User},
    host::Host,
    node,
    tools::Tools,
    wait::Patience,
};

/// Many sandboxes may be starting at once on a small machine.
const START_LIMIT: Duration = Duration::from_secs(300);
/// Tests and the demo have small clusters, which can afford to collect garbage seldom. Benchmarks, which are
/// release builds, have large ones.
const HAS_SMALL_CLUSTERS: bool = cfg!(debug_assertions);
/// The name of etcd's data folder, within the sandbox's.
pub(crate) const ETCD_DATA: &str = "etcd";

pub(crate) struct ControlPlane {
    pub access: Access,
    pub tools: Tools,
    pub host: Host,
    etcd_addr: SocketAddr,
    etcd_peer_addr: SocketAddr,
    apiserver_args: Vec<String>,
    pub http1_webhooks: bool,
    pub real_node: bool,
    /// What the controller manager runs. With none, it is not started.
    pub controllers: Vec<String>,
    pub scheduler: bool,
}

impl ControlPlane {
    /// Writes keys and tokens, and starts nothing.
    pub fn prepare(tools: Tools, apiserver_args: Vec<String>) -> Result<Self> {
        let host = Host::new()?;
        let access = Access::new(host.free_addr()?)?;
        let own = host.ip().to_string();
        let serving =
            access.authority.issue(&["localhost", "127.0.0.1", &own, node::API_IP, node::API_SERVICE_IP])?;
        let signing = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        host.write("ca.crt", &access.authority.pem())?;
        host.write("apiserver.crt", &serving.cert_pem)?;
        host.write("apiserver.key", &serving.key_pem)?;
        host.write("service-accounts.key", &signing.serialize_pem())?;
        host.write("service-accounts.pub", &signing.public_key_pem())?;
        host.write("tokens.csv", &access.token_file())?;
        Ok(Self {
            etcd_addr: host.free_addr()?,
            etcd_peer_addr: host.free_addr()?,
            access,
            tools,
            host,
            apiserver_args,
            http1_webhooks: false,
            real_node: false,
            controllers: Vec::new(),
            scheduler: false,
        })
    }

    pub async fn start_etcd(&self) -> Result<Process> {
        let client = format!("http://{}", self.etcd_addr);
        let peer = format!("http://{}", self.etcd_peer_addr);
        let mut command = self.command(&self.tools.etcd);
        command.args([
            &format!("--data-dir={ETCD_DATA}"),
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8589934592",
            &format!("--listen-client-urls={client}"),
            &format!("--advertise-client-urls={client}"),
            &format!("--listen-peer-urls={peer}"),
            &format!("--initial-advertise-peer-urls={peer}"),
            &format!("--initial-cluster=default={peer}"),
        ]);
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        let etcd = self.host.spawn("etcd", command)?;
        // A refused connection would cost the API server a second of backoff.
        let listens = || async { Ok(TcpStream::connect(self.etcd_addr).await.is_ok()) };
        etcd.wait_until(starting("etcd"), listens).await?;
        Ok(etcd)
    }

    pub async fn start_apiserver(&self) -> Result<Process> {
        Ok(self.start_apiserver_on(self.access.addr, "kube-apiserver", &[]).await?.0)
    }

    /// Returns an administrator's client of it too.
    pub async fn start_apiserver_on(
        &self,
        addr: SocketAddr,
        name: &str,
        args: &[&str],
    ) -> Result<(Process, Client)> {
        let mut command = self.command(&self.tools.apiserver);
        // A large share of its start-up is garbage collection.
        command.env("GOGC", if HAS_SMALL_CLUSTERS { "400" } else { "200" });
        command.envs(self.http1_webhooks.then_some(("DISABLE_HTTP2", "true")));
        command.args([
            &format!("--etcd-servers=http://{}", self.etcd_addr),
            &format!("--bind-address={}", addr.ip()),
            &format!("--secure-port={}", addr.port()),
            &format!("--service-cluster-ip-range={}", self.host.service_range()),
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=apiserver.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-accounts.pub",
            "--service-account-signing-key-file=service-accounts.key",
            "--allow-privileged",
            // It taints nodes until a controller runs.
            "--disable-admission-plugins=TaintNodesByCondition",
            // So that a 429 is always a verdict and never load shedding.
            "--enable-priority-and-fairness=false",
            "--max-requests-inflight=0",
            "--max-mutating-requests-inflight=0",
        ]);
        match self.real_node {
            true => command.args(node::apiserver_args(&self.host)?),
            // It makes pods wait for a controller, and only real ones need a token.
            false => command.arg("--disable-admission-plugins=ServiceAccount"),
        };
        command.args(&self.apiserver_args).args(args);
        let apiserver = self.host.spawn(name, command)?;
        let mut config = self.access.config(User::Admin);
        config.cluster_url = format!("https://{addr}").parse()?;
        let client = Client::try_from(config)?;
        let ready = || async {
            client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
            Ok(true)
        };
        apiserver.wait_until(starting(name), ready).await?;
        Ok((apiserver, client))
    }

    pub fn spawn_controller_manager(&self) -> Result<Process> {
        let mut command = self.client_command(&self.tools.controller_manager, User::ControllerManager)?;
        // Each controller acts under its own service account, as in a real cluster.
        command.args([
            "--use-service-account-credentials",
            "--root-ca-file=ca.crt",
            &format!("--controllers={}", self.controllers.join(",")),
        ]);
        self.host.spawn("kube-controller-manager", command)
    }

    pub fn spawn_scheduler(&self) -> Result<Process> {
        self.host.spawn("kube-scheduler", self.client_command(&self.tools.scheduler, User::Scheduler)?)
    }

    fn client_command(&self, program: &Path, user: User) -> Result<Command> {
        let mut command = self.command(program);
        command.arg("--kubeconfig").arg(self.access.kubeconfig(&self.host, self.access.token(user), None)?);
        // Without a port of its own, a component generates no RSA key.
        command.args([
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=5000",
            "--kube-api-burst=5000",
        ]);
        Ok(command)
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.host.dir()).current_dir(self.host.dir());
        if HAS_SMALL_CLUSTERS {
            command.env("GOGC", "400");
        }
        command
    }
}

pub(crate) fn starting(component: &str) -> Patience {
    Patience::within(START_LIMIT, &format!("{component} to start"))
}
