//! How long the upgrade of many nodes takes, how many it pays to drain at once, and what is down meanwhile.
//!
//! [`cast`] gathers what moves, [`play`] plays one upgrade, and [`bounds`] tells what no order could beat. This file
//! chooses the plays and sums them up.

mod bounds;
mod cast;
mod play;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, time::Duration};

use rayon::prelude::*;
use serde::Serialize;

use self::{
    cast::{ASSUMED_START_UP, Cast, Pace},
    play::{Outcome, Script, Turn, play},
};
use super::{Forecaster, Progress};

/// How often an upgrade is played with different dice. Among many pods chance evens out in one play.
const SEEDS: u64 = 5;
const MANY_PODS: usize = 3000;
/// More drains at once are worth it if they save this share of the time.
const WORTHWHILE: f64 = 0.05;
/// The `limitedBy` of an upgrade that is limited by how many nodes may be away at once.
pub const BY_PARALLEL: &str = "parallel";

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub parallel: usize,
    /// How long a node is away once it is empty.
    pub node_time: Duration,
}

/// Every time in it is in seconds, and each moment is counted from the beginning.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    pub parallel: usize,
    pub node_seconds: u64,
    /// No play has hung.
    pub finishes: bool,
    pub plays: usize,
    pub hung_plays: usize,
    /// Of the middle play. The timeline, the waits and the outages are of that play too, or of one that hung.
    pub seconds: Option<u64>,
    pub shortest_seconds: Option<u64>,
    pub longest_seconds: Option<u64>,
    pub lower_bound_seconds: u64,
    /// Such as `shop/pub/db`, or else [`BY_PARALLEL`].
    pub limited_by: String,
    /// More drains at once gain nothing. `None` if the upgrade hangs with every number that was tried.
    pub useful_parallel: Option<usize>,
    pub longest_drain: Option<LongestDrain>,
    /// The longest comes first.
    pub waits: Vec<Wait>,
    pub outages: Vec<Outage>,
    /// A good order of the nodes, and how long the upgrade takes in it.
    pub order: Vec<String>,
    pub order_seconds: Option<u64>,
    pub start_up: StartUp,
    pub timeline: Vec<NodeTimes>,
}

#[derive(Debug, Serialize)]
pub struct LongestDrain {
    pub node: String,
    pub seconds: u64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub by: String,
    /// The sum over the pods that it holds.
    pub pod_seconds: u64,
}

#[derive(Debug, Serialize)]
pub struct Outage {
    pub namespace: String,
    pub workload: String,
    /// In all. `None` if it does not come back.
    pub seconds: Option<u64>,
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Span {
    pub from: u64,
    /// `None` if it has no end.
    pub until: Option<u64>,
}

/// How many workloads have a start-up time from their present pods, and how many have the assumed one.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartUp {
    pub measured: usize,
    pub assumed: usize,
    pub assumed_seconds: u64,
}

#[derive(Debug, Serialize)]
pub struct NodeTimes {
    pub node: String,
    pub drain: Span,
    /// Each part of the drain in which it waits, with what holds the next pod to go.
    pub waits: Vec<NodeWait>,
}

#[derive(Debug, Serialize)]
pub struct NodeWait {
    /// `None` if no budget is the cause.
    pub by: Option<String>,
    #[serde(flatten)]
    pub span: Span,
}

fn seconds(time: Duration) -> u64 {
    time.as_secs_f64().round() as u64
}

/// An upgrade that hangs is the longest.
fn length(outcome: &Outcome) -> Duration {
    outcome.took.unwrap_or(Duration::MAX)
}

pub(super) fn forecast(
    forecaster: &Forecaster<'_>,
    order: Vec<String>,
    plan: Plan,
    progress: Progress<'_>,
) -> Upgrade {
    progress("Playing the upgrade");
    let cast = Cast::new(forecaster, order);
    let bounds = bounds::of_guards(&cast, plan.node_time);
    let usual = Script { plan, pace: Pace::Usual, seed: 0, choose_by: None };
    let mut scripts = vec![
        Script { pace: Pace::Fast, ..usual },
        Script { pace: Pace::Slow, ..usual },
        Script { choose_by: Some(&bounds), ..usual },
    ];
    let seeds = if cast.roles.len() > MANY_PODS { 1 } else { SEEDS };
    scripts.extend((0..seeds).map(|seed| Script { seed, ..usual }));
    let mut outcomes = play_all(&cast, &scripts);
    let reordered = outcomes.remove(2);
    outcomes[2..].sort_by_key(length);
    let middle = &outcomes[2 + (outcomes.len() - 2) / 2];
    let shown = outcomes.iter().rfind(|outcome| outcome.took.is_none()).unwrap_or(middle);
    let best = if length(&reordered) < length(middle) { &reordered } else { middle };
    let times = || outcomes.iter().filter_map(|outcome| outcome.took);

    let waves = plan.node_time * cast.nodes.len().div_ceil(plan.parallel) as u32;
    let slowest = bounds.iter().enumerate().max_by_key(|(guard, bound)| (bound.time, Reverse(*guard)));
    let (lower_bound, limited_by) = match slowest {
        Some((guard, bound)) if bound.time > waves => (bound.time, cast.name_of(guard)),
        _ => (waves, BY_PARALLEL.to_owned()),
    };
    let measured = cast.workloads.iter().filter(|workload| !workload.start_ups.is_empty()).count();
    let timeline = Vec::from_iter(shown.turns.iter().map(|turn| node_times(&cast, turn)));
    let drains = timeline
        .iter()
        .filter_map(|times| Some((times.drain.until? - times.drain.from, Reverse(&times.node))));
    let mut order = Vec::from_iter(best.turns.iter().map(|turn| cast.nodes[turn.node].clone()));
    if best.took.is_none() {
        order.clone_from(&cast.nodes);
    }
    Upgrade {
        parallel: plan.parallel,
        node_seconds: seconds(plan.node_time),
        finishes: shown.took.is_some(),
        plays: outcomes.len(),
        hung_plays: outcomes.len() - times().count(),
        seconds: middle.took.map(seconds),
        shortest_seconds: times().min().map(seconds),
        longest_seconds: times().max().map(seconds),
        lower_bound_seconds: seconds(lower_bound),
        limited_by,
        useful_parallel: useful_parallel(&cast, usual, length(shown), progress),
        longest_drain: drains
            .max()
            .map(|(seconds, Reverse(node))| LongestDrain { node: node.clone(), seconds }),
        waits: waits(&cast, shown),
        outages: outages(&cast, shown),
        order,
        order_seconds: best.took.map(seconds),
        start_up: StartUp {
            measured,
            assumed: cast.workloads.len() - measured,
            assumed_seconds: ASSUMED_START_UP.as_secs(),
        },
        timeline,
    }
}

