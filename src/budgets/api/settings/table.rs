//! The `levee.dev/` annotations of a budget. Parsing, `levee status` and `docs/budgets.md` all come from
//! [`SETTINGS`], so a new setting is a field of [`BudgetSettings`] and a row here.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::SignedDuration;
use serde::Serialize;

use super::{BudgetSettings, Rollouts};
use crate::{
    budgets::api::{
        gate::Gate,
        schedule::{Freeze, Window},
    },
    runtime::{selector::is_label_key, text},
};

pub const PREFIX: &str = "levee.dev/";
pub const TOPOLOGY_KEY: &str = "levee.dev/topology-key";
pub const ROLLOUTS: &str = "levee.dev/rollouts";
pub const DEADLINE: &str = "levee.dev/deadline";
pub const GANG_KEY: &str = "levee.dev/gang-key";
pub const SHARD_KEY: &str = "levee.dev/shard-key";
pub const MODE: &str = "levee.dev/mode";
pub const UNREADY_PODS: &str = "levee.dev/unready-pods";
pub const EXEMPT_USERS: &str = "levee.dev/exempt-users";
pub const WHEN_DOWN: &str = "levee.dev/when-down";
pub const SURGE: &str = "levee.dev/surge";
pub const MIN_READY: &str = "levee.dev/min-ready";
pub const GATE: &str = "levee.dev/gate";
pub const FORCED_DRAINS: &str = "levee.dev/forced-drains";
pub const WINDOW: &str = "levee.dev/window";
pub const FREEZE: &str = "levee.dev/freeze";
/// Only a workload has this one. A budget has it in its spec.
pub const MAX_UNAVAILABLE: &str = "levee.dev/max-unavailable";

/// A node can have this setting too.
pub fn parse_deadline(value: &str) -> Result<Duration, String> {
    text::seconds(&value.trim().to_lowercase())
}

pub struct Setting {
    pub key: &'static str,
    /// Sets the field from the annotation's trimmed value. The error says what is accepted.
    pub parse: fn(&mut BudgetSettings, &str) -> Result<(), String>,
    /// The field's value for `levee status`. `None` if that has a place of its own for the setting.
    pub show: Option<fn(&BudgetSettings) -> Shown>,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test generates the reference page"))]
    pub reference: Reference,
}

impl Setting {
    pub fn named(key: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.key == key)
    }

    /// The default settings, with this one set to `value`.
    pub fn alone(&self, value: &str) -> Result<BudgetSettings, String> {
        let mut settings = BudgetSettings::default();
        (self.parse)(&mut settings, value.trim())?;
        Ok(settings)
    }
}

/// A setting's row in `docs/budgets.md`.
#[cfg_attr(not(test), expect(dead_code, reason = "a test generates the reference page"))]
pub struct Reference {
    /// Empty if no value means the same as leaving the annotation out.
    pub default: &'static str,
    pub example: &'static str,
    /// The page that explains the setting.
    pub page: &'static str,
    pub effect: &'static str,
}

/// A setting's value, in the words of its annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Shown {
    Word(&'static str),
    Flag(bool),
    Text(Option<String>),
    List(Vec<String>),
}

