//! A request can pass a budget only because its pod or its gang was not available. If that recovered
//! before the reservation was stored, another request may have counted on it. So it is read again.

use super::{
    Purpose, Replica,
    io::{Call, RequestId},
    requests::State,
};
use crate::{
    budgets::{
        checks::{gang::GangCheck, refusal::Refusal},
        index::pod::{Pod, PodObject},
    },
    runtime::meta::Key,
};

#[derive(PartialEq)]
pub enum Recheck {
    Pod,
    Gang(GangCheck),
}

impl Replica {
    pub(super) fn recheck(&mut self, id: RequestId, pod: Key, recheck: Recheck) {
        match recheck {
            Recheck::Pod => self.call(Call::ReadPod(pod), Purpose::Recheck(id)),
            Recheck::Gang(gang) => {
                self.call(Call::ListPods(pod.namespace, gang.labels.clone()), Purpose::RecheckGang(id, gang))
            }
        }
    }

    pub(super) fn on_recheck(&mut self, id: RequestId, read: Result<Option<Box<PodObject>>, String>) {
        self.end_recheck(id, "pod", read.map(|pod| pod.is_none_or(|pod| !pod.reduce().is_available())));
    }

    pub(super) fn on_gang_recheck(
        &mut self,
        id: RequestId,
        gang: &GangCheck,
        read: Result<Vec<Pod>, String>,
    ) {
        let namespace = self.requests.get(&id).and_then(|request| self.namespaces.get(&request.namespace));
        let is_down =
            read.map(|pods| namespace.is_some_and(|namespace| gang.is_down(&pods, namespace.index())));
        self.end_recheck(id, "pod's gang", is_down);
    }

    fn end_recheck(&mut self, id: RequestId, what: &str, is_down: Result<bool, String>) {
        match is_down {
            Ok(true) => {
                self.requests.entry(id).and_modify(|request| request.state = State::Open);
                self.advance(id);
            }
            Ok(false) => self.answer(id, Err(Refusal::trouble(format!("the {what} has just turned Ready")))),
            Err(error) => {
                self.answer(id, Err(Refusal::trouble(format!("it cannot read the {what} ({error})"))))
            }
        }
    }
}
