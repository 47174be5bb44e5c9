//! Evictions under each guard, in turns. levee runs only in its own turns, and is reached over
//! HTTP/1.1, as through a Service.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use levee_sandbox::{Sandbox, evict};

use crate::{
    chart::Panel,
    fleet::{BudgetKind, Fleet, LEVEE_BUDGET, NATIVE_BUDGET},
    profile::Profile,
    replicas::Replicas,
    report::{
        Limit::{AtLeast, AtMost},
        Report, Samples,
    },
};

const BURST: usize = 400;
const CLIENTS: usize = 64;
/// Of each kind: spaced out, and back to back.
const SINGLES: usize = 60;
const REFUSALS: usize = 100;
const REOPENINGS: usize = 9;
/// Bounds a client that retries.
const PATIENCE: Duration = Duration::from_secs(120);
/// Between single evictions. A PDB would otherwise conflict with its own controller each time, and
/// back off for half a second.
const PAUSE: Duration = Duration::from_millis(40);

struct Arm {
    name: &'static str,
    budget: Option<BudgetKind>,
    replicas: usize,
    /// Whether the API server calls levee.
    is_called: bool,
}

const ARMS: [Arm; 6] = [
    Arm { name: "unguarded", budget: None, replicas: 0, is_called: false },
    Arm { name: "levee, no budget", budget: None, replicas: 1, is_called: false },
    Arm { name: "levee, the call alone", budget: None, replicas: 1, is_called: true },
    Arm { name: "levee", budget: Some(LEVEE_BUDGET), replicas: 1, is_called: true },
    Arm { name: "levee, 3 replicas", budget: Some(LEVEE_BUDGET), replicas: 3, is_called: true },
    Arm { name: "PodDisruptionBudget", budget: Some(NATIVE_BUDGET), replicas: 0, is_called: false },
];

/// One sample a round.
#[derive(Default)]
struct Measured {
    throughput: Samples,
    burst_p99: Samples,
    single: Samples,
    back_to_back: Samples,
    refusal: Samples,
    reopening: Samples,
    burst_writes: Samples,
    burst_reads: Samples,
    burst_refusals: usize,
    /// The most in any round. The summary of refusals is stored at most every 30 s.
    writes_for_refusals: usize,
}

pub struct Results([Measured; ARMS.len()]);

pub async fn run(sandbox: &Sandbox, rounds: usize) -> Result<Results> {
    let client = sandbox.client();
    let mut results = Results(Default::default());
    for round in 0..rounds {
        // Each round starts with another arm, so that none always follows the same one.
        for index in (0..ARMS.len()).map(|turn| (turn + round) % ARMS.len()) {
            let fleet = Fleet::new(sandbox, &client, &format!("round-{round}-{index}")).await?;
            turn(sandbox, &fleet, &ARMS[index], &mut results.0[index]).await?;
            fleet.clear().await?;
        }
    }
    Ok(results)
}

