//! A work queue on kube's scheduler: keys are merged while they wait, one key is never reconciled
//! twice at once, and a failure is retried with backoff.

use std::{
    collections::{HashMap, HashSet},
    fmt::Display,
    hash::Hash,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{self, UnboundedReceiver, UnboundedSender},
    stream::FuturesUnordered,
};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::{sync::Mutex, time::Instant};
use tracing::{debug, warn};

use super::{Context, client::ApiError};

pub const FIRST_RETRY: Duration = Duration::from_millis(50);
pub const SLOWEST_RETRY: Duration = Duration::from_secs(30);

/// The delay after `failures` earlier failures: doubling, capped, and jittered down by up to half.
pub fn backoff(failures: u32, first: Duration, cap: Duration) -> Duration {
    jittered(failures, first, cap, fastrand::f64())
}

/// The same for a pure caller, which brings its own `jitter` from 0 to 1.
pub fn jittered(failures: u32, first: Duration, cap: Duration, jitter: f64) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures)).min(cap).mul_f64(0.5 + jitter / 2.0)
}

/// When to reconcile a key again. kube's `Action` says the same, but only its own controller can read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    OnChange,
    /// After this long, or on a change if that comes first.
    After(Duration),
}

/// One kind of work in a queue. A lane that is full holds up no other.
#[derive(Clone, Copy)]
pub struct Lane {
    /// The label `controller` in metrics and logs.
    pub name: &'static str,
    pub concurrency: usize,
}

/// Clones share the same queue.
#[derive(Clone)]
pub struct Queue<K> {
    sender: UnboundedSender<ScheduleRequest<K>>,
    requests: Arc<Mutex<UnboundedReceiver<ScheduleRequest<K>>>>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let (sender, requests) = mpsc::unbounded();
        Self { sender, requests: Arc::new(Mutex::new(requests)) }
    }
}

impl<K: Clone + Eq + Hash + Display> Queue<K> {
    pub fn push(&self, key: K) {
        self.push_after(key, Duration::ZERO);
    }

    /// If the key is already waiting, the earlier time wins.
    pub fn push_after(&self, key: K, delay: Duration) {
        // A delay too long for the clock is as good as never. The queue holds the receiver, so sending works.
        if let Some(run_at) = Instant::now().checked_add(delay) {
            let _ = self.sender.unbounded_send(ScheduleRequest { message: key, run_at });
        }
    }

    /// Merges keys until `ready`, and then reconciles each when it is due, for ever. Nothing is spawned:
    /// dropping the future stops all work.
    pub async fn run<Fut>(
        &self,
        context: &Context,
        ready: impl Future<Output = ()>,
        lane: impl Fn(&K) -> Lane,
        reconcile: impl Fn(K) -> Fut,
    ) where
        Fut: Future<Output = anyhow::Result<Next>>,
    {
        let mut requests = self.requests.lock().await;
        let mut due = pin!(scheduler(&mut *requests));
        futures::future::select(due.as_mut().hold().next(), pin!(ready)).await;

        let (mut running, mut failures) = (FuturesUnordered::new(), HashMap::<K, u32>::new());
        let mut busy = HashMap::<&str, HashSet<K>>::new();
        loop {
            let mut free = due.as_mut().hold_unless(|key: &K| {
                let Lane { name, concurrency } = lane(key);
                busy.get(name).is_none_or(|keys| keys.len() < concurrency.max(1) && !keys.contains(key))
            });
            let (key, result) = tokio::select! {
                Some(finished) = running.next() => finished,
                Some(key) = free.next() => {
                    busy.entry(lane(&key).name).or_default().insert(key.clone());
                    running.push(AssertUnwindSafe(reconcile(key.clone())).catch_unwind().map(|result| (key, result)));
                    continue;
                }
            };
            let controller = lane(&key).name;
            busy.entry(controller).or_default().remove(&key);
            let result = result.unwrap_or_else(|_| Err(anyhow::anyhow!("the reconcile panicked")));
            context.metrics.count_reconcile(controller, logged(controller, &key, &result));
            let earlier = failures.remove(&key).unwrap_or(0);
            match result {
                Ok(Next::OnChange) => {}
                Ok(Next::After(delay)) => self.push_after(key, delay),
                Err(_) => {
                    failures.insert(key.clone(), earlier.saturating_add(1));
                    self.push_after(key, backoff(earlier, FIRST_RETRY, SLOWEST_RETRY));
                }
            }
        }
    }
}

pub fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(ApiError::is_conflict)
}

/// Logs a failure, and returns the label `result` of the metric.
fn logged(controller: &str, key: &impl Display, result: &anyhow::Result<Next>) -> &'static str {
    match result {
        Ok(_) => "done",
        Err(error) if is_conflict(error) => {
            debug!(controller, %key, "the object changed meanwhile; retrying");
            "conflict"
        }
        Err(error) => {
            warn!(controller, %key, error = format!("{error:#}"), "reconcile failed; retrying");
            "failed"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_stays_under_its_cap() {
        let delay = backoff(u32::MAX, FIRST_RETRY, SLOWEST_RETRY);
        assert!((SLOWEST_RETRY / 2..=SLOWEST_RETRY).contains(&delay));
    }
}
