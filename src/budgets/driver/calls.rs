//! Makes the calls that the machines ask for, each within a time limit.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Client, api::ListParams};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tracing::{debug, warn};

use super::{gate, keep, live::Live, metrics::BudgetMetrics, policies, remedies};
use crate::{
    budgets::{
        api::{BUDGETS, Metadata, PodUnavailableBudget, Status, StatusUpdate},
        machines,
        replica::io::{Call, Credentials, Reply, WriteError},
    },
    runtime::{
        client::{ApiError, within},
        discovery::{ACCESS_REVIEWS, NODES, PODS, Resource},
    },
};

pub const CALL_LIMIT: Duration = Duration::from_secs(8);

pub struct Api {
    client: Client,
    live: Live,
    /// The served version of the budget API.
    budget_api: Arc<Mutex<Resource>>,
    metrics: Arc<BudgetMetrics>,
}

impl Api {
    pub fn new(client: Client, budget_api: Arc<Mutex<Resource>>, metrics: Arc<BudgetMetrics>) -> Self {
        Self { live: Live::new(client.clone()), client, budget_api, metrics }
    }

    /// The futures for remedies and policies are boxed, so that the frequent calls need no room for them.
    pub async fn call(&self, call: machines::Call) -> machines::Reply {
        match call {
            machines::Call::Replica(call) => machines::Reply::Replica(self.for_replica(call).await),
            machines::Call::Remedy(namespace, call) => {
                machines::Reply::Remedy(Box::pin(remedies::call(&self.client, &namespace, call)).await)
            }
            machines::Call::Keep(call) => {
                machines::Reply::Keep(Box::pin(keep::call(&self.client, call)).await)
            }
            machines::Call::Policy(call) => {
                let budget_api = *self.budget_api.lock();
                machines::Reply::Policy(Box::pin(policies::call(&self.client, budget_api, call)).await)
            }
        }
    }

    async fn for_replica(&self, call: Call) -> Reply {
        let client = &self.client;
        match call {
            Call::ReadPod(pod) => Reply::Pod(read(self.live.pod(&pod)).await),
            Call::ReadOwner(namespace, owner) => Reply::Owner(self.live.owner(&namespace, &owner).await),
            Call::ReadNamespace(name) => Reply::Terminating(read(self.live.is_terminating(&name)).await),
            // levee may list nodes, and not get one.
            Call::ReadNode(node) => {
                let named = ListParams::default().fields(&format!("metadata.name={node}"));
                let found = read(NODES.preferred().api(client, "").first(named)).await;
                Reply::Node(found.inspect_err(|error| warn!(node = &*node, error, "cannot read a node")))
            }
            Call::MayPatchNode { node, caller, credentials } => {
                let allowed = read(may_patch_node(client, &node, &caller, *credentials)).await;
                Reply::Allowed(allowed.inspect_err(|error| warn!(error, "cannot tell a forced drain")))
            }
            Call::ListPods(namespace, labels) => {
                Reply::Pods(read(PODS.preferred().api(client, &namespace).list(&labels)).await)
            }
            Call::FindNodeLabel(key) => {
                let labelled = ListParams::default().labels(&key);
                let found = read(NODES.preferred().api(client, "").first::<IgnoredAny>(labelled)).await;
                Reply::Exists(found.map(|node| node.is_some()))
            }
            Call::Discover(kind) => {
                let found = read(kind.discover(client)).await.map(|served| served.is_some());
                Reply::Exists(found.inspect_err(|error| debug!(%kind, error, "cannot look for an API")))
            }
            Call::AskGate(call) => Reply::Gate(Box::pin(gate::ask(client, &call)).await),
            Call::WriteStatus { namespace, metadata, status } => {
                Reply::Written(self.write_status(&namespace, &metadata, &status).await)
            }
        }
    }

    async fn write_status(
        &self,
        namespace: &str,
        metadata: &Metadata,
        status: &Status,
    ) -> Result<Box<PodUnavailableBudget>, WriteError> {
        let resource = *self.budget_api.lock();
        let update =
            StatusUpdate { api_version: resource.api_version(), kind: BUDGETS.kind, metadata, status };
        let result =
            write(resource.api(&self.client, namespace).replace_status(&metadata.name, &update)).await;
        self.metrics.count_write(match &result {
            Ok(_) => "stored",
            Err(WriteError::Conflict) => "conflict",
            Err(WriteError::Unknown(error)) => {
                warn!(namespace, budget = metadata.name, error, "cannot write the budget's status");
                "failed"
            }
        });
        result
    }
}

async fn may_patch_node(
    client: &Client,
    node: &str,
    caller: &str,
    Credentials { uid, groups, extra }: Credentials,
) -> Result<bool, ApiError> {
    let attributes = ResourceAttributes {
        verb: Some("patch".to_owned()),
        resource: Some(NODES.plural.to_owned()),
        name: Some(node.to_owned()),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(caller.to_owned()),
        uid: Some(uid),
        groups: Some(groups),
        extra: Some(extra),
        resource_attributes: Some(attributes),
        non_resource_attributes: None,
    };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let answer: SubjectAccessReview = ACCESS_REVIEWS.preferred().api(client, "").create(&review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

pub async fn read<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, String> {
    within(CALL_LIMIT, call).await.map_err(|error| error.to_string())
}

/// Makes a write that is conditional on its object's version.
pub async fn write<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, WriteError> {
    match within(CALL_LIMIT, call).await {
        Ok(stored) => Ok(stored),
        Err(error) if error.is_conflict() || error.is_not_found() => Err(WriteError::Conflict),
        Err(error) => Err(WriteError::Unknown(error.to_string())),
    }
}
