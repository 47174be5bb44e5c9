//! Takes watch events into the index, and keeps track of how far each watch can be believed.
//!
//! Order matters. Budgets are listed before pods, at start-up and after every gap, so that a
//! reservation which is missing from a status has already shown in its pod.

use std::time::Duration;

use super::{
    Config, Replica, budget_at,
    io::{Effect, Event, Object},
};
use crate::{
    budgets::{
        api::{BUDGETS, OwnerName, PodUnavailableBudget, route::Route},
        count::view::{Now, View},
        index::{
            Nodes,
            kinds::WATCHED,
            node::{Drain, Drains, Node},
            pdb::PDBS,
        },
        safeguard::Safeguard,
    },
    runtime::{
        discovery::{Kind, NAMESPACES, NODES, PODS},
        meta::Key,
        relist::Relist,
    },
};

/// What holds for every namespace.
pub struct Watches {
    pub config: Config,
    pub leader: bool,
    pub has_remedies: bool,
    /// Those that have been started.
    watches: Vec<Watch>,
    /// The `resourceVersion` up to which the pod cache is whole.
    position: u64,
    /// Versions of a budget's status were missed, and with them perhaps a reservation that came and
    /// went. Nothing is decided until the pods have been listed again.
    pods_outdated: bool,
    /// A resource that budgets are counted from, and that is not whole.
    listing: Option<&'static str>,
    nodes: Nodes,
    drains: Drains,
}

struct Watch {
    kind: Kind,
    listing: Option<Relist>,
    /// A list has ended.
    listed: bool,
    proven: Option<Duration>,
}

impl Watches {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            leader: false,
            has_remedies: true,
            watches: Vec::new(),
            position: 0,
            pods_outdated: false,
            listing: Some(BUDGETS.plural),
            nodes: Nodes::new(),
            drains: Drains::new(),
        }
    }

    pub fn view(&self, now: Now) -> View<'_> {
        View {
            now,
            position: self.position,
            listing: self.listing.or(self.pods_outdated.then_some(PODS.plural)),
            stale: self.is_stale(now) && Safeguard::ProvenWatches.holds(),
            leader: self.leader,
            lapses: self.config.lapses,
            nodes: self.was_listed(NODES).then_some(&self.nodes),
            drains: self.was_listed(NODES).then_some(&self.drains),
            has_remedies: self.has_remedies,
        }
    }

    /// Returns whether anything that budgets look at has changed.
    fn set_node(&mut self, name: &str, node: Option<Node>, now: Now) -> bool {
        let (labels, drain) = (self.nodes.remove(name), self.drains.remove(name).unwrap_or_default());
        let Some(node) = node else { return labels.is_some() };
        let followed = if labels.is_some() { node.drain.follow(drain, now.wall) } else { node.drain };
        let has_changed = labels.as_ref() != Some(&node.labels) || followed != drain;
        self.drains.extend((followed != Drain::default()).then(|| (name.to_owned(), followed)));
        self.nodes.insert(name.to_owned(), node.labels);
        has_changed
    }

    /// Begins a list with `Some`, or ends one.
    fn set_listing(&mut self, kind: Kind, listing: Option<Relist>) {
        if let Some(watch) = self.get_mut(kind) {
            watch.listed |= listing.is_none();
            watch.listing = listing;
        }
        let mut counted = [BUDGETS, PODS].into_iter().chain(WATCHED);
        self.listing = counted.find(|kind| !self.is_whole(*kind)).map(|kind| kind.plural);
    }

    fn is_stale(&self, now: Now) -> bool {
        let mut proofs = self.watches.iter().filter_map(|watch| watch.proven);
        proofs.any(|proven| now.steady.saturating_sub(proven) > self.config.stale_after)
    }

    pub fn is_whole(&self, kind: Kind) -> bool {
        self.get(kind)
            .is_some_and(|watch| watch.listed && (watch.listing.is_none() || !Safeguard::WholeList.holds()))
    }

    pub fn was_listed(&self, kind: Kind) -> bool {
        self.get(kind).is_some_and(|watch| watch.listed)
    }

    /// The pod cache has every change that was made before this time.
    pub fn pods_as_of(&self) -> Duration {
        self.get(PODS).and_then(|watch| watch.proven).unwrap_or_default()
    }

    fn get(&self, kind: Kind) -> Option<&Watch> {
        self.watches.iter().find(|watch| watch.kind.plural == kind.plural)
    }

    fn get_mut(&mut self, kind: Kind) -> Option<&mut Watch> {
        self.watches.iter_mut().find(|watch| watch.kind.plural == kind.plural)
    }
}

