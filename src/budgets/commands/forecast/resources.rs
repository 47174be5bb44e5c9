//! Amounts of CPU, memory and other resources, and how much of them a pod requests.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource,
};

use crate::runtime::quantity::Quantity;

/// Thousandths of each resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Amounts(pub BTreeMap<String, i128>);

impl Amounts {
    /// Leaves out an amount that is no quantity.
    pub fn parse(written: Option<&BTreeMap<String, resource::Quantity>>) -> Self {
        let mut amounts = Self::default();
        for (resource, amount) in written.into_iter().flatten() {
            if let Ok(amount) = amount.0.parse::<Quantity>() {
                amounts.0.insert(resource.clone(), amount.thousandths());
            }
        }
        amounts
    }

    /// What the scheduler sets aside for a pod, which is the most that its containers request at one time.
    pub fn requested_by(spec: &PodSpec) -> Self {
        Self::peak_of(spec, |resources| resources.requests.as_ref())
    }

    pub fn limits_of(spec: &PodSpec) -> Self {
        Self::peak_of(spec, |resources| resources.limits.as_ref())
    }

    fn peak_of(
        spec: &PodSpec,
        field: fn(&ResourceRequirements) -> Option<&BTreeMap<String, resource::Quantity>>,
    ) -> Self {
        let requests =
            |resources: &Option<ResourceRequirements>| Self::parse(resources.as_ref().and_then(field));
        // An init container runs alone, but for the sidecars that have started before it.
        let (mut total, mut peak) = (Self::default(), Self::default());
        for init in spec.init_containers.iter().flatten() {
            let mut during = total.clone();
            during.add(&requests(&init.resources));
            peak.merge(&during, i128::max);
            if init.restart_policy.as_deref() == Some("Always") {
                total = during;
            }
        }
        for container in &spec.containers {
            total.add(&requests(&container.resources));
        }
        total.merge(&peak, i128::max);
        // A request for the pod as a whole replaces the sum of its containers' requests.
        total.0.extend(requests(&spec.resources).0);
        total.add(&Self::parse(spec.overhead.as_ref()));
        total.0.insert("pods".into(), 1000);
        total
    }

    pub fn of(&self, resource: &str) -> i128 {
        self.0.get(resource).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Self) {
        self.merge(other, i128::saturating_add);
    }

    /// `times` may be negative.
    pub fn add_times(&mut self, other: &Self, times: i128) {
        self.merge(other, |own, amount| own.saturating_add(amount.saturating_mul(times)));
    }

    /// Combines each amount of `other` with this one's, which is zero if it has none.
    fn merge(&mut self, other: &Self, combine: impl Fn(i128, i128) -> i128) {
        for (resource, amount) in &other.0 {
            match self.0.get_mut(resource) {
                Some(own) => *own = combine(*own, *amount),
                None => _ = self.0.insert(resource.clone(), combine(0, *amount)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_pod_requests_the_most_that_runs_at_once() {
        let cpu = |spec: Value| Amounts::requested_by(&from_value(spec).unwrap()).of("cpu");
        let asks = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"resources": {"requests": {"cpu": "1"}}, "restartPolicy": "Always"});
        assert_eq!(cpu(json!({"containers": [asks("250m"), asks("1.5"), {}]})), 1750);
        assert_eq!(cpu(json!({"containers": [asks("1")], "initContainers": [asks("3"), sidecar]})), 3000);
        assert_eq!(cpu(json!({"containers": [asks("1")], "initContainers": [sidecar, asks("3")]})), 4000);
        assert_eq!(cpu(json!({"containers": [asks("4")], "initContainers": [sidecar, asks("3")]})), 5000);
        let whole = json!({"containers": [asks("1")], "resources": asks("2")["resources"], "overhead": {"cpu": "10m"}});
        assert_eq!(cpu(whole), 2010);
    }
}
