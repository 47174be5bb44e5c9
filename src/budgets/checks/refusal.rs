//! Why a disruption may not happen now. One value feeds the webhook's message, the Event, the log,
//! `explain` and `drain-check`.

use std::{any::Any, fmt, sync::Arc, time::Duration};

use super::{
    advice::Advice,
    cause::{Cause, Waiting},
    cut_off,
    gate::Gated,
    pdb::HeldByPdb,
    relief::Relief,
    trouble::Trouble,
};
use crate::{budgets::index::wedge::Wedge, runtime::text::printable};

#[derive(Clone, Debug)]
pub struct Refusal {
    /// `None` for a native PodDisruptionBudget, or if levee could not get as far as a budget.
    pub budget: Option<String>,
    cause: Arc<dyn Cause>,
    pub relief: Box<Relief>,
}

impl Refusal {
    pub(super) fn new(cause: Arc<dyn Cause>, relief: Relief) -> Self {
        Self { budget: None, cause, relief: Box::new(relief) }
    }

    /// levee cannot give a safe answer just now.
    pub fn trouble(why: impl fmt::Display) -> Self {
        Self::new(Trouble::failed(why), Relief::default())
    }

    /// The replica is about to catch up, so the request waits a little before it gets this refusal.
    pub fn behind(why: impl fmt::Display) -> Self {
        Self::new(Trouble::behind(why), Relief::default())
    }

    /// The replica's watches have proven nothing for too long.
    pub fn cut_off() -> Self {
        Self::new(cut_off::cause(), Relief::default())
    }

    /// The same refusal, as that of one budget.
    pub fn by(self, budget: &str) -> Self {
        Self { budget: Some(budget.to_owned()), ..self }
    }

    /// The cause, if it is of this type.
    pub fn cause<C: Cause>(&self) -> Option<&C> {
        let cause: &dyn Any = &*self.cause;
        cause.downcast_ref()
    }

    /// The reason in one word, for metrics and logs.
    pub fn label(&self) -> &'static str {
        self.cause.label()
    }

    /// The advice of the cause, together with what levee itself will do.
    pub fn advice(&self) -> Advice {
        self.relief.advice(&*self.cause)
    }

    /// Who refuses, as `kubectl get` would take it.
    pub fn names(&self) -> Vec<String> {
        match self.cause::<HeldByPdb>() {
            Some(held) => held.objects().to_vec(),
            None => self.budget.iter().map(|name| format!("pub/{name}")).collect(),
        }
    }

    /// Whether something is on its way that would end the refusal.
    pub fn waiting_can_help(&self) -> bool {
        self.relief.is_coming() || matches!(self.cause.waiting(), Waiting::Brief | Waiting::CanHelp)
    }

    /// Whether the cause lasts until somebody changes something. A surge or a deadline may still get round it.
    pub fn is_hopeless(&self) -> bool {
        self.cause.waiting() == Waiting::Hopeless
    }

    /// Whether the refusal passes by itself within seconds, and says nothing of the application.
    pub fn is_passing(&self) -> bool {
        self.cause.waiting() == Waiting::Brief
    }

    /// Whether every caller should simply retry.
    pub fn is_retryable(&self) -> bool {
        self.cause.is_retryable()
    }

    /// Whether the replica is about to catch up, so that the request is worth holding for a moment.
    pub fn is_behind(&self) -> bool {
        self.ends_in().is_some() || self.cause::<Trouble>().is_some_and(|trouble| trouble.is_behind)
    }

    /// The moment after which the refusal is sure to end, if there is one.
    pub fn ends_in(&self) -> Option<Duration> {
        self.cause.ends_in()
    }

    pub fn is_by_red_gate(&self) -> bool {
        matches!(self.cause(), Some(Gated::Red(_)))
    }

    /// Whether all that is missing is the answer of the pod's gate, which has yet to be asked.
    pub fn awaits_gate(&self) -> bool {
        self.cause() == Some(&Gated::Unasked)
    }

    /// When the refusal may end though nothing changes.
    pub fn changes_in(&self) -> Option<Duration> {
        self.cause.changes_in()
    }

    /// What keeps the caller's own rollout from ever making room.
    pub fn wedge(&self) -> Option<&Wedge> {
        self.relief.wedge.as_ref().map(|(_, wedge)| wedge)
    }
}

/// Two refusals are equal if they say the same, and levee treats them alike.
impl PartialEq for Refusal {
    fn eq(&self, other: &Self) -> bool {
        self.budget == other.budget
            && self.relief == other.relief
            && self.is_behind() == other.is_behind()
            && self.cause.sentence("") == other.cause.sentence("")
            && self.cause.advice() == other.cause.advice()
    }
}

impl Eq for Refusal {}

/// The message is one line without control characters, whatever names and errors it quotes.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let budget = match &self.budget {
            Some(name) => format!("disruption budget \"{name}\""),
            None => "the pod's disruption budget".to_owned(),
        };
        f.write_str(&printable(&self.cause.sentence(&budget)))?;
        for sentence in self.advice().sentences() {
            write!(f, ". {}", printable(sentence))?;
        }
        Ok(())
    }
}
