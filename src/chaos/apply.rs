//! The calls that carrying out any plan needs. [`super::requests`] and [`super::runs`] make them.
//!
//! The stores say when to look. Whatever cannot be undone is decided on a direct read.

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::api::{DeleteParams, Preconditions};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{json, value::RawValue};

use super::{Settings, api::is_object_name, report::Reporter};
use crate::runtime::{
    Context,
    client::{ApiError, found},
    discovery::{Kind, Objects},
    meta::Meta,
};

/// Calls that one reconcile has under way at once.
pub const CONCURRENT_CALLS: usize = 16;

pub struct Chaos {
    pub context: Context,
    pub settings: Settings,
    pub reporter: Reporter,
}

impl Chaos {
    pub fn new(context: &Context, settings: &Settings) -> Self {
        Self { context: context.clone(), settings: settings.clone(), reporter: Reporter::new(context) }
    }

    pub fn namespace(&self) -> &str {
        self.settings.namespace(&self.context.namespace)
    }

    pub fn api(&self, kind: Kind) -> Objects {
        kind.preferred().api(&self.context.client, self.namespace())
    }

    /// Reads an object by a name that a user may have written.
    pub async fn get<T: DeserializeOwned>(&self, kind: Kind, name: &str) -> Result<Option<T>, ApiError> {
        if is_object_name(name) { self.api(kind).get(name).await } else { Ok(None) }
    }

    /// A consistent list. krkn-operator's CRDs accept an object without a spec, which is left out
    /// so that it cannot hold up every request.
    pub async fn list<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, ApiError> {
        let objects: Vec<Box<RawValue>> = found(self.api(kind).list("").await)?.unwrap_or_default();
        Ok(objects.iter().filter_map(|object| serde_json::from_str(object.get()).ok()).collect())
    }

    /// Merges `status` into the object, unless that has changed since it was `seen`.
    pub async fn write_status<T: DeserializeOwned>(
        &self,
        kind: Kind,
        seen: &Meta,
        status: &impl Serialize,
    ) -> Result<T, ApiError> {
        let patch = json!({"metadata": {"resourceVersion": seen.resource_version}, "status": status});
        self.api(kind).merge_status(&seen.name, &patch).await
    }

    /// Deletes this very object, and not a later one of the same name.
    pub async fn delete(&self, kind: Kind, name: &str, uid: &str) -> Result<(), ApiError> {
        let same = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        self.api(kind).delete(name, &DeleteParams::default().preconditions(same)).await
    }
}

pub fn reference(kind: Kind, object: &Meta) -> ObjectReference {
    kind.preferred().reference(&object.namespace, &object.name, &object.uid)
}

pub fn owner(kind: Kind, object: &Meta) -> OwnerReference {
    OwnerReference {
        api_version: kind.preferred().api_version(),
        kind: kind.kind.into(),
        name: object.name.clone(),
        uid: object.uid.clone(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}
