//! Writes each budget's status. The requests that wait on one budget share one conditional write,
//! and the leader's upkeep of the counts rides along with them or is written when they pause.

mod batch;
mod own;
mod tallies;
mod turns;
mod upkeep;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

pub use self::tallies::tally_of;
use self::{
    batch::{Batch, Reserving},
    own::OwnEntries,
    tallies::Tallies,
    turns::Turns,
    upkeep::Upkeep,
};
use super::{
    DUE_PER_STEP,
    cache::Cache,
    io::{Call, Effect, RequestId, WriteError},
    outbox::{Message, Outbox, Purpose, RECOUNT_DELAY, Timer},
    requests::{Recheck, Requests, Reserved},
    routing::Routing,
    throttle::{Place, Throttle},
};
use crate::{
    budgets::{
        api::{PodUnavailableBudget, RefusalTally, Status},
        checks::refusal::Refusal,
        count::Count,
    },
    runtime::meta::{Key, version_number},
};

/// How long to wait for the watch to deliver the version that won a conflict. Reading it directly
/// could skip a version, and with it a reservation that came and went.
const CATCH_UP: Duration = Duration::from_secs(1);
/// Entries that another budget holds end without this one hearing of it, so it looks this often.
const INHERITED_RECHECK: Duration = Duration::from_millis(500);
/// The most status writes in flight that no request waits for.
const UPKEEP_WRITES: usize = 8;

pub struct Writers {
    by_budget: BTreeMap<Key, Box<Writer>>,
    /// The names of the budgets whose upkeep waits for a place.
    upkeep: Throttle<String>,
}

/// The other parts of the replica, as far as a write depends on them.
pub struct Neighbours<'a> {
    pub cache: &'a mut Cache,
    pub requests: &'a Requests,
    pub routing: &'a mut Routing,
    pub out: &'a mut Outbox,
}

/// The writer of one budget.
#[derive(Default)]
struct Writer {
    uid: String,
    queue: VecDeque<RequestId>,
    phase: Phase,
    turns: Turns,
    /// How long the last write took.
    last_write: Duration,
    own: OwnEntries,
    upkeep: Upkeep,
    tallies: Tallies,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Idle,
    Writing,
    /// A write has lost a conflict, and the watch has yet to deliver the version that won.
    CatchingUp {
        until: Duration,
    },
    /// In a burst, a batch gathers until it is this replica's turn.
    Pausing {
        until: Duration,
    },
}

/// A write in flight.
pub struct Write {
    budget: Key,
    uid: String,
    /// The version that the write is conditional on.
    version: u64,
    sent: Duration,
    batch: Vec<Reserving>,
    /// Set for upkeep, which no request waits for.
    place: Option<Place>,
}

/// A stored entry that a request would rely on. It is kept until the request sends a [`Release`].
pub struct Hold {
    pub budget: Key,
    pub entry: u64,
    /// When the entry's write was sent. `None` in a budget that does not hold the request.
    pub sent: Option<Duration>,
    pub recheck: Option<Recheck>,
    /// The entry is beyond the budget's limit, because the pod's deadline has passed.
    pub is_forced: bool,
    /// How many more pods the budget allowed after this one.
    pub room: u32,
}

pub struct Release {
    pub budget: Key,
    pub entry: u64,
    /// A request was admitted on the entry, or may have been.
    pub relied_on: bool,
}

impl Writers {
    pub fn new() -> Self {
        Self { by_budget: BTreeMap::new(), upkeep: Throttle::new(UPKEEP_WRITES) }
    }

    /// Takes on a request that needs a reservation in a budget.
    pub fn enqueue(
        &mut self,
        key: &Key,
        id: RequestId,
        requests: &Requests,
        cache: &Cache,
        out: &mut Outbox,
    ) {
        self.match_writer(key, cache, out);
        let (Some(writer), Some(budget)) = (self.by_budget.get_mut(key), cache.budget(key)) else { return };
        let Some(claim) = requests.claim(id, &writer.uid) else { return };
        let view = cache.watches.view(&key.namespace, out.now);
        if let Some(entry) = writer.own.reusable_for(&claim, budget, &view) {
            writer.own.hold(entry);
            let room = budget.stored.as_ref().map_or(0, |status| status.unavailable_allowed.unsigned_abs());
            let reserving =
                Reserving { request: id, entry, audit: claim.audit, recheck: None, is_forced: false, room };
            writer.hand_over(key, reserving, out);
        } else {
            writer.queue.push_back(id);
            out.send(Message::Flush(key.clone()));
        }
    }

