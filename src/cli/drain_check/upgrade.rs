//! The forecast of a whole upgrade, in words.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    budgets::commands::forecast::{
        roughly,
        upgrade::{BY_PARALLEL, NodeTimes, Outage, StartUp, Upgrade},
    },
    cli::output::{BAD, Cell, GOOD, HEADING, Page, SLOW, cell},
};

/// The most entries in a list. `-o json` has them all.
const MAX_LISTED: usize = 20;
/// Some platforms give up on a drain after this many seconds.
const SHORTEST_PATIENCE: u64 = 15 * 60;

pub fn time(seconds: u64) -> String {
    roughly(Duration::from_secs(seconds))
}

/// Such as "12 nodes, 3 at a time, each away for 5 min".
pub fn title(upgrade: &Upgrade) -> String {
    format!(
        "{} nodes, {} at a time, each away for {}",
        upgrade.order.len(),
        upgrade.parallel,
        time(upgrade.node_seconds)
    )
}

pub fn verdict(upgrade: &Upgrade) -> String {
    let Upgrade { plays, hung_plays, .. } = upgrade;
    match (upgrade.seconds, upgrade.shortest_seconds, upgrade.longest_seconds) {
        (Some(usual), Some(least), Some(most)) if upgrade.finishes => {
            format!("It takes about {} ({} to {}).", time(usual), time(least), time(most))
        }
        (_, Some(least), _) => format!(
            "It can hang, and did in {hung_plays} of {plays} plays. With luck it takes {}.",
            time(least)
        ),
        _ => "It would not finish.".to_owned(),
    }
}

pub fn render(upgrade: &Upgrade, page: &mut Page) {
    page.gap();
    page.paragraph("", Cell::styled(HEADING, format!("The upgrade of {}", title(upgrade))));
    page.paragraph("  ", Cell::styled(if upgrade.finishes { GOOD } else { BAD }, verdict(upgrade)));
    page.table("  ", facts(upgrade).into_iter().map(|(label, fact)| vec![cell(label), fact]).collect());
    let hanging = upgrade.timeline.iter().filter(|node| node.drain.until.is_none());
    list(page, "Drains that hang", hanging.map(hang).collect());
    list(page, "Workloads that are down", upgrade.outages.iter().map(outage).collect());
    let StartUp { measured, assumed, assumed_seconds } = upgrade.start_up;
    let mut sources = format!("Start-up times come from the present pods of {measured} workloads.");
    if assumed > 0 {
        sources +=
            &format!(" For {assumed} more, whose pods do not tell, {} is assumed.", time(assumed_seconds));
    }
    page.gap();
    page.paragraph(
        "",
        cell(format!("{sources} At the top of the range every pod uses its whole grace period.")),
    );
}

fn facts(upgrade: &Upgrade) -> Vec<(&'static str, Cell)> {
    let limit = match upgrade.limited_by.as_str() {
        BY_PARALLEL => "the number of drains at a time",
        budget => budget,
    };
    let mut facts =
        vec![("Lower bound", cell(format!("{}, set by {limit}", time(upgrade.lower_bound_seconds))))];
    match upgrade.useful_parallel {
        Some(number) if upgrade.finishes => {
            facts.push(("Useful", cell(format!("more than {number} at a time gains nothing"))))
        }
        Some(number) => {
            facts.push(("Useful", cell(format!("it finished when played with {number} at a time"))))
        }
        None => {}
    }
    if let Some(drain) = &upgrade.longest_drain {
        let text = format!("{}, of {}", time(drain.seconds), drain.node);
        let is_long = drain.seconds > SHORTEST_PATIENCE;
        facts.push((
            "Longest drain",
            if is_long { Cell::styled(SLOW, text + "; platforms allow 15 to 60 min") } else { cell(text) },
        ));
    }
    if !upgrade.waits.is_empty() {
        let names = Vec::from_iter(upgrade.waits.iter().take(3).map(|wait| wait.by.as_str()));
        facts.push(("Most waited for", cell(names.join(", "))));
    }
    if let Some(better) = upgrade
        .order_seconds
        .filter(|better| upgrade.seconds.is_none_or(|usual| *better < usual - usual / 20))
    {
        facts.push((
            "In a good order",
            cell(format!("{}; -o json lists the nodes in forecast.order", time(better))),
        ));
    }
    facts
}

fn hang(node: &NodeTimes) -> String {
    let endless = node.waits.iter().filter(|wait| wait.span.until.is_none());
    let causes = BTreeSet::from_iter(endless.map(|wait| wait.by.as_deref().unwrap_or("a pod that is stuck")));
    format!("{} waits for {}", node.node, Vec::from_iter(causes).join(", "))
}

fn outage(Outage { namespace, workload, seconds, spans }: &Outage) -> String {
    match (seconds, spans.len()) {
        (None, _) => format!("{namespace} {workload}: it does not come back"),
        (Some(seconds), 1) => format!("{namespace} {workload}: {}", time(*seconds)),
        (Some(seconds), times) => format!("{namespace} {workload}: {} in {times} outages", time(*seconds)),
    }
}

fn list(page: &mut Page, heading: &str, items: Vec<String>) {
    if items.is_empty() {
        return;
    }
    page.gap();
    page.line(Cell::styled(SLOW.bold(), heading));
    let shown = if page.is_terminal() { MAX_LISTED } else { items.len() };
    for item in items.iter().take(shown) {
        page.paragraph("  - ", cell(item));
    }
    if items.len() > shown {
        page.paragraph("  ", cell(format!("and {} more, which -o json lists", items.len() - shown)));
    }
}
