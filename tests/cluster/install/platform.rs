//! Something else that writes to levee's webhook entries: a platform that adds terms, or a rival.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::{
    api::admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration},
    apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement,
};
use kube::{Api, api::PostParams};
use levee_sandbox::{Levee, until, until_within};
use serde_json::json;

use super::site::{Site, held_by};
use crate::budgets::world::{Space, min_available};

/// Well under the 30 s that levee waits between repairs in a fight.
const PROMPTLY: Duration = Duration::from_secs(12);

/// AKS's two terms, and one on the key that levee uses.
fn platform_terms() -> Vec<LabelSelectorRequirement> {
    let terms = [
        ("kubernetes.io/metadata.name", "platform-system"),
        ("kubernetes.azure.com/managedby", "aks"),
        ("control-plane", "true"),
    ];
    let terms = terms.map(|(key, value)| json!({"key": key, "operator": "NotIn", "values": [value]}));
    serde_json::from_value(json!(terms)).unwrap()
}

fn terms(entry: &mut ValidatingWebhook) -> &mut Vec<LabelSelectorRequirement> {
    entry.namespace_selector.get_or_insert_default().match_expressions.get_or_insert_default()
}

async fn entries(site: &Site) -> Vec<ValidatingWebhook> {
    site.configuration().await.webhooks.unwrap()
}

/// Changes every entry in a write of its own. It fails if levee writes in between.
async fn amend(site: &Site, change: impl Fn(&mut ValidatingWebhook)) -> Result<bool> {
    let mut configuration = site.configuration().await;
    configuration.webhooks.iter_mut().flatten().for_each(change);
    let api = Api::<ValidatingWebhookConfiguration>::all(site.sandbox.client());
    api.replace(site.name, &PostParams::default(), &configuration).await?;
    Ok(true)
}

/// `leader` is the only replica.
pub async fn added_terms_stay_and_a_fight_delays_no_real_change(site: &Site, leader: &Levee) {
    let space = Space::new(&site.sandbox, "newcomer").await;
    let pods = space.bare_pods("app", 1).await;

    // The terms go in front, so that levee cannot know its own by their place.
    let prepend = |entry: &mut ValidatingWebhook| drop(terms(entry).splice(..0, platform_terms()));
    until("the platform's write", async || amend(site, prepend).await).await.unwrap();

    let is_undone = async || entries(site).await.iter().all(|entry| entry.timeout_seconds == Some(29));
    let fight = async || {
        let backs_off = leader.log().contains("something else keeps changing the webhook entries");
        amend(site, |entry| entry.timeout_seconds = Some(29)).await?;
        Ok(backs_off)
    };
    until("levee to back off", fight).await.unwrap();
    assert!(is_undone().await);

    space.create(space.budget_object("app", min_available("app", 1), json!({}))).await;
    let guarded = async || {
        ensure!(!is_undone().await);
        Ok(json!(entries(site).await).to_string().contains("newcomer"))
    };
    until_within(PROMPTLY, "the new namespace to be guarded", guarded).await.unwrap();
    held_by("guarded-pods.levee.dev", &space, &pods[0]).await;

    let bundle = async || entries(site).await.remove(0).client_config.ca_bundle;
    let old_bundle = bundle().await;
    let no_key = r#"--patch={"data":{"ca.key":""}}"#;
    site.kubectl("patch secret levee-tls --namespace levee-system --type merge", &[no_key]).await;
    until_within(PROMPTLY, "the new CA", async || Ok(bundle().await != old_bundle)).await.unwrap();

    for mut entry in entries(site).await {
        let kept = terms(&mut entry).iter().filter(|term| platform_terms().contains(term));
        assert_eq!(Vec::from_iter(kept.cloned()), platform_terms(), "{}", entry.name);
    }
}