    /// Gives a budget a writer of its own, and hands back the requests that waited on one that is gone.
    fn match_writer(&mut self, key: &Key, cache: &Cache, out: &mut Outbox) {
        let uid = cache.budget(key).filter(|budget| !budget.deleted).map(|budget| &budget.metadata.uid);
        if self.by_budget.get(key).map(|writer| &writer.uid) == uid {
            return;
        }
        if let Some(old) = self.by_budget.remove(key) {
            refuse(old.queue, &old.uid, &budget_removed(), out);
        }
        if let Some(uid) = uid {
            self.by_budget.insert(key.clone(), Box::new(Writer { uid: uid.clone(), ..Writer::default() }));
        }
    }

    /// The watch has delivered a new version of a budget, or its deletion.
    pub fn on_version(&mut self, key: &Key, cache: &Cache, out: &mut Outbox) {
        self.match_writer(key, cache, out);
        if let Some(writer) = self.by_budget.get_mut(key)
            && matches!(writer.phase, Phase::CatchingUp { .. } | Phase::Pausing { .. })
        {
            writer.pass_turn(key, out);
        }
    }

    pub fn count_refusal(&mut self, key: &Key, tally: RefusalTally, out: &mut Outbox) {
        if let Some(writer) = self.by_budget.get_mut(key) {
            writer.tallies.count(tally);
            out.timers.by(Timer::Budget(key.clone()), out.now.steady + RECOUNT_DELAY);
        }
    }

    /// A request no longer holds an entry. If nobody has been admitted on it or can be, it is dropped.
    pub fn release(&mut self, release: &Release, cache: &mut Cache, out: &mut Outbox) {
        let Release { budget: key, entry: id, relied_on } = release;
        let Some(writer) = self.by_budget.get_mut(key) else { return };
        if !writer.own.release(*id, *relied_on) {
            return;
        }
        let Some(budget) = cache.budget_mut(key) else { return };
        for (reservation, entry) in &mut budget.ledger.entries {
            if reservation.id == *id {
                entry.released = true;
            }
        }
        out.recount(&key.namespace, vec![key.name.clone()]);
    }

    /// Writes a budget's status, if it is its writer's turn and there is anything to write.
    pub fn flush(&mut self, key: &Key, neighbours: &mut Neighbours<'_>) {
        let Neighbours { cache, requests, routing, out } = neighbours;
        let Some(writer) = self.by_budget.get_mut(key) else { return };
        if !writer.takes_turn(key, out) {
            return;
        }
        let Some((namespace, view)) = cache.lend(&key.namespace, out.now) else { return };
        namespace.refresh(&key.name, &view);
        let Some(budget) = namespace.budget(&key.name) else { return };
        writer.own.keep_stored(&budget.ledger);
        let mut count = Count::new(namespace, budget, view);
        let mut batch = Batch::default();
        for id in std::mem::take(&mut writer.queue) {
            if let Some(claim) = requests.claim(id, &writer.uid)
                && let Err(refusal) = batch.add(id, &claim, &mut count, &writer.own)
            {
                refuse([id], &writer.uid, &refusal, out);
            }
        }
        for notice in writer.upkeep.notices(&count) {
            out.emit(Effect::Notice(key.clone(), writer.uid.clone(), notice));
        }
        set_timers(key, &count, out);

        let has_tallies = writer.has_tallies_due(key, &count, out);
        let (mut status, mut place) = (None, None);
        if !batch.reserving.is_empty() {
            status = count.status();
        } else if let Some((pending, due)) = writer.upkeep.pending(&count, has_tallies)
            && !routing.holds_back(key, budget)
        {
            if out.now.steady < due {
                out.timers.by(Timer::Budget(key.clone()), due);
            } else if let Some(acquired) = self.upkeep.acquire(&key.namespace, out.now.steady) {
                (status, place) = (Some(pending), Some(acquired));
            } else if !std::mem::replace(&mut writer.upkeep.is_queued, true) {
                self.upkeep.push_back(&key.namespace, key.name.clone());
            }
        }
        if let Some(mut status) = status {
            if has_tallies {
                writer.tallies.send(&mut status.refusals, out.now);
            }
            writer.write(key, status, batch.reserving, place, cache, out);
        }
        read_owners(key, cache, out);
    }

