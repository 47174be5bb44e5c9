//! Events and metrics.

use prometheus_client::metrics::{counter::Counter, family::Family};
use tracing::info;

use super::{
    api::{Answers, Job, JobPhase, RUNS, Request, Run, RunPhase},
    apply::reference,
};
use crate::runtime::{
    Context,
    client::ApiError,
    controller::{Next, is_routine},
    events::Events,
    metrics::Fixed,
};

pub struct Reporter {
    events: Events,
    pub launches: Family<Fixed<1>, Counter>,
    finished_runs: Family<Fixed<1>, Counter>,
}

impl Reporter {
    pub fn new(Context { events, metrics, .. }: &Context) -> Self {
        Self {
            events: events.clone(),
            launches: metrics.add("chaos_launches", "Launches of scenario pods, by result"),
            finished_runs: metrics.add("chaos_runs_finished", "Runs that ended, by phase"),
        }
    }

    /// Puts a failure that will not end by itself where the request's author looks.
    pub fn explain<A: Answers>(
        &self,
        request: &Request<A>,
        outcome: anyhow::Result<Next>,
    ) -> anyhow::Result<Next> {
        outcome.inspect_err(|error| {
            if !is_routine(error) && !error.downcast_ref().is_some_and(ApiError::is_not_found) {
                self.events.warning(
                    reference(A::KIND, &request.metadata),
                    "CannotAnswer",
                    &format!("{error:#}"),
                );
            }
        })
    }

    pub fn announce(&self, Run { metadata, status, .. }: &Run) {
        let phase = match status.phase {
            Some(RunPhase::Succeeded) => "Succeeded",
            Some(RunPhase::PartiallyFailed) => "PartiallyFailed",
            Some(RunPhase::Failed) => "Failed",
            None | Some(RunPhase::Pending | RunPhase::Running) => return,
        };
        self.finished_runs.get_or_create(&[("phase", phase)]).inc();
        info!(run = metadata.name, phase, "scenario run finished");
        let (events, about, jobs) = (&self.events, reference(RUNS, metadata), &status.cluster_jobs);
        let note = format!("{} of {} jobs succeeded", status.successful_jobs.unwrap_or(0), jobs.len());
        match jobs.iter().find(|job| job.phase != JobPhase::Succeeded) {
            None => events.normal(about, phase, &note),
            Some(Job { cluster_name, phase: ended, message, .. }) => {
                events.warning(
                    about,
                    phase,
                    format!("{note}; {cluster_name} is {ended:?}. {message}").trim_end(),
                );
            }
        }
    }
}
