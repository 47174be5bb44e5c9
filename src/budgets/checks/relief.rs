//! What levee itself will do about a refusal, and how that changes the advice.

use super::{
    advice::{Advice, Fix},
    cause::{Cause, Waiting},
    deadline::Deadline,
    shell::ShellCommand,
    surge::Surge,
};
use crate::budgets::index::wedge::Wedge;

/// Why levee may not write to pods. Another webhook can forbid that in one namespace.
pub(super) const NO_REMEDIES: &str = "lacks its role for remedies, or may not use it in this namespace";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relief {
    pub surge: Option<Surge>,
    pub deadline: Option<Deadline>,
    /// What keeps the caller's own rollout from ever making room, with the namespace that it is in.
    pub(super) wedge: Option<(String, Wedge)>,
    /// levee cannot wake the caller once there is room.
    pub(super) cannot_wake: bool,
}

impl Relief {
    pub fn is_surging(&self) -> bool {
        matches!(self.surge, Some(Surge::Due(_) | Surge::IfRepeated(_) | Surge::Started))
    }

    /// Whether the refusal ends even if nobody does anything.
    pub fn is_coming(&self) -> bool {
        self.is_surging() || self.has_running_deadline()
    }

    pub fn has_running_deadline(&self) -> bool {
        matches!(self.deadline, Some(Deadline::Running { .. }))
    }

    /// The advice for a refusal that has this cause and this relief.
    pub(super) fn advice(&self, cause: &dyn Cause) -> Advice {
        let Advice { mut summary, notes: own_notes, mut fix } = match &self.wedge {
            Some((namespace, wedge)) => advice_for_wedge(namespace, wedge),
            None => cause.advice(),
        };
        if self.is_surging() {
            summary = None;
            fix = "Drain the pod's node, or repeat the eviction every few seconds until its replacement is Ready".into();
        } else if self.is_coming() && matches!(cause.waiting(), Waiting::Hopeless | Waiting::NeedsRepair) {
            // The summary would say that waiting cannot help, and the deadline makes that untrue.
            summary = None;
        }
        let mut notes = Vec::new();
        if let Some(surge) = &self.surge {
            notes.push(surge.sentence());
        }
        if let Some(deadline) = self.deadline {
            notes.push(deadline.sentence());
        }
        notes.extend(own_notes);
        if self.cannot_wake {
            notes.push(format!(
                "levee {NO_REMEDIES}, so a controller may sleep on once there is room; any change to the pod wakes it"
            ));
        }
        Advice { summary, notes, fix }
    }
}

fn advice_for_wedge(namespace: &str, wedge: &Wedge) -> Advice {
    let name = &wedge.object().name.name;
    let (step, text, command) = match wedge {
        Wedge::AbandonedSet { available, .. } => {
            let (set, replicas) = (format!("replicaset/{name}"), format!("--replicas={available}"));
            (
                "an abandoned ReplicaSet is scaled down",
                "Scale the abandoned ReplicaSet down",
                ShellCommand::new(["kubectl", "scale", "-n", namespace, &set, &replicas]),
            )
        }
        Wedge::BrokenPod(_) => (
            "an outdated pod that is not Ready is replaced",
            "Delete the outdated pod that is not Ready",
            ShellCommand::new(["kubectl", "delete", "-n", namespace, &format!("pod/{name}")]),
        ),
    };
    Advice {
        summary: Some(format!("The rollout goes on once {step}")),
        notes: vec![format!("If levee may not do that, run `{command}`")],
        fix: Fix::with_command(text, command),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budgets::{
        api::{Owner, OwnerName},
        checks::{refusal::Refusal, trouble::Trouble},
        index::kinds::REPLICA_SETS,
    };

    #[test]
    fn a_wedged_rollout_is_told_its_way_out_in_place_of_the_causes_advice() {
        let set = Owner { name: OwnerName::of(REPLICA_SETS, "web-a"), uid: "u".into() };
        let wedge = Wedge::AbandonedSet { set, wanted: 3, available: 1 };
        let relief = Relief { wedge: Some(("shop".into(), wedge)), ..Relief::default() };
        let refusal = Refusal::new(Trouble::failed("why"), relief);
        let command = "kubectl scale -n shop replicaset/web-a --replicas=1";
        let expected = format!(
            "why. The rollout goes on once an abandoned ReplicaSet is scaled down. If levee may not do that, run `{command}`"
        );
        assert!(refusal.to_string().ends_with(&expected), "{refusal}");
        assert_eq!(refusal.advice().fix.command.unwrap().to_string(), command);
    }
}
