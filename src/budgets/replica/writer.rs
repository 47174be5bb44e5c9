//! Writes each budget's status. The requests that wait on one budget share one conditional write,
//! and the leader's upkeep of the counts rides along with them or is written when they pause.

mod own;
mod tallies;
mod upkeep;

use std::{collections::VecDeque, time::Duration};

use self::{own::OwnEntries, tallies::Tallies, upkeep::Upkeep};
use super::{
    Purpose, Replica, budget_at,
    gates::GateCalls,
    io::{Call, Effect, RequestId, WriteError},
    rechecks::Recheck,
    requests::State,
    timers::Timer,
    turns::Turns,
};
use crate::{
    budgets::{
        api::{PodUnavailableBudget, Status},
        checks::{Pass, gang::GangCheck, refusal::Refusal, weigh},
        count::Count,
    },
    runtime::meta::{Key, version_number},
};

/// How long to wait for the watch to deliver the version that won a conflict. Reading it directly
/// could skip a version, and with it a reservation that came and went.
const CATCH_UP: Duration = Duration::from_secs(1);
/// Entries that another budget holds end without this one hearing of it, so it looks this often.
const INHERITED_RECHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Writer {
    uid: String,
    queue: VecDeque<RequestId>,
    phase: Phase,
    turns: Turns,
    last_write: Duration,
    own: OwnEntries,
    upkeep: Upkeep,
    pub tallies: Tallies,
    pub gate_calls: GateCalls,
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
    /// The one that it is conditional on.
    version: u64,
    sent: Duration,
    /// The requests that wait for it, each with the ID of its entry.
    batch: Vec<(RequestId, u64)>,
}

/// What a writer makes of its queue.
#[derive(Default)]
struct Plan {
    batch: Vec<(RequestId, u64)>,
    refused: Vec<(RequestId, Refusal)>,
    status: Option<Status>,
}

impl Replica {
    pub(super) fn enqueue(&mut self, key: Key, id: RequestId) {
        self.match_writer(&key);
        if !self.reuse_entry(&key, id) {
            self.writers.entry(key.clone()).and_modify(|writer| writer.queue.push_back(id));
            self.flush(&key);
        }
    }

    /// Gives a budget a writer of its own, and hands back the requests that waited on one that is gone.
    fn match_writer(&mut self, key: &Key) {
        let budget = budget_at(&self.namespaces, key);
        let uid = budget.filter(|budget| !budget.deleted).map(|budget| &budget.metadata.uid);
        if self.writers.get(key).map(|writer| &writer.uid) == uid {
            return;
        }
        let old = match uid {
            Some(uid) => {
                self.writers.insert(key.clone(), Box::new(Writer { uid: uid.clone(), ..Writer::default() }))
            }
            None => self.writers.remove(key),
        };
        old.into_iter().for_each(|old| self.hand_back(&old.uid, old.queue));
    }

    fn hand_back(&mut self, uid: &str, requests: impl IntoIterator<Item = RequestId>) {
        let gone = Refusal::behind("the budget has just been removed");
        requests.into_iter().for_each(|id| self.on_reserved(id, uid, Err(gone.clone())));
    }

    /// A new version of the budget has arrived, or it is gone.
    pub(super) fn on_budget_version(&mut self, key: &Key) {
        self.match_writer(key);
        if let Some(Writer { phase: Phase::CatchingUp { .. } | Phase::Pausing { .. }, .. }) =
            self.writers.get(key).map(Box::as_ref)
        {
            self.pass_turn(key);
        }
    }

    /// Another replica has written, which shortens this one's pause.
    fn pass_turn(&mut self, key: &Key) {
        let Some(writer) = self.writers.get_mut(key) else { return };
        writer.turns.another_wrote();
        let until = self.now.steady + writer.turns.pause(writer.last_write, self.random.f64());
        writer.phase = Phase::Pausing { until };
        self.timers.by(Timer::Budget(key.clone()), until);
    }

    /// Does what is due for one budget: reads for its old reservations, and its next write.
    pub(super) fn reconcile(&mut self, key: &Key) {
        let view = self.watches.view(self.now);
        if let Some(namespace) = self.namespaces.get_mut(&key.namespace) {
            namespace.refresh(&key.name, &view);
        }
        self.settle(key);
        self.flush(key);
        // A deleted budget's last entry may have been all that was left of its namespace.
        self.change(&key.namespace, |_| Vec::new());
    }

