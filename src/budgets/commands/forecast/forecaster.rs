//! Makes forecasts from what has been read, with no further I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::Result;
use rayon::prelude::*;

use super::{
    Closed, Fate, Forecast, Ignored, NodesByTurn, PodForecast, Prediction, Progress,
    inventory::{Inventory, Residents},
    kubectl,
    needs::Needs,
    nodes::NodeInfos,
    rehearsal::{self, Rehearsal},
    scheduler::Scheduler,
    stage::tenant,
};
use crate::budgets::{
    checks::closed::schedules_of,
    commands::snapshot::{Cluster, Snapshot},
    index::pod::Pod,
};

pub struct Forecaster<'a> {
    pub snapshots: &'a BTreeMap<String, Snapshot>,
    pub cluster: &'a Cluster,
    /// `None` if the user may not list nodes.
    pub nodes: Option<&'a NodeInfos>,
    /// `None` if every replacement is taken to find a node.
    pub inventory: Option<Inventory>,
    pub knows_quotas: bool,
    pub ignored: &'a [Ignored],
}

impl<'a> Forecaster<'a> {
    /// A forecast for each turn, by its name. Each starts from the cluster as it is now.
    pub fn each(&self, turns: NodesByTurn, progress: Progress<'_>) -> Result<BTreeMap<String, Forecast>> {
        let mut by_node = BTreeMap::<&str, Vec<_>>::new();
        for snapshot in self.snapshots.values() {
            for pod in snapshot.namespace.index().pods.iter() {
                by_node.entry(&pod.node).or_default().push((snapshot, pod));
            }
        }
        let (scheduler, not_considered) = (self.scheduler(), self.not_considered());
        let (begun, total) = (AtomicUsize::new(0), turns.len());
        let forecast_turn = |scheduler: &mut Scheduler<'a>, (name, drained): (String, BTreeSet<String>)| {
            progress(&format!("Checking drain {} of {total}", begun.fetch_add(1, Relaxed) + 1));
            let mut pods = Vec::from_iter(
                drained.iter().filter_map(|node| by_node.get(node.as_str())).flatten().copied(),
            );
            pods.sort_by_key(|(snapshot, pod)| (&snapshot.namespace.name, &pod.name));
            let forecast =
                scheduler.trial(&drained, |scheduler| self.forecast(&drained, &pods, scheduler))?;
            Ok((name, Forecast { not_considered: not_considered.clone(), ..forecast }))
        };
        // Each share of the turns needs a copy of the scheduler, so there are only a few for each core.
        let share = total.div_ceil(rayon::current_num_threads());
        let turns = Vec::from_iter(turns).into_par_iter().with_min_len(share / 2);
        // Of several errors, the first by name is reported, whichever core was faster.
        let forecasts: Vec<Result<_>> = turns.map_with(scheduler, forecast_turn).collect();
        forecasts.into_iter().collect()
    }

    /// A scheduler that knows the pods as they run now.
    pub(super) fn scheduler(&self) -> Scheduler<'a> {
        let Some((nodes, inventory)) = self.nodes.zip(self.inventory.as_ref()) else {
            return Scheduler::default();
        };
        let (mut residents, unknown) = (Vec::new(), Needs::default());
        match &inventory.residents {
            Residents::Listed(all) => residents.extend(all.iter().map(|pod| (&*pod.node, pod.tenant()))),
            Residents::InSnapshots | Residents::Hidden => {
                for (namespace, snapshot) in self.snapshots {
                    for pod in snapshot.active_pods() {
                        let needs =
                            snapshot.details.get(&pod.name).map_or(&unknown, |details| &details.needs);
                        residents.push((&*pod.node, tenant(namespace, pod, needs)));
                    }
                }
            }
        }
        Scheduler::new(nodes, inventory, &residents)
    }

    /// Says why a drain leaves the pod alone, if it does. Adds the `flags` without which it would stop at the pod.
    pub(super) fn stays(
        &self,
        snapshot: &Snapshot,
        pod: &Pod,
        flags: &mut BTreeSet<&'static str>,
    ) -> Option<Prediction> {
        let (index, details) = (snapshot.namespace.index(), snapshot.details.get(&pod.name)?);
        kubectl::skips(index, pod, details, flags).or_else(|| {
            let ignored =
                self.ignored.iter().find(|ignored| ignored.covers(&snapshot.namespace.name, index, pod))?;
            Some(Fate::Stays.because(format!("left out by --ignore {ignored}")))
        })
    }

    /// Says why the pod would never be gone, even once it has been evicted.
    pub(super) fn hangs(&self, snapshot: &Snapshot, pod: &Pod) -> Option<Prediction> {
        let node = self.nodes.and_then(|nodes| nodes.get(&*pod.node));
        kubectl::hangs_on(pod, snapshot.details.get(&pod.name)?, node, self.cluster.now.wall)
    }

    pub(super) fn needless_ignores(&self) -> impl Iterator<Item = &Ignored> {
        self.ignored.iter().filter(|ignored| {
            !self.snapshots.iter().any(|(name, snapshot)| {
                let index = snapshot.namespace.index();
                index.pods.iter().any(|pod| ignored.covers(name, index, pod))
            })
        })
    }

    /// `on_nodes` are the pods of the `drained` nodes, in the order of their namespaces.
    fn forecast(
        &self,
        drained: &BTreeSet<String>,
        on_nodes: &[(&Snapshot, &Pod)],
        scheduler: &mut Scheduler<'_>,
    ) -> Result<Forecast> {
        let cluster = self.cluster.draining(drained);
        let (mut flags, mut pods) = (BTreeSet::new(), Vec::new());
        let (mut originals, mut rehearsals, mut schedules) = (Vec::new(), Vec::new(), Vec::new());
        for in_namespace in
            on_nodes.chunk_by(|(one, _), (other, _)| one.namespace.name == other.namespace.name)
        {
            let (snapshot, mut leaving) = (in_namespace[0].0, Vec::new());
            let is_judged = cluster.out_of_reach(&snapshot.namespace.name).is_none();
            for (_, pod) in in_namespace {
                if let Some(prediction) = self.stays(snapshot, pod, &mut flags) {
                    pods.push(self.pod_forecast(snapshot, pod, prediction));
                    continue;
                }
                snapshot.ensure_visible(pod, self.cluster)?;
                leaving.push((*pod).clone());
                if is_judged && pod.is_available() && !pod.no_protect {
                    schedules.extend(schedules_of(&snapshot.namespace, pod));
                }
            }
            if !leaving.is_empty() {
                originals.push(snapshot);
                rehearsals.push(Rehearsal::new(snapshot, &cluster, leaving));
            }
        }
        rehearsal::play(&mut rehearsals, scheduler);
        for (snapshot, rehearsal) in originals.into_iter().zip(rehearsals) {
            for (pod, prediction) in rehearsal.into_predictions() {
                pods.push(self.pod_forecast(snapshot, &pod, prediction));
            }
        }
        pods.sort_by_cached_key(|pod| (pod.prediction.fate, pod.namespace.clone(), pod.name.clone()));
        Ok(Forecast {
            nodes: drained.clone(),
            finishes: pods.iter().all(|pod| pod.prediction.fate < Fate::Stuck),
            closed: Closed::of(schedules, cluster.now.wall),
            levee: self.cluster.levee,
            flags,
            pods,
            not_considered: Vec::new(),
        })
    }

    fn pod_forecast(&self, snapshot: &Snapshot, pod: &Pod, mut prediction: Prediction) -> PodForecast {
        if matches!(prediction.fate, Fate::Now | Fate::Waits) {
            prediction = self.hangs(snapshot, pod).unwrap_or(prediction);
        }
        if let Some(details) = snapshot.details.get(&pod.name).filter(|_| prediction.fate != Fate::Stays) {
            prediction.warnings.extend(kubectl::cautions(pod, details));
        }
        let (name, node) = (pod.name.to_string(), pod.node.to_string());
        PodForecast { namespace: snapshot.namespace.name.clone(), name, node, prediction }
    }

    /// What can make a real drain go otherwise.
    fn not_considered(&self) -> Vec<&'static str> {
        let budgets = || self.snapshots.values().flat_map(|snapshot| snapshot.namespace.budgets());
        let mut unknown = Vec::new();
        if budgets().any(|budget| budget.settings.gate.is_some()) {
            unknown.push("what gates will answer");
        }
        if budgets().any(|budget| budget.settings.surges() || budget.settings.deadline.is_some()) {
            unknown.push("whether levee has its role for remedies");
        }
        if !self.knows_quotas {
            unknown.push("quotas (you may not list them)");
        }
        match &self.inventory {
            None => unknown.push("whether replacements find a node"),
            Some(inventory) => {
                if !inventory.residents.are_known() {
                    unknown.push("free resources (you may not list all pods)");
                }
                if inventory.lacks_volumes {
                    unknown.push("volumes (you may not list them or their claims)");
                }
                unknown.extend([
                    "pod affinity",
                    "host ports",
                    "attach limits",
                    "device claims",
                    "preemption",
                    "autoscalers",
                ]);
            }
        }
        unknown.push("other webhooks");
        unknown
    }
}
