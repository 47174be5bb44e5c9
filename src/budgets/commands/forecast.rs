//! What `kubectl drain` would do to some nodes, without doing it.
//!
//! [`rehearsal`] plays the drain through with the webhook's own checks, and [`scheduler`] finds nodes for
//! the replacements.

mod inventory;
mod kubectl;
pub(super) mod needs;
mod nodes;
mod rehearsal;
mod resources;
mod scheduler;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use self::{inventory::Inventory, nodes::NodeInfos, rehearsal::Rehearsal, scheduler::Scheduler};
use super::{
    Fix, Warnings,
    probe::Presence,
    snapshot::{Cluster, Snapshot},
    survey::{NO_CRD, Survey},
};
use crate::{
    budgets::{
        api::schedule::{self, Schedule},
        checks::closed::schedules_of,
        index::pod::Pod,
    },
    runtime::time::between,
};

pub struct Question<'a> {
    pub nodes: &'a [String],
    /// Chooses the nodes if none is named. An empty one chooses all.
    pub selector: &'a str,
    pub turns: Turns<'a>,
    /// Empty for all.
    pub namespace: &'a str,
    /// Whether every replacement finds a node, whatever the nodes of today say.
    pub assume_room: bool,
    /// When the drain begins. `None` is now.
    pub at: Option<Timestamp>,
}

/// Which of the chosen nodes are drained at the same time.
#[derive(Clone, Copy)]
pub enum Turns<'a> {
    Together,
    EachNode,
    /// Those with the same value of this label.
    EachValue(&'a str),
}

/// The nodes of each turn, by the name of its node or its value.
type NodesByTurn = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub nodes: BTreeSet<String>,
    pub finishes: bool,
    /// Set if a window or a freeze holds some pod when the drain begins.
    pub closed: Option<Closed>,
    pub levee: Option<Presence>,
    /// Without these `kubectl drain` does not start.
    pub flags: BTreeSet<&'static str>,
    pub pods: Vec<PodForecast>,
    /// What can make a real drain go otherwise.
    pub not_considered: Vec<&'static str>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Closed {
    /// The next time at which the windows of all the pods are open. `None` if they never overlap.
    pub all_open_at: Option<Timestamp>,
    pub message: String,
}

impl Closed {
    fn of(mut schedules: Vec<&Schedule>, now: Timestamp) -> Option<Self> {
        schedules.dedup();
        let first = schedules.iter().find(|schedule| !schedule.is_open(now))?;
        let all_open_at = schedule::opening(&schedules, now);
        let message = match all_open_at {
            Some(time) => {
                format!("all pods may go from {}, in {}", first.show(time), roughly(between(now, time)))
            }
            None => {
                "the pods' windows never overlap, so the drain has to wait for one after another".to_owned()
            }
        };
        Some(Self { all_open_at, message })
    }
}

/// Such as `45 s`, `12 min` or `3 h 5 min`.
pub fn roughly(duration: Duration) -> String {
    let (seconds, minutes) = (duration.as_secs_f64().round() as u64, (duration.as_secs() + 30) / 60);
    match minutes {
        _ if seconds < 120 => format!("{seconds} s"),
        ..60 => format!("{minutes} min"),
        60..2880 if minutes % 60 == 0 => format!("{} h", minutes / 60),
        60..2880 => format!("{} h {} min", minutes / 60, minutes % 60),
        _ => format!("{} days", (minutes + 720) / 1440),
    }
}

#[derive(Debug, Serialize)]
pub struct PodForecast {
    pub namespace: String,
    pub name: String,
    pub node: String,
    #[serde(flatten)]
    pub prediction: Prediction,
}

/// What becomes of one pod.
#[derive(Debug, Serialize)]
pub struct Prediction {
    pub fate: Fate,
    /// The budgets and PDBs that hold it.
    pub by: Vec<String>,
    pub reason: Option<String>,
    /// What would free it, if it is stuck or never goes.
    pub remedy: Option<Fix>,
    /// What it costs to evict it.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// A drain leaves it alone.
    Stays,
    Now,
    /// It goes once replacements are Ready, its gate has said yes or its deadline has passed.
    Waits,
    /// It goes only if something recovers that the drain does not mend.
    Stuck,
    /// It goes only if somebody changes something.
    Never,
}

