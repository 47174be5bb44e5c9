//! Publishes the webhook entries that the budgets need, and tells the replica when they are in force.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::debug;

use super::{Admission, hooks};
use crate::{
    runtime::discovery::Kind,
    webhook::{
        Registered, Webhooks,
        hook::{Hook, Stage},
    },
};

/// API servers follow a configuration by a watch, and do not tell when they have loaded it. That takes
/// milliseconds.
const LOAD_TIME: Duration = Duration::from_millis(250);
/// Only the leader hears of publications that are stored, so the other replicas forget old ones.
const REMEMBERED: usize = 256;
const KRUISE: Kind = Kind {
    group: "apps.kruise.io",
    versions: &["v1alpha1", "v1beta1"],
    kind: "CloneSet",
    plural: "clonesets",
};
const KRUISE_RECHECK: Duration = Duration::from_secs(10);

/// The numbers of routes, each with a time by which its entries had been published.
type Publications = Mutex<VecDeque<(Instant, u64)>>;

pub fn start(admission: Arc<Admission>, webhooks: &mut Webhooks) {
    let (entries, published) = watch::channel(None);
    let registered = webhooks.register(Stage::Validating, published);
    admission.driver.context.clone().spawn("budget webhook entries", async move {
        let (publications, has_kruise) = (Publications::default(), watch::Sender::new(None));
        tokio::select! {
            () = admission.publish(&entries, has_kruise.subscribe(), &publications) => {}
            () = admission.confirm(registered, &publications) => {}
            () = admission.look_for_kruise(&has_kruise) => {}
        }
    });
}

impl Admission {
    async fn publish(
        &self,
        entries: &watch::Sender<Option<Vec<Hook>>>,
        mut has_kruise: watch::Receiver<Option<bool>>,
        publications: &Publications,
    ) {
        let mut routes = self.driver.routes.subscribe();
        loop {
            let known = routes.borrow_and_update().clone().zip(*has_kruise.borrow_and_update());
            if let Some(((serial, routes), has_kruise)) = known {
                let hooks = hooks::all(&routes, &self.exemptions, has_kruise);
                // The time is taken while no reader can look, so a read that begins later sees these hooks.
                entries.send_modify(|entries| {
                    *entries = Some(hooks);
                    let publications = &mut *publications.lock();
                    publications.drain(..publications.len().saturating_sub(REMEMBERED));
                    publications.push_back((Instant::now(), serial));
                });
            }
            tokio::select! {
                Ok(()) = routes.changed() => {}
                Ok(()) = has_kruise.changed() => {}
                else => return,
            }
        }
    }

    async fn confirm(&self, mut registered: Registered, publications: &Publications) {
        while registered.changed().await.is_ok() {
            let stored = *registered.borrow_and_update();
            let is_stored = |(published, _): &mut (Instant, u64)| Some(*published) <= stored;
            let last = std::iter::from_fn(|| publications.lock().pop_front_if(is_stored)).last();
            if let Some((_, serial)) = last {
                tokio::time::sleep(LOAD_TIME).await;
                self.driver.routed(serial);
            }
        }
        // Start-up has failed, and the process is about to say why.
        std::future::pending().await
    }

    /// Without OpenKruise, no update of a pod's status needs a look. While that is unknown it may.
    async fn look_for_kruise(&self, has_kruise: &watch::Sender<Option<bool>>) {
        loop {
            let found = KRUISE.discover(&self.driver.context.client).await;
            let found = found.inspect_err(|error| debug!(%error, "cannot look for OpenKruise")).ok();
            has_kruise.send_if_modified(|known| {
                let has = found.map(|found| found.is_some()).or(*known).unwrap_or(true);
                known.replace(has) != Some(has)
            });
            tokio::time::sleep(KRUISE_RECHECK).await;
        }
    }
}
