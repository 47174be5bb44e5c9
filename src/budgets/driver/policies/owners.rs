//! Reads the custom owners that no budget depends on yet, to tell whether they should have one.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::budgets::{
    api::Owner,
    driver::live::Live,
    index::{owners::Lookup, workload::Size},
    policies::Snapshot,
};

/// Most of these owners are batch work, which is plentiful and never gains a `/scale`.
const REFRESH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(10);
const READS: usize = 4;

/// What has been read in one namespace, and until when it stands.
#[derive(Default)]
pub struct OwnerReads(BTreeMap<Owner, (Lookup, Instant)>);

impl OwnerReads {
    /// Adds the owners that `snapshot` lacks, and forgets all others.
    pub async fn complete(&mut self, snapshot: &mut Snapshot, live: &Live, namespace: &str) {
        let mut earlier = std::mem::take(&mut self.0);
        earlier.retain(|_, (_, expires)| *expires > Instant::now());
        loop {
            let unread = snapshot.unread_owners();
            if unread.is_empty() {
                return;
            }
            let reads = stream::iter(unread).map(|owner| {
                let known = earlier.remove(&owner);
                async move {
                    let read = match known {
                        Some(known) => known,
                        None => with_expiry(live.owner(namespace, &owner).await),
                    };
                    (owner, read)
                }
            });
            for (owner, read) in reads.buffer_unordered(READS).collect::<Vec<_>>().await {
                snapshot.owners.set_lookup(&owner, Some(read.0.clone()));
                self.0.insert(owner, read);
            }
        }
    }

    pub fn expires(&self) -> Option<Instant> {
        self.0.values().map(|(_, expires)| *expires).min()
    }
}

fn with_expiry(lookup: Lookup) -> (Lookup, Instant) {
    // A missing right to a workload is reported, so somebody may well be granting it.
    let lacks_right = matches!(&lookup, Lookup::Found(found)
        if matches!(found.size, Size::Unreadable(_)) || (found.hidden.is_some() && found.size != Size::None));
    let lasts = if lookup.may_improve() || lacks_right { RETRY } else { REFRESH };
    (lookup, Instant::now() + lasts)
}
