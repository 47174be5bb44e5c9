//! Keeps one Gardener ControllerInstallation for each ControllerRegistration that a Seed needs.
//!
//! ```text
//! Seed, Shoots, backups --needs--> Kind/type pairs --wanted--> registrations --plan--> writes
//! ```
//!
//! Those three steps are pure functions of an [`observed::Observed`]. A wrong deletion takes a cloud provider
//! away from live clusters, so whatever cannot be read or resolved is a [`fault::Fault`], and a plan
//! with a fault removes nothing.

mod api;
mod apply;
mod controller;
mod desired;
mod domains;
mod fault;
mod finalizer;
#[cfg(test)]
#[expect(dead_code, reason = "the cluster tests use the rest")]
mod fixtures;

mod hash;
mod needs;
mod objects;
mod observed;
mod plan;
mod report;
mod stores;
#[cfg(test)]
mod tests;
mod triggers;

mod wanted;

use std::time::Duration;

pub use self::api::crds;
use self::{
    controller::Extensions,
    report::{Meters, Reporter},
};
use crate::runtime::{
    self, Context,
    discovery::{CONFIG_MAPS, SECRETS},
    events,
    permissions::{FOLLOW, Permission},
    text,
};

#[derive(clap::Args, Clone, Debug)]
#[group(id = "extensions")]
#[command(next_help_heading = "Extensions")]
pub struct Settings {
    /// How many Seeds to work on at a time
    #[arg(long, env = "LEVEE_EXTENSIONS_CONCURRENCY", value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    extensions_concurrency: u8,

    /// Remove no installation while a watch may be further behind than this
    #[arg(long, env = "LEVEE_EXTENSIONS_MAX_STALENESS", value_name = "DURATION", default_value = "90s")]
    #[arg(value_parser = staleness)]
    extensions_max_staleness: Duration,
}

/// A watch is proven whole once a second at best, and must be so three times within the limit.
fn staleness(text: &str) -> Result<Duration, String> {
    Some(text::duration(text)?)
        .filter(|limit| limit.as_secs() >= 3)
        .ok_or_else(|| "must be at least 3s".into())
}

pub fn permissions() -> Vec<Permission> {
    vec![
        Permission::new(api::SEEDS, &["list", "watch", "patch"]),
        Permission::new(api::SHOOTS, FOLLOW),
        Permission::new(api::BUCKETS, FOLLOW),
        Permission::new(api::ENTRIES, FOLLOW),
        Permission::new(api::REGISTRATIONS, &["list", "watch", "patch"]),
        Permission::new(api::DEPLOYMENTS, FOLLOW),
        Permission::new(api::INSTALLATIONS, &["get", "list", "watch", "create", "patch", "delete"]),
        // Each Seed keeps its domain Secrets in a namespace of its own.
        Permission::new(SECRETS, FOLLOW),
        Permission::new(CONFIG_MAPS, FOLLOW).within(api::GARDEN),
        events::permission(),
    ]
}

pub fn start(context: &Context, settings: &Settings) {
    let (settings, meters) = (settings.clone(), Meters::new(&context.metrics));
    runtime::controller::start(context, "extensions", move |context, queue| Extensions {
        reporter: Reporter::new(context.events.clone(), meters.clone()),
        settings: settings.clone(),
        stores: Default::default(),
        writing: Default::default(),
        context,
        queue,
    });
}
