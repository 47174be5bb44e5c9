//! The reservations that this replica has written, and who relies on each.
//!
//! Only the replica that wrote an entry reuses it for a repeated request. It alone knows how old the
//! entry really is, whatever the clocks say and however late its watch is. For the same reason it
//! alone knows when nobody relies on one, as after a later budget has refused, and can drop it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::budgets::{
    api::reservation::Reservation,
    count::{budget::Budget, ledger::Ledger, view::View},
    replica::requests::Claim,
    safeguard::Safeguard,
};

/// The entries, by ID.
#[derive(Default)]
pub struct OwnEntries(BTreeMap<u64, Own>);

#[derive(Default)]
struct Own {
    /// When the write that stored it was sent. `None` until that is known to have succeeded.
    sent: Option<Duration>,
    /// The requests that would rely on it and have not been answered.
    holders: u32,
    /// A request was admitted on it.
    relied_on: bool,
}

/// Whether a request that would make the entry `wanted` can rely on `entry` instead. Every budget
/// that takes no notice of `entry` must be one that this request asks too.
pub fn serves(entry: &Reservation, wanted: &Reservation) -> bool {
    entry.removal && wanted.removal && entry.uid == wanted.uid && entry.budgets.is_subset(&wanted.budgets)
}

impl OwnEntries {
    pub fn hold(&mut self, id: u64) {
        self.0.entry(id).or_default().holders += 1;
    }

    /// Notes that the write which was `sent` then has stored the entry.
    pub fn stored(&mut self, id: u64, sent: Duration) {
        if let Some(own) = self.0.get_mut(&id) {
            own.sent.get_or_insert(sent);
        }
    }

    /// When the write that stored the entry was sent.
    pub fn sent(&self, id: u64) -> Option<Duration> {
        self.0.get(&id)?.sent
    }

    /// Takes one holder off an entry. Returns whether that leaves a stored entry on which nobody has
    /// been admitted or can be, so that it may be dropped from the status.
    pub fn release(&mut self, id: u64, relied_on: bool) -> bool {
        let Some(own) = self.0.get_mut(&id) else { return false };
        own.holders = own.holders.saturating_sub(1);
        own.relied_on |= relied_on && Safeguard::ReliedOnEntries.holds();
        if own.holders > 0 || own.relied_on {
            return false;
        }
        self.0.remove(&id).is_some_and(|own| own.sent.is_some())
    }

    /// Forgets the entries that have left the status.
    pub fn keep_stored(&mut self, ledger: &Ledger) {
        let stored = ledger.entries.iter().filter(|(_, entry)| !entry.departed);
        let stored: BTreeSet<_> = stored.map(|(reservation, _)| reservation.id).collect();
        self.0.retain(|id, own| own.holders > 0 || stored.contains(id));
    }

    /// The stored entries that leave a request time to land before they lapse.
    pub fn reusable<'a>(
        &'a self,
        ledger: &'a Ledger,
        view: &'a View<'_>,
    ) -> impl Iterator<Item = &'a Reservation> {
        let stored = ledger.entries.iter().filter(|(_, entry)| !(entry.departed || entry.released));
        stored.map(|(reservation, _)| reservation).filter(|reservation| {
            self.sent(reservation.id)
                .is_some_and(|sent| view.now.steady < sent + view.lapses.usable_for(true))
        })
    }

    /// The stored entry on which a repeated delete or eviction can rely without any write.
    pub fn reusable_for(&self, claim: &Claim<'_>, budget: &Budget, view: &View<'_>) -> Option<u64> {
        // A pod or a gang that is not available may need a second look, which only a batch can tell.
        if !claim.disruption.pod.is_available() || !budget.settings.gang_key.is_empty() {
            return None;
        }
        let wanted = claim.disruption.reservation(0, claim.consulted.clone());
        self.reusable(&budget.ledger, view).find(|entry| serves(entry, &wanted)).map(|entry| entry.id)
    }
}
