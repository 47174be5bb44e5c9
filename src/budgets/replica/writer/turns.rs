//! When to write next, in a burst. Only speed depends on this: the write is conditional in any case.
//!
//! A write costs the API server more than an eviction, even one that loses a conflict. So a writer
//! pauses to let a batch gather, and the pause shortens with each write by another replica. The
//! replica that wrote longest ago then goes first, and up to three take turns without conflicts.

use std::time::Duration;

/// The pause after a replica's own write, in slots. A slot is as long as that write took, up to a limit.
/// Among rivals it is twice that, since the next in turn has to hear of the write from its watch.
const SLOTS: u32 = 3;
const MAX_SLOT: Duration = Duration::from_millis(25);
/// The API server keeps 25 idle connections to a webhook. After the answers to a larger batch it
/// closes the rest, and has to open them again.
const FULL_BATCH: usize = 24;

#[derive(Debug, Default)]
pub struct Turns {
    /// Writes by others since this replica's last.
    passed_over: u32,
    /// Whether there were any before that one.
    has_rivals: bool,
}

impl Turns {
    pub fn wrote(&mut self) {
        self.has_rivals = std::mem::take(&mut self.passed_over) > 0;
    }

    pub fn another_wrote(&mut self) {
        self.passed_over = self.passed_over.saturating_add(1);
    }

    /// How long to wait from the latest write. `jitter`, from 0 to 1, parts replicas that are level.
    pub fn pause(&self, last_write: Duration, jitter: f64) -> Duration {
        let slot = last_write.min(MAX_SLOT) * if self.is_alone() { 1 } else { 2 };
        slot * SLOTS.saturating_sub(self.passed_over) + slot.mul_f64(jitter / 2.0)
    }

    /// Whether to cut the pause short. Every write by another starts it again, so that needs a limit.
    pub fn is_due(&self, waiting: usize) -> bool {
        self.passed_over > 2 * SLOTS || (self.is_alone() && waiting >= FULL_BATCH)
    }

    fn is_alone(&self) -> bool {
        !self.has_rivals && self.passed_over == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Duration = Duration::from_millis(10);

    fn record(replicas: &mut [Turns], winner: usize) {
        for (index, replica) in replicas.iter_mut().enumerate() {
            if index == winner { replica.wrote() } else { replica.another_wrote() }
        }
    }

    #[test]
    fn the_replica_that_wrote_longest_ago_goes_first_whatever_the_jitter() {
        let mut replicas: [Turns; 3] = Default::default();
        (0..3).for_each(|winner| record(&mut replicas, winner));
        for next in (0..3).cycle().take(7) {
            let latest = replicas[next].pause(WRITE, 1.0);
            assert_eq!(replicas.iter().filter(|replica| replica.pause(WRITE, 0.0) <= latest).count(), 1);
            record(&mut replicas, next);
        }
    }

    #[test]
    fn a_full_batch_ends_the_pause_only_where_nobody_else_writes() {
        let mut turns = Turns::default();
        assert!(!turns.is_due(23) && turns.is_due(24));
        turns.another_wrote();
        turns.wrote();
        assert!(!turns.is_due(24));
        turns.wrote();
        assert!(turns.is_due(24));
    }

    #[test]
    fn slow_writes_and_busy_rivals_cannot_hold_a_replica_back_for_long() {
        let (mut turns, mut waited) = (Turns::default(), Duration::ZERO);
        for _ in 0..100 {
            if !turns.is_due(1) {
                waited += turns.pause(Duration::from_secs(8), 1.0);
            }
            turns.another_wrote();
        }
        assert!(waited < Duration::from_millis(500), "{waited:?}");
    }
}
