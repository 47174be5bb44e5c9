//! The cluster as it really is: a few namespaces, each with a few applications and budgets.

mod budget;

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
    rc::Rc,
};

pub use self::budget::{
    Annotations, Budget, Choice, GroupKey, Grouping, Limit, Minutes, Policy, Role, Rules,
};

/// In milliseconds.
pub type Time = u64;
pub const SECOND: Time = 1000;
/// Each zone has one node.
pub const ZONES: usize = 3;
/// The most applications in one namespace.
pub const MAX_APPS: usize = 3;

/// What etcd holds, so a restore takes all of it back. It is indexed by the number of a namespace.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// The last `resourceVersion`.
    pub revision: u64,
    pub namespaces: Vec<Namespace>,
    pub policies: BTreeMap<String, Policy>,
}

impl Index<usize> for Cluster {
    type Output = Namespace;

    fn index(&self, namespace: usize) -> &Namespace {
        &self.namespaces[namespace]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, namespace: usize) -> &mut Namespace {
        &mut self.namespaces[namespace]
    }
}

/// The same names of applications, pods and budgets occur in every namespace.
#[derive(Clone, Debug, Default)]
pub struct Namespace {
    /// It has the label that a policy may select.
    pub is_production: bool,
    pub apps: Vec<App>,
    pub pods: BTreeMap<String, Pod>,
    pub budgets: BTreeMap<String, Budget>,
}

impl Namespace {
    /// The pods of one application that are not terminating.
    pub fn active_pods(&self, app: usize) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(move |pod| pod.app == app && !pod.terminating)
    }

    /// The rules of every budget that covers the pod.
    pub fn rules_over(&self, pod: &Pod) -> impl Iterator<Item = &Rules> {
        self.budgets.values().map(|budget| &budget.rules).filter(|rules| rules.choice.covers(pod))
    }

    /// How many pods the application's PodDisruptionBudget counts as healthy.
    pub fn healthy_pods(&self, app: usize) -> usize {
        self.active_pods(app).filter(|pod| pod.status.ready && !pod.relabelled).count()
    }

    /// Whether the API server would refuse to evict the pod, because of a PodDisruptionBudget.
    pub fn pdb_refuses(&self, pod: &Pod) -> bool {
        let app = &self.apps[pod.app];
        let Some(pdb) = app.pdb else { return false };
        pod.status.ready && self.healthy_pods(pod.app) <= app.size.saturating_sub(pdb.max_unavailable)
    }
}

/// What stands above an application's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    StatefulSet,
    /// A StatefulSet, a Shard without a scale, and a Database whose scale is always 1.
    Database,
    /// ReplicaSets and a Deployment.
    Deployment,
    /// A ReplicaSet and a custom kind whose scale counts pods.
    Rollout,
    /// A custom kind whose scale counts pods.
    CloneSet,
    /// A custom kind whose scale is always 1.
    Sharded,
    /// A custom kind without a scale.
    Sizeless,
    /// Nothing: a person replaces its pods.
    Bare,
}

impl Shape {
    /// Whether any object says how many pods there should be.
    pub fn states_size(self) -> bool {
        !matches!(self, Self::Sharded | Self::Sizeless | Self::Bare)
    }

    /// Whether its size is in a custom object, which nobody watches.
    pub fn has_polled_size(self) -> bool {
        matches!(self, Self::Rollout | Self::CloneSet)
    }

    pub fn reuses_names(self) -> bool {
        matches!(self, Self::StatefulSet | Self::Database | Self::Sharded | Self::Sizeless)
    }

    /// The controller that deletes its pods.
    pub fn controller(self) -> Caller {
        match self {
            Self::StatefulSet | Self::Database => Caller::StatefulSetController,
            Self::Deployment | Self::Rollout => Caller::ReplicaSetController,
            Self::CloneSet | Self::Sharded | Self::Sizeless | Self::Bare => Caller::Person,
        }
    }
}

#[derive(Clone, Debug)]
pub struct App {
    pub shape: Shape,
    pub size: usize,
    /// The size that it goes back to.
    pub usual_size: usize,
    pub generation: u32,
    /// Its size never changes, because a budget counts it by its slots.
    pub is_fixed: bool,
    /// The last time at which its size was zero.
    pub emptied_at: Option<Time>,
    /// A Deployment's ReplicaSets, the newest last. The other shapes keep their first, and ignore it.
    pub sets: Vec<Set>,
    /// How many pods a Deployment may have beyond its size during a rollout, and how many it may lack.
    pub max_surge: usize,
    pub max_unavailable: usize,
    /// Its pods say that this many of them form a group, as those of a LeaderWorkerSet do.
    pub group_size: Option<usize>,
    pub pdb: Option<Pdb>,
    pub annotations: Annotations,
}

