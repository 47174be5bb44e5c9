//! The cause of every refusal for which levee cannot give a safe answer just now.

use std::{fmt::Display, sync::Arc};

use super::{
    advice::{Advice, Fix},
    cause::{Cause, Waiting},
};

#[derive(Debug)]
pub struct Trouble {
    why: String,
    /// The replica is about to catch up, so the request waits a little before it is refused.
    pub is_behind: bool,
}

impl Trouble {
    pub fn failed(why: impl Display) -> Arc<dyn Cause> {
        Arc::new(Self { why: why.to_string(), is_behind: false })
    }

    pub fn behind(why: impl Display) -> Arc<dyn Cause> {
        Arc::new(Self { why: why.to_string(), is_behind: true })
    }
}

impl Cause for Trouble {
    fn label(&self) -> &'static str {
        "trouble"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("levee cannot check {budget} just now: {}", self.why)
    }

    fn waiting(&self) -> Waiting {
        Waiting::Brief
    }

    fn advice(&self) -> Advice {
        Advice::new("Try again shortly", Fix::RETRY)
    }
}
