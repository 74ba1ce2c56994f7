//! The plan that removes an operator: resources while it still runs, then webhooks, workloads,
//! CRDs and the rest. It needs neither a bundle nor a registry.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Check, Class, Finding, ObjectId, Reason, UninstallPolicy, conditions::StatusMessage, kinds,
    labels, text::some_of,
};
use oplift_format::object::{Crd, Live};

pub use super::webhook_matcher::WebhookMatcher;
use super::{DeleteTarget, Plan, Step, lifted_schema, webhook_matcher::crd_groups};

/// An operator's live objects.
#[derive(Debug, Clone, Default)]
pub struct UninstallState {
    /// The inventory's objects that exist and are still ours.
    pub owned: Live,
    /// Those that exist and are not.
    pub disowned: Vec<ObjectId>,
    pub crds: Vec<Crd>,
    /// Every custom resource of those CRDs.
    pub resources: Live,
    /// The volume claims, and the StatefulSets that may own them, in the resources' namespaces.
    pub storage: Live,
    /// The names of all CRDs in the cluster.
    pub all_crds: BTreeSet<String>,
    /// Where the operator runs.
    pub namespace: Option<String>,
    pub inventory: BTreeSet<ObjectId>,
    /// The webhook configurations that call the operator, whoever created them.
    pub webhooks: Live,
}

#[derive(Debug, Clone, Default)]
pub struct Removal {
    pub plan: Plan,
    /// The users' resources that keep the plan from running.
    pub in_use: Vec<ObjectId>,
}

impl UninstallState {
    pub fn webhook_matcher(&self) -> WebhookMatcher {
        let is_operators =
            |id: &&ObjectId| id.class() == Class::Webhooks || !self.disowned.contains(id);
        WebhookMatcher {
            inventory: self.inventory.iter().filter(is_operators).cloned().collect(),
            namespace: self.namespace.clone(),
        }
    }

    /// Keeps only what belongs to one tenant alone. The CRDs are shared, and so are not deleted.
    pub fn narrow_to_tenant(&mut self, tenant: &str) {
        self.owned.retain(|_, live| labels::label(live, labels::TENANT) == Some(tenant));
        self.inventory
            .retain(|id| self.owned.contains_key(id) || id.namespace.as_deref() == Some(tenant));
        self.disowned.retain(|id| self.inventory.contains(id));
        self.namespace = Some(tenant.into());
    }
}

pub fn plan(state: &UninstallState, policy: UninstallPolicy) -> Removal {
    let mut removal = Removal::default();
    let plan = &mut removal.plan;
    if matches!(policy, UninstallPolicy::KeepData | UninstallPolicy::Orphan) {
        let lifted = state.crds.iter().filter(|crd| lifted_schema::is_lifted(crd));
        plan.steps.extend(lifted.map(|crd| Step::RestoreSchema(crd.id())));
    }
    if policy == UninstallPolicy::Orphan {
        return removal;
    }
    let keeps = |id: &ObjectId| match policy {
        UninstallPolicy::KeepData => {
            id.class() == Class::Crd || is_storage(id) || state.resources.contains_key(id)
        }
        UninstallPolicy::DeleteIfUnused => is_storage(id),
        _ => false,
    };
    let (kept, deleted): (Vec<_>, Vec<_>) = state.owned.iter().partition(|(id, _)| keeps(id));
    let deleted_of = |classes: &[Class]| -> Vec<(&ObjectId, &ObjectMeta)> {
        let wanted =
            |id: &ObjectId| classes.contains(&id.class()) && !state.resources.contains_key(id);
        deleted.iter().copied().filter(|(id, _)| wanted(id)).collect()
    };

    if policy == UninstallPolicy::KeepData {
        keep_resources(
            plan,
            state,
            &deleted.iter().filter_map(|(_, live)| live.uid.clone()).collect(),
        );
    } else {
        let operators = descendants(&state.owned, &state.resources);
        let (own, users): (Vec<_>, Vec<_>) = state
            .resources
            .iter()
            .partition(|(id, _)| state.owned.contains_key(id) || operators.contains(id));
        if policy == UninstallPolicy::DeleteIfUnused {
            let present = users.iter().filter(|(_, live)| live.deletion_timestamp.is_none());
            removal.in_use = present.map(|(id, _)| (*id).clone()).collect();
        }
        // Finalizing a user's resource may need the operator's own, such as its configuration.
        delete(plan, &users, Step::AwaitFinalizers);
        delete(plan, &own, Step::AwaitFinalizers);
        plan.findings.extend(lost_volumes(state));
    }
    delete(plan, &deleted_of(&[Class::Webhooks, Class::ApiService]), Step::AwaitGone);
    delete(plan, &deleted_of(&[Class::Workload, Class::Task]), Step::AwaitGone);
    plan.push_for(
        Step::AwaitPodsGone,
        state
            .inventory
            .iter()
            .filter(|id| id.class() == Class::Workload && !state.disowned.contains(id))
            .cloned(),
    );
    // Only now, since a running operator would create them again. They are not waited for, since
    // nothing is left to remove a finalizer of the operator's.
    let registered = state.webhooks.iter().filter(|(id, _)| !state.owned.contains_key(id));
    plan.push_for(Step::Delete, registered.map(DeleteTarget::from_live));
    plan.steps.push(Step::AwaitNoWebhooks(state.webhook_matcher()));
    let crds = deleted_of(&[Class::Crd]);
    for live in &crds {
        let crd = state.crds.iter().find(|crd| crd.name == live.0.name);
        plan.steps
            .extend(crd.map(|crd| Step::DeleteCrd(crd.clone(), DeleteTarget::from_live(*live))));
    }
    plan.push_for(Step::AwaitGone, crds.into_iter().map(DeleteTarget::from_live));
    delete(plan, &deleted_of(&[Class::Other]), Step::AwaitGone);
    let own = state.namespace.iter().map(|name| ObjectId::new(kinds::NAMESPACE, None, name));
    let created = deleted_of(&[Class::Namespace]).into_iter().map(|(id, _)| id.clone());
    plan.steps
        .extend(own.chain(created).collect::<BTreeSet<_>>().into_iter().map(Step::DeleteNamespace));

    plan.findings.extend(left_behind(state, kept.into_iter().map(|(id, _)| id)));
    removal
}

