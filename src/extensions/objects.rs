//! Gardener's objects, reduced to what decisions read.
//!
//! Each is read in two parts. Who it is and where it belongs come first, so that a mistake in the
//! rest, which CRDs do not validate, is a fault of that object's own Seeds and of no other.

pub mod spec;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use self::spec::{RegistrationSpec, SeedSpec, ShootSpec, Typed};
use super::{
    api::{FINALIZER, GARDEN, SEED_OWNED, SELF_HOSTED},
    hash::{self, Hashes},
};
use crate::runtime::meta::{Key, Meta, MetaOnly, null_as_default};

/// Part of an object, or the field that cannot be read and why.
pub type Readable<T> = Result<T, String>;

type Raw = Option<Box<RawValue>>;

/// Reads the top-level `field`. An absent one reads as an empty one.
fn read<T: DeserializeOwned + Default>(field: &str, raw: &Raw) -> Readable<T> {
    let Some(raw) = raw else { return Ok(T::default()) };
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(raw.get())).map_err(|error| {
        let path = error.path().to_string();
        let path = path.trim_start_matches('.');
        let dot = if path.is_empty() || path.starts_with('[') { "" } else { "." };
        // The position is within a fragment that no user sees.
        let cause = error.inner().to_string();
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
        format!("{field}{dot}{path}: {cause}")
    })
}

/// A `spec` with the hashes of all of it, as the server sent it.
fn read_hashed<T: DeserializeOwned + Default>(raw: &Raw) -> Readable<(T, Hashes)> {
    Ok((read("spec", raw)?, Hashes::of(&read("spec", raw)?)))
}

#[derive(Deserialize)]
struct Stored {
    metadata: Meta,
    spec: Raw,
    status: Raw,
}

/// What the triggers and Events need to know of any object.
pub trait Object {
    fn uid(&self) -> &str;
    /// Why a part of it cannot be read.
    fn defect(&self) -> Option<&String>;
}

macro_rules! objects {
    ($($kind:ty: $($uid:ident).+, $part:ident;)+) => {$(
        impl Object for $kind {
            fn uid(&self) -> &str {
                &self.$($uid).+
            }

            fn defect(&self) -> Option<&String> {
                self.$part.as_ref().err()
            }
        }
    )+};
}

objects! {
    Seed: meta.uid, spec;
    Shoot: uid, spec;
    Backup: uid, spec;
    Registration: meta.uid, spec;
    Deployment: uid, content;
    Installation: meta.uid, state;
}

pub fn has_finalizer(meta: &Meta) -> bool {
    meta.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(from = "Stored")]
pub struct Seed {
    pub meta: Meta,
    pub spec: Readable<(SeedSpec, Hashes)>,
}

impl From<Stored> for Seed {
    fn from(stored: Stored) -> Self {
        Self { spec: read_hashed(&stored.spec), meta: stored.metadata }
    }
}

impl Seed {
    /// The self-hosted Shoot that is the same cluster.
    pub fn own_shoot(&self) -> Option<Key> {
        self.meta.labels.contains_key(SELF_HOSTED).then(|| Key::new(GARDEN, &self.meta.name))
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(from = "Stored")]
pub struct Registration {
    pub meta: Meta,
    pub spec: Readable<(RegistrationSpec, Hashes)>,
}

impl From<Stored> for Registration {
    fn from(stored: Stored) -> Self {
        Self { spec: read_hashed(&stored.spec), meta: stored.metadata }
    }
}

impl Registration {
    pub fn readable(&self) -> Option<&RegistrationSpec> {
        self.spec.as_ref().ok().map(|(spec, _)| spec)
    }
}

/// A reference to another object. What it leaves out reads as empty.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, serde::Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(deserialize_with = "null_as_default")]
    pub name: String,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
}

