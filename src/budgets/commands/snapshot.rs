//! One namespace as it was read, and what a request in it would meet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::bail;

use super::{details::PodDetails, forecast::quotas::Quotas, outage::UNJUDGED, probe::Presence};
use crate::budgets::{
    api::{Need, Operation, Owner, OwnerName, settings::Target},
    checks::{
        assessment::{Assessment, assess, by_pdbs},
        disruption::Disruption,
        gate::Gated,
        no_room::NoRoom,
        pdb::HeldByPdb,
        refusal::Refusal,
    },
    count::{
        Count,
        budget::Budget,
        fault::Fault,
        line::Line,
        namespace::Namespace,
        view::{Now, View},
    },
    index::{
        Nodes,
        node::{Drain, Drains},
        owners::Lookup,
        pod::Pod,
        workload::{Failure, Size, Workload},
    },
};

/// What holds for every namespace.
#[derive(Clone)]
pub struct Cluster {
    pub now: Now,
    /// The labels of the nodes, or why the user cannot list them.
    pub nodes: Result<Arc<Nodes>, String>,
    pub drains: Drains,
    /// The order of the drains, as far as the namespaces that were read tell.
    pub line: Option<Line>,
    pub reach: Reach,
    /// Whether levee answers. `None` if no answer depends on that.
    pub levee: Option<Presence>,
}

/// The namespaces whose requests the API server sends to levee.
#[derive(Clone)]
pub enum Reach {
    Nowhere,
    AllBut(BTreeSet<String>),
}

