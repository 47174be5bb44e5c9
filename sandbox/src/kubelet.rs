//! One simulated kubelet for all nodes.
//!
//! A bound pod turns Running and Ready, restarts a container whose image changes or whose resize asks for
//! it, and finishes terminating. It works on one snapshot of the spec at a time, so a change during a start
//! or a restart leads to a further restart. A pod with an image that contains `broken` never turns Ready,
//! and one that contains `unpullable` leaves its container waiting. The annotations below steer single pods,
//! and can be changed at any time.

mod image;
mod lifecycle;
pub mod recording;
mod runs;
mod status;

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::Write,
    mem::discriminant,
    pin::pin,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinHandle,
    time::{Instant, sleep},
};

use self::lifecycle::{Lifecycle, Step};
use crate::{access::User, apply::apply, control_plane::ControlPlane};

/// `"false"` keeps a pod Running but not Ready.
pub const READY: &str = "sandbox.levee.dev/ready";
/// `"true"` makes the kubelet leave a pod alone: it sees no change and writes nothing.
pub const HOLD: &str = "sandbox.levee.dev/hold";
/// Ends a running pod: as Succeeded with `"0"`, as Failed with any other number.
pub const EXIT_CODE: &str = "sandbox.levee.dev/exit-code";
/// How long a bound pod stays Pending. With it, the pod is also reported Running before it is Ready.
pub const START_DELAY_MS: &str = "sandbox.levee.dev/start-delay-ms";
/// How long a container that must restart stays running and ready, as through a preStop hook.
pub const RESTART_DELAY_MS: &str = "sandbox.levee.dev/restart-delay-ms";
/// How long a pod stays terminating.
pub const STOP_DELAY_MS: &str = "sandbox.levee.dev/stop-delay-ms";
/// `"infeasible"` or `"deferred"` answers a resize with the condition `PodResizePending` and does not apply it.
pub const RESIZE: &str = "sandbox.levee.dev/resize";

/// The address to report for the pod, which otherwise has none. Nothing listens on it.
pub const IP: &str = "sandbox.levee.dev/ip";

const CONCURRENT_WRITES: usize = 16;
const RETRY: Duration = Duration::from_millis(250);

const PERMISSIONS: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sandbox-kubelet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'system:node'}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: 'system:nodes'}]
";

/// Controls over many pods at once. A write that is already under way still lands.
pub struct Kubelet {
    gates: watch::Sender<Gates>,
    /// The task that watches the pods, unless the sandbox runs no kubelet.
    running: Mutex<Option<(Arc<Shared>, JoinHandle<()>)>>,
}

#[derive(Default)]
struct Gates {
    paused: bool,
    starts_held: BTreeSet<String>,
}

impl Kubelet {
    pub(crate) fn new() -> Self {
        Self { gates: watch::Sender::default(), running: Mutex::default() }
    }

    pub(crate) async fn start(&self, plane: &ControlPlane) -> Result<()> {
        apply(Client::try_from(plane.access.config(User::Admin))?, "default", PERMISSIONS).await?;
        let runtime = plane.host.runtime();
        let _entered = runtime.enter();
        let shared = Arc::new(Shared {
            client: Client::try_from(plane.access.config(User::Kubelet))?,
            gates: self.gates.subscribe(),
            writes: Semaphore::new(CONCURRENT_WRITES),
            log: File::create(plane.host.log_path("kubelet"))?,
        });
        *self.running.lock() = Some((shared.clone(), runtime.spawn(watch_pods(shared))));
        Ok(())
    }

    /// Forgets every pod and lists them again. Holds and pauses stay in force.
    pub(crate) fn restart(&self, plane: &ControlPlane) {
        if let Some((shared, task)) = &mut *self.running.lock() {
            task.abort();
            *task = plane.host.runtime().spawn(watch_pods(shared.clone()));
        }
    }

    /// Keeps new pods in a namespace Pending, so that replacements restore no budget's allowance.
    pub fn hold_starts(&self, namespace: &str) {
        self.gates.send_if_modified(|gates| gates.starts_held.insert(namespace.to_owned()));
    }

    pub fn release_starts(&self, namespace: &str) {
        self.gates.send_if_modified(|gates| gates.starts_held.remove(namespace));
    }

    /// Stops acting on any pod.
    pub fn pause(&self) {
        self.gates.send_modify(|gates| gates.paused = true);
    }

    pub fn resume(&self) {
        self.gates.send_modify(|gates| gates.paused = false);
    }
}

struct Shared {
    client: Client,
    gates: watch::Receiver<Gates>,
    writes: Semaphore,
    log: File,
}

