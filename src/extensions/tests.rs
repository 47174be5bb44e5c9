//! The rules, from stored objects to writes, with no cluster.

mod properties;
mod rules;

use std::{collections::BTreeMap, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    fixtures::{FINALIZER, Fixture, provider},
    objects::Installation,
    observed::Observed,
    plan::{self, Plan, Request, Write},
};

/// A garden with one Seed.
#[derive(Clone, Debug)]
struct World(Vec<Value>);

impl World {
    /// Adds the provider `aws`, and what the API server and the finalizer loop would.
    fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        let stored = json!({"metadata": {"resourceVersion": "1", "finalizers": [FINALIZER]}});
        Self(objects.into_iter().chain([provider("aws")]).map(|object| stored.clone().with(object)).collect())
    }

    fn all<T: DeserializeOwned>(&self, kind: &str) -> BTreeMap<String, Arc<T>> {
        let read =
            |object: &Value| (name(object).to_owned(), serde_json::from_str(&object.to_string()).unwrap());
        self.0.iter().filter(|object| object["kind"] == kind).map(read).collect()
    }

    fn list<T: DeserializeOwned>(&self, kind: &str) -> Vec<Arc<T>> {
        self.all(kind).into_values().collect()
    }

    fn installations(&self) -> Vec<Arc<Installation>> {
        self.list("ControllerInstallation")
    }

    fn view(&self) -> Observed {
        Observed {
            seed: self.list("Seed").remove(0),
            shoots: self.list("Shoot"),
            entries: self.list("BackupEntry"),
            buckets: self.all("BackupBucket"),
            registrations: self.all("ControllerRegistration"),
            deployments: self.all("ControllerDeployment"),
            resources: BTreeMap::new(),
            domain_secrets: self.list("Secret"),
            unplaced: Vec::new(),
        }
    }

    fn plan(&self) -> Plan {
        plan::plan(&self.view(), &self.installations())
    }

    fn apply(&mut self, write: &Write) {
        match write.request(&self.view().seed.meta.name) {
            Request::Create(desired) => self.0.push(desired.object(&desired.name(0))),
            Request::Patch(target, patch) => self.edit(&target.meta.name, patch),
            Request::Delete(target) => self.0.retain(|object| name(object) != target.meta.name),
        }
    }

    fn edit(&mut self, target: &str, patch: Value) {
        json_patch::merge(self.0.iter_mut().find(|object| name(object) == target).unwrap(), &patch);
    }

    /// One reconcile. Returns its writes, as in `create aws`.
    fn reconcile(&mut self) -> Vec<String> {
        let plan = self.plan();
        let writes = || plan.installs.iter().chain(&plan.removals);
        writes().for_each(|write| self.apply(write));
        let describe = |write: &Write| match write.request("") {
            Request::Create(desired) => format!("create {}", desired.registration()),
            Request::Patch(target, _) | Request::Delete(target) => {
                format!("{} {}", write.action(), target.registration)
            }
        };
        writes().map(describe).collect()
    }

    fn faults(&self) -> Vec<String> {
        self.plan().faults.iter().map(ToString::to_string).collect()
    }
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
