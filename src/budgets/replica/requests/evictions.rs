//! Finds the pod that an eviction is about.
//!
//! The review names the pod and says nothing more, and the cached pod of that name may have been
//! replaced or relabelled. So the cached pod is only a guess. It is reserved at once, since it is
//! nearly always right, but the request is admitted only on evidence that began after it arrived:
//!
//! - a live read of its own pod, or
//! - a live read of any pod, and then a watch event with a later version of that pod. The cache
//!   then has every change made before that read, which serves the evictions that were waiting.
//!
//! So reads are made one at a time, and in a burst most evictions need none of their own. Only speed
//! depends on how many reads there are, and on how many evictions each one serves.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{
    budgets::{
        api::Operation,
        checks::{caller::Caller, disruption::Disruption},
        index::{Index, pod::Pod},
        replica::{
            io::{Call, Preconditions, RequestId},
            outbox::{Outbox, Purpose, Timer},
        },
    },
    runtime::meta::Key,
};

/// An eviction that has waited this long is read beside others. A read may hang, and no event follows
/// a dry run.
const OVERDUE: Duration = Duration::from_millis(250);
const MAX_READS: usize = 4;
/// How many other evictions one read serves. The API server keeps 25 idle connections to a webhook, so
/// answering all at once would cost it more in new handshakes than it saves in reads.
const MAX_SERVED: usize = 8;

/// An eviction whose pod is not confirmed yet.
pub struct Eviction {
    pod: String,
    preconditions: Preconditions,
    caller: Caller,
    read: Read,
}

enum Read {
    NotAsked,
    Asked,
    Done(Result<Option<Pod>, String>),
}

impl Eviction {
    pub fn new(pod: String, preconditions: Preconditions, caller: Caller) -> Self {
        Self { pod, preconditions, caller, read: Read::NotAsked }
    }

    /// The name of the pod to read, unless that has been asked for already.
    pub fn begin_read(&mut self) -> Option<&str> {
        if !matches!(self.read, Read::NotAsked) {
            return None;
        }
        self.read = Read::Asked;
        Some(&self.pod)
    }

    pub fn is_reading(&self) -> bool {
        matches!(self.read, Read::Asked)
    }

    pub fn end_read(&mut self, pod: Result<Option<Pod>, String>) {
        self.read = Read::Done(pod);
    }

    /// The eviction of the cached pod. One that is not available needs no room, so it is no guess to go by.
    pub fn guess(&self, index: &Index) -> Option<Disruption> {
        self.of(index.pods.get(&self.pod).filter(|pod| pod.is_available())?)
    }

    /// What the evidence shows, once it has come. The inner `None` is a pod that is gone or is another.
    pub fn confirmed(&self) -> Option<Result<Option<Disruption>, &String>> {
        let Read::Done(read) = &self.read else { return None };
        Some(read.as_ref().map(|pod| self.of(pod.as_ref()?)))
    }

    /// The eviction of `pod`, if that meets the request's preconditions.
    fn of(&self, pod: &Pod) -> Option<Disruption> {
        let Preconditions { uid, resource_version } = &self.preconditions;
        let is_meant = uid.as_ref().is_none_or(|uid| **uid == *pod.uid)
            && resource_version.as_ref().is_none_or(|version| *version == pod.version.to_string());
        is_meant.then(|| Disruption::new(Operation::Evict, pod.clone()).by(self.caller.clone()))
    }
}

/// The evictions that wait for evidence, and the reads that bring it.
#[derive(Default)]
pub struct EvictionReads {
    in_flight: usize,
    /// The evictions whose read has not begun, in the order of their tickets.
    waiting: VecDeque<Waiting>,
    last_ticket: Ticket,
    /// For each pod that was read: its version then, and the last ticket that was drawn before the read.
    evidence: BTreeMap<Key, (u64, Ticket)>,
}

/// Evictions are numbered as they begin to wait.
type Ticket = u64;

struct Waiting {
    request: RequestId,
    pod: Key,
    ticket: Ticket,
    overdue: Duration,
}

/// A read that is under way.
pub struct EvictionRead {
    request: RequestId,
    pod: Key,
    /// The evictions up to this ticket had arrived when the read began.
    last_ticket: Ticket,
}

impl EvictionReads {
    pub fn ask(&mut self, request: RequestId, pod: Key, out: &mut Outbox) {
        self.last_ticket += 1;
        let overdue = out.now.steady + OVERDUE;
        self.waiting.push_back(Waiting { request, pod, ticket: self.last_ticket, overdue });
        self.start_reads(out);
    }

    pub fn withdraw(&mut self, request: RequestId) {
        self.waiting.retain(|waiting| waiting.request != request);
    }

    pub fn start_reads(&mut self, out: &mut Outbox) {
        while self.in_flight < MAX_READS
            && let Some(overdue) = self.waiting.front().map(|first| first.overdue)
        {
            if self.in_flight > 0 && out.now.steady < overdue {
                out.timers.by(Timer::EvictionReads, overdue);
                break;
            }
            let Some(Waiting { request, pod, .. }) = self.waiting.pop_front() else { break };
            self.in_flight += 1;
            let read = EvictionRead { request, pod: pod.clone(), last_ticket: self.last_ticket };
            out.call(Call::ReadPod(pod), Purpose::Eviction(read));
        }
        // Evidence is kept only while it can serve an eviction that waits.
        let first = self.waiting.front().map(|first| first.ticket);
        self.evidence.retain(|_, (_, last_ticket)| first.is_some_and(|first| first <= *last_ticket));
    }

    /// Ends a read, and returns the request that it was for. `version` is that of the pod, if the
    /// watch's versions can be compared with it.
    pub fn on_read(&mut self, read: EvictionRead, version: Option<u64>, out: &mut Outbox) -> RequestId {
        if let Some(version) = version {
            self.evidence.insert(read.pod, (version, read.last_ticket));
        }
        self.in_flight -= 1;
        self.start_reads(out);
        read.request
    }

    /// The evictions whose cached pods are confirmed, now that the watch has delivered `version` of a pod.
    pub fn confirmed_by(&mut self, pod: &Key, version: u64) -> Vec<(RequestId, Key)> {
        let mut confirmed = Vec::new();
        let Some(&(version_read, last_ticket)) = self.evidence.get(pod) else { return confirmed };
        if version <= version_read {
            return confirmed;
        }
        self.evidence.remove(pod);
        while confirmed.len() < MAX_SERVED
            && let Some(waiting) = self.waiting.pop_front_if(|first| first.ticket <= last_ticket)
        {
            confirmed.push((waiting.request, waiting.pod));
        }
        confirmed
    }

    pub fn forget_evidence(&mut self) {
        self.evidence.clear();
    }
}
