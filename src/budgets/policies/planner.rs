//! Makes plans without keeping a review waiting. It copies the namespace a slice at a time, has the
//! driver run the [`Job`] outside any step, and has the replica read the owners that the job lacks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Policy, Snapshot,
    io::{Call, Effect, Planned},
    outbox::{Outbox, Purpose, Requester, RunId, Timer},
    plan::{Handover, Plan},
    snapshot::Copier,
    stored::Stored,
};
use crate::budgets::{
    api::{Owner, settings::Target},
    index::owners::Lookup,
    replica::Replica,
};

/// A plan goes stale, so after this many steps a new one is made.
const STEPS_PER_PLAN: usize = 200;
/// The most owners that are asked for at one time.
const OWNERS_PER_ROUND: usize = 500;

/// The pure part of planning, with all that it needs.
pub struct Job {
    snapshot: Snapshot,
    policies: Arc<[Policy]>,
    goal: Goal,
    now: Timestamp,
}

#[derive(Clone)]
pub enum Goal {
    /// The budgets that should exist in the namespace.
    Namespace,
    /// What has to happen before this written budget goes, or is pointed at `target`.
    Handover { budget: String, target: Option<Target> },
}

impl Job {
    pub fn run(self: Box<Self>) -> Planned {
        let mut unread = self.snapshot.unread_owners();
        if !unread.is_empty() {
            unread.truncate(OWNERS_PER_ROUND);
            return Planned::NeedsOwners(self, unread);
        }
        let Self { snapshot, policies, goal, now } = *self;
        match goal {
            Goal::Namespace => {
                let mut plan = Plan::new(&snapshot, &policies);
                plan.steps.truncate(STEPS_PER_PLAN);
                Planned::Plan(plan)
            }
            Goal::Handover { budget, target } => {
                Planned::Handover(Handover::new(snapshot, &policies, &budget, target, now))
            }
        }
    }
}

pub struct Planner {
    slice: usize,
    runs: BTreeMap<RunId, Run>,
}

/// The making of one plan.
struct Run {
    requester: Requester,
    namespace: String,
    stage: Stage,
}

enum Stage {
    /// `copier` is `None` before the first slice.
    Copying {
        copier: Option<Box<Copier>>,
        policies: Arc<[Policy]>,
        goal: Goal,
    },
    /// The driver has the job.
    Computing,
    ReadingOwners {
        job: Box<Job>,
        unread: BTreeSet<Owner>,
    },
}

/// How the making of a plan ends.
pub enum Finished {
    Plan(Plan),
    Handover(Handover),
    /// Policies have nothing to do in the namespace.
    NothingToDo,
    /// A list is under way or a watch is cut off.
    CatchingUp,
    Failed,
}

impl Planner {
    pub fn new(slice: usize) -> Self {
        Self { slice, runs: BTreeMap::new() }
    }

    pub fn begin(
        &mut self,
        requester: Requester,
        namespace: &str,
        goal: Goal,
        policies: Arc<[Policy]>,
        out: &mut Outbox,
    ) {
        let (id, stage) = (out.new_id(), Stage::Copying { copier: None, policies, goal });
        self.runs.insert(id, Run { requester, namespace: namespace.to_owned(), stage });
        out.timers.by(Timer::Copy(id), out.now.steady);
    }

    pub fn cancel(&mut self, requester: &Requester) {
        self.runs.retain(|_, run| run.requester != *requester);
    }

    pub fn cancel_passes(&mut self) {
        self.runs.retain(|_, run| !matches!(run.requester, Requester::Pass(_)));
    }

    /// Copies the next slice of a run's namespace. Returns the run's end, if it needs no job.
    pub fn copy_slice(
        &mut self,
        id: RunId,
        stored: &Stored,
        replica: &mut Replica,
        out: &mut Outbox,
    ) -> Option<(Requester, Finished)> {
        let run = self.runs.get_mut(&id)?;
        let Stage::Copying { copier, policies, goal } = &mut run.stage else { return None };
        if !stored.can_plan(replica, out.now) {
            return self.finish(id, Finished::CatchingUp);
        }
        let Some((namespace, view)) = replica.lend(&run.namespace, out.now) else {
            return self.finish(id, Finished::NothingToDo);
        };
        if copier.is_none() && !Snapshot::is_needed(namespace, policies) {
            return self.finish(id, Finished::NothingToDo);
        }
        match copier.get_or_insert_default().advance(namespace, &view, self.slice) {
            Some(snapshot) => {
                let job = Job { snapshot, policies: policies.clone(), goal: goal.clone(), now: out.now.wall };
                run.stage = Stage::Computing;
                out.call(Call::Plan(Box::new(job)), Purpose::Plan(id));
            }
            None => out.timers.by(Timer::Copy(id), out.now.steady),
        }
        None
    }

    /// Takes in what a job has yielded. Returns the run's end, unless owners have to be read first.
    pub fn on_planned(
        &mut self,
        id: RunId,
        planned: Planned,
        out: &mut Outbox,
    ) -> Option<(Requester, Finished)> {
        match planned {
            Planned::Plan(plan) => self.finish(id, Finished::Plan(plan)),
            Planned::Handover(handover) => self.finish(id, Finished::Handover(handover)),
            Planned::Failed => self.finish(id, Finished::Failed),
            Planned::NeedsOwners(job, unread) => {
                let run = self.runs.get_mut(&id)?;
                run.stage = Stage::ReadingOwners { job, unread: unread.iter().cloned().collect() };
                out.emit(Effect::ReadOwners(run.namespace.clone(), unread));
                None
            }
        }
    }

    /// Adds an owner to the snapshots that lack it. A job keeps its snapshot from one round of reads
    /// to the next, so that planning ends however quickly new owners come.
    pub fn on_owner(&mut self, namespace: &str, owner: &Owner, lookup: &Lookup, out: &mut Outbox) {
        for (id, run) in &mut self.runs {
            let Stage::ReadingOwners { job, unread } = &mut run.stage else { continue };
            if run.namespace != namespace || !unread.remove(owner) {
                continue;
            }
            job.snapshot.owners.set_lookup(owner, Some(lookup.clone()));
            if unread.is_empty()
                && let Stage::ReadingOwners { mut job, .. } =
                    std::mem::replace(&mut run.stage, Stage::Computing)
            {
                job.now = out.now.wall;
                out.call(Call::Plan(job), Purpose::Plan(*id));
            }
        }
    }

    fn finish(&mut self, id: RunId, finished: Finished) -> Option<(Requester, Finished)> {
        Some((self.runs.remove(&id)?.requester, finished))
    }
}
