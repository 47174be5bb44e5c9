//! A detached pod stays until its replacement has been Ready for the Deployment's `minReadySeconds`, and for
//! the `levee.dev/min-ready` of its budgets.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    surge,
};
use crate::budgets::api::Operation;

#[derive(Debug)]
struct WarmingUp {
    replacement: Arc<str>,
    seconds: u64,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let (pod, index) = (&disruption.pod, count.index());
    let (detached, deployment) = (pod.detached()?, pod.owner.as_deref()?);
    if disruption.operation != Operation::Evict || !pod.is_available() || count.is_being_removed(&pod.name) {
        return None;
    }
    let warm_up = surge::warm_up(count.namespace, deployment, pod);
    let cold = index
        .pods
        .of(&detached.replica_set)
        .filter(|other| other.is_active() && !surge::is_warm(other, warm_up, &count.view));
    let cold = Vec::from_iter(cold);
    let replacement = cold.iter().find(|other| other.is_available())?.name.clone();
    // Nothing says which pod replaces which. If more pods are being moved than are cold, one has its replacement.
    let moving =
        index.pods.of(deployment).filter(|other| other.is_active() && !count.is_being_removed(&other.name));
    if moving.count() > cold.len() {
        return None;
    }
    Some(Arc::new(WarmingUp { replacement, seconds: warm_up.as_secs() }))
}

impl Cause for WarmingUp {
    fn label(&self) -> &'static str {
        "warming_up"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} keeps this pod until {} has been Ready for {} s", self.replacement, self.seconds)
    }

    fn waiting(&self) -> Waiting {
        Waiting::CanHelp
    }

    fn advice(&self) -> Advice {
        Advice::new("Waiting can help", format!("Wait until {} has settled", self.replacement))
    }
}
