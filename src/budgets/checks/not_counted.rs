//! Nothing is judged on half a list, or before an owner that the count needs has been read.

use std::sync::Arc;

use super::{Count, Disruption, cause::Cause, trouble::Trouble};

pub fn check(count: &Count<'_>, _: &Disruption) -> Option<Arc<dyn Cause>> {
    count.awaited().map(Trouble::behind)
}
