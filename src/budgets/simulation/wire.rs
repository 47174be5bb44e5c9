//! The model's objects as the API server would send them, read by levee's own decoders.

mod budgets;
mod owners;

use std::{collections::BTreeMap, fmt::Write};

use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::{
    budgets::{Manifest, budget, generated_rules, manifest, policy, pruned, with_recount},
    owners::{lookup, owners, set_name},
};
use super::{
    model::{App, Caller, Drain, Drainer, GroupKey, Namespace, Pdb, Pod, Shape, Time},
    setup::Features,
};
pub use crate::budgets::{api::Status, index::pod::PodObject};
use crate::{
    budgets::{
        index::{self, node::Node},
        replica::io::Object,
    },
    runtime::meta::Key,
};

pub const NAMESPACES: [&str; 3] = ["ns0", "ns1", "ns2"];
pub const SURGE_STATE: &str = "levee.dev/surge-state";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// The prefix of LeaderWorkerSet's labels and annotations.
const LWS: &str = "leaderworkerset.sigs.k8s.io";

fn read<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

pub fn key(namespace: usize, name: &str) -> Key {
    Key::new(NAMESPACES[namespace], name)
}

pub fn namespace_number(name: &str) -> usize {
    NAMESPACES.iter().position(|known| *known == name).unwrap()
}

pub fn app_name(app: usize) -> String {
    format!("app{app}")
}

/// The application that an object with this name belongs to.
pub fn app_number(name: &str) -> usize {
    name["app".len()..][..1].parse().unwrap()
}

pub fn user(caller: Caller) -> &'static str {
    match caller {
        Caller::Person => "ann",
        Caller::Administrator => "admin",
        Caller::Operator => "system:serviceaccount:db:operator",
        Caller::ReplicaSetController => "system:serviceaccount:kube-system:replicaset-controller",
        Caller::StatefulSetController => "system:serviceaccount:kube-system:statefulset-controller",
        Caller::Autoscaler => "system:serviceaccount:kube-system:cluster-autoscaler",
        Caller::Levee => "system:serviceaccount:levee:levee",
    }
}

fn label(key: GroupKey) -> &'static str {
    match key {
        GroupKey::App => "app",
        GroupKey::Team => "team",
        GroupKey::Pair => "pair",
        GroupKey::Parity => "parity",
        GroupKey::Announced => "leaderworkerset.sigs.k8s.io/group-key",
    }
}

