//! Keeps the entries of one webhook configuration.
//!
//! In a cluster, the manifests ship the configuration with no entries and levee fills them in. An
//! upgrade therefore has nothing to overwrite, and deleting the configuration switches levee off,
//! because levee may not create it. With `--webhook-url` there are no manifests, so levee does.

mod pacing;
mod terms;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{OptionFuture, select_all};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::{info, warn};

use self::pacing::Pacing;
use super::{
    Hooks,
    hook::{Endpoint, Entry, Hook, Stage},
    keyring::Certificate,
    tls::{Certificates, Offer},
};
use crate::runtime::{
    Context, client::ApiError, meta::Key, permissions::Permission, store::Store, watch::Source,
};

/// The least time between writes, so that a burst of changes makes few of them.
const PAUSE: Duration = Duration::from_millis(100);
/// How long the leader has to fill an empty configuration before any replica does.
const NEGLECT: Duration = Duration::from_secs(10);

pub fn permissions(stage: Stage, name: &str, creates: bool) -> Vec<Permission> {
    let mut needed = vec![Permission::new(stage.configuration(), &["list", "watch", "patch"]).named(name)];
    needed.extend(creates.then(|| Permission::new(stage.configuration(), &["create"])));
    needed
}

#[derive(Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Configuration {
    metadata: Metadata,
    webhooks: Vec<Entry>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    annotations: Annotations,
}

/// Writes are merge patches, so they leave all other annotations alone.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "levee.dev/selector-terms")]
    selector_terms: String,
}

/// What levee means the entries to say, whatever is stored.
#[derive(PartialEq)]
struct Intent {
    hooks: Vec<Hook>,
    /// Empty if something else injects it, such as cert-manager.
    ca_bundle: String,
}

#[derive(Clone)]
pub struct Registrar {
    context: Context,
    stage: Stage,
    name: String,
    endpoint: Endpoint,
    hooks: Vec<Hooks>,
    registered: watch::Sender<Option<Instant>>,
    certificates: Certificates,
    stored: Store<Configuration>,
    changes: watch::Sender<()>,
}

impl Registrar {
    pub fn start(
        context: &Context,
        stage: Stage,
        name: &str,
        endpoint: Endpoint,
        hooks: Vec<Hooks>,
        registered: watch::Sender<Option<Instant>>,
        certificates: &Certificates,
    ) {
        certificates.observe(stage, None);
        let registrar = Self {
            context: context.clone(),
            stage,
            name: name.to_owned(),
            endpoint,
            hooks,
            registered,
            certificates: certificates.clone(),
            stored: Store::default(),
            changes: watch::Sender::new(()),
        };
        context.spawn("registration-watch", registrar.clone().observe());
        context.supervisor.spawn_finite("registration-fallback", registrar.clone().fill_if_neglected());
        context.while_leading("registration", move || registrar.clone().maintain());
    }

    fn stored(&self) -> Option<Arc<Configuration>> {
        self.stored.get(&Key::new("", &self.name))?.ok()
    }

    fn creates(&self) -> bool {
        matches!(self.endpoint, Endpoint::Url { .. })
    }

    /// Every replica learns from the stored entries which certificates it may serve.
    async fn observe(self) {
        let source = Source::new(self.stage.configuration()).named(&self.name);
        let follow = self.stored.follow(&self.context, source, |_| self.publish());
        tokio::join!(follow, async {
            self.stored.synced().await;
            self.publish();
        });
    }

    fn publish(&self) {
        let bundle = |entry: &Entry| Certificate::parse_all(&entry.ca_bundle()).unwrap_or_default();
        let trust = match self.stored() {
            Some(stored) if stored.webhooks.is_empty() => None,
            Some(stored) => Some(stored.webhooks.iter().map(bundle).collect()),
            None if self.creates() => None,
            None => {
                let kind = self.stage.configuration().kind;
                warn!(kind, name = self.name, "not installed, so the API server does not call levee");
                Some(Vec::new())
            }
        };
        self.certificates.observe(self.stage, trust);
        self.changes.send_replace(());
    }

