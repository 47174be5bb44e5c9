//! `levee explain`

use std::fmt::Display;

use super::{
    output::{BAD, Cell, GOOD, HEADING, Output, Page, SLOW, cell, header},
    target::Namespace,
};
use crate::{
    budgets::commands::{
        Presence, Subject, Warnings,
        explain::{self, Answer, Answers, Explanation, PdbCounts, PdbReport, PodAnswers, Refused, Wait},
        status::{BudgetReport, Mode, UnavailablePod},
    },
    runtime::client::Login,
};

const INDENT: &str = "  ";
/// The most pods or messages in one list. `-o json` has them all.
const MAX_LISTED: usize = 10;

#[derive(clap::Args, Debug)]
pub struct Explain {
    /// A pod's name, a workload such as deploy/NAME or sts/NAME, or a budget as pub/NAME
    #[arg(value_name = "POD|KIND/NAME")]
    subject: Subject,

    #[command(flatten)]
    namespace: Namespace,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    login: Login,
}

impl Explain {
    pub async fn execute(self, warnings: &mut Warnings) -> anyhow::Result<()> {
        let client = self.login.client().await?;
        let explanation =
            explain::read(&client, self.namespace.resolve(&client), &self.subject, warnings).await?;
        self.output.print(&explanation, render)
    }
}

fn render(explanation: &Explanation, page: &mut Page) {
    let Explanation { namespace, answers, levee, budgets, pdbs, remedies } = explanation;
    let pods = match answers {
        Answers::Pod(pod) => {
            render_pod(namespace, pod, *levee, page);
            std::slice::from_ref(&**pod)
        }
        Answers::Group { kind, name, pods } => {
            render_group(&format!("{kind} {namespace}/{name}"), pods, page);
            pods
        }
    };
    let wait = |pod: &PodAnswers| {
        let Wait { operation, caller, since } = pod.pending.as_ref()?;
        Some(format!("{operation} of {} by {caller}, since {since}", pod.name))
    };
    list(page, "Refused and still waiting", pods.iter().filter_map(wait).collect());
    let mut messages = Vec::new();
    for answer in pods.iter().flat_map(answers_of) {
        // That waiting would end one refusal is no help while it would not end another.
        let decisive =
            answer.refusals.iter().filter(|refused| refused.waiting_can_help == waiting_can_help(answer));
        for Refused { message, .. } in decisive.chain(&answer.audited) {
            if !messages.contains(&message) {
                messages.push(message);
            }
        }
    }
    list(page, "Why", messages);
    for budget in budgets {
        render_budget(budget, page);
    }
    for pdb in pdbs {
        render_pdb(pdb, page);
    }
    if !remedies.is_empty() {
        page.gap();
        page.line(Cell::styled(HEADING, "To unblock it"));
    }
    for fix in remedies.iter().take(MAX_LISTED) {
        page.fix("  - ", fix);
    }
}

fn answers_of(pod: &PodAnswers) -> [&Answer; 3] {
    [&pod.evict, &pod.delete, &pod.restart]
}

fn render_pod(namespace: &str, pod: &PodAnswers, levee: Option<Presence>, page: &mut Page) {
    let node = pod.node.as_ref().map(|node| format!(", on {node}")).unwrap_or_default();
    let workload = pod.workload.as_ref().map(|workload| format!(", part of {workload}")).unwrap_or_default();
    page.line(Cell::styled(HEADING, format!("Pod {namespace}/{}: {}{node}{workload}", pod.name, pod.state)));
    let rows = ["Evict", "Delete", "Restart"].into_iter().zip(answers_of(pod));
    let row = |(operation, answer)| vec![cell(operation), verdict(answer), cell(ground(answer, levee))];
    page.table(INDENT, rows.map(row).collect());
}

