//! What a replica had been told, and how long not having been told can excuse it.

use crate::budgets::simulation::model::{SECOND, Time};

/// A replica refuses rather than trust a watch that is further behind than this.
pub const LONGEST_LAG: Time = 31 * SECOND;
/// No fault keeps a replica or the webhook entries behind for longer than this. It bounds what a replica
/// cannot refuse: a request that is not sent to it, or that comes through an entry which fails open.
pub const LONGEST_OUTAGE: Time = 150 * SECOND;
/// A custom kind's size is noticed within this time.
pub const LONGEST_POLL: Time = 30 * SECOND;

/// The way that a request took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Path {
    /// A replica answered it, through an entry that fails closed.
    #[default]
    Closed,
    /// A replica answered it, through an entry that fails open.
    Open,
    /// It passed, because nobody answered through an entry that fails open.
    Unanswered,
    /// It passed, because no entry matched.
    Unrouted,
}

/// What had been told to the replica that a request reached. It had every change from before each time.
#[derive(Clone, Debug, Default)]
pub struct Knowledge {
    pub arrived: Time,
    pub path: Path,
    pub pods: Time,
    pub budgets: Time,
    pub workloads: Time,
    /// The same for the leader whose webhook entries the API server followed.
    pub routes: Time,
    /// When it last began to list the budgets.
    pub listed_budgets: Time,
    /// The time of a restore that it has yet to notice.
    pub unnoticed_restore: Option<Time>,
    /// No fault has touched it for a while.
    pub is_untroubled: bool,
}

impl Knowledge {
    /// No change to a pod from before this time excuses anything.
    pub fn pods_horizon(&self) -> Time {
        self.pods.max(self.arrived.saturating_sub(LONGEST_LAG))
    }

    /// The same for the size of a workload.
    pub fn sizes_horizon(&self, is_polled: bool) -> Time {
        let watched = self.pods.min(self.workloads).min(self.budgets);
        let watched = watched.max(self.arrived.saturating_sub(LONGEST_LAG));
        if is_polled { watched.min(self.arrived.saturating_sub(LONGEST_POLL)) } else { watched }
    }

    /// The same for a budget that is new or has changed.
    pub fn budgets_horizon(&self) -> Time {
        self.budgets.max(self.arrived.saturating_sub(self.longest_ignorance()))
    }

    /// The same for the webhook entries that such a budget needs.
    pub fn routes_horizon(&self) -> Time {
        self.routes.max(self.arrived.saturating_sub(LONGEST_OUTAGE))
    }

    /// Whether the replica may still be judging by the cluster as it was before a restore.
    pub fn may_predate_restore(&self) -> bool {
        self.unnoticed_restore.is_some_and(|restore| self.arrived <= restore + self.longest_ignorance())
    }

    fn longest_ignorance(&self) -> Time {
        if self.path == Path::Closed { LONGEST_LAG } else { LONGEST_OUTAGE }
    }
}

/// The values that something has had, each from its time on.
#[derive(Clone)]
pub struct Timeline<T>(Vec<(Time, T)>);

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: PartialEq> Timeline<T> {
    /// Returns whether the value is new.
    pub fn set(&mut self, now: Time, value: T) -> bool {
        let is_new = self.0.last().is_none_or(|(_, last)| *last != value);
        if is_new {
            self.0.push((now, value));
        }
        is_new
    }

    pub fn began_before(&self, time: Time) -> bool {
        self.0.first().is_some_and(|(first, _)| *first < time)
    }

    /// Every value that somebody may believe who has been told all from before `horizon`.
    pub fn since(&self, horizon: Time) -> impl Iterator<Item = &T> + Clone {
        let first = self.0.iter().rposition(|(time, _)| *time < horizon).unwrap_or(0);
        self.0[first..].iter().map(|(_, value)| value)
    }

    /// Whether it existed at `horizon`, and `holds` has been true of it ever since.
    pub fn always_since(&self, horizon: Time, holds: impl Fn(&T) -> bool) -> bool {
        self.began_before(horizon) && self.since(horizon).all(holds)
    }
}
