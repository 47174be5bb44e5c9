//! With `levee.dev/surge`, a Deployment's last available pod waits for its replacement, even if the
//! limit would let it go. Where no surge is possible the plain count decides.

use super::{
    Cause, Count, Disruption,
    surge::{self, Surge},
};
use crate::{budgets::api::Operation, runtime::time::between};

pub fn check(count: &Count<'_>, Disruption { operation, pod, .. }: &Disruption) -> Option<Cause> {
    if !count.budget.settings.surges()
        || *operation != Operation::Evict
        || !pod.is_available()
        || count.is_being_removed(&pod.name)
    {
        return None;
    }
    // A surge that has not begun in all that time is not going to.
    let is_overdue = pod
        .pending
        .as_ref()
        .is_some_and(|p| between(p.since, count.view.now.wall) >= count.view.lapses.surge);
    let deployment = match surge::of(count.namespace, &count.view, pod)? {
        Surge::Due(deployment) if !is_overdue => deployment,
        Surge::Started => pod.owner.as_deref()?.clone(),
        _ => return None,
    };
    let mut siblings = surge::siblings(count.index(), &deployment, pod);
    (!siblings.any(|other| other.is_available() && !count.is_reserved(&other.name))).then_some(Cause::LastPod)
}
