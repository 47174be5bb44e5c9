//! A status has room for a limited number of reservations.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::{Advice, Fix},
    cause::{Cause, Waiting},
};

const MAX_RESERVATIONS: usize = 2000;

#[derive(Debug)]
struct LedgerFull;

pub fn check(count: &Count<'_>, _: &Disruption) -> Option<Arc<dyn Cause>> {
    let stored = count.held.iter().filter(|held| !held.entry.departed).count();
    if stored < MAX_RESERVATIONS {
        return None;
    }
    Some(Arc::new(LedgerFull))
}

impl Cause for LedgerFull {
    fn label(&self) -> &'static str {
        "ledger_full"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} already holds {MAX_RESERVATIONS} reservations")
    }

    fn waiting(&self) -> Waiting {
        Waiting::Brief
    }

    fn advice(&self) -> Advice {
        Advice::new("Waiting will help: try again shortly", Fix::RETRY)
    }
}
