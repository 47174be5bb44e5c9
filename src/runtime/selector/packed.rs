//! A set of labels in a single allocation, for objects that are cached by the thousand.

use std::{collections::BTreeMap, hash::Hasher};

use super::{Labels, Selector};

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

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackedLabels {
    /// Holds `KEY=VALUE,` for each label, with a common key as the control character that has its index.
    /// No such character and neither separator can occur in a label that the API server has stored.
    text: Box<str>,
    /// A Bloom filter of the labels, so that a search need not read the text of most objects.
    bits: u64,
}

/// The bits that one label sets.
fn bits_of(key: &str, value: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    for part in [key, "=", value] {
        hasher.write(part.as_bytes());
    }
    // The multiplication carries the last bytes, in which values often differ, into the high bits.
    let hash = hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (1 << (hash >> 58)) | (1 << ((hash >> 52) & 63)) | (1 << ((hash >> 46) & 63))
}

/// A quick test that rules out most of the labels which a selector does not match, and none that it does.
pub struct LabelFilter {
    /// The bits of all the labels that must have one value.
    required: u64,
    /// For each label that may have one of several values, the bits of each.
    choices: Vec<Vec<u64>>,
}

impl Selector {
    pub fn filter(&self) -> LabelFilter {
        let mut filter = LabelFilter { required: 0, choices: Vec::new() };
        for (key, values) in self.required() {
            match values {
                [value] => filter.required |= bits_of(key, value),
                _ => filter.choices.push(values.iter().map(|value| bits_of(key, value)).collect()),
            }
        }
        filter
    }
}

impl LabelFilter {
    pub fn may_match(&self, labels: &PackedLabels) -> bool {
        let has = |bits: &u64| labels.bits & bits == *bits;
        has(&self.required) && self.choices.iter().all(|choices| choices.iter().any(has))
    }
}

impl From<&BTreeMap<String, String>> for PackedLabels {
    fn from(labels: &BTreeMap<String, String>) -> Self {
        let (mut text, mut bits) = (String::new(), 0);
        for (key, value) in labels {
            match (0u8..).zip(COMMON_KEYS).find(|(_, common)| common == key) {
                Some((index, _)) => text.push(index.into()),
                None => text.push_str(key),
            }
            text.extend(["=", value, ","]);
            bits |= bits_of(key, value);
        }
        // A copy, because shrinking the string would leave a hole in the heap beside each pod.
        Self { text: text.as_str().into(), bits }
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
        let pairs = self.text.split_terminator(',').filter_map(|pair| pair.split_once('='));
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
        assert_eq!(PackedLabels::from(&one).text.len(), "k=db-0,".len());
    }

    #[test]
    fn a_filter_passes_every_match_and_few_others() {
        let labels = |app: u32| {
            let pairs =
                [("app", format!("web-{app}")), ("tier", "front".into()), ("hash", format!("{app:x}"))];
            PackedLabels::from(&BTreeMap::from(pairs.map(|(key, value)| (key.to_owned(), value))))
        };
        let all = Vec::from_iter((0..5000).map(labels));
        for values in [vec!["web-7"], vec!["web-1", "web-4999"]] {
            let term = serde_json::json!({"key": "app", "operator": "In", "values": values});
            let wire = serde_json::json!({"matchLabels": {"tier": "front"}, "matchExpressions": [term]});
            let selector = Selector::try_from(&serde_json::from_value(wire).unwrap()).unwrap();
            let filter = selector.filter();
            let passed = Vec::from_iter(all.iter().filter(|labels| filter.may_match(labels)));
            assert_eq!(passed.iter().filter(|labels| selector.matches(**labels)).count(), values.len());
            assert!(passed.len() < 250, "{}", passed.len());
        }
    }
}