impl From<Fate> for Prediction {
    fn from(fate: Fate) -> Self {
        Self { fate, by: Vec::new(), reason: None, remedy: None, warnings: Vec::new() }
    }
}

impl Fate {
    fn because(self, reason: impl Into<String>) -> Prediction {
        Prediction { reason: Some(reason.into()), ..self.into() }
    }
}

impl Prediction {
    fn with_fix(self, fix: impl Into<Fix>) -> Self {
        Self { remedy: Some(fix.into()), ..self }
    }
}

/// A forecast for each turn, by its name. Each starts from the cluster as it is now.
pub async fn read(
    client: &Client,
    question: &Question<'_>,
    warnings: &mut Warnings,
) -> Result<BTreeMap<String, Forecast>> {
    let (chosen, nodes) = read_nodes(client, question, warnings).await?;
    let turns = split_into_turns(&chosen, question.turns, nodes.as_ref(), warnings)?;
    let mut survey = Survey::of_budgets(client, question.namespace, warnings).await?;
    let is_chosen = |pod: &Pod| chosen.contains(&*pod.node);
    survey.read_pods(is_chosen).await?;
    survey.read_pdbs().await?;
    survey.read_obstacles(is_chosen).await?;
    if !survey.has_crd() {
        survey.warn(format!("only PodDisruptionBudgets count: {NO_CRD}"));
    }
    let Survey { snapshots, mut cluster, .. } = survey;
    cluster.now.wall = question.at.unwrap_or(cluster.now.wall);
    let mut inventory = None;
    if nodes.is_some() && !question.assume_room {
        let inventory = inventory.insert(Inventory::read(client, warnings).await?);
        if snapshots.values().any(|snapshot| has_claims_on(&chosen, snapshot)) {
            inventory.read_volumes(client, question.namespace, warnings).await?;
        }
    }
    let forecaster =
        Forecaster { snapshots: &snapshots, cluster: &cluster, nodes: nodes.as_ref(), inventory };
    turns.into_iter().map(|(name, drained)| Ok((name, forecaster.forecast(drained)?))).collect()
}

/// Whether a pod on one of these nodes has a PersistentVolumeClaim.
fn has_claims_on(nodes: &BTreeSet<String>, snapshot: &Snapshot) -> bool {
    let mut pods = snapshot.namespace.index().pods.iter().filter(|pod| nodes.contains(&*pod.node));
    pods.any(|pod| snapshot.details.get(&pod.name).is_some_and(|details| !details.needs.claims.is_empty()))
}

/// Makes forecasts from what has been read, with no further I/O.
pub(super) struct Forecaster<'a> {
    pub snapshots: &'a BTreeMap<String, Snapshot>,
    pub cluster: &'a Cluster,
    /// `None` if the user may not list nodes.
    pub nodes: Option<&'a NodeInfos>,
    /// `None` if every replacement is taken to find a node.
    pub inventory: Option<Inventory>,
}

