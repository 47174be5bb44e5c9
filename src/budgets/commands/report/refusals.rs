//! What each budget has refused, and what it would have refused in audit mode.

use super::{Check, Finding, Severity};
use crate::budgets::{
    api::{
        Operation, RefusalTally,
        settings::{EXEMPT_USERS, ROLLOUTS, Rollouts},
    },
    checks::{caller::Caller, disruption::Disruption},
    commands::{Fix, ShellCommand, snapshot::Snapshot},
    count::budget::Budget,
};

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for budget in snapshot.namespace.budgets() {
        let Some(status) = &budget.stored else { continue };
        // levee always writes the mode, so a status without it has been pruned or is not levee's.
        if budget.settings.audit && status.mode.is_none() {
            let message = "its status has no place for what it would have refused".into();
            let remedy = "Read its WouldRefuse Events, or install the CRD that `levee crds` prints".into();
            findings.push(Check::Unchecked.finding(
                &snapshot.namespace.name,
                objects(budget),
                message,
                remedy,
            ));
        }
        let tallies = status.refusals.iter().flat_map(|refusals| &refusals.tallies);
        // A drain would only have waited. A budget that would hold it for good has a finding of its own.
        let tallies = tallies.filter(|tally| !(tally.audited && tally.operation == Operation::Evict.name()));
        findings.extend(tallies.map(|tally| finding(snapshot, budget, tally)));
    }
    findings
}

fn objects(budget: &Budget) -> Vec<String> {
    vec![format!("pub/{}", budget.name())]
}

fn finding(snapshot: &Snapshot, budget: &Budget, tally: &RefusalTally) -> Finding {
    let RefusalTally { caller, operation, audited, count, last_time } = tally;
    let requests = if *count == 1 { "request" } else { "requests" };
    let message = format!("{count} {operation} {requests} by {caller}, the last at {last_time}");
    let remedy = remedy(snapshot, budget, tally);
    // What can no longer happen, or is being refused by now, is history.
    let is_open = remedy.is_some() && *audited && budget.settings.audit;
    let remedy = remedy.unwrap_or_else(|| "Nothing: the budget no longer holds these requests".into());
    let check = if *audited { Check::WouldRefuse } else { Check::Refused };
    Finding {
        severity: if is_open { check.severity() } else { Severity::Low },
        requests: Some(tally.clone()),
        ..check.finding(&snapshot.namespace.name, objects(budget), message, remedy)
    }
}

/// `None` if the budget has been changed so that it would not hold these requests.
fn remedy(snapshot: &Snapshot, budget: &Budget, tally: &RefusalTally) -> Option<Fix> {
    let (settings, namespace, name) = (&budget.settings, &snapshot.namespace.name, budget.name());
    let operation = *settings.operations.iter().find(|operation| operation.name() == tally.operation)?;
    let request = |pod: &_| Disruption::new(operation, Clone::clone(pod)).by(Caller::named(&tally.caller));
    let is_rollout = snapshot.pods_under(budget).any(|pod| request(pod).is_by_own_controller());
    if settings.exempt_users.contains(&tally.caller) || (is_rollout && settings.rollouts == Rollouts::Free) {
        return None;
    }
    let object = format!("pub/{name}");
    let set = |purpose: &str, key: &str, value: &str| match budget.metadata.policy() {
        Some(policy) => Fix::with_command(
            format!("{purpose}, set {key} to {value} in the policy's template"),
            ShellCommand::new(["kubectl", "edit", &format!("budgetpolicy/{policy}")]),
        ),
        None => Fix::with_command(
            format!("{purpose}, run"),
            ShellCommand::new([
                "kubectl",
                "annotate",
                "--overwrite",
                "-n",
                namespace,
                &object,
                &format!("{key}={value}"),
            ]),
        ),
    };
    // The list of exempt users cannot hold these characters.
    let can_be_exempt = !tally.caller.contains([',', '*', '\n']);
    Some(if is_rollout {
        set("Rollouts and scale-downs wait for room. To let them go unheld", ROLLOUTS, "free")
    } else if operation == Operation::Evict || !can_be_exempt {
        Fix::with_command(
            "A drain waits and tries again. If it waits too long, see why",
            ShellCommand::new(["levee", "explain", "-n", namespace, &object]),
        )
    } else {
        let users = [&settings.exempt_users[..], std::slice::from_ref(&tally.caller)].concat().join(",");
        set("If this caller cannot wait and try again", EXEMPT_USERS, &users)
    })
}
