//! The two Secrets that carry kubeconfigs: a target's own, and a request's clusters Secret. No I/O.
//!
//! Errors are shown to users. Those of the JSON and base64 parsers quote their input, so none of
//! them is passed on.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

const TARGET_KEY: &str = "kubeconfig";
const CLUSTERS_KEY: &str = "managed-clusters";
const REQUEST_LABEL: &str = "krkn.krkn-chaos.dev/target-request";

/// One level of a JSON object. What lies below belongs to others, and stays as they wrote it.
type Level = BTreeMap<String, Box<RawValue>>;

#[derive(Deserialize)]
struct Wrapped {
    #[serde(default)]
    kubeconfig: String,
}

/// One cluster in the clusters Secret.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Credentials {
    pub cluster_name: String,
    pub cluster_api: String,
    /// In base64.
    pub kubeconfig: String,
}

/// Like Go's decoder, this skips line breaks, which `base64` writes unless told not to.
pub fn decode(base64: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(base64.replace(['\r', '\n'], "")).ok()
}

fn value<'a>(name: &str, secret: Option<&'a Secret>, key: &str) -> Result<&'a [u8], String> {
    let secret = secret.ok_or_else(|| format!("Secret {name:?} does not exist"))?;
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    Ok(&value.ok_or_else(|| format!("Secret {name:?} has no key {key:?}"))?.0)
}

/// The kubeconfig in a target's Secret, still in base64.
pub fn target_kubeconfig(name: &str, secret: Option<&Secret>) -> Result<String, String> {
    match serde_json::from_slice(value(name, secret, TARGET_KEY)?) {
        Ok(Wrapped { kubeconfig }) if !kubeconfig.is_empty() => Ok(kubeconfig),
        Ok(_) => Err(format!("Secret {name:?} holds an empty kubeconfig")),
        Err(_) => Err(format!(
            r#"key {TARGET_KEY:?} of Secret {name:?} is not the JSON {{"kubeconfig":"<base64 of the file>"}}"#
        )),
    }
}

/// A clusters Secret, read once for all the jobs of a reconcile.
pub struct Clusters {
    name: String,
    /// `None` for a section that is not a JSON object.
    providers: BTreeMap<String, Option<Level>>,
}

impl Clusters {
    pub fn read(name: &str, secret: Option<&Secret>) -> Result<Self, String> {
        let sections: Level = serde_json::from_slice(value(name, secret, CLUSTERS_KEY)?)
            .map_err(|_| format!("key {CLUSTERS_KEY:?} of Secret {name:?} is not a JSON object"))?;
        let parse = |(provider, raw): (_, Box<RawValue>)| (provider, serde_json::from_str(raw.get()).ok());
        Ok(Self { name: name.to_owned(), providers: sections.into_iter().map(parse).collect() })
    }

    pub fn has(&self, provider: &str, cluster: &str) -> bool {
        self.providers.get(provider).into_iter().flatten().any(|section| section.contains_key(cluster))
    }

    pub fn kubeconfig(&self, provider: &str, cluster: &str) -> Result<Vec<u8>, String> {
        let name = &self.name;
        let section = match self.providers.get(provider) {
            Some(Some(section)) => section,
            Some(None) => {
                return Err(format!("provider {provider:?} in Secret {name:?} is not a JSON object"));
            }
            None => return Err(format!("Secret {name:?} has no provider {provider:?}")),
        };
        let entry = section
            .get(cluster)
            .ok_or_else(|| format!("Secret {name:?} has no cluster {cluster:?} of provider {provider:?}"))?;
        let problem = |what| format!("the kubeconfig of cluster {cluster:?} in Secret {name:?} is {what}");
        match serde_json::from_str(entry.get()) {
            Ok(Wrapped { kubeconfig }) if kubeconfig.is_empty() => Err(problem("empty")),
            Ok(Wrapped { kubeconfig }) => decode(&kubeconfig).ok_or_else(|| problem("not valid base64")),
            Err(_) => Err(problem("not a JSON string")),
        }
    }
}

/// An empty clusters Secret.
pub fn blank(uuid: &str) -> Secret {
    let mut secret = Secret { type_: Some("Opaque".into()), ..Secret::default() };
    secret.metadata.name = Some(uuid.to_owned());
    secret.metadata.labels = Some([(REQUEST_LABEL.to_owned(), uuid.to_owned())].into());
    secret
}

