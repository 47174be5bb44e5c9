//! What a budget's spec and annotations ask for, checked.

mod options;
#[cfg(test)]
mod reference;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

pub use self::{options::Options, table::*};
use super::{Amount, Operation, Owner, Spec, TargetRef, gate::Gate, schedule::Schedule};
use crate::runtime::{
    selector::{Labels, Selector},
    text::clip,
};

pub const OPERATIONS: &str = "kruise.io/pub-protect-operations";
pub const TOTAL: &str = "pub.kruise.io/protect-total-replicas";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BudgetSettings {
    /// `None` if the budget's pods cannot be told. It then covers nothing.
    pub target: Option<Target>,
    pub limit: Limit,
    pub operations: BTreeSet<Operation>,
    pub total: Option<u32>,
    pub ignored: Option<Selector>,
    pub audit: bool,
    pub topology_key: Option<String>,
    /// Whether a Running pod that is not Ready may go only while the budget is met.
    pub guards_unready: bool,
    pub rollouts: Rollouts,
    /// Whether somebody who may patch a node that is being drained is counted and never held when deleting its pods.
    pub admits_forced_drains: bool,
    /// Further callers that are counted and never held.
    pub exempt_users: Vec<String>,
    /// Whether requests pass while levee does not answer.
    pub admits_when_down: bool,
    /// Whether a replacement is started before an eviction that finds no room.
    pub surge: bool,
    /// How long a drain is held at most.
    pub deadline: Option<Duration>,
    /// How long a pod is Ready before it adds room.
    pub min_ready: Duration,
    /// Where each pod is asked whether it may go.
    pub gate: Option<Box<Gate>>,
    /// Pods with equal values of these labels are available only together.
    pub gang_key: Vec<String>,
    /// The limit applies within each value of these labels.
    pub shard_key: Vec<String>,
    /// When evictions may happen.
    pub schedule: Schedule,
    /// What is wrong with the budget, if anything. The other fields then hold their best reading.
    pub fault: Option<String>,
}

/// When a pod's own built-in controller is held. It is always counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rollouts {
    /// Like any other caller.
    #[default]
    Paced,
    /// Only that of a StatefulSet, and only for a pod that is on its way back.
    Careful,
    /// Never.
    Free,
}

impl Rollouts {
    const ALL: [Self; 3] = [Self::Paced, Self::Careful, Self::Free];

    fn word(self) -> &'static str {
        match self {
            Self::Paced => "paced",
            Self::Careful => "careful",
            Self::Free => "free",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Labels(Selector),
    /// Has no UID.
    Workload(Owner),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    MaxUnavailable(Share),
    MinAvailable(Share),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Share {
    Pods(u32),
    Percent(u8),
}

impl Share {
    fn of(self, total: u32) -> u32 {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => (u64::from(total) * u64::from(percent)).div_ceil(100) as u32,
        }
    }
}

/// The limit of a budget whose own cannot be read. It allows nothing.
impl Default for Limit {
    fn default() -> Self {
        Self::MaxUnavailable(Share::Pods(0))
    }
}

impl Limit {
    pub fn desired(self, total: u32) -> u32 {
        match self {
            Self::MaxUnavailable(share) => total.saturating_sub(share.of(total)),
            Self::MinAvailable(share) => share.of(total),
        }
    }

    /// How many of `total` may be unavailable.
    pub fn room(self, total: u32) -> u32 {
        total.saturating_sub(self.desired(total))
    }

    /// Whether no number of replicas would leave room for a disruption.
    pub fn never_allows(self) -> bool {
        matches!(
            self,
            Self::MaxUnavailable(Share::Pods(0) | Share::Percent(0))
                | Self::MinAvailable(Share::Percent(100))
        )
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (field, share) = match self {
            Self::MaxUnavailable(share) => ("maxUnavailable", share),
            Self::MinAvailable(share) => ("minAvailable", share),
        };
        match share {
            Share::Pods(pods) => write!(f, "{field}: {pods}"),
            Share::Percent(percent) => write!(f, "{field}: {percent}%"),
        }
    }
}

/// Collects every fault, so that one edit can mend them all.
#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn check<T>(&mut self, field: &str, read: Result<T, impl std::fmt::Display>) -> Option<T> {
        if let Err(cause) = &read {
            self.0.push(format!("{field}: {}", clip(&cause.to_string(), 300)));
        }
        read.ok()
    }

    fn annotation<T>(
        &mut self,
        annotations: &BTreeMap<String, String>,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.check(&format!("annotation {key}"), read(annotations.get(key)?.trim()))
    }
}

