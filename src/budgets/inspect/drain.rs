//! What `kubectl drain` would do to some nodes, without doing it.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde::Serialize;

use super::{
    Warnings,
    hosts::{Host, Hosts},
    probe::Presence,
    rehearsal::Rehearsal,
    snapshot::Snapshot,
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
    /// Chooses the nodes if none is named.
    pub selector: &'a str,
    /// Empty for all.
    pub namespace: &'a str,
    /// Whether every replacement finds a node, whatever the nodes of today say.
    pub assume_room: bool,
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub nodes: BTreeSet<String>,
    pub finishes: bool,
    pub levee: Option<Presence>,
    /// Without these `kubectl drain` does not start.
    pub flags: BTreeSet<&'static str>,
    pub pods: Vec<PodForecast>,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// A drain leaves it alone.
    Stays,
    Now,
    /// It goes once the replacements of others are Ready.
    Waits,
    /// It goes only if something recovers that the drain does not mend.
    Stuck,
    /// It goes only if somebody changes something.
    Never,
}

impl Fate {
    pub fn because(self, reason: impl Into<String>) -> Outlook {
        Outlook { fate: self, by: Vec::new(), reason: Some(reason.into()) }
    }
}

pub async fn read(client: &Client, question: &Question<'_>, warnings: &mut Warnings) -> Result<Forecast> {
    let (nodes, hosts) = read_nodes(client, question, warnings).await?;
    let is_drained = |pod: &Pod| nodes.contains(&*pod.node);
    let mut survey = Survey::of_budgets(client, question.namespace, warnings).await?;
    survey.read_pods(is_drained).await?;
    survey.read_pdbs().await?;
    if !survey.has_crd() {
        survey.warn(format!("only PodDisruptionBudgets count: {NO_CRD}"));
    }

    let (mut flags, mut pods, cluster) = (BTreeSet::new(), Vec::new(), &survey.cluster);
    for snapshot in survey.snapshots.values_mut() {
        let (mut outlooks, mut leaving) = (Vec::new(), Vec::new());
        for pod in snapshot.namespace.index().pods.iter().filter(|pod| is_drained(pod)) {
            let Some(details) = snapshot.details.get(&pod.name) else { continue };
            match passed_over(snapshot, pod, details, &mut flags) {
                Some(outlook) => outlooks.push((pod.clone(), outlook)),
                None => {
                    snapshot.ensure_visible(pod, cluster)?;
                    leaving.push(pod.clone());
                }
            }
        }
        let room = hosts.as_ref().filter(|_| !question.assume_room);
        outlooks.extend(Rehearsal::new(snapshot, cluster, room).run(leaving));
        for (pod, mut outlook) in outlooks {
            if matches!(outlook.fate, Fate::Now | Fate::Waits) {
                let host = hosts.as_ref().and_then(|hosts| hosts.get(&*pod.node));
                let hangs = hangs(&pod, snapshot.details.get(&pod.name), host, cluster.now.wall);
                outlook = hangs.map_or(outlook, |reason| Fate::Stuck.because(reason));
            }
            let (name, node) = (pod.name.to_string(), pod.node.to_string());
            pods.push(PodForecast { namespace: snapshot.namespace.name.clone(), name, node, outlook });
        }
    }
    pods.sort_by_cached_key(|pod| (pod.outlook.fate, pod.namespace.clone(), pod.name.clone()));
    let finishes = pods.iter().all(|pod| pod.outlook.fate < Fate::Stuck);
    Ok(Forecast { nodes, finishes, levee: cluster.levee, flags, pods })
}

/// The nodes to drain, and every node as it will be once those are cordoned.
async fn read_nodes(
    client: &Client,
    question: &Question<'_>,
    warnings: &mut Warnings,
) -> Result<(BTreeSet<String>, Option<Hosts>)> {
    let Question { nodes, selector, namespace, .. } = *question;
    let mut drained: BTreeSet<String> = nodes.iter().cloned().collect();
    let api = NODES.preferred().api(client, "");
    let mut hosts: Hosts = match api.list::<Host>("").await {
        Ok(hosts) => hosts.into_iter().map(|host| (host.metadata.name.clone(), host)).collect(),
        Err(error) if error.is_forbidden() && !namespace.is_empty() && !nodes.is_empty() => {
            warnings
                .push("you may not list nodes: assuming that these exist and that others have room".into());
            return Ok((drained, None));
        }
        Err(error) => return Err(error.advice("list nodes")),
    };
    if nodes.is_empty() {
        let chosen =
            api.list::<Host>(selector).await.map_err(|error| error.advice("select nodes with -l"))?;
        drained.extend(chosen.into_iter().map(|host| host.metadata.name));
        if drained.is_empty() {
            bail!("no node matches {selector}; see `kubectl get nodes --show-labels`");
        }
    }
    for name in &drained {
        let Some(host) = hosts.get_mut(name) else {
            bail!("there is no node {name}; see `kubectl get nodes`")
        };
        host.cordon();
    }
    Ok((drained, Some(hosts)))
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
fn hangs(pod: &Pod, details: Option<&PodObject>, host: Option<&Host>, now: Timestamp) -> Option<String> {
    if pod.state != State::Finished && host.is_some_and(|host| !host.is_ready()) {
        return Some("its node is not Ready, so no kubelet will confirm that it has stopped".into());
    }
    let metadata = &details?.metadata;
    let due = metadata.deletion_timestamp.filter(|due| now.duration_since(*due) > OVERDUE)?;
    Some(match metadata.finalizers.join(", ").as_str() {
        "" => format!("it should have been gone by {due}; check its kubelet"),
        finalizers => format!("it should have been gone by {due}; it waits for the finalizers {finalizers}"),
    })
}
