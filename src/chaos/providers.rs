//! levee's own registration as a provider, and which providers a request waits for.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{
    Settings,
    api::{PROVIDERS, Provider, ProviderSpec, ProviderStatus, Time},
    apply::Chaos,
    job::remaining,
};
use crate::runtime::{client::ApiError, meta::MetaOnly, queue::backoff, store::Store};

/// The providers that a request waits for at one moment.
pub struct Awaited {
    /// Each name, with how long it may yet stay silent. levee itself may for ever.
    patience: Vec<(String, Option<Duration>)>,
}

impl Awaited {
    pub fn among(providers: Vec<Provider>, settings: &Settings, now: Timestamp) -> Self {
        let patience = |Provider { metadata, spec, status }| {
            if spec.operator_name == settings.provider_name {
                return Some((spec.operator_name, None));
            }
            let heard = status.and_then(|status| status.timestamp?.get()).or(metadata.creation_timestamp)?;
            let left = remaining(heard, settings.provider_staleness, now);
            (!left.is_zero()).then_some((spec.operator_name, Some(left)))
        };
        let active = providers.into_iter().filter(|provider| provider.spec.active);
        Self { patience: active.filter_map(patience).collect() }
    }

    pub fn includes(&self, provider: &str) -> bool {
        self.patience.iter().any(|(name, _)| name == provider)
    }

    pub fn have_all(&self, answered: impl Fn(&str) -> bool) -> bool {
        !self.patience.is_empty() && self.patience.iter().all(|(name, _)| answered(name))
    }

    /// How long until one of them turns stale.
    pub fn changes_in(&self) -> Option<Duration> {
        self.patience.iter().filter_map(|(_, left)| *left).min()
    }
}

/// Registers levee, then keeps its heartbeat for ever.
pub async fn serve(chaos: &Chaos, providers: &Store<Provider>) {
    let provider = &chaos.settings.provider_name;
    for failures in 0.. {
        providers.synced().await;
        match register(chaos).await {
            Ok(()) => break,
            Err(error) if error.is_conflict() => {}
            Err(error) => warn!(provider, %error, "cannot register the provider; retrying"),
        }
        sleep(backoff(failures, Duration::from_millis(100), chaos.settings.heartbeat)).await;
    }
    info!(provider, namespace = chaos.namespace(), "registered as a chaos provider");
    loop {
        sleep(chaos.settings.heartbeat).await;
        match redo_on_conflict(|| beat(chaos)).await {
            Ok(true) => {}
            Ok(false) => {
                warn!(provider, "the provider was deleted; target requests wait until levee restarts")
            }
            Err(error) => warn!(provider, %error, "cannot write the provider's heartbeat"),
        }
    }
}

/// Tells requests to wait for levee no longer.
pub async fn withdraw(chaos: &Chaos) {
    if let Err(error) = redo_on_conflict(|| set_active(chaos, false)).await {
        warn!(provider = chaos.settings.provider_name, %error, "cannot mark the provider inactive");
    }
}

async fn register(chaos: &Chaos) -> Result<(), ApiError> {
    if !set_active(chaos, true).await? {
        let name = &chaos.settings.provider_name;
        let provider = json!({
            "apiVersion": PROVIDERS.preferred().api_version(),
            "kind": PROVIDERS.kind,
            "metadata": {"name": name},
            "spec": ProviderSpec { operator_name: name.clone(), active: true },
        });
        chaos.api(PROVIDERS).create::<IgnoredAny>(&provider).await?;
    }
    beat(chaos).await.map(drop)
}

/// Returns whether the provider exists.
async fn set_active(chaos: &Chaos, active: bool) -> Result<bool, ApiError> {
    let name = &chaos.settings.provider_name;
    let Some(stored) = chaos.get::<MetaOnly>(PROVIDERS, name).await? else { return Ok(false) };
    let patch = json!({
        "metadata": {"resourceVersion": stored.metadata.resource_version},
        "spec": ProviderSpec { operator_name: name.clone(), active },
    });
    chaos.api(PROVIDERS).merge::<IgnoredAny>(name, &patch).await.map(|_| true)
}

/// Returns whether the provider exists.
async fn beat(chaos: &Chaos) -> Result<bool, ApiError> {
    let name = &chaos.settings.provider_name;
    let Some(stored) = chaos.get::<MetaOnly>(PROVIDERS, name).await? else { return Ok(false) };
    let status = ProviderStatus { timestamp: Some(Time::at(Timestamp::now())) };
    chaos.write_status::<IgnoredAny>(PROVIDERS, &stored.metadata, &status).await.map(|_| true)
}

async fn redo_on_conflict<F>(write: impl Fn() -> F) -> Result<bool, ApiError>
where
    F: Future<Output = Result<bool, ApiError>>,
{
    for _ in 0..3 {
        match write().await {
            Err(error) if error.is_conflict() => {}
            done => return done,
        }
    }
    write().await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::fixtures::{NOON, after, settings};

    /// Providers created at noon, each with its name, whether it is active and its last heartbeat.
    fn awaited(providers: &[(&str, bool, Option<i64>)], seconds: i64) -> Awaited {
        let provider = |&(name, active, beat): &(&str, bool, Option<i64>)| {
            serde_json::from_value(json!({
                "metadata": {"name": "any", "creationTimestamp": NOON},
                "spec": {"operator-name": name, "active": active},
                "status": {"timestamp": beat.map(after)},
            }))
            .unwrap()
        };
        Awaited::among(providers.iter().map(provider).collect(), &settings(&[]), after(seconds))
    }

    #[test]
    fn a_silent_provider_is_awaited_until_it_turns_stale_and_levee_always() {
        let providers = [("krkn-operator", true, None), ("new", true, None), ("live", true, Some(100))];
        let names = |seconds| providers.map(|(name, ..)| awaited(&providers, seconds).includes(name));
        assert_eq!(
            [names(179), names(180), names(280)],
            [[true; 3], [true, false, true], [true, false, false]]
        );
        assert_eq!(awaited(&providers, 200).changes_in(), Some(Duration::from_secs(80)));
    }

    #[test]
    fn completion_goes_by_names_and_needs_someone_to_have_been_asked() {
        let awaited_now = awaited(&[("a", true, None), ("b", true, None), ("off", false, None)], 0);
        assert!(awaited_now.have_all(|name| ["a", "b"].contains(&name)));
        assert!(!awaited_now.have_all(|name| ["a", "off"].contains(&name)));
        assert!(!awaited(&[("off", false, None)], 0).have_all(|_| true));
    }
}
