//! The cached Clusters, KCPs and Machines, joined into [`Plane`]s.
//!
//! An object that cannot be read is left out. For a Cluster or a KCP that skips the one control
//! plane; a Machine is then missing from the count, which holds its rollout.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::{
    api::{CLUSTER_LABEL, CONTROL_PLANE_LABEL, Cluster, ControlPlane, Machine},
    plan::Plane,
};
use crate::runtime::{
    meta::Key,
    store::{Change, State, Store, until_all},
};

#[derive(Default)]
pub struct Stores {
    pub clusters: Store<Cluster>,
    pub kcps: Store<ControlPlane>,
    pub machines: Store<Machine>,
    pub clusters_by_kcp: Index,
    pub machines_by_cluster: Index,
}

impl Stores {
    /// Waits until no list is under way. An API that is not installed has no objects, which is known.
    pub async fn whole(&self) {
        let all = [self.clusters.states(), self.kcps.states(), self.machines.states()];
        until_all(all, |state| state != State::Listing).await;
    }

    /// `None` if levee must leave this KCP alone.
    pub fn plane(&self, key: &Key) -> Option<Plane> {
        let kcp = self.kcps.readable(key).filter(|kcp| !kcp.off_limits)?;
        // Should a second Cluster name the same KCP, Cluster API stays with the first.
        let cluster = self.clusters_by_kcp.find(key, &self.clusters).into_iter().min_by_key(|c| c.created);
        let cluster = cluster.filter(|cluster| !cluster.off_limits)?;
        let machines =
            self.machines_by_cluster.find(&Key::new(&key.namespace, &cluster.name), &self.machines);
        Some(Plane { cluster, kcp, machines })
    }

    /// The latest time at which the cached KCPs are known to have been whole.
    pub fn kcps_as_of(&self) -> Option<Instant> {
        Instant::now().checked_sub(self.kcps.age()?)
    }

    /// The KCPs whose open records take a slot.
    pub fn rolling(&self) -> BTreeSet<Key> {
        let open = self.kcps.keys(|kcp| kcp.open_record().is_some());
        open.into_iter().filter(|key| self.plane(key).is_some()).collect()
    }

    /// Whether the API server agrees about the Cluster and the Machines. A watch can lag or be cut
    /// unnoticed, and a write's precondition covers the KCP alone.
    pub async fn is_current(&self, client: &kube::Client, plane: &Plane) -> anyhow::Result<bool> {
        let (State::Synced(clusters), State::Synced(machines)) =
            (self.clusters.state(), self.machines.state())
        else {
            return Ok(false);
        };
        let (namespace, name) = (&plane.kcp.key.namespace, &plane.cluster.name);
        let labels = format!("{CONTROL_PLANE_LABEL},{CLUSTER_LABEL}={name}");
        let (clusters, machines) = (clusters.api(client, namespace), machines.api(client, namespace));
        let (cluster, machines) =
            tokio::try_join!(clusters.get(name), machines.list::<Arc<Machine>>(&labels))?;
        // Both sides are in name order.
        Ok(cluster.map(Arc::new).as_ref() == Some(&plane.cluster) && machines == plane.machines)
    }
}

/// Finds the objects that name another in their namespace. Whole fleets share a namespace, so a scan
/// for each would be quadratic.
#[derive(Default)]
pub struct Index(Mutex<BTreeSet<(Key, String)>>);

impl Index {
    /// Returns what the object named before and names now.
    pub fn update<T>(&self, change: &Change<T>, named: impl Fn(&T) -> &Option<String>) -> BTreeSet<Key> {
        let target = |object: Option<&T>| Some(Key::new(&change.key.namespace, named(object?).as_ref()?));
        let [old, new] = change.versions().map(target);
        let mut pairs = self.0.lock();
        if let Some(old) = &old {
            pairs.remove(&(old.clone(), change.key.name.clone()));
        }
        pairs.extend(new.iter().map(|new| (new.clone(), change.key.name.clone())));
        old.into_iter().chain(new).collect()
    }

    /// The objects that name `target`, in name order.
    fn find<T>(&self, target: &Key, store: &Store<T>) -> Vec<Arc<T>> {
        let pairs = self.0.lock();
        let names = pairs.range((target.clone(), String::new())..).take_while(|(key, _)| key == target);
        names.filter_map(|(_, name)| store.readable(&Key::new(&target.namespace, name))).collect()
    }
}
