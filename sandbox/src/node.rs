//! A cluster whose one node is real: kubelet, kube-proxy and containerd in an emulated guest.
//!
//! They change kernel settings and cgroups, so they run nowhere else. The guest's network has two
//! addresses beyond its own: the API server, and a Unix socket in the sandbox's private folder. It keeps a
//! few idle connections to that socket, and whoever wants to reach into the guest takes one. So nothing
//! on this machine listens for the guest's sake, and no address of a pod or a Service is dialled outside it.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, copy_bidirectional},
    net::{UnixListener, UnixStream},
    time::timeout,
};

use crate::{
    DEFAULT_CONTROLLERS, Process, Sandbox, access::User, host::Host, sandbox::output_of, tools::Installer,
    wait::Patience,
};

/// Where the guest reaches the API server, and the ClusterIP by which its pods do.
pub(crate) const API_IP: &str = "10.0.2.100";
pub(crate) const API_SERVICE_IP: &str = "10.96.0.1";
const GUEST_FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/guest");
const EGRESS_SOCKET: &str = "egress.sock";
const GUEST_SOCKET: &str = "guest.sock";

/// The API server calls Services and the kubelet through an egress proxy, as a managed one does.
pub(crate) fn apiserver_args(host: &Host) -> Result<[&'static str; 4]> {
    let connection =
        json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": EGRESS_SOCKET}}});
    let config = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    });
    host.write("egress.json", &config.to_string())?;
    Ok([
        "--egress-selector-config-file=egress.json",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--authorization-mode=Node",
        "--enable-admission-plugins=NodeRestriction",
    ])
}

pub struct RealNode {
    emulator: Process,
    guest: Arc<UnixListener>,
    sandbox: Sandbox,
}

impl RealNode {
    /// The node's name, which is that of the sandbox's kubelet user.
    pub const NAME: &str = "sandbox";

    /// Waits until the node is Ready. It has the images `localhost/app:1` to `:3`, and those of the OCI
    /// archive `image` under the name `repository`. It can pull no other.
    pub async fn start(image: &Path, repository: &str, progress: fn(&str)) -> Result<Self> {
        let controllers = [DEFAULT_CONTROLLERS, &["endpointslice", "root-ca-cert-publisher"]].concat();
        let mut builder = Sandbox::builder().nodes(0).kubelet(false).controllers(&controllers);
        builder.real_node = true;
        let sandbox = builder.progress(progress).start().await?;
        sandbox.apply(include_str!("../guest/cluster.yaml")).await?;

        progress("making the guest's disk");
        let packages = Installer::from_env()?.cache.join("guest");
        make_disk(&sandbox, &packages, image, repository).await?;

        progress("starting the guest");
        let guest = Arc::new(UnixListener::bind(sandbox.dir().join(GUEST_SOCKET))?);
        tokio::spawn(carry_egress(UnixListener::bind(sandbox.dir().join(EGRESS_SOCKET))?, guest.clone()));
        let mut boot = Command::new(Path::new(GUEST_FILES).join("boot"));
        boot.arg(packages).arg(sandbox.api_addr().to_string()).current_dir(sandbox.dir());
        let node = Self { emulator: sandbox.spawn("guest", boot)?, guest, sandbox };

        let nodes = Api::<Node>::all(node.sandbox.client());
        let is_ready = || async {
            let conditions = nodes.get(Self::NAME).await?.status.and_then(|status| status.conditions);
            Ok(conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"))
        };
        node.emulator.wait_until(Patience::within(Duration::from_secs(400), "the node"), is_ready).await?;
        Ok(node)
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// Starts a shell command in the guest. Its input ends when its output is dropped.
    pub async fn follow(&self, command: &str) -> Result<Lines<BufReader<UnixStream>>> {
        ensure!(!command.contains('\n'), "a command is one line");
        let idle = timeout(Duration::from_secs(60), self.guest.accept()).await;
        let (mut connection, _) = idle.context("the guest does not answer")??;
        connection.write_all(format!("RUN {command}\n\n").as_bytes()).await?;
        Ok(BufReader::new(connection).lines())
    }

    /// Runs a shell command in the guest, and returns all that it printed.
    pub async fn run(&self, command: &str) -> Result<String> {
        let (mut lines, mut output) = (self.follow(command).await?, Vec::new());
        while let Some(line) = lines.next_line().await? {
            output.push(line);
        }
        Ok(output.join("\n"))
    }
}

async fn make_disk(sandbox: &Sandbox, packages: &Path, image: &Path, repository: &str) -> Result<()> {
    let server = format!("https://{API_IP}");
    let proxy_token = sandbox.service_account_token("kube-system", "kube-proxy").await?;
    let programs: PathBuf = sandbox.tools().apiserver.with_file_name("");
    let mut command = Command::new(Path::new(GUEST_FILES).join("make-disk"));
    command
        .current_dir(sandbox.dir())
        .env("PACKAGES", packages)
        .env("KUBERNETES", programs)
        .env("IMAGE", std::path::absolute(image)?)
        .env("REPOSITORY", repository)
        .env("KUBELET_CONFIG", sandbox.kubeconfig_for(sandbox.token(User::Kubelet), Some(&server))?)
        .env("PROXY_CONFIG", sandbox.kubeconfig_for(&proxy_token, Some(&server))?);
    sandbox.host().adopt(&mut command);
    output_of(command.into()).await.map(drop)
}

/// The guest itself answers the API server's CONNECT.
async fn carry_egress(egress: UnixListener, guest: Arc<UnixListener>) -> std::io::Result<()> {
    loop {
        let (mut caller, _) = egress.accept().await?;
        let (mut idle, _) = guest.accept().await?;
        tokio::spawn(async move { copy_bidirectional(&mut caller, &mut idle).await });
    }
}
