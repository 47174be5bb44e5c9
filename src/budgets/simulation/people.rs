//! The people and operators who change the cluster while it is being disrupted, and the pods that fail.

use super::{
    model::{Action, App, Budget, Caller, Choice, Limit, Pod, Rules, SECOND, Shape, Time},
    oracle::policies::Deletion,
    scenario, wire,
    world::World,
};

impl World {
    pub fn any_pod(&mut self, namespace: usize) -> Option<Pod> {
        let index = self.dice.usize(..self.cluster[namespace].pods.len().max(1));
        self.cluster[namespace].pods.values().nth(index).cloned()
    }

    pub fn written_budgets(&self, namespace: usize) -> Vec<String> {
        let written = self.cluster[namespace].budgets.iter().filter(|(_, budget)| budget.policy.is_none());
        written.map(|(name, _)| name.clone()).collect()
    }

    pub fn change_cluster(&mut self) {
        let namespace = self.any_namespace();
        let app = self.dice.usize(..self.cluster[namespace].apps.len());
        let written = self.written_budgets(namespace);
        match (self.dice.u8(..20), self.dice.choice(written)) {
            (0..=3, _) => self.fail_pod(namespace, 500),
            (4 | 5, _) => self.switch_over(namespace),
            (6..=8, _) => self.resize(namespace, app),
            (9..=11, _) => self.release(namespace, app),
            (12, _) if self.setup.features.pdbs => self.toggle_pdb(namespace, app),
            (13, Some(budget)) => self.edit_limit(namespace, &budget),
            (14 | 15, Some(budget)) => self.rename_budget(namespace, budget),
            (16, Some(budget)) => self.audit_for_a_while(namespace, budget),
            (17, _) => self.withdraw_budget(namespace),
            (12 | 18, _) if self.setup.features.policies => self.withdraw_budget(namespace),
            (19, _) if self.setup.features.policies && self.dice.bool() => self.annotate(namespace, app),
            _ => self.write_next_draft(namespace),
        }
    }

    fn annotate(&mut self, namespace: usize, index: usize) {
        let app = &mut self.cluster[namespace].apps[index];
        if matches!(app.shape, Shape::StatefulSet | Shape::Database | Shape::Deployment) {
            app.annotations = scenario::annotations(&mut self.dice, self.setup.features);
            self.store_workload(namespace, index);
        }
    }

    /// The pod is back after `shortest` or longer.
    pub fn fail_pod(&mut self, namespace: usize, shortest: Time) {
        let Some(mut pod) = self.any_pod(namespace).filter(Pod::serves) else { return };
        let name = pod.name.clone();
        self.oracles[namespace].lost(&pod, self.now);
        (pod.status.ready, pod.terminating) = (false, self.one_in(4));
        self.cluster[namespace].pods.insert(name.clone(), pod);
        self.store_pod(namespace, &name);
        let longest = if self.dice.bool() { 10 * SECOND } else { 90 * SECOND };
        self.turn_ready(namespace, &name, shortest..longest.max(2 * shortest));
        self.finish_terminating(namespace, &name);
    }

    /// An operator moves the role of primary, and the old one is evicted right away.
    fn switch_over(&mut self, namespace: usize) {
        let Some(new) =
            self.any_pod(namespace).filter(|pod| pod.serves() && !pod.is_primary && !pod.relabelled)
        else {
            return;
        };
        let Some(old) = self.cluster[namespace].active_pods(new.app).find(|pod| pod.is_primary).cloned()
        else {
            return;
        };
        // The new primary leaves the budget for replicas, which nobody is asked about.
        if self.cluster[namespace].rules_over(&new).any(|rules| rules.choice == Choice::Replicas(new.app)) {
            self.oracles[namespace].lost(&new, self.now);
        }
        for (name, is_primary) in [(&new.name, true), (&old.name, false)] {
            let pod = self.cluster[namespace].pods.get_mut(name).unwrap();
            (pod.is_primary, pod.labelled_at) = (is_primary, self.now);
            self.store_pod(namespace, name);
        }
        self.after(1..500, move |world| world.ask(namespace, &old.name, Action::Evict, Caller::Operator));
    }

    fn resize(&mut self, namespace: usize, index: usize) {
        let App { shape, size, usual_size, is_fixed, .. } = self.cluster[namespace].apps[index];
        match shape {
            _ if is_fixed => {}
            Shape::Bare => {}
            // Its pods go one at a time, as the remembered size falls, and it stays that small.
            Shape::Sharded | Shape::Sizeless => {
                let smaller = size.saturating_sub(1).max(3);
                self.cluster[namespace].apps[index].usual_size = smaller;
                self.set_size(namespace, index, smaller);
            }
            _ => {
                let size = if self.dice.bool() { 0 } else { self.dice.usize(2..=7) };
                self.set_size(namespace, index, size);
                self.after(SECOND..20 * SECOND, move |world| world.set_size(namespace, index, usual_size));
            }
        }
    }

