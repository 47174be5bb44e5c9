//! With `levee.dev/unready-pods: if-healthy`, a Running pod that is not Ready may go only while the
//! budget is met.

use super::{Cause, Count, Disruption, shortage::Shortage};

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Cause> {
    (disruption.is_guarded_while_unready(count)
        && disruption.leaves_too_few(count, count.around(&disruption.pod)))
    .then(|| Cause::Unhealthy(Box::new(Shortage::around(count, &disruption.pod))))
}
