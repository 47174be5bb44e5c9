//! levee's entries in the ValidatingWebhookConfiguration. They send levee only what some budget guards,
//! fail closed only for what an enforcing one guards, and keep from levee whatever must work while it
//! is down.

mod conditions;
mod slips;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::admissionregistration::v1::{RuleWithOperations, ValidatingWebhookConfiguration},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};

use super::{BUDGET_PATH, Exemptions, GUARDED_POD_PATH, POD_PATH, POLICY_PATH, TRACE_PATH};
use crate::{
    budgets::{
        api::{
            BUDGETS, Operation,
            policy::POLICIES,
            route::{Route, Routes},
        },
        index::kinds::DEPLOYMENTS,
        replica::io::Announcement,
    },
    runtime::discovery::PODS,
    webhook::hook::{Hook, rule},
};

const GUARDED_PODS: &str = "guarded-pods.levee.dev";
const OTHER_PODS: &str = "other-pods.levee.dev";
pub const TRACES: &str = "traces.levee.dev";
const NAME_KEY: &str = "kubernetes.io/metadata.name";
/// `In` needs a value. This one is a valid label value, but no namespace can have it as its name.
const NO_NAMESPACE: &str = "NO_NAMESPACE";

/// The requests that one entry is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Requests {
    All,
    Evictions,
    Deletes,
    Updates,
    Resizes,
}

impl Requests {
    const KINDS: [Self; 4] = [Self::Evictions, Self::Deletes, Self::Updates, Self::Resizes];

    /// The kinds that can be one of `operations`. A resize that restarts a container is an update.
    fn of(operations: &BTreeSet<Operation>) -> BTreeSet<Self> {
        let kinds = operations.iter().flat_map(|operation| match operation {
            Operation::Evict => &[Self::Evictions][..],
            Operation::Delete => &[Self::Deletes],
            Operation::Update => &[Self::Updates, Self::Resizes],
            Operation::Resize => &[Self::Resizes],
        });
        kinds.copied().collect()
    }

    fn entry(self, fail_closed: bool) -> &'static str {
        let (closed, open) = match self {
            Self::All => (GUARDED_PODS, OTHER_PODS),
            Self::Evictions => ("guarded-evictions.levee.dev", "other-evictions.levee.dev"),
            Self::Deletes => ("guarded-deletes.levee.dev", "other-deletes.levee.dev"),
            Self::Updates => ("guarded-updates.levee.dev", "other-updates.levee.dev"),
            Self::Resizes => ("guarded-resizes.levee.dev", "other-resizes.levee.dev"),
        };
        if fail_closed { closed } else { open }
    }

    fn rules(self, has_kruise: bool) -> Vec<RuleWithOperations> {
        match self {
            Self::All => Self::KINDS.into_iter().flat_map(|kind| kind.rules(has_kruise)).collect(),
            Self::Evictions => vec![rule(PODS, &["CREATE"], &["pods/eviction"])],
            Self::Deletes => vec![rule(PODS, &["DELETE"], &["pods"])],
            Self::Updates if has_kruise => vec![rule(PODS, &["UPDATE"], &["pods", "pods/status"])],
            Self::Updates => vec![rule(PODS, &["UPDATE"], &["pods"])],
            Self::Resizes => vec![rule(PODS, &["UPDATE"], &["pods/resize"])],
        }
    }
}

/// Which namespaces the entries name.
#[derive(Default)]
struct Listing {
    /// By the requests of an entry that judges, and whether it fails open.
    entries: BTreeMap<(Requests, bool), Vec<String>>,
    /// Every namespace that some entry has.
    named: Vec<String>,
    bytes: usize,
    /// How many namespaces should fail closed, and do not fit.
    left_open: usize,
}

impl Listing {
    /// Adds a namespace, unless the names would then take more than `limit` bytes.
    fn add(&mut self, name: &str, route: &Route, limit: usize) -> bool {
        let closed = Requests::of(&route.closed);
        let mut entries = Vec::new();
        for (is_open, kinds) in [(true, &Requests::of(&route.guarded) - &closed), (false, closed)] {
            let kinds = if kinds.len() == Requests::KINDS.len() { [Requests::All].into() } else { kinds };
            entries.extend(kinds.into_iter().map(|kind| (kind, is_open)));
        }
        // One more entry lists every name, and each mention has quotes and a comma.
        let bytes = self.bytes + (entries.len() + 1) * (name.len() + 3);
        if bytes > limit {
            return false;
        }
        self.bytes = bytes;
        self.named.push(name.to_owned());
        for entry in entries {
            self.entries.entry(entry).or_default().push(name.to_owned());
        }
        true
    }

