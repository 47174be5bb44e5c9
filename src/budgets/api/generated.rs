//! How a budget that a policy made is named and recognised. Its name is one such as `web-deployment-8f137f7a6fe1`.
//!
//! A name stands for one target for good, so a budget is never pointed at other pods: another one
//! takes over. Budgets are found by these names after an upgrade, so they must never change.

use super::{Metadata, POLICY_LABEL, Parent, digest, policy::POLICIES};
use crate::runtime::meta::group_of;

/// With the digits, a name fits in a label.
const SUBJECT_LIMIT: usize = 37;
const KIND_LIMIT: usize = 12;
/// The last digits are a checksum of the rest, which tells a generated budget from a renamed copy.
const CHECK_DIGITS: usize = 4;

pub const FROM_PDB: &str = "pdb";

/// On each budget of a binding policy, with its [`Role`]. The shipped admission policy keeps tenants from writing these.
pub const BINDING_LABEL: &str = "levee.dev/binding";

/// What a budget does for a binding policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has the template's settings, and no other budget's settings get past it.
    Floor,
    /// It has no limit. It brings the template's deadline and forced drains to pods that have no floor.
    Ceiling,
    /// It holds what a workload's annotations add to the floor.
    Team,
}

impl Role {
    pub fn word(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Ceiling => "ceiling",
            Self::Team => "team",
        }
    }
}

/// `subject` and `kind` are for people. `identity` has whatever else tells two budgets apart.
pub fn name(subject: &str, kind: &str, identity: &str) -> String {
    let distinct = digest([subject, kind, identity]);
    let head = format!("{}-{}-{distinct:08x}", plain(subject, SUBJECT_LIMIT), plain(kind, KIND_LIMIT));
    format!("{head}{}", checksum(&head))
}

fn plain(text: &str, limit: usize) -> String {
    let letters = text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    letters.take(limit).collect::<String>().trim_matches('-').to_owned()
}

fn checksum(head: &str) -> String {
    format!("{:0CHECK_DIGITS$x}", digest([head]) as u16)
}

pub fn is_from_pdb(name: &str) -> bool {
    name.rsplit('-').nth(1) == Some(FROM_PDB)
}

impl Metadata {
    /// The name of the BudgetPolicy that made this budget. `None` if somebody wrote it.
    ///
    /// A generated budget has a generated name, and the policy's label or its owner reference. So a
    /// copy under another name is a written budget, and so is one that has lost both marks.
    pub fn policy(&self) -> Option<&str> {
        let owner = self.policy_owner().map(|owner| &owner.name);
        let policy = self.labels.get(POLICY_LABEL).or(owner)?;
        let (head, check) = self.name.split_at_checked(self.name.len().checked_sub(CHECK_DIGITS)?)?;
        (checksum(head) == check).then_some(policy)
    }

    /// `None` unless a binding policy owns this budget.
    pub fn role(&self) -> Option<Role> {
        let label = self.labels.get(BINDING_LABEL)?;
        self.policy_owner().and(self.policy())?;
        [Role::Floor, Role::Ceiling, Role::Team].into_iter().find(|role| role.word() == label)
    }

    /// The owner reference to a BudgetPolicy, if there is one.
    pub fn policy_owner(&self) -> Option<&Parent> {
        self.owner_references
            .iter()
            .find(|owner| owner.kind == POLICIES.kind && group_of(&owner.api_version) == POLICIES.group)
    }
}
