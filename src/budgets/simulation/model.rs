//! The cluster as it really is: one namespace, with a few applications and budgets.

use std::collections::BTreeMap;

/// In milliseconds.
pub type Time = u64;
pub const SECOND: Time = 1000;
pub const ZONES: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// The last `resourceVersion`. A restore takes it back.
    pub revision: u64,
    pub apps: Vec<App>,
    pub pods: BTreeMap<String, Pod>,
    pub budgets: BTreeMap<String, Budget>,
}

impl Cluster {
    /// Deadlines and settling are only as good as the clocks.
    pub fn needs_true_clocks(&self) -> bool {
        self.budgets.values().any(|budget| budget.deadline.is_some() || budget.min_ready > 0)
    }
}

/// What stands above an application's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    StatefulSet,
    /// A StatefulSet, a Shard without a scale, and a Database whose scale is always 1.
    Database,
    /// A ReplicaSet and a Deployment.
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

    pub fn reuses_names(self) -> bool {
        matches!(self, Self::StatefulSet | Self::Database | Self::Sharded | Self::Sizeless)
    }
}

#[derive(Clone, Debug)]
pub struct App {
    pub shape: Shape,
    pub size: usize,
    /// The size that it goes back to.
    pub usual_size: usize,
    pub generation: u32,
    /// Its size never changes, because a budget counts it by zone.
    pub is_fixed: bool,
    /// The last time at which its size was zero.
    pub emptied_at: Option<Time>,
}

impl App {
    pub fn new(shape: Shape, size: usize) -> Self {
        Self { shape, size, usual_size: size, generation: 1, is_fixed: false, emptied_at: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub uid: u64,
    pub version: u64,
    pub app: usize,
    /// Its place in the application, which gives its zone.
    pub slot: usize,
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
    /// levee's condition and annotation, as JSON. The oracle never looks inside.
    pub pending: Option<std::rc::Rc<str>>,
    pub surge_state: Option<std::rc::Rc<str>>,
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

#[derive(Clone, Debug)]
pub struct Budget {
    pub uid: u64,
    pub version: u64,
    pub generation: u32,
    pub choice: Choice,
    pub limit: Limit,
    pub by_zone: bool,
    pub surge: bool,
    pub deadline: Option<Time>,
    pub min_ready: Time,
    pub gate: bool,
    pub grouping: Option<Grouping>,
    /// The last request for a recount.
    pub recount: Option<u64>,
    /// As levee wrote it. The oracle never looks inside.
    pub status: Option<std::rc::Rc<super::wire::Status>>,
}

impl Budget {
    /// With no settings. Its UID is also its version.
    pub fn new(uid: u64, choice: Choice, limit: Limit) -> Self {
        Self {
            uid,
            version: uid,
            generation: 1,
            choice,
            limit,
            by_zone: false,
            surge: false,
            deadline: None,
            min_ready: 0,
            gate: false,
            grouping: None,
            recount: None,
            status: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Each two slots in a row.
    Gangs,
    /// The even slots, and the odd ones.
    Shards,
}

impl Grouping {
    pub fn of(self, slot: usize) -> usize {
        if self == Self::Gangs { slot / 2 } else { slot % 2 }
    }
}

/// A time in which the node of one zone was cordoned.
#[derive(Clone, Copy, Debug)]
pub struct Cordon {
    pub zone: usize,
    pub from: Time,
    pub until: Time,
}

/// Which pods a budget is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// A selector for one application.
    App(usize),
    /// A `targetRef` to the topmost owner of one.
    Target(usize),
    /// A selector for the pods of one that are not its primary.
    Replicas(usize),
    /// A selector for all of them.
    All,
}

impl Choice {
    pub fn has_app(self, app: usize) -> bool {
        matches!(self, Self::All)
            || matches!(self, Self::App(own) | Self::Target(own) | Self::Replicas(own) if own == app)
    }

    pub fn covers(self, pod: &Pod) -> bool {
        self.has_app(pod.app)
            && match self {
                Self::Target(_) => !pod.released,
                Self::Replicas(_) => !pod.relabelled && !pod.is_primary,
                Self::App(_) | Self::All => !pod.relabelled,
            }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    MaxUnavailable(usize),
    MaxUnavailablePercent(usize),
    MinAvailable(usize),
    MinAvailablePercent(usize),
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