    /// Goes on with the upkeep that waits, as far as there are places for it.
    pub fn resume_upkeep(&mut self, neighbours: &mut Neighbours<'_>) {
        for _ in 0..DUE_PER_STEP {
            let Some((place, name)) = self.upkeep.next(neighbours.out.now.steady) else { break };
            // The budget may have nothing to write any more. If it has, it takes the place again.
            self.upkeep.release(&place);
            let key = Key::new(place.namespace, name);
            if let Some(writer) = self.by_budget.get_mut(&key) {
                writer.upkeep.is_queued = false;
            }
            self.flush(&key, neighbours);
        }
        neighbours.out.wake_for(&self.upkeep);
    }

    pub fn on_written(
        &mut self,
        write: Write,
        result: Result<Box<PodUnavailableBudget>, WriteError>,
        cache: &mut Cache,
        out: &mut Outbox,
    ) {
        if let Some(place) = &write.place {
            self.upkeep.release(place);
        }
        let key = write.budget.clone();
        match self.by_budget.get_mut(&key).filter(|writer| writer.uid == write.uid) {
            Some(writer) => {
                writer.tallies.wrote(matches!(result, Err(WriteError::Conflict)));
                match result {
                    Ok(stored) => writer.on_stored(write, *stored, cache, out),
                    Err(WriteError::Conflict) => writer.on_conflict(&write, cache, out),
                    Err(WriteError::Unknown(error)) => writer.on_failure(&write, &error, out),
                }
            }
            None => refuse(write.requests(), &write.uid, &budget_removed(), out),
        }
        out.send(Message::Flush(key));
    }
}

impl Write {
    fn requests(&self) -> impl DoubleEndedIterator<Item = RequestId> {
        self.batch.iter().map(|reserving| reserving.request)
    }

    /// Lets go of the entries of a write that admits nobody.
    fn release_entries(&self, out: &mut Outbox) {
        for Reserving { entry, .. } in &self.batch {
            out.send(Message::Release(Release {
                budget: self.budget.clone(),
                entry: *entry,
                relied_on: false,
            }));
        }
    }
}

impl Writer {
    /// Whether the writer may write now. If a pause is in the way, it sets a timer for its end.
    fn takes_turn(&mut self, key: &Key, out: &mut Outbox) -> bool {
        match self.phase {
            Phase::Writing => return false,
            Phase::Pausing { .. } if self.turns.is_due(self.queue.len()) => {}
            Phase::CatchingUp { until } | Phase::Pausing { until } if out.now.steady < until => {
                out.timers.by(Timer::Budget(key.clone()), until);
                return false;
            }
            _ => {}
        }
        self.phase = Phase::Idle;
        true
    }

    /// Another replica has written, which shortens this one's pause.
    fn pass_turn(&mut self, key: &Key, out: &mut Outbox) {
        self.turns.another_wrote();
        let until = out.now.steady + self.turns.pause(self.last_write, out.random.f64());
        self.phase = Phase::Pausing { until };
        out.timers.by(Timer::Budget(key.clone()), until);
    }

    /// Whether the summary of refusals is due to be written. If it will be later, it sets a timer.
    fn has_tallies_due(&self, key: &Key, count: &Count<'_>, out: &mut Outbox) -> bool {
        let Some(due) = self.tallies.due(count) else { return false };
        if out.now.steady < due {
            out.timers.by(Timer::Budget(key.clone()), due);
        }
        due <= out.now.steady
    }

    fn write(
        &mut self,
        key: &Key,
        status: Status,
        batch: Vec<Reserving>,
        place: Option<Place>,
        cache: &mut Cache,
        out: &mut Outbox,
    ) {
        let Some(budget) = cache.budget_mut(key) else { return };
        self.phase = Phase::Writing;
        for reserving in &batch {
            self.own.hold(reserving.entry);
        }
        self.upkeep.sends(&status);
        budget.written_sizes.clone_from(&status.remembered_sizes);
        let call = Call::WriteStatus {
            namespace: key.namespace.clone(),
            metadata: budget.metadata.clone(),
            status: Box::new(status),
        };
        let (uid, version, sent) = (self.uid.clone(), budget.version, out.now.steady);
        out.call(call, Purpose::Write(Write { budget: key.clone(), uid, version, sent, batch, place }));
    }

