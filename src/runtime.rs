//! What every controller needs from the process: a client, watches, leadership, Events and metrics.
//! Nothing here knows a feature.

pub mod client;
pub mod controller;
pub mod crd;
pub mod crypto;
pub mod discovery;
pub mod events;
pub mod health;
pub mod leader;
pub mod logging;
pub mod meta;
pub mod metrics;
pub mod permissions;
pub mod quantity;
pub mod queue;
pub mod relist;
pub mod selector;
pub mod store;
pub mod supervisor;
pub mod text;
pub mod time;
pub mod watch;
pub mod worker;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{error, warn};

use self::{events::Events, health::Readiness, leader::Leadership, metrics::Metrics, supervisor::Supervisor};

const RESTART_DELAY: Duration = Duration::from_secs(2);
const FAREWELL_LIMIT: Duration = Duration::from_secs(5);

/// Handles to the process's shared services. Clones are cheap.
#[derive(Clone)]
pub struct Context {
    /// Never retries and has no deadline of its own: see [`client::bounded`].
    pub client: kube::Client,
    /// levee's own namespace.
    pub namespace: Arc<str>,
    pub leadership: Leadership,
    pub events: Events,
    pub metrics: Metrics,
    pub readiness: Readiness,
    pub supervisor: Supervisor,
    resigning: CancellationToken,
    leader_tasks: TaskTracker,
    farewells: Arc<Mutex<Vec<BoxFuture<'static, ()>>>>,
}

impl Context {
    pub fn new(
        client: kube::Client,
        namespace: &str,
        leadership: Leadership,
        events: Events,
        metrics: Metrics,
        supervisor: Supervisor,
    ) -> Self {
        Self {
            client,
            namespace: namespace.into(),
            leadership,
            events,
            metrics,
            readiness: Readiness::default(),
            supervisor,
            resigning: CancellationToken::new(),
            leader_tasks: TaskTracker::new(),
            farewells: Arc::default(),
        }
    }

    /// Runs a task that must last as long as the process. If it panics or ends, that is logged and
    /// `/healthz` answers 503 with `name`. For one that may end, see [`Supervisor::spawn_finite`].
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.supervisor.spawn(name, task);
    }

    /// Runs `task` once for each term in which this replica leads, and drops it before the claim
    /// can expire. Whatever it spawns would outlive the term, so a task joins its futures instead.
    ///
    /// A task that fails or panics is started again, and disturbs no other.
    pub fn while_leading<F, Fut>(&self, name: &'static str, task: F)
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send,
    {
        let leadership = self.leadership.clone();
        let terms = async move {
            loop {
                leadership.acquired().await;
                tokio::select! {
                    // A process that wakes from a freeze must learn of the loss before it acts.
                    biased;
                    () = leadership.lost() => {}
                    ended = AssertUnwindSafe(async { task().await }).catch_unwind() => {
                        match ended {
                            Ok(Ok(())) => {}
                            Ok(Err(cause)) => error!(controller = name, "restarting: {cause:#}"),
                            Err(_) => error!(controller = name, "restarting after a panic"),
                        }
                        tokio::time::sleep(RESTART_DELAY).await;
                    }
                }
            }
        };
        self.leader_tasks.spawn(self.resigning.clone().run_until_cancelled_owned(terms));
    }

    /// Registers work for an orderly shutdown. It runs only on the leader, after the tasks of
    /// [`Self::while_leading`] have stopped and before the lease is given up.
    pub fn before_resigning(&self, farewell: impl Future<Output = ()> + Send + 'static) {
        self.farewells.lock().push(farewell.boxed());
    }

    /// Stops everything that acts as the leader.
    pub async fn resign(&self) {
        self.resigning.cancel();
        self.leader_tasks.close();
        self.leader_tasks.wait().await;
        let farewells = futures::future::join_all(std::mem::take(&mut *self.farewells.lock()));
        if self.leadership.is_leader() && tokio::time::timeout(FAREWELL_LIMIT, farewells).await.is_err() {
            warn!("shutdown work did not finish in {FAREWELL_LIMIT:?}");
        }
    }
}
