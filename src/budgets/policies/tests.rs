//! Plans, against a namespace that takes their steps as a cluster would.

mod binding;
mod handover;
mod overrides;
mod rules;
mod stored;

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::{
    plan::{Plan, Step},
    policy::Policy,
    snapshot::{Copier, Snapshot},
};
use crate::{
    budgets::{
        api::{Owner, OwnerName, PodUnavailableBudget},
        count::{
            Count,
            namespace::Namespace,
            view::{Now, View},
        },
        index::{
            kinds::DEPLOYMENTS,
            owners::Lookup,
            workload::{Size, Workload, WorkloadObject},
        },
    },
    runtime::discovery::Kind,
};

const NOON: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn merged(mut base: Value, changes: &Value) -> Value {
    json_patch::merge(&mut base, changes);
    base
}

/// `maxUnavailable: 25%` for everything, changed by the merge patch `changes` to its spec.
fn policy(name: &str, changes: Value) -> Policy {
    let spec = merged(json!({"template": {"spec": {"maxUnavailable": "25%"}}}), &changes);
    Policy::new(&from_value(json!({"metadata": {"name": name, "uid": name}, "spec": spec})).unwrap())
}

fn min_available(amount: impl Into<Value>) -> Value {
    json!({"template": {"spec": {"maxUnavailable": null, "minAvailable": amount.into()}}})
}

