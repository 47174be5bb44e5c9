//! Carries out BudgetPolicies. Every replica watches them, and the leader writes their budgets.
//!
//! Workloads, PDBs and budgets are read from the replica's index, whose watches tell which
//! namespaces have changed.

mod leader;
mod owners;
mod succession;

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use anyhow::ensure;
use kube::api::{DeleteParams, Preconditions};
use parking_lot::Mutex;
use serde::Serialize;
use tracing::info;

use super::{CALL_LIMIT, Driver};
use crate::{
    budgets::{
        api::{
            BUDGETS, Metadata, POLICY_LABEL, PodUnavailableBudget, Spec,
            policy::{BudgetPolicy, POLICIES},
            settings::{BudgetSettings, OPERATIONS},
        },
        index::pdb::PDBS,
        policies::{Policy, Snapshot, Step},
        replica::{Replica, io::Event},
    },
    runtime::{
        client::{ApiError, within},
        discovery::{Kind, NAMESPACES, NODES},
        queue::Queue,
        store::{Change, Entry, State, Store},
        watch::Source,
    },
};

/// Changes to a namespace are gathered for this long. That bounds the cost of a busy one, and lets
/// a PDB or a budget arrive that was applied together with its workload.
const GATHER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Policies {
    stored: Store<BudgetPolicy>,
    /// Replaced whenever one of them asks for something else.
    checked: Mutex<Arc<[Policy]>>,
    /// The leader's queues, during its term.
    work: Mutex<Option<Work>>,
}

#[derive(Clone, Default)]
struct Work {
    plans: Queue<Scope>,
    /// By the policy's name.
    statuses: Queue<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Scope {
    Cluster,
    Namespace(String),
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("every namespace"),
            Self::Namespace(name) => write!(f, "namespace {name}"),
        }
    }
}

/// A list is under way or a watch is cut off, so something may seem gone that is not.
struct NotWhole;

impl Policies {
    fn current(&self) -> Arc<[Policy]> {
        self.checked.lock().clone()
    }

    /// Hears of each event of the replica's watches.
    pub(super) fn notice(&self, kind: Kind, event: &Event) {
        let work = self.work.lock();
        let Some(work) = work.as_ref().filter(|_| !self.checked.lock().is_empty()) else { return };
        let scope = match (event, kind) {
            (Event::Listing | Event::Proven(_), _) | (_, NODES) => return,
            (Event::Listed(_) | Event::Absent, _) => Scope::Cluster,
            (Event::Set(key, ..), NAMESPACES) => Scope::Namespace(key.name.clone()),
            (Event::Set(key, ..), _) => Scope::Namespace(key.namespace.clone()),
        };
        work.plans.push_after(scope, GATHER);
    }

    fn on_change(&self, Change { key, old, new }: Change<BudgetPolicy>) {
        let [old, new] = [old, new].map(|entry| entry.as_ref().map(check));
        let stamp = |policy: &Policy| (policy.uid.clone(), policy.generation, policy.deleting);
        let is_edited = old.as_ref().map(stamp) != new.as_ref().map(stamp);
        if is_edited {
            *self.checked.lock() = self.stored.scan(|all| all.map(|(_, entry)| check(entry)).collect());
        }
        match &*self.work.lock() {
            Some(work) if is_edited => work.plans.push(Scope::Cluster),
            Some(work) => work.statuses.push_after(key.name, GATHER),
            None => {}
        }
    }
}

fn check(entry: &Entry<BudgetPolicy>) -> Policy {
    match entry {
        Ok(policy) => Policy::new(policy),
        Err(malformed) => Policy {
            name: malformed.identity.name.clone(),
            uid: malformed.identity.uid.clone(),
            generation: 0,
            deleting: false,
            rules: Err(malformed.cause.clone()),
        },
    }
}

/// Whether a step failed because its budget has changed or gone since the plan, which calls for a new one.
fn is_overtaken(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.is_conflict() || error.is_not_found())
}

impl Driver {
    /// levee does not guard the `skipped` namespaces, so policies leave them out.
    pub fn follow_policies(self: &Arc<Self>, skipped: BTreeSet<String>) {
        let driver = self.clone();
        self.context.spawn(POLICIES.plural, async move {
            let Self { policies, context, config, .. } = &*driver;
            let source = Source::new(POLICIES).renewed_every(config.stale_after / 3);
            policies.stored.follow(context, source, |change| policies.on_change(change)).await;
        });
        let driver = self.clone();
        self.context.while_leading("policies", move || leader::lead(driver.clone(), skipped.clone()));
    }

    pub fn has_policy(&self, name: &str) -> bool {
        self.policies.current().iter().any(|policy| policy.name == name && policy.in_force().is_some())
    }

    /// Lends the replica to `read`, if nothing can be missing from it or from the policies.
    fn when_whole<T>(&self, read: impl FnOnce(&Replica) -> T) -> Result<T, NotWhole> {
        let stored = &self.policies.stored;
        let knows_policies = stored.state() != State::Listing
            && stored.age().is_some_and(|age| age <= self.config.stale_after);
        let replica = &self.state.lock().replica;
        let view = replica.view(self.now());
        let knows_cluster =
            view.listing.is_none() && !view.stale && replica.is_whole(PDBS) && replica.is_whole(NAMESPACES);
        (knows_policies && knows_cluster).then(|| read(replica)).ok_or(NotWhole)
    }

    /// `None` if policies have nothing to do in the namespace.
    fn snapshot(&self, namespace: &str, policies: &[Policy]) -> Result<Option<Snapshot>, NotWhole> {
        self.when_whole(|replica| Snapshot::of(replica.namespaces().get(namespace)?, policies))
    }

    async fn take(&self, namespace: &str, step: &Step) -> anyhow::Result<()> {
        let resource = *self.resource.lock();
        let (api, metadata) = (resource.api(&self.context.client, namespace), step.metadata());
        let action = match step {
            Step::Delete(_) => {
                let (uid, version) = (metadata.uid.clone(), metadata.resource_version.clone());
                let unchanged = Preconditions { uid: Some(uid), resource_version: Some(version) };
                let params = DeleteParams::default().preconditions(unchanged);
                within(CALL_LIMIT, api.delete(&metadata.name, &params)).await?;
                "deleted"
            }
            Step::Create(budget) | Step::Replace(budget) => {
                let (mut metadata, spec) = (metadata.clone(), &budget.1);
                // OpenKruise's older CRD has no such field.
                let operations = spec.protect_operations.as_ref().filter(|_| resource != BUDGETS.preferred());
                Arc::make_mut(&mut metadata.annotations)
                    .extend(operations.map(|names| (OPERATIONS.to_owned(), names.join(","))));
                let api_version = resource.api_version();
                let body = Manifest { api_version, kind: BUDGETS.kind, metadata: &metadata, spec };
                let (action, stored): (_, PodUnavailableBudget) = match step {
                    Step::Create(_) => ("created", within(CALL_LIMIT, api.create(&body)).await?),
                    _ => ("updated", within(CALL_LIMIT, api.replace(&metadata.name, &body)).await?),
                };
                ensure!(
                    BudgetSettings::new(&stored.spec, &stored.metadata.annotations)
                        == BudgetSettings::new(spec, &metadata.annotations),
                    "{} was stored with other settings; an older CRD or a mutating webhook changes them",
                    metadata.name
                );
                action
            }
        };
        let policy = metadata.labels.get(POLICY_LABEL);
        info!(namespace, budget = metadata.name, policy, "{action} a policy's budget");
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    api_version: String,
    kind: &'a str,
    metadata: &'a Metadata,
    spec: &'a Spec,
}
