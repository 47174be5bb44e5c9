//! Budgets and policies, from the model's rules to manifests and back.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Status, app_name, app_number, label, owners::chain, read, user};
use crate::budgets::{
    api::PodUnavailableBudget,
    policies::StoredPolicy,
    simulation::model::{
        Annotations, Budget, Caller, Choice, Grouping, Limit, Minutes, Namespace, Policy, Role, Rules,
    },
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
        "levee.dev/rollouts": if rules.is_careful { "careful" } else if rules.frees_rollouts { "free" } else { "paced" },
        "levee.dev/forced-drains": if rules.admits_forced_drains { "admit" } else { "refuse" },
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
    if let Some((from, to)) = rules.outside_window {
        set("window", &format!("09:{to:02}-09:{from:02} Europe/Berlin"));
    }
    if let Some(minutes) = rules.freeze {
        set("freeze", &freeze(minutes));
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

/// A run begins at 8:00 UTC, which is 9:00 in Berlin.
fn freeze((from, to): Minutes) -> String {
    format!("2027-01-15T08:{from:02}/2027-01-15T08:{to:02} UTC")
}

/// The two minutes that follow a colon in a window or a freeze.
fn minutes(text: &str) -> Minutes {
    let minutes = Vec::from_iter(text.split(':').skip(1).map(|rest| rest[..2].parse::<u64>().unwrap()));
    (minutes[0].min(minutes[1]), minutes[0].max(minutes[1]))
}

pub fn workload_annotations(annotations: Annotations) -> Value {
    let all = [
        ("max-unavailable", annotations.max_unavailable.map(|pods| pods.to_string())),
        ("surge", annotations.surge.map(|surge| surge.to_string())),
        ("mode", annotations.audit.map(|audit| if audit { "audit" } else { "enforce" }.to_owned())),
        ("freeze", annotations.freeze.map(freeze)),
        ("deadline", annotations.is_garbled.then(|| "soon".to_owned())),
    ];
    all.into_iter().filter_map(|(name, value)| Some((format!("levee.dev/{name}"), value?))).collect()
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
    let mut spec = json!({"template": template, "binding": policy.binding, "keepAfter": "1m"});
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
    let labels = &spec["selector"]["matchLabels"];
    let choice = match (spec["targetRef"]["name"].as_str(), labels["app"].as_str().map(app_number)) {
        (Some(name), _) => Choice::Target(app_number(name)),
        (_, Some(app)) if labels["role"].is_string() => Choice::Replicas(app),
        (_, Some(app)) if labels["parity"].is_string() => Choice::Even(app),
        (_, Some(app)) => Choice::App(app),
        (None, None) if labels["tier"] == "all" => Choice::All,
        (None, None) => panic!("{spec}"),
    };
    let limit = match &spec["maxUnavailable"] {
        Value::String(percent) => {
            Limit::MaxUnavailablePercent(percent.trim_end_matches('%').parse().unwrap())
        }
        pods => Limit::MaxUnavailable(pods.as_u64().unwrap() as usize),
    };
    let setting =
        |name: &str| manifest.metadata.annotations.get(&format!("levee.dev/{name}")).map(String::as_str);
    let has = |name: &str, value: &str| setting(name) == Some(value);
    let role = manifest.metadata.labels.get("levee.dev/binding").map(|role| match role.as_str() {
        "floor" => Role::Floor,
        "ceiling" => Role::Ceiling,
        "team" => Role::Team,
        other => panic!("{other}"),
    });
    Rules {
        evictions_only: spec["protectOperations"] == json!(["EVICT"]),
        audit: has("mode", "audit"),
        admits_when_down: has("when-down", "admit"),
        frees_rollouts: !has("rollouts", "paced"),
        is_careful: has("rollouts", "careful"),
        admits_forced_drains: has("forced-drains", "admit"),
        deadline: setting("deadline").map(|deadline| deadline.trim_end_matches("ms").parse().unwrap()),
        outside_window: setting("window").map(minutes),
        freeze: setting("freeze").map(minutes),
        role,
        surge: has("surge", "true"),
        ..Rules::new(choice, limit)
    }
}
