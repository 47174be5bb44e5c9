//! `levee status`

use anyhow::bail;
use serde::Serialize;

use super::{
    output::{BAD, Cell, GOOD, Output, Page, SLOW, cell, header, tell},
    target::{Namespaces, none_found},
};
use crate::{
    budgets::commands::{
        Subject, Warnings,
        status::{self, BudgetReport, Budgets, NO_CRD},
    },
    control_plane::inspect::{self as planes, PlaneReport, State},
    runtime::client::Login,
};

#[derive(clap::Args, Debug)]
pub struct Status {
    /// Show only the budgets and control planes of this name, as NAME or pub/NAME
    #[arg(value_parser = Subject::budget_name)]
    name: Option<String>,

    #[command(flatten)]
    namespaces: Namespaces,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    login: Login,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    budgets: Budgets,
    control_planes: Vec<PlaneReport>,
}

impl Report {
    fn is_empty(&self) -> bool {
        self.budgets.budgets.is_empty() && self.control_planes.is_empty()
    }
}

impl Status {
    pub async fn execute(self, warnings: &mut Warnings) -> anyhow::Result<()> {
        let client = self.login.client().await?;
        let namespace = self.namespaces.resolve(&client);
        let budgets = status::read(&client, namespace, warnings).await?;
        let planes = planes::read(&client, namespace, warnings).await?;
        if budgets.is_none() && planes.is_none() {
            bail!(NO_CRD);
        }
        let mut report =
            Report { budgets: budgets.unwrap_or_default(), control_planes: planes.unwrap_or_default() };
        if let Some(name) = &self.name {
            report.budgets.budgets.retain(|budget| budget.name == *name);
            report.control_planes.retain(|plane| plane.name == *name);
            if report.is_empty() {
                let place =
                    if namespace.is_empty() { "any namespace" } else { &format!("namespace {namespace}") };
                bail!("there is no budget or control plane {name} in {place}; check its name, and -n");
            }
        }
        self.output.print(&report, |report, page| {
            if report.is_empty() {
                tell(&none_found("budgets", namespace));
            }
            self.render(report, page);
        })
    }

    fn render(&self, report: &Report, page: &mut Page) {
        let budgets = &report.budgets.budgets;
        let with_settings = budgets.iter().any(|budget| !budget.options.changed().is_empty());
        let mut columns = vec!["BUDGET", "MODE", "LIMIT", "AVAILABLE", "REQUIRED", "ALLOWED"];
        if with_settings {
            columns.push("SETTINGS");
        }
        columns.push("WAITING FOR");
        self.table(page, &columns, budgets.iter().map(|budget| budget_row(budget, with_settings)));

        let unguarded = budgets.iter().flat_map(|budget| {
            let row = |pod| vec![cell(&budget.namespace), Cell::styled(SLOW, pod), cell(&budget.name)];
            budget.no_protect.iter().map(row)
        });
        self.table(page, &["NO-PROTECT POD", "BUDGET"], unguarded);

        let rows = budgets.iter().flat_map(|budget| {
            budget.notes().into_iter().map(|(what, state)| {
                vec![cell(&budget.namespace), cell(&budget.name), cell(what), cell(state)]
            })
        });
        self.table(page, &["BUDGET", "PART", "STATE"], rows);
        let columns = ["CONTROL PLANE", "READY", "SPREAD", "STATE", "WHY"];
        self.table(page, &columns, report.control_planes.iter().map(plane_row));
    }

    /// Each row starts with its namespace, which is shown only with `-A`.
    fn table(&self, page: &mut Page, columns: &[&str], rows: impl Iterator<Item = Vec<Cell>>) {
        let mut rows: Vec<_> =
            [header(&[&["NAMESPACE"], columns].concat())].into_iter().chain(rows).collect();
        if !self.namespaces.all_namespaces {
            for row in &mut rows {
                row.remove(0);
            }
        }
        if rows.len() > 1 {
            page.gap();
            page.table("", rows);
        }
    }
}

fn budget_row(budget: &BudgetReport, with_settings: bool) -> Vec<Cell> {
    let waiting_for = match (&budget.problem, &budget.waiting_for, &budget.disrupted_domain) {
        (Some(problem), ..) => Cell::styled(BAD, problem),
        _ if let Some(closure) = &budget.closed => Cell::styled(SLOW, &closure.message),
        (None, Some(pods), Some(domain)) => Cell::styled(SLOW, format!("{domain}: {pods}")),
        (None, Some(pods), None) => Cell::styled(SLOW, pods),
        (None, None, _) => cell("-"),
    };
    let mut row = vec![
        cell(&budget.namespace),
        cell(&budget.name),
        cell(format!("{:?}", budget.mode).to_lowercase()),
        cell(&budget.limit),
        cell(format!(
            "{}/{}{}",
            budget.available,
            budget.total,
            if budget.gangs.is_empty() { "" } else { " gangs" }
        )),
        cell(budget.required),
        Cell::styled(if budget.allowed > 0 { GOOD } else { SLOW }, budget.allowed),
    ];
    if with_settings {
        let settings = budget.options.changed().join(" ");
        row.push(cell(if settings.is_empty() { "-" } else { &settings }));
    }
    row.push(waiting_for);
    row
}

fn plane_row(plane: &PlaneReport) -> Vec<Cell> {
    let mut spread: Vec<_> = plane.spread.iter().map(|(domain, count)| format!("{domain}={count}")).collect();
    if plane.unplaced > 0 || spread.is_empty() {
        spread.push(format!("<none>={}", plane.unplaced));
    }
    let state = format!("{:?}", plane.state).to_lowercase();
    let style = match plane.state {
        State::Settled => GOOD,
        State::Unhealthy => BAD,
        _ => SLOW,
    };
    let hold = plane.hold.as_ref().map(|hold| format!("{hold}: ")).unwrap_or_default();
    vec![
        cell(&plane.namespace),
        cell(&plane.name),
        cell(format!("{}/{}", plane.ready, plane.replicas)),
        cell(spread.join(",")),
        Cell::styled(style, state),
        cell(hold + plane.detail.as_deref().unwrap_or("-")),
    ]
}
