//! What is tallied of groups, settling pods and domains as events arrive, against a count from scratch.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::budgets::index::kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS};

const MIN_READY: u64 = 10;
/// The kind and the name of each direct owner. Pods can also have none.
const OWNERS: [(&str, &str); 3] = [("ReplicaSet", "old"), ("ReplicaSet", "new"), ("StatefulSet", "s")];

#[derive(Clone, Debug)]
enum Change {
    /// The pod `s-<name>`. Some values of `traits` make it unready, terminating, unselected or unlabelled.
    Pod {
        name: u8,
        owner: usize,
        shard: u8,
        gang: u8,
        traits: u8,
    },
    /// A new version of a pod that differs in nothing else.
    Touch(u8),
    PodGone(u8),
    Sizes {
        sizes: [u32; 4],
        has_labels_in_template: bool,
    },
    Clock(u64),
    Evict(u8),
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let change = prop_oneof![
        8 => (0..8u8, 0..4usize, 0..2u8, 0..2u8, 0..12u8)
            .prop_map(|(name, owner, shard, gang, traits)| Change::Pod { name, owner, shard, gang, traits }),
        1 => (0..8u8).prop_map(Change::Touch),
        1 => (0..8u8).prop_map(Change::PodGone),
        1 => ([0..4u32, 0..4u32, 0..4u32, 0..8u32], any::<bool>())
            .prop_map(|(sizes, has_labels_in_template)| Change::Sizes { sizes, has_labels_in_template }),
        2 => (0..30u64).prop_map(Change::Clock),
        3 => (0..8u8).prop_map(Change::Evict),
    ];
    prop::collection::vec(change, 1..30)
}

fn settings([has_gangs, has_shards, has_min_ready]: [bool; 3]) -> Value {
    let annotations = json!({
        "levee.dev/gang-key": has_gangs.then_some("gang"),
        "levee.dev/shard-key": has_shards.then_some("shard"),
        "levee.dev/min-ready": has_min_ready.then_some(format!("{MIN_READY}s")),
        "levee.dev/topology-key": "zone",
    });
    json!({"metadata": {"annotations": annotations}})
}

fn set_sizes(namespace: &mut Namespace, sizes: [u32; 4], has_labels_in_template: bool) {
    let labels = if has_labels_in_template { json!({"shard": "0", "gang": "0"}) } else { json!({}) };
    let template = json!({"spec": {"template": {"metadata": {"labels": labels}}}});
    set_workload(namespace, DEPLOYMENTS, "d", sizes[0], template.clone());
    for (name, size) in [("old", sizes[1]), ("new", sizes[2])] {
        let changes = merged(template.clone(), &owned_by("apps/v1", "Deployment", "d"));
        set_workload(namespace, REPLICA_SETS, name, size, changes);
    }
    set_workload(namespace, STATEFUL_SETS, "s", sizes[3], json!({}));
}

fn pod_with(name: u8, owner: usize, [shard, gang, traits]: [u8; 3], now: Timestamp) -> PodObject {
    let ready = json!({"type": "Ready", "status": if traits == 0 { "False" } else { "True" }, "lastTransitionTime": now});
    let labels = json!({
        "app": if traits == 1 { "db" } else { "web" },
        "shard": shard.to_string(),
        "gang": (traits != 2).then(|| gang.to_string()),
    });
    let mut changes = json!({
        "metadata": {
            "labels": labels,
            "deletionTimestamp": (traits == 3).then_some(now),
            "annotations": {"leaderworkerset.sigs.k8s.io/size": (traits == 4).then_some("2")},
        },
        "spec": {"nodeName": format!("node-{}", traits % 2)},
        "status": {"conditions": [ready]},
    });
    if let Some((kind, name)) = OWNERS.get(owner) {
        changes = merged(changes, &owned_by("apps/v1", kind, name));
    }
    pod(&format!("s-{name}"), 1, changes)
}

