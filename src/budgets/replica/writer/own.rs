//! The reservations that this replica has written, and who relies on each.
//!
//! Only the replica that wrote an entry reuses it for a repeated request. It alone knows how old the
//! entry really is, whatever the clocks say and however late its watch is. For the same reason it
//! alone knows when nobody relies on one, as after a later budget has refused, and can drop it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    budgets::{
        api::reservation::Reservation,
        count::{ledger::Ledger, view::View},
        replica::{Replica, budget_at, io::RequestId, requests::Hold},
        safeguard::Safeguard,
    },
    runtime::meta::Key,
};

/// By ID.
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

    pub fn stored(&mut self, id: u64, sent: Duration) {
        self.0.entry(id).and_modify(|own| _ = own.sent.get_or_insert(sent));
    }

    /// Forgets those that have left the status.
    pub fn keep_stored(&mut self, ledger: &Ledger) {
        let stored = ledger.entries.iter().filter(|(_, entry)| !entry.departed);
        let stored: BTreeSet<_> = stored.map(|(reservation, _)| reservation.id).collect();
        self.0.retain(|id, own| own.holders > 0 || stored.contains(id));
    }

    /// Those that leave a request time to land before they lapse.
    pub fn reusable<'a>(
        &'a self,
        ledger: &'a Ledger,
        view: &'a View<'_>,
    ) -> impl Iterator<Item = &'a Reservation> {
        let stored = ledger.entries.iter().filter(|(_, entry)| !(entry.departed || entry.released));
        stored.map(|(reservation, _)| reservation).filter(|reservation| {
            let sent = self.0.get(&reservation.id).and_then(|own| own.sent);
            sent.is_some_and(|sent| view.now.steady < sent + view.lapses.usable_for(true))
        })
    }
}

impl Replica {
    /// Lets a repeated delete or eviction rely on its stored entry, if it has one.
    pub(super) fn reuse_entry(&mut self, key: &Key, id: RequestId) -> bool {
        let view = self.watches.view(self.now);
        let budget = budget_at(&self.namespaces, key);
        let (Some(budget), Some(writer), Some(request)) =
            (budget, self.writers.get_mut(key), self.requests.get(&id))
        else {
            return false;
        };
        // A pod or a gang that is not available may need a second look, which the writer's plan tells.
        let available = request
            .disruption
            .as_ref()
            .filter(|d| d.pod.is_available() && budget.settings.gang_key.is_empty());
        let Some(wanted) = available.map(|d| d.reservation(0, request.consulted.clone())) else {
            return false;
        };
        let Some(entry) =
            writer.own.reusable(&budget.ledger, &view).find(|entry| serves(entry, &wanted)).map(|e| e.id)
        else {
            return false;
        };
        writer.own.hold(entry);
        let uid = writer.uid.clone();
        self.hand_over(key, &uid, id, entry);
        true
    }

    /// Tells a request that the entry which is held for it is stored.
    pub(super) fn hand_over(&mut self, key: &Key, uid: &str, id: RequestId, entry: u64) {
        let sent =
            self.writers.get(key).and_then(|writer| writer.own.0.get(&entry)?.sent).unwrap_or_default();
        let namespace = self.namespaces.get(&key.namespace);
        let budget = namespace.and_then(|namespace| Some((namespace.budget(&key.name)?, namespace.index())));
        let Some(request) = self.requests.get_mut(&id) else {
            // It may have been admitted without waiting, by a budget that does not hold it.
            let is_lenient = budget.is_some_and(|(budget, _)| !budget.settings.holds_everyone());
            return self.let_go(key, entry, is_lenient);
        };
        let is_exempt =
            budget.zip(request.disruption.as_ref()).is_some_and(|((budget, index), disruption)| {
                budget.settings.audit || disruption.is_exempt_from(budget, index)
            });
        request.holds.push(Hold { budget: key.name.clone(), entry, sent: (!is_exempt).then_some(sent) });
        self.on_reserved(id, uid, Ok(()));
    }

    /// A request no longer holds an entry. If nobody has been admitted on it or can be, it is dropped.
    pub(in super::super) fn let_go(&mut self, key: &Key, id: u64, relied_on: bool) {
        let Some(OwnEntries(entries)) = self.writers.get_mut(key).map(|writer| &mut writer.own) else {
            return;
        };
        let Some(own) = entries.get_mut(&id) else { return };
        own.holders = own.holders.saturating_sub(1);
        own.relied_on |= relied_on && Safeguard::ReliedOnEntries.holds();
        if own.holders > 0 || own.relied_on || entries.remove(&id).is_none_or(|own| own.sent.is_none()) {
            return;
        }
        let budget =
            self.namespaces.get_mut(&key.namespace).and_then(|namespace| namespace.budget_mut(&key.name));
        let stored = budget.into_iter().flat_map(|budget| &mut budget.ledger.entries);
        stored.filter(|(reservation, _)| reservation.id == id).for_each(|(_, entry)| entry.released = true);
        self.touch(&key.namespace, vec![key.name.clone()]);
    }
}
