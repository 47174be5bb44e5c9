//! Whether pods could be evicted, deleted or restarted now, and what would change the answer.

use anyhow::{Context as _, Result};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use super::{
    Subject, Warnings, outage,
    probe::{Presence, Probe, Reply},
    snapshot::{Cluster, PdbDetails, Ruling, Snapshot, policy_of},
    status::{Ailing, BudgetReport},
    survey::{NO_CRD, Survey},
};
use crate::{
    budgets::{
        api::{BUDGETS, Operation, OwnerName},
        checks::{
            pdb::PdbCause,
            refusal::{Cause, Refusal},
        },
        count::{budget::Budget, members::Membership},
        index::{
            pdb::Pdb,
            pod::{NO_PROTECT, Pod, State},
        },
    },
    runtime::discovery::PODS,
};

/// The most dry runs that one question makes, to ask gates or in place of listing the nodes.
const MAX_DRY_RUNS: usize = 60;

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub namespace: String,
    #[serde(flatten)]
    pub answers: Answers,
    pub levee: Option<Presence>,
    pub budgets: Vec<BudgetReport>,
    pub pdbs: Vec<PdbReport>,
    /// Things to do that would end a refusal.
    pub remedies: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Answers {
    Pod(Box<PodAnswers>),
    /// The active pods of a workload or a budget. Each is answered as if it were the only one to go.
    Group {
        kind: &'static str,
        name: String,
        pods: Vec<PodAnswers>,
    },
}

#[derive(Debug, Serialize)]
pub struct PodAnswers {
    pub name: String,
    pub node: Option<String>,
    pub state: &'static str,
    pub workload: Option<String>,
    pub evict: Answer,
    pub delete: Answer,
    /// An image change, or a resize that restarts a container.
    pub restart: Answer,
    pub pending: Option<Wait>,
}

/// A disruption that was refused and is still wanted, from the pod's `levee.dev/DisruptionPending`.
#[derive(Debug, Serialize)]
pub struct Wait {
    pub operation: &'static str,
    pub caller: String,
    pub since: Timestamp,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub allowed: bool,
    /// False if it is refused only for want of knowing the pod's domain, or its gate's answer.
    pub certain: bool,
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
    subject: &Subject,
    warnings: &mut Warnings,
) -> Result<Explanation> {
    let mut survey = Survey::of_budgets(client, namespace, warnings).await?;
    let asked_about = |pod: &Pod| subject.kind != PODS || *pod.name == *subject.name;
    survey.read_pods(asked_about).await?;
    survey.read_pdbs().await?;
    survey.read_obstacles(asked_about).await?;
    let mut snapshot = survey.snapshots.remove(namespace).unwrap_or_default();
    let pods = pods_of(subject, &snapshot).with_context(|| {
        let kind = match subject.kind {
            PODS => "pod",
            BUDGETS => "budget",
            kind => kind.kind,
        };
        format!("there is no {kind} {} in namespace {namespace}; check its name, and -n", subject.name)
    })?;
    if !survey.has_crd() {
        survey.warn(format!("only PodDisruptionBudgets count: {NO_CRD}"));
    }
    // With no node known, a budget with a topology key refuses whenever any domain is disrupted.
    let lacks_nodes = survey.cluster.nodes.is_err();
    if lacks_nodes {
        survey.cluster.nodes = Ok(Default::default());
    }
    let (cluster, probe) = (&survey.cluster, Probe { client, namespace });
    let mut explainer =
        Explainer { snapshot: &mut snapshot, cluster, probe, lacks_nodes, dry_runs: 0, remedies: Vec::new() };
    let mut answers = Vec::new();
    for pod in &pods {
        answers.push(explainer.answer_for(pod).await?);
    }
    let mut remedies = explainer.remedies;
    remedies.extend(emergency_exit(namespace, &answers));

    let covers = |budget: &&Budget| match subject.kind {
        BUDGETS if budget.name() == subject.name => true,
        _ => pods.iter().any(|pod| budget.covers(pod, snapshot.namespace.index()) != Membership::Out),
    };
    let budgets = snapshot.namespace.budgets().filter(covers);
    let pdbs = snapshot.namespace.index().pdbs.values().filter(|pdb| pods.iter().any(|pod| pdb.covers(pod)));
    Ok(Explanation {
        namespace: namespace.to_owned(),
        answers: match answers.pop_if(|_| subject.kind == PODS) {
            Some(pod) => Answers::Pod(Box::new(pod)),
            None => Answers::Group { kind: subject.kind.kind, name: subject.name.clone(), pods: answers },
        },
        levee: cluster.levee,
        budgets: budgets.map(|budget| BudgetReport::new(&snapshot, budget, cluster)).collect(),
        pdbs: pdbs.map(|pdb| PdbReport::new(&snapshot, pdb)).collect(),
        remedies,
    })
}

