//! What `kubectl drain` would do to some nodes, without doing it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde::Serialize;

use super::{
    Fix, Warnings,
    demands::Census,
    hosts::{Host, Hosts},
    probe::Presence,
    rehearsal::{self, Rehearsal},
    room::Room,
    snapshot::{Cluster, Snapshot},
    survey::{NO_CRD, Survey},
};
use crate::{
    budgets::index::pod::{Pod, PodObject, State},
    runtime::discovery::NODES,
};

/// A pod that outlives its grace period by this much is not merely slow.
const OVERDUE: SignedDuration = SignedDuration::from_mins(1);

pub struct Question<'a> {
    pub nodes: &'a [String],
    /// Chooses the nodes if none is named. An empty one chooses all.
    pub selector: &'a str,
    pub turns: Turns<'a>,
    /// Empty for all.
    pub namespace: &'a str,
    /// Whether every replacement finds a node, whatever the nodes of today say.
    pub assume_room: bool,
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
type Plan = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub nodes: BTreeSet<String>,
    pub finishes: bool,
    pub levee: Option<Presence>,
    /// Without these `kubectl drain` does not start.
    pub flags: BTreeSet<&'static str>,
    pub pods: Vec<PodForecast>,
    /// What can make a real drain go otherwise.
    pub not_considered: Vec<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct PodForecast {
    pub namespace: String,
    pub name: String,
    pub node: String,
    #[serde(flatten)]
    pub outlook: Outlook,
}

#[derive(Debug, Serialize)]
pub struct Outlook {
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

impl From<Fate> for Outlook {
    fn from(fate: Fate) -> Self {
        Self { fate, by: Vec::new(), reason: None, remedy: None, warnings: Vec::new() }
    }
}

impl Fate {
    pub(super) fn because(self, reason: impl Into<String>) -> Outlook {
        Outlook { reason: Some(reason.into()), ..self.into() }
    }
}

impl Outlook {
    pub(super) fn remedied_by(self, remedy: impl Into<Fix>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

/// A forecast for each turn, by its name. Each starts from the cluster as it is now.
pub async fn read(
    client: &Client,
    question: &Question<'_>,
    warnings: &mut Warnings,
) -> Result<BTreeMap<String, Forecast>> {
    let (chosen, hosts) = read_nodes(client, question, warnings).await?;
    let plan = plan(&chosen, question.turns, hosts.as_ref(), warnings)?;
    let mut survey = Survey::of_budgets(client, question.namespace, warnings).await?;
    let is_chosen = |pod: &Pod| chosen.contains(&*pod.node);
    survey.read_pods(is_chosen).await?;
    survey.read_pdbs().await?;
    survey.read_obstacles(is_chosen).await?;
    if !survey.has_crd() {
        survey.warn(format!("only PodDisruptionBudgets count: {NO_CRD}"));
    }
    let census = match hosts.is_some() && !question.assume_room {
        true => Some(Census::read(client, question.namespace, &chosen).await?),
        false => None,
    };
    let stage =
        Stage { snapshots: &survey.snapshots, cluster: &survey.cluster, hosts: hosts.as_ref(), census };
    plan.into_iter().map(|(name, nodes)| Ok((name, stage.forecast(nodes)?))).collect()
}

/// All that has been read.
pub(super) struct Stage<'a> {
    pub snapshots: &'a BTreeMap<String, Snapshot>,
    pub cluster: &'a Cluster,
    pub hosts: Option<&'a Hosts>,
    /// `None` if every replacement is taken to find a node.
    pub census: Option<Census>,
}

impl Stage<'_> {
    pub fn forecast(&self, nodes: BTreeSet<String>) -> Result<Forecast> {
        let (mut flags, mut pods, cluster) = (BTreeSet::new(), Vec::new(), self.cluster.draining(&nodes));
        let (mut originals, mut rehearsals) = (Vec::new(), Vec::new());
        for snapshot in self.snapshots.values() {
            let mut leaving = Vec::new();
            for pod in snapshot.namespace.index().pods.iter().filter(|pod| nodes.contains(&*pod.node)) {
                let Some(details) = snapshot.details.get(&pod.name) else { continue };
                match passed_over(snapshot, pod, details, &mut flags) {
                    Some(outlook) => pods.push(self.pod_forecast(snapshot, pod, outlook)),
                    None => {
                        snapshot.ensure_visible(pod, self.cluster)?;
                        leaving.push(pod.clone());
                    }
                }
            }
            if !leaving.is_empty() {
                originals.push(snapshot);
                rehearsals.push(Rehearsal::new(snapshot.clone(), &cluster, leaving));
            }
        }
        let room =
            self.hosts.zip(self.census.as_ref()).map(|(hosts, census)| Room::new(hosts, &nodes, census));
        rehearsal::play(&mut rehearsals, room);
        for (snapshot, rehearsal) in originals.into_iter().zip(rehearsals) {
            let outlooks = rehearsal.into_outlooks().into_iter();
            pods.extend(outlooks.map(|(pod, outlook)| self.pod_forecast(snapshot, &pod, outlook)));
        }
        pods.sort_by_cached_key(|pod| (pod.outlook.fate, pod.namespace.clone(), pod.name.clone()));
        let finishes = pods.iter().all(|pod| pod.outlook.fate < Fate::Stuck);
        Ok(Forecast {
            nodes,
            finishes,
            levee: self.cluster.levee,
            flags,
            pods,
            not_considered: self.unknown_to_commands().chain(self.blind_spots()).collect(),
        })
    }

