//! The watched objects.

use super::{
    cluster::Cluster,
    identity::{Binding, Role},
    pages::Page,
    policy::Policy,
    rule::Rule,
};
use crate::runtime::store::Store;

#[derive(Default)]
pub struct Stores {
    pub rules: Store<Rule>,
    pub clusters: Store<Cluster>,
    pub policies: Store<Policy>,
    pub roles: Store<Role>,
    pub bindings: Store<Binding>,
    pub pages: Store<Page>,
}
