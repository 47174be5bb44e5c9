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

use super::{
    Purpose, Replica,
    io::{Admitted, Call, Preconditions, RequestId},
    timers::Timer,
};
use crate::{
    budgets::{
        api::Operation,
        checks::{caller::Caller, disruption::Disruption, refusal::Refusal},
        index::pod::{Pod, PodObject},
    },
    runtime::{discovery::PODS, meta::Key},
};

/// An eviction that has waited this long is read beside others. A read may hang, and no event follows
/// a dry run.
const OVERDUE: Duration = Duration::from_millis(250);
const MAX_READS: usize = 4;
/// How many other evictions one read serves. The API server keeps 25 idle connections to a webhook, so
/// answering all at once would cost it more in new handshakes than it saves in reads.
const MAX_SERVED: usize = 8;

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

    fn is_about(&self, pod: &Pod) -> bool {
        let Preconditions { uid, resource_version } = &self.preconditions;
        uid.as_ref().is_none_or(|uid| **uid == *pod.uid)
            && resource_version.as_ref().is_none_or(|version| *version == pod.version.to_string())
    }
}

#[derive(Default)]
pub struct EvictionReads {
    in_flight: usize,
    /// Those whose read has not begun, each with when it is overdue.
    waiting: VecDeque<(RequestId, Duration)>,
    last_arrival: RequestId,
    /// For each pod that was read: its version then, and the last request to arrive before the read.
    evidence: BTreeMap<Key, (u64, RequestId)>,
}

impl EvictionReads {
    pub fn arrived(&mut self, id: RequestId) {
        self.last_arrival = id;
    }

    /// Versions from before a list say nothing of those after it.
    pub fn forget_evidence(&mut self) {
        self.evidence.clear();
    }
}

impl Replica {
    /// Gives an eviction the best pod that is known for it. Returns whether that is confirmed, as
    /// the pod of any other request is, or else the answer if there is nothing to judge.
    pub(super) fn resolve_eviction(&mut self, id: RequestId) -> Result<bool, Result<Admitted, Refusal>> {
        let fresh_id = self.reservation_id();
        let Some(request) = self.requests.get_mut(&id) else { return Ok(true) };
        let Some(eviction) = &request.eviction else { return Ok(true) };
        let evict = |pod: &Pod| Disruption::new(Operation::Evict, pod.clone()).by(eviction.caller.clone());
        let pod = match &eviction.read {
            Read::NotAsked => {
                let cached =
                    self.namespaces.get(&request.namespace).and_then(|n| n.index().pods.get(&eviction.pod));
                request.disruption =
                    cached.filter(|pod| pod.is_available() && eviction.is_about(pod)).map(evict);
                return Ok(false);
            }
            Read::Asked => return Ok(false),
            Read::Done(Err(error)) => {
                return Err(Err(Refusal::trouble(format!("it cannot read the pod ({error})"))));
            }
            Read::Done(Ok(pod)) => pod.as_ref().filter(|pod| eviction.is_about(pod)),
        };
        let identity = |pod: &Pod| (pod.uid.clone(), pod.version);
        if request.disruption.as_ref().map(|guess| identity(&guess.pod)) != pod.map(identity) {
            (request.disruption, request.reservation) = (pod.map(evict), fresh_id);
            request.agreed.clear();
            request.audited.clear();
        }
        request.eviction = None;
        // If the pod is missing or another, the API server has its own answer: 404 or 409.
        if request.disruption.is_some() { Ok(true) } else { Err(Ok(Admitted::Unguarded)) }
    }

    /// Asks for the evidence that an eviction needs, unless that has been done.
    pub(super) fn confirm_eviction(&mut self, id: RequestId) {
        if let Some(eviction) = self.requests.get_mut(&id).and_then(|request| request.eviction.as_mut())
            && matches!(eviction.read, Read::NotAsked)
        {
            eviction.read = Read::Asked;
            self.eviction_reads.waiting.push_back((id, self.now.steady + OVERDUE));
            self.start_eviction_reads();
        }
    }

    fn evicted_pod(&self, id: RequestId) -> Option<Key> {
        let request = self.requests.get(&id)?;
        Some(Key::new(&request.namespace, &request.eviction.as_ref()?.pod))
    }

    pub(super) fn start_eviction_reads(&mut self) {
        while let Some(&(request, overdue)) = self.eviction_reads.waiting.front()
            && self.eviction_reads.in_flight < MAX_READS
        {
            if self.eviction_reads.in_flight > 0 && self.now.steady < overdue {
                self.timers.by(Timer::EvictionReads, overdue);
                break;
            }
            self.eviction_reads.waiting.pop_front();
            if let Some(pod) = self.evicted_pod(request) {
                self.eviction_reads.in_flight += 1;
                let covers = self.eviction_reads.last_arrival;
                self.call(Call::ReadPod(pod.clone()), Purpose::Eviction { request, pod, covers });
            }
        }
        let EvictionReads { waiting, evidence, .. } = &mut self.eviction_reads;
        let first = waiting.iter().map(|(id, _)| *id).min();
        evidence.retain(|_, (_, covers)| first.is_some_and(|first| first <= *covers));
    }

    pub(super) fn on_eviction_read(
        &mut self,
        id: RequestId,
        key: Key,
        covers: RequestId,
        read: Result<Option<Box<PodObject>>, String>,
    ) {
        let read = read.map(|pod| pod.map(|pod| pod.reduce()));
        if let Ok(Some(pod)) = &read
            && self.watches.is_whole(PODS)
        {
            self.eviction_reads.evidence.insert(key, (pod.version, covers));
        }
        self.eviction_reads.in_flight -= 1;
        self.start_eviction_reads();
        self.end_eviction_read(id, read);
    }

    /// The watch has delivered `version` of a pod, and the cache has taken it in.
    pub(super) fn on_pod_event(&mut self, key: &Key, version: u64) {
        let EvictionReads { waiting, evidence, .. } = &mut self.eviction_reads;
        let Some((_, covers)) = evidence.get(key).copied().filter(|(read, _)| version > *read) else {
            return;
        };
        evidence.remove(key);
        let covered = waiting.iter().map(|(id, _)| *id).filter(|id| *id <= covers);
        let confirmed = Vec::from_iter(covered.take(MAX_SERVED));
        waiting.retain(|(id, _)| !confirmed.contains(id));
        for id in confirmed {
            let Some(Key { namespace, name }) = self.evicted_pod(id) else { continue };
            let cached =
                self.namespaces.get(&namespace).and_then(|namespace| namespace.index().pods.get(&name));
            self.end_eviction_read(id, Ok(cached.cloned()));
        }
    }

    fn end_eviction_read(&mut self, id: RequestId, read: Result<Option<Pod>, String>) {
        if let Some(eviction) = self.requests.get_mut(&id).and_then(|request| request.eviction.as_mut()) {
            eviction.read = Read::Done(read);
            self.advance(id);
        }
    }
}