    fn set_size(&mut self, namespace: usize, index: usize, size: usize) {
        let app = &mut self.cluster[namespace].apps[index];
        if app.size == size {
            return;
        }
        if app.size == 0 || size == 0 {
            app.emptied_at = Some(self.now);
        }
        (app.size, app.generation) = (size, app.generation + 1);
        if size == 0 {
            self.oracles[namespace].torn_down(&self.cluster[namespace], index, self.now);
        }
        self.store_workload(namespace, index);
    }

    /// A Deployment gets a new image. A broken one is soon followed by a good one.
    fn release(&mut self, namespace: usize, index: usize) {
        let app = &self.cluster[namespace].apps[index];
        if app.shape != Shape::Deployment || app.sets.len() > 2 {
            return;
        }
        let is_broken = self.one_in(3);
        self.roll(namespace, index, is_broken);
        if is_broken {
            self.after(2 * SECOND..20 * SECOND, move |world| world.roll(namespace, index, false));
        }
    }

    fn toggle_pdb(&mut self, namespace: usize, index: usize) {
        let app = &mut self.cluster[namespace].apps[index];
        if app.shape.states_size() {
            app.pdb = if app.pdb.is_some() { None } else { Some(scenario::pdb(&mut self.dice)) };
            self.store_pdb(namespace, index);
        }
    }

    /// Puts right what only a person can, before the calm.
    pub fn clear_up(&mut self, namespace: usize) {
        for (index, app) in self.cluster[namespace].apps.clone().into_iter().enumerate() {
            self.set_size(namespace, index, app.usual_size);
            if app.sets.last().is_some_and(|set| set.is_broken) {
                self.roll(namespace, index, false);
            }
        }
        // Where no object says that fewer pods are wanted, `minAvailable` holds them, and glass is broken.
        let found = &self.cluster[namespace];
        let has_minimum =
            found.budgets.values().any(|budget| matches!(budget.rules.limit, Limit::MinAvailable(_)));
        let is_held = |pod: &&Pod| {
            let app = &found.apps[pod.app];
            has_minimum && pod.slot >= app.size && !app.shape.states_size()
        };
        for pod in Vec::from_iter(found.pods.values().filter(is_held).cloned()) {
            self.break_glass(&pod);
        }
    }

    /// The new pod of a single replica can take the role of primary from the old one. A budget by role that can never
    /// spare its only pod then holds the rollout, as it would have to if the roles were the other way round.
    pub fn release_last_of_role(&mut self, namespace: usize) {
        let found = &self.cluster[namespace];
        let is_held = |pod: &&Pod| {
            let app = &found.apps[pod.app];
            let is_shut =
                |rules: &Rules| matches!(rules.choice, Choice::Replicas(_)) && rules.limit.required(1) > 0;
            let is_outdated = app.sets.last().is_some_and(|newest| newest.revision != pod.revision);
            app.shape == Shape::Deployment
                && app.size == 1
                && is_outdated
                && found.active_pods(pod.app).any(|other| other.is_primary && other.serves())
                && found.rules_over(pod).any(is_shut)
        };
        for pod in Vec::from_iter(found.pods.values().filter(is_held).cloned()) {
            self.break_glass(&pod);
        }
    }

    fn break_glass(&mut self, pod: &Pod) {
        self.oracles[pod.namespace].lost(pod, self.now);
        self.cluster[pod.namespace].pods.remove(&pod.name);
        self.store_pod(pod.namespace, &pod.name);
    }

    /// Creates a budget, or gives one other rules.
    pub fn write_budget(&mut self, namespace: usize, name: &str, rules: Rules) {
        let uid = self.next_serial();
        let found = &mut self.cluster[namespace];
        let manifest = wire::manifest(name, &rules, found);
        let budget = found.budgets.entry(name.to_owned()).or_insert_with(|| Budget::new(uid, rules));
        // Settings are annotations, which have no generation.
        budget.generation += u32::from(budget.rules.limit != rules.limit);
        (budget.rules, budget.manifest) = (rules, manifest.into());
        self.note_new_count(namespace);
        self.store_budget(namespace, name);
        self.review_written_budget(namespace, name);
    }

