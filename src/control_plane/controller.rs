//! Judges each control plane when it changes. What must outlast a term is in the KCPs' records.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    NAME, Settings,
    api::ControlPlane,
    fleet::Fleet,
    plan::{self, Plane, Verdict},
    record::Record,
    report::{Reported, Reporter},
    stores::Stores,
};
use crate::runtime::{
    Context,
    controller::{Controller, Lane, Next, Queue},
    meta::Key,
};

pub struct ControlPlanes {
    pub context: Context,
    pub queue: Queue<Key>,
    pub settings: Settings,
    pub reporter: Reporter,
    pub stores: Stores,
    pub fleet: Mutex<Fleet>,
    pub memories: Mutex<BTreeMap<Key, Memory>>,
}

#[derive(Default)]
pub struct Memory {
    pub needed_since: Option<Instant>,
    pub reported: Reported,
}

pub enum Plan {
    /// levee leaves this control plane alone, but closes the record of a rollout that was aborted.
    Leave(Option<(Arc<ControlPlane>, Record)>),
    /// With the time since which it has needed a rollout.
    Judged(Plane, Verdict, Instant),
}

impl ControlPlanes {
    pub fn new(context: Context, queue: Queue<Key>, settings: Settings, reporter: Reporter) -> Self {
        let (fleet, (stores, memories)) = (Mutex::new(Fleet::new(settings.max_active)), Default::default());
        Self { context, queue, settings, reporter, stores, fleet, memories }
    }

    pub fn remember<T>(&self, key: &Key, edit: impl FnOnce(&mut Memory) -> T) -> T {
        edit(self.memories.lock().entry(key.clone()).or_default())
    }
}

impl Controller for ControlPlanes {
    type Key = Key;
    type Plan = Plan;

    fn lane(&self, _: &Key) -> Lane {
        Lane { name: NAME, concurrency: self.settings.concurrency.get() }
    }

    async fn watch(&self) {
        self.follow().await;
    }

    async fn ready(&self) {
        self.stores.whole().await;
    }

    fn plan(&self, key: &Key) -> Plan {
        let now = Timestamp::now();
        let Some(plane) = self.stores.plane(key) else {
            let kcp = self.stores.kcps.readable(key);
            return Plan::Leave(kcp.and_then(|kcp| plan::aborted(&kcp, now).map(|closed| (kcp, closed))));
        };
        let since =
            self.memories.lock().get(key).and_then(|memory| memory.needed_since).unwrap_or_else(Instant::now);
        let verdict = plane.judge(&self.settings.policy, since.elapsed(), now);
        Plan::Judged(plane, verdict, since)
    }

    async fn apply(&self, key: &Key, plan: Plan) -> anyhow::Result<Next> {
        self.fleet.lock().leave(key);
        let next = match plan {
            Plan::Judged(plane, verdict, since) => self.carry_out(&plane, verdict, since).await,
            Plan::Leave(aborted) => self.leave(key, aborted).await,
        };
        // Whatever frees a slot causes a reconcile, so this is where the line moves.
        self.admitted(&mut self.fleet.lock()).into_iter().for_each(|key| self.queue.push(key));
        next
    }
}
