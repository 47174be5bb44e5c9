//! Memory and reconciles of the extensions controller in a large garden.
//!
//! `cargo bench --bench extensions -- [SEEDS [SHOOTS]]`
#![allow(clippy::unwrap_used, dead_code)]

#[path = "../src/extensions/fixtures.rs"]
mod fixtures;
#[path = "../tests/cluster/extensions/objects.rs"]
mod objects;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use levee_sandbox::{Levee, Sandbox, levee::install_crds, until_within};
use serde_json::{Value, json};

use self::{
    fixtures::*,
    objects::{INSTALLATION, Objects},
};

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");
const PEAK_MIB: f64 = 60.0;
const REGISTRATIONS: usize = 30;
const PATIENCE: Duration = Duration::from_secs(900);

/// All but `spare` end up on every Seed.
fn registrations() -> Vec<Value> {
    let mut all = vec![provider("aws"), registration("s3", &["BackupBucket/s3", "BackupEntry/s3"])];
    let needed = [("Network", "calico"), ("OperatingSystemConfig", "flatcar"), ("Extension", "spare")];
    all.extend(needed.map(|(kind, name)| serving(kind, name)));
    all.extend((all.len()..REGISTRATIONS).map(|index| {
        let served = json!({"kind": "Extension", "type": format!("x{index}"), "autoEnable": ["shoot"]});
        registration(&format!("x{index}"), &[]).spec(json!({"resources": [served]}))
    }));
    all
}

/// With the bulk that a live one has and levee must skip.
fn live_shoot(index: usize, seed: &str) -> Value {
    let pool = |name| {
        let machine = json!({"type": "m5.large", "image": {"name": "flatcar", "version": "4081.2.0"}});
        json!({"name": name, "machine": machine, "minimum": 2, "maximum": 10, "providerConfig": {"x": "p".repeat(400)}})
    };
    let provider = json!({"workers": [pool("a"), pool("b"), pool("c")], "infrastructureConfig": {"x": "i".repeat(2000)}});
    let conditions = vec![json!({"type": "Healthy", "status": "True", "message": "m".repeat(300)}); 8];
    shoot(&format!("shoot-{index}"), seed, "calico")
        .spec(json!({"provider": provider, "dns": {"domain": format!("shoot-{index}.dev.example.org")}}))
        .with(json!({"status": {"seedName": seed, "conditions": conditions}}))
}

async fn reconciles(levee: &Levee) -> Result<f64> {
    levee.metric("levee_passes_total", &[("controller", "extensions")]).await
}

async fn writes(levee: &Levee, action: &str) -> Result<usize> {
    Ok(levee.metric("levee_extensions_writes_total", &[("action", action)]).await? as usize)
}

fn peak_mib(levee: &Levee) -> Result<f64> {
    Ok(levee.peak_rss_bytes()? as f64 / f64::from(1 << 20))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut sizes = std::env::args().filter_map(|arg| arg.parse::<usize>().ok());
    let (seeds, shoots) = (sizes.next().unwrap_or(50), sizes.next().unwrap_or(5000));
    ensure!(0 < seeds && seeds <= shoots, "every Seed needs a Shoot");
    let host = |index: usize| format!("seed-{}", index % seeds);
    let installations = seeds * (REGISTRATIONS - 1);

    let sandbox = Sandbox::builder().api_only().start().await?;
    install_crds(&sandbox, LEVEE, "extensions").await?;
    sandbox.create_namespace(PROJECT).await?;
    let garden = &Objects(sandbox.client());
    let registered = registrations().into_iter().flat_map(|registration| {
        let name = objects::name(&registration).to_owned();
        let chart = deployment(&name, &[]).with(json!({"helm": {"rawChart": "Y2hh".repeat(16 * 1024)}}));
        [chart, registration.with(deployed_by(&name))]
    });
    let hosts = (0..seeds).map(host).flat_map(|name| [seed(&name), bucket(&name, &name, "s3")]);
    let hosted = (0..shoots).flat_map(|index| {
        [live_shoot(index, &host(index)), entry(&format!("shoot-{index}"), &host(index), &host(index))]
    });
    let everything = stream::iter(registered.chain(hosts).chain(hosted));
    everything.for_each_concurrent(8, async |object| garden.create(&object).await).await;
    let stored = garden.get(&live_shoot(0, "")).await.unwrap().to_string().len();
    println!(
        "{seeds} Seeds, {shoots} Shoots of {stored} bytes and as many BackupEntries, {REGISTRATIONS} registrations"
    );

    let builder = Levee::builder(&sandbox, LEVEE).controllers("extensions");
    let (started, levee) = (Instant::now(), builder.clone().start().await?);
    until_within(
        PATIENCE,
        "the installations",
        async || Ok(writes(&levee, "create").await? >= installations),
    )
    .await?;
    println!("created {installations} installations in {:.1?}", started.elapsed());
    let started = Instant::now();
    for registration in registrations() {
        garden
            .edit(&deployment(objects::name(&registration), &[]), json!({"helm": {"values": {"v": "2"}}}))
            .await;
    }
    until_within(PATIENCE, "the updates", async || Ok(writes(&levee, "update").await? >= installations))
        .await?;
    println!("updated them all in {:.1?}", started.elapsed());
    let busy = peak_mib(&levee)?;
    ensure!(garden.list(INSTALLATION).await.len() == installations, "wrong number of installations");
    levee.stop().await?;

    let (started, levee) = (Instant::now(), builder.start().await?);
    until_within(PATIENCE, "a reconcile over each Seed", async || {
        Ok(reconciles(&levee).await? >= seeds as f64)
    })
    .await?;
    let written = levee.metric("levee_extensions_writes_total", &[]).await?;
    println!("a restart took {:.1?} and made {written} writes", started.elapsed());
    ensure!(written == 0.0, "a settled garden got writes");

    let beat = async |index| garden.edit(&live_shoot(index, ""), json!({"status": {"beat": 1}})).await;
    stream::iter(0..shoots).for_each_concurrent(8, beat).await;
    // It comes through the same watch, so its effect shows that every heartbeat has been seen.
    garden.edit(&live_shoot(0, ""), json!({"spec": {"extensions": [{"type": "spare"}]}})).await;
    // One reconcile creates the installation, and its appearance brings another.
    let extra = async || anyhow::Ok(reconciles(&levee).await? - seeds as f64);
    let done = async || Ok(writes(&levee, "create").await? == 1 && extra().await? >= 2.0);
    until_within(PATIENCE, "the real change", done).await?;
    let extra = extra().await?;
    println!("{shoots} heartbeats and one real change caused {extra} reconciles");
    ensure!(extra == 2.0, "expected only the 2 reconciles of the real change");

    let settled = peak_mib(&levee)?;
    println!("peak memory: {busy:.1} MiB while creating and updating, {settled:.1} MiB after the restart");
    ensure!(busy.max(settled) <= PEAK_MIB, "the target is {PEAK_MIB} MiB");
    Ok(())
}
