//! Adopts an operator that Helm, OLM or kubectl installed.
//!
//! An adoption is a first install of the version that runs, preceded by a handover:
//!
//! ```text
//! create what is new -> retire the old manager -> take each object's fields -> the usual steps
//! ```
//!
//! Like every plan, it is recomputed on each reconcile, so it can resume from any step.

mod check;
mod comparison;
pub mod detect;
mod error;
pub mod gitops;
pub mod helm;
pub mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Class, ObjectId, text};
use oplift_format::object::Live;

pub use self::{
    check::{CheckInput, check},
    comparison::Comparison,
    error::AdoptionError,
};
use crate::{
    installer::{Manager, PreviousManager},
    managed_fields::FieldTransfer,
    ownership,
};

/// Objects still to adopt from the previous manager, and objects to delete.
#[derive(Debug, Clone, Default)]
pub struct Adoption {
    pub previous_managers: Vec<PreviousManager>,
    /// The release's objects that exist and are not oplift's yet.
    pub inherited: BTreeMap<ObjectId, Comparison>,
    /// Objects that OLM generated and that oplift replaces with its own, under different names.
    pub superseded: Live,
    /// For a chart: the Helm release that the Subscription stands for, whether or not Helm knows it.
    pub helm_release: Option<Manager>,
    /// What that release's hooks have left. It is labelled, and otherwise stays as it is.
    pub hook_leftovers: BTreeMap<ObjectId, FieldTransfer>,
    pub deployers: gitops::Deployers,
}

impl Adoption {
    pub fn is_empty(&self) -> bool {
        self.previous_managers.is_empty() && self.inherited.is_empty() && self.superseded.is_empty()
    }

    /// False if a chart finds only what an uninstall has left, such as CRDs. That is an ordinary install.
    pub fn has_operator(&self) -> bool {
        let has_workload = self.inherited.keys().any(|id| id.class() == Class::Workload);
        !self.is_empty() && (self.helm_release.is_none() || has_workload || self.has_helm_record())
    }

    /// Whether Helm knows the release of a chart, and so its values.
    pub fn has_helm_record(&self) -> bool {
        self.previous_managers.iter().any(|old| {
            Some(&old.manager) == self.helm_release.as_ref() && helm::is_installed(&old.records)
        })
    }

    /// What the objects come from, for messages.
    pub fn source(&self) -> &'static str {
        if self.helm_release.is_some() { "chart" } else { "bundle" }
    }

    /// Everything that another controller could be managing.
    pub fn metadata(&self) -> impl Iterator<Item = (&ObjectId, &ObjectMeta)> {
        let retired =
            self.previous_managers.iter().flat_map(|old| old.records.iter().chain(&old.owners));
        self.inherited.iter().map(|(id, old)| (id, &old.metadata)).chain(retired)
    }

    pub fn objects(&self) -> impl Iterator<Item = &ObjectId> {
        self.inherited.keys().chain(self.superseded.keys())
    }

    /// The previous managers, including those known only from the workloads' labels.
    pub fn managers(&self) -> BTreeSet<Manager> {
        let workloads = self.inherited.iter().filter(|(id, _)| id.class() == Class::Workload);
        let named = workloads.filter_map(|(_, old)| Manager::from_metadata(&old.metadata));
        self.previous_managers.iter().map(|old| old.manager.clone()).chain(named).collect()
    }

    /// Who installed the operator, for messages.
    pub fn origin(&self) -> String {
        let managers = self.managers();
        match self.inherited.iter().min_by_key(|(id, _)| id.class() != Class::Workload) {
            Some((id, old)) if managers.is_empty() => ownership::holder(id, &old.metadata),
            _ => text::some_of(managers),
        }
    }

    /// The objects that the adoption deletes or changes. They are backed up first.
    pub fn objects_to_back_up(&self) -> impl Iterator<Item = &ObjectId> {
        let retired = self
            .previous_managers
            .iter()
            .flat_map(|old| old.records.keys().chain(old.owners.keys()));
        let changed = self.inherited.iter().filter(|(_, old)| !old.differences().is_empty());
        retired.chain(changed.map(|(id, _)| id))
    }
}
