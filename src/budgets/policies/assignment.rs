//! Which budget each workload should be under. The first rule that applies to it decides:
//!
//! 1. A written budget covers it: that one.
//! 2. PDBs select it: one like each of them.
//! 3. It is scalable: the template's, for itself or for the values of its label.
//!
//! Under a binding policy the third applies beside the others. A workload that it does not apply to gets a ceiling
//! beside each written budget.

mod names;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{
    Policy, Snapshot,
    overrides::{Complaint, Overrides},
    policy::put_winner_first,
    snapshot::Author,
    subject::Subject,
    wanted::{Applicable, Draft, Wanted},
    workloads::{Class, Workload, Workloads},
};
use crate::{
    budgets::{
        api::{Operation, OwnerName, route::KUBE_SYSTEM},
        index::pdb::Pdb,
        safeguard::Safeguard,
    },
    runtime::selector::{Labels, Selector},
};

pub struct Assignment<'a> {
    pub snapshot: &'a Snapshot,
    pub policies: &'a [Policy],
    pub workloads: Workloads<'a>,
    /// The policies that select the namespace, the winner first.
    pub applicable: Vec<Applicable<'a>>,
    /// The decision for each workload, at its position.
    pub decisions: Vec<Decision<'a>>,
    pub wanted: BTreeMap<String, Wanted<'a>>,
    /// The annotations of workloads that are not applied.
    pub complaints: BTreeSet<Complaint>,
}

#[derive(Default)]
pub struct Decision<'a> {
    /// The policies that select the workload, as positions in `applicable`. The winner is the first.
    pub selected_by: Vec<usize>,
    pub fate: Fate<'a>,
    /// The budgets that must bind before any other lets go of it.
    pub budgets: Vec<String>,
}

#[derive(Default, Clone)]
pub enum Fate<'a> {
    #[default]
    NoBudget,
    Overridden,
    Generated,
    /// A PDB selects the workload, and has no budget since the template guards no evictions.
    LeftToPdb,
    /// The workload is under a budget of this policy, which is invalid or is being deleted.
    Frozen(&'a Policy),
    /// An owner cannot be read, for this cause. Whatever covers the workload now stays as it is.
    Unreadable(String),
}

impl Decision<'_> {
    /// The policy that may give the workload a budget.
    fn winner(&self) -> Option<usize> {
        match self.fate {
            Fate::Overridden | Fate::Frozen(_) => None,
            _ => self.selected_by.first().copied(),
        }
    }
}

/// Budgets, with the workloads that they are for.
type Proposal<'a> = (Vec<Wanted<'a>>, Vec<usize>);

impl<'a> Assignment<'a> {
    pub fn new(snapshot: &'a Snapshot, policies: &'a [Policy]) -> Self {
        let mut applicable = Vec::new();
        for policy in policies {
            if let Some(rules) = policy.in_force().filter(|rules| rules.namespaces.matches(&snapshot.labels))
            {
                applicable.push(Applicable { policy, rules, never_closes: snapshot.name == KUBE_SYSTEM });
            }
        }
        applicable.sort_by_key(|applicable| applicable.policy.rank());
        let workloads = Workloads::of(snapshot);
        let decide = |workload| {
            let mut selected_by =
                Vec::from_iter((0..applicable.len()).filter(|at| applicable[*at].selects(workload)));
            put_winner_first(&mut selected_by, |at| applicable[*at].rules);
            Decision { selected_by, ..Decision::default() }
        };
        let decisions = workloads.all.iter().map(decide).collect();
        let (wanted, complaints) = Default::default();
        let mut assignment =
            Self { snapshot, policies, workloads, applicable, decisions, wanted, complaints };
        assignment.respect_existing();
        let copies = snapshot.pdbs.iter().filter_map(|pdb| assignment.follow_pdb(pdb)).collect();
        assignment.accept(copies);
        assignment.apply_templates();
        assignment.add_ceilings();
        assignment.complain_of_idle_annotations();
        assignment
    }

