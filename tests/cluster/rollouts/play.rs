//! Plays one case in a namespace of its own.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
    runtime::watcher::{self, Event},
};
use levee_sandbox::{Sandbox, until, until_within};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    case::{APP, Case, NODES, Shape, Step, Template},
    history::{History, Sighting, Tally},
};
use crate::{
    budgets::world::{Space, reservations},
    faults::setting,
};

/// A case is wedged if no pod moves for this long. A reservation that nothing used lapses sooner.
const STALL: Duration = Duration::from_secs(30);
/// Ends a case whose pods keep moving in circles.
const LIMIT: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_millis(200);
/// Shorter than the 5 s of `kubectl drain`, so that evictions compete harder with the controllers.
const DRAIN_RETRY: Duration = Duration::from_millis(700);
const ROLLOUTS: &str = "levee.dev/rollouts";

pub fn namespace(seed: u64) -> String {
    format!("seed-{seed}-rollout")
}

struct Play<'a> {
    case: &'a Case,
    space: Space,
    has_budget: bool,
    history: Arc<Mutex<History>>,
    size: usize,
    template: &'a Template,
    evictions: JoinSet<Result<()>>,
}

pub async fn play(sandbox: &Sandbox, case: &Case, has_budget: bool) -> Result<Tally> {
    let space = Space::new(sandbox, &namespace(case.seed)).await;
    // Whatever its budget says, a Recreate Deployment stops every pod.
    let is_paced = !case.budget.free && case.shape != Shape::Recreate;
    let history = Arc::new(Mutex::new(History::new(case.size, is_paced, Instant::now())));
    let _recording = record(&space, history.clone()).await?;
    let (size, template, evictions) = (case.size, &case.template, JoinSet::new());
    let mut play = Play { case, space, has_budget, history, size, template, evictions };

    let outcome = play.run().await;
    let history = play.history.lock();
    let outcome = history.violation.as_ref().map_or(outcome, |violation| Err(anyhow::anyhow!("{violation}")));
    outcome.map(|()| history.tally).map_err(|error| anyhow::anyhow!("{}\n{error:#}", history.story()))
}

/// Returns once the watch has begun. A second list would mean that versions were missed.
async fn record(space: &Space, history: Arc<Mutex<History>>) -> Result<AbortOnDropHandle<()>> {
    let mut events = watcher::watcher(space.pods(), watcher::Config::default()).boxed();
    while !matches!(events.next().await.context("no list")??, Event::InitDone) {}
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(event) = events.next().await {
            let (mut history, now) = (history.lock(), Instant::now());
            match event {
                Ok(Event::Apply(pod)) => history.observe(&pod.uid().unwrap(), Some(Sighting::of(&pod)), now),
                Ok(Event::Delete(pod)) => history.observe(&pod.uid().unwrap(), None, now),
                other => return history.violation = Some(format!("the history has a hole: {other:?}")),
            }
        }
    })))
}

