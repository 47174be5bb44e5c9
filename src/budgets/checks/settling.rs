//! With `levee.dev/min-ready`, pods that have only just turned Ready add no room. Nor are they free to
//! go, as unready ones are. This names the wait where that alone is in the way.

use std::{sync::Arc, time::Duration};

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    no_room::{self, NoRoom},
    shortage::Shortage,
};

/// There is room once `pod` has been Ready for `left` more.
#[derive(Debug)]
pub struct Settling {
    shortage: Shortage,
    pod: Arc<str>,
    left: Duration,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    count.settles_in()?;
    let NoRoom { shortage, floor, .. } = no_room::find(count, disruption)?;
    let others = shortage.counts.available.saturating_sub(count.adds_room(&disruption.pod).into());
    let (pod, left) = count.last_to_settle(&disruption.pod, floor.saturating_sub(others))?;
    Some(Arc::new(Settling { shortage, pod, left }))
}

impl Cause for Settling {
    fn label(&self) -> &'static str {
        "settling"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} has no room yet: {}", self.shortage.tally(self.shortage.counts.desired))
    }

    fn waiting(&self) -> Waiting {
        Waiting::CanHelp
    }

    fn advice(&self) -> Advice {
        let (pod, seconds) = (&self.pod, self.left.as_millis().div_ceil(1000));
        let summary = format!("Waiting will help: {pod} is settling for {seconds} s more");
        self.shortage.advice(summary, format!("Wait until {pod} has settled"))
    }

    fn is_shortage(&self) -> bool {
        true
    }
}
