//! Later releases must read what this one and earlier ones stored.

use super::*;
use crate::budgets::{
    api::{Owner, reservation::Reservation, surge::SurgeState},
    index::{
        kinds::WATCHED,
        owners::Lookup,
        workload::{Failure, Workload},
    },
};

#[test]
fn the_keys_of_reservations_keep_their_format() {
    let starting = json!({"metadata": {"generation": 4}, "status": {"containerStatuses": [{"name": "app"}]}});
    let (old, new) = (pod("a", 1, starting), pod("a", 1, image("app:2")));
    let update = Disruption::of_update(&old, &new).unwrap().reservation(0xbeef, [0xa1, 0xb2].into());
    let key = "a/a/1/app:3bf0d8da:7821ff2a:4fd0bfc1/id=beef;generation=5;midway;budgets=a1,b2";
    assert_eq!((update.to_string().as_str(), Reservation::parse(key, false)), (key, update.clone()));
    assert_eq!(Reservation::parse(&format!("{key};later=1/more"), false), update);

    let status = admit(&mut three(), 0, &eviction(&pod("a", 1, json!({}))));
    assert_eq!(json!(status.disrupted_pods), json!({"a/a/1//id=2": "2027-01-15T08:00:00Z"}));
}

/// The release's own binary wrote this status for five pods without an owner: `web-4` was gone,
/// `web-0` was reserved for a delete and `web-1` for a new image.
#[test]
fn a_status_of_format_1_opens_whole() {
    #[derive(serde::Deserialize)]
    struct Fixture {
        budget: PodUnavailableBudget,
        pods: Vec<Value>,
    }
    let Fixture { budget, mut pods } =
        serde_json::from_str(include_str!("../../../tests/fixtures/b2db4bb/budget.json")).unwrap();
    let (stored, mut namespace) = (budget.status.clone().unwrap(), Namespace::new("shop"));
    let nodes = Nodes::from([(
        "node-0".to_owned(),
        (&BTreeMap::from([("topology.kubernetes.io/zone".to_owned(), "zone-a".to_owned())])).into(),
    )]);
    let view = View::complete(at(0), Some(&nodes));
    let status = |namespace: &mut Namespace, pods: &[Value]| {
        pods.iter().for_each(|pod| set(namespace, &serde_json::from_value(pod.clone()).unwrap()));
        with_count(namespace, view, |count| count.status().unwrap())
    };
    namespace.set_budget(budget, at(0));
    assert_eq!(
        (stored.total_replicas, stored.disrupted_pods.len(), stored.unavailable_pods.len()),
        (5, 1, 1)
    );
    let opened = status(&mut namespace, &pods);
    assert_eq!(
        (&opened.disrupted_domain, &opened.conditions),
        (&stored.disrupted_domain, &stored.conditions)
    );
    assert_eq!(opened.pruned(), stored.pruned());

    pods[0]["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into();
    pods[1]["status"]["containerStatuses"][0]["restartCount"] = 1.into();
    let ended = status(&mut namespace, &pods);
    assert_eq!((ended.total_replicas, ended.current_available), (5, 3));
    assert!(ended.disrupted_pods.is_empty() && ended.unavailable_pods.is_empty(), "{ended:?}");
}

#[test]
fn only_a_pruned_status_is_a_fault_and_only_a_current_one_lets_a_shard_admit() {
    let changes = json!({"metadata": {"annotations": {"levee.dev/shard-key": "app"}}});
    let mut namespace = three();
    namespace.set_budget(budget(2, &changes, None), at(0));
    let current = store(&mut namespace, view(0), &changes, None);
    let mut outcome = |status: Status| {
        namespace.set_budget(budget(9, &changes, Some(status)), at(0));
        let fault = with_count(&mut namespace, view(0), |count| count.problem().map(|(reason, _)| reason));
        (fault, cause(&mut namespace, 0, &eviction(&pod("a", 1, json!({})))) == "admitted")
    };
    let format_1 = Status { conditions: current.conditions.clone(), ..current.clone().pruned() };
    assert_eq!(outcome(current.clone().pruned()), (Some("SettingUnsupported"), false));
    assert_eq!(outcome(format_1), (None, false));
    assert_eq!(outcome(current), (None, true));
}

/// What `kubectl get` showed of a cluster that commit 644746a's own binary ran in. Each namespace has one scene.
#[derive(serde::Deserialize)]
pub struct Recording {
    pub time: Timestamp,
    items: Vec<Value>,
}

impl Recording {
    pub fn open() -> Self {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/644746a/cluster.json");
        serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
    }

    /// The objects of one kind, each with its name. `namespace` is empty for a kind that has none.
    pub fn objects<T: serde::de::DeserializeOwned>(&self, kind: &str, namespace: &str) -> Vec<(String, T)> {
        let items = self.items.iter().filter(|item| {
            item["kind"] == kind && item["metadata"]["namespace"].as_str().unwrap_or_default() == namespace
        });
        let name = |item: &Value| item["metadata"]["name"].as_str().unwrap().to_owned();
        items.map(|item| (name(item), serde_json::from_str(&item.to_string()).unwrap())).collect()
    }

    fn now(&self) -> Now {
        Now { steady: Duration::ZERO, wall: self.time }
    }

    /// The namespace as a replica knows it that has just started.
    pub fn namespace(&self, name: &str) -> Namespace {
        let mut namespace = Namespace::new(name);
        let labels = BTreeMap::from([("kubernetes.io/metadata.name".to_owned(), name.to_owned())]);
        namespace.set_labels((&labels).into());
        for kind in WATCHED {
            for (name, workload) in self.objects::<WorkloadObject>(kind.kind, name) {
                namespace.set_workload(&OwnerName::of(kind, &name), Some(workload.reduce(kind)));
            }
        }
        for (_, pod) in self.objects("Pod", name) {
            set(&mut namespace, &pod);
        }
        for (_, pdb) in self.objects("PodDisruptionBudget", name) {
            namespace.pdbs_mut().insert(pdb);
        }
        for (_, budget) in self.objects("PodUnavailableBudget", name) {
            namespace.set_budget(budget, self.now());
        }
        namespace
    }
}

#[test]
fn every_status_of_644746a_opens_whole() {
    let recording = Recording::open();
    let nodes = recording.objects::<k8s_openapi::api::core::v1::Node>("Node", "").into_iter();
    let nodes = Nodes::from_iter(nodes.map(|(name, node)| (name, (&node.metadata.labels.unwrap()).into())));
    let mut fields = std::collections::BTreeSet::new();
    for scene in ["shop", "gangs", "teams", "forced", "midway", "ended"] {
        for leader in [true, false] {
            let view = View { leader, ..View::complete(recording.now(), Some(&nodes)) };
            let mut namespace = recording.namespace(scene);
            // This is what live reads tell of an owner and a target whose kinds are not served.
            let shard = Workload { uid: "s".into(), hidden: Some(Failure::NotServed), ..Workload::default() };
            let owner = |kind, name, uid| Owner::new("example.com/v1", kind, name, uid);
            namespace.set_lookup(&owner("Shard", "s", "s"), Some(Lookup::Found(Box::new(shard))));
            namespace.set_lookup(&owner("Database", "db", ""), Some(Lookup::Gone));
            namespace.refresh_all(&view);
            for (name, stored) in recording.objects::<Value>("PodUnavailableBudget", scene) {
                let count = Count::new(&namespace, namespace.budget(&name).unwrap(), view);
                assert_eq!(json!(count.status()), stored["status"], "{scene}/{name}");
                fields.extend(stored["status"].as_object().unwrap().keys().cloned());
            }
        }
    }
    let all = "conditions currentAvailable desiredAvailable disruptedDomain disruptedDomainPods disruptedPods \
               forced groups mode observedGeneration observedRecount refusals rememberedSizes totalReplicas \
               unavailableAllowed unavailablePods unreadableOwners";
    assert_eq!(Vec::from_iter(fields).join(" "), all);
}

#[test]
fn the_reservations_of_644746a_keep_their_attributes() {
    let namespace = Recording::open().namespace("shop");
    let [web, audit] = ["web", "audit"].map(|name| namespace.budget(name).unwrap());
    let entry = |pod: &str| web.ledger.entries.keys().find(|entry| *entry.pod == *pod).unwrap();
    let (eviction, update) = (entry("web-0"), entry("web-1"));
    for entry in [eviction, update] {
        assert_eq!(entry.uid, namespace.index().pods.get(&entry.pod).unwrap().uid);
        assert_eq!(entry.budgets, [audit.digest()].into());
        assert_ne!(entry.id, 0);
    }
    assert!(eviction.removal && !update.removal);
    assert_eq!((update.generation, update.restarts.len()), (2, 1));
    let pod = namespace.index().pods.get("web-1").unwrap();
    assert_eq!(update.restarts[0].run, pod.run_of(&update.restarts[0].container).digest);
}

#[test]
fn the_waits_and_surges_of_644746a_open_whole() {
    let recording = Recording::open();
    let forced = recording.namespace("forced");
    let wait = forced.index().pods.get("web-1").unwrap().pending.clone().unwrap();
    assert_eq!(wait.operation, Operation::Evict);
    assert!(!wait.caller.is_empty() && wait.since <= wait.asked && wait.asked <= recording.time);

    let mut states = Vec::new();
    for scene in ["midway", "ended"] {
        let namespace = recording.namespace(scene);
        for (name, object) in recording.objects::<Value>("Pod", scene) {
            let Some(stored) = object["metadata"]["annotations"]["levee.dev/surge-state"].as_str() else {
                continue;
            };
            let pod = namespace.index().pods.get(&name).unwrap();
            assert_eq!(serde_json::to_string(&pod.surge).unwrap(), stored);
            states
                .push((pod.detached().is_some(), matches!(pod.surge.as_deref(), Some(SurgeState::Ended(_)))));
        }
    }
    assert_eq!(states, [(true, false), (false, true)]);
}
