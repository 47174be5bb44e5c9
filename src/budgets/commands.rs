//! The commands for people. They use the webhook's own rules, on a view that is read with the user's
//! credentials.
//!
//! [`survey`] does the reading, and [`status`], [`explain`], [`forecast`] and [`report`] turn it into answers.
//! Those change nothing in the cluster, since [`probe`] makes only dry runs, and neither does [`convert`].
//! Only [`recount`] and [`reattach`] write.

pub mod convert;
mod decode;
mod details;
pub mod explain;
#[cfg(test)]
pub mod fixtures;
pub mod forecast;
mod outage;
mod owners;
mod probe;
pub mod reattach;
pub mod recount;
pub mod report;
mod snapshot;
pub mod status;
mod subject;
mod surges;
mod survey;

pub use self::{probe::Presence, subject::Subject};
pub use super::api::schedule::parse_time;
pub use super::checks::{advice::Fix, shell::ShellCommand};

/// The namespaces that levee leaves alone unless it was installed otherwise.
const USUALLY_SKIPPED: [&str; 1] = ["levee-system"];

/// What limits an answer without spoiling it. Each is one line.
pub type Warnings = Vec<String>;

/// Such as "web-0 and 2 more pods".
pub fn some_of(pods: &[&str]) -> String {
    match pods {
        [first, _, _, ..] => format!("{first} and {} more pods", pods.len() - 1),
        _ => pods.join(" and "),
    }
}
