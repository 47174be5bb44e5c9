//! With `levee.dev/surge`, a Deployment's last available pod waits for its replacement, even if the
//! limit would let it go. Where no surge is possible the plain count decides.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    surge::{self, Surge},
};
use crate::{budgets::api::Operation, runtime::time::between};

/// No other pod of the Deployment is available, and a replacement can be started first.
#[derive(Debug)]
struct LastPod;

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let pod = &disruption.pod;
    if !count.budget.settings.surges()
        || disruption.operation != Operation::Evict
        || !pod.is_available()
        || count.is_being_removed(&pod.name)
    {
        return None;
    }
    // A surge that has not begun within the time that a whole one may take is not going to.
    let waited = pod.pending.as_ref().map(|pending| between(pending.since, count.view.now.wall));
    let is_overdue = waited.is_some_and(|waited| waited >= count.view.lapses.surge);
    let deployment = match surge::of(count.namespace, &count.view, pod)? {
        Surge::Due(deployment) if !is_overdue => deployment,
        Surge::Started => pod.owner.as_deref()?.clone(),
        _ => return None,
    };
    let mut siblings = surge::siblings(count.index(), &deployment, pod);
    if siblings.any(|other| other.is_available() && !count.is_reserved(&other.name)) {
        return None;
    }
    Some(Arc::new(LastPod))
}

impl Cause for LastPod {
    fn label(&self) -> &'static str {
        "last_pod"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} keeps the last available pod of its Deployment")
    }

    fn waiting(&self) -> Waiting {
        Waiting::CanHelp
    }

    fn advice(&self) -> Advice {
        Advice::new("Waiting can help", "Wait for another pod of its Deployment to be Ready")
    }

    fn surge_would_help(&self) -> bool {
        true
    }
}
