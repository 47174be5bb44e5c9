//! `levee drain-check`

mod timeline;
mod upgrade;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::Context as _;
use clap::builder::{NonEmptyStringValueParser, styling::Style};
use jiff::Timestamp;

use super::{
    output::{BAD, Cell, GOOD, HEADING, Output, Page, ProgressLine, SLOW, cell, header},
    target::name_of,
};
use crate::{
    budgets::commands::{
        Presence, Warnings,
        forecast::{
            self, Answer, Fate, Forecast, Ignored, PodForecast, Prediction, Question, Turns, roughly,
            upgrade::Plan,
        },
        parse_time, some_of,
    },
    runtime::{client::Login, selector::is_label_key, text},
};

/// Apart from 1, a failure to find out, and 2, a mistake in the arguments.
const WOULD_NOT_FINISH: u8 = 3;
const WOULD_CAUSE_AN_OUTAGE: u8 = 4;

#[derive(clap::Args, Debug)]
pub struct DrainCheck {
    /// Nodes that are drained together, each as NAME or node/NAME
    #[arg(value_name = "NODE", value_parser = name_of(["node", "nodes", "no"]))]
    #[arg(required_unless_present_any = ["selector", "each", "each_by"])]
    nodes: Vec<String>,

    /// Choose the nodes by label, such as pool=blue
    #[arg(short = 'l', long, conflicts_with = "nodes", value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,

    /// Check each chosen node on its own, or every node if none is chosen
    #[arg(long)]
    each: bool,

    /// Check together the nodes that share a value of this label, such as each zone
    #[arg(long, value_name = "LABEL", conflicts_with = "each", value_parser = label_key)]
    each_by: Option<String>,

    /// With --each, also play the whole upgrade, with this many drains at a time
    #[arg(long, value_name = "K", requires = "each", value_parser = clap::value_parser!(u16).range(1..))]
    parallel: Option<u16>,

    /// How long each node is away once it is empty
    #[arg(long, value_name = "TIME", default_value = "5m", requires = "parallel", value_parser = text::duration)]
    node_time: Duration,

    /// Draw the upgrade into this SVG file
    #[arg(long, value_name = "FILE", requires = "parallel")]
    timeline: Option<PathBuf>,

    /// Leave out the pods of a workload or a PDB, such as shop/sts/db; repeat the flag for several
    #[arg(long, value_name = "[NS/]KIND/NAME", value_delimiter = ',')]
    ignore: Vec<Ignored>,

    /// Exit with 4 if a workload would have no available pod for a while
    #[arg(long)]
    fail_on_outage: bool,

    /// List every pod on a terminal too, and not just the problems
    #[arg(long)]
    all_pods: bool,

    /// Check only the pods of this namespace [default: all]
    #[arg(short, long, value_name = "NS", value_parser = text::dns_label)]
    namespace: Option<String>,

    /// Check the pods of every namespace, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Assume that every replacement finds a node, as with an autoscaler or a surge upgrade
    #[arg(long)]
    assume_room: bool,

    /// When the drain begins, such as "2027-03-06 22:00 Europe/Berlin" or 2027-03-06T21:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    login: Login,
}

fn label_key(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    is_label_key(key).then(|| key.to_owned()).ok_or("expected a label such as topology.kubernetes.io/zone")
}