impl Forecaster<'_> {
    pub fn forecast(&self, drained: BTreeSet<String>) -> Result<Forecast> {
        let cluster = self.cluster.draining(&drained);
        let (mut flags, mut pods) = (BTreeSet::new(), Vec::new());
        let (mut originals, mut rehearsals, mut schedules) = (Vec::new(), Vec::new(), Vec::new());
        for snapshot in self.snapshots.values() {
            let (index, mut leaving) = (snapshot.namespace.index(), Vec::new());
            for pod in index.pods.iter().filter(|pod| drained.contains(&*pod.node)) {
                let Some(details) = snapshot.details.get(&pod.name) else { continue };
                if let Some(prediction) = kubectl::skips(index, pod, details, &mut flags) {
                    pods.push(self.pod_forecast(snapshot, pod, prediction));
                } else {
                    snapshot.ensure_visible(pod, self.cluster)?;
                    leaving.push(pod.clone());
                    if pod.is_available()
                        && !pod.no_protect
                        && cluster.out_of_reach(&snapshot.namespace.name).is_none()
                    {
                        schedules.extend(schedules_of(&snapshot.namespace, pod));
                    }
                }
            }
            if !leaving.is_empty() {
                originals.push(snapshot);
                rehearsals.push(Rehearsal::new(snapshot.clone(), &cluster, leaving));
            }
        }
        let known = self.nodes.zip(self.inventory.as_ref());
        rehearsal::play(
            &mut rehearsals,
            known.map(|(nodes, inventory)| Scheduler::new(nodes, &drained, inventory)),
        );
        for (snapshot, rehearsal) in originals.into_iter().zip(rehearsals) {
            for (pod, prediction) in rehearsal.into_predictions() {
                pods.push(self.pod_forecast(snapshot, &pod, prediction));
            }
        }
        pods.sort_by_cached_key(|pod| (pod.prediction.fate, pod.namespace.clone(), pod.name.clone()));
        let finishes = pods.iter().all(|pod| pod.prediction.fate < Fate::Stuck);
        Ok(Forecast {
            nodes: drained,
            finishes,
            closed: Closed::of(schedules, cluster.now.wall),
            levee: self.cluster.levee,
            flags,
            pods,
            not_considered: self.not_considered(),
        })
    }

    fn pod_forecast(&self, snapshot: &Snapshot, pod: &Pod, mut prediction: Prediction) -> PodForecast {
        let node = self.nodes.and_then(|nodes| nodes.get(&*pod.node));
        if matches!(prediction.fate, Fate::Now | Fate::Waits)
            && let Some(details) = snapshot.details.get(&pod.name)
            && let Some(stuck) = kubectl::hangs_on(pod, details, node, self.cluster.now.wall)
        {
            prediction = stuck;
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
        match &self.inventory {
            None => unknown.push("whether replacements find a node"),
            Some(inventory) => {
                if inventory.loads.is_none() {
                    unknown.push("free resources (you may not list all pods)");
                }
                if inventory.lacks_volumes {
                    unknown.push("volumes (you may not list them or their claims)");
                }
                unknown.extend(["pod affinity", "host ports", "attach limits", "preemption", "autoscalers"]);
            }
        }
        unknown.push("other webhooks");
        unknown
    }
}

/// The names of the chosen nodes, and all nodes if the user may list them.
async fn read_nodes(
    client: &Client,
    question: &Question<'_>,
    warnings: &mut Warnings,
) -> Result<(BTreeSet<String>, Option<NodeInfos>)> {
    let Question { nodes: named, selector, namespace, turns, .. } = *question;
    let mut chosen: BTreeSet<String> = named.iter().cloned().collect();
    let needs_no_list = !namespace.is_empty() && !named.is_empty() && !matches!(turns, Turns::EachValue(_));
    let all = match nodes::list(client, "", warnings).await {
        Ok(all) => all,
        Err(error) if error.is_forbidden() && needs_no_list => {
            warnings
                .push("you may not list nodes: assuming that these exist and that others have room".into());
            return Ok((chosen, None));
        }
        Err(error) => return Err(error.advice("list nodes")),
    };
    if named.is_empty() {
        let selected = nodes::list(client, selector, warnings).await;
        chosen.extend(selected.map_err(|error| error.advice("select nodes with -l"))?.into_keys());
    }
    if let Some(name) = chosen.iter().find(|name| !all.contains_key(*name)) {
        bail!("there is no node {name}; see `kubectl get nodes`");
    }
    if all.is_empty() {
        bail!("the cluster has no nodes");
    }
    if chosen.is_empty() {
        bail!("no node matches {selector}; see `kubectl get nodes --show-labels`");
    }
    Ok((chosen, Some(all)))
}

fn split_into_turns(
    chosen: &BTreeSet<String>,
    turns: Turns<'_>,
    nodes: Option<&NodeInfos>,
    warnings: &mut Warnings,
) -> Result<NodesByTurn> {
    let (mut by_turn, mut unlabelled) = (NodesByTurn::new(), 0);
    for node in chosen {
        let turn = match turns {
            Turns::Together => Some(""),
            Turns::EachNode => Some(node.as_str()),
            Turns::EachValue(label) => nodes.and_then(|nodes| nodes.get(node)?.label(label)),
        };
        if let Some(turn) = turn {
            by_turn.entry(turn.to_owned()).or_default().insert(node.clone());
        } else {
            unlabelled += 1;
        }
    }
    if let Turns::EachValue(label) = turns {
        if by_turn.is_empty() {
            bail!("no chosen node has the label {label}; see `kubectl get nodes --show-labels`");
        }
        if unlabelled > 0 {
            warnings.push(format!("nodes without the label {label} are not checked, here {unlabelled}"));
        }
    }
    Ok(by_turn)
}
