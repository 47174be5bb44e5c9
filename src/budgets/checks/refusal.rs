//! Why a disruption may not happen now. One value feeds the webhook's message, the Event, the log,
//! `explain` and `drain-check`.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    gate::{Gated, QUIET},
    pdb::PdbCause,
    relief::Relief,
    shortage::{Shortage, pods},
};
use crate::budgets::{
    api::settings::Limit,
    count::{
        fault::{Fault, HiddenOwner},
        topology::UNKNOWN,
    },
    index::wedge::Wedge,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// `None` for a native PodDisruptionBudget, or if levee could not get as far as a budget.
    pub budget: Option<String>,
    pub cause: Cause,
    pub relief: Box<Relief>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// One more disruption would go below `floor`.
    NoRoom {
        shortage: Box<Shortage>,
        floor: u32,
        limit: Limit,
    },
    /// The pod is not Ready, and the budget lets such pods go only while it is met.
    Unhealthy(Box<Shortage>),
    OtherDomain {
        shortage: Box<Shortage>,
        key: Box<str>,
        own: Box<str>,
        disrupted: Box<str>,
    },
    /// The room that there is belongs to this pod, which a surge is moving.
    RoomTaken(Arc<str>),
    /// No other pod of its Deployment is available, and a replacement can be started first.
    LastPod,
    /// There is room once this pod has been Ready for long enough.
    Settling {
        shortage: Box<Shortage>,
        pod: Arc<str>,
        left: Duration,
    },
    Gate(Gated),
    /// The pod lacks this label of the budget's gang key or shard key.
    Unlabelled(String),
    Fault(Fault),
    UnknownMember(HiddenOwner),
    Pdb(PdbCause),
    /// An earlier removal of this pod is near its end, or has just lapsed.
    Yielding,
    LedgerFull(usize),
    /// The replica is about to catch up, so the request waits a little before it is refused.
    Behind(String),
    /// levee cannot give a safe answer just now.
    Trouble(String),
}

impl Refusal {
    pub fn trouble(cause: impl fmt::Display) -> Self {
        Cause::Trouble(cause.to_string()).into()
    }

    /// The replica is about to catch up, so the request waits a little before it gets this refusal.
    pub fn behind(cause: impl fmt::Display) -> Self {
        Cause::Behind(cause.to_string()).into()
    }

    /// The replica's watches have proven nothing for too long.
    pub fn cut_off() -> Self {
        Self::trouble("its watches are cut off")
    }

    /// The same refusal, as that of one budget.
    pub fn by(self, budget: &str) -> Self {
        Self { budget: Some(budget.to_owned()), ..self }
    }

    /// The reason in one word, for metrics and logs.
    pub fn label(&self) -> &'static str {
        self.cause.label()
    }

    /// Whether the replica is about to catch up, so that the request is worth holding for a moment.
    pub fn is_behind(&self) -> bool {
        matches!(self.cause, Cause::Behind(_))
    }

    /// Whether the refusal passes by itself within seconds, and says nothing of the application.
    pub fn is_passing(&self) -> bool {
        self.cause.is_passing()
    }

    /// Whether every caller should simply retry.
    pub fn is_retryable(&self) -> bool {
        self.cause.is_retryable()
    }

    /// Whether all that is missing is the answer of the pod's gate, which has yet to be asked.
    pub fn awaits_gate(&self) -> bool {
        self.cause == Cause::Gate(Gated::Unasked)
    }

    /// How long it is until the pod's gate may be asked, if that is what the request waits for.
    pub fn gate_opens_in(&self) -> Option<Duration> {
        match self.cause {
            Cause::Gate(Gated::TooSoon(left)) => Some(left),
            _ => None,
        }
    }

    /// What keeps the caller's own rollout from ever making room.
    pub fn wedge(&self) -> Option<&Wedge> {
        self.cause.shortage()?.wedge.as_ref()
    }

    /// Whether something is on its way that would end it.
    pub fn waiting_can_help(&self) -> bool {
        self.relief.is_coming() || self.cause.waiting_can_help()
    }

    /// Who refuses, as `kubectl get` would take it.
    pub fn names(&self) -> Vec<String> {
        match &self.cause {
            Cause::Pdb(cause) => cause.names().iter().map(|name| format!("pdb/{name}")).collect(),
            _ => self.budget.iter().map(|name| format!("pub/{name}")).collect(),
        }
    }
}

/// One that is no single budget's.
impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self { budget: None, cause, relief: Box::default() }
    }
}

