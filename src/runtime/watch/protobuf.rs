//! Kubernetes' protobuf encoding, as far as lists and watches need it.
//!
//! The API server encodes each event once for all the watchers that take protobuf, as kubelets and
//! controllers do. A JSON watcher makes it encode every pod again, at many times the cost.
//!
//! Field numbers are part of Kubernetes' stable API. A message here names only those that are read.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use kube::core::{
    Status,
    response::{StatusCause, StatusDetails},
};
use prost::{DecodeError, Message, bytes::Bytes};

use super::Identity;
use crate::runtime::{
    discovery::PageMeta,
    meta::{Meta, OwnerReference},
};

pub(super) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
pub(super) const ACCEPT: &str = "application/vnd.kubernetes.protobuf, application/json";
const MAGIC: &[u8] = b"k8s\0";

/// Reads one object, out of its envelope.
pub type FromProtobuf<T> = fn(Bytes) -> Result<T, DecodeError>;

/// Go does not hold strings to UTF-8, so free text is declared as bytes and read with this.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[derive(Message)]
pub struct ObjectMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(int64, tag = "7")]
    generation: i64,
    #[prost(message, optional, tag = "8")]
    creation_timestamp: Option<Time>,
    #[prost(message, optional, tag = "9")]
    deletion_timestamp: Option<Time>,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, bytes", tag = "12")]
    annotations: BTreeMap<String, Bytes>,
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<Owner>,
    #[prost(string, repeated, tag = "14")]
    finalizers: Vec<String>,
}

#[derive(Message)]
pub struct Time {
    /// Absent in a time that is not set.
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

impl Time {
    pub fn get(&self) -> Option<Timestamp> {
        // A grace period can put a deletion beyond the last date there is.
        Some(Timestamp::from_second(self.seconds?).unwrap_or(Timestamp::MAX))
    }
}

#[derive(Message)]
struct Owner {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    uid: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    api_version: Bytes,
    #[prost(bool, tag = "6")]
    controller: bool,
}

impl From<ObjectMeta> for Meta {
    fn from(meta: ObjectMeta) -> Self {
        let time = |time: Option<Time>| time?.get();
        let owner = |owner: &Owner| OwnerReference {
            api_version: text(&owner.api_version),
            kind: text(&owner.kind),
            name: text(&owner.name),
            uid: text(&owner.uid),
            controller: owner.controller,
        };
        Self {
            name: meta.name,
            namespace: meta.namespace,
            uid: meta.uid,
            resource_version: meta.resource_version,
            generation: meta.generation,
            creation_timestamp: time(meta.creation_timestamp),
            deletion_timestamp: time(meta.deletion_timestamp),
            labels: meta.labels,
            annotations: meta.annotations.into_iter().map(|(key, value)| (key, text(&value))).collect(),
            owner_references: meta.owner_references.iter().map(owner).collect(),
            finalizers: meta.finalizers,
        }
    }
}

/// Takes an object out of the envelope that names its type.
pub(super) fn unwrap(bytes: Bytes) -> Result<Bytes, DecodeError> {
    #[derive(Message)]
    struct Envelope {
        #[prost(bytes = "bytes", tag = "2")]
        raw: Bytes,
    }
    Ok(Envelope::decode(bytes.slice_ref(bytes.strip_prefix(MAGIC).unwrap_or(&bytes)))?.raw)
}

pub(super) fn page(body: Bytes) -> Result<(PageMeta, Vec<Bytes>), DecodeError> {
    #[derive(Message)]
    struct List {
        #[prost(message, required, tag = "1")]
        metadata: ListMeta,
        #[prost(bytes = "bytes", repeated, tag = "2")]
        items: Vec<Bytes>,
    }
    #[derive(Message)]
    struct ListMeta {
        #[prost(string, tag = "2")]
        resource_version: String,
        #[prost(string, tag = "3")]
        next: String,
    }
    let List { metadata: ListMeta { resource_version, next }, items } = List::decode(unwrap(body)?)?;
    Ok((PageMeta { resource_version, r#continue: next }, items))
}

/// The type of a watch event, and its object.
pub(super) fn event(frame: Bytes) -> Result<(String, Bytes), DecodeError> {
    #[derive(Message)]
    struct WatchEvent {
        #[prost(string, tag = "1")]
        change: String,
        #[prost(message, required, tag = "2")]
        object: RawExtension,
    }
    #[derive(Message)]
    struct RawExtension {
        #[prost(bytes = "bytes", tag = "1")]
        raw: Bytes,
    }
    let WatchEvent { change, object } = WatchEvent::decode(frame)?;
    Ok((change, unwrap(object.raw)?))
}

pub(super) fn identity(object: Bytes) -> Result<Identity, DecodeError> {
    #[derive(Message)]
    struct Header {
        #[prost(message, required, tag = "1")]
        metadata: Identity,
    }
    Ok(Header::decode(object)?.metadata)
}

pub(super) fn status(object: Bytes) -> Result<Status, DecodeError> {
    #[derive(Message)]
    struct Failure {
        #[prost(string, tag = "3")]
        message: String,
        #[prost(string, tag = "4")]
        reason: String,
        #[prost(message, required, tag = "5")]
        details: Details,
        #[prost(int32, tag = "6")]
        code: i32,
    }
    #[derive(Message)]
    struct Details {
        #[prost(message, repeated, tag = "4")]
        causes: Vec<Cause>,
    }
    #[derive(Message)]
    struct Cause {
        #[prost(string, tag = "1")]
        reason: String,
        #[prost(string, tag = "2")]
        message: String,
    }
    let Failure { message, reason, details, code } = Failure::decode(object)?;
    let cause = |Cause { reason, message }| StatusCause { reason, message, field: String::new() };
    let causes = details.causes.into_iter().map(cause).collect();
    let (name, group, kind, uid) = Default::default();
    let details = StatusDetails { name, group, kind, uid, causes, retry_after_seconds: 0 };
    Ok(Status::failure(&message, &reason).with_code(code.try_into().unwrap_or(500)).with_details(details))
}
