//! Events and metrics.

use std::fmt::Display;

use k8s_openapi::api::core::v1::ObjectReference;
use prometheus_client::metrics::{counter::Counter, family::Family};

use super::{
    api::{PAGES, RULES},
    plan::{Blind, Plan},
    rule::Rule,
    schedule::Stage,
};
use crate::runtime::{Context, discovery::Kind, events::Events, metrics::Fixed};

#[derive(Clone)]
pub struct Reporter {
    events: Events,
    pub rule_writes: Counter,
    pub page_writes: Counter,
}

impl Reporter {
    pub fn new(Context { events, metrics, .. }: &Context) -> Self {
        let family: Family<Fixed<1>, Counter> =
            metrics.add("placement_writes", "Attempts to change a rule's decisions or one of its pages");
        let of = |kind: Kind| family.get_or_create(&[("kind", kind.kind)]).clone();
        Self { events: events.clone(), rule_writes: of(RULES), page_writes: of(PAGES) }
    }

    /// Says what is wrong with a rule's inputs.
    pub fn problems(&self, plan: &Plan) {
        match plan {
            Plan::Malformed(malformed) => {
                let rule = &malformed.identity;
                let about = RULES.preferred().reference(&rule.namespace, &rule.name, &rule.uid);
                self.events.warning(about, "Malformed", &format!("the decisions stay: {malformed}"));
            }
            Plan::Scheduled(rule, Err(Blind::Incumbent(malformed))) => {
                self.warn(rule, "Malformed", &format!("the decisions stay: ManagedCluster {malformed}"));
            }
            Plan::Scheduled(rule, Err(Blind::InvalidSelector(why))) => {
                self.warn(rule, "InvalidSelector", &format!("the decisions stay: {why}"));
            }
            Plan::Scheduled(rule, Ok((observed, choice))) => {
                self.warn_of(rule, "UnresolvedPolicy", "no cluster can join", &observed.unresolved);
                self.warn_of(rule, "InvalidQuantity", "cannot rank", &choice.unranked);
            }
            Plan::Nothing | Plan::Foreign(_) | Plan::Scheduled(_, Err(Blind::Unsynced)) => {}
        }
    }

    pub fn emptied(&self, rule: &Rule, stage: Stage) {
        let note = format!("no cluster is chosen: {stage}");
        match stage {
            Stage::Count => self.events.normal(reference(rule), "NoClusters", &note),
            _ => self.warn(rule, "NoClusters", &note),
        }
    }

    pub fn warn(&self, rule: &Rule, reason: &'static str, note: &str) {
        self.events.warning(reference(rule), reason, note);
    }

    /// One Event for any number of problems.
    fn warn_of(&self, rule: &Rule, reason: &'static str, effect: &str, problems: &[impl Display]) {
        const NAMED: usize = 5;
        if problems.is_empty() {
            return;
        }
        let mut named: Vec<String> = problems.iter().take(NAMED).map(ToString::to_string).collect();
        named.extend((problems.len() > NAMED).then(|| format!("and {} more", problems.len() - NAMED)));
        self.warn(rule, reason, &format!("{effect}: {}", named.join("; ")));
    }
}

fn reference(rule: &Rule) -> ObjectReference {
    RULES.preferred().reference(&rule.key.namespace, &rule.key.name, &rule.uid)
}
