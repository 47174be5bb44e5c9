//! The API server's side of the calls that a replica makes, and the gates' side.

use std::{ops::Range, rc::Rc};

use super::{
    model::{Action, Caller, SECOND, Time},
    oracle::Path,
    remedies,
    sabotage::Sabotage,
    wire,
    world::World,
};
use crate::budgets::{
    api::{Metadata, PodUnavailableBudget, Status},
    index::{owners::Lookup, workload::Failure},
    keep,
    machines::{self, Input},
    policies,
    remedies::io::ErrorKind,
    replica::io::{Call, Reply, WriteError},
};

const FAULT: &str = "a fault";

impl World {
    /// How long a message takes between a replica and the API server.
    pub fn latency(&self, peer: usize) -> Range<Time> {
        if self.now < self.peers[peer].slow_until { 1..3 * SECOND } else { 1..10 }
    }

    pub fn call_fails(&mut self, peer: usize) -> bool {
        self.now < self.peers[peer].cut_off_until
            || (self.now < self.peers[peer].failing_until && self.dice.bool())
    }

    /// A call that fails may have been carried out all the same. A restore breaks every connection.
    pub fn call(&mut self, peer: usize, id: u64, call: machines::Call) {
        let (latency, era) = (self.latency(peer), self.era);
        let Some(failure) = failure(&call) else {
            return self.later_in_peer(peer, 1..30, move |world| {
                let reply = world.serve(peer, call);
                world.feed(peer, Input::Reply(id, reply));
            });
        };
        let fails = self.call_fails(peer);
        let is_lost = fails && (self.now < self.peers[peer].cut_off_until || self.dice.bool());
        self.later_in_peer(peer, latency.clone(), move |world| {
            let reply = if is_lost || world.era != era {
                world.lie_about(call)
            } else {
                let reply = world.serve(peer, call);
                if fails { None } else { Some(reply) }
            };
            world.later_in_peer(peer, latency, move |world| {
                let reply = if world.era == era { reply.unwrap_or(failure) } else { failure };
                world.feed(peer, Input::Reply(id, reply));
            });
        });
    }

    /// The reply that a lying API server gives to a call which it has lost.
    fn lie_about(&self, call: machines::Call) -> Option<machines::Reply> {
        let (
            Some(Sabotage::LostWritesLookStored),
            machines::Call::Replica(Call::WriteStatus { namespace, metadata, status }),
        ) = (self.sabotage, call)
        else {
            return None;
        };
        let budget = self.cluster[wire::namespace_number(&namespace)].budgets.get(&metadata.name)?;
        let claimed = PodUnavailableBudget { status: Some(*status), ..wire::budget(budget) };
        Some(machines::Reply::Replica(Reply::Written(Ok(Box::new(claimed)))))
    }

    fn serve(&mut self, peer: usize, call: machines::Call) -> machines::Reply {
        match call {
            machines::Call::Replica(call) => machines::Reply::Replica(self.serve_replica(peer, call)),
            machines::Call::Remedy(namespace, call) => {
                machines::Reply::Remedy(self.serve_remedy(peer, wire::namespace_number(&namespace), &call))
            }
            machines::Call::Policy(call) => machines::Reply::Policy(self.serve_policies(peer, call)),
            // Nothing here has an annotation that lets it go, a Service or a claim.
            machines::Call::Keep(call) => machines::Reply::Keep(match call {
                keep::io::Call::IsLetGo(namespace, workload) => {
                    keep::io::Reply::IsLetGo(namespace, workload, false)
                }
                keep::io::Call::ServiceSelectors(_) => keep::io::Reply::ServiceSelectors(Vec::new()),
                keep::io::Call::CountBoundClaims(_) => keep::io::Reply::BoundClaims(0),
            }),
        }
    }

