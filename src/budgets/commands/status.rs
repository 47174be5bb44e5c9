//! Each budget's counts, its mode and what it waits for.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

pub use super::survey::NO_CRD;
use super::{
    Subject, Warnings,
    explain::pods_of,
    outage::DOWN,
    probe::Presence,
    snapshot::{Cluster, Snapshot},
    survey::Survey,
};
use crate::budgets::{
    api::{
        Operation, OwnerName, schedule,
        settings::{BudgetSettings, Options},
    },
    checks::shortage::Shortage,
    count::{Count, Counts, budget::Budget, groups::Groups},
    index::pod::Pod,
};

#[derive(Debug, Default, Serialize)]
pub struct Budgets {
    pub levee: Option<Presence>,
    pub budgets: Vec<BudgetReport>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetReport {
    pub namespace: String,
    pub name: String,
    pub mode: Mode,
    /// Such as `maxUnavailable: 1`.
    pub limit: String,
    pub operations: Vec<&'static str>,
    #[serde(flatten)]
    pub options: Options,
    /// The BudgetPolicy that made it.
    pub policy: Option<String>,
    /// What the next four count: `pods` or `gangs`.
    pub unit: &'static str,
    pub total: u32,
    pub required: u32,
    pub available: u32,
    pub allowed: u32,
    pub workloads: Vec<WorkloadReport>,
    pub unavailable: Vec<UnavailablePod>,
    /// Pods that the workloads want and that do not exist.
    pub missing: u32,
    pub topology_key: Option<String>,
    pub disrupted_domain: Option<String>,
    /// The unavailable and missing pods, in a few words.
    pub waiting_for: Option<String>,
    /// What no waiting will mend.
    pub problem: Option<String>,
    /// Its pods that are annotated `no-protect`.
    pub no_protect: Vec<String>,
    /// Its pods whose disruption was refused and is still wanted.
    pub held: Vec<String>,
    pub shards: Vec<ShardReport>,
    pub gangs: Vec<GangReport>,
    /// Its pods that a surge has detached.
    pub moving: Vec<String>,
    /// The pod that its deadline last let go, until that is replaced.
    pub forced: Option<String>,
    /// Set outside its window and during a freeze.
    pub closed: Option<Closure>,
}

#[derive(Debug, Serialize)]
pub struct Closure {
    /// `None` if it never opens.
    pub until: Option<Timestamp>,
    pub message: String,
}

impl Closure {
    /// `None` unless the budget holds evictions because of the time.
    pub fn of(settings: &BudgetSettings, now: Timestamp) -> Option<Self> {
        let schedule = &settings.schedule;
        if schedule.is_open(now) || !settings.operations.contains(&Operation::Evict) {
            return None;
        }
        let state = if schedule.frozen_until(now).is_some() { "frozen" } else { "closed" };
        let until = schedule::opening(&[schedule], now);
        let message =
            until.map_or(state.to_owned(), |until| format!("{state} until {}", schedule.show(until)));
        Some(Self { until, message })
    }
}

#[derive(Debug, Serialize)]
pub struct ShardReport {
    /// The values of the key's labels, with commas.
    pub name: String,
    pub total: u32,
    pub required: u32,
    pub available: u32,
    pub allowed: u32,
}

#[derive(Debug, Serialize)]
pub struct GangReport {
    pub name: String,
    pub shard: Option<String>,
    pub size: u32,
    /// How many of its pods are available.
    pub available: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Enforce,
    Audit,
    /// Requests in its namespace do not reach levee.
    Off,
}

#[derive(Debug, Serialize)]
pub struct WorkloadReport {
    pub kind: String,
    pub name: String,
    pub size: u32,
}

/// A pod that does not count as available.
#[derive(Debug, Serialize)]
pub struct UnavailablePod {
    pub name: String,
    pub node: Option<String>,
    pub reason: &'static str,
    /// In the words of the kubelet or the scheduler.
    pub detail: Option<String>,
}

/// An empty `namespace` means all. With a `subject`, only the budgets over that are reported. `None` if the CRD is
/// not installed.
pub async fn read(
    client: &Client,
    namespace: &str,
    subject: Option<&Subject>,
    warnings: &mut Warnings,
) -> Result<Option<Budgets>> {
    let mut survey = Survey::of_budgets(client, namespace, warnings).await?;
    if survey.snapshots.values().any(|snapshot| snapshot.namespace.has_budgets()) {
        survey.read_pods(|_| false).await?;
    }
    let mut budgets = Vec::new();
    for snapshot in survey.snapshots.values() {
        let chosen = match subject {
            Some(subject) => budgets_over(subject, snapshot),
            None => snapshot.namespace.budgets().collect(),
        };
        budgets.extend(chosen.into_iter().map(|budget| BudgetReport::new(snapshot, budget, &survey.cluster)));
    }
    Ok(survey.has_crd().then_some(Budgets { levee: survey.cluster.levee, budgets }))
}

fn budgets_over<'a>(subject: &Subject, snapshot: &'a Snapshot) -> Vec<&'a Budget> {
    if let Some(name) = subject.as_budget() {
        return snapshot.namespace.budget(name).into_iter().collect();
    }
    let over_pods = snapshot.namespace.budgets_over(&pods_of(subject, snapshot).unwrap_or_default());
    let (names, workload) = (
        BTreeSet::from_iter(over_pods.iter().map(|budget| budget.name())),
        OwnerName::of(subject.kind, &subject.name),
    );
    let covers =
        |budget: &&Budget| names.contains(budget.name()) || budget.members.workloads.contains(&workload);
    snapshot.namespace.budgets().filter(covers).collect()
}

