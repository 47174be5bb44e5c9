//! Answers people's questions with the webhook's own rules, on a view read with their credentials.
//! Nothing here changes the cluster: [`probe`] makes only dry runs.
//!
//! [`survey`] does the reading. [`status`], [`explain`], [`drain`] and [`report`] turn it into answers.

mod demands;
pub mod drain;
pub mod explain;
#[cfg(test)]
pub mod fixtures;
mod hosts;
mod outage;
mod probe;
mod rehearsal;
pub mod report;
mod room;
mod snapshot;
pub mod status;
mod subject;
mod surges;
mod survey;

pub use self::{probe::Presence, subject::Subject};
pub use super::checks::{advice::Fix, shell::ShellCommand};

/// What levee leaves alone unless it was installed otherwise.
pub(super) const USUALLY_SKIPPED: [&str; 2] = ["kube-system", "levee-system"];

/// What limits an answer without spoiling it. Each is one line.
pub type Warnings = Vec<String>;

/// Such as "web-0 and 2 more pods".
pub fn some_of(pods: &[&str]) -> String {
    match pods {
        [first, _, _, ..] => format!("{first} and {} more pods", pods.len() - 1),
        _ => pods.join(" and "),
    }
}
