//! Asks the leader to forget the sizes that a budget remembers, and waits until it has.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::survey::NO_CRD;
use crate::budgets::api::{BUDGETS, PodUnavailableBudget, RECOUNT, Status};

const LIMIT: Duration = Duration::from_secs(30);
/// A CRD that prunes the acknowledgement shows only a new total, so this is how long one may take.
const UNACKNOWLEDGED_LIMIT: Duration = Duration::from_secs(3);

/// Returns the total before and after.
pub async fn request(client: &Client, namespace: &str, name: &str) -> Result<(i32, i32)> {
    let resource = BUDGETS.discover(client).await.map_err(|error| error.advice("reach the cluster"))?;
    let api = resource.context(NO_CRD)?.api(client, namespace);
    let missing = || format!("there is no budget {name} in namespace {namespace}; check its name, and -n");
    let read = async || -> Result<Status> {
        let budget =
            api.get::<PodUnavailableBudget>(name).await.map_err(|error| error.advice("read budgets"))?;
        Ok(budget.with_context(missing)?.status.unwrap_or_default())
    };
    let (before, token, asked) = (read().await?.total_replicas, Timestamp::now().to_string(), Instant::now());
    let patch = json!({"metadata": {"annotations": {RECOUNT: token}}});
    api.merge::<PodUnavailableBudget>(name, &patch)
        .await
        .map_err(|error| error.advice("annotate the budget"))?;
    while asked.elapsed() < LIMIT {
        let status = read().await?;
        let is_done = match status.remembered_sizes {
            Some(_) => status.observed_recount.as_ref() == Some(&token),
            None => status.total_replicas != before || asked.elapsed() >= UNACKNOWLEDGED_LIMIT,
        };
        if is_done {
            return Ok((before, status.total_replicas));
        }
        sleep(Duration::from_millis(100)).await;
    }
    bail!("levee has not counted the budget again in {LIMIT:?}; the request stands until it is running")
}
