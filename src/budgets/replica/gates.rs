//! Asks pods' gates. The limits are each budget's own, so a gate that hangs slows no other budget.

use std::{collections::VecDeque, time::Duration};

use super::{
    Purpose, Replica, budget_at,
    io::{Call, GateCall, RequestId},
    requests::State,
};
use crate::{
    budgets::checks::gate::{GateAnswer, Gated},
    runtime::meta::Key,
};

const IN_FLIGHT: u32 = 4;
const EACH_SECOND: usize = 10;
/// Over all budgets, so that their calls cannot use up the process's sockets.
const ALL_IN_FLIGHT: usize = 512;

#[derive(Default)]
pub struct GateCalls {
    in_flight: u32,
    /// When those of the last second began.
    recent: VecDeque<Duration>,
}

impl GateCalls {
    fn begin(&mut self, now: Duration) -> bool {
        self.recent.retain(|began| now < *began + Duration::from_secs(1));
        let may = self.in_flight < IN_FLIGHT && self.recent.len() < EACH_SECOND;
        if may {
            self.in_flight += 1;
            self.recent.push_back(now);
        }
        may
    }
}

impl Replica {
    /// Gets a request an answer from the gate of the budget `name`, and then takes it further.
    pub(super) fn ask_gate(&mut self, id: RequestId, name: &str) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        let key = Key::new(&request.namespace, name);
        let (Some(budget), Some(disruption)) = (budget_at(&self.namespaces, &key), &request.disruption)
        else {
            return;
        };
        let Some(gate) = budget.settings.gate.as_deref().cloned() else { return };
        let answer = GateAnswer {
            budget: budget.metadata.uid.clone(),
            epoch: budget.ledger.epoch,
            state: Err(Gated::Busy),
        };
        let (pod, uid) = (Key::new(&request.namespace, &*disruption.pod.name), disruption.pod.uid.clone());
        let call = GateCall {
            pod,
            uid,
            gate,
            operation: disruption.operation,
            caller: disruption.caller.name.clone(),
        };
        request.state = State::Asking;
        let in_flight = self.calls.values().filter(|purpose| matches!(purpose, Purpose::Gate(..))).count();
        match in_flight < ALL_IN_FLIGHT
            && self.writers.get_mut(&key).is_some_and(|writer| writer.gate_calls.begin(self.now.steady))
        {
            true => self.call(Call::AskGate(Box::new(call)), Purpose::Gate(id, key, answer)),
            false => self.take_answer(id, answer),
        }
    }

    pub(super) fn on_gate(
        &mut self,
        id: RequestId,
        budget: &Key,
        answer: GateAnswer,
        said: Result<(), String>,
    ) {
        if let Some(calls) = self.writers.get_mut(budget).map(|writer| &mut writer.gate_calls) {
            calls.in_flight = calls.in_flight.saturating_sub(1);
        }
        self.take_answer(id, GateAnswer { state: said.map_err(Gated::Red), ..answer });
    }

    fn take_answer(&mut self, id: RequestId, answer: GateAnswer) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        request.disruption.iter_mut().for_each(|disruption| disruption.gate_answers.push(answer.clone()));
        request.state = State::Open;
        self.advance(id);
    }
}
