//! What `kubectl drain` would do to some nodes, without doing it.
//!
//! [`rehearsal`] plays the drain through with the webhook's own checks, and [`scheduler`] finds nodes for
//! the replacements. [`upgrade`] plays one drain after another, by the clock.

mod choice;
mod forecaster;
mod ignored;
mod inventory;
mod kubectl;
pub(super) mod needs;
mod nodes;
pub(super) mod quotas;
mod rehearsal;
mod resources;
mod scheduler;
mod stage;
pub mod upgrade;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

pub(super) use self::forecaster::Forecaster;
pub use self::ignored::Ignored;
use self::{
    inventory::{Inventory, Residents},
    upgrade::{Plan, Upgrade},
};
use super::{
    Fix, Warnings,
    probe::Presence,
    snapshot::Snapshot,
    survey::{NO_CRD, Survey},
};
use crate::{
    budgets::{
        api::schedule::{self, Schedule},
        index::pod::Pod,
    },
    runtime::time::between,
};

/// Is told in a few words what long work is doing.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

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
    pub ignored: &'a [Ignored],
    /// Asks for a forecast of the whole upgrade too.
    pub upgrade: Option<Plan>,
}

#[derive(Debug, Serialize)]
pub struct Answer {
    pub finishes: bool,
    /// By the node's name, or the label's value. Each starts from the cluster as it is now.
    pub drains: BTreeMap<String, Forecast>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<Upgrade>,
}

impl Answer {
    /// Whether some workload would have no available pod for a while.
    pub fn has_outage(&self) -> bool {
        self.forecast.as_ref().is_some_and(|upgrade| !upgrade.outages.is_empty())
            || self.drains.values().flat_map(|drain| &drain.pods).any(|pod| pod.prediction.outage.is_some())
    }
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
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    pub fate: Fate,
    /// The budgets and PDBs that hold it.
    pub by: Vec<String>,
    pub reason: Option<String>,
    /// What would free it, if it is stuck or never goes.
    pub remedy: Option<Fix>,
    /// What it costs to evict it.
    pub warnings: Vec<String>,
    /// How long settings make it wait, beyond the time that replacements take to start.
    pub wait_seconds: Option<u64>,
    /// The workload that has no available pod once it has gone.
    pub outage: Option<String>,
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
        Self {
            fate,
            by: Vec::new(),
            reason: None,
            remedy: None,
            warnings: Vec::new(),
            wait_seconds: None,
            outage: None,
        }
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

pub async fn read(
    client: &Client,
    question: &Question<'_>,
    progress: Progress<'_>,
    warnings: &mut Warnings,
) -> Result<Answer> {
    progress("Reading the cluster");
    let (chosen, nodes) = choice::read_nodes(client, question, warnings).await?;
    let turns = choice::split_into_turns(&chosen, question.turns, nodes.as_ref(), warnings)?;
    let mut survey = Survey::of_budgets(client, question.namespace, warnings).await?;
    let places_pods = nodes.is_some() && !question.assume_room;
    // The scheduler needs the pods of every namespace, and a second list of them would take as long as the first.
    let surveys_all_residents = places_pods && question.namespace.is_empty();
    survey.keeps_all_details = surveys_all_residents;
    let is_chosen = |pod: &Pod| chosen.contains(&*pod.node);
    survey.read_pods(is_chosen).await?;
    survey.read_pdbs().await?;
    survey.read_obstacles(|snapshot, pod| is_chosen(pod) && snapshot.wants_surge(pod)).await?;
    if !survey.has_crd() {
        survey.warn(format!("only PodDisruptionBudgets count: {NO_CRD}"));
    }
    let Survey { snapshots, mut cluster, labels, knows_quotas, .. } = survey;
    cluster.now.wall = question.at.unwrap_or(cluster.now.wall);
    let mut inventory = None;
    if places_pods {
        let residents = if surveys_all_residents {
            Residents::InSnapshots
        } else {
            Residents::read(client, warnings).await?
        };
        let inventory = inventory.insert(Inventory { residents, namespaces: labels, ..Inventory::default() });
        if snapshots.values().any(|snapshot| has_claims_on(&chosen, snapshot)) {
            inventory.read_volumes(client, question.namespace, warnings).await?;
        }
    }
    let forecaster = Forecaster {
        snapshots: &snapshots,
        cluster: &cluster,
        nodes: nodes.as_ref(),
        inventory,
        knows_quotas,
        ignored: question.ignored,
    };
    warnings
        .extend(forecaster.needless_ignores().map(|ignored| format!("--ignore {ignored} matches no pod")));
    let drains = forecaster.each(turns, progress)?;
    let mut order = question.nodes.to_vec();
    order.extend(chosen);
    let forecast = question.upgrade.map(|plan| upgrade::forecast(&forecaster, order, plan, progress));
    let finishes = drains.values().all(|drain| drain.finishes)
        && forecast.as_ref().is_none_or(|upgrade| upgrade.finishes);
    Ok(Answer { finishes, drains, forecast })
}

/// Whether a pod on one of these nodes has a PersistentVolumeClaim.
fn has_claims_on(nodes: &BTreeSet<String>, snapshot: &Snapshot) -> bool {
    let mut pods = snapshot.namespace.index().pods.iter().filter(|pod| nodes.contains(&*pod.node));
    pods.any(|pod| snapshot.details.get(&pod.name).is_some_and(|details| !details.needs.claims.is_empty()))
}
