//! Fills a [`Snapshot`] for each namespace from consistent lists, as the watches do for the webhook.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context as _, Result};
use k8s_openapi::{
    api::{admissionregistration::v1::ValidatingWebhookConfiguration, core},
    jiff::Timestamp,
};
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{
    USUALLY_SKIPPED, Warnings, decode,
    details::PodDetails,
    outage::{self, DOWN},
    owners,
    probe::{Presence, Probe, Reply},
    snapshot::{Cluster, Reach, Snapshot},
    surges,
};
use crate::{
    budgets::{
        admission::skipped_namespaces,
        api::{
            BUDGETS, Operation, OwnerName,
            policy::{BudgetPolicy, POLICIES},
        },
        count::{line::Line, vacated::Wait, view::Now},
        driver::live::Live,
        index::{
            Nodes,
            kinds::WATCHED,
            node::{Drain, Drains, Node},
            pdb::PDBS,
            pod::Pod,
            workload::WorkloadObject,
        },
        policies::Policy,
    },
    runtime::{
        discovery::{Kind, NAMESPACES, NODES, PODS, Resource},
        meta::{Key, MetaOnly},
    },
};

const WEBHOOKS: Kind = Kind {
    group: "admissionregistration.k8s.io",
    versions: &["v1"],
    kind: "ValidatingWebhookConfiguration",
    plural: "validatingwebhookconfigurations",
};

const QUOTAS: Kind = Kind { kind: "ResourceQuota", plural: "resourcequotas", ..PODS };

pub const NO_CRD: &str =
    "this cluster has no PodUnavailableBudget CRD (`levee crds | kubectl apply -f -` adds it)";

pub struct Survey<'a> {
    client: &'a Client,
    /// Empty for all.
    namespace: &'a str,
    warnings: &'a mut Warnings,
    /// The version in which budgets are served, if they are.
    budgets: Option<Resource>,
    /// The labels of each namespace that the user may read.
    pub labels: BTreeMap<String, BTreeMap<String, String>>,
    /// Whether the quotas have been read.
    pub knows_quotas: bool,
    /// Set it before the pods are read, to keep the details of every active one.
    pub keeps_all_details: bool,
    pub snapshots: BTreeMap<String, Snapshot>,
    pub cluster: Cluster,
}

impl<'a> Survey<'a> {
    /// Budgets are read first, so that a reservation which a status lacks has shown in its pod.
    pub async fn of_budgets(
        client: &'a Client,
        namespace: &'a str,
        warnings: &'a mut Warnings,
    ) -> Result<Self> {
        let resource = BUDGETS.discover(client).await.map_err(|error| error.advice("reach the cluster"))?;
        let now = Now { wall: Timestamp::now(), ..Now::default() };
        let cluster = Cluster {
            now,
            nodes: Ok(Default::default()),
            drains: Drains::new(),
            line: None,
            reach: Reach::Nowhere,
            levee: None,
        };
        let mut survey = Self {
            client,
            namespace,
            warnings,
            budgets: resource,
            labels: BTreeMap::new(),
            knows_quotas: false,
            keeps_all_details: false,
            snapshots: BTreeMap::new(),
            cluster,
        };
        if let Some(resource) = resource {
            let store = |snapshot: &mut Snapshot, object: &RawValue| {
                snapshot.namespace.set_budget(parse(object)?, now);
                Ok(())
            };
            survey.list(resource, store).await?;
        }
        survey.read_namespaces().await?;
        Ok(survey)
    }

    pub fn has_crd(&self) -> bool {
        self.budgets.is_some()
    }

    /// Reads what the budgets count. The pods that are `asked_about` are made ready to be judged.
    pub async fn read_pods(&mut self, asked_about: impl Fn(&Pod) -> bool) -> Result<()> {
        for kind in WATCHED {
            let store = |snapshot: &mut Snapshot, object: &RawValue| {
                let workload: WorkloadObject = parse(object)?;
                snapshot
                    .namespace
                    .set_workload(&OwnerName::of(kind, &workload.metadata.name), Some(workload.reduce(kind)));
                Ok(())
            };
            self.list(kind.preferred(), store).await?;
        }
        let (mut warnings, keeps_all_details) = (Warnings::new(), self.keeps_all_details);
        let store = |snapshot: &mut Snapshot, object: &RawValue| {
            let pod: Pod = parse(object)?;
            if asked_about(&pod) || (pod.is_active() && (keeps_all_details || !pod.is_available())) {
                let whole = decode::leniently::<core::v1::Pod>(PODS, object, &mut warnings);
                Arc::make_mut(&mut snapshot.details)
                    .insert(pod.name.clone(), whole.map(PodDetails::from).unwrap_or_default().into());
            }
            snapshot.namespace.set_pod(&pod.name.clone(), Some(pod));
            Ok(())
        };
        self.list(PODS.preferred(), store).await?;
        self.warnings.append(&mut warnings);
        for snapshot in self.snapshots.values_mut() {
            snapshot.namespace.tally_selectors();
        }
        self.look_up_owners(asked_about).await;

        let has_entries = self.read_reach().await?;
        self.find_levee(has_entries).await;
        let budgets = || self.snapshots.values().flat_map(|snapshot| snapshot.namespace.budgets());
        if budgets().any(|budget| budget.settings.needs_nodes()) {
            self.read_nodes().await;
        }
        let view = self.cluster.view();
        for snapshot in self.snapshots.values_mut() {
            snapshot.namespace.refresh_all(&view);
        }
        self.cluster.line = Some(self.line_of_drains());
        Ok(())
    }

