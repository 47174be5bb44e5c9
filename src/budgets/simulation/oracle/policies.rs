//! Which budgets the policies call for, and whether a hand-over has left an application unguarded.

use super::{Oracle, knowledge::LONGEST_OUTAGE};
use crate::budgets::simulation::model::{
    Budget, Choice, Cluster, Limit, Policy, Role, Rules, SECOND, Shape, Time,
};

/// A replica that no fault touches acts on a plan that is no older than this.
const LONGEST_PLAN: Time = 5 * SECOND;

/// A budget that has been deleted.
pub struct Departure {
    time: Time,
    choice: Choice,
    by_levee: bool,
}

/// Who deletes a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// A person, who was warned or whom no replica answered.
    AtOwnRisk,
    /// A person, once a replica has answered without a warning.
    Reviewed {
        is_untroubled: bool,
    },
    ByLevee {
        is_untroubled: bool,
    },
}

/// The policy that an application belongs to.
fn winner(cluster: &Cluster, namespace: usize, app: usize) -> Option<&Policy> {
    let selects = |policy: &&Policy| {
        (cluster[namespace].is_production || !policy.only_production)
            && policy.only_app.is_none_or(|only| only == app)
    };
    let mut selecting = Vec::from_iter(cluster.policies.values().filter(selects));
    if selecting.iter().any(|policy| !policy.template.audit) {
        selecting.retain(|policy| policy.binds() || !policy.binding);
    }
    // Of equals the first is taken, and they are in the order of their names.
    selecting
        .into_iter()
        .min_by_key(|policy| (!policy.binding, policy.only_app.is_none(), !policy.only_production))
}

/// The deadline that no budget of a tenant's can keep a pod of the application beyond.
pub fn binding_deadline(cluster: &Cluster, namespace: usize, app: usize) -> Option<Time> {
    winner(cluster, namespace, app).filter(|policy| policy.binds())?.template.deadline
}

/// The budgets that a policy has for an application, ceilings aside, each with the policy's UID.
fn by_policy(cluster: &Cluster, namespace: usize, index: usize, is_overridden: bool) -> Vec<(Rules, u64)> {
    let app = &cluster[namespace].apps[index];
    let Some(policy) = winner(cluster, namespace, index) else { return Vec::new() };
    if matches!(app.shape, Shape::Sizeless | Shape::Bare) || (is_overridden && !policy.binds()) {
        return Vec::new();
    }
    let mut own = Rules { choice: Choice::App(index), ..policy.template };
    own.evictions_only |= app.shape == Shape::Database;
    own.surge = app.annotations.surge.unwrap_or(own.surge);
    own.role = policy.binds().then_some(Role::Floor);
    let copy = app.pdb.filter(|_| !is_overridden).map(|pdb| Rules {
        limit: Limit::MaxUnavailable(pdb.max_unavailable),
        evictions_only: own.evictions_only || pdb.max_unavailable == 0,
        ..own
    });
    let (limit, freeze) =
        (app.annotations.max_unavailable.map(Limit::MaxUnavailable), app.annotations.freeze);
    if !policy.binds() {
        let rules = copy.unwrap_or(own);
        let (limit, audit) = (limit.unwrap_or(rules.limit), app.annotations.audit.unwrap_or(rules.audit));
        return vec![(Rules { limit, audit, freeze: freeze.or(rules.freeze), ..rules }, policy.uid)];
    }
    let limit =
        limit.filter(|limit| *limit != own.limit && limit.required(app.size) >= own.limit.required(app.size));
    let freeze = freeze.filter(|_| freeze != own.freeze);
    let team = (limit.is_some() || freeze.is_some()).then(|| Rules {
        limit: limit.unwrap_or(own.limit),
        freeze,
        outside_window: None,
        deadline: None,
        role: Some(Role::Team),
        ..own
    });
    [Some(own), copy, team].into_iter().flatten().map(|rules| (rules, policy.uid)).collect()
}

/// Once all is calm, each application must have just the generated budgets that the policies call for.
pub fn check_generated(cluster: &Cluster, namespace: usize) -> Result<(), String> {
    let budgets = &cluster[namespace].budgets;
    for app in 0..cluster[namespace].apps.len() {
        let covering = || budgets.values().filter(|budget| budget.rules.choice.has_app(app));
        // A budget by role does not cover an application whose only pod is its primary.
        let covers_a_pod =
            |budget: &Budget| cluster[namespace].active_pods(app).any(|pod| budget.rules.choice.covers(pod));
        let is_overridden = covering().any(|budget| budget.policy.is_none() && covers_a_pod(budget));
        let expected = by_policy(cluster, namespace, app, is_overridden);
        // A `targetRef` and the application's selector mean the same here.
        let generated =
            covering().filter(|budget| budget.rules.role != Some(Role::Ceiling)).filter_map(|budget| {
                let choice = match budget.rules.choice {
                    Choice::Target(app) => Choice::App(app),
                    choice => choice,
                };
                Some((Rules { choice, ..budget.rules }, budget.policy?))
            });
        let generated = Vec::from_iter(generated);
        if generated.len() != expected.len() || !expected.iter().all(|budget| generated.contains(budget)) {
            return Err(format!(
                "app{app} has the generated budgets {generated:?}, and should have {expected:?}"
            ));
        }
    }
    Ok(())
}

