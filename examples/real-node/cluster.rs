//! What all trials do with the cluster. An emulated CPU is slow, so they assert on order and never on time.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use levee_sandbox::{RealNode, Sandbox, eventually_within, fixtures::is_ready, until_within};

pub const PATIENCE: Duration = Duration::from_secs(240);

pub struct Cluster {
    pub node: RealNode,
    pub pods: Api<Pod>,
}

impl Cluster {
    pub fn new(node: RealNode) -> Self {
        Self { pods: Api::default_namespaced(node.sandbox().client()), node }
    }

    pub fn sandbox(&self) -> &Sandbox {
        self.node.sandbox()
    }

    pub async fn kubectl(&self, line: &str) -> Result<String> {
        self.sandbox().kubectl_ok(line.split(' ')).await
    }

    /// Waits until all of levee's pods are new and Ready, and the old ones have gone.
    pub async fn await_levee(&self) -> Result<()> {
        self.kubectl("-n levee-system rollout status deployment/levee --timeout=240s").await?;
        let pods = Api::<Pod>::namespaced(self.sandbox().client(), "levee-system");
        let all_ready = async || Ok(pods.list(&ListParams::default()).await?.iter().all(is_ready));
        until_within(PATIENCE, "levee's old pods to go", all_ready).await
    }

    /// Waits until `app` has so many pods, all Ready on their present spec, and its budget says the same.
    pub async fn settled(&self, app: &str, count: usize) -> Result<Vec<Pod>> {
        eventually_within(PATIENCE, &format!("{count} pods of {app}"), async || {
            let pods = self.pods.list(&ListParams::default().labels(&format!("app={app}"))).await?.items;
            if pods.len() != count || !pods.iter().all(|pod| is_ready(pod) && is_observed(pod)) {
                return Ok(None);
            }
            let counted =
                self.kubectl(&format!("get pub {app} -o jsonpath={{.status.currentAvailable}}")).await?;
            Ok((counted == count.to_string()).then_some(pods))
        })
        .await
    }

    /// Waits until the pod exists and `holds` for it.
    pub async fn pod(&self, name: &str, what: &str, holds: impl Fn(&Pod) -> bool) -> Result<Pod> {
        let check = async || Ok(self.pods.get_opt(name).await?.filter(&holds));
        eventually_within(PATIENCE, &format!("{name} {what}"), check).await
    }

    /// levee's reason if it refuses. Any other failure is an error.
    pub async fn evict(&self, name: &str) -> Result<Option<String>> {
        match self.pods.evict(name, &Default::default()).await {
            Ok(_) => Ok(None),
            Err(kube::Error::Api(status)) if status.code == 429 && status.message.contains("levee.dev") => {
                Ok(Some(status.message))
            }
            Err(error) => Err(error).with_context(|| format!("evicting {name}")),
        }
    }

    /// Asks as a drain does, only more often. Returns how often levee refused.
    pub async fn evict_patiently(&self, name: &str) -> Result<usize> {
        let mut pace = tokio::time::interval(Duration::from_millis(250));
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (began, mut refusals) = (pace.tick().await, 0);
        while let Some(reason) = self.evict(name).await? {
            refusals += 1;
            if pace.tick().await > began + PATIENCE {
                bail!("{name} was never admitted: {reason}");
            }
        }
        Ok(refusals)
    }

    /// What the application in the pod answers.
    pub async fn ask(&self, pod: &Pod, path: &str) -> Result<String> {
        let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref());
        let ip = ip.with_context(|| format!("{} has no address", pod.name_any()))?;
        self.node.run(&format!("guest get {ip}:8000 {path}")).await
    }

    /// Runs `work`, and returns with its result what `command` printed in the guest from before its start.
    pub async fn observing<T>(
        &self,
        command: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Vec<String>)> {
        let mut output = self.node.follow(command).await?;
        let (mut work, mut lines) = (pin!(work), Vec::new());
        loop {
            tokio::select! {
                line = output.next_line() => {
                    lines.push(line?.with_context(|| format!("`{command}` ended with {:?}", lines.last()))?);
                }
                result = &mut work, if !lines.is_empty() => return Ok((result?, lines)),
            }
        }
    }

    /// Deletes the objects, and waits until their pods have gone.
    pub async fn remove(&self, objects: &str) -> Result<()> {
        self.kubectl(&format!("delete --ignore-not-found --cascade=foreground --timeout=240s {objects}"))
            .await?;
        Ok(())
    }

    pub async fn print_evidence(&self) {
        let pods = self.kubectl("get pods,pub,events -A").await;
        let logs = self.node.run("tail -n 25 /var/log/*.log /var/log/pods/levee*/*/*.log").await;
        for output in [pods, logs] {
            eprintln!("{}", output.unwrap_or_else(|error| format!("{error:#}")));
        }
    }
}

/// Whether the kubelet has reported on the pod's present spec.
pub fn is_observed(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.observed_generation == pod.metadata.generation)
}