impl Cause {
    /// For metrics and logs.
    pub fn label(&self) -> &'static str {
        match self {
            Self::NoRoom { .. } => "exhausted",
            Self::Unhealthy(_) => "unhealthy",
            Self::OtherDomain { .. } => "other_domain",
            Self::RoomTaken(_) => "room_taken",
            Self::LastPod => "last_pod",
            Self::Settling { .. } => "settling",
            Self::Gate(_) => "gate",
            Self::Unlabelled(_) => "unlabelled",
            Self::Fault(_) => "budget_fault",
            Self::UnknownMember(_) => "owner_unreadable",
            Self::Pdb(_) => "pdb",
            Self::Yielding => "yielding",
            Self::LedgerFull(_) => "ledger_full",
            Self::Behind(_) | Self::Trouble(_) => "trouble",
        }
    }

    /// Whether it passes by itself within seconds, and says nothing of the application.
    pub fn is_passing(&self) -> bool {
        matches!(
            self,
            Self::Yielding
                | Self::LedgerFull(_)
                | Self::Behind(_)
                | Self::Trouble(_)
                | Self::Gate(Gated::Busy | Gated::Unasked)
        )
    }

    /// Whether every caller should simply retry: it is passing, or levee could not know the answer.
    pub fn is_retryable(&self) -> bool {
        self.is_passing()
            || matches!(self, Self::Gate(_) | Self::UnknownMember(_) | Self::Fault(Fault::SizeUnreadable(..)))
    }

    /// Whether somebody has to change something first.
    pub fn is_hopeless(&self) -> bool {
        match self {
            Self::NoRoom { shortage, floor, .. } => {
                shortage.counts.size.saturating_sub(shortage.ownerless) <= *floor
            }
            Self::Fault(Fault::SizeUnreadable(_, cause)) | Self::UnknownMember(HiddenOwner { cause, .. }) => {
                !cause.may_pass()
            }
            Self::Fault(_) | Self::Unlabelled(_) => true,
            Self::Pdb(cause) => cause.is_hopeless(),
            _ => false,
        }
    }

    /// Whether the pods that it lacks are on their way.
    pub fn waiting_can_help(&self) -> bool {
        !self.is_hopeless() && !self.needs_repair()
    }

    /// Whether it says that the application cannot spare the pod.
    pub(super) fn is_about_limits(&self) -> bool {
        self.shortage().is_some()
            || matches!(self, Self::RoomTaken(_) | Self::LastPod | Self::Gate(_) | Self::Unlabelled(_))
    }

    /// Whether there would be no room even once every pod that is just starting is Ready.
    fn needs_repair(&self) -> bool {
        match self {
            Self::NoRoom { shortage, floor, .. } => shortage.broken > 0 && shortage.sound() <= *floor,
            Self::Unhealthy(shortage) => shortage.broken > 0 && shortage.sound() < shortage.counts.desired,
            Self::OtherDomain { shortage, .. } => shortage.broken > 0,
            _ => false,
        }
    }

    pub(super) fn shortage_mut(&mut self) -> Option<&mut Shortage> {
        match self {
            Self::NoRoom { shortage, .. }
            | Self::Unhealthy(shortage)
            | Self::Settling { shortage, .. }
            | Self::OtherDomain { shortage, .. } => Some(shortage),
            _ => None,
        }
    }

    pub fn shortage(&self) -> Option<&Shortage> {
        match self {
            Self::NoRoom { shortage, .. }
            | Self::Unhealthy(shortage)
            | Self::Settling { shortage, .. }
            | Self::OtherDomain { shortage, .. } => Some(shortage),
            _ => None,
        }
    }

    /// Whether waiting can help, and what else would.
    fn outlook(&self) -> String {
        if let Some(Shortage { wedge: Some(wedge), namespace, .. }) = self.shortage() {
            return way_out(wedge, namespace);
        }
        match (self, self.is_hopeless()) {
            (Self::NoRoom { shortage, floor, .. }, true) if shortage.counts.size > *floor => {
                format!(
                    "Waiting will not help: no controller replaces {}",
                    pods(shortage.ownerless, "missing")
                )
            }
            (Self::NoRoom { shortage, limit, .. }, true)
                if limit.never_allows() && shortage.counts.total == shortage.counts.size =>
            {
                "Waiting will not help: loosen the budget, which has no room at any size".into()
            }
            (Self::NoRoom { .. }, true) => {
                "Waiting will not help: scale the workload up or loosen the budget".into()
            }
            (Self::Unlabelled(_), _) => {
                "Waiting will not help: label the pod, or change the budget's key".into()
            }
            (_, true) => "Waiting will not help".into(),
            (Self::Settling { pod, left, .. }, _) => {
                format!("Waiting will help: {pod} is settling for {} s more", seconds(*left))
            }
            (Self::Gate(Gated::Red(_)), _) => {
                "Waiting helps only if the application changes its answer".into()
            }
            (Self::Gate(Gated::TooSoon(left)), _) => {
                format!("Waiting can help: try again in {} s", seconds(*left))
            }
            (Self::Gate(_), _) => "Try again shortly".into(),
            (Self::Fault(_) | Self::UnknownMember(_), _) => "Waiting helps only if that error passes".into(),
            (Self::Yielding | Self::LedgerFull(_), _) => "Waiting will help: try again shortly".into(),
            (Self::Behind(_) | Self::Trouble(_), _) => "Try again shortly".into(),
            _ => match self.shortage() {
                Some(shortage) if self.needs_repair() => {
                    format!("Waiting alone will not help: it needs {}", shortage.awaited())
                }
                Some(shortage) => format!("Waiting can help: it is waiting for {}", shortage.awaited()),
                None => "Waiting can help".into(),
            },
        }
    }
}