    fn on_stored(&mut self, write: Write, stored: PodUnavailableBudget, cache: &mut Cache, out: &mut Outbox) {
        let Write { budget: key, version, sent, batch, .. } = write;
        let written = version_number(&stored.metadata.resource_version);
        self.last_write = out.now.steady - sent;
        self.turns.wrote();
        self.upkeep.wrote(Some(written));
        // The reply to a conditional write is the very next version, so taking it in skips none.
        if written > version && cache.budget(&key).is_some_and(|budget| budget.version == version) {
            cache.on_own_write(&key, stored, out);
        }
        if let Some(budget) = cache.budget_mut(&key) {
            budget.ledger.date(&batch.iter().map(|reserving| reserving.entry).collect(), sent);
        }
        self.phase = if batch.len() > 1 {
            Phase::Pausing { until: out.now.steady + self.turns.pause(self.last_write, out.random.f64()) }
        } else {
            Phase::Idle
        };
        for reserving in batch {
            self.own.stored(reserving.entry, sent);
            self.hand_over(&key, reserving, out);
        }
    }

    /// The batch is judged again, on the version that won.
    fn on_conflict(&mut self, write: &Write, cache: &Cache, out: &mut Outbox) {
        self.last_write = out.now.steady - write.sent;
        for id in write.requests().rev() {
            self.queue.push_front(id);
        }
        write.release_entries(out);
        self.phase = Phase::CatchingUp { until: out.now.steady + CATCH_UP };
        if cache.budget(&write.budget).is_none_or(|budget| budget.version != write.version) {
            self.pass_turn(&write.budget, out);
        }
    }

    /// A write whose outcome is unknown admits nobody. If it has happened, the watch will show its
    /// entries, and they will lapse.
    fn on_failure(&mut self, write: &Write, error: &str, out: &mut Outbox) {
        self.upkeep.wrote(None);
        self.phase = Phase::Idle;
        write.release_entries(out);
        let refusal = Refusal::trouble(format!("it could not record the disruption ({error})"));
        refuse(write.requests(), &self.uid, &refusal.by(&write.budget.name), out);
    }

    /// Tells a request that the entry which is held for it is stored.
    fn hand_over(&self, key: &Key, reserving: Reserving, out: &mut Outbox) {
        let Reserving { request, entry, audit, recheck, is_forced, room } = reserving;
        let sent = if audit { None } else { Some(self.own.sent(entry).unwrap_or_default()) };
        let hold = Hold { budget: key.clone(), entry, sent, recheck, is_forced, room };
        out.send(Message::Reserved(
            request,
            Box::new(Reserved { budget_uid: self.uid.clone(), result: Ok(hold) }),
        ));
    }
}

fn budget_removed() -> Refusal {
    Refusal::behind("the budget has just been removed")
}

/// Hands requests back without a reservation in the budget with this UID.
fn refuse(requests: impl IntoIterator<Item = RequestId>, uid: &str, refusal: &Refusal, out: &mut Outbox) {
    for id in requests {
        let reserved = Reserved { budget_uid: uid.to_owned(), result: Err(refusal.clone()) };
        out.send(Message::Reserved(id, Box::new(reserved)));
    }
}

/// Has the budget counted again when its count may change though no event comes.
fn set_timers(key: &Key, count: &Count<'_>, out: &mut Outbox) {
    let now = out.now.steady;
    let mut recount_at = |time| out.timers.by(Timer::Budget(key.clone()), time);
    if count.held.iter().any(|held| held.inherited) {
        recount_at(now + INHERITED_RECHECK);
    }
    if let Some(expires) = count.budget.sizing.expires.filter(|expires| now < *expires) {
        recount_at(expires);
    }
    if count.forced.is_some() {
        recount_at(now + count.forced_for(Duration::MAX));
    }
    if let Some(left) = count.settles_in() {
        recount_at(now + left);
    }
}

/// Has the owners read that a budget's count is waiting for, and those whose last read has expired.
fn read_owners(key: &Key, cache: &mut Cache, out: &Outbox) {
    let Cache { watches, namespaces, resolver, .. } = cache;
    let Some(namespace) = namespaces.get(&key.namespace) else { return };
    let Some(budget) = namespace.budget(&key.name) else { return };
    if watches.view(&key.namespace, out.now).listing.is_some() {
        return;
    }
    for owner in namespace.unread_owners(&key.name) {
        resolver.read_now(&key.namespace, owner);
    }
    for owner in budget.consulted() {
        if resolver.has_expired(&key.namespace, owner, out.now.steady) {
            resolver.read_now(&key.namespace, owner.clone());
        }
    }
}
