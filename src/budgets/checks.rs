//! The reasons to refuse a disruption.
//!
//! Each reason has a file of its own. That file holds a `check`, which is a pure function of a budget's
//! count and a request, and the [`Cause`] that the check returns. The cause knows its sentence, its metric
//! label, whether waiting can help, and its advice. A new reason needs such a file, and its place in one
//! of the lists below.

pub mod advice;
pub mod assessment;
mod bad_rollout;
pub mod binding;
pub mod caller;
pub mod cause;
pub mod deadline;
pub mod disruption;
pub mod refusal;
pub mod relief;
pub mod shell;
pub mod shortage;
pub mod surge;
mod trouble;

pub mod budget_fault;
mod circle;
pub mod closed;
mod cut_off;
#[cfg(test)]
pub mod example;
pub mod gang;
pub mod gate;
pub mod joining;
mod last_pod;
mod leader_behind;
mod ledger_full;
pub mod no_room;
mod not_counted;
mod older_drain;
pub mod other_domain;
pub mod pdb;
mod returning;
mod room_taken;
pub mod settling;
mod unhealthy;
pub mod unknown_member;
pub mod unlabelled;
mod unreplaced;
mod unseen_pod;
mod warming_up;
mod yielding;

use std::{sync::Arc, time::Duration};

use self::{
    caller::Standing,
    cause::Cause,
    deadline::{Authors, Deadline},
    disruption::Disruption,
    refusal::Refusal,
    relief::Relief,
};
use super::{
    api::Operation,
    count::Count,
    index::{pod::Pod, wedge::Wedge},
};

type Check = fn(&Count<'_>, &Disruption) -> Option<Arc<dyn Cause>>;

/// These ask whether the count can be believed, and whether the request can be reserved. In each list,
/// the first check that finds a cause decides.
const PRECONDITIONS: &[Check] = &[
    cut_off::check,
    budget_fault::check,
    not_counted::check,
    unknown_member::check,
    unseen_pod::check,
    yielding::check,
    ledger_full::check,
    unreplaced::check,
];

/// These ask whether the application can spare the pod. A deadline that has passed overrides them.
const LIMITS: &[Check] = &[
    #[cfg(test)]
    example::check,
    closed::check,
    unlabelled::check,
    circle::check,
    settling::check,
    no_room::check,
    unhealthy::check,
    room_taken::check,
    warming_up::check,
    last_pod::check,
    leader_behind::check,
    other_domain::check,
    older_drain::check,
    joining::check,
    gate::check,
];

/// An exempt caller meets only these, which ask whether its reservation can be stored.
const STORAGE: &[Check] = &[cut_off::check, not_counted::check, ledger_full::check];

/// Why a budget admits a disruption.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    WithinLimit,
    /// The disruption is beyond the limit, but this deadline has passed.
    Forced(Duration),
}

/// Decides whether one budget admits a disruption now.
pub fn weigh(count: &Count<'_>, disruption: &Disruption) -> Result<Pass, Refusal> {
    let first_cause = |checks: &[Check]| checks.iter().find_map(|check| check(count, disruption));
    let found = match disruption.standing_in(count.budget, count.namespace) {
        Standing::Exempt => first_cause(STORAGE),
        Standing::Careful => first_cause(STORAGE).or_else(|| returning::check(count, disruption)),
        Standing::Held => return weigh_held(count, disruption),
    };
    match found {
        Some(cause) => Err(refuse(cause, count, disruption)),
        None => Ok(Pass::WithinLimit),
    }
}

fn weigh_held(count: &Count<'_>, disruption: &Disruption) -> Result<Pass, Refusal> {
    let first_cause = |checks: &[Check]| checks.iter().find_map(|check| check(count, disruption));
    let (cause, authors) = match first_cause(PRECONDITIONS) {
        Some(cause) if cause.is_fault() && first_cause(STORAGE).is_none() => (cause, Authors::Binding),
        Some(cause) => return Err(refuse(cause, count, disruption)),
        None => match first_cause(LIMITS) {
            Some(cause) => (cause, Authors::All),
            None => return Ok(Pass::WithinLimit),
        },
    };
    let mut refusal = refuse(cause, count, disruption);
    // A replica that is behind does not know yet whether the limit is in the way.
    if !refusal.is_behind() {
        refusal.relief.deadline = deadline::of(count, disruption, authors);
    }
    if let Some(Deadline::Running { left: Duration::ZERO, whole }) = refusal.relief.deadline {
        return Ok(Pass::Forced(whole));
    }
    Err(refusal)
}

/// The refusal of an eviction whose room the `pods` of older drains need. A forecast knows those without a line.
pub fn yield_to(count: &Count<'_>, disruption: &Disruption, pods: Vec<&Pod>) -> Option<Refusal> {
    if !older_drain::takes_a_turn(count, disruption) {
        return None;
    }
    Some(refuse(older_drain::behind(count, disruption, pods)?, count, disruption))
}

/// Makes a budget's refusal of a cause, with what levee itself will do about it.
fn refuse(cause: Arc<dyn Cause>, count: &Count<'_>, disruption: &Disruption) -> Refusal {
    let mut relief = Relief {
        surge: surge::after(&*cause, count.namespace, &count.view, disruption),
        // Whoever evicts asks again by itself, and needs no waking.
        cannot_wake: !count.view.has_remedies && disruption.operation != Operation::Evict,
        ..Relief::default()
    };
    if cause.is_shortage() && disruption.is_by_own_controller() {
        let wedge = Wedge::behind(&disruption.pod, count.index());
        relief.wedge = wedge.map(|wedge| (count.namespace.name.clone(), wedge));
    }
    Refusal::new(cause, relief).by(count.budget.name())
}

/// Why one budget does not admit a disruption now.
#[cfg(test)]
pub fn judge(count: &Count<'_>, disruption: &Disruption) -> Option<Refusal> {
    weigh(count, disruption).err()
}
