//! Which pods a generated budget is for, and the names that follow from that.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{
    budgets::{
        api::{
            Owner, OwnerName, TargetRef,
            generated::{self, Role},
            settings::{Target, every_pod},
        },
        index::pdb::Pdb,
    },
    runtime::selector::Selector,
};

#[derive(Clone)]
pub struct Subject {
    /// The three parts of a [`generated::name`].
    stem: String,
    kind: String,
    identity: String,
    pub selector: Option<LabelSelector>,
    pub target_ref: Option<TargetRef>,
    /// What those two mean. `None` if the selector is invalid.
    pub target: Option<Target>,
}

impl Subject {
    pub fn workload(workload: &OwnerName) -> Self {
        let [kind, name] = [&workload.kind, &workload.name].map(|text| Some(text.to_string()));
        Self {
            stem: workload.name.to_string(),
            kind: workload.kind.to_string(),
            identity: workload.group.to_string(),
            selector: None,
            // Only the group counts in a `targetRef`.
            target_ref: Some(TargetRef { api_version: Some(workload.api_version()), kind, name }),
            target: Some(Target::Workload(Owner::named(workload))),
        }
    }

    pub fn pdb(pdb: &Pdb, selector: &Selector) -> Self {
        let selector = if selector.is_empty() { every_pod() } else { selector.into() };
        Self::selecting(&pdb.name, generated::FROM_PDB, selector)
    }

    pub fn selecting(stem: &str, kind: &str, selector: LabelSelector) -> Self {
        let mut identity = String::new();
        for (key, value) in selector.match_labels.iter().flatten() {
            identity += &format!("{key}={value};");
        }
        for term in selector.match_expressions.iter().flatten() {
            let values = term.values.as_deref().unwrap_or_default().join(",");
            identity += &format!("{} {} {values};", term.key, term.operator);
        }
        Self {
            stem: stem.to_owned(),
            kind: kind.to_owned(),
            identity,
            target: Selector::try_from(&selector).ok().map(Target::Labels),
            selector: Some(selector),
            target_ref: None,
        }
    }

    /// The pods of a written budget.
    pub fn like(budget: &str, target: &Target) -> Self {
        match target {
            Target::Labels(selector) => Self::selecting(budget, "", selector.into()),
            Target::Workload(workload) => Self { stem: budget.to_owned(), ..Self::workload(&workload.name) },
        }
    }

    /// The same pods, for a further budget with this role.
    pub fn beside(&self, role: Role) -> Self {
        let identity = format!("{} {}", self.kind, self.identity);
        Self { kind: role.word().to_owned(), identity, ..self.clone() }
    }

    /// The names that its budget may have, without end. Any but the first is for the case that another budget has that.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let name = |identity: &str| generated::name(&self.stem, &self.kind, identity);
        let others = (1..).map(move |number: u64| name(&format!("{}#{number}", self.identity)));
        [name(&self.identity)].into_iter().chain(others)
    }
}
