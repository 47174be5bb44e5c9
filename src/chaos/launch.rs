//! Creates an attempt's objects, so that repeating it after any interruption leaves one pod.

use k8s_openapi::api::core::v1::Secret;
use serde::de::IgnoredAny;
use tokio::sync::OnceCell;
use tracing::info;

use super::{
    api::{RUNS, Run, TARGET_REQUESTS, Target, TargetRequest},
    apply::{Chaos, reference},
    attempt::{Attempt, Input},
    clusters::Clusters,
    job::Launch,
    pod::Pod,
    progress::Pair,
    requests::{kubeconfig_of, ready_targets},
    stores::Stores,
};
use crate::runtime::{
    client::ApiError,
    discovery::{Kind, PODS, SECRETS},
    meta::{Key, MetaOnly},
};

/// Why a launch did not end with a new pod.
enum Setback {
    /// It cannot work, for a reason that is shown to the user.
    Refused(String),
    /// It may work later, and costs the job nothing.
    Delayed(ApiError),
    /// The run is being deleted.
    Abandoned,
}

impl From<String> for Setback {
    fn from(cause: String) -> Self {
        Self::Refused(cause)
    }
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        Self::Delayed(error)
    }
}

impl Setback {
    fn creating(kind: Kind, error: ApiError) -> Self {
        // A busy resource quota answers with a conflict that is not about the name.
        let busy =
            matches!(&error, ApiError::Status(status) if status.code == 409 && !status.is_already_exists());
        match error.is_transient() || busy {
            true => Self::Delayed(error),
            false => Self::Refused(format!("the API server refused the {}: {error}", kind.kind)),
        }
    }
}

/// What the launches of one reconcile over one run share.
pub struct Launcher<'a> {
    chaos: &'a Chaos,
    stores: &'a Stores,
    run: &'a Run,
    request: Option<TargetRequest>,
    clusters: Result<Clusters, String>,
    targets: OnceCell<Vec<Target>>,
}

impl<'a> Launcher<'a> {
    /// `None` while the run's request is still being answered.
    pub async fn prepare(
        chaos: &'a Chaos,
        stores: &'a Stores,
        run: &'a Run,
    ) -> Result<Option<Self>, ApiError> {
        let name = &run.spec.target_request_id;
        // In this order: a request is completed only after its Secret is written.
        let request = chaos.get::<TargetRequest>(TARGET_REQUESTS, name).await?;
        if request.as_ref().is_some_and(|request| !request.is_completed()) {
            let note = format!("Waiting for KrknTargetRequest {name} to be completed");
            chaos.context.events.normal(reference(RUNS, &run.metadata), "WaitingForRequest", &note);
            return Ok(None);
        }
        let clusters = Clusters::read(name, chaos.get::<Secret>(SECRETS, name).await?.as_ref());
        Ok(Some(Self { chaos, stores, run, request, clusters, targets: OnceCell::new() }))
    }

    pub fn api_url(&self, (provider, cluster): Pair<'_>) -> Option<String> {
        let offers = self.request.as_ref()?.status.answers.target_data.get(provider)?;
        // Of two targets with one cluster name, the Secret holds the later.
        Some(offers.iter().rfind(|offer| offer.cluster_name == cluster)?.cluster_api_url.clone())
    }

    /// `None` if the run was deleted meanwhile.
    pub async fn launch(&self, attempt: &Attempt<'_>) -> Result<Option<Launch>, ApiError> {
        let (result, pod) = match self.create(attempt).await {
            Ok(pod) => ("created", Ok(pod)),
            Err(Setback::Abandoned) => return Ok(None),
            Err(Setback::Delayed(error)) => return Err(error),
            // Whatever the refusal says, an earlier reconcile may have got through: a full quota, for
            // one, is reported ahead of a name that is taken.
            Err(Setback::Refused(cause)) => {
                match read_pod(self.chaos, self.run, &attempt.pod_name()).await? {
                    Some(pod) => ("adopted", Ok(pod)),
                    None => {
                        self.discard(attempt).await?;
                        ("refused", Err(cause))
                    }
                }
            }
        };
        self.chaos.reporter.launches.get_or_create(&[("result", result)]).inc();
        let (run, cluster) = (&self.run.metadata.name, attempt.cluster);
        info!(run, cluster, job = attempt.id, result, cause = pod.as_ref().err(), "scenario launch");
        Ok(Some(Launch { id: attempt.id.clone(), pod }))
    }

