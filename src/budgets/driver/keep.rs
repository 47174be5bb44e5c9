//! Makes the reads that the keeper asks for.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use kube::Client;

use super::calls::CALL_LIMIT;
use crate::{
    budgets::{
        api::keep::{self, KEEP},
        keep::io::{Call, Reply},
    },
    runtime::{
        client::{ApiError, within},
        discovery::{CLAIMS, NAMESPACES, SERVICES},
        meta::MetaOnly,
    },
};

pub async fn call(client: &Client, call: Call) -> Reply {
    within(CALL_LIMIT, read(client, call)).await.unwrap_or_else(|error| Reply::Failed(error.to_string()))
}

async fn read(client: &Client, call: Call) -> Result<Reply, ApiError> {
    Ok(match call {
        Call::IsLetGo(namespace, workload) => {
            let (api, name) =
                match workload.as_ref().and_then(|it| Some((it.name.watched_kind()?, &it.name.name))) {
                    Some((kind, name)) => (kind.preferred().api(client, &namespace), &**name),
                    None => (NAMESPACES.preferred().api(client, ""), &*namespace),
                };
            let is_let_go = api.get_metadata(name).await?.is_none_or(|MetaOnly { metadata }| {
                workload.as_ref().is_some_and(|workload| !workload.matches_uid(&metadata.uid))
                    || metadata.is_terminating()
                    || keep::read(metadata.annotation(KEEP)) == Some(false)
            });
            Reply::IsLetGo(namespace, workload, is_let_go)
        }
        Call::ServiceSelectors(namespace) => {
            let services = match SERVICES.preferred().api(client, &namespace).list::<Service>("").await {
                // Without the right no rename is recognised, which must not switch the protection off.
                Err(error) if error.is_forbidden() => Vec::new(),
                listed => listed?,
            };
            let staying =
                services.into_iter().filter(|service| service.metadata.deletion_timestamp.is_none());
            Reply::ServiceSelectors(staying.filter_map(|service| service.spec?.selector).collect())
        }
        Call::CountBoundClaims(namespace) => {
            let claims = CLAIMS.preferred().api(client, &namespace).list::<PersistentVolumeClaim>("").await?;
            let is_bound = |claim: &&PersistentVolumeClaim| {
                let phase = claim.status.as_ref().and_then(|status| status.phase.as_deref());
                claim.metadata.deletion_timestamp.is_none() && phase == Some("Bound")
            };
            Reply::BoundClaims(claims.iter().filter(is_bound).count())
        }
    })
}