impl Replica {
    /// Whether `kind` has been listed, and no list of it is under way.
    pub fn is_whole(&self, kind: Kind) -> bool {
        self.watches.is_whole(kind)
    }

    pub(super) fn start(&mut self) {
        self.watch(BUDGETS);
    }

    fn watch(&mut self, kind: Kind) {
        if self.watches.get(kind).is_none() {
            self.watches.watches.push(Watch { kind, listing: None, listed: false, proven: None });
            self.effects.push(Effect::Watch(kind));
        }
    }

    pub(super) fn on_watch(&mut self, kind: Kind, event: Event) {
        match event {
            Event::Listing => {
                if kind == PODS && self.watches.is_whole(BUDGETS) {
                    self.watches.pods_outdated = false;
                }
                self.watches.set_listing(kind, Some(Relist::new(self.watches.config.seed)));
                self.eviction_reads.forget_evidence();
            }
            Event::Set(key, version, object) => {
                let listed = self.watches.get_mut(kind).and_then(|watch| watch.listing.as_mut());
                let listing = listed.map(|listed| listed.note(&key.namespace, &key.name)).is_some();
                self.set(kind, &key, version, object, listing);
            }
            Event::Listed(version) => {
                self.end_list(kind);
                if kind == PODS {
                    self.watches.position = version;
                    self.effects.push(Effect::Ready);
                }
                self.start_next_watches(kind);
                self.touch_everything();
            }
            // Without the budget API there is nothing to guard, and no reason to watch any pod.
            Event::Absent => {
                self.watches.set_listing(kind, Some(Relist::new(self.watches.config.seed)));
                self.end_list(kind);
                self.effects.extend((kind == BUDGETS).then_some(Effect::Ready));
                self.touch_everything();
            }
            Event::Proven(as_of) => {
                let was_stale = self.watches.is_stale(self.now);
                if let Some(watch) = self.watches.get_mut(kind) {
                    watch.proven = Some(as_of);
                }
                if was_stale && !self.watches.is_stale(self.now) {
                    self.touch_everything();
                }
            }
        }
    }

    /// Removes what vanished while there was no watch.
    fn end_list(&mut self, kind: Kind) {
        let listed = self.watches.get(kind).and_then(|watch| watch.listing.as_ref());
        let mut vanished = Vec::new();
        self.each_known(kind, |namespace, name| {
            vanished.extend(
                listed.is_none_or(|listed| listed.lacks(namespace, name)).then(|| Key::new(namespace, name)),
            );
        });
        vanished.iter().for_each(|key| self.set(kind, key, 0, None, true));
        self.watches.set_listing(kind, None);
        if kind == BUDGETS {
            self.announce_routes();
        }
    }

    fn each_known(&self, kind: Kind, mut visit: impl FnMut(&str, &str)) {
        if kind == NODES {
            return self.watches.nodes.keys().for_each(|name| visit("", name));
        }
        for (name, namespace) in &self.namespaces {
            let index = namespace.index();
            match kind {
                NAMESPACES => visit("", name),
                BUDGETS => namespace.budgets().for_each(|budget| visit(name, budget.name())),
                PODS => index.pods.iter().for_each(|pod| visit(name, &pod.name)),
                PDBS => index.pdbs.keys().for_each(|pdb| visit(name, pdb)),
                _ => {
                    index.owners.watched().keys().filter(|w| w.is_a(kind)).for_each(|w| visit(name, &w.name))
                }
            }
        }
    }

