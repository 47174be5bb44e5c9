//! levee keeps Kubernetes applications and clusters available while they change.
//!
//! The product is the `levee` binary. This library exports only its entry point, so that the demo
//! can run the same program without a second build.

mod budgets;
mod chaos;
mod cli;
mod control_plane;
mod extensions;
#[cfg(test)]
mod generated;
mod placement;
mod runtime;
mod webhook;

pub use cli::main;
