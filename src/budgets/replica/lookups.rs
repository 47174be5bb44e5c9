//! Keeps the owners current that no watch shows: custom kinds, and built-in ones that seem to be
//! gone.
//!
//! A few are polled. Where there are too many for that, each is read seldom, and again as soon as a
//! request or a count depends on it. So no verdict rests on an older read than it would with polling.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Purpose, Replica,
    io::{Call, RequestId},
    requests::Request,
    throttle::Throttle,
    timers::Timer,
};
use crate::budgets::{api::Owner, count::budget::Budget, index::owners::Lookup};

const REFRESH: Duration = Duration::from_secs(10);
/// The polls of one replica are on average no closer together than this.
const SPACING: Duration = Duration::from_millis(100);
/// After a failure that may pass.
const RETRY: Duration = Duration::from_secs(2);
/// Such a failure leaves what was last read in place until that is this old.
const KEEP: Duration = Duration::from_secs(25);
/// A namespace's owners are gone through at most this often, so that their reads bunch together.
const PAUSE: Duration = Duration::from_secs(1);
const READS: usize = 8;

pub struct Lookups {
    throttle: Throttle<(String, Owner)>,
    reads: BTreeMap<String, BTreeMap<Owner, Reads>>,
}

#[derive(Clone, Copy, Default)]
struct Reads {
    /// `None` while a read is under way.
    next: Option<Duration>,
    last_whole: Option<Duration>,
    /// From when it has to be read again before it is used. `None` if polls keep it current.
    expires: Option<Duration>,
}

impl Lookups {
    pub fn new() -> Self {
        Self { throttle: Throttle::new(READS), reads: BTreeMap::new() }
    }

    /// Notes that a read begins, unless one is under way.
    fn begin(&mut self, namespace: &str, owner: &Owner) -> bool {
        let idle = Reads { next: Some(Duration::ZERO), ..Reads::default() };
        let reads = self.reads.entry(namespace.to_owned()).or_default().entry(owner.clone()).or_insert(idle);
        reads.next.take().is_some()
    }

    /// How long one round of all the owners takes.
    fn round(&self) -> Duration {
        SPACING.mul_f64(self.reads.values().map(BTreeMap::len).sum::<usize>() as f64)
    }

    /// Those of `owners` whose last read is too old to go by.
    pub fn expired<'a, I>(&self, namespace: &str, now: Duration, owners: impl FnOnce() -> I) -> Vec<Owner>
    where
        I: Iterator<Item = &'a Owner>,
    {
        let Some(reads) = self.reads.get(namespace) else { return Vec::new() };
        let has_expired =
            |owner: &&Owner| reads.get(owner).and_then(|it| it.expires).is_some_and(|time| time <= now);
        owners().filter(has_expired).cloned().collect()
    }
}

impl Replica {
    /// Reads an owner that a request or a count is waiting for, ahead of those that are only old.
    pub(super) fn look_up_now(&mut self, namespace: String, owner: Owner) {
        if self.lookups.begin(&namespace, &owner) {
            self.lookups.throttle.waiting.push_front((namespace, owner));
            self.start_lookups();
        }
    }

    /// Reads the expired owners that a request's verdict depends on, and returns one of them.
    pub(super) fn renew_lookups(&mut self, id: RequestId) -> Option<Owner> {
        let Request { namespace: name, disruption, .. } = self.requests.get(&id)?;
        let disruption = disruption.as_ref().filter(|it| it.pod.is_active() && !it.pod.no_protect)?;
        let (name, namespace) = (name.clone(), self.namespaces.get(name)?);
        let mut expired = self.lookups.expired(&name, self.now.steady, || {
            let owners = &namespace.index().owners;
            let links = disruption.versions().flat_map(|pod| owners.chain(pod.owner.as_deref()).links);
            let budgets = namespace.budgets_over(disruption.versions()).into_iter();
            links.map(|(owner, _)| owner).chain(budgets.flat_map(Budget::consulted))
        });
        // A watch may have taken over from the reads.

        expired.retain(|owner| namespace.index().owners.needs_lookup(owner));
        expired.iter().for_each(|owner| self.look_up_now(name.clone(), owner.clone()));
        expired.pop()
    }

    /// Reads again the owners that are wanted and due, and forgets those that are due and not wanted.
    pub(super) fn review_lookups(&mut self, name: &str) {
        let (view, now) = (self.watches.view(self.now), self.now.steady);
        if view.listing.is_some() {
            return self.timers.by(Timer::Lookups(name.to_owned()), now + PAUSE);
        }
        let wanted = self.namespaces.get_mut(name).map(|namespace| {
            namespace.refresh_all(&view);
            namespace.wanted_lookups()
        });
        let (wanted, mut reads) =
            (wanted.unwrap_or_default(), self.lookups.reads.remove(name).unwrap_or_default());
        let is_due = |reads: &Reads| reads.next.is_some_and(|next| next <= now);
        let unwanted: Vec<_> =
            reads.extract_if(.., |owner, reads| is_due(reads) && !wanted.contains(owner)).collect();
        for owner in wanted {
            if reads.get(&owner).is_none_or(is_due) {
                reads.entry(owner.clone()).or_default().next = None;
                self.lookups.throttle.waiting.push_back((name.to_owned(), owner));
            }
        }
        if let Some(next) = reads.values().filter_map(|reads| reads.next).min() {
            self.timers.by(Timer::Lookups(name.to_owned()), next.max(now + PAUSE));
        }
        self.lookups.reads.extend((!reads.is_empty()).then(|| (name.to_owned(), reads)));
        for (owner, _) in unwanted {
            let touched = self.change(name, |namespace| namespace.set_lookup(&owner, None));
            self.touch(name, touched);
        }
        self.start_lookups();
    }

    fn start_lookups(&mut self) {
        while let Some((namespace, owner)) = self.lookups.throttle.next()
            && self.lookups.throttle.acquire()
        {
            self.call(Call::ReadOwner(namespace.clone(), owner.clone()), Purpose::Lookup(namespace, owner));
        }
    }

    pub(super) fn on_lookup(&mut self, name: String, owner: Owner, lookup: Lookup) {
        self.lookups.throttle.release();
        self.start_lookups();
        let (now, is_whole) = (self.now.steady, !lookup.may_improve());
        let (next, expires) = match self.lookups.round() {
            _ if !is_whole => (now + RETRY, None),
            round if round <= REFRESH => (now + REFRESH, None),
            // The jitter spreads out the owners that were all read at start-up.
            round => (now + round.mul_f64(0.5 + self.random.f64()), Some(now + REFRESH)),
        };
        let reads = self.lookups.reads.entry(name.clone()).or_default().entry(owner.clone()).or_default();
        *reads =
            Reads { next: Some(next), last_whole: is_whole.then_some(now).or(reads.last_whole), expires };
        let is_recent = reads.last_whole.is_some_and(|read| now < read + KEEP);
        self.timers.by(Timer::Lookups(name.clone()), next);

        let touched = self.change(&name, |namespace| {
            let owners = &namespace.index().owners;
            let keeps_last = !is_whole && is_recent && owners.looked_up().contains_key(&owner);
            match keeps_last || !owners.needs_lookup(&owner) {
                true => Vec::new(),
                false => namespace.set_lookup(&owner, Some(lookup)),
            }
        });
        self.touch(&name, touched);
        self.unblock(Some(&name));
    }
}