impl Reference {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scheduled {
    seed_name: Option<String>,
}

/// There are thousands, and their status changes all the time. So no `resourceVersion` is kept, and
/// an update that changes nothing here goes no further than the store.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(try_from = "Stored")]
pub struct Shoot {
    pub key: Key,
    pub uid: String,
    /// `spec.seedName` and `status.seedName`, which differ during a migration.
    seeds: [Option<String>; 2],
    pub spec: Readable<ShootSpec>,
    /// Only in the one namespace where a Shoot can be a Seed too.
    pub revision: Option<Box<Revision>>,
}

#[derive(Debug, PartialEq)]
pub struct Revision {
    pub version: String,
    pub hashes: Hashes,
}

impl TryFrom<Stored> for Shoot {
    type Error = String;

    fn try_from(Stored { metadata, spec: raw, status }: Stored) -> Readable<Self> {
        let seeds = [read::<Scheduled>("spec", &raw)?, read("status", &status)?].map(|part| part.seed_name);
        let (spec, revision) = match (metadata.namespace == GARDEN).then(|| read_hashed(&raw)) {
            None => (read("spec", &raw), None),
            Some(Err(cause)) => (Err(cause), None),
            Some(Ok((spec, hashes))) => {
                (Ok(spec), Some(Box::new(Revision { version: metadata.resource_version, hashes })))
            }
        };
        Ok(Self {
            key: Key::new(metadata.namespace, metadata.name),
            uid: metadata.uid,
            seeds,
            spec,
            revision,
        })
    }
}

impl Shoot {
    pub fn seeds(&self) -> impl Iterator<Item = &str> {
        self.seeds.iter().filter_map(Option::as_deref)
    }

    pub fn is_hosted_by(&self, seed: &str) -> bool {
        self.seeds().any(|host| host == seed)
    }
}

/// A BackupBucket or a BackupEntry.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(try_from = "Stored")]
pub struct Backup {
    pub key: Key,
    pub uid: String,
    pub seed: Option<String>,
    pub shoot: Option<Key>,
    pub spec: Readable<BackupSpec>,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupSpec {
    /// Of a bucket.
    #[serde(deserialize_with = "null_as_default")]
    pub provider: Typed,
    /// Of an entry.
    #[serde(deserialize_with = "null_as_default")]
    pub bucket_name: String,
}

impl TryFrom<Stored> for Backup {
    type Error = String;

