//! Limits the calls to pods' gates. The limits are each budget's own, so a gate that hangs slows no
//! other budget.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

const IN_FLIGHT: u32 = 4;
const EACH_SECOND: usize = 10;
/// The limit over all budgets, so that their calls cannot use up the process's sockets.
const ALL_IN_FLIGHT: u32 = 512;

#[derive(Default)]
pub struct Gates {
    /// By the UID of each budget that has a call in flight, or had one in the last second.
    budgets: BTreeMap<String, BudgetCalls>,
}

#[derive(Default)]
struct BudgetCalls {
    in_flight: u32,
    /// When the calls of the last second began.
    recent: VecDeque<Duration>,
}

impl Gates {
    /// Counts a new call for the budget with this UID. Returns false if a limit forbids one.
    pub fn begin_call(&mut self, budget: &str, now: Duration) -> bool {
        let mut all_in_flight = 0;
        self.budgets.retain(|_, calls| {
            calls.recent.retain(|began| now < *began + Duration::from_secs(1));
            all_in_flight += calls.in_flight;
            calls.in_flight > 0 || !calls.recent.is_empty()
        });
        let calls = self.budgets.entry(budget.to_owned()).or_default();
        if all_in_flight >= ALL_IN_FLIGHT || calls.in_flight >= IN_FLIGHT || calls.recent.len() >= EACH_SECOND
        {
            return false;
        }
        calls.in_flight += 1;
        calls.recent.push_back(now);
        true
    }

    pub fn end_call(&mut self, budget: &str) {
        if let Some(calls) = self.budgets.get_mut(budget) {
            calls.in_flight = calls.in_flight.saturating_sub(1);
        }
    }
}
