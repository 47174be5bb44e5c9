//! What keeps a budget from being counted at all.

use std::fmt;

use crate::budgets::{api::OwnerName, index::workload::Failure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Invalid(String),
    SizeUnreadable(OwnerName, Failure),
    DomainNotStored,
    /// This setting needs fields of the status that the installed CRD prunes.
    NotStored(&'static str),
    /// It has more gangs or shards than this.
    TooManyGroups(usize),
}

impl Fault {
    /// For conditions and Events.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "InvalidBudget",
            Self::SizeUnreadable(..) => "SizeUnreadable",
            Self::DomainNotStored => "TopologyUnsupported",
            Self::NotStored(_) => "SettingUnsupported",
            Self::TooManyGroups(_) => "TooManyGroups",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(fault) => write!(f, "the budget is invalid: {fault}"),
            Self::SizeUnreadable(owner, cause) => write!(f, "levee cannot read the size of {owner}: {cause}"),
            Self::NotStored(setting) => write!(
                f,
                "{setting} needs fields of the status that the installed CRD prunes; \
                 apply the CRD from `levee crds` and restart levee, or remove the annotation"
            ),
            Self::TooManyGroups(limit) => write!(f, "it has more than {limit} gangs or shards; split it"),
            Self::DomainNotStored => f.write_str(
                "levee.dev/topology-key needs status.disruptedDomain, which the installed CRD prunes; \
                 apply the CRD from `levee crds` and restart levee, or remove the annotation",
            ),
        }
    }
}

/// An owner that cannot be read, so that the pods below it may or may not be a budget's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HiddenOwner {
    pub owner: OwnerName,
    pub cause: Failure,
}

impl HiddenOwner {
    /// For conditions and Events.
    pub const REASON: &str = "OwnerUnreadable";
}

impl fmt::Display for HiddenOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "levee cannot tell who owns {}: {}", self.owner, self.cause)
    }
}
