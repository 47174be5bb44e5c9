//! Makes the calls that the policies ask for.

use std::sync::Arc;

use kube::{
    Client,
    api::{DeleteParams, Preconditions},
};
use serde::{Serialize, de::IgnoredAny};
use tracing::info;

use super::calls::{read, write};
use crate::{
    budgets::{
        api::{
            BUDGETS, Metadata, PodUnavailableBudget, Spec,
            policy::{POLICIES, PolicyStatus},
            settings::OPERATIONS,
        },
        policies::{
            Step,
            io::{Call, Planned, Reply},
        },
        replica::io::WriteError,
    },
    runtime::{client::found, discovery::Resource, meta::MetaOnly, worker::Worker},
};

static PLANS: Worker = Worker::new();

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    api_version: String,
    kind: &'a str,
    metadata: &'a Metadata,
    spec: &'a Spec,
}

/// A merge patch of a policy's status, which is conditional on the version in it.
#[derive(Serialize)]
struct StatusPatch {
    metadata: Version,
    status: Box<PolicyStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

/// `budget_api` is the served version of the budget API.
pub async fn call(client: &Client, budget_api: Resource, call: Call) -> Reply {
    let policies = POLICIES.preferred().api(client, "");
    match call {
        Call::Plan(job) => {
            let planned = PLANS.run(|| job.run()).await;
            Reply::Planned(Box::new(planned.unwrap_or(Planned::Failed)))
        }
        Call::Write(namespace, step) => Reply::Written(take(client, budget_api, &namespace, &step).await),
        Call::ListPolicies => {
            let listed = read(async { found(policies.list::<MetaOnly>("").await) }).await;
            let uids = |listed: Option<Vec<MetaOnly>>| {
                listed.into_iter().flatten().map(|policy| policy.metadata.uid)
            };
            Reply::Policies(listed.map(|listed| uids(listed).collect()))
        }
        Call::WriteStatus { name, version, status } => {
            let patch = StatusPatch { metadata: Version { resource_version: version }, status };
            Reply::StatusWritten(write(policies.merge_status::<IgnoredAny>(&name, &patch)).await.map(drop))
        }
    }
}

async fn take(
    client: &Client,
    resource: Resource,
    namespace: &str,
    step: &Step,
) -> Result<Option<Box<PodUnavailableBudget>>, WriteError> {
    let (api, metadata) = (resource.api(client, namespace), step.metadata());
    let (action, stored) = match step {
        Step::Delete(_) => {
            let (uid, version) = (metadata.uid.clone(), metadata.resource_version.clone());
            let unchanged = Preconditions { uid: Some(uid), resource_version: Some(version) };
            write(api.delete(&metadata.name, &DeleteParams::default().preconditions(unchanged))).await?;
            ("deleted", None)
        }
        Step::Create(budget) | Step::Replace(budget) => {
            let (mut metadata, spec) = (metadata.clone(), &budget.1);
            // OpenKruise's v1alpha1 has no such field, and spells it as an annotation.
            if resource != BUDGETS.preferred()
                && let Some(operations) = &spec.protect_operations
            {
                Arc::make_mut(&mut metadata.annotations).insert(OPERATIONS.to_owned(), operations.join(","));
            }
            let body = Manifest {
                api_version: resource.api_version(),
                kind: BUDGETS.kind,
                metadata: &metadata,
                spec,
            };
            match step {
                Step::Create(_) => ("created", Some(write(api.create(&body)).await?)),
                _ => ("updated", Some(write(api.replace(&metadata.name, &body)).await?)),
            }
        }
    };
    info!(namespace, budget = metadata.name, policy = metadata.policy(), "{action} a policy's budget");
    Ok(stored)
}
