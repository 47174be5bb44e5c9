//! The mutating webhook on KCP updates. It never refuses, and calls nothing.

use k8s_openapi::jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::sync::watch;
use tracing::debug;

use super::{
    api::{CONTROL_PLANES, Version},
    guard::{self, Amendment, Rule},
};
use crate::{
    runtime::{Context, metrics::Fixed},
    webhook::{
        Webhooks,
        hook::{Hook, Stage, rule},
        review::{Answer, Review, Verb},
    },
};

const PATH: &str = "/mutate/kubeadmcontrolplanes";

pub fn serve(context: &Context, enabled: bool, webhooks: &mut Webhooks) {
    let mutations: Family<Fixed<1>, Counter> =
        context.metrics.add("rollout_mutations", "KubeadmControlPlane updates that were amended, by rule");
    webhooks.route(PATH, move |review| {
        let Amendment { patch, warnings, rules } =
            enabled.then(|| amend(&review)).flatten().unwrap_or_default();
        for rule in rules.into_iter().filter(|_| !review.dry_run) {
            let rule = match rule {
                Rule::KeepRecord => "KeepRecord",
                Rule::KeepRollout => "KeepRollout",
                Rule::Abort => "Abort",
                Rule::Request => "Request",
            };
            mutations.get_or_create(&[("rule", rule)]).inc();
        }
        std::future::ready(Answer { patch, warnings, ..Answer::default() })
    });
    let hook = Hook {
        name: "kubeadmcontrolplanes.levee.dev",
        path: PATH,
        rules: vec![rule(CONTROL_PLANES, &["UPDATE"], &[CONTROL_PLANES.plural])],
        timeout_seconds: 3,
        ..Hook::default()
    };
    webhooks.register(Stage::Mutating, watch::channel(Some(vec![hook])).1);
}

/// `None` for a review that is not understood.
fn amend(review: &Review) -> Option<Amendment> {
    let is_kcp = review.kind.group == CONTROL_PLANES.group && review.kind.kind == CONTROL_PLANES.kind;
    if !is_kcp || review.operation != Verb::Update || !review.sub_resource.is_empty() {
        return None;
    }
    let api = Version::named(&review.kind.version)?;
    let drafts = review.old_object().and_then(|old| Ok((old, review.object()?)));
    let (old, new) = drafts.inspect_err(|cause| debug!(%cause, "left a control plane as it is")).ok()?;
    Some(guard::amend(api, &old, &new, Timestamp::now()))
}