    /// A budget that is made or edited during a scale-down remembers the pods that were about to go.
    pub fn note_new_count(&mut self, namespace: usize) {
        let is_remembered = |app: &App| !app.shape.states_size() || app.shape == Shape::CloneSet;
        let apps = &self.cluster[namespace].apps;
        self.may_need_recount |= apps.iter().any(|app| is_remembered(app) && app.generation > 1);
    }

    /// Writes a budget that the namespace does not have, if one of its drafts is left.
    pub fn write_next_draft(&mut self, namespace: usize) {
        let written = self.written_budgets(namespace);
        let is_in_use = |draft: usize| written.iter().any(|name| name.ends_with(&format!("budget{draft}")));
        if let Some(draft) = (0..self.drafts[namespace].len()).find(|draft| !is_in_use(*draft)) {
            self.write_budget(namespace, &format!("budget{draft}"), self.drafts[namespace][draft]);
        }
    }

    fn edit_limit(&mut self, namespace: usize, name: &str) {
        let rules = self.cluster[namespace].budgets[name].rules;
        let limit = scenario::limit(&mut self.dice, &self.cluster[namespace], &rules);
        self.write_budget(namespace, name, Rules { limit, ..rules });
    }

    pub fn set_audit(&mut self, namespace: usize, name: &str, audit: bool) {
        if let Some(budget) = self.cluster[namespace].budgets.get(name) {
            self.write_budget(namespace, name, Rules { audit, ..budget.rules });
        }
    }

    fn audit_for_a_while(&mut self, namespace: usize, name: String) {
        self.set_audit(namespace, &name, true);
        self.after(100..25 * SECOND, move |world| world.set_audit(namespace, &name, false));
    }

    /// Deletes a written or a generated budget, and most often writes one later.
    fn withdraw_budget(&mut self, namespace: usize) {
        let Some(name) = self.dice.choice(self.cluster[namespace].budgets.keys()).cloned() else { return };
        // The admission policy keeps tenants from those of a binding policy.
        if self.cluster[namespace].budgets[&name].rules.role.is_some() {
            return;
        }
        self.ask_to_delete_budget(namespace, name);
        if !self.one_in(4) {
            self.after(SECOND..25 * SECOND, move |world| world.write_next_draft(namespace));
        }
    }

    /// Makes an equal budget under another name, and deletes the old one: soon after, or once the new one
    /// has a status. The new name comes before or after the others.
    fn rename_budget(&mut self, namespace: usize, old: String) {
        let (rules, era) = (self.cluster[namespace].budgets[&old].rules, self.era);
        let draft = old.rsplit('-').next().unwrap();
        let new = format!("{}{}-{draft}", if self.dice.bool() { "a" } else { "z" }, self.next_serial());
        self.write_budget(namespace, &new, Rules { audit: false, ..rules });
        if self.dice.bool() {
            self.hand_over(namespace, old, new, era);
        } else {
            let delay = if self.dice.bool() { 0..20 } else { 20..5 * SECOND };
            self.after(delay, move |world| {
                if world.era == era {
                    world.delete_budget(namespace, &old, Deletion::AtOwnRisk);
                }
            });
        }
        self.after(0..300, move |world| world.make_requests_in(namespace));
    }

    fn hand_over(&mut self, namespace: usize, old: String, new: String, era: u32) {
        self.after(5..200, move |world| {
            let budgets = &world.cluster[namespace].budgets;
            let (Some(leaving), Some(heir), true) = (budgets.get(&old), budgets.get(&new), world.era == era)
            else {
                return;
            };
            if heir.status.is_none() {
                return world.hand_over(namespace, old, new, era);
            }
            world.oracles[namespace].handed_over(leaving, heir);
            world.delete_budget(namespace, &old, Deletion::AtOwnRisk);
        });
    }

    pub fn delete_budget(&mut self, namespace: usize, name: &str, deletion: Deletion) {
        let Some(gone) = self.cluster[namespace].budgets.remove(name) else { return };
        self.store_budget(namespace, name);
        let verdict =
            self.oracles[namespace].check_hand_over(&self.cluster, namespace, &gone, deletion, self.now);
        if let Err(flaw) = verdict {
            self.found_unsafe(namespace, flaw);
        }
    }

    /// Has a budget forget the sizes that it remembers. The oracle has to be told apart from this.
    pub fn annotate_for_recount(&mut self, namespace: usize, name: &str) {
        let token = self.next_serial();
        let budget = self.cluster[namespace].budgets.get_mut(name).unwrap();
        budget.manifest = wire::with_recount(&budget.manifest, token).into();
        self.store_budget(namespace, name);
    }
}
