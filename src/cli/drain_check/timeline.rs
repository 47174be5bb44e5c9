//! Draws an upgrade: nodes as rows, time across, each wait in the colour of its cause, and the outages below.

use std::{cmp::Reverse, collections::BTreeMap};

use svg::{
    Document, Node,
    node::element::{Line, Rectangle, Text, Title},
};

use super::upgrade::{time, title, verdict};
use crate::{
    budgets::commands::forecast::upgrade::{NodeTimes, Span, Upgrade},
    runtime::text::{clip, printable},
};

const WIDTH: f64 = 1100.0;
const MARGIN: f64 = 16.0;
/// Where the time axis begins. The names stand to the left of it.
const LEFT: f64 = 230.0;
/// The width of a letter, as a share of the font's size.
const LETTER: f64 = 0.58;
const MAX_OUTAGE_ROWS: usize = 40;

/// People who cannot tell red from green can tell these apart. They go to the causes with the longest waits.
const CAUSES: [&str; 6] = ["#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#8c9eff"];
const OTHER_CAUSE: &str = "#c7b299";
const STOPPING: &str = "#52606d";
const AWAY: &str = "#dde2e8";
const DOWN: &str = "#c81e1e";
const INK: &str = "#1f2933";
const NO_BUDGET: &str = "a stuck pod";

struct Picture<'a> {
    document: Document,
    /// The top of what is drawn next.
    y: f64,
    row_height: f64,
    /// The time at the right edge, in seconds.
    end: u64,
    colours: Vec<(&'a str, &'static str)>,
}

pub fn draw(upgrade: &Upgrade) -> String {
    let end = end_of(upgrade);
    let mut picture = Picture {
        document: Document::new()
            .add(Rectangle::new().set("width", "100%").set("height", "100%").set("fill", "white")),
        y: MARGIN,
        row_height: if upgrade.timeline.len() > 40 { 11.0 } else { 22.0 },
        end,
        colours: colours(upgrade, end),
    };
    let heading = format!("The upgrade of {}", title(upgrade));
    picture.heading(&heading, 17.0);
    picture.heading(&verdict(upgrade), 13.0);
    picture.legend(upgrade);
    let outage_rows = upgrade.outages.len().min(MAX_OUTAGE_ROWS);
    let below = if outage_rows == 0 { 0.0 } else { 30.0 };
    picture.axis((upgrade.timeline.len() + outage_rows) as f64 * picture.row_height + below);
    for node in &upgrade.timeline {
        picture.node_row(node, upgrade.node_seconds);
    }
    if outage_rows > 0 {
        picture.y += 10.0;
        picture.heading("Workloads with no available pod", 12.0);
    }
    for outage in &upgrade.outages[..outage_rows] {
        let name = format!("{}/{}", outage.namespace, outage.workload);
        for span in &outage.spans {
            picture.bar(*span, DOWN, &format!("{name} is down"));
        }
        picture.end_row(&name);
    }
    if upgrade.outages.len() > outage_rows {
        picture.heading(&format!("and {} more", upgrade.outages.len() - outage_rows), 12.0);
    }
    let height = (picture.y + MARGIN).ceil();
    let document =
        picture.document.set("viewBox", (0.0, 0.0, WIDTH, height)).set("width", WIDTH).set("height", height);
    document
        .set("font-family", "sans-serif")
        .set("fill", INK)
        .set("role", "img")
        .set("aria-label", heading)
        .to_string()
        + "\n"
}

/// An upgrade that hangs gets some room to show that.
fn end_of(upgrade: &Upgrade) -> u64 {
    let nodes = upgrade
        .timeline
        .iter()
        .map(|node| node.drain.until.map_or(node.drain.from, |empty| empty + upgrade.node_seconds));
    let waits = upgrade.timeline.iter().flat_map(|node| &node.waits).map(|wait| wait.span);
    let spans = waits.chain(upgrade.outages.iter().flat_map(|outage| outage.spans.iter().copied()));
    let last = nodes.chain(spans.map(|span| span.until.unwrap_or(span.from))).max().unwrap_or(0);
    if upgrade.finishes { last.max(1) } else { last + (last / 3).max(60) }
}

