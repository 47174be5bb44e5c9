//! What an installation should say, and the least that must be sent to make it so.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{
    api::{DEPLOYMENTS, GARDEN, INSTALLATIONS, POD_SECURITY, REGISTRATIONS, SEED_OWNED},
    fault::{Fault, Subject},
    hash::{self, Hashes},
    objects::{Installation, Reference, Registration, Revision, Seed},
    observed::Observed,
};
use crate::runtime::discovery::{CONFIG_MAPS, SECRETS};

/// The gardenlet redeploys an extension when a reference's `resourceVersion` changes, and a
/// cluster's changes with every heartbeat. So that version is renewed only with these digests.
const SEED_DIGEST: &str = "levee.dev/seed-digest";
const SHOOT_DIGEST: &str = "levee.dev/shoot-digest";

/// The API server's own shape for generated names, which the gardenlet's derived names rely on.
const PREFIX_BYTES: usize = 58;
const SUFFIX_BYTES: usize = 5;

/// The labels or annotations that levee owns. `None` must be absent; other keys are left alone.
type Owned = BTreeMap<&'static str, Option<String>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Desired {
    labels: Owned,
    annotations: Owned,
    spec: Spec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    registration_ref: Reference,
    seed_ref: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    shoot_ref: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deployment_ref: Option<Reference>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_refs: Vec<Reference>,
}

fn reference(name: &str, version: &str) -> Reference {
    Reference { name: name.to_owned(), resource_version: version.to_owned(), ..Default::default() }
}

impl Desired {
    /// The part that all of a Seed's installations share. `shoot` is the self-hosted Shoot that it is.
    pub fn on(Seed { meta, .. }: &Seed, hashes: &Hashes, shoot: Option<&Revision>) -> Self {
        let mut desired = Self::default();
        desired.spec.seed_ref = reference(&meta.name, &meta.resource_version);
        let digest = hash::digest(&json!([meta.uid, hashes.digest, meta.labels, meta.annotations]));
        desired.annotations.insert(SEED_DIGEST, Some(digest));
        desired.annotations.insert(SHOOT_DIGEST, shoot.map(|shoot| shoot.hashes.digest.clone()));
        desired.labels.insert("seed-spec-hash", shoot.is_none().then(|| hashes.label.clone()));
        if let Some(Revision { version, hashes }) = shoot {
            desired.spec.shoot_ref =
                Some(Reference { namespace: GARDEN.into(), ..reference(&meta.name, version) });
            desired.labels.insert("shoot-spec-hash", Some(hashes.label.clone()));
            desired.labels.insert(SEED_OWNED, Some(meta.name.clone()));
        }
        desired
    }

    /// Adds the part that comes from the registration.
    pub fn of(mut self, Registration { meta, spec }: &Registration, view: &Observed) -> Result<Self, Fault> {
        let referrer = Subject::named(REGISTRATIONS, &meta.name);
        let (spec, hashes) = spec.as_ref().map_err(|cause| referrer.clone().malformed(cause))?;
        self.spec.registration_ref = reference(&meta.name, &meta.resource_version);
        self.annotations.insert(POD_SECURITY, meta.annotations.get(POD_SECURITY).cloned());
        self.labels.insert("registration-spec-hash", Some(hashes.label.clone()));
        let hash = spec.deployment_name().map(|name| self.deploy(name, referrer, view)).transpose()?;
        self.labels.insert("deployment-hash", hash);
        Ok(self)
    }

