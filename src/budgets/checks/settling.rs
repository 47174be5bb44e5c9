//! With `levee.dev/min-ready`, pods that have only just turned Ready add no room. Nor are they free to
//! go, as unready ones are. This names the wait where that alone is in the way.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    gang,
    no_room::{self, NoRoom},
    shard,
    shortage::Shortage,
};
use crate::budgets::count::Counts;

/// There is room once `pod` has been Ready for `left` more.
#[derive(Debug)]
pub struct Settling {
    shortage: Shortage,
    pod: Arc<str>,
    left: Duration,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    count.settles_in()?;
    let NoRoom { shortage, floor, .. } =
        shard::find(count, disruption).or_else(|| no_room::find(count, disruption))?;
    let (pod, pods) = (&disruption.pod, &count.index().pods);
    let place = |pod| count.groups.as_ref().and_then(|groups| groups.place(pod).ok());
    let others = count.settling.iter().filter(|(name, _)| !gang::go_together(count, pod, name));
    let others = others.filter_map(|(name, left)| Some((pods.get(name)?, *left)));
    // A gang settles with its last pod, and only if it lacks no other.
    let mut units = BTreeMap::new();
    for (other, left) in
        others.filter(|(other, _)| place(other).map(|(shard, _)| shard) == place(pod).map(|(shard, _)| shard))
    {
        let unit = match count.groups.as_ref().and_then(|groups| groups.gang_of(other)) {
            Some(gang) if !gang.is_up() => continue,
            Some(_) => place(other).map(|(_, gang)| gang).unwrap_or_default(),
            None => other.name.to_string(),
        };
        let last = units.entry(unit).or_insert((left, &other.name));
        *last = (*last).max((left, &other.name));
    }
    let mut units = Vec::from_iter(units.into_values());
    units.sort();
    let Counts { available, .. } = shortage.counts;
    let lacking = floor.checked_sub(available.saturating_sub(count.adds_room(pod).into()))?;
    let (left, last) = *units.get(lacking.checked_sub(1)? as usize)?;
    Some(Arc::new(Settling { shortage, pod: last.clone(), left }))
}

impl Cause for Settling {
    fn label(&self) -> &'static str {
        "settling"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} has no room yet: {}", self.shortage.tally(self.shortage.counts.desired))
    }

    fn waiting(&self) -> Waiting {
        Waiting::CanHelp
    }

    fn advice(&self) -> Advice {
        let (pod, seconds) = (&self.pod, self.left.as_millis().div_ceil(1000));
        let summary = format!("Waiting will help: {pod} is settling for {seconds} s more");
        self.shortage.advice(summary, format!("Wait until {pod} has settled"))
    }

    fn is_shortage(&self) -> bool {
        true
    }
}
