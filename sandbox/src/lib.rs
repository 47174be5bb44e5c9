//! A real Kubernetes control plane on loopback, with simulated nodes.
//!
//! A [`Sandbox`] runs `etcd`, `kube-apiserver`, `kube-controller-manager` and `kube-scheduler`, which
//! [`tools`] installs on first use. Only the [`kubelet`] is simulated, and a [`RealNode`] has a real one.
//! No child outlives this process, however it ends.
//!
//! Whatever runs for long runs on a runtime that the sandbox owns, so tests that each have their own runtime
//! can share one sandbox through a static.

mod access;
mod apply;
mod balancer;
mod builder;
pub mod capi;
mod control_plane;
pub mod drainer;
pub mod fixtures;
mod host;
pub mod http;
pub mod kubelet;
pub mod levee;
mod listener;
pub mod metrics;
mod node;
pub mod pki;
mod pool;
mod process;
pub mod proxy;
mod sandbox;
mod snapshot;
pub mod tools;
pub mod volumes;
mod wait;
mod watchdog;

pub use balancer::Balancer;
pub use builder::{DEFAULT_CONTROLLERS, SandboxBuilder, ZONES};
pub use fixtures::{evict, wait_ready_pods};
pub use kubelet::Kubelet;
pub use levee::{Levee, LeveeBuilder};
pub use node::RealNode;
pub use pool::{Loan, Pool};
pub use process::{Process, Signal};
pub use proxy::{Proxy, Requests};
pub use sandbox::Sandbox;
pub use snapshot::Snapshot;
pub use wait::{eventually, eventually_within, until, until_within};