    /// Writes the status, if it is this writer's turn and there is anything to write.
    fn flush(&mut self, key: &Key) {
        let Some(writer) = self.writers.get_mut(key) else { return };
        match writer.phase {
            Phase::Writing => return,
            Phase::Pausing { .. } if writer.turns.is_due(writer.queue.len()) => {}
            Phase::CatchingUp { until } | Phase::Pausing { until } if self.now.steady < until => {
                return self.timers.by(Timer::Budget(key.clone()), until);
            }
            _ => {}
        }
        writer.phase = Phase::Idle;
        let Some(Plan { batch, refused, status }) = self.plan(key) else { return };
        let uid = self.writers.get(key).map(|writer| writer.uid.clone()).unwrap_or_default();
        if let Some(status) = status {
            self.write(key, status, batch);
        }
        refused.into_iter().for_each(|(id, refusal)| self.on_reserved(id, &uid, Err(refusal)));
        self.read_owners_of(key);
    }

    /// Judges the queue on the latest status, one request after another.
    fn plan(&mut self, key: &Key) -> Option<Plan> {
        let (view, now) = (self.watches.view(self.now), self.now.steady);
        let (writer, namespace) = (self.writers.get_mut(key)?, self.namespaces.get_mut(&key.namespace)?);
        namespace.refresh(&key.name, &view);
        let budget = namespace.budget(&key.name)?;
        writer.own.keep_stored(&budget.ledger);
        let (mut count, mut plan) = (Count::new(namespace, budget, view), Plan::default());
        let mut added = Vec::new();
        for id in std::mem::take(&mut writer.queue) {
            let Some(request) = self.requests.get_mut(&id) else { continue };
            let is_waiting = matches!(&request.state, State::Reserving { uid, .. } if *uid == writer.uid);
            let Some(disruption) = request.disruption.as_ref().filter(|_| is_waiting) else { continue };
            let is_forced = match weigh(&count, disruption) {
                Ok(pass) => pass == Pass::Forced,
                Err(refusal) => {
                    plan.refused.push((id, refusal));
                    continue;
                }
            };
            if disruption.rests_on_unreadiness(&count)
                && matches!(request.state, State::Reserving { audit: false, .. })
            {
                let recheck = GangCheck::of(&count, &disruption.pod).map_or(Recheck::Pod, Recheck::Gang);
                request.rechecks.retain(|earlier| *earlier != recheck);
                request.rechecks.push(recheck);
            }
            let others = request.consulted.iter().copied().filter(|digest| *digest != budget.digest());
            let wanted = disruption.reservation(request.reservation, others.collect());
            let shared = added
                .iter()
                .chain(writer.own.reusable(&budget.ledger, &view))
                .find(|entry| own::serves(entry, &wanted));
            let entry = shared.map_or(wanted.id, |shared| shared.id);
            if shared.is_none() {
                added.push(count.reserve(&disruption.pod, wanted));
            }
            request.forced.remove(&key.name);
            if is_forced && count.forced.is_none() {
                count.force(&disruption.pod);
                request.forced.extend((!budget.settings.audit).then(|| key.name.clone()));
            }
            plan.batch.push((id, entry));
        }

        let notices = writer.upkeep.notices(&count).into_iter();
        self.effects.extend(notices.map(|notice| Effect::Notice(key.clone(), writer.uid.clone(), notice)));
        let inherited = count.held.iter().any(|held| held.inherited).then_some(now + INHERITED_RECHECK);
        let expires = budget.sizing.expires.filter(|expires| now < *expires);
        let forced = count.forced.as_ref().map(|_| now + count.forced_for());
        let mut next = Vec::from_iter(
            inherited
                .into_iter()
                .chain(expires)
                .chain(forced)
                .chain(count.settles_in().map(|left| now + left)),
        );
        let tallies_due = writer.tallies.due(&count);
        let has_tallies = tallies_due.is_some_and(|due| due <= now);
        next.extend(tallies_due.filter(|_| !has_tallies));
        if !plan.batch.is_empty() {
            plan.status = count.status();
        } else if let Some((status, due)) = writer.upkeep.pending(&count, has_tallies)
            && !self.routing.holds_back(key, budget)
        {
            if now < due {
                next.push(due);
            } else if self.upkeep.acquire() {
                plan.status = Some(status);
            } else if !std::mem::replace(&mut writer.upkeep.is_queued, true) {
                self.upkeep.waiting.push_back(key.clone());
            }
        }
        if let Some(status) = plan.status.as_mut().filter(|_| has_tallies) {
            writer.tallies.send(&mut status.refusals, view.now);
        }
        next.into_iter().for_each(|time| self.timers.by(Timer::Budget(key.clone()), time));
        Some(plan)
    }

