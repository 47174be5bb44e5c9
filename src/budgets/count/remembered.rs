//! The sizes that a budget remembers, because the cluster does not show them.
//!
//! If the total of pods without a sized owner were just how many there are, each delete would make
//! room for the next. So it is the most that there have been, for each owner apart. The status
//! carries these sizes between replicas and across restarts, and only the leader lowers them.

use std::{collections::BTreeMap, time::Duration};

use crate::budgets::{
    api::{Owner, RememberedSize},
    safeguard::Safeguard,
};

/// After an owner's spec has changed, a pod that is not replaced for this long was meant to go.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(60);
/// A change of the spec explains no further removal once the owner has had all its pods this long.
const CHANGE_LASTS: Duration = Duration::from_secs(600);
/// If there are more sizes than this none is stored, which keeps the status small. The total then stands in for them.
const MAX_STORED: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remembered {
    /// By workload. It also has those of which the budget covers the pods and not the template, so that
    /// one whose pods are all gone stays in the total.
    pub(super) sizes: BTreeMap<Option<Owner>, Peak>,
}

/// See [`RememberedSize`] for the first four fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peak {
    pub pods: u32,
    pub selected: u32,
    scale: u32,
    generation: Option<i64>,
    /// The owner's pods and generation, and since when they have been so.
    unchanged: Option<((u32, i64), Duration)>,
}

/// An owner whose own size may not count pods, as it is now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observed {
    pub active: u32,
    /// The active pods and the terminating ones, whose replacements may have to wait for the name.
    pub present: u32,
    pub scale: Option<u32>,
    /// Its pods are of several revisions.
    pub rolling: bool,
    pub generation: i64,
}

impl Peak {
    /// Rises to the pods that there are, unless the owner's scale explains them.
    pub fn rise(&mut self, Observed { active, scale, rolling, generation, .. }: Observed) {
        self.generation.get_or_insert(generation);
        if let Some(scale) = scale {
            self.scale = if active <= scale { scale } else { self.scale.max(scale) };
            if scale >= self.pods {
                self.pods = 0;
            }
            // A scale-down explains as many pods as the scale was, and a rollout's surge twice that.
            let explained = if rolling { self.scale.saturating_mul(2) } else { self.scale };
            if self.pods == 0 && active <= explained {
                return;
            }
        }
        self.pods = self.pods.max(active);
    }

    /// Falls if the owner has scaled down. Returns when to look again.
    pub fn fall(
        &mut self,
        Observed { present, generation, .. }: Observed,
        now: Duration,
    ) -> Option<Duration> {
        let state = (present, generation);
        let since = self.unchanged.filter(|(known, _)| *known == state).map_or(now, |(_, since)| since);
        self.unchanged = Some((state, since));
        // An owner that cannot be read has generation zero, which is no change.
        if generation == 0 || self.generation == Some(generation) {
            return None;
        }
        if present < self.pods {
            if now < since + REPLACEMENT_WAIT {
                return Some(since + REPLACEMENT_WAIT);
            }
            self.pods = present;
        }
        if self.generation == Some(0) || now >= since + CHANGE_LASTS {
            self.generation = Some(generation);
            return None;
        }
        Some(since + CHANGE_LASTS)
    }
}

impl Remembered {
    pub fn pods_of(&self, owner: &Owner) -> u32 {
        self.sizes.get(&Some(owner.clone())).map_or(0, |peak| peak.pods)
    }

    /// One of the owner's pods has finished by itself, or has passed to another owner.
    pub fn release(&mut self, owner: Option<&Owner>) {
        if let Some(peak) = self.sizes.get_mut(&owner.cloned()) {
            peak.pods = peak.pods.saturating_sub(1);
        }
    }

    /// Starts again from the pods that there are.
    pub fn forget_peaks(&mut self) {
        for peak in self.sizes.values_mut() {
            peak.pods = 0;
        }
    }

    /// Takes the stored sizes in place of its own.
    pub fn load(&mut self, stored: &[RememberedSize]) {
        self.forget_peaks();
        if !Safeguard::StoredSizes.holds() {
            return;
        }
        for size in stored {
            let peak = self.sizes.entry(size.owner.clone()).or_default();
            (peak.pods, peak.selected, peak.generation) = (size.pods, size.selected, Some(size.generation));
            peak.scale = peak.scale.max(size.scale);
        }
    }

    /// Takes in what another replica has raised, since it may have seen pods that this one never
    /// will. A size that has not risen is left alone, or it would undo a fall that is not stored yet.
    pub fn load_rises(&mut self, earlier: &[RememberedSize], stored: &[RememberedSize]) {
        if !Safeguard::StoredSizes.holds() {
            return;
        }
        let earlier: BTreeMap<_, _> = earlier.iter().map(|size| (&size.owner, size.pods)).collect();
        let has_risen =
            |size: &&RememberedSize| earlier.get(&size.owner).is_none_or(|pods| size.pods > *pods);
        for size in stored.iter().filter(has_risen) {
            let peak = self.sizes.entry(size.owner.clone()).or_default();
            (peak.pods, peak.scale) = (peak.pods.max(size.pods), peak.scale.max(size.scale));
        }
    }

    pub fn to_stored(&self) -> Option<Vec<RememberedSize>> {
        if self.sizes.len() > MAX_STORED {
            return None;
        }
        let stored = self.sizes.iter().map(|(owner, peak)| RememberedSize {
            owner: owner.clone(),
            pods: peak.pods,
            selected: peak.selected,
            scale: peak.scale,
            generation: peak.generation.unwrap_or(0),
        });
        Some(stored.collect())
    }
}
