//! With `levee.dev/surge`, a Deployment's last available pod waits for its replacement, even if the
//! limit would let it go. A rollout that is under way serves as the surge. Where no replacement can come,
//! the plain count decides.

use std::{sync::Arc, time::Duration};

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    surge::{self, Surge},
};
use crate::{
    budgets::{
        api::{Operation, Owner},
        count::view::View,
        index::{kinds::DEPLOYMENTS, pod::Pod},
    },
    runtime::time::between,
};

/// The leader has begun a surge within this time after a record that calls for one.
const TIME_TO_BEGIN: Duration = Duration::from_secs(15);

/// No other pod of the Deployment is available, and a replacement can be started first.
#[derive(Debug)]
struct LastPod;

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let (pod, index) = (&disruption.pod, count.index());
    if !count.budget.settings.surges()
        || disruption.operation != Operation::Evict
        || !pod.is_available()
        || count.is_being_removed(&pod.name)
    {
        return None;
    }
    let chain = index.owners.chain(pod.owner.as_deref());
    let (deployment, _) = chain.links.iter().find(|(owner, _)| owner.name.is_a(DEPLOYMENTS))?;
    let warm_up = surge::warm_up(count.namespace, deployment, pod);
    let mut others = surge::siblings(index, deployment, pod).filter(|other| !count.is_reserved(&other.name));
    if others.any(|other| surge::is_warm(other, warm_up, &count.view)) {
        return None;
    }
    let patience = count.view.lapses.surge.saturating_add(warm_up);
    let is_replaced = match surge::of(count.namespace, &count.view, pod)? {
        Surge::Declined(_) => rollout_replaces(count, deployment, pod, patience.as_secs()),
        Surge::Started => surge::wasted(pod, &count.view) < patience,
        Surge::Due(_) | Surge::IfRepeated(_) => {
            surge::wasted(pod, &count.view) < patience && !is_passed_over(pod, &count.view, patience)
        }
    };
    is_replaced.then(|| Arc::new(LastPod) as _)
}

/// Whether a drain has waited for longer than a whole surge may take, and the leader still begins none.
fn is_passed_over(pod: &Pod, view: &View<'_>, patience: Duration) -> bool {
    let Some(record) = pod.waiting_eviction() else { return false };
    let Some(since) = view.drain_of(pod).asks_since(record) else { return false };
    // The drain may have been stopped for most of that time.
    let has_had_its_chance = (TIME_TO_BEGIN..=surge::FRESH).contains(&between(record.asked, view.now.wall));
    has_had_its_chance && between(since, view.now.wall) >= patience
}

/// Whether a rollout is about to start a pod beside `pod`, or has done so less than `seconds` ago.
fn rollout_replaces(count: &Count<'_>, deployment: &Owner, pod: &Pod, seconds: u64) -> bool {
    let index = count.index();
    let rolls = index.owners.link(deployment).found().is_some_and(|found| found.rollout.rolls);
    let Some((newest, _)) = index.owners.revisions_of(deployment).pop() else { return false };
    if !rolls || !surge::is_rolling(index, deployment, pod.owner.as_deref()) {
        return false;
    }
    let now = count.view.now.wall.as_second();
    let is_new =
        |other: &Pod| other.is_active() && other.name != pod.name && now.abs_diff(other.created) < seconds;
    let is_coming = surge::lacks_pods(index, newest) && surge::create_failure(index, newest).is_none();
    is_coming || index.pods.of(newest).any(is_new)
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