fn seconds(time: Duration) -> u128 {
    time.as_millis().div_ceil(1000)
}

fn way_out(wedge: &Wedge, namespace: &str) -> String {
    let name = &wedge.object().name.name;
    let (step, command) = match wedge {
        Wedge::AbandonedSet { available, .. } => (
            "an abandoned ReplicaSet is scaled down",
            format!("scale -n {namespace} replicaset/{name} --replicas={available}"),
        ),
        Wedge::BrokenPod(_) => {
            ("an outdated pod that is not Ready is replaced", format!("delete -n {namespace} pod/{name}"))
        }
    };
    format!("The rollout goes on once {step}. If levee may not do that, run `kubectl {command}`")
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let budget = match &self.budget {
            Some(name) => format!("disruption budget \"{name}\""),
            None => "the pod's disruption budget".to_owned(),
        };
        match &self.cause {
            Cause::NoRoom { shortage, floor, limit } => {
                write!(f, "{budget} ({limit}) has no room: {}", shortage.tally(*floor))
            }
            Cause::Unhealthy(shortage) => {
                write!(
                    f,
                    "{budget} keeps pods that are not Ready while too few others are available: {}",
                    shortage.tally(shortage.counts.desired)
                )
            }
            Cause::OtherDomain { shortage, key, own, disrupted } => {
                let disrupted = if **disrupted == *UNKNOWN { "an unknown one" } else { disrupted };
                write!(
                    f,
                    "{budget} allows one {key} at a time: this pod is in {own} and {disrupted} is disrupted; "
                )?;
                f.write_str(&shortage.tally(shortage.counts.desired))
            }
            Cause::RoomTaken(pod) => write!(f, "{budget} keeps its room for {pod}, which is being moved"),
            Cause::LastPod => write!(f, "{budget} keeps the last available pod of its Deployment"),
            Cause::Settling { shortage, .. } => {
                write!(f, "{budget} has no room yet: {}", shortage.tally(shortage.counts.desired))
            }
            Cause::Gate(Gated::Red(answer)) => write!(f, "{budget} asked the pod's gate, which {answer}"),
            Cause::Gate(Gated::TooSoon(_)) => {
                write!(f, "{budget} asks the pod's gate only {QUIET:?} after its last disruption has shown")
            }
            Cause::Gate(Gated::Busy) => write!(f, "{budget} is asking as many gates as it may"),
            Cause::Gate(Gated::Unasked) => write!(f, "{budget} has yet to ask the pod's gate"),
            Cause::Unlabelled(label) => {
                write!(f, "{budget} groups its pods by the label {label}, which this pod lacks")
            }
            Cause::Fault(fault) => write!(f, "{budget} allows nothing, because {fault}"),
            Cause::UnknownMember(hidden) => write!(f, "{budget} may cover this pod, but {hidden}"),
            Cause::Pdb(cause) => write!(f, "a native disruption budget is in the way: {cause}"),
            Cause::Yielding => write!(
                f,
                "{budget} admitted an earlier removal of this pod that has not happened, and now lets others go first"
            ),
            Cause::LedgerFull(limit) => write!(f, "{budget} already holds {limit} reservations"),
            Cause::Behind(cause) | Cause::Trouble(cause) => {
                write!(f, "levee cannot check {budget} just now: {cause}")
            }
        }?;
        let is_moot = self.relief.is_surging() || (self.relief.is_coming() && self.cause.is_hopeless());
        if !is_moot {
            write!(f, ". {}", self.cause.outlook())?;
        }
        self.relief.fmt(f)?;
        match self.cause.shortage().and_then(|shortage| shortage.recount.as_ref()) {
            Some(command) => write!(f, ". If pods were removed for good, run `{command}`"),
            None => Ok(()),
        }
    }
}
