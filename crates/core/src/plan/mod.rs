//! Plans: ordered steps and findings, as plain values.
//!
//! A plan is created afresh on every reconcile from what is observed, and holds only what is left to do.
//! So no progress is stored, and a crash after any step resumes by planning again.

pub mod adoption;
pub mod crds;
mod input;
pub mod install;
pub mod lifted_schema;
pub mod shipped;
mod stages;
#[cfg(test)]
mod tests;
pub mod uninstall;
mod webhook_matcher;
pub mod webhooks;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Class, Finding, ObjectId, SUBSCRIPTION, Severity, Subscription};
use oplift_format::object::{Crd, Object};
use serde::Serialize;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub findings: Vec<Finding>,
    /// What `status.inventory` must list before the first step runs.
    pub inventory: BTreeSet<ObjectId>,
    /// What must be backed up by then, in addition to the resources of accepted findings.
    pub to_save: BTreeSet<ObjectId>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Fails if the object has appeared meanwhile, so that nobody else's object is overwritten.
    Create(Object),
    Update(Object),
    /// For a change that the server does not allow in place.
    Recreate(Object, DeleteTarget),
    /// Creates the Subscription of an operator that this one needs.
    Subscribe(Box<Subscription>),
    /// Puts back a schema that an interrupted migration had lifted.
    RestoreSchema(ObjectId),
    /// Sets a CRD's whole spec in one write, whoever owns its fields.
    ReplaceSpec(Object),
    Migrate(Vec<crds::Migration>),
    /// Ends the reconcile: resources may have changed during the wait, and are checked again first.
    Recheck,
    /// Until the CRDs are established and in discovery.
    AwaitServed(Vec<Crd>),
    /// Until this generation of each workload runs, each job is done, each APIService answers.
    AwaitReady(Vec<ObjectId>),
    /// Until the CRD's resources can be read in the version that is to become its storage.
    AwaitConversion(Crd),
    Delete(Vec<DeleteTarget>),
    /// Until the operator has finalized these resources.
    AwaitFinalizers(Vec<DeleteTarget>),
    AwaitGone(Vec<DeleteTarget>),
    /// Until no pod of these workloads is left.
    AwaitPodsGone(Vec<ObjectId>),
    /// Removes these owners from an object, so that it outlives them.
    RemoveOwnerRefs {
        object: ObjectId,
        owners: BTreeSet<String>,
    },
    /// Until no resource of these CRDs, and no volume claim, has one of these owners. One that
    /// appeared after planning is detached by the next plan.
    AwaitNoDependents {
        crds: Vec<Crd>,
        owners: BTreeSet<String>,
    },
    /// Leaves a CRD readable without its webhook: all resources in the storage version, no other served.
    EndConversion(Crd),
    /// Until no webhook configuration calls the operator. One that the operator created after
    /// planning is deleted by the next plan.
    AwaitNoWebhooks(webhook_matcher::WebhookMatcher),
    /// Lists its resources once more, and deletes the CRD only if there are none.
    DeleteCrd(Crd, DeleteTarget),
    /// Deletes a namespace if oplift created it and it holds nothing else.
    DeleteNamespace(ObjectId),
    /// Deletes OLM's owner objects, orphaning their dependents. A finalizer keeps them terminating.
    OrphanOlmOwners {
        package: String,
        owners: Vec<ObjectId>,
    },
    /// Transfers these field managers' fields to oplift, and removes the previous manager's labels.
    TakeOver(Vec<(ObjectId, BTreeSet<String>)>),
    /// Removes that finalizer.
    ReleaseOlmOwners(Vec<ObjectId>),
}

/// Whether something that is waited for has happened.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    Done,
    /// With a description of what is missing.
    Waiting(String),
}

impl Progress {
    pub fn waiting_for(&self) -> Option<&str> {
        match self {
            Self::Done => None,
            Self::Waiting(what) => Some(what),
        }
    }
}

/// What a step does to an object, as reports say it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Create,
    Update,
    /// An update of nothing but oplift's own annotations.
    Relabel,
    Recreate,
    SetConversion,
    Migrate,
    Wait,
    Delete,
    DeleteIfEmpty,
    Keep,
    Adopt,
    /// A delete that orphans the object's dependents.
    Retire,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An object with its uid, so that a later object of the same name is not deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeleteTarget {
    pub id: ObjectId,
    pub uid: Option<String>,
}

impl DeleteTarget {
    pub fn from_live((id, metadata): (&ObjectId, &ObjectMeta)) -> Self {
        Self { id: id.clone(), uid: metadata.uid.clone() }
    }
}