pub static SETTINGS: &[Setting] = &[
    Setting {
        key: MODE,
        parse: |settings, value| set(&mut settings.audit, either(value, "enforce", "audit")?),
        show: None,
        reference: Reference {
            default: "enforce",
            example: "audit",
            page: "commands.md#report",
            effect: "What would be refused is admitted with a warning, a `WouldRefuse` Event and a metric.",
        },
    },
    Setting {
        key: TOPOLOGY_KEY,
        parse: |settings, value| set(&mut settings.topology_key, Some(node_label_key(value)?)),
        show: None,
        reference: Reference {
            default: "",
            example: "topology.kubernetes.io/zone",
            page: "#one-zone-at-a-time",
            effect: "Pods may be unavailable in only one value of this node label at a time.",
        },
    },
    Setting {
        key: UNREADY_PODS,
        parse: |settings, value| set(&mut settings.guards_unready, either(value, "always", "if-healthy")?),
        show: Some(|settings| Shown::Word(if settings.guards_unready { "if-healthy" } else { "always" })),
        reference: Reference {
            default: "always",
            example: "if-healthy",
            page: "#what-is-guarded",
            effect: "A Running pod that is not Ready may go only if enough others are available. \
                     This suits quorum stores.",
        },
    },
    Setting {
        key: ROLLOUTS,
        parse: |settings, value| set(&mut settings.rollouts, rollouts(value)?),
        show: Some(|settings| Shown::Word(settings.rollouts.word())),
        reference: Reference {
            default: "paced",
            example: "free",
            page: "drains.md#not-pacing-rollouts",
            effect: "The workload's own controller is never refused. \
                     Its disruptions still count, so drains wait for them. \
                     With `careful`, a StatefulSet does wait for a pod that is on its way back.",
        },
    },
    Setting {
        key: FORCED_DRAINS,
        parse: |settings, value| set(&mut settings.admits_forced_drains, either(value, "refuse", "admit")?),
        show: Some(|settings| Shown::Word(if settings.admits_forced_drains { "admit" } else { "refuse" })),
        reference: Reference {
            default: "refuse",
            example: "admit",
            page: "drains.md#forced-drains",
            effect: "Somebody who may patch a node that is being drained may delete its pods.",
        },
    },
    Setting {
        key: WHEN_DOWN,
        parse: |settings, value| set(&mut settings.admits_when_down, either(value, "refuse", "admit")?),
        show: Some(|settings| Shown::Word(if settings.admits_when_down { "admit" } else { "refuse" })),
        reference: Reference {
            default: "refuse",
            example: "admit",
            page: "runbook.md#when-levee-is-down",
            effect: "Requests pass while levee does not answer.",
        },
    },
    Setting {
        key: EXEMPT_USERS,
        parse: |settings, value| set(&mut settings.exempt_users, users(value)?),
        show: Some(|settings| Shown::List(settings.exempt_users.clone())),
        reference: Reference {
            default: "",
            example: "system:serviceaccount:db:operator",
            page: "drains.md#not-pacing-rollouts",
            effect: "These users, separated by commas, are never refused. Their disruptions still count.",
        },
    },
    Setting {
        key: SURGE,
        parse: |settings, value| set(&mut settings.surge, either(value, "false", "true")?),
        show: Some(|settings| Shown::Flag(settings.surge)),
        reference: Reference {
            default: "false",
            example: "true",
            page: "drains.md#surges",
            effect: "A Deployment's pod gets its replacement before it is evicted.",
        },
    },
    Setting {
        key: DEADLINE,
        parse: |settings, value| set(&mut settings.deadline, Some(parse_deadline(value)?)),
        show: Some(|settings| show_duration(settings.deadline.unwrap_or_default())),
        reference: Reference {
            default: "",
            example: "30m",
            page: "drains.md#deadlines",
            effect: "An eviction that has held up a drain for this long is admitted beyond the limit. It also works on a Node.",
        },
    },
    Setting {
        key: MIN_READY,
        parse: |settings, value| set(&mut settings.min_ready, text::duration(&value.to_lowercase())?),
        show: Some(|settings| show_duration(settings.min_ready)),
        reference: Reference {
            default: "0s",
            example: "30s",
            page: "applications.md#settling",
            effect: "A pod adds room only after it has been Ready for this long.",
        },
    },
    Setting {
        key: GATE,
        parse: |settings, value| set(&mut settings.gate, Some(Box::new(Gate::parse(value)?))),
        show: Some(|settings| Shown::Text(settings.gate.as_ref().map(ToString::to_string))),
        reference: Reference {
            default: "",
            example: "http://:8080/safe-to-stop",
            page: "applications.md#gates",
            effect: "The pod itself is asked whether it may go.",
        },
    },
    Setting {
        key: GANG_KEY,
        parse: |settings, value| set(&mut settings.gang_key, pod_label_keys(value)?),
        show: Some(|settings| Shown::List(settings.gang_key.clone())),
        reference: Reference {
            default: "",
            example: "leaderworkerset.sigs.k8s.io/group-key",
            page: "applications.md#gangs",
            effect: "Pods with equal values of these labels are available only together, \
                     and the limit counts such gangs.",
        },
    },
    Setting {
        key: SHARD_KEY,
        parse: |settings, value| set(&mut settings.shard_key, pod_label_keys(value)?),
        show: Some(|settings| Shown::List(settings.shard_key.clone())),
        reference: Reference {
            default: "",
            example: "apps.kubernetes.io/pod-index",
            page: "applications.md#shards",
            effect: "The limit applies within each value of these labels.",
        },
    },
    Setting {
        key: WINDOW,
        parse: |settings, value| set(&mut settings.schedule.window, Some(Arc::new(Window::parse(value)?))),
        show: Some(|settings| Shown::Text(settings.schedule.window.as_ref().map(ToString::to_string))),
        reference: Reference {
            default: "",
            example: "Mon-Fri 22:00-05:00 Europe/Berlin",
            page: "drains.md#windows-and-freezes",
            effect: "Available pods are evicted only at these times.",
        },
    },
    Setting {
        key: FREEZE,
        parse: |settings, value| set(&mut settings.schedule.freeze, Some(Arc::new(Freeze::parse(value)?))),
        show: Some(|settings| Shown::Text(settings.schedule.freeze.as_ref().map(ToString::to_string))),
        reference: Reference {
            default: "",
            example: "2027-11-24/2027-11-30 Europe/Berlin",
            page: "drains.md#windows-and-freezes",
            effect: "No available pod is evicted on these dates.",
        },
    },
];

