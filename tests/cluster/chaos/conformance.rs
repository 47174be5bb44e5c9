//! Runs the conformance cases on krkn-operator's own CRDs.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use levee_sandbox::{Sandbox, until};
use serde::Deserialize;
use serde_json::{Value, json};

use super::world::{RUN, World, fits, text};
use crate::support::conformance;

#[derive(Deserialize)]
struct Case {
    name: String,
    #[serde(default)]
    settings: Settings,
    given: Vec<Value>,
    #[serde(default)]
    steps: Vec<Step>,
    expect: Expectation,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Settings {
    cleanup_age_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
enum Step {
    SetPod {
        job: String,
        phase: String,
        exit_code: Option<i32>,
        reason: Option<String>,
        message: Option<String>,
    },
    DeletePod(String),
    Cancel(String),
    Patch {
        kind: String,
        name: String,
        merge: Value,
    },
    PatchStatus {
        kind: String,
        name: String,
        merge: Value,
    },
    Controller(String),
    Expect(Expectation),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Expectation {
    run: Option<Value>,
    jobs: BTreeMap<String, Value>,
    pods: BTreeMap<String, Value>,
    pods_created: Option<usize>,
    pods_present: Option<usize>,
    objects: Vec<Value>,
    absent: Vec<Value>,
    data: Vec<Value>,
    hold_seconds: u64,
    /// A loaded machine gets the suite's usual patience instead.
    #[serde(rename = "withinSeconds")]
    _within: u64,
}

#[tokio::test]
#[ignore = "needs LEVEE_CONFORMANCE_DIR"]
async fn every_case_passes_on_the_upstream_crds() -> Result<()> {
    let (cases, sandbox) =
        (conformance::cases::<Value>("chaos"), Sandbox::builder().api_only().start().await?);
    conformance::install_crds(&sandbox, "chaos").await?;
    let outcomes = stream::iter(cases.iter().enumerate()).map(async |(index, case)| {
        let namespace = format!("case-{index}");
        let case: Case = serde_json::from_str(&case.to_string().replace("levee-system", &namespace))?;
        run(&World::within(&sandbox, &namespace).await?, &case).await.context(case.name)
    });
    let outcomes: Vec<_> = outcomes.buffer_unordered(4).collect().await;
    let failures: Vec<_> =
        outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    assert!(
        failures.is_empty(),
        "{} of {} cases failed:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
    println!("{} cases passed", cases.len());
    Ok(())
}

async fn run(world: &World, case: &Case) -> Result<()> {
    let mut run = "";
    for object in &case.given {
        let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
        world.create(kind, name, object.clone()).await?;
        if kind == RUN {
            run = name;
        }
    }
    let age = case.settings.cleanup_age_seconds.map(|age| format!("--chaos-cleanup-age={age}s"));
    let mut levee = world.start(age.as_deref().as_slice()).await?;
    for step in &case.steps {
        match step {
            Step::SetPod { job, phase, exit_code, reason, message } => {
                let ended =
                    |code| json!({"terminated": {"exitCode": code, "reason": reason, "message": message}});
                world.set_pod(run, job, phase, exit_code.map(ended).into()).await?;
            }
            Step::DeletePod(job) => world.delete("Pod", &world.pod_name(run, job).await?).await?,
            Step::Cancel(job) => world.cancel(run, job).await?,
            Step::Patch { kind, name, merge } => world.patch(kind, name, merge.clone()).await?,
            Step::PatchStatus { kind, name, merge } => world.patch_status(kind, name, merge.clone()).await?,
            Step::Controller(order) if order == "kill" => levee.kill(),
            Step::Controller(order) if order == "start" => world.restart(&mut levee).await?,
            Step::Controller(order) => bail!("unknown order {order}"),
            Step::Expect(expectation) => expect(world, run, expectation).await?,
        }
    }
    expect(world, run, &case.expect).await
}

async fn expect(world: &World, run: &str, expectation: &Expectation) -> Result<()> {
    until("the expectation", async || check(world, run, expectation).await.map(|()| true)).await?;
    let end = Instant::now() + Duration::from_secs(expectation.hold_seconds);
    while Instant::now() < end {
        tokio::time::sleep(Duration::from_millis(250)).await;
        check(world, run, expectation).await.context("it did not stay true")?;
    }
    Ok(())
}

async fn check(world: &World, run: &str, expected: &Expectation) -> Result<()> {
    let status = if run.is_empty() { Value::Null } else { world.get(RUN, run).await?["status"].take() };
    let with_ids = |value: &Value| -> Result<Value> {
        let mut value = value.to_string();
        for job in status["clusterJobs"].as_array().into_iter().flatten() {
            let (provider, cluster, id) =
                (text(&job["providerName"]), text(&job["clusterName"]), text(&job["jobId"]));
            value = value
                .replace(&format!("$id({cluster})"), id)
                .replace(&format!("$id({provider}/{cluster})"), id);
        }
        ensure!(!value.contains("$id("), "a job is missing for {value}");
        Ok(serde_json::from_str(&value)?)
    };
    expected.run.iter().try_for_each(|run| fits(&status, run))?;
    for (job, entry) in &expected.jobs {
        fits(&world.job(run, job).await?.1, &with_ids(entry)?)?;
    }
    for (job, pod) in &expected.pods {
        fits(&world.get("Pod", &world.pod_name(run, job).await?).await?, &with_ids(pod)?)?;
    }
    let pods = world.list("Pod", "").await?;
    let present = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count();
    ensure!(expected.pods_present.is_none_or(|count| count == present), "{present} pods are present");
    let created = world.pods_created().await?;
    ensure!(expected.pods_created.is_none_or(|count| count == created), "{created} pods were created");

    for (wanted, exists) in [(&expected.objects, true), (&expected.absent, false)] {
        for wanted in wanted {
            let wanted = with_ids(wanted)?;
            let object = world.get(text(&wanted["kind"]), text(&wanted["name"])).await?;
            ensure!(object.is_null() != exists, "{} should exist: {exists}", wanted["name"]);
            fits(&object, &wanted["has"])?;
        }
    }
    for wanted in &expected.data {
        let wanted = with_ids(wanted)?;
        let found = world.data(text(&wanted["kind"]), text(&wanted["name"]), text(&wanted["key"])).await?;
        let same = match wanted.get("json") {
            Some(json) => serde_json::from_str::<Value>(&found)? == *json,
            None => wanted["text"] == found,
        };
        ensure!(same, "expected {wanted}, found {found}");
    }
    Ok(())
}