    fn pod_forecast(&self, snapshot: &Snapshot, pod: &Pod, mut outlook: Outlook) -> PodForecast {
        if matches!(outlook.fate, Fate::Now | Fate::Waits) {
            let host = self.hosts.and_then(|hosts| hosts.get(&*pod.node));
            let details = snapshot.details.get(&pod.name).map(|details| &**details);
            outlook = hangs(pod, details, host, self.cluster.now.wall).unwrap_or(outlook);
        }
        let (name, node) = (pod.name.to_string(), pod.node.to_string());
        PodForecast { namespace: snapshot.namespace.name.clone(), name, node, outlook }
    }

    /// What only the running levee knows.
    fn unknown_to_commands(&self) -> impl Iterator<Item = &'static str> {
        let settings =
            || self.snapshots.values().flat_map(|s| s.namespace.budgets()).map(|budget| &budget.settings);
        let has_gates = settings().any(|settings| settings.gate.is_some());
        let needs_remedies = settings().any(|settings| settings.surges() || settings.deadline.is_some());
        [(has_gates, "what gates will answer"), (needs_remedies, "whether levee has its role for remedies")]
            .into_iter()
            .filter_map(|(matters, what)| matters.then_some(what))
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        let Some(census) = &self.census else {
            return vec!["whether replacements find a node", "other webhooks"];
        };
        let unread = [
            (census.loads.is_none(), "free resources (you may not list all pods)"),
            (census.lacks_volumes, "volumes (you may not list them or their claims)"),
        ];
        let unread = unread.into_iter().filter_map(|(is_unread, what)| is_unread.then_some(what));
        unread
            .chain([
                "pod affinity",
                "host ports",
                "attach limits",
                "preemption",
                "autoscalers",
                "other webhooks",
            ])
            .collect()
    }
}