/// Whether a Secret that has a request's name is meant for it. Taking over any other would get it
/// deleted with the request.
pub fn is_meant_for(secret: &Secret, request_uid: &str) -> bool {
    secret.data.as_ref().is_some_and(|data| data.contains_key(CLUSTERS_KEY))
        || secret.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(REQUEST_LABEL))
        || secret.metadata.owner_references.iter().flatten().any(|owner| owner.uid == request_uid)
}

/// Adds `clusters` to the section of `provider`, and `request` to the owners.
pub fn merge(
    mut secret: Secret,
    request: OwnerReference,
    provider: &str,
    clusters: &[Credentials],
) -> serde_json::Result<Secret> {
    let stored = secret.data.get_or_insert_default().entry(CLUSTERS_KEY.into()).or_default();
    let mut sections: Level = serde_json::from_slice(&stored.0).unwrap_or_default();
    let mut section: Level =
        sections.get(provider).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
    for cluster in clusters {
        section.insert(cluster.cluster_name.clone(), to_raw_value(cluster)?);
    }
    sections.insert(provider.to_owned(), to_raw_value(&section)?);
    *stored = ByteString(serde_json::to_vec(&sections)?);

    let owners = secret.metadata.owner_references.get_or_insert_default();
    if owners.iter().all(|owner| owner.uid != request.uid) {
        // There can be one controller only, and it may be an earlier request of the same name.
        let vacant = owners.iter().all(|owner| owner.controller != Some(true));
        owners.push(OwnerReference { controller: Some(vacant), ..request });
    }
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(key: &str, text: &str) -> Secret {
        Secret { data: Some([(key.into(), ByteString(text.into()))].into()), ..Secret::default() }
    }

    fn merged(secret: Secret, uid: &str) -> Secret {
        let east =
            Credentials { cluster_name: "east".into(), cluster_api: "u".into(), kubeconfig: "bmV3".into() };
        merge(secret, OwnerReference { uid: uid.into(), ..Default::default() }, "p", &[east]).unwrap()
    }

    #[test]
    fn merging_overwrites_only_the_given_clusters() {
        let stored = r#"{"p":{"east":{"kubeconfig":"b2xk"},"west":{"kubeconfig":"b2xk"}},"q":[1.50]}"#;
        let secret = merged(holding(CLUSTERS_KEY, stored), "a");
        let clusters = Clusters::read("s", Some(&secret)).unwrap();
        assert_eq!(clusters.kubeconfig("p", "east").unwrap(), b"new");
        assert_eq!(clusters.kubeconfig("p", "west").unwrap(), b"old");
        assert!(value("s", Some(&secret), CLUSTERS_KEY).unwrap().ends_with(br#""q":[1.50]}"#));
        assert_eq!(merged(secret.clone(), "a"), secret);
    }

    #[test]
    fn unreadable_json_is_replaced_and_a_second_request_is_no_second_controller() {
        let secret = merged(merged(holding(CLUSTERS_KEY, "{"), "a"), "b");
        assert!(Clusters::read("s", Some(&secret)).unwrap().has("p", "east"));
        let owners = secret.metadata.owner_references.unwrap();
        assert_eq!(
            owners.iter().map(|owner| owner.controller).collect::<Vec<_>>(),
            [Some(true), Some(false)]
        );
    }

    #[test]
    fn errors_name_the_cause_and_never_quote_the_secret() {
        for (text, cause) in [
            (r#""hunter2""#, "is not a JSON object"),
            (r#"{"q":"hunter2"}"#, "has no provider"),
            (r#"{"p":"hunter2"}"#, "is not a JSON object"),
            (r#"{"p":{"west":"hunter2"}}"#, "has no cluster"),
            (r#"{"p":{"east":"hunter2"}}"#, "not a JSON string"),
            (r#"{"p":{"east":{"token":"hunter2"}}}"#, "is empty"),
            (r#"{"p":{"east":{"kubeconfig":"hunter2!"}}}"#, "not valid base64"),
        ] {
            let clusters = Clusters::read("s", Some(&holding(CLUSTERS_KEY, text)));
            let error = clusters.and_then(|clusters| clusters.kubeconfig("p", "east")).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn base64_may_be_wrapped() {
        assert_eq!(decode("a2ls\nbDog\r\nMQ==\n").unwrap(), b"kill: 1");
    }
}
