//! Judges each admission in one namespace by the model alone.
//!
//! A pod is *safe* if it serves and no admitted request is on its way to it. Admitting a safe pod must
//! leave enough other safe ones in each of its budgets. The documented exceptions to the promise are
//! *excuses*. Each lasts only while the answering replica had not been told, and never beyond a limit
//! that [`knowledge`] states. [`histories`] shows where each of them ends.

mod counts;
mod histories;
mod knowledge;
pub mod policies;
mod settings;
mod sizes;
mod wishes;

use std::collections::{BTreeMap, BTreeSet};

use self::{knowledge::Timeline, settings::Turns, sizes::Sizes};
pub use self::{
    knowledge::{Knowledge, LONGEST_LAG, Path},
    sizes::{group_sizes, total},
};
use super::model::{
    Action, Budget, Caller, Choice, Container, Drain, MAX_APPS, Namespace, Pod, Role, Rules, SECOND, Time,
};

/// A change that has shown for this long excuses nothing, so it is forgotten.
const MEMORY: Time = 80 * SECOND;
/// A replica that answers this quickly has not given up on storing a reservation.
const PROMPT: Time = SECOND;

#[derive(Default)]
pub struct Oracle {
    /// By the budget's UID.
    records: BTreeMap<u64, Record>,
    sizes: Timeline<Sizes>,
    admissions: Vec<Admission>,
    losses: Vec<Loss>,
    /// The slots whose pod was disrupted and is not back yet, with the budgets that had agreed.
    vacated: BTreeMap<(usize, usize), BTreeSet<u64>>,
    /// By the pod's UID, when a request first came that levee refused, or held and that then came to nothing.
    first_refusals: BTreeMap<u64, Time>,
    /// By the pod's UID, when those of them came that a fault may have ended after their reservation was stored.
    failures: BTreeMap<u64, Vec<Time>>,
    /// By the pod's UID, when its gate last said yes.
    yeses: BTreeMap<u64, Time>,
    /// By application, when one of its pods last began to serve or changed its labels, or it was emptied.
    last_changes: BTreeMap<usize, Time>,
    /// By application, since when it has had all its pods, Ready or not.
    complete_since: BTreeMap<usize, Time>,
    /// By application, whether it has a pod besides its primary.
    has_replicas: [Timeline<bool>; MAX_APPS],
    /// The budgets that have been deleted.
    departures: Vec<policies::Departure>,
    /// When a policy was last created, changed or deleted.
    policies_changed: Time,
    pub wishes: wishes::Wishes,
    /// How many admissions only a deadline has excused.
    pub forced: u64,
}

/// What the oracle remembers of one budget.
#[derive(Default)]
struct Record {
    rules: Timeline<Rules>,
    deleted: Option<Time>,
    learning: sizes::Learning,
    last_admission: Option<Time>,
    turns: Turns,
}

/// Names a pod, also after it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PodId {
    uid: u64,
    app: usize,
    slot: usize,
}

impl From<&Pod> for PodId {
    fn from(pod: &Pod) -> Self {
        Self { uid: pod.uid, app: pod.app, slot: pod.slot }
    }
}

/// A pod that stopped counting without anybody being asked.
struct Loss {
    pod: PodId,
    time: Time,
    /// Its workload was scaled to zero.
    is_teardown: bool,
    /// When the pod itself showed that it is going. `None` until a torn-down pod is deleted.
    shown: Option<Time>,
}

struct Admission {
    request: u64,
    pod: PodId,
    action: Action,
    /// An update lands only on this version of the pod.
    version: Option<u64>,
    arrived: Time,
    answered: Time,
    /// The budgets that must have reserved for it.
    reserved_in: BTreeSet<u64>,
    /// The budgets whose limit it may pass, because of its caller or of a deadline.
    passes_limit_of: BTreeSet<u64>,
    /// The budgets in which its pod's gang was down already.
    followed_gang_in: BTreeSet<u64>,
    took_safe_pod: bool,
    is_in_flight: bool,
    /// When the last of its effects showed in the pod's object.
    shown: Option<Time>,
}

/// An admitted request.
pub struct Case<'a> {
    pub request: u64,
    pub pod: &'a Pod,
    pub action: Action,
    pub caller: Caller,
    pub knowledge: &'a Knowledge,
    /// Every drain so far.
    pub drains: &'a [Drain],
    /// How far the wall clock of the answering replica is ahead.
    pub skew: i64,
    /// Nothing else is going to refuse it.
    pub lands: bool,
}

