//! The forecast of an upgrade against the same upgrade on the real controllers and the real scheduler.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::ListParams};
use levee_sandbox::{
    drainer::{Drainer, Habit},
    fixtures, kubelet, volumes, wait_ready_pods,
};
use serde_json::{Value, json};

use crate::{
    budgets::world::{Space, World, max_unavailable, with},
    commands::levee,
};

const NODES: usize = 12;
const AWAY: Duration = Duration::from_secs(12);
const RETRY: Duration = Duration::from_secs(5);
/// On local volumes.
const STORES: [(&str, usize); 3] = [("kafka", 7), ("etcd", 3), ("redis", 3)];
/// `lone` surges, and `solo` has no budget.
const DEPLOYMENTS: [(&str, usize); 6] =
    [("web", 6), ("api", 4), ("cart", 3), ("auth", 2), ("lone", 1), ("solo", 1)];

struct Fleet {
    space: Space,
    nodes: Vec<String>,
    pods: usize,
}

/// What was seen of a real upgrade, by application.
#[derive(Debug, Default)]
struct Seen {
    down: BTreeSet<String>,
    /// For how many seconds its pods stayed on cordoned nodes.
    waited: BTreeMap<String, f64>,
}

impl Fleet {
    /// The seed places the stores, and chooses each workload's start-up time.
    async fn new(world: &World, name: &str, seed: u64) -> Self {
        let (space, mut dice) = (Space::new(&world.sandbox, name).await, fastrand::Rng::with_seed(seed));
        let nodes = Vec::from_iter((0..NODES).map(|index| format!("{name}-{index:02}")));
        for node in &nodes {
            world.sandbox.add_node(node, name).await.unwrap();
        }
        let mut workloads = Vec::new();
        for (app, replicas) in STORES {
            let homes = dice.choose_multiple(nodes.iter().cloned(), replicas);
            workloads.push(json!(volumes::store(&world.sandbox, name, app, &homes).await.unwrap()));
        }
        workloads
            .extend(DEPLOYMENTS.map(|(app, replicas)| json!(fixtures::deployment(app, replicas as i32))));
        for workload in workloads {
            let annotations = json!({kubelet::START_DELAY_MS: (dice.u32(2..=6) * 1000).to_string()});
            let template = json!({"metadata": {"annotations": annotations}, "spec": {"nodeSelector": {"topology.kubernetes.io/zone": name}}});
            space.create(with(workload, json!({"spec": {"template": template}}))).await;
        }
        let apps = || STORES.into_iter().chain(DEPLOYMENTS);
        for (app, replicas) in apps() {
            space.ready(app, replicas).await;
            if app != "solo" {
                let surge = json!({"levee.dev/surge": (app == "lone").to_string()});
                space.annotated_budget(app, max_unavailable(app, 1), surge).await;
            }
        }
        Self { space, nodes, pods: apps().map(|(_, replicas)| replicas).sum() }
    }

    async fn forecast(&self, parallel: usize) -> Value {
        let name = &self.space.name;
        let line = format!(
            "drain-check --each -l topology.kubernetes.io/zone={name} -n {name} --parallel {parallel} --node-time {}s",
            AWAY.as_secs()
        );
        levee(&self.space.sandbox, &line)
            .await
            .says(&["It takes about", "Start-up times come from the present pods of 9 workloads."]);
        let picture = self.space.sandbox.dir().join(format!("{name}.svg"));
        let mut command = self.space.sandbox.command(crate::support::LEVEE);
        let output = command
            .args(line.split(' '))
            .args(["-o", "json", "--timeline"])
            .arg(&picture)
            .output()
            .await
            .unwrap();
        assert!(std::fs::read_to_string(picture).unwrap().contains(&format!("waits for {name}/pub/kafka")));
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["forecast"].take()
    }

