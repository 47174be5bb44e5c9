//! BudgetPolicies: the people who write them, and the API server's side of what levee writes for them.

use std::rc::Rc;

use serde_json::json;

use super::{model::Budget, oracle::policies::Deletion, scenario, wire, world::World};
use crate::budgets::{
    api::{Metadata, PodUnavailableBudget, Spec},
    policies::{
        Step,
        io::{Call, Reply},
    },
    replica::io::WriteError,
};

/// The second has a `podSelector`, and so outranks the first.
const NAMES: [&str; 2] = ["default", "first-app"];

impl World {
    /// Creates, edits or deletes a policy.
    pub fn change_policy(&mut self) {
        let is_default = !self.cluster.policies.contains_key(NAMES[0]) || !self.one_in(3);
        let (name, uid) = (NAMES[usize::from(!is_default)], self.next_serial());
        let is_deleted = self.one_in(3);
        match self.cluster.policies.get_mut(name) {
            Some(_) if is_deleted => _ = self.cluster.policies.remove(name),
            Some(policy) => {
                policy.template = scenario::template(&mut self.dice, self.setup.features);
                policy.binding ^= self.dice.u8(..4) == 0;
                policy.generation += 1;
            }
            None => {
                let only_app = if is_default { None } else { Some(0) };
                let policy = scenario::policy(&mut self.dice, self.setup.features, uid, only_app);
                self.cluster.policies.insert(name.to_owned(), policy);
            }
        }
        for oracle in &mut self.oracles {
            oracle.policies_changed(self.now);
        }
        self.store_policy(name);
    }

    /// Without any policy levee watches for nothing, so what a restore or a change of leader has left of the
    /// last one's budgets is the garbage collector's. While there is a policy, levee has to clear up by itself.
    pub fn collect_garbage(&mut self, namespace: usize) {
        if !self.cluster.policies.is_empty() {
            return;
        }
        for (name, budget) in self.cluster[namespace].budgets.clone() {
            if budget.policy.is_some() {
                self.delete_budget(namespace, &name, Deletion::AtOwnRisk);
            }
        }
    }

    pub fn serve_policies(&mut self, peer: usize, call: Call) -> Reply {
        match call {
            Call::Plan(job) => Reply::Planned(Box::new(job.run())),
            Call::ListPolicies => Reply::Policies(Ok(self
                .cluster
                .policies
                .values()
                .map(|policy| policy.uid.to_string())
                .collect())),
            Call::Write(namespace, step) => {
                Reply::Written(self.take_step(peer, wire::namespace_number(&namespace), &step))
            }
            Call::WriteStatus { name, version, status } => {
                let policy = self
                    .cluster
                    .policies
                    .get_mut(&name)
                    .filter(|policy| version.parse() == Ok(policy.version));
                let Some(policy) = policy else { return Reply::StatusWritten(Err(WriteError::Conflict)) };
                policy.status = Some(json!(status));
                self.totals.writes += 1;
                self.store_policy(&name);
                Reply::StatusWritten(Ok(()))
            }
        }
    }

    fn take_step(
        &mut self,
        peer: usize,
        namespace: usize,
        step: &Step,
    ) -> Result<Option<Box<PodUnavailableBudget>>, WriteError> {
        let Metadata { name, uid, resource_version, .. } = step.metadata();
        let existing = self.cluster[namespace].budgets.get(name);
        let is_as_planned = match step {
            Step::Create(_) => existing.is_none(),
            Step::Replace(_) | Step::Delete(_) => existing.is_some_and(|budget| {
                (uid.parse(), resource_version.parse()) == (Ok(budget.uid), Ok(budget.version))
            }),
        };
        if !is_as_planned {
            return Err(WriteError::Conflict);
        }
        if existing.is_some_and(|budget| budget.policy.is_none()) {
            self.found_unsafe(namespace, format!("levee has changed {name}, which a person wrote"));
        }
        self.trace(|_| format!("replica {peer} writes for a policy"));
        self.totals.writes += 1;
        match step {
            Step::Delete(_) => {
                let is_untroubled = self.peers[peer].is_untroubled(self.now);
                self.delete_budget(namespace, name, Deletion::ByLevee { is_untroubled });
                Ok(None)
            }
            Step::Create(budget) | Step::Replace(budget) => {
                self.write_generated(namespace, &budget.0, &budget.1);
                Ok(Some(Box::new(wire::budget(&self.cluster[namespace].budgets[name]))))
            }
        }
    }

    fn write_generated(&mut self, namespace: usize, metadata: &Metadata, spec: &Spec) {
        let manifest =
            Rc::new(wire::Manifest { metadata: metadata.clone(), spec: spec.clone(), status: None });
        let (rules, uid) = (wire::generated_rules(&manifest), self.next_serial());
        let budget = self.cluster[namespace].budgets.entry(metadata.name.clone()).or_insert_with(|| {
            self.totals.generated += 1;
            Budget { manifest: manifest.clone(), ..Budget::new(uid, rules) }
        });
        budget.generation += u32::from(json!(budget.manifest.spec) != json!(spec));
        budget.policy = Some(metadata.owner_references[0].uid.parse().unwrap());
        (budget.rules, budget.manifest) = (rules, manifest);
        self.note_new_count(namespace);
        self.store_budget(namespace, &metadata.name);
    }
}

#[test]
fn only_the_last_policys_budgets_are_left_to_the_garbage_collector() {
    for has_other_policy in [false, true] {
        let mut world = World::new(0);
        if has_other_policy {
            world.change_policy();
        }
        let orphan = Budget { policy: Some(1), ..Budget::new(2, world.drafts[0][0]) };
        world.cluster[0].budgets.insert("orphan".into(), orphan);
        world.collect_garbage(0);
        assert_eq!(world.cluster[0].budgets.contains_key("orphan"), has_other_policy);
    }
}
