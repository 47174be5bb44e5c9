//! With `levee.dev/deadline`, one pod at a time may go beyond the limit. The status names it.

use std::time::Duration;

use super::Count;
use crate::{
    budgets::{
        api::{Forced, settings::DEADLINE},
        index::pod::Pod,
        safeguard::Safeguard,
    },
    runtime::time::between,
};

impl Count<'_> {
    pub(super) fn find_forced(&mut self) {
        if self.budget.settings.deadline.is_none() {
            return;
        }
        self.require_storage(DEADLINE);
        self.forced = self.budget.stored.as_ref().and_then(|stored| stored.forced.clone());
        // A cache that has yet to show the pod go may be behind that of the replica which forced it. It
        // would take a failure that it has not seen for the replacement.
        let is_going = |uid: &str| self.held.iter().any(|held| *held.reservation.uid == *uid);
        let is_replaced = self
            .forced
            .as_ref()
            .is_some_and(|forced| self.pods.available >= forced.available_after && !is_going(&forced.uid));
        if is_replaced || self.forced_for().is_zero() || !Safeguard::OneForcedPod.holds() {
            self.forced = None;
        }
    }

    /// How much longer the last forced pod keeps the next from going, unless it is replaced.
    pub fn forced_for(&self) -> Duration {
        let time = self.forced.as_ref().and_then(|forced| forced.time.parse().ok());
        let left = time
            .zip(self.budget.settings.deadline)
            .map(|(time, deadline)| deadline.saturating_sub(between(time, self.view.now.wall)));
        left.unwrap_or_default()
    }

    /// Notes that `pod`, which has just been reserved, goes beyond the limit.
    pub fn force(&mut self, pod: &Pod) {
        // Other reserved pods count too, or one whose reservation lapses would pass for the replacement.
        let reserved = self
            .reserved
            .keys()
            .filter(|name| **name != pod.name)
            .filter_map(|name| self.index().pods.get(name));
        let others = reserved.filter(|other| self.is_serving(other)).count() as u32;
        let (time, available_after) =
            (format!("{:.3}", self.view.now.wall), self.pods.available + others + 1);
        self.forced.get_or_insert(Forced {
            pod: pod.name.to_string(),
            uid: pod.uid.to_string(),
            time,
            available_after,
        });
    }
}
