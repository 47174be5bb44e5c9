//! Stamps out copies of a real pod: in protobuf for lists and watches, and in JSON for reviews.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use levee_sandbox::Sandbox;
use prost::encoding::bytes;
use serde_json::json;

use crate::fleet::Fleet;

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";

/// A StatefulSet that exists on the real API server.
#[derive(Clone)]
pub struct App {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// What tells one copy from another.
pub struct Likeness<'a> {
    pub app: &'a App,
    pub name: String,
    pub uid: String,
    pub version: usize,
}

#[derive(Clone)]
pub struct Mould {
    ready: Pod,
    /// As the API server encodes it with no owner, before and after it is Ready.
    encoded: [Vec<u8>; 2],
}

impl Mould {
    pub async fn take(sandbox: &Sandbox) -> Result<Self> {
        #[derive(prost::Message)]
        struct Envelope {
            #[prost(bytes = "vec", tag = "2")]
            raw: Vec<u8>,
        }
        let fleet = Fleet::new(sandbox, &sandbox.client(), "sample").await?;
        fleet.app("sample", 1, 1).await?;
        let ready = fleet.pods().get("sample-0").await?;
        let orphan = Patch::Merge(json!({"metadata": {"ownerReferences": null}}));
        fleet.pods().patch("sample-0", &PatchParams::default(), &orphan).await?;
        let encode = async |is_ready| {
            fleet.set_ready("sample-0", is_ready).await?;
            let request = http::Request::get(format!("/api/v1/namespaces/{}/pods/sample-0", fleet.namespace));
            let request = request.header(http::header::ACCEPT, PROTOBUF).body(Vec::new().into())?;
            let body = fleet.client.send(request).await?.into_body().collect_bytes().await?;
            let envelope: Envelope =
                prost::Message::decode(body.strip_prefix(MAGIC).context("not protobuf")?)?;
            anyhow::Ok(envelope.raw)
        };
        let encoded = [encode(false).await?, encode(true).await?];
        sandbox.kubectl_ok(["delete", "statefulset", "sample", "-n", &fleet.namespace]).await?;
        Ok(Self { ready, encoded })
    }

    pub fn json(&self, Likeness { app, name, uid, version }: Likeness<'_>) -> serde_json::Result<String> {
        let mut pod = self.ready.clone();
        let meta = &mut pod.metadata;
        meta.labels.get_or_insert_default().extend(labels(app, &name).map(|(k, v)| (k.into(), v.into())));
        (meta.name, meta.namespace) = (Some(name), Some(app.namespace.clone()));
        (meta.uid, meta.resource_version) = (Some(uid), Some(version.to_string()));
        for owner in meta.owner_references.iter_mut().flatten() {
            (owner.name, owner.uid) = (app.name.clone(), app.uid.clone());
        }
        serde_json::to_string(&pod)
    }

    /// In protobuf a field that comes again overrides the first, so the differences are appended.
    pub fn protobuf(&self, Likeness { app, name, uid, version }: Likeness<'_>, is_ready: bool) -> Vec<u8> {
        let names = texts(&[(1, &name), (3, &app.namespace), (5, &uid), (6, &version.to_string())]);
        let labels =
            labels(app, &name).map(|(key, value)| field(11, texts(&[(1, key), (2, value)]))).concat();
        let mut owner = texts(&[(1, "StatefulSet"), (3, &app.name), (4, &app.uid), (5, "apps/v1")]);
        prost::encoding::bool::encode(6, &true, &mut owner);
        let metadata = field(1, [names, labels, field(13, owner)].concat());
        [&self.encoded[usize::from(is_ready)][..], &metadata].concat()
    }
}

fn labels<'a>(app: &'a App, pod: &'a str) -> [(&'static str, &'a str); 2] {
    [("app", &app.name), ("statefulset.kubernetes.io/pod-name", pod)]
}

/// One page of a list. `next` is its continue token.
pub fn page(pods: impl Iterator<Item = Vec<u8>>, next: &str) -> Vec<u8> {
    let mut list = field(1, texts(&[(2, "1"), (3, next)]));
    pods.for_each(|pod| bytes::encode(2, &pod, &mut list));
    enveloped(list)
}

pub fn modified(pod: Vec<u8>) -> Vec<u8> {
    event("MODIFIED", pod)
}

/// The event "410 Gone".
pub fn expired() -> Vec<u8> {
    let mut status = texts(&[(4, "Expired")]);
    prost::encoding::int32::encode(6, &410, &mut status);
    event("ERROR", status)
}

fn event(change: &str, object: Vec<u8>) -> Vec<u8> {
    let event = [texts(&[(1, change)]), field(2, field(1, enveloped(object)))].concat();
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}

fn enveloped(object: Vec<u8>) -> Vec<u8> {
    [MAGIC, &field(2, object)].concat()
}

fn texts(fields: &[(u32, &str)]) -> Vec<u8> {
    fields.iter().flat_map(|(tag, text)| field(*tag, text.as_bytes().to_vec())).collect()
}

fn field(tag: u32, value: Vec<u8>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &value, &mut encoded);
    encoded
}
