//! What is stored: budgets, their settings and status, and the keys of reservations.

mod budget;
mod digest;
pub mod gate;
pub mod generated;
pub mod keep;
pub mod marks;
mod operation;
mod owner;
pub mod pending;
pub mod policy;
pub mod reservation;
pub mod route;
pub mod schedule;
pub mod settings;
mod status;
pub mod surge;

pub use self::{budget::*, digest::digest, operation::Operation, owner::*, status::*};

/// Tells serde which fields need not be stored.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
