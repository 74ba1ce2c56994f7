//! The plan that removes an operator: resources while it still runs, then webhooks, workloads,
//! CRDs and the rest. It needs neither a bundle nor a registry.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Check, Class, Finding, ObjectId, Reason, UninstallPolicy,
    conditions::StatusMessage,
    json::{items, strings, text},
    kinds, labels,
};
use oplift_format::object::{Crd, Live};
use serde_json::Value;

use super::{DeleteTarget, Plan, Step, lifted_schema};

/// What there is of an operator.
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

/// How to recognise a webhook configuration as the operator's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebhookMatcher {
    inventory: BTreeSet<ObjectId>,
    namespace: Option<String>,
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

pub fn plan(remains: &UninstallState, policy: UninstallPolicy) -> Removal {
    let mut removal = Removal::default();
    let plan = &mut removal.plan;
    if policy == UninstallPolicy::Orphan {
        return removal;
    }
    let keeps = |id: &ObjectId| match policy {
        UninstallPolicy::KeepData => {
            id.class() == Class::Crd || is_storage(id) || remains.resources.contains_key(id)
        }
        UninstallPolicy::DeleteIfUnused => is_storage(id),
        _ => false,
    };
    let (kept, doomed): (Vec<_>, Vec<_>) = remains.owned.iter().partition(|(id, _)| keeps(id));
    let doomed_of = |classes: &[Class]| -> Vec<(&ObjectId, &ObjectMeta)> {
        let wanted =
            |id: &ObjectId| classes.contains(&id.class()) && !remains.resources.contains_key(id);
        doomed.iter().copied().filter(|(id, _)| wanted(id)).collect()
    };

    if policy == UninstallPolicy::KeepData {
        keep_resources(
            plan,
            remains,
            &doomed.iter().filter_map(|(_, live)| live.uid.clone()).collect(),
        );
    } else {
        let operators = descendants(&remains.owned, &remains.resources);
        let (own, users): (Vec<_>, Vec<_>) = remains
            .resources
            .iter()
            .partition(|(id, _)| remains.owned.contains_key(id) || operators.contains(id));
        if policy == UninstallPolicy::DeleteIfUnused {
            let present = users.iter().filter(|(_, live)| live.deletion_timestamp.is_none());
            removal.in_use = present.map(|(id, _)| (*id).clone()).collect();
        }
        // Finalizing a user's resource may need the operator's own, such as its configuration.
        delete(plan, &users, Step::AwaitFinalizers);
        delete(plan, &own, Step::AwaitFinalizers);
        plan.findings.extend(lost_volumes(remains));
    }
    delete(plan, &doomed_of(&[Class::Webhooks, Class::ApiService]), Step::AwaitGone);
    delete(plan, &doomed_of(&[Class::Workload, Class::Task]), Step::AwaitGone);
    plan.push_for(
        Step::AwaitPodsGone,
        remains
            .inventory
            .iter()
            .filter(|id| id.class() == Class::Workload && !remains.disowned.contains(id))
            .cloned(),
    );
    // Only now, since a running operator would create them again.
    let registered = remains.webhooks.iter().filter(|(id, _)| !remains.owned.contains_key(id));
    delete(plan, &registered.collect::<Vec<_>>(), Step::AwaitGone);
    plan.steps.push(Step::AwaitNoWebhooks(remains.webhook_matcher()));
    let crds = doomed_of(&[Class::Crd]);
    for live in &crds {
        let crd = remains.crds.iter().find(|crd| crd.name == live.0.name);
        plan.steps
            .extend(crd.map(|crd| Step::DeleteCrd(crd.clone(), DeleteTarget::from_live(*live))));
    }
    plan.push_for(Step::AwaitGone, crds.into_iter().map(DeleteTarget::from_live));
    delete(plan, &doomed_of(&[Class::Other]), Step::AwaitGone);
    let home = remains.namespace.iter().map(|name| ObjectId::new(kinds::NAMESPACE, None, name));
    let made = doomed_of(&[Class::Namespace]).into_iter().map(|(id, _)| id.clone());
    plan.steps
        .extend(home.chain(made).collect::<BTreeSet<_>>().into_iter().map(Step::DeleteNamespace));

    plan.findings.extend(left_behind(remains, kept.into_iter().map(|(id, _)| id)));
    removal
}

/// A volume stays with its claim: it could not be deleted while that is bound to it.
pub(super) fn is_storage(id: &ObjectId) -> bool {
    id.is(kinds::VOLUME_CLAIM) || id.is(kinds::VOLUME)
}

