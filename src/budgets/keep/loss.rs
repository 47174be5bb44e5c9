//! What a request would lose, and how to have it anyway.

use std::fmt;

use super::{
    io::{Act, Slip},
    kept::Kept,
};
use crate::{
    budgets::{
        api::{
            OwnerName,
            keep::{KEEP, PROTECTION},
        },
        checks::{shell::ShellCommand, shortage::pods},
        index::kinds::REPLICA_SETS,
    },
    runtime::text::{clip, printable},
};

#[derive(Debug)]
pub struct Loss {
    pub slip: Slip,
    pub(super) ground: Ground,
    /// The request passes with a warning.
    pub audit: bool,
}

#[derive(Debug)]
pub(super) enum Ground {
    /// The object has OpenKruise's label. With `Cascading`, `contents` is what it still has.
    Labelled { value: String, contents: Option<&'static str> },
    /// It has `levee.dev/keep=true`.
    Annotated,
    /// It is this workload, or this workload needs it.
    Keeps(Kept),
}

impl Loss {
    /// Such as `delete Service web`.
    pub fn request(&self) -> String {
        let name = &self.slip.object.name;
        if self.slip.act == Act::ScaleToZero {
            format!("scale {name} to zero")
        } else {
            format!("delete {name}")
        }
    }

    fn why(&self) -> String {
        let Kept { namespace, workload, available, policy, .. } = match &self.ground {
            Ground::Annotated => return format!("it has {KEEP}=true"),
            Ground::Labelled { value, contents } => {
                let contents =
                    contents.map(|contents| format!(", and still has {contents}")).unwrap_or_default();
                return format!("it has the label {PROTECTION}={}{contents}", clip(value, 63));
            }
            Ground::Keeps(kept) => kept,
        };
        let (name, serving) = (&workload.name, pods(*available as u32, "available"));
        let lost = match &self.slip.act {
            Act::DeleteService { .. } => format!("{name} would lose this address"),
            Act::DeleteClaim => format!("{name} would lose this data once its pod next goes"),
            Act::DeleteCrd(_) => format!("{name} in namespace {namespace} would stop, with {serving}"),
            _ if *available == 0 => format!("{name} would stop, which served until a moment ago"),
            _ => format!("{name} would stop, with {serving}"),
        };
        match policy {
            Some(policy) => format!("{lost}, and BudgetPolicy {policy} keeps workloads of its age"),
            None => format!("{lost}, and it has {KEEP}=true"),
        }
    }

    /// The command after which the request passes.
    pub fn lift(&self) -> ShellCommand {
        let (verb, change) = match self.ground {
            Ground::Labelled { .. } => ("label", format!("{PROTECTION}-")),
            Ground::Annotated | Ground::Keeps(_) => ("annotate", format!("{KEEP}=false")),
        };
        let name: &OwnerName = match &self.ground {
            Ground::Keeps(kept) if self.slip.object.name.is_a(REPLICA_SETS) => &kept.workload.name,
            _ => &self.slip.object.name,
        };
        let (object, mut words) = (name.for_kubectl(), vec!["kubectl", verb, "--overwrite"]);
        if !matches!(self.slip.act, Act::DeleteNamespace | Act::DeleteCrd(_)) {
            words.extend(["-n", &self.slip.namespace]);
        }
        ShellCommand::new(words.into_iter().chain([&*object, &*change]))
    }
}

/// One line without control characters, whatever names it quotes.
impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (request, why, lift) = (self.request(), self.why(), self.lift());
        let verb = if self.audit { "audit mode: levee would refuse" } else { "levee refuses" };
        f.write_str(&printable(&format!("{verb} to {request}: {why}. If that is meant, first run: {lift}")))
    }
}
