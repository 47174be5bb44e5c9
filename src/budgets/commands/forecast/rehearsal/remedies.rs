//! Plays what levee itself does about a refused eviction: surges and deadlines.

use std::time::Duration;

use super::{Fate, Leaver, Rehearsal, Scheduler, names, roughly};
use crate::{
    budgets::checks::{closed::Closed, deadline::Deadline, refusal::Refusal},
    runtime::time::between,
};

impl Rehearsal<'_> {
    /// Takes a held pod from its ReplicaSet, if levee would.
    pub(super) fn detach_if_due(&mut self, leaver: &mut Leaver, scheduler: &mut Scheduler<'_>) {
        let Some(pod) = self.snapshot.detached(&leaver.pod, &leaver.refusals, self.cluster.now.wall) else {
            return;
        };
        self.detached.push(leaver.clone());
        self.snapshot.change_pod(&pod.name, Some(pod.clone()), &leaver.details.needs, scheduler);
        leaver.pod = pod;
    }

    /// Starts the replacements of this round's detached pods, and puts back those that get none.
    pub(super) fn replace_detached(&mut self, scheduler: &mut Scheduler<'_>) {
        for Leaver { mut pod, details, .. } in std::mem::take(&mut self.detached) {
            match self.snapshot.place(&pod, &details.needs, scheduler) {
                Ok(mut new) => {
                    // It has been Ready for long enough by the next round.
                    (new.name, new.state_since) = (format!("the replacement of {}", pod.name).into(), 0);
                    self.snapshot.change_pod(&new.name.clone(), Some(new), &details.needs, scheduler);
                }
                Err(why) => {
                    self.snapshot.change_pod(&pod.name, Some(pod.clone()), &details.needs, scheduler);
                    self.snapshot.decline_surge(&mut pod, &why.to_string());
                    self.lose(&pod, &why);
                    if let Some(held) = self.held.iter_mut().find(|held| held.pod.name == pod.name) {
                        held.pod = pod;
                    }
                }
            }
        }
    }

    /// Puts the clock forward to the next opening that a held pod waits for, unless its deadline comes first.
    pub(super) fn wait_for_an_opening(&mut self) -> bool {
        let (now, mut openings) = (self.cluster.now.wall, Vec::new());
        for Leaver { pod, refusals, .. } in
            self.held.iter().filter(|held| !self.awaited_openings.contains(&held.pod.name))
        {
            let opening = refusals.iter().filter_map(|refusal| refusal.cause::<Closed>()?.opening).max();
            if let Some(opening) =
                opening.filter(|at| deadline_of(refusals).is_none_or(|left| between(now, *at) < left))
            {
                openings.push((opening, pod.name.clone()));
            }
        }
        let Some(first) = openings.iter().map(|(opening, _)| *opening).min() else { return false };
        self.awaited_openings.extend(openings.into_iter().filter(|(at, _)| *at == first).map(|(_, pod)| pod));
        self.cluster.to_mut().now.wall = first;
        true
    }

    /// Lets one pod go beyond the limit, now that nothing else moves.
    pub(super) fn pass_a_deadline(&mut self, scheduler: &mut Scheduler<'_>) {
        let first = self
            .held
            .iter()
            .enumerate()
            .find_map(|(place, held)| Some((place, deadline_of(&held.refusals)?)));
        let Some((place, left)) = first else { return };
        let leaver = self.held.remove(place);
        let mut prediction =
            Fate::Waits.because(format!("it goes once its deadline has passed, after {}", roughly(left)));
        (prediction.by, prediction.wait_seconds) = (names(&leaver.refusals), Some(left.as_secs()));
        prediction
            .warnings
            .push(format!("a deadline lets it go beyond the limit of {}", prediction.by.join(" and ")));
        self.let_go(leaver, prediction, scheduler);
    }
}

/// How long it is until deadlines have ended all of these refusals. `None` if they never do.
fn deadline_of(refusals: &[Refusal]) -> Option<Duration> {
    let left = refusals.iter().map(|refusal| match refusal.relief.deadline? {
        Deadline::Running { left, .. } => Some(left),
        Deadline::Powerless | Deadline::Unreadable => None,
    });
    left.collect::<Option<Vec<_>>>()?.into_iter().max()
}
