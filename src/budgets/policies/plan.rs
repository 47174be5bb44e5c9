//! The writes that lead from the budgets that exist to those that should, with no workload
//! unguarded on the way: a budget goes only once those that take over from it bind.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Complaint, Policy, Problem, Snapshot, Tally,
    assignment::{Assignment, Decision, Fate},
    heirs::KEEP,
    snapshot::{Author, Existing},
    wanted::Wanted,
    workloads::Workload,
};
use crate::budgets::{
    api::{
        Metadata, PodUnavailableBudget, Spec,
        generated::{self, Role},
        policy::KEEP_UNTIL,
        settings::{BudgetSettings, Target},
    },
    replica::io::WriteError,
};

/// A write to an existing budget is conditional on the version that the plan saw.
#[derive(Clone, Debug)]
pub enum Step {
    Create(Box<(Metadata, Spec)>),
    Replace(Box<(Metadata, Spec)>),
    Delete(Arc<Metadata>),
}

impl Step {
    fn write(wanted: &Wanted<'_>, existing: Option<&Existing>, keep_until: Option<Timestamp>) -> Self {
        let mut metadata = wanted.metadata(existing);
        if let Some(time) = keep_until {
            Arc::make_mut(&mut metadata.annotations).insert(KEEP_UNTIL.to_owned(), time.to_string());
        }
        let budget = Box::new((metadata, wanted.spec.clone()));
        if existing.is_some() { Self::Replace(budget) } else { Self::Create(budget) }
    }

    /// What became of the step, given the budget that the API server has stored for it.
    pub(super) fn check(
        &self,
        written: Result<Option<Box<PodUnavailableBudget>>, WriteError>,
    ) -> Result<(), WriteError> {
        let (Some(stored), Self::Create(budget) | Self::Replace(budget)) = (written?, self) else {
            return Ok(());
        };
        let (metadata, spec) = &**budget;
        if BudgetSettings::new(&stored.spec, &stored.metadata.annotations)
            != BudgetSettings::new(spec, &metadata.annotations)
        {
            return Err(WriteError::Unknown(format!(
                "{} was stored with other settings; an older CRD or a mutating webhook changes them",
                metadata.name
            )));
        }
        Ok(())
    }

