//! The cluster as this replica has seen it. Takes watch events in, and tells the other parts what
//! has changed.

use std::collections::BTreeMap;

use super::{
    Config,
    io::{Effect, Event, Object},
    lookups::Resolver,
    outbox::{Message, Outbox, RECOUNT_DELAY, Timer},
    routing::RouteChange,
    watches::Watches,
};
use crate::{
    budgets::{
        api::{BUDGETS, OwnerName, PodUnavailableBudget, route::Route},
        count::{
            budget::Budget,
            namespace::Namespace,
            vacated::Wait,
            view::{Now, View},
        },
        index::pdb::PDBS,
        safeguard::Safeguard,
    },
    runtime::{
        discovery::{Kind, NAMESPACES, NODES, PODS},
        meta::Key,
    },
};

pub struct Cache {
    pub watches: Watches,
    pub namespaces: BTreeMap<String, Namespace>,
    /// Knows how current the owners are that no watch shows.
    pub resolver: Resolver,
    /// By namespace, the budgets that are still to be counted again after a change that concerns all.
    backlog: BTreeMap<String, Vec<String>>,
}

impl Cache {
    pub fn new(config: Config) -> Self {
        Self {
            resolver: Resolver::new(config.seed),
            watches: Watches::new(config),
            namespaces: BTreeMap::new(),
            backlog: BTreeMap::new(),
        }
    }

    pub fn budget(&self, key: &Key) -> Option<&Budget> {
        self.namespaces.get(&key.namespace)?.budget(&key.name)
    }

    pub fn budget_mut(&mut self, key: &Key) -> Option<&mut Budget> {
        self.namespaces.get_mut(&key.namespace)?.budget_mut(&key.name)
    }

    pub fn lend(&mut self, namespace: &str, now: Now) -> Option<(&mut Namespace, View<'_>)> {
        Some((self.namespaces.get_mut(namespace)?, self.watches.view(namespace, now)))
    }

    pub fn on_watch(&mut self, kind: Kind, event: Event, out: &mut Outbox) {
        match event {
            Event::Listing => {
                self.watches.begin_list(kind);
                out.send(Message::Listing);
            }
            Event::Set(key, version, object) => {
                let is_in_list = self.watches.note(kind, &key);
                self.set(kind, &key, version, object, is_in_list, out);
                if !is_in_list && kind != NODES {
                    let namespace = if kind == NAMESPACES { key.name } else { key.namespace };
                    out.emit(Effect::Changed(Some(namespace)));
                }
            }
            Event::Listed(version) => {
                self.end_list(kind, out);
                if kind == PODS {
                    self.watches.position = version;
                    out.emit(Effect::Ready);
                }
                self.watches.start_next(kind, out);
            }
            // Without the budget API there is nothing to guard, and no reason to watch any pod.
            Event::Absent => {
                self.watches.begin_list(kind);
                self.end_list(kind, out);
                if kind == BUDGETS {
                    out.emit(Effect::Ready);
                }
            }
            Event::Proven(as_of) => {
                let was_stale = self.watches.is_stale(out.now);
                self.watches.prove(kind, as_of);
                if kind == NODES {
                    self.watches.line.forget_old(out.now.wall);
                }
                if kind == BUDGETS {
                    out.send(Message::BudgetsProven);
                }
                if was_stale && !self.watches.is_stale(out.now) {
                    self.recount_everything(out);
                }
            }
        }
    }

    /// Removes what vanished while there was no watch.
    fn end_list(&mut self, kind: Kind, out: &mut Outbox) {
        let named = self.watches.named(kind);
        let mut vanished = Vec::new();
        self.visit_known(kind, |namespace, name| {
            if named.is_none_or(|named| named.lacks(namespace, name)) {
                vanished.push(Key::new(namespace, name));
            }
        });
        for key in vanished {
            self.set(kind, &key, 0, None, true, out);
        }
        self.watches.end_list(kind);
        if kind == PODS {
            for namespace in self.namespaces.values_mut() {
                namespace.tally_selectors();
            }
        }
        if kind == BUDGETS {
            out.send(Message::BudgetsListed);
        }
        out.emit(if kind == NODES { Effect::NodeChanged } else { Effect::Changed(None) });
        self.recount_everything(out);
    }

    /// Calls `visit` with the namespace and the name of each cached object of `kind`.
    fn visit_known(&self, kind: Kind, mut visit: impl FnMut(&str, &str)) {
        if kind == NODES {
            for name in self.watches.node_names() {
                visit("", name);
            }
            return;
        }
        for (name, namespace) in &self.namespaces {
            let index = namespace.index();
            let objects: Box<dyn Iterator<Item = &str>> = match kind {
                NAMESPACES => {
                    visit("", name);
                    continue;
                }
                BUDGETS => Box::new(namespace.budgets().map(Budget::name)),
                PODS => Box::new(index.pods.iter().map(|pod| &*pod.name)),
                PDBS => Box::new(index.pdbs.keys().map(String::as_str)),
                _ => {
                    let workloads = index.owners.watched().keys();
                    Box::new(workloads.filter(|workload| workload.is_a(kind)).map(|workload| &*workload.name))
                }
            };
            for object in objects {
                visit(name, object);
            }
        }
    }