    fn line_of_drains(&self) -> Line {
        let (mut line, view) = (Line::default(), self.cluster.view());
        for Snapshot { namespace, .. } in self.snapshots.values() {
            for pod in namespace.index().pods.waiting() {
                line.on_pod(pod, namespace);
            }
            for budget in namespace.budgets() {
                line.set_wait(
                    &Key::new(&namespace.name, budget.name()),
                    Wait::of(budget, namespace.index(), &view),
                );
            }
        }
        line
    }

    async fn read_nodes(&mut self) {
        let (mut nodes, drains) = (Nodes::new(), &mut self.cluster.drains);
        let visit = |object: Box<RawValue>| {
            if let (Ok(MetaOnly { metadata }), Ok(Node { labels, drain })) = (parse(&object), parse(&object))
            {
                if drain != Drain::default() {
                    drains.insert(metadata.name.clone(), drain);
                }
                nodes.insert(metadata.name, labels);
            }
        };
        let listed = NODES.preferred().api(self.client, "").each("", visit).await;
        self.cluster.nodes =
            listed.map(|()| nodes.into()).map_err(|error| error.advice("list nodes").to_string());
    }

    /// Reads the quotas, and finds what rules out a surge for the `candidates`. It needs the pods and the PDBs.
    pub async fn read_obstacles(&mut self, candidates: impl Fn(&Snapshot, &Pod) -> bool) -> Result<()> {
        let Self { client, namespace, snapshots, warnings, .. } = self;
        let store = |quota: core::v1::ResourceQuota| {
            if let Some(snapshot) = quota.metadata.namespace.as_ref().and_then(|name| snapshots.get_mut(name))
            {
                snapshot.quotas.insert(quota);
            }
        };
        self.knows_quotas = decode::list(client, QUOTAS, namespace, warnings, store).await?;
        surges::find_obstacles(snapshots, client, namespace, candidates, warnings).await?;
        for snapshot in snapshots.values_mut() {
            snapshot.decline_obstructed(&self.cluster);
            snapshot.namespace.refresh_all(&self.cluster.view());
        }
        Ok(())
    }

    pub async fn read_pdbs(&mut self) -> Result<()> {
        let store = |snapshot: &mut Snapshot, object: &RawValue| {
            snapshot.namespace.pdbs_mut().insert(parse(object)?);
            Ok(())
        };
        self.list(PDBS.preferred(), store).await?;
        self.snapshots.values_mut().for_each(Snapshot::match_pdbs);
        Ok(())
    }