    fn try_from(Stored { metadata, spec, .. }: Stored) -> Readable<Self> {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Owners {
            seed_name: Option<String>,
            shoot_ref: Option<Reference>,
        }
        let Owners { seed_name, shoot_ref } = read("spec", &spec)?;
        Ok(Self {
            key: Key::new(metadata.namespace, metadata.name),
            uid: metadata.uid,
            seed: seed_name,
            shoot: shoot_ref.map(|shoot| shoot.key()),
            spec: read("spec", &spec),
        })
    }
}

impl Backup {
    pub fn is_on(&self, seed: &str) -> bool {
        self.seed.as_deref() == Some(seed)
    }
}

/// The chart, which can be large, is hashed and dropped.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(from = "StoredDeployment")]
pub struct Deployment {
    pub uid: String,
    pub version: String,
    pub content: Readable<Content>,
}

#[derive(Debug, PartialEq)]
pub struct Content {
    pub hash: String,
    pub resources: Vec<Reference>,
}

#[derive(Deserialize)]
struct StoredDeployment {
    metadata: Meta,
    helm: Raw,
    resources: Raw,
}

impl From<StoredDeployment> for Deployment {
    fn from(StoredDeployment { metadata, helm, resources }: StoredDeployment) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Named {
            resource_ref: Reference,
        }
        let migrated = |name: &str| {
            let key = format!("migration.controllerdeployment.gardener.cloud/{name}");
            metadata.annotation(&key).unwrap_or_default()
        };
        let content = read::<Value>("helm", &helm).and_then(|helm| {
            let hashed =
                json!({"helm": helm, "providerConfig": migrated("providerConfig"), "type": migrated("type")});
            let resources = read::<Vec<Named>>("resources", &resources)?;
            let resources = resources.into_iter().map(|named| named.resource_ref).collect();
            Ok(Content { hash: hash::label(&hashed), resources })
        });
        Self { uid: metadata.uid, version: metadata.resource_version, content }
    }
}

/// Reading one never fails: a list of them must be whole before anything is created.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(from = "Stored")]
pub struct Installation {
    pub meta: Meta,
    pub registration: String,
    pub seed: Option<Reference>,
    pub shoot: Option<Reference>,
    pub state: Readable<InstallationState>,
}

#[derive(Debug, PartialEq)]
pub struct InstallationState {
    /// All of `spec` as JSON text, because an update also removes the fields that levee does not know.
    pub spec: String,
    /// The Seed's gardenlet still has objects that this extension must clean up.
    pub required: bool,
}

impl From<Stored> for Installation {
    fn from(Stored { metadata, spec, status }: Stored) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Targets {
            registration_ref: Raw,
            seed_ref: Raw,
            shoot_ref: Raw,
        }
        #[derive(Default, Deserialize)]
        struct Status {
            conditions: Option<Vec<Condition>>,
        }
        #[derive(Deserialize)]
        struct Condition {
            r#type: String,
            status: Option<String>,
        }
        let mut defect = None;
        let targets: Targets = read("spec", &spec).map_err(|cause| defect = Some(cause)).unwrap_or_default();
        let mut target = |field, raw| {
            read::<Option<Reference>>(field, raw).map_err(|cause| defect = Some(cause)).ok().flatten()
        };
        let registration = target("spec.registrationRef", &targets.registration_ref).unwrap_or_default().name;
        let seed = target("spec.seedRef", &targets.seed_ref);
        let shoot = target("spec.shootRef", &targets.shoot_ref);
        let state = defect.map_or_else(|| read::<Status>("status", &status), Err).map(|status| {
            let mut conditions = status.conditions.iter().flatten();
            InstallationState {
                spec: spec.map(|spec| spec.get().to_owned()).unwrap_or_default(),
                required: conditions.any(|c| c.r#type == "Required" && c.status.as_deref() == Some("True")),
            }
        });
        Self { meta: metadata, registration, seed, shoot, state }
    }
}

impl Installation {
    pub fn seed_name(&self) -> Option<&str> {
        self.seed.as_ref().map(|seed| seed.name.as_str())
    }

    /// The Seeds whose reconciles look at it: the one it names, and the one its Shoot may be.
    pub fn seeds(&self) -> impl Iterator<Item = &str> {
        let shoot = self.shoot.as_ref().filter(|shoot| shoot.namespace == GARDEN);
        self.seed_name().into_iter().chain(shoot.map(|shoot| shoot.name.as_str()))
    }

    pub fn concerns(&self, seed: &str) -> bool {
        self.seeds().any(|name| name == seed)
    }

    /// Whether it counts as `seed`'s installation of its registration.
    pub fn belongs_to(&self, seed: &Seed) -> bool {
        match seed.own_shoot() {
            Some(shoot) => self.shoot.as_ref().is_some_and(|named| named.key() == shoot),
            None => self.seed_name() == Some(&seed.meta.name),
        }
    }

    pub fn is_seed_owned(&self) -> bool {
        self.meta.labels.contains_key(SEED_OWNED)
    }

    pub fn is_required(&self) -> bool {
        self.state.as_ref().is_ok_and(|state| state.required)
    }
}

/// A Secret or ConfigMap that a deployment may refer to. Other metadata is not kept, since the
/// annotation that `kubectl apply` leaves holds the data.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(from = "MetaOnly")]
pub struct Version(pub String);

impl From<MetaOnly> for Version {
    fn from(MetaOnly { metadata }: MetaOnly) -> Self {
        Self(metadata.resource_version)
    }
}