    /// Starts the lookups that a budget's count is waiting for, and renews those that have expired.
    fn read_owners_of(&mut self, key: &Key) {
        let namespace =
            self.namespaces.get(&key.namespace).filter(|_| self.watches.view(self.now).listing.is_none());
        let mut unread = namespace.map(|namespace| namespace.unread_owners(&key.name)).unwrap_or_default();
        let budget = namespace.and_then(|namespace| namespace.budget(&key.name));
        let consulted = || budget.into_iter().flat_map(|budget| budget.consulted());
        unread.extend(self.lookups.expired(&key.namespace, self.now.steady, consulted));
        unread.into_iter().for_each(|owner| self.look_up_now(key.namespace.clone(), owner));
    }

    fn write(&mut self, key: &Key, status: Status, batch: Vec<(RequestId, u64)>) {
        let budget =
            self.namespaces.get_mut(&key.namespace).and_then(|namespace| namespace.budget_mut(&key.name));
        let Some((budget, writer)) = budget.zip(self.writers.get_mut(key)) else { return };
        writer.phase = Phase::Writing;
        batch.iter().for_each(|(_, entry)| writer.own.hold(*entry));
        budget.written_sizes.clone_from(&status.remembered_sizes);
        let (uid, version, metadata) = (writer.uid.clone(), budget.version, budget.metadata.clone());
        let write = Write { budget: key.clone(), uid, version, sent: self.now.steady, batch };
        let call = Call::WriteStatus { namespace: key.namespace.clone(), metadata, status: Box::new(status) };
        self.call(call, Purpose::Write(write));
    }

    pub(super) fn on_written(&mut self, write: Write, result: Result<Box<PodUnavailableBudget>, WriteError>) {
        let Write { budget: key, uid, version, sent, batch } = write;
        if batch.is_empty() {
            self.upkeep.release();
        }
        let requests = || batch.iter().map(|(id, _)| *id);
        let budget = budget_at(&self.namespaces, &key);
        let is_current = budget.is_some_and(|budget| budget.version == version);
        let now = self.now.steady;
        let mut writer = self.writers.get_mut(&key).filter(|writer| writer.uid == uid);
        writer
            .iter_mut()
            .for_each(|writer| writer.tallies.wrote(matches!(result, Err(WriteError::Conflict))));
        match (writer, result) {
            (None, _) => self.hand_back(&uid, requests()),
            (Some(writer), Ok(stored)) => {
                let written = version_number(&stored.metadata.resource_version);
                writer.last_write = now - sent;
                writer.turns.wrote();
                writer.upkeep.wrote(Some(written));
                batch.iter().for_each(|(_, entry)| writer.own.stored(*entry, sent));
                let pause = writer.turns.pause(writer.last_write, self.random.f64());
                // The reply to a conditional write is the very next version, so taking it in skips none.
                if is_current {
                    self.set_budget(&key, written, Some(*stored), false);
                }
                let budget = self.namespaces.get_mut(&key.namespace).and_then(|it| it.budget_mut(&key.name));
                let entries = batch.iter().map(|(_, entry)| *entry).collect();
                budget.into_iter().for_each(|budget| budget.ledger.date(&entries, sent));
                self.end_write(
                    &key,
                    if batch.len() > 1 { Phase::Pausing { until: now + pause } } else { Phase::Idle },
                );
                batch.iter().for_each(|(id, entry)| self.hand_over(&key, &uid, *id, *entry));
            }
            (Some(writer), Err(WriteError::Conflict)) => {
                writer.last_write = now - sent;
                requests().rev().for_each(|id| writer.queue.push_front(id));
                writer.phase = Phase::CatchingUp { until: now + CATCH_UP };
                batch.iter().for_each(|(_, entry)| self.let_go(&key, *entry, false));
                if !is_current {
                    self.pass_turn(&key);
                }
            }
            // If the write has happened, the watch will show its entries, and they will lapse.
            (Some(writer), Err(WriteError::Unknown(error))) => {
                writer.upkeep.wrote(None);
                writer.phase = Phase::Idle;
                batch.iter().for_each(|(_, entry)| self.let_go(&key, *entry, false));
                let refusal =
                    Refusal::trouble(format!("it could not record the disruption ({error})")).by(&key.name);
                requests().for_each(|id| self.on_reserved(id, &uid, Err(refusal.clone())));
            }
        }
        self.flush(&key);
        while let Some(waiting) = self.upkeep.next() {
            self.writers.entry(waiting.clone()).and_modify(|writer| writer.upkeep.is_queued = false);
            self.flush(&waiting);
        }
    }

    fn end_write(&mut self, key: &Key, next: Phase) {
        self.writers.entry(key.clone()).and_modify(|writer| writer.phase = next);
    }
}
