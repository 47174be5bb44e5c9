//! The calls that a machine has under way, each with what it was made for.

use std::collections::BTreeMap;

use super::io::CallId;

pub struct Calls<P> {
    purposes: BTreeMap<CallId, P>,
    last: CallId,
}

impl<P> Default for Calls<P> {
    fn default() -> Self {
        Self { purposes: BTreeMap::new(), last: 0 }
    }
}

impl<P> Calls<P> {
    pub fn begin(&mut self, purpose: P) -> CallId {
        self.last += 1;
        self.purposes.insert(self.last, purpose);
        self.last
    }

    pub fn end(&mut self, call: CallId) -> Option<P> {
        self.purposes.remove(&call)
    }
}
