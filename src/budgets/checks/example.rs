//! A whole check, which only tests have: a pod with a certain label stays.
//!
//! Nothing knows of it but its line in the list of limits. Tests show that it reaches the refusal, `explain`
//! and `drain-check` all the same. A new check can start as a copy of this file.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::{Advice, Fix},
    cause::{Cause, Waiting},
    shell::ShellCommand,
};
use crate::runtime::selector::Labels;

pub const PINNED: &str = "example.com/pinned";

#[derive(Debug)]
struct Pinned {
    namespace: String,
    pod: Arc<str>,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    disruption.pod.labels.label(PINNED)?;
    Some(Arc::new(Pinned { namespace: count.namespace.name.clone(), pod: disruption.pod.name.clone() }))
}

impl Cause for Pinned {
    fn label(&self) -> &'static str {
        "pinned"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} keeps pods that are pinned")
    }

    fn waiting(&self) -> Waiting {
        Waiting::Hopeless
    }

    fn advice(&self) -> Advice {
        let (pod, label) = (format!("pod/{}", self.pod), format!("{PINNED}-"));
        let command = ShellCommand::new(["kubectl", "label", "-n", &self.namespace, &pod, &label]);
        Advice::new("Waiting will not help: unpin the pod", Fix::with_command("Unpin the pod", command))
    }
}
