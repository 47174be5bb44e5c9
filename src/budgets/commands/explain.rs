//! Whether pods could be evicted, deleted or restarted now, and what would change the answer.

use anyhow::{Context as _, Result};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use super::{
    Fix, ShellCommand, Subject, Warnings, outage,
    probe::{Presence, Probe, Reply},
    snapshot::{Cluster, Ruling, Snapshot},
    status::{BudgetReport, UnavailablePod},
    survey::{NO_CRD, Survey},
};
use crate::{
    budgets::{
        api::{BUDGETS, Operation, OwnerName},
        checks::{gate::Gated, other_domain::OtherDomain, refusal::Refusal},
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
    pub remedies: Vec<Fix>,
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
    pub unavailable: Vec<UnavailablePod>,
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
    survey.read_obstacles(|snapshot, pod| asked_about(pod) && snapshot.wants_surge(pod)).await?;
    if !survey.has_crd() {
        survey.warn(format!("only PodDisruptionBudgets count: {NO_CRD}"));
    }
    let snapshot = survey.snapshots.remove(namespace).unwrap_or_else(|| Snapshot::new(namespace));
    explain(snapshot, survey.cluster, subject, Some(Probe { client, namespace })).await
}

/// Answers from what has been read. What only levee can find out is asked through the `probe`.
pub(super) async fn explain(
    mut snapshot: Snapshot,
    mut cluster: Cluster,
    subject: &Subject,
    probe: Option<Probe<'_>>,
) -> Result<Explanation> {
    let namespace = &snapshot.namespace.name.clone();
    let pods = pods_of(subject, &snapshot).with_context(|| {
        let kind = match subject.kind {
            PODS => "pod",
            BUDGETS => "budget",
            kind => kind.kind,
        };
        format!("there is no {kind} {} in namespace {namespace}; check its name, and -n", subject.name)
    })?;
    // With no node known, a budget with a topology key refuses whenever any domain is disrupted.
    let lacks_nodes = cluster.nodes.is_err();
    if lacks_nodes {
        cluster.nodes = Ok(Default::default());
    }
    let cluster = &cluster;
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
    let answers = if subject.kind == PODS
        && let Some(pod) = answers.pop()
    {
        Answers::Pod(Box::new(pod))
    } else {
        Answers::Group { kind: subject.kind.kind, name: subject.name.clone(), pods: answers }
    };
    Ok(Explanation {
        namespace: namespace.to_owned(),
        answers,
        levee: cluster.levee,
        budgets: budgets.map(|budget| BudgetReport::new(&snapshot, budget, cluster)).collect(),
        pdbs: pdbs.map(|pdb| PdbReport::new(&snapshot, pdb)).collect(),
        remedies,
    })
}

/// The pods that the question is about. `None` if the subject does not exist.
pub(super) fn pods_of(Subject { kind, name }: &Subject, snapshot: &Snapshot) -> Option<Vec<Pod>> {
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
    /// `None` if no dry runs can be made.
    probe: Option<Probe<'a>>,
    /// The user may not list nodes, so levee has to be asked about domains.
    lacks_nodes: bool,
    dry_runs: usize,
    remedies: Vec<Fix>,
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
        let Ruling { mut refusals, audited, exemption, unanswered, gates, .. } =
            self.snapshot.rule(pod, operation, self.cluster);
        if refusals.is_empty() {
            refusals = gates;
        }
        let lacks_nodes = self.lacks_nodes;
        let is_doubtful = |refusal: &Refusal| {
            refusal.cause::<Gated>().is_some() || (lacks_nodes && refusal.cause::<OtherDomain>().is_some())
        };
        let is_in_doubt = !refusals.is_empty() && refusals.iter().all(is_doubtful);
        let reply = if is_in_doubt { self.ask_levee(pod, operation).await } else { Reply::Stopped };
        if reply == Reply::Passed {
            refusals.clear();
        }

        if unanswered {
            self.advise(outage::revive());
        }
        let is_hopeless = refusals.iter().any(|refusal| !refusal.waiting_can_help());
        for refusal in refusals.iter().filter(|refusal| !(is_hopeless && refusal.waiting_can_help())) {
            self.advise(refusal.advice().fix);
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

    fn advise(&mut self, fix: Fix) {
        if !self.remedies.contains(&fix) {
            self.remedies.push(fix);
        }
    }

    async fn ask_levee(&mut self, pod: &Pod, operation: Operation) -> Reply {
        self.dry_runs += 1;
        match self.probe {
            Some(probe) if self.dry_runs <= MAX_DRY_RUNS => probe.disrupt(operation, &pod.name).await,
            _ => Reply::Stopped,
        }
    }

    /// What can be said of a refusal that depends on a gate, or on the domain of a node.
    fn doubt(&self, refusal: &Refusal) -> String {
        let name = refusal.budget.as_deref().unwrap_or_default();
        if refusal.cause::<Gated>().is_some() {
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
fn emergency_exit(namespace: &str, pods: &[PodAnswers]) -> Option<Fix> {
    let is_levees = |refused: &Refused| !refused.by.iter().any(|name| name.starts_with("pdb/"));
    // While levee is down, an eviction fails whatever the pod's annotations.
    let is_held = |pod: &&PodAnswers| {
        let evictions = pod.evict.refusals.iter().filter(|refused| !refused.by.is_empty());
        evictions.chain(&pod.delete.refusals).chain(&pod.restart.refusals).any(is_levees)
    };
    let pod = format!("pod/{}", pods.iter().find(is_held)?.name);
    let command =
        ShellCommand::new(["kubectl", "annotate", "-n", namespace, &pod, &format!("{NO_PROTECT}=true")]);
    Some(Fix::with_command("In an emergency, take the pod out of levee's hands", command))
}

impl PdbReport {
    fn new(snapshot: &Snapshot, pdb: &Pdb) -> Self {
        let unavailable = snapshot
            .pods_under_pdb(&pdb.name)
            .filter(|pod| matches!(pod.state, State::Pending | State::NotReady));
        Self {
            name: pdb.name.clone(),
            counts: pdb.status.map(|status| PdbCounts {
                total: status.expected_pods,
                required: status.desired_healthy,
                available: status.current_healthy,
                allowed: status.disruptions_allowed,
            }),
            unavailable: unavailable
                .filter_map(|pod| Some(UnavailablePod::new(snapshot, pod, pod.why_unavailable()?)))
                .collect(),
        }
    }
}