    /// Stores an object, or removes it. The end of a list has every budget counted again, so an
    /// object in a list asks for none.
    fn set(
        &mut self,
        kind: Kind,
        key: &Key,
        version: u64,
        object: Option<Object>,
        is_in_list: bool,
        out: &mut Outbox,
    ) {
        let Key { namespace, name } = key;
        let touched = match (kind, object) {
            (_, Some(Object::Budget(budget))) => {
                return self.on_budget(key, version, Some(*budget), is_in_list, out);
            }
            (BUDGETS, None) => return self.on_budget(key, version, None, is_in_list, out),
            (PODS, object) => {
                let pod = if let Some(Object::Pod(pod)) = object { Some(pod) } else { None };
                if !is_in_list {
                    self.watches.position = version;
                    out.send(Message::PodSeen(key.clone(), version));
                }
                if let (Some(pod), Some(namespace)) = (&pod, self.namespaces.get(namespace)) {
                    self.watches.line.on_pod(pod, namespace);
                }
                let old = self.namespaces.get(namespace).and_then(|found| found.index().pods.get(name));
                if !pod.as_ref().is_some_and(|pod| pod.is_available())
                    && let Some(owner) =
                        old.filter(|old| old.is_available()).and_then(|old| old.owner.clone())
                {
                    out.emit(Effect::Unserved(namespace.clone(), owner));
                }
                self.change(namespace, out, |namespace| namespace.set_pod(name, pod))
            }
            (NODES, object) => {
                let node = if let Some(Object::Node(node)) = object { Some(node) } else { None };
                if self.watches.set_node(name, node, out.now) && !is_in_list {
                    self.after_node_change(out);
                }
                return;
            }
            (NAMESPACES, object) => {
                let (terminating, labels) = match object {
                    Some(Object::Namespace { terminating, labels }) => (terminating, labels),
                    _ => Default::default(),
                };
                return self.change(name, out, |namespace| {
                    namespace.set_terminating(terminating);
                    namespace.set_labels(labels);
                });
            }
            (PDBS, object) => {
                self.change(namespace, out, |namespace| match object {
                    Some(Object::Pdb(pdb)) => namespace.pdbs_mut().insert(pdb),
                    _ => namespace.pdbs_mut().remove(name),
                });
                return;
            }
            (_, object) => {
                let workload = if let Some(Object::Workload(found)) = object { Some(found) } else { None };
                let name = OwnerName::of(kind, name);
                self.change(namespace, out, |namespace| namespace.set_workload(&name, workload))
            }
        };
        if !is_in_list {
            out.recount(namespace, touched);
        }
    }

    fn on_budget(
        &mut self,
        key: &Key,
        version: u64,
        object: Option<PodUnavailableBudget>,
        is_in_list: bool,
        out: &mut Outbox,
    ) {
        let known = self.budget(key);
        if let Some((known, object)) = known.zip(object.as_ref())
            && is_known_version(known, object, version, is_in_list)
        {
            return;
        }
        let touched = self.store_budget(key, object, is_in_list, out);
        // A list skips versions, and with them perhaps a reservation that came and went.
        if is_in_list {
            self.watches.pods_outdated |= Safeguard::ListAfterGap.holds();
            if let Some(budget) = self.budget_mut(key) {
                budget.ledger.disturb();
            }
        }
        out.send(Message::BudgetSeen(key.clone()));
        if !is_in_list {
            out.recount(&key.namespace, touched);
        }
    }

    /// Takes in the reply to this replica's own status write, which comes before the watch's echo. After a restore
    /// it can have other settings than the version that was written over seemed to have.
    pub fn on_own_write(&mut self, key: &Key, stored: PodUnavailableBudget, out: &mut Outbox) {
        let touched = self.store_budget(key, Some(stored), false, out);
        out.recount(&key.namespace, touched);
    }

