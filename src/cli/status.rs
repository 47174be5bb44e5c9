//! `levee status`

use std::collections::BTreeMap;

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
    /// Show only a budget or control plane by its NAME, or the budgets over a workload such as deploy/NAME
    #[arg(value_name = "NAME|KIND/NAME", value_parser = Subject::or_budget)]
    subject: Option<Subject>,

    /// Show only the budgets that wait for a pod or hold one, and the control planes that are not settled
    #[arg(long)]
    waiting: bool,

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
        let budgets = status::read(&client, namespace, self.subject.as_ref(), warnings).await?;
        let planes = planes::read(&client, namespace, warnings).await?;
        if budgets.is_none() && planes.is_none() {
            bail!(NO_CRD);
        }
        let mut report =
            Report { budgets: budgets.unwrap_or_default(), control_planes: planes.unwrap_or_default() };
        if let Some(subject) = &self.subject {
            report.control_planes.retain(|plane| Some(plane.name.as_str()) == subject.as_budget());
            if report.is_empty() {
                let place =
                    if namespace.is_empty() { "any namespace" } else { &format!("namespace {namespace}") };
                let Subject { kind, name } = subject;
                match subject.as_budget() {
                    Some(_) => {
                        bail!("there is no budget or control plane {name} in {place}; check its name, and -n")
                    }
                    None => {
                        bail!("no budget covers a {} {name} in {place}; check its name, and -n", kind.kind)
                    }
                }
            }
        }
        let has_any = !report.is_empty();
        if self.waiting {
            report.budgets.budgets.retain(BudgetReport::waits);
            report.control_planes.retain(|plane| !matches!(plane.state, State::Settled));
        }
        self.output.print(&report, |report, page| {
            if !has_any {
                tell(&none_found("budgets", namespace));
            } else if report.is_empty() {
                tell("Nothing waits.");
            }
            self.render(report, page);
        })
    }

    fn render(&self, report: &Report, page: &mut Page) {
        let budgets = &report.budgets.budgets;
        let columns = ["BUDGET", "MODE", "LIMIT", "AVAILABLE", "REQUIRED", "ALLOWED", "WAITING FOR"];
        let mut rows = self.rows(&columns, budgets.iter().map(|budget| budget_row(budget, self.waiting)));
        // A policy's budgets have long names. `explain` shows what is left out for them.
        if !page.has_room_for(&rows) {
            for row in &mut rows {
                let limit = row.len() - 5;
                row.remove(limit + 2);
                row.remove(limit);
            }
        }
        print_table(page, rows);
        render_settings(budgets, page);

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

    fn table(&self, page: &mut Page, columns: &[&str], rows: impl Iterator<Item = Vec<Cell>>) {
        print_table(page, self.rows(columns, rows));
    }

    /// Adds the header. Each row starts with its namespace, which is shown only with `-A`.
    fn rows(&self, columns: &[&str], rows: impl Iterator<Item = Vec<Cell>>) -> Vec<Vec<Cell>> {
        let mut rows: Vec<_> =
            [header(&[&["NAMESPACE"], columns].concat())].into_iter().chain(rows).collect();
        if !self.namespaces.all_namespaces {
            for row in &mut rows {
                row.remove(0);
            }
        }
        rows
    }
}

/// A table that has only its header is left out.
fn print_table(page: &mut Page, rows: Vec<Vec<Cell>>) {
    if rows.len() > 1 {
        page.gap();
        page.table("", rows);
    }
}

/// The budgets of a policy share their settings, so each set of them is named once.
fn render_settings(budgets: &[BudgetReport], page: &mut Page) {
    let mut by_settings = BTreeMap::<_, Vec<&str>>::new();
    for budget in budgets {
        by_settings.entry((budget.options.changed(), &budget.policy)).or_default().push(&budget.name);
    }
    let mut rows = vec![header(&["SETTINGS OF", "SETTINGS"])];
    for ((settings, policy), names) in
        by_settings.into_iter().filter(|((settings, _), _)| !settings.is_empty())
    {
        match policy {
            Some(policy) if names.len() > 1 => {
                rows.push(vec![
                    cell(format!("{} budgets of policy {policy}", names.len())),
                    cell(settings.join(" ")),
                ]);
            }
            _ => rows.extend(names.into_iter().map(|name| vec![cell(name), cell(settings.join(" "))])),
        }
    }
    print_table(page, rows);
}

fn budget_row(budget: &BudgetReport, shows_held: bool) -> Vec<Cell> {
    let waiting_for = match (&budget.problem, &budget.waiting_for, &budget.disrupted_domain) {
        (Some(problem), ..) => Cell::styled(BAD, problem),
        _ if let Some(closure) = &budget.closed => Cell::styled(SLOW, &closure.message),
        (None, Some(pods), Some(domain)) => Cell::styled(SLOW, format!("{domain}: {pods}")),
        (None, Some(pods), None) => Cell::styled(SLOW, pods),
        (None, None, _) if shows_held && !budget.held.is_empty() => {
            Cell::styled(SLOW, format!("holds {}", budget.held.join(", ")))
        }
        (None, None, _) => cell("-"),
    };
    vec![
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
        waiting_for,
    ]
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
