//! The one shape of a controller: watches fill stores, triggers queue keys, and each key is planned
//! and then applied. Leadership, retries and the metric of reconciles are handled here.
//!
//! kube's `Controller` reconciles whole typed objects from its own reflector. These controllers need
//! narrow types, the old version of what changed, and a reconcile for a key whose object is gone.

use std::{fmt::Display, hash::Hash};

pub use super::queue::{Lane, Next, Queue};
use super::{Context, client::ApiError};

/// The state of one term as leader. All its methods run on one task, so the stores change only at an `await`.
pub trait Controller: Send + Sync + 'static {
    type Key: Clone + Eq + Hash + Display + Send + Sync + Unpin;
    type Plan: Send;

    fn lane(&self, key: &Self::Key) -> Lane;

    /// Keeps the stores current, and queues the keys that each change concerns. It never ends.
    fn watch(&self) -> impl Future<Output = ()> + Send;

    /// Waits until the stores are whole enough for a plan.
    fn ready(&self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Decides from the stores and the time, with no I/O.
    fn plan(&self, key: &Self::Key) -> Self::Plan;

    /// Carries the plan out. An error brings another reconcile, with backoff.
    fn apply(&self, key: &Self::Key, plan: Self::Plan) -> impl Future<Output = anyhow::Result<Next>> + Send;
}

/// Runs a `new` controller in each term in which this replica leads.
pub fn start<C: Controller>(
    context: &Context,
    name: &'static str,
    new: impl Fn(Context, Queue<C::Key>) -> C + Send + Sync + 'static,
) {
    let shared = context.clone();
    context.while_leading(name, move || {
        let (context, queue) = (shared.clone(), Queue::default());
        let controller = new(context.clone(), queue.clone());
        async move {
            let work = queue.run(
                &context,
                controller.ready(),
                |key| controller.lane(key),
                |key| reconcile(&controller, key),
            );
            tokio::join!(controller.watch(), work);
            Ok(())
        }
    });
}

async fn reconcile<C: Controller>(controller: &C, key: C::Key) -> anyhow::Result<Next> {
    // Most reconciles make no call, and a long run of them must not starve the watches.
    tokio::task::yield_now().await;
    controller.ready().await;
    controller.apply(&key, controller.plan(&key)).await
}

/// Whether a retry is likely to mend it, so that it deserves no Event.
pub fn is_routine(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.is_conflict() || error.is_transient())
}
