//! The server-side dry run of a plan's writes.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Check, Class, Finding, ObjectId, json::Edit, kinds};
use oplift_core::{
    diff::{self, FieldChange},
    plan::{
        Plan, Step, crds,
        install::{self, Observed},
    },
};
use oplift_format::object::{Crd, Object, rbac::is_rbac};
use serde_json::{Value, json};

use super::{Cluster, Collection, Detail, Error, Route, observe::gather, request::Reply};

/// Who is checking, and how far they may go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scrutiny {
    /// The controller, about to act. A right that it lacks blocks.
    Acting,
    /// A user, who wants to see each change. What they may not try is unchecked.
    Previewing,
    /// The same, without a scratch CRD.
    ReadOnly,
}

#[derive(Debug, Default)]
pub struct Checked {
    pub findings: Vec<Finding>,
    /// What is valid, but differs from the live object in a field that cannot change.
    pub immutable: BTreeSet<ObjectId>,
    /// What the server would change in each object that exists. Only in a preview.
    pub changes: BTreeMap<ObjectId, Vec<FieldChange>>,
}

/// What the plan itself changes before an object is written, which a dry run cannot see.
struct Premises<'a> {
    new_namespaces: BTreeSet<&'a str>,
    changed_crds: Vec<&'a Crd>,
    observed: &'a Observed,
    /// A namespace that exists, to try objects in whose own does not yet.
    stand_in: &'a str,
    scrutiny: Scrutiny,
}

impl Cluster {
    /// Tries the final form of every object that the plan writes. What cannot be tried is `unchecked`.
    pub async fn check(
        &self,
        plan: &Plan,
        observed: &Observed,
        stand_in: &str,
        scrutiny: Scrutiny,
    ) -> Result<Checked, Error> {
        let created = plan.steps.iter().filter_map(|step| match step {
            Step::Create(object) if object.class() == Class::Namespace => {
                Some(object.id().name.as_str())
            }
            _ => None,
        });
        let awaited = plan.steps.iter().flat_map(|step| match step {
            Step::AwaitServed(crds) => crds.as_slice(),
            _ => &[],
        });
        let finals = plan.final_forms();
        let premises = Premises {
            new_namespaces: created.collect(),
            changed_crds: awaited.collect(),
            observed,
            stand_in,
            scrutiny,
        };
        let schema_checks: Vec<_> =
            finals.into_iter().map(|object| self.try_out(object, &premises)).collect();
        let mut all = Checked::default();
        for one in gather(schema_checks).await? {
            all.findings.extend(one.findings);
            all.immutable.extend(one.immutable);
            all.changes.extend(one.changes);
        }
        Ok(all)
    }

    async fn try_out(&self, object: &Object, premises: &Premises<'_>) -> Result<Checked, Error> {
        let id = object.id();
        let only = |finding| Ok(Checked { findings: vec![finding], ..Checked::default() });
        if let Some(crd) = premises.changed_crds.iter().find(|crd| crd.defines(id)) {
            return only(Check::DryRun.unchecked(
                id,
                format!("it cannot be tried before {} is applied and the operator runs", crd.id()),
            ));
        }
        let live_crd = premises.observed.crds.get(id);
        let mut trial =
            live_crd.map_or_else(|| object.clone(), |live| crds::for_dry_run(live, object));
        let is_moved =
            id.namespace.as_deref().is_some_and(|name| premises.new_namespaces.contains(name));
        if is_moved {
            trial.set_namespace(Some(premises.stand_in));
        }
        let Some(collection) = self.collection(&id.api_version, &id.kind).await? else {
            return only(
                Check::DryRun.block(id, format!("the cluster does not serve {}", id.api_version)),
            );
        };
        let route = collection.route_to(trial.id());
        let exists = premises.observed.live.contains_key(id);
        let shows_changes = exists && premises.scrutiny != Scrutiny::Acting;
        let detail = if shows_changes { Detail::Whole } else { Detail::Metadata };
        let Reply { body, warnings, refusal } = if live_crd
            .is_some_and(|live| crds::ends_conversion(&Crd::read(live), &Crd::read(object.body())))
        {
            self.try_patch(&route, &spec_replacement(&trial)).await?
        } else {
            self.try_apply(&route, trial.body(), detail).await?
        };
        let mut checked = Checked::default();
        checked.findings.extend(
            warnings
                .iter()
                .filter(|_| !is_moved)
                .map(|warning| Check::ServerWarning.warn(id, warning).with_detail(warning)),
        );
        let (code, message) = match refusal {
            None if shows_changes => {
                checked.changes.insert(id.clone(), self.changes(&route, object, body).await?);
                return Ok(checked);
            }
            None => return Ok(checked),
            // An object that does not fit its type is answered with 500.
            Some(Error::Refused {
                code: code @ (400 | 403..=405 | 413 | 415 | 422 | 500),
                message,
                ..
            }) => (code, message),
            Some(other) => return Err(other),
        };
        let finding = self.explain(id, &trial, &collection, (code, &message), premises).await?;
        checked.immutable.extend(finding.is(Check::Recreate).then(|| id.clone()));
        checked.findings.push(finding);
        Ok(checked)
    }