impl Shared {
    fn log(&self, message: &str) {
        let _ = (&self.log).write_all(format!("{} {message}\n", Timestamp::now()).as_bytes());
    }

    fn holds_start(&self, pod: &Pod) -> bool {
        pod.metadata.namespace.as_ref().is_some_and(|name| self.gates.borrow().starts_held.contains(name))
    }

    async fn take(&self, pod: &Pod, step: Step) -> kube::Result<()> {
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        match step {
            Step::Remove => {
                let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
                let params = DeleteParams::default().grace_period(0).preconditions(same_pod);
                api.delete(&pod.name_any(), &params).await.map(drop)
            }
            Step::Start(status) | Step::Restart(status) | Step::Report(status) | Step::Stop(status) => {
                let patch =
                    json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
                api.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(patch))
                    .await
                    .map(drop)
            }
        }
    }
}

fn annotation<T: FromStr>(pod: &Pod, key: &str) -> Option<T> {
    pod.annotations().get(key)?.parse().ok()
}

/// Keeps one worker for each bound pod, and tells it the pod's latest state.
async fn watch_pods(shared: Arc<Shared>) {
    let config = watcher::Config::default().fields("spec.nodeName!=");
    let mut events = pin!(watcher::watcher(Api::<Pod>::all(shared.client.clone()), config));
    let mut workers = HashMap::<Option<String>, watch::Sender<Arc<Pod>>>::new();
    // During a relist, the workers whose pods have yet to show up again.
    let mut unconfirmed = HashMap::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => unconfirmed.extend(workers.drain()),
            Ok(Event::InitDone) => unconfirmed.clear(),
            Ok(Event::Delete(pod)) => drop(workers.remove(&pod.metadata.uid)),
            Ok(Event::Apply(mut pod) | Event::InitApply(mut pod)) => {
                pod.metadata.managed_fields = None;
                let (uid, pod) = (pod.uid(), Arc::new(pod));
                let worker = match workers.remove(&uid).or_else(|| unconfirmed.remove(&uid)) {
                    Some(worker) => {
                        worker.send_replace(pod);
                        worker
                    }
                    None => {
                        let (worker, updates) = watch::channel(pod);
                        tokio::spawn(run_pod(shared.clone(), updates));
                        worker
                    }
                };
                workers.insert(uid, worker);
            }
            Err(error) => {
                shared.log(&format!("watching pods: {error}"));
                sleep(RETRY).await;
            }
        }
    }
}

/// Takes one pod through its steps until it is gone.
async fn run_pod(shared: Arc<Shared>, mut updates: watch::Receiver<Arc<Pod>>) {
    let mut gates = shared.gates.clone();
    // The kind of step that is waiting out its delay, and since when.
    let mut due = None;
    let mut lifecycle = Lifecycle::default();
    loop {
        // Deciding only once a write is possible keeps a long queue from acting on old pods and old gates.
        let permit = shared.writes.acquire().await;
        gates.mark_unchanged();
        let pod = updates.borrow_and_update().clone();
        let mut gated = gates.borrow().paused;
        let mut look_again = None;
        let step = if gated { None } else { lifecycle.next_step(&pod, Timestamp::now()) };
        match step {
            None if gated => {}
            None => due = None,
            Some(Step::Start(_)) if shared.holds_start(&pod) => gated = true,
            Some(step) => {
                let kind = discriminant(&step);
                let (_, since) = due.filter(|(due, _)| *due == kind).unwrap_or((kind, Instant::now()));
                // A report, such as a change of readiness, leaves the delay of another step running.
                let is_report = matches!(step, Step::Report(_));
                if !is_report {
                    due = Some((kind, since));
                }
                let remaining = step.delay(&pod).saturating_sub(since.elapsed());
                if remaining.is_zero() {
                    match Box::pin(shared.take(&pod, step)).await {
                        Ok(()) => due = due.filter(|_| is_report),
                        // The watch is about to deliver what changed.
                        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                        Err(error) => {
                            shared.log(&format!("pod {}: {error}", pod.name_any()));
                            look_again = Some(RETRY);
                        }
                    }
                } else {
                    look_again = Some(remaining);
                }
            }
        }
        drop((permit, pod));
        let alive = tokio::select! {
            changed = updates.changed() => changed.is_ok(),
            changed = gates.changed(), if gated => changed.is_ok(),
            () = sleep(look_again.unwrap_or_default()), if look_again.is_some() => true,
        };
        if !alive {
            return;
        }
    }
}
