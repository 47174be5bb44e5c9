//! Which control plane a change concerns. The queue merges changes, so what must not be missed between
//! two reconciles is handled here.

use super::{
    api::{CLUSTERS, CONTROL_PLANE_LABEL, CONTROL_PLANES, Cluster, ControlPlane, MACHINES, Machine},
    controller::ControlPlanes,
};
use crate::runtime::{meta::Key, store::Change, watch::Source};

impl ControlPlanes {
    pub(super) async fn follow(&self) {
        let (Self { context, stores, .. }, machines) =
            (self, Source::new(MACHINES).labelled(CONTROL_PLANE_LABEL));
        tokio::join!(
            stores.clusters.follow(context, Source::new(CLUSTERS), |change| self.on_cluster(&change)),
            stores.kcps.follow(context, Source::new(CONTROL_PLANES), |change| self.on_kcp(&change)),
            stores.machines.follow(context, machines, |change| self.on_machine(&change)),
        );
    }

    fn on_cluster(&self, change: &Change<Cluster>) {
        let [old, new] = change.versions().map(|cluster| cluster.map(Cluster::eligible));
        for kcp in self.stores.clusters_by_kcp.update(change, |cluster| &cluster.control_plane) {
            if old != new {
                self.remember(&kcp, |memory| memory.needed_since = None);
            }
            self.queue.push(kcp);
        }
    }

    fn on_kcp(&self, change: &Change<ControlPlane>) {
        match change.versions() {
            [Some(old), Some(new)] if old.uid == new.uid => {
                self.reporter.transition(old, new);
                // A second attempt goes to the back of the line.
                if old.open_record().is_some() && new.open_record().is_none() {
                    self.remember(&change.key, |memory| memory.needed_since = None);
                }
            }
            _ => _ = self.memories.lock().remove(&change.key),
        }
        self.queue.push(change.key.clone());
    }

    fn on_machine(&self, change: &Change<Machine>) {
        for cluster in self.stores.machines_by_cluster.update(change, |machine| &machine.cluster) {
            if let Some(kcp) =
                self.stores.clusters.readable(&cluster).and_then(|found| found.control_plane.clone())
            {
                self.queue.push(Key::new(cluster.namespace, kcp));
            }
        }
    }
}
