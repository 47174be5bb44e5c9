//! A budget's part of each of its workloads.

use crate::budgets::api::Owner;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub size: u32,
    /// The budget's active pods in this workload.
    pub selected: u32,
    /// The size is the most pods that there have been.
    pub is_peak: bool,
    /// The size is one only because the workload has a pod too many, which need not be the budget's.
    pub is_last_of_role: bool,
}

/// By workload, where `None` stands for the pods without an owner. It is a sorted list, because most
/// budgets have one part and a B-tree keeps room for eleven.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parts(Box<[(Option<Owner>, Part)]>);

impl Parts {
    pub(super) fn new(mut parts: Vec<(Option<Owner>, Part)>) -> Self {
        parts.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        // A new allocation, because shrinking the vector would leave a hole in the heap beside each budget.
        Self(parts.as_slice().into())
    }

    pub fn get(&self, workload: &Option<Owner>) -> Option<&Part> {
        let position = self.0.binary_search_by(|(other, _)| other.cmp(workload)).ok()?;
        self.0.get(position).map(|(_, part)| part)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Option<Owner>, &Part)> {
        self.0.iter().map(|(workload, part)| (workload, part))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Option<Owner>> {
        self.0.iter().map(|(workload, _)| workload)
    }

    pub fn values(&self) -> impl Iterator<Item = &Part> {
        self.0.iter().map(|(_, part)| part)
    }

    /// The workload and its part, if there is exactly one.
    pub(super) fn only(&self) -> Option<(&Option<Owner>, &Part)> {
        match &*self.0 {
            [(workload, part)] => Some((workload, part)),
            _ => None,
        }
    }
}
