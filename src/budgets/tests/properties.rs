use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::budgets::{
    api::{Owner, reservation::Reservation, settings::Target},
    count::{
        budget::Budget,
        members::{Members, Membership},
    },
    index::{
        Index,
        kinds::{DEPLOYMENTS, REPLICA_SETS},
        owners::Lookup,
        workload::{Failure, Workload},
    },
};

/// A change to a small world of ReplicaSets `rs<n>` under Deployments `d<n>`.
#[derive(Clone, Debug)]
enum Change {
    Pod {
        name: u8,
        owner: Option<u8>,
        ready: bool,
        matches: bool,
    },
    PodGone(u8),
    ReplicaSet {
        name: u8,
        owner: Option<u8>,
        size: u32,
    },
    Deployment {
        name: u8,
        size: u32,
    },
    ReplicaSetGone(u8),
    DeploymentGone(u8),
    /// A live read of the custom owner above `d0`. It shows a Database above that, fails, or is forgotten.
    ShardRead(Option<bool>),
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let owner = || proptest::option::weighted(0.8, 0..2u8);
    let change = prop_oneof![
        4 => (0..6u8, owner(), any::<bool>(), any::<bool>())
            .prop_map(|(name, owner, ready, matches)| Change::Pod { name, owner, ready, matches }),
        1 => (0..6u8).prop_map(Change::PodGone),
        2 => (0..2u8, owner(), 0..4u32).prop_map(|(name, owner, size)| Change::ReplicaSet { name, owner, size }),
        2 => (0..2u8, 0..4u32).prop_map(|(name, size)| Change::Deployment { name, size }),
        1 => (0..2u8).prop_map(Change::ReplicaSetGone),
        1 => (0..2u8).prop_map(Change::DeploymentGone),
        1 => any::<Option<bool>>().prop_map(Change::ShardRead),
    ];
    proptest::collection::vec(change, 1..25)
}

fn apply(namespace: &mut Namespace, change: &Change) {
    let owned = |kind, prefix, owner: Option<u8>| {
        owner.map_or(json!({}), |n| owned_by("apps/v1", kind, &format!("{prefix}{n}")))
    };
    match *change {
        Change::ReplicaSet { name, owner, size } => {
            set_workload(
                namespace,
                REPLICA_SETS,
                &format!("rs{name}"),
                size,
                owned("Deployment", "d", owner),
            );
        }
        Change::Deployment { name, size } => {
            let owner = if name == 0 { owned_by("example.com/v1", "Shard", "shard") } else { json!({}) };
            set_workload(namespace, DEPLOYMENTS, &format!("d{name}"), size, owner)
        }
        Change::DeploymentGone(name) => {
            namespace.set_workload(&OwnerName::of(DEPLOYMENTS, &format!("d{name}")), None);
        }
        Change::ShardRead(succeeds) => {
            let owner = Some(Owner::new("example.com/v1", "Database", "db", "db"));
            let found = Lookup::Found(Box::new(Workload { owner, ..Workload::default() }));
            let lookup =
                succeeds.map(|succeeds| if succeeds { found } else { Lookup::Failed(Failure::NotServed) });
            namespace.set_lookup(&Owner::new("example.com/v1", "Shard", "shard", "shard"), lookup);
        }
        Change::ReplicaSetGone(name) => {
            _ = namespace.set_workload(&OwnerName::of(REPLICA_SETS, &format!("rs{name}")), None)
        }
        Change::PodGone(name) => _ = namespace.set_pod(&name.to_string(), None),
        Change::Pod { name, owner, ready, matches } => {
            let labels = json!({"app": if matches { "web" } else { "db" }});
            let changes = json!({"metadata": {"labels": labels}, "status": {"phase": if ready { "Running" } else { "Pending" }}});
            set(namespace, &pod(&name.to_string(), 1, merged(changes, &owned("ReplicaSet", "rs", owner))));
        }
    }
}

/// The members that are in and those that are unknown, by a look at every object.
fn scan(target: &Target, index: &Index) -> (Members, Members) {
    let with = |membership| {
        let mut members = Members::default();
        for pod in index.pods.iter().filter(|pod| target.covers(pod, &index.owners) == membership) {
            members.add(pod);
        }
        for (name, workload) in index.owners.watched() {
            if target.covers_workload(name, workload, &index.owners) == membership {
                members.workloads.insert(Box::new(name.clone()));
            }
        }
        members
    };
    (with(Membership::In), with(Membership::Unknown))
}

const TARGETS: usize = 8;