/// Plays the scripts side by side, as far as there are cores.
fn play_all(cast: &Cast<'_>, scripts: &[Script<'_>]) -> Vec<Outcome> {
    scripts.par_iter().map(|script| play(cast, *script)).collect()
}

/// The least number of drains at once that is nearly as fast as any. The planned number takes `planned`.
fn useful_parallel(
    cast: &Cast<'_>,
    usual: Script<'_>,
    planned: Duration,
    progress: Progress<'_>,
) -> Option<usize> {
    let most = cast.nodes.len();
    let mut tried = vec![(usual.plan.parallel.min(most), planned)];
    let try_two = |one: usize, other: usize| {
        progress(&format!("Playing it with {other} drains at once"));
        let numbers = if one == other { vec![one] } else { vec![one, other] };
        let script = |parallel: &usize| Script { plan: Plan { parallel: *parallel, ..usual.plan }, ..usual };
        let outcomes = play_all(cast, &Vec::from_iter(numbers.iter().map(script)));
        Vec::from_iter(numbers.into_iter().zip(outcomes.iter().map(length)))
    };
    let is_as_good = |time: Duration, best: Duration| {
        time != Duration::MAX && time.as_secs_f64() * (1.0 - WORTHWHILE) <= best.as_secs_f64()
    };
    let best_of =
        |tried: &[(usize, Duration)]| tried.iter().map(|(_, time)| *time).min().unwrap_or(Duration::MAX);
    // Steps of a half are as fine as a forecast is exact. A large cluster gets fewer, since each play is long.
    let factor = if cast.roles.len() > MANY_PODS { 3.0 } else { 1.5 };
    let up = |number: usize| ((number as f64 * factor) as usize).max(number + 1).min(most);
    let down = |number: usize| ((number as f64 / factor) as usize).max(1);

    let mut highest = tried[0].0;
    while highest < most && planned != Duration::MAX {
        let (before, numbers) = (best_of(&tried), [up(highest), up(up(highest))]);
        tried.extend(try_two(numbers[0], numbers[1]));
        highest = if is_as_good(before, best_of(&tried)) { most } else { numbers[1] };
    }
    let mut lowest = tried[0];
    while lowest.0 > 1 && (is_as_good(lowest.1, best_of(&tried)) || best_of(&tried) == Duration::MAX) {
        tried.extend(try_two(down(lowest.0), down(down(lowest.0))));
        lowest = *tried.last()?;
    }
    let best = best_of(&tried);
    tried.into_iter().filter(|(_, time)| is_as_good(*time, best)).map(|(number, _)| number).min()
}

fn node_times(cast: &Cast<'_>, turn: &Turn) -> NodeTimes {
    let mut waits = Vec::<NodeWait>::new();
    for (until, guard) in &turn.waits {
        let (by, until) = (guard.map(|guard| cast.name_of(guard)), until.map(seconds));
        let from = waits.iter().filter_map(|wait| wait.span.until).max().unwrap_or(seconds(turn.began));
        match waits.last_mut() {
            Some(last) if last.by == by => last.span.until = until,
            _ if until == Some(from) => {}
            _ => waits.push(NodeWait { by, span: Span { from, until } }),
        }
    }
    let drain = Span { from: seconds(turn.began), until: turn.emptied.map(seconds) };
    NodeTimes { node: cast.nodes[turn.node].clone(), drain, waits }
}

fn waits(cast: &Cast<'_>, outcome: &Outcome) -> Vec<Wait> {
    let held = outcome.held_for.iter().enumerate().filter(|(_, time)| !time.is_zero());
    let mut waits = Vec::from_iter(
        held.map(|(guard, time)| Wait { by: cast.name_of(guard), pod_seconds: seconds(*time) }),
    );
    waits.sort_by_key(|wait| Reverse(wait.pod_seconds));
    waits
}

/// The longest comes first.
fn outages(cast: &Cast<'_>, outcome: &Outcome) -> Vec<Outage> {
    let mut outages = Vec::new();
    for (workload, downtimes) in
        cast.workloads.iter().zip(&outcome.downtimes).filter(|(_, times)| !times.is_empty())
    {
        let lengths = downtimes.iter().map(|(from, until)| Some((*until)? - *from));
        outages.push(Outage {
            namespace: cast.snapshots[workload.namespace].namespace.name.clone(),
            workload: workload.object.clone(),
            seconds: lengths.sum::<Option<Duration>>().map(seconds),
            spans: downtimes
                .iter()
                .map(|(from, until)| Span { from: seconds(*from), until: until.map(seconds) })
                .collect(),
        });
    }
    outages.sort_by_key(|outage| Reverse(outage.seconds.unwrap_or(u64::MAX)));
    outages
}
