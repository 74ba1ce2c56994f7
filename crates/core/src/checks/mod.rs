//! Preflight checks of a change: its effect on stored resources, served APIs and RBAC permissions.
//! The caller reads the cluster and makes the dry runs.

pub mod apis;
pub mod audit;
pub mod gate;
pub mod rbac;
pub mod resources;
pub mod schema;

use std::collections::BTreeSet;

use oplift_api::{Finding, version::Version};

/// Merges duplicate findings of one version, marks the accepted ones, and sorts by severity.
pub fn finalize(findings: Vec<Finding>, version: &Version, accepted: &[String]) -> Vec<Finding> {
    let mut decided: Vec<Finding> =
        merge(findings).into_iter().map(|finding| finding.for_version(version, accepted)).collect();
    decided.sort_by_key(|finding| (finding.severity, !finding.accepted));
    decided
}

/// Joins the findings for one problem into one that has all their resources.
pub fn merge(findings: Vec<Finding>) -> Vec<Finding> {
    let mut merged: Vec<Finding> = Vec::new();
    for finding in findings {
        match merged.iter_mut().find(|known| known.id == finding.id) {
            Some(known) if !finding.resources.is_empty() => {
                let resources: BTreeSet<_> =
                    known.resources.iter().cloned().chain(finding.resources).collect();
                *known = known.clone().with_resources(resources);
            }
            Some(known) if known.message == finding.message => {}
            _ => merged.push(finding),
        }
    }
    merged
}
