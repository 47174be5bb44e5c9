//! What forbids a surge and is in no watch: a volume that only one node can mount, selectors that a
//! detached pod would fall out of, and rules of placement that it would still count in.

use k8s_openapi::{
    api::{
        core::v1::{PersistentVolumeClaim, Pod, PodAffinityTerm, Service},
        networking::v1::{NetworkPolicy, NetworkPolicySpec},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::ResourceExt;

use crate::{budgets::api::surge::TEMPLATE_HASH, runtime::selector::Selector};

const HOSTNAME: &str = "kubernetes.io/hostname";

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
    /// Its Deployment wants `replicas` pods.
    pub fn obstacle(&self, replicas: u32, is_node_drained: bool) -> Option<String> {
        if let Some(claim) = self.claims.iter().find(|claim| !self.can_be_shared(claim)) {
            return Some(format!("its claim {} is ReadWriteOnce", claim.name_any()));
        }
        if replicas > 1
            && let Some(why) = self.spread(is_node_drained).or_else(|| self.anti_affinity())
        {
            return Some(why);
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

    /// Whether two nodes can mount the claim as this pod does.
    fn can_be_shared(&self, claim: &PersistentVolumeClaim) -> bool {
        let modes = Vec::from_iter(claim.spec.iter().flat_map(|spec| &spec.access_modes).flatten());
        let has = |wanted: &str| modes.iter().any(|mode| *mode == wanted);
        let volumes = self.pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
        let mut mounts = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let only_reads =
            mounts.all(|mount| mount.claim_name != claim.name_any() || mount.read_only == Some(true));
        has("ReadWriteMany") || (has("ReadOnlyMany") && (only_reads || !has("ReadWriteOnce")))
    }

    /// The scheduler would count the detached pod in its domain, and so send the replacement to another.
    /// Hosts are no obstacle: the pod leaves its own in any case, and an autoscaler can add one.
    fn spread(&self, is_node_drained: bool) -> Option<String> {
        for constraint in self.pod.spec.as_ref()?.topology_spread_constraints.iter().flatten() {
            let key = &constraint.topology_key;
            let tells_sets_apart =
                constraint.match_label_keys.iter().flatten().any(|key| key == TEMPLATE_HASH);
            let skips_node = is_node_drained && constraint.node_taints_policy.as_deref() == Some("Honor");
            if constraint.when_unsatisfiable == "DoNotSchedule"
                && key != HOSTNAME
                && !tells_sets_apart
                && !skips_node
                && constraint.label_selector.as_ref().is_some_and(|selector| self.selects(selector).1)
            {
                return Some(format!(
                    "its required spread over {key} would count the detached pod; add matchLabelKeys: \
                     [{TEMPLATE_HASH}] to that constraint"
                ));
            }
        }
        None
    }

    /// The detached pod would keep its replacement out of its domain. `matchLabelKeys` does not change that,
    /// because the scheduler also applies the terms of the pods that are running.
    fn anti_affinity(&self) -> Option<String> {
        let rules = self.pod.spec.as_ref()?.affinity.as_ref()?.pod_anti_affinity.as_ref()?;
        let repels_own_pods = |term: &&PodAffinityTerm| {
            let namespaces = term.namespaces.as_deref().unwrap_or_default();
            let applies_here = namespaces.is_empty()
                || term.namespace_selector.is_some()
                || namespaces.iter().any(|name| Some(name) == self.pod.metadata.namespace.as_ref());
            let (before, after) =
                term.label_selector.as_ref().map(|selector| self.selects(selector)).unwrap_or_default();
            term.topology_key != HOSTNAME && applies_here && (before || after)
        };
        let term = rules
            .required_during_scheduling_ignored_during_execution
            .iter()
            .flatten()
            .find(repels_own_pods)?;
        Some(format!(
            "its required anti-affinity over {} would count the detached pod; replace it with a topology spread \
             constraint that has matchLabelKeys: [{TEMPLATE_HASH}]",
            term.topology_key
        ))
    }

    /// Whether `selector` would see the pod differently once it is detached.
    fn depends_on_hash(&self, selector: &LabelSelector) -> bool {
        let (before, after) = self.selects(selector);
        before != after
    }

    /// Whether `selector` matches the pod now, and once it is detached.
    fn selects(&self, selector: &LabelSelector) -> (bool, bool) {
        let Ok(selector) = Selector::try_from(selector) else { return (false, false) };
        let mut without_hash = self.pod.labels().clone();
        without_hash.remove(TEMPLATE_HASH);
        (selector.matches(self.pod.labels()), selector.matches(&without_hash))
    }
}

/// Only such a Service can be an obstacle.
pub fn service_mentions_hash(service: &Service) -> bool {
    service.spec.iter().flat_map(|spec| &spec.selector).any(|selector| selector.contains_key(TEMPLATE_HASH))
}

/// Only such a NetworkPolicy can be an obstacle.
pub fn policy_mentions_hash(policy: &NetworkPolicy) -> bool {
    let mut selectors = policy.spec.iter().flat_map(pod_selectors);
    selectors
        .any(|selector| Selector::try_from(selector).is_ok_and(|selector| selector.mentions(TEMPLATE_HASH)))
}

/// The selector of the pods that a policy is for, and those of all its peers.
fn pod_selectors(spec: &NetworkPolicySpec) -> impl Iterator<Item = &LabelSelector> {
    let sources = spec.ingress.iter().flatten().flat_map(|rule| &rule.from);
    let destinations = spec.egress.iter().flatten().flat_map(|rule| &rule.to);
    let peers = sources.chain(destinations).flatten().filter_map(|peer| peer.pod_selector.as_ref());
    peers.chain(&spec.pod_selector)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn obstacle(mut spec: Value, claims: Value, replicas: u32) -> bool {
        spec["containers"] = json!([]);
        let metadata = json!({"namespace": "shop", "labels": {"app": "web", TEMPLATE_HASH: "a"}});
        let pod = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let surroundings =
            Surroundings { pod, claims: from_value(claims).unwrap(), ..Surroundings::default() };
        surroundings.obstacle(replicas, true).is_some()
    }

    fn changed(mut base: Value, changes: &Value) -> Value {
        json_patch::merge(&mut base, changes);
        base
    }

    #[test]
    fn only_a_required_rule_beyond_the_host_that_counts_the_detached_pod_is_in_the_way() {
        let rule = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}});
        let of_one_set = json!({"labelSelector": {"matchLabels": {TEMPLATE_HASH: "a"}}});
        // Each change, and whether a spread and an anti-affinity are then in the way.
        let cases = [
            (json!({}), true, true),
            (json!({"topologyKey": HOSTNAME}), false, false),
            (json!({"labelSelector": {"matchLabels": {"app": "db"}}}), false, false),
            (json!({"labelSelector": null}), false, false),
            (json!({"matchLabelKeys": [TEMPLATE_HASH]}), false, true),
            (of_one_set, false, true),
            (json!({"whenUnsatisfiable": "ScheduleAnyway"}), false, true),
            (json!({"nodeTaintsPolicy": "Honor"}), false, true),
            (json!({"namespaces": ["other"]}), true, false),
            (json!({"namespaces": ["other", "shop"]}), true, true),
        ];
        for (changes, by_spread, by_affinity) in cases {
            let required =
                changed(rule.clone(), &json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
            let spread = json!({"topologySpreadConstraints": [changed(required, &changes)]});
            let terms =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": [changed(rule.clone(), &changes)]});
            let affinity = json!({"affinity": {"podAntiAffinity": terms}});
            for (spec, expected) in [(spread, by_spread), (affinity, by_affinity)] {
                assert_eq!(obstacle(spec.clone(), json!([]), 2), expected, "{spec}");
                assert!(!obstacle(spec, json!([]), 1));
            }
        }
    }

    #[test]
    fn a_claim_is_in_the_way_unless_two_nodes_can_mount_it_as_the_pod_does() {
        let cases = [
            (json!(["ReadWriteOnce"]), true, true),
            (json!(["ReadWriteOncePod"]), false, true),
            (json!(["ReadWriteOnce", "ReadOnlyMany"]), false, true),
            (json!(["ReadWriteOnce", "ReadOnlyMany"]), true, false),
            (json!(["ReadOnlyMany"]), false, false),
            (json!(["ReadWriteOnce", "ReadWriteMany"]), false, false),
        ];
        for (modes, read_only, expected) in cases {
            let volume =
                json!({"name": "v", "persistentVolumeClaim": {"claimName": "data", "readOnly": read_only}});
            let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": modes}});
            assert_eq!(
                obstacle(json!({"volumes": [volume]}), json!([claim]), 1),
                expected,
                "{modes} {read_only}"
            );
        }
    }
}
