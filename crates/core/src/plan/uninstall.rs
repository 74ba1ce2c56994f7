//! The plan that removes an operator: resources while it still runs, then webhooks, workloads,
//! CRDs and the rest. It needs neither a bundle nor a registry.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{
    Check, Class, Finding, ObjectId, Reason, Subscription, UninstallPolicy,
    conditions::StatusMessage, kinds, labels, text::some_of,
};
use oplift_format::object::{Crd, Live};

use super::{
    ObjectUid, Plan, Step,
    callers::{CallerMatcher, Callers},
    hooks::{self, Hooks},
    lifted_schema,
};
use crate::deletion::{self, Analysis, DeletionRequest, DeletionTarget, Purpose};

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
    /// The operator's namespace, if oplift created it for another operator that has left.
    pub inherited_namespace: Live,
    /// The namespaces that other operators run in, each with the name of a Subscription.
    pub namespaces_in_use: BTreeMap<String, String>,
    /// What the other tenants and all of them share, when one tenant is removed.
    pub shared: BTreeSet<ObjectId>,
    /// The names of all CRDs in the cluster.
    pub all_crds: BTreeSet<String>,
    /// When the Subscription was deleted.
    pub started_at: Option<Time>,
    /// Where the operator runs.
    pub namespace: Option<String>,
    pub inventory: BTreeSet<ObjectId>,
    /// The webhook configurations and APIServices that call the operator, whoever created them.
    pub callers: Callers,
    /// The Services that those call, and that the operator made at run time.
    pub runtime_services: BTreeSet<ObjectId>,
    /// The Services that earlier releases had, and that no longer exist.
    pub former_services: BTreeSet<ObjectId>,
    /// The resources that other operators shipped, and that their own uninstalls are about to delete.
    pub leaving: BTreeSet<ObjectId>,
    /// A chart's delete hooks, if they are to run.
    pub hooks: Hooks,
}

impl UninstallState {
    pub fn caller_matcher(&self) -> CallerMatcher {
        let is_operators =
            |id: &&ObjectId| id.class() == Class::Webhooks || !self.disowned.contains(id);
        let listed = self.inventory.iter().filter(is_operators);
        CallerMatcher {
            own: listed
                .chain(&self.runtime_services)
                .chain(&self.former_services)
                .cloned()
                .collect(),
            namespace: self.namespace.clone(),
        }
    }

    /// Notes which of the resources are no user's, since their operator is being uninstalled too.
    /// Otherwise two operators that ship each other's kinds would wait for each other.
    pub fn note_leaving(&mut self, others: &[Arc<Subscription>]) {
        let deleting = others.iter().filter(|other| {
            let policy = other.spec.uninstall_policy();
            other.is_deleting()
                && matches!(policy, UninstallPolicy::DeleteIfUnused | UninstallPolicy::DeleteAll)
        });
        let listed = deleting.flat_map(|other| &other.status).flat_map(|status| &status.inventory);
        self.leaving = listed.filter(|id| self.resources.contains_key(id)).cloned().collect();
    }

    /// Keeps only what belongs to one tenant alone. The CRDs are shared, and so are not deleted.
    pub fn narrow_to_tenant(&mut self, tenant: &str) {
        let others = self
            .owned
            .extract_if(.., |_, live| labels::label(live, labels::TENANT) != Some(tenant));
        self.shared = others.map(|(id, _)| id).collect();
        self.inherited_namespace.clear();
        self.former_services.retain(|id| id.namespace.as_deref() == Some(tenant));
        self.inventory
            .retain(|id| self.owned.contains_key(id) || id.namespace.as_deref() == Some(tenant));
        self.disowned.retain(|id| self.inventory.contains(id));
        self.namespace = Some(tenant.into());
    }

    /// What the uninstall would like to delete.
    pub fn deletion_request(&self, policy: UninstallPolicy) -> DeletionRequest {
        let shipped = self.owned.keys().chain(self.inherited_namespace.keys()).chain(&self.shared);
        let mut request =
            DeletionRequest::for_uninstall(policy, shipped.chain(&self.leaving).cloned().collect());
        let stays = |id: &ObjectId| match policy {
            UninstallPolicy::Orphan => true,
            _ if self.hooks.is_using(id) => true,
            _ if self.shared.contains(id) || self.user_of(id).is_some() => true,
            UninstallPolicy::KeepData => self.is_resource(id),
            UninstallPolicy::DeleteIfUnused | UninstallPolicy::DeleteAll => false,
        };
        self.hooks.add_deletions(&mut request);
        for objects in
            [&self.owned, &self.inherited_namespace, &self.resources, &self.callers.whole]
        {
            request.add(Purpose::Uninstall, objects.iter().filter(|(id, _)| !stays(id)));
        }
        request
    }

    pub fn is_resource(&self, id: &ObjectId) -> bool {
        self.crds.iter().any(|crd| crd.defines(id))
    }