impl BudgetReport {
    /// Whether it waits for a pod, or something waits for it.
    pub fn waits(&self) -> bool {
        self.waiting_for.is_some() || !self.held.is_empty() || !self.moving.is_empty()
    }

    /// The shards that lack a pod, the gangs that are down, and the pods of surges and deadlines.
    pub fn notes(&self) -> Vec<(String, String)> {
        let shards = self.shards.iter().filter(|shard| shard.available < shard.total).map(|shard| {
            let ShardReport { name, total, required, available, .. } = shard;
            (
                format!("shard {name}"),
                format!("{available} of {total} {} available, {required} required", self.unit),
            )
        });
        let gangs = self.gangs.iter().filter(|gang| gang.available < gang.size).map(|gang| {
            let shard = gang.shard.as_ref().map(|shard| format!(" in shard {shard}")).unwrap_or_default();
            (
                format!("gang {}{shard}", gang.name),
                format!("{} of {} pods available", gang.available, gang.size),
            )
        });
        let pods = self.moving.iter().map(|pod| (pod, "being moved by a surge"));
        let pods =
            pods.chain(self.forced.iter().map(|pod| (pod, "let go by the deadline, and not replaced yet")));
        shards.chain(gangs).chain(pods.map(|(pod, state)| (format!("pod {pod}"), state.to_owned()))).collect()
    }

