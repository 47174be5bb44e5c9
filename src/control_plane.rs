//! Rolls a KubeadmControlPlane (KCP) whose Machines no longer suit the Cluster's failure domains.
//!
//! Cluster API places a Machine once and never moves it. The controller sets the KCP's rollout
//! timestamp, so that Cluster API replaces every Machine, and the webhook keeps that timestamp from
//! being lost half way. levee itself never writes a Machine.

mod api;
mod apply;
mod controller;
mod fleet;
mod guard;
pub mod inspect;
mod need;
mod plan;
mod record;
mod report;
mod stores;
mod triggers;
mod webhook;

use std::num::NonZeroUsize;

use clap::ArgAction;

use self::{controller::ControlPlanes, plan::Policy, report::Reporter};
use crate::{
    runtime::{
        self, Context, events,
        permissions::{FOLLOW, Permission, READ},
    },
    webhook::Webhooks,
};

const NAME: &str = "control-plane";

#[derive(clap::Args, Clone, Debug)]
#[group(id = "control_plane")]
#[command(next_help_heading = "Control planes")]
pub struct Settings {
    /// With false, no controller runs and the webhook changes nothing
    #[arg(id = "failure-domain-rollout-enabled", long, env = "LEVEE_FAILURE_DOMAIN_ROLLOUT_ENABLED")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    enabled: bool,

    /// Report the rollouts that are due as Events, and start none
    #[arg(id = "failure-domain-rollout-dry-run", long, env = "LEVEE_FAILURE_DOMAIN_ROLLOUT_DRY_RUN")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, default_value_t = false)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    dry_run: bool,

    /// Control planes to judge in parallel; this does not limit rollouts
    #[arg(id = "failure-domain-rollout-concurrency", long, env = "LEVEE_FAILURE_DOMAIN_ROLLOUT_CONCURRENCY")]
    #[arg(value_name = "N", default_value = "10")]
    concurrency: NonZeroUsize,

    /// Rollouts that may run at once in the whole fleet; 0 means no limit
    #[arg(id = "failure-domain-rollout-max-active", long, env = "LEVEE_FAILURE_DOMAIN_ROLLOUT_MAX_ACTIVE")]
    #[arg(value_name = "N", default_value_t = 3)]
    max_active: usize,

    #[command(flatten)]
    policy: Policy,
}

pub fn permissions(settings: &Settings) -> Vec<Permission> {
    if !settings.enabled {
        return Vec::new();
    }
    vec![
        Permission::new(api::CLUSTERS, READ),
        Permission::new(api::MACHINES, FOLLOW),
        Permission::new(api::CONTROL_PLANES, &["list", "watch", "patch"]),
        events::permission(),
    ]
}

pub fn start(context: &Context, settings: &Settings, webhooks: &mut Webhooks) {
    webhook::serve(context, settings.enabled, webhooks);
    if settings.enabled {
        let (settings, reporter) = (settings.clone(), Reporter::new(context));
        runtime::controller::start(context, NAME, move |context, queue| {
            ControlPlanes::new(context, queue, settings.clone(), reporter.clone())
        });
    }
}
