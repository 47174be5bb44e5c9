//! Memory and work of `--controllers placement` on a large hub.
//!
//! `cargo bench --bench placement -- [CLUSTERS RULES]`

#[path = "../tests/cluster/placement/objects.rs"]
mod objects;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, ResourceExt, api::Patch};
use levee_sandbox::{Levee, Sandbox, levee::install_crds, until_within};
use serde_json::{Value, json};

use self::objects::*;

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");
const MOST_MIB: f64 = 70.0;
const PATIENCE: Duration = Duration::from_secs(1800);
const REGIONS: usize = 20;
const TEAMS: usize = 50;
const REPLICAS: usize = 10;

fn name(number: usize) -> String {
    format!("edge-site-{number:05}")
}

fn conditions(beat: u8) -> Value {
    let kinds = [
        AVAILABLE,
        "HubAcceptedManagedCluster",
        "ManagedClusterJoined",
        "ManagedClusterConditionClockSynced",
    ];
    kinds.map(|kind| condition(kind, "True", beat)).into()
}

/// With the labels, CA bundle and claims of a registered cluster, most of which levee must not keep.
fn registered(number: usize) -> Value {
    let mut labels =
        json!({"name": name(number), "region": format!("r{}", number % REGIONS), "vendor": "OpenShift"});
    for addon in 0..9 {
        labels[format!("feature.open-cluster-management.io/addon-{addon}")] = "available".into();
    }
    let claim =
        |claim| json!({"name": format!("claim-{claim}.open-cluster-management.io"), "value": name(number)});
    let resources =
        json!({"cpu": format!("{}m", number * 7919 % 64_000), "memory": format!("{}Ki", number * 104_729)});
    let endpoint =
        json!({"url": format!("https://{}.example:6443", name(number)), "caBundle": "Q0VSVCBD".repeat(200)});
    let status = json!({
        "conditions": conditions(0), "allocatable": resources, "capacity": resources,
        "clusterClaims": (0..8).map(claim).collect::<Value>(),
    });
    with(
        cluster(&name(number), labels),
        json!({"spec": {"managedClusterClientConfigs": [endpoint]}, "status": status}),
    )
}

/// Every rule gets [`REPLICAS`] clusters. They take turns in how they choose them.
fn varied(number: usize, clusters: usize) -> Value {
    let region =
        json!({"clusterSelector": {"matchLabels": {"region": format!("r{}", number / 5 % REGIONS)}}});
    let listed = (0..REPLICAS).map(|offset| json!({"name": name((number + offset) % clusters)}));
    let more = match number % 5 {
        0 => json!({"spec": {"clusters": listed.collect::<Value>()}}),
        1 => json!({"spec": {"clusterSelector": null, "resourceHint": {"type": "cpu"}}}),
        2 => json!({"spec": {"policies": [{"name": "baseline"}]}}),
        3 => authored_by(&format!("team-{}", number / 5 % TEAMS)),
        _ => json!({}),
    };
    let common =
        json!({"clusterReplicas": REPLICAS, "clusterConditions": [{"type": AVAILABLE, "status": "True"}]});
    with(rule(&format!("app-{number:05}"), with(region, common)), more)
}

async fn load(client: &Client, clusters: usize, rules: usize) -> Result<()> {
    let names: Vec<String> = (0..clusters).map(name).collect();
    let verdicts: Vec<_> = names.iter().map(|name| (name.as_str(), "Compliant")).collect();
    let agents = names.iter().flat_map(|name| [role(name, &[name]), binding(name, name, name)]);
    let teams =
        (0..TEAMS).map(|team| format!("team-{team}")).map(|team| binding(&team, "all-clusters", &team));
    let objects = ((0..clusters).map(registered).chain(agents).chain(teams))
        .chain([role("all-clusters", &[]), policy("baseline", &verdicts)])
        .chain((0..rules).map(|number| varied(number, clusters)));
    stream::iter(objects).map(|object| create(client, object)).buffer_unordered(16).try_collect().await
}

struct Run {
    client: Client,
    levee: Levee,
    rules: usize,
}

impl Run {
    async fn work(&self) -> Result<[f64; 2]> {
        let reconciles = self.levee.metric("levee_passes_total", &[]).await?;
        Ok([reconciles, self.levee.metric("levee_placement_writes_total", &[]).await?])
    }

