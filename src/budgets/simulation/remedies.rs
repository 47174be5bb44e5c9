//! The API server's side of the calls by which levee records and ends waits.

use serde_json::{Value, json};

use super::{
    model::{Action, Caller, Pod},
    sabotage::Sabotage,
    wire,
    world::World,
};
use crate::budgets::{
    api::Owner,
    remedies::io::{Call, CallError, ErrorKind, Reply},
};

/// The reply to a call that has not succeeded.
pub fn failure(call: &Call, kind: ErrorKind) -> Reply {
    let error = CallError { kind, message: format!("{kind:?}") };
    match call {
        Call::ReadSurroundings(_) => Reply::Surroundings(Err(error)),
        _ => Reply::Written(Err(error)),
    }
}

impl World {
    pub fn serve_remedy(&mut self, peer: usize, namespace: usize, call: &Call) -> Reply {
        let writes_pod = matches!(call, Call::Mark { .. } | Call::Patch { .. } | Call::SetMarks { .. });
        let is_denied = writes_pod && self.now < self.denied_until[namespace];
        if is_denied && self.sabotage == Some(Sabotage::DenialsSpread) {
            let now = self.peers[peer].now(self.now);
            for other in wire::NAMESPACES {
                self.peers[peer].machines.deny_writes_in(other, now);
            }
        }
        if is_denied || !self.setup.features.remedies {
            return failure(call, ErrorKind::Forbidden);
        }
        self.trace(|_| format!("replica {peer} in ns{namespace}: {call:?}"));
        let applied = match call {
            Call::ReadSurroundings(_) => return Reply::Surroundings(Ok(Box::default())),
            Call::Mark { pod, condition } => self.mark(namespace, pod, &json!(condition)),
            Call::Patch { pod, patch } => self.patch(namespace, pod, &json!(patch)["metadata"]),
            Call::SetMarks { pod, patch } => self.set_marks(namespace, pod, &json!(patch)["metadata"]),
            Call::Evict(pod) => self.evict(namespace, pod),
            Call::Scale { set, from, to } => {
                self.scale(namespace, &set.name.name, *from as usize, *to as usize)
            }
        };
        if applied.is_none() {
            return failure(call, ErrorKind::Declined);
        }
        self.totals.writes += 1;
        Reply::Written(Ok(self.cluster.revision))
    }

    fn is_untroubled(&self) -> bool {
        self.peers.iter().all(|peer| peer.is_untroubled(self.now))
    }

    fn named_pod(&mut self, namespace: usize, named: &Owner) -> Option<&mut Pod> {
        self.cluster[namespace].pods.get_mut(&*named.name.name).filter(|pod| named.uid.parse() == Ok(pod.uid))
    }

    fn mark(&mut self, namespace: usize, named: &Owner, condition: &Value) -> Option<()> {
        self.named_pod(namespace, named)?.pending = Some(condition.to_string().into());
        self.totals.records += 1;
        self.store_pod(namespace, &named.name.name);
        Some(())
    }

    fn set_marks(&mut self, namespace: usize, named: &Owner, metadata: &Value) -> Option<()> {
        let pod = self
            .named_pod(namespace, named)
            .filter(|pod| metadata["resourceVersion"] == pod.version.to_string().as_str())?;
        for (key, value) in metadata["annotations"].as_object().unwrap() {
            match value.as_str() {
                Some(value) => pod.marks.insert(key.clone(), value.to_owned()),
                None => pod.marks.remove(key),
            };
        }
        self.totals.marks += 1;
        self.store_pod(namespace, &named.name.name);
        Some(())
    }

    /// Detaches a pod, or puts it back.
    fn patch(&mut self, namespace: usize, named: &Owner, metadata: &Value) -> Option<()> {
        let now = self.now;
        let pod = self
            .named_pod(namespace, named)
            .filter(|pod| metadata["resourceVersion"] == pod.version.to_string().as_str())?;
        pod.surge_state = Some(metadata["annotations"][wire::SURGE_STATE].to_string().into());
        if let Some(mark) = metadata["annotations"].get(wire::DO_NOT_DISRUPT) {
            pod.is_marked = !mark.is_null();
        }
        match metadata["labels"].get(wire::TEMPLATE_HASH) {
            Some(Value::Null) => {
                (pod.detached, pod.detached_at) = (true, now);
                let (pod, is_prompt) = (pod.clone(), self.is_untroubled());
                self.totals.surges += 1;
                if let Err(flaw) = self.oracles[namespace].wishes.detached(&pod, &self.drains, is_prompt, now)
                {
                    self.found_unsafe(namespace, flaw);
                }
            }
            Some(_) => {
                (pod.detached, pod.detached_for) = (false, pod.detached_for + now - pod.detached_at);
                let app = pod.app;
                self.oracles[namespace].wishes.put_back(app, now);
            }
            None => {}
        }
        self.store_pod(namespace, &named.name.name);
        Some(())
    }

    /// levee's own evictions are reviewed like any other.
    fn evict(&mut self, namespace: usize, named: &Owner) -> Option<()> {
        let pod = self.named_pod(namespace, named)?.clone();
        if let Err(flaw) = self.oracles[namespace].wishes.evicted_by_levee(&pod) {
            self.found_unsafe(namespace, flaw);
        }
        self.ask(namespace, &named.name.name, Action::Evict, Caller::Levee);
        Some(())
    }

    fn scale(&mut self, namespace: usize, name: &str, from: usize, to: usize) -> Option<()> {
        let app = wire::app_number(name);
        let sets = &mut self.cluster[namespace].apps[app].sets;
        let position =
            sets.iter().position(|set| wire::set_name(app, set.revision) == name && set.size == from)?;
        let (revision, is_newest) = (sets[position].revision, position + 1 == sets.len());
        sets[position].size = to;
        if to >= from || (is_newest && !self.peers.iter().any(|peer| peer.unnoticed_restore().is_some())) {
            self.found_unsafe(
                namespace,
                format!("levee has scaled {name}, which is not abandoned, from {from} to {to}"),
            );
        }
        self.totals.unblocked += 1;
        self.store_set(namespace, app, revision);
        Some(())
    }
}