/// Once all is calm, each policy's status must say so, and count its budgets.
pub fn check_statuses(cluster: &Cluster) -> Result<(), String> {
    for (name, policy) in &cluster.policies {
        let budgets = cluster.namespaces.iter().flat_map(|namespace| namespace.budgets.values());
        let owned = budgets.filter(|budget| budget.policy == Some(policy.uid)).count();
        let mut covered = 0;
        for namespace in &cluster.namespaces {
            let own = || namespace.budgets.values().filter(|budget| budget.policy == Some(policy.uid));
            let limits = || own().filter(|budget| budget.rules.role != Some(Role::Ceiling));
            covered += (0..namespace.apps.len())
                .filter(|app| limits().any(|it| it.rules.choice.has_app(*app)))
                .count();
        }
        let status = policy.status.clone().unwrap_or_default();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let is_ready =
            conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        let is_current = status["observedGeneration"] == policy.generation;
        if !is_ready || !is_current || status["budgets"] != owned || status["covered"] != covered {
            return Err(format!("policy {name} has {owned} budgets, and says {status}"));
        }
    }
    Ok(())
}

impl Oracle {
    pub fn policies_changed(&mut self, now: Time) {
        self.policies_changed = now;
    }

    /// Checks that whatever `gone` guarded, and a policy selects, is under another budget that has a
    /// status. `cluster` no longer has `gone`.
    pub fn check_hand_over(
        &mut self,
        cluster: &Cluster,
        namespace: usize,
        gone: &Budget,
        deletion: Deletion,
        now: Time,
    ) -> Result<(), String> {
        let verdict = match deletion {
            Deletion::AtOwnRisk => None,
            Deletion::Reviewed { is_untroubled } | Deletion::ByLevee { is_untroubled } => {
                self.unguarded_app(cluster, namespace, gone, is_untroubled, now)
            }
        };
        let by_levee = matches!(deletion, Deletion::ByLevee { .. });
        self.departures.push(Departure { time: now, choice: gone.rules.choice, by_levee });
        match verdict {
            Some(app) => Err(format!("app{app} is unguarded without budget {} ({deletion:?})", gone.uid)),
            None => Ok(()),
        }
    }

    fn unguarded_app(
        &self,
        cluster: &Cluster,
        namespace: usize,
        gone: &Budget,
        is_untroubled: bool,
        now: Time,
    ) -> Option<usize> {
        let horizon = now.saturating_sub(if is_untroubled { LONGEST_PLAN } else { LONGEST_OUTAGE });
        let was_known = self.records.get(&gone.uid).is_some_and(|record| record.rules.began_before(horizon));
        if self.policies_changed >= horizon || (gone.policy.is_none() && !was_known) {
            return None;
        }
        (0..cluster[namespace].apps.len()).find(|app| {
            // Without a template to go by, a budget is seen to cover an application only through its pods.
            let has_template = matches!(
                cluster[namespace].apps[*app].shape,
                Shape::StatefulSet | Shape::Database | Shape::Deployment
            );
            let needs_pods =
                !has_template || matches!(gone.rules.choice, Choice::Replicas(_) | Choice::Even(_));
            let is_hidden = needs_pods && self.has_replicas[*app].since(horizon).any(|has| !has);
            // The replica may have counted on a budget that somebody else has deleted meanwhile.
            let has_lost_heir = self.departures.iter().any(|departure| {
                departure.time >= horizon
                    && departure.choice.has_app(*app)
                    && !(departure.by_levee && is_untroubled)
            });
            // Nothing that a tenant writes takes the place of a floor.
            let needs_floor =
                gone.policy.is_some() && winner(cluster, namespace, *app).is_some_and(Policy::binds);
            let is_heir = |budget: &Budget| {
                budget.rules.choice.has_app(*app)
                    && budget.status.is_some()
                    && (budget.policy.is_some() || !needs_floor)
            };
            gone.rules.choice.has_app(*app)
                && gone.rules.role != Some(Role::Ceiling)
                && !by_policy(cluster, namespace, *app, false).is_empty()
                && !(is_hidden || has_lost_heir || cluster[namespace].budgets.values().any(is_heir))
        })
    }
}
