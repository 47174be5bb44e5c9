//! What the scheduler needs to know beyond nodes and the pods that move: how full each node is, and from
//! where each volume can be reached.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{NodeSelector, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::resources::Amounts;
use crate::{
    budgets::commands::{Warnings, decode},
    runtime::{
        discovery::{CLAIMS, Kind, PODS},
        meta::Key,
    },
};

const VOLUMES: Kind = Kind { kind: "PersistentVolume", plural: "persistentvolumes", ..PODS };

#[derive(Debug, Default)]
pub struct Inventory {
    /// What the pods of each node request. `None` if the user may not see them all.
    pub loads: Option<BTreeMap<String, Amounts>>,
    /// For each bound claim, the nodes that can reach its volume, unless all can.
    pub volume_nodes: BTreeMap<Key, NodeSelector>,
    /// The user may not list claims or volumes.
    pub lacks_volumes: bool,
}

impl Inventory {
    /// Reads the loads of the nodes.
    pub async fn read(client: &Client, warnings: &mut Warnings) -> Result<Self> {
        let mut loads = BTreeMap::<String, Amounts>::new();
        let add_pod = |Pod { spec, status, .. }| {
            let phase = status.unwrap_or_default().phase.unwrap_or_default();
            if let Some(spec) = spec
                && let Some(node) = &spec.node_name
                && !matches!(phase.as_str(), "Succeeded" | "Failed")
            {
                loads.entry(node.clone()).or_default().add(&Amounts::requested_by(&spec));
            }
        };
        let sees_all = list(client, PODS, "", warnings, add_pod).await?;
        Ok(Self { loads: sees_all.then_some(loads), ..Self::default() })
    }

    /// Reads the claims of a namespace, and their volumes. An empty `namespace` means all.
    pub async fn read_volumes(
        &mut self,
        client: &Client,
        namespace: &str,
        warnings: &mut Warnings,
    ) -> Result<()> {
        let mut bindings = Vec::new();
        let add_claim = |PersistentVolumeClaim { metadata, spec, .. }| {
            if let Some(volume) = spec.and_then(|spec| spec.volume_name) {
                let claim =
                    Key::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
                bindings.push((claim, volume));
            }
        };
        let mut selectors = BTreeMap::new();
        let add_volume = |PersistentVolume { metadata, spec, .. }| {
            if let Some(selector) = spec.and_then(|spec| spec.node_affinity?.required) {
                selectors.insert(metadata.name.unwrap_or_default(), selector);
            }
        };
        let sees_all = list(client, CLAIMS, namespace, warnings, add_claim).await?
            && list(client, VOLUMES, "", warnings, add_volume).await?;
        self.lacks_volumes = !sees_all;
        for (claim, volume) in bindings {
            if let Some(selector) = selectors.get(&volume) {
                self.volume_nodes.insert(claim, selector.clone());
            }
        }
        Ok(())
    }
}

/// Returns false if the user may not list the kind.
async fn list<T: DeserializeOwned>(
    client: &Client,
    kind: Kind,
    namespace: &str,
    warnings: &mut Warnings,
    mut visit: impl FnMut(T),
) -> Result<bool> {
    let visit_raw = |object: Box<RawValue>| {
        if let Some(object) = decode::leniently(kind, &object, warnings) {
            visit(object);
        }
    };
    match kind.preferred().api(client, namespace).each("", visit_raw).await {
        Ok(()) => Ok(true),
        Err(error) if error.is_forbidden() => Ok(false),
        Err(error) => Err(error.advice(&kind.listing(namespace))),
    }
}
