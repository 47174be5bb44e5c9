//! What teams have made of their policy, for `levee report`.

use std::collections::BTreeSet;

use super::{
    Complaint, Policy, Rules,
    assignment::{Assignment, Decision},
    snapshot::{Copier, Snapshot},
    workloads::{Class, Workload},
};
use crate::budgets::{
    api::{
        Operation,
        settings::{BudgetSettings, FREEZE, GATE, MIN_READY, TOPOLOGY_KEY, WINDOW},
    },
    count::{namespace::Namespace, view::View},
};

#[derive(Default)]
pub struct Comparison {
    /// The annotations of workloads that are not applied.
    pub ignored: BTreeSet<Complaint>,
    /// The workloads that a written budget, a PDB or an annotation guards less than the template would.
    pub guarded_less: Vec<Complaint>,
}

/// One of a workload's budgets.
struct Guard<'a> {
    settings: &'a BudgetSettings,
    size: u32,
    is_written: bool,
}

impl Comparison {
    pub fn of(namespace: &mut Namespace, view: &View<'_>, policies: &[Policy]) -> Self {
        if policies.is_empty() || !Snapshot::is_needed(namespace, policies) {
            return Self::default();
        }
        let snapshot = Copier::default().advance(namespace, view, usize::MAX).unwrap_or_default();
        let (assignment, mut guarded_less) = (Assignment::new(&snapshot, policies), Vec::new());
        for (workload, decision) in assignment.workloads.all.iter().zip(&assignment.decisions) {
            if let Some(winner) = decision.selected_by.first().map(|at| assignment.applicable[*at])
                && workload.class == Class::Scalable
                && !winner.rules.binds()
                && let Some(how) = shortfall(workload, guards(&assignment, workload, decision), winner.rules)
                && let Some(workload) = workload.reference()
            {
                let message = format!("{how}, unlike the template of BudgetPolicy {}", winner.policy.name);
                guarded_less.push(Complaint { workload, message });
            }
        }
        Self { ignored: assignment.complaints, guarded_less }
    }
}

fn guards<'a>(
    assignment: &'a Assignment<'_>,
    workload: &Workload<'_>,
    decision: &Decision<'_>,
) -> Vec<Guard<'a>> {
    let mut guards = Vec::new();
    for name in &decision.budgets {
        let (wanted, existing) = (assignment.wanted.get(name), assignment.snapshot.budget(name));
        if let Some(settings) =
            wanted.map(|wanted| &wanted.settings).or(existing.map(|found| &found.settings))
        {
            let size = existing.map_or(workload.size, |existing| existing.size);
            guards.push(Guard { settings, size, is_written: wanted.is_none() });
        }
    }
    guards
}

/// The worst way in which the budgets fall short of the template.
fn shortfall(workload: &Workload<'_>, mut guards: Vec<Guard<'_>>, rules: &Rules) -> Option<String> {
    let template = &rules.settings;
    // A policy's own budget leaves other operations alone for good reason, if it does.
    let is_written = guards.first()?.is_written;
    guards.retain(|guard| template.audit || !guard.settings.audit);
    if guards.is_empty() {
        return Some("its budget is in audit mode".to_owned());
    }
    for operation in template.operations.iter().filter(|it| !workload.is_managed || **it == Operation::Evict)
    {
        let guarding = guards.iter().filter(|guard| guard.settings.operations.contains(operation));
        let Some(strictest) = guarding.min_by_key(|guard| guard.settings.limit.room(guard.size)) else {
            if is_written {
                return Some(format!("its budget does not guard {}", operation.name()));
            }
            continue;
        };
        let size = if rules.group_by.is_some() { strictest.size } else { workload.size };
        let (limit, room) =
            (strictest.settings.limit, strictest.settings.limit.room(strictest.size).min(size));
        if room > rules.limit_for(size).room(size) {
            return Some(format!("{limit} lets {room} of {size} pods go at once"));
        }
    }
    let keeps = |has: &dyn Fn(&BudgetSettings) -> bool| {
        !has(template) || guards.iter().any(|guard| has(guard.settings))
    };
    let kept = [
        (MIN_READY, keeps(&|settings| settings.min_ready >= template.min_ready)),
        (TOPOLOGY_KEY, keeps(&|settings| settings.topology_key.is_some())),
        (GATE, keeps(&|settings| settings.gate.is_some())),
        (WINDOW, keeps(&|settings| settings.schedule.window.is_some())),
        (
            FREEZE,
            keeps(&|settings| {
                template.schedule.freeze.is_some() && settings.schedule.has_freezes_of(&template.schedule)
            }),
        ),
    ];
    let (key, _) = kept.into_iter().find(|(_, is_kept)| !is_kept)?;
    Some(format!("its budget has less of {key}, or none"))
}