/// What a rightly admitted request did to the budgets that bound it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    Nothing,
    /// It took a safe pod.
    Room,
    /// It took a safe pod, and left a budget at its limit.
    LastRoom,
}

impl Case<'_> {
    /// Whether a budget with these rules counts the request without ever holding it.
    fn is_exempt_from(&self, rules: &Rules, namespace: &Namespace) -> bool {
        let is_delete = self.action == Action::Delete;
        match self.caller {
            Caller::Operator => rules.exempts_operator,
            Caller::ReplicaSetController | Caller::StatefulSetController => {
                let is_own = namespace.apps[self.pod.app].shape.controller() == self.caller;
                is_delete && is_own && rules.frees_rollouts
            }
            Caller::Autoscaler => self.deletes_from_drained_node(),
            Caller::Administrator => rules.admits_forced_drains && self.deletes_from_drained_node(),
            Caller::Person | Caller::Levee => false,
        }
    }

    fn deletes_from_drained_node(&self) -> bool {
        let is_on = |drain: &Drain| drain.zone == self.pod.zone() && drain.until >= self.knowledge.arrived;
        self.action == Action::Delete && self.drains.iter().any(is_on)
    }
}

impl Oracle {
    /// Takes in any change to the namespace.
    pub fn observe(&mut self, namespace: &Namespace, now: Time) {
        self.observe_budgets(namespace, now);
        self.observe_sizes(namespace, now);
        for pod in namespace.pods.values() {
            let emptied = namespace.apps[pod.app].emptied_at.unwrap_or(0);
            let last = self.last_changes.entry(pod.app).or_default();
            *last = (*last).max(pod.status.ready_since).max(pod.labelled_at).max(emptied);
        }
        for app in 0..namespace.apps.len() {
            self.has_replicas[app]
                .set(now, namespace.active_pods(app).any(|pod| !pod.is_primary && !pod.relabelled));
        }
        for loss in self.losses.iter_mut().filter(|loss| loss.shown.is_none()) {
            if !namespace.active_pods(loss.pod.app).any(|pod| pod.uid == loss.pod.uid) {
                loss.shown = Some(now);
            }
        }
        for admission in &mut self.admissions {
            if !admission.is_in_flight && admission.shown.is_none() {
                let pod = namespace.pods.values().find(|pod| pod.uid == admission.pod.uid);
                if pod.is_none_or(|pod| pod.terminating || pod.runs_its_spec()) {
                    admission.shown = Some(now);
                }
            }
        }
        for pod in namespace.pods.values() {
            if self.vacated.contains_key(&(pod.app, pod.slot)) && self.is_safe(namespace, pod) {
                self.vacated.remove(&(pod.app, pod.slot));
            }
        }
    }

    fn observe_budgets(&mut self, namespace: &Namespace, now: Time) {
        for (uid, record) in self.records.iter_mut().filter(|(_, record)| record.deleted.is_none()) {
            record.deleted = namespace.budgets.values().all(|budget| budget.uid != *uid).then_some(now);
        }
        for budget in namespace.budgets.values() {
            let record = self.records.entry(budget.uid).or_default();
            record.learning.observe(budget.generation, now);
            // What a budget admits in audit mode follows no order of zones, gates or deadlines.
            if record.rules.set(now, budget.rules) && budget.rules.audit {
                record.turns = Turns::default();
                for agreed in self.vacated.values_mut() {
                    agreed.remove(&budget.uid);
                }
            }
        }
    }

    /// `old` is deleted only now that `heir` has a status. So there is no moment at which neither binds,
    /// however far a replica is behind.
    pub fn handed_over(&mut self, old: &Budget, heir: &Budget) {
        let never_differed = self.records[&heir.uid].rules.since(0).all(|rules| *rules == old.rules);
        if never_differed {
            let rules = self.records[&old.uid].rules.clone();
            self.records.entry(heir.uid).or_default().rules = rules;
        }
    }

    /// The pod has failed, or has left a budget, and nobody was asked.
    pub fn lost(&mut self, pod: &Pod, now: Time) {
        self.losses.push(Loss { pod: pod.into(), time: now, is_teardown: false, shown: Some(now) });
    }

    /// The application has been scaled to zero.
    pub fn torn_down(&mut self, namespace: &Namespace, app: usize, now: Time) {
        for pod in namespace.active_pods(app) {
            self.losses.push(Loss { pod: pod.into(), time: now, is_teardown: true, shown: None });
        }
    }