async fn turn(sandbox: &Sandbox, fleet: &Fleet, arm: &Arm, measured: &mut Measured) -> Result<()> {
    // Name, replicas, Ready pods, and pods that must stay.
    let pods = BURST + if arm.budget == Some(NATIVE_BUDGET) { SINGLES } else { 2 * SINGLES };
    let mut apps = vec![("web", pods, pods, 0)];
    let is_compared_with_pdb = arm.budget.is_some() && arm.replicas <= 1;
    apps.extend(is_compared_with_pdb.then_some(("db", 2 * REOPENINGS, REOPENINGS, REOPENINGS)));
    for (app, replicas, ready, _) in &apps {
        fleet.app(app, *replicas, *ready).await?;
    }
    let replicas = Replicas::start(sandbox, arm.replicas).await?;
    for ((app, replicas, ready, floor), kind) in apps.iter().zip(arm.budget.iter().cycle()) {
        fleet.budget(*kind, app, *replicas, *floor).await?;
        fleet.counted(*kind, app, *ready).await?;
    }
    if arm.is_called && arm.budget.is_none() {
        replicas.call_without_budget(fleet).await?;
    }
    // Opens the connections of the clients and of the API server.
    let warm_up = async |index| fleet.rehearse(&format!("web-{index}")).await;
    stream::iter(0..2 * CLIENTS).for_each_concurrent(CLIENTS, warm_up).await;
    if arm.is_called {
        replicas.ensure_http1().await?;
    }

    let (mut times, before) = (Samples::default(), Profile::take(fleet, &replicas).await?);
    for index in BURST..BURST + SINGLES {
        tokio::time::sleep(PAUSE).await;
        times.push_millis(evict_patiently(fleet, &format!("web-{index}")).await?.0);
    }
    measured.single.push(times.median());
    if let Some(kind) = arm.budget {
        fleet.counted(kind, "web", pods - SINGLES).await?;
    }
    let between = Profile::take(fleet, &replicas).await?;
    eprintln!("{}: one at a time {:.1} ms; {}", arm.name, times.median(), between.since(&before, SINGLES));

    let mut times = Samples::default();
    for index in BURST + SINGLES..pods {
        times.push_millis(evict_patiently(fleet, &format!("web-{index}")).await?.0);
    }
    if pods > BURST + SINGLES {
        measured.back_to_back.push(times.median());
    }
    if let Some(kind) = arm.budget {
        fleet.counted(kind, "web", BURST).await?;
    }

    collect_garbage(fleet).await?;
    let before = Profile::take(fleet, &replicas).await?;
    let rate = burst(fleet, measured).await?;
    let after = Profile::take(fleet, &replicas).await?;
    let (writes, reads) = after.writes_and_reads_since(&before);
    measured.burst_writes.push(writes);
    measured.burst_reads.push(reads);
    eprintln!("{}: burst {rate:.0} a second; {}", arm.name, after.since(&before, BURST));

    if let Some(kind) = arm.budget.filter(|_| is_compared_with_pdb) {
        fleet.counted(kind, "web", 0).await?;
        spent_budget(fleet, kind, measured).await?;
    }
    replicas.stop(sandbox).await
}

/// A burst is short, so whether one of the API server's collections happens to fall within it would
/// sway the result. Every arm starts just after one.
async fn collect_garbage(fleet: &Fleet) -> Result<()> {
    let reply =
        fleet.client.send(http::Request::get("/debug/pprof/heap?gc=1").body(Vec::new().into())?).await?;
    ensure!(reply.status().is_success(), "the API server does not collect its garbage: {}", reply.status());
    Ok(())
}

