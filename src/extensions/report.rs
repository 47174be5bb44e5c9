//! What operators get to see: Events, log lines and metrics.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use tracing::info;

use super::{
    api::{REGISTRATIONS, SEEDS},
    finalizer::Due,
    objects::{Installation, Seed},
    observed::Observed,
    plan::{Notice, Plan},
};
use crate::runtime::{
    discovery::Kind,
    events::Events,
    meta::Meta,
    metrics::{Fixed, Metrics},
};

/// Registered once, for all terms.
#[derive(Clone)]
pub struct Meters {
    writes: Family<Fixed<1>, Counter>,
    failing: Gauge,
}

impl Meters {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            writes: metrics.add("extensions_writes", "Writes to installations and finalizers, by action"),
            failing: metrics.add("extensions_failing_seeds", "Seeds on which a fault holds back removals"),
        }
    }
}

/// Lives for one term.
pub struct Reporter {
    events: Events,
    meters: Meters,
    failing: Mutex<BTreeSet<String>>,
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.meters.failing.set(0);
    }
}

impl Reporter {
    pub fn new(events: Events, meters: Meters) -> Self {
        Self { events, meters, failing: Mutex::default() }
    }

    pub fn count(&self, action: &'static str) {
        self.meters.writes.get_or_create(&[("action", action)]).inc();
    }

    pub fn set_failing(&self, seed: &str, fails: bool) {
        let mut failing = self.failing.lock();
        match fails {
            true => failing.insert(seed.to_owned()),
            false => failing.remove(seed),
        };
        self.meters.failing.set(failing.len().try_into().unwrap_or(i64::MAX));
    }

    pub fn warn(&self, kind: Kind, about: &Meta, reason: &'static str, note: &str) {
        self.events.warning(kind.preferred().reference("", &about.name, &about.uid), reason, note);
    }

    /// Publishes a plan's faults and notices on its Seed.
    pub fn findings(&self, Seed { meta, .. }: &Seed, plan: &Plan) {
        for fault in &plan.faults {
            self.warn(SEEDS, meta, fault.reason(), &fault.to_string());
        }
        for notice in &plan.notices {
            match notice {
                Notice::Duplicates { registration, installations } => {
                    let note = format!(
                        "ControllerRegistration {registration} is installed more than once: {}",
                        installations.join(", ")
                    );
                    self.warn(SEEDS, meta, "DuplicateInstallations", &note);
                }
                Notice::AwaitsShoot { registration } => {
                    let note = format!(
                        "the self-hosted Shoot needs {registration} too; waiting for Gardener's controllerinstallation-shoot controller to install it"
                    );
                    self.events.normal(
                        SEEDS.preferred().reference("", &meta.name, &meta.uid),
                        "AwaitingShoot",
                        &note,
                    );
                }
                Notice::NoBucket { entry } => {
                    info!(seed = meta.name, %entry, "skipping a BackupEntry whose bucket does not exist");
                }
            }
        }
    }

    /// Says on the Seed and on registrations, where they are terminating, which of the Seed's
    /// installations hold them and why. Returns whether any does.
    pub fn holders(&self, view: &Observed, plan: &Plan, installations: &[Arc<Installation>]) -> bool {
        let mut any = false;
        for installation in installations {
            let seed =
                (installation.seed_name() == Some(&view.seed.meta.name)).then_some((SEEDS, &view.seed.meta));
            let registration = view.registrations.get(&installation.registration);
            let named =
                seed.into_iter().chain(registration.map(|registration| (REGISTRATIONS, &registration.meta)));
            for (kind, meta) in named.filter(|(_, meta)| Due::on(meta) == Some(Due::Release)) {
                let place = format!("on Seed {}", view.seed.meta.name);
                self.held(
                    kind,
                    meta,
                    installation,
                    &format!("{place}: {}", why_kept(view, plan, installation)),
                );
                any = true;
            }
        }
        any
    }

    pub fn held(&self, kind: Kind, about: &Meta, by: &Installation, why: &str) {
        self.warn(
            kind,
            about,
            "DeletionHeld",
            &format!("held by ControllerInstallation {} {why}", by.meta.name),
        );
    }
}

fn why_kept(view: &Observed, plan: &Plan, installation: &Installation) -> String {
    if installation.meta.is_terminating() {
        format!(
            "it is being deleted, and waits for its finalizers {}",
            installation.meta.finalizers.join(", ")
        )
    } else if !installation.belongs_to(&view.seed) {
        "its shootRef does not fit the Seed's self-hosted label, so levee leaves it alone".to_owned()
    } else if let Some(why) = plan.wanted.get(&installation.registration) {
        why.to_string()
    } else if installation.seed.is_none() && !installation.is_seed_owned() {
        "it belongs to the self-hosted Shoot".to_owned()
    } else if let Some(fault) = plan.faults.first() {
        format!("nothing is removed while {fault}")
    } else {
        "nothing is removed until every wanted registration has its finalizer".to_owned()
    }
}
