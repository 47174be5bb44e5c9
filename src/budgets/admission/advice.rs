//! Warnings about a valid budget that will not do what its author hopes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kube::api::ListParams;
use serde::de::IgnoredAny;

use super::Admission;
use crate::{
    budgets::{
        api::{
            Operation, Owner,
            settings::{BudgetSettings, ROLLOUTS, TOPOLOGY_KEY, Target},
        },
        count::{
            groups::values,
            members::{Members, Membership},
            remembered::Remembered,
            sizing::Sizer,
        },
        index::{
            Index,
            kinds::DEPLOYMENTS,
            owners::Lookup,
            workload::{Size, Workload},
        },
    },
    runtime::discovery::NODES,
};

/// The workload is often a few lines above in the same file, and a watch needs a moment to show it.
const WATCH_DELAY: Duration = Duration::from_millis(200);

pub async fn on(
    Admission { driver, exemptions }: &Admission,
    namespace: &str,
    settings: &BudgetSettings,
) -> Vec<String> {
    let mut advice = match &settings.target {
        Some(Target::Workload(target)) => match driver.live.owner(namespace, target).await {
            Lookup::Found(workload) => {
                let pods = if let Size::Pods(pods) = workload.size { pods } else { 0 };
                on_limit(settings, pods, &[(target, &*workload)])
            }
            Lookup::Gone => guards_nothing(settings, format!("{} does not exist", target.name)),
            Lookup::Failed(_) => on_limit(settings, 0, &[]),
        },
        Some(target) => {
            let look = || {
                driver
                    .with_namespace(namespace, |found| on_selector(settings, target, found.index()))
                    .flatten()
            };
            match look() {
                Some(advice) => advice,
                None => {
                    tokio::time::sleep(WATCH_DELAY).await;
                    look().unwrap_or_else(|| {
                        guards_nothing(settings, "the selector matches no pod or workload".into())
                    })
                }
            }
        }
        None => Vec::new(),
    };
    if settings.has_groups() {
        advice.extend(driver.with_namespace(namespace, |found| on_groups(settings, found.index())).flatten());
    }
    if let Some(key) = &settings.topology_key {
        let nodes = NODES.preferred().api(&driver.context.client, "");
        if let Ok(None) = nodes.first::<IgnoredAny>(ListParams::default().labels(key)).await {
            advice.push(format!(
                "no node has the label {key}, so with this {TOPOLOGY_KEY} pods go only one at a time"
            ));
        }
    }
    if exemptions.namespaces.contains(namespace) {
        advice.push(format!(
            "levee does not guard pods in namespace {namespace}, so this budget has no effect"
        ));
    }
    advice
}

fn guards_nothing(settings: &BudgetSettings, cause: String) -> Vec<String> {
    [vec![format!("{cause}, so this budget guards nothing yet")], on_limit(settings, 0, &[])].concat()
}

/// `None` if it selects nothing.
fn on_selector(settings: &BudgetSettings, target: &Target, index: &Index) -> Option<Vec<String>> {
    let members = Some(Members::find(target, index).0).filter(|members| !members.is_empty())?;
    let sizing = Sizer { target, index, members: &members, falls_at: None }.size(&mut Remembered::default());
    let workloads =
        sizing.parts.keys().flatten().filter_map(|owner| Some((owner, index.owners.link(owner).found()?)));
    Some(on_limit(settings, if sizing.gap.is_none() { sizing.size() } else { 0 }, &Vec::from_iter(workloads)))
}

/// Goes by the pods that there are now.
fn on_groups(settings: &BudgetSettings, index: &Index) -> Option<String> {
    let (target, mut shards) = (settings.target.as_ref()?, BTreeMap::<_, BTreeSet<_>>::new());
    for pod in
        index.pods.iter().filter(|pod| pod.is_active() && target.covers(pod, &index.owners) == Membership::In)
    {
        match (values(&settings.shard_key, pod), values(&settings.gang_key, pod)) {
            (Ok(shard), Ok(gang)) => shards
                .entry(shard)
                .or_default()
                .insert(if settings.gang_key.is_empty() { pod.name.to_string() } else { gang }),
            (Err(label), _) | (_, Err(label)) => {
                return Some(format!(
                    "pod {} lacks the label {label}, so this budget never allows its disruption",
                    pod.name
                ));
            }
        };
    }
    let (limit, unit) = (settings.limit, if settings.gang_key.is_empty() { "pods" } else { "gangs" });
    let mut sizes = shards.iter().map(|(shard, units)| (shard, units.len() as u32));
    let (shard, size) = sizes
        .find(|(_, size)| !limit.never_allows() && limit.desired(settings.total.unwrap_or(*size)) >= *size)?;
    let place = if settings.shard_key.is_empty() { String::new() } else { format!(" in shard {shard}") };
    Some(format!(
        "with {size} {unit}{place}, {limit} never allows a disruption, so it will block node drains"
    ))
}

/// `size` is zero if it is not known.
fn on_limit(settings: &BudgetSettings, size: u32, workloads: &[(&Owner, &Workload)]) -> Vec<String> {
    let (limit, mut advice) = (settings.limit, Vec::new());
    // Gangs and shards have sizes of their own.
    let size = if settings.has_groups() { 0 } else { size };
    let is_shut = limit.never_allows() || (size > 0 && limit.desired(settings.total.unwrap_or(size)) >= size);
    if is_shut {
        let when = if limit.never_allows() { String::new() } else { format!("with {size} replicas, ") };
        advice.push(format!("{when}{limit} never allows a disruption, so it will block node drains"));
    }
    let holds_rollouts =
        is_shut && !settings.frees_rollouts && settings.operations.contains(&Operation::Delete);
    for (Owner { name, .. }, workload) in workloads {
        if workload.recreates {
            advice.push(format!("{name} has the Recreate strategy; its rollouts stop every pod regardless"));
        } else if holds_rollouts && workload.rollout.rolls && workload.rollout.max_surge == 0 {
            // A Deployment counts a pod as gone once it has asked for that, and so surges after all.
            let way = if name.is_a(DEPLOYMENTS) { " within maxSurge: 0" } else { "" };
            advice.push(format!(
                "a rollout of {name} can never finish{way}; set {ROLLOUTS}: free to let it through"
            ));
        }
    }
    advice
}