    pub fn refused(&mut self, pod: &Pod, arrived: Time) {
        self.first_refusals.entry(pod.uid).or_insert(arrived);
    }

    /// The caller of a request has hung up, or a replica that a fault touches has refused it after a while.
    pub fn failed(&mut self, pod: &Pod, arrived: Time) {
        self.refused(pod, arrived);
        self.failures.entry(pod.uid).or_default().push(arrived);
    }

    pub fn gate_said_yes(&mut self, pod: u64, now: Time) {
        self.yeses.insert(pod, now);
    }

    pub fn landed(&mut self, request: u64) {
        if let Some(admission) = self.admissions.iter_mut().find(|admission| admission.request == request) {
            admission.is_in_flight = false;
        }
    }

    /// After a restore every budget is new, and nothing that was admitted before it binds anybody.
    pub fn restored(&mut self, namespace: &Namespace, now: Time) {
        self.records.clear();
        self.vacated.clear();
        self.admissions.clear();
        self.policies_changed = now;
        // The backup may show a pod as Ready whose restart is under way, or one that is yet to turn Ready
        // between two restarts.
        let is_misleading = |pod: &&Pod| match pod.container {
            Container::Starting { image, .. } if image != pod.image => true,
            _ => pod.status.ready && !pod.serves(),
        };
        for pod in namespace.pods.values().filter(is_misleading) {
            self.admissions.push(Admission {
                request: 0,
                pod: pod.into(),
                action: Action::SetImage(pod.image),
                version: None,
                arrived: now,
                answered: now,
                reserved_in: BTreeSet::new(),
                passes_limit_of: BTreeSet::new(),
                followed_gang_in: BTreeSet::new(),
                took_safe_pod: false,
                is_in_flight: false,
                shown: None,
            });
        }
        self.observe(namespace, now);
        for record in self.records.values_mut() {
            record.learning.restored();
        }
    }

    fn is_safe(&self, namespace: &Namespace, pod: &Pod) -> bool {
        let is_coming = |other: &Admission| {
            other.is_in_flight
                && other.pod.uid == pod.uid
                && other.version.is_none_or(|version| version == pod.version)
        };
        pod.serves() && namespace.apps[pod.app].size > 0 && !self.admissions.iter().any(is_coming)
    }

    /// The error says what is wrong with having admitted the request.
    pub fn admit(&mut self, namespace: &Namespace, case: &Case<'_>, now: Time) -> Result<Cost, String> {
        let Case { pod, action, knowledge, .. } = *case;
        self.admissions.retain(|admission| admission.shown.is_none_or(|shown| now < shown + MEMORY));
        self.losses.retain(|loss| now < loss.time + MEMORY);

        let is_safe = self.is_safe(namespace, pod);
        let (mut reserved_in, mut passes_limit_of) = (BTreeSet::new(), BTreeSet::new());
        let (mut followed_gang_in, mut cost) = (BTreeSet::new(), Cost::Nothing);
        for budget in namespace.budgets.values().filter(|budget| budget.rules.choice.covers(pod)) {
            self.check_route(budget, case)?;
            let is_exempt = self.believed(budget, case).any(|rules| case.is_exempt_from(rules, namespace))
                || (case.caller == Caller::Administrator
                    && self.imposed(budget, case).iter().any(|rules| case.is_exempt_from(rules, namespace)));
            if is_exempt || self.passed_deadline(namespace, budget, case, now).is_some() {
                passes_limit_of.insert(budget.uid);
            }
            if !self.binds(namespace, budget, case) {
                continue;
            }
            if is_safe && self.counted_since(namespace, budget, case).is_none() {
                followed_gang_in.insert(budget.uid);
            }
            // An exempt caller passes even if its reservation cannot be stored.
            if !is_exempt || (knowledge.is_untroubled && now < knowledge.arrived + PROMPT) {
                reserved_in.insert(budget.uid);
            }
            if is_safe && !is_exempt {
                let is_at_limit = self.check_budget(namespace, budget, case, now)?;
                cost = if is_at_limit || cost == Cost::LastRoom { Cost::LastRoom } else { Cost::Room };
            }
        }
        if !case.lands {
            return Ok(Cost::Nothing);
        }
        if is_safe && pod.status.ready_since < knowledge.arrived {
            self.vacate(namespace, pod, &reserved_in - &passes_limit_of);
        }
        self.admissions.push(Admission {
            request: case.request,
            pod: pod.into(),
            action,
            version: action.is_update().then_some(pod.version),
            arrived: knowledge.arrived,
            answered: now,
            reserved_in,
            passes_limit_of,
            followed_gang_in,
            took_safe_pod: is_safe,
            is_in_flight: true,
            shown: None,
        });
        Ok(cost)
    }

