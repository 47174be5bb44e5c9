//! The marks that keep an object from being deleted by a slip, or let it go.

/// An annotation of a workload, a Service, a claim or a namespace. It is no setting of a budget.
pub const KEEP: &str = "levee.dev/keep";
/// OpenKruise's label, with the value `Always` or `Cascading`.
pub const PROTECTION: &str = "policy.kruise.io/delete-protection";
/// The reasons of the Events about a request that was refused, and about one that audit mode has let pass.
pub const REFUSED: &str = "Kept";
pub const AUDITED: &str = "WouldKeep";

/// What an object's annotation says. Any other value says nothing.
pub fn read(value: Option<&str>) -> Option<bool> {
    value?.trim().to_ascii_lowercase().parse().ok()
}
