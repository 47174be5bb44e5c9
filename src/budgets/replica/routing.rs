//! Keeps track of the requests that the budgets need to see, and of whether the API server sends
//! them yet. A budget's status says that it binds, so its first status is held back until that is true.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use super::{
    cache::Cache,
    io::{Announcement, Call, Effect},
    outbox::{Outbox, Purpose, Timer},
};
use crate::{
    budgets::{
        api::{
            BUDGETS,
            route::{Route, Routes},
        },
        count::{budget::Budget, namespace::Namespace},
    },
    runtime::{discovery::Kind, meta::Key},
};

/// API servers follow a webhook configuration by a watch, and do not tell when they have loaded it.
/// That takes milliseconds, and this is how long they are given.
const LOAD_TIME: Duration = Duration::from_millis(250);
/// A kind that is served wherever OpenKruise is installed.
const KRUISE: Kind = Kind {
    group: "apps.kruise.io",
    versions: &["v1alpha1", "v1beta1"],
    kind: "CloneSet",
    plural: "clonesets",
};
/// How long the first announcement waits for the list of policies.
const POLICIES_WAIT: Duration = Duration::from_secs(3);
const KRUISE_RECHECK: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Routing {
    routes: Routes,
    /// `None` until the first look for OpenKruise has ended.
    has_kruise: Option<bool>,
    /// Whether any policy has `keepAfter`. `None` until they have been listed.
    keeps: Option<bool>,
    /// The number of the last announcement.
    serial: u64,
    /// The last announcement has been withdrawn, because the watch of budgets is stale.
    is_withdrawn: bool,
    /// The announcements whose entries are stored, each with when the API servers have loaded them.
    loading: VecDeque<(u64, Duration)>,
    /// The namespaces whose route the API server may not follow yet, each with the number of the
    /// first announcement that has it.
    unconfirmed: BTreeMap<String, u64>,
    /// The budgets whose status waits for that.
    held: BTreeSet<Key>,
}

/// A budget has come, gone or changed what it guards.
pub struct RouteChange {
    pub namespace: String,
    /// The budget's own route if it is new, which spares a look at the others.
    pub added: Option<Route>,
    pub is_in_list: bool,
}

impl Routing {
    /// Whether the leader has to wait before it writes this budget's status.
    pub fn holds_back(&mut self, key: &Key, budget: &Budget) -> bool {
        let is_held = self.unconfirmed.contains_key(&key.namespace) && !binds(budget);
        if is_held {
            self.held.insert(key.clone());
        }
        is_held
    }

    pub fn on_change(&mut self, change: RouteChange, cache: &Cache, out: &mut Outbox) {
        let RouteChange { namespace, added, is_in_list } = change;
        let known = self.routes.get(&namespace);
        let route = match added.zip(known) {
            Some((added, known)) => Some(added.join(known)),
            None => {
                let budgets = cache.namespaces.get(&namespace).into_iter().flat_map(Namespace::budgets);
                Route::of(budgets.map(|budget| &budget.settings))
            }
        };
        if known == route.as_ref() {
            return;
        }
        match route {
            Some(route) => {
                self.routes.insert(namespace.clone(), route);
                self.unconfirmed.insert(namespace, self.serial + 1);
            }
            None => {
                self.routes.remove(&namespace);
                self.unconfirmed.remove(&namespace);
            }
        }
        if !is_in_list {
            self.announce(cache, out);
        }
    }

    /// Announces the routes, unless they are not known just now. Whatever ends that announces them.
    pub fn announce(&mut self, cache: &Cache, out: &mut Outbox) {
        let (Some(has_kruise), Some(keeps)) = (self.has_kruise, self.keeps) else { return };
        if self.is_withdrawn || !cache.watches.is_listed(BUDGETS) {
            return;
        }
        self.serial += 1;
        let announcement =
            Announcement { serial: self.serial, routes: self.routes.clone(), has_kruise, keeps };
        out.emit(Effect::Routes(Some(announcement)));
    }

    /// Withdraws the routes while the watch of budgets is stale. A replica can win the lease in that
    /// state, and its old routes would take away the entries of the budgets that it has not seen.
    pub fn check_freshness(&mut self, cache: &Cache, out: &mut Outbox) {
        let Some(proven) = cache.watches.proven(BUDGETS) else { return };
        let stale_at = proven + cache.watches.config.stale_after;
        let is_stale = out.now.steady >= stale_at;
        if !is_stale {
            out.timers.by(Timer::RoutesStale, stale_at);
        }
        if is_stale == self.is_withdrawn {
            return;
        }
        self.is_withdrawn = is_stale;
        if is_stale {
            out.emit(Effect::Routes(None));
        } else {
            self.announce(cache, out);
        }
    }

    pub fn on_stored(&mut self, serial: u64, out: &mut Outbox) {
        let loaded = out.now.steady + LOAD_TIME;
        self.loading.push_back((serial, loaded));
        out.timers.by(Timer::RoutesLoaded, loaded);
    }

    /// Lets the statuses be written whose entries the API servers have had time to load.
    pub fn on_loaded(&mut self, out: &mut Outbox) {
        while let Some((serial, _)) = self.loading.pop_front_if(|(_, loaded)| *loaded <= out.now.steady) {
            self.unconfirmed.retain(|_, first| *first > serial);
        }
        if let Some((_, loaded)) = self.loading.front() {
            out.timers.by(Timer::RoutesLoaded, *loaded);
        }
        for Key { namespace, name } in std::mem::take(&mut self.held) {
            out.recount(&namespace, vec![name]);
        }
    }

    /// `None` says that the wait for the policies is over. levee judges without the right to list them too.
    pub fn on_keeps(&mut self, keeps: Option<bool>, cache: &Cache, out: &mut Outbox) {
        out.timers.cancel(Timer::Policies);
        let keeps = keeps.or(self.keeps).unwrap_or(false);
        if self.keeps.replace(keeps) != Some(keeps) {
            self.announce(cache, out);
        }
    }

    pub fn start(&self, out: &mut Outbox) {
        out.timers.by(Timer::Policies, out.now.steady + POLICIES_WAIT);
        self.look_for_kruise(out);
    }

    pub fn look_for_kruise(&self, out: &mut Outbox) {
        out.call(Call::Discover(KRUISE), Purpose::Kruise);
    }

    /// Without OpenKruise, no update of a pod's status needs a review. While that is unknown, one may.
    pub fn on_kruise(&mut self, found: Result<bool, String>, cache: &Cache, out: &mut Outbox) {
        let has_kruise = found.ok().or(self.has_kruise).unwrap_or(true);
        if self.has_kruise.replace(has_kruise) != Some(has_kruise) {
            self.announce(cache, out);
        }
        out.timers.by(Timer::Kruise, out.now.steady + KRUISE_RECHECK);
    }
}

/// Whether requests are held to the budget as it now is, which is what its status vouches for.
pub fn binds(budget: &Budget) -> bool {
    let has_its_mode = |mode: &String| mode == budget.settings.mode();
    budget.counted().is_some_and(|status| status.mode.as_ref().is_none_or(has_its_mode))
}
