//! Keeps track of the requests that the budgets need to see, and of whether the API server sends
//! them yet. A budget's status says that it binds, so it is held back until that is true.

use std::collections::{BTreeMap, BTreeSet};

use super::{Replica, io::Effect};
use crate::{
    budgets::{
        api::route::{Route, Routes},
        count::{budget::Budget, namespace::Namespace},
    },
    runtime::meta::Key,
};

#[derive(Default)]
pub struct Routing {
    routes: Routes,
    /// The number of the last routes that were announced.
    serial: u64,
    /// The namespaces whose route the API server may not follow yet, each with the number of its change.
    unconfirmed: BTreeMap<String, u64>,
    /// The budgets whose status waits for that.
    held: BTreeSet<Key>,
}

impl Routing {
    pub fn enforces(&self, namespace: &str) -> bool {
        self.routes.get(namespace).is_some_and(|route| route.enforces)
    }

    /// Whether the leader has to wait before it writes this budget's status.
    pub fn holds_back(&mut self, key: &Key, budget: &Budget) -> bool {
        let has_new_mode = |mode: &String| mode != budget.settings.mode();
        let is_held = self.unconfirmed.contains_key(&key.namespace)
            && budget.counted().is_none_or(|status| status.mode.as_ref().is_some_and(has_new_mode));
        self.held.extend(is_held.then(|| key.clone()));
        is_held
    }
}

impl Replica {
    /// Works out a namespace's route again, and returns whether it has changed. `added` is the route of a
    /// new budget, which spares a look at the others.
    pub(super) fn reroute(&mut self, name: &str, added: Option<Route>) -> bool {
        let routing = &mut self.routing;
        let budgets = self.namespaces.get(name).into_iter().flat_map(Namespace::budgets);
        let route = match added.zip(routing.routes.get(name)) {
            Some((added, known)) => Some(added.join(known)),
            None => Route::of(budgets.map(|budget| &budget.settings)),
        };
        if routing.routes.get(name) == route.as_ref() {
            return false;
        }
        match route {
            Some(route) => {
                routing.routes.insert(name.to_owned(), route);
                routing.unconfirmed.insert(name.to_owned(), routing.serial + 1);
            }
            None => {
                routing.routes.remove(name);
                routing.unconfirmed.remove(name);
            }
        }
        true
    }

    pub(super) fn announce_routes(&mut self) {
        self.routing.serial += 1;
        self.effects.push(Effect::Routes(self.routing.serial, self.routing.routes.clone()));
    }

    pub(super) fn on_routed(&mut self, serial: u64) {
        self.routing.unconfirmed.retain(|_, changed| *changed > serial);
        for Key { namespace, name } in std::mem::take(&mut self.routing.held) {
            self.touch(&namespace, vec![name]);
        }
    }
}
