//! Answers the review of a valid budget with warnings, where it will not do what its author hopes.
//! This file gathers what the [`rules`] need.

mod rules;

use std::{collections::BTreeMap, time::Duration};

use super::{
    cache::Cache,
    io::{BudgetReview, Call, Effect, Reply, RequestId},
    outbox::{Outbox, Purpose, Timer},
};
use crate::budgets::api::settings::Target;

/// The workload is often a few lines above in the same file, and a watch needs a moment to show it.
const WATCH_DELAY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Warnings {
    reviews: BTreeMap<RequestId, Pending>,
}

struct Pending {
    review: BudgetReview,
    /// The warnings so far.
    found: Vec<String>,
}

impl Warnings {
    pub fn on_review(&mut self, id: RequestId, review: BudgetReview, cache: &Cache, out: &mut Outbox) {
        out.timers.by(Timer::Warnings(id), review.deadline);
        let found = match &review.settings.target {
            Some(Target::Workload(target)) => {
                out.call(Call::ReadOwner(review.namespace.clone(), target.clone()), Purpose::Warnings(id));
                None
            }
            Some(Target::Labels(_)) => {
                let found = on_selected_pods(&review, cache);
                if found.is_none() {
                    out.timers.by(Timer::Warnings(id), out.now.steady + WATCH_DELAY);
                }
                found
            }
            None => Some(Vec::new()),
        };
        self.reviews.insert(id, Pending { review, found: Vec::new() });
        if let Some(found) = found {
            self.after_target(id, found, cache, out);
        }
    }

    pub fn on_timer(&mut self, id: RequestId, cache: &Cache, out: &mut Outbox) {
        let Some(Pending { review, .. }) = self.reviews.get(&id) else { return };
        if out.now.steady >= review.deadline {
            return self.answer(id, out);
        }
        out.timers.by(Timer::Warnings(id), review.deadline);
        let found = on_selected_pods(review, cache).unwrap_or_else(|| {
            rules::guards_nothing(&review.settings, "the selector matches no pod or workload")
        });
        self.after_target(id, found, cache, out);
    }

    pub fn on_reply(&mut self, id: RequestId, reply: Reply, cache: &Cache, out: &mut Outbox) {
        let Some(Pending { review, found }) = self.reviews.get_mut(&id) else { return };
        let settings = &review.settings;
        match (reply, settings.workload(), &settings.topology_key) {
            (Reply::Owner(lookup), Some(target), _) => {
                let found = rules::on_target(settings, target, &lookup);
                return self.after_target(id, found, cache, out);
            }
            (Reply::Exists(Ok(false)), _, Some(key)) => found.push(rules::on_missing_node_label(key)),
            _ => {}
        }
        self.answer(id, out);
    }

    pub fn abandon(&mut self, id: RequestId, out: &mut Outbox) {
        self.reviews.remove(&id);
        out.timers.cancel(Timer::Warnings(id));
    }

    /// Goes on once the warnings about the budget's target are known.
    fn after_target(&mut self, id: RequestId, about_target: Vec<String>, cache: &Cache, out: &mut Outbox) {
        let Some(Pending { review, found }) = self.reviews.get_mut(&id) else { return };
        *found = about_target;
        if review.settings.has_groups()
            && let Some(namespace) = cache.namespaces.get(&review.namespace)
            && let Some(warning) = rules::on_groups(&review.settings, namespace.index())
        {
            found.push(warning);
        }
        match &review.settings.topology_key {
            Some(key) => out.call(Call::FindNodeLabel(key.clone()), Purpose::Warnings(id)),
            None => self.answer(id, out),
        }
    }

    fn answer(&mut self, id: RequestId, out: &mut Outbox) {
        if let Some(Pending { review, mut found }) = self.reviews.remove(&id) {
            found.extend(review.warnings);
            out.timers.cancel(Timer::Warnings(id));
            out.emit(Effect::Warnings(id, found));
        }
    }
}

/// `None` if the budget's selector matches nothing.
fn on_selected_pods(review: &BudgetReview, cache: &Cache) -> Option<Vec<String>> {
    let index = cache.namespaces.get(&review.namespace)?.index();
    rules::on_selector(&review.settings, review.settings.target.as_ref()?, index)
}
