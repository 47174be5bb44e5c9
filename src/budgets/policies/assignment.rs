//! Which budget each workload should be under. The first rule that applies to it decides:
//!
//! 1. A written budget covers it: that one.
//! 2. PDBs select it: one like each of them.
//! 3. It is scalable: the template's, for itself or for the values of its label.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{
    Policy, Snapshot,
    snapshot::Author,
    wanted::{Applicable, Subject, Wanted},
    workloads::{Class, Workload, Workloads},
};
use crate::{
    budgets::{
        api::{Operation, OwnerName},
        index::pdb::Pdb,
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
}

#[derive(Default)]
pub struct Decision<'a> {
    /// The policies that select the workload, as positions in `applicable`.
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

/// A budget with the workloads that it is for. It is `None` if it would guard nothing.
type Proposal<'a> = (Option<Wanted<'a>>, Vec<usize>);

impl<'a> Assignment<'a> {
    pub fn new(snapshot: &'a Snapshot, policies: &'a [Policy]) -> Self {
        let in_force =
            policies.iter().filter_map(|policy| Some(Applicable { policy, rules: policy.in_force()? }));
        let mut applicable: Vec<_> =
            in_force.filter(|policy| policy.rules.namespaces.matches(&snapshot.labels)).collect();
        applicable.sort_by_key(|applicable| applicable.policy.rank());
        let workloads = Workloads::of(snapshot);
        let decide = |workload| {
            let selecting = applicable.iter().enumerate().filter(|(_, policy)| policy.selects(workload));
            Decision { selected_by: selecting.map(|(position, _)| position).collect(), ..Decision::default() }
        };
        let decisions = workloads.all.iter().map(decide).collect();
        let mut assignment =
            Self { snapshot, policies, workloads, applicable, decisions, wanted: BTreeMap::new() };
        assignment.respect_existing();
        for pdb in &snapshot.pdbs {
            if let Some(proposal) = assignment.follow_pdb(pdb) {
                assignment.accept(proposal);
            }
        }
        assignment.apply_templates();
        assignment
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
        let existing = self.snapshot.budget(&subject.name);
        if selected.is_empty() {
            // The copy outlasts a failover or the pause between two Jobs, and keeps what it remembers.
            let Author::Policy(author) = existing?.author(self.policies) else { return None };
            let policy = self.applicable.iter().find(|applicable| applicable.policy.uid == author.uid)?;
            let evictions_only = existing?.settings.operations.iter().eq([&Operation::Evict]);
            return Some((policy.budget_like(pdb, subject, evictions_only), Vec::new()));
        }
        let open = selected.iter().filter_map(|(at, _)| Some((self.decisions[*at].winner()?, *at)));
        let (winners, members): (Vec<_>, Vec<_>) = open.unzip();
        let policy = self.applicable[winners.into_iter().min()?];
        let size = self.size(&subject, selected.iter().map(|(_, workload)| workload.size_within(selector)));
        let evictions_only = pdb.is_managed
            || pdb.limit.desired(size.max(1)) >= size.max(1)
            || selected.iter().any(|(_, workload)| workload.is_managed);
        let unreadable = first_unreadable(&selected);
        for member in &members {
            self.decisions[*member].update(Fate::LeftToPdb, unreadable.as_ref());
        }
        unreadable.is_none().then(|| (policy.budget_like(pdb, subject, evictions_only), members))
    }

    fn apply_templates(&mut self) {
        let mut proposals = Vec::new();
        let mut groups = BTreeMap::<(usize, &str, &str), Vec<usize>>::new();
        for (position, workload) in self.workloads.all.iter().enumerate() {
            let decision = &self.decisions[position];
            let (Some(winner), Fate::NoBudget) = (decision.winner(), &decision.fate) else {
                continue;
            };
            let policy = self.applicable[winner];
            let outcome = match (&workload.class, &workload.name, &policy.rules.group_by) {
                (Class::Unreadable(cause), ..) => Err(cause.clone()),
                (Class::Scalable, _, Some(key)) => {
                    for value in policy.values_of(workload) {
                        groups.entry((winner, key, value)).or_default().push(position);
                    }
                    Ok(())
                }
                (Class::Scalable, Some(name), None) => self.subject_for(name, workload).map(|subject| {
                    let size = self.size(&subject, [workload.size].into_iter());
                    proposals.push((policy.budget(subject, size, workload.is_managed), vec![position]));
                }),
                _ => Ok(()),
            };
            self.decisions[position].update(Fate::NoBudget, outcome.err().as_ref());
        }
        for ((winner, key, value), members) in groups {
            proposals.extend(self.group(self.applicable[winner], key, value, members));
        }
        for proposal in proposals {
            self.accept(proposal);
        }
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
        let unreadable = first_unreadable(&selected);
        for member in &members {
            self.decisions[*member].update(Fate::NoBudget, unreadable.as_ref());
        }
        unreadable.is_none().then(|| (policy.budget(subject, size, evictions_only), members))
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
        let remembered = self.snapshot.budget(&subject.name).map_or(0, |existing| existing.size);
        sizes.fold(0, u32::saturating_add).max(remembered)
    }

    fn accept(&mut self, (wanted, members): Proposal<'a>) {
        let Some(wanted) = wanted else { return };
        for member in members {
            self.decisions[member].update(Fate::Generated, None);
            self.decisions[member].budgets.push(wanted.name.clone());
        }
        self.wanted.entry(wanted.name.clone()).or_insert(wanted);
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
