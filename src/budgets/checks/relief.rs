//! What levee itself will do about a refused eviction.

use std::fmt;

use super::{deadline::Deadline, surge::Surge};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relief {
    pub surge: Option<Surge>,
    pub deadline: Option<Deadline>,
}

impl Relief {
    pub fn is_surging(&self) -> bool {
        matches!(self.surge, Some(Surge::Due(_) | Surge::Started))
    }

    /// Whether the refusal ends even if nobody does anything.
    pub fn is_coming(&self) -> bool {
        self.is_surging() || matches!(self.deadline, Some(Deadline::Running { .. }))
    }
}

/// Each part is a sentence that follows the refusal's own.
impl fmt::Display for Relief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.surge {
            Some(Surge::Due(_)) => {
                f.write_str(". levee starts a replacement first, so try again once that is Ready")
            }
            Some(Surge::Started) => {
                f.write_str(". levee has started a replacement, so try again once that is Ready")
            }
            Some(Surge::Declined(why)) => write!(f, ". levee does not start a replacement first: {why}"),
            None => Ok(()),
        }?;
        match self.deadline {
            // Callers group and compare messages, so the time is coarse.
            Some(Deadline::Running { left, .. }) => {
                write!(f, ". Its deadline lets the pod go within {} min", left.as_secs().div_ceil(60).max(1))
            }
            Some(Deadline::Powerless) => {
                f.write_str(". levee.dev/deadline cannot overrule a PodDisruptionBudget")
            }
            None => Ok(()),
        }
    }
}
