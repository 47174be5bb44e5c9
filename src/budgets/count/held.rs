//! The reservations that count in a budget: its own, and those that it inherits from other budgets.

use std::borrow::Cow;

use super::{budget::Budget, ledger::Entry, namespace::Namespace};
use crate::budgets::api::reservation::Reservation;

/// A reservation that still keeps its pod from counting.
#[derive(Clone)]
pub struct Held<'a> {
    /// As this budget stores it.
    pub reservation: Cow<'a, Reservation>,
    pub entry: Entry,
    /// It was made in another budget, and is not in this one's status yet.
    pub inherited: bool,
}

/// An admission that several other budgets have stored comes once for each of them.
pub(super) fn all<'a>(
    namespace: &'a Namespace,
    budget: &'a Budget,
    position: u64,
) -> impl Iterator<Item = Held<'a>> {
    let counts = move |reservation, entry| !budget.has_ended(reservation, entry, namespace.index(), position);
    let own = budget.ledger.entries.iter().filter(move |(reservation, entry)| counts(reservation, entry));
    let own = own.map(|(reservation, entry)| Held {
        reservation: Cow::Borrowed(reservation),
        entry: *entry,
        inherited: false,
    });
    let inherited = namespace.inherited(budget).filter_map(move |(origin, reservation, entry)| {
        let is_copied = budget.ledger.entries.keys().any(|own| own.is_same_admission(reservation));
        if is_copied || !counts(reservation, entry) {
            return None;
        }
        // The copy names its origin, which therefore does not take it back.
        let mut copy = reservation.clone();
        copy.budgets.insert(origin.digest());
        Some(Held { reservation: Cow::Owned(copy), entry: *entry, inherited: true })
    });
    own.chain(inherited)
}

/// Each admission once.
pub(super) fn distinct<'a>(namespace: &'a Namespace, budget: &'a Budget, position: u64) -> Vec<Held<'a>> {
    let mut distinct = Vec::<Held<'a>>::new();
    for held in all(namespace, budget, position) {
        if held.inherited
            && distinct.iter().any(|other| other.reservation.is_same_admission(&held.reservation))
        {
            continue;
        }
        distinct.push(held);
    }
    distinct
}