fn colours(upgrade: &Upgrade, end: u64) -> Vec<(&str, &'static str)> {
    let mut totals = BTreeMap::<&str, u64>::new();
    for wait in upgrade.timeline.iter().flat_map(|node| &node.waits) {
        *totals.entry(wait.by.as_deref().unwrap_or(NO_BUDGET)).or_default() +=
            wait.span.until.unwrap_or(end) - wait.span.from;
    }
    let mut causes = Vec::from_iter(totals);
    causes.sort_by_key(|(_, seconds)| Reverse(*seconds));
    causes.into_iter().map(|(cause, _)| cause).zip(CAUSES).collect()
}

/// The text, with its middle left out if it is wider than `width`.
fn fitted(text: &str, width: f64, size: f64) -> String {
    let (letters, room) = (Vec::from_iter(printable(text).chars()), (width / (size * LETTER)) as usize);
    if letters.len() <= room {
        return letters.into_iter().collect();
    }
    let (head, tail) = (room / 2, room.saturating_sub(room / 2 + 1));
    letters[..head].iter().chain(&['…']).chain(&letters[letters.len() - tail..]).collect()
}

/// A tenth of a pixel is exact enough.
fn round(length: f64) -> f64 {
    (length * 10.0).round() / 10.0
}

fn text(content: String, x: f64, baseline: f64, size: f64) -> Text {
    Text::new(content).set("x", round(x)).set("y", round(baseline)).set("font-size", size)
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> Rectangle {
    let shape = Rectangle::new().set("x", round(x)).set("y", round(y));
    shape.set("width", round(width)).set("height", round(height)).set("fill", colour)
}

impl Picture<'_> {
    fn x(&self, seconds: u64) -> f64 {
        LEFT + (WIDTH - LEFT - 2.0 * MARGIN) * seconds as f64 / self.end as f64
    }

    fn font_size(&self) -> f64 {
        (self.row_height - 2.0).min(12.0)
    }

    fn heading(&mut self, content: &str, size: f64) {
        self.document
            .append(text(content.to_owned(), MARGIN, self.y + size, size).set("font-weight", "bold"));
        self.y += size + 8.0;
    }

    fn legend(&mut self, upgrade: &Upgrade) {
        let mut entries = vec![("pods stop".to_owned(), STOPPING), ("the node is away".to_owned(), AWAY)];
        entries.extend(self.colours.iter().map(|(cause, colour)| (format!("waits for {cause}"), *colour)));
        let mut waits = upgrade.timeline.iter().flat_map(|node| &node.waits);
        if waits.any(|wait| self.colour_of(wait.by.as_deref().unwrap_or(NO_BUDGET)) == OTHER_CAUSE) {
            entries.push(("waits for another budget".to_owned(), OTHER_CAUSE));
        }
        let mut x = MARGIN;
        for (label, colour) in entries {
            let label = fitted(&label, 480.0, 12.0);
            let width = 34.0 + label.chars().count() as f64 * 12.0 * LETTER;
            if x + width > WIDTH {
                (x, self.y) = (MARGIN, self.y + 18.0);
            }
            self.document.append(rectangle(x, self.y + 3.0, 12.0, 12.0, colour));
            self.document.append(text(label, x + 17.0, self.y + 13.0, 12.0));
            x += width;
        }
        self.y += 26.0;
    }

    /// The times, with lines that run down for `height`.
    fn axis(&mut self, height: f64) {
        const STEPS: [u64; 14] = [1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400];
        let step =
            STEPS.into_iter().find(|step| self.end / step <= 10).unwrap_or(self.end / 864_000 * 172_800);
        for seconds in (0..=self.end / step).map(|tick| tick * step) {
            let x = round(self.x(seconds));
            self.document.append(text(time(seconds), x, self.y + 11.0, 11.0).set("text-anchor", "middle"));
            let line = Line::new()
                .set("x1", x)
                .set("x2", x)
                .set("y1", self.y + 15.0)
                .set("y2", self.y + 18.0 + height);
            self.document.append(line.set("stroke", "#eceff3"));
        }
        self.y += 18.0;
    }

    fn colour_of(&self, cause: &str) -> &'static str {
        self.colours.iter().find(|(known, _)| *known == cause).map_or(OTHER_CAUSE, |(_, colour)| colour)
    }

    fn node_row(&mut self, NodeTimes { node, drain, waits }: &NodeTimes, node_seconds: u64) {
        if let Some(empty) = drain.until {
            self.bar(
                Span { from: empty, until: Some(empty + node_seconds) },
                AWAY,
                &format!("{node} is away"),
            );
        }
        self.bar(*drain, STOPPING, &format!("{node} is drained"));
        // Where several causes have no end, the first stands for all.
        let shown =
            waits.iter().position(|wait| wait.span.until.is_none()).map_or(waits.len(), |first| first + 1);
        for wait in &waits[..shown] {
            let cause = wait.by.as_deref().unwrap_or(NO_BUDGET);
            let (x, width) = self.bar(wait.span, self.colour_of(cause), &format!("{node} waits for {cause}"));
            let size = self.font_size() - 1.0;
            let length = if wait.span.until.is_some() { "" } else { ", for ever" };
            // The budget's bare name will do where the whole does not fit.
            let mut labels = [cause, cause.rsplit('/').next().unwrap_or(cause)]
                .map(|name| format!("{name}{length}"))
                .into_iter();
            let fitting =
                labels.clone().find(|label| label.chars().count() as f64 * size * LETTER < width - 3.0);
            if let Some(label) = fitting.or(labels.next_back().filter(|_| width > 10.0 * size * LETTER)) {
                let baseline = self.y + (self.row_height + size * 0.7) / 2.0;
                self.document.append(
                    text(fitted(&label, width - 3.0, size), x + 3.0, baseline, size)
                        .set("pointer-events", "none"),
                );
            }
        }
        self.end_row(node);
    }

    /// Returns where it begins, and its width.
    fn bar(&mut self, Span { from, until }: Span, colour: &str, meaning: &str) -> (f64, f64) {
        let (x, gap) = (self.x(from), self.row_height / 11.0);
        let width = (self.x(until.unwrap_or(self.end)) - x).max(1.5);
        let length = until.map_or("ever".to_owned(), |until| time(until - from));
        let tip = Title::new(format!("{} for {length}", clip(meaning, 600)));
        self.document.append(rectangle(x, self.y + gap, width, self.row_height - 2.0 * gap, colour).add(tip));
        (x, width)
    }

    fn end_row(&mut self, name: &str) {
        let size = self.font_size();
        let label = text(
            fitted(name, LEFT - MARGIN - 8.0, size),
            LEFT - 8.0,
            self.y + (self.row_height + size * 0.7) / 2.0,
            size,
        );
        self.document.append(label.set("text-anchor", "end"));
        self.y += self.row_height;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budgets::commands::forecast::upgrade::{NodeWait, Outage, StartUp};

    #[test]
    fn names_stay_text() {
        let (name, span) = ("<script>&\u{1}".to_owned(), Span { from: 0, until: None });
        let upgrade = Upgrade {
            parallel: 1,
            node_seconds: 60,
            finishes: false,
            plays: 1,
            hung_plays: 1,
            seconds: None,
            shortest_seconds: None,
            longest_seconds: None,
            lower_bound_seconds: 60,
            limited_by: name.clone(),
            useful_parallel: None,
            longest_drain: None,
            waits: Vec::new(),
            outages: vec![Outage {
                namespace: name.clone(),
                workload: name.clone(),
                seconds: None,
                spans: vec![span],
            }],
            order: vec![name.clone()],
            order_seconds: None,
            start_up: StartUp { measured: 0, assumed: 0, assumed_seconds: 30 },
            timeline: vec![NodeTimes {
                node: name.clone(),
                drain: span,
                waits: vec![NodeWait { by: Some(name), span }],
            }],
        };
        let drawn = draw(&upgrade);
        assert!(drawn.contains("waits for &lt;script&gt;&amp;") && drawn.contains(", for ever"), "{drawn}");
        assert!(!drawn.contains("<script") && !drawn.contains('\u{1}'), "{drawn}");
    }
}
