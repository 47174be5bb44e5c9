//! One pass of the leader over one namespace: it waits for a plan, and then takes the plan's steps.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Policy, Problem, Step,
    io::Call,
    outbox::{Outbox, PassId, Purpose},
    plan::Plan,
};
use crate::budgets::replica::{io::WriteError, throttle::Place};

const WRITES_AT_ONCE: usize = 4;
/// One budget that cannot be written does not hold up others, but a missing right ends the pass.
const MAX_FAILURES: usize = 8;

pub struct Pass {
    pub id: PassId,
    pub place: Place,
    /// The policies that the plan is made under.
    pub policies: Arc<[Policy]>,
    /// The namespace has changed since the pass began, so another has to follow.
    pub is_outdated: bool,
    /// The plan, without the steps that are in `steps`.
    pub plan: Plan,
    /// A later plan may differ though no event comes. None does once the last policy is gone.
    pub may_be_unfinished: bool,
    pub last_failure: Option<String>,
    steps: VecDeque<Step>,
    in_flight: usize,
    failures: usize,
}

impl Pass {
    pub fn new(id: PassId, place: Place, policies: Arc<[Policy]>) -> Self {
        Self {
            id,
            place,
            policies,
            is_outdated: false,
            plan: Plan::default(),
            may_be_unfinished: false,
            last_failure: None,
            steps: VecDeque::new(),
            in_flight: 0,
            failures: 0,
        }
    }

    pub fn set_plan(&mut self, mut plan: Plan) {
        self.may_be_unfinished = !plan.steps.is_empty() || !plan.heirs.is_empty();
        self.steps = std::mem::take(&mut plan.steps).into();
        self.plan = plan;
    }

    /// Starts as many writes as may be in flight. Returns whether the pass has nothing left to do.
    pub fn write(&mut self, out: &mut Outbox) -> bool {
        while self.in_flight < WRITES_AT_ONCE
            && self.failures < MAX_FAILURES
            && let Some(step) = self.steps.pop_front()
        {
            self.in_flight += 1;
            let call = Call::Write(self.id.namespace.clone(), step.clone());
            out.call(call, Purpose::PassWrite(self.id.clone(), step));
        }
        self.in_flight == 0
    }

    /// A conflict is no failure: the budget has changed or gone since the plan, which calls for a new one.
    pub fn on_written(&mut self, step: &Step, result: Result<(), WriteError>) {
        self.in_flight -= 1;
        let Err(WriteError::Unknown(error)) = result else { return };
        let budget = step.metadata();
        self.failures += 1;
        self.last_failure = Some(format!("cannot write budget {}: {error}", budget.name));
        if let Some(policy) = budget.policy() {
            self.plan.tallies.entry(policy.to_owned()).or_default().report(Problem::WriteFailed(error));
        }
    }
}