    fn serve_replica(&mut self, peer: usize, call: Call) -> Reply {
        match call {
            Call::ReadPod(key) => {
                let pod = self.cluster[wire::namespace_number(&key.namespace)].pods.get(&key.name);
                Reply::Pod(Ok(pod.map(|pod| Box::new(self.encode(pod)))))
            }
            Call::ReadOwner(namespace, owner) => {
                let namespace = &self.cluster[wire::namespace_number(&namespace)];
                Reply::Owner(wire::lookup(namespace, &owner, self.now < self.forbidden_until))
            }
            Call::ListPods(namespace, selector) => {
                let namespace = &self.cluster[wire::namespace_number(&namespace)];
                let pods = namespace
                    .pods
                    .values()
                    .filter(|pod| wire::has_labels(pod, &namespace.apps[pod.app], &selector));
                Reply::Pods(Ok(pods.map(|pod| self.encode(pod).reduce()).collect()))
            }
            // In the storm, an application says no now and then.
            Call::AskGate(_) if self.now <= self.setup.storm_end && self.one_in(5) => {
                Reply::Gate(Err("said no".into()))
            }
            Call::AskGate(call) => {
                let namespace = wire::namespace_number(&call.pod.namespace);
                self.oracles[namespace].gate_said_yes(call.uid.parse().unwrap(), self.now);
                Reply::Gate(Ok(()))
            }
            Call::ReadNamespace(_) => Reply::Terminating(Ok(false)),
            Call::ReadNode(name) => {
                let zone = name["node".len()..].parse().unwrap();
                Reply::Node(Ok(Some(wire::node(zone, self.drain_of(zone)))))
            }
            Call::MayPatchNode { caller, .. } => {
                Reply::Allowed(Ok(*caller == *wire::user(Caller::Administrator)))
            }
            Call::FindNodeLabel(key) => Reply::Exists(Ok(key == "zone")),
            // OpenKruise is installed where its CRD is.
            Call::Discover(_) => Reply::Exists(Ok(self.setup.features.prunes)),
            Call::WriteStatus { namespace, metadata, status } => {
                let written = self.write_status(peer, wire::namespace_number(&namespace), &metadata, *status);
                Reply::Written(written.map(Box::new).ok_or(WriteError::Conflict))
            }
        }
    }

    /// `None` on a conflict.
    fn write_status(
        &mut self,
        peer: usize,
        namespace: usize,
        metadata: &Metadata,
        status: Status,
    ) -> Option<PodUnavailableBudget> {
        let name = &metadata.name;
        let budget = self.cluster[namespace]
            .budgets
            .get(name)
            .filter(|budget| metadata.uid.parse() == Ok(budget.uid))?;
        if metadata.resource_version.parse() != Ok(budget.version)
            && self.sabotage != Some(Sabotage::PreconditionsIgnored)
        {
            return None;
        }
        // Scripts wait for a budget's status, because it says that the budget binds.
        let is_unrouted = self.entries.path(namespace, Action::Evict) == Path::Unrouted;
        let is_first = budget.status.is_none();
        let status = if self.setup.features.prunes { wire::pruned(&status) } else { status };
        if budget.status.as_deref() != Some(&status) {
            if is_first && is_unrouted && self.peers[peer].leads && self.has_steady_leader() {
                self.found_unsafe(
                    namespace,
                    format!("{name} has a status, and no entry sends its evictions to levee"),
                );
            }
            self.trace(|_| format!("replica {peer} writes"));
            self.totals.writes += 1;
            self.cluster[namespace].budgets.get_mut(name)?.status = Some(Rc::new(status));
            self.store_budget(namespace, name);
        }
        Some(wire::budget(&self.cluster[namespace].budgets[name]))
    }
}

/// The reply to a call that has failed. `None` for one that never leaves the replica.
fn failure(call: &machines::Call) -> Option<machines::Reply> {
    let unknown = || WriteError::Unknown(FAULT.into());
    Some(match call {
        machines::Call::Replica(call) => machines::Reply::Replica(match call {
            Call::ReadPod(_) => Reply::Pod(Err(FAULT.into())),
            Call::ReadOwner(..) => Reply::Owner(Lookup::Failed(Failure::Error(FAULT.into()))),
            Call::ReadNamespace(_) => Reply::Terminating(Err(FAULT.into())),
            Call::ReadNode(_) => Reply::Node(Err(FAULT.into())),
            Call::MayPatchNode { .. } => Reply::Allowed(Err(FAULT.into())),
            Call::ListPods(..) => Reply::Pods(Err(FAULT.into())),
            Call::FindNodeLabel(_) | Call::Discover(_) => Reply::Exists(Err(FAULT.into())),
            Call::AskGate(_) => Reply::Gate(Err(FAULT.into())),
            Call::WriteStatus { .. } => Reply::Written(Err(unknown())),
        }),
        machines::Call::Keep(_) => machines::Reply::Keep(keep::io::Reply::Failed(FAULT.into())),
        machines::Call::Remedy(_, call) => {
            machines::Reply::Remedy(remedies::failure(call, ErrorKind::Failed))
        }
        machines::Call::Policy(call) => {
            use policies::io::{Call, Reply};
            machines::Reply::Policy(match call {
                Call::Plan(_) => return None,
                Call::Write(..) => Reply::Written(Err(unknown())),
                Call::ListPolicies => Reply::Policies(Err(FAULT.into())),
                Call::WriteStatus { .. } => Reply::StatusWritten(Err(unknown())),
            })
        }
    })
}