    /// Lists every namespace if they fit. Otherwise it lists those that fail closed, and returns false.
    fn of(routes: &Routes, exemptions: &Exemptions, limit: usize) -> (Self, bool) {
        let mut routes = routes.clone();
        routes.retain(|name, _| !exemptions.namespaces.contains(name));
        for name in &exemptions.never_closed {
            routes.entry(name.clone()).and_modify(|route| route.closed.clear());
        }
        let mut listing = Self::default();
        if routes.iter().all(|(name, route)| listing.add(name, route, limit)) {
            return (listing, true);
        }
        let mut listing = Self::default();
        for (name, route) in routes.iter().filter(|(_, route)| !route.closed.is_empty()) {
            listing.left_open += usize::from(!listing.add(name, route, limit));
        }
        (listing, false)
    }
}

/// Each request matches at most one entry that judges it. The two for all requests are always there.
///
/// If the names of the namespaces take more than `name_bytes`, one entry that fails open gets the requests of
/// every namespace that is not named, with or without budgets. The number is that of the namespaces which fail
/// open only for that reason.
pub fn all(
    Announcement { routes, has_kruise, keeps, .. }: &Announcement,
    exemptions: &Exemptions,
    name_bytes: usize,
) -> (Vec<Hook>, usize) {
    let (Listing { mut entries, named, left_open, .. }, is_whole) =
        Listing::of(routes, exemptions, name_bytes);
    for is_open in [false, true] {
        entries.entry((Requests::All, is_open)).or_default();
    }
    let skipped = Vec::from_iter(exemptions.namespaces.iter().cloned());
    let never_closed = Vec::from_iter(exemptions.namespaces.union(&exemptions.never_closed).cloned());
    let mut judging = Vec::new();
    for ((requests, is_open), names) in entries {
        let namespaces = match (requests, is_open) {
            (Requests::All, true) if !is_whole => namespaces(None, [&skipped[..], &named].concat()),
            (_, true) => namespaces(Some(names), skipped.clone()),
            (_, false) => namespaces(Some(names), never_closed.clone()),
        };
        judging.push(Hook {
            name: requests.entry(!is_open),
            path: if is_open { POD_PATH } else { GUARDED_POD_PATH },
            rules: requests.rules(*has_kruise),
            fail_closed: !is_open,
            side_effects: true,
            timeout_seconds: if is_open { 5 } else { 10 },
            namespaces,
            conditions: conditions::may_disrupt(exemptions),
        });
    }
    let others = [
        Hook {
            name: "budgets.levee.dev",
            path: BUDGET_PATH,
            rules: vec![rule(BUDGETS, &["CREATE", "UPDATE", "DELETE"], &[BUDGETS.plural])],
            timeout_seconds: 5,
            side_effects: true,
            ..Hook::default()
        },
        Hook {
            name: TRACES,
            path: TRACE_PATH,
            rules: vec![
                rule(PODS, &["CREATE", "UPDATE"], &["pods"]),
                rule(DEPLOYMENTS, &["CREATE", "UPDATE"], &["deployments", "statefulsets", "daemonsets"]),
                rule(BUDGETS, &["DELETE"], &[BUDGETS.plural]),
            ],
            fail_closed: false,
            side_effects: true,
            timeout_seconds: 2,
            namespaces: namespaces(is_whole.then_some(named), skipped),
            conditions: conditions::breaks_glass(exemptions),
        },
        Hook {
            name: "policies.levee.dev",
            path: POLICY_PATH,
            rules: vec![RuleWithOperations {
                scope: Some("Cluster".into()),
                ..rule(POLICIES, &["CREATE", "UPDATE"], &[POLICIES.plural])
            }],
            timeout_seconds: 5,
            ..Hook::default()
        },
    ];
    judging.extend(others);
    judging.push(slips::hook(*keeps, exemptions));
    (judging, left_open)
}