    fn start_next_watches(&mut self, listed: Kind) {
        if listed == BUDGETS && self.watches.pods_outdated && self.watches.get(PODS).is_some() {
            self.effects.push(Effect::Watch(PODS));
        }
        let before_pods = || [NAMESPACES, PDBS].into_iter().chain(WATCHED);
        before_pods().for_each(|kind| self.watch(kind));
        if before_pods().all(|kind| self.watches.was_listed(kind)) {
            self.watch(PODS);
        }
    }

    fn set(&mut self, kind: Kind, key: &Key, version: u64, object: Option<Object>, listing: bool) {
        let Key { namespace, name } = key;
        let touched = match (object, kind) {
            (Some(Object::Budget(budget)), _) => {
                return self.set_budget(key, version, Some(*budget), listing);
            }
            (None, BUDGETS) => return self.set_budget(key, version, None, listing),
            (object, PODS) => {
                let pod = if let Some(Object::Pod(pod)) = object { Some(pod) } else { None };
                let touched = self.change(namespace, |namespace| namespace.set_pod(name, pod));
                if !listing {
                    self.watches.position = version;
                    self.on_pod_event(key, version);
                }
                touched
            }
            (object, NODES) => {
                let node = if let Some(Object::Node(node)) = object { Some(node) } else { None };
                if self.watches.set_node(name, node, self.now) && !listing {
                    self.touch_chosen(|budget| budget.settings.topology_key.is_some());
                }
                return;
            }
            (object, NAMESPACES) => self.change(name, |namespace| {
                let (terminating, labels) = match object {
                    Some(Object::Namespace { terminating, labels }) => (terminating, labels),
                    _ => Default::default(),
                };
                namespace.set_terminating(terminating);
                namespace.set_labels(labels);
                Vec::new()
            }),
            (object, PDBS) => self.change(namespace, |namespace| {
                match object {
                    Some(Object::Pdb(pdb)) => namespace.pdbs_mut().insert(name.clone(), pdb),
                    _ => namespace.pdbs_mut().remove(name),
                };
                Vec::new()
            }),
            (object, _) => {
                let workload =
                    if let Some(Object::Workload(workload)) = object { Some(workload) } else { None };
                self.change(namespace, |namespace| {
                    namespace.set_workload(&OwnerName::of(kind, name), workload)
                })
            }
        };
        if !listing {
            self.touch(namespace, touched);
        }
    }

    /// Also takes in the reply to a write, as the watch would.
    pub(super) fn set_budget(
        &mut self,
        key: &Key,
        version: u64,
        object: Option<PodUnavailableBudget>,
        listing: bool,
    ) {
        let known = budget_at(&self.namespaces, key);
        if let Some((known, object)) = known.zip(object.as_ref())
            && known.metadata.uid == object.metadata.uid
            && match listing {
                // A restore from a backup can take the version back, or give an old number a new meaning.
                true => {
                    known.version == version
                        && known.stored == object.status
                        && known.metadata.generation == object.metadata.generation
                }
                // The reply to a write comes before its echo.
                false => known.version >= version,
            }
        {
            return;
        }
        let (route, now) = (Route::of(known.map(|known| &known.settings)), self.now);
        self.watches.pods_outdated |= listing && Safeguard::ListAfterGap.holds();
        let touched = self.change(&key.namespace, |namespace| match object {
            Some(object) => namespace.set_budget(object, now),
            None => namespace.remove_budget(&key.name),
        });

        if listing
            && let Some(budget) =
                self.namespaces.get_mut(&key.namespace).and_then(|n| n.budget_mut(&key.name))
        {
            budget.ledger.disturb();
        }

        let settings = budget_at(&self.namespaces, key).map(|budget| &budget.settings);
        let wants_nodes = settings.is_some_and(|settings| settings.needs_nodes());
        let new_route = Route::of(settings);
        if route != new_route
            && self.reroute(&key.namespace, new_route.filter(|_| route.is_none()))
            && !listing
        {
            self.announce_routes();
        }
        if wants_nodes {
            self.watch(NODES);
        }
        self.on_budget_version(key);
        self.touch(&key.namespace, touched);
    }
}
