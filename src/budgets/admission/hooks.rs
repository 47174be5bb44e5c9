//! levee's entries in the ValidatingWebhookConfiguration. They send levee only what some budget guards,
//! fail closed only for what an enforcing one guards, and keep from levee whatever must work while it
//! is down.

mod conditions;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::admissionregistration::v1::{RuleWithOperations, ValidatingWebhookConfiguration},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};

use super::{BUDGET_PATH, Exemptions, GUARDED_POD_PATH, POD_PATH, POLICY_PATH, TRACE_PATH};
use crate::{
    budgets::{
        api::{BUDGETS, Operation, policy::POLICIES},
        replica::io::Announcement,
    },
    runtime::discovery::PODS,
    webhook::hook::{Hook, rule},
};

const GUARDED_PODS: &str = "guarded-pods.levee.dev";
const OTHER_PODS: &str = "other-pods.levee.dev";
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

/// Each request matches at most one entry that judges it. The two for all requests are always there.
pub fn all(Announcement { routes, has_kruise, .. }: &Announcement, exemptions: &Exemptions) -> Vec<Hook> {
    let routes = || routes.iter().filter(|(name, _)| !exemptions.namespaces.contains(*name));
    let mut entries = BTreeMap::from([false, true].map(|is_open| ((Requests::All, is_open), Vec::new())));
    for (name, route) in routes() {
        let closed = Requests::of(&route.closed);
        for (is_open, kinds) in [(true, &Requests::of(&route.guarded) - &closed), (false, closed)] {
            let kinds = if kinds.len() == Requests::KINDS.len() { [Requests::All].into() } else { kinds };
            for kind in kinds {
                entries.entry((kind, is_open)).or_default().push(name.clone());
            }
        }
    }
    let judging = entries.into_iter().map(|((requests, is_open), names)| Hook {
        name: requests.entry(!is_open),
        path: if is_open { POD_PATH } else { GUARDED_POD_PATH },
        rules: requests.rules(*has_kruise),
        fail_closed: !is_open,
        side_effects: true,
        timeout_seconds: if is_open { 5 } else { 10 },
        namespaces: namespaces(names, exemptions),
        conditions: conditions::may_disrupt(exemptions),
    });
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
            name: "traces.levee.dev",
            path: TRACE_PATH,
            rules: vec![rule(PODS, &["UPDATE"], &["pods"]), rule(BUDGETS, &["DELETE"], &[BUDGETS.plural])],
            fail_closed: false,
            side_effects: true,
            timeout_seconds: 2,
            namespaces: namespaces(routes().map(|(name, _)| name.clone()).collect(), exemptions),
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
    judging.chain(others).collect()
}

/// The namespaces that levee or the platform leaves out by name. `None` if the configuration is not levee's.
pub fn skipped_namespaces(configuration: &ValidatingWebhookConfiguration) -> Option<BTreeSet<String>> {
    let mut skipped = BTreeSet::new();
    for name in [GUARDED_PODS, OTHER_PODS] {
        let hook = configuration.webhooks.iter().flatten().find(|hook| hook.name == name)?;
        for term in hook.namespace_selector.iter().flat_map(|selector| &selector.match_expressions).flatten()
        {
            if term.key == NAME_KEY && term.operator == "NotIn" {
                skipped.extend(term.values.iter().flatten().cloned());
            }
        }
    }
    Some(skipped)
}

/// The second term changes nothing. Platforms such as GKE look for it, and the commands read it.
fn namespaces(mut names: Vec<String>, exemptions: &Exemptions) -> LabelSelector {
    if names.is_empty() {
        names.push(NO_NAMESPACE.to_owned());
    }
    let term = |operator: &str, values| LabelSelectorRequirement {
        key: NAME_KEY.into(),
        operator: operator.into(),
        values: Some(values),
    };
    let terms = vec![term("In", names), term("NotIn", exemptions.namespaces.iter().cloned().collect())];
    LabelSelector { match_expressions: Some(terms), match_labels: None }
}