impl Play<'_> {
    async fn run(&mut self) -> Result<()> {
        self.start().await.context("starting")?;
        for (pause, step) in &self.case.steps {
            sleep(*pause).await;
            self.note(&format!("{step:?}"));
            match step {
                Step::Roll(template) => {
                    self.patch_workload(template.patch()).await?;
                    self.template = template;
                }
                Step::Scale(size) => self.scale(*size).await?,
                Step::Drain(index) => self.drain(*index),
            }
        }
        if let Err(error) = self.finish().await {
            bail!("{error:#}\n{}", self.describe().await?);
        }
        self.ensure_nothing_is_left().await
    }

    fn note(&self, what: &str) {
        self.history.lock().note(Instant::now(), &format!("** {what}"));
    }

    async fn start(&mut self) -> Result<()> {
        if let Shape::Daemon { .. } = self.case.shape {
            self.label_nodes(0, self.size).await?;
        }
        self.space.try_create(self.case.workload()).await?;
        let has_started = || {
            let history = self.history.lock();
            if self.template.is_good() { history.serving() == self.size } else { !history.pods.is_empty() }
        };
        until("the first pods", async || Ok(has_started())).await?;
        if !self.has_budget {
            return Ok(());
        }
        let (spec, annotations) = self.case.budget();
        let budget = self.space.budget_object(APP, spec, annotations);
        until("the CRD to be served", async || Ok(self.space.try_create(&budget).await.map(|_| true)?))
            .await?;
        self.counted().await?;
        let (limit, warnings) = (self.case.budget.limit, self.warnings().await?);
        self.history.lock().limit = Some(limit);
        let may_warn = limit.is_shut(self.size) && !self.case.budget.free;
        ensure!(may_warn || !warnings.contains(ROLLOUTS), "a warning without cause: {warnings}");
        Ok(())
    }

    async fn patch_workload(&self, patch: serde_json::Value) -> Result<()> {
        let workloads = self.space.api("apps/v1", self.case.shape.kind());
        Ok(workloads.patch(APP, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)?)
    }

    async fn label_nodes(&self, old: usize, new: usize) -> Result<()> {
        let nodes = Api::<Node>::all(self.space.client.clone());
        for index in (0..NODES).filter(|index| (*index < old) != (*index < new)) {
            let labels = json!({self.case.node_label(): (index < new).then_some("true")});
            let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
            nodes.patch(&format!("node-{index}"), &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }

    async fn scale(&mut self, size: usize) -> Result<()> {
        self.history.lock().expect_size(size);
        match self.case.shape {
            Shape::Daemon { .. } => self.label_nodes(self.size, size).await?,
            _ => self.patch_workload(json!({"spec": {"replicas": size}})).await?,
        }
        self.size = size;
        if self.has_budget {
            self.counted().await?;
        }
        self.history.lock().confirm_size(Instant::now());
        Ok(())
    }

    async fn counted(&self) -> Result<()> {
        let is_counted = async || {
            let status = self.space.status(APP).await;
            ensure!(status["totalReplicas"] == self.size, "{status}");
            Ok(true)
        };
        until_within(STALL, "levee to count the workload", is_counted).await
    }

    /// Goes on in the background. All cases share the nodes, so none is cordoned.
    fn drain(&mut self, index: usize) {
        let mut history = self.history.lock();
        let pods = history.pods.clone();
        let Some(chosen) = pods.values().cycle().nth(index) else { return };
        for (uid, pod) in pods.iter().filter(|(_, pod)| pod.node == chosen.node) {
            if !history.asked.contains_key(uid) {
                history.asked.insert(uid.clone(), Instant::now());
                let (space, history) = (self.space.clone(), self.history.clone());
                self.evictions.spawn(evict(space, history, pod.name.clone(), uid.clone()));
            }
        }
    }

    /// What levee says if the budget is applied now.
    async fn warnings(&self) -> Result<String> {
        let (spec, annotations) = self.case.budget();
        let budget = self.space.budget_object(APP, spec, annotations);
        let path = format!("{}/{APP}?dryRun=All", self.space.budgets().resource_url());
        let request = http::Request::patch(path).header("content-type", "application/merge-patch+json");
        let response = self.space.client.send(request.body(budget.to_string().into_bytes().into())?).await?;
        ensure!(response.status().is_success(), "applying the budget: {}", response.status());
        let warnings = response.headers().get_all("warning").iter();
        Ok(warnings.map(|warning| String::from_utf8_lossy(warning.as_bytes())).collect())
    }

    async fn finish(&mut self) -> Result<()> {
        let began = Instant::now();
        let stall = Duration::from_secs(setting("LEVEE_ROLLOUT_STALL", STALL.as_secs() as usize) as u64);
        // A warning excuses nothing unless the budget really has no room at the last size.
        let is_shut = self.has_budget && self.case.budget.limit.is_shut(self.size);
        let mut may_heed = is_shut && !self.case.budget.free;
        if is_shut {
            let warns = async || Ok(self.warnings().await?.contains("drains"));
            until_within(STALL, "a warning that the budget blocks drains", warns).await?;
            self.evictions.shutdown().await;
        }
        loop {
            while let Some(eviction) = self.evictions.try_join_next() {
                eviction??;
            }
            if self.evictions.is_empty() && self.has_rolled_out().await? {
                return Ok(());
            }
            if may_heed && self.warnings().await?.contains(ROLLOUTS) {
                self.free_rollouts().await;
                may_heed = false;
            }
            self.force_rollback().await?;
            let moved = self.history.lock().moved.max(began);
            ensure!(moved.elapsed() < stall, "wedged, with {} evictions waiting", self.evictions.len());
            ensure!(began.elapsed() < LIMIT, "the pods never come to rest");
            sleep(POLL).await;
        }
    }

    /// Follows the warning's advice, which must then work.
    async fn free_rollouts(&self) {
        self.note("levee warns, so the rollout is set free");
        {
            let mut history = self.history.lock();
            history.is_paced = false;
            history.tally.warned = 1;
        }
        self.space.edit_budget(APP, json!({"metadata": {"annotations": {ROLLOUTS: "free"}}})).await;
    }

    /// With or without a budget, an ordered StatefulSet waits for ever for a pod that never turns Ready, unless
    /// that is the only such pod and is to be scaled away. Kubernetes' manual says to delete it, as this does.
    async fn force_rollback(&self) -> Result<()> {
        let mut bad = self.history.lock().pods.clone();
        bad.retain(|_, pod| !pod.template.is_good() && !pod.is_terminating);
        let is_wanted = |pod: &Sighting| (0..self.size).any(|index| pod.name == format!("{APP}-{index}"));
        if self.case.shape != Shape::Ordered || (bad.len() < 2 && !bad.values().any(is_wanted)) {
            return Ok(());
        }
        let pods = self.space.pods();
        for (uid, Sighting { name, .. }) in bad {
            self.note(&format!("{name} is deleted by hand"));
            // Under `if-healthy`, the budget rightly refuses a person this delete.
            let glass =
                json!({"metadata": {"uid": uid, "annotations": {"pub.kruise.io/no-protect": "true"}}});
            let same = Preconditions { uid: Some(uid), resource_version: None };
            let delete = async {
                pods.patch(&name, &PatchParams::default(), &Patch::Merge(glass)).await?;
                pods.delete(&name, &DeleteParams::default().preconditions(same)).await
            };
            match delete.await {
                // The pod has gone meanwhile, or another has its name.
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 422) => {}
                result => drop(result?),
            }
        }
        Ok(())
    }

    async fn has_rolled_out(&self) -> Result<bool> {
        let is_done = |pod: &Sighting| pod.serves() && pod.template == *self.template;
        let pods = self.history.lock().pods.clone();
        if pods.len() != self.size || !pods.values().all(is_done) {
            return Ok(false);
        }
        // After an undo the pods can look right before the controller has even begun.
        let workload = self.space.api("apps/v1", self.case.shape.kind()).get(APP).await?;
        let status = &workload.data["status"];
        let fields = match self.case.shape {
            Shape::Daemon { .. } => ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"],
            _ => ["replicas", "updatedReplicas", "availableReplicas"],
        };
        Ok(status["observedGeneration"] == json!(workload.metadata.generation)
            && fields.iter().all(|field| status[field].as_u64().unwrap_or(0) == self.size as u64))
    }

    /// The budget has its whole allowance back, and if that is any, no pod is still marked as waiting.
    async fn ensure_nothing_is_left(&self) -> Result<()> {
        let allowed = self.size.saturating_sub(self.case.budget.limit.desired(self.size));
        let is_clean = async || {
            let status = self.space.status(APP).await;
            ensure!(status["unavailableAllowed"] == allowed && reservations(&status).is_empty(), "{status}");
            let waiting = self.history.lock().pods.values().find(|pod| pod.is_waiting).cloned();
            ensure!(allowed == 0 || waiting.is_none(), "{waiting:?}");
            Ok(true)
        };
        if self.has_budget { until_within(STALL, "the budget to be whole", is_clean).await } else { Ok(()) }
    }

    /// What to look at first when a case is wedged.
    async fn describe(&self) -> Result<String> {
        let mut lines = Vec::new();
        for kind in [self.case.shape.kind(), "ReplicaSet"] {
            for object in self.space.api("apps/v1", kind).list(&ListParams::default()).await? {
                let (name, mut data) = (object.name_any(), object.data);
                data["status"]["conditions"].take();
                lines.push(format!("{kind} {name} of {}: {}", data["spec"]["replicas"], data["status"]));
            }
        }
        lines.extend(self.history.lock().pods.values().map(|pod| format!("{pod:?}")));
        if self.has_budget {
            lines.push(format!("budget: {}", self.space.status(APP).await));
        }
        Ok(lines.join("\n"))
    }
}

async fn evict(space: Space, history: Arc<Mutex<History>>, name: String, uid: String) -> Result<()> {
    loop {
        history.lock().asked.insert(uid.clone(), Instant::now());
        match space.evict_with(&name, json!({"preconditions": {"uid": uid}})).await {
            Ok(()) => return Ok(()),
            Err(_) if !history.lock().pods.contains_key(&uid) => return Ok(()),
            Err(status) if matches!(status.code, 404 | 409 | 429) => sleep(DRAIN_RETRY).await,
            Err(status) => bail!("evicting {name} ended the drain: {status:?}"),
        }
    }
}
