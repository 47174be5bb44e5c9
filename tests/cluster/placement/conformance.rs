//! The conformance cases, each loaded into an empty hub before levee starts.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{hub::Hub, objects::RULE};
use crate::support::conformance;

#[derive(Deserialize)]
struct Case {
    name: String,
    given: Vec<Value>,
    expect: Expected,
}

#[derive(Deserialize)]
struct Expected {
    decisions: Vec<String>,
}

#[tokio::test]
#[ignore = "needs LEVEE_CONFORMANCE_DIR"]
async fn every_case_settles_on_its_expected_decisions() -> Result<()> {
    let cases = conformance::cases::<Case>("placement");
    let hub = Hub::take().await?;
    for case in &cases {
        run(&hub, case).await.with_context(|| format!("case {}", case.name))?;
    }
    println!("{} cases pass", cases.len());
    Ok(())
}

async fn run(hub: &Hub, case: &Case) -> Result<()> {
    hub.empty().await?;
    hub.create(case.given.clone()).await?;
    let before = hub.api(RULE).get("rule").await?.metadata.resource_version;
    let is_settled = hub.decisions(RULE, "rule").await? == case.expect.decisions;
    let _levee = hub.start().await?;
    hub.catch_up().await?;
    hub.settles("rule", &case.expect.decisions).await?;
    let after = hub.api(RULE).get("rule").await?.metadata.resource_version;
    ensure!(is_settled == (before == after), "the status was written without need");
    Ok(())
}
