//! Whether a control plane is healthy enough to lose a Machine.

use k8s_openapi::jiff::Timestamp;

use super::{Hold, Plane, Reason};
use crate::control_plane::api::Machine;

impl Plane {
    /// The number of ready Machines. In `v1beta1` the KCP's own count looks only at Nodes, and so includes
    /// a Machine whose API server is dead.
    pub fn ready(&self) -> u32 {
        match self.unready().count() {
            0 => self.kcp.ready,
            unready => self.kcp.ready.min((self.machines.len() - unready) as u32),
        }
    }

    pub fn unhealthy(&self) -> Option<Hold> {
        let (ready, replicas, trouble) = (self.ready(), self.kcp.replicas, self.kcp.trouble);
        let detail = if ready < replicas {
            format!(
                "only {ready} of {replicas} Machines are ready; wait for any that is starting, and remediate others"
            )
        } else if trouble.etcd {
            "etcd is not healthy; see the condition EtcdClusterHealthy".into()
        } else if trouble.components {
            "a component is not healthy; see the condition ControlPlaneComponentsHealthy".into()
        } else {
            return None;
        };
        Some(Reason::Unhealthy.because(detail))
    }

    /// Whether one Machine is all that is wrong, and a rollout of the Machines older than `timestamp` would
    /// begin by deleting that very one. With surge it begins by adding a Machine instead.
    pub(super) fn sheds_its_unready_machine(&self, timestamp: Timestamp) -> bool {
        let [sick] = self.unready().collect::<Vec<_>>()[..] else { return false };
        let (all, own) = (self.kcp.trouble, sick.health.trouble);
        let explains_all = (own.components || !all.components) && (own.etcd || !all.etcd);
        !self.kcp.surges
            && self.kcp.replicas.saturating_sub(self.ready()) <= 1
            && explains_all
            && self.first_to_go(timestamp) == Some(sick)
    }

    /// The Machine that Cluster API deletes first. `None` if that is settled by comparing eligible domains,
    /// where Cluster API breaks ties at random.
    fn first_to_go(&self, timestamp: Timestamp) -> Option<&Machine> {
        let outdated = |machine: &Machine| machine.created < timestamp;
        let preferences: [&dyn Fn(&Machine) -> bool; 4] =
            [&|m| m.marked && outdated(m), &|m| m.marked, &|m| m.health.failed && outdated(m), &outdated];
        let all = || self.machines.iter().map(|machine| &**machine);
        let preferred = preferences.into_iter().find(|preferred| all().any(preferred))?;
        let candidates: Vec<_> = all().filter(|machine| preferred(machine)).collect();
        if let [only] = candidates[..] {
            return Some(only);
        }
        // Cluster API reads only the spec here.
        let strays = candidates.into_iter().filter(|machine| !self.is_eligible(machine.domain.as_deref()));
        strays.min_by_key(|machine| (machine.created, &machine.name))
    }

    fn unready(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().map(|machine| &**machine).filter(|machine| machine.health.unready)
    }
}
