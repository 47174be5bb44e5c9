//! Reads what may stand in the way of a surge.

use kube::Client;

use crate::{
    budgets::remedies::obstacles::{Object, PodSpec, Surroundings},
    runtime::{
        client::ApiError,
        discovery::{Kind, PODS},
    },
};

const CLAIMS: Kind =
    Kind { group: "", versions: &["v1"], kind: "PersistentVolumeClaim", plural: "persistentvolumeclaims" };
const SERVICES: Kind = Kind { group: "", versions: &["v1"], kind: "Service", plural: "services" };
const POLICIES: Kind =
    Kind { group: "networking.k8s.io", versions: &["v1"], kind: "NetworkPolicy", plural: "networkpolicies" };

pub async fn read(client: &Client, namespace: &str, pod: &str) -> Result<Surroundings, ApiError> {
    let [pods, claims, services, policies] =
        [PODS, CLAIMS, SERVICES, POLICIES].map(|kind| kind.preferred().api(client, namespace));
    let (pod, services, policies) =
        tokio::try_join!(pods.get::<Object<PodSpec>>(pod), services.list(""), policies.list(""))?;
    let pod = pod.unwrap_or_default();
    let claims = futures::future::try_join_all(pod.claim_names().map(|name| claims.get(name))).await?;
    Ok(Surroundings { pod, claims: claims.into_iter().flatten().collect(), services, policies })
}
