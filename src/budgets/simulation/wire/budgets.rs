//! Budgets and policies, from the model's rules to manifests and back.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Status, app_name, app_number, label, owners::chain, read, user};
use crate::budgets::{
    api::PodUnavailableBudget,
    policies::StoredPolicy,
    simulation::model::{Budget, Caller, Choice, Grouping, Limit, Namespace, Policy, Rules},
};

/// A budget without its status, UID, version and generation.
pub type Manifest = PodUnavailableBudget;

/// A spec without the part that chooses the pods.
fn spec(rules: &Rules) -> Value {
    let mut spec = match rules.limit {
        Limit::MaxUnavailable(pods) => json!({"maxUnavailable": pods}),
        Limit::MaxUnavailablePercent(percent) => json!({"maxUnavailable": format!("{percent}%")}),
        Limit::MinAvailable(pods) => json!({"minAvailable": pods}),
        Limit::MinAvailablePercent(percent) => json!({"minAvailable": format!("{percent}%")}),
    };
    if rules.evictions_only {
        spec["protectOperations"] = json!(["EVICT"]);
    }
    spec
}

fn annotations(rules: &Rules) -> Value {
    let mut annotations = json!({
        "levee.dev/mode": if rules.audit { "audit" } else { "enforce" },
        "levee.dev/when-down": if rules.admits_when_down { "admit" } else { "refuse" },
        "levee.dev/rollouts": if rules.frees_rollouts { "free" } else { "paced" },
    });
    let mut set = |name: &str, value: &str| annotations[format!("levee.dev/{name}")] = value.into();
    if rules.exempts_operator {
        set("exempt-users", user(Caller::Operator));
    }
    if rules.by_zone {
        set("topology-key", "zone");
    }
    if rules.surge {
        set("surge", "true");
    }
    if let Some(deadline) = rules.deadline {
        set("deadline", &format!("{deadline}ms"));
    }
    if rules.min_ready > 0 {
        set("min-ready", &format!("{}ms", rules.min_ready));
    }
    if rules.gate {
        set("gate", "http://:80/");
    }
    match rules.grouping {
        Some(Grouping::Gangs(key)) => set("gang-key", label(key)),
        Some(Grouping::Shards(key)) => set("shard-key", label(key)),
        None => {}
    }
    annotations
}

pub fn manifest(name: &str, rules: &Rules, namespace: &Namespace) -> Manifest {
    let mut spec = spec(rules);
    let selector = |labels| ("selector", json!({"matchLabels": labels}));
    let (field, value) = match rules.choice {
        Choice::App(app) => selector(json!({"app": app_name(app)})),
        Choice::Replicas(app) => selector(json!({"app": app_name(app), "role": "replica"})),
        Choice::Even(app) => selector(json!({"app": app_name(app), "parity": "0"})),
        Choice::All => selector(json!({"tier": "all"})),
        Choice::Target(app) => {
            let (api_version, kind) = chain(namespace.apps[app].shape).last().unwrap();
            ("targetRef", json!({"apiVersion": api_version, "kind": kind, "name": app_name(app)}))
        }
    };
    spec[field] = value;
    read(json!({"metadata": {"name": name, "annotations": annotations(rules)}, "spec": spec}))
}

pub fn with_recount(manifest: &Manifest, token: u64) -> Manifest {
    let mut manifest = manifest.clone();
    Arc::make_mut(&mut manifest.metadata.annotations)
        .insert("status.levee.dev/recount".into(), token.to_string());
    manifest
}

pub fn budget(budget: &Budget) -> PodUnavailableBudget {
    let mut object = PodUnavailableBudget {
        status: budget.status.as_deref().cloned(),
        ..Manifest::clone(&budget.manifest)
    };
    object.metadata.uid = budget.uid.to_string();
    object.metadata.resource_version = budget.version.to_string();
    object.metadata.generation = budget.generation.into();
    object
}

/// What OpenKruise's CRD keeps of a status.
pub fn pruned(status: &Status) -> Status {
    const KEPT: [&str; 7] = [
        "observedGeneration",
        "totalReplicas",
        "desiredAvailable",
        "currentAvailable",
        "unavailableAllowed",
        "disruptedPods",
        "unavailablePods",
    ];
    let Value::Object(mut fields) = json!(status) else { unreachable!("a status is an object") };
    fields.retain(|name, _| KEPT.contains(&name.as_str()));
    read(Value::Object(fields))
}

pub fn policy(name: &str, policy: &Policy) -> Box<StoredPolicy> {
    let template =
        json!({"metadata": {"annotations": annotations(&policy.template)}, "spec": spec(&policy.template)});
    let mut spec = json!({"template": template});
    if policy.only_production {
        spec["namespaceSelector"] = json!({"matchLabels": {"stage": "production"}});
    }
    if let Some(app) = policy.only_app {
        spec["podSelector"] = json!({"matchLabels": {"app": app_name(app)}});
    }
    let metadata = json!({
        "name": name, "uid": policy.uid.to_string(), "resourceVersion": policy.version.to_string(),
        "generation": policy.generation,
    });
    Box::new(StoredPolicy::new(read(json!({"metadata": metadata, "spec": spec, "status": policy.status}))))
}

/// What a budget means that levee has written for a policy. It panics on anything that no policy here asks for.
pub fn generated_rules(manifest: &Manifest) -> Rules {
    let spec = json!(manifest.spec);
    let choice = match spec["targetRef"]["name"].as_str() {
        Some(name) => Choice::Target(app_number(name)),
        None => Choice::App(app_number(spec["selector"]["matchLabels"]["app"].as_str().unwrap())),
    };
    let limit = match &spec["maxUnavailable"] {
        Value::String(percent) => {
            Limit::MaxUnavailablePercent(percent.trim_end_matches('%').parse().unwrap())
        }
        pods => Limit::MaxUnavailable(pods.as_u64().unwrap() as usize),
    };
    let has = |name: &str, value: &str| {
        manifest.metadata.annotations.get(&format!("levee.dev/{name}")).is_some_and(|found| found == value)
    };
    Rules {
        evictions_only: spec["protectOperations"] == json!(["EVICT"]),
        audit: has("mode", "audit"),
        admits_when_down: has("when-down", "admit"),
        frees_rollouts: has("rollouts", "free"),
        surge: has("surge", "true"),
        ..Rules::new(choice, limit)
    }
}