    /// Refers to a deployment and its resources, and returns its hash.
    fn deploy(&mut self, name: &str, referrer: Subject, view: &Observed) -> Result<String, Fault> {
        let subject = Subject::named(DEPLOYMENTS, name);
        let Some(deployment) = view.deployments.get(name) else {
            return Err(Fault::Missing { missing: subject, referrer });
        };
        let content = deployment.content.as_ref().map_err(|cause| subject.clone().malformed(cause))?;
        self.spec.deployment_ref = Some(reference(name, &deployment.version));
        for Reference { kind, name, .. } in &content.resources {
            let Some(known) = [SECRETS, CONFIG_MAPS].into_iter().find(|known| known.kind == kind) else {
                return Err(subject.malformed(&format!("resources: {kind:?} is not Secret or ConfigMap")));
            };
            let resource = Reference { kind: kind.clone(), namespace: GARDEN.into(), ..reference(name, "") };
            let Some(version) = view.resources.get(&(kind.clone(), name.clone())) else {
                return Err(Fault::Missing {
                    missing: Subject::new(known, &resource.key()),
                    referrer: subject,
                });
            };
            self.spec.resource_refs.push(Reference { resource_version: version.clone(), ..resource });
        }
        Ok(content.hash.clone())
    }

    pub fn registration(&self) -> &str {
        &self.spec.registration_ref.name
    }

    fn prefix(&self) -> String {
        format!("{}-", self.registration())
    }

    /// Looks generated, but is the same for every replica. A create that is still in flight when
    /// its sender dies or is deposed thus collides with the next one, instead of doubling it.
    /// Later attempts are for a name that an unrelated installation has.
    pub fn name(&self, attempt: u8) -> String {
        let Spec { seed_ref, shoot_ref, .. } = &self.spec;
        let digest = hash::digest(&json!([self.registration(), seed_ref.name, shoot_ref.is_some(), attempt]));
        self.prefix().chars().take(PREFIX_BYTES).chain(digest.chars().take(SUFFIX_BYTES)).collect()
    }

    pub fn object(&self, name: &str) -> Value {
        let present = |owned: &Owned| changes(owned, &BTreeMap::new());
        json!({
            "apiVersion": INSTALLATIONS.preferred().api_version(),
            "kind": INSTALLATIONS.kind,
            "metadata": {
                "name": name,
                "generateName": self.prefix(),
                "labels": present(&self.labels),
                "annotations": present(&self.annotations),
            },
            "spec": self.spec,
        })
    }

    /// The merge patch that brings `stored` up to date, unless it is.
    pub fn patch(&self, stored: &Installation) -> Option<Value> {
        let spec = stored.state.as_ref().ok().and_then(|state| serde_json::from_str(&state.spec).ok());
        let spec: Value = spec.unwrap_or_default();
        let mut target = self.spec.clone();
        let keep_version = |digest, target: &mut Reference, old: &Option<Reference>| {
            let unchanged =
                self.annotations.get(digest).and_then(Option::as_deref) == stored.meta.annotation(digest);
            if let Some(old) = old.as_ref().filter(|old| unchanged && !old.resource_version.is_empty()) {
                target.resource_version.clone_from(&old.resource_version);
            }
        };
        keep_version(SEED_DIGEST, &mut target.seed_ref, &stored.seed);
        match &mut target.shoot_ref {
            Some(shoot) => keep_version(SHOOT_DIGEST, shoot, &stored.shoot),
            // A garden refuses to remove it.
            None => target.shoot_ref.clone_from(&stored.shoot),
        }
        let spec = difference(&spec, &json!(target));
        let labels = changes(&self.labels, &stored.meta.labels);
        let annotations = changes(&self.annotations, &stored.meta.annotations);
        let differs = spec.is_some() || !labels.is_empty() || !annotations.is_empty();
        let spec = spec.unwrap_or_else(|| json!({}));
        differs.then(|| json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}))
    }
}

fn changes(owned: &Owned, stored: &BTreeMap<String, String>) -> Owned {
    let differing = owned.iter().filter(|(key, value)| stored.get(**key) != value.as_ref());
    differing.map(|(key, value)| (*key, value.clone())).collect()
}

/// The merge patch from `old` to `new`, which holds no null.
fn difference(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter_map(|(key, value)| {
        Some((key.clone(), difference(old.get(key).unwrap_or(&Value::Null), value)?))
    });
    Some(removed.chain(changed).collect::<Map<_, _>>()).filter(|patch| !patch.is_empty()).map(Value::Object)
}
