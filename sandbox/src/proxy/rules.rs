//! Which requests get which fault.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::wait::Patience;

/// A request that reached the proxy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub method: String,
    /// With its query.
    pub path: String,
}

impl Seen {
    pub fn is_watch(&self) -> bool {
        let query = self.path.split_once('?').map_or("", |(_, query)| query);
        query.split('&').any(|parameter| matches!(parameter, "watch=true" | "watch=1"))
    }

    fn is_discovery(&self) -> bool {
        let path = self.path.split_once('?').map_or(self.path.as_str(), |(path, _)| path);
        matches!(path.split('/').collect::<Vec<_>>()[..], ["", "api", _] | ["", "apis", _, _])
    }
}

/// A choice of requests: those that meet every condition given.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Requests {
    methods: Vec<String>,
    path_parts: Vec<String>,
    watch: Option<bool>,
    discovery_only: bool,
    times: Option<usize>,
}

impl Requests {
    pub fn any() -> Self {
        Self::default()
    }

    pub fn watches() -> Self {
        Self { watch: Some(true), ..Self::any() }
    }

    /// Gets and lists.
    pub fn reads() -> Self {
        Self { watch: Some(false), ..Self::any() }.method("GET")
    }

    /// Reads of the resources in an API version. Each of levee's lists begins with one, so holding them
    /// keeps it from replacing a watch that was cut.
    pub fn discovery() -> Self {
        Self { discovery_only: true, ..Self::reads() }
    }

    pub fn writes() -> Self {
        ["POST", "PUT", "PATCH", "DELETE"].into_iter().fold(Self::any(), Self::method)
    }

    /// Adds to the methods that match. With none, all do.
    pub fn method(mut self, method: &str) -> Self {
        self.methods.push(method.to_ascii_uppercase());
        self
    }

    /// Requires this text in the path or query.
    pub fn path(mut self, part: &str) -> Self {
        self.path_parts.push(part.to_owned());
        self
    }

    /// Limits a fault to the first `count` requests. Delaying, cutting and closing watches have no limit.
    pub fn times(mut self, count: usize) -> Self {
        self.times = Some(count);
        self
    }

    fn matches(&self, request: &Seen) -> bool {
        (self.methods.is_empty() || self.methods.contains(&request.method))
            && self.path_parts.iter().all(|part| request.path.contains(part))
            && self.watch.is_none_or(|watch| watch == request.is_watch())
            && (!self.discovery_only || request.is_discovery())
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Fail(u16),
    DropReply,
    HoldRequest,
    HoldReply,
    DelayWatch(Duration),
    CutWatch,
}

impl Fault {
    fn is_on_watch_bytes(self) -> bool {
        matches!(self, Self::DelayWatch(_) | Self::CutWatch)
    }
}

/// A fault in force. Dropping it ends the fault and lets go of whatever it holds.
#[must_use = "the fault ends when its rule is dropped"]
pub struct Rule(Arc<Active>);

impl Rule {
    /// How many requests the fault has met. For a delay or a cut: how many times a watch had to wait.
    pub fn hits(&self) -> usize {
        self.0.hits.load(Ordering::SeqCst)
    }

    /// Waits for the first of [`Self::hits`].
    pub async fn wait_hit(&self) -> Result<()> {
        let mut patience = Patience::new(&format!("{:?} to meet {:?}", self.0.fault, self.0.requests));
        while !patience.holds(async { Ok(self.hits() > 0) }).await? {}
        Ok(())
    }

    /// The same as dropping the rule.
    pub fn release(self) {}
}

impl Drop for Rule {
    fn drop(&mut self) {
        self.0.released.cancel();
    }
}

pub(super) struct Active {
    pub fault: Fault,
    pub released: CancellationToken,
    requests: Requests,
    hits: AtomicUsize,
}

impl Active {
    fn applies_to(&self, request: &Seen) -> bool {
        !self.released.is_cancelled() && self.requests.matches(request)
    }

    /// Counts a hit unless the limit is reached.
    fn claim(&self) -> bool {
        let next = |hits| self.requests.times.is_none_or(|times| hits < times).then_some(hits + 1);
        self.hits.fetch_update(Ordering::SeqCst, Ordering::SeqCst, next).is_ok()
    }
}

#[derive(Default)]
pub(super) struct Rules {
    active: Mutex<Vec<Arc<Active>>>,
    seen: Mutex<Vec<Seen>>,
    watches: Mutex<Vec<(Seen, CancellationToken)>>,
    /// In the bodies of forwarded requests and their replies.
    pub bytes: AtomicUsize,
}

impl Rules {
    pub fn add(&self, requests: Requests, fault: Fault) -> Rule {
        let rule = Arc::new(Active { fault, requests, released: CancellationToken::new(), hits: 0.into() });
        let mut active = self.active.lock();
        active.retain(|rule| !rule.released.is_cancelled());
        active.push(rule.clone());
        Rule(rule)
    }

    /// Records a request and picks its fault.
    pub fn admit(&self, request: &Seen) -> Option<Arc<Active>> {
        self.seen.lock().push(request.clone());
        let active = self.active.lock();
        active
            .iter()
            .find(|rule| !rule.fault.is_on_watch_bytes() && rule.applies_to(request) && rule.claim())
            .cloned()
    }

    pub fn seen(&self, requests: &Requests) -> Vec<Seen> {
        self.seen.lock().iter().filter(|request| requests.matches(request)).cloned().collect()
    }

    /// Returns the token that closes a watch. Its holder cancels it when the watch ends.
    pub fn open_watch(&self, watch: &Seen) -> CancellationToken {
        let closed = CancellationToken::new();
        let mut watches = self.watches.lock();
        watches.retain(|(_, closed)| !closed.is_cancelled());
        watches.push((watch.clone(), closed.clone()));
        closed
    }

    pub fn close_watches(&self, requests: &Requests) {
        self.watches
            .lock()
            .iter()
            .filter(|(watch, _)| requests.matches(watch))
            .for_each(|(_, closed)| closed.cancel());
    }

    /// Waits until no rule keeps back the bytes of `watch` that came at `arrived`.
    pub async fn clear(&self, watch: &Seen, arrived: Instant) {
        let in_the_way = |rule: &&Arc<Active>| match rule.fault {
            Fault::DelayWatch(delay) => arrived.elapsed() < delay && rule.applies_to(watch),
            Fault::CutWatch => rule.applies_to(watch),
            _ => false,
        };
        loop {
            let Some(rule) = self.active.lock().iter().find(in_the_way).cloned() else { return };
            rule.hits.fetch_add(1, Ordering::SeqCst);
            match rule.fault {
                Fault::DelayWatch(delay) => {
                    _ = rule.released.run_until_cancelled(sleep_until(arrived + delay)).await
                }
                _ => rule.released.cancelled().await,
            }
        }
    }
}
