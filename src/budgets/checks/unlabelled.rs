//! A pod without the labels of its budget's gang key or shard key could belong to any gang or shard.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::{Advice, EditTarget},
    cause::{Cause, Waiting},
};
use crate::budgets::index::pod::Pod;

#[derive(Debug)]
pub struct Unlabelled {
    /// The label that the pod lacks.
    pub label: String,
    budget: EditTarget,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let unlabelled = Unlabelled::of(count, &disruption.pod)?;
    if !disruption.is_in_service(count) {
        return None;
    }
    Some(Arc::new(unlabelled))
}

impl Unlabelled {
    /// `None` if the pod has every label that the budget groups by.
    pub fn of(count: &Count<'_>, pod: &Pod) -> Option<Self> {
        let label = count.groups.as_ref()?.place(pod).err()?;
        Some(Self { label: label.to_owned(), budget: EditTarget::budget(count) })
    }
}

impl Cause for Unlabelled {
    fn label(&self) -> &'static str {
        "unlabelled"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} groups its pods by the label {}, which this pod lacks", self.label)
    }

    fn waiting(&self) -> Waiting {
        Waiting::Hopeless
    }

    fn advice(&self) -> Advice {
        self.budget.advise(
            "Waiting will not help: label the pod, or change the budget's key",
            format!("Give the pod the label {}, or change the budget's key", self.label),
        )
    }
}