/// Whether the eviction was admitted.
async fn try_evict(fleet: &Fleet, pod: &str) -> Result<bool> {
    match evict(&fleet.client, &fleet.namespace, pod).await {
        Ok(()) => Ok(true),
        // A PDB that runs out of retries answers with its conflict.
        Err(kube::Error::Api(status)) if matches!(status.code, 409 | 429) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Retries at once. Returns the time until the eviction passed, and how often it was refused.
async fn evict_patiently(fleet: &Fleet, pod: &str) -> Result<(Duration, usize)> {
    let (started, mut refusals) = (Instant::now(), 0);
    while started.elapsed() < PATIENCE {
        if try_evict(fleet, pod).await? {
            return Ok((started.elapsed(), refusals));
        }
        refusals += 1;
    }
    bail!("{pod} was never admitted")
}

async fn burst(fleet: &Fleet, measured: &mut Measured) -> Result<f64> {
    let started = Instant::now();
    let evictions =
        stream::iter(0..BURST).map(async |index| evict_patiently(fleet, &format!("web-{index}")).await);
    let evictions: Vec<_> = evictions.buffer_unordered(CLIENTS).try_collect().await?;
    let rate = BURST as f64 / started.elapsed().as_secs_f64();
    let mut times = Samples::default();
    for (time, refusals) in evictions {
        times.push_millis(time);
        measured.burst_refusals += refusals;
    }
    measured.throughput.push(rate);
    measured.burst_p99.push(times.quantile(0.99));
    Ok(rate)
}

async fn spent_budget(fleet: &Fleet, kind: BudgetKind, measured: &mut Measured) -> Result<()> {
    let version = async || anyhow::Ok(fleet.budgets(kind).get("db").await?.metadata.resource_version);
    let (mut versions, mut times) = (BTreeSet::from([version().await?]), Samples::default());
    for _ in 0..REFUSALS {
        let started = Instant::now();
        ensure!(!try_evict(fleet, "db-0").await?, "a spent budget admitted an eviction");
        times.push_millis(started.elapsed());
        versions.insert(version().await?);
    }
    measured.refusal.push(times.median());
    measured.writes_for_refusals = measured.writes_for_refusals.max(versions.len() - 1);

    let mut times = Samples::default();
    for index in 0..REOPENINGS {
        fleet.set_ready(&format!("db-{}", REOPENINGS + index), true).await?;
        times.push_millis(evict_patiently(fleet, &format!("db-{index}")).await?.0);
        // Lets either controller finish with that eviction.
        tokio::time::sleep(Duration::from_millis(350)).await;
    }
    measured.reopening.push(times.median());
    Ok(())
}

type Column = (&'static str, fn(&Measured) -> &Samples);

const COLUMNS: [Column; 6] = [
    ("Burst, evictions a second", |m| &m.throughput),
    ("Burst, p99 in ms", |m| &m.burst_p99),
    ("One at a time, p50 in ms", |m| &m.single),
    ("Back to back, p50 in ms", |m| &m.back_to_back),
    ("Refused, p50 in ms", |m| &m.refusal),
    ("Ready until the next passes, p50 in ms", |m| &m.reopening),
];

impl Results {
    pub fn report(&self, report: &mut Report) {
        println!(
            "\n| Median (least-most) | {} |\n|---|{}",
            ARMS.map(|arm| arm.name).join(" | "),
            "---|".repeat(ARMS.len())
        );
        for (title, samples) in COLUMNS {
            println!("| {title} | {} |", self.0.each_ref().map(|arm| samples(arm).to_string()).join(" | "));
        }
        let [unguarded, no_budget, _, levee, three, pdb] = &self.0;
        println!(
            "\n| Against unguarded, round by round | Burst throughput | Burst p99 | One at a time |\n|---|---|---|---|"
        );
        for (arm, measured) in ARMS.iter().zip(&self.0).skip(1) {
            let ratio =
                |(_, samples): &Column| format!("{:.2}", samples(measured).against(samples(unguarded)));
            println!("| {} | {} |", arm.name, Vec::from_iter(COLUMNS[..3].iter().map(ratio)).join(" | "));
        }
        let [throughput, p99, single, back_to_back, refusal, reopening] = COLUMNS.map(|(_, samples)| {
            move |arm: &Measured, base: &Measured| samples(arm).against(samples(base)).median()
        });
        // Counts vary far less than times, so they show a regression first.
        for (through, arm, writes, reads) in
            [("one replica", levee, 30.0, 120.0), ("three replicas", three, 60.0, 350.0)]
        {
            println!(
                "In a burst through {through}: {} status writes, {} pod reads",
                arm.burst_writes, arm.burst_reads
            );
            report.check(
                &format!("Status writes in a burst through {through}"),
                arm.burst_writes.median(),
                "",
                AtMost(writes),
            );
            report.check(
                &format!("Pod reads in a burst through {through}"),
                arm.burst_reads.median(),
                "",
                AtMost(reads),
            );
        }
        report.check(
            "Burst without a budget, against unguarded",
            throughput(no_budget, unguarded),
            "×",
            AtLeast(0.75),
        );
        report.check("Burst throughput against unguarded", throughput(levee, unguarded), "×", AtLeast(0.55));
        report.check("Burst p99 against unguarded", p99(levee, unguarded), "×", AtMost(2.0));
        report.check(
            "Burst through three replicas, against unguarded",
            throughput(three, unguarded),
            "×",
            AtLeast(0.4),
        );
        report.check(
            "Refusals in those bursts",
            (levee.burst_refusals + three.burst_refusals) as f64,
            "",
            AtMost(0.0),
        );
        report.check("One at a time against unguarded", single(levee, unguarded), "×", AtMost(2.0));
        report.check("Back to back against unguarded", back_to_back(levee, unguarded), "×", AtMost(2.3));
        report.check("A refusal against a PDB's", refusal(levee, pdb), "×", AtMost(1.0));
        report.check("Status writes for 100 refusals", levee.writes_for_refusals as f64, "", AtMost(1.0));
        report.check("Ready until the next passes, against a PDB", reopening(levee, pdb), "×", AtMost(1.5));
    }

    pub fn panels(&self) -> Vec<Panel> {
        let panel = |(title, samples): &Column| Panel {
            title,
            bars: ARMS
                .iter()
                .zip(&self.0)
                .map(|(arm, measured)| (arm.name, samples(measured).median()))
                .collect(),
        };
        COLUMNS[..3].iter().map(panel).collect()
    }
}
