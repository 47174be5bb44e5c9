//! The reviews that the API server asks for when a person writes or deletes a budget. Their entry fails open.

use std::time::Duration;

use super::{
    model::{SECOND, Time},
    oracle::policies::Deletion,
    wire,
    world::{REPLICAS, World},
};
use crate::budgets::{
    api::settings::BudgetSettings, machines::Input, policies::io::BudgetChange, replica::io::BudgetReview,
};

const TIMEOUT: Time = 5 * SECOND;
const ANSWER_BY: Time = 3500;

pub struct PendingReview {
    peer: usize,
    was_untroubled: bool,
    namespace: usize,
    /// The name and UID of the budget that is deleted once the review is over.
    deletes: Option<(String, u64)>,
}

impl World {
    /// Warnings hold nothing up, so the model has stored the budget already.
    pub fn review_written_budget(&mut self, namespace: usize, name: &str) {
        let manifest = &self.cluster[namespace].budgets[name].manifest;
        let settings = BudgetSettings::new(&manifest.spec, &manifest.metadata.annotations);
        let newcomer = Some(manifest.metadata.annotations.clone());
        self.send_review(namespace, None, |id, namespace, deadline| {
            Input::ReviewBudget(
                id,
                Box::new(BudgetReview { namespace, settings, newcomer, warnings: Vec::new(), deadline }),
            )
        });
    }

    pub fn ask_to_delete_budget(&mut self, namespace: usize, name: String) {
        let budget = &self.cluster[namespace].budgets[&name];
        let old = wire::budget(budget);
        self.send_review(namespace, Some((name, budget.uid)), |id, namespace, deadline| {
            Input::ReviewChange(
                id,
                Box::new(BudgetChange { namespace, old, new: None, dry_run: false, deadline }),
            )
        });
    }

    fn send_review(
        &mut self,
        namespace: usize,
        deletes: Option<(String, u64)>,
        input: impl FnOnce(u64, String, Duration) -> Input,
    ) {
        let (id, peer) = (self.next_serial(), self.dice.usize(..REPLICAS));
        self.trace(|_| format!("budget review {id} to {peer}: ns{namespace}, deletes {deletes:?}"));
        let was_untroubled = self.peers[peer].is_untroubled(self.now);
        self.budget_reviews.insert(id, PendingReview { peer, was_untroubled, namespace, deletes });
        let deadline = self.peers[peer].steady(self.now + ANSWER_BY);
        self.feed(peer, input(id, wire::NAMESPACES[namespace].into(), deadline));
        self.at(self.now + TIMEOUT, move |world| {
            let Some(review) = world.budget_reviews.remove(&id) else { return };
            if review.was_untroubled && world.peers[peer].is_untroubled(world.now) {
                world.found_stuck(format!("replica {peer} never answers the review {id} of a budget"));
            }
            world.feed(peer, Input::Abandoned(id));
            world.finish_deletion(review, false);
        });
    }

    pub fn on_warnings(&mut self, id: u64, warnings: &[String]) {
        let Some(review) = self.budget_reviews.remove(&id) else { return };
        self.trace(|_| format!("warnings {id}: {warnings:?}"));
        self.finish_deletion(review, warnings.is_empty());
    }

    /// Other webhooks may hold the deletion up for a while.
    fn finish_deletion(&mut self, review: PendingReview, is_unwarned: bool) {
        let PendingReview { peer, was_untroubled, namespace, deletes: Some((name, uid)) } = review else {
            return;
        };
        let (delay, era) = (if self.one_in(4) { 30..SECOND } else { 1..30 }, self.era);
        self.after(delay, move |world| {
            let budget = world.cluster[namespace].budgets.get(&name);
            let Some(budget) = budget.filter(|budget| budget.uid == uid && world.era == era) else { return };
            // Nothing takes over from a generated budget. levee puts it back.
            let deletion = if is_unwarned && budget.policy.is_none() {
                Deletion::Reviewed {
                    is_untroubled: was_untroubled && world.peers[peer].is_untroubled(world.now),
                }
            } else {
                Deletion::AtOwnRisk
            };
            world.delete_budget(namespace, &name, deletion);
        });
    }
}
