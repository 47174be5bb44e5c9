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
        if self.budget.settings.deadline.is_some() {
            self.require_storage(DEADLINE);
        }
        self.forced = self.budget.stored.as_ref().and_then(|stored| stored.forced.clone());
        // A cache that has yet to show the pod go may be behind that of the replica which forced it. It
        // would take a failure that it has not seen for the replacement.
        let is_going = |uid: &str| self.held.iter().any(|held| *held.reservation.uid == *uid);
        let is_replaced = self
            .forced
            .as_ref()
            .is_some_and(|forced| self.pods.available >= forced.available_after && !is_going(&forced.uid));
        if is_replaced || self.forced_for(Duration::MAX).is_zero() || !Safeguard::OneForcedPod.holds() {
            self.forced = None;
        }
    }

    /// How much longer the last forced pod keeps one with `deadline` from going, unless it is replaced.
    pub fn forced_for(&self, deadline: Duration) -> Duration {
        let Some(forced) = &self.forced else { return Duration::ZERO };
        let stored = forced.deadline_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let own = stored.into_iter().chain(self.budget.settings.deadline).min();
        let (Some(own), Ok(time)) = (own, forced.time.parse()) else { return Duration::ZERO };
        own.min(deadline).saturating_sub(between(time, self.view.now.wall))
    }

    /// Whether `pod` is the one that a deadline last let go.
    pub fn was_forced(&self, pod: &Pod) -> bool {
        self.forced.as_ref().is_some_and(|forced| *forced.uid == *pod.uid)
    }

    /// Notes that `pod`, which has just been reserved, goes beyond the limit because `deadline` has passed.
    pub fn force(&mut self, pod: &Pod, deadline: Duration) {
        // Other reserved pods count too, or one whose reservation lapses would pass for the replacement.
        let reserved = self
            .reserved
            .keys()
            .filter(|name| **name != pod.name)
            .filter_map(|name| self.index().pods.get(name));
        let others = reserved.filter(|other| self.is_serving(other)).count() as u32;
        let (time, available_after) =
            (format!("{:.3}", self.view.now.wall), self.pods.available + others + 1);
        self.forced = Some(Box::new(Forced {
            pod: pod.name.to_string(),
            uid: pod.uid.to_string(),
            time,
            available_after,
            deadline_seconds: Some(deadline.as_secs().try_into().unwrap_or(u32::MAX)),
        }));
    }
}