fn left_behind<'a>(
    remains: &UninstallState,
    kept: impl Iterator<Item = &'a ObjectId>,
) -> Vec<Finding> {
    let warn = |id: &ObjectId, message: &str| Check::Kept.warn(id, message);
    let storage = kept.filter(|id| is_storage(id));
    let disowned = remains
        .disowned
        .iter()
        .filter(|id| !matches!(id.class(), Class::Webhooks | Class::Namespace));
    let made_at_run_time = runtime_crds(remains).map(|name| ObjectId::new(kinds::CRD, None, name));
    storage
        .map(|id| warn(id, "it holds data, so it stays; only the policy DeleteAll deletes it"))
        .chain(disowned.map(|id| warn(id, "it no longer has oplift's labels, so it stays")))
        .chain(made_at_run_time.map(|id| {
            warn(&id, "it is in one of the operator's groups but not in its bundle, so it stays")
        }))
        .collect()
}

/// Explains that these resources keep the policy DeleteIfUnused waiting.
pub fn in_use(subscription: &str, resources: &[ObjectId]) -> Option<StatusMessage> {
    (!resources.is_empty()).then(|| {
        Reason::InUse.with_message(format!(
            "the operator is in use by {}. Delete them, or run `oplift uninstall {subscription} --policy DeleteAll` to delete them with it, or `--policy KeepData` to keep them",
            oplift_api::text::some_of(resources)
        ))
    })
}

pub fn tenant_in_use(tenant: &str, resources: &[ObjectId]) -> Option<StatusMessage> {
    (!resources.is_empty()).then(|| {
        Reason::InUse.with_message(format!("the tenant {tenant} is in use by {}. Delete them, or set spec.uninstall.policy to DeleteAll or KeepData", oplift_api::text::some_of(resources)))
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
fn keep_resources(plan: &mut Plan, remains: &UninstallState, doomed_uids: &BTreeSet<String>) {
    plan.steps.extend(detach(&remains.resources, doomed_uids));
    plan.steps.extend(detach(&remains.storage, doomed_uids));
    let lifted = remains.crds.iter().filter(|crd| lifted_schema::is_lifted(crd));
    plan.steps.extend(lifted.map(|crd| Step::RestoreSchema(crd.id())));
    let converting = remains.crds.iter().filter(|crd| crd.converts_by_webhook);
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

/// The candidates that the roots own, at any remove. A CRD or a namespace says nothing about who
/// made what it owns.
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

fn lost_volumes(remains: &UninstallState) -> impl Iterator<Item = Finding> {
    let claims = descendants(&remains.resources, &remains.storage)
        .into_iter()
        .filter(|id| id.is(kinds::VOLUME_CLAIM));
    claims.map(|id| {
        let message = "it belongs to a resource that is deleted, so garbage collection will delete it and its data";
        Check::Volume.warn(id, message)
    })
}

fn crd_groups(inventory: &BTreeSet<ObjectId>) -> BTreeSet<&str> {
    inventory
        .iter()
        .filter(|id| id.class() == Class::Crd)
        .map(|id| Crd::group_in(&id.name))
        .collect()
}

fn runtime_crds(remains: &UninstallState) -> impl Iterator<Item = &String> {
    let groups = crd_groups(&remains.inventory);
    let is_listed = |name: &str| remains.inventory.contains(&ObjectId::new(kinds::CRD, None, name));
    remains
        .all_crds
        .iter()
        .filter(move |name| groups.contains(Crd::group_in(name)) && !is_listed(name))
}

impl WebhookMatcher {
    /// Whether every entry of a live configuration calls the operator: through one of its Services,
    /// or in its namespace, either under one of its names or for its groups alone.
    pub fn covers(&self, id: &ObjectId, configuration: &Value) -> bool {
        let groups = crd_groups(&self.inventory);
        let calls_operator = |entry: &Value| {
            let service = &entry["clientConfig"]["service"];
            let namespace = service["namespace"].as_str();
            let mut matched = items(&entry["rules"])
                .iter()
                .flat_map(|rule| strings(&rule["apiGroups"]))
                .peekable();
            let own_groups_alone =
                matched.peek().is_some() && matched.all(|group| groups.contains(group));
            self.inventory.contains(&ObjectId::new(
                kinds::SERVICE,
                namespace,
                text(&service["name"]),
            )) || (namespace.is_some()
                && namespace == self.namespace.as_deref()
                && (own_groups_alone || self.inventory.contains(id)))
        };
        match items(&configuration["webhooks"]) {
            [] => self.inventory.contains(id),
            entries => entries.iter().all(calls_operator),
        }
    }
}
