//! Whether a namespace's ResourceQuotas let one more pod be created.

use k8s_openapi::api::core::v1::{ResourceQuota, ScopedResourceSelectorRequirement};

use super::{needs::Needs, resources::Amounts};

#[derive(Clone, Debug, Default)]
pub struct Quotas(Vec<Quota>);

#[derive(Clone, Debug)]
struct Quota {
    name: String,
    scopes: Vec<ScopedResourceSelectorRequirement>,
    hard: Amounts,
    used: Amounts,
}

impl Quotas {
    pub fn insert(&mut self, ResourceQuota { metadata, spec, status }: ResourceQuota) {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let mut scopes =
            spec.scope_selector.and_then(|selector| selector.match_expressions).unwrap_or_default();
        for scope_name in spec.scopes.into_iter().flatten() {
            scopes.push(ScopedResourceSelectorRequirement {
                scope_name,
                operator: "Exists".into(),
                values: None,
            });
        }
        self.0.push(Quota {
            name: metadata.name.unwrap_or_default(),
            scopes,
            hard: Amounts::parse(status.hard.as_ref()),
            used: Amounts::parse(status.used.as_ref()),
        });
    }

    /// Says which quota has no room for a further pod with these needs, if any has none.
    pub fn refusal(&self, needs: &Needs) -> Option<String> {
        for quota in self.0.iter().filter(|quota| quota.applies_to(needs)) {
            for (resource, hard) in &quota.hard.0 {
                let wanted = usage(needs, resource);
                if wanted > 0 && quota.used.of(resource).saturating_add(wanted) > *hard {
                    return Some(format!("ResourceQuota {} has no {resource} left", quota.name));
                }
            }
        }
        None
    }

    /// Notes that `pods` more pods with these needs exist. It may be negative.
    pub fn charge(&mut self, needs: &Needs, pods: i128) {
        for quota in self.0.iter_mut().filter(|quota| quota.applies_to(needs)) {
            for resource in quota.hard.0.keys() {
                let used = quota.used.0.entry(resource.clone()).or_default();
                *used = used.saturating_add(usage(needs, resource).saturating_mul(pods));
            }
        }
    }
}

/// How much a pod uses of what a quota calls `resource`.
fn usage(needs: &Needs, resource: &str) -> i128 {
    if let Some(name) = resource.strip_prefix("limits.") {
        return needs.limits.of(name);
    }
    needs
        .requests
        .of(resource.strip_prefix("requests.").or(resource.strip_prefix("count/")).unwrap_or(resource))
}

impl Quota {
    fn applies_to(&self, needs: &Needs) -> bool {
        let is_best_effort =
            ["cpu", "memory"].iter().all(|name| needs.requests.of(name) == 0 && needs.limits.of(name) == 0);
        self.scopes.iter().all(|scope| {
            let is_listed =
                scope.values.iter().flatten().any(|value| Some(value) == needs.priority_class.as_ref());
            match (scope.scope_name.as_str(), scope.operator.as_str()) {
                ("Terminating", _) => needs.has_active_deadline,
                ("NotTerminating", _) => !needs.has_active_deadline,
                ("BestEffort", _) => is_best_effort,
                ("NotBestEffort", _) => !is_best_effort,
                ("PriorityClass", "In") => is_listed,
                ("PriorityClass", "NotIn") => !is_listed,
                ("PriorityClass", operator) => needs.priority_class.is_some() == (operator == "Exists"),
                _ => false,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::PodSpec;
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_quota_refuses_the_pod_that_would_exceed_it_within_its_scope() {
        let resources = json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2"}});
        let spec = json!({"containers": [{"resources": resources}], "priorityClassName": "high"});
        let needs = Needs::from(from_value::<PodSpec>(spec).unwrap());
        let of_class = |class| json!({"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [class]}]}});
        let room = |resource: &str, spec: Value| {
            let mut quotas = Quotas::default();
            quotas.insert(
                from_value(
                    json!({"spec": spec, "status": {"hard": {resource: "5"}, "used": {resource: "1"}}}),
                )
                .unwrap(),
            );
            (0..9).find(|_| {
                let is_full = quotas.refusal(&needs).is_some();
                quotas.charge(&needs, 1);
                is_full
            })
        };
        for (resource, pods) in [
            ("pods", Some(4)),
            ("count/pods", Some(4)),
            ("cpu", Some(4)),
            ("limits.cpu", Some(2)),
            ("memory", None),
        ] {
            assert_eq!(room(resource, json!({})), pods, "{resource}");
        }
        assert_eq!([room("pods", of_class("high")), room("pods", of_class("low"))], [Some(4), None]);
        assert_eq!(room("pods", json!({"scopes": ["BestEffort"]})), None);
    }
}
