//! A ManagedCluster, reduced to what a rule can ask about. A heartbeat changes none of it.

use serde::Deserialize;

use super::api::{Amount, Condition, ManagedCluster};
use crate::runtime::quantity::{InvalidQuantity, Quantity};
use crate::runtime::selector::{Labels, PackedLabels};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(from = "ManagedCluster")]
pub struct Cluster {
    pub name: String,
    pub labels: PackedLabels,
    pub terminating: bool,
    /// Sorted, so that an agent which reorders them changes nothing.
    pub conditions: Box<[Condition]>,
    cpu: Result<Quantity, InvalidQuantity>,
    memory: Result<Quantity, InvalidQuantity>,
}

impl Cluster {
    /// What a rule's `clusters` calls it.
    pub fn listed_as(&self) -> &str {
        self.labels.label("name").unwrap_or(&self.name)
    }

    /// Zero if it is not reported.
    pub fn allocatable(&self, resource: Resource) -> Result<&Quantity, &InvalidQuantity> {
        match resource {
            Resource::Cpu => self.cpu.as_ref(),
            Resource::Memory => self.memory.as_ref(),
        }
    }
}

impl From<ManagedCluster> for Cluster {
    fn from(ManagedCluster { metadata, mut status }: ManagedCluster) -> Self {
        let quantity = |amount| match amount {
            None => Ok(Quantity::default()),
            Some(Amount::Text(text)) => text.parse(),
            Some(Amount::Number(number)) => number.to_string().parse(),
        };
        status.conditions.sort();
        Self {
            labels: PackedLabels::from(&metadata.labels),
            terminating: metadata.is_terminating(),
            name: metadata.name,
            conditions: status.conditions.into(),
            cpu: quantity(status.allocatable.cpu),
            memory: quantity(status.allocatable.memory),
        }
    }
}