    async fn maintain(mut self) -> anyhow::Result<()> {
        let (mut changes, mut offers) = (self.changes.subscribe(), self.certificates.offer.subscribe());
        // What was last asked for and what the API server made of it. Some managed clusters amend a
        // write as it is made, and asking again would never end.
        let mut settled: Option<(Vec<Entry>, Vec<Entry>)> = None;
        let (mut pacing, mut warned_until) = (Pacing::new(), None);
        // The version that the last write replaced. While the cache shows it, the cache proves nothing.
        let mut replaced = None;
        loop {
            self.stored.synced().await;
            let began = Instant::now();
            let (stored, offer) = (self.stored(), offers.borrow_and_update().clone());
            let has = stored.as_ref().map_or(&[][..], |stored| &stored.webhooks);
            let mut held_until = None;
            let intent = offer.and_then(|offer| self.intent(&offer));
            let wanted = intent.as_ref().map(|intent| self.wanted(intent, stored.as_deref()));
            let is_stored = |wanted: &Configuration| {
                wanted.webhooks == has
                    || settled.as_ref().is_some_and(|(asked, got)| *asked == wanted.webhooks && got == has)
            };
            if (stored.is_none() && !self.creates()) || wanted.as_ref().is_some_and(is_stored) {
                if stored
                    .as_ref()
                    .is_none_or(|stored| replaced.as_ref() != Some(&stored.metadata.resource_version))
                {
                    self.registered.send_replace(Some(began));
                }
            } else if let Some((intent, wanted)) = intent.zip(wanted) {
                held_until = pacing.held_until(&intent, Instant::now());
                if held_until.is_none() {
                    match self.write(&wanted).await {
                        Ok(written) => {
                            pacing.wrote(intent, Instant::now());
                            self.registered.send_replace(Some(began));
                            let version = wanted.metadata.resource_version;
                            replaced = (written.metadata.resource_version != version).then_some(version);
                            settled = Some((wanted.webhooks, written.webhooks));
                        }
                        // The watch is about to show why.
                        Err(error) if error.is_conflict() || error.is_not_found() => {}
                        Err(error) => return Err(error.into()),
                    }
                    tokio::time::sleep(PAUSE).await;
                } else if std::mem::replace(&mut warned_until, held_until) != held_until {
                    warn!(
                        kind = self.stage.configuration().kind,
                        name = self.name,
                        "something else keeps changing the webhook entries, so levee repairs them less \
                         often; the configuration's managedFields name the other writer"
                    );
                }
            }
            let hooks = self.hooks.iter_mut().map(|hooks| {
                // A feature whose hooks never change drops its sender.
                Box::pin(async {
                    if hooks.changed().await.is_err() {
                        std::future::pending().await
                    }
                })
            });
            tokio::select! {
                _ = changes.changed() => {}
                _ = offers.changed() => {}
                _ = select_all(hooks) => {}
                Some(()) = OptionFuture::from(held_until.map(|due| tokio::time::sleep_until(due.into()))) => {}
            }
        }
    }

    /// When an upgrade turns a controller on, the old leader knows nothing of its configuration, and
    /// stays until the new replicas are ready, which they are only once it has entries.
    async fn fill_if_neglected(self) {
        loop {
            let before = self.stored();
            tokio::time::sleep(NEGLECT).await;
            let Some(stored) = self.stored() else { continue };
            if !stored.webhooks.is_empty() {
                return;
            }
            let offer = self.certificates.offer.borrow().clone();
            if before.as_ref() == Some(&stored)
                && let Some(intent) = offer.and_then(|offer| self.intent(&offer))
                && let Err(error) = self.write(&self.wanted(&intent, Some(&stored))).await
                && !error.is_conflict()
            {
                warn!(name = self.name, %error, "cannot write the webhook entries");
            }
        }
    }

    fn intent(&self, offer: &Offer) -> Option<Intent> {
        let hooks: Vec<_> = self.hooks.iter().map(|hooks| hooks.borrow().clone()).collect::<Option<_>>()?;
        Some(Intent { hooks: hooks.concat(), ca_bundle: offer.ca_bundle.clone() })
    }

    /// What `stored` should become. It has no `resourceVersion` if nothing is stored.
    fn wanted(&self, intent: &Intent, stored: Option<&Configuration>) -> Configuration {
        let absent = Configuration::default();
        let Configuration { metadata, webhooks } = stored.unwrap_or(&absent);
        let bundle = match intent.ca_bundle.as_str() {
            "" => webhooks.iter().map(Entry::ca_bundle).max().unwrap_or_default(),
            own => own.to_owned(),
        };
        let entry = |hook: &Hook| {
            let mut entry = Entry::new(hook, &self.endpoint, &bundle);
            if let Some(stored) = webhooks.iter().find(|stored| stored.name == hook.name) {
                let record = &metadata.annotations.selector_terms;
                entry.namespace_selector = terms::merge(&hook.namespaces, &stored.namespace_selector, record);
            }
            entry
        };
        let selector_terms = terms::record(intent.hooks.iter().map(|hook| &hook.namespaces));
        Configuration {
            metadata: Metadata {
                name: self.name.clone(),
                resource_version: metadata.resource_version.clone(),
                annotations: Annotations { selector_terms },
            },
            webhooks: intent.hooks.iter().map(entry).collect(),
        }
    }

    async fn write(&self, wanted: &Configuration) -> Result<Configuration, ApiError> {
        let api = self.stage.configuration().preferred().api(&self.context.client, "");
        let written = if wanted.metadata.resource_version.is_empty() {
            api.create(wanted).await?
        } else {
            api.merge(&self.name, wanted).await?
        };
        info!(kind = self.stage.configuration().kind, name = self.name, "wrote the webhook entries");
        Ok(written)
    }
}
