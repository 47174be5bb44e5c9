//! A policy's status, summed from the plans of all namespaces.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::Policy;
use crate::{
    budgets::api::{Condition, policy::PolicyStatus},
    runtime::text::clip,
};

/// What became of one policy's workloads, in one namespace or in all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub budgets: u32,
    pub covered: u32,
    pub overridden: u32,
    pub skipped: u32,
    pub outranked: u32,
    /// The policies that outrank it.
    pub winners: BTreeSet<String>,
    /// The worst one, with its namespace once tallies have been added up.
    pub problem: Option<(Problem, String)>,
}

/// Why a budget is not as it should be. The worst comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    /// Holds what the API server said.
    WriteFailed(String),
    /// Holds the owner and the cause.
    Unreadable(String),
    /// This and the next hold the budget's name.
    NameTaken(String),
    PodsMissing(String),
    Pending,
}

impl Problem {
    fn describe(&self, namespace: &str) -> (&'static str, String) {
        let (reason, message) = match self {
            Self::WriteFailed(cause) => ("WriteFailed", format!("cannot write a budget: {cause}")),
            Self::Unreadable(cause) => ("OwnerUnreadable", format!("cannot read {cause}")),
            Self::NameTaken(name) => ("NameTaken", format!("budget {name} is not this policy's to change")),
            Self::PodsMissing(name) => (
                "PodsMissing",
                format!(
                    "budget {name} will be updated once its pods are back, or after `levee recount {name}`"
                ),
            ),
            Self::Pending => return ("Progressing", "some budgets are not in place yet".to_owned()),
        };
        (reason, clip(&format!("in namespace {namespace}: {message}"), 1000))
    }
}

impl Tally {
    pub fn report(&mut self, problem: Problem) {
        self.problem = self.problem.take().into_iter().chain([(problem, String::new())]).min();
    }

    pub fn add(&mut self, namespace: &str, other: &Self) {
        self.budgets += other.budgets;
        self.covered += other.covered;
        self.overridden += other.overridden;
        self.skipped += other.skipped;
        self.outranked += other.outranked;
        self.winners.extend(other.winners.iter().cloned());
        let problem = other.problem.iter().map(|(problem, _)| (problem.clone(), namespace.to_owned()));
        self.problem = self.problem.take().into_iter().chain(problem).min();
    }

    pub fn status(&self, policy: &Policy, stored: Option<&PolicyStatus>, now: Timestamp) -> PolicyStatus {
        let ready = match (&policy.rules, &self.problem) {
            (Err(fault), _) => (false, ("Invalid", format!("its budgets are left as they are: {fault}"))),
            (_, Some((problem, namespace))) => (false, problem.describe(namespace)),
            (_, None) => (true, ("BudgetsInPlace", "every budget is in place".to_owned())),
        };
        let outranked = match Vec::from_iter(self.winners.iter().map(String::as_str)).join(", ") {
            winners if winners.is_empty() => {
                (false, ("NoOverlap", "no other policy wins over it".to_owned()))
            }
            winners => {
                (true, ("Overlap", clip(&format!("some of its workloads are left to {winners}"), 1000)))
            }
        };
        let condition = |(name, (holds, (reason, message))): (&str, (bool, (&str, String)))| {
            let status = if holds { "True" } else { "False" };
            let mut stored = stored.iter().flat_map(|stored| &stored.conditions);
            let since = stored.find(|stored| stored.r#type == name && stored.status == status);
            Condition {
                r#type: name.to_owned(),
                status: status.to_owned(),
                reason: reason.to_owned(),
                message,
                last_transition_time: since
                    .map_or_else(|| format!("{now:.0}"), |since| since.last_transition_time.clone()),
            }
        };
        let mode = policy.rules.as_ref().map(|rules| rules.settings.mode());
        PolicyStatus {
            observed_generation: policy.generation,
            mode: mode.unwrap_or_default().to_owned(),
            budgets: self.budgets,
            covered: self.covered,
            overridden: self.overridden,
            skipped: self.skipped,
            outranked: self.outranked,
            conditions: [("Ready", ready), ("Outranked", outranked)].map(condition).into(),
        }
    }
}