impl Plan {
    pub fn blocks(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Block)
    }

    pub fn writes(&self) -> impl Iterator<Item = &Object> {
        self.steps.iter().filter_map(Step::written)
    }

    /// The last form of each object that is written.
    pub fn final_forms(&self) -> Vec<&Object> {
        let mut finals = BTreeMap::new();
        for object in self.writes() {
            finals.insert(object.id(), object);
        }
        finals.into_values().collect()
    }

    /// Whether it does nothing but create objects, and wait.
    pub fn only_creates(&self) -> bool {
        let mut created = BTreeSet::new();
        self.steps.iter().all(|step| match step {
            Step::Create(object) => created.insert(object.id()),
            Step::Update(staged) => created.contains(staged.id()),
            other => matches!(other, Step::AwaitServed(_) | Step::AwaitReady(_)),
        })
    }

    /// Whether running it now, as far as it can run, writes a CRD.
    pub fn writes_crd_now(&self) -> bool {
        let mut now = self.steps.iter().take_while(|step| **step != Step::Recheck);
        now.any(|step| matches!(step, Step::Create(object) | Step::Update(object) if object.class() == Class::Crd))
    }

    /// Each action on each object, once. A second write of an object is not listed.
    pub fn actions(&self) -> Vec<(Action, ObjectId)> {
        let (mut seen, mut written) = (BTreeSet::new(), BTreeSet::new());
        let is_first = |(action, id): &(Action, ObjectId)| match action {
            Action::Create | Action::Update | Action::Recreate => written.insert(id.clone()),
            _ => seen.insert((*action, id.clone())),
        };
        self.steps.iter().flat_map(Step::actions).filter(is_first).collect()
    }

    /// The CRDs and owner uids whose dependents this plan has to detach.
    pub fn deleted_owners(&self) -> Option<(&[Crd], BTreeSet<String>)> {
        let guards = self.steps.iter().filter_map(|step| match step {
            Step::AwaitNoDependents { crds, owners } => Some((crds.as_slice(), owners.clone())),
            _ => None,
        });
        guards.reduce(|(crds, all), (_, owners)| (crds, &all | &owners))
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
    fn written(&self) -> Option<&Object> {
        match self {
            Self::Create(object) | Self::Update(object) | Self::Recreate(object, _) => Some(object),
            _ => None,
        }
    }

    pub fn is_destructive(&self) -> bool {
        matches!(
            self,
            Self::Delete(_)
                | Self::EndConversion(_)
                | Self::DeleteCrd(..)
                | Self::DeleteNamespace(_)
        )
    }

    fn actions(&self) -> Vec<(Action, ObjectId)> {
        let (action, objects) = match self {
            Self::Create(object) => (Action::Create, vec![object.id().clone()]),
            Self::Update(object) => (Action::Update, vec![object.id().clone()]),
            Self::Recreate(object, _) => (Action::Recreate, vec![object.id().clone()]),
            Self::Subscribe(provider) => {
                (Action::Create, vec![ObjectId::new(SUBSCRIPTION, None, provider.name())])
            }
            Self::RestoreSchema(crd) => (Action::Update, vec![crd.clone()]),
            Self::ReplaceSpec(crd) => (Action::SetConversion, vec![crd.id().clone()]),
            Self::EndConversion(crd) => (Action::SetConversion, vec![crd.id()]),
            Self::Migrate(migrations) => {
                (Action::Migrate, migrations.iter().map(|migration| migration.crd.id()).collect())
            }
            Self::AwaitServed(crds) => (Action::Wait, crds.iter().map(Crd::id).collect()),
            Self::AwaitReady(ids) => (Action::Wait, ids.clone()),
            Self::AwaitConversion(crd) => (Action::Wait, vec![crd.id()]),
            Self::Delete(targets) => {
                (Action::Delete, targets.iter().map(|target| target.id.clone()).collect())
            }
            Self::DeleteCrd(crd, _) => (Action::Delete, vec![crd.id()]),
            Self::DeleteNamespace(id) => (Action::DeleteIfEmpty, vec![id.clone()]),
            Self::RemoveOwnerRefs { object, .. } => (Action::Keep, vec![object.clone()]),
            Self::OrphanOlmOwners { owners, .. } | Self::ReleaseOlmOwners(owners) => {
                (Action::Retire, owners.clone())
            }
            Self::TakeOver(transfers) => {
                (Action::Adopt, transfers.iter().map(|(id, _)| id.clone()).collect())
            }
            Self::Recheck
            | Self::AwaitNoDependents { .. }
            | Self::AwaitFinalizers(_)
            | Self::AwaitGone(_)
            | Self::AwaitPodsGone(_)
            | Self::AwaitNoWebhooks(_) => return Vec::new(),
        };
        objects.into_iter().map(|id| (action, id)).collect()
    }
}