    /// Stores a budget or removes it, and sees to the route and the watch that its settings need. Returns the
    /// budgets to count again.
    fn store_budget(
        &mut self,
        key: &Key,
        object: Option<PodUnavailableBudget>,
        is_in_list: bool,
        out: &mut Outbox,
    ) -> Vec<String> {
        let old_route = Route::of(self.budget(key).map(|known| &known.settings));
        let now = out.now;
        let touched = self.change(&key.namespace, out, |namespace| match object {
            Some(object) => namespace.set_budget(object, now),
            None => namespace.remove_budget(&key.name),
        });
        let settings = self.budget(key).map(|budget| &budget.settings);
        let needs_nodes = settings.is_some_and(|settings| settings.needs_nodes());
        let new_route = Route::of(settings);
        if old_route != new_route {
            let added = if old_route.is_none() { new_route } else { None };
            out.send(Message::RouteChanged(RouteChange {
                namespace: key.namespace.clone(),
                added,
                is_in_list,
            }));
        }
        if needs_nodes {
            self.watches.start(NODES, out);
        }
        touched
    }

    /// Tells the line of drains which nodes a budget waits for, now that it has been refreshed or is gone.
    pub fn update_wait(&mut self, key: &Key, now: Now) {
        let (namespace, view) = (self.namespaces.get(&key.namespace), self.watches.view(&key.namespace, now));
        let wait =
            namespace.and_then(|namespace| Wait::of(namespace.budget(&key.name)?, namespace.index(), &view));
        self.watches.line.set_wait(key, wait);
    }

    pub fn set_may_write_pods(&mut self, namespace: &str, may: bool, out: &mut Outbox) {
        let could = self.watches.view(namespace, out.now).has_remedies;
        self.watches.set_may_write_pods(namespace, may, out.now);
        if could != may {
            self.after_change(namespace, out);
        }
    }

    /// Applies a change to a namespace, which need not be known yet.
    pub fn change<T>(&mut self, name: &str, out: &mut Outbox, change: impl FnOnce(&mut Namespace) -> T) -> T {
        let namespace = match self.namespaces.get_mut(name) {
            Some(namespace) => namespace,
            None => self.namespaces.entry(name.to_owned()).or_insert_with(|| Namespace::new(name)),
        };
        let result = change(namespace);
        self.after_change(name, out);
        result
    }

    /// Tells the remedies if a pod waits in the namespace, and forgets a namespace that is empty.
    pub fn after_change(&mut self, name: &str, out: &mut Outbox) {
        let Some(namespace) = self.namespaces.get(name) else { return };
        if namespace.index().pods.need_remedies() {
            out.emit(Effect::Waiting(name.to_owned()));
        }
        if namespace.is_empty() {
            self.namespaces.remove(name);
        }
    }

    /// A node's labels count for budgets with a topology key. Its drain counts for every pod that waits, and for
    /// the budgets whose pods have left it.
    fn after_node_change(&mut self, out: &mut Outbox) {
        for (name, namespace) in &mut self.namespaces {
            if namespace.index().pods.need_remedies() {
                out.emit(Effect::Waiting(name.clone()));
            }
            let touched = namespace.touch_all(|budget| {
                let has_vacated =
                    budget.stored.as_ref().is_some_and(|status| !status.vacated_nodes.is_empty());
                has_vacated || budget.settings.topology_key.is_some()
            });
            out.recount(name, touched);
        }
        out.emit(Effect::NodeChanged);
        out.send(Message::Unblock(None));
    }

    /// Every status may be out of date when a term begins, a list ends or the watches come back.
    pub fn recount_everything(&mut self, out: &mut Outbox) {
        for (name, namespace) in &mut self.namespaces {
            if namespace.index().pods.need_remedies() {
                out.emit(Effect::Waiting(name.clone()));
            }
            let mut budgets = namespace.touch_all(|_| true);
            if !budgets.is_empty() {
                // They are taken from the end.
                budgets.reverse();
                self.backlog.insert(name.clone(), budgets);
                out.timers.by(Timer::Backlog, out.now.steady + RECOUNT_DELAY);
            }
        }
        out.send(Message::Unblock(None));
    }

    /// Takes up to `most` budgets off the backlog, and asks for another step if any are left.
    pub fn take_backlog(&mut self, most: usize, out: &mut Outbox) -> Vec<Key> {
        let mut keys = Vec::new();
        while keys.len() < most
            && let Some(mut namespace) = self.backlog.first_entry()
        {
            match namespace.get_mut().pop() {
                Some(budget) => keys.push(Key::new(namespace.key(), budget)),
                None => _ = namespace.remove(),
            }
        }
        if !self.backlog.is_empty() {
            out.timers.by(Timer::Backlog, out.now.steady);
        }
        keys
    }
}

/// Whether an event brings nothing new of a budget.
fn is_known_version(known: &Budget, object: &PodUnavailableBudget, version: u64, is_in_list: bool) -> bool {
    if known.metadata.uid != object.metadata.uid {
        return false;
    }
    if !is_in_list {
        // The reply to a write comes before its echo.
        return known.version >= version;
    }
    // A restore from a backup can take the version back, or give an old number a new meaning.
    known.version == version
        && known.stored == object.status
        && known.metadata.generation == object.metadata.generation
        && known.metadata.annotations == object.metadata.annotations
}
