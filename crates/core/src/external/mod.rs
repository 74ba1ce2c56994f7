//! Upgrades that Helm, Flux, Argo CD, OLM or kubectl would make.
//!
//! ```text
//! chart or manifests -> Upgrade -> plan, by the tool's rules -> the checks of any plan -> preview
//! ```
//!
//! A finding blocks only if the upgrade would fail or lose something.

pub mod chart;
pub mod crd_upgrade;
mod crds;
mod findings;
pub mod gitops;
mod immutable;
pub mod kubernetes;
pub mod offline;
pub mod olm;
mod plan;
mod pruning;
mod rules;
pub mod survey;
#[cfg(test)]
mod tests;
pub mod three_way;
mod upgrade;
mod write;

pub use self::{
    crds::schema_checks_for_hook,
    findings::if_hook_applies,
    rules::{CrdPolicy, Method, Tool, ToolRules},
    upgrade::{ClusterState, ExternalUpgrade, PreviousObjects, Scopes},
    write::WriteMethod,
};
