//! The objects above an application's pods.

use serde_json::{Value, json};

use super::{TEMPLATE_HASH, app_name, app_number, read};
use crate::{
    budgets::{
        api::Owner,
        index::{
            kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
            owners::Lookup,
            workload::{Failure, Workload, WorkloadObject},
        },
        simulation::model::{App, Namespace, Pod, Set, Shape},
    },
    runtime::discovery::Kind,
};

const CUSTOM: &str = "example.com/v1";

/// The API version and kind of each owner, from the pod upwards.
pub fn chain(shape: Shape) -> &'static [(&'static str, &'static str)] {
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

/// All other owners have the application's name.
pub fn set_name(app: usize, revision: u32) -> String {
    format!("app{app}-r{revision}")
}

/// An `ownerReference`, as JSON.
fn reference((api_version, kind): (&str, &str), name: &str) -> String {
    format!(
        r#"{{"apiVersion":"{api_version}","kind":"{kind}","name":"{name}","uid":"{kind}-{name}","controller":true}}"#
    )
}

pub fn of_pod(pod: &Pod, app: &App) -> Option<String> {
    let owner = *chain(app.shape).get(usize::from(pod.detached)).filter(|_| !pod.released)?;
    let is_set = app.shape == Shape::Deployment && !pod.detached;
    Some(reference(owner, &if is_set { set_name(pod.app, pod.revision) } else { app_name(pod.app) }))
}

/// One object above an application's pods.
pub struct Link {
    pub kind: &'static str,
    pub name: String,
    /// Its place in the [`chain`].
    level: usize,
    /// It is this ReplicaSet of a Deployment.
    pub set: Option<Set>,
}

pub fn owners(index: usize, app: &App) -> Vec<Link> {
    let mut links = Vec::new();
    for (level, (_, kind)) in chain(app.shape).iter().enumerate() {
        if app.shape == Shape::Deployment && level == 0 {
            for set in &app.sets {
                links.push(Link { kind, name: set_name(index, set.revision), level, set: Some(*set) });
            }
        } else {
            links.push(Link { kind, name: app_name(index), level, set: None });
        }
    }
    links
}

impl Link {
    fn object(&self, index: usize, app: &App) -> WorkloadObject {
        let Self { kind, name, .. } = self;
        let parent = chain(app.shape).get(self.level + 1).map(|parent| reference(*parent, &app_name(index)));
        let parents: Vec<Value> = parent.iter().map(|parent| serde_json::from_str(parent).unwrap()).collect();
        let mut object = json!({
            "metadata": {"name": name, "uid": format!("{kind}-{name}"), "ownerReferences": parents, "creationTimestamp": super::wall(0)},
            "spec": {
                "replicas": if matches!(*kind, "Database" | "Sharded") { 1 } else { app.size },
                "selector": {"matchLabels": {"app": app_name(index)}},
                "template": {"metadata": {"labels": {"app": app_name(index), "tier": "all"}}},
            },
            "status": {"selector": format!("app={}", app_name(index))},
        });
        if matches!(*kind, "Deployment" | "StatefulSet") {
            object["metadata"]["annotations"] = super::budgets::workload_annotations(app.annotations);
        }
        if *kind == "Deployment" {
            object["spec"]["strategy"] =
                json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": app.max_surge}});
        }
        if let Some(Set { revision, size, .. }) = self.set {
            object["metadata"]["annotations"] =
                json!({"deployment.kubernetes.io/revision": revision.to_string()});
            object["spec"]["replicas"] = size.into();
            object["spec"]["selector"]["matchLabels"][TEMPLATE_HASH] = format!("r{revision}").into();
            object["spec"]["template"]["metadata"]["labels"][TEMPLATE_HASH] = format!("r{revision}").into();
        }
        read(object)
    }

    /// `None` if it is of a kind that levee does not watch.
    pub fn watched(&self, index: usize, app: &App) -> Option<(Kind, Workload)> {
        let kind =
            [DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS].into_iter().find(|kind| kind.kind == self.kind)?;
        Some((kind, self.object(index, app).reduce(kind)))
    }
}

/// With `forbidden`, levee may read the scale of a custom kind and not the object.
pub fn lookup(namespace: &Namespace, wanted: &Owner, forbidden: bool) -> Lookup {
    let index = app_number(&wanted.name.name);
    let app = &namespace.apps[index];
    let is_wanted = |link: &Link| *link.kind == *wanted.name.kind && *link.name == *wanted.name.name;
    let Some(link) = owners(index, app).into_iter().find(is_wanted) else { return Lookup::Gone };
    if let Some((_, workload)) = link.watched(index, app) {
        return Lookup::Found(Box::new(workload));
    }
    let object = link.object(index, app);
    let has_scale = !matches!(link.kind, "Shard" | "Broker");
    let workload = if has_scale { object.reduce_scale() } else { Workload::of(&object.metadata) };
    Lookup::Found(Box::new(if forbidden {
        Workload { owner: None, hidden: Some(Failure::Forbidden("it".into())), ..workload }
    } else {
        Workload { generation: app.generation.into(), ..workload }
    }))
}
