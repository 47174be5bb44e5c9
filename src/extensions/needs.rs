//! Which `Kind/type` pairs must be served on a Seed, and for whom.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{
    api::{BUCKETS, ENTRIES, SEEDS, SHOOTS},
    domains::Domains,
    fault::{Faults, Subject},
    objects::{
        Backup, Readable,
        spec::{BackupSettings, Extension, SeedSpec, Served, ShootSpec},
    },
    observed::Observed,
};
use crate::runtime::meta::Key;

pub const EXTENSION: &str = "Extension";
const PROVIDER_KINDS: [&str; 3] = ["ControlPlane", "Infrastructure", "Worker"];
/// A Shoot's DNS provider of this type stands for records that someone else keeps.
const UNMANAGED: &str = "unmanaged";

/// Such as `Network/calico`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    kind: &'static str,
    r#type: String,
}

impl Pair {
    pub fn is(&self, served: &Served) -> bool {
        self.kind == served.kind && self.r#type == served.r#type
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.r#type)
    }
}

/// Each pair, with the first object found to need it.
pub type Pairs = BTreeMap<Pair, Subject>;

#[derive(Debug, Default)]
pub struct Needs {
    pub pairs: Pairs,
    /// What the Seed's cluster needs as a self-hosted Shoot, which is another controller's job.
    pub as_shoot: Pairs,
    pub hosts_shoots: bool,
    /// Entries whose bucket does not exist. They need nothing.
    pub bucketless: BTreeSet<Key>,
}

