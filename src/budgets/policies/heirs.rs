//! How long the leader keeps an *heir*: a budget that was made ahead of a written one's deletion.
//!
//! Until that deletion shows, the heir looks spare. It has to go if the deletion never comes. The replica that
//! made it may have another time of day, so the leader waits by its own steady clock, from when it saw the heir.

use std::{collections::BTreeMap, time::Duration};

use super::plan::{Plan, Step};
use crate::budgets::api::policy::KEEP_UNTIL;

pub const KEEP: Duration = Duration::from_secs(30);

/// A budget's name and its annotation, which each hand-over writes anew.
type Heir = (String, Option<String>);

#[derive(Default)]
pub struct Heirs {
    /// By namespace.
    first_seen: BTreeMap<String, BTreeMap<Heir, Duration>>,
}

impl Heirs {
    /// Has the plan delete those of its heirs that have waited long enough.
    pub fn expire(&mut self, namespace: &str, plan: &mut Plan, now: Duration) {
        let earlier = self.first_seen.remove(namespace).unwrap_or_default();
        for budget in &plan.heirs {
            let heir = (budget.name.clone(), budget.annotations.get(KEEP_UNTIL).cloned());
            let first_seen = earlier.get(&heir).copied().unwrap_or(now);
            if now >= first_seen + KEEP {
                plan.steps.push(Step::Delete(budget.clone()));
            }
            self.first_seen.entry(namespace.to_owned()).or_default().insert(heir, first_seen);
        }
    }
}
