//! What the scheduler needs to know beyond nodes and the pods that move: what runs on each node, and from
//! where each volume can be reached.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{NodeSelector, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::Client;

use super::{needs::Needs, scheduler::Tenant};
use crate::{
    budgets::commands::{Warnings, decode::list},
    runtime::{
        discovery::{CLAIMS, Kind, PODS},
        meta::Key,
        selector::PackedLabels,
    },
};

const VOLUMES: Kind = Kind { kind: "PersistentVolume", plural: "persistentvolumes", ..PODS };

#[derive(Debug, Default)]
pub struct Inventory {
    pub residents: Residents,
    /// The labels of each namespace, by which a pod's anti-affinity can choose them.
    pub namespaces: BTreeMap<String, BTreeMap<String, String>>,
    /// For each bound claim, the nodes that can reach its volume, unless all can.
    pub volume_nodes: BTreeMap<Key, NodeSelector>,
    /// The user may not list claims or volumes.
    pub lacks_volumes: bool,
}

/// Where the active pods of all namespaces are found.
#[derive(Debug, Default)]
pub enum Residents {
    /// The user may not list them, so only those in the snapshots are known.
    #[default]
    Hidden,
    /// The snapshots have them all, with their details.
    InSnapshots,
    Listed(Vec<Resident>),
}

impl Residents {
    pub async fn read(client: &Client, warnings: &mut Warnings) -> Result<Self> {
        let mut residents = Vec::new();
        let sees_all = list(client, PODS, "", warnings, |pod| residents.extend(Resident::of(pod))).await?;
        Ok(if sees_all { Self::Listed(residents) } else { Self::Hidden })
    }

    pub fn are_known(&self) -> bool {
        !matches!(self, Self::Hidden)
    }
}

#[derive(Debug)]
pub struct Resident {
    pub namespace: String,
    pub node: String,
    pub labels: PackedLabels,
    /// The UID of its controller.
    pub owner: Option<String>,
    pub needs: Needs,
}

impl Resident {
    pub fn tenant(&self) -> Tenant<'_> {
        Tenant {
            namespace: &self.namespace,
            labels: &self.labels,
            owner: self.owner.as_deref(),
            needs: &self.needs,
        }
    }

    pub fn of(Pod { metadata, spec, status }: Pod) -> Option<Self> {
        let (spec, phase) = (spec?, status.unwrap_or_default().phase.unwrap_or_default());
        if metadata.deletion_timestamp.is_some() || matches!(phase.as_str(), "Succeeded" | "Failed") {
            return None;
        }
        let mut owners = metadata.owner_references.into_iter().flatten();
        Some(Self {
            namespace: metadata.namespace.unwrap_or_default(),
            node: spec.node_name.clone()?,
            labels: (&metadata.labels.unwrap_or_default()).into(),
            owner: owners.find(|owner| owner.controller == Some(true)).map(|owner| owner.uid),
            needs: spec.into(),
        })
    }
}

impl Inventory {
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
