//! The requests that one write reserves for. They are judged on the latest status, one after another.

use super::own::{OwnEntries, serves};
use crate::budgets::{
    api::reservation::Reservation,
    checks::{Pass, gang::GangCheck, refusal::Refusal, weigh},
    count::Count,
    replica::{
        io::RequestId,
        requests::{Claim, Recheck},
    },
};

#[derive(Default)]
pub struct Batch {
    pub reserving: Vec<Reserving>,
    /// The entries that the write adds to the status.
    added: Vec<Reservation>,
}

/// A request that waits for a write.
pub struct Reserving {
    pub request: RequestId,
    /// The ID of the entry that it will rely on.
    pub entry: u64,
    /// The budget does not hold the request.
    pub audit: bool,
    pub recheck: Option<Recheck>,
    pub is_forced: bool,
    pub room: u32,
}

impl Batch {
    /// Takes a request's pod off `count` and adds the request to the batch, unless the budget refuses it.
    pub fn add(
        &mut self,
        request: RequestId,
        claim: &Claim<'_>,
        count: &mut Count<'_>,
        own: &OwnEntries,
    ) -> Result<(), Refusal> {
        let (budget, disruption) = (count.budget, claim.disruption);
        let pass = weigh(count, disruption)?;
        let mut recheck = None;
        if !claim.audit && disruption.rests_on_unreadiness(count) {
            recheck = Some(GangCheck::of(count, &disruption.pod).map_or(Recheck::Pod, Recheck::Gang));
        }

        let other_budgets = claim.consulted.iter().copied().filter(|digest| *digest != budget.digest());
        let wanted = disruption.reservation(claim.reservation, other_budgets.collect());
        let shared = (self.added.iter().chain(own.reusable(&budget.ledger, &count.view)))
            .find(|entry| serves(entry, &wanted))
            .map(|entry| entry.id);
        let entry = shared.unwrap_or(wanted.id);
        if shared.is_none() {
            self.added.push(count.reserve(&disruption.pod, wanted));
        }

        // A repeat for the pod that was last forced is no news.
        let mut is_forced = false;
        if let Pass::Forced(deadline) = pass
            && !count.was_forced(&disruption.pod)
        {
            count.force(&disruption.pod, deadline);
            is_forced = !budget.settings.audit;
        }
        let room = count.allowed();
        self.reserving.push(Reserving { request, entry, audit: claim.audit, recheck, is_forced, room });
        Ok(())
    }
}