    /// What a refusal of `trial`, which stands in for the object `id`, means for the plan.
    async fn explain(
        &self,
        id: &ObjectId,
        trial: &Object,
        collection: &Collection,
        (code, message): (u16, &str),
        premises: &Premises<'_>,
    ) -> Result<Finding, Error> {
        let (is_moved, exists) = (trial.id() != id, premises.observed.live.contains_key(id));
        let route = collection.route_to(trial.id());
        // The plan itself disarms such a webhook, or brings back the pods that answer it.
        let is_unanswered = |name: &&String| {
            code == 500 && message.contains(&format!("failed calling webhook {name:?}"))
        };
        if let Some(name) = premises.observed.active_webhooks.iter().find(is_unanswered) {
            return Ok(Check::DryRun
                .unchecked(id, format!("the operator's own webhook {name} does not answer")));
        }
        // The stand-in's policies and objects are not those that the object will meet.
        if is_moved && (matches!(code, 403 | 404) || self.metadata(&route).await?.is_some()) {
            return Ok(Check::DryRun.unchecked(
                id,
                format!(
                    "its namespace does not exist yet, and in {}: {message}",
                    premises.stand_in
                ),
            ));
        }
        if code == 403
            && premises.scrutiny != Scrutiny::Acting
            && !self.may_apply(trial.id(), &collection.plural).await?
        {
            return Ok(Check::DryRun.unchecked(
                id,
                "you lack the right to try it; the controller does so before it writes",
            ));
        }
        // A create is validated before it is found to exist, so a conflict shows that only the change is refused.
        let as_new = collection.route(id.namespace.as_deref());
        if code == 422
            && exists
            && self
                .try_create(&as_new, trial.body(), Detail::Metadata)
                .await?
                .refusal
                .is_some_and(|refusal| refusal.is_conflict())
        {
            if !install::may_recreate(id) {
                let way_out = "oplift never recreates what may hold data; keep the old value with spec.config, or recreate it yourself";
                return Ok(Check::DryRun.block(
                    id,
                    format!("the API server refuses the change: {message}; {way_out}"),
                ));
            }
            return Ok(Check::Recreate.warn(
                id,
                format!(
                    "it is deleted and made again, as it cannot be changed in place: {message}"
                ),
            ));
        }
        let way_out = if code == 404 {
            "create that first"
        } else {
            "choose a fixed version, or correct it with spec.config"
        };
        Ok(Check::DryRun.block(id, format!("the API server refuses it: {message}; {way_out}")))
    }

    async fn changes(
        &self,
        route: &Route,
        object: &Object,
        mut result: Value,
    ) -> Result<Vec<FieldChange>, Error> {
        if object.class() == Class::Crd {
            let shipped = Crd::read(object.body()).versions;
            result
                .list(&["spec", "versions"])
                .retain(|version| shipped.iter().any(|name| version["name"] == *name));
        }
        let live = self.get(route).await?.unwrap_or_default();
        Ok(diff::between(&Object::restorable(live), &Object::restorable(result)))
    }

    /// Granting a role takes more than the right to write it.
    async fn may_apply(&self, id: &ObjectId, plural: &str) -> Result<bool, Error> {
        let is_role = is_rbac(id);
        let needed = [("create", plural), ("patch", plural)]
            .into_iter()
            .chain(is_role.then_some(("escalate", kinds::CLUSTER_ROLE.plural)));
        for (verb, plural) in needed {
            if !self.may(verb, id.group(), plural, id.namespace.as_deref()).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn may(
        &self,
        verb: &str,
        group: &str,
        plural: &str,
        namespace: Option<&str>,
    ) -> Result<bool, Error> {
        let question = json!({"spec": {"resourceAttributes": {"verb": verb, "group": group, "resource": plural, "namespace": namespace}}});
        let answer: Value = self.create(&Route::all(kinds::ACCESS_REVIEW, None), &question).await?;
        Ok(answer["status"]["allowed"] == true)
    }
}

/// A patch that sets the whole spec at once, whoever owns its fields.
pub(super) fn spec_replacement(object: &Object) -> Value {
    json!([{"op": "replace", "path": "/spec", "value": object.body()["spec"]}])
}