/// The namespaces that levee or the platform leaves out by name. `None` if the configuration is not levee's.
pub fn skipped_namespaces(configuration: &ValidatingWebhookConfiguration) -> Option<BTreeSet<String>> {
    let left_out_of = |name: &str| {
        let hook = configuration.webhooks.iter().flatten().find(|hook| hook.name == name)?;
        let terms = hook.namespace_selector.iter().flat_map(|selector| &selector.match_expressions).flatten();
        let terms = terms.filter(|term| term.key == NAME_KEY && term.operator == "NotIn");
        Some(BTreeSet::from_iter(terms.flat_map(|term| term.values.iter().flatten().cloned())))
    };
    Some(&left_out_of(GUARDED_PODS)? & &left_out_of(OTHER_PODS)?)
}

/// Selects `names`, or else all namespaces, but none that is `left_out`. Beside names the second term changes
/// nothing. Platforms such as GKE look for it, and the commands read it.
fn namespaces(names: Option<Vec<String>>, left_out: Vec<String>) -> LabelSelector {
    let term = |operator: &str, values| LabelSelectorRequirement {
        key: NAME_KEY.into(),
        operator: operator.into(),
        values,
    };
    let first = match names {
        Some(names) if names.is_empty() => term("In", Some(vec![NO_NAMESPACE.to_owned()])),
        Some(names) => term("In", Some(names)),
        // An entry always has two terms on this key, which is how a platform's own are told from them.
        None => term("Exists", None),
    };
    LabelSelector { match_expressions: Some(vec![first, term("NotIn", Some(left_out))]), match_labels: None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::selector::Selector;

    #[test]
    fn the_entries_fit_in_etcd_and_judge_each_request_once_at_any_number_of_namespaces() {
        const LIMIT: usize = 1 << 20;
        let exemptions = Exemptions {
            users: Vec::new(),
            groups: Vec::new(),
            namespaces: ["levee-system".to_owned()].into(),
            never_closed: ["kube-system".to_owned()].into(),
            scalers: Vec::new(),
        };
        let name = |number: usize| format!("{number:063}");
        let all_operations = BTreeSet::from(Operation::ALL);
        for (count, closed_each, all_close) in [(100, 2, true), (20_000, 20, true), (20_000, 2, false)] {
            let route = |is_closed: bool| Route {
                guarded: all_operations.clone(),
                closed: BTreeSet::from_iter(is_closed.then_some(Operation::Evict)),
            };
            let mut routes: Routes = (0..count).map(|n| (name(n), route(n % closed_each == 0))).collect();
            routes.insert("kube-system".to_owned(), route(true));
            let (hooks, left_open) =
                all(&Announcement { serial: 0, routes, has_kruise: false, keeps: false }, &exemptions, LIMIT);
            assert_eq!(left_open == 0, all_close);
            let bytes: usize =
                hooks.iter().map(|hook| serde_json::to_string(&hook.namespaces).unwrap().len()).sum();
            assert!(bytes < LIMIT + 4096, "{bytes}");

            let evictions = Requests::Evictions.rules(false).remove(0);
            let judges = hooks.iter().filter(|hook| hook.rules.contains(&evictions));
            let judges =
                Vec::from_iter(judges.map(|hook| (Selector::try_from(&hook.namespaces).unwrap(), hook)));
            let fails_closed = |name: &str| {
                let labels = BTreeMap::from([(NAME_KEY.to_owned(), name.to_owned())]);
                let matching = judges.iter().filter(|(selector, _)| selector.matches(&labels));
                Vec::from_iter(matching.map(|(_, hook)| hook.fail_closed))
            };
            assert_eq!(fails_closed(&name(0)), [true]);
            assert_eq!(fails_closed(&name(count - closed_each)), [all_close]);
            assert_eq!(fails_closed(&name(count - 1)), [false]);
            assert_eq!(fails_closed("kube-system"), [false]);
            assert_eq!(fails_closed("levee-system"), [false; 0]);
            assert_eq!(fails_closed("no-budgets").len(), usize::from(count > 100));
        }
    }
}
