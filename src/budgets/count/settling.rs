//! With `levee.dev/min-ready`, a pod adds room only once it has been Ready for a while. The time is the
//! kubelet's, on the pod, so it outlives a restart of levee.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::Count;
use crate::{budgets::safeguard::Safeguard, runtime::time::between};

impl Count<'_> {
    pub(super) fn find_settling(&mut self) {
        let min_ready = self.budget.settings.min_ready;
        if min_ready.is_zero() || !Safeguard::Settling.holds() {
            return;
        }
        let settling = self.members().filter_map(|pod| {
            // The kubelet's time has been rounded down to a second.
            let since = Timestamp::from_second(pod.state_since.saturating_add(1)).unwrap_or(Timestamp::MAX);
            let left = between(self.view.now.wall, since.saturating_add(min_ready).unwrap_or(Timestamp::MAX));
            (!left.is_zero() && self.is_serving(pod) && !self.is_reserved(&pod.name))
                .then(|| (pod.name.clone(), left))
        });
        self.settling = settling.collect();
    }

    /// How long it is until the next pod has settled.
    pub fn settles_in(&self) -> Option<Duration> {
        self.settling.values().min().copied()
    }
}
