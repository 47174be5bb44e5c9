//! The writes that turn a Seed's installations into the wanted ones.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde_json::{Value, json};

use super::{
    api::{INSTALLATIONS, REGISTRATIONS, SEED_OWNED, SEEDS, SHOOTS},
    desired::Desired,
    fault::{Fault, Faults, Subject},
    needs::{Needs, needs},
    objects::{Installation, Registration, has_finalizer},
    observed::Observed,
    wanted::{Why, doubts, is_for_own_shoot, wanted},
};
use crate::runtime::meta::Key;

#[derive(Debug, PartialEq)]
pub enum Write {
    Create(Box<Desired>),
    Update(Arc<Installation>, Value),
    /// Adds the Seed to an installation of its self-hosted Shoot.
    Share(Arc<Installation>),
    /// Takes the Seed off one.
    Unshare(Arc<Installation>),
    /// Leaves an installation of the Seed to its self-hosted Shoot.
    HandOver(Arc<Installation>),
    Delete(Arc<Installation>),
}

impl Write {
    pub fn action(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Update(..) => "update",
            Self::Share(_) => "share",
            Self::Unshare(_) => "unshare",
            Self::HandOver(_) => "hand-over",
            Self::Delete(_) => "delete",
        }
    }

    pub fn request(&self, seed: &str) -> Request<'_> {
        let (target, mut patch) = match self {
            Self::Create(desired) => return Request::Create(desired),
            Self::Delete(target) => return Request::Delete(target),
            Self::Update(target, patch) => (target, patch.clone()),
            Self::Share(target) => (target, json!({"spec": {"seedRef": {"name": seed}}})),
            Self::Unshare(target) => (target, json!({"spec": {"seedRef": null}})),
            Self::HandOver(target) => (target, json!({"metadata": {"labels": {SEED_OWNED: null}}})),
        };
        // The gardenlet and the Shoot's controller write here too, and the plan rests on what was read.
        patch["metadata"]["resourceVersion"] = json!(target.meta.resource_version);
        Request::Patch(target, patch)
    }
}

/// A [`Write`] as the API server sees it.
pub enum Request<'a> {
    Create(&'a Desired),
    Patch(&'a Installation, Value),
    Delete(&'a Installation),
}

impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(desired) => {
                write!(f, "create the ControllerInstallation of {}", desired.registration())
            }
            Self::Patch(target, _) => write!(f, "patch ControllerInstallation {}", target.meta.name),
            Self::Delete(target) => write!(f, "delete ControllerInstallation {}", target.meta.name),
        }
    }
}

/// Worth saying, but no fault.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    Duplicates {
        registration: String,
        installations: Vec<String>,
    },
    /// The self-hosted Shoot needs this registration too, so its controller creates the installation.
    AwaitsShoot {
        registration: String,
    },
    NoBucket {
        entry: Key,
    },
}

#[derive(Debug, Default)]
pub struct Plan {
    pub wanted: BTreeMap<String, Why>,
    /// In the order of their registrations' names.
    pub installs: Vec<Write>,
    /// Only to be made once every install has succeeded. Empty if there is a fault.
    pub removals: Vec<Write>,
    pub faults: Faults,
    pub notices: Vec<Notice>,
}

impl Plan {
    pub fn is_idle(&self) -> bool {
        self.installs.is_empty() && self.removals.is_empty()
    }
}

/// `installations` must include all that concern the Seed.
pub fn plan(view: &Observed, installations: &[Arc<Installation>]) -> Plan {
    let mut plan = Plan { faults: view.unplaced.iter().cloned().collect(), ..Default::default() };
    let (base, needs) = match resolve(view, &mut plan.faults) {
        Ok(resolved) => resolved,
        Err(fault) => {
            plan.faults.insert(fault);
            return plan;
        }
    };
    plan.notices.extend(needs.bucketless.iter().map(|entry| Notice::NoBucket { entry: entry.clone() }));

    let own = || installations.iter().filter(|installation| installation.belongs_to(&view.seed));
    let wanted = wanted(view, &needs, &own().map(|own| &**own).collect::<Vec<_>>(), &mut plan.faults);
    for installation in own() {
        let referrer = Subject::named(INSTALLATIONS, &installation.meta.name);
        if let Err(cause) = &installation.state {
            plan.faults.insert(referrer.malformed(cause));
        } else if !view.registrations.contains_key(&installation.registration) {
            let missing = Subject::named(REGISTRATIONS, &installation.registration);
            plan.faults.insert(Fault::Missing { missing, referrer });
        }
    }

    let mut complete = true;
    for (name, registration) in &view.registrations {
        let step = Step {
            view,
            registration,
            existing: own().filter(|installation| installation.registration == *name).collect(),
            self_hosted: view.seed.own_shoot().is_some(),
            shoot_needed: is_for_own_shoot(view, &needs, registration),
        };
        if step.existing.len() > 1 {
            let installations = step.existing.iter().map(|existing| existing.meta.name.clone()).collect();
            plan.notices.push(Notice::Duplicates { registration: name.clone(), installations });
        }
        match wanted.contains_key(name.as_str()) {
            false => step.remove(&mut plan),
            // An operator retires it by deleting its installations while a successor serves the pair.
            true if registration.meta.is_terminating() => {}
            // Without the finalizer it could vanish and leave an orphan. Adding that brings another reconcile.
            true if !has_finalizer(&registration.meta) => complete = false,
            true => step.install(&base, &mut plan),
        }
    }
    if !complete || !plan.faults.is_empty() {
        plan.removals.clear();
    }
    plan.wanted = wanted.into_iter().map(|(name, why)| (name.to_owned(), why)).collect();
    plan
}