/// `None` if the subject does not exist.
fn pods_of(Subject { kind, name }: &Subject, snapshot: &Snapshot) -> Option<Vec<Pod>> {
    let index = snapshot.namespace.index();
    Some(match *kind {
        PODS => vec![index.pods.get(name)?.clone()],
        BUDGETS => {
            let budget = snapshot.namespace.budget(name)?;
            snapshot.pods_under(budget).cloned().collect()
        }
        kind => {
            let (workload, _) = index.owners.watched().get_key_value(&OwnerName::of(kind, name))?;
            snapshot
                .active_pods()
                .filter(|pod| index.owners.chain(pod.owner.as_deref()).names(workload))
                .cloned()
                .collect()
        }
    })
}

struct Explainer<'a> {
    snapshot: &'a mut Snapshot,
    cluster: &'a Cluster,
    probe: Probe<'a>,
    /// The user may not list nodes, so levee has to be asked about domains.
    lacks_nodes: bool,
    dry_runs: usize,
    remedies: Vec<String>,
}

impl Explainer<'_> {
    async fn answer_for(&mut self, pod: &Pod) -> Result<PodAnswers> {
        self.snapshot.ensure_visible(pod, self.cluster)?;
        let workload = self.snapshot.namespace.index().owners.chain(pod.owner.as_deref()).workload();
        Ok(PodAnswers {
            name: pod.name.to_string(),
            node: (!pod.node.is_empty()).then(|| pod.node.to_string()),
            state: pod.why_unavailable().unwrap_or("Ready"),
            workload: workload.map(|(owner, _)| owner.name.to_string()),
            evict: self.answer(pod, Operation::Evict).await,
            delete: self.answer(pod, Operation::Delete).await,
            restart: self.answer(pod, Operation::Update).await,
            pending: pod.pending.as_ref().map(|pending| Wait {
                operation: pending.operation.name(),
                caller: pending.caller.to_string(),
                since: pending.since,
            }),
        })
    }

    async fn answer(&mut self, pod: &Pod, operation: Operation) -> Answer {
        let Ruling { mut refusals, audited, exemption, unanswered, gates } =
            self.snapshot.rule(pod, operation, self.cluster);
        if refusals.is_empty() {
            refusals = gates;
        }
        let lacks_nodes = self.lacks_nodes;
        let is_doubtful = |refusal: &Refusal| match refusal.cause {
            Cause::OtherDomain { .. } => lacks_nodes,
            Cause::Gate(_) => true,
            _ => false,
        };
        let is_in_doubt = !refusals.is_empty() && refusals.iter().all(is_doubtful);
        let reply = if is_in_doubt { self.ask_levee(pod, operation).await } else { Reply::Stopped };
        if reply == Reply::Passed {
            refusals.clear();
        }

        let remedies = refusals.iter().map(|refusal| advice(self.snapshot, refusal));
        for remedy in unanswered.then(|| outage::REVIVE.to_owned()).into_iter().chain(remedies) {
            if !self.remedies.contains(&remedy) {
                self.remedies.push(remedy);
            }
        }
        let refused = |refusal: &Refusal, reply: &Reply| Refused {
            by: refusal.names(),
            message: match reply {
                Reply::Denied(words) => words.clone(),
                _ if is_doubtful(refusal) => self.doubt(refusal),
                _ => refusal.to_string(),
            },
            waiting_can_help: refusal.waiting_can_help(),
        };
        let failure = unanswered.then(|| Refused {
            by: Vec::new(),
            message: outage::failure(operation, &self.snapshot.namespace.name),
            waiting_can_help: false,
        });
        Answer {
            allowed: refusals.is_empty() && !unanswered,
            certain: !is_in_doubt || matches!(reply, Reply::Passed | Reply::Denied(_)),
            refusals: failure.into_iter().chain(refusals.iter().map(|one| refused(one, &reply))).collect(),
            exemption,
            audited: audited.iter().map(|one| refused(one, &Reply::Stopped)).collect(),
        }
    }

    async fn ask_levee(&mut self, pod: &Pod, operation: Operation) -> Reply {
        self.dry_runs += 1;
        match self.dry_runs <= MAX_DRY_RUNS {
            true => self.probe.disrupt(operation, &pod.name).await,
            false => Reply::Stopped,
        }
    }

    /// What can be said of a refusal that depends on a gate, or on the domain of a node.
    fn doubt(&self, refusal: &Refusal) -> String {
        let name = refusal.budget.as_deref().unwrap_or_default();
        if let Cause::Gate(_) = refusal.cause {
            return format!(
                "disruption budget \"{name}\" has room, and would ask the pod's gate. The gate was not asked, \
                 since that takes a dry run which you may not make, or one more than {MAX_DRY_RUNS}"
            );
        }
        let budget = self.snapshot.namespace.budget(name);
        let key = budget.and_then(|budget| budget.settings.topology_key.as_deref()).unwrap_or("domain");
        let disrupted = budget.and_then(|budget| budget.stored.as_ref()?.disrupted_domain.as_deref());
        format!(
            "disruption budget \"{name}\" allows one {key} at a time, and {} is disrupted. This pod may go \
             only if it is there too, which cannot be told because you may not list nodes",
            disrupted.unwrap_or("one")
        )
    }
}

