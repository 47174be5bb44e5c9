//! Answers the two kinds of request, completes them, and deletes them once they are old.

use anyhow::{Context as _, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::{info, warn};

use super::{
    api::{
        Answers, COMPLETED, ConfigAnswers, ConfigLocation, ConfigRequest, Offer, PENDING, PROVIDERS, RUNS,
        Request, RequestStatus, Run, TARGET_REQUESTS, TARGETS, Target, TargetAnswers, TargetRequest, Time,
        is_object_name,
    },
    apply::{CONCURRENT_CALLS, Chaos, owner, reference},
    clusters::{self, Credentials},
    plan::RECHECK,
    providers::Awaited,
};
use crate::runtime::{client::ApiError, controller::Next, discovery::SECRETS};

const UUID_LABEL: &str = "krkn.krkn-chaos.dev/uuid";

/// A list finds a run that has just begun, and that the store lacks.
pub async fn delete_unless_needed(chaos: &Chaos, request: &TargetRequest) -> anyhow::Result<Next> {
    let runs: Vec<Run> = chaos.list(RUNS).await?;
    Ok(if runs.iter().any(|run| run.needs(&request.metadata.name)) {
        RECHECK
    } else {
        delete(chaos, request).await
    })
}

pub async fn answer_targets(chaos: &Chaos, cached: &TargetRequest) -> anyhow::Result<Next> {
    let provider = &chaos.settings.provider_name;
    let awaited = awaited(chaos).await?;
    if !awaited.includes(provider) {
        return Ok(Next::OnChange);
    }
    let Some(mut request) = open(chaos, cached).await? else { return Ok(Next::OnChange) };
    if request.status.status.is_empty() {
        let status = RequestStatus::<TargetAnswers> { status: PENDING.into(), ..Default::default() };
        request = chaos.write_status(TARGET_REQUESTS, &request.metadata, &status).await?;
    }
    let targets = ready_targets(chaos).await?;
    // First, so that no request is ever complete without its Secret.
    store_credentials(chaos, &request, &targets).await?;

    let offer = |Target { spec, .. }| Offer {
        cluster_name: spec.cluster_name,
        cluster_api_url: spec.cluster_api_url,
    };
    let offers: Vec<_> = targets.into_iter().map(offer).collect();
    let mut news = TargetAnswers::default();
    if request.status.answers.target_data.get(provider) != Some(&offers) {
        news.target_data.insert(provider.clone(), offers);
    }
    conclude(chaos, &request, news, &awaited).await
}

pub async fn answer_config(chaos: &Chaos, cached: &ConfigRequest) -> anyhow::Result<Next> {
    let provider = &chaos.settings.provider_name;
    let awaited = awaited(chaos).await?;
    let Some(request) = open(chaos, cached).await? else { return Ok(Next::OnChange) };
    let mut news = ConfigAnswers::default();
    if request.status.status.is_empty() {
        news.created = Some(Time::at(Timestamp::now()));
    }
    if awaited.includes(provider) && !request.status.answers.has(provider) {
        let nothing_to_set = ConfigLocation { namespace: chaos.namespace().into(), ..Default::default() };
        news.config_data.insert(provider.clone(), nothing_to_set);
    }
    conclude(chaos, &request, news, &awaited).await
}

// Completion is for good, and a provider or target from the same `kubectl apply` as the request
// might not be in a store yet. So both are listed.
async fn awaited(chaos: &Chaos) -> anyhow::Result<Awaited> {
    let providers = chaos.list(PROVIDERS).await.context("cannot list the providers")?;
    Ok(Awaited::among(providers, &chaos.settings, Timestamp::now()))
}

pub async fn ready_targets(chaos: &Chaos) -> Result<Vec<Target>, ApiError> {
    let targets: Vec<Target> = chaos.list(TARGETS).await?;
    Ok(targets.into_iter().filter(Target::is_ready).collect())
}

/// A target's kubeconfig in base64, or what is wrong with its Secret.
pub async fn kubeconfig_of(chaos: &Chaos, target: &Target) -> Result<Result<String, String>, ApiError> {
    let name = &target.spec.secret_uuid;
    Ok(clusters::target_kubeconfig(name, chaos.get(SECRETS, name).await?.as_ref()))
}

/// The request as it is now, with its label, unless it is past answering.
async fn open<A: Answers>(chaos: &Chaos, cached: &Request<A>) -> anyhow::Result<Option<Request<A>>> {
    let name = &cached.metadata.name;
    let request = chaos.get::<Request<A>>(A::KIND, name).await?;
    match request.filter(|request| !request.is_completed() && !request.metadata.is_terminating()) {
        Some(Request { metadata, spec, .. }) if !metadata.labels.contains_key(UUID_LABEL) => {
            let metadata =
                json!({"resourceVersion": metadata.resource_version, "labels": {UUID_LABEL: spec.uuid}});
            let labelled = chaos.api(A::KIND).merge(name, &json!({"metadata": metadata})).await;
            labelled.context("cannot label the request with spec.uuid")
        }
        request => Ok(request),
    }
}

async fn store_credentials(chaos: &Chaos, request: &TargetRequest, targets: &[Target]) -> anyhow::Result<()> {
    let name = &request.spec.uuid;
    if !is_object_name(name) {
        bail!("spec.uuid {name:?} cannot be the name of a Secret");
    }
    let reads: Vec<_> = targets.iter().map(|target| kubeconfig_of(chaos, target)).collect();
    let kubeconfigs: Vec<_> = stream::iter(reads).buffered(CONCURRENT_CALLS).try_collect().await?;
    let mut credentials = Vec::new();
    for (Target { metadata, spec, .. }, kubeconfig) in targets.iter().zip(kubeconfigs) {
        match kubeconfig {
            Ok(kubeconfig) => credentials.push(Credentials {
                cluster_name: spec.cluster_name.clone(),
                cluster_api: spec.cluster_api_url.clone(),
                kubeconfig,
            }),
            Err(cause) => chaos.context.events.warning(
                reference(TARGET_REQUESTS, &request.metadata),
                "TargetWithoutCredentials",
                &format!("Target {} cannot be used: {cause}", metadata.name),
            ),
        }
    }

    let stored = chaos.get::<Secret>(SECRETS, name).await?;
    if stored.as_ref().is_some_and(|secret| !clusters::is_meant_for(secret, &request.metadata.uid)) {
        bail!("Secret {name:?} exists and is not a clusters Secret; choose another spec.uuid");
    }
    let base = stored.clone().unwrap_or_else(|| clusters::blank(name));
    let owner = owner(TARGET_REQUESTS, &request.metadata);
    let merged = clusters::merge(base, owner, &chaos.settings.provider_name, &credentials)?;
    // Either write fails if another provider got there first, and the next reconcile merges again.
    let written = match stored {
        Some(stored) if stored == merged => return Ok(()),
        Some(_) => chaos.api(SECRETS).replace::<IgnoredAny>(name, &merged).await,
        None => chaos.api(SECRETS).create(&merged).await,
    };
    written.map(drop).with_context(|| format!("cannot write Secret {name:?}"))
}

/// Writes `news`, and completes the request if that leaves no answer missing.
async fn conclude<A: Answers>(
    chaos: &Chaos,
    request: &Request<A>,
    news: A,
    awaited: &Awaited,
) -> anyhow::Result<Next> {
    let mut patch = RequestStatus { answers: news, ..Default::default() };
    if awaited.have_all(|provider| request.status.answers.has(provider) || patch.answers.has(provider)) {
        patch.status = COMPLETED.into();
        patch.completed = Some(Time::at(Timestamp::now()));
    } else if request.status.status.is_empty() {
        patch.status = PENDING.into();
    }
    if patch != RequestStatus::default() {
        chaos.write_status::<IgnoredAny>(A::KIND, &request.metadata, &patch).await?;
    }
    Ok(awaited.changes_in().map_or(Next::OnChange, Next::After))
}

pub async fn delete<A: Answers>(chaos: &Chaos, request: &Request<A>) -> Next {
    let (kind, name) = (A::KIND.kind, &request.metadata.name);
    match chaos.delete(A::KIND, name, &request.metadata.uid).await {
        Ok(()) => {
            info!(kind, name, "deleted an old request");
            Next::OnChange
        }
        Err(error) => {
            warn!(kind, name, %error, "cannot delete an old request");
            RECHECK
        }
    }
}