    pub(super) fn new(snapshot: &Snapshot, budget: &Budget, cluster: &Cluster) -> Self {
        let (settings, count) = (&budget.settings, Count::new(&snapshot.namespace, budget, cluster.view()));
        let (mut counts, mut allowed) = (count.agreed, count.allowed());
        let unreached = cluster.out_of_reach(&snapshot.namespace.name);
        let mut problem = unreached.map(str::to_owned).or_else(|| problem(snapshot, &count, cluster));
        if let Some(cause) = Snapshot::hidden_from_user(&count) {
            let stored = budget.stored.clone().unwrap_or_default();
            let [total, desired] =
                [stored.total_replicas, stored.desired_available].map(|count| count.try_into().unwrap_or(0));
            counts = Counts { total, size: total, desired, ..counts };
            (allowed, problem) = (counts.allowed(), Some(format!("the total is the stored one: {cause}")));
        }
        if cluster.is_down() && unreached.is_none() {
            let failing = settings.operations.intersection(&snapshot.fails_closed);
            let failing: Vec<_> = failing.map(|operation| operation.name()).collect();
            if failing.is_empty() {
                problem = Some(format!("{DOWN}: requests pass unjudged"));
            } else {
                allowed = 0;
                problem = Some(format!("{DOWN}: {} requests fail", failing.join(", ")));
            }
        }
        let no_protect = snapshot.pods_under(budget).filter(|pod| pod.no_protect);
        let mut unavailable = Vec::new();
        for (pod, why) in count.unavailable() {
            let mut report = UnavailablePod::new(snapshot, pod, why);
            if let Some(left) = count.settling.get(&pod.name) {
                report.detail = Some(format!("for {} s more", left.as_secs() + 1));
            }
            unavailable.push(report);
        }
        let missing =
            if count.groups.is_some() { count.pods.size } else { counts.size }.saturating_sub(count.active);
        let moving = snapshot.pods_under(budget).filter(|pod| pod.detached().is_some());
        let workloads = budget.sizing.parts.iter().filter_map(|(owner, part)| {
            let name = &owner.as_ref()?.name;
            Some(WorkloadReport { kind: name.kind.to_string(), name: name.name.to_string(), size: part.size })
        });
        Self {
            namespace: snapshot.namespace.name.clone(),
            name: budget.name().to_owned(),
            mode: match (unreached, settings.audit) {
                (Some(_), _) => Mode::Off,
                (None, true) => Mode::Audit,
                (None, false) => Mode::Enforce,
            },
            limit: settings.limit.to_string(),
            operations: settings.operations.iter().map(|operation| operation.name()).collect(),
            options: settings.into(),
            policy: budget.metadata.policy().map(str::to_owned),
            unit: if settings.gang_key.is_empty() { "pods" } else { "gangs" },
            total: counts.total,
            required: counts.desired,
            available: counts.available,
            allowed,
            workloads: workloads.collect(),
            waiting_for: (missing > 0 || !unavailable.is_empty()).then(|| Shortage::of(&count).awaited()),
            unavailable,
            missing,
            topology_key: settings.topology_key.clone(),
            disrupted_domain: budget.stored.as_ref().and_then(|stored| stored.disrupted_domain.clone()),
            problem,
            no_protect: no_protect.map(|pod| pod.name.to_string()).collect(),
            held: snapshot
                .pods_under(budget)
                .filter(|pod| pod.pending.is_some())
                .map(|pod| pod.name.to_string())
                .collect(),
            shards: count.groups.iter().filter(|groups| groups.has_shards()).flat_map(shards).collect(),
            gangs: count.groups.iter().filter(|groups| groups.has_gangs()).flat_map(gangs).collect(),
            moving: moving.map(|pod| pod.name.to_string()).collect(),
            forced: count.forced.as_ref().map(|forced| forced.pod.clone()),
            closed: Closure::of(settings, cluster.now.wall),
        }
    }
}

fn shards(groups: &Groups<'_>) -> impl Iterator<Item = ShardReport> {
    groups.shards().map(|(name, counts)| ShardReport {
        name: name.to_owned(),
        total: counts.total,
        required: counts.desired,
        available: counts.available,
        allowed: counts.allowed(),
    })
}

fn gangs(groups: &Groups<'_>) -> impl Iterator<Item = GangReport> {
    groups.all().map(|(shard, gang, group)| GangReport {
        name: gang.clone(),
        shard: groups.has_shards().then(|| shard.clone()),
        size: group.size,
        available: group.available,
    })
}

fn problem(snapshot: &Snapshot, count: &Count<'_>, cluster: &Cluster) -> Option<String> {
    let Counts { size, desired, available, .. } = count.agreed;
    match count.problem() {
        Some((_, message)) => Some(message),
        None if size == 0 && available == 0 => Some("it covers no pods".into()),
        None if size <= desired && count.allowed() == 0 && !snapshot.surges_make_room(count, cluster) => {
            Some("no room even with every pod available".into())
        }
        None => None,
    }
}

impl UnavailablePod {
    pub(super) fn new(snapshot: &Snapshot, pod: &Pod, reason: &'static str) -> Self {
        Self {
            name: pod.name.to_string(),
            node: (!pod.node.is_empty()).then(|| pod.node.to_string()),
            reason,
            detail: snapshot.details.get(&pod.name).and_then(|details| details.complaint.clone()),
        }
    }
}
