//! The settings under which pods go in turn: zones, gates, schedules and deadlines.

use std::collections::BTreeSet;

use super::{Case, MEMORY, Oracle};
use crate::budgets::simulation::model::{Action, Budget, Caller, Namespace, Pod, Rules, SECOND, Time, ZONES};

/// A gate has this long to notice that the last pod has gone.
const GATE_PAUSE: Time = 5 * SECOND;
/// An autoscaler that comes back within this time goes on with the same drain.
const AUTOSCALER_RETURNS: Time = 3600 * SECOND;

/// Which pods a budget last let go.
#[derive(Default)]
pub struct Turns {
    /// The last pod that went by its deadline.
    forced: Option<Forced>,
    /// The same, but something else may have refused it afterwards.
    offered: Option<Forced>,
    /// When a pod last went on its gate's word.
    gated: Option<Time>,
}

#[derive(Clone, Copy)]
struct Forced {
    pod: u64,
    arrived: Time,
    deadline: Time,
    /// The replica had every change from before this time.
    horizon: Time,
}

impl Oracle {
    /// Notes that these budgets have let the pod of a slot go.
    pub(super) fn vacate(&mut self, namespace: &Namespace, pod: &Pod, agreed: BTreeSet<u64>) {
        if namespace.budgets.values().any(|budget| budget.rules.by_zone && agreed.contains(&budget.uid)) {
            self.vacated.insert((pod.app, pod.slot), agreed);
        }
    }

    pub(super) fn check_zones(&self, budget: &Budget, pod: &Pod) -> Result<(), String> {
        for ((app, slot), agreed) in &self.vacated {
            if *app == pod.app && slot % ZONES != pod.zone() && agreed.contains(&budget.uid) {
                return Err(format!("{} was admitted while slot {slot} is out in another zone", pod.name));
            }
        }
        Ok(())
    }

    /// The pod must have said yes to this request, well after the last pod went.
    pub(super) fn check_gate(&mut self, budget: &Budget, case: &Case<'_>, now: Time) -> Result<(), String> {
        let turns = &mut self.records.entry(budget.uid).or_default().turns;
        let earliest = turns.gated.map_or(0, |last| last + GATE_PAUSE).max(case.knowledge.arrived);
        if self.yeses.get(&case.pod.uid).is_none_or(|yes| *yes < earliest) {
            return Err(format!(
                "{} was admitted without a yes from its gate since {earliest}",
                case.pod.name
            ));
        }
        if case.lands {
            turns.gated = Some(now);
        }
        Ok(())
    }

    /// By the replica's own clock, the budget must have been open at some moment of an eviction. A surge may finish.
    pub(super) fn check_schedule(&self, budget: &Budget, case: &Case<'_>, now: Time) -> Result<(), String> {
        let Case { pod, action, knowledge, skew, .. } = *case;
        let is_closed = |rules: &Rules| {
            let shows =
                |time: Time| time.checked_add_signed(skew).is_some_and(|shown| rules.is_closed(shown));
            shows(knowledge.arrived) && shows(now)
        };
        let may_finish = pod.detached || self.wishes.is_clearing_up(pod.app, knowledge.arrived);
        if action == Action::Evict && !may_finish && self.believed(budget, case).all(is_closed) {
            return Err(format!("{} was evicted while budget {} is closed", pod.name, budget.uid));
        }
        Ok(())
    }

    /// The shortest deadline, of the budget, of a binding policy or of the node, for which the pod has held up a drain.
    pub(super) fn passed_deadline(
        &self,
        namespace: &Namespace,
        budget: &Budget,
        case: &Case<'_>,
        now: Time,
    ) -> Option<Time> {
        let is_own_controller = case.caller != Caller::Person
            && !case.pod.detached
            && namespace.apps[case.pod.app].shape.controller() == case.caller;
        if case.action.is_update() || (case.action == Action::Delete && is_own_controller) {
            return None;
        }
        let (first_refusal, horizon) =
            (*self.first_refusals.get(&case.pod.uid)?, case.knowledge.sizes_horizon(false));
        let (mut passed, mut last_by_autoscaler) = (Vec::new(), None);
        for drain in case.drains.iter().filter(|drain| drain.zone == case.pod.zone()) {
            let mut began = drain.from;
            if drain.is_by_autoscaler() {
                if let Some((from, until)) = last_by_autoscaler
                    && drain.from <= Time::saturating_add(until, AUTOSCALER_RETURNS)
                {
                    began = from;
                }
                last_by_autoscaler = Some((began, drain.until));
            }
            if drain.until >= horizon {
                let since = began.max(first_refusal);
                passed.extend(drain.deadline.filter(|deadline| since + deadline <= now));
                // A budget's clock runs only while that budget is open.
                for rules in self.believed(budget, case).chain(self.imposed(budget, case)) {
                    let is_open = !rules.is_closed(case.knowledge.arrived) || !rules.is_closed(now);
                    passed.extend(
                        rules
                            .deadline
                            .filter(|deadline| is_open && rules.open_between(since, now) >= *deadline),
                    );
                }
            }
        }
        passed.into_iter().min()
    }

    /// Only a deadline that has passed excuses `flaw`, and its pod goes alone until it is replaced.
    pub(super) fn check_deadline(
        &mut self,
        namespace: &Namespace,
        budget: &Budget,
        case: &Case<'_>,
        now: Time,
        flaw: String,
    ) -> Result<bool, String> {
        let Case { pod, knowledge, .. } = case;
        let Some(deadline) = self.passed_deadline(namespace, budget, case, now) else {
            return Err(format!("{flaw}; no deadline has passed"));
        };
        let turns = &mut self.records.entry(budget.uid).or_default().turns;
        if let Some(last) = turns.forced
            && last.pod != pod.uid
            && now < last.arrived + deadline.min(last.deadline)
        {
            let mut changes = self.last_changes.iter().filter(|(app, _)| budget.rules.choice.has_app(**app));
            // A pod that has to settle comes to count later, and its time is known only to the second.
            let settling = if budget.rules.min_ready > 0 { budget.rules.min_ready + SECOND } else { 0 };
            if !changes.any(|(_, time)| time + settling >= last.horizon) {
                return Err(format!("{flaw}; the last pod to go by its deadline has not been replaced"));
            }
        }
        // The next deadline runs from the pod's first admission, since levee is not told whether one lands.
        let first = turns.offered.filter(|turn| turn.pod == pod.uid && now < turn.arrived + MEMORY);
        let mut arrived = first.map_or(knowledge.arrived, |first| first.arrived);
        // Nor can it take back the turn of a request that failed once its deadline had passed.
        let due = self.first_refusals.get(&pod.uid).map_or(now, |refused| refused + deadline);
        for failure in self.failures.get(&pod.uid).into_iter().flatten() {
            if *failure >= due && now < failure + MEMORY {
                arrived = arrived.min(*failure);
            }
        }
        let forced = Forced { pod: pod.uid, arrived, deadline, horizon: knowledge.sizes_horizon(false) };
        turns.offered = Some(forced);
        if case.lands && turns.forced.is_none_or(|last| last.pod != pod.uid) {
            turns.forced = Some(forced);
            self.forced += 1;
        }
        Ok(true)
    }
}
