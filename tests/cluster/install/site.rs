//! A cluster that levee is installed in. Its nodes run no containers, so local processes play the
//! Deployment's: with its arguments and its account's token, behind its Service's ClusterIP.

use std::net::SocketAddr;

use anyhow::ensure;
use k8s_openapi::{
    api::{
        admissionregistration::v1::ValidatingWebhookConfiguration,
        apps::v1::Deployment,
        core::v1::{Container, Service},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::Api;
use levee_sandbox::{Balancer, Levee, Sandbox, SandboxBuilder, http, until};
use tokio::sync::OnceCell;

use super::tunnel::Tunnel;
use crate::{
    budgets::world::{Space, max_unavailable, refused},
    support::LEVEE,
};

pub const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests");
/// The user that levee is when the manifests are applied as they are.
pub const ACCOUNT: &str = "system:serviceaccount:levee-system:levee";
pub const BUDGETS_CRD: &str = "crd/podunavailablebudgets.policy.kruise.io";

pub struct Site {
    pub sandbox: Sandbox,
    pub name: &'static str,
    pub namespace: &'static str,
    service: Option<(SocketAddr, Balancer)>,
    tunnel: Option<Tunnel>,
}

impl Site {
    pub async fn start(builder: SandboxBuilder) -> Self {
        Self::start_with(builder, Tunnel::is_needed().then(Tunnel::start)).await
    }

    pub async fn start_with(mut builder: SandboxBuilder, tunnel: Option<Tunnel>) -> Self {
        if let Some(tunnel) = &tunnel {
            builder = builder.apiserver_arg(tunnel.apiserver_arg());
        }
        Self::on(builder.start().await.unwrap(), tunnel)
    }

    /// An API server with the manifests applied and with Priority and Fairness on. The only controller is the
    /// one that checks the types in admission policies.
    pub async fn shared() -> Self {
        static SHARED: OnceCell<Sandbox> = OnceCell::const_new();
        let start = async || {
            let builder = Sandbox::builder().api_only().apiserver_arg("--enable-priority-and-fairness=true");
            let builder = builder.apiserver_arg("--max-requests-inflight=600");
            let builder = builder.controllers(&["validatingadmissionpolicy-status-controller"]);
            let site = Self::start_with(builder, None).await;
            site.kubectl("apply -k", &[MANIFESTS]).await;
            site.sandbox
        };
        Self::on(SHARED.get_or_init(start).await.clone(), None)
    }

    fn on(sandbox: Sandbox, tunnel: Option<Tunnel>) -> Self {
        Self { sandbox, name: "levee", namespace: "levee-system", service: None, tunnel }
    }

    /// Runs `kubectl` with the words of `line`, then `more`. A warning is a failure.
    pub async fn kubectl(&self, line: &str, more: &[&str]) -> String {
        let args = line.split(' ').chain(more.iter().copied()).chain(["--warnings-as-errors"]);
        self.sandbox.kubectl_ok(args).await.unwrap()
    }

    /// Starts a replica and adds it to the Service once its probes pass. What the pod mounts is looked for
    /// under the sandbox's folder.
    pub async fn replica(&mut self) -> Levee {
        self.replica_via(None).await
    }

    /// A replica that reaches the API server at another URL, such as a proxy's.
    pub async fn replica_via(&mut self, server: Option<&str>) -> Levee {
        let (client, namespace) = (self.sandbox.client(), self.namespace);
        let deployment: Deployment = Api::namespaced(client.clone(), namespace).get(self.name).await.unwrap();
        let service: Service = Api::namespaced(client, namespace).get(self.name).await.unwrap();
        let (template, service) = (deployment.spec.template, service.spec.unwrap());
        assert_eq!(service.selector, template.metadata.unwrap().labels);
        let (pod, port) = (template.spec.unwrap(), &service.ports.unwrap()[0]);
        let container = &pod.containers[0];
        // The ports that levee listens on in a pod. Here each replica has others.
        assert_eq!(number(container, port.target_port.as_ref().unwrap()), 9443);

        let (command, flags) = container.args.as_ref().unwrap().split_first().unwrap();
        assert_eq!(command, "run");
        let mounted = |flag: &String| {
            container.volume_mounts.iter().flatten().fold(flag.clone(), |flag, mount| {
                flag.replace(&mount.mount_path, self.sandbox.dir().join(&mount.name).to_str().unwrap())
            })
        };
        let account = pod.service_account_name.as_ref().unwrap();
        let token = self.sandbox.service_account_token(namespace, account).await.unwrap();
        let kubeconfig = self.sandbox.kubeconfig_for(&token, server).unwrap();
        let levee = Levee::builder(&self.sandbox, LEVEE).namespace(namespace).kubeconfig(kubeconfig);
        let levee = levee.without_webhook_url().args(flags.iter().map(mounted)).start().await.unwrap();

        for probe in [&container.startup_probe, &container.liveness_probe, &container.readiness_probe] {
            let get = probe.as_ref().unwrap().http_get.as_ref().unwrap();
            assert_eq!(number(container, &get.port), 8080);
            let answer = http::get(levee.metrics_addr(), get.path.as_ref().unwrap()).await.unwrap();
            assert_eq!(answer.status, 200);
        }
        let address = format!("{}:{}", service.cluster_ip.unwrap(), port.port).parse().unwrap();
        self.balancer(address).add(levee.webhook_addr());
        levee
    }

    fn balancer(&mut self, address: SocketAddr) -> &Balancer {
        self.service.take_if(|(known, _)| *known != address);
        let start = || match &self.tunnel {
            None => Balancer::start_on(&self.sandbox, address),
            Some(tunnel) => Balancer::start(&self.sandbox).inspect(|to| tunnel.route(address, to.addr())),
        };
        &self.service.get_or_insert_with(|| (address, start().unwrap())).1
    }

    pub async fn configuration(&self) -> ValidatingWebhookConfiguration {
        Api::all(self.sandbox.client()).get(self.name).await.unwrap()
    }

    /// A namespace in which the budget `web` has been spent through levee, and the two pods that it holds.
    pub async fn guarded(&self, name: &str) -> (Space, Vec<String>) {
        let space = Space::new(&self.sandbox, name).await;
        let mut pods = space.deployment("web", 3).await;
        let served = async || Ok(space.budgets().list(&Default::default()).await.map(|_| true)?);
        until("the CRD to be served", served).await.unwrap();
        space.budget("web", max_unavailable("web", 1)).await;
        space.counts("web", [3, 2, 3, 1]).await;
        space.hold_replacements();
        space.evict_patiently(&pods.remove(0)).await;
        held_by("guarded-pods.levee.dev", &space, &pods[0]).await;
        refused(space.delete(&pods[0]).await, 403, "web");
        (space, pods)
    }

    /// The names of what the cluster has of an installation, apart from CRDs.
    pub async fn remains(&self) -> String {
        let kinds = "validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles,\
                     clusterrolebindings,roles,rolebindings,serviceaccounts,services,deployments,pdb,priorityclasses,\
                     flowschemas,prioritylevelconfigurations,validatingadmissionpolicies,\
                     validatingadmissionpolicybindings";
        let names = self
            .kubectl("get --all-namespaces --output=name -l app.kubernetes.io/name=levee", &[kinds])
            .await;
        // kubectl 1.30 prints such a line for some empty lists.
        names.split_inclusive('\n').filter(|line| !line.contains("/<unknown>")).collect()
    }
}

fn number(container: &Container, port: &IntOrString) -> i32 {
    let is_named = |name: &Option<String>| name.clone().map(IntOrString::String).as_ref() == Some(port);
    container.ports.iter().flatten().find(|known| is_named(&known.name)).unwrap().container_port
}

/// Waits until evicting `pod` is refused with `words`.
pub async fn held_by(words: &str, space: &Space, pod: &str) {
    let check = async || {
        let outcome = space.could_evict(pod).await;
        ensure!(outcome.as_ref().is_err_and(|status| status.message.contains(words)), "{outcome:?}");
        Ok(true)
    };
    until(&format!("a refusal with {words:?}"), check).await.unwrap();
}
