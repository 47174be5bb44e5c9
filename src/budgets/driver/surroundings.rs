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

pub const NETWORK_POLICIES: Kind =
    Kind { group: "networking.k8s.io", versions: &["v1"], kind: "NetworkPolicy", plural: "networkpolicies" };

pub async fn read(client: &Client, namespace: &str, pod: &str) -> Result<Surroundings, ApiError> {
    let [services, policies, pods, claims] =
        [SERVICES, NETWORK_POLICIES, PODS, CLAIMS].map(|kind| kind.preferred().api(client, namespace));
    let (services, policies, pod) =
        tokio::try_join!(services.list(""), policies.list(""), pods.get::<Pod>(pod))?;
    let pod = pod.unwrap_or_default();
    let claims = futures::future::try_join_all(claim_names(&pod).map(|name| claims.get(name))).await?;
    Ok(Surroundings { pod, claims: claims.into_iter().flatten().collect(), services, policies })
}
