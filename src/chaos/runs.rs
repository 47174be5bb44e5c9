//! One reconcile over a run: moves every job a step, then stores them all in one conditional write.
//!
//! Pods are created and deleted before that write, which a crash or a conflict may prevent. Every
//! step therefore recognises its own earlier effect and records it instead of repeating it.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use super::{
    api::{Job, JobPhase, RUNS, Run},
    apply::{CONCURRENT_CALLS, Chaos, reference},
    attempt::Attempt,
    job::Launch,
    launch::{Launcher, read_pod},
    plan::{Pods, strays, unrecorded},
    pod::Pod,
    progress::{MOST_CLUSTERS, POLL, Pair},
    stores::Stores,
};
use crate::runtime::{client::ApiError, controller::Next, discovery::PODS};

pub async fn move_on(chaos: &Chaos, stores: &Stores, cached: &Run, pods: &Pods) -> anyhow::Result<Next> {
    // The store may lack a cancel flag, or the record of a pod that has since been deleted.
    let run = chaos.get::<Run>(RUNS, &cached.metadata.name).await?;
    let Some(mut run) = run.filter(|run| run.metadata.uid == cached.metadata.uid) else {
        return Ok(Next::OnChange);
    };
    if run.status.phase.is_none() {
        run = store(chaos, &run, run.status.cluster_jobs.clone()).await?;
    }
    let Moved { jobs, held, error } = move_jobs(chaos, stores, &run, pods).await;
    let run = store(chaos, &run, jobs).await?;
    if let Some(error) = error {
        let note = format!("A job cannot move on, and will be tried again: {error}");
        chaos.context.events.warning_every(
            Duration::from_secs(60),
            reference(RUNS, &run.metadata),
            "Delayed",
            &note,
        );
        return Err(error.into());
    }
    Ok(match run.next_retry(Timestamp::now()) {
        _ if run.is_settled() => Next::OnChange,
        Some(wait) if !held => Next::After(wait.min(POLL)),
        _ => Next::After(POLL),
    })
}

struct Moved {
    jobs: Vec<Job>,
    /// Whether a launch was due and not allowed.
    held: bool,
    /// What kept some job from moving. The others are not held up by it.
    error: Option<ApiError>,
}

async fn move_jobs(chaos: &Chaos, stores: &Stores, run: &Run, pods: &Pods) -> Moved {
    let (stored, new, now) = (&run.status.cluster_jobs, unrecorded(run, pods), Timestamp::now());
    let due = !new.is_empty() || run.next_retry(now) == Some(Duration::ZERO);
    let (mut launcher, mut error) = (None, None);
    for pod in strays(run, pods) {
        error = chaos.delete(PODS, &pod.metadata.name, &pod.metadata.uid).await.err().or(error);
    }
    let size = stored.len() + new.len();
    if size > MOST_CLUSTERS {
        let note =
            format!("Nothing is launched: the run has {size} clusters, and the limit is {MOST_CLUSTERS}");
        chaos.context.events.warning(reference(RUNS, &run.metadata), "TooManyClusters", &note);
    } else if due && !run.metadata.is_terminating() {
        match Launcher::prepare(chaos, stores, run).await {
            Ok(prepared) => launcher = prepared,
            Err(cause) => error = Some(cause),
        }
    }
    let held = due && launcher.is_none();
    let mover = Mover { chaos, run, pods, launcher, now };

    let steps: Vec<_> = stored.iter().map(|job| mover.step(job.clone())).collect();
    let stepped: Vec<_> = stream::iter(steps).buffered(CONCURRENT_CALLS).collect().await;
    let starts: Vec<_> = new.into_iter().map(|pair| mover.start(pair)).collect();
    let started: Vec<_> = stream::iter(starts).buffered(CONCURRENT_CALLS).collect().await;

    let mut jobs = Vec::with_capacity(size);
    for (before, after) in stored.iter().zip(stepped) {
        jobs.push(after.map_err(|cause| error = Some(cause)).unwrap_or_else(|()| before.clone()));
    }
    for job in started {
        jobs.extend(job.map_err(|cause| error = Some(cause)).unwrap_or_default());
    }
    Moved { jobs, held, error }
}

