//! Ends waits. The leader does this, from what the pods' conditions say and nothing else.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Plan, Remedy, Urgency, Waits,
    record::{PATIENCE, SLACK},
};
use crate::{
    budgets::{
        api::{
            Operation,
            pending::{Ending, Pending},
        },
        checks::{
            assessment::Assessment, caller::Caller, disruption::Disruption, refusal::Refusal, surge::Surge,
        },
        count::view::Now,
        index::{pod::Pod, wedge::Wedge},
        replica::Replica,
    },
    runtime::time::between,
};

/// A StatefulSet's outdated pod gets this long to turn Ready by itself, once the rollout waits for it.
const START_GRACE: Duration = Duration::from_secs(10);

/// What a request would meet.
pub(super) enum Outlook {
    Passes,
    /// Unless its pod's gate says no.
    Gated,
    Refused(Box<Refusal>),
    /// An owner has to be read first, or it passes only by a deadline, whose clock must run on.
    Open,
}

impl From<Assessment> for Outlook {
    fn from(assessment: Assessment) -> Self {
        match assessment {
            Assessment::Unguarded | Assessment::TornDown => Self::Passes,
            Assessment::LookUp(_) => Self::Open,
            Assessment::Judged(judgement) => match judgement.refusal() {
                Some(refusal) if refusal.awaits_gate() => Self::Gated,
                Some(refusal) => Self::Refused(Box::new(refusal.clone())),
                None if judgement.verdicts.iter().any(|verdict| verdict.forced && !verdict.audit) => {
                    Self::Open
                }
                None => Self::Passes,
            },
        }
    }
}

impl Waits {
    pub(super) fn plan_wakes(&mut self, name: &str, replica: &mut Replica, now: Now, plan: &mut Plan) {
        let Some(namespace) = replica.namespaces().get(name) else { return };
        let waiting: Vec<Pod> = namespace
            .index()
            .pods
            .waiting()
            .filter(|pod| !self.is_behind(pod) && !plan.touches(pod))
            .cloned()
            .collect();
        let (green, mut woken, mut wedges) = (std::mem::take(&mut self.green), BTreeSet::new(), Vec::new());
        for pod in waiting {
            let Some(pending) = pod.pending.clone() else { continue };
            let urgency = Urgency::of(&pending, &pod);
            plan.looked_at += 1;
            // One change wakes a controller for all its pods, and it may use up the room at once.
            if urgency == Urgency::OwnController && woken.contains(&pod.owner) {
                continue;
            }
            let drain = replica.view(now).drain_of(&pod);
            let is_called_off = pending.operation == Operation::Evict
                && !drain.is_on()
                && between(pending.asked, drain.since) >= Duration::from_secs(1);
            let left = (PATIENCE + SLACK).saturating_sub(between(pending.asked, now.wall));
            let disruption = Disruption::new(pending.operation, pod).by(Caller::named(&pending.caller));
            let (outlook, pod) = (replica.rehearse(name, &disruption, now).into(), &disruption.pod);
            let ending = match outlook {
                Outlook::Passes => Ending::Allowed,
                Outlook::Gated if green.contains(&pod.uid) => Ending::Allowed,
                _ if left.is_zero() || is_called_off => Ending::Abandoned,
                Outlook::Gated => {
                    self.plan_at(
                        now.steady,
                        Remedy::Rehearse(pod.reference(), Box::new(disruption.clone())),
                        now,
                        plan,
                    );
                    continue;
                }
                Outlook::Open => {
                    plan.again_at(now.steady + left);
                    continue;
                }
                Outlook::Refused(refusal) => {
                    plan.again_at(now.steady + left);
                    if let Some(left) = refusal.gate_opens_in() {
                        plan.again_at(now.steady + left);
                    }
                    match (&refusal.relief.surge, refusal.wedge()) {
                        (Some(Surge::Due(deployment)), _) => {
                            self.plan_surge(name, replica, (pod, deployment), now, plan)
                        }
                        (Some(Surge::Declined(_)), _) => plan.again_at(now.steady + SLACK),
                        (_, Some(wedge)) if !wedges.contains(wedge) => {
                            wedges.push(wedge.clone());
                            self.plan_at(
                                now.steady + grace(wedge, &pending, now),
                                Remedy::Unblock(wedge.clone()),
                                now,
                                plan,
                            );
                        }
                        _ => {}
                    }
                    continue;
                }
            };
            woken.extend((urgency == Urgency::OwnController).then(|| pod.owner.clone()));
            plan.mark(urgency, pod, pending.ended(ending, now.wall));
        }
    }
}

fn grace(wedge: &Wedge, pending: &Pending, now: Now) -> Duration {
    match wedge {
        Wedge::AbandonedSet { .. } => Duration::ZERO,
        Wedge::BrokenPod(_) => START_GRACE.saturating_sub(between(pending.since, now.wall)),
    }
}
