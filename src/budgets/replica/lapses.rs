//! Ends the reservations that no watch event will end, by reading their pods.

use super::{
    cache::Cache,
    io::{Call, Effect, Notice},
    outbox::{Outbox, Purpose, Timer},
    throttle::{Place, Throttle},
};
use crate::{
    budgets::{
        api::reservation::Reservation,
        count::ledger::{Entry, Evidence},
        index::pod::PodObject,
    },
    runtime::{discovery::PODS, meta::Key},
};

const READS_AT_ONCE: usize = 8;

pub struct LapseReads {
    throttle: Throttle<LapseRead>,
}

pub struct LapseRead {
    budget: Key,
    reservation: Reservation,
    /// The entry as it was when the read was asked for.
    entry: Entry,
}

impl LapseReads {
    pub fn new() -> Self {
        Self { throttle: Throttle::new(READS_AT_ONCE) }
    }

    /// Queues a read for each of a budget's entries that is due, and sets a timer for the next.
    pub fn read_due_entries(&mut self, key: &Key, cache: &mut Cache, out: &mut Outbox) {
        let now = out.now.steady;
        let Some((namespace, view)) = cache.lend(&key.namespace, out.now) else { return };
        let Some(budget) = namespace.budget(&key.name) else { return };
        if view.listing.is_some() {
            return;
        }
        // Nobody will end the entries of a deleted budget, so each replica does that for itself.
        let ends_stored = view.leader || budget.deleted;
        let mut due = Vec::new();
        for (reservation, entry) in &budget.ledger.entries {
            let has_ended = budget.has_ended(reservation, entry, namespace.index(), view.position);
            let read_at = if has_ended { None } else { entry.read_at(reservation, ends_stored, view.lapses) };
            match (read_at, entry.yields_until(reservation, view.lapses)) {
                (Some(time), _) if time <= now => due.push(reservation.clone()),
                (Some(time), _) => out.timers.by(Timer::Budget(key.clone()), time),
                (None, Some(until)) if now < until => out.timers.by(Timer::Budget(key.clone()), until),
                (None, _) => {}
            }
        }
        let Some(budget) = namespace.budget_mut(&key.name) else { return };
        for reservation in due {
            if let Some(entry) = budget.ledger.begin_read(&reservation) {
                self.throttle
                    .push_back(&key.namespace, LapseRead { budget: key.clone(), reservation, entry });
            }
        }
    }

    pub fn start_reads(&mut self, out: &mut Outbox) {
        while let Some((place, read)) = self.throttle.next(out.now.steady) {
            let pod = Key::new(&read.budget.namespace, &*read.reservation.pod);
            out.call(Call::ReadPod(pod), Purpose::Lapse(read, place));
        }
        out.wake_for(&self.throttle);
    }

    pub fn on_read(
        &mut self,
        LapseRead { budget: key, reservation, entry }: LapseRead,
        place: &Place,
        live: Result<Option<Box<PodObject>>, String>,
        cache: &mut Cache,
        out: &mut Outbox,
    ) {
        self.throttle.release(place);
        let cache_as_of = cache.watches.proven(PODS).unwrap_or_default();
        let Some((namespace, view)) = cache.lend(&key.namespace, out.now) else { return };
        let cached = namespace.index().pods.get(&reservation.pod).cloned();
        let Some(budget) = namespace.budget_mut(&key.name) else { return };
        // During a list the cache is a mix of two moments, and the read proves nothing about it.
        let evidence = match &live {
            Ok(live) if view.listing.is_none() => {
                Some(Evidence { live: live.as_deref(), cached: cached.as_ref(), cache_as_of })
            }
            _ => None,
        };
        let has_lapsed = budget.ledger.settle((&reservation, &entry), evidence, view.lapses, out.now.steady);
        if has_lapsed && !budget.deleted {
            let notice = Notice::Lapsed(reservation.pod, view.lapses.removal);
            out.emit(Effect::Notice(key.clone(), budget.metadata.uid.clone(), notice));
        }
        out.recount(&key.namespace, vec![key.name]);
    }
}
