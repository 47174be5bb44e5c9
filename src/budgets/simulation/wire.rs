//! The model's objects as the API server would send them, read by levee's own decoders.

use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::model::{App, Budget, Choice, Cluster, Grouping, Limit, Pod, Shape, Time};
pub use crate::budgets::api::Status;
use crate::{
    budgets::{
        api::{Owner, PodUnavailableBudget, RECOUNT, surge::SURGE_STATE},
        index::{
            kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
            node::Node,
            owners::Lookup,
            pod::PodObject,
            workload::{Failure, Workload, WorkloadObject},
        },
    },
    runtime::discovery::Kind,
};

pub const NAMESPACE: &str = "shop";
const CUSTOM: &str = "example.com/v1";

fn read<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

/// The API version and kind of each owner, from the pod upwards. All have the application's name.
fn chain(shape: Shape) -> &'static [(&'static str, &'static str)] {
    match shape {
        Shape::StatefulSet => &[("apps/v1", "StatefulSet")],
        Shape::Database => &[("apps/v1", "StatefulSet"), (CUSTOM, "Shard"), (CUSTOM, "Database")],
        Shape::Deployment => &[("apps/v1", "ReplicaSet"), ("apps/v1", "Deployment")],
        Shape::Rollout => &[("apps/v1", "ReplicaSet"), ("argoproj.io/v1alpha1", "Rollout")],
        Shape::CloneSet => &[("apps.kruise.io/v1alpha1", "CloneSet")],
        Shape::Sharded => &[(CUSTOM, "Sharded")],
        Shape::Sizeless => &[(CUSTOM, "Broker")],
        Shape::Bare => &[],
    }
}

pub fn app_name(app: usize) -> String {
    format!("app{app}")
}

fn owner_references(app: usize, shape: Shape, level: usize) -> Value {
    let reference = |(api_version, kind): &(&str, &str)| json!({"apiVersion": api_version, "kind": kind, "name": app_name(app), "uid": format!("{kind}{app}"), "controller": true});
    chain(shape).get(level).map(reference).into_iter().collect()
}