/// An assignment as an expression, so that a row's parser fits on one line.
fn set<T>(field: &mut T, value: T) -> Result<(), String> {
    *field = value;
    Ok(())
}

/// Whether `value` is `other` rather than `default`.
fn either(value: &str, default: &str, other: &str) -> Result<bool, String> {
    if value.eq_ignore_ascii_case(default) {
        Ok(false)
    } else if value.eq_ignore_ascii_case(other) {
        Ok(true)
    } else {
        Err(format!("{value:?} is not {default} or {other}"))
    }
}

fn rollouts(value: &str) -> Result<Rollouts, String> {
    let found = Rollouts::ALL.into_iter().find(|rollouts| value.eq_ignore_ascii_case(rollouts.word()));
    found.ok_or_else(|| format!("{value:?} is not paced, careful or free"))
}

/// Names are compared exactly, as Kubernetes does. A line break parts them too, as in a YAML block.
fn users(list: &str) -> Result<Vec<String>, String> {
    let mut users = Vec::new();
    for name in list.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty()) {
        if name.contains('*') {
            return Err(format!(
                "{name:?} is not a whole name, such as system:serviceaccount:NAMESPACE:NAME"
            ));
        }
        users.push(name.to_owned());
    }
    Ok(users)
}

fn node_label_key(key: &str) -> Result<String, String> {
    if !is_label_key(key) {
        return Err(format!("{key:?} is not a node label key such as topology.kubernetes.io/zone"));
    }
    Ok(key.to_owned())
}

fn pod_label_keys(list: &str) -> Result<Vec<String>, String> {
    let mut keys = Vec::new();
    for key in list.trim_end_matches(',').split(',').map(str::trim) {
        if !is_label_key(key) {
            return Err(format!("{key:?} is not a pod label key such as apps.kubernetes.io/pod-index"));
        }
        keys.push(key.to_owned());
    }
    if keys.len() > 4 {
        return Err("at most four labels are allowed".to_owned());
    }
    Ok(keys)
}

/// Such as `1h30m`. Zero shows as not set.
fn show_duration(duration: Duration) -> Shown {
    if duration.is_zero() {
        return Shown::Text(None);
    }
    let signed = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    Shown::Text(Some(format!("{signed:#}").replace(' ', "")))
}
