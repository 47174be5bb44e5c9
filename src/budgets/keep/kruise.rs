//! OpenKruise's label `policy.kruise.io/delete-protection`, as OpenKruise reads it. It needs no policy.

use super::{
    io::{Act, Call, Slip},
    kept::World,
    loss::Ground,
    rules::Reads,
};

pub fn judge(slip: &Slip, world: &World<'_>, reads: &Reads) -> Result<Option<Ground>, Call> {
    let value = slip.protection.as_deref().unwrap_or_default();
    let is_cascading = value.eq_ignore_ascii_case("Cascading");
    let contents = match &slip.act {
        Act::ScaleToZero | Act::DeleteClaim => return Ok(None),
        _ if value.eq_ignore_ascii_case("Always") => None,
        _ if !is_cascading => return Ok(None),
        // levee may not list the objects of every kind.
        Act::DeleteCrd(_) => None,
        Act::DeleteWorkload { replicas: 1.., .. } => Some("replicas"),
        Act::DeleteNamespace => {
            let mut pods =
                world.namespaces.get(&slip.namespace).into_iter().flat_map(|it| it.index().pods.iter());
            if pods.any(|pod| pod.is_active()) {
                Some("active pods")
            } else if reads.bound_claims(&slip.namespace)? > 0 {
                Some("bound claims")
            } else {
                return Ok(None);
            }
        }
        Act::DeleteWorkload { .. } | Act::DeleteService { .. } | Act::DeleteIngress => return Ok(None),
    };
    Ok(Some(Ground::Labelled { value: value.to_owned(), contents }))
}
