//! How far each watch can be believed, and what else holds for every namespace.
//!
//! Order matters. Budgets are listed before pods, at start-up and after every gap, so that a
//! reservation which is missing from a status has already shown in its pod.

use std::{collections::BTreeMap, time::Duration};

use super::{Config, io::Effect, outbox::Outbox};
use crate::{
    budgets::{
        api::BUDGETS,
        count::{
            line::Line,
            view::{Now, View},
        },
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

/// A forbidden write to a pod is remembered for this long. While a request waits, the remedies try
/// again sooner. Without one nothing is tried, so the denial has to end by itself.
const DENIAL_LASTS: Duration = Duration::from_secs(60);

pub struct Watches {
    pub config: Config,
    pub leader: bool,
    /// The watches that have been started.
    watches: Vec<Watch>,
    /// The `resourceVersion` up to which the pod cache has every change.
    pub position: u64,
    /// Versions of a budget's status were missed, and with them perhaps a reservation that came and
    /// went. Nothing is decided until the pods have been listed again.
    pub pods_outdated: bool,
    /// A resource that budgets are counted from, and whose list has not ended.
    listing: Option<&'static str>,
    nodes: Nodes,
    drains: Drains,
    pub line: Line,
    /// The namespaces in which levee may not write to pods, each with how long that is believed.
    denied: BTreeMap<String, Duration>,
}

struct Watch {
    kind: Kind,
    /// The list that is under way.
    listing: Option<Relist>,
    /// Some list has ended.
    was_listed: bool,
    proven: Option<Duration>,
}

impl Watches {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            leader: false,
            watches: Vec::new(),
            position: 0,
            pods_outdated: false,
            listing: Some(BUDGETS.plural),
            nodes: Nodes::new(),
            drains: Drains::new(),
            line: Line::default(),
            denied: BTreeMap::new(),
        }
    }

    pub fn view(&self, namespace: &str, now: Now) -> View<'_> {
        let knows_nodes = self.was_listed(NODES);
        View {
            now,
            position: self.position,
            listing: self.listing.or(self.pods_outdated.then_some(PODS.plural)),
            stale: self.is_stale(now) && Safeguard::ProvenWatches.holds(),
            leader: self.leader,
            lapses: self.config.lapses,
            nodes: knows_nodes.then_some(&self.nodes),
            drains: knows_nodes.then_some(&self.drains),
            line: Some(&self.line),
            has_remedies: self.denied.get(namespace).is_none_or(|until| now.steady >= *until),
        }
    }

    /// Starts the watch of `kind`, unless it is running.
    pub fn start(&mut self, kind: Kind, out: &mut Outbox) {
        if self.get(kind).is_none() {
            self.watches.push(Watch { kind, listing: None, was_listed: false, proven: None });
            out.emit(Effect::Watch(kind));
        }
    }

    /// Starts the watches whose turn comes once the list of `listed` has ended.
    pub fn start_next(&mut self, listed: Kind, out: &mut Outbox) {
        if listed == BUDGETS && self.pods_outdated && self.get(PODS).is_some() {
            out.emit(Effect::Watch(PODS));
        }
        let before_pods = || [NAMESPACES, PDBS].into_iter().chain(WATCHED);
        for kind in before_pods() {
            self.start(kind, out);
        }
        if before_pods().all(|kind| self.was_listed(kind)) {
            self.start(PODS, out);
        }
    }

    pub fn begin_list(&mut self, kind: Kind) {
        if kind == PODS && self.is_listed(BUDGETS) {
            self.pods_outdated = false;
        }
        let relist = Relist::new(self.config.seed);
        if let Some(watch) = self.get_mut(kind) {
            watch.listing = Some(relist);
        }
        self.find_listing();
    }

    /// Notes that an event has named an object. Returns whether the event is part of a list.
    pub fn note(&mut self, kind: Kind, key: &Key) -> bool {
        let Some(listing) = self.get_mut(kind).and_then(|watch| watch.listing.as_mut()) else { return false };
        listing.note(&key.namespace, &key.name);
        true
    }

    /// What the list of `kind` that is under way has named so far.
    pub fn named(&self, kind: Kind) -> Option<&Relist> {
        self.get(kind)?.listing.as_ref()
    }

    pub fn end_list(&mut self, kind: Kind) {
        if let Some(watch) = self.get_mut(kind) {
            watch.was_listed = true;
            watch.listing = None;
        }
        self.find_listing();
    }

    fn find_listing(&mut self) {
        let mut counted = [BUDGETS, PODS].into_iter().chain(WATCHED);
        self.listing = counted.find(|kind| !self.is_listed(*kind)).map(|kind| kind.plural);
    }

    /// Whether `kind` has been listed, and no list of it is under way.
    pub fn is_listed(&self, kind: Kind) -> bool {
        let has_no_list = |watch: &Watch| watch.listing.is_none() || !Safeguard::WholeList.holds();
        self.get(kind).is_some_and(|watch| watch.was_listed && has_no_list(watch))
    }

    /// Whether any list of `kind` has ended.
    pub fn was_listed(&self, kind: Kind) -> bool {
        self.get(kind).is_some_and(|watch| watch.was_listed)
    }

    pub fn prove(&mut self, kind: Kind, as_of: Duration) {
        if let Some(watch) = self.get_mut(kind) {
            watch.proven = Some(as_of);
        }
    }

    /// The cache has every change to `kind` that was made before this time.
    pub fn proven(&self, kind: Kind) -> Option<Duration> {
        self.get(kind)?.proven
    }

    /// Whether some watch has proven nothing for too long.
    pub fn is_stale(&self, now: Now) -> bool {
        let mut proofs = self.watches.iter().filter_map(|watch| watch.proven);
        proofs.any(|proven| now.steady.saturating_sub(proven) > self.config.stale_after)
    }

    pub fn node_names(&self) -> impl Iterator<Item = &String> {
        self.nodes.keys()
    }

    /// Stores a node, or removes it. Returns whether anything that budgets look at has changed.
    pub fn set_node(&mut self, name: &str, node: Option<Node>, now: Now) -> bool {
        let old_labels = self.nodes.remove(name);
        let old_drain = self.drains.remove(name).unwrap_or_default();
        let Some(node) = node else { return old_labels.is_some() };
        let drain = if old_labels.is_some() { node.drain.follow(old_drain, now.wall) } else { node.drain };
        let has_changed = old_labels.as_ref() != Some(&node.labels) || drain != old_drain;
        if drain != Drain::default() {
            self.drains.insert(name.to_owned(), drain);
        }
        self.nodes.insert(name.to_owned(), node.labels);
        has_changed
    }

    /// Takes in what the last write to a pod of `namespace` showed.
    pub fn set_may_write_pods(&mut self, namespace: &str, may: bool, now: Now) {
        if may {
            self.denied.remove(namespace);
        } else {
            self.denied.retain(|_, until| now.steady < *until);
            self.denied.insert(namespace.to_owned(), now.steady + DENIAL_LASTS);
        }
    }

    fn get(&self, kind: Kind) -> Option<&Watch> {
        self.watches.iter().find(|watch| watch.kind.plural == kind.plural)
    }

    fn get_mut(&mut self, kind: Kind) -> Option<&mut Watch> {
        self.watches.iter_mut().find(|watch| watch.kind.plural == kind.plural)
    }
}
