//! Names drains that wait for each other. The order of drains keeps that from happening, but pods can be removed
//! past it: by a delete, by a deadline, or before the budget was made.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::{Advice, Fix},
    cause::{Cause, Waiting},
    no_room, other_domain,
    shell::ShellCommand,
};

#[derive(Debug)]
pub struct Circle {
    /// What the budget would say otherwise.
    shortage: Arc<dyn Cause>,
    unscheduled: Arc<str>,
    /// Each waits for the next, and the last for the first.
    nodes: Vec<String>,
    /// The one whose drain began last, so that every refusal in the circle names the same.
    youngest: String,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let (line, own) = (count.view.line?, &*disruption.pod.node);
    let wait = line.wait_of(&count.key())?;
    let waiting = line.waiting_for(own);
    let mut next = wait.awaited.iter().map(String::as_str).find(|node| waiting.contains_key(node))?;
    let mut nodes = vec![own.to_owned()];
    while next != own {
        nodes.push(next.to_owned());
        next = waiting.get(next)?;
    }
    let shortage = no_room::check(count, disruption).or_else(|| other_domain::check(count, disruption))?;
    let youngest = nodes.iter().max_by_key(|node| (count.view.place_of(node), *node))?.clone();
    Some(Arc::new(Circle { shortage, unscheduled: wait.unscheduled.clone(), nodes, youngest }))
}

impl Cause for Circle {
    fn label(&self) -> &'static str {
        "circle"
    }

    fn sentence(&self, budget: &str) -> String {
        self.shortage.sentence(budget)
    }

    fn waiting(&self) -> Waiting {
        Waiting::NeedsRepair
    }

    fn advice(&self) -> Advice {
        let command = ShellCommand::new(["kubectl", "uncordon", &self.youngest]);
        let summary = format!(
            "Waiting will not help unless another node takes {}: the drains of {} wait for each other",
            self.unscheduled,
            self.nodes.join(" and ")
        );
        Advice {
            summary: Some(summary),
            notes: vec![format!("Stop the drain of {}, and run `{command}`", self.youngest)],
            fix: Fix::with_command(
                format!("Stop the drain of {}, and let its pods return", self.youngest),
                command,
            ),
        }
    }

    fn is_shortage(&self) -> bool {
        true
    }
}