impl BudgetSettings {
    pub fn new(spec: &Spec, annotations: &BTreeMap<String, String>) -> Self {
        let mut faults = Faults::default();
        let target = target(spec, &mut faults);
        let limit = match (&spec.max_unavailable, &spec.min_available) {
            (Some(most), None) => faults.check("spec.maxUnavailable", share(most)).map(Limit::MaxUnavailable),
            (None, Some(least)) => faults.check("spec.minAvailable", share(least)).map(Limit::MinAvailable),
            _ => faults.check("spec", Err("set exactly one of maxUnavailable and minAvailable")),
        };
        let operations = match spec.protect_operations.as_deref() {
            Some(names @ [_, ..]) => {
                faults.check("spec.protectOperations", operations(names.iter().map(|n| &**n)))
            }
            _ => faults.annotation(annotations, OPERATIONS, |names| operations(names.split(','))),
        };
        let total = match spec.protect_total_replicas {
            Some(total) => faults.check("spec.protectTotalReplicas", replicas(&total.to_string())),
            None => faults.annotation(annotations, TOTAL, replicas),
        };
        let ignored = spec.ignored_pod_selector.as_ref();
        let ignored =
            ignored.and_then(|wire| faults.check("spec.ignoredPodSelector", Selector::try_from(wire)));
        let mut settings = Self {
            target,
            limit: limit.unwrap_or_default(),
            operations: operations.unwrap_or_default(),
            total,
            // An empty selector would match every pod, and switch the budget off by accident.
            ignored: ignored.filter(|selector| !selector.is_empty()),
            ..Self::default()
        };
        if settings.operations.is_empty() {
            settings.operations = [Operation::Delete, Operation::Evict, Operation::Update].into();
        }
        settings.read_annotations(annotations, &mut faults);
        if !faults.0.is_empty() {
            settings.fault = Some(clip(&faults.0.join("; "), 800));
        }
        settings
    }

    fn read_annotations(&mut self, annotations: &BTreeMap<String, String>, faults: &mut Faults) {
        for setting in SETTINGS {
            faults.annotation(annotations, setting.key, |value| (setting.parse)(self, value));
        }
        if self.total.is_some() && !self.shard_key.is_empty() {
            faults.0.push(format!(
                "annotation {SHARD_KEY}: protectTotalReplicas cannot say how large each shard is"
            ));
        }
        for key in annotations.keys() {
            if key.starts_with(PREFIX) && !SETTINGS.iter().any(|setting| setting.key == key) {
                let accepted = Vec::from_iter(SETTINGS.iter().map(|setting| setting.key));
                faults.0.push(format!("annotation {key}: unknown; levee accepts {}", accepted.join(", ")));
            }
        }
    }

    pub fn mode(&self) -> &'static str {
        if self.audit { "audit" } else { "enforce" }
    }

    /// Whether the budget can refuse anything.
    pub fn enforces(&self) -> bool {
        !self.audit && self.target.is_some()
    }

    pub fn surges(&self) -> bool {
        self.surge && self.holds_evictions()
    }

    pub fn has_groups(&self) -> bool {
        !(self.gang_key.is_empty() && self.shard_key.is_empty())
    }

    /// Any budget that holds evictions puts drains in order, and heeds a node's deadline.
    pub fn needs_nodes(&self) -> bool {
        self.topology_key.is_some() || self.operations.contains(&Operation::Evict)
    }

    pub fn holds_everyone(&self) -> bool {
        !self.audit
            && self.rollouts == Rollouts::Paced
            && !self.admits_forced_drains
            && self.exempt_users.is_empty()
    }

    /// Whether it can refuse to evict one of its pods that has these labels.
    pub fn holds_eviction_of(&self, labels: &impl Labels) -> bool {
        self.holds_evictions() && !self.ignored.as_ref().is_some_and(|ignored| ignored.matches(labels))
    }

    pub fn holds_evictions(&self) -> bool {
        self.enforces() && self.operations.contains(&Operation::Evict)
    }

    pub fn workload(&self) -> Option<&Owner> {
        match &self.target {
            Some(Target::Workload(owner)) => Some(owner),
            _ => None,
        }
    }
}