fn spec_of(target: usize) -> Value {
    let by_name = |group, kind, name| json!({"selector": null, "targetRef": {"apiVersion": format!("{group}/v1"), "kind": kind, "name": name}});
    let by_term = |operator, values: &[&str]| {
        let term = json!({"key": "app", "operator": operator, "values": values});
        json!({"selector": {"matchLabels": null, "matchExpressions": [term]}})
    };
    let specs: [Value; TARGETS] = [
        json!({}),
        by_term("In", &["web", "db"]),
        by_term("NotIn", &["web"]),
        by_term("Exists", &[]),
        by_name("apps", "Deployment", "d0"),
        by_name("apps", "Deployment", "d1"),
        by_name("apps", "ReplicaSet", "rs0"),
        by_name("example.com", "Database", "db"),
    ];
    specs[target].clone()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_running_tally_equals_a_count_from_scratch(changes in changes(), by_target: bool) {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "d0"});
        let spec = if by_target { json!({"spec": {"selector": null, "targetRef": target}}) } else { json!({}) };
        let (mut running, mut scratch) = (guarded(spec.clone()), guarded(spec));
        for change in &changes {
            apply(&mut running, change);
            running.refresh(BUDGET, &view(0));
            apply(&mut scratch, change);
        }
        scratch.refresh(BUDGET, &view(0));
        // Nothing that has changed may have gone unnoticed.
        let mut recounted = running.clone();
        recounted.touch_all(|_| true);
        recounted.refresh(BUDGET, &view(0));
        let [running, scratch, recounted] = [&running, &scratch, &recounted].map(|n| n.budget(BUDGET).unwrap());
        prop_assert_eq!((&running.members, &running.unknown), (&scratch.members, &scratch.unknown));
        prop_assert_eq!((&running.sizing.parts, &running.sizing.gap), (&recounted.sizing.parts, &recounted.sizing.gap));
    }

    #[test]
    fn the_directory_misses_no_budget_that_a_scan_would_find(
        steps in prop::collection::vec((changes(), 0..4u8, prop::option::of(0..TARGETS)), 1..5),
    ) {
        let mut namespace = Namespace::new("shop");
        for (version, (changes, name, target)) in (1..).zip(steps) {
            match target.map(|target| json!({"metadata": {"name": name.to_string()}, "spec": spec_of(target)})) {
                Some(object) => namespace.set_budget(budget(version, &object, None), at(0)),
                None => namespace.remove_budget(&name.to_string()),
            };
            for change in &changes {
                apply(&mut namespace, change);
                namespace.refresh_all(&view(0));
                let mut recounted = namespace.clone();
                recounted.touch_all(|_| true);
                recounted.refresh_all(&view(0));
                for (budget, recounted) in namespace.budgets().zip(recounted.budgets()) {
                    let (members, unknown) = scan(budget.settings.target.as_ref().unwrap(), namespace.index());
                    prop_assert_eq!((&budget.members, &budget.unknown), (&members, &unknown));
                    prop_assert_eq!(budget.sizing.size(), recounted.sizing.size());
                }
                for pod in namespace.index().pods.iter() {
                    let scanned = namespace.budgets().filter(|it| it.covers(pod, namespace.index()) != Membership::Out);
                    prop_assert!(scanned.map(Budget::name).eq(namespace.budgets_over([pod]).into_iter().map(Budget::name)));
                }
            }
        }
    }

    #[test]
    fn a_batch_takes_all_the_room_and_no_more(pods in 1..12u32, limit in 0..14u32, asks in prop::collection::vec(0..12u32, 0..30)) {
        let mut namespace = guarded(json!({"spec": {"maxUnavailable": limit}}));
        let object = |index: u32| pod(&(index % pods).to_string(), 1, json!({}));
        for index in 0..pods {
            set(&mut namespace, &object(index));
        }
        let status = with_count(&mut namespace, view(0), |mut count| {
            for evict in asks.iter().map(|ask| eviction(&object(*ask))) {
                if judge(&count, &evict).is_none() {
                    count.reserve(&evict.pod, evict.reservation(0, [].into()));
                }
            }
            count.status().unwrap()
        });
        let distinct = asks.iter().map(|ask| ask % pods).collect::<std::collections::BTreeSet<_>>().len();
        prop_assert_eq!(status.disrupted_pods.len(), distinct.min(limit as usize));
        prop_assert_eq!(status.current_available as usize, pods as usize - status.disrupted_pods.len());
    }

    #[test]
    fn any_key_reads_back_the_same_after_one_rewrite(key in "([a-z0-9/:,;=é]|/|id=|budgets=|midway){0,24}", removal: bool) {
        let rewritten = Reservation::parse(&key, removal).to_string();
        prop_assert_eq!(Reservation::parse(&rewritten, removal).to_string(), rewritten);
    }
}
