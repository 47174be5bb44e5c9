//! What goes into the keeper, and what comes out.

use std::{collections::BTreeMap, sync::Arc};

use super::Loss;
use crate::budgets::{
    api::{Owner, OwnerName},
    replica::io::{CallId, RequestId},
};

pub enum Input {
    Review(RequestId, Box<Slip>),
    /// The caller has hung up, and will not hear the answer.
    Abandoned(RequestId),
    /// A pod with this direct owner has ceased to be available in this namespace.
    Unserved(String, Arc<Owner>),
    Reply(CallId, Reply),
}

pub enum Effect {
    /// A call must get exactly one [`Input::Reply`], within a bounded time.
    Call(CallId, Call),
    Answer(RequestId, Ruling),
}

/// A request that could remove an application, if it is not meant.
#[derive(Clone, Debug)]
pub struct Slip {
    /// For a namespace, its own name. Empty for a CRD.
    pub namespace: String,
    pub object: Owner,
    pub act: Act,
    pub caller: Box<str>,
    /// The object's `levee.dev/keep`.
    pub keep: Option<bool>,
    /// The value of its label for OpenKruise's deletion protection.
    pub protection: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Act {
    DeleteWorkload {
        replicas: u32,
        orphans_pods: bool,
    },
    ScaleToZero,
    DeleteService {
        selector: BTreeMap<String, String>,
    },
    DeleteIngress,
    DeleteClaim,
    DeleteNamespace,
    /// Holds the group and the kind that it defines.
    DeleteCrd(OwnerName),
}

pub enum Ruling {
    Passes,
    /// It passes, since a read has failed for this cause.
    Unchecked(String),
    Loses(Box<Loss>),
}

/// Each reads in one namespace, and bypasses every cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Whether a namespace, or a workload of a watched kind in it, is gone, is going or has `levee.dev/keep=false`.
    IsLetGo(String, Option<Owner>),
    ServiceSelectors(String),
    CountBoundClaims(String),
}

pub enum Reply {
    IsLetGo(String, Option<Owner>, bool),
    ServiceSelectors(Vec<BTreeMap<String, String>>),
    BoundClaims(usize),
    Failed(String),
}