impl DrainCheck {
    pub async fn execute(self, warnings: &mut Warnings) -> anyhow::Result<ExitCode> {
        let question = Question {
            nodes: &self.nodes,
            selector: self.selector.as_deref().unwrap_or_default(),
            turns: match (&self.each_by, self.each) {
                (Some(label), _) => Turns::EachValue(label),
                (None, true) => Turns::EachNode,
                (None, false) => Turns::Together,
            },
            namespace: if self.all_namespaces { "" } else { self.namespace.as_deref().unwrap_or_default() },
            assume_room: self.assume_room,
            at: self.at,
            ignored: &self.ignore,
            upgrade: self
                .parallel
                .map(|parallel| Plan { parallel: parallel.into(), node_time: self.node_time }),
        };
        let (client, progress) = (self.login.client().await?, ProgressLine::new());
        let answer = forecast::read(&client, &question, &|doing| progress.show(doing), warnings).await?;
        drop(progress);
        match (question.turns, answer.drains.values().next()) {
            (Turns::Together, Some(only)) => {
                self.output.print(only, |only, page| self.render_one(only, page))?
            }
            _ => self.output.print(&answer, |all, page| self.render_each(all, page))?,
        }
        if let Some((path, upgrade)) = self.timeline.as_ref().zip(answer.forecast.as_ref()) {
            std::fs::write(path, timeline::draw(upgrade))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(if !answer.finishes {
            WOULD_NOT_FINISH.into()
        } else if self.fail_on_outage && answer.has_outage() {
            WOULD_CAUSE_AN_OUTAGE.into()
        } else {
            ExitCode::SUCCESS
        })
    }

    fn render_one(&self, forecast: &Forecast, page: &mut Page) {
        let (style, verdict) = verdict(forecast);
        let summary = Cell::styled(style, format!("The drain {verdict}. Pods to go: {}.", tally(forecast)));
        self.render_pods(&[forecast], page);
        if let Some(closed) = &forecast.closed {
            page.gap();
            page.paragraph("", Cell::styled(SLOW, format!("Evictions are closed: {}.", closed.message)));
        }
        render_end(&[forecast], summary, page);
    }

    fn render_each(&self, Answer { drains, forecast: whole, .. }: &Answer, page: &mut Page) {
        let forecasts = Vec::from_iter(drains.values());
        self.render_pods(&forecasts, page);
        let row = |(name, forecast)| {
            let (style, verdict) = verdict(forecast);
            vec![cell(name), Cell::styled(style, verdict), cell(tally(forecast))]
        };
        let turn = self.each_by.as_deref().and_then(|label| label.rsplit('/').next()).unwrap_or("node");
        let columns = header(&[&turn.to_uppercase(), "DRAIN", "PODS TO GO"]);
        page.gap();
        page.table("", [columns].into_iter().chain(drains.iter().map(row)).collect());
        for (name, forecast) in drains {
            if let Some(closed) = &forecast.closed {
                page.paragraph(
                    "",
                    Cell::styled(SLOW, format!("Evictions are closed on {name}: {}.", closed.message)),
                );
            }
        }
        let endless = forecasts.iter().filter(|forecast| !forecast.finishes).count();
        let summary = if endless == 0 {
            Cell::styled(GOOD, "Every drain would finish.")
        } else {
            Cell::styled(BAD, format!("{endless} of {} drains would not finish.", drains.len()))
        };
        render_end(&forecasts, summary, page);
        if let Some(whole) = whole {
            upgrade::render(whole, page);
        }
    }

    /// Programs read the table of every pod, and people want the problems.
    fn render_pods(&self, forecasts: &[&Forecast], page: &mut Page) {
        let pods = Vec::from_iter(forecasts.iter().flat_map(|forecast| &forecast.pods));
        if !pods.is_empty() && (self.all_pods || !page.is_terminal()) {
            let columns = header(&["NAMESPACE", "POD", "NODE", "FATE", "HELD BY", "WHY"]);
            page.table("", [columns].into_iter().chain(pods.iter().map(|pod| pod_row(pod))).collect());
        }
        let warnings =
            gather(&pods, |prediction| prediction.warnings.iter().map(|text| (&**text, ())).collect());
        if !warnings.is_empty() {
            page.gap();
            page.line(Cell::styled(SLOW.bold(), "Warnings"));
            for (warning, ()) in warnings {
                page.paragraph("  - ", cell(warning));
            }
        }
        for (fate, heading) in
            [(Fate::Stuck, "Stuck until something recovers"), (Fate::Never, "Would never go")]
        {
            let held = gather(&pods, |prediction| match (&prediction.reason, &prediction.remedy) {
                (Some(reason), Some(fix)) if prediction.fate == fate => vec![(reason.as_str(), fix)],
                _ => Vec::new(),
            });
            if page.is_terminal() && !held.is_empty() {
                page.gap();
                page.line(Cell::styled(HEADING, heading));
                page.problems(held);
            }
        }
    }
}

/// One line for the pods of a namespace that have the same problem, with its fix.
fn gather<'a, F: Ord>(
    pods: &[&'a PodForecast],
    problems: impl Fn(&'a Prediction) -> Vec<(&'a str, F)>,
) -> Vec<(String, F)> {
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    for PodForecast { namespace, name, prediction, .. } in pods {
        for problem in problems(prediction) {
            groups.entry((namespace, problem)).or_default().push(name);
        }
    }
    let lines = groups.into_iter().map(|((namespace, (problem, remedy)), names)| {
        (format!("{namespace} {}: {problem}", some_of(&names)), remedy)
    });
    lines.collect()
}

fn pod_row(PodForecast { namespace, name, node, prediction }: &PodForecast) -> Vec<Cell> {
    let Prediction { fate, by, reason, .. } = prediction;
    let style = match fate {
        Fate::Stays => Style::new(),
        Fate::Now => GOOD,
        Fate::Waits => SLOW,
        Fate::Stuck | Fate::Never => BAD,
    };
    let (fate, by) = (format!("{fate:?}").to_lowercase(), by.join(","));
    let [by, reason] =
        [&*by, reason.as_deref().unwrap_or("")].map(|t| cell(if t.is_empty() { "-" } else { t }));
    vec![cell(namespace), cell(name), cell(node), Cell::styled(style, fate), by, reason]
}

fn verdict(forecast: &Forecast) -> (Style, &'static str) {
    if forecast.finishes { (GOOD, "would finish") } else { (BAD, "would not finish") }
}

/// Such as "2 at once, 1 never".
fn tally(forecast: &Forecast) -> String {
    let waits = match forecast.pods.iter().filter_map(|pod| pod.prediction.wait_seconds).max() {
        Some(longest) => format!("after a wait of up to {}", roughly(Duration::from_secs(longest))),
        None => "after a wait".to_owned(),
    };
    let fates =
        [(Fate::Now, "at once"), (Fate::Waits, &waits), (Fate::Stuck, "stuck"), (Fate::Never, "never")];
    let counts = fates
        .map(|(fate, words)| (forecast.pods.iter().filter(|pod| pod.prediction.fate == fate).count(), words));
    let parts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(n, words)| format!("{n} {words}")).collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

fn render_end(forecasts: &[&Forecast], summary: Cell, page: &mut Page) {
    let Some(Forecast { levee, not_considered, .. }) = forecasts.first() else { return };
    page.gap();
    page.paragraph("", cell(format!("Not considered: {}.", not_considered.join(", "))));
    if *levee == Some(Presence::Down) {
        page.line(Cell::styled(BAD, "levee is down. Check again when it is back."));
    }
    page.paragraph("", summary);
    let flags = BTreeSet::from_iter(forecasts.iter().flat_map(|forecast| forecast.flags.iter().copied()));
    if !flags.is_empty() {
        page.line(cell(format!("kubectl drain needs {}", Vec::from_iter(flags).join(" "))).whole());
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;
    use crate::budgets::commands::{Fix, ShellCommand, fixtures};

    fn two_held_pods() -> Forecast {
        let pod = |name: &str, prediction| PodForecast {
            namespace: "shop".into(),
            name: name.into(),
            node: "n".into(),
            prediction,
        };
        let held = || Prediction {
            reason: Some("its budget has no room, and nothing that is under way will make any".into()),
            remedy: Some(Fix::with_command(
                "Loosen it",
                ShellCommand::new(["kubectl", "edit", "-n", "shop", "pub/db"]),
            )),
            ..Fate::Never.into()
        };
        Forecast {
            nodes: ["n".into()].into(),
            finishes: false,
            closed: None,
            levee: None,
            flags: ["--force"].into(),
            pods: vec![pod("web-0", Fate::Now.into()), pod("db-0", held()), pod("db-1", held())],
            not_considered: vec!["preemption"],
        }
    }

    fn on_a_terminal(forecast: &Forecast, flags: &[&str]) -> String {
        let matches = DrainCheck::augment_args(Command::new("check"))
            .get_matches_from([&["check", "n"], flags].concat());
        let check = DrainCheck::from_arg_matches(&matches).unwrap();
        Page::fitted(60, |page| check.render_one(forecast, page))
    }

    #[test]
    fn a_terminal_gets_the_problems_and_a_summary_unless_it_asks_for_every_pod() {
        let expected = "\
Would never go
  - shop db-0 and db-1: its budget has no room, and nothing
    that is under way will make any
    Fix: Loosen it:
         kubectl edit -n shop pub/db

Not considered: preemption.
The drain would not finish. Pods to go: 1 at once, 2 never.
kubectl drain needs --force
";
        assert_eq!(on_a_terminal(&two_held_pods(), &[]), expected);
        let all = on_a_terminal(&two_held_pods(), &["--all-pods"]);
        assert!(all.contains("web-0") && all.ends_with(expected), "{all}");
    }

    #[test]
    fn a_check_that_only_its_list_knows_of_is_forecast_with_its_advice() {
        let expected = "\
Would never go
  - shop web-0: disruption budget \"web\" keeps pods that are
    pinned. Waiting will not help: unpin the pod
    Fix: Unpin the pod:
         kubectl label -n shop pod/web-0 example.com/pinned-
";
        let printed = on_a_terminal(&fixtures::drain_pinned_pod(), &[]);
        assert!(printed.starts_with(expected), "{printed}");
    }
}
