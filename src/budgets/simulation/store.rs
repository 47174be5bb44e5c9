//! etcd: gives each object that the model has changed or removed its next version, and tells the oracle
//! and the watches.

use std::rc::Rc;

use super::{
    model::{Pod, Time, ZONES},
    wire,
    world::{REPLICAS, World},
};
use crate::{
    budgets::{
        api::{BUDGETS, policy::POLICIES},
        index::{kinds::REPLICA_SETS, pdb::PDBS},
        policies::StoredPolicy,
        replica::io::Object,
    },
    runtime::{
        discovery::{Kind, NAMESPACES, NODES, PODS},
        meta::Key,
    },
};

/// One version of an object.
pub struct Change {
    pub time: Time,
    pub key: Key,
    pub version: u64,
    /// `None` if it is gone.
    pub object: Option<Content>,
}

/// What a watch delivers.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "the large variant is the common one")]
pub enum Content {
    Object(Object),
    Policy(Box<StoredPolicy>),
}

impl World {
    pub fn store_pod(&mut self, namespace: usize, name: &str) {
        let version = self.cluster.revision + 1;
        if let Some(pod) = self.cluster[namespace].pods.get_mut(name) {
            pod.version = version;
        }
        let pod = self.cluster[namespace].pods.get(name);
        self.trace(|_| format!("pod ns{namespace}/{name} {pod:?}"));
        let object = pod.map(|pod| self.pod_object(pod));
        self.observe(namespace);
        self.publish(PODS, wire::key(namespace, name), object);
    }

    fn pod_object(&self, pod: &Pod) -> Object {
        Object::Pod(self.encode(pod).reduce())
    }

    pub fn encode(&self, pod: &Pod) -> wire::PodObject {
        wire::pod(pod, &self.cluster[pod.namespace].apps[pod.app], self.setup.features)
    }

    pub fn store_budget(&mut self, namespace: usize, name: &str) {
        let version = self.cluster.revision + 1;
        if let Some(budget) = self.cluster[namespace].budgets.get_mut(name) {
            budget.version = version;
        }
        let budget = self.cluster[namespace].budgets.get(name);
        self.trace(|_| {
            let status = budget.and_then(|budget| serde_json::to_string(budget.status.as_deref()?).ok());
            let spec = budget.map(|budget| (budget.uid, budget.version, budget.rules));
            format!("budget ns{namespace}/{name} {spec:?} {}", status.unwrap_or_default())
        });
        let object = budget.map(|budget| Object::Budget(Box::new(wire::budget(budget))));
        self.observe(namespace);
        self.publish(BUDGETS, wire::key(namespace, name), object);
    }

    /// Stores those owners of an application that have its size and are watched.
    pub fn store_workload(&mut self, namespace: usize, index: usize) {
        let app = self.cluster[namespace].apps[index].clone();
        self.trace(|_| format!("ns{namespace}/app{index} has size {}", app.size));
        self.observe(namespace);
        for owner in wire::owners(index, &app) {
            if let Some((kind, workload)) = owner.watched(index, &app).filter(|_| owner.set.is_none()) {
                self.publish(kind, wire::key(namespace, &owner.name), Some(Object::Workload(workload)));
            }
        }
    }

    pub fn store_set(&mut self, namespace: usize, index: usize, revision: u32) {
        let (app, name) = (&self.cluster[namespace].apps[index], wire::set_name(index, revision));
        let owner = wire::owners(index, app).into_iter().find(|owner| owner.name == name);
        self.trace(|_| format!("set ns{namespace}/{name} {:?}", owner.as_ref().and_then(|owner| owner.set)));
        let object = owner.and_then(|owner| owner.watched(index, app)).map(|(_, set)| Object::Workload(set));
        self.publish(REPLICA_SETS, wire::key(namespace, &name), object);
    }

    pub fn store_pdb(&mut self, namespace: usize, app: usize) {
        let pdb = self.cluster[namespace].apps[app].pdb;
        self.trace(|_| format!("pdb ns{namespace}/app{app} {pdb:?}"));
        let object = pdb.map(|pdb| Object::Pdb(wire::pdb(app, pdb)));
        self.publish(PDBS, wire::key(namespace, &wire::app_name(app)), object);
    }

    pub fn store_node(&mut self, zone: usize) {
        self.trace(|world| format!("node{zone} {:?}", world.drain_of(zone)));
        self.publish(NODES, wire::node_key(zone), Some(Object::Node(wire::node(zone, self.drain_of(zone)))));
    }

    pub fn store_policy(&mut self, name: &str) {
        if let Some(policy) = self.cluster.policies.get_mut(name) {
            policy.version = self.cluster.revision + 1;
        }
        let policy = self.cluster.policies.get(name);
        self.trace(|_| format!("policy {name} {policy:?}"));
        let content = policy.map(|policy| Content::Policy(wire::policy(name, policy)));
        self.publish_content(POLICIES, Key::new("", name), content);
    }

    fn publish(&mut self, kind: Kind, key: Key, object: Option<Object>) {
        self.publish_content(kind, key, object.map(Content::Object));
    }

    fn publish_content(&mut self, kind: Kind, key: Key, object: Option<Content>) {
        self.cluster.revision += 1;
        let change = Rc::new(Change { time: self.now, key, version: self.cluster.revision, object });
        for peer in 0..REPLICAS {
            self.send_change(peer, kind, change.clone());
        }
    }

    /// Every object of a kind, as a list returns them. Only pods, budgets and policies keep their versions.
    pub fn objects(&self, kind: Kind) -> Vec<Change> {
        let mut all = Vec::new();
        if kind == POLICIES {
            for (name, policy) in &self.cluster.policies {
                let (key, object) = (Key::new("", name), Some(Content::Policy(wire::policy(name, policy))));
                all.push(Change { time: self.now, key, version: policy.version, object });
            }
        }
        let mut add = |key, version, object| {
            all.push(Change { time: self.now, key, version, object: Some(Content::Object(object)) })
        };
        if kind == NODES {
            for zone in 0..ZONES {
                add(wire::node_key(zone), 1, Object::Node(wire::node(zone, self.drain_of(zone))));
            }
        }
        for (number, namespace) in self.cluster.namespaces.iter().enumerate() {
            match kind {
                NAMESPACES => add(Key::new("", wire::NAMESPACES[number]), 1, wire::namespace(namespace)),
                PODS => {
                    for (name, pod) in &namespace.pods {
                        add(wire::key(number, name), pod.version, self.pod_object(pod));
                    }
                }
                BUDGETS => {
                    for (name, budget) in &namespace.budgets {
                        add(
                            wire::key(number, name),
                            budget.version,
                            Object::Budget(Box::new(wire::budget(budget))),
                        );
                    }
                }
                PDBS => {
                    for (index, app) in namespace.apps.iter().enumerate() {
                        if let Some(pdb) = app.pdb {
                            add(
                                wire::key(number, &wire::app_name(index)),
                                1,
                                Object::Pdb(wire::pdb(index, pdb)),
                            );
                        }
                    }
                }
                _ => {
                    for (index, app) in namespace.apps.iter().enumerate() {
                        for owner in wire::owners(index, app).iter().filter(|owner| owner.kind == kind.kind) {
                            let (_, workload) = owner.watched(index, app).unwrap();
                            add(wire::key(number, &owner.name), 1, Object::Workload(workload));
                        }
                    }
                }
            }
        }
        all
    }
}