/// `own_shoot` is the self-hosted Shoot that the Seed is, if it is one.
pub fn needs(
    view: &Observed,
    seed: &SeedSpec,
    own_shoot: Option<(&Key, &ShootSpec)>,
    faults: &mut Faults,
) -> Needs {
    let name = &view.seed.meta.name;
    let registrations = view.registrations.values().filter_map(|registration| registration.readable());
    let served = registrations.flat_map(|spec| &spec.resources);
    let extensions: Vec<_> = served.filter(|served| served.kind == EXTENSION).collect();
    let domains = Domains::resolve(&seed.dns, &view.domain_secrets, faults);
    let mut needs = Needs::default();

    if !view.seed.meta.is_terminating() {
        let mut needer = Needer { pairs: &mut needs.pairs, who: Subject::named(SEEDS, name) };
        needer.add(PROVIDER_KINDS, [&*seed.provider.r#type]);
        needer.add(["DNSRecord"], seed.dns.provider.iter().map(|provider| &*provider.r#type));
        needer.add([EXTENSION], enabled(&seed.extensions, &extensions, |served| enables(served, "seed")));
    }

    for shoot in view.shoots.iter().filter(|shoot| shoot.is_hosted_by(name)) {
        needs.hosts_shoots = true;
        let mut needer = Needer { pairs: &mut needs.pairs, who: Subject::new(SHOOTS, &shoot.key) };
        needer.add(["ControlPlane"], [&*seed.provider.r#type]);
        needer.add_backup(seed.backup.as_ref());
        if let Some(spec) = readable(&shoot.spec, &needer.who, faults) {
            needer.add_dns(domains.providers(&spec.dns.domain));
            needer.add_shoot(spec, &extensions);
        }
    }

    if let Some((key, spec)) = own_shoot {
        let owned = |backup: &Backup| backup.shoot.as_ref() == Some(key);
        needs.as_shoot = backups(view, owned, owned, &mut needs.bucketless, faults);
        let mut needer = Needer { pairs: &mut needs.as_shoot, who: Subject::new(SHOOTS, key) };
        needer.add_shoot(spec, &extensions);
        needer.add_control_plane(spec);
    }

    for (pair, needer) in backups(view, |backup| backup.is_on(name), |_| true, &mut needs.bucketless, faults)
    {
        if !needs.as_shoot.contains_key(&pair) {
            needs.pairs.entry(pair).or_insert(needer);
        }
    }
    needs
}

/// The pairs of the buckets and entries that `counts` picks. An entry has the type of its bucket,
/// if `resolves` accepts that.
fn backups(
    view: &Observed,
    counts: impl Fn(&Backup) -> bool,
    resolves: impl Fn(&Backup) -> bool,
    bucketless: &mut BTreeSet<Key>,
    faults: &mut Faults,
) -> Pairs {
    let mut pairs = Pairs::new();
    let mut add = |kind, who, bucket: &Backup, faults: &mut Faults| {
        let spec = readable(&bucket.spec, &Subject::new(BUCKETS, &bucket.key), faults);
        Needer { pairs: &mut pairs, who }.add([kind], spec.map(|spec| &*spec.provider.r#type));
    };
    for bucket in view.buckets.values().filter(|bucket| counts(bucket)) {
        add(BUCKETS.kind, Subject::new(BUCKETS, &bucket.key), bucket, faults);
    }
    for entry in view.entries.iter().filter(|entry| counts(entry)) {
        let who = Subject::new(ENTRIES, &entry.key);
        let Some(spec) = readable(&entry.spec, &who, faults) else { continue };
        match view.buckets.get(&spec.bucket_name) {
            Some(bucket) if resolves(bucket) => add(ENTRIES.kind, who, bucket, faults),
            Some(_) => {}
            None => _ = bucketless.insert(entry.key.clone()),
        }
    }
    pairs
}

fn readable<'a, T>(part: &'a Readable<T>, of: &Subject, faults: &mut Faults) -> Option<&'a T> {
    part.as_ref().map_err(|cause| faults.insert(of.clone().malformed(cause))).ok()
}

/// The extension types that a cluster lists, and those it gets unasked unless it opts out.
fn enabled<'a>(
    listed: &'a [Extension],
    served: &'a [&Served],
    unasked: impl Fn(&Served) -> bool,
) -> impl Iterator<Item = &'a str> {
    let opted_out = move |name: &str| listed.iter().any(|entry| entry.disabled && entry.r#type == name);
    let automatic = served.iter().filter(move |served| unasked(served) && !opted_out(&served.r#type));
    let asked = listed.iter().filter(|entry| !entry.disabled);
    asked.map(|entry| &*entry.r#type).chain(automatic.map(|served| &*served.r#type))
}

fn enables(served: &Served, cluster: &str) -> bool {
    served.auto_enable.iter().any(|enabled| enabled == cluster)
}

/// Adds pairs on behalf of one object.
struct Needer<'a> {
    pairs: &'a mut Pairs,
    who: Subject,
}

impl Needer<'_> {
    fn add<'t, const N: usize>(
        &mut self,
        kinds: [&'static str; N],
        types: impl IntoIterator<Item = &'t str>,
    ) {
        for name in types {
            for kind in kinds {
                self.pairs.entry(Pair { kind, r#type: name.to_owned() }).or_insert_with(|| self.who.clone());
            }
        }
    }

    fn add_backup(&mut self, backup: Option<&BackupSettings>) {
        self.add([BUCKETS.kind, ENTRIES.kind], backup.map(|backup| &*backup.provider));
    }

    fn add_dns<'t>(&mut self, types: impl Iterator<Item = &'t str>) {
        self.add(["DNSRecord"], types.filter(|name| !["", UNMANAGED].contains(name)));
    }

    /// What a Shoot needs wherever it runs.
    fn add_shoot(&mut self, shoot: &ShootSpec, extensions: &[&Served]) {
        let pools = &shoot.provider.workers;
        if !pools.is_empty() {
            self.add(PROVIDER_KINDS, [&*shoot.provider.r#type]);
            self.add(["Network"], Some(&*shoot.networking.r#type).filter(|name| !name.is_empty()));
        }
        for pool in pools {
            self.add(["OperatingSystemConfig"], pool.machine.image.iter().map(|image| &*image.name));
            self.add(
                ["ContainerRuntime"],
                pool.cri.container_runtimes.iter().map(|runtime| &*runtime.r#type),
            );
        }
        let primary = shoot.dns.providers.iter().filter(|provider| provider.primary);
        self.add_dns(primary.map(|provider| &*provider.r#type));
        let unasked =
            |served: &Served| enables(served, "shoot") && (served.workerless_supported || !pools.is_empty());
        self.add([EXTENSION], enabled(&shoot.extensions, extensions, unasked));
    }

    /// What a self-hosted Shoot needs in place of a Seed's services.
    fn add_control_plane(&mut self, shoot: &ShootSpec) {
        for plane in shoot.provider.workers.iter().filter_map(|pool| pool.control_plane.as_deref()) {
            self.add_backup(plane.backup.as_ref());
            let exposure = plane.exposure.extension.iter().map(|extension| match &*extension.r#type {
                "" => &*shoot.provider.r#type,
                name => name,
            });
            self.add(["SelfHostedShootExposure"], exposure);
        }
    }
}
