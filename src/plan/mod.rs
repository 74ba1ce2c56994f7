//! Plans: ordered steps and findings, as plain values.
//!
//! A plan is made afresh on every pass from what is observed, and holds only what is left to do.
//! So no progress is stored, and a crash after any step resumes by planning again.

pub mod drift;
pub mod install;
pub mod ownership;
pub mod recovery;
pub mod requirements;
pub mod rollout;
pub mod staging;
#[cfg(test)]
mod tests;
pub mod uninstall;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{
    api::{Finding, Severity, StepSummary},
    object::{Crd, Object, ObjectId},
};

/// The metadata of objects that exist.
pub type Live = BTreeMap<ObjectId, ObjectMeta>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub findings: Vec<Finding>,
    /// What the Subscription must have on record before the first step.
    pub inventory: BTreeSet<ObjectId>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Fails if the object has appeared meanwhile, so that nothing of another's is overwritten.
    Create(Object),
    Update(Object),
    /// Until the CRDs are established and in discovery.
    AwaitServed(Vec<Crd>),
    /// Until this generation of each workload runs, each job is done, each APIService answers.
    AwaitReady(Vec<ObjectId>),
    /// Until the CRD's resources can be read in the version that is to become its storage.
    AwaitConversion(Crd),
    Delete(Vec<Doomed>),
    /// Until the operator has finalized these resources.
    AwaitFinalizers(Vec<Doomed>),
    AwaitGone(Vec<Doomed>),
    /// Until no pod of these workloads is left.
    AwaitPodsGone(Vec<ObjectId>),
    /// Takes these owners off an object, so that it outlives them.
    Disown {
        object: ObjectId,
        owners: BTreeSet<String>,
    },
    /// Leaves a CRD readable without its webhook: all resources in the storage version, no other served.
    EndConversion(Crd),
    /// Deletes the webhook configurations that the operator made or made again.
    SweepWebhooks(uninstall::Footprint),
    /// Lists its resources once more, and deletes the CRD only if there are none.
    DeleteCrd(Crd, Doomed),
    /// Deletes a namespace if oplift made it and it holds nothing else.
    DeleteNamespace(ObjectId),
}

/// One incarnation of an object. A later one of the same name is not meant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Doomed {
    pub id: ObjectId,
    pub uid: Option<String>,
}

impl Doomed {
    pub fn of((id, metadata): (&ObjectId, &ObjectMeta)) -> Self {
        Self { id: id.clone(), uid: metadata.uid.clone() }
    }
}

impl Plan {
    pub fn blocks(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Block)
    }

    pub fn writes(&self) -> impl Iterator<Item = &Object> {
        self.steps.iter().filter_map(|step| match step {
            Step::Create(object) | Step::Update(object) => Some(object),
            _ => None,
        })
    }

    /// One line for each thing done to each object.
    pub fn summary(&self) -> Vec<StepSummary> {
        self.steps.iter().flat_map(Step::summary).collect()
    }

    /// Adds a step over some objects, unless there are none.
    fn push_for<T>(&mut self, step: fn(Vec<T>) -> Step, objects: impl IntoIterator<Item = T>) {
        let objects: Vec<T> = objects.into_iter().collect();
        if !objects.is_empty() {
            self.steps.push(step(objects));
        }
    }
}

impl Step {
    pub fn is_destructive(&self) -> bool {
        matches!(
            self,
            Self::Delete(_)
                | Self::EndConversion(_)
                | Self::SweepWebhooks(_)
                | Self::DeleteCrd(..)
                | Self::DeleteNamespace(_)
        )
    }

    fn summary(&self) -> Vec<StepSummary> {
        let (action, objects): (&str, Vec<ObjectId>) = match self {
            Self::Create(object) => ("create", vec![object.id().clone()]),
            Self::Update(object) => ("update", vec![object.id().clone()]),
            Self::AwaitServed(crds) => ("wait", crds.iter().map(Crd::id).collect()),
            Self::AwaitReady(ids) => ("wait", ids.clone()),
            Self::AwaitConversion(crd) => ("wait", vec![crd.id()]),
            Self::Delete(doomed) => {
                ("delete", doomed.iter().map(|doomed| doomed.id.clone()).collect())
            }
            Self::Disown { object, .. } => ("keep", vec![object.clone()]),
            Self::EndConversion(crd) => ("end-conversion", vec![crd.id()]),
            Self::DeleteCrd(crd, _) => ("delete", vec![crd.id()]),
            Self::DeleteNamespace(id) => ("delete-if-empty", vec![id.clone()]),
            Self::AwaitFinalizers(_)
            | Self::AwaitGone(_)
            | Self::AwaitPodsGone(_)
            | Self::SweepWebhooks(_) => return Vec::new(),
        };
        let line = |id: ObjectId| StepSummary {
            action: action.into(),
            object: id.to_string(),
            version: None,
        };
        objects.into_iter().map(line).collect()
    }
}