    /// The binding policy of the workload at this position, as a position in `applicable`.
    fn bound_by(&self, workload: usize) -> Option<usize> {
        self.decisions[workload].selected_by.first().copied().filter(|at| self.applicable[*at].rules.binds())
    }

    fn respect_existing(&mut self) {
        for budget in &self.snapshot.budgets {
            let fate = match budget.author(self.policies) {
                Author::Person if budget.metadata.deletion_timestamp.is_none() => Fate::Overridden,
                Author::Policy(policy) if policy.in_force().is_none() => Fate::Frozen(policy),
                _ => continue,
            };
            for (position, _) in budget.settings.target.iter().flat_map(|target| self.workloads.under(target))
            {
                let decision = &mut self.decisions[position];
                decision.budgets.push(budget.metadata.name.clone());
                if !matches!(decision.fate, Fate::Overridden) {
                    decision.fate = fate.clone();
                }
            }
        }
    }

    fn follow_pdb(&mut self, pdb: &Pdb) -> Option<Proposal<'a>> {
        let selector = pdb.selector.as_ref()?;
        let (subject, selected) = (Subject::pdb(pdb, selector), self.workloads.selected_by(selector));
        let draft = |subject, evictions_only| Draft {
            subject,
            limit: pdb.limit,
            evictions_only,
            frees_unready: pdb.always_evicts_unready,
        };
        if selected.is_empty() {
            // The copy outlasts a failover or the pause between two Jobs, and keeps what it remembers.
            let existing = self.holder_of(&subject)?;
            let Author::Policy(author) = existing.author(self.policies) else { return None };
            let policy = self.applicable.iter().find(|applicable| applicable.policy.uid == author.uid)?;
            let evictions_only = existing.settings.operations.iter().eq([&Operation::Evict]);
            return Some((policy.budgets(draft(subject, evictions_only), Overrides::default()), Vec::new()));
        }
        let open = selected.iter().filter_map(|(at, _)| Some((self.decisions[*at].winner()?, *at)));
        let (winners, members): (Vec<_>, Vec<_>) = open.unzip();
        let policy = self.applicable[winners.into_iter().min()?];
        let size = self.size(&subject, selected.iter().map(|(_, workload)| workload.size_within(selector)));
        // A size does not remember bare pods, so spending the PDB's room on them would make it look shut.
        let is_spent = selected.iter().any(|(_, workload)| workload.name.is_none())
            && self.holder_of(&subject).is_some_and(|copy| {
                copy.settings.limit == pdb.limit
                    && copy.settings.operations == policy.rules.settings.operations
            });
        let is_shut = pdb.limit.desired(size.max(1)) >= size.max(1) && !is_spent;
        let evictions_only =
            pdb.is_managed || is_shut || selected.iter().any(|(_, workload)| workload.is_managed);
        let unreadable = first_unreadable(&selected);
        for member in &members {
            self.decisions[*member].update(Fate::LeftToPdb, unreadable.as_ref());
        }
        if unreadable.is_some() {
            return None;
        }
        let mut overrides = self.overrides(policy, &members, size);
        // What teams add stands beside the workloads' own floors, if they have any.
        if policy.rules.binds() && members.iter().any(|at| self.workloads.all[*at].class == Class::Scalable) {
            overrides = overrides.split_off_surge();
        }
        Some((policy.budgets(draft(subject, evictions_only), overrides), members))
    }

    fn apply_templates(&mut self) {
        let mut proposals = Vec::new();
        let mut groups = BTreeMap::<(usize, &str, &str), Vec<usize>>::new();
        for position in 0..self.workloads.all.len() {
            let (workload, decision) = (&self.workloads.all[position], &self.decisions[position]);
            let unguarded = decision.winner().filter(|_| matches!(decision.fate, Fate::NoBudget));
            let Some(winner) = self.bound_by(position).filter(|_| Safeguard::Floors.holds()).or(unguarded)
            else {
                continue;
            };
            let policy = self.applicable[winner];
            let subject = match (&workload.class, &workload.name, &policy.rules.group_by) {
                (Class::Unreadable(cause), ..) => Err(cause.clone()),
                (Class::Scalable, _, Some(key)) => {
                    for value in policy.values_of(workload) {
                        groups.entry((winner, key, value)).or_default().push(position);
                    }
                    continue;
                }
                (Class::Scalable, Some(name), None) => self.subject_for(name, workload),
                _ => continue,
            };
            match subject {
                Ok(subject) => {
                    let (size, is_managed) =
                        (self.size(&subject, [workload.size].into_iter()), workload.is_managed);
                    proposals.push(self.by_template(policy, subject, size, is_managed, vec![position]));
                }
                Err(cause) => self.decisions[position].update(Fate::NoBudget, Some(&cause)),
            }
        }
        for ((winner, key, value), members) in groups {
            proposals.extend(self.group(self.applicable[winner], key, value, members));
        }
        self.accept(proposals);
    }

    fn group(
        &mut self,
        policy: Applicable<'a>,
        key: &str,
        value: &str,
        members: Vec<usize>,
    ) -> Option<Proposal<'a>> {
        let mut wire = LabelSelector::from(&policy.rules.pods);
        wire.match_labels.get_or_insert_default().insert(key.to_owned(), value.to_owned());
        let selector = Selector::try_from(&wire).ok()?;
        let stem = format!("{}-{value}", key.rsplit('/').next().unwrap_or(key));
        let (subject, selected) =
            (Subject::selecting(&stem, "group", wire), self.workloads.selected_by(&selector));
        let size = self.size(&subject, selected.iter().map(|(_, workload)| workload.size_within(&selector)));
        let evictions_only = selected.iter().any(|(_, workload)| workload.is_managed);
        if let Some(cause) = first_unreadable(&selected) {
            for member in &members {
                self.decisions[*member].update(Fate::NoBudget, Some(&cause));
            }
            return None;
        }
        Some(self.by_template(policy, subject, size, evictions_only, members))
    }

    /// The template's budget, for workloads that have `size` pods between them.
    fn by_template(
        &mut self,
        policy: Applicable<'a>,
        subject: Subject,
        size: u32,
        evictions_only: bool,
        members: Vec<usize>,
    ) -> Proposal<'a> {
        let draft =
            Draft { subject, limit: policy.rules.limit_for(size), evictions_only, frees_unready: false };
        (policy.budgets(draft, self.overrides(policy, &members, size)), members)
    }

    fn overrides(&mut self, policy: Applicable<'a>, members: &[usize], size: u32) -> Overrides {
        let workloads = Vec::from_iter(members.iter().map(|at| &self.workloads.all[*at]));
        Overrides::of(&workloads, policy.rules, size, &mut self.complaints)
    }

    /// A written budget could hold a drain for ever on a pod that has no floor, such as a Job's.
    fn add_ceilings(&mut self) {
        let without_floor =
            |at: usize| self.bound_by(at).filter(|_| !matches!(self.decisions[at].fate, Fate::Generated));
        // A `targetRef` also holds the pods whose owners cannot be read.
        let hidden = (0..self.workloads.all.len()).filter(|at| self.workloads.all[*at].hidden.is_some());
        let of_hidden = hidden.filter_map(without_floor).min();
        let mut proposals = Vec::new();
        for budget in &self.snapshot.budgets {
            let (Author::Person, Some(target), false) =
                (budget.author(self.policies), &budget.settings.target, budget.settings.audit)
            else {
                continue;
            };
            let covered = self.workloads.under(target).into_iter().filter_map(|(at, _)| without_floor(at));
            let may_hide = budget.settings.workload().is_some_and(|owner| owner.name.can_own_anything());
            if let Some(policy) = covered.chain(of_hidden.filter(|_| may_hide)).min() {
                proposals.push((Vec::from_iter(self.applicable[policy].ceiling(budget)), Vec::new()));
            }
        }
        self.accept(proposals);
    }

    fn complain_of_idle_annotations(&mut self) {
        for (workload, decision) in self.workloads.all.iter().zip(&self.decisions) {
            let why = match decision.fate {
                _ if decision.selected_by.is_empty() => "no policy selects the workload",
                Fate::Overridden => "a written budget covers the workload, so set it there",
                Fate::NoBudget | Fate::LeftToPdb => "its policy makes no budget for the workload",
                Fate::Generated | Fate::Frozen(_) | Fate::Unreadable(_) => continue,
            };
            for (key, _) in workload.annotations() {
                workload.complain(&key, why, &mut self.complaints);
            }
        }
    }

    /// A `targetRef` also holds the pods below any unreadable owner that its kind could be above. So
    /// a kind that could be above anything is selected by its labels, where its `/scale` gives them.
    fn subject_for(&self, name: &OwnerName, workload: &Workload<'_>) -> Result<Subject, String> {
        if !name.can_own_anything() {
            return Ok(Subject::workload(name));
        }
        let labels = workload.selector.iter().flat_map(|labels| labels.iter());
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let wire = LabelSelector { match_labels: Some(labels), match_expressions: None };
        let is_exact = |selector: Selector| {
            !selector.is_empty()
                && workload.labels().all(|labels| selector.matches(labels))
                && self.workloads.selected_by(&selector).len() == 1
        };
        if Selector::try_from(&wire).is_ok_and(is_exact) {
            return Ok(Subject::selecting(&name.name, &name.kind, wire));
        }
        let mut hidden = self
            .workloads
            .all
            .iter()
            .filter_map(|other| other.hidden.and_then(|(owner, cause)| Some((&owner.name, cause?))));
        match hidden.find(|(owner, _)| *owner != name) {
            Some((owner, cause)) => Err(format!("{owner}, which {name} may own: {cause}")),
            None => Ok(Subject::workload(name)),
        }
    }

    /// Pods that have just been removed are in none of `sizes`, but an existing budget remembers them.
    fn size(&self, subject: &Subject, sizes: impl Iterator<Item = u32>) -> u32 {
        let remembered = self.holder_of(subject).map_or(0, |existing| existing.size);
        sizes.fold(0, u32::saturating_add).max(remembered)
    }
}

