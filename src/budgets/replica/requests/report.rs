//! Who has to hear of a request's outcome, besides its caller: people, the remedies, and the summary
//! of refusals in a budget's status.

use std::collections::BTreeMap;

use super::request::Request;
use crate::{
    budgets::{
        checks::{deadline::Deadline, disruption::Disruption, refusal::Refusal},
        replica::{
            cache::Cache,
            io::{Admitted, Answer, Effect, Notice, Outcome, Trail, refusals},
            outbox::{Message, Outbox},
            writer::tally_of,
        },
    },
    runtime::meta::Key,
};

/// Passes the outcome on, unless the request was a dry run, and returns the caller's answer.
pub fn conclude(request: &Request, outcome: Outcome, cache: &Cache, out: &mut Outbox) -> Answer {
    let mut budget_uids = BTreeMap::new();
    if request.dry_run {
        return Answer { outcome, budget_uids, trail: None };
    }
    for refusal in refusals(&outcome) {
        let Some(name) = &refusal.budget else { continue };
        let key = Key::new(&request.namespace, name);
        let Some(budget) = cache.budget(&key) else { continue };
        budget_uids.insert(name.clone(), budget.metadata.uid.clone());
        if let Some(disruption) = &request.disruption
            && !refusal.is_passing()
        {
            out.send(Message::Tally(key, tally_of(disruption, outcome.is_ok(), out.now)));
        }
    }
    let mut trail = None;
    match (&request.disruption, &outcome) {
        (Some(disruption), Ok(Admitted::Guarded(_))) => {
            trail = Some(on_admitted(request, disruption, cache, out))
        }
        (Some(disruption), Err(refusal)) => on_refused(&request.namespace, disruption, refusal, out),
        _ => {}
    }
    Answer { outcome, budget_uids, trail }
}

fn on_admitted(request: &Request, disruption: &Disruption, cache: &Cache, out: &mut Outbox) -> Trail {
    let Disruption { pod, caller, .. } = disruption;
    let mut trail = Trail { node: pod.node.clone(), budgets: BTreeMap::new(), forced_by: None };
    for hold in &request.holds {
        // A request that was judged again holds a budget twice, and the later room counts.
        trail.budgets.insert(hold.budget.name.clone(), hold.room);
        if hold.is_forced
            && let Some(budget) = cache.budget(&hold.budget)
        {
            trail.forced_by = Some("deadline");
            let notice = Notice::Forced(pod.name.clone(), caller.name.clone());
            out.emit(Effect::Notice(hold.budget.clone(), budget.metadata.uid.clone(), notice));
        }
    }
    let (forced_by, notice) = if caller.is_removing_node {
        ("node-removal", Notice::NodeRemoved(caller.name.clone()))
    } else if caller.is_forcing_drain && trail.forced_by.is_none() {
        ("forced-drain", Notice::DrainForced(caller.name.clone()))
    } else {
        return trail;
    };
    out.emit(Effect::Notice(Key::new(&request.namespace, &*pod.name), pod.uid.to_string(), notice));
    Trail { forced_by: Some(forced_by), ..trail }
}

fn on_refused(namespace: &str, disruption: &Disruption, refusal: &Refusal, out: &mut Outbox) {
    let pod = &disruption.pod;
    if let Some(Deadline::Running { left, whole }) = refusal.relief.deadline
        && left <= whole / 2
    {
        let notice = Notice::DeadlineNear(whole, refusal.to_string());
        out.emit(Effect::Notice(Key::new(namespace, &*pod.name), pod.uid.to_string(), notice));
    }
    out.emit(Effect::Refused(namespace.to_owned(), Box::new((disruption.clone(), refusal.clone()))));
}
