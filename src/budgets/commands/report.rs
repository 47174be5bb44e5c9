//! Whether it is safe to enforce: what is wrong with a cluster's budgets and PDBs, what they have
//! refused, and what they leave uncovered.
//!
//! Each module below looks at one namespace's snapshot, and does no I/O.

mod budgets;
mod pdbs;
mod policies;
mod refusals;
mod slips;
mod workloads;

use std::cmp::Reverse;

use anyhow::Result;
use kube::Client;
use serde::Serialize;

use super::{
    Fix, Presence, Warnings,
    outage::{self, DOWN},
    snapshot::Cluster,
    survey::Survey,
};
use crate::budgets::{api::RefusalTally, policies::Policy};

#[derive(Debug, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub levee: Option<Presence>,
    pub totals: Totals,
    /// The worst comes first.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub budgets: usize,
    /// The budgets that are in audit mode.
    pub auditing: usize,
    pub pdbs: usize,
    /// Those that are meant to keep running, which Jobs and DaemonSets on a drained node are not.
    pub workloads: usize,
    /// The workloads with a pod under a budget or a PDB.
    pub covered: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Safe,
    /// Enforcing would refuse things that happen today, or it cannot be told whether it would.
    Review,
    Unsafe,
    NoBudgets,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub check: Check,
    /// `None` if it is about the whole cluster.
    pub namespace: Option<String>,
    /// As `kubectl get` would take them.
    pub objects: Vec<String>,
    pub message: String,
    pub remedy: Fix,
    pub requests: Option<RefusalTally>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Drains cannot finish, or will not once the budgets are enforced.
    High,
    /// Something is unprotected, or is slower than people expect.
    Medium,
    Low,
}

/// In the order in which they are shown within a severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    LeveeAbsent,
    NotRouted,
    BudgetUncountable,
    BudgetNeverAllows,
    PdbsCollide,
    PdbUncountable,
    PdbSpent,
    PdbNeverAllows,
    WouldRefuse,
    SlipAudited,
    BudgetSpent,
    Unchecked,
    FailsOpen,
    SlipRefused,
    GuardedLess,
    AnnotationIgnored,
    NoProtect,
    Uncovered,
    SingleReplica,
    CoversNothing,
    Closed,
    Refused,
    NotKept,
    BudgetsOverlap,
}

impl Check {
    fn severity(self) -> Severity {
        match self {
            _ if self <= Self::PdbNeverAllows => Severity::High,
            _ if self <= Self::SingleReplica => Severity::Medium,
            _ => Severity::Low,
        }
    }

    fn finding(self, namespace: &str, objects: Vec<String>, message: String, remedy: Fix) -> Finding {
        let namespace = (!namespace.is_empty()).then(|| namespace.to_owned());
        Finding {
            severity: self.severity(),
            check: self,
            namespace,
            objects,
            message,
            remedy,
            requests: None,
        }
    }
}

impl Finding {
    /// What it says of enforcing. A PDB holds the same whatever levee does.
    pub fn verdict(&self) -> Verdict {
        match self.check {
            _ if self.severity == Severity::Low => Verdict::Safe,
            Check::LeveeAbsent | Check::NotRouted | Check::BudgetUncountable | Check::BudgetNeverAllows => {
                Verdict::Unsafe
            }
            Check::WouldRefuse
            | Check::SlipAudited
            | Check::BudgetSpent
            | Check::Unchecked
            | Check::FailsOpen => Verdict::Review,
            _ => Verdict::Safe,
        }
    }
}

/// An empty `namespace` means all.
pub async fn read(client: &Client, namespace: &str, warnings: &mut Warnings) -> Result<Report> {
    let mut survey = Survey::of_budgets(client, namespace, warnings).await?;
    survey.read_pods(|_| false).await?;
    survey.read_pdbs().await?;
    survey.read_obstacles(|_, _| true).await?;
    let all_policies = survey.read_policies().await?;
    let (cluster, mut totals, mut findings) = (&survey.cluster, Totals::default(), Vec::new());
    for snapshot in survey.snapshots.values_mut().filter(|snapshot| !snapshot.namespace.index().terminating) {
        findings.extend(policies::findings(snapshot, cluster, &all_policies));
        totals.budgets += snapshot.namespace.budgets().count();
        totals.auditing += snapshot.namespace.budgets().filter(|budget| budget.settings.audit).count();
        totals.pdbs += snapshot.namespace.index().pdbs.len();
        findings.extend(budgets::findings(snapshot, cluster));
        findings.extend(pdbs::findings(snapshot, cluster));
        findings.extend(refusals::findings(snapshot));
        findings.extend(workloads::findings(snapshot, cluster, &mut totals));
    }
    findings.extend(absence(cluster, &totals));
    let levee = cluster.levee;
    if all_policies.iter().any(Policy::keeps) {
        findings.extend(slips::read(client, namespace, warnings).await?);
    }
    findings.sort_by_key(|finding| {
        (finding.severity, finding.check, Reverse(finding.requests.as_ref().map(|tally| tally.count)))
    });
    let verdict = match totals.budgets {
        0 => Verdict::NoBudgets,
        _ => findings.iter().map(Finding::verdict).max().unwrap_or(Verdict::Safe),
    };
    Ok(Report { verdict, levee, totals, findings })
}

fn absence(cluster: &Cluster, totals: &Totals) -> Option<Finding> {
    let (message, remedy) = match cluster.levee? {
        Presence::Down => (format!("{DOWN}, so guarded requests fail or pass unjudged"), outage::revive()),
        Presence::Unregistered if totals.budgets > 0 => (
            "levee's webhook is not registered, so levee neither enforces nor audits any budget".to_owned(),
            "Install levee, or apply its manifests again".into(),
        ),
        _ => return None,
    };
    Some(Check::LeveeAbsent.finding("", Vec::new(), message, remedy))
}
