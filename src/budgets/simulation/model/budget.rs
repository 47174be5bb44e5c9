//! Budgets and policies, by what they mean.

use std::rc::Rc;

use super::{Action, App, Pod, SECOND, Time};
use crate::budgets::simulation::wire;

#[derive(Clone, Debug)]
pub struct Budget {
    pub uid: u64,
    pub version: u64,
    pub generation: u32,
    pub rules: Rules,
    /// The UID of the policy that owns it. `None` if a person wrote it.
    pub policy: Option<u64>,
    /// Its metadata and spec as they were sent, and its status. The oracle never looks inside these.
    pub manifest: Rc<wire::Manifest>,
    pub status: Option<Rc<wire::Status>>,
}

impl Budget {
    pub fn new(uid: u64, rules: Rules) -> Self {
        Self { uid, version: 0, generation: 1, rules, policy: None, manifest: Rc::default(), status: None }
    }
}

/// A budget's spec and settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub choice: Choice,
    pub limit: Limit,
    pub evictions_only: bool,
    pub audit: bool,
    pub admits_when_down: bool,
    pub frees_rollouts: bool,
    /// Rollouts are free, but that of a StatefulSet waits for pods that are on their way back.
    pub is_careful: bool,
    pub admits_forced_drains: bool,
    /// The minutes of the run that lie outside its window, and those of its freeze.
    pub outside_window: Option<Minutes>,
    pub freeze: Option<Minutes>,
    pub role: Option<Role>,
    pub exempts_operator: bool,
    pub by_zone: bool,
    pub surge: bool,
    pub deadline: Option<Time>,
    pub min_ready: Time,
    pub gate: bool,
    pub grouping: Option<Grouping>,
}

impl Rules {
    /// With no settings.
    pub fn new(choice: Choice, limit: Limit) -> Self {
        Self {
            choice,
            limit,
            evictions_only: false,
            audit: false,
            admits_when_down: false,
            frees_rollouts: false,
            is_careful: false,
            admits_forced_drains: false,
            outside_window: None,
            freeze: None,
            role: None,
            exempts_operator: false,
            by_zone: false,
            surge: false,
            deadline: None,
            min_ready: 0,
            gate: false,
            grouping: None,
        }
    }

    pub fn is_closed(&self, time: Time) -> bool {
        let minute = time / (60 * SECOND);
        self.outside_window.iter().chain(&self.freeze).any(|(from, to)| (*from..*to).contains(&minute))
    }

    /// How long it has been open between two times, rounded up to whole seconds.
    pub fn open_between(&self, from: Time, to: Time) -> Time {
        let closed = (from.div_ceil(SECOND)..to / SECOND).filter(|second| self.is_closed(second * SECOND));
        to.saturating_sub(from) - closed.count() as Time * SECOND
    }

    /// Whether it may refuse this action on one of its pods.
    pub fn enforces(&self, action: Action) -> bool {
        let keeps_pod = action == Action::Relabel && matches!(self.choice, Choice::Target(_));
        !self.audit && !keeps_pod && (action == Action::Evict || !self.evictions_only)
    }
}

/// From one minute of the run up to another.
pub type Minutes = (u64, u64);

/// What a budget does for a binding policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Floor,
    Ceiling,
    Team,
}

/// The `levee.dev/` annotations of a workload.
#[derive(Clone, Copy, Debug, Default)]
pub struct Annotations {
    pub max_unavailable: Option<usize>,
    pub surge: Option<bool>,
    pub audit: Option<bool>,
    pub freeze: Option<Minutes>,
    /// It has a deadline that is no duration.
    pub is_garbled: bool,
}

/// Which pods a budget is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// A selector for one application.
    App(usize),
    /// A `targetRef` to an owner of one.
    Target(usize),
    /// A selector for the pods of one that are not its primary.
    Replicas(usize),
    /// A selector for the even slots of one.
    Even(usize),
    /// A selector for all applications in the namespace.
    All,
}

impl Choice {
    /// `None` if it is about all of them.
    pub fn app(self) -> Option<usize> {
        match self {
            Self::App(app) | Self::Target(app) | Self::Replicas(app) | Self::Even(app) => Some(app),
            Self::All => None,
        }
    }

    pub fn has_app(self, app: usize) -> bool {
        self.app().is_none_or(|own| own == app)
    }

    /// Whether it covers the pod in this slot, roles and lost labels aside.
    pub fn has_slot(self, app: usize, slot: usize) -> bool {
        self.has_app(app) && (slot.is_multiple_of(2) || !matches!(self, Self::Even(_)))
    }

    pub fn covers(self, pod: &Pod) -> bool {
        self.has_slot(pod.app, pod.slot)
            && match self {
                Self::Target(_) => !pod.released,
                Self::Replicas(_) => !pod.relabelled && !pod.is_primary,
                Self::App(_) | Self::Even(_) | Self::All => !pod.relabelled,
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

impl Limit {
    /// How many of `total` must stay available.
    pub fn required(self, total: usize) -> usize {
        match self {
            Self::MaxUnavailable(pods) => total.saturating_sub(pods),
            Self::MaxUnavailablePercent(percent) => total - (total * percent).div_ceil(100),
            Self::MinAvailable(pods) => pods,
            Self::MinAvailablePercent(percent) => (total * percent).div_ceil(100),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Gangs(GroupKey),
    Shards(GroupKey),
}

impl Grouping {
    pub fn key(self) -> GroupKey {
        let (Self::Gangs(key) | Self::Shards(key)) = self;
        key
    }
}

/// A label that divides pods into gangs or shards. No group reaches beyond one application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKey {
    /// All pods of the application, by a label that is in its template.
    App,
    /// The same, by a label that is added to each pod when it is created.
    Team,
    /// Each two slots in a row.
    Pair,
    /// The even slots, and the odd ones.
    Parity,
    /// As many slots in a row as the application's `group_size`.
    Announced,
}

impl GroupKey {
    /// The number of a slot's group within its application.
    pub fn group(self, app: &App, slot: usize) -> usize {
        match self {
            Self::App | Self::Team => 0,
            Self::Pair => slot / 2,
            Self::Parity => slot % 2,
            Self::Announced => slot / app.group_size.unwrap_or(1),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub uid: u64,
    pub version: u64,
    pub generation: u32,
    /// It has a `namespaceSelector`.
    pub only_production: bool,
    /// It has a `podSelector`, for this application in each namespace.
    pub only_app: Option<usize>,
    pub binding: bool,
    /// Its `choice` means nothing.
    pub template: Rules,
    /// As levee wrote it.
    pub status: Option<serde_json::Value>,
}

impl Policy {
    pub fn binds(&self) -> bool {
        self.binding && !self.template.audit
    }
}
