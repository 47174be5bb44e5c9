//! The built binary against real control planes. One test binary keeps link time low.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

/// Runs scenes side by side, since most of their time is spent waiting. Boxed, to spare the stack.
macro_rules! together {
    ($($scene:expr),+ $(,)?) => { tokio::join!($(Box::pin($scene)),+) };
}

mod budgets;

mod chaos;

mod commands;

mod control_plane;

mod drains;

mod extensions;

mod faults;

mod install;

mod placement;

mod policies;

mod rollouts;

mod server;

mod support;

mod surges;
