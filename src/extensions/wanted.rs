//! Which registrations are wanted on a Seed, and why.

use std::{collections::BTreeMap, fmt};

use super::{
    api::REGISTRATIONS,
    fault::{Fault, Faults, Subject},
    needs::{EXTENSION, Needs, Pair, Pairs},
    objects::{
        Installation, Registration,
        spec::{Policy, RegistrationSpec},
    },
    observed::Observed,
};
use crate::runtime::selector::Selector;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    Needed(Pair, Subject),
    Always,
    HostsShoots,
    Required,
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Needed(pair, needer) => write!(f, "{needer} needs {pair}"),
            Self::Always => f.write_str("its policy is Always"),
            Self::HostsShoots => f.write_str("its policy is AlwaysExceptNoShoots, and the Seed has Shoots"),
            Self::Required => f.write_str(
                "the gardenlet reports the condition Required=True, so the Seed should still have objects of this extension",
            ),
        }
    }
}

/// By name. `installations` are the Seed's own.
pub fn wanted<'a>(
    view: &'a Observed,
    needs: &Needs,
    installations: &[&Installation],
    faults: &mut Faults,
) -> BTreeMap<&'a str, Why> {
    let readable = || {
        let registrations = view.registrations.values();
        registrations.filter_map(|registration| Some((&**registration, registration.readable()?)))
    };
    for (pair, needer) in &needs.pairs {
        if !readable().any(|(_, spec)| serves(spec, pair)) {
            faults.insert(Fault::Unserved { pair: pair.clone(), needer: needer.clone() });
        }
    }

    let self_hosted = view.seed.own_shoot().is_some();
    let mut wanted = BTreeMap::new();
    for (Registration { meta, .. }, spec) in readable() {
        let needed =
            || first_served(spec, &needs.pairs).map(|(pair, by)| Why::Needed(pair.clone(), by.clone()));
        // On a self-hosted cluster, policies are for the Shoot's controller to apply.
        let by_policy = || match spec.deployment.policy {
            _ if self_hosted || meta.is_terminating() => None,
            Policy::Always if !view.seed.meta.is_terminating() => Some(Why::Always),
            Policy::AlwaysExceptNoShoots if needs.hosts_shoots => Some(Why::HostsShoots),
            _ => None,
        };
        let required = || {
            let mut own = installations.iter().filter(|installation| installation.registration == meta.name);
            own.any(|own| own.is_required() && (!self_hosted || own.is_seed_owned())).then_some(Why::Required)
        };
        let Some(why) = needed().or_else(by_policy).or_else(required) else { continue };
        match Selector::try_from(&spec.deployment.seed_selector) {
            Ok(selector) if selector.matches(&view.seed.meta.labels) => {
                wanted.insert(meta.name.as_str(), why);
            }
            Ok(_) => {}
            Err(cause) => {
                let cause = format!("spec.deployment.seedSelector: {cause}");
                faults.insert(Subject::named(REGISTRATIONS, &meta.name).malformed(&cause));
            }
        }
    }
    wanted
}

/// Whether the Seed is a self-hosted Shoot whose own controller installs the registration, for a need or by its policy.
pub fn is_for_own_shoot(view: &Observed, needs: &Needs, registration: &Registration) -> bool {
    let Some(spec) = registration.readable() else { return false };
    let has_policy = matches!(spec.deployment.policy, Policy::Always | Policy::AlwaysExceptNoShoots);
    first_served(spec, &needs.as_shoot).is_some()
        || (has_policy && view.seed.own_shoot().is_some() && !registration.meta.is_terminating())
}

fn serves(spec: &RegistrationSpec, pair: &Pair) -> bool {
    spec.resources.iter().any(|served| pair.is(served))
}

fn first_served<'a>(spec: &RegistrationSpec, pairs: &'a Pairs) -> Option<(&'a Pair, &'a Subject)> {
    pairs.iter().find(|(pair, _)| serves(spec, pair))
}

/// Why a registration that [`wanted`] left out may be wanted after all. Asking only about those
/// that a Seed is about to lose keeps one bad registration from failing every Seed.
pub fn doubts(view: &Observed, unwanted: &Registration) -> Vec<Fault> {
    let defect = |registration: &Registration| {
        let cause = registration.spec.as_ref().err()?;
        Some(Subject::named(REGISTRATIONS, &registration.meta.name).malformed(cause))
    };
    let Some(spec) = unwanted.readable() else { return defect(unwanted).into_iter().collect() };
    let mut doubts = Vec::new();
    if let Policy::Unknown(policy) = &spec.deployment.policy
        && !unwanted.meta.is_terminating()
    {
        let cause =
            format!("spec.deployment.policy: {policy:?} is not OnDemand, Always or AlwaysExceptNoShoots");
        doubts.push(Subject::named(REGISTRATIONS, &unwanted.meta.name).malformed(&cause));
    }
    // Any registration can auto-enable an extension type that another one serves.
    if spec.resources.iter().any(|served| served.kind == EXTENSION) {
        doubts.extend(view.registrations.values().filter_map(|other| defect(other)));
    }
    doubts
}