impl Cluster {
    pub fn view(&self) -> View<'_> {
        View {
            drains: Some(&self.drains),
            line: self.line.as_ref(),
            ..View::complete(self.now, self.nodes.as_deref().ok())
        }
    }

    /// The cluster as it would be once `nodes` are cordoned. A rehearsal has no clock by which a node's claim
    /// on room would end, so none has one.
    pub fn draining(&self, nodes: &BTreeSet<String>) -> Self {
        let mut cluster = Self { line: None, ..self.clone() };
        for node in nodes {
            let drain = cluster.drains.entry(node.clone()).or_default();
            *drain = Drain { cordoned: true, ..*drain }.follow(*drain, self.now.wall);
        }
        cluster
    }

    pub fn is_down(&self) -> bool {
        self.levee == Some(Presence::Down)
    }

    /// Why levee never hears of requests in `namespace`.
    pub fn out_of_reach(&self, namespace: &str) -> Option<&'static str> {
        match &self.reach {
            Reach::Nowhere => Some("levee's webhook is not registered"),
            Reach::AllBut(skipped) => skipped.contains(namespace).then_some("levee skips this namespace"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub namespace: Namespace,
    /// The details of the pods that were asked about, and those that are unavailable.
    pub details: Arc<BTreeMap<Arc<str>, Arc<PodDetails>>>,
    /// The names of the active pods that each PodDisruptionBudget covered when it was read.
    pub pdb_pods: Arc<BTreeMap<String, Vec<Arc<str>>>>,
    pub quotas: Quotas,
    /// By ReplicaSet, why levee would not begin a surge, where only live reads show that.
    pub obstacles: BTreeMap<Owner, String>,
    /// The operations that the API server sends to levee here. `None` if its entries could not be read.
    pub routed: Option<BTreeSet<Operation>>,
    /// The operations that fail here while levee is down.
    pub fails_closed: BTreeSet<Operation>,
}

/// What a request would meet.
#[derive(Default)]
pub struct Ruling {
    /// Empty if the request would be admitted. Hopeless ones come first.
    pub refusals: Vec<Refusal>,
    /// What budgets in audit mode would have refused.
    pub audited: Vec<Refusal>,
    /// Why no budget has a say, if none has.
    pub exemption: Option<&'static str>,
    /// The API server fails it, because levee is down.
    pub unanswered: bool,
    /// The enforcing budgets that would go on to ask the pod's gate. A snapshot cannot.
    pub gates: Vec<Refusal>,
    /// The enforcing budgets that admit it only because a deadline has passed.
    pub forced: Vec<String>,
}

impl Snapshot {
    pub fn new(name: &str) -> Self {
        Self { namespace: Namespace::new(name), ..Self::default() }
    }

    pub fn budget_names(&self) -> Vec<String> {
        self.namespace.budgets().map(|budget| budget.name().to_owned()).collect()
    }

    pub fn active_pods(&self) -> impl Iterator<Item = &Pod> {
        self.namespace.index().pods.iter().filter(|pod| pod.is_active())
    }

    /// The active pods that a budget covers, or may cover, in name order.
    pub fn pods_under<'a>(&'a self, budget: &'a Budget) -> impl Iterator<Item = &'a Pod> {
        let index = self.namespace.index();
        let mut pods = Vec::from_iter(budget.pods(index).chain(budget.possible_pods(index)));
        pods.sort_by_key(|pod| &pod.name);
        pods.into_iter()
    }

    /// In name order.
    pub fn pods_under_pdb<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pdb_pods.get(name).into_iter().flatten().filter_map(|name| self.namespace.index().pods.get(name))
    }

    /// Finds the pods of each PodDisruptionBudget, once both have been read.
    pub fn match_pdbs(&mut self) {
        let mut pdb_pods = BTreeMap::<String, Vec<_>>::new();
        for pod in self.active_pods() {
            for pdb in self.namespace.index().pdbs.covering(pod) {
                pdb_pods.entry(pdb.name.clone()).or_default().push(pod.name.clone());
            }
        }
        self.pdb_pods = Arc::new(pdb_pods);
    }

    /// The budgets that cover a pod, or may cover it.
    pub fn budgets_over<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Budget> {
        self.namespace.budgets_over([pod]).into_iter()
    }

    /// A copy in which these pods, and no others, are judged as here.
    pub fn excerpt(&self, pods: &[Pod]) -> Self {
        Self {
            namespace: self.namespace.excerpt(pods, |name| self.pods_under_pdb(name).collect()),
            details: self.details.clone(),
            pdb_pods: self.pdb_pods.clone(),
            quotas: self.quotas.clone(),
            obstacles: BTreeMap::new(),
            routed: self.routed.clone(),
            fails_closed: self.fails_closed.clone(),
        }
    }

    /// Whether a policy has made the budget after the pod's PodDisruptionBudget, so that it changes with that.
    pub fn is_copy_of_pdb(&self, budget: &Budget, pod: &Pod) -> bool {
        budget.metadata.policy().is_some()
            && self.namespace.index().pdbs.covering(pod).any(|pdb| {
                pdb.limit == budget.settings.limit
                    && matches!(&budget.settings.target, Some(Target::Labels(selector)) if Some(selector) == pdb.selector.as_ref())
            })
    }

    /// The user may be able to read an owner that levee cannot, and levee's view is what counts.
    pub fn as_levee_reads(&self, owner: &Owner, mut lookup: Lookup) -> Lookup {
        let statuses = self.namespace.budgets().filter_map(Budget::counted);
        for unreadable in
            statuses.flat_map(|status| &status.unreadable_owners).filter(|u| u.owner == owner.name)
        {
            let failure = Failure::Reported(unreadable.cause.as_str().into());
            lookup = match (lookup, unreadable.needs) {
                (Lookup::Found(workload), Need::Size) => {
                    Lookup::Found(Box::new(Workload { size: Size::Unreadable(failure), ..*workload }))
                }
                (Lookup::Found(workload), Need::Owner) => {
                    Lookup::Found(Box::new(Workload { owner: None, hidden: Some(failure), ..*workload }))
                }
                _ => Lookup::Failed(failure),
            };
        }
        lookup
    }

    /// Why the user cannot count a budget that levee can.
    pub fn hidden_from_user(count: &Count<'_>) -> Option<String> {
        let explain = |what: &str, owner: &OwnerName, cause: &Failure| match cause {
            Failure::Reported(_) => None,
            Failure::Forbidden(resource) => {
                Some(format!("you cannot read the {what} of {owner}: you may not get {resource}"))
            }
            cause => Some(format!("you cannot read the {what} of {owner}: {cause}")),
        };
        match &count.fault {
            Some(Fault::SizeUnreadable(owner, cause)) => explain("size", owner, cause),
            _ => count.hidden.iter().find_map(|hidden| explain("owner", &hidden.owner, &hidden.cause)),
        }
    }

    /// Fails if the user's rights do not reach as far as the verdict on `pod` does.
    pub fn ensure_visible(&self, pod: &Pod, cluster: &Cluster) -> anyhow::Result<()> {
        for budget in self.budgets_over(pod) {
            let no_nodes = budget.settings.topology_key.as_ref().and(cluster.nodes.as_ref().err());
            let count = Count::new(&self.namespace, budget, cluster.view());
            if let Some(cause) = Self::hidden_from_user(&count).or(no_nodes.cloned()) {
                bail!("cannot judge budget {}/{}: {cause}", self.namespace.name, budget.name());
            }
        }
        Ok(())
    }

    /// levee's verdict, and for an eviction the one that the API server reaches after it.
    pub fn rule(&mut self, pod: &Pod, operation: Operation, cluster: &Cluster) -> Ruling {
        let mut ruling = Ruling { unanswered: self.fails(pod, operation, cluster), ..Ruling::default() };
        let is_covered = self.budgets_over(pod).next().is_some();
        let unreached = cluster.out_of_reach(&self.namespace.name);
        let disruption = Disruption::new(operation, pod.clone());
        match assess(&mut self.namespace, &disruption, cluster.view(), |_| false) {
            _ if ruling.unanswered => {}
            _ if is_covered && unreached.is_some() => ruling.exemption = unreached,
            Assessment::Unguarded => ruling.exemption = Some(self.why_unguarded(pod, operation)),
            Assessment::TornDown => ruling.exemption = Some("its workload or namespace is going away"),
            _ if cluster.is_down() => ruling.exemption = Some(UNJUDGED),
            Assessment::LookUp(owner) => {
                ruling.refusals.push(Refusal::trouble(format!("it must read {}", owner.name)))
            }
            Assessment::Judged(judgement) => {
                ruling.audited = judgement.audited().cloned().collect();
                let enforced = judgement.verdicts.into_iter().filter(|verdict| !verdict.audit);
                for verdict in enforced {
                    ruling.refusals.extend(verdict.refusal);
                    ruling.forced.extend(verdict.forced.then_some(verdict.budget));
                }
            }
        }
        let is_gate = |refusal: &mut Refusal| refusal.cause::<Gated>().is_some();
        ruling.gates = ruling.refusals.extract_if(.., is_gate).collect();
        ruling.audited.retain_mut(|refusal| !is_gate(refusal));
        if let Some(by_pdb) = by_pdbs(&self.namespace, &cluster.view(), &disruption) {
            if by_pdb.cause::<HeldByPdb>().is_some() {
                self.defer_to_pdb(pod, &mut ruling.refusals);
            }
            ruling.refusals.push(by_pdb);
        }
        // Nothing that is done to a budget gets a pod past a PodDisruptionBudget that is shut.
        ruling.refusals.sort_by_key(|refusal| {
            (!refusal.is_hopeless(), refusal.is_hopeless() && refusal.budget.is_some())
        });
        ruling
    }

    /// While a PodDisruptionBudget holds a pod, its copy adds nothing, and no deadline lets the pod go.
    fn defer_to_pdb(&self, pod: &Pod, refusals: &mut Vec<Refusal>) {
        refusals.retain(|refusal| {
            let budget = refusal.budget.as_deref().and_then(|name| self.namespace.budget(name));
            !(refusal.cause::<NoRoom>().is_some()
                && budget.is_some_and(|budget| self.is_copy_of_pdb(budget, pod)))
        });
        for refusal in refusals {
            refusal.relief.deadline = None;
        }
    }

    /// Whether the request fails because levee is down, even if no budget covers the pod. An
    /// eviction does not show the API server its pod, so that none is spared.
    pub fn fails(&self, pod: &Pod, operation: Operation, cluster: &Cluster) -> bool {
        let is_spared = operation != Operation::Evict && (!pod.is_active() || pod.no_protect);
        cluster.is_down() && self.fails_closed.contains(&operation) && !is_spared
    }

    fn why_unguarded(&self, pod: &Pod, operation: Operation) -> &'static str {
        if !pod.is_active() {
            "the pod has stopped or is stopping"
        } else if self.budgets_over(pod).next().is_none() {
            "no budget covers the pod"
        } else if pod.no_protect {
            "the pod is annotated no-protect"
        } else if self.budgets_over(pod).any(|budget| budget.settings.operations.contains(&operation)) {
            "its budget ignores the pod"
        } else {
            "no budget guards this operation"
        }
    }
}
