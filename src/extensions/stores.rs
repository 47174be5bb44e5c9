//! The watched objects, and consistent views of them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::sync::watch::Receiver;

use super::{
    api::{
        BUCKETS, DEPLOYMENTS, ENTRIES, GARDEN, INSTALLATIONS, REGISTRATIONS, SEED_NAMESPACE_PREFIX, SEEDS,
        SHOOTS,
    },
    domains::DomainSecret,
    fault::{Fault, Subject},
    objects::{Backup, Deployment, Installation, Reference, Registration, Seed, Shoot, Version},
    observed::Observed,
};
use crate::runtime::{
    discovery::{CONFIG_MAPS, Kind, SECRETS},
    meta::Key,
    store::{State, Store, until_all},
};

/// A garden's field selectors do not work on CRDs, so everything is watched and filtered here.
#[derive(Default)]
pub struct Stores {
    pub seeds: Store<Seed>,
    pub shoots: Store<Shoot>,
    pub buckets: Store<Backup>,
    pub entries: Store<Backup>,
    pub registrations: Store<Registration>,
    pub deployments: Store<Deployment>,
    pub installations: Store<Installation>,
    pub secrets: Store<Version>,
    pub config_maps: Store<Version>,
    pub domain_secrets: Store<DomainSecret>,
}

fn by_name<T>(store: &Store<T>) -> BTreeMap<String, Arc<T>> {
    store.scan(|all| all.filter_map(|(key, entry)| Some((key.name.clone(), entry.clone().ok()?))).collect())
}

fn unreadable<T>(kind: Kind, store: &Store<T>) -> Vec<Fault> {
    store.scan(|all| {
        all.filter_map(|(key, entry)| Some(Subject::new(kind, key).malformed(&entry.as_ref().err()?.cause)))
            .collect()
    })
}

/// The kind of a store, its states, and how long ago it was known to be whole.
type Health = (Kind, Receiver<State>, Option<Duration>);

fn health<T>(kind: Kind, store: &Store<T>) -> Health {
    (kind, store.states(), store.age())
}

impl Stores {
    fn all(&self) -> [Health; 10] {
        [
            health(SEEDS, &self.seeds),
            health(SHOOTS, &self.shoots),
            health(BUCKETS, &self.buckets),
            health(ENTRIES, &self.entries),
            health(REGISTRATIONS, &self.registrations),
            health(DEPLOYMENTS, &self.deployments),
            health(INSTALLATIONS, &self.installations),
            health(SECRETS, &self.secrets),
            health(CONFIG_MAPS, &self.config_maps),
            health(SECRETS, &self.domain_secrets),
        ]
    }

    /// Waits until all stores are whole at once. An API that is not installed is waited for too: to
    /// take it for empty would be to uninstall everything.
    pub async fn synced(&self) {
        until_all(self.all().map(|(_, states, _)| states), State::is_synced).await;
    }

    /// A watch that has not been proven whole within `limit`.
    pub fn stale(&self, limit: Duration) -> Option<Fault> {
        let (kind, ..) = self.all().into_iter().find(|(.., age)| age.is_none_or(|age| age > limit))?;
        Some(Fault::Stale(kind.to_string()))
    }

    /// `None` if the Seed is gone. The stores must be synced.
    pub fn observe(&self, name: &str) -> Option<Observed> {
        let seed = self.seeds.named(name)?;
        let own = seed.own_shoot();
        let deployments = by_name(&self.deployments);
        let contents = deployments.values().filter_map(|deployment| deployment.content.as_ref().ok());
        let resources = contents.flat_map(|content| &content.resources).filter_map(|resource| {
            Some(((resource.kind.clone(), resource.name.clone()), self.version(resource)?))
        });
        let domain_secrets = self.domain_secrets.in_namespace(&format!("{SEED_NAMESPACE_PREFIX}{name}"));
        let unplaced = [
            unreadable(SHOOTS, &self.shoots),
            unreadable(BUCKETS, &self.buckets),
            unreadable(ENTRIES, &self.entries),
        ];
        Some(Observed {
            seed,
            shoots: self.shoots.select(|shoot| shoot.is_hosted_by(name) || own.as_ref() == Some(&shoot.key)),
            entries: self.entries.select(|entry| entry.is_on(name) || (own.is_some() && entry.shoot == own)),
            buckets: by_name(&self.buckets),
            registrations: by_name(&self.registrations),
            resources: resources.collect(),
            deployments,
            domain_secrets: domain_secrets.into_iter().flatten().collect(),
            unplaced: unplaced.concat(),
        })
    }

    fn version(&self, resource: &Reference) -> Option<String> {
        let stores = [(SECRETS, &self.secrets), (CONFIG_MAPS, &self.config_maps)];
        let (_, store) = stores.into_iter().find(|(kind, _)| kind.kind == resource.kind)?;
        Some(store.get(&Key::new(GARDEN, &resource.name))?.ok()?.0.clone())
    }
}
