//! When the last restart that an update causes has shown in its pod.
//!
//! A kubelet works on one snapshot of the spec at a time. It finishes a restart that it has begun
//! and then restarts again, even after a revert, and a container that it is creating starts from
//! the old spec. All the while the doomed run is reported as running and ready. So a new run is
//! not enough: it must have begun after the kubelet reported the update's generation.
//!
//! Images in a status are never compared with the spec, because runtimes respell them.

use crate::budgets::{
    api::{
        digest,
        reservation::{Reservation, Restart},
    },
    index::pod::{Container, Pod, PodObject},
};

impl Restart {
    /// `container`, one of `object`'s, as it is now. `pod` is `object` reduced.
    pub fn of(container: &Container, object: &PodObject, pod: &Pod) -> Self {
        Self {
            container: container.name.clone(),
            run: pod.run_of(&container.name).digest,
            image: digest([container.image.as_str()]),
            resources: object.restarting_resources(container),
        }
    }

    /// Whether `object` asks for another image than this, and for other resources.
    pub fn differences(&self, object: &PodObject) -> (bool, bool) {
        object.container(&self.container).map_or((false, false), |container| {
            let image = digest([container.image.as_str()]);
            (image != self.image, object.restarting_resources(container) != self.resources)
        })
    }
}

/// What a live read tells of an update's restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestartProgress {
    /// The update never landed, is an infeasible resize, or was undone before the kubelet saw it.
    NoRestart,
    /// The kubelet has yet to act on the spec, however long that takes.
    Unseen,
    /// The kubelet has the spec, so a restart shows within a bounded time or not at all.
    UnderWay,
}

impl Reservation {
    /// Takes into account the updates of the same pod that are still reserved.
    pub(super) fn follow<'a>(&mut self, earlier: impl Iterator<Item = &'a Self> + Clone) {
        for restart in &mut self.restarts {
            let pending = earlier.clone().flat_map(|update| {
                let same = update.restarts.iter().filter(|pending| pending.container == restart.container);
                same.map(move |pending| (update, pending))
            });
            // An entry that describes the container as it still is belongs to an update that has not
            // landed. It may be this very one, which the API server can review twice.
            let landed: Vec<_> = pending
                .filter(|(update, pending)| {
                    update.midway || (pending.image, pending.resources) != (restart.image, restart.resources)
                })
                .collect();
            if landed.is_empty() {
                continue;
            }
            self.midway = true;
            // The current run began from the spec before the first of them, or else from one that
            // nobody knows. Going back to a known one restarts nothing, if the kubelet has not begun.
            let first = landed.iter().find(|(update, pending)| !update.midway && pending.run == restart.run);
            (restart.image, restart.resources) =
                first.map_or((0, 0), |(_, first)| (first.image, first.resources));
        }
    }

    pub(super) fn restarts_show_in(&self, pod: &Pod) -> bool {
        !pod.resize_deferred && self.restarts.iter().all(|restart| self.shows_in(restart, pod))
    }

    fn shows_in(&self, restart: &Restart, pod: &Pod) -> bool {
        let run = pod.run_of(&restart.container);
        if pod.observed_generation == 0 || self.generation == 0 {
            return !self.midway && run.digest != restart.run;
        }
        let has_spec = pod.observed_generation >= self.generation;
        let is_from_spec = run.began_after >= self.generation || (has_spec && !run.running);
        // The status between the two runs can be skipped, by the kubelet or by a relist.
        let is_only_restart =
            !self.midway && run.digest != restart.run && run.first_seen_at >= self.generation;
        is_from_spec || is_only_restart
    }

    /// `pod` is `live` reduced. `cached` is the same pod, with what the watch has shown of its runs.
    pub(super) fn restart_progress(&self, live: &PodObject, pod: &Pod, cached: &Pod) -> RestartProgress {
        if live.generation() < self.generation {
            return RestartProgress::NoRestart;
        }
        let reports = pod.observed_generation > 0;
        let has_spec = pod.observed_generation >= live.generation();
        let is_needless = |restart: &Restart| {
            let (new_image, resized) = restart.differences(live);
            let asks_for_what_runs = !new_image && (!resized || live.is_resize_infeasible());
            // Without a report from the kubelet, an update that was undone looks like one that never
            // landed. The update that undid it has an entry of its own, which is midway.
            let is_certain = if reports { has_spec } else { !self.midway };
            asks_for_what_runs && is_certain && pod.run_of(&restart.container).digest == restart.run
        };
        if pod.resize_deferred || (reports && !has_spec) {
            RestartProgress::Unseen
        } else if self.restarts.iter().all(|restart| self.shows_in(restart, cached) || is_needless(restart)) {
            RestartProgress::NoRestart
        } else {
            RestartProgress::UnderWay
        }
    }
}
