//! The annotations by which autoscalers know that a pod must stay, and which of them are levee's.
//!
//! levee notes the values that it has written in an annotation of its own. A mark with any other value is somebody
//! else's, and is never touched.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::surge::DO_NOT_DISRUPT;
use crate::runtime::meta::Meta;

/// Holds [`Values`] as JSON.
pub const MARKS: &str = "levee.dev/marks";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// The value of each mark.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub struct Values {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub karpenter: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_autoscaler: Option<Box<str>>,
}

/// The marks on a pod, and levee's note of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    present: Values,
    noted: Option<Values>,
}

/// A merge patch of a pod, which is conditional on its version.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MarksPatch {
    metadata: Metadata,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
    annotations: BTreeMap<&'static str, Option<Box<str>>>,
}

impl Marks {
    /// `None` if the pod has none of the three annotations.
    pub fn of(pod: &Meta) -> Option<Self> {
        let [karpenter, cluster_autoscaler] =
            [DO_NOT_DISRUPT, SAFE_TO_EVICT].map(|key| pod.annotation(key).map(Into::into));
        let noted = pod.annotation(MARKS).map(|noted| serde_json::from_str(noted).unwrap_or_default());
        Some(Self { present: Values { karpenter, cluster_autoscaler }, noted })
            .filter(|marks| *marks != Self::default())
    }

    /// Whether levee has anything to take off.
    pub fn has_own(&self) -> bool {
        self.noted.is_some()
    }

    /// The patch that makes levee's marks `wanted`. `None` if they are.
    pub fn patch(&self, version: u64, wanted: Values) -> Option<MarksPatch> {
        let (noted, mut annotations) = (self.noted.clone().unwrap_or_default(), BTreeMap::new());
        let mut set = |key, present: &Option<Box<str>>, noted, wanted: Option<Box<str>>| {
            if present.is_some() && *present != noted {
                return None;
            }
            if *present != wanted {
                annotations.insert(key, wanted.clone());
            }
            wanted
        };
        let own = Values {
            karpenter: set(DO_NOT_DISRUPT, &self.present.karpenter, noted.karpenter, wanted.karpenter),
            cluster_autoscaler: set(
                SAFE_TO_EVICT,
                &self.present.cluster_autoscaler,
                noted.cluster_autoscaler,
                wanted.cluster_autoscaler,
            ),
        };
        let own = Some(own).filter(|own| *own != Values::default());
        if own != self.noted {
            annotations.insert(MARKS, own.and_then(|own| serde_json::to_string(&own).ok()).map(Into::into));
        }
        let metadata = Metadata { resource_version: version.to_string(), annotations };
        (!metadata.annotations.is_empty()).then_some(MarksPatch { metadata })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Patches `annotations` until levee's marks are `wanted`. That must take one write at most.
    fn want(annotations: &mut Value, wanted: Option<&str>) {
        let wanted =
            Values { karpenter: wanted.map(Into::into), cluster_autoscaler: wanted.map(|_| "false".into()) };
        let patch = |annotations: &Value| {
            let pod: Meta = serde_json::from_value(json!({"annotations": annotations})).unwrap();
            Marks::of(&pod).unwrap_or_default().patch(1, wanted.clone())
        };
        if let Some(first) = patch(annotations) {
            json_patch::merge(annotations, &json!(first)["metadata"]["annotations"]);
        }
        assert_eq!(patch(annotations), None);
    }

    #[test]
    fn levee_sets_changes_and_takes_off_only_its_own_marks() {
        for users in [
            json!({}),
            json!({DO_NOT_DISRUPT: "true"}),
            json!({SAFE_TO_EVICT: "true"}),
            json!({SAFE_TO_EVICT: "false"}),
        ] {
            let mut annotations = users.clone();
            for value in ["60s", "true"] {
                want(&mut annotations, Some(value));
                assert_eq!(annotations[DO_NOT_DISRUPT], *users.get(DO_NOT_DISRUPT).unwrap_or(&json!(value)));
                assert_eq!(annotations[SAFE_TO_EVICT], *users.get(SAFE_TO_EVICT).unwrap_or(&json!("false")));
            }
            want(&mut annotations, None);
            assert_eq!(annotations, users);
        }
        let mut overwritten = json!({});
        want(&mut overwritten, Some("60s"));
        overwritten[DO_NOT_DISRUPT] = "true".into();
        want(&mut overwritten, None);
        assert_eq!(overwritten, json!({DO_NOT_DISRUPT: "true"}));
    }
}
