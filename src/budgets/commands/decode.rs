//! Decodes objects into k8s-openapi's types, so that one bad field costs only that field.
//!
//! Those types read every field, also the many that no answer needs, and the API server stores values that
//! they reject, such as a time on the last day of the year 9999. Leaving the whole object out would make a
//! node vanish from a forecast.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use serde_path_to_error::{Path, Segment};

use super::Warnings;
use crate::runtime::{discovery::Kind, watch::Identity};

/// An object with more unreadable fields than this is left out.
const MAX_DROPPED_FIELDS: usize = 16;

/// The name of an object, which can be read even when the rest cannot.
pub fn identity(object: &RawValue) -> Identity {
    #[derive(Default, Deserialize)]
    struct Header {
        metadata: Identity,
    }
    serde_json::from_str::<Header>(object.get()).unwrap_or_default().metadata
}

/// Leaves out each field that cannot be read, with a warning. `None` if no object remains.
pub fn leniently<T: DeserializeOwned>(kind: Kind, object: &RawValue, warnings: &mut Warnings) -> Option<T> {
    let cause = match serde_json::from_str(object.get()) {
        Ok(decoded) => return Some(decoded),
        Err(cause) => cause,
    };
    let mut dropped = Vec::new();
    let decoded = without_bad_fields(object, &mut dropped);
    let (kind, key) = (kind.kind, identity(object).key());
    let warning = match decoded {
        Some(_) => format!("{kind} {key} is read without {}: {cause}", dropped.join(" and ")),
        None => format!("{kind} {key} cannot be read and is left out: {cause}"),
    };
    // A command may list a kind twice.
    if !warnings.contains(&warning) {
        warnings.push(warning);
    }
    decoded
}

fn without_bad_fields<T: DeserializeOwned>(object: &RawValue, dropped: &mut Vec<String>) -> Option<T> {
    let mut object: Value = serde_json::from_str(object.get()).ok()?;
    while dropped.len() <= MAX_DROPPED_FIELDS {
        match serde_path_to_error::deserialize(&object) {
            Ok(decoded) => return Some(decoded),
            Err(error) => {
                remove(&mut object, error.path())?;
                dropped.push(error.path().to_string());
            }
        }
    }
    None
}

/// Takes the value at `path` out of its map or list.
fn remove(object: &mut Value, path: &Path) -> Option<Value> {
    let segments: Vec<&Segment> = path.iter().collect();
    let (last, parents) = segments.split_last()?;
    let mut parent = object;
    for segment in parents {
        parent = match segment {
            Segment::Map { key } => parent.get_mut(key)?,
            Segment::Seq { index } => parent.get_mut(index)?,
            _ => return None,
        };
    }
    match (parent, last) {
        (Value::Object(fields), Segment::Map { key }) => fields.remove(key),
        (Value::Array(items), Segment::Seq { index }) if *index < items.len() => Some(items.remove(*index)),
        _ => None,
    }
}

/// Visits each object of a kind. Returns false if the user may not list it.
pub async fn list<T: DeserializeOwned>(
    client: &kube::Client,
    kind: Kind,
    namespace: &str,
    warnings: &mut Warnings,
    mut visit: impl FnMut(T),
) -> anyhow::Result<bool> {
    let visit_raw = |object: Box<RawValue>| {
        if let Some(object) = leniently(kind, &object, warnings) {
            visit(object);
        }
    };
    match kind.preferred().api(client, namespace).each("", visit_raw).await {
        Ok(()) => Ok(true),
        Err(error) if error.is_forbidden() => Ok(false),
        Err(error) => Err(error.advice(&kind.listing(namespace))),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{json, value::to_raw_value};

    use super::*;
    use crate::runtime::discovery::NODES;

    fn decode(object: Value) -> (Option<Node>, Warnings) {
        let mut warnings = Warnings::new();
        (leniently(NODES, &to_raw_value(&object).unwrap(), &mut warnings), warnings)
    }

    #[test]
    fn a_bad_field_costs_only_itself() {
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": "soon"});
        let (node, warnings) = decode(
            json!({"metadata": {"name": "a"}, "spec": {"unschedulable": true}, "status": {"conditions": [7, ready]}}),
        );
        let node = node.unwrap();
        assert_eq!(node.spec.unwrap().unschedulable, Some(true));
        assert_eq!(node.status.unwrap().conditions.unwrap()[0].type_, "Ready");
        let expected =
            "Node a is read without status.conditions[0] and status.conditions[0].lastHeartbeatTime: ";
        assert!(warnings.len() == 1 && warnings[0].starts_with(expected), "{warnings:?}");
    }

    #[test]
    fn an_object_that_is_beyond_repair_is_left_out() {
        let (node, warnings) =
            decode(json!({"metadata": {"name": "a"}, "status": {"conditions": vec![7; 50]}}));
        assert!(
            node.is_none() && warnings[0].starts_with("Node a cannot be read and is left out"),
            "{warnings:?}"
        );
        assert!(decode(json!(7)).0.is_none());
    }
}