/// An owner's UID is its name.
fn owned_by(api_version: &str, kind: &str, name: &str) -> Value {
    let owner =
        json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

struct Cluster {
    namespace: Namespace,
    policies: Vec<Policy>,
    /// As they are stored.
    budgets: BTreeMap<String, Value>,
    version: u64,
}

impl Cluster {
    /// One namespace, labelled `team=shop`, under one policy.
    fn new(changes: Value) -> Self {
        let mut namespace = Namespace::new("shop");
        namespace.set_labels((&BTreeMap::from([("team".to_owned(), "shop".to_owned())])).into());
        Self { namespace, policies: vec![policy("default", changes)], budgets: BTreeMap::new(), version: 0 }
    }

    /// Its template is labelled `app=<name>`.
    fn workload(&mut self, kind: Kind, name: &str, replicas: u32, changes: Value) {
        let spec = json!({"replicas": replicas, "template": {"metadata": {"labels": {"app": name}}}});
        let status = json!({"desiredNumberScheduled": replicas});
        let object = merged(json!({"metadata": {"uid": name}, "spec": spec, "status": status}), &changes);
        let workload = from_value::<WorkloadObject>(object).unwrap().reduce(kind);
        self.namespace.set_workload(&OwnerName::of(kind, name), Some(workload));
    }

    fn deployment(&mut self, name: &str, replicas: u32) {
        self.workload(DEPLOYMENTS, name, replicas, json!({}));
    }

    /// Ready pods `<app>-0` and so on.
    fn pods(&mut self, app: &str, count: u32, changes: &Value) {
        for name in (0..count).map(|index| format!("{app}-{index}")) {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            let pod =
                json!({"metadata": {"name": name, "uid": name, "labels": {"app": app}}, "status": status});
            self.namespace.set_pod(&name, Some(from_value(merged(pod, changes)).unwrap()));
        }
    }

    /// A `Shard` with two pods, as a live read shows it.
    fn custom(&mut self, name: &str, read: Workload) {
        self.pods(name, 2, &owned_by("example.com/v1", "Shard", name));
        let found = Lookup::Found(Box::new(Workload { uid: name.into(), ..read }));
        self.namespace.set_lookup(&Owner::new("example.com/v1", "Shard", name, name), Some(found));
    }

    /// It selects `app=<name>`, and allows one disruption.
    fn pdb(&mut self, name: &str, changes: Value) {
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "maxUnavailable": 1});
        let pdb = merged(json!({"metadata": {"name": name}, "spec": spec}), &changes);
        self.namespace.pdbs_mut().insert(from_value(pdb).unwrap());
    }

    /// A written budget for `app=<name>`.
    fn write(&mut self, name: &str, changes: Value) {
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "maxUnavailable": 2});
        self.store(merged(json!({"metadata": {"name": name}, "spec": spec}), &changes));
    }

    fn edit(&mut self, name: &str, changes: Value) {
        self.store(merged(self.budgets[name].clone(), &changes));
    }

    fn store(&mut self, budget: Value) {
        self.version += 1;
        let name = budget["metadata"]["name"].as_str().unwrap().to_owned();
        let old = self.budgets.remove(&name).unwrap_or_default();
        let generation =
            old["metadata"]["generation"].as_i64().unwrap_or(0) + i64::from(old["spec"] != budget["spec"]);
        let metadata =
            json!({"uid": name, "resourceVersion": self.version.to_string(), "generation": generation});
        let budget =
            merged(merged(json!({"status": old["status"]}), &budget), &json!({"metadata": metadata}));
        let parsed: PodUnavailableBudget = serde_json::from_str(&budget.to_string()).unwrap();
        self.namespace.set_budget(parsed, Now::default());
        self.budgets.insert(name, budget);
    }

    fn delete(&mut self, name: &str) {
        self.budgets.remove(name);
        self.namespace.remove_budget(name);
    }

    /// Gives one budget the status that the leader would.
    fn count(&mut self, name: &str) {
        let view = View::complete(Now::default(), None);
        self.namespace.refresh(name, &view);
        let status = Count::new(&self.namespace, self.namespace.budget(name).unwrap(), view).status();
        let mut budget = self.budgets.remove(name).unwrap();
        budget["status"] = Value::Null;
        self.budgets.insert(name.to_owned(), budget);
        self.edit(name, json!({"status": status}));
        self.namespace.refresh(name, &view);
    }

    fn snapshot(&self) -> Option<Snapshot> {
        if !Snapshot::is_needed(&self.namespace, &self.policies) {
            return None;
        }
        Copier::default().advance(
            &mut self.namespace.clone(),
            &View::complete(Now::default(), None),
            usize::MAX,
        )
    }

    fn plan(&self) -> Plan {
        self.snapshot().map(|snapshot| Plan::new(&snapshot, &self.policies)).unwrap_or_default()
    }

    fn take(&mut self, step: &Step) {
        match step {
            Step::Create(budget) | Step::Replace(budget) => {
                self.store(json!({"metadata": budget.0, "spec": budget.1}));
            }
            Step::Delete(metadata) => self.delete(&metadata.name),
        }
    }

    /// Takes the steps of one plan, and returns them as `verb stem`.
    fn step(&mut self) -> Vec<String> {
        let steps = self.plan().steps;
        steps.iter().for_each(|step| self.take(step));
        let verb = |step: &Step| match step {
            Step::Create(_) => "create",
            Step::Replace(_) => "replace",
            Step::Delete(_) => "delete",
        };
        steps.iter().map(|step| format!("{} {}", verb(step), stem(&step.metadata().name))).collect()
    }

    /// Counts and plans until nothing is left to do, and returns the stems of all budgets.
    fn settle(&mut self) -> Vec<String> {
        for _ in 0..8 {
            Vec::from_iter(self.budgets.keys().cloned()).iter().for_each(|name| self.count(name));
            if self.step().is_empty() {
                return self.budgets.keys().map(|name| stem(name).to_owned()).collect();
            }
        }
        panic!("the plans do not end: {:?}", self.plan().steps);
    }

    fn name_of(&self, wanted: &str) -> String {
        self.budgets.keys().find(|name| stem(name) == wanted).unwrap().clone()
    }

    fn budget(&self, stem: &str) -> &Value {
        &self.budgets[&self.name_of(stem)]
    }

    /// Covered, overridden, skipped and outranked.
    fn counts(&self, policy: &str) -> [u32; 4] {
        let tally = &self.plan().tallies[policy];
        [tally.covered, tally.overridden, tally.skipped, tally.outranked]
    }
}

fn scaled(scale: u32) -> Workload {
    Workload { size: Size::Scale(scale), ..Workload::default() }
}

/// A name without its digits.
fn stem(name: &str) -> &str {
    name.rsplit_once('-').filter(|(_, digits)| digits.len() == 12).map_or(name, |(stem, _)| stem)
}
