//! The built binary against real control planes. One test binary keeps link time low.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod budgets;

mod chaos;

mod commands;

mod control_plane;

mod extensions;

mod faults;

mod install;

mod placement;

mod policies;

mod rollouts;

mod server;

mod support;