/// Everything that a count tells of its groups, its settling pods and its domains.
fn describe(count: &Count<'_>) -> String {
    let groups =
        count.groups.as_ref().map(|groups| (Vec::from_iter(groups.all()), Vec::from_iter(groups.shards())));
    let domains = count.topology.as_ref().map(|topology| Vec::from_iter(topology.disrupted()));
    let verdicts = count.index().pods.iter().map(|pod| {
        judge(count, &Disruption::new(Operation::Evict, pod.clone())).map(|refusal| refusal.to_string())
    });
    let settling = (Vec::from_iter(count.settling.names()), count.settles_in());
    format!("{:?}", (count.own, count.allowed(), groups, settling, domains, Vec::from_iter(verdicts)))
}

/// Holds the running sums and the settling pods to a look at every shard and pod.
fn check_by_scanning(count: &Count<'_>) {
    if let Some(groups) = &count.groups {
        assert_eq!(count.own.available, groups.shards().map(|(_, shard)| shard.available).sum::<u32>());
        if groups.has_shards() {
            assert_eq!(count.allowed(), groups.shards().map(|(_, shard)| shard.allowed()).sum::<u32>());
        }
        for (shard, gang, group) in groups.all().filter(|_| !groups.has_gangs()) {
            let pods = count.index().pods.iter();
            let pods = pods.filter(|pod| groups.place(pod) == Ok((shard.clone(), gang.clone())));
            assert_eq!(group.available as usize, pods.filter(|pod| count.is_counted(&pod.name)).count());
        }
    }
    let min_ready = count.budget.settings.min_ready.as_secs() as i64;
    let settling = count.index().pods.iter().filter(|pod| {
        let is_recent = min_ready > 0 && count.view.now.wall.as_second() < pod.state_since + 1 + min_ready;
        is_recent && count.is_serving(pod) && !count.is_reserved(&pod.name)
    });
    assert!(settling.map(|pod| &pod.name).eq(count.settling.names()));
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_running_breakdown_equals_one_from_scratch(changes in changes(), kinds: [bool; 3]) {
        let zone = |name: &str| (&BTreeMap::from([("zone".to_owned(), name.to_owned())])).into();
        let nodes = Nodes::from([("node-0".to_owned(), zone("a")), ("node-1".to_owned(), zone("b"))]);
        let (settings, mut seconds) = (settings(kinds), 0);
        let mut running = guarded(settings.clone());
        set_sizes(&mut running, [2, 2, 0, 8], false);
        for change in changes {
            if let Change::Clock(time) = change {
                seconds = time;
            }
            let view = View { nodes: Some(&nodes), ..view(seconds) };
            let cached = |namespace: &Namespace, name| namespace.index().pods.get(&format!("s-{name}")).cloned();
            match change {
                Change::Pod { name, owner, shard, gang, traits } => {
                    set(&mut running, &pod_with(name, owner, [shard, gang, traits], view.now.wall));
                }
                Change::Touch(name) => {
                    let Some(mut pod) = cached(&running, name) else { continue };
                    pod.version += 1;
                    running.set_pod(&format!("s-{name}"), Some(pod));
                }
                Change::PodGone(name) => _ = running.set_pod(&format!("s-{name}"), None),
                Change::Sizes { sizes, has_labels_in_template } => set_sizes(&mut running, sizes, has_labels_in_template),
                Change::Clock(_) => {}
                Change::Evict(name) => {
                    let Some(pod) = cached(&running, name) else { continue };
                    let eviction = Disruption::new(Operation::Evict, pod);
                    let status = with_count(&mut running, view, |mut count| {
                        count.reserve(&eviction.pod, eviction.reservation(0, [].into()));
                        check_by_scanning(&count);
                        count.status()
                    });
                    running.set_budget(budget(2, &settings, status), view.now);
                }
            }
            let described = with_count(&mut running, view, |count| {
                check_by_scanning(&count);
                describe(&count)
            });

            // Other settings, and then these again, make the budget find and tally its members afresh.
            let (mut scratch, stored) = (running.clone(), running.budget(BUDGET).unwrap().stored.clone());
            scratch.set_budget(budget(3, &json!({}), stored.clone()), view.now);
            scratch.set_budget(budget(4, &settings, stored), view.now);
            prop_assert_eq!(described, with_count(&mut scratch, view, |count| describe(&count)));
            prop_assert_eq!(&running.budget(BUDGET).unwrap().breakdown, &scratch.budget(BUDGET).unwrap().breakdown);
        }
    }
}