/// The pods that are held come first.
fn render_group(title: &str, pods: &[PodAnswers], page: &mut Page) {
    let plural = if pods.len() == 1 { "" } else { "s" };
    page.line(Cell::styled(HEADING, format!("{title}: {} pod{plural}", pods.len())));
    let mut pods = Vec::from_iter(pods);
    pods.sort_by_key(|pod| answers_of(pod).map(|answer| answer.allowed));
    let row = |pod: &&PodAnswers| {
        let about = [&pod.name, pod.node.as_deref().unwrap_or("-"), pod.state].map(cell);
        let note = answers_of(pod).iter().find_map(|answer| answer.exemption).unwrap_or_default();
        about.into_iter().chain(answers_of(pod).map(verdict)).chain([cell(note)]).collect()
    };
    if !pods.is_empty() {
        let columns = header(&["POD", "NODE", "STATE", "EVICT", "DELETE", "RESTART"]);
        page.table(INDENT, [columns].into_iter().chain(first_rows(&pods, row)).collect());
    }
}

/// A row for each of the first few, and one that counts the rest.
fn first_rows<T>(items: &[T], row: impl Fn(&T) -> Vec<Cell>) -> Vec<Vec<Cell>> {
    let mut rows: Vec<_> = items.iter().take(MAX_LISTED).map(row).collect();
    if items.len() > MAX_LISTED {
        rows.push(vec![cell(format!("and {} more", items.len() - MAX_LISTED))]);
    }
    rows
}

fn list(page: &mut Page, heading: &str, items: Vec<impl Display>) {
    if !items.is_empty() {
        page.gap();
        page.line(Cell::styled(HEADING, heading));
        for item in items.iter().take(MAX_LISTED) {
            page.paragraph("  - ", cell(item));
        }
        if items.len() > MAX_LISTED {
            page.paragraph(INDENT, cell(format!("and {} more", items.len() - MAX_LISTED)));
        }
    }
}

fn waiting_can_help(answer: &Answer) -> bool {
    answer.refusals.iter().all(|refused| refused.waiting_can_help)
}

fn verdict(answer: &Answer) -> Cell {
    let (style, word) = match answer {
        Answer { allowed: true, .. } => (GOOD, "allowed"),
        Answer { certain: false, .. } => (SLOW, "unknown"),
        _ => (if waiting_can_help(answer) { SLOW } else { BAD }, "refused"),
    };
    Cell::styled(style, word)
}

/// The reason for a verdict, in a few words.
fn ground(answer: &Answer, levee: Option<Presence>) -> String {
    let by = |refusals: &[Refused]| {
        let names: Vec<_> = refusals.iter().flat_map(|refused| refused.by.clone()).collect();
        if names.is_empty() { "levee".to_owned() } else { names.join(", ") }
    };
    let Answer { allowed, certain, refusals, exemption, audited } = answer;
    let is_unanswered = levee == Some(Presence::Down) && refusals.iter().any(|refused| refused.by.is_empty());
    if *allowed && !audited.is_empty() {
        format!("{} would refuse, but is in audit mode", by(audited))
    } else if *allowed {
        exemption.unwrap_or_default().to_owned()
    } else if is_unanswered {
        "because levee is down".to_owned()
    } else if !certain {
        format!("{} decides by what only levee can find out", by(refusals))
    } else if waiting_can_help(answer) {
        format!("by {}; waiting can help", by(refusals))
    } else {
        format!("by {}; waiting will not help", by(refusals))
    }
}

