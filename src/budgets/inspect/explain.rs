//! Whether one pod could be evicted, deleted or restarted now, and what would change the answer.

use anyhow::{Context as _, Result};
use kube::Client;
use serde::Serialize;

use super::{
    Warnings,
    snapshot::{Cluster, Ruling, Snapshot},
    status::{Ailing, BudgetReport},
    survey::{NO_CRD, Survey},
};
use crate::budgets::{
    api::Operation,
    checks::{
        pdb::PdbCause,
        refusal::{Cause, Refusal},
    },
    index::{
        pdb::Pdb,
        pod::{NO_PROTECT, Pod, State},
    },
};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub namespace: String,
    pub name: String,
    pub node: Option<String>,
    pub state: &'static str,
    pub workload: Option<String>,
    pub evict: Answer,
    pub delete: Answer,
    /// An image change, or a resize that restarts a container.
    pub restart: Answer,
    pub budgets: Vec<BudgetReport>,
    pub pdbs: Vec<PdbReport>,
    /// Things to do that would end a refusal.
    pub remedies: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub allowed: bool,
    pub refusals: Vec<Refused>,
    /// Why no budget of levee's has a say.
    pub exemption: Option<&'static str>,
    /// What budgets in audit mode would have refused.
    pub audited: Vec<Refused>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refused {
    pub by: Vec<String>,
    pub message: String,
    pub waiting_can_help: bool,
}

#[derive(Debug, Serialize)]
pub struct PdbReport {
    pub name: String,
    /// `None` until Kubernetes has counted it.
    pub counts: Option<PdbCounts>,
    pub unavailable: Vec<Ailing>,
}

#[derive(Debug, Serialize)]
pub struct PdbCounts {
    pub total: i32,
    pub required: i32,
    pub available: i32,
    pub allowed: i32,
}

pub async fn read(
    client: &Client,
    namespace: &str,
    name: &str,
    warnings: &mut Warnings,
) -> Result<Explanation> {
    let mut survey = Survey::of_budgets(client, namespace, warnings).await?;
    survey.read_pods(|pod| *pod.name == *name).await?;
    survey.read_pdbs().await?;
    let mut snapshot = survey.snapshots.remove(namespace).unwrap_or_default();
    let missing = || format!("there is no pod {name} in namespace {namespace}; check its name, and -n");
    let pod = snapshot.namespace.index().pods.get(name).with_context(missing)?.clone();
    snapshot.ensure_visible(&pod, &survey.cluster)?;
    if !survey.has_crd {
        survey.warn(format!("only PodDisruptionBudgets count: {NO_CRD}"));
    }
    Ok(explain(&mut snapshot, &pod, &survey.cluster))
}

fn explain(snapshot: &mut Snapshot, pod: &Pod, cluster: &Cluster) -> Explanation {
    let rulings =
        [Operation::Evict, Operation::Delete, Operation::Update].map(|op| snapshot.rule(pod, op, cluster));
    let refusals = || rulings.iter().flat_map(|ruling| &ruling.refusals);
    let mut remedies = Vec::new();
    for remedy in refusals().map(|refusal| remedy(snapshot, refusal)) {
        if !remedies.contains(&remedy) {
            remedies.push(remedy);
        }
    }
    if refusals().any(|refusal| !matches!(refusal.cause, Cause::Pdb(_))) {
        remedies.push(format!(
            "In an emergency, take the pod out of levee's hands: kubectl annotate -n {} pod/{} {NO_PROTECT}=true",
            snapshot.namespace.name, pod.name
        ));
    }
    let chain = snapshot.namespace.index().owners.chain(pod.owner.as_deref());
    let workload = chain.workload().map(|(owner, _)| owner);
    let [evict, delete, restart] = rulings.map(Answer::from);
    Explanation {
        namespace: snapshot.namespace.name.clone(),
        name: pod.name.to_string(),
        node: (!pod.node.is_empty()).then(|| pod.node.to_string()),
        state: pod.why_unavailable().unwrap_or("Ready"),
        workload: workload.map(|owner| owner.name.to_string()),
        evict,
        delete,
        restart,
        budgets: snapshot
            .budgets_over(pod)
            .map(|budget| BudgetReport::new(snapshot, budget, cluster))
            .collect(),
        pdbs: snapshot.pdbs_over(pod).map(|pdb| PdbReport::new(snapshot, pdb)).collect(),
        remedies,
    }
}

