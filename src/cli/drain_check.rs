//! `levee drain-check`

use std::process::ExitCode;

use clap::builder::{NonEmptyStringValueParser, styling::Style};

use super::{
    output::{BAD, Cell, GOOD, Output, Page, SLOW, cell, header},
    target::name_of,
};
use crate::{
    budgets::inspect::{
        Presence, Warnings,
        drain::{self, Fate, Forecast, Outlook, PodForecast, Question},
    },
    runtime::{client::Login, text},
};

/// Apart from 1, a failure to find out, and 2, a mistake in the arguments.
const WOULD_NOT_FINISH: u8 = 3;

#[derive(clap::Args, Debug)]
pub struct DrainCheck {
    /// Nodes that are drained together, each as NAME or node/NAME
    #[arg(value_name = "NODE", value_parser = name_of(["node", "nodes", "no"]))]
    #[arg(required_unless_present = "selector")]
    nodes: Vec<String>,

    /// Choose the nodes by label, such as pool=blue
    #[arg(short = 'l', long, conflicts_with = "nodes", value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,

    /// Check only the pods of this namespace [default: all]
    #[arg(short, long, value_name = "NS", value_parser = text::dns_label)]
    namespace: Option<String>,

    /// Check the pods of every namespace, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Assume that every replacement finds a node, as with an autoscaler or a surge upgrade
    #[arg(long)]
    assume_room: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    login: Login,
}

impl DrainCheck {
    pub async fn execute(self, warnings: &mut Warnings) -> anyhow::Result<ExitCode> {
        let question = Question {
            nodes: &self.nodes,
            selector: self.selector.as_deref().unwrap_or_default(),
            namespace: self.namespace.as_deref().filter(|_| !self.all_namespaces).unwrap_or_default(),
            assume_room: self.assume_room,
        };
        let forecast = drain::read(&self.login.client().await?, &question, warnings).await?;
        self.output.print(&forecast, render)?;
        Ok(if forecast.finishes { ExitCode::SUCCESS } else { WOULD_NOT_FINISH.into() })
    }
}

fn render(forecast: &Forecast, page: &mut Page) {
    let row = |PodForecast { namespace, name, node, outlook }: &PodForecast| {
        let Outlook { fate, by, reason } = outlook;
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
    };
    if !forecast.pods.is_empty() {
        let columns = header(&["NAMESPACE", "POD", "NODE", "FATE", "HELD BY", "WHY"]);
        page.table("", [columns].into_iter().chain(forecast.pods.iter().map(row)).collect());
    }
    let tally = [
        (Fate::Now, "at once"),
        (Fate::Waits, "after a wait"),
        (Fate::Stuck, "stuck"),
        (Fate::Never, "never"),
    ];
    let tally = tally
        .map(|(fate, words)| (forecast.pods.iter().filter(|pod| pod.outlook.fate == fate).count(), words));
    let tally: Vec<_> =
        tally.iter().filter(|(count, _)| *count > 0).map(|(n, words)| format!("{n} {words}")).collect();
    let tally = if tally.is_empty() { "none".to_owned() } else { tally.join(", ") };
    let (style, verdict) = if forecast.finishes { (GOOD, "would finish") } else { (BAD, "would not finish") };
    page.gap();
    page.line(Cell::styled(style, format!("The drain {verdict}. Pods to go: {tally}.")));
    if forecast.levee == Some(Presence::Down) {
        page.line(Cell::styled(BAD, "levee is down. Check again when it is back."));
    }
    if !forecast.flags.is_empty() {
        page.line(cell(format!(
            "kubectl drain needs {}",
            Vec::from_iter(forecast.flags.iter().copied()).join(" ")
        )));
    }
}
