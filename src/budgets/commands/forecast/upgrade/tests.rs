//! Upgrades of clusters that exist only as snapshots.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1 as core;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, from_value, json};

use super::{
    super::{
        inventory::{Inventory, Residents},
        nodes::NodeInfos,
    },
    *,
};
use crate::{
    budgets::{
        api::OwnerName,
        commands::snapshot::{Cluster, Reach, Snapshot},
        count::{Count, view::Now},
        index::{
            kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
            workload::WorkloadObject,
        },
    },
    runtime::{discovery::Kind, meta::Key},
};

const MINUTE: Duration = Duration::from_secs(60);
/// Every pod has taken this many seconds to start.
const START_UP: u64 = 20;

struct Fleet {
    snapshot: Snapshot,
    cluster: Cluster,
    nodes: NodeInfos,
    inventory: Inventory,
}

fn node_name(number: usize) -> String {
    format!("n{number:02}")
}

impl Fleet {
    fn new(nodes: usize) -> Self {
        let node = |name: String| {
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "allocatable": {"pods": "110", "cpu": "8"}});
            (
                name.clone(),
                from_value::<core::Node>(json!({"metadata": {"name": name}, "status": status}))
                    .unwrap()
                    .into(),
            )
        };
        let cluster = Cluster {
            now: Now { wall: "2027-01-04T12:00:00Z".parse().unwrap(), ..Now::default() },
            nodes: Ok(Default::default()),
            drains: Default::default(),
            line: None,
            reach: Reach::AllBut([].into()),
            levee: None,
        };
        let inventory = Inventory { residents: Residents::InSnapshots, ..Inventory::default() };
        Self {
            snapshot: Snapshot::new("shop"),
            cluster,
            nodes: (0..nodes).map(node_name).map(node).collect(),
            inventory,
        }
    }

    /// Returns a reference to it.
    fn owner(&mut self, kind: Kind, app: &str, replicas: usize, owners: Value) -> Value {
        let (labels, uid) = (json!({"app": app}), format!("{}-{app}", kind.kind));
        let strategy =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "strategy": strategy, "template": {"metadata": {"labels": labels}}});
        let metadata = json!({"name": app, "uid": uid, "ownerReferences": owners, "annotations": {"deployment.kubernetes.io/revision": "1"}});
        let object: WorkloadObject = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        self.snapshot.namespace.set_workload(&OwnerName::of(kind, app), Some(object.reduce(kind)));
        json!([{"apiVersion": "apps/v1", "kind": kind.kind, "name": app, "uid": uid, "controller": true}])
    }

    fn pods(&mut self, app: &str, homes: &[usize], owners: &Value) {
        for (ordinal, home) in homes.iter().enumerate() {
            let name = format!("{app}-{ordinal}");
            let since = |kind, second| json!({"type": kind, "status": "True", "lastTransitionTime": format!("2027-01-01T00:00:{second:02}Z")});
            let pod = json!({
                "metadata": {"name": name, "namespace": "shop", "uid": name, "labels": {"app": app, "pod-template-hash": "h"}, "ownerReferences": owners},
                "spec": {"nodeName": node_name(*home), "containers": [], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]},
                "status": {"phase": "Running", "conditions": [since("PodScheduled", 0), since("Ready", START_UP)]},
            });
            let whole: core::Pod = from_value(pod.clone()).unwrap();
            Arc::make_mut(&mut self.snapshot.details).insert(name.as_str().into(), Arc::new(whole.into()));
            self.snapshot.namespace.set_pod(&name, Some(from_value(pod).unwrap()));
        }
    }

    fn deployment(&mut self, app: &str, homes: &[usize]) -> &mut Self {
        let deployment = self.owner(DEPLOYMENTS, app, homes.len(), json!([]));
        let set = self.owner(REPLICA_SETS, app, homes.len(), deployment);
        self.pods(app, homes, &set);
        self
    }

    /// A StatefulSet on local volumes.
    fn store(&mut self, app: &str, homes: &[usize]) -> &mut Self {
        let set = self.owner(STATEFUL_SETS, app, homes.len(), json!([]));
        self.pods(app, homes, &set);
        for (ordinal, home) in homes.iter().enumerate() {
            let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name(*home)]}]});
            let claim = Key::new("shop", format!("{app}-{ordinal}"));
            self.inventory
                .volume_nodes
                .insert(claim, from_value(json!({"nodeSelectorTerms": [term]})).unwrap());
        }
        self
    }

    fn budget(&mut self, app: &str, max_unavailable: u32, annotations: Value) {
        let spec = json!({"selector": {"matchLabels": {"app": app}}, "maxUnavailable": max_unavailable});
        let metadata = json!({"name": app, "uid": app, "resourceVersion": "1", "annotations": annotations});
        let (namespace, view) = (&mut self.snapshot.namespace, self.cluster.view());
        namespace.set_budget(from_value(json!({"metadata": metadata, "spec": spec})).unwrap(), view.now);
        namespace.refresh_all(&view);
        let status = Count::new(namespace, namespace.budget(app).unwrap(), view).status();
        namespace.budget_mut(app).unwrap().stored = status;
    }

    fn pdb(&mut self, app: &str, replicas: usize) {
        let spec = json!({"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1});
        let status = json!({"disruptionsAllowed": 1, "currentHealthy": replicas, "desiredHealthy": replicas - 1, "expectedPods": replicas});
        self.snapshot
            .namespace
            .pdbs_mut()
            .insert(from_value(json!({"metadata": {"name": app}, "spec": spec, "status": status})).unwrap());
        self.snapshot.match_pdbs();
    }

    fn upgrade(self, parallel: usize) -> Upgrade {
        let (snapshots, order) =
            (BTreeMap::from([("shop".to_owned(), self.snapshot)]), self.nodes.keys().cloned().collect());
        let forecaster = Forecaster {
            snapshots: &snapshots,
            cluster: &self.cluster,
            nodes: Some(&self.nodes),
            inventory: Some(self.inventory),
            knows_quotas: true,
            ignored: &[],
        };
        forecast(&forecaster, order, Plan { parallel, node_time: MINUTE }, &|_| {})
    }
}

#[track_caller]
fn assert_takes(upgrade: &Upgrade, range: std::ops::RangeInclusive<u64>) {
    assert!(upgrade.finishes && range.contains(&upgrade.seconds.unwrap()), "{upgrade:#?}");
}

#[test]
fn empty_nodes_go_in_waves() {
    let upgrade = Fleet::new(7).upgrade(3);
    assert_takes(&upgrade, 180..=180);
    assert_eq!(
        (upgrade.lower_bound_seconds, &*upgrade.limited_by, upgrade.useful_parallel),
        (180, BY_PARALLEL, Some(7))
    );
}

#[test]
fn a_store_on_local_volumes_takes_its_nodes_one_by_one() {
    let mut fleet = Fleet::new(8);
    fleet.store("db", &[0, 1, 2, 3]).budget("db", 1, json!({}));
    let upgrade = fleet.upgrade(4);
    let turns = 4 * (60 + START_UP);
    assert_takes(&upgrade, turns..=turns + 4 * 6);
    assert_eq!((upgrade.lower_bound_seconds, &*upgrade.limited_by), (turns, "shop/pub/db"));
    assert_eq!((upgrade.longest_drain.unwrap().node, &*upgrade.waits[0].by), (node_name(3), "shop/pub/db"));
    assert!(upgrade.outages.is_empty() && upgrade.useful_parallel <= Some(4));
}

#[test]
fn a_good_order_keeps_the_nodes_of_one_store_apart() {
    let mut fleet = Fleet::new(9);
    for (app, homes) in [("a", [0, 1, 2]), ("b", [3, 4, 5]), ("c", [6, 7, 8])] {
        fleet.store(app, &homes).budget(app, 1, json!({}));
    }
    let upgrade = fleet.upgrade(3);
    assert_eq!(upgrade.order[..3], [0, 3, 6].map(node_name));
    assert!(upgrade.order_seconds.unwrap() * 3 < upgrade.seconds.unwrap() * 2, "{upgrade:#?}");
}

#[test]
fn pdbs_can_deadlock_where_budgets_do_not() {
    let upgrade = |by_levee| {
        let mut fleet = Fleet::new(2);
        for app in ["a", "b", "c", "d"] {
            fleet.store(app, &[0, 1]);
            if by_levee { fleet.budget(app, 1, json!({})) } else { fleet.pdb(app, 2) }
        }
        fleet.upgrade(2)
    };
    assert_takes(&upgrade(true), 160..=175);
    let native = upgrade(false);
    assert_eq!((native.finishes, native.useful_parallel), (false, Some(1)));
    assert!(
        native
            .timeline
            .iter()
            .all(|node| node.drain.until.is_none() && node.waits[0].by.as_ref().unwrap().contains("pdb/"))
    );
}

#[test]
fn a_single_replica_is_down_unless_it_surges() {
    let upgrade = |annotations| {
        let mut fleet = Fleet::new(2);
        fleet.deployment("web", &[0]).budget("web", 1, annotations);
        fleet.upgrade(1)
    };
    let plain = upgrade(json!({}));
    let [Outage { workload, seconds, spans, .. }] = &plain.outages[..] else { panic!("{plain:#?}") };
    assert_eq!((workload.as_str(), *seconds, spans.len()), ("deployment/web", Some(2 * START_UP), 2));
    let surging = upgrade(json!({"levee.dev/surge": "true"}));
    assert!(surging.outages.is_empty());
    assert_takes(&surging, 2 * (60 + START_UP)..=2 * (60 + START_UP + 8));
}

#[test]
fn settings_that_hold_a_drain_by_the_clock_are_played() {
    for (max_unavailable, annotations, wait) in [
        (1, json!({"levee.dev/window": "14:00-15:00 UTC"}), 7200),
        (1, json!({"levee.dev/min-ready": "10m"}), 600),
        (0, json!({"levee.dev/deadline": "5m"}), 600),
    ] {
        let mut fleet = Fleet::new(2);
        fleet.store("db", &[0, 1]).budget("db", max_unavailable, annotations);
        assert_takes(&fleet.upgrade(1), wait + 120..=wait + 180);
    }
    let mut fleet = Fleet::new(2);
    fleet.store("db", &[0, 1]).budget("db", 0, json!({}));
    let shut = fleet.upgrade(1);
    assert_eq!((shut.seconds, shut.useful_parallel, shut.timeline.len()), (None, None, 1));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn under_budgets_every_upgrade_ends_without_an_outage_and_no_sooner_than_its_bound(
        apps in prop::collection::vec((any::<bool>(), prop::sample::subsequence(Vec::from_iter(0..8), 2..5)), 1..6),
        parallel in 1..8_usize,
    ) {
        let mut fleet = Fleet::new(8);
        for (number, (is_store, homes)) in apps.iter().enumerate() {
            let app = format!("app{number}");
            if *is_store { fleet.store(&app, homes) } else { fleet.deployment(&app, homes) }.budget(&app, 1, json!({}));
        }
        let upgrade = fleet.upgrade(parallel);
        prop_assert!(upgrade.finishes && upgrade.outages.is_empty(), "{upgrade:#?}");
        prop_assert!(upgrade.shortest_seconds.min(upgrade.order_seconds) >= Some(upgrade.lower_bound_seconds));
        for NodeTimes { drain: Span { from, .. }, .. } in &upgrade.timeline {
            let is_under_way = |other: &&NodeTimes| (other.drain.from..other.drain.until.unwrap() + 60).contains(from);
            prop_assert!(upgrade.timeline.iter().filter(is_under_way).count() <= parallel);
        }
    }
}
