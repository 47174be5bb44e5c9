//! A set of labels in a single allocation, for objects that are cached by the thousand.

use std::collections::BTreeMap;

use super::Labels;

/// The keys that controllers and charts put on most pods. They would be more than half of the text.
const COMMON_KEYS: [&str; 12] = [
    "pod-template-hash",
    "controller-revision-hash",
    "pod-template-generation",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "app.kubernetes.io/name",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/component",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/version",
    "app.kubernetes.io/managed-by",
    "helm.sh/chart",
];

/// Holds `KEY=VALUE,` for each label, with a common key as the control character that has its index.
/// No such character and neither separator can occur in a label that the API server has stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackedLabels(Box<str>);

impl From<&BTreeMap<String, String>> for PackedLabels {
    fn from(labels: &BTreeMap<String, String>) -> Self {
        let mut text = String::new();
        for (key, value) in labels {
            match (0u8..).zip(COMMON_KEYS).find(|(_, common)| common == key) {
                Some((index, _)) => text.push(index.into()),
                None => text.push_str(key),
            }
            text.extend(["=", value, ","]);
        }
        // A copy, because shrinking the string would leave a hole in the heap beside each pod.
        Self(text.as_str().into())
    }
}

fn expand(key: &str) -> &str {
    match key.as_bytes() {
        [index] => COMMON_KEYS.get(usize::from(*index)).copied().unwrap_or(key),
        _ => key,
    }
}

impl PackedLabels {
    /// Whether `other` has each of these labels, with the same value.
    pub fn is_subset_of(&self, other: &impl Labels) -> bool {
        self.iter().all(|(key, value)| other.label(key) == Some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.0.split_terminator(',').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (expand(key), value))
    }
}

impl Labels for PackedLabels {
    fn label(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(own, value)| (own == key).then_some(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_keys_take_one_byte_and_read_like_any_other() {
        let others = ["a", "0", "pod-template", "pod-template-hash-2", "example.com/pod-template-hash"];
        let keys = COMMON_KEYS.into_iter().chain(others).enumerate();
        let labels = BTreeMap::from_iter(keys.map(|(index, key)| (key.to_owned(), "v".repeat(index))));
        let packed = PackedLabels::from(&labels);
        assert!(packed.iter().eq(labels.iter().map(|(key, value)| (key.as_str(), value.as_str()))));
        assert!(labels.iter().all(|(key, value)| packed.label(key) == Some(value)));
        assert_eq!(packed.label("\0"), None);

        let one = BTreeMap::from([("statefulset.kubernetes.io/pod-name".to_owned(), "db-0".to_owned())]);
        assert_eq!(PackedLabels::from(&one).0.len(), "k=db-0,".len());
    }
}
