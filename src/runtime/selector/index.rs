//! Finds the selectors that may match some labels, without a look at the others.

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
};

use super::{PackedLabels, Selector};

/// The key of selectors that require no particular value.
const ANY_LABELS: u64 = 0;

/// Each item is filed under a label that its selector requires. A search may find too many, and never too few.
#[derive(Clone, Debug)]
pub struct SelectorIndex<T>(BTreeMap<u64, Vec<T>>);

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

fn key_of(label: (&str, &str)) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    label.hash(&mut hasher);
    hasher.finish()
}

/// For each term that requires a value, the keys of its values.
fn keys_by_term(selector: &Selector) -> impl Iterator<Item = Vec<u64>> {
    selector.required().map(|(key, values)| values.iter().map(|value| key_of((key, value))).collect())
}

impl<T: Clone + Ord> SelectorIndex<T> {
    /// Many selectors share a label such as their release's, so each is filed under its least used one.
    pub fn insert(&mut self, selector: &Selector, item: &T) {
        let uses =
            |keys: &Vec<u64>| keys.iter().filter_map(|key| self.0.get(key)).map(Vec::len).sum::<usize>();
        for key in keys_by_term(selector).min_by_key(uses).unwrap_or(vec![ANY_LABELS]) {
            self.0.entry(key).or_default().push(item.clone());
        }
    }

    /// `selector` is the one with which the item was inserted.
    pub fn remove(&mut self, selector: &Selector, item: &T) {
        for key in keys_by_term(selector).flatten().chain([ANY_LABELS]) {
            let Some(items) = self.0.get_mut(&key) else { continue };
            items.retain(|other| other != item);
            if items.is_empty() {
                self.0.remove(&key);
            }
        }
    }

    /// In order, and each once.
    pub fn candidates(&self, labels: &PackedLabels) -> Vec<&T> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let keys = labels.iter().map(key_of).chain([ANY_LABELS]);
        let mut items = Vec::from_iter(keys.filter_map(|key| self.0.get(&key)).flatten());
        items.sort();
        items.dedup();
        items
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
    use proptest::{collection, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn selectors() -> impl Strategy<Value = Selector> {
        let term = ("[ab]", select(&["In", "NotIn", "Exists"][..]), collection::vec("[xy]", 1..3));
        let term = term.prop_map(|(key, operator, values)| LabelSelectorRequirement {
            key,
            operator: operator.into(),
            values: (operator != "Exists").then_some(values),
        });
        collection::vec(term, 0..3).prop_map(|terms| {
            Selector::try_from(&LabelSelector { match_expressions: Some(terms), match_labels: None }).unwrap()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_search_finds_every_match_and_nothing_that_was_removed(
            all in collection::vec((selectors(), any::<bool>()), 0..8), labels in collection::btree_map("[ab]", "[xy]", 0..3),
        ) {
            let mut index = SelectorIndex::default();
            for (item, (selector, _)) in all.iter().enumerate() {
                index.insert(selector, &item);
            }
            for (item, (selector, _)) in all.iter().enumerate().filter(|(_, (_, is_removed))| *is_removed) {
                index.remove(selector, &item);
            }
            let found = index.candidates(&(&labels).into());
            for (item, (selector, is_removed)) in all.iter().enumerate() {
                if *is_removed || selector.matches(&labels) {
                    prop_assert_eq!(found.contains(&&item), !is_removed);
                }
            }
        }
    }
}
