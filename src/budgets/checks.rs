//! The reasons to refuse a disruption. Each is one function of a budget's count and a request, in
//! a file of its own, and yields a [`Cause`] that every surface renders.

pub mod assessment;
pub mod caller;
pub mod deadline;
pub mod disruption;
pub mod gate;
pub mod refusal;
pub mod relief;
pub mod shortage;
pub mod surge;

mod budget_fault;
mod cut_off;
pub mod gang;
mod last_pod;
mod leader_behind;
mod ledger_full;
mod no_room;
mod not_counted;
mod other_domain;
pub mod pdb;
mod room_taken;
mod settling;
mod shard;
mod unhealthy;
mod unknown_member;
mod unlabelled;
mod unseen_pod;
mod yielding;

use self::{
    disruption::Disruption,
    refusal::{Cause, Refusal},
    relief::Relief,
};
use super::{count::Count, index::wedge::Wedge};

type Check = fn(&Count<'_>, &Disruption) -> Option<Cause>;

/// Whether the count can be believed, and the request be reserved. The first to find a cause speaks.
const PRECONDITIONS: [Check; 7] = [
    cut_off::check,
    budget_fault::check,
    not_counted::check,
    unknown_member::check,
    unseen_pod::check,
    yielding::check,
    ledger_full::check,
];
/// Whether the application can spare the pod. A deadline overrides these.
const LIMITS: [Check; 10] = [
    unlabelled::check,
    settling::check,
    shard::check,
    no_room::check,
    unhealthy::check,
    room_taken::check,
    last_pod::check,
    leader_behind::check,
    other_domain::check,
    gate::check,
];
/// A caller that the budget never holds meets only what keeps its reservation from being stored.
const STORAGE: [Check; 3] = [cut_off::check, not_counted::check, ledger_full::check];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    WithinLimit,
    /// Only because its deadline has passed.
    Forced,
}

/// What one budget makes of a disruption now.
pub fn weigh(count: &Count<'_>, disruption: &Disruption) -> Result<Pass, Refusal> {
    let first = |checks: &[Check]| checks.iter().find_map(|check| check(count, disruption));
    let cause = match disruption.is_exempt_from(count.budget, count.index()) {
        true => first(&STORAGE),
        false => first(&PRECONDITIONS).or_else(|| first(&LIMITS)),
    };
    let Some(mut cause) = cause else { return Ok(Pass::WithinLimit) };
    let deadline = cause.is_about_limits().then(|| deadline::of(count, disruption)).flatten();
    if deadline.is_some_and(|deadline| deadline.has_passed()) {
        return Ok(Pass::Forced);
    }
    if let Some(shortage) = cause.shortage_mut().filter(|_| disruption.is_by_own_controller()) {
        shortage.wedge = Wedge::behind(&disruption.pod, count.index());
    }
    let relief = Relief { surge: surge::after(&cause, count.namespace, &count.view, disruption), deadline };
    Err(Refusal { budget: Some(count.budget.name().to_owned()), cause, relief: Box::new(relief) })
}

/// Why one budget does not admit a disruption now.
#[cfg(test)]
pub fn judge(count: &Count<'_>, disruption: &Disruption) -> Option<Refusal> {
    weigh(count, disruption).err()
}