    /// An operator may create its default resource whenever that is deleted. One that needs no
    /// finalizing is left until the operator has stopped, or the uninstall might never get that far.
    fn was_created_again(&self, id: &ObjectId) -> bool {
        self.resources.get(id).is_some_and(|live| {
            self.started_at.is_some()
                && live.creation_timestamp > self.started_at
                && live.finalizers.as_ref().is_none_or(Vec::is_empty)
        })
    }

    fn user_of(&self, id: &ObjectId) -> Option<&String> {
        if id.class() == Class::Namespace { self.namespaces_in_use.get(&id.name) } else { None }
    }
}

/// `analysis` is the answer to [`UninstallState::deletion_request`].
pub fn plan(state: &UninstallState, policy: UninstallPolicy, analysis: &Analysis) -> Plan {
    let mut plan = Plan::default();
    let is_kept = |crd: &&Crd| !state.shared.contains(&crd.id()) && analysis.stays(&crd.id());
    let kept_crds =
        state.crds.iter().filter(|crd| policy == UninstallPolicy::Orphan || is_kept(crd));
    let lifted = kept_crds.clone().filter(|crd| lifted_schema::is_lifted(crd));
    plan.steps.extend(lifted.map(|crd| Step::RestoreSchema(crd.id())));
    if policy == UninstallPolicy::Orphan {
        return plan;
    }
    let is_of = |it: &DeletionTarget, classes: &[Class]| {
        classes.contains(&it.id().class()) && !state.is_resource(it.id())
    };
    let is_shipped = |it: &DeletionTarget| state.owned.contains_key(it.id());
    let is_users = |it: &DeletionTarget| {
        analysis.is_users_resource(it.id()) || (it.is_terminating() && !is_shipped(it))
    };
    let is_early =
        |it: &DeletionTarget| state.is_resource(it.id()) && !state.was_created_again(it.id());
    let mut planner = UninstallPlanner { plan, analysis };

    // Finalizing a user's resource may need the operator's own, such as its configuration.
    planner.delete(|it| is_early(it) && is_users(it), Step::AwaitFinalizers);
    if state.hooks.is_pending(hooks::is_pre) {
        planner.plan.steps.extend(analysis.approve(|_| true).map(Step::PrepareDeletion));
        state.hooks.add_steps(hooks::is_pre, analysis, &mut planner.plan);
    }
    planner.delete(|it| is_early(it) && !is_users(it), Step::AwaitFinalizers);
    // Resources that stay must not need a webhook that goes.
    let converting = kept_crds.filter(|crd| crd.converts_by_webhook);
    planner.plan.steps.extend(converting.cloned().map(Step::EndConversion));
    let callers = [Class::Webhooks, Class::ApiService];
    planner.delete(|it| is_of(it, &callers) && is_shipped(it), Step::AwaitGone);
    // These are not waited for, since nothing will be left to remove a finalizer of the operator's.
    let registered = analysis.approve(|it| is_of(it, &callers) && !is_shipped(it));
    let partial = state.callers.partial.iter().cloned().map(Step::RemoveWebhooks);
    let mut deregister: Vec<Step> =
        registered.map(Step::Delete).into_iter().chain(partial).collect();
    // Only the workloads show that a Service made at run time is the operator's.
    if !state.runtime_services.is_empty() {
        planner.plan.steps.append(&mut deregister);
    }
    planner.delete(|it| is_of(it, &[Class::Workload, Class::Task]), Step::AwaitGone);
    let stopping = state.inventory.iter().filter(|id| {
        id.class() == Class::Workload && !state.disowned.contains(id) && !analysis.stays(id)
    });
    planner.plan.push_for(Step::AwaitPodsGone, stopping.cloned());
    // Otherwise only now, since a running operator would create them again.
    planner.plan.steps.append(&mut deregister);
    planner.plan.steps.push(Step::AwaitNoCallers(state.caller_matcher()));
    planner.delete(|it| state.was_created_again(it.id()), Step::AwaitGone);
    for crd in &state.crds {
        let deletion = analysis.approve(|it| *it.id() == crd.id() && !it.is_terminating());
        planner.plan.steps.extend(deletion.map(|it| Step::DeleteCrd(crd.clone(), it)));
    }
    planner.wait(|it| is_of(it, &[Class::Crd]), Step::AwaitGone);
    planner.delete(|it| is_of(it, &[Class::Other]), Step::AwaitGone);
    // What these leave is in the inventory, and so is deleted by the next plan.
    if state.hooks.is_pending(hooks::is_post) {
        state.hooks.add_steps(hooks::is_post, analysis, &mut planner.plan);
    }
    planner.plan.inventory = state.hooks.unfinished().map(|hook| hook.0.id().clone()).collect();
    planner.plan.ended_hooks = Some(state.hooks.ended());

    // What a namespace holds in the end is known only then: finalizers remove objects, and add some.
    let mut namespaces = state.owned.keys().chain(state.inherited_namespace.keys());
    if policy != UninstallPolicy::KeepData
        && namespaces.any(|id| id.class() == Class::Namespace)
        && analysis.going().any(|it| it.id().class() != Class::Namespace)
    {
        planner.plan.steps.push(Step::Recheck);
    }
    planner.delete(|it| is_of(it, &[Class::Namespace]), Step::AwaitNamespacesGone);

    let mut plan = planner.plan;
    plan.findings.extend_from_slice(&analysis.findings);
    // A hook that is under way is no reason for its namespace to stay in the end.
    if state.owned.keys().any(|id| state.hooks.is_using(id)) {
        let namespaces = state.owned.keys().filter(|id| id.class() == Class::Namespace);
        let namespaces: Vec<String> = namespaces.map(ToString::to_string).collect();
        plan.findings.retain(|it| !namespaces.contains(&it.object));
    }
    plan.findings.extend(left_behind(state, analysis));
    plan
}