/// Fails if not even a part of the Seed's installations can be worked out.
fn resolve(view: &Observed, faults: &mut Faults) -> Result<(Desired, Needs), Fault> {
    let referrer = Subject::named(SEEDS, &view.seed.meta.name);
    let (spec, hashes) = view.seed.spec.as_ref().map_err(|cause| referrer.clone().malformed(cause))?;
    let Some(key) = view.seed.own_shoot() else {
        return Ok((Desired::on(&view.seed, hashes, None), needs(view, spec, None, faults)));
    };
    let subject = Subject::new(SHOOTS, &key);
    let Some(shoot) = view.shoots.iter().find(|shoot| shoot.key == key) else {
        return Err(Fault::Missing { missing: subject, referrer });
    };
    let shoot_spec = shoot.spec.as_ref().map_err(|cause| subject.malformed(cause))?;
    let base = Desired::on(&view.seed, hashes, shoot.revision.as_deref());
    Ok((base, needs(view, spec, Some((&key, shoot_spec)), faults)))
}

/// One registration on one Seed.
struct Step<'a> {
    view: &'a Observed,
    registration: &'a Registration,
    existing: Vec<&'a Arc<Installation>>,
    self_hosted: bool,
    shoot_needed: bool,
}

impl Step<'_> {
    fn install(&self, base: &Desired, plan: &mut Plan) {
        let desired = || base.clone().of(self.registration, self.view);
        let mut writes = Vec::new();
        if self.existing.is_empty() && self.shoot_needed {
            plan.notices.push(Notice::AwaitsShoot { registration: self.registration.meta.name.clone() });
        } else if self.existing.is_empty() {
            writes.push(desired().map(|desired| Some(Write::Create(desired.into()))));
        }
        for &existing in &self.existing {
            let name = || existing.meta.name.clone();
            writes.push(match existing.seed_name() {
                _ if existing.meta.is_terminating() => Err(Fault::Terminating(name())),
                _ if existing.state.is_err() => Ok(None),
                named if self.is_the_shoots(existing) => {
                    Ok(named.is_none().then(|| Write::Share(existing.clone())))
                }
                _ if self.shoot_needed => Ok(Some(Write::HandOver(existing.clone()))),
                Some(named) if named != self.view.seed.meta.name => {
                    Err(Fault::OtherSeed { installation: name(), named: named.to_owned() })
                }
                _ => desired().map(|desired| Some(Write::Update(existing.clone(), desired.patch(existing)?))),
            });
        }
        for write in writes {
            match write {
                Ok(write) => plan.installs.extend(write),
                Err(fault) => _ = plan.faults.insert(fault),
            }
        }
    }

    fn remove(&self, plan: &mut Plan) {
        // One that is terminating needs no second deletion, and a garden refuses to change its spec.
        for &existing in self.existing.iter().filter(|existing| !existing.meta.is_terminating()) {
            let write = match self.is_the_shoots(existing) {
                true if existing.seed_name() != Some(&self.view.seed.meta.name) => continue,
                true => Write::Unshare,
                false if self.shoot_needed => Write::HandOver,
                false => Write::Delete,
            };
            plan.removals.push(write(existing.clone()));
            plan.faults.extend(doubts(self.view, self.registration));
        }
    }

    fn is_the_shoots(&self, installation: &Installation) -> bool {
        self.self_hosted && !installation.is_seed_owned()
    }
}
