//! What every play of an upgrade starts from: its nodes, and the pods that it moves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::super::{
    Forecaster,
    scheduler::{Access, NoReplacement, Scheduler},
};
use crate::budgets::{
    api::Operation,
    commands::{
        details::PodDetails,
        snapshot::{Cluster, Snapshot},
    },
    index::pod::Pod,
};

/// The start-up time of a workload none of whose pods tells it.
pub const ASSUMED_START_UP: Duration = Duration::from_secs(30);
/// A pod that has been starting for fewer seconds than this is taken to turn Ready.
const LONGEST_START: i64 = 600;

pub struct Cast<'a> {
    pub cluster: &'a Cluster,
    pub scheduler: Scheduler<'a>,
    /// The namespaces, with nothing under way in them.
    pub snapshots: Vec<Snapshot>,
    /// In the order in which they are upgraded.
    pub nodes: Vec<String>,
    pub node_numbers: BTreeMap<String, usize>,
    pub roles: Vec<Role>,
    pub guards: Vec<Guard>,
    pub workloads: Vec<Workload>,
}

/// A pod and those that replace it.
pub struct Role {
    pub namespace: usize,
    pub pod: Pod,
    pub details: Arc<PodDetails>,
    pub guards: Vec<usize>,
    /// `None` if nothing depends on its running.
    pub workload: Option<usize>,
    /// How long a replacement is Ready before it makes room.
    pub warm_up: Duration,
    /// A replacement would turn Ready.
    pub restarts: bool,
    /// The first pod is about to turn Ready.
    pub is_starting: bool,
    /// No other node can take it, so it is away for as long as its node.
    pub is_pinned: bool,
    /// The first pod never leaves its node, whatever its budgets say.
    pub is_stuck: bool,
}

/// A budget or a PodDisruptionBudget.
pub struct Guard {
    pub namespace: usize,
    /// As `kubectl get` would take it.
    pub object: String,
}

impl Guard {
    /// Its name, if it is one of levee's budgets.
    pub fn budget(&self) -> Option<&str> {
        self.object.strip_prefix("pub/")
    }
}

pub struct Workload {
    pub namespace: usize,
    /// As `kubectl get` would take it.
    pub object: String,
    pub available: usize,
    /// Those of its present pods that tell theirs, from the shortest.
    pub start_ups: Vec<Duration>,
}

/// Which of the times that are known of a workload a play takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Fast,
    Usual,
    /// Also, each pod uses all of its grace period.
    Slow,
}

impl<'a> Cast<'a> {
    /// A node that `order` has twice goes at its first place.
    pub fn new(forecaster: &Forecaster<'a>, order: Vec<String>) -> Self {
        let mut cast = Self {
            cluster: forecaster.cluster,
            scheduler: forecaster.scheduler(),
            snapshots: Vec::new(),
            nodes: Vec::new(),
            node_numbers: BTreeMap::new(),
            roles: Vec::new(),
            guards: Vec::new(),
            workloads: Vec::new(),
        };
        for node in order {
            if !cast.node_numbers.contains_key(&node) {
                cast.node_numbers.insert(node.clone(), cast.nodes.len());
                cast.nodes.push(node);
            }
        }
        for snapshot in forecaster.snapshots.values() {
            cast.add_namespace(forecaster, snapshot);
        }
        cast
    }

    fn add_namespace(&mut self, forecaster: &Forecaster<'_>, original: &Snapshot) {
        let (namespace, index, mut snapshot) =
            (self.snapshots.len(), original.namespace.index(), original.clone());
        let (mut guards, mut workloads) = (BTreeMap::new(), BTreeMap::new());
        for pod in original.active_pods() {
            let is_starting = !pod.node.is_empty()
                && pod.is_starting(LONGEST_START, self.cluster.now.wall)
                && original.would_start(pod);
            let is_moved = self.node_numbers.contains_key(&*pod.node);
            let Some(details) = original.details.get(&pod.name).filter(|_| is_moved || is_starting) else {
                continue;
            };
            if forecaster.stays(original, pod, &mut BTreeSet::new()).is_some() {
                continue;
            }
            let mut own_guards = Vec::new();
            for object in original.guards_over(pod) {
                own_guards.push(*guards.entry(object).or_insert_with_key(|object| {
                    self.guards.push(Guard { namespace, object: object.clone() });
                    self.guards.len() - 1
                }));
            }
            let workload = original.served_by(pod).map(|owner| {
                *workloads.entry(owner).or_insert_with(|| {
                    let mut start_ups = Vec::from_iter(
                        index.workload_pods(pod).filter_map(|pod| original.details.get(&pod.name)?.start_up),
                    );
                    start_ups.sort();
                    let available = index.workload_pods(pod).filter(|pod| pod.is_available()).count();
                    self.workloads.push(Workload {
                        namespace,
                        object: owner.name.for_kubectl(),
                        available,
                        start_ups,
                    });
                    self.workloads.len() - 1
                })
            });
            let access = self.scheduler.set_access(&pod.node, Access::Away);
            let elsewhere = snapshot.place_instead(pod, &details.needs, &mut self.scheduler);
            self.scheduler.set_access(&pod.node, access);
            self.roles.push(Role {
                namespace,
                pod: pod.clone(),
                details: details.clone(),
                guards: own_guards,
                workload,
                warm_up: original.warm_up(pod),
                restarts: original.would_start(pod),
                is_starting,
                is_pinned: matches!(elsewhere, Err(NoReplacement::NoNode | NoReplacement::Volume)),
                is_stuck: original.fails(pod, Operation::Evict, self.cluster)
                    || forecaster.hangs(original, pod).is_some(),
            });
        }
        snapshot.end_disruptions();
        self.snapshots.push(snapshot);
    }

    pub fn start_up(&self, role: &Role, pace: Pace) -> Duration {
        let Some(workload) = role.workload else { return role.details.start_up.unwrap_or_default() };
        let times = &self.workloads[workload].start_ups;
        let time = match pace {
            Pace::Fast => times.first(),
            Pace::Usual => times.get(times.len().saturating_sub(1) / 2),
            Pace::Slow => times.last(),
        };
        time.copied().unwrap_or(ASSUMED_START_UP)
    }

    /// Such as `shop/pub/web`.
    pub fn name_of(&self, guard: usize) -> String {
        let Guard { namespace, object } = &self.guards[guard];
        format!("{}/{object}", self.snapshots[*namespace].namespace.name)
    }
}
