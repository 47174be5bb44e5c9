//! Chooses clusters for Open Cluster Management's PlacementRules.
//!
//! ```text
//! ManagedCluster ──────────┐
//! ClusterRole and -Binding ├─> PlacementRule status ─> PlacementDecision pages
//! Policy ──────────────────┘
//! ```
//!
//! Consumers delete their workloads from a cluster that leaves the list. So stores only propose:
//! before anything is taken away, the reason for it is read again from the API server.

mod api;
mod apply;
mod cluster;
mod confirm;
mod controller;
#[cfg(test)]
mod fixtures;
mod identity;
mod pages;
mod plan;
mod policy;
mod publish;
mod report;
mod rule;
mod schedule;
mod stores;
mod triggers;

pub use self::api::crds;
use self::{
    api::{BINDINGS, CLUSTERS, PAGES, POLICIES, ROLES, RULES},
    controller::Placement,
    identity::Principals,
    report::Reporter,
};
use crate::runtime::{
    self, Context, events,
    permissions::{Permission, READ},
};

const NAME: &str = "placement";

#[derive(clap::Args, Clone, Debug)]
#[group(id = "placement")]
#[command(next_help_heading = "Placement")]
pub struct Settings {
    /// Users whose rules may choose any cluster without a grant, separated by commas
    #[arg(long, env = "LEVEE_PLACEMENT_BYPASS_USERS", value_name = "NAMES", value_delimiter = ',')]
    placement_bypass_users: Vec<String>,

    /// Groups whose rules may choose any cluster without a grant, separated by commas; '' for none
    #[arg(long, env = "LEVEE_PLACEMENT_BYPASS_GROUPS", value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_value = "system:masters")]
    placement_bypass_groups: Vec<String>,
}

pub fn permissions() -> Vec<Permission> {
    vec![
        Permission::new(RULES, READ),
        Permission::new(RULES, &["patch"]).subresource("status"),
        // Where owner references are policed, `blockOwnerDeletion` needs it.
        Permission::new(RULES, &["update"]).subresource("finalizers"),
        Permission::new(PAGES, &["get", "list", "watch", "create", "patch", "delete"]),
        Permission::new(PAGES, &["patch"]).subresource("status"),
        Permission::new(CLUSTERS, READ),
        Permission::new(POLICIES, READ),
        Permission::new(ROLES, READ),
        Permission::new(BINDINGS, READ),
        events::permission(),
    ]
}

pub fn start(context: &Context, settings: &Settings) {
    let Settings { placement_bypass_users: users, placement_bypass_groups: groups } = settings.clone();
    let bypass = Principals::new(users, groups);
    let reporter = Reporter::new(context);
    runtime::controller::start(context, NAME, move |context, queue| Placement {
        context,
        queue,
        bypass: bypass.clone(),
        reporter: reporter.clone(),
        stores: Default::default(),
    });
}
