//! Runs a watch, and hands its events to the replica.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tracing::warn;

use super::Driver;
use crate::{
    budgets::{
        api::BUDGETS,
        index::{pdb::PDBS, pod::Pod, workload::WorkloadObject},
        replica::io::{self, Input, Object},
    },
    runtime::{
        discovery::{Kind, NAMESPACES, NODES, PODS},
        meta::{MetaOnly, version_number},
        watch::{Event, Identity, Source, Watch, protobuf::FromProtobuf},
    },
};

impl Driver {
    /// Never ends. It lists again whenever `relist` is notified.
    pub(super) async fn watch(self: Arc<Self>, kind: Kind, relist: Arc<Notify>) {
        // Two proofs in a row can be missed before the view counts as stale.
        let source = Source::new(kind).renewed_every(self.config.stale_after / 3);
        let source = if kind == NAMESPACES { source.metadata_only() } else { source };
        let watch = Watch::new(&self.context, source);
        loop {
            tokio::select! {
                () = relist.notified() => {}
                () = self.follow_kind(&watch, kind) => {}
            }
        }
    }

    async fn follow_kind(self: &Arc<Self>, watch: &Watch, kind: Kind) {
        let namespace = |MetaOnly { metadata }| Object::Namespace {
            terminating: metadata.is_terminating(),
            labels: (&metadata.labels).into(),
        };
        let workload = |object: WorkloadObject| Object::Workload(object.reduce(kind));
        match kind {
            BUDGETS => self.follow(watch, kind, None, Object::Budget).await,
            PODS => self.follow(watch, kind, Some(Pod::from_protobuf), Object::Pod).await,
            PDBS => self.follow(watch, kind, None, Object::Pdb).await,
            NAMESPACES => self.follow(watch, kind, None, namespace).await,
            NODES => self.follow(watch, kind, None, Object::Node).await,
            _ => self.follow(watch, kind, None, workload).await,
        }
    }

    async fn follow<T: DeserializeOwned>(
        self: &Arc<Self>,
        watch: &Watch,
        kind: Kind,
        protobuf: Option<FromProtobuf<T>>,
        reduce: impl Fn(T) -> Object,
    ) {
        let set = |identity: Identity, object| {
            io::Event::Set(identity.key(), version_number(&identity.resource_version), object)
        };
        let handle = |event| {
            let event = match event {
                Event::Listing(resource) => {
                    if kind == BUDGETS {
                        *self.resource.lock() = resource;
                    }
                    io::Event::Listing
                }
                Event::Applied(identity, object) => {
                    let object = object.inspect_err(
                        |cause| warn!(object = %identity.key(), %cause, "cannot read an object"),
                    );
                    set(identity, object.ok().map(&reduce))
                }
                Event::Deleted(identity) => set(identity, None),
                Event::Listed(version) => io::Event::Listed(version_number(&version)),
                Event::Absent => io::Event::Absent,
                Event::Proven(as_of) => io::Event::Proven(as_of - self.started),
            };
            self.policies.notice(kind, &event);
            self.step(Input::Watch(kind, event));
        };
        watch.run_with(protobuf, handle).await;
    }
}
