//! Upgrades each seed's cluster twice: under a policy with surges, and under PodDisruptionBudgets with the same
//! limit. With levee nothing may be worse.

mod history;
mod workloads;

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use kube::ResourceExt;
use levee_sandbox::{
    Sandbox, ZONES,
    drainer::{Drainer, Habit},
    until,
};
use serde_json::json;
use tokio::time::sleep;

use self::{
    history::History,
    workloads::{APP, Kind, START_UP},
};
use crate::{
    budgets::world::*,
    commands::{pdb, pdb_counts},
};

/// That of `kubectl drain`.
const RETRY: Duration = Duration::from_secs(5);
const AWAY: Duration = Duration::from_secs(2);
const LONGEST_UPGRADE: Duration = Duration::from_secs(300);
/// An upgrade under PodDisruptionBudgets can hang for good. It gets this much longer than levee's took.
const EXTRA_TIME: Duration = Duration::from_secs(15);
const HABITS: [Habit; 5] =
    [Habit::Kubectl, Habit::Karpenter, Habit::Kured, Habit::ClusterAutoscaler, Habit::Forcing];

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test]
async fn no_drain_is_worse_with_levee() {
    let World { sandbox, levee: _running } = &super::start(&["--surge-timeout=20s"]).await;
    let policy = json!({
        "apiVersion": "levee.dev/v1alpha1", "kind": "BudgetPolicy", "metadata": {"name": "paired"},
        "spec": {
            "namespaceSelector": {"matchLabels": {"guard": "levee"}},
            "template": {"metadata": {"annotations": {"levee.dev/surge": "true"}}, "spec": {"maxUnavailable": 1}},
        },
    });
    sandbox.apply(&policy.to_string()).await.unwrap();
    let first = variable("LEVEE_PAIRED_SEED", 0);
    let seeds = stream::iter(first..first + variable("LEVEE_PAIRED_CASES", 5));
    let played: Vec<_> = seeds.map(|seed| play(sandbox, seed, "")).buffer_unordered(5).collect().await;
    let mut flaws = Vec::new();
    for mut outcome in played {
        // A busy control plane can stall one arm for seconds. A longer outage counts if the seed shows one alone too.
        if outcome.flaws.is_empty() && !outcome.longer_outages.is_empty() {
            println!("{}", outcome.longer_outages.join("\n"));
            outcome = play(sandbox, outcome.seed, "-alone").await;
        }
        flaws.extend(outcome.flaws.into_iter().chain(outcome.longer_outages));
    }
    assert!(flaws.is_empty(), "{}", flaws.join("\n"));
}

#[derive(Debug)]
struct Case {
    habit: Habit,
    at_once: usize,
    kinds: Vec<Kind>,
}

impl Case {
    /// Any five seeds in a row have every habit and every kind.
    fn draw(seed: u64) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut kinds =
            Vec::from_iter((0..3).map(|turn| Kind::ALL[(3 * seed as usize + turn) % Kind::ALL.len()]));
        kinds.extend(dice.choose_multiple(Kind::ALL, 2));
        Self { habit: HABITS[seed as usize % HABITS.len()], at_once: dice.usize(1..=3), kinds }
    }
}

/// What was worse with levee.
struct Worse {
    seed: u64,
    flaws: Vec<String>,
    longer_outages: Vec<String>,
}

/// `suffix` tells the names of a second run from those of the first.
async fn play(sandbox: &Sandbox, seed: u64, suffix: &str) -> Worse {
    let (case, run) = (Case::draw(seed), format!("{seed}{suffix}"));
    let (levee, pdbs) =
        together!(Arm::build(sandbox, &run, &case, "levee"), Arm::build(sandbox, &run, &case, "pdb"));
    let (done, is_done) = tokio::sync::oneshot::channel();
    let with_levee = async {
        let outcome = levee.upgrade(&case, sleep(LONGEST_UPGRADE)).await;
        _ = done.send(());
        outcome
    };
    let without = pdbs.upgrade(&case, async {
        _ = is_done.await;
        sleep(EXTRA_TIME).await;
    });
    let ((took, histories), (took_without, baselines)) = together!(with_levee, without);

    let mut flaws = Vec::new();
    if took.is_none() && took_without.is_some() {
        flaws.push("the upgrade finishes only without levee".to_owned());
    }
    let (mut outages, mut longer_outages) = (Vec::new(), Vec::new());
    for (((kind, space), history), baseline) in
        case.kinds.iter().zip(&levee.spaces).zip(&histories).zip(&baselines)
    {
        let (outage, mut without) = (history.longest_outage(), baseline.longest_outage());
        // An upgrade that hangs may never reach the pod.
        if kind.replicas() == 1 && !baseline.has_moved() {
            without = kind.plain_move();
        }
        outages.push(format!("{kind:?} {outage:.0?}/{without:.0?}"));
        if outage > without + RETRY + START_UP {
            longer_outages.push(format!("{kind:?} was down for {outage:.1?}, against {without:.1?}"));
        }
        let unasked = Vec::from_iter(history.evicted.difference(&levee.drainer.evicted.lock()).cloned());
        let is_autoscaler = matches!(case.habit, Habit::Karpenter | Habit::ClusterAutoscaler);
        for uid in unasked.iter().filter(|uid| !(is_autoscaler && history.detached.contains(*uid))) {
            flaws.push(format!("levee has evicted the pod {uid} of {kind:?} unasked"));
        }
        if took.is_some() {
            flaws.extend(left_behind(*kind, space).await.map(|flaw| format!("{kind:?}: {flaw}")));
        }
    }
    println!(
        "seed {seed}: {:?} at {}, {took:.0?}/{took_without:.0?}; {}",
        case.habit,
        case.at_once,
        outages.join(", ")
    );
    join_all([levee.clear(), pdbs.clear()]).await;
    let named =
        |flaws: Vec<String>| flaws.iter().map(|flaw| format!("seed {seed}, {case:?}: {flaw}")).collect();
    Worse { seed, flaws: named(flaws), longer_outages: named(longer_outages) }
}

