//! Schedules each rule when it or one of its inputs changes, and publishes the result.

use tracing::debug;

use super::{NAME, identity::Principals, plan::Plan, report::Reporter, stores::Stores};
use crate::runtime::{
    Context,
    controller::{Controller, Lane, Next, Queue},
    meta::Key,
};

pub struct Placement {
    pub context: Context,
    pub queue: Queue<Key>,
    pub bypass: Principals,
    pub reporter: Reporter,
    pub stores: Stores,
}

impl Controller for Placement {
    type Key = Key;
    type Plan = Plan;

    fn lane(&self, _: &Key) -> Lane {
        Lane { name: NAME, concurrency: 8 }
    }

    async fn watch(&self) {
        self.follow().await;
    }

    fn plan(&self, key: &Key) -> Plan {
        self.stores.plan(key, &self.bypass)
    }

    async fn apply(&self, key: &Key, plan: Plan) -> anyhow::Result<Next> {
        debug!(rule = %key, "reconcile");
        self.reporter.problems(&plan);
        self.carry_out(plan).await.map(|()| Next::OnChange)
    }
}
