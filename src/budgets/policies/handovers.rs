//! Puts generated budgets in place while the deletion or retargeting of a written one waits for its review.
//!
//! The leader would hear of that change only afterwards, and the workloads would be unguarded until
//! it had acted. levee never edits a written budget, so a finalizer cannot do this.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use super::{
    Step,
    io::{BudgetChange, Call, Effect},
    outbox::{Outbox, Purpose, Requester, Timer},
    planner::{Finished, Goal, Planner},
    stored::Stored,
};
use crate::{
    budgets::{
        api::{PodUnavailableBudget, settings::BudgetSettings},
        replica::{
            Replica, binds,
            io::{RequestId, WriteError},
        },
    },
    runtime::text::clip,
};

/// After a conflict, the watch gets this long to show what has changed before the next plan is made.
const AFTER_CONFLICT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Handovers {
    reviews: BTreeMap<RequestId, Review>,
}

struct Review {
    namespace: String,
    goal: Goal,
    deadline: Duration,
    /// `None` while the review waits for a plan.
    planned: Option<Remaining>,
}

/// What is left to do of a plan.
struct Remaining {
    /// The first of these writes is under way.
    steps: VecDeque<Step>,
    /// The budgets that take over, and that have yet to bind.
    successors: BTreeSet<String>,
}

fn settings(budget: &PodUnavailableBudget) -> BudgetSettings {
    BudgetSettings::new(&budget.spec, &budget.metadata.annotations)
}

impl Handovers {
    pub fn on_review(
        &mut self,
        id: RequestId,
        change: BudgetChange,
        is_skipped: bool,
        planner: &mut Planner,
        stored: &Stored,
        out: &mut Outbox,
    ) {
        if let Some(policy) = change.old.metadata.policy() {
            return out
                .emit(Effect::Warnings(id, Vec::from_iter(warning_of_undoing(&change, policy, stored))));
        }
        let target = change.new.as_ref().and_then(|new| settings(new).target);
        let keeps_its_pods = target == settings(&change.old).target;
        if change.dry_run || is_skipped || keeps_its_pods || stored.policies().is_empty() {
            return out.emit(Effect::Warnings(id, Vec::new()));
        }
        let BudgetChange { namespace, old, deadline, .. } = change;
        let goal = Goal::Handover { budget: old.metadata.name, target };
        planner.begin(Requester::Review(id), &namespace, goal.clone(), stored.policies().clone(), out);
        self.reviews.insert(id, Review { namespace, goal, deadline, planned: None });
        out.timers.by(Timer::Handover(id), deadline);
    }

    /// The deadline has come, or the pause after a conflict is over.
    pub fn on_timer(&mut self, id: RequestId, planner: &mut Planner, stored: &Stored, out: &mut Outbox) {
        let Some(Review { namespace, goal, deadline, .. }) = self.reviews.get(&id) else { return };
        if out.now.steady >= *deadline {
            planner.cancel(&Requester::Review(id));
            return self.answer(id, Err("that takes too long"), out);
        }
        planner.begin(Requester::Review(id), namespace, goal.clone(), stored.policies().clone(), out);
        out.timers.by(Timer::Handover(id), *deadline);
    }

    pub fn on_planned(&mut self, id: RequestId, finished: Finished, replica: &Replica, out: &mut Outbox) {
        let Some(review) = self.reviews.get_mut(&id) else { return };
        match finished {
            Finished::Handover(handover) => {
                review.planned =
                    Some(Remaining { steps: handover.steps.into(), successors: handover.successors });
                self.go_on(id, replica, out);
            }
            Finished::NothingToDo => self.answer(id, Ok(()), out),
            Finished::CatchingUp => self.answer(id, Err("levee is catching up with the cluster"), out),
            Finished::Plan(_) | Finished::Failed => self.answer(id, Err("planning has failed"), out),
        }
    }

    pub fn on_written(
        &mut self,
        id: RequestId,
        result: Result<(), WriteError>,
        replica: &Replica,
        out: &mut Outbox,
    ) {
        let Some(review) = self.reviews.get_mut(&id) else { return };
        match result {
            Ok(()) => {
                if let Some(remaining) = &mut review.planned {
                    remaining.steps.pop_front();
                }
                self.go_on(id, replica, out);
            }
            Err(WriteError::Conflict) => {
                review.planned = None;
                out.after(AFTER_CONFLICT, Timer::Handover(id));
            }
            Err(WriteError::Unknown(error)) => self.answer(id, Err(&error), out),
        }
    }

    /// An object has changed in this namespace, or perhaps in every one, so a successor may bind now.
    pub fn on_change(&mut self, namespace: Option<&str>, replica: &Replica, out: &mut Outbox) {
        let mut waiting = Vec::new();
        for (id, review) in &self.reviews {
            let has_written = review.planned.as_ref().is_some_and(|remaining| remaining.steps.is_empty());
            if has_written && namespace.is_none_or(|name| name == review.namespace) {
                waiting.push(*id);
            }
        }
        for id in waiting {
            self.go_on(id, replica, out);
        }
    }

    /// Starts the next write. After the last, it answers once every successor binds.
    fn go_on(&mut self, id: RequestId, replica: &Replica, out: &mut Outbox) {
        let Some(Review { namespace, planned: Some(remaining), .. }) = self.reviews.get_mut(&id) else {
            return;
        };
        if let Some(step) = remaining.steps.front() {
            return out.call(
                Call::Write(namespace.clone(), step.clone()),
                Purpose::HandoverWrite(id, step.clone()),
            );
        }
        let cached = replica.namespaces().get(namespace);
        while let Some(name) = remaining.successors.first() {
            if !cached.and_then(|cached| cached.budget(name)).is_some_and(binds) {
                return;
            }
            remaining.successors.pop_first();
        }
        self.answer(id, Ok(()), out);
    }

    pub fn abandon(&mut self, id: RequestId, planner: &mut Planner, out: &mut Outbox) {
        if self.reviews.remove(&id).is_some() {
            planner.cancel(&Requester::Review(id));
            out.timers.cancel(Timer::Handover(id));
        }
    }

    /// The change is admitted in any case. If the hand-over has failed, its author is warned.
    fn answer(&mut self, id: RequestId, result: Result<(), &str>, out: &mut Outbox) {
        self.reviews.remove(&id);
        out.timers.cancel(Timer::Handover(id));
        let mut warnings = Vec::new();
        if let Err(cause) = result {
            warnings.push(format!(
                "a BudgetPolicy cannot take over this budget's pods yet, so they may be unguarded: {}",
                clip(cause, 300)
            ));
        }
        out.emit(Effect::Warnings(id, warnings));
    }
}

/// The warning for somebody who edits or deletes a budget of `policy`, if the leader will undo that.
fn warning_of_undoing(
    BudgetChange { old, new, .. }: &BudgetChange,
    policy: &str,
    stored: &Stored,
) -> Option<String> {
    stored.get(policy)?.policy.in_force()?;
    let is_undone = match new {
        None => true,
        // Without its marks it is a written budget, which policies leave alone.
        Some(new) if new.metadata.policy().is_none() => false,
        Some(new) => settings(new) != settings(old) || new.metadata.policy() != Some(policy),
    };
    is_undone.then(|| {
        format!(
            "BudgetPolicy {policy} made this budget and will put it back; edit the policy, \
             or put the setting on the workload as an annotation"
        )
    })
}