    /// Waits until every rule has had a reconcile and the counters rest, then checks all rules and pages.
    /// Returns their versions, and when the counters last moved.
    async fn settle(&self, without: &str) -> Result<(Vec<Option<String>>, Instant)> {
        const REST: Duration = Duration::from_secs(5);
        let (mut last, mut moved, mut versions) = ([0.0; 2], Instant::now(), Vec::new());
        until_within(PATIENCE, "levee to settle", async || {
            let work = self.work().await?;
            if work != last || work[0] < self.rules as f64 {
                (last, moved) = (work, Instant::now());
            }
            ensure!(moved.elapsed() > REST);
            let rules = api(&self.client, RULE).list(&Default::default()).await?.items;
            let pages = api(&self.client, PAGE).list(&Default::default()).await?.items;
            ensure!(rules.iter().map(decisions).eq(pages.iter().map(decisions)), "pages differ from rules");
            let is_right =
                |chosen: Vec<String>| chosen.len() >= REPLICAS - 1 && !chosen.contains(&without.into());
            ensure!(rules.iter().map(decisions).all(is_right), "a rule has the wrong clusters");
            versions = rules.iter().chain(&pages).map(ResourceExt::resource_version).collect();
            Ok(true)
        })
        .await?;
        Ok((versions, moved))
    }

    async fn report(&self, cluster: String, conditions: Value) -> Result<()> {
        let patch = Patch::Merge(json!({"status": {"conditions": conditions}}));
        api(&self.client, CLUSTER).patch_status(&cluster, &Default::default(), &patch).await?;
        Ok(())
    }

    fn peak_mib(&self) -> Result<f64> {
        Ok(self.levee.peak_rss_bytes()? as f64 / f64::from(1 << 20))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut sizes = std::env::args().filter_map(|arg| arg.parse().ok());
    let (clusters, rules) = (sizes.next().unwrap_or(3000), sizes.next().unwrap_or(2000));
    ensure!(
        clusters > REGIONS * REPLICAS,
        "it takes over {} clusters to fill every rule",
        REGIONS * REPLICAS
    );
    let sandbox = Sandbox::builder().api_only().start().await?;
    install_crds(&sandbox, LEVEE, "placement").await?;
    let client = sandbox.client();
    load(&client, clusters, rules).await?;
    println!("{clusters} clusters, {rules} rules of {REPLICAS}");

    // A lost lease would start a second term, and its reconciles would be counted.
    let levee = Levee::builder(&sandbox, LEVEE).controllers("placement").env("LEVEE_LEASE_DURATION", "2m");
    let started = Instant::now();
    let mut run = Run { client, levee: levee.clone().start().await?, rules };
    let (versions, done) = run.settle("").await?;
    println!("first placement: {:.1?}, {:.1?} of levee's CPU", done - started, run.levee.cpu_time()?);

    let before = run.work().await?;
    let beats = stream::iter(0..clusters).map(|number| run.report(name(number), conditions(1)));
    beats.buffer_unordered(16).try_collect::<()>().await?;
    let (after_beats, _) = run.settle("").await?;
    let after = run.work().await?;
    println!("{clusters} heartbeats: {} reconciles, {} writes", after[0] - before[0], after[1] - before[1]);
    ensure!(after == before && after_beats == versions, "heartbeats caused work");

    // The largest cluster, which every ranking rule has.
    let lost = decisions(&api(&run.client, RULE).get("app-00001").await?).remove(0);
    let started = Instant::now();
    run.report(lost.clone(), json!([condition(AVAILABLE, "Unknown", 2)])).await?;
    let (versions, done) = run.settle(&lost).await?;
    let moved = versions.iter().zip(&after_beats).take(rules).filter(|(now, then)| now != then).count();
    println!("one cluster lost: {moved} rules moved in {:.1?}", done - started);

    let first_peak = run.peak_mib()?;
    run.levee.stop().await?;
    let started = Instant::now();
    run.levee = levee.start().await?;
    let (after_restart, done) = run.settle(&lost).await?;
    let writes = run.work().await?[1];
    println!("restart: {:.1?}, {writes} writes", done - started);
    ensure!(writes == 0.0 && after_restart == versions, "a restart caused writes");

    let peak = first_peak.max(run.peak_mib()?);
    println!("peak resident memory: {peak:.1} MiB (at most {MOST_MIB})");
    ensure!(peak <= MOST_MIB, "too much memory");
    Ok(())
}
