//! What every suite needs.

pub mod conformance;
pub mod rights;

use k8s_openapi::api::events::v1::Event;
use kube::{Api, Client, api::ListParams};

pub const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

/// The notes of the Events with `reason` about the object `name`. Those about a cluster-scoped
/// object are in `default`.
pub async fn event_notes(client: &Client, namespace: &str, name: &str, reason: &str) -> Vec<String> {
    let params = ListParams::default().fields(&format!("regarding.name={name},reason={reason}"));
    let events = Api::<Event>::namespaced(client.clone(), namespace).list(&params).await.unwrap();
    events.into_iter().filter_map(|event| event.note).collect()
}
