//! Ends waits. The leader does this, from what the pods' conditions say and nothing else.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{
    look::{Look, Remedy, Urgency},
    record::{SLACK, patience},
    surge,
    waits::Attempts,
};
use crate::{
    budgets::{
        api::{
            Operation,
            pending::{Ending, Pending},
        },
        checks::{
            assessment::{Assessment, assess},
            caller::Caller,
            disruption::Disruption,
            refusal::Refusal,
            surge::Surge,
        },
        count::{line::SILENCE, namespace::Namespace, view::View},
        index::{
            Index,
            pod::{Pod, State},
            wedge::Wedge,
        },
    },
    runtime::{meta::Key, time::between},
};

/// A StatefulSet's outdated pod gets this long to turn Ready by itself, while the rollout waits for it.
const START_GRACE: Duration = Duration::from_secs(10);

/// What a request would meet now, if nothing had to be read or reserved for it.
pub enum Prospect {
    Passes,
    /// The request passes unless its pod's gate says no.
    Gated,
    Refused(Box<Refusal>),
    /// The request passes only by a deadline, whose clock must run on.
    Forced,
    /// An owner has to be read first.
    Undecided,
}

impl Prospect {
    pub fn of(namespace: &mut Namespace, disruption: &Disruption, view: &View<'_>) -> Self {
        let judgement = match assess(namespace, disruption, *view, |_| false) {
            Assessment::Unguarded | Assessment::TornDown => return Self::Passes,
            Assessment::LookUp(_) => return Self::Undecided,
            Assessment::Judged(judgement) => judgement,
        };
        match judgement.refusal() {
            Some(refusal) if refusal.awaits_gate() => Self::Gated,
            Some(refusal) => Self::Refused(Box::new(refusal.clone())),
            None if judgement.verdicts.iter().any(|verdict| verdict.forced && !verdict.audit) => Self::Forced,
            None => Self::Passes,
        }
    }
}

/// Adds to the look what the wait of one pod calls for.
pub fn plan(name: &str, namespace: &mut Namespace, view: &View<'_>, attempts: &Attempts, look: &mut Look) {
    let Some(pod) = namespace.index().pods.get(name) else { return };
    let Some(pending) = pod.pending.clone() else { return };
    if pod.state == State::Terminating || attempts.is_behind(pod) || look.touches(&pod.uid) {
        return;
    }
    look.pods_seen += 1;
    let (now, urgency) = (view.now, Urgency::of(&pending, pod));
    // One change wakes a controller for all its pods, and it may use up the room at once.
    if urgency == Urgency::OwnController && look.woken.contains(&pod.owner) {
        return;
    }
    let drain = view.drain_of(pod);
    // An autoscaler that has given up may come back.
    let is_called_off = pending.operation == Operation::Evict
        && !drain.is_on()
        && drain.is_after(pending.asked)
        && !pending.notes.autoscaler;
    let is_unwanted = urgency == Urgency::OwnController && set_keeps_its_pods(pod, namespace.index());
    let patience_left = (patience(&pending) + SLACK).saturating_sub(between(pending.asked, now.wall));
    let needed_for = still_needed(pod, &pending, namespace, view).min(patience_left);

    let disruption = Disruption::new(pending.operation, pod.clone()).by(Caller::named(&pending.caller));
    let pod = &disruption.pod;
    let ending = match Prospect::of(namespace, &disruption, view) {
        _ if is_called_off => Ending::Abandoned,
        Prospect::Passes | Prospect::Gated if !needed_for.is_zero() => {
            return look.again_at(now.steady + needed_for);
        }
        Prospect::Passes => Ending::Allowed,
        Prospect::Gated if look.gate_said_yes.contains(&pod.uid) => Ending::Allowed,
        _ if patience_left.is_zero() || is_unwanted => Ending::Abandoned,
        Prospect::Gated => {
            let rehearsal = Remedy::Rehearse(pod.reference(), Box::new(disruption));
            return attempts.plan_at(now.steady, rehearsal, now, look);
        }
        Prospect::Forced | Prospect::Undecided => return look.again_at(now.steady + patience_left),
        Prospect::Refused(refusal) => {
            look.again_at(now.steady + patience_left);
            return plan_relief(pod, &pending, &refusal, namespace, view, attempts, look);
        }
    };
    if urgency == Urgency::OwnController {
        look.woken.insert(pod.owner.clone());
    }
    look.mark(urgency, pod, pending.ended(ending, now.wall));
}

/// How much longer a record stays though there is room. Whoever evicts needs no waking, and room can be gone
/// again before the next try. So an eviction's record, with its clock, stays while its drain or its caller goes on.
fn still_needed(pod: &Pod, record: &Pending, namespace: &Namespace, view: &View<'_>) -> Duration {
    let budgets = namespace.budgets_of(pod);
    if record.operation != Operation::Evict
        || pod.no_protect
        || !budgets.iter().any(|budget| budget.settings.enforces())
    {
        return Duration::ZERO;
    }
    if record.notes.autoscaler || view.drain_of(pod).is_on() {
        return Duration::MAX;
    }
    let mut asked = record.asked;
    for budget in budgets {
        let key = Key::new(&namespace.name, budget.name());
        asked = asked.max(view.line.and_then(|line| line.last_recorded(&pod.node, &key)).unwrap_or(asked));
    }
    SILENCE.saturating_sub(between(asked, view.now.wall))
}

/// Whether the pod's owner is a ReplicaSet that has no pod too many. Its controller then no longer waits to
/// delete this one, and the record of that wait would keep an eviction from being recorded and surged for.
fn set_keeps_its_pods(pod: &Pod, index: &Index) -> bool {
    let Some(set) = pod.owner.as_deref().filter(|owner| owner.name.is_set()) else { return false };
    let size = index.owners.link(set).found().and_then(|found| found.size.number());
    size.is_some_and(|size| index.pods.active_of(set) <= size)
}

/// Adds to the look what would end a refusal that still stands: a surge, or freeing a wedged rollout.
fn plan_relief(
    pod: &Pod,
    pending: &Pending,
    refusal: &Refusal,
    namespace: &Namespace,
    view: &View<'_>,
    attempts: &Attempts,
    look: &mut Look,
) {
    let now = view.now;
    if let Some(left) = refusal.changes_in() {
        look.again_at(now.steady + left);
    }
    match (&refusal.relief.surge, refusal.wedge()) {
        (Some(Surge::Due(deployment) | Surge::IfRepeated(deployment)), _) => {
            surge::plan_start(pod, deployment, namespace.index(), view, attempts, look)
        }
        (Some(Surge::Declined(_)), _) => look.again_at(now.steady + SLACK),
        (_, Some(wedge)) if !look.touches(&wedge.object().uid) => {
            let grace = match wedge {
                Wedge::AbandonedSet { .. } => Duration::ZERO,
                Wedge::BrokenPod(broken) => {
                    // The kubelet's time has been rounded down to a second.
                    let broken = namespace.index().pods.get(&broken.name.name);
                    let since = broken
                        .and_then(|broken| Timestamp::from_second(broken.state_since.checked_add(1)?).ok());
                    START_GRACE
                        .saturating_sub(between(pending.since.max(since.unwrap_or(now.wall)), now.wall))
                }
            };
            attempts.plan_at(now.steady + grace, Remedy::Unblock(wedge.clone()), now, look);
        }
        _ => {}
    }
}