fn target(spec: &Spec, faults: &mut Faults) -> Option<Target> {
    if spec.selector.is_some() == spec.target_ref.is_some() {
        faults.0.push("spec: set exactly one of selector and targetRef".into());
    }
    let labels = spec.selector.as_ref().and_then(|wire| {
        let selector = faults.check("spec.selector", Selector::try_from(wire))?;
        faults
            .check("spec.selector", if selector.is_empty() { Err("must not be empty") } else { Ok(selector) })
    });
    let workload = spec.target_ref.as_ref().and_then(|wire| faults.check("spec.targetRef", workload(wire)));
    labels.map(Target::Labels).or(workload.map(Target::Workload))
}

/// A budget's selector may not be empty, so "every pod" is spelled "every pod without this label".
pub fn every_pod() -> LabelSelector {
    let key = "levee.dev/no-pod-has-this-label".to_owned();
    let term = LabelSelectorRequirement { key, operator: "DoesNotExist".to_owned(), values: None };
    LabelSelector { match_labels: None, match_expressions: Some(vec![term]) }
}

fn workload(wire: &TargetRef) -> Result<Owner, &'static str> {
    let [api_version, kind, name] =
        [&wire.api_version, &wire.kind, &wire.name].map(|f| f.as_deref().unwrap_or(""));
    if [api_version, kind, name].contains(&"") {
        return Err("needs apiVersion, kind and name");
    }
    let is_plain =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    // Read as a version of the core group, a bare `apps` would quietly match nothing.
    match api_version.split_once('/') {
        Some((group, version)) if is_plain(group) && is_plain(version) => {}
        None if api_version == "v1" => {}
        _ => return Err("apiVersion must be GROUP/VERSION, such as apps/v1, or v1"),
    }
    Ok(Owner::new(api_version, kind, name, ""))
}

/// A `maxUnavailable` as an annotation spells it.
pub fn parse_max_unavailable(value: &str) -> Result<Limit, String> {
    let value = value.replace(char::is_whitespace, "");
    let amount = value.parse().map_or(Amount::Text(value), Amount::Number);
    share(&amount).map(Limit::MaxUnavailable)
}

fn share(amount: &Amount) -> Result<Share, String> {
    const EXPECTED: &str = "is not an integer of 0 or more, or a percentage from 0% to 100%";
    match amount {
        Amount::Number(pods @ 0..) => Ok(Share::Pods((*pods).min(i32::MAX.into()) as u32)),
        Amount::Number(pods) => Err(format!("{pods} {EXPECTED}")),
        Amount::Text(text) => (text.strip_suffix('%').and_then(|percent| percent.parse().ok()))
            .filter(|percent| *percent <= 100)
            .map(Share::Percent)
            .ok_or_else(|| format!("{text:?} {EXPECTED}")),
    }
}

fn operations<'a>(names: impl Iterator<Item = &'a str>) -> Result<BTreeSet<Operation>, String> {
    let named = |name: &str| {
        (Operation::ALL.into_iter().find(|operation| operation.name().eq_ignore_ascii_case(name)))
            .ok_or_else(|| format!("{name:?} is not one of DELETE, EVICT, UPDATE and RESIZE"))
    };
    names.map(str::trim).filter(|name| !name.is_empty()).map(named).collect()
}

fn replicas(text: &str) -> Result<u32, String> {
    (text.parse::<i32>().ok().and_then(|total| u32::try_from(total).ok()).filter(|total| *total > 0))
        .ok_or_else(|| format!("{text:?} is not an integer of 1 or more"))
}