struct UninstallPlanner<'a> {
    plan: Plan,
    analysis: &'a Analysis,
}

type Wait = fn(Vec<ObjectUid>) -> Step;

impl UninstallPlanner<'_> {
    fn delete(&mut self, is_chosen: impl Fn(&DeletionTarget) -> bool, wait: Wait) {
        let deletion = self.analysis.approve(|it| is_chosen(it) && !it.is_terminating());
        let is_approved = deletion.is_some();
        self.plan.steps.extend(deletion.map(Step::Delete));
        self.wait(|it| is_chosen(it) && (is_approved || it.is_terminating()), wait);
    }

    fn wait(&mut self, is_chosen: impl Fn(&DeletionTarget) -> bool, wait: Wait) {
        let chosen = self.analysis.going().filter(|it| is_chosen(it));
        self.plan.push_for(wait, chosen.map(ObjectUid::from_target));
    }
}

/// A kind that cannot be listed blocks an uninstall, unless only a namespace is left. That stays.
pub fn unlisted(analysis: &Analysis) -> Option<Finding> {
    if analysis.going().any(DeletionTarget::is_urgent) { analysis.unlisted_finding() } else { None }
}

fn left_behind(state: &UninstallState, analysis: &Analysis) -> Vec<Finding> {
    let warn = |id: &ObjectId, message: &str| Check::Kept.warn(id, message);
    let disowned = state
        .disowned
        .iter()
        .filter(|id| !matches!(id.class(), Class::Webhooks | Class::Namespace));
    let mut findings: Vec<Finding> =
        disowned.map(|id| warn(id, "it no longer has oplift's labels, so it stays")).collect();
    for caller in &state.callers.partial {
        let entries = some_of(&caller.entries);
        findings.push(warn(
            &caller.id,
            &format!("it calls others too, so it stays, without {entries}"),
        ));
    }
    let runtime = runtime_crds(state).map(|name| ObjectId::new(kinds::CRD, None, name));
    findings.extend(runtime.filter(|id| !analysis.stays(id)).map(|id| {
        warn(&id, "it is in one of the operator's groups but not in its bundle, so it stays")
    }));
    for id in state.owned.keys().chain(state.inherited_namespace.keys()) {
        let used = |user| warn(id, &format!("it stays, as it is used by Subscription {user}"));
        findings.extend(state.user_of(id).map(used));
    }
    if let Some(Finding { object: apis, .. }) = analysis.unlisted_finding() {
        let message = format!("it stays, as it may hold objects of {apis}, which does not answer");
        let namespaces = analysis.going().filter(|it| it.id().class() == Class::Namespace);
        findings.extend(namespaces.map(|it| warn(it.id(), &message)));
    }
    findings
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

/// What to add to either explanation, if some of the resources would stay under DeleteAll too.
pub fn note_on_kept(state: &UninstallState, resources: &[ObjectId]) -> Option<String> {
    let is_kept = |id: &&ObjectId| state.resources.get(id).is_some_and(deletion::is_kept);
    let kept: Vec<&ObjectId> = resources.iter().filter(is_kept).collect();
    (!kept.is_empty()).then(|| {
        format!(". DeleteAll keeps what is marked helm.sh/resource-policy: keep: {}", some_of(kept))
    })
}

fn runtime_crds(state: &UninstallState) -> impl Iterator<Item = &String> {
    let crds = state.inventory.iter().filter(|id| id.class() == Class::Crd);
    let groups: BTreeSet<&str> = crds.map(|id| Crd::group_in(&id.name)).collect();
    let is_listed = |name: &str| state.inventory.contains(&ObjectId::new(kinds::CRD, None, name));
    state
        .all_crds
        .iter()
        .filter(move |name| groups.contains(Crd::group_in(name)) && !is_listed(name))
}