impl App {
    pub fn new(shape: Shape, size: usize) -> Self {
        Self {
            shape,
            size,
            usual_size: size,
            generation: 1,
            is_fixed: false,
            emptied_at: None,
            sets: vec![Set { revision: 1, size, is_broken: false }],
            max_surge: 1,
            max_unavailable: 0,
            group_size: None,
            pdb: None,
            annotations: Annotations::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Set {
    pub revision: u32,
    pub size: usize,
    /// Its pods never turn Ready.
    pub is_broken: bool,
}

/// A PodDisruptionBudget over one application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pdb {
    pub max_unavailable: usize,
    /// Its status, as Kubernetes last counted it.
    pub expected: usize,
    pub healthy: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub namespace: usize,
    pub name: String,
    pub uid: u64,
    pub version: u64,
    pub app: usize,
    /// Its place in the application, which gives its zone.
    pub slot: usize,
    pub created: Time,
    /// The revision of its ReplicaSet.
    pub revision: u32,
    /// It never turns Ready.
    pub is_broken: bool,
    /// A label that is not in any template.
    pub is_primary: bool,
    /// It has lost its template's labels, and `released` tells whether its owner has noticed.
    pub relabelled: bool,
    pub released: bool,
    /// When its labels last changed.
    pub labelled_at: Time,
    pub image: u8,
    pub generation: u32,
    pub scheduled: bool,
    pub terminating: bool,
    pub status: Status,
    pub container: Container,
    /// It belongs to its Deployment, and its ReplicaSet no longer counts it.
    pub detached: bool,
    /// When it was last detached, and for how long it had been in all before that.
    pub detached_at: Time,
    pub detached_for: Time,
    /// A surge has given it Karpenter's annotation `do-not-disrupt`.
    pub is_marked: bool,
    /// Its annotations for autoscalers that are not a surge's.
    pub marks: BTreeMap<String, String>,
    /// levee's condition and annotation, as JSON. The oracle never looks inside.
    pub pending: Option<Rc<str>>,
    pub surge_state: Option<Rc<str>>,
}

/// What the kubelet has reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub observed_generation: u32,
    /// `None` until the kubelet has the pod, and zero while the container is being created.
    pub run: Option<u32>,
    pub ready: bool,
    pub ready_since: Time,
}

/// What the kubelet is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Container {
    #[default]
    Absent,
    /// It is being created, or stopped and started again, from this snapshot of the spec.
    Starting {
        image: u8,
        generation: u32,
    },
    Running {
        image: u8,
    },
}

impl Pod {
    /// Whether it serves, and nothing that has happened so far is going to stop it.
    pub fn serves(&self) -> bool {
        !self.terminating && self.status.ready && self.runs_its_spec()
    }

    pub fn runs_its_spec(&self) -> bool {
        self.container == Container::Running { image: self.image }
    }

    pub fn zone(&self) -> usize {
        self.slot % ZONES
    }
}

/// A time in which the node of one zone was being drained.
#[derive(Clone, Copy, Debug)]
pub struct Drain {
    pub zone: usize,
    pub from: Time,
    pub until: Time,
    pub drainer: Drainer,
    /// The Node says when the drain began.
    pub states_time: bool,
    /// The Node's own `levee.dev/deadline`.
    pub deadline: Option<Time>,
}

impl Drain {
    /// One that has yet to end.
    pub fn new(zone: usize, from: Time, drainer: Drainer) -> Self {
        Self { zone, from, until: Time::MAX, drainer, states_time: true, deadline: None }
    }

    pub fn is_by_autoscaler(&self) -> bool {
        self.drainer != Drainer::Person
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drainer {
    /// Cordons.
    Person,
    /// Taints and cordons.
    ClusterAutoscaler,
    /// Taints, and evicts no pod that is marked.
    Karpenter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Evict,
    Delete,
    SetImage(u8),
    /// Takes the template's labels off.
    Relabel,
}

impl Action {
    pub fn is_update(self) -> bool {
        matches!(self, Self::SetImage(_) | Self::Relabel)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Person,
    /// A person who may patch nodes.
    Administrator,
    /// A budget may name it in `exempt-users`.
    Operator,
    ReplicaSetController,
    StatefulSetController,
    Autoscaler,
    Levee,
}
