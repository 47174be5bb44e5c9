//! What is stored: budgets, their settings and status, and the keys of reservations.

mod budget;
pub mod gate;
mod operation;
mod owner;
pub mod pending;
pub mod policy;
pub mod reservation;
pub mod route;
pub mod settings;
mod status;
pub mod surge;

pub use self::{budget::*, operation::Operation, owner::*, status::*};
