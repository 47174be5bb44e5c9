//! `levee report`

use super::{
    output::{BAD, Cell, GOOD, HEADING, Output, Page, SLOW, cell},
    target::Namespaces,
};
use crate::{
    budgets::commands::{
        Warnings,
        report::{self, Check, Finding, Severity, Totals, Verdict},
    },
    runtime::client::Login,
};

#[derive(clap::Args, Debug)]
pub struct Report {
    #[command(flatten)]
    namespaces: Namespaces,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    login: Login,
}

impl Report {
    pub async fn execute(self, warnings: &mut Warnings) -> anyhow::Result<()> {
        let client = self.login.client().await?;
        let report = report::read(&client, self.namespaces.resolve(&client), warnings).await?;
        self.output.print(&report, render)
    }
}

/// The verdict comes last, where it is still on the screen after a long report.
fn render(report: &report::Report, page: &mut Page) {
    for findings in report.findings.chunk_by(|a, b| (a.severity, a.check) == (b.severity, b.check)) {
        let [Finding { severity, check, .. }, ..] = findings else { continue };
        let (style, label) = match severity {
            Severity::High => (BAD.bold(), "HIGH"),
            Severity::Medium => (SLOW.bold(), "MEDIUM"),
            Severity::Low => (HEADING, "LOW"),
        };
        page.gap();
        page.paragraph("", Cell::styled(style, format!("{label}: {}", title(*check))));
        page.problems(findings.iter().map(|finding| (describe(finding), &finding.remedy)));
    }
    let Totals { budgets, auditing, pdbs, workloads, covered } = report.totals;
    page.gap();
    page.paragraph(
        "",
        cell(format!(
            "Workloads: {covered} of {workloads} covered. Budgets: {} enforcing, {auditing} in audit mode. \
             PodDisruptionBudgets: {pdbs}.",
            budgets - auditing
        )),
    );
    page.paragraph("", conclusion(report));
}

fn describe(Finding { namespace, objects, message, .. }: &Finding) -> String {
    match namespace {
        Some(namespace) => format!("{namespace} {}: {message}", objects.join(", ")),
        None => message.clone(),
    }
}

fn conclusion(report: &report::Report) -> Cell {
    let reasons = report.findings.iter().filter(|finding| finding.verdict() == report.verdict);
    let mut reasons: Vec<_> = reasons.map(|finding| title(finding.check)).collect();
    reasons.dedup();
    let reasons = reasons.join("; ");
    match report.verdict {
        Verdict::Safe => Cell::styled(GOOD, "It is safe to enforce."),
        Verdict::Review => Cell::styled(SLOW, format!("Review before you enforce: {reasons}.")),
        Verdict::Unsafe => Cell::styled(BAD, format!("It is not safe to enforce: {reasons}.")),
        Verdict::NoBudgets => {
            cell("There is no budget to enforce. A BudgetPolicy in audit mode is the first step.")
        }
    }
}

fn title(check: Check) -> &'static str {
    match check {
        Check::LeveeAbsent => "levee is not at work",
        Check::NotRouted => "namespaces whose budgets are not asked",
        Check::FailsOpen => "namespaces that fail open against their budgets' wish",
        Check::GuardedLess => "workloads that are guarded less than their policy would guard them",
        Check::AnnotationIgnored => "annotations on workloads that are ignored",
        Check::BudgetUncountable => "budgets that cannot be counted",
        Check::BudgetNeverAllows => "budgets that never allow a disruption",
        Check::PdbsCollide => "PodDisruptionBudgets that collide",
        Check::PdbUncountable => "PodDisruptionBudgets that cannot be counted",
        Check::PdbNeverAllows => "PodDisruptionBudgets that never allow an eviction",
        Check::PdbSpent => "PodDisruptionBudgets that hold drains until pods are mended",
        Check::WouldRefuse => "requests that audit mode would have refused",
        Check::BudgetSpent => "budgets that have no room until pods are mended",
        Check::Unchecked => "budgets that could not be checked",
        Check::NoProtect => "pods that carry no-protect",
        Check::Uncovered => "workloads that nothing covers",
        Check::SingleReplica => "single replicas, for which a drain is an outage",
        Check::CoversNothing => "budgets and PodDisruptionBudgets that cover nothing",
        Check::Closed => "budgets whose window or freeze holds evictions now",
        Check::SlipAudited => "removals of running applications that audit mode has let pass",
        Check::SlipRefused => "removals of running applications that were refused",
        Check::NotKept => "objects that a slip can remove",
        Check::Refused => "requests that were refused",
        Check::BudgetsOverlap => "budgets that overlap",
    }
}
