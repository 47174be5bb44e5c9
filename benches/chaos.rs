//! One scenario on many clusters: `cargo bench --bench chaos [-- CLUSTERS]`.
//!
//! Each pod turns Running and then Succeeded, one write after another, so that events keep
//! arriving for as long as they can. The same run at a quarter of the size is the yardstick.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cluster"]
mod tests {
    pub mod support;
    #[path = "chaos/world.rs"]
    pub mod world;
}

use std::time::{Duration, Instant};
use tests::{support, world};

use anyhow::{Result, ensure};
use levee_sandbox::Requests;
use serde_json::json;

use self::world::{RUN, SELF, World, text};

const ROUNDS: usize = 3;
/// More than twice the interval at which unfinished jobs are polled.
const SILENCE: Duration = Duration::from_secs(25);
/// How much more one cluster may cost in the large run than in the small one, for noise.
const TOLERANCE: f64 = 1.5;
/// For a run of any size. With 200 clusters, that is one for every ten pod changes.
const MOST_STATUS_WRITES: usize = 40;

struct Round {
    launch: Duration,
    total: Duration,
    status_writes: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let large = std::env::args().find_map(|arg| arg.parse().ok()).unwrap_or(200);
    println!("clusters  launched  finished  status writes  peak memory  calls in the next {SILENCE:?}");
    let (small, _) = measure(large / 4).await?;
    let (cost, status_writes) = measure(large).await?;
    println!("time for each cluster, large run over small: {:.2}", cost / small);
    ensure!(cost <= small * TOLERANCE, "time grows faster than the number of clusters");
    ensure!(status_writes <= MOST_STATUS_WRITES, "status writes are not batched");
    Ok(())
}

/// Returns the median seconds for each cluster, and the most status writes of a round.
async fn measure(size: usize) -> Result<(f64, usize)> {
    let world = World::new(&format!("clusters-{size}")).await?;
    let levee = world.start(&[]).await?;
    let names: Vec<_> = (0..size).map(|number| format!("cluster-{number}")).collect();
    let clusters: Vec<_> = names.iter().map(String::as_str).collect();
    world.offer(&clusters).await?;
    let mut rounds = Vec::new();
    for number in 0..ROUNDS {
        rounds.push(round(&world, &format!("round-{number}"), &clusters).await?);
    }
    ensure!(world.pods_created().await? == ROUNDS * size, "a cluster was not hit exactly once a round");

    // Watches are renewed, and the provider's heartbeat and the Lease go on.
    let calls = || {
        let seen = world.proxy.seen(Requests::any()).into_iter().filter(|call| !call.is_watch());
        seen.filter(|call| !call.path.contains("targetproviders") && !call.path.contains("/leases")).count()
    };
    let before = calls();
    tokio::time::sleep(SILENCE).await;
    let afterwards = calls() - before;

    rounds.sort_by_key(|round| round.total);
    let Round { launch, total, .. } = rounds[ROUNDS / 2];
    let writes = rounds.iter().map(|round| round.status_writes).max().unwrap();
    let mebibytes = levee.peak_rss_bytes()? >> 20;
    println!("{size:8}  {launch:8.1?}  {total:8.1?}  {writes:13}  {mebibytes:7} MiB  {afterwards}");
    ensure!(afterwards == 0, "finished runs still cause calls");
    Ok((total.as_secs_f64() / size as f64, writes))
}

async fn round(world: &World, run: &str, clusters: &[&str]) -> Result<Round> {
    let started = Instant::now();
    world.add_run(run, json!({"targetClusters": {SELF: clusters}})).await?;
    let launched = world.expect(RUN, run, json!({"status": {"phase": "Running"}})).await?;
    let launch = started.elapsed();
    for phase in ["Running", "Succeeded"] {
        for job in launched["status"]["clusterJobs"].as_array().unwrap() {
            world.patch_status("Pod", text(&job["podName"]), json!({"phase": phase})).await?;
        }
    }
    world
        .expect(RUN, run, json!({"status": {"phase": "Succeeded", "successfulJobs": clusters.len()}}))
        .await?;
    let total = started.elapsed();
    world.expect_event(run, "Succeeded").await?;
    Ok(Round {
        launch,
        total,
        status_writes: world.proxy.count(Requests::writes().path(&format!("/{run}/status"))),
    })
}