    async fn create(&self, attempt: &Attempt<'_>) -> Result<Pod, Setback> {
        self.ensure_wanted()?;
        for input in attempt.inputs(self.kubeconfig(attempt).await?)? {
            self.create_input(&input).await?;
        }
        self.ensure_wanted()?;
        let created = self.chaos.api(PODS).create(&attempt.pod(&self.chaos.settings)).await;
        created.map_err(|error| Setback::creating(PODS, error))
    }

    /// A large launch takes a while, and deleting the run is how a user stops it.
    fn ensure_wanted(&self) -> Result<(), Setback> {
        let metadata = &self.run.metadata;
        match self.stores.runs.get(&Key::new(&metadata.namespace, &metadata.name)) {
            Some(Ok(run)) if run.metadata.uid == metadata.uid && !run.metadata.is_terminating() => Ok(()),
            _ => Err(Setback::Abandoned),
        }
    }

    async fn kubeconfig(&self, &Attempt { provider, cluster, .. }: &Attempt<'_>) -> Result<Vec<u8>, Setback> {
        let clusters = self.clusters.as_ref().map_err(String::clone)?;
        let mut kubeconfig = clusters.kubeconfig(provider, cluster);
        // A target with a bad Secret was left out, which says nothing of what to mend.
        if let Err(symptom) = &mut kubeconfig
            && provider == self.chaos.settings.provider_name
            && !clusters.has(provider, cluster)
            && let targets = self.targets.get_or_try_init(|| ready_targets(self.chaos)).await?
            && let Some(target) = targets.iter().rfind(|target| target.spec.cluster_name == cluster)
        {
            let cause = kubeconfig_of(self.chaos, target).await?.err();
            *symptom +=
                &format!(": {}", cause.as_deref().unwrap_or("its target is usable now; make a new request"));
        }
        Ok(kubeconfig?)
    }

    async fn create_input(&self, input: &Input) -> Result<(), Setback> {
        let (kind, name) = input.place();
        let Err(error) = self.chaos.api(kind).create::<IgnoredAny>(input).await else { return Ok(()) };
        match Setback::creating(kind, error) {
            Setback::Refused(_) if self.owned(kind, name).await?.is_some() => Ok(()),
            setback => Err(setback),
        }
    }

    /// Deletes what this reconcile, or an interrupted one, made for an attempt that has no pod.
    async fn discard(&self, attempt: &Attempt<'_>) -> Result<(), ApiError> {
        for (kind, name) in attempt.input_places() {
            if let Some(uid) = self.owned(kind, &name).await? {
                self.chaos.delete(kind, &name, &uid).await?;
            }
        }
        Ok(())
    }

    /// The uid of the object, if it exists and is the run's.
    async fn owned(&self, kind: Kind, name: &str) -> Result<Option<String>, ApiError> {
        let found = self.chaos.get::<MetaOnly>(kind, name).await?.map(|object| object.metadata);
        let ours =
            found.filter(|found| found.controller().is_some_and(|owner| owner.uid == self.run.metadata.uid));
        Ok(ours.map(|found| found.uid))
    }
}

/// Asks the API server. Anyone who can cancel a job can also edit its `podName`, so a pod that the
/// run does not own counts as missing.
pub async fn read_pod(chaos: &Chaos, run: &Run, name: &str) -> Result<Option<Pod>, ApiError> {
    Ok(chaos.get::<Pod>(PODS, name).await?.filter(|pod| pod.is_owned_by(&run.metadata.uid)))
}