/// How to break glass on the first pod that levee holds, where that would free it.
fn emergency_exit(namespace: &str, pods: &[PodAnswers]) -> Option<String> {
    let is_levees = |refused: &Refused| !refused.by.iter().any(|name| name.starts_with("pdb/"));
    // While levee is down, an eviction fails whatever the pod's annotations.
    let is_held = |pod: &&PodAnswers| {
        let evictions = pod.evict.refusals.iter().filter(|refused| !refused.by.is_empty());
        evictions.chain(&pod.delete.refusals).chain(&pod.restart.refusals).any(is_levees)
    };
    pods.iter().find(is_held).map(|PodAnswers { name, .. }| {
        format!(
            "In an emergency, take the pod out of levee's hands: kubectl annotate -n {namespace} pod/{name} {NO_PROTECT}=true"
        )
    })
}

/// What would end a refusal. It does not advise an edit that a policy or an operator would undo.
pub(super) fn advice(snapshot: &Snapshot, refusal: &Refusal) -> String {
    let (plain, who) = (remedy(snapshot, refusal), refusal.names().join(" "));
    let edit = format!("kubectl edit -n {} {who}", snapshot.namespace.name);
    let Some(change) = plain.strip_suffix(&edit).and_then(|change| change.strip_suffix(": ")) else {
        return plain;
    };
    let policy = refusal.budget.as_ref().and_then(|name| policy_of(snapshot.namespace.budget(name)?));
    let pdb = who.strip_prefix("pdb/").and_then(|name| snapshot.pdb_details.get(name));
    match (policy, pdb) {
        (Some(policy), _) => {
            format!(
                "{change}. BudgetPolicy {policy} made it, and gives way to a budget that you write for these pods"
            )
        }
        (_, Some(PdbDetails { manager: Some(manager), .. })) => {
            format!(
                "{manager} manages {who}, and may keep it shut on purpose: see how its operator has pods moved"
            )
        }
        (_, Some(PdbDetails { limit, .. })) if limit.never_allows() => {
            format!("Loosen the PodDisruptionBudget, which has no room at any size: {edit}")
        }
        _ => plain,
    }
}

fn remedy(snapshot: &Snapshot, refusal: &Refusal) -> String {
    let (who, cause) = (refusal.names().join(" "), &refusal.cause);
    let edit = format!("kubectl edit -n {} {who}", snapshot.namespace.name);
    match cause {
        _ if refusal.relief.is_surging() => {
            "Evict the pod, and again once its replacement is Ready; a drain does both".into()
        }
        Cause::Settling { pod, .. } => format!("Wait until {pod} has settled"),
        Cause::Gate(_) => "Wait until the application's gate says yes".into(),
        Cause::Unlabelled(label) => {
            format!("Give the pod the label {label}, or change the budget's key: {edit}")
        }
        Cause::LastPod => "Wait for another pod of its Deployment to be Ready".into(),
        Cause::RoomTaken(pod) => format!("Wait until {pod} has been moved"),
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
