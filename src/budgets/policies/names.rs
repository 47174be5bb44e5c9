//! The names of generated budgets, such as `web-deployment-8f137f7a6fe1`.
//!
//! A name stands for one target for good, so a budget is never pointed at other pods: another one
//! takes over. Budgets are found by these names after an upgrade, so they must never change.

use crate::budgets::{
    api::{Metadata, POLICY_LABEL, Parent, policy::POLICIES},
    index::pod::digest,
};

/// With the digits, a name fits in a label.
const SUBJECT_LIMIT: usize = 37;
const KIND_LIMIT: usize = 12;
/// The last digits are a checksum of the rest, which tells a generated budget from a renamed copy.
const CHECK_DIGITS: usize = 4;

pub const FROM_PDB: &str = "pdb";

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

/// The reference to the policy that owns a budget.
pub fn owner(metadata: &Metadata) -> Option<&Parent> {
    let group = format!("{}/", POLICIES.group);
    let is_policy = |owner: &&Parent| owner.kind == POLICIES.kind && owner.api_version.starts_with(&group);
    metadata.owner_references.iter().find(is_policy)
}

/// Whether levee made the budget. Taking off both the label and the owner makes it a written one.
pub fn is_generated(metadata: &Metadata) -> bool {
    let parts = metadata.name.split_at_checked(metadata.name.len().saturating_sub(CHECK_DIGITS));
    (metadata.labels.contains_key(POLICY_LABEL) || owner(metadata).is_some())
        && parts.is_some_and(|(head, check)| checksum(head) == check)
}
