//! Publishes the webhook entries for the routes that the replica announces, and tells it when they
//! are stored.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::warn;

use super::Driver;
use crate::{
    budgets::{machines::Input, replica::io::Announcement},
    webhook::{
        Registered, Webhooks,
        hook::{Hook, Stage},
    },
};

/// Only the leader hears of publications that are stored, so the other replicas forget old ones.
const REMEMBERED: usize = 256;

/// The numbers of announcements, each with a time by which its entries had been published.
type Publications = Mutex<VecDeque<(Instant, u64)>>;

/// `entries_for` gives the entries that an announcement calls for, and the number of namespaces that they leave to fail
/// open for want of room.
pub fn keep_entries(
    driver: Arc<Driver>,
    webhooks: &mut Webhooks,
    entries_for: impl Fn(&Announcement) -> (Vec<Hook>, usize) + Send + Sync + 'static,
) {
    let (entries, published) = watch::channel(None);
    let registered = webhooks.register(Stage::Validating, published);
    driver.context.clone().spawn("budget webhook entries", async move {
        let publications = Publications::default();
        tokio::select! {
            () = publish(&driver, &entries, entries_for, &publications) => {}
            () = confirm(&driver, registered, &publications) => {}
        }
    });
}

async fn publish(
    driver: &Driver,
    entries: &watch::Sender<Option<Vec<Hook>>>,
    entries_for: impl Fn(&Announcement) -> (Vec<Hook>, usize),
    publications: &Publications,
) {
    let mut announcements = driver.routes.subscribe();
    announcements.mark_changed();
    while announcements.changed().await.is_ok() {
        let Some(announcement) = announcements.borrow_and_update().clone() else {
            entries.send_replace(None);
            continue;
        };
        let (hooks, left_open) = entries_for(&announcement);
        if left_open > 0 {
            warn!(
                namespaces = left_open,
                "too many namespaces for the webhook configuration: requests in some pass while levee is down"
            );
        }
        // The time is taken while no reader can look, so a read that begins later sees these hooks.
        entries.send_modify(|entries| {
            *entries = Some(hooks);
            let publications = &mut *publications.lock();
            publications.drain(..publications.len().saturating_sub(REMEMBERED));
            publications.push_back((Instant::now(), announcement.serial));
        });
    }
}

async fn confirm(driver: &Arc<Driver>, mut registered: Registered, publications: &Publications) {
    while registered.changed().await.is_ok() {
        let stored = *registered.borrow_and_update();
        let mut last = None;
        while let Some((_, serial)) =
            publications.lock().pop_front_if(|(published, _)| Some(*published) <= stored)
        {
            last = Some(serial);
        }
        if let Some(serial) = last {
            driver.step(Input::Routed(serial));
        }
    }
    // Start-up has failed, and the process is about to say why.
    std::future::pending().await
}