    /// Returns how many seconds it took until every node was back and every pod was Ready.
    async fn upgrade(&self, parallel: usize, seen: &mut Seen) -> f64 {
        let (client, began) = (self.space.sandbox.client(), Instant::now());
        let upgrade = async {
            Drainer::new(client.clone(), Habit::Kubectl, RETRY)
                .upgrade(&self.nodes, parallel, AWAY)
                .await
                .unwrap();
            wait_ready_pods(&client, &self.space.name, "", self.pods).await.unwrap();
        };
        tokio::select! {
            ended = tokio::time::timeout(Duration::from_secs(600), upgrade) => ended.expect("the upgrade hangs"),
            () = self.observe(seen) => {}
        }
        began.elapsed().as_secs_f64()
    }

    /// No pod starts in less than two seconds, so no outage falls between two looks.
    async fn observe(&self, seen: &mut Seen) {
        let mut last_look = Instant::now();
        let cordoned = ListParams::default().fields("spec.unschedulable=true");
        loop {
            let nodes = Api::<Node>::all(self.space.sandbox.client()).list_metadata(&cordoned).await.unwrap();
            let pods = self.space.pods().list(&ListParams::default()).await.unwrap();
            let step = std::mem::replace(&mut last_look, Instant::now()).elapsed().as_secs_f64();
            let mut down =
                BTreeSet::from_iter(STORES.iter().chain(&DEPLOYMENTS).map(|(app, _)| app.to_string()));
            for pod in
                pods.iter().filter(|pod| fixtures::is_ready(pod) && pod.metadata.deletion_timestamp.is_none())
            {
                down.remove(&pod.labels()["app"]);
                if nodes.iter().any(|node| node.metadata.name == pod.spec.as_ref().unwrap().node_name) {
                    *seen.waited.entry(pod.labels()["app"].clone()).or_default() += step;
                }
            }
            seen.down.extend(down);
            tokio::time::sleep(Duration::from_millis(700)).await;
        }
    }

    /// Returns what is wrong with the forecast.
    async fn compare(&self, parallel: usize) -> Vec<String> {
        let (forecast, mut seen) = (self.forecast(parallel).await, Seen::default());
        let (took, name) = (self.upgrade(parallel, &mut seen).await, &self.space.name);
        let seconds = forecast["seconds"].as_f64().unwrap();
        println!("{name}: {parallel} at a time took {took:.0} s, and {seconds} s were forecast");
        let app_of = |object: &Value| object.as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        let down = BTreeSet::from_iter(
            forecast["outages"].as_array().unwrap().iter().map(|outage| app_of(&outage["workload"])),
        );
        let (slowest, _) = seen.waited.iter().max_by(|(_, one), (_, other)| one.total_cmp(other)).unwrap();
        let checks = [
            (
                (seconds - took).abs() <= 0.2 * took,
                format!("{seconds} s were forecast, and it took {took} s"),
            ),
            (forecast["lowerBoundSeconds"].as_f64().unwrap() <= took, "it beat the lower bound".to_owned()),
            (
                app_of(&forecast["limitedBy"]) == *slowest,
                format!("it names {}, and saw {seen:?}", forecast["limitedBy"]),
            ),
            (
                down == seen.down && !down.is_empty(),
                format!("{down:?} were forecast to be down, and {:?} were", seen.down),
            ),
        ];
        checks.into_iter().filter(|(holds, _)| !holds).map(|(_, fault)| format!("{name}: {fault}")).collect()
    }
}

/// `LEVEE_FORECAST_RUNS=all` plays three fleets at three degrees of parallelism, side by side.
#[tokio::test]
async fn an_upgrade_takes_as_long_as_was_forecast() {
    let runs = match std::env::var("LEVEE_FORECAST_RUNS").as_deref() {
        Ok("all") => Vec::from_iter((1..=3).flat_map(|seed| [2, 4, 6].map(|parallel| (seed, parallel)))),
        _ => vec![(1, 4)],
    };
    let (world, mut fleets) = (super::start(&[]).await, Vec::new());
    for (seed, parallel) in runs {
        fleets.push((Fleet::new(&world, &format!("fleet-{seed}-{parallel}"), seed).await, parallel));
    }
    let faults = join_all(fleets.iter().map(|(fleet, parallel)| fleet.compare(*parallel))).await.concat();
    assert!(faults.is_empty(), "{faults:#?}");
}
