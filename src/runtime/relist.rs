//! Finds what vanished while there was no watch: whatever the next list does not name.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

/// The objects that a list has named so far. It keeps hashes, or every name would be held twice.
pub struct Relist {
    seed: u64,
    named: HashSet<u64>,
}

impl Relist {
    /// A random `seed` keeps anybody from choosing two names with one hash.
    pub fn new(seed: u64) -> Self {
        Self { seed, named: HashSet::new() }
    }

    pub fn note(&mut self, namespace: &str, name: &str) {
        self.named.insert(self.hash(namespace, name));
    }

    pub fn lacks(&self, namespace: &str, name: &str) -> bool {
        !self.named.contains(&self.hash(namespace, name))
    }

    fn hash(&self, namespace: &str, name: &str) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, namespace, name))
    }
}
