//! The server-side dry run of a plan's writes.

mod own_resources;

use std::collections::{BTreeMap, BTreeSet};

use http::StatusCode;
use kube::core::params::Patch;
use oplift_api::{Check, Class, Finding, ObjectId, json::Edit, kinds};
use oplift_core::{
    conversion,
    diff::{self, FieldChange},
    external::{ExternalUpgrade, WriteMethod, three_way},
    plan::{
        Plan, Step, crds, denials::AdmissionDenial, in_place, install::Observed,
        prerequisites::PlannedObjects, shipped,
    },
};
use oplift_format::object::{Crd, Object, rbac::is_rbac};
use serde_json::Value;

use super::{checker::Checker, updates};
use crate::{
    client::{self, Client, DryRunReply, Error, ObjectPath, ReplyDetail, ServedKind},
    engine::read::{concurrently, objects, rbac},
};

/// The server answers with 500 for these causes too, and only its message tells them from a failure
/// of the server itself.
const REFUSALS_WITH_500: [&str; 4] =
    ["failed to create typed", "failed to convert", "failed calling webhook", "admission webhook"];

#[derive(Debug, Default)]
pub struct DryRunResult {
    pub findings: Vec<Finding>,
    /// What is valid, but differs from the live object in a field that cannot change.
    pub immutable: BTreeSet<ObjectId>,
    /// What can be changed in place after this merge patch.
    pub conflicts: BTreeMap<ObjectId, Value>,
    /// What would change in each object that exists. Only in a preview.
    pub changes: BTreeMap<ObjectId, Vec<FieldChange>>,
}

impl DryRunResult {
    fn add(&mut self, id: &ObjectId, finding: Finding) {
        if finding.is(Check::Recreate) {
            self.immutable.insert(id.clone());
        }
        self.findings.push(finding);
    }

    fn extend(&mut self, others: impl IntoIterator<Item = Self>) {
        for other in others {
            self.findings.extend(other.findings);
            self.immutable.extend(other.immutable);
            self.conflicts.extend(other.conflicts);
            self.changes.extend(other.changes);
        }
    }
}

struct DryRunContext<'a> {
    client: &'a Client,
    checker: Checker<'a>,
    observed: &'a Observed,
    /// The namespaces that the plan creates.
    new_namespaces: BTreeSet<&'a str>,
    /// The release's CRDs, if the plan applies any or is a transition.
    own_crds: Vec<&'a Crd>,
    prerequisites: PlannedObjects<'a>,
}

/// Tries the final form of every object that the plan writes. What cannot be tried is `unchecked`.
///
/// Resources of the release's own CRDs are tried only if `with_own_resources` is set, since a repair
/// may have to bring back the operator's webhooks first. Once nothing else is left to write, they are
/// still tried for immutable fields, which validation against a schema that was new could not show.
pub async fn dry_run(
    checker: Checker<'_>,
    plan: &Plan,
    observed: &Observed,
    with_own_resources: bool,
) -> Result<DryRunResult, Error> {
    let context = DryRunContext::new(checker, plan, observed);
    let written = plan.final_forms();
    let (own, others): (Vec<&Object>, Vec<&Object>) =
        written.iter().partition(|object| context.own_crd(object.id()).is_some());
    let mut all = DryRunResult::default();
    all.extend(context.try_objects(&others).await?);
    if with_own_resources {
        all.extend(context.check_own_resources(own, &others).await?);
    } else if others.is_empty() && observed.rollouts.values().all(|it| it.pending.is_none()) {
        let updates = context.try_updates(&own).await?;
        all.extend(updates.into_iter().filter(|it| !it.immutable.is_empty()));
    }
    Ok(all)
}

impl<'a> DryRunContext<'a> {
    fn new(checker: Checker<'a>, plan: &'a Plan, observed: &'a Observed) -> Self {
        let mut context = Self {
            client: checker.client,
            checker,
            observed,
            new_namespaces: BTreeSet::new(),
            own_crds: Vec::new(),
            prerequisites: PlannedObjects::from_plan(plan),
        };
        for step in &plan.steps {
            match step {
                Step::Create(object) if object.class() == Class::Namespace => {
                    context.new_namespaces.insert(&object.id().name);
                }
                Step::AwaitServed(crds) => context.own_crds.extend(crds),
                _ => {}
            }
        }
        context
    }

