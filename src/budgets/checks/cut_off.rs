//! A replica whose watches have proven nothing for too long cannot know what is available.

use std::sync::Arc;

use super::{Count, Disruption, cause::Cause, trouble::Trouble};

pub fn check(count: &Count<'_>, _: &Disruption) -> Option<Arc<dyn Cause>> {
    count.view.stale.then(cause)
}

pub fn cause() -> Arc<dyn Cause> {
    Trouble::failed("its watches are cut off")
}
