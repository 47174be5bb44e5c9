//! The status that a count would store.

use k8s_openapi::jiff::Timestamp;

use super::{
    Count, Held,
    fault::{Fault, HiddenOwner},
};
use crate::budgets::api::{Condition, Need, Status, UnreadableOwner};

/// The most unreadable owners that a status names.
const MAX_UNREADABLE: usize = 20;

impl Count<'_> {
    /// What this replica cannot count without, and will soon have.
    pub fn awaited(&self) -> Option<String> {
        if let Some(resource) = self.view.listing {
            return Some(format!("it is listing the {resource}"));
        }
        if self.budget.settings.topology_key.is_some() && self.view.nodes.is_none() {
            return Some("it is listing the nodes".to_owned());
        }
        match self.unread {
            Some(owner) if self.fault.is_none() => Some(format!("it is reading {}", owner.name)),
            _ => None,
        }
    }

    /// `None` while the budget cannot be counted yet, and the stored status should stand.
    pub fn status(&self) -> Option<Status> {
        if self.view.stale || self.awaited().is_some() {
            return None;
        }
        let number = |count: u32| i32::try_from(count).unwrap_or(i32::MAX);
        let stored = self.budget.stored.as_ref();
        let (total_replicas, desired_available) = match (&self.fault, stored) {
            (Some(Fault::SizeUnreadable(..)), Some(stored)) => {
                (stored.total_replicas, stored.desired_available)
            }
            _ => (number(self.agreed.total), number(self.agreed.desired)),
        };
        let mut status = Status {
            observed_generation: Some(self.budget.metadata.generation),
            total_replicas,
            desired_available,
            current_available: number(self.agreed.available),
            unavailable_allowed: number(self.allowed()),
            remembered_sizes: self.budget.remembered.to_stored(),
            observed_recount: self.budget.recounted.clone(),
            unreadable_owners: self.unreadable_owners(),
            mode: Some(self.budget.settings.mode().to_owned()),
            refusals: stored.and_then(|stored| stored.refusals.clone()),
            forced: self.forced.clone(),
            vacated_nodes: self.vacated_nodes.iter().cloned().collect(),
            groups: self.groups.as_ref().map(|groups| groups.to_stored()),
            conditions: self.conditions(),
            ..Status::default()
        };
        if let Some(topology) = &self.topology {
            topology.record_in(&mut status);
        }
        for Held { reservation, entry, .. } in self.held.iter().filter(|held| !held.entry.departed) {
            let map =
                if reservation.removal { &mut status.disrupted_pods } else { &mut status.unavailable_pods };
            map.insert(reservation.to_string(), to_the_second(entry.made));
        }
        Some(status)
    }

    fn unreadable_owners(&self) -> Vec<UnreadableOwner> {
        let size = match &self.fault {
            Some(Fault::SizeUnreadable(owner, cause)) => Some((owner, Need::Size, cause)),
            _ => None,
        };
        let hidden = self.hidden.iter().map(|HiddenOwner { owner, cause }| (owner, Need::Owner, cause));
        let unreadable = size.into_iter().chain(hidden).take(MAX_UNREADABLE);
        unreadable
            .map(|(owner, needs, cause)| UnreadableOwner {
                owner: owner.clone(),
                needs,
                cause: cause.to_string(),
            })
            .collect()
    }

    /// Why the budget is not `Ready`: a reason and a message.
    pub fn problem(&self) -> Option<(&'static str, String)> {
        let fault = self.fault.as_ref().map(|fault| (fault.reason(), fault.to_string()));
        fault.or_else(|| self.hidden.first().map(|hidden| (HiddenOwner::REASON, hidden.to_string())))
    }

    /// Messages hold no counts, so that conditions change only when their meaning does.
    fn conditions(&self) -> Vec<Condition> {
        let ready = match self.problem() {
            Some((reason, message)) => (false, reason, message),
            None => (true, "Counted", "the counts are current".to_owned()),
        };
        let (reason, message) = match self.allowed() {
            1.. => ("SufficientPods", "more pods are available than required"),
            0 if self.agreed.size <= self.agreed.desired => {
                ("NeverSufficient", "there would be no room even with every pod available")
            }
            0 => ("InsufficientPods", "waiting for pods to become available"),
        };
        let room = match self.fault {
            Some(_) => ready.clone(),
            None => (self.allowed() > 0, reason, message.to_owned()),
        };
        let stored = || self.budget.stored.iter().flat_map(|stored| &stored.conditions);
        let condition = |(name, (holds, reason, message)): (&str, (bool, &str, String))| {
            let status = if holds { "True" } else { "False" };
            let since = stored().find(|stored| stored.r#type == name && stored.status == status);
            Condition {
                r#type: name.to_owned(),
                status: status.to_owned(),
                reason: reason.to_owned(),
                message,
                last_transition_time: since.map_or_else(
                    || to_the_second(self.view.now.wall),
                    |since| since.last_transition_time.clone(),
                ),
            }
        };
        [("Ready", ready), ("DisruptionAllowed", room)].map(condition).into()
    }
}

fn to_the_second(time: Timestamp) -> String {
    format!("{:.0}", time.max(Timestamp::UNIX_EPOCH))
}