/// The members of a pod's labels, as JSON.
fn labels(pod: &Pod, app: &App) -> String {
    let role = if pod.is_primary { "primary" } else { "replica" };
    let [pair, parity, group] =
        [GroupKey::Pair, GroupKey::Parity, GroupKey::Announced].map(|key| key.group(app, pod.slot));
    let mut labels = format!(r#""role":"{role}","team":"{}""#, pod.app);
    if app.is_fixed {
        write!(labels, r#","pair":"{pair}","parity":"{parity}""#).unwrap();
    }
    if app.group_size.is_some() {
        write!(labels, r#","{LWS}/name":"app{0}","{LWS}/group-key":"{0}-{group}""#, pod.app).unwrap();
    }
    if !pod.relabelled {
        write!(labels, r#","app":"app{}","tier":"all""#, pod.app).unwrap();
    }
    if app.shape == Shape::Deployment && !pod.detached {
        write!(labels, r#","{TEMPLATE_HASH}":"r{}""#, pod.revision).unwrap();
    }
    labels
}

/// Whether the pod has every label of a selector such as `a=b,c=d`.
pub fn has_labels(pod: &Pod, app: &App, selector: &str) -> bool {
    let labels = labels(pod, app);
    selector.split(',').all(|term| labels.contains(&format!(r#""{}""#, term.replace('=', r#"":""#))))
}

/// This is written as text, because building each version of each pod as a `Value` would take much of a
/// run's time.
pub fn pod(pod: &Pod, app: &App, features: Features) -> PodObject {
    let Pod { name, uid, version, image, .. } = pod;
    let labels = labels(pod, app);
    // A pod with a group size is never a Deployment's, so it has no surge.
    let mut annotation = match (app.group_size, &pod.surge_state) {
        (Some(size), _) => format!(r#""{LWS}/size":"{size}""#),
        (None, Some(state)) => format!(r#""{SURGE_STATE}":{state}"#),
        (None, None) => String::new(),
    };
    for (key, value) in &pod.marks {
        let comma = if annotation.is_empty() { "" } else { "," };
        write!(annotation, r#"{comma}"{key}":{value:?}"#).unwrap();
    }
    let owner = owners::of_pod(pod, app).unwrap_or_default();
    let deleted = if pod.terminating { r#""2030-01-01T00:00:00Z""# } else { "null" };
    let [generation, observed] = [pod.generation, pod.status.observed_generation]
        .map(|number| number * u32::from(features.reports_generations));
    let node = if pod.scheduled { format!("node{}", pod.zone()) } else { String::new() };
    let (phase, container) = match pod.status.run {
        None => ("Pending", String::new()),
        Some(0) => ("Pending", r#"{"name":"app","state":{"waiting":{}}}"#.to_owned()),
        Some(run) => {
            ("Running", format!(r#"{{"name":"app","containerID":"{uid}/{run}","state":{{"running":{{}}}}}}"#))
        }
    };
    let created = wall(pod.created);
    let started =
        if pod.status.run.is_some() { format!(r#""startTime":"{created:.0}","#) } else { String::new() };
    let ready = if pod.status.ready { "True" } else { "False" };
    let since = if features.needs_true_clocks() {
        format!(r#","lastTransitionTime":"{:.0}""#, wall(pod.status.ready_since.max(pod.created)))
    } else {
        String::new()
    };
    let pending = pod.pending.as_ref().map_or(String::new(), |condition| format!(",{condition}"));
    let text = format!(
        r#"{{"metadata":{{"name":"{name}","uid":"{uid}","resourceVersion":"{version}","generation":{generation},
"creationTimestamp":"{created:.0}",
"labels":{{{labels}}},"annotations":{{{annotation}}},"ownerReferences":[{owner}],"deletionTimestamp":{deleted}}},
"spec":{{"nodeName":"{node}","containers":[{{"name":"app","image":"app:{image}"}}],"terminationGracePeriodSeconds":30}},
"status":{{{started}"phase":"{phase}","observedGeneration":{observed},"conditions":[{{"type":"Ready","status":"{ready}"{since}}}{pending}],
"containerStatuses":[{container}]}}}}"#
    );
    serde_json::from_str(&text).unwrap()
}

pub fn pdb(app: usize, pdb: Pdb) -> index::pdb::Pdb {
    let desired = pdb.expected.saturating_sub(pdb.max_unavailable);
    read(json!({
        "metadata": {"name": app_name(app)},
        "spec": {"selector": {"matchLabels": {"app": app_name(app)}}, "maxUnavailable": pdb.max_unavailable},
        "status": {
            "expectedPods": pdb.expected, "currentHealthy": pdb.healthy, "desiredHealthy": desired,
            "disruptionsAllowed": pdb.healthy.saturating_sub(desired),
        },
    }))
}

pub fn namespace(namespace: &Namespace) -> Object {
    let stage = if namespace.is_production { "production" } else { "test" };
    let labels = BTreeMap::from([("stage".to_owned(), stage.to_owned())]);
    Object::Namespace { terminating: false, labels: (&labels).into() }
}

pub fn wall(time: Time) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + time as i64).unwrap()
}

pub fn node_key(zone: usize) -> Key {
    Key::new("", format!("node{zone}"))
}

pub fn node(zone: usize, drain: Option<Drain>) -> Node {
    let mut metadata = json!({"labels": {"zone": format!("zone{zone}")}});
    let Some(Drain { from, drainer, states_time, deadline, .. }) = drain else {
        return read(json!({"metadata": metadata}));
    };
    let (time, mut taints) = (states_time.then(|| format!("{:.0}", wall(from))), Vec::new());
    if drainer == Drainer::Karpenter {
        taints.push(json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}));
        metadata["deletionTimestamp"] = json!(time);
    } else {
        taints.push(
            json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": time}),
        );
    }
    if drainer == Drainer::ClusterAutoscaler {
        let value = wall(from).as_second().to_string();
        taints.push(json!({"key": "ToBeDeletedByClusterAutoscaler", "value": value, "effect": "NoSchedule"}));
    }
    if let Some(deadline) = deadline {
        metadata["annotations"] = json!({"levee.dev/deadline": format!("{}s", deadline / 1000)});
    }
    read(
        json!({"metadata": metadata, "spec": {"unschedulable": drainer != Drainer::Karpenter, "taints": taints}}),
    )
}