    /// The versions of a budget that the replica may have gone by.
    fn believed(&self, budget: &Budget, case: &Case<'_>) -> impl Iterator<Item = &Rules> {
        self.records[&budget.uid].rules.since(case.knowledge.budgets_horizon())
    }

    /// Those of a binding policy's budgets over the pod, whose ways out apply to `budget` too. None apply to a floor.
    fn imposed(&self, budget: &Budget, case: &Case<'_>) -> Vec<&Rules> {
        if self.believed(budget, case).all(|rules| rules.role == Some(Role::Floor)) {
            return Vec::new();
        }
        let horizon = case.knowledge.budgets_horizon();
        let records =
            self.records.values().filter(|record| record.deleted.is_none_or(|time| time >= horizon));
        let binds = |rules: &&Rules| {
            matches!(rules.role, Some(Role::Floor | Role::Ceiling)) && rules.choice.has_app(case.pod.app)
        };
        records.flat_map(|record| record.rules.since(horizon)).filter(binds).collect()
    }

    /// Once the leader knows a budget, the API server must send what it guards to levee. It must do so
    /// through an entry that fails closed, unless the budget admits while levee is down.
    fn check_route(&self, budget: &Budget, case: &Case<'_>) -> Result<(), String> {
        let is_wrong = |rules: &Rules| {
            rules.enforces(case.action)
                && match case.knowledge.path {
                    Path::Closed => false,
                    Path::Open | Path::Unanswered => !rules.admits_when_down,
                    Path::Unrouted => true,
                }
        };
        if self.records[&budget.uid].rules.always_since(case.knowledge.routes_horizon(), is_wrong) {
            return Err(format!(
                "{:?} of {} did not come through the entry that budget {} needs; {:?}",
                case.action, case.pod.name, budget.uid, case.knowledge
            ));
        }
        Ok(())
    }

    /// Whether a budget that covers the pod had to be asked.
    fn binds(&self, namespace: &Namespace, budget: &Budget, case: &Case<'_>) -> bool {
        let Case { pod, action, knowledge, .. } = *case;
        let app = &namespace.apps[pod.app];
        let was_empty = app.size == 0 || app.emptied_at.is_some_and(|time| time >= knowledge.arrived);
        let has_just_joined =
            matches!(budget.rules.choice, Choice::Replicas(_)) && pod.labelled_at >= knowledge.arrived;
        let rules = &self.records[&budget.uid].rules;
        matches!(knowledge.path, Path::Closed | Path::Open)
            && rules.always_since(knowledge.budgets_horizon(), |rules| rules.enforces(action))
            && !(was_empty || has_just_joined || knowledge.may_predate_restore())
    }

    /// Checks that a budget could spare a safe pod. Returns whether that left it at its limit.
    fn check_budget(
        &mut self,
        namespace: &Namespace,
        budget: &Budget,
        case: &Case<'_>,
        now: Time,
    ) -> Result<bool, String> {
        let Some(since) = self.counted_since(namespace, budget, case) else { return Ok(false) };
        let (rules, knowledge) = (&budget.rules, case.knowledge);
        let mut verdict = Ok(false);
        // A pod that has only just turned Ready needed no room, unless another has counted on it.
        let last_admission = self.records[&budget.uid].last_admission;
        if since < knowledge.arrived || last_admission.is_some_and(|time| time > since) {
            if !self.records[&budget.uid].learning.may_confuse_groups(namespace, rules) {
                verdict = self.check_count(namespace, budget, case, now);
            }
            self.records.entry(budget.uid).or_default().last_admission = Some(now);
        }
        if verdict.is_ok() && rules.by_zone && since < knowledge.arrived {
            verdict = self.check_zones(budget, case.pod).and(verdict);
        }
        if verdict.is_ok() && since < knowledge.arrived {
            verdict = self.check_schedule(budget, case, now).and(verdict);
        }
        let is_clearing_up = case.action == Action::Delete
            && case.caller == Caller::ReplicaSetController
            && self.wishes.is_clearing_up(case.pod.app, knowledge.arrived);
        if verdict.is_ok() && rules.gate && !is_clearing_up && since < knowledge.pods_horizon() {
            verdict = self.check_gate(budget, case, now).and(verdict);
        }
        verdict.or_else(|flaw| self.check_deadline(namespace, budget, case, now, flaw))
    }
}
