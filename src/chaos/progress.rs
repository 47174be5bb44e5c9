//! Where a run stands as a whole. No I/O.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::api::{Job, JobPhase, Run, RunPhase, RunStatus};

/// The status of a larger run might not fit in etcd, and then its pods would go unrecorded.
pub const MOST_CLUSTERS: usize = 1000;
/// How often unfinished jobs are looked at without an event.
pub const POLL: Duration = Duration::from_secs(10);

/// A provider and one of its clusters: the key of a job.
pub type Pair<'a> = (&'a str, &'a str);

impl Job {
    pub fn pair(&self) -> Pair<'_> {
        (&self.provider_name, &self.cluster_name)
    }
}

impl RunStatus {
    pub fn is_finished(&self) -> bool {
        !matches!(self.phase, None | Some(RunPhase::Pending | RunPhase::Running))
    }
}

impl Run {
    pub fn pairs(&self) -> BTreeSet<Pair<'_>> {
        let clusters = self.spec.target_clusters.iter();
        clusters.flat_map(|(provider, names)| names.iter().map(|name| (&**provider, &**name))).collect()
    }

    /// Whether it may yet launch a pod with the credentials of this request.
    pub fn needs(&self, request: &str) -> bool {
        self.spec.target_request_id == request && !self.status.is_finished()
    }

    /// The status that goes with these jobs.
    pub fn status_with(&self, jobs: Vec<Job>) -> RunStatus {
        use JobPhase::{Cancelled, Failed, MaxRetriesExceeded, Retrying, Running, Succeeded};
        let count = |phases: &[JobPhase]| jobs.iter().filter(|job| phases.contains(&job.phase)).count();
        let (succeeded, failed) = (count(&[Succeeded]), count(&[Failed, Cancelled, MaxRetriesExceeded]));
        let running = count(&[Running, Retrying]);
        // A cluster whose launch is held up has no job yet, and the run is not over without it.
        let unfinished = succeeded + failed < jobs.len() || !without_job(self.pairs(), &jobs).is_empty();
        let phase = match (succeeded, failed) {
            _ if jobs.is_empty() => RunPhase::Pending,
            _ if unfinished => RunPhase::Running,
            (0, _) => RunPhase::Failed,
            (_, 0) => RunPhase::Succeeded,
            _ => RunPhase::PartiallyFailed,
        };
        // A zero that another writer left out is no reason to write.
        let counter = |stored: Option<i64>, count: usize| match (stored, count) {
            (None, 0) if self.status.phase.is_some() => None,
            _ => count.try_into().ok(),
        };
        let mut status = self.status.clone();
        if status.phase.is_none() {
            status.total_targets = self.pairs().len().try_into().ok();
        }
        status.phase = Some(phase);
        status.successful_jobs = counter(status.successful_jobs, succeeded);
        status.failed_jobs = counter(status.failed_jobs, failed);
        status.running_jobs = counter(status.running_jobs, running);
        status.cluster_jobs = jobs;
        status
    }

    /// Whether nothing is left to launch, follow or write.
    pub fn is_settled(&self) -> bool {
        let jobs = &self.status.cluster_jobs;
        jobs.iter().all(|job| job.phase.is_final())
            && without_job(self.pairs(), jobs).is_empty()
            && self.status_with(jobs.clone()) == self.status
    }

    /// How long until a retry is due.
    pub fn next_retry(&self, now: Timestamp) -> Option<Duration> {
        self.status.cluster_jobs.iter().filter_map(|job| job.retry_in(&self.spec, now)).min()
    }

    /// How long changes are gathered before a reconcile. A write costs in proportion to the number of
    /// jobs, so a window that grows with them keeps a run's total cost linear.
    pub fn batch_window(&self) -> Duration {
        let jobs = u32::try_from(self.status.cluster_jobs.len()).unwrap_or(u32::MAX);
        (Duration::from_millis(50) + Duration::from_millis(5) * jobs).min(POLL)
    }

    /// Whether a user has asked for something since `earlier`, which should not wait for a batch.
    pub fn has_new_orders(&self, earlier: &Self) -> bool {
        let orders = |run: &Self| {
            let cancelled = run.status.cluster_jobs.iter().filter(|job| job.cancel_requested).count();
            (run.metadata.generation, cancelled)
        };
        orders(self) != orders(earlier)
    }
}

pub fn without_job<'a>(pairs: BTreeSet<Pair<'a>>, jobs: &[Job]) -> Vec<Pair<'a>> {
    let recorded: BTreeSet<_> = jobs.iter().map(Job::pair).collect();
    pairs.into_iter().filter(|pair| !recorded.contains(pair)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};
    use serde_json::json;

    use super::{JobPhase::*, *};
    use crate::chaos::fixtures::run;

    /// A run with a job in each of `phases`, and `unlaunched` more clusters.
    fn run_with(phases: &[JobPhase], unlaunched: usize) -> Run {
        let names: Vec<_> = (0..phases.len() + unlaunched).map(|n| n.to_string()).collect();
        let mut run = run(json!({"targetClusters": {"p": names}}));
        let job =
            |(&phase, cluster_name)| Job { provider_name: "p".into(), cluster_name, phase, ..Job::default() };
        run.status = run.status_with(phases.iter().zip(names).map(job).collect());
        run
    }

    #[test]
    fn the_phase_and_the_counters_sum_up_the_jobs() {
        for (phases, phase, counters) in [
            (&[][..], RunPhase::Pending, [0, 0, 0]),
            (&[Pending, Succeeded], RunPhase::Running, [1, 0, 0]),
            (&[Retrying, Running, Failed], RunPhase::Running, [0, 1, 2]),
            (&[Failed, Cancelled, MaxRetriesExceeded], RunPhase::Failed, [0, 3, 0]),
            (&[Succeeded, Succeeded], RunPhase::Succeeded, [2, 0, 0]),
            (&[Succeeded, Cancelled], RunPhase::PartiallyFailed, [1, 1, 0]),
        ] {
            let status = run_with(phases, 0).status;
            assert_eq!(status.phase, Some(phase), "{phases:?}");
            assert_eq!([status.successful_jobs, status.failed_jobs, status.running_jobs], counters.map(Some));
        }
    }

    #[test]
    fn targets_are_distinct_pairs_counted_once() {
        let mut run = run(json!({"targetClusters": {"p": ["east", "east"], "q": ["east"]}}));
        run.status = run.status_with(Vec::new());
        run.spec.target_clusters.remove("q");
        assert_eq!(run.status_with(Vec::new()).total_targets, Some(2));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_run_finishes_and_settles_exactly_when_every_cluster_has_a_final_job(
            phases in prop::collection::vec(select(&[Pending, Running, Retrying, Succeeded, Failed, Cancelled][..]), 1..4),
            unlaunched in 0..2usize,
        ) {
            let run = run_with(&phases, unlaunched);
            let over = unlaunched == 0 && phases.iter().all(|phase| matches!(phase, Succeeded | Failed | Cancelled));
            prop_assert_eq!((run.status.is_finished(), run.is_settled()), (over, over));
        }
    }
}
