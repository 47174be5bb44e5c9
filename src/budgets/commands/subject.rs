//! What `explain` is asked about, in kubectl's spellings.

use std::str::FromStr;

use crate::{
    budgets::{
        api::BUDGETS,
        index::kinds::{CONTROLLERS, DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, STATEFUL_SETS},
    },
    runtime::discovery::{Kind, PODS},
};

/// Each with its short name.
const KINDS: [(Kind, &str); 8] = [
    (PODS, "po"),
    (BUDGETS, "pub"),
    (DEPLOYMENTS, "deploy"),
    (STATEFUL_SETS, "sts"),
    (DAEMON_SETS, "ds"),
    (REPLICA_SETS, "rs"),
    (CONTROLLERS, "rc"),
    (JOBS, "job"),
];

/// A pod, a budget or a built-in workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub kind: Kind,
    pub name: String,
}

impl Subject {
    /// Accepts `NAME` or `pub/NAME`.
    pub fn budget_name(text: &str) -> Result<String, String> {
        let budget = Self::parse(text, BUDGETS).filter(|subject| subject.kind == BUDGETS);
        budget.map(|budget| budget.name).ok_or_else(|| "expected NAME or pub/NAME".into())
    }

    /// Takes a bare `NAME` for a budget's.
    pub fn or_budget(text: &str) -> Result<Self, String> {
        Self::parse(text, BUDGETS).ok_or_else(|| expected("a budget's NAME"))
    }

    /// The name, if it is a budget's.
    pub fn as_budget(&self) -> Option<&str> {
        (self.kind == BUDGETS).then_some(&self.name)
    }

    fn parse(text: &str, default: Kind) -> Option<Self> {
        let (spelling, name) = text.trim().split_once('/').unwrap_or((default.kind, text.trim()));
        let spelling = spelling.to_lowercase();
        let (resource, qualifier) = spelling.split_once('.').unwrap_or((&spelling, ""));
        let (kind, _) = KINDS.into_iter().find(|(kind, short)| {
            let is_versioned = |version| qualifier == format!("{version}.{}", kind.group);
            [kind.kind, kind.plural, *short].iter().any(|known| known.eq_ignore_ascii_case(resource))
                && (["", kind.group].contains(&qualifier) || kind.versions.iter().any(is_versioned))
        })?;
        (!name.is_empty()).then(|| Self { kind, name: name.to_owned() })
    }
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, PODS).ok_or_else(|| expected("a pod's NAME"))
    }
}

fn expected(bare: &str) -> String {
    format!(
        "expected {bare}, or KIND/NAME with one of the kinds {}",
        KINDS.map(|(_, short)| short).join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_spelled_as_for_kubectl() {
        let kind = |text: &str| text.parse::<Subject>().ok().map(|subject| subject.kind);
        for text in
            ["deploy/a", "Deployment/a", "deployments/a", "deployment.apps/a", "deployments.v1.apps/a"]
        {
            assert_eq!(kind(text), Some(DEPLOYMENTS), "{text}");
        }
        assert_eq!(kind("web.v1"), Some(PODS));
        assert_eq!(kind("podunavailablebudget.policy.kruise.io/a"), Some(BUDGETS));
        for text in ["", "deploy/", "svc/a", "statefulset.apps.kruise.io/a"] {
            assert_eq!(kind(text), None, "{text}");
        }
        assert!(Subject::budget_name("deploy/a").is_err());
    }
}
