//! Taking over an operator that Helm, OLM or kubectl installed.
//!
//! An adoption is a first install of the version that runs, with a hand-over ahead of it:
//!
//! ```text
//! create what is new -> retire the old manager -> take each object's fields -> the usual steps
//! ```
//!
//! Like every plan it is made afresh on each pass, so it resumes from any step.

mod check;
mod comparison;
pub mod detect;
pub mod helm;
pub mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use self::{
    check::{CheckInput, check},
    comparison::Comparison,
};
use crate::installer::{Manager, PreviousManager};
use oplift_api::{Class, ObjectId, text};
use oplift_format::object::Live;

use crate::ownership;

/// What is left to take over, and to clear away.
#[derive(Debug, Clone, Default)]
pub struct Adoption {
    pub previous_managers: Vec<PreviousManager>,
    /// The release's objects that exist and are not oplift's yet.
    pub inherited: BTreeMap<ObjectId, Comparison>,
    /// What OLM generated under names of its own, where oplift generates the same under others.
    pub superseded: Live,
}

impl Adoption {
    pub fn is_empty(&self) -> bool {
        self.previous_managers.is_empty() && self.inherited.is_empty() && self.superseded.is_empty()
    }

    pub fn objects(&self) -> impl Iterator<Item = &ObjectId> {
        self.inherited.keys().chain(self.superseded.keys())
    }

    /// The predecessors, and those that only the workloads still name.
    pub fn managers(&self) -> BTreeSet<Manager> {
        let workloads = self.inherited.iter().filter(|(id, _)| id.class() == Class::Workload);
        let named = workloads.filter_map(|(_, old)| Manager::from_metadata(&old.metadata));
        self.previous_managers.iter().map(|old| old.manager.clone()).chain(named).collect()
    }

    /// Who installed the operator, in words.
    pub fn origin(&self) -> String {
        let managers = self.managers();
        match self.inherited.iter().min_by_key(|(id, _)| id.class() != Class::Workload) {
            Some((_, old)) if managers.is_empty() => ownership::holder(&old.metadata),
            _ => text::some_of(managers),
        }
    }

    /// What is deleted or changed, and so is saved first.
    pub fn altered(&self) -> impl Iterator<Item = &ObjectId> {
        let retired = self
            .previous_managers
            .iter()
            .flat_map(|old| old.records.keys().chain(old.owners.keys()));
        let changed = self.inherited.iter().filter(|(_, old)| !old.differences().is_empty());
        retired.chain(changed.map(|(id, _)| id))
    }
}