    /// Reads the BudgetPolicies, and gives each namespace the labels that they select by. It finds none if the user
    /// may not list them.
    pub async fn read_policies(&mut self) -> Result<Vec<Policy>> {
        for (name, snapshot) in &mut self.snapshots {
            if let Some(labels) = self.labels.get(name) {
                snapshot.namespace.set_labels(labels.into());
            }
        }
        match POLICIES.preferred().api(self.client, "").list::<BudgetPolicy>("").await {
            Ok(policies) => Ok(policies.iter().map(Policy::new).collect()),
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            Err(error) if error.is_forbidden() => {
                let budgets = || self.snapshots.values().flat_map(|snapshot| snapshot.namespace.budgets());
                if budgets().any(|budget| budget.metadata.policy().is_some()) {
                    self.warn(
                        "workloads are not compared with their policy: you may not list policies".into(),
                    );
                }
                Ok(Vec::new())
            }
            Err(error) => Err(error.advice(&POLICIES.listing(""))),
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// Lists a kind into the snapshots. An object that cannot be read is left out, as the webhook leaves it out.
    async fn list(
        &mut self,
        resource: Resource,
        mut store: impl FnMut(&mut Snapshot, &RawValue) -> serde_json::Result<()>,
    ) -> Result<()> {
        let Self { client, namespace, snapshots, warnings, .. } = self;
        let visit = |object: Box<RawValue>| {
            let metadata = decode::identity(&object);
            let snapshot =
                snapshots.entry(metadata.namespace.clone()).or_insert_with_key(|name| Snapshot::new(name));
            if let Err(cause) = store(snapshot, &object) {
                let (kind, key) = (resource.kind.kind, metadata.key());
                warnings.push(format!("{kind} {key} cannot be read and is left out: {cause}"));
            }
        };
        let listed = resource.api(client, namespace).each("", visit).await;
        listed.map_err(|error| error.advice(&resource.kind.listing(namespace)))
    }

    /// Reads the labels of namespaces, and which are terminating. A user with rights in a namespace need not
    /// have the right to read it, and it then counts as not terminating.
    async fn read_namespaces(&mut self) -> Result<()> {
        let api = NAMESPACES.preferred().api(self.client, "");
        let read = match self.namespace {
            "" => api.list::<MetaOnly>("").await.map(Some),
            name => api.get_metadata(name).await.map(|found| found.map(|one| vec![one])),
        };
        let namespaces = match read {
            Err(error) if error.is_forbidden() => return Ok(()),
            read => read.map_err(|error| error.advice("read namespaces"))?,
        };
        let missing = || format!("there is no namespace {}; check -n and --context", self.namespace);
        for MetaOnly { metadata } in namespaces.with_context(missing)? {
            if metadata.is_terminating() {
                let snapshot = self.snapshots.entry(metadata.name.clone());
                snapshot.or_insert_with_key(|name| Snapshot::new(name)).namespace.set_terminating(true);
            }
            self.labels.insert(metadata.name, metadata.labels);
        }
        Ok(())
    }

    /// Finds out which requests go to levee. Returns whether its webhook entries could be read.
    async fn read_reach(&mut self) -> Result<bool> {
        let api = WEBHOOKS.preferred().api(self.client, "");
        let configurations = match api.list::<ValidatingWebhookConfiguration>("").await {
            Ok(configurations) => configurations,
            Err(error) if error.is_forbidden() => {
                self.assume_reach();
                return Ok(false);
            }
            Err(error) => return Err(error.advice(&WEBHOOKS.listing(""))),
        };
        let own = configurations.iter().find_map(|stored| Some((stored, skipped_namespaces(stored)?)));
        let Some((configuration, skipped)) = own else {
            if self.snapshots.values().any(|snapshot| snapshot.namespace.has_budgets()) {
                self.warn("levee's webhook is not registered, so no budget is enforced".into());
            }
            self.cluster.levee = Some(Presence::Unregistered);
            return Ok(true);
        };
        self.cluster.reach = Reach::AllBut(skipped);
        let entries = outage::Entries::of(configuration);
        for (name, snapshot) in &mut self.snapshots {
            let labels = self.labels.entry(name.clone()).or_default();
            labels.insert("kubernetes.io/metadata.name".into(), name.clone());
            let route = outage::by_entries(&entries, labels);
            (snapshot.routed, snapshot.fails_closed) = (Some(route.guarded), route.closed);
        }
        Ok(true)
    }

    fn assume_reach(&mut self) {
        self.cluster.reach = Reach::AllBut(USUALLY_SKIPPED.map(String::from).into());
        for (name, snapshot) in self.snapshots.iter_mut().filter(|(_, s)| s.namespace.has_budgets()) {
            if USUALLY_SKIPPED.contains(&name.as_str()) {
                self.warnings
                    .push(format!("assuming that levee skips {name}: you may not read its webhooks"));
            } else {
                snapshot.fails_closed = outage::by_settings(&snapshot.namespace);
            }
        }
    }

    /// Finds out whether levee answers, in the namespace where a dry run tells the most.
    async fn find_levee(&mut self, has_entries: bool) {
        let depends_on_levee = |snapshot: &&mut Snapshot| {
            (snapshot.namespace.has_budgets() || !snapshot.fails_closed.is_empty())
                && self.cluster.out_of_reach(&snapshot.namespace.name).is_none()
        };
        let closes = |snapshot: &Snapshot| snapshot.fails_closed.contains(&Operation::Evict);
        let best = (self.snapshots.values_mut().filter(depends_on_levee))
            .max_by_key(|snapshot| (!snapshot.namespace.index().terminating, closes(snapshot)));
        let Some(snapshot) = best else { return };
        let probe = Probe { client: self.client, namespace: &snapshot.namespace.name };
        let (presence, eviction) = probe.presence(self.budgets, has_entries && closes(snapshot)).await;
        self.cluster.levee = Some(presence);
        self.warnings.extend(match presence {
            Presence::Up | Presence::Unregistered => None,
            Presence::Unknown => Some(format!(
                "assuming that levee is up: only a dry run in namespace {} could tell, which needs the right \
                 to create budgets",
                probe.namespace
            )),
            Presence::Down if has_entries || eviction == Reply::Unanswered => {
                Some(format!("{DOWN}: it does not answer the API server"))
            }
            Presence::Down => Some(format!("{DOWN}, or is switched off: you may not read its webhooks")),
        });
        // The entries are not what the budgets ask for if either was changed during the outage.
        match eviction {
            Reply::Unanswered => {
                snapshot.fails_closed.insert(Operation::Evict);
            }
            Reply::Passed if presence == Presence::Down && closes(snapshot) => snapshot.fails_closed.clear(),
            _ => {}
        }
    }

    async fn look_up_owners(&mut self, asked_about: impl Fn(&Pod) -> bool) {
        let live = Live::new(self.client.clone());
        owners::resolve(&mut self.snapshots, &live, &self.cluster.view(), asked_about).await;
    }
}

fn parse<T: DeserializeOwned>(object: &RawValue) -> serde_json::Result<T> {
    serde_json::from_str(object.get())
}