fn render_budget(budget: &BudgetReport, page: &mut Page) {
    let BudgetReport { name, total, required, available, allowed, missing, .. } = budget;
    let verb = match budget.mode {
        Mode::Enforce => "guards",
        Mode::Audit => "only audits",
        Mode::Off => "is not enforced for",
    };
    page.gap();
    page.line(Cell::styled(HEADING, format!("Budget {name} {verb} {}", budget.operations.join(", "))));
    let workloads = budget.workloads.iter().map(|w| format!("{} {}: {}", w.kind, w.name, w.size));
    let absent = [(budget.unavailable.len(), "unavailable"), (*missing as usize, "missing")];
    let absent = absent.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    let sum = match budget.problem.as_ref() {
        Some(problem) => problem.clone(),
        None if !budget.shards.is_empty() => "the sum over the shards".to_owned(),
        None => format!("{available} available - {required} required"),
    };
    let groups = match (budget.gangs.len(), budget.shards.len()) {
        (0, 0) => String::new(),
        (_, 0) => "gangs of ".to_owned(),
        (_, shards) => format!("{} in {shards} shards of ", budget.unit),
    };
    let mut rows = vec![
        vec![cell("Total"), cell(total), cell(groups + &workloads.collect::<Vec<_>>().join(", "))],
        vec![cell("Required"), cell(required), cell(&budget.limit)],
        vec![cell("Available"), cell(available), cell(absent.collect::<Vec<_>>().join(", "))],
        vec![cell("Allowed"), cell(allowed), cell(sum)],
    ];
    if let Some(key) = &budget.topology_key {
        let disrupted = budget.disrupted_domain.as_deref().unwrap_or("none");
        rows.push(vec![cell("Disrupted"), cell(format!("{disrupted} (one {key} at a time)"))]);
    }
    page.table(INDENT, rows);
    let notes = [
        ("Settings", budget.options.changed().join(" ")),
        ("Evictions", budget.closed.iter().map(|closure| closure.message.as_str()).collect()),
        ("Made by", budget.policy.iter().map(|name| format!("BudgetPolicy {name}")).collect()),
        ("No-protect", budget.no_protect.join(", ")),
    ];
    let notes = notes.into_iter().filter(|(_, text)| !text.is_empty());
    page.table(INDENT, notes.map(|(label, text)| vec![cell(format!("{label}: {text}"))]).collect());
    page.table(INDENT, first_rows(&budget.notes(), |(what, state)| vec![cell(what), cell(state)]));
    render_unavailable(&budget.unavailable, page);
}

fn render_pdb(pdb: &PdbReport, page: &mut Page) {
    page.gap();
    page.line(Cell::styled(HEADING, format!("PodDisruptionBudget {} guards EVICT", pdb.name)));
    let rows = match pdb.counts {
        Some(PdbCounts { total, required, available, allowed }) => {
            let counts =
                [("Total", total), ("Required", required), ("Available", available), ("Allowed", allowed)];
            counts.map(|(name, count)| vec![cell(name), cell(count)]).into()
        }
        None => vec![vec![cell("Kubernetes has not counted it.")]],
    };
    page.table(INDENT, rows);
    render_unavailable(&pdb.unavailable, page);
}

fn render_unavailable(pods: &[UnavailablePod], page: &mut Page) {
    if pods.is_empty() {
        return;
    }
    let row = |UnavailablePod { name, node, reason, detail }: &UnavailablePod| {
        let [node, detail] = [node.as_deref().unwrap_or("-"), detail.as_deref().unwrap_or("")].map(cell);
        vec![cell(name), node, Cell::styled(SLOW, reason), detail]
    };
    page.line(cell(format!("{INDENT}Unavailable pods")));
    page.table(&INDENT.repeat(2), first_rows(pods, row));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budgets::commands::fixtures;

    #[tokio::test]
    async fn a_check_that_only_its_list_knows_of_is_explained_with_its_advice() {
        let explanation = fixtures::explain_pinned_pod().await;
        let printed = Page::fitted(200, |page| render(&explanation, page));
        for line in [
            "  Evict     refused   by pub/web; waiting will not help",
            "  - disruption budget \"web\" keeps pods that are pinned. Waiting will not help: unpin the pod",
            "  - Unpin the pod:",
            "    kubectl label -n shop pod/web-0 example.com/pinned-",
        ] {
            assert!(printed.lines().any(|printed| printed == line), "no {line:?} in:\n{printed}");
        }
    }
}
