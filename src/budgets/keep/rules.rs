//! Whether a request would remove a running application.

use std::collections::BTreeMap;

use super::{
    io::{Act, Call, Reply, Slip},
    kept::{Kept, World, pods_of},
    kruise,
    loss::{Ground, Loss},
};
use crate::{
    budgets::{
        api::{Owner, OwnerName},
        count::namespace::Namespace,
        index::{
            Index,
            kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
            pod::{Pod, State},
        },
    },
    runtime::selector::{Labels, PackedLabels},
};

/// After this many seconds without a node, a pod's claim may go. That is how people mend a lost disk.
const UNSCHEDULABLE: i64 = 600;

/// What live reads have shown for one request. A function that lacks one returns it as its error.
#[derive(Default)]
pub struct Reads {
    let_go: BTreeMap<(String, Option<Owner>), bool>,
    service_selectors: Option<Vec<BTreeMap<String, String>>>,
    bound_claims: Option<usize>,
}

impl Reads {
    /// The error is why the read has failed.
    pub fn add(&mut self, reply: Reply) -> Result<(), String> {
        match reply {
            Reply::IsLetGo(namespace, workload, is_let_go) => {
                _ = self.let_go.insert((namespace, workload), is_let_go)
            }
            Reply::ServiceSelectors(selectors) => self.service_selectors = Some(selectors),
            Reply::BoundClaims(count) => self.bound_claims = Some(count),
            Reply::Failed(cause) => return Err(cause),
        }
        Ok(())
    }

    fn is_let_go(&self, namespace: &str, workload: Option<&Owner>) -> Result<bool, Call> {
        let key = (namespace.to_owned(), workload.cloned());
        self.let_go.get(&key).copied().ok_or(Call::IsLetGo(key.0, key.1))
    }

    pub fn bound_claims(&self, namespace: &str) -> Result<usize, Call> {
        self.bound_claims.ok_or_else(|| Call::CountBoundClaims(namespace.to_owned()))
    }
}

/// What the request would lose. `None` if it passes.
pub fn judge(slip: &Slip, world: &World<'_>, reads: &Reads) -> Result<Option<Loss>, Call> {
    if is_exempt(slip, world) {
        return Ok(None);
    }
    let loss = |ground, audit| Loss { slip: slip.clone(), ground, audit };
    if let Some(ground) = kruise::judge(slip, world, reads)? {
        return Ok(Some(loss(ground, false)));
    }
    let is_harmless = matches!(slip.act, Act::DeleteWorkload { orphans_pods: true, .. } | Act::DeleteIngress);
    // A ReplicaSet has a copy of its Deployment's annotation, which stays when that is taken off.
    let keep = slip.keep.filter(|_| !slip.object.name.is_a(REPLICA_SETS));
    if is_harmless || keep == Some(false) {
        return Ok(None);
    }
    if let Act::DeleteCrd(kind) = &slip.act {
        let kept = world.namespaces.keys().filter_map(|name| world.namespace(name)).flat_map(|namespace| {
            let owners = &namespace.index().owners;
            let is_below = |direct: &Owner| {
                owners.chain(Some(direct)).links.iter().any(|(it, _)| it.name.has_kind_of(kind))
            };
            world.operators(namespace, is_below)
        });
        return Ok(
            first_confirmed(kept, slip, reads)?.map(|kept| loss(Ground::Keeps(kept.clone()), kept.audit))
        );
    }
    let Some(namespace) = world.namespace(&slip.namespace) else { return Ok(None) };
    if keep == Some(true) {
        return Ok(Some(loss(Ground::Annotated, world.only_audits(namespace))));
    }
    let Some(kept) = first_confirmed(at_stake(slip, *world, namespace), slip, reads)? else {
        return Ok(None);
    };
    let is_own_end = kept.workload.uid == slip.object.uid && kept.policy.is_some();
    if is_own_end && is_replaced(&kept, namespace, reads)? {
        return Ok(None);
    }
    Ok(Some(loss(Ground::Keeps(kept.clone()), kept.audit)))
}

/// The accounts that scale to zero on purpose never get this far.
fn is_exempt(slip: &Slip, world: &World<'_>) -> bool {
    let is_controller = match slip.caller.strip_prefix("system:serviceaccount:kube-system:") {
        Some(account) => ["deployment-controller", "statefulset-controller"].contains(&account),
        None => &*slip.caller == "system:kube-controller-manager",
    };
    let labels = world.namespaces.get(&slip.namespace).map(|namespace| &namespace.index().labels);
    let mut rules = world.policies.iter().filter_map(|policy| policy.in_force());
    is_controller
        || rules.any(|rules| {
            labels.is_none_or(|labels| rules.namespaces.matches(labels))
                && rules.settings.exempt_users.iter().any(|user| **user == *slip.caller)
        })
}

