//! The AdmissionReview envelope. Objects stay unparsed until a feature asks for the fields it needs.

mod bounded;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::ByteString;
use kube::core::Status;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::runtime::{meta::null_as_default, text::printable};

/// Real objects nest about 20 deep.
pub(super) const MAX_DEPTH: usize = 256;
/// Two objects of 3 MiB stay below this even if they are nothing but one-letter strings.
const MAX_VALUES: usize = 2_000_000;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub uid: String,
    pub kind: GroupVersionKind,
    #[serde(default)]
    pub resource: GroupVersionResource,
    #[serde(default)]
    pub sub_resource: String,
    /// Empty for each object of a collection delete.
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    pub operation: Verb,
    #[serde(default)]
    pub user_info: Caller,
    #[serde(default, deserialize_with = "null_as_default")]
    pub dry_run: bool,
    object: Option<Box<RawValue>>,
    old_object: Option<Box<RawValue>>,
    options: Option<Box<RawValue>>,
    /// When to answer at the latest, shortly before the API server gives up.
    #[serde(skip, default = "Instant::now")]
    pub deadline: Instant,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct GroupVersionKind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct GroupVersionResource {
    pub resource: String,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verb {
    Create,
    Update,
    Delete,
    #[serde(other)]
    Other,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Caller {
    pub username: String,
    #[serde(deserialize_with = "null_as_default")]
    pub groups: Vec<String>,
    pub uid: String,
    #[serde(deserialize_with = "null_as_default")]
    pub extra: BTreeMap<String, Vec<String>>,
}

/// Why a body, or an object in it, is not what the API server would send.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("it nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("it has more than {MAX_VALUES} values")]
    TooManyValues,
    #[error("{0}: {1}")]
    Unreadable(&'static str, serde_json::Error),
    #[error("it has no {0}")]
    Missing(&'static str),
}

impl Review {
    /// `timeout` is how long from `received` the API server will wait.
    pub fn parse(body: &[u8], received: Instant, timeout: Duration) -> Result<Self, Malformed> {
        #[derive(Deserialize)]
        struct Envelope {
            request: Option<Review>,
        }
        check_shape(body, MAX_DEPTH, MAX_VALUES)?;
        let envelope: Envelope = bounded::from_slice(body).map_err(|e| Malformed::Unreadable("body", e))?;
        let review = envelope.request.ok_or(Malformed::Missing("request"))?;
        // The API server rounds its timeout up to a whole second.
        let margin = (timeout / 2).min(Duration::from_millis(1500));
        Ok(Self { deadline: received + (timeout - margin), ..review })
    }

    pub fn object<T: DeserializeOwned>(&self) -> Result<T, Malformed> {
        read("object", self.object.as_deref())
    }

    pub fn old_object<T: DeserializeOwned>(&self) -> Result<T, Malformed> {
        read("oldObject", self.old_object.as_deref())
    }

    pub fn options<T: DeserializeOwned>(&self) -> Result<T, Malformed> {
        read("options", self.options.as_deref())
    }
}

fn read<T: DeserializeOwned>(field: &'static str, raw: Option<&RawValue>) -> Result<T, Malformed> {
    bounded::from_slice(raw.ok_or(Malformed::Missing(field))?.get().as_bytes())
        .map_err(|e| Malformed::Unreadable(field, e))
}

/// Refuses a body that is too deep or has too many values, before anything is built from it. serde_json
/// limits the depth of what it builds, but not of what it skips.
fn check_shape(json: &[u8], max_depth: usize, max_values: usize) -> Result<(), Malformed> {
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    // Every value but the last of its list or map is followed by a comma, and the last by a bracket.
    let (mut values, mut is_empty) = (0usize, false);
    for byte in json {
        match (in_string, byte) {
            (true, _) if escaped => escaped = false,
            (true, b'\\') => escaped = true,
            (_, b'"') => (in_string, is_empty) = (!in_string, false),
            (true, _) | (false, b' ' | b'\t' | b'\r' | b'\n') => {}
            (false, b'{' | b'[') if depth == max_depth => return Err(Malformed::TooDeep),
            (false, b'{' | b'[') => (depth, is_empty) = (depth + 1, true),
            (false, b'}' | b']') => {
                values += usize::from(!is_empty);
                (depth, is_empty) = (depth.saturating_sub(1), false);
            }
            (false, b',') => values += 1,
            (false, _) => is_empty = false,
        }
    }
    if values > max_values { Err(Malformed::TooManyValues) } else { Ok(()) }
}

/// What a feature decided. The default allows the request unchanged.
#[derive(Debug, Default)]
pub struct Answer {
    /// Its code, reason and causes reach the client as they are.
    pub refusal: Option<Status>,
    pub warnings: Vec<String>,
    pub patch: json_patch::Patch,
    /// The API server adds these to its audit log, each under the name of the entry that it has called.
    pub audit_annotations: BTreeMap<&'static str, String>,
}

impl Answer {
    pub fn refuse(status: Status) -> Self {
        Self { refusal: Some(status), ..Self::default() }
    }

    pub(super) fn encode(&self, uid: &str) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope<'a> {
            api_version: &'a str,
            kind: &'a str,
            response: Response<'a>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Response<'a> {
            uid: &'a str,
            allowed: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<Status>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            warnings: Vec<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            patch_type: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            patch: Option<ByteString>,
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            audit_annotations: &'a BTreeMap<&'static str, String>,
        }
        let patch = (!self.patch.is_empty()).then(|| serde_json::to_vec(&self.patch)).transpose()?;
        let response = Response {
            uid,
            allowed: self.refusal.is_none(),
            status: self.refusal.clone().map(with_printable_messages),
            warnings: self.warnings.iter().map(|warning| printable(warning).into_owned()).collect(),
            patch_type: patch.is_some().then_some("JSONPatch"),
            patch: patch.map(ByteString),
            audit_annotations: &self.audit_annotations,
        };
        serde_json::to_vec(&Envelope {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response,
        })
    }
}

/// kubectl prints a refusal as it is, and the names that one quotes may hold control characters.
fn with_printable_messages(mut status: Status) -> Status {
    status.message = printable(&status.message).into_owned();
    for cause in status.details.iter_mut().flat_map(|details| &mut details.causes) {
        cause.message = printable(&cause.message).into_owned();
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_strings_are_not_nesting() {
        assert!(check_shape(br#"{"a": ["[[[\"[[", "\\"], "b": []}"#, 2, 9).is_ok());
        assert!(matches!(check_shape(br#"{"a": ["\\", []]}"#, 2, 9), Err(Malformed::TooDeep)));
    }

    #[test]
    fn each_item_of_a_list_or_map_is_one_value() {
        for json in [r#"[1, "a,b]", null]"#, "[{}, [ ], {}]", r#"{"a": {"b": [0]}}"#, r#"[[""], {}]"#] {
            assert!(check_shape(json.as_bytes(), 9, 3).is_ok(), "{json}");
            assert!(matches!(check_shape(json.as_bytes(), 9, 2), Err(Malformed::TooManyValues)), "{json}");
        }
    }

    #[test]
    fn the_deadline_leaves_time_to_answer() {
        let body = br#"{"request": {"uid": "u", "kind": {}, "operation": "DELETE", "object": null}}"#;
        let now = Instant::now();
        let deadline =
            |seconds| Review::parse(body, now, Duration::from_secs(seconds)).unwrap().deadline - now;
        assert_eq!([deadline(10), deadline(1)], [8500, 500].map(Duration::from_millis));
    }
}