    pub fn metadata(&self) -> &Metadata {
        match self {
            Self::Create(budget) | Self::Replace(budget) => &budget.0,
            Self::Delete(metadata) => metadata,
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The steps may be taken in any order, and any may fail.
    pub steps: Vec<Step>,
    /// By the policy's name.
    pub tallies: BTreeMap<String, Tally>,
    /// The UIDs of policies that own budgets and seem to be gone. A cache is not enough to act on that.
    pub presumed_deleted: BTreeSet<String>,
    /// Budgets that were made ahead of a written one's deletion, which has not happened yet.
    pub heirs: Vec<Arc<Metadata>>,
    pub complaints: BTreeSet<Complaint>,
}

impl Plan {
    pub fn new(snapshot: &Snapshot, policies: &[Policy]) -> Self {
        let (assignment, mut plan) = (Assignment::new(snapshot, policies), Self::default());
        for wanted in assignment.wanted.values() {
            plan.provide(wanted, &assignment);
        }
        for budget in &snapshot.budgets {
            match budget.author(policies) {
                Author::Person => continue,
                Author::Policy(policy) => plan.tally(policy).budgets += 1,
                Author::DeletedPolicy(uid) => _ = plan.presumed_deleted.insert(uid.to_owned()),
            }
            if assignment.is_spare(budget) {
                if budget.metadata.annotations.contains_key(KEEP_UNTIL) {
                    plan.heirs.push(budget.metadata.clone());
                } else {
                    plan.steps.push(Step::Delete(budget.metadata.clone()));
                }
            }
        }
        plan.count_workloads(&assignment);
        plan.complaints = assignment.complaints;
        plan
    }

    fn tally(&mut self, policy: &Policy) -> &mut Tally {
        self.tallies.entry(policy.name.clone()).or_default()
    }

    fn provide(&mut self, wanted: &Wanted<'_>, assignment: &Assignment<'_>) {
        let name = wanted.name.clone();
        let problem = match assignment.snapshot.budget(&name) {
            Some(existing) if !assignment.may_change(existing) => Some(Problem::NameTaken(name)),
            Some(existing) if wanted.would_forget(existing) => Some(Problem::PodsMissing(name)),
            Some(existing)
                if wanted.is_met_by(existing) && !existing.metadata.annotations.contains_key(KEEP_UNTIL) =>
            {
                (!existing.binds).then_some(Problem::Pending)
            }
            existing => {
                self.steps.push(Step::write(wanted, existing, None));
                Some(Problem::Pending)
            }
        };
        if let Some(problem) = problem {
            self.tally(wanted.policy).report(problem);
        }
    }

    fn count_workloads(&mut self, assignment: &Assignment<'_>) {
        for (workload, decision) in assignment.workloads.all.iter().zip(&assignment.decisions) {
            let winner = match decision.fate {
                Fate::Frozen(policy) => Some(policy),
                _ => decision.selected_by.first().map(|position| assignment.applicable[*position].policy),
            };
            for (position, applicable) in assignment.applicable.iter().enumerate() {
                if !workload.has_template_matching(&applicable.rules.pods) {
                    continue;
                }
                let tally = self.tally(applicable.policy);
                match (&decision.fate, winner.filter(|winner| winner.uid != applicable.policy.uid)) {
                    // It lacks the label that the policy groups by.
                    _ if !decision.selected_by.contains(&position) => tally.skipped += 1,
                    (_, Some(winner)) => {
                        tally.outranked += 1;
                        tally.winners.insert(winner.name.clone());
                    }
                    (Fate::Overridden, _) => tally.overridden += 1,
                    (Fate::Generated, _) => tally.covered += u32::from(assignment.is_guarded(decision)),
                    (Fate::Unreadable(cause), _) => {
                        tally.skipped += 1;
                        tally.report(Problem::Unreadable(cause.clone()));
                    }
                    (Fate::NoBudget | Fate::LeftToPdb | Fate::Frozen(_), _) => tally.skipped += 1,
                }
            }
        }
    }
}

impl Assignment<'_> {
    pub(super) fn may_change(&self, budget: &Existing) -> bool {
        match budget.author(self.policies) {
            Author::Person => false,
            Author::Policy(policy) => policy.in_force().is_some(),
            Author::DeletedPolicy(_) => true,
        }
    }

    /// Whether each budget that a workload should be under binds, and is pointed at it.
    fn is_guarded(&self, decision: &Decision<'_>) -> bool {
        decision.budgets.iter().all(|name| {
            let (existing, wanted) = (self.snapshot.budget(name), self.wanted.get(name));
            existing.is_some_and(|existing| {
                existing.binds
                    && wanted.is_none_or(|wanted| wanted.settings.target == existing.settings.target)
            })
        })
    }

    fn decisions_under(&self, target: Option<&Target>) -> Vec<(&Workload<'_>, &Decision<'_>)> {
        let covered = target.into_iter().flat_map(|target| self.workloads.under(target));
        covered.map(|(position, workload)| (workload, &self.decisions[position])).collect()
    }

    /// Whether a generated budget is not wanted, and has handed over all that it did.
    fn is_spare(&self, budget: &Existing) -> bool {
        let Metadata { name, deletion_timestamp, .. } = &*budget.metadata;
        if self.wanted.contains_key(name) || deletion_timestamp.is_some() || !self.may_change(budget) {
            return false;
        }
        let covered = self.decisions_under(budget.settings.target.as_ref());
        let decisions = Vec::from_iter(covered.iter().map(|(_, decision)| *decision));
        let Author::Policy(author) = budget.author(self.policies) else {
            // Its policy is deleted, so it has only to wait for the budgets of another.
            return decisions.iter().all(|decision| self.is_guarded(decision));
        };
        // A written budget may cover just the replacement. Without this one the surge would end, take the
        // replacement with it, and begin again.
        let awaits_surge = |(workload, decision): &(&Workload<'_>, &Decision<'_>)| {
            workload.is_surging && matches!(decision.fate, Fate::Overridden)
        };
        if covered.iter().any(awaits_surge) {
            return false;
        }
        // Nothing but this budget may know of a workload or a label's value whose pods are all gone.
        let awaits_pods = decisions.is_empty()
            && budget.expects_pods
            && !generated::is_from_pdb(name)
            && budget.metadata.role() != Some(Role::Ceiling)
            && self.applicable.iter().any(|applicable| applicable.policy.uid == author.uid);
        let successors =
            || decisions.iter().flat_map(|d| &d.budgets).filter_map(|name| self.snapshot.budget(name));
        !awaits_pods
            && decisions.iter().all(|d| !matches!(d.fate, Fate::Unreadable(_)) && self.is_guarded(d))
            && budget
                .reserved
                .iter()
                .all(|pod| successors().any(|successor| successor.reserved.contains(pod)))
    }
}

/// What has to happen before a written budget is deleted or pointed elsewhere.
#[derive(Debug)]
pub struct Handover {
    pub steps: Vec<Step>,
    /// The budgets that take over, whoever made them. The hand-over is done once they bind.
    pub successors: BTreeSet<String>,
}

impl Handover {
    /// `target` is what the budget `name` is about to cover.
    pub fn new(
        mut snapshot: Snapshot,
        policies: &[Policy],
        name: &str,
        target: Option<Target>,
        now: Timestamp,
    ) -> Self {
        let leaving = snapshot.budgets.iter_mut().find(|budget| budget.metadata.name == name);
        let former = leaving.and_then(|budget| std::mem::replace(&mut budget.settings.target, target));
        let assignment = Assignment::new(&snapshot, policies);
        let successors = assignment
            .decisions_under(former.as_ref())
            .into_iter()
            .flat_map(|(_, decision)| &decision.budgets);
        let successors: BTreeSet<_> = successors.filter(|successor| *successor != name).cloned().collect();
        let step = |wanted: &Wanted<'_>| {
            let existing = snapshot.budget(&wanted.name);
            let may_write = |existing| assignment.may_change(existing) && !wanted.would_forget(existing);
            existing.is_none_or(may_write).then(|| Step::write(wanted, existing, Some(now + KEEP)))
        };
        let steps = successors
            .iter()
            .filter_map(|successor| assignment.wanted.get(successor))
            .filter_map(step)
            .collect();
        Self { steps, successors }
    }
}