/// The kept workloads that would lose something.
fn at_stake<'a>(
    slip: &'a Slip,
    world: World<'a>,
    namespace: &'a Namespace,
) -> Box<dyn Iterator<Item = Kept> + 'a> {
    let index = namespace.index();
    match &slip.act {
        Act::DeleteNamespace => {
            Box::new(world.all_kept(namespace).chain(world.operators(namespace, |_| true)))
        }
        Act::DeleteService { selector } => Box::new(
            world.all_kept(namespace).filter(move |kept| selects_workload(selector, index, &kept.workload)),
        ),
        Act::DeleteClaim => {
            let (claim, now) = (&slip.object.name.name, world.now.wall.as_second());
            Box::new(
                world.all_kept(namespace).filter(move |kept| needs_claim(index, &kept.workload, claim, now)),
            )
        }
        Act::DeleteWorkload { .. } | Act::ScaleToZero => {
            let mut workload = Some(&slip.object);
            if slip.object.name.is_a(REPLICA_SETS) {
                let serves = index.pods.of(&slip.object).any(Pod::is_available)
                    || world.served.has_lately(&slip.object, world.now.steady);
                let set = index.owners.link(&slip.object).found().filter(|set| serves && set.wants_pods());
                workload =
                    set.and_then(|set| set.owner.as_ref()).filter(|owner| owner.name.is_a(DEPLOYMENTS));
            }
            let found = workload.and_then(|owner| Some((owner, index.owners.link(owner).found()?)));
            Box::new(found.and_then(|(owner, found)| world.kept(namespace, owner, found)).into_iter())
        }
        Act::DeleteIngress | Act::DeleteCrd(_) => Box::new(std::iter::empty()),
    }
}

/// The first of the workloads that live reads show to be kept still. One under a policy that enforces comes first.
fn first_confirmed(
    kept: impl Iterator<Item = Kept>,
    slip: &Slip,
    reads: &Reads,
) -> Result<Option<Kept>, Call> {
    let mut audited = None;
    for kept in kept {
        if kept.audit && audited.is_some() {
            continue;
        }
        // A workload's own `true` wins over its namespace's `false`, except when the namespace itself goes.
        let heeds_namespace = kept.policy.is_some() && slip.act != Act::DeleteNamespace;
        if (heeds_namespace && reads.is_let_go(&kept.namespace, None)?)
            || (kept.workload.name.watched_kind().is_some()
                && reads.is_let_go(&kept.namespace, Some(&kept.workload))?)
        {
            continue;
        }
        if !kept.audit {
            return Ok(Some(kept));
        }
        audited = Some(kept);
    }
    Ok(audited)
}

/// A Service without a selector selects nothing.
fn selects(selector: &BTreeMap<String, String>, labels: &PackedLabels) -> bool {
    !selector.is_empty() && selector.iter().all(|(key, value)| labels.label(key) == Some(value))
}

fn selects_workload(selector: &BTreeMap<String, String>, index: &Index, workload: &Owner) -> bool {
    let template = index.owners.link(workload).found().and_then(|found| found.template.as_ref());
    let pods = pods_of(index, workload).filter(|pod| pod.is_active()).map(|pod| &pod.labels);
    template.into_iter().chain(pods).any(|labels| selects(selector, labels))
}

/// Whether the workload's templates name the claim for one of its present replicas, and that replica has not been
/// without a node for long. `now` is in Unix seconds.
fn needs_claim(index: &Index, workload: &Owner, claim: &str, now: i64) -> bool {
    let Some(found) = index.owners.link(workload).found() else { return false };
    let Some(claims) = found.claims.as_deref() else { return false };
    let is_stranded = |pod: &Pod| {
        pod.state == State::Pending && pod.node.is_empty() && now.saturating_sub(pod.created) >= UNSCHEDULABLE
    };
    if claims.shared.iter().any(|name| name == claim) {
        let pods = Vec::from_iter(pods_of(index, workload).filter(|pod| pod.is_active()));
        return pods.is_empty() || !pods.into_iter().all(is_stranded);
    }
    let mut pods = claims
        .templates
        .iter()
        .filter_map(|template| claim.strip_prefix(template.as_str())?.strip_prefix('-'));
    workload.name.is_a(STATEFUL_SETS)
        && pods.any(|pod| {
            is_replica_of(pod, &workload.name)
                && !found.has_no_place_for(pod)
                && !index.pods.get(pod).is_some_and(is_stranded)
        })
}

fn is_replica_of(pod: &str, set: &OwnerName) -> bool {
    pod.rsplit_once('-').is_some_and(|(stem, ordinal)| *stem == *set.name && ordinal.parse::<u32>().is_ok())
}

/// Whether the workload has been renamed: it has a Service, and each of its Services has as many available pods from
/// younger workloads. Of two workloads only one is the younger, so they cannot each pass as replaced by the other.
fn is_replaced(kept: &Kept, namespace: &Namespace, reads: &Reads) -> Result<bool, Call> {
    let index = namespace.index();
    let selectors =
        reads.service_selectors.as_ref().ok_or_else(|| Call::ServiceSelectors(kept.namespace.clone()))?;
    let created = index.owners.link(&kept.workload).found().map_or(i64::MAX, |found| found.created);
    let is_younger = |pod: &&Pod| {
        let chain = index.owners.chain(pod.owner.as_deref());
        let found = chain.workload().and_then(|(_, link)| link.found());
        found.is_some_and(|found| found.created > created) && !chain.is_torn_down()
    };
    let has_successors = |selector: &&BTreeMap<String, String>| {
        let serving = index.pods.iter().filter(|pod| pod.is_available() && selects(selector, &pod.labels));
        serving.filter(is_younger).count() >= kept.available.max(1)
    };
    let own =
        Vec::from_iter(selectors.iter().filter(|selector| selects_workload(selector, index, &kept.workload)));
    Ok(!own.is_empty() && own.iter().all(has_successors))
}
