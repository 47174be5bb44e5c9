//! What a request or a run needs next, as far as the stores tell.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::{
    api::{Answers, ConfigRequest, JobPhase, Request, Run, TargetRequest},
    attempt::Attempt,
    controller::Work,
    job::remaining,
    pod::Pod,
    progress::{Pair, without_job},
    stores::Stores,
};
use crate::runtime::controller::Next;

/// How soon a request that is due for deletion, but was not deleted, is looked at again.
pub const RECHECK: Next = Next::After(Duration::from_secs(5));

/// The cached pods of one run, by name.
pub type Pods = BTreeMap<String, Arc<Pod>>;

pub enum Plan {
    Wait(Next),
    AnswerTargets(Arc<TargetRequest>),
    AnswerConfig(Arc<ConfigRequest>),
    DeleteTargets(Arc<TargetRequest>),
    DeleteConfig(Arc<ConfigRequest>),
    Move(Arc<Run>, Pods),
}

impl Stores {
    /// `None` if there is nothing to do. Completed requests are deleted at `age`.
    pub fn plan(&self, work: &Work, age: Duration, now: Timestamp) -> Option<Plan> {
        Some(match work {
            Work::TargetRequest(key) => match self.target_requests.readable(key)? {
                request if !request.is_completed() => Plan::AnswerTargets(request),
                request => {
                    let is_needed = || !self.runs.keys(|run| run.needs(&key.name)).is_empty();
                    let wait = too_young(&request, age, now).or_else(|| is_needed().then_some(RECHECK));
                    wait.map_or(Plan::DeleteTargets(request), Plan::Wait)
                }
            },
            Work::ConfigRequest(key) => match self.config_requests.readable(key)? {
                request if !request.is_completed() => Plan::AnswerConfig(request),
                request => too_young(&request, age, now).map_or(Plan::DeleteConfig(request), Plan::Wait),
            },
            Work::Run(key) => {
                let run = self.runs.readable(key)?;
                let pods = self.pods.select(|pod| pod.is_owned_by(&run.metadata.uid));
                let pods: Pods = pods.into_iter().map(|pod| (pod.metadata.name.clone(), pod)).collect();
                let is_idle =
                    run.is_settled() && unrecorded(&run, &pods).is_empty() && strays(&run, &pods).is_empty();
                (!is_idle).then_some(Plan::Move(run, pods))?
            }
        })
    }
}

/// When to look again at a completed request that is not due for deletion.
fn too_young<A: Answers>(request: &Request<A>, age: Duration, now: Timestamp) -> Option<Next> {
    let born = request.status.answers.born(&request.metadata).filter(|_| !request.metadata.is_terminating());
    let Some(born) = born else { return Some(Next::OnChange) };
    let left = remaining(born, age, now);
    (!left.is_zero()).then_some(Next::After(left))
}

/// The pairs that need a job. One that was taken out of the spec after its pod was made does too.
pub fn unrecorded<'a>(run: &'a Run, pods: &'a Pods) -> Vec<Pair<'a>> {
    let origins = pods.values().map(|pod| &pod.metadata.annotations);
    let mut pairs = run.pairs();
    pairs.extend(origins.filter_map(|origin| origin.provider.as_deref().zip(origin.cluster.as_deref())));
    without_job(pairs, &run.status.cluster_jobs)
}

/// Retries of cancelled jobs. A creation that timed out can still take effect after the cancellation.
pub fn strays<'a>(run: &Run, pods: &'a Pods) -> Vec<&'a Arc<Pod>> {
    let cancelled = run.status.cluster_jobs.iter().filter(|job| job.phase == JobPhase::Cancelled);
    let retries =
        cancelled.filter_map(|job| pods.get(&Attempt::new(run, job.pair(), job.next_attempt()).pod_name()));
    retries.filter(|pod| pod.is_live()).collect()
}