fn remedy(snapshot: &Snapshot, refusal: &Refusal) -> String {
    let (who, cause) = (refusal.names().join(" "), &refusal.cause);
    let edit = format!("kubectl edit -n {} {who}", snapshot.namespace.name);
    match cause {
        Cause::NoRoom { shortage, limit, floor } if shortage.counts.size <= *floor => {
            let total =
                refusal.budget.as_ref().and_then(|name| snapshot.namespace.budget(name)?.settings.total);
            let has_room = |size: &u32| *size > limit.desired(total.unwrap_or(*size));
            // A percentage below 100 leaves room within a hundred replicas.
            let from = shortage.counts.size.max(shortage.counts.desired).saturating_add(1);
            match (from..from.saturating_add(100)).find(has_room) {
                Some(size) => format!("Scale up to {size} replicas, or loosen the budget: {edit}"),
                None => format!("Loosen the budget, which has no room at any size: {edit}"),
            }
        }
        Cause::NoRoom { shortage, .. } | Cause::Unhealthy(shortage) => {
            let recount = shortage
                .recount
                .as_ref()
                .map(|command| format!("; if pods were removed for good: {command}"));
            let verb = if cause.is_hopeless() { "Replace" } else { "Wait for, or mend," };
            format!("{verb} {}{}", shortage.awaited(), recount.unwrap_or_default())
        }
        Cause::OtherDomain { shortage, key, .. } => {
            format!("Finish with the disrupted {key} first: wait for, or mend, {}", shortage.awaited())
        }
        Cause::Fault(fault) => format!("Mend {who}: {fault}"),
        Cause::UnknownMember(hidden) => format!("Let levee read {}: {}", hidden.owner, hidden.cause),
        Cause::Pdb(PdbCause::Several(_)) => {
            format!("Leave the pod under one PodDisruptionBudget only: {edit}")
        }
        Cause::Pdb(PdbCause::Uncounted(_)) => {
            "Try again in a few seconds; if it lasts, check kube-controller-manager".into()
        }
        Cause::Pdb(PdbCause::Spent { status, .. }) if status.expected_pods > 0 => match cause.is_hopeless() {
            true => format!("Scale up, or loosen the PodDisruptionBudget: {edit}"),
            false => format!("Wait for, or mend, the pods of {who}"),
        },
        Cause::Pdb(_) => {
            format!("Use a whole number in minAvailable, which needs no workload's size: {edit}")
        }
        Cause::Yielding | Cause::LedgerFull(_) | Cause::Behind(_) | Cause::Trouble(_) => {
            "Try again in a few seconds".to_owned()
        }
    }
}

impl From<Ruling> for Answer {
    fn from(Ruling { refusals, audited, exemption }: Ruling) -> Self {
        let refused = |refusal: Refusal| Refused {
            by: refusal.names(),
            message: refusal.to_string(),
            waiting_can_help: refusal.cause.waiting_can_help(),
        };
        Self {
            allowed: refusals.is_empty(),
            refusals: refusals.into_iter().map(refused).collect(),
            exemption,
            audited: audited.into_iter().map(refused).collect(),
        }
    }
}

impl PdbReport {
    fn new(snapshot: &Snapshot, pdb: &Pdb) -> Self {
        let is_ailing = |pod: &&Pod| matches!(pod.state, State::Pending | State::NotReady) && pdb.covers(pod);
        let ailing = snapshot.namespace.index().pods.iter().filter(is_ailing);
        Self {
            name: pdb.name.clone(),
            counts: pdb.status.map(|status| PdbCounts {
                total: status.expected_pods,
                required: status.desired_healthy,
                available: status.current_healthy,
                allowed: status.disruptions_allowed,
            }),
            unavailable: ailing
                .filter_map(|pod| Some(Ailing::new(snapshot, pod, pod.why_unavailable()?)))
                .collect(),
        }
    }
}