impl<'a> Decision<'a> {
    /// Takes in what one more of a workload's budgets makes of it. A workload stays unreadable once
    /// any of them has found it so, and otherwise stays covered once any of them has been generated.
    fn update(&mut self, fate: Fate<'a>, unreadable: Option<&String>) {
        match (&self.fate, unreadable) {
            (Fate::Unreadable(_), _) | (Fate::Generated, None) => {}
            (_, Some(cause)) => self.fate = Fate::Unreadable(cause.clone()),
            (_, None) => self.fate = fate,
        }
    }
}

impl Applicable<'_> {
    fn selects(&self, workload: &Workload<'_>) -> bool {
        workload.has_template_matching(&self.rules.pods)
            && (self.rules.group_by.is_none() || !self.values_of(workload).is_empty())
    }

    /// The values of `groupByLabel`. A rollout that changes the label has two for a while.
    fn values_of<'w>(&self, workload: &Workload<'w>) -> BTreeSet<&'w str> {
        let labels = workload.labels().filter(|labels| self.rules.pods.matches(*labels));
        labels.filter_map(|labels| labels.label(self.rules.group_by.as_ref()?)).collect()
    }
}

/// A budget over a workload without a readable size would refuse everything, so none is made.
fn first_unreadable(selected: &[(usize, &Workload<'_>)]) -> Option<String> {
    selected.iter().find_map(|(_, workload)| match &workload.class {
        Class::Unreadable(cause) => Some(cause.clone()),
        _ => None,
    })
}