/// `reports` is whether the cluster is new enough to count a pod's generations. This is written as
/// text, because building each version of each pod as a `Value` would take much of a run's time.
pub fn pod(pod: &Pod, cluster: &Cluster, reports: bool) -> PodObject {
    let Pod { name, uid, version, app, image, .. } = pod;
    let role = if pod.is_primary { "primary" } else { "replica" };
    let template = if pod.relabelled { String::new() } else { format!(r#","app":"app{app}","tier":"all""#) };
    let shape = cluster.apps[*app].shape;
    let hash = if shape == Shape::Deployment && !pod.detached { r#","pod-template-hash":"h""# } else { "" };
    let surge = pod.surge_state.as_ref().map_or(String::new(), |state| format!(r#""{SURGE_STATE}":{state}"#));
    let pending = pod.pending.as_ref().map_or(String::new(), |condition| format!(",{condition}"));
    let owner = chain(shape).get(usize::from(pod.detached)).filter(|_| !pod.released).map_or(String::new(), |(api, kind)| {
        format!(r#"{{"apiVersion":"{api}","kind":"{kind}","name":"app{app}","uid":"{kind}{app}","controller":true}}"#)
    });
    let deleted = if pod.terminating { r#""2030-01-01T00:00:00Z""# } else { "null" };
    let [generation, observed] =
        [pod.generation, pod.status.observed_generation].map(|number| number * u32::from(reports));
    let node = if pod.scheduled { format!("node{}", pod.zone()) } else { String::new() };
    let (phase, container) = match pod.status.run {
        None => ("Pending", String::new()),
        Some(0) => ("Pending", r#"{"name":"app","state":{"waiting":{}}}"#.to_owned()),
        Some(run) => {
            ("Running", format!(r#"{{"name":"app","containerID":"{uid}/{run}","state":{{"running":{{}}}}}}"#))
        }
    };
    let ready = if pod.status.ready { "True" } else { "False" };
    let since = match cluster.needs_true_clocks() {
        true => format!(r#","lastTransitionTime":"{:.0}""#, wall(pod.status.ready_since)),
        false => String::new(),
    };
    let [gang, shard] = [Grouping::Gangs, Grouping::Shards].map(|grouping| grouping.of(pod.slot));
    let text = format!(
        r#"{{"metadata":{{"name":"{name}","uid":"{uid}","resourceVersion":"{version}","generation":{generation},
"labels":{{"gang":"{gang}","shard":"{shard}","role":"{role}"{template}{hash}}},"annotations":{{{surge}}},"ownerReferences":[{owner}],"deletionTimestamp":{deleted}}},
"spec":{{"nodeName":"{node}","containers":[{{"name":"app","image":"app:{image}"}}],"terminationGracePeriodSeconds":30}},
"status":{{"phase":"{phase}","observedGeneration":{observed},"conditions":[{{"type":"Ready","status":"{ready}"{since}}}{pending}],
"containerStatuses":[{container}]}}}}"#
    );
    serde_json::from_str(&text).unwrap()
}

fn owner(index: usize, app: &App, level: usize) -> WorkloadObject {
    let (kind, name) = (chain(app.shape)[level].1, app_name(index));
    read(json!({
        "metadata": {"name": name, "uid": format!("{kind}{index}"), "ownerReferences": owner_references(index, app.shape, level + 1)},
        "spec": {
            "replicas": if matches!(kind, "Database" | "Sharded") { 1 } else { app.size },
            "strategy": if kind == "Deployment" { json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%"}}) } else { json!({}) },
            "selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name, "tier": "all"}}},
        },
        "status": {"selector": format!("app={name}")},
    }))
}

/// Those of an application's owners that are watched.
pub fn workloads(index: usize, app: &App) -> impl Iterator<Item = (Kind, Workload)> {
    chain(app.shape).iter().enumerate().filter_map(move |(level, (_, kind))| {
        let kind =
            [DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS].into_iter().find(|watched| watched.kind == *kind)?;
        Some((kind, owner(index, app, level).reduce(kind)))
    })
}

/// With `forbidden`, levee may read the scale of a custom kind and not the object.
pub fn lookup(cluster: &Cluster, wanted: &Owner, forbidden: bool) -> Lookup {
    let index: usize = wanted.name.name.trim_start_matches("app").parse().unwrap();
    let app = &cluster.apps[index];
    let level = chain(app.shape).iter().position(|(_, kind)| *kind == &*wanted.name.kind).unwrap();
    let object = owner(index, app, level);
    let workload = match (wanted.name.watched_kind(), &*wanted.name.kind) {
        (Some(kind), _) => return Lookup::Found(Box::new(object.reduce(kind))),
        (_, "Shard" | "Broker") => Workload::of(&object.metadata),
        _ => object.reduce_scale(),
    };
    Lookup::Found(Box::new(match forbidden {
        true => Workload { owner: None, hidden: Some(Failure::Forbidden("it".into())), ..workload },
        false => Workload { generation: app.generation.into(), ..workload },
    }))
}

pub fn budget(name: &str, budget: &Budget, cluster: &Cluster) -> PodUnavailableBudget {
    let selector = |labels| json!({"selector": {"matchLabels": labels}});
    let mut spec = match budget.choice {
        Choice::App(app) => selector(json!({"app": app_name(app)})),
        Choice::Replicas(app) => selector(json!({"app": app_name(app), "role": "replica"})),
        Choice::All => selector(json!({"tier": "all"})),
        Choice::Target(app) => {
            let (api_version, kind) = chain(cluster.apps[app].shape).last().unwrap();
            json!({"targetRef": {"apiVersion": api_version, "kind": kind, "name": app_name(app)}})
        }
    };
    match budget.limit {
        Limit::MaxUnavailable(pods) => spec["maxUnavailable"] = pods.into(),
        Limit::MaxUnavailablePercent(percent) => spec["maxUnavailable"] = format!("{percent}%").into(),
        Limit::MinAvailable(pods) => spec["minAvailable"] = pods.into(),
        Limit::MinAvailablePercent(percent) => spec["minAvailable"] = format!("{percent}%").into(),
    }
    let zones = budget.by_zone.then(|| ("levee.dev/topology-key".to_owned(), "zone".into()));
    let recount = budget.recount.map(|token| (RECOUNT.to_owned(), token.to_string().into()));
    let surge = budget.surge.then(|| ("levee.dev/surge".to_owned(), "true".into()));
    let deadline = budget.deadline.map(|time| ("levee.dev/deadline".to_owned(), format!("{time}ms").into()));
    let min_ready = Some(("levee.dev/min-ready".to_owned(), format!("{}ms", budget.min_ready).into()))
        .filter(|_| budget.min_ready > 0);
    let gate = budget.gate.then(|| ("levee.dev/gate".to_owned(), "http://:80/".into()));
    let key = budget.grouping.map(|grouping| if grouping == Grouping::Gangs { "gang" } else { "shard" });
    let key = key.map(|key| (format!("levee.dev/{key}-key"), key.into()));
    let metadata = json!({
        "name": name, "uid": budget.uid.to_string(), "resourceVersion": budget.version.to_string(),
        "generation": budget.generation, "annotations": serde_json::Map::from_iter([zones, recount, surge, deadline, min_ready, gate, key].into_iter().flatten()),
    });
    PodUnavailableBudget {
        status: budget.status.as_deref().cloned(),
        ..read(json!({"metadata": metadata, "spec": spec}))
    }
}

pub fn wall(time: Time) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + time as i64).unwrap()
}

/// `cordoned` is since when it is.
pub fn node(zone: usize, cordoned: Option<Time>) -> Node {
    let taint = |since| json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": wall(since)});
    let spec = json!({"unschedulable": cordoned.is_some(), "taints": Vec::from_iter(cordoned.map(taint))});
    read(json!({"metadata": {"labels": {"zone": format!("zone{zone}")}}, "spec": spec}))
}
