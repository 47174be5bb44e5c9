//! What a budget's spec and annotations ask for, checked.

#[cfg(test)]
mod reference;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::{Amount, Operation, Owner, Spec, TargetRef, gate::Gate};
use crate::runtime::{
    selector::{Selector, is_label_key},
    text::{self, clip},
};

pub const MODE: &str = "levee.dev/mode";
pub const TOPOLOGY_KEY: &str = "levee.dev/topology-key";
pub const UNREADY_PODS: &str = "levee.dev/unready-pods";
pub const ROLLOUTS: &str = "levee.dev/rollouts";
pub const EXEMPT_USERS: &str = "levee.dev/exempt-users";
pub const WHEN_DOWN: &str = "levee.dev/when-down";
pub const SURGE: &str = "levee.dev/surge";
pub const DEADLINE: &str = "levee.dev/deadline";
pub const MIN_READY: &str = "levee.dev/min-ready";
pub const GATE: &str = "levee.dev/gate";
pub const GANG_KEY: &str = "levee.dev/gang-key";
pub const SHARD_KEY: &str = "levee.dev/shard-key";
const KNOWN: [&str; 12] = [
    MODE,
    TOPOLOGY_KEY,
    UNREADY_PODS,
    ROLLOUTS,
    EXEMPT_USERS,
    WHEN_DOWN,
    SURGE,
    DEADLINE,
    MIN_READY,
    GATE,
    GANG_KEY,
    SHARD_KEY,
];
pub const OPERATIONS: &str = "kruise.io/pub-protect-operations";
pub const TOTAL: &str = "pub.kruise.io/protect-total-replicas";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
    /// Whether a pod's own built-in controller is counted and never held.
    pub frees_rollouts: bool,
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
    /// What is wrong with the budget, if anything. The other fields then hold their best reading.
    pub fault: Option<String>,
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

impl Limit {
    pub fn desired(self, total: u32) -> u32 {
        match self {
            Self::MaxUnavailable(share) => total.saturating_sub(share.of(total)),
            Self::MinAvailable(share) => share.of(total),
        }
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
        read.map_err(|cause| self.0.push(format!("{field}: {}", clip(&cause.to_string(), 200)))).ok()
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
        let audit = faults.annotation(annotations, MODE, |mode| either(mode, "enforce", "audit"));
        let guards_unready =
            faults.annotation(annotations, UNREADY_PODS, |when| either(when, "always", "if-healthy"));
        let topology_key = faults.annotation(annotations, TOPOLOGY_KEY, |key| match is_label_key(key) {
            true => Ok(key.to_owned()),
            false => Err(format!("{key:?} is not a node label key such as topology.kubernetes.io/zone")),
        });
        let frees_rollouts = faults.annotation(annotations, ROLLOUTS, |how| either(how, "paced", "free"));
        let exempt_users = faults.annotation(annotations, EXEMPT_USERS, users);
        let admits_when_down =
            faults.annotation(annotations, WHEN_DOWN, |what| either(what, "refuse", "admit"));
        let surge = faults.annotation(annotations, SURGE, |surge| either(surge, "false", "true"));
        let deadline = faults.annotation(annotations, DEADLINE, |text| text::seconds(&text.to_lowercase()));
        let min_ready =
            faults.annotation(annotations, MIN_READY, |text| text::duration(&text.to_lowercase()));
        let gate = faults.annotation(annotations, GATE, Gate::parse);
        let [gang_key, shard_key] = [GANG_KEY, SHARD_KEY]
            .map(|key| faults.annotation(annotations, key, label_keys).unwrap_or_default());
        if total.is_some() && !shard_key.is_empty() {
            faults.0.push(format!(
                "annotation {SHARD_KEY}: protectTotalReplicas cannot say how large each shard is"
            ));
        }
        for key in
            annotations.keys().filter(|key| key.starts_with("levee.dev/") && !KNOWN.contains(&key.as_str()))
        {
            faults.0.push(format!("annotation {key}: unknown; levee accepts {}", KNOWN.join(", ")));
        }
        Self {
            target,
            limit: limit.unwrap_or(Limit::MaxUnavailable(Share::Pods(0))),
            operations: (operations.filter(|operations| !operations.is_empty()))
                .unwrap_or_else(|| [Operation::Delete, Operation::Evict, Operation::Update].into()),
            total,
            // An empty selector would match every pod, and switch the budget off by accident.
            ignored: ignored.filter(|selector| !selector.is_empty()),
            audit: audit.unwrap_or(false),
            topology_key,
            guards_unready: guards_unready.unwrap_or(false),
            frees_rollouts: frees_rollouts.unwrap_or(false),
            exempt_users: exempt_users.unwrap_or_default(),
            admits_when_down: admits_when_down.unwrap_or(false),
            surge: surge.unwrap_or(false),
            deadline,
            min_ready: min_ready.unwrap_or_default(),
            gate: gate.map(Box::new),
            gang_key,
            shard_key,
            fault: (!faults.0.is_empty()).then(|| clip(&faults.0.join("; "), 800)),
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
        self.surge && self.enforces() && self.operations.contains(&Operation::Evict)
    }

    pub fn has_groups(&self) -> bool {
        !(self.gang_key.is_empty() && self.shard_key.is_empty())
    }

    pub fn needs_nodes(&self) -> bool {
        self.topology_key.is_some() || self.surge || self.deadline.is_some()
    }

    pub fn holds_everyone(&self) -> bool {
        !self.audit && !self.frees_rollouts && self.exempt_users.is_empty()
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

/// Names are compared exactly, as Kubernetes does. A line break parts them too, as in a YAML block.
fn users(list: &str) -> Result<Vec<String>, String> {
    let user = |name: &str| match name.contains('*') {
        true => Err(format!("{name:?} is not a whole name, such as system:serviceaccount:NAMESPACE:NAME")),
        false => Ok(name.to_owned()),
    };
    list.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty()).map(user).collect()
}

fn label_keys(list: &str) -> Result<Vec<String>, String> {
    let key = |key: &str| match is_label_key(key) {
        true => Ok(key.to_owned()),
        false => Err(format!("{key:?} is not a pod label key such as apps.kubernetes.io/pod-index")),
    };
    let keys: Vec<_> =
        list.trim_end_matches(',').split(',').map(str::trim).map(key).collect::<Result<_, _>>()?;
    (keys.len() <= 4).then_some(keys).ok_or_else(|| "at most four labels are allowed".to_owned())
}

fn replicas(text: &str) -> Result<u32, String> {
    (text.parse::<i32>().ok().and_then(|total| u32::try_from(total).ok()).filter(|total| *total > 0))
        .ok_or_else(|| format!("{text:?} is not an integer of 1 or more"))
}

/// Whether `value` is `other` rather than `default`.
fn either(value: &str, default: &str, other: &str) -> Result<bool, String> {
    match [default, other].map(|accepted| accepted.eq_ignore_ascii_case(value)) {
        [false, false] => Err(format!("{value:?} is not {default} or {other}")),
        [_, is_other] => Ok(is_other),
    }
}
