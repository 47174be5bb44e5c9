//! The watched objects.

use super::{
    api::{ConfigRequest, Provider, Run, TargetRequest},
    pod::Pod,
};
use crate::runtime::store::Store;

#[derive(Default)]
pub struct Stores {
    pub providers: Store<Provider>,
    pub target_requests: Store<TargetRequest>,
    pub config_requests: Store<ConfigRequest>,
    pub runs: Store<Run>,
    pub pods: Store<Pod>,
}
