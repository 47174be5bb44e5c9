//! PodUnavailableBudgets: refuses the deletes, evictions and restarts that would break one, and
//! keeps each one's status true.
//!
//! Each module imports only from those before it: [`api`], [`index`], [`count`], [`checks`],
//! [`replica`], [`remedies`], [`policies`], [`keep`], [`machines`], [`driver`], [`admission`] and [`commands`].
//! Those before [`driver`] do no I/O. `tests/layers.rs` holds them to that.

mod admission;
pub mod api;
mod checks;
pub mod commands;
mod count;
mod driver;
mod index;
mod keep;
mod machines;
mod policies;
mod remedies;
mod replica;
mod safeguard;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use self::{
    admission::Exemptions,
    api::BUDGETS,
    api::route::KUBE_SYSTEM,
    count::ledger::Lapses,
    driver::Driver,
    index::{kinds::WATCHED, pdb::PDBS},
    replica::Config,
};
use crate::{
    runtime::{
        Context,
        discovery::{NAMESPACES, NODES, PODS},
        events,
        permissions::{FOLLOW, Permission, READ},
        text,
    },
    webhook::Webhooks,
};

/// Callers that remove a pod because it is lost already, or because its owner is.
const INVOLUNTARY_USERS: [&str; 7] = [
    "system:kube-scheduler",
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:pod-garbage-collector",
    "system:serviceaccount:kube-system:node-controller",
    "system:serviceaccount:kube-system:device-taint-eviction-controller",
    "system:serviceaccount:kube-system:job-controller",
];

/// The usual accounts of the HPA, KEDA, Knative Serving, kube-green, Flagger and Argo Rollouts.
const SCALERS: [&str; 7] = [
    "horizontal-pod-autoscaler",
    "keda-operator",
    "controller",
    "kube-green",
    "kube-green-controller-manager",
    "flagger",
    "argo-rollouts",
];

/// The usual accounts of Karpenter and cluster-autoscaler, and those that end a stuck upgrade of EKS or OpenShift.
const AUTOSCALERS: [&str; 6] = [
    "system:serviceaccount:kube-system:karpenter",
    "system:serviceaccount:karpenter:karpenter",
    "system:serviceaccount:kube-system:cluster-autoscaler",
    "system:cluster-autoscaler",
    "eks:node-manager",
    "system:serviceaccount:openshift-managed-upgrade-operator:managed-upgrade-operator",
];

/// The most objects of a namespace that one step goes through. It takes well under a millisecond.
const SLICE: usize = 128;

#[derive(clap::Args, Clone, Debug)]
#[group(id = "budgets")]
#[command(next_help_heading = "Budgets")]
pub struct Settings {
    /// How long an admitted delete or eviction holds its place without happening
    #[arg(long, env = "LEVEE_DELETE_LAPSE", value_name = "DURATION", default_value = "20s")]
    #[arg(value_parser = text::seconds)]
    delete_lapse: Duration,

    /// How long an admitted update holds its place if no restart is to come
    #[arg(long, env = "LEVEE_UPDATE_LAPSE", value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = text::seconds)]
    update_lapse: Duration,

    /// How long a surge waits for the replacement, and then before it is tried again
    #[arg(long, env = "LEVEE_SURGE_TIMEOUT", value_name = "DURATION", default_value = "10m")]
    #[arg(value_parser = text::seconds)]
    surge_timeout: Duration,

    /// Refuse guarded requests when a watch has not been proven whole for this long
    #[arg(long, env = "LEVEE_STALE_AFTER", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = stale_after)]
    stale_after: Duration,

    /// Users whose requests are never held back, separated by commas
    #[arg(long, env = "LEVEE_EXEMPT_USERS", value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_values = INVOLUNTARY_USERS)]
    exempt_users: Vec<String>,

    /// Groups whose requests are never held back, separated by commas
    #[arg(long, env = "LEVEE_EXEMPT_GROUPS", value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_value = "system:nodes")]
    exempt_groups: Vec<String>,