/// A volume stays with its claim: it could not be deleted while that is bound to it.
pub(super) fn is_storage(id: &ObjectId) -> bool {
    id.is(kinds::VOLUME_CLAIM) || id.is(kinds::VOLUME)
}

fn left_behind<'a>(
    state: &UninstallState,
    kept: impl Iterator<Item = &'a ObjectId>,
) -> Vec<Finding> {
    let warn = |id: &ObjectId, message: &str| Check::Kept.warn(id, message);
    let storage = kept.filter(|id| is_storage(id));
    let disowned = state
        .disowned
        .iter()
        .filter(|id| !matches!(id.class(), Class::Webhooks | Class::Namespace));
    let created_at_run_time = runtime_crds(state).map(|name| ObjectId::new(kinds::CRD, None, name));
    storage
        .map(|id| warn(id, "it holds data, so it stays; only the policy DeleteAll deletes it"))
        .chain(disowned.map(|id| warn(id, "it no longer has oplift's labels, so it stays")))
        .chain(created_at_run_time.map(|id| {
            warn(&id, "it is in one of the operator's groups but not in its bundle, so it stays")
        }))
        .collect()
}

/// Explains that these resources keep the policy DeleteIfUnused waiting.
pub fn in_use(subscription: &str, resources: &[ObjectId]) -> Option<StatusMessage> {
    (!resources.is_empty()).then(|| {
        Reason::InUse.with_message(format!(
            "the operator is in use by {}. Delete them, or run `oplift uninstall {subscription} --policy DeleteAll` to delete them with it, or `--policy KeepData` to keep them",
            some_of(resources)
        ))
    })
}

pub fn tenant_in_use(tenant: &str, resources: &[ObjectId]) -> Option<StatusMessage> {
    (!resources.is_empty()).then(|| {
        Reason::InUse.with_message(format!("the tenant {tenant} is in use by {}. Delete them, or set spec.uninstall.policy to DeleteAll or KeepData", some_of(resources)))
    })
}

fn delete(
    plan: &mut Plan,
    objects: &[(&ObjectId, &ObjectMeta)],
    wait: fn(Vec<DeleteTarget>) -> Step,
) {
    let untouched = objects.iter().copied().filter(|(_, live)| live.deletion_timestamp.is_none());
    plan.push_for(Step::Delete, untouched.map(DeleteTarget::from_live));
    plan.push_for(wait, objects.iter().copied().map(DeleteTarget::from_live));
}

/// Kept resources must not follow a deleted owner, nor need a deleted webhook.
fn keep_resources(plan: &mut Plan, state: &UninstallState, deleted_uids: &BTreeSet<String>) {
    plan.steps.extend(detach(&state.resources, deleted_uids));
    plan.steps.extend(detach(&state.storage, deleted_uids));
    let converting = state.crds.iter().filter(|crd| crd.converts_by_webhook);
    plan.steps.extend(converting.cloned().map(Step::EndConversion));
}

/// The steps that remove these owners from the objects that have them.
pub(super) fn detach(objects: &Live, owners: &BTreeSet<String>) -> Vec<Step> {
    let step = |(id, live): (&ObjectId, &ObjectMeta)| {
        let owners: BTreeSet<String> =
            owner_uids(live).filter(|uid| owners.contains(*uid)).cloned().collect();
        (!owners.is_empty()).then(|| Step::RemoveOwnerRefs { object: id.clone(), owners })
    };
    objects.iter().filter_map(step).collect()
}

fn owner_uids(live: &ObjectMeta) -> impl Iterator<Item = &String> {
    live.owner_references.iter().flatten().map(|owner| &owner.uid)
}

/// The candidates that the roots own, directly or indirectly. A CRD or a namespace says nothing
/// about who created what it owns.
fn descendants<'a>(roots: &Live, candidates: &'a Live) -> BTreeSet<&'a ObjectId> {
    let roots = roots.iter().filter(|(id, _)| !matches!(id.class(), Class::Crd | Class::Namespace));
    let mut generation: BTreeSet<&String> =
        roots.filter_map(|(_, live)| live.uid.as_ref()).collect();
    let mut found = BTreeSet::new();
    while !generation.is_empty() {
        let children = candidates.iter().filter(|(id, live)| {
            owner_uids(live).any(|uid| generation.contains(uid)) && found.insert(*id)
        });
        generation = children.filter_map(|(_, live)| live.uid.as_ref()).collect();
    }
    found
}

fn lost_volumes(state: &UninstallState) -> impl Iterator<Item = Finding> {
    let claims = descendants(&state.resources, &state.storage)
        .into_iter()
        .filter(|id| id.is(kinds::VOLUME_CLAIM));
    claims.map(|id| {
        let message = "it belongs to a resource that is deleted, so garbage collection will delete it and its data";
        Check::Volume.warn(id, message)
    })
}

fn runtime_crds(state: &UninstallState) -> impl Iterator<Item = &String> {
    let groups = crd_groups(&state.inventory);
    let is_listed = |name: &str| state.inventory.contains(&ObjectId::new(kinds::CRD, None, name));
    state
        .all_crds
        .iter()
        .filter(move |name| groups.contains(Crd::group_in(name)) && !is_listed(name))
}
