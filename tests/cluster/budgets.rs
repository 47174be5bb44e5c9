//! PodUnavailableBudgets, with the real workload controllers and `kubectl`.

mod against_pdbs;
pub mod applications;
pub mod counting;
mod disruptions;
mod drains;
mod isolation;
mod kruise;
mod messages;
mod neighbours;
mod outages;
mod overlaps;
pub mod owners;
mod races;
mod reservations;
mod resource;
mod restarts;
mod restore;
mod rollouts;
mod settings;
mod stage;
mod teardown;
mod unreadable;
mod waits;
pub mod world;
