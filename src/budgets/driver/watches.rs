//! Runs a watch, and hands its events to the machines.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tracing::warn;

use super::Driver;
use crate::{
    budgets::{
        api::{BUDGETS, policy::POLICIES},
        index::{pdb::PDBS, pod::Pod, workload::WorkloadObject},
        machines::Input,
        policies::StoredPolicy,
        replica::io::{self, Object},
    },
    runtime::{
        discovery::{Kind, NAMESPACES, NODES, PODS},
        meta::{MetaOnly, version_number},
        watch::{Event, Identity, Source, Unreadable, Watch, protobuf::FromProtobuf},
    },
};

/// Never ends. It lists again whenever `relist` is notified.
pub async fn run(driver: Arc<Driver>, kind: Kind, relist: Arc<Notify>) {
    // Two proofs in a row can be missed before the view counts as stale.
    let source = Source::new(kind).renewed_every(driver.config.stale_after / 3);
    let source = if kind == NAMESPACES { source.metadata_only() } else { source };
    let watcher = Watcher { watch: Watch::new(&driver.context, source), driver, kind };
    loop {
        tokio::select! {
            () = relist.notified() => {}
            () = watcher.follow_kind() => {}
        }
    }
}

struct Watcher {
    driver: Arc<Driver>,
    watch: Watch,
    kind: Kind,
}

impl Watcher {
    async fn follow_kind(&self) {
        let namespace = |MetaOnly { metadata }| Object::Namespace {
            terminating: metadata.is_terminating(),
            labels: (&metadata.labels).into(),
        };
        let workload = |object: WorkloadObject| Object::Workload(object.reduce(self.kind));
        match self.kind {
            POLICIES => self.follow_policies().await,
            BUDGETS => self.follow(None, Object::Budget).await,
            PODS => self.follow(Some(Pod::from_protobuf), Object::Pod).await,
            PDBS => self.follow(None, Object::Pdb).await,
            NAMESPACES => self.follow(None, namespace).await,
            NODES => self.follow(None, Object::Node).await,
            _ => self.follow(None, workload).await,
        }
    }

    async fn follow<T: DeserializeOwned>(
        &self,
        protobuf: Option<FromProtobuf<T>>,
        reduce: impl Fn(T) -> Object,
    ) {
        let handle = |event| {
            let event = self.translate(event, |_, object| object.ok().map(&reduce));
            self.driver.step(Input::Watch(self.kind, event));
        };
        self.watch.run_with(protobuf, handle).await;
    }

    async fn follow_policies(&self) {
        let read = |identity: &Identity, object: Result<_, Unreadable>| {
            Some(Box::new(match object {
                Ok(policy) => StoredPolicy::new(policy),
                Err(cause) => {
                    StoredPolicy::malformed(identity.name.clone(), identity.uid.clone(), cause.to_string())
                }
            }))
        };
        self.watch.run(|event| self.driver.step(Input::WatchPolicies(self.translate(event, read)))).await;
    }

    /// An event as the machines take it. `read` gives what they keep of an object.
    fn translate<T, Kept>(
        &self,
        event: Event<T>,
        read: impl Fn(&Identity, Result<T, Unreadable>) -> Option<Kept>,
    ) -> io::Event<Kept> {
        let set = |identity: &Identity, object| {
            io::Event::Set(identity.key(), version_number(&identity.resource_version), object)
        };
        match event {
            Event::Listing(resource) => {
                if self.kind == BUDGETS {
                    *self.driver.budget_api.lock() = resource;
                }
                io::Event::Listing
            }
            Event::Applied(identity, object) => {
                if let Err(cause) = &object {
                    warn!(kind = self.kind.kind, object = %identity.key(), %cause, "cannot read an object");
                }
                set(&identity, read(&identity, object))
            }
            Event::Deleted(identity) => set(&identity, None),
            Event::Listed(version) => io::Event::Listed(version_number(&version)),
            Event::Absent => io::Event::Absent,
            Event::Proven(as_of) => io::Event::Proven(self.driver.steady(as_of)),
        }
    }
}
