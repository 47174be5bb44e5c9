//! Ends waits. The leader does this, from what the pods' conditions say and nothing else.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Plan, Remedy, Urgency, Waits,
    record::{PATIENCE, SLACK},
};
use crate::{
    budgets::{
        api::pending::{Ending, Pending},
        checks::{assessment::Assessment, caller::Caller, disruption::Disruption},
        count::view::Now,
        index::{pod::Pod, wedge::Wedge},
        replica::Replica,
    },
    runtime::time::between,
};

/// Between two attempts on one wedge.
pub const UNBLOCK_PAUSE: Duration = Duration::from_secs(5);
/// A StatefulSet's outdated pod gets this long to turn Ready by itself, once the rollout waits for it.
const START_GRACE: Duration = Duration::from_secs(10);

impl Waits {
    pub(super) fn plan_wakes(&mut self, name: &str, replica: &mut Replica, now: Now, plan: &mut Plan) {
        let view = replica.view(now);
        let Some(namespace) =
            replica.namespaces().get(name).filter(|_| view.leader && !view.stale && view.listing.is_none())
        else {
            return;
        };
        let waiting: Vec<Pod> =
            namespace.index().pods.waiting().filter(|pod| !self.is_behind(pod)).cloned().collect();
        self.unblocked.retain(|_, until| now.steady < *until);
        let (mut woken, mut wedges) = (BTreeSet::new(), Vec::new());
        for pod in waiting {
            let Some(pending) = pod.pending.clone() else { continue };
            let urgency = Urgency::of(&pending, &pod);
            let left = (PATIENCE + SLACK).saturating_sub(between(pending.asked, now.wall));
            plan.looked_at += 1;
            // One change wakes a controller for all its pods, and it may use up the room at once.
            if urgency == Urgency::OwnController && woken.contains(&pod.owner) {
                continue;
            }
            let disruption = Disruption::new(pending.operation, pod).by(Caller::named(&pending.caller));
            let (passes, wedge) = outlook(replica.rehearse(name, &disruption, now));
            if passes || left.is_zero() {
                let ending = if passes { Ending::Allowed } else { Ending::Abandoned };
                woken.extend((urgency == Urgency::OwnController).then(|| disruption.pod.owner.clone()));
                plan.mark(urgency, &disruption.pod, pending.ended(ending, now.wall));
                continue;
            }
            plan.again_at(now.steady + left);
            if let Some(wedge) = wedge.filter(|wedge| !wedges.contains(wedge)) {
                wedges.push(wedge.clone());
                self.plan_unblock(wedge, &pending, now, plan);
            }
        }
    }

    fn plan_unblock(&self, wedge: Wedge, pending: &Pending, now: Now, plan: &mut Plan) {
        let grace = match wedge {
            Wedge::AbandonedSet { .. } => Duration::ZERO,
            Wedge::BrokenPod(_) => START_GRACE.saturating_sub(between(pending.since, now.wall)),
        };
        let due = self.unblocked.get(wedge.object()).copied().unwrap_or_default().max(now.steady + grace);
        match due <= now.steady {
            true => plan.remedies.push((Urgency::OwnController, Remedy::Unblock(wedge))),
            false => plan.again_at(due),
        }
    }
}

/// Whether a request would pass, and if not, what wedges its rollout.
fn outlook(assessment: Assessment) -> (bool, Option<Wedge>) {
    match assessment {
        Assessment::Unguarded | Assessment::TornDown => (true, None),
        Assessment::LookUp(_) => (false, None),
        Assessment::Judged(judgement) => match judgement.refusal() {
            Some(refusal) => (false, refusal.cause.shortage().and_then(|shortage| shortage.wedge.clone())),
            None => (true, None),
        },
    }
}
