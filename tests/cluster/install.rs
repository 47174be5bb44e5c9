//! The shipped manifests and chart, applied as they are, with levee running as their Deployment says.

mod argo_cd;
pub mod chart;
mod components;
mod confinement;
mod crds;
mod flow_control;
mod kruise;
mod monitoring;
mod outage;
mod owners;
mod plain;
mod platform;
pub mod site;
mod tunnel;
mod upgrade;
mod user_roles;