struct Mover<'a> {
    chaos: &'a Chaos,
    run: &'a Run,
    pods: &'a Pods,
    /// `None` if nothing may be launched.
    launcher: Option<Launcher<'a>>,
    /// The time by which retries are due.
    now: Timestamp,
}

impl Mover<'_> {
    async fn start(&self, pair: Pair<'_>) -> Result<Option<Job>, ApiError> {
        let Some(launch) = self.launch(&Attempt::new(self.run, pair, 0), true).await? else {
            return Ok(None);
        };
        let mut job = Job {
            provider_name: pair.0.into(),
            cluster_name: pair.1.into(),
            cluster_api_url: self
                .launcher
                .as_ref()
                .and_then(|launcher| launcher.api_url(pair))
                .unwrap_or_default(),
            ..Job::default()
        };
        job.record_first_launch(launch, Timestamp::now());
        Ok(Some(job))
    }

    async fn step(&self, mut job: Job) -> Result<Job, ApiError> {
        match job.phase {
            phase if phase.is_final() => {}
            _ if job.cancel_requested => self.cancel(&mut job).await?,
            JobPhase::Retrying => {
                let due = job.retry_in(&self.run.spec, self.now) == Some(Duration::ZERO);
                let attempt = Attempt::new(self.run, job.pair(), job.next_attempt());
                if let Some(launch) = self.launch(&attempt, due).await? {
                    job.record_retry(launch, Timestamp::now());
                }
            }
            _ => {
                let pod = match self.pods.get(&job.pod_name) {
                    Some(pod) => Some(pod.clone()),
                    None => read_pod(self.chaos, self.run, &job.pod_name).await?.map(Arc::new),
                };
                job.follow(pod.as_deref(), &self.run.spec, Timestamp::now());
            }
        }
        Ok(job)
    }

    /// The attempt's pod if it has one already, else a new one if it is `due` and allowed.
    async fn launch(&self, attempt: &Attempt<'_>, due: bool) -> Result<Option<Launch>, ApiError> {
        match (self.pods.get(&attempt.pod_name()), &self.launcher) {
            (Some(pod), _) => {
                self.chaos.reporter.launches.get_or_create(&[("result", "adopted")]).inc();
                Ok(Some(Launch { id: attempt.id.clone(), pod: Ok(Pod::clone(pod)) }))
            }
            (None, Some(launcher)) if due => launcher.launch(attempt).await,
            (None, _) => Ok(None),
        }
    }

    async fn cancel(&self, job: &mut Job) -> Result<(), ApiError> {
        let pod = if job.phase == JobPhase::Retrying {
            // The flag may be the very write that kept a retry from being recorded.
            let attempt = Attempt::new(self.run, job.pair(), job.next_attempt());
            let pod = read_pod(self.chaos, self.run, &attempt.pod_name()).await?;
            if let Some(pod) = &pod {
                job.record_retry(Launch { id: attempt.id, pod: Ok(pod.clone()) }, Timestamp::now());
            }
            pod
        } else {
            read_pod(self.chaos, self.run, &job.pod_name).await?
        };
        if let Some(pod) = pod.as_ref().filter(|pod| pod.is_live()) {
            self.chaos.delete(PODS, &pod.metadata.name, &pod.metadata.uid).await?;
        }
        job.cancel(pod.as_ref(), Timestamp::now());
        Ok(())
    }
}

/// Returns the run as it is stored afterwards.
async fn store(chaos: &Chaos, run: &Run, jobs: Vec<Job>) -> Result<Run, ApiError> {
    let status = run.status_with(jobs);
    if status == run.status {
        return Ok(run.clone());
    }
    let stored: Run = chaos.write_status(RUNS, &run.metadata, &status).await?;
    if status.phase != run.status.phase {
        chaos.reporter.announce(&stored);
    }
    Ok(stored)
}
