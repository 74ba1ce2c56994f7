//! Checks how a CRD change affects the clients of its API.

use oplift_api::{Check, Finding, text::some_of};
use oplift_format::object::Crd;

/// An API that the cluster serves, with the names that kubectl resolves to it.
#[derive(Debug, Clone)]
pub struct ServedApi {
    pub group: String,
    pub kind: String,
    pub plural: String,
    pub short_names: Vec<String>,
}

pub fn changes(old: &Crd, new: &Crd) -> Vec<Finding> {
    let mut findings = Vec::new();
    if old.namespaced != new.namespaced {
        let scope = |crd: &Crd| if crd.namespaced { "Namespaced" } else { "Cluster" };
        findings.push(Check::Scope.block(&new.id(), format!(
            "its scope changes from {} to {}, which requires deleting the CRD and all its resources; back them up, uninstall, and install this version",
            scope(old),
            scope(new)
        )));
    }
    let gone: Vec<&String> =
        old.served.iter().filter(|version| !new.served.contains(version)).collect();
    if !gone.is_empty() {
        let message = format!(
            "{} will no longer be served; manifests and clients must use {}",
            some_of(gone),
            some_of(&new.served)
        );
        findings.push(Check::RemovedVersion.warn(&new.id(), message));
    }
    findings
}

/// Reports new names of a CRD that another API already uses. `replaced` are the CRDs that change
/// along with it.
pub fn collisions(
    old: Option<&Crd>,
    new: &Crd,
    served: &[ServedApi],
    replaced: &[Crd],
) -> Vec<Finding> {
    let is_new = |name: &&String| old.is_none_or(|old| !old.names().any(|had| had == *name));
    let others = served.iter().filter(|api| {
        !replaced.iter().any(|crd| crd.group == api.group && crd.plural == api.plural)
    });
    let collision = |api: &ServedApi| {
        let mut shared: Vec<&String> = new
            .names()
            .filter(is_new)
            .filter(|name| **name == api.plural || api.short_names.contains(name))
            .collect();
        if api.group == new.group && api.kind == new.kind {
            shared.push(&new.kind);
        }
        let other = format!("{}.{}", api.plural, api.group);
        let other = other.trim_end_matches('.');
        let finding = match (shared.first()?, api.group == new.group) {
            (name, true) => Check::NameCollision.block(&new.id(), format!("{other} has the name {name} in the same group, so this would not be served; remove one")),
            (name, false) => Check::NameCollision.warn(&new.id(), format!("`kubectl get {name}` could also mean {other}; scripts should use full names, such as {}", new.name)),
        };
        Some(finding.with_detail(other))
    };
    others.filter_map(collision).collect()
}