/// What is wrong with a workload once its upgrade is over.
async fn left_behind(kind: Kind, space: &Space) -> Option<String> {
    let is_tidy = async || {
        let pods = space.pods().list(&Default::default()).await?.items;
        let mut zones = BTreeSet::new();
        for pod in &pods {
            let is_detached = pod.owner_references().iter().any(|owner| owner.kind == "Deployment");
            let is_marked = pod.annotations().contains_key("karpenter.sh/do-not-disrupt");
            anyhow::ensure!(!is_detached && !is_marked, "{} is detached or marked", pod.name_any());
            // A node's name ends with its zone.
            zones.extend(pod.spec.iter().filter_map(|spec| spec.node_name.as_ref()?.chars().last()));
        }
        anyhow::ensure!(
            !kind.is_spread() || zones.len() == ZONES.len(),
            "its pods are only in the zones {zones:?}"
        );
        Ok(true)
    };
    until("nothing to be left behind", is_tidy).await.err().map(|error| format!("{error:#}"))
}

/// One of a seed's two clusters: a node to upgrade and a spare one in each zone, and a namespace for each workload.
struct Arm {
    nodes: Vec<String>,
    spaces: Vec<Space>,
    drainer: Drainer,
}

impl Arm {
    async fn build(sandbox: &Sandbox, run: &str, case: &Case, guard: &str) -> Self {
        let name = format!("{guard}-{run}");
        let [nodes, spares] =
            ["old", "spare"].map(|age| Vec::from(ZONES.map(|zone| format!("{name}-{age}-{zone}"))));
        let add = async |nodes: &[String]| {
            for (node, zone) in nodes.iter().zip(ZONES) {
                sandbox.add_node(node, zone).await.unwrap();
            }
        };
        add(&nodes).await;
        let all = [nodes.clone(), spares.clone()].concat();
        let spaces = join_all(case.kinds.iter().enumerate().map(async |(index, kind)| {
            let space = Space::new(sandbox, &format!("{name}-{index}")).await;
            let label = kube::api::Patch::Merge(json!({"metadata": {"labels": {"guard": guard}}}));
            let namespaces = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(sandbox.client());
            namespaces.patch(&space.name, &Default::default(), &label).await.unwrap();
            let ready = kind.create(&space, &all).await;
            if *kind == Kind::Bare {
                return space;
            }
            if guard == "pdb" {
                space.create(pdb(APP, max_unavailable(APP, 1))).await;
                pdb_counts(&space, APP, ready).await;
            } else {
                let is_guarded = async || {
                    let budgets = space.budgets().list(&Default::default()).await?.items;
                    Ok(budgets.iter().any(|budget| budget.data["status"]["currentAvailable"] == ready))
                };
                until("the policy's budget", is_guarded).await.unwrap();
            }
            space
        }))
        .await;
        add(&spares).await;
        Self { nodes, spaces, drainer: Drainer::new(sandbox.client(), case.habit, RETRY) }
    }

    /// Returns how long the upgrade took unless `limit` came first, and what happened to each workload.
    async fn upgrade(
        &self,
        case: &Case,
        limit: impl Future<Output = ()>,
    ) -> (Option<Duration>, Vec<History>) {
        let mut histories = Vec::from_iter(self.spaces.iter().map(|_| History::default()));
        let workloads = || case.kinds.iter().zip(&self.spaces);
        let follow = join_all(
            histories
                .iter_mut()
                .zip(workloads())
                .map(async |(history, (kind, space))| tokio::join!(history.follow(space), kind.run(space))),
        );
        let work = async {
            let began = std::time::Instant::now();
            self.drainer.upgrade(&self.nodes, case.at_once, AWAY).await.unwrap();
            let took = began.elapsed();
            // An outage that the upgrade has caused counts to its end.
            for (_, space) in workloads().filter(|(kind, _)| **kind != Kind::Bare) {
                let serves = async || {
                    Ok(space
                        .pods()
                        .list(&Default::default())
                        .await?
                        .iter()
                        .any(levee_sandbox::fixtures::is_ready))
                };
                _ = until("a Ready pod", serves).await;
            }
            took
        };
        let took =
            tokio::select! { took = work => Some(took), () = limit => None, _ = follow => unreachable!() };
        for (history, kind) in histories.iter_mut().zip(&case.kinds) {
            history.end(*kind != Kind::Bare);
        }
        (took, histories)
    }

    /// Frees the controllers for the next seeds.
    async fn clear(&self) {
        for space in &self.spaces {
            for kind in ["Deployment", "StatefulSet"] {
                space
                    .api("apps/v1", kind)
                    .delete_collection(&Default::default(), &Default::default())
                    .await
                    .unwrap();
            }
        }
    }
}
