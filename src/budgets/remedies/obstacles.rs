//! What forbids a surge and is in no watch: a volume that only one node can mount, and selectors that a
//! detached pod would fall out of.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use crate::{
    budgets::api::surge::TEMPLATE_HASH,
    runtime::{
        meta::{Meta, null_as_default},
        selector::Selector,
    },
};

#[derive(Default, Deserialize)]
pub struct Object<Spec> {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodSpec {
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<ClaimName>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimName {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    access_modes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServiceSpec {
    #[serde(deserialize_with = "null_as_default")]
    selector: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicySpec {
    pod_selector: LabelSelector,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    #[serde(alias = "to")]
    from: Vec<Peer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Peer {
    pod_selector: LabelSelector,
}

/// A pod, with the objects in its namespace that bear on it.
#[derive(Default)]
pub struct Surroundings {
    pub pod: Object<PodSpec>,
    pub claims: Vec<Object<ClaimSpec>>,
    pub services: Vec<Object<ServiceSpec>>,
    pub policies: Vec<Object<PolicySpec>>,
}

impl Object<PodSpec> {
    pub fn claim_names(&self) -> impl Iterator<Item = &str> {
        self.spec
            .volumes
            .iter()
            .filter_map(|volume| Some(&*volume.persistent_volume_claim.as_ref()?.claim_name))
    }
}

impl Surroundings {
    pub fn obstacle(&self) -> Option<String> {
        let mut without_hash = self.pod.metadata.labels.clone();
        without_hash.remove(TEMPLATE_HASH);
        let would_change = |selector: &LabelSelector| {
            Selector::try_from(selector).is_ok_and(|selector| {
                selector.matches(&self.pod.metadata.labels) != selector.matches(&without_hash)
            })
        };
        let claims = self
            .claims
            .iter()
            .filter(|claim| !claim.spec.access_modes.iter().any(|mode| mode.ends_with("Many")));
        let services = self.services.iter().filter(|service| {
            would_change(&LabelSelector {
                match_labels: Some(service.spec.selector.clone()),
                match_expressions: None,
            })
        });
        let policies = self.policies.iter().filter(|Object { spec, .. }| {
            let peers = spec.ingress.iter().chain(&spec.egress).flat_map(|rule| &rule.from);
            peers.map(|peer| &peer.pod_selector).chain([&spec.pod_selector]).any(would_change)
        });
        (claims.map(|claim| format!("its claim {} is ReadWriteOnce", claim.metadata.name)))
            .chain(
                services
                    .map(|service| format!("Service {} selects on {TEMPLATE_HASH}", service.metadata.name)),
            )
            .chain(
                policies.map(|policy| {
                    format!("NetworkPolicy {} selects on {TEMPLATE_HASH}", policy.metadata.name)
                }),
            )
            .next()
    }
}
