//! Keeps the owners current that no watch shows. In rounds, it goes through a namespace for the
//! owners that its budgets depend on, and has the [`Resolver`] poll them and forget the rest.

mod resolver;

use std::{collections::BTreeMap, time::Duration};

pub use self::resolver::{OwnerRead, Resolver};
use super::{
    cache::Cache,
    io::{Call, Effect},
    outbox::{Message, Outbox, Purpose, Timer},
};
use crate::budgets::{
    count::namespace::{Namespace, lookups::LookupSearch},
    index::owners::Lookup,
};

/// The least time between two rounds in a namespace, so that its reads bunch together.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Lookups {
    /// By namespace, the rounds that are under way.
    rounds: BTreeMap<String, Round>,
}

struct Round {
    began: Duration,
    search: LookupSearch,
}

impl Lookups {
    /// Takes the next step of a namespace's round, or begins one.
    pub fn poll(&mut self, name: &str, cache: &mut Cache, out: &mut Outbox) {
        let (now, slice) = (out.now.steady, cache.watches.config.slice);
        let round = self.rounds.remove(name);
        if cache.watches.view(name, out.now).listing.is_some() {
            return out.timers.by(Timer::Lookups(name.to_owned()), now + PAUSE);
        }
        let mut round = round.unwrap_or_else(|| Round { began: now, search: LookupSearch::default() });
        if let Some((namespace, view)) = cache.lend(name, out.now) {
            for owner in round.search.advance(namespace, &view, slice) {
                cache.resolver.poll(name, owner, now);
            }
            if !round.search.is_finished() {
                self.rounds.insert(name.to_owned(), round);
                return out.timers.by(Timer::Lookups(name.to_owned()), now);
            }
        }

        let forgotten = cache.resolver.forget_unneeded(name, round.began, slice);
        if !forgotten.is_empty() {
            out.emit(Effect::Changed(Some(name.to_owned())));
        }
        for owner in forgotten {
            let touched = cache.change(name, out, |namespace| namespace.set_lookup(&owner, None));
            out.recount(name, touched);
        }
        if let Some(due) = cache.resolver.due(name) {
            out.timers.by(Timer::Lookups(name.to_owned()), due.max(now + PAUSE));
        }
    }
}

/// Starts the reads that the resolver has queued, as far as there are places for them.
pub(super) fn start_reads(cache: &mut Cache, out: &mut Outbox) {
    while let Some(read) = cache.resolver.next_read(out.now.steady) {
        out.call(Call::ReadOwner(read.namespace().to_owned(), read.owner.clone()), Purpose::Lookup(read));
    }
    out.wake_for(&cache.resolver.throttle);
}

pub(super) fn on_read(read: OwnerRead, lookup: Lookup, cache: &mut Cache, out: &mut Outbox) {
    let name = read.namespace().to_owned();
    let namespace = cache.namespaces.entry(name.clone()).or_insert_with(|| Namespace::new(&name));
    let earlier = namespace.index().owners.looked_up().get(&read.owner).cloned();
    let (touched, due) = cache.resolver.on_read(&read, lookup.clone(), namespace, out.now.steady);
    if earlier.is_some() && earlier.as_ref() != namespace.index().owners.looked_up().get(&read.owner) {
        out.emit(Effect::Changed(Some(name.clone())));
    }
    cache.after_change(&name, out);
    out.timers.by(Timer::Lookups(name.clone()), due);
    out.recount(&name, touched);
    out.send(Message::Unblock(Some(name.clone())));
    out.emit(Effect::OwnerRead(name, read.owner, lookup));
}
