//! The reasons to refuse a disruption. Each is one function of a budget's count and a request, in
//! a file of its own, and yields a [`Cause`] that every surface renders.

pub mod assessment;
pub mod caller;
pub mod disruption;
pub mod refusal;
pub mod shortage;

mod budget_fault;
mod cut_off;
mod leader_behind;
mod ledger_full;
mod no_room;
mod not_counted;
mod other_domain;
pub mod pdb;
mod unhealthy;
mod unknown_member;
mod unseen_pod;
mod yielding;

use self::{
    disruption::Disruption,
    refusal::{Cause, Refusal},
};
use super::{count::Count, index::wedge::Wedge};

type Check = fn(&Count<'_>, &Disruption) -> Option<Cause>;

/// The first to find a cause speaks for the budget. Those that say whether the count can be believed
/// come before those that use it.
const CHECKS: [Check; 11] = [
    cut_off::check,
    budget_fault::check,
    not_counted::check,
    unknown_member::check,
    unseen_pod::check,
    yielding::check,
    no_room::check,
    unhealthy::check,
    leader_behind::check,
    other_domain::check,
    ledger_full::check,
];

/// A caller that the budget never holds meets only what keeps its reservation from being stored.
const STORAGE_CHECKS: [Check; 3] = [cut_off::check, not_counted::check, ledger_full::check];

/// Why one budget does not admit a disruption now.
pub fn judge(count: &Count<'_>, disruption: &Disruption) -> Option<Refusal> {
    let is_exempt = disruption.is_exempt_from(count.budget, count.index());
    let checks = if is_exempt { &STORAGE_CHECKS[..] } else { &CHECKS };
    let mut cause = checks.iter().find_map(|check| check(count, disruption))?;
    if let Some(shortage) = cause.shortage_mut().filter(|_| disruption.is_by_own_controller()) {
        shortage.wedge = Wedge::behind(&disruption.pod, count.index());
    }
    Some(Refusal { budget: Some(count.budget.name().to_owned()), cause })
}
