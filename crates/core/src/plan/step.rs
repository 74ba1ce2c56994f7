//! The steps of a plan, and how reports name them.

use std::{collections::BTreeSet, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Class, Detached, ObjectId, SUBSCRIPTION, Subscription};
use oplift_format::object::{Crd, Object};
use serde::Serialize;
use serde_json::Value;

use super::{
    callers::{CallerMatcher, PartialCaller},
    crds,
};
use crate::{
    checks::resources::SchemaCheck,
    deletion::{Deletion, DeletionTarget},
    managed_fields::FieldTransfer,
    rollout::ca_bundles::CaBundles,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Fails if the object has appeared meanwhile, so that nobody else's object is overwritten.
    Create(Object),
    Update(Object),
    /// A merge patch that removes fields which oplift does not own, and which rule out an update.
    ClearConflicts(ObjectId, Value),
    /// Replaces `managedFields` with those of this metadata, unless the object has changed since.
    ClaimFields(ObjectId, Box<ObjectMeta>),
    /// For a change that the server does not allow in place.
    Recreate(Object, Deletion),
    /// Has a StatefulSet that is about to be recreated retain its claims, and ends the reconcile.
    RetainClaims(ObjectId),
    /// Gives an object its ownerReference back, after the owner has been recreated.
    Attach(Detached),
    /// Adds the annotation that names the object, and changes nothing else.
    Relabel(ObjectUid),
    /// Backs up a Secret before one of its values is replaced.
    Save(ObjectId),
    /// Creates the Subscription of an operator that this one needs.
    Subscribe(Box<Subscription>),
    /// Puts back a schema that an interrupted migration had lifted.
    RestoreSchema(ObjectId),
    /// Sets a CRD's whole spec in one write, whoever owns its fields.
    ReplaceSpec(Object),
    /// Stores the values that resources have only by a default that is about to change.
    StoreDefaults(Box<SchemaCheck>),
    Migrate(Vec<crds::Migration>),
    /// Creates a chart's hook, or updates the one that an earlier run has left.
    RunHook {
        object: Object,
        exists: bool,
    },
    /// Until this Job or Pod has ended.
    AwaitHook(ObjectId),
    /// Only saves and detaches what the deletion needs, since a hook that follows may delete anything.
    PrepareDeletion(Deletion),
    /// Ends the reconcile, because the plan cannot go on until someone acts.
    Fail(String),
    /// Ends the reconcile: the cluster may have changed by now, and is checked again first.
    Recheck,
    /// Ends the reconcile, because the next step cannot be made safely yet.
    Pause(String),
    /// Until the CRDs are established and in discovery.
    AwaitServed(Vec<Crd>),
    /// Until this generation of each workload runs, each job is done, each APIService answers.
    AwaitReady(Vec<ObjectId>),
    /// Until the API server can verify the operator's webhooks.
    AwaitCaBundles(CaBundles),
    /// Until the CRD's resources can be read in the version that is to become its storage.
    AwaitConversion(Crd),
    Delete(Deletion),
    /// Lists its resources once more, and deletes the CRD only if there are none.
    DeleteCrd(Crd, Deletion),
    /// Until the operator has finalized these resources.
    AwaitFinalizers(Vec<ObjectUid>),
    AwaitGone(Vec<ObjectUid>),
    /// The same, but not for long.
    AwaitNamespacesGone(Vec<ObjectUid>),
    /// Until no pod of these workloads is left.
    AwaitPodsGone(Vec<ObjectId>),
    /// Until no webhook configuration or APIService calls only the operator. One that the operator
    /// created after planning is deleted by the next plan.
    AwaitNoCallers(CallerMatcher),
    /// Removes the operator's entries from a webhook configuration that has others too.
    RemoveWebhooks(PartialCaller),
    /// Leaves a CRD readable without its webhook: all resources in the storage version, no other served.
    EndConversion(Crd),
    /// Deletes OLM's owner objects, orphaning their dependents. A finalizer keeps them terminating.
    OrphanOlmOwners {
        package: String,
        owners: Deletion,
    },
    /// Transfers the previous managers' fields to oplift, and removes their labels.
    TakeOver(Vec<(ObjectId, FieldTransfer)>),
    /// Removes these owners from an object, so that it outlives them.
    RemoveOwnerRefs {
        object: ObjectId,
        owners: BTreeSet<String>,
    },
    /// Removes the finalizer that [`Step::OrphanOlmOwners`] added.
    ReleaseOlmOwners(Deletion),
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
    /// Runs a hook of a chart.
    Hook,
    Wait,
    Save,
    Delete,
    DeleteIfEmpty,
    /// Kubernetes deletes it, because oplift deletes its owner or its claim.
    Collect,
    Keep,
    Attach,
    Adopt,
    /// A delete that orphans the object's dependents.
    Retire,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An object with its uid, so that a later object of the same name is not taken for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObjectUid {
    pub id: ObjectId,
    pub uid: Option<String>,
}

impl ObjectUid {
    pub fn from_live((id, metadata): (&ObjectId, &ObjectMeta)) -> Self {
        Self { id: id.clone(), uid: metadata.uid.clone() }
    }

    pub fn from_target(target: &DeletionTarget) -> Self {
        Self { id: target.id().clone(), uid: Some(target.uid().into()) }
    }
}

impl Step {
    pub fn written(&self) -> Option<&Object> {
        match self {
            Self::Create(object) | Self::Update(object) | Self::Recreate(object, _) => Some(object),
            _ => None,
        }
    }

    pub fn deletion(&self) -> Option<&Deletion> {
        match self {
            Self::Recreate(_, deletion)
            | Self::PrepareDeletion(deletion)
            | Self::Delete(deletion)
            | Self::DeleteCrd(_, deletion)
            | Self::OrphanOlmOwners { owners: deletion, .. }
            | Self::ReleaseOlmOwners(deletion) => Some(deletion),
            _ => None,
        }
    }

    pub fn is_destructive(&self) -> bool {
        self.deletion().is_some()
            || matches!(
                self,
                Self::EndConversion(_) | Self::RemoveWebhooks(_) | Self::RunHook { .. }
            )
    }

    /// Whether it can change the schema that applies to this CRD's resources.
    pub fn changes_schema_of(&self, crd: &Crd) -> bool {
        match self {
            Self::Update(object) | Self::ReplaceSpec(object) => *object.id() == crd.id(),
            Self::Migrate(migrations) => migrations.iter().any(|it| it.crd.name == crd.name),
            _ => false,
        }
    }

    /// Without the side effects of a deletion.
    pub fn actions(&self) -> Vec<(Action, ObjectId)> {
        let (action, objects) = match self {
            Self::Create(object) => (Action::Create, vec![object.id().clone()]),
            Self::Update(object) => (Action::Update, vec![object.id().clone()]),
            Self::ClearConflicts(id, _) | Self::ClaimFields(id, _) | Self::RestoreSchema(id) => {
                (Action::Update, vec![id.clone()])
            }
            Self::Recreate(object, _) => (Action::Recreate, vec![object.id().clone()]),
            Self::RetainClaims(id) => (Action::Recreate, vec![id.clone()]),
            Self::Attach(detached) => (Action::Attach, vec![detached.object.clone()]),
            Self::RemoveWebhooks(caller) => (Action::Update, vec![caller.id.clone()]),
            Self::Relabel(object) => (Action::Relabel, vec![object.id.clone()]),
            Self::RunHook { object, .. } => (Action::Hook, vec![object.id().clone()]),
            Self::Save(id) => (Action::Save, vec![id.clone()]),
            Self::Subscribe(provider) => {
                (Action::Create, vec![ObjectId::new(SUBSCRIPTION, None, provider.name())])
            }
            Self::ReplaceSpec(crd) => (Action::SetConversion, vec![crd.id().clone()]),
            Self::EndConversion(crd) => (Action::SetConversion, vec![crd.id()]),
            Self::StoreDefaults(check) => (Action::Migrate, vec![check.crd.id()]),
            Self::Migrate(migrations) => {
                (Action::Migrate, migrations.iter().map(|migration| migration.crd.id()).collect())
            }
            Self::AwaitServed(crds) => (Action::Wait, crds.iter().map(Crd::id).collect()),
            Self::AwaitHook(id) => (Action::Wait, vec![id.clone()]),
            Self::AwaitReady(ids) => (Action::Wait, ids.clone()),
            Self::AwaitConversion(crd) => (Action::Wait, vec![crd.id()]),
            Self::Delete(deletion) | Self::DeleteCrd(_, deletion) => {
                let action = |it: &DeletionTarget| match it.id().class() {
                    Class::Namespace => (Action::DeleteIfEmpty, it.id().clone()),
                    _ => (Action::Delete, it.id().clone()),
                };
                return deletion.targets().iter().map(action).collect();
            }
            Self::RemoveOwnerRefs { object, .. } => (Action::Keep, vec![object.clone()]),
            Self::OrphanOlmOwners { owners, .. } | Self::ReleaseOlmOwners(owners) => {
                (Action::Retire, owners.targets().iter().map(|it| it.id().clone()).collect())
            }
            Self::TakeOver(transfers) => {
                (Action::Adopt, transfers.iter().map(|(id, _)| id.clone()).collect())
            }
            Self::Recheck
            | Self::Pause(_)
            | Self::Fail(_)
            | Self::PrepareDeletion(_)
            | Self::AwaitCaBundles(_)
            | Self::AwaitFinalizers(_)
            | Self::AwaitGone(_)
            | Self::AwaitNamespacesGone(_)
            | Self::AwaitPodsGone(_)
            | Self::AwaitNoCallers(_) => return Vec::new(),
        };
        objects.into_iter().map(|id| (action, id)).collect()
    }
}
