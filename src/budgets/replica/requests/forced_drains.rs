//! With `levee.dev/forced-drains: admit`, somebody who may patch a node that is being drained may delete its pods.
//!
//! That takes two calls, so they are made only for a delete that would otherwise be refused. The node is read live,
//! because `kubectl drain` deletes a moment after it has cordoned, and gives up on any refusal.

use super::request::{State, Step};
use crate::budgets::{
    api::Operation,
    checks::disruption::Disruption,
    count::view::Now,
    replica::{
        cache::Cache,
        io::{Call, Credentials, Reply},
    },
};

/// Whether the request would pass some budget if it were part of a forced drain.
pub fn could_pass(disruption: &Disruption, namespace: &str, cache: &Cache, now: Now) -> bool {
    let Some(cached) = cache.namespaces.get(namespace) else { return false };
    let pod = &disruption.pod;
    disruption.operation == Operation::Delete
        && !pod.node.is_empty()
        && !disruption.is_by_own_controller()
        && !cache.watches.view(namespace, now).stale
        && cached.budgets_over([pod]).iter().any(|budget| budget.settings.admits_forced_drains)
}

pub fn read_node(disruption: &Disruption, credentials: Box<Credentials>) -> Step {
    Step::Read(Call::ReadNode(disruption.pod.node.clone()), State::CheckingDrain(Some(credentials)))
}

/// Takes in the reply to either call. If one fails, the request is judged like any other.
pub fn on_reply(disruption: &mut Disruption, credentials: Option<Box<Credentials>>, reply: Reply) -> Step {
    match (credentials, reply) {
        (Some(credentials), Reply::Node(Ok(Some(node)))) if node.drain.is_on() => {
            let (node, caller) = (disruption.pod.node.clone(), disruption.caller.name.clone());
            Step::Read(Call::MayPatchNode { node, caller, credentials }, State::CheckingDrain(None))
        }
        (None, Reply::Allowed(Ok(true))) => {
            disruption.caller.is_forcing_drain = true;
            Step::Reassess
        }
        _ => Step::Reassess,
    }
}
