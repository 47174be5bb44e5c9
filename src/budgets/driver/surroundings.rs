//! Reads what may stand in the way of a surge.

use k8s_openapi::api::core::v1::Pod;
use kube::Client;

use crate::{
    budgets::remedies::obstacles::{Surroundings, claim_names},
    runtime::{
        client::ApiError,
        discovery::{CLAIMS, Kind, PODS, SERVICES},
    },
};

const POLICIES: Kind =
    Kind { group: "networking.k8s.io", versions: &["v1"], kind: "NetworkPolicy", plural: "networkpolicies" };

pub async fn read(client: &Client, namespace: &str, pod: &str) -> Result<Surroundings, ApiError> {
    let mut surroundings = of_namespace(client, namespace).await?;
    turn_to(&mut surroundings, client, namespace, pod).await?;
    Ok(surroundings)
}

/// The part that all pods of a namespace share.
pub async fn of_namespace(client: &Client, namespace: &str) -> Result<Surroundings, ApiError> {
    let [services, policies] = [SERVICES, POLICIES].map(|kind| kind.preferred().api(client, namespace));
    let (services, policies) = tokio::try_join!(services.list(""), policies.list(""))?;
    Ok(Surroundings { services, policies, ..Surroundings::default() })
}

/// Adds `pod` and its claims to the surroundings of its namespace.
pub async fn turn_to(
    surroundings: &mut Surroundings,
    client: &Client,
    namespace: &str,
    pod: &str,
) -> Result<(), ApiError> {
    let [pods, claims] = [PODS, CLAIMS].map(|kind| kind.preferred().api(client, namespace));
    let pod = pods.get::<Pod>(pod).await?.unwrap_or_default();
    let claims = futures::future::try_join_all(claim_names(&pod).map(|name| claims.get(name))).await?;
    (surroundings.pod, surroundings.claims) = (pod, claims.into_iter().flatten().collect());
    Ok(())
}
