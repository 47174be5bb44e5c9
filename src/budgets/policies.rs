//! Which budgets the BudgetPolicies call for in one namespace, and the writes that get there.
//!
//! ```text
//! Snapshot -> Workloads -> Assignment -> Plan -> Tally -> a policy's status
//! ```
//!
//! A plan is made afresh from what the cluster shows, and each of its steps is safe on its own. So
//! a leader can be killed between any two.

mod assignment;
mod plan;
mod policy;
mod snapshot;
mod status;
#[cfg(test)]
mod tests;
mod wanted;
mod workloads;

pub use self::{
    plan::{Plan, Step, Succession},
    policy::{Policy, Rules},
    snapshot::{Snapshot, binds},
    status::{Problem, Tally},
};
