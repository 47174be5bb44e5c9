//! Shares the slots for rollouts among the control planes that want one.
//!
//! A slot is taken by an open record, or by a claim: a write that the store has not shown yet. Each
//! write is conditional on a `resourceVersion`, so once the store shows any other version, the write
//! is either in it or can never happen. The version may also stay for good, because the write never
//! arrived or because etcd was restored from a snapshot, so every claim expires.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::record::Cause;
use crate::runtime::{client::ApiError, meta::Key};

/// Well past the time for which the API server works on a request.
const DOUBT: Duration = Duration::from_secs(300);

/// A place in the line: urgent causes first, then the longest wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    can_wait: bool,
    since: Instant,
}

impl Rank {
    pub fn new(cause: Cause, since: Instant) -> Self {
        Self { can_wait: !cause.is_urgent(), since }
    }
}

struct Claim {
    resource_version: String,
    /// A store that is whole as of this time and still lacks the write will never show it.
    expires: Instant,
}

pub struct Fleet {
    slots: usize,
    claims: BTreeMap<Key, Claim>,
    line: BTreeMap<Key, Rank>,
}

impl Fleet {
    /// Zero means no limit.
    pub fn new(max_active: usize) -> Self {
        let slots = if max_active == 0 { usize::MAX } else { max_active };
        Self { slots, claims: BTreeMap::new(), line: BTreeMap::new() }
    }

    pub fn join(&mut self, key: &Key, rank: Rank) {
        self.line.insert(key.clone(), rank);
    }

    pub fn leave(&mut self, key: &Key) {
        self.line.remove(key);
    }

    /// Whether a rollout may have been written over this version of the KCP.
    pub fn has_claim(&self, key: &Key, resource_version: &str) -> bool {
        self.claims.get(key).is_some_and(|claim| claim.resource_version == resource_version)
    }

    /// Those in the line who may go ahead. `cached` gives a KCP's cached `resourceVersion`, `open` the
    /// KCPs with open records, and `as_of` the time at which that store was last known to be whole.
    pub fn admitted(
        &mut self,
        cached: impl Fn(&Key) -> Option<String>,
        open: impl FnOnce() -> BTreeSet<Key>,
        as_of: Option<Instant>,
    ) -> Vec<Key> {
        // Claims go first: a write that the store shows in between then counts twice, never not at all.
        self.claims.retain(|key, claim| {
            cached(key).as_ref() == Some(&claim.resource_version) && as_of < Some(claim.expires)
        });
        if self.line.is_empty() {
            return Vec::new();
        }
        let mut taken = open();
        taken.extend(self.claims.keys().cloned());
        let (retrying, mut waiting): (Vec<_>, Vec<_>) =
            self.line.iter().partition(|(key, _)| self.claims.contains_key(key));
        waiting.sort_by_key(|(_, rank)| **rank);
        waiting.truncate(self.slots.saturating_sub(taken.len()));
        retrying.into_iter().chain(waiting).map(|(key, _)| key.clone()).collect()
    }

    /// Takes a slot for a write that is about to be sent.
    pub fn claim(&mut self, key: &Key, resource_version: &str, now: Instant) {
        self.leave(key);
        let claim = Claim { resource_version: resource_version.to_owned(), expires: now + DOUBT };
        self.claims.insert(key.clone(), claim);
    }

    /// Takes note of how the write went.
    pub fn written(&mut self, key: &Key, failure: Option<&ApiError>) {
        // What conflicts may be an earlier try whose answer was lost, so only a refusal frees the slot.
        if failure.is_some_and(|error| !error.is_transient() && !error.is_conflict()) {
            self.claims.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn key(name: &str) -> Key {
        Key::new("", name)
    }

    /// Who may go ahead while the store shows every KCP at `version`, and is whole as of `now`.
    fn admitted(fleet: &mut Fleet, version: &str, open: &[&str], now: Instant) -> Vec<String> {
        let open = || open.iter().copied().map(key).collect();
        fleet.admitted(|_| Some(version.into()), open, Some(now)).into_iter().map(|key| key.name).collect()
    }

    /// One slot, for which `a` has sent a write and `b` waits.
    fn after_write(failure: Option<ApiError>, now: Instant) -> Fleet {
        let mut fleet = Fleet::new(1);
        fleet.claim(&key("a"), "1", now);
        fleet.written(&key("a"), failure.as_ref());
        fleet.join(&key("b"), Rank::new(Cause::DomainRemoved, now));
        fleet
    }

    fn status(code: u16) -> Option<ApiError> {
        Some(ApiError::Status(Box::new(Status { code, ..Default::default() })))
    }

    #[test]
    fn free_slots_go_to_the_urgent_and_then_to_the_longest_waiting() {
        let (mut fleet, now) = (Fleet::new(3), Instant::now());
        fleet.join(&key("lopsided"), Rank::new(Cause::Imbalanced, now));
        fleet.join(&key("late"), Rank::new(Cause::DomainRemoved, now + DOUBT * 2));
        fleet.join(&key("sooner"), Rank::new(Cause::DomainDisabled, now + DOUBT));
        assert_eq!(admitted(&mut fleet, "1", &[], now), ["sooner", "late", "lopsided"]);
        assert_eq!(admitted(&mut fleet, "1", &["x", "y"], now), ["sooner"]);
        assert!(admitted(&mut fleet, "1", &["w", "x", "y", "z"], now).is_empty());
    }

    #[test]
    fn a_write_holds_its_slot_until_the_cache_shows_it() {
        let now = Instant::now();
        for failure in [None, status(409)] {
            let mut fleet = after_write(failure, now);
            assert!(admitted(&mut fleet, "1", &[], now + DOUBT / 2).is_empty());
            assert!(admitted(&mut fleet, "2", &["a"], now).is_empty());
            assert_eq!(admitted(&mut fleet, "3", &[], now), ["b"]);
        }
    }

    #[test]
    fn a_write_that_a_restore_of_etcd_has_undone_gives_up_its_slot() {
        let now = Instant::now();
        for failure in [None, status(409)] {
            assert_eq!(admitted(&mut after_write(failure, now), "1", &[], now + DOUBT), ["b"]);
        }
        assert_eq!(admitted(&mut after_write(None, now), "0", &[], now), ["b"]);
    }

    #[test]
    fn a_write_without_an_answer_keeps_its_slot_for_its_own_retries() {
        let now = Instant::now();
        let mut fleet = after_write(Some(ApiError::NoAnswer("timed out".into())), now);
        assert!(admitted(&mut fleet, "1", &[], now).is_empty());
        fleet.join(&key("a"), Rank::new(Cause::Imbalanced, now));
        assert_eq!(admitted(&mut fleet, "1", &[], now), ["a"]);
        assert_eq!(admitted(&mut fleet, "1", &[], now + DOUBT), ["b"]);
    }

    #[test]
    fn a_refused_write_frees_its_slot_at_once() {
        let now = Instant::now();
        assert_eq!(admitted(&mut after_write(status(403), now), "1", &[], now), ["b"]);
    }
}