    fn own_crd(&self, id: &ObjectId) -> Option<&'a Crd> {
        self.own_crds.iter().copied().find(|crd| crd.defines(id))
    }

    fn shows_changes(&self, id: &ObjectId) -> bool {
        self.checker.finds_changes && self.observed.live.contains_key(id)
    }

    async fn try_objects(&self, objects: &[&Object]) -> Result<Vec<DryRunResult>, Error> {
        concurrently(objects.iter().map(|it| self.try_object(it))).await
    }

    /// Tries those that exist.
    async fn try_updates(&self, objects: &[&Object]) -> Result<Vec<DryRunResult>, Error> {
        let existing = objects.iter().filter(|it| self.observed.live.contains_key(it.id()));
        self.try_objects(&existing.copied().collect::<Vec<_>>()).await
    }

    async fn try_object(&self, object: &Object) -> Result<DryRunResult, Error> {
        let (id, external) = (object.id(), self.checker.external);
        let mut result = DryRunResult::default();
        let Some(kind) = self.client.discovery().kind_of(id).await? else {
            let message = format!("the cluster does not serve {}", id.api_version);
            // Whether that fails another tool depends on its rules, by which its plan has judged it.
            result.findings.extend(external.is_none().then(|| Check::DryRun.block(id, message)));
            return Ok(result);
        };
        let live_crd = self.observed.crds.get(id);
        let mut tried =
            live_crd.map_or_else(|| object.clone(), |live| crds::for_dry_run(live, object));
        self.prerequisites.omit_from(&mut tried);
        if id.namespace.as_deref().is_some_and(|name| self.new_namespaces.contains(name)) {
            tried.set_namespace(Some(self.checker.fallback_namespace));
        }
        let path = kind.path_to(tried.id());
        let live = self.observed.live.get(id);
        let may_be_ignored =
            external.is_none() && live.is_some_and(|live| in_place::may_be_ignored(object, live));
        let detail = if self.shows_changes(id) || may_be_ignored {
            ReplyDetail::Whole
        } else {
            ReplyDetail::Metadata
        };
        let write = external.and_then(|upgrade| upgrade.write(&tried, live));
        // Only oplift clears the fields that rule an update out.
        let may_clear = write.is_none();
        let DryRunReply { body, warnings, refusal } =
            self.send(write, &kind, object, &tried, detail).await?;

        // In the fallback namespace, a warning would be about that namespace's policies.
        if tried.id() == id {
            let finding = |warning: &String| match external {
                Some(upgrade) => upgrade.server_warning(id, warning),
                None => Check::ServerWarning.warn(id, warning).with_detail(warning),
            };
            result.findings.extend(warnings.iter().map(finding));
        }
        let changes = match refusal {
            None if may_be_ignored && let Some(field) = in_place::ignored_field(object, &body) => {
                result.add(id, updates::ignored(self.client, &tried, &kind, field).await?);
                None
            }
            None if self.shows_changes(id) => Some(self.changes(&path, object, body).await?),
            None => None,
            Some(Error::Response { code: StatusCode::CONFLICT, message, .. })
                if let Some(upgrade) = external
                    && message.starts_with("Apply failed") =>
            {
                result.add(id, upgrade.field_conflict(id, &message));
                None
            }
            Some(_)
                if may_clear
                    && let Some(patch) = updates::clearing_patch(
                        self.client,
                        self.observed,
                        &path,
                        object,
                        &body,
                    )
                    .await? =>
            {
                result.conflicts.insert(id.clone(), patch);
                self.changes_without_dry_run(object).await?
            }
            Some(Error::Response { code, message, .. })
                if self.is_about_object(id, code, &message) =>
            {
                result.add(id, self.explain(object, &tried, &kind, code, &message, &body).await?);
                match self.own_crd(id) {
                    Some(_) => self.changes_without_dry_run(object).await?,
                    None => None,
                }
            }
            Some(other) => return Err(other),
        };
        result.changes.extend(changes.map(|changes| (id.clone(), changes)));
        Ok(result)
    }

    /// `write` is another tool's request. `tried` stands in for `object`.
    async fn send(
        &self,
        write: Option<WriteMethod>,
        kind: &ServedKind,
        object: &Object,
        tried: &Object,
        detail: ReplyDetail,
    ) -> Result<DryRunReply, Error> {
        let (dry_run, path, body) = (self.client.dry_run(), kind.path_to(tried.id()), tried.body());
        let ends_conversion = self.observed.crds.get(object.id()).is_some_and(|live| {
            conversion::ends(&Crd::read(live), &conversion::successor(live, object.body()))
        });
        match write {
            None if ends_conversion => dry_run.patch(&path, &client::replace_spec(body)).await,
            None => dry_run.apply(&path, body, detail).await,
            Some(WriteMethod::Apply { manager, forces }) => {
                dry_run.apply_as(&manager, forces, &path, body, detail).await
            }
            Some(WriteMethod::Create) => {
                dry_run
                    .create(&kind.collection(tried.id().namespace.as_deref()), body, detail)
                    .await
            }
            Some(WriteMethod::Merge(patch)) => dry_run.patch(&path, &Patch::Merge(patch)).await,
            Some(WriteMethod::ThreeWay { last }) => {
                let live: Value = self.client.get(&path).await?.unwrap_or_default();
                dry_run.patch(&path, &Patch::Merge(three_way::patch(&last, &live, tried))).await
            }
            Some(WriteMethod::Replace) => {
                let (live, mut body) = (self.client.metadata(&path).await?, body.clone());
                body.set(&["metadata", "resourceVersion"], live.and_then(|it| it.resource_version));
                dry_run.replace(&path, &body).await
            }
        }
    }

    /// Whether an error is the server's refusal of the object, and not a failure to validate it.
    fn is_about_object(&self, id: &ObjectId, code: StatusCode, message: &str) -> bool {
        match code.as_u16() {
            400 | 403..=405 | 413 | 415 | 422 => true,
            500 => {
                REFUSALS_WITH_500.iter().any(|cause| message.contains(cause))
                    || self.is_own_conversion_failure(id, message)
            }
            _ => false,
        }
    }

    fn is_own_conversion_failure(&self, id: &ObjectId, message: &str) -> bool {
        self.own_crd(id).is_some() && message.contains("conversion webhook")
    }

    /// What the refusal of `tried`, which stands in for `object`, means for the plan.
    async fn explain(
        &self,
        object: &Object,
        tried: &Object,
        kind: &ServedKind,
        code: StatusCode,
        message: &str,
        status: &Value,
    ) -> Result<Finding, Error> {
        let id = object.id();
        if self.checker.external.is_none()
            && let Some(cause) = self.refusal_by_old_operator(id, message)
        {
            return Ok(Check::DryRun.unchecked(id, cause));
        }
        // The fallback namespace has other policies and objects than the object's own will have.
        if tried.id() != id
            && (matches!(code, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)
                || self.client.metadata(&kind.path_to(tried.id())).await?.is_some())
        {
            let fallback = self.checker.fallback_namespace;
            let message = format!("its namespace does not exist yet, and in {fallback}: {message}");
            return Ok(Check::DryRun.unchecked(id, message));
        }
        if let Some(first) = self.prerequisites.behind_refusal(object, code.as_u16(), message) {
            let message = format!("it cannot be tried before the plan writes {first}: {message}");
            return Ok(Check::DryRun.unchecked(id, message));
        }
        if code == StatusCode::FORBIDDEN
            && self.checker.mode.is_preview()
            && !self.may_apply(tried.id(), kind).await?
        {
            let message = "you are not allowed to try it; the controller does so before it writes";
            let untried = |upgrade: &ExternalUpgrade| {
                upgrade.untried([id], "you are not allowed to write it")
            };
            return Ok(self
                .checker
                .external
                .map_or_else(|| Check::DryRun.unchecked(id, message), untried));
        }
        if let Some(fields) = in_place::refused_fields(status)
            && self.observed.live.contains_key(tried.id())
            && let Some(finding) =
                updates::recreate(self.client, tried, kind, &fields, message).await?
        {
            return Ok(self.checker.external.map_or(finding, |it| it.immutable(id, &fields)));
        }
        let advice = if code == StatusCode::NOT_FOUND {
            "create that first"
        } else {
            self.checker.correction(id)
        };
        Ok(Check::DryRun.block(id, format!("the API server refuses it: {message}; {advice}")))
    }

    /// The plan disables such a webhook, or replaces the pods that answer it, before the real write.
    fn refusal_by_old_operator(&self, id: &ObjectId, message: &str) -> Option<String> {
        if self.is_own_conversion_failure(id, message) {
            return Some("the operator's own conversion webhook does not answer".into());
        }
        let is_own = |name: &str| self.observed.active_webhooks.iter().any(|(_, own)| own == name);
        match AdmissionDenial::from_message(message)? {
            AdmissionDenial::WebhookDown(name) if is_own(&name) => {
                Some(format!("the operator's own webhook {name} does not answer"))
            }
            AdmissionDenial::Webhook(name) if is_own(&name) && self.own_crd(id).is_some() => {
                Some(format!("the running version refuses it, and the new one may not: {message}"))
            }
            _ => None,
        }
    }

    async fn changes(
        &self,
        path: &ObjectPath,
        object: &Object,
        mut result: Value,
    ) -> Result<Vec<FieldChange>, Error> {
        if object.class() == Class::Crd {
            // The dry run also had the old versions that still hold data.
            let shipped = Crd::read(object.body()).versions;
            let is_shipped = |version: &Value| shipped.iter().any(|name| version["name"] == *name);
            result.list(&["spec", "versions"]).retain(is_shipped);
        }
        let live = self.client.get(path).await?.unwrap_or_default();
        Ok(diff::between(&Object::restorable(live), &Object::restorable(result)))
    }

    async fn changes_without_dry_run(
        &self,
        resource: &Object,
    ) -> Result<Option<Vec<FieldChange>>, Error> {
        if !self.shows_changes(resource.id()) {
            return Ok(None);
        }
        let live = objects::body(self.client, resource.id()).await?;
        Ok(live.map(|live| shipped::changes(&live, resource)))
    }

    /// Granting a role takes more than the permission to write it.
    async fn may_apply(&self, id: &ObjectId, kind: &ServedKind) -> Result<bool, Error> {
        let plural = kind.resource.plural.as_str();
        let mut needed = vec![("create", plural), ("patch", plural)];
        if is_rbac(id) {
            needed.push(("escalate", kinds::CLUSTER_ROLE.plural));
        }
        for (verb, plural) in needed {
            let namespace = id.namespace.as_deref();
            if !rbac::is_allowed(self.client, verb, id.group(), plural, namespace).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
