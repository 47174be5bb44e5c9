//! With `levee.dev/unready-pods: if-healthy`, a Running pod that is not Ready may go only while the
//! budget is met.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    shortage::Shortage,
};

#[derive(Debug)]
struct Unhealthy(Shortage);

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let pod = &disruption.pod;
    if disruption.is_guarded_while_unready(count) && disruption.leaves_too_few(count, count.around(pod)) {
        return Some(Arc::new(Unhealthy(Shortage::around(count, pod))));
    }
    None
}

impl Cause for Unhealthy {
    fn label(&self) -> &'static str {
        "unhealthy"
    }

    fn sentence(&self, budget: &str) -> String {
        let tally = self.0.tally(self.0.counts.desired);
        format!("{budget} keeps pods that are not Ready while too few others are available: {tally}")
    }

    fn waiting(&self) -> Waiting {
        let shortage = &self.0;
        if shortage.broken > 0 && shortage.sound() < shortage.counts.desired {
            Waiting::NeedsRepair
        } else {
            Waiting::CanHelp
        }
    }

    fn advice(&self) -> Advice {
        self.0.advice(self.0.summary(self.waiting()), format!("Wait for, or mend, {}", self.0.awaited()))
    }

    fn is_shortage(&self) -> bool {
        true
    }
}