/// The chosen nodes, and all nodes if the user may list them.
async fn read_nodes(
    client: &Client,
    question: &Question<'_>,
    warnings: &mut Warnings,
) -> Result<(BTreeSet<String>, Option<Hosts>)> {
    let Question { nodes, selector, namespace, turns, .. } = *question;
    let mut chosen: BTreeSet<String> = nodes.iter().cloned().collect();
    let needs_no_list = !namespace.is_empty() && !nodes.is_empty() && !matches!(turns, Turns::EachValue(_));
    let api = NODES.preferred().api(client, "");
    let hosts: Hosts = match api.list::<Host>("").await {
        Ok(hosts) => hosts.into_iter().map(|host| (host.metadata.name.clone(), host)).collect(),
        Err(error) if error.is_forbidden() && needs_no_list => {
            warnings
                .push("you may not list nodes: assuming that these exist and that others have room".into());
            return Ok((chosen, None));
        }
        Err(error) => return Err(error.advice("list nodes")),
    };
    if nodes.is_empty() {
        let selected =
            api.list::<Host>(selector).await.map_err(|error| error.advice("select nodes with -l"))?;
        chosen.extend(selected.into_iter().map(|host| host.metadata.name));
    }
    match chosen.iter().find(|name| !hosts.contains_key(*name)) {
        Some(name) => bail!("there is no node {name}; see `kubectl get nodes`"),
        None if hosts.is_empty() => bail!("the cluster has no nodes"),
        None if chosen.is_empty() => {
            bail!("no node matches {selector}; see `kubectl get nodes --show-labels`")
        }
        None => Ok((chosen, Some(hosts))),
    }
}

fn plan(
    chosen: &BTreeSet<String>,
    turns: Turns<'_>,
    hosts: Option<&Hosts>,
    warnings: &mut Warnings,
) -> Result<Plan> {
    let mut plan = Plan::new();
    for node in chosen {
        let turn = match turns {
            Turns::Together => Some(""),
            Turns::EachNode => Some(node.as_str()),
            Turns::EachValue(label) => hosts.and_then(|hosts| hosts.get(node)?.label(label)),
        };
        turn.into_iter().for_each(|turn| _ = plan.entry(turn.to_owned()).or_default().insert(node.clone()));
    }
    if let Turns::EachValue(label) = turns {
        match chosen.len() - plan.values().map(BTreeSet::len).sum::<usize>() {
            0 => {}
            _ if plan.is_empty() => {
                bail!("no chosen node has the label {label}; see `kubectl get nodes --show-labels`")
            }
            left => warnings.push(format!("nodes without the label {label} are not checked, here {left}")),
        }
    }
    Ok(plan)
}

/// Applies `kubectl drain`'s own filters, and notes the flags that they ask for.
fn passed_over(
    snapshot: &Snapshot,
    pod: &Pod,
    details: &PodObject,
    flags: &mut BTreeSet<&'static str>,
) -> Option<Outlook> {
    if details.is_mirror() {
        return Some(Fate::Stays.because("a mirror pod"));
    }
    if pod.state == State::Finished {
        return None;
    }
    match pod.owner.as_deref() {
        Some(owner) if &*owner.name.kind != "DaemonSet" => {}
        Some(owner) if !snapshot.namespace.index().owners.needs_lookup(owner) => {
            flags.insert("--ignore-daemonsets");
            return Some(Fate::Stays.because("a DaemonSet's pod"));
        }
        _ => _ = flags.insert("--force"),
    }
    flags.extend(details.has_empty_dir().then_some("--delete-emptydir-data"));
    None
}

/// A drain waits until an evicted pod is gone. This says why one would not be.
fn hangs(pod: &Pod, details: Option<&PodObject>, host: Option<&Host>, now: Timestamp) -> Option<Outlook> {
    if pod.state != State::Finished && host.is_some_and(|host| !host.is_ready()) {
        let stuck =
            Fate::Stuck.because("its node is not Ready, so no kubelet will confirm that it has stopped");
        return Some(stuck.remedied_by("Bring the node back, or delete it once you are sure that it is off"));
    }
    let metadata = &details?.metadata;
    let due = metadata.deletion_timestamp.filter(|due| now.duration_since(*due) > OVERDUE)?;
    let (cause, remedy) = match metadata.finalizers.join(", ").as_str() {
        "" => ("check its kubelet".to_owned(), "Look in the kubelet's log for why the pod does not stop"),
        names => {
            (format!("it waits for the finalizers {names}"), "Mend the controllers that own those finalizers")
        }
    };
    Some(Fate::Stuck.because(format!("it should have been gone by {due}; {cause}")).remedied_by(remedy))
}
