//! Runs krkn scenarios against target clusters, on krkn-operator's objects in one namespace.
//!
//! ```text
//! KrknOperatorTarget ──▶ KrknTargetRequest ──▶ clusters Secret ──▶ KrknScenarioRun ──▶ a pod for
//!   and its Secret       answered by every      a kubeconfig        a job for each      each attempt
//!                        provider               for each cluster    cluster
//! ```
//!
//! levee never contacts a target cluster. It only hands a kubeconfig to a pod.

mod api;
mod apply;
mod attempt;
mod clusters;
mod controller;
#[cfg(test)]
mod fixtures;
mod job;
mod launch;
mod plan;
mod pod;
mod progress;
mod providers;
mod report;
mod requests;
mod runs;
mod stores;
mod triggers;

use std::{sync::Arc, time::Duration};

pub use self::api::crds;
use self::{
    api::{CONFIG_REQUESTS, PROVIDERS, RUNS, TARGET_REQUESTS, TARGETS},
    apply::Chaos,
    controller::Scenarios,
};
use crate::runtime::{
    self, Context,
    discovery::{CONFIG_MAPS, PODS, SECRETS},
    events,
    permissions::Permission,
    text,
};

#[derive(clap::Args, Clone, Debug)]
#[group(id = "chaos")]
#[command(next_help_heading = "Chaos")]
pub struct Settings {
    /// The one namespace that holds targets, runs and scenario pods [default: levee's own]
    #[arg(id = "chaos_namespace", long = "chaos-namespace", env = "LEVEE_CHAOS_NAMESPACE")]
    #[arg(value_name = "NS", value_parser = text::dns_label)]
    namespace: Option<String>,

    /// The provider name under which levee answers requests
    #[arg(long = "chaos-provider-name", env = "LEVEE_CHAOS_PROVIDER_NAME", value_name = "NAME")]
    #[arg(default_value = "krkn-operator", value_parser = text::dns_label)]
    provider_name: String,

    /// How often levee's provider shows that it is alive
    #[arg(long = "chaos-heartbeat", env = "LEVEE_CHAOS_HEARTBEAT", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = text::seconds)]
    heartbeat: Duration,

    /// How long another provider may be silent before requests stop waiting for it
    #[arg(long = "chaos-provider-staleness", env = "LEVEE_CHAOS_PROVIDER_STALENESS")]
    #[arg(value_name = "DURATION", default_value = "3m", value_parser = text::seconds)]
    provider_staleness: Duration,

    /// The age at which completed requests are deleted
    #[arg(long = "chaos-cleanup-age", env = "LEVEE_CHAOS_CLEANUP_AGE", value_name = "DURATION")]
    #[arg(default_value = "1h", value_parser = text::seconds)]
    cleanup_age: Duration,

    /// The service account of scenario pods; it needs no rights
    #[arg(long = "chaos-runner-service-account", env = "LEVEE_CHAOS_RUNNER_SERVICE_ACCOUNT")]
    #[arg(value_name = "NAME", default_value = "krkn-operator-krkn-scenario-runner")]
    #[arg(value_parser = text::dns_label)]
    runner_service_account: String,

    /// How long a scenario pod may run before its node stops it [default: no limit]
    #[arg(long = "chaos-scenario-deadline", env = "LEVEE_CHAOS_SCENARIO_DEADLINE")]
    #[arg(value_name = "DURATION", value_parser = text::seconds)]
    scenario_deadline: Option<Duration>,
}

impl Settings {
    fn namespace<'a>(&'a self, own: &'a str) -> &'a str {
        self.namespace.as_deref().unwrap_or(own)
    }
}

pub fn permissions(settings: &Settings, own_namespace: &str) -> Vec<Permission> {
    const ANSWER: &[&str] = &["get", "list", "watch", "patch", "delete"];
    let needed = [
        Permission::new(TARGETS, &["list"]),
        Permission::new(PROVIDERS, &["get", "list", "watch", "create", "patch"]),
        Permission::new(PROVIDERS, &["patch"]).subresource("status"),
        Permission::new(TARGET_REQUESTS, ANSWER),
        Permission::new(TARGET_REQUESTS, &["patch"]).subresource("status"),
        Permission::new(CONFIG_REQUESTS, ANSWER),
        Permission::new(CONFIG_REQUESTS, &["patch"]).subresource("status"),
        Permission::new(RUNS, &["get", "list", "watch"]),
        Permission::new(RUNS, &["patch"]).subresource("status"),
        // Clusters that police owner references ask for this before `blockOwnerDeletion`.
        Permission::new(RUNS, &["update"]).subresource("finalizers"),
        Permission::new(PODS, &["get", "list", "watch", "create", "delete"]),
        Permission::new(SECRETS, &["get", "create", "update", "delete"]),
        Permission::new(CONFIG_MAPS, &["get", "create", "delete"]),
        events::permission(),
    ];
    needed.map(|permission| permission.within(settings.namespace(own_namespace))).into()
}

pub fn start(context: &Context, settings: &Settings) {
    let chaos = Arc::new(Chaos::new(context, settings));
    let leaving = chaos.clone();
    context.before_resigning(async move { providers::withdraw(&leaving).await });
    runtime::controller::start(context, "chaos", move |_, queue| Scenarios {
        chaos: chaos.clone(),
        queue,
        stores: Default::default(),
    });
}
