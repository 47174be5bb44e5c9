//! The core without a cluster. Objects go through the same parsing as real ones.

mod breakdown;
mod counting;
mod groups;
mod properties;
mod races;
mod restarts;
pub(super) mod stored;
mod verdicts;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    api::{Operation, OwnerName, PodUnavailableBudget, Status},
    checks::{disruption::Disruption, judge, refusal::Refusal},
    count::{
        Count,
        namespace::Namespace,
        view::{Now, View},
    },
    index::{Nodes, pod::PodObject, workload::WorkloadObject},
};
use crate::runtime::discovery::Kind;

const BUDGET: &str = "web";

fn at(seconds: u64) -> Now {
    let steady = Duration::from_secs(seconds);
    Now { steady, wall: Timestamp::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + steady }
}

fn view(seconds: u64) -> View<'static> {
    View { position: 9, ..View::complete(at(seconds), None) }
}

fn zoned_view(nodes: &Nodes) -> View<'_> {
    View { nodes: Some(nodes), ..view(0) }
}

fn merged(mut base: Value, changes: &Value) -> Value {
    json_patch::merge(&mut base, changes);
    base
}

/// A Ready pod labelled `app=web`, changed by the merge patch `changes`.
fn pod(name: &str, version: u64, changes: Value) -> PodObject {
    let pod = json!({
        "metadata": {"name": name, "uid": name, "resourceVersion": version.to_string(), "labels": {"app": "web"}},
        "spec": {"containers": [{"name": "app", "image": "app:1"}]},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{"name": "app", "restartCount": 0, "state": {"running": {}}}],
        },
    });
    serde_json::from_value(merged(pod, &changes)).unwrap()
}

fn image(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": image}]}})
}

/// The owner's UID is its name.
fn owned_by(api_version: &str, kind: &str, name: &str) -> Value {
    let owner =
        json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

/// A budget for `app=web`, changed by the merge patch `changes`.
fn budget(version: u64, changes: &Value, status: Option<Status>) -> PodUnavailableBudget {
    let budget = json!({
        "metadata": {"name": BUDGET, "uid": "u", "generation": 1, "resourceVersion": version.to_string()},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 1},
    });
    PodUnavailableBudget { status, ..serde_json::from_value(merged(budget, changes)).unwrap() }
}

fn eviction(pod: &PodObject) -> Disruption {
    Disruption::new(Operation::Evict, pod.reduce())
}

/// A namespace with one budget, changed by `changes`.
fn guarded(changes: Value) -> Namespace {
    let mut namespace = Namespace::new("shop");
    namespace.set_budget(budget(1, &changes, None), at(0));
    namespace
}

/// Three Ready pods at versions 1 to 3, with room for one.
fn three() -> Namespace {
    let mut namespace = guarded(json!({}));
    for (version, name) in (1..).zip(["a", "b", "c"]) {
        set(&mut namespace, &pod(name, version, json!({})));
    }
    namespace
}

fn set(namespace: &mut Namespace, pod: &PodObject) {
    namespace.set_pod(&pod.metadata.name, Some(pod.reduce()));
}

/// A workload whose template is labelled `app=web`, changed by `changes`.
fn set_workload(namespace: &mut Namespace, kind: Kind, name: &str, replicas: u32, changes: Value) {
    let labels = json!({"app": "web"});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    let object = merged(json!({"metadata": {"uid": name}, "spec": spec}), &changes);
    let object: WorkloadObject = serde_json::from_value(object).unwrap();
    namespace.set_workload(&OwnerName::of(kind, name), Some(object.reduce(kind)));
}

fn with_count<T>(namespace: &mut Namespace, view: View<'_>, read: impl FnOnce(Count<'_>) -> T) -> T {
    namespace.refresh(BUDGET, &view);
    read(Count::new(namespace, namespace.budget(BUDGET).unwrap(), view))
}

fn refusal(namespace: &mut Namespace, view: View<'_>, disruption: &Disruption) -> Option<Refusal> {
    with_count(namespace, view, |count| judge(&count, disruption))
}

fn cause(namespace: &mut Namespace, seconds: u64, disruption: &Disruption) -> &'static str {
    refusal(namespace, view(seconds), disruption).map_or("admitted", |refusal| refusal.label())
}

/// Admits a disruption if there is one, and stores the status as the next version of the budget.
fn store(
    namespace: &mut Namespace,
    view: View<'_>,
    changes: &Value,
    disruption: Option<&Disruption>,
) -> Status {
    let version = namespace.budget(BUDGET).unwrap().version + 1;
    let status = with_count(namespace, view, |mut count| {
        if let Some(disruption) = disruption {
            assert_eq!(judge(&count, disruption), None);
            count.reserve(&disruption.pod, disruption.reservation(version, [].into()));
        }
        count.status().unwrap()
    });
    namespace.set_budget(budget(version, changes, Some(status.clone())), view.now);
    status
}

fn admit(namespace: &mut Namespace, seconds: u64, disruption: &Disruption) -> Status {
    store(namespace, view(seconds), &json!({}), Some(disruption))
}
