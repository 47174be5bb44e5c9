//! What somebody can do about a refusal.

use std::fmt;

use serde::{Serialize, Serializer};

use super::shell::ShellCommand;
use crate::budgets::{
    api::{OwnerName, generated::Role},
    count::Count,
};

/// The one advice of a refusal. Its message ends with the summary and the notes, and the commands list the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    /// A sentence on whether waiting can help. `None` if levee itself will end the wait, as the notes then say.
    pub summary: Option<String>,
    /// Further sentences.
    pub notes: Vec<String>,
    pub fix: Fix,
}

/// One thing to do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fix {
    /// An imperative sentence.
    pub text: String,
    pub command: Option<ShellCommand>,
}

impl Advice {
    pub fn new(summary: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self { summary: Some(summary.into()), notes: Vec::new(), fix: fix.into() }
    }

    /// The sentences that follow a refusal's own.
    pub fn sentences(&self) -> impl Iterator<Item = &String> {
        self.summary.iter().chain(&self.notes)
    }
}

impl Fix {
    /// The fix for whatever passes by itself.
    pub const RETRY: &str = "Try again in a few seconds";

    pub fn with_command(text: impl Into<String>, command: ShellCommand) -> Self {
        Self { text: text.into(), command: Some(command) }
    }
}

impl From<String> for Fix {
    fn from(text: String) -> Self {
        Self { text, command: None }
    }
}

impl From<&str> for Fix {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// The command comes last, after a colon.
impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.command {
            Some(command) => write!(f, "{}: {command}", self.text),
            None => f.write_str(&self.text),
        }
    }
}

impl Serialize for Fix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The budget or the PodDisruptionBudgets that somebody would have to edit to end a refusal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EditTarget {
    pub namespace: String,
    /// As `kubectl get` would take them.
    pub objects: Vec<String>,
    pub manager: Option<Manager>,
}

/// What keeps an object as it is, and so would undo an edit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Manager {
    Policy(String),
    BindingPolicy(String),
    /// The object's controller, such as an operator's custom object.
    Owner(OwnerName),
}

impl EditTarget {
    pub fn budget(count: &Count<'_>) -> Self {
        let metadata = &count.budget.metadata;
        let manager = match metadata.role() {
            Some(Role::Floor | Role::Ceiling) => Manager::BindingPolicy,
            Some(Role::Team) | None => Manager::Policy,
        };
        Self {
            namespace: count.namespace.name.clone(),
            objects: vec![format!("pub/{}", count.budget.name())],
            manager: metadata.policy().map(|policy| manager(policy.to_owned())),
        }
    }

    /// Advises the edit that `change` describes. If a manager would undo that, it advises what works instead.
    pub fn advise(&self, summary: impl Into<String>, change: impl Into<String>) -> Advice {
        let (summary, change) = (summary.into(), change.into());
        match &self.manager {
            None => {
                let objects = self.objects.iter().map(String::as_str);
                let words = ["kubectl", "edit", "-n", &self.namespace].into_iter().chain(objects);
                Advice::new(summary, Fix::with_command(change, ShellCommand::new(words)))
            }
            Some(Manager::Policy(policy)) => {
                let instead = format!(
                    "BudgetPolicy {policy} made it, so change it by the workload's levee.dev/ annotations"
                );
                Advice::new(format!("{summary}. {instead}"), format!("{change}. {instead}"))
            }
            Some(Manager::BindingPolicy(policy)) => {
                let instead = format!(
                    "BudgetPolicy {policy} made it and is binding, so only an edit of that changes it"
                );
                Advice::new(format!("{summary}. {instead}"), format!("{change}. {instead}"))
            }
            Some(Manager::Owner(owner)) => {
                let instead = format!(
                    "{owner} manages {}, and may keep it shut on purpose: see how its operator has pods moved",
                    self.objects.join(" ")
                );
                Advice::new(format!("{summary}. {instead}"), instead)
            }
        }
    }
}
