//! Gives each wanted budget a name. The digits in a name are a short digest, so two long names of workloads can come to
//! the same. The budget that has a name keeps it, and the other takes the next of its subject's.

use super::{Assignment, Fate, Proposal};
use crate::budgets::policies::{snapshot::Existing, subject::Subject, wanted::Wanted};

/// A budget is looked for under this many names even if none of them is in use, since the budgets that it once had to
/// avoid may be gone.
const NAMES_SEARCHED: usize = 3;

impl<'a> Assignment<'a> {
    /// The generated budget that exists for a subject.
    pub(super) fn holder_of(&self, subject: &Subject) -> Option<&'a Existing> {
        for (tried, name) in (1..).zip(subject.names()) {
            match self.snapshot.budget(&name) {
                Some(existing) if existing.settings.target == subject.target && self.may_change(existing) => {
                    return Some(existing);
                }
                None if tried >= NAMES_SEARCHED => break,
                _ => {}
            }
        }
        None
    }

    pub(super) fn accept(&mut self, proposals: Vec<Proposal<'a>>) {
        let mut newcomers = Vec::new();
        for (budgets, members) in proposals {
            for wanted in budgets {
                match self.holder_of(&wanted.subject) {
                    Some(existing) => self.name(wanted, existing.metadata.name.clone(), &members),
                    None => newcomers.push((wanted, members.clone())),
                }
            }
        }
        for (wanted, members) in newcomers {
            let name = wanted.subject.names().find(|name| self.is_free_for(&wanted, name));
            self.name(wanted, name.unwrap_or_default(), &members);
        }
    }

    fn is_free_for(&self, wanted: &Wanted<'_>, name: &str) -> bool {
        // A tenant could shed a binding policy by writing a budget of the name that it needs.
        let is_taken =
            wanted.role.is_some() && self.snapshot.budget(name).is_some_and(|other| !self.may_change(other));
        !is_taken && self.wanted.get(name).is_none_or(|other| other.subject.target == wanted.subject.target)
    }

    fn name(&mut self, mut wanted: Wanted<'a>, name: String, members: &[usize]) {
        for member in members {
            self.decisions[*member].update(Fate::Generated, None);
            self.decisions[*member].budgets.push(name.clone());
        }
        wanted.name.clone_from(&name);
        self.wanted.entry(name).or_insert(wanted);
    }
}
