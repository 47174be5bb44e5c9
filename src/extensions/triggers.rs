//! Which Seeds a change concerns. Both the old and the new object count: the Seed that a Shoot has
//! left has work to do too.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::{
    api::{
        BUCKETS, DEPLOYMENTS, ENTRIES, GARDEN, INSTALLATIONS, REGISTRATIONS, SEED_NAMESPACE_PREFIX, SEEDS,
        SHOOTS,
    },
    controller::{Extensions, Work},
    domains::{self, DomainSecret},
    fault::Subject,
    objects::{Backup, Deployment, Installation, Object, Registration, Seed, Shoot, Version},
};
use crate::runtime::{
    discovery::{CONFIG_MAPS, Kind, SECRETS},
    meta::{Key, Meta},
    store::{Change, Store},
    watch::Source,
};

/// Leaves out what a status update changes.
fn same_metadata(old: &Meta, new: &Meta) -> bool {
    *old == Meta { resource_version: old.resource_version.clone(), ..new.clone() }
}

impl Extensions {
    /// Each watch is proven whole three times within the limit on staleness.
    fn source(&self, kind: Kind) -> Source {
        Source::new(kind)
            .renewed_every((self.settings.extensions_max_staleness / 3).min(Duration::from_secs(60)))
    }

    pub(super) async fn follow(&self) {
        let (stores, metadata) = (&self.stores, |kind| self.source(kind).metadata_only());
        let resources = async |kind, store: &Store<Version>| {
            let changed = |change: Change<Version>| self.resource(kind, &change.key);
            store.follow(&self.context, metadata(kind).within(GARDEN), changed).await;
        };
        let domains = metadata(SECRETS).labelled(domains::SELECTOR);
        tokio::join!(
            self.track(SEEDS, &stores.seeds, Self::seed),
            self.track(SHOOTS, &stores.shoots, Self::shoot),
            self.track(BUCKETS, &stores.buckets, Self::bucket),
            self.track(ENTRIES, &stores.entries, Self::entry),
            self.track(REGISTRATIONS, &stores.registrations, Self::registration),
            self.track(DEPLOYMENTS, &stores.deployments, Self::deployment),
            self.track(INSTALLATIONS, &stores.installations, Self::installation),
            resources(SECRETS, &stores.secrets),
            resources(CONFIG_MAPS, &stores.config_maps),
            stores.domain_secrets.follow(&self.context, domains, |change| self.domain_secret(&change)),
        );
    }

    async fn track<T>(&self, kind: Kind, store: &Store<T>, route: fn(&Self, &Change<T>))
    where
        T: Object + DeserializeOwned + PartialEq,
    {
        let changed = |change: Change<T>| {
            self.report_defect(kind, &change);
            if matches!(change.old, Some(Err(_))) || matches!(change.new, Some(Err(_))) {
                self.all_seeds();
            }
            route(self, &change);
        };
        store.follow(&self.context, self.source(kind), changed).await;
    }

    /// Tells the object's owner, who may not be able to see any Seed.
    fn report_defect<T: Object>(&self, kind: Kind, Change { key, new, .. }: &Change<T>) {
        let defect = new.as_ref().and_then(|new| match new {
            Ok(object) => Some((object.uid(), object.defect()?)),
            Err(malformed) => Some((&*malformed.identity.uid, &malformed.cause)),
        });
        if let Some((uid, cause)) = defect {
            let fault = Subject::new(kind, key).malformed(cause);
            let about = kind.preferred().reference(&key.namespace, &key.name, uid);
            self.context.events.warning(about, fault.reason(), &fault.to_string());
        }
    }

    /// A Seed that is not known yet gets its reconcile when it appears.
    fn wake(&self, seed: &str) {
        if self.stores.seeds.named(seed).is_some() {
            self.queue.push(Work::Seed(seed.to_owned()));
        }
    }

    fn all_seeds(&self) {
        self.stores.seeds.scan(|all| all.for_each(|(key, _)| self.queue.push(Work::Seed(key.name.clone()))));
    }

    fn wake_self_hosted(&self, shoot: &Key) {
        if self.stores.seeds.named(&shoot.name).is_some_and(|seed| seed.own_shoot().as_ref() == Some(shoot)) {
            self.wake(&shoot.name);
        }
    }

    fn seed(&self, change: &Change<Seed>) {
        let heartbeat = |old: &Seed, new: &Seed| {
            old.spec == new.spec && same_metadata(&old.meta, &new.meta) && !new.meta.is_terminating()
        };
        if !change.keeps(heartbeat) {
            self.queue.push(Work::Seed(change.key.name.clone()));
        }
    }

    fn shoot(&self, change: &Change<Shoot>) {
        if !change.keeps(|old, new| old.seeds().eq(new.seeds()) && old.spec == new.spec) {
            change.sides().flat_map(Shoot::seeds).for_each(|seed| self.wake(seed));
        }
        let same_spec = |old: &Shoot, new: &Shoot| match (&old.revision, &new.revision) {
            (Some(old), Some(new)) => old.hashes == new.hashes,
            _ => false,
        };
        if !change.keeps(same_spec) {
            self.wake_self_hosted(&change.key);
        }
    }

    fn backup(&self, backup: &Backup) {
        backup.seed.iter().for_each(|seed| self.wake(seed));
        backup.shoot.iter().for_each(|shoot| self.wake_self_hosted(shoot));
    }

    fn entry(&self, change: &Change<Backup>) {
        change.sides().for_each(|entry| self.backup(entry));
    }

    fn bucket(&self, change: &Change<Backup>) {
        change.sides().for_each(|bucket| self.backup(bucket));
        if !change.keeps(|old, new| old.spec == new.spec) {
            let inside =
                |entry: &Backup| entry.spec.as_ref().is_ok_and(|spec| spec.bucket_name == change.key.name);
            self.stores.entries.select(inside).iter().for_each(|entry| self.backup(entry));
        }
    }

    fn registration(&self, change: &Change<Registration>) {
        self.queue.push(Work::Registration(change.key.name.clone()));
        self.all_seeds();
    }

    /// The deployments that registrations refer to.
    fn deployed(&self) -> Vec<String> {
        let registrations = self.stores.registrations.select(|_| true);
        registrations.iter().filter_map(|one| one.readable()?.deployment_name()).map(str::to_owned).collect()
    }

    fn deployment(&self, change: &Change<Deployment>) {
        if self.deployed().contains(&change.key.name) {
            self.all_seeds();
        }
    }

    fn resource(&self, kind: Kind, key: &Key) {
        let lists_it = |deployment: &Deployment| {
            let mut resources = deployment.content.iter().flat_map(|content| &content.resources);
            resources.any(|resource| resource.kind == kind.kind && resource.name == key.name)
        };
        if self
            .deployed()
            .iter()
            .any(|name| self.stores.deployments.named(name).is_some_and(|it| lists_it(&it)))
        {
            self.all_seeds();
        }
    }

    fn domain_secret(&self, change: &Change<DomainSecret>) {
        if let Some(seed) = change.key.namespace.strip_prefix(SEED_NAMESPACE_PREFIX) {
            self.wake(seed);
        }
    }

    fn installation(&self, change: &Change<Installation>) {
        if change.keeps(|old, new| old.state == new.state && same_metadata(&old.meta, &new.meta)) {
            return;
        }
        for installation in change.sides() {
            installation.seeds().for_each(|seed| self.wake(seed));
            let registration = self.stores.registrations.named(&installation.registration);
            if registration.is_some_and(|registration| registration.meta.is_terminating()) {
                self.queue.push(Work::Registration(installation.registration.clone()));
            }
        }
    }
}
