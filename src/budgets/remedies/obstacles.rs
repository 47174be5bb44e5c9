//! What forbids a surge and is in no watch: a volume that only one node can mount, and selectors that a
//! detached pod would fall out of.

use k8s_openapi::{
    api::{
        core::v1::{PersistentVolumeClaim, Pod, Service},
        networking::v1::{NetworkPolicy, NetworkPolicySpec},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::ResourceExt;

use crate::{budgets::api::surge::TEMPLATE_HASH, runtime::selector::Selector};

/// A pod, with the objects in its namespace that bear on it.
#[derive(Default)]
pub struct Surroundings {
    pub pod: Pod,
    /// The claims that the pod mounts.
    pub claims: Vec<PersistentVolumeClaim>,
    pub services: Vec<Service>,
    pub policies: Vec<NetworkPolicy>,
}

pub fn claim_names(pod: &Pod) -> impl Iterator<Item = &str> {
    let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
    volumes.filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
}

impl Surroundings {
    /// Why the pod cannot be moved by a surge, if anything here is in the way.
    pub fn obstacle(&self) -> Option<String> {
        for claim in &self.claims {
            let mut modes = claim.spec.iter().flat_map(|spec| &spec.access_modes).flatten();
            if !modes.any(|mode| mode.ends_with("Many")) {
                return Some(format!("its claim {} is ReadWriteOnce", claim.name_any()));
            }
        }
        for service in &self.services {
            let match_labels = service.spec.as_ref().and_then(|spec| spec.selector.clone());
            if self.depends_on_hash(&LabelSelector { match_labels, match_expressions: None }) {
                return Some(format!("Service {} selects on {TEMPLATE_HASH}", service.name_any()));
            }
        }
        for policy in &self.policies {
            if policy.spec.iter().flat_map(pod_selectors).any(|selector| self.depends_on_hash(selector)) {
                return Some(format!("NetworkPolicy {} selects on {TEMPLATE_HASH}", policy.name_any()));
            }
        }
        None
    }

    /// Whether `selector` would see the pod differently once it is detached.
    fn depends_on_hash(&self, selector: &LabelSelector) -> bool {
        let Ok(selector) = Selector::try_from(selector) else { return false };
        let mut without_hash = self.pod.labels().clone();
        without_hash.remove(TEMPLATE_HASH);
        selector.matches(self.pod.labels()) != selector.matches(&without_hash)
    }
}

/// The selector of the pods that a policy is for, and those of all its peers.
fn pod_selectors(spec: &NetworkPolicySpec) -> impl Iterator<Item = &LabelSelector> {
    let sources = spec.ingress.iter().flatten().flat_map(|rule| &rule.from);
    let destinations = spec.egress.iter().flatten().flat_map(|rule| &rule.to);
    let peers = sources.chain(destinations).flatten().filter_map(|peer| peer.pod_selector.as_ref());
    peers.chain(&spec.pod_selector)
}