    /// More users to exempt, which leaves the default of --exempt-users in place
    #[arg(long, env = "LEVEE_EXTRA_EXEMPT_USERS", value_name = "NAMES", value_delimiter = ',')]
    extra_exempt_users: Vec<String>,

    /// More groups to exempt, which leaves the default of --exempt-groups in place
    #[arg(long, env = "LEVEE_EXTRA_EXEMPT_GROUPS", value_name = "NAMES", value_delimiter = ',')]
    extra_exempt_groups: Vec<String>,

    /// Users who may always delete a pod from a node that is being drained, separated by commas
    #[arg(long, env = "LEVEE_AUTOSCALER_USERS", value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_values = AUTOSCALERS)]
    autoscaler_users: Vec<String>,

    /// Service accounts, in any namespace, that scale workloads to zero on purpose, separated by commas
    #[arg(long, env = "LEVEE_SCALER_ACCOUNTS", value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_values = SCALERS)]
    scaler_accounts: Vec<String>,

    /// Let written budgets in kube-system refuse requests while levee is down
    #[arg(long, env = "LEVEE_GUARD_KUBE_SYSTEM")]
    guard_kube_system: bool,

    /// The most bytes of namespaces' names in the webhook configuration, which has to fit in etcd
    #[arg(long, env = "LEVEE_WEBHOOK_NAME_BYTES", value_name = "BYTES", default_value_t = 1 << 20)]
    webhook_name_bytes: usize,
}

fn stale_after(value: &str) -> Result<Duration, String> {
    let limit = text::duration(value)?;
    (limit.as_secs() >= 3).then_some(limit).ok_or_else(|| "must be at least 3s".to_owned())
}

pub fn crds() -> anyhow::Result<Vec<CustomResourceDefinition>> {
    Ok(vec![api::crd()?, api::policy::crd()?])
}

/// Sizing a custom workload also needs `get` on its `scale` subresource. That is not checked at
/// start-up: a budget that lacks it says so in its status.
pub fn permissions() -> Vec<Permission> {
    let mut needed = vec![
        Permission::new(BUDGETS, FOLLOW),
        Permission::new(BUDGETS, &["update"]).subresource("status"),
        Permission::new(PDBS, FOLLOW),
        Permission::new(NODES, FOLLOW),
        events::permission(),
    ];
    needed.extend([PODS, NAMESPACES].into_iter().chain(WATCHED).map(|kind| Permission::new(kind, READ)));
    needed
}

pub fn start(context: &Context, settings: &Settings, webhooks: &mut Webhooks) {
    let lapses = Lapses {
        removal: settings.delete_lapse,
        update: settings.update_lapse,
        surge: settings.surge_timeout,
    };
    let config = Config {
        lapses,
        stale_after: settings.stale_after,
        autoscalers: names(&[&settings.autoscaler_users]),
        slice: SLICE,
        seed: fastrand::u64(..),
    };
    let exemptions = settings.exemptions(&context.namespace);
    let driver = Driver::start(context, config, exemptions.namespaces.clone());
    admission::register(driver, exemptions, settings.webhook_name_bytes, webhooks);
}

impl Settings {
    fn exemptions(&self, own_namespace: &str) -> Exemptions {
        let mut never_closed = BTreeSet::new();
        if !self.guard_kube_system {
            never_closed.insert(KUBE_SYSTEM.to_owned());
        }
        Exemptions {
            users: names(&[&self.exempt_users, &self.extra_exempt_users]),
            groups: names(&[&self.exempt_groups, &self.extra_exempt_groups]),
            namespaces: ["kube-node-lease".to_owned(), own_namespace.to_owned()].into(),
            never_closed,
            scalers: names(&[&self.scaler_accounts]),
        }
    }
}

/// The names in the lists of some flags, without spaces around them.
fn names(lists: &[&Vec<String>]) -> Vec<String> {
    let names = lists.iter().copied().flatten().map(|name| name.trim().to_owned());
    names.filter(|name| !name.is_empty()).collect()
}
