//! Restores one object's values, and then its status.

use oplift_api::{Check, ObjectId, Severity, kinds};
use oplift_core::{
    backup::{
        RestoreReport, SavedObject,
        restore::{self, Decision, ObjectRestore},
        volumes,
    },
    plan::Action,
};
use serde_json::Value;

use super::{RestorableKind, Restorer, note_failure, write::until_no_conflict};
use crate::client::{Error, ObjectPath, WriteTarget};

impl Restorer<'_> {
    /// Also returns whether the object is in place, so that it can be given its owners.
    pub(super) async fn restore(
        &self,
        saved: &SavedObject,
    ) -> Result<(RestoreReport, bool), Error> {
        let id = &saved.id;
        let mut report = RestoreReport::default();
        let Some(api) = self.api(id) else {
            if self.options.dry_run && self.created_crds.iter().any(|crd| crd.defines(id)) {
                return Ok((untried(saved, "CRD"), true));
            }
            report.findings.push(restore::not_served(id));
            return Ok((report, false));
        };
        if let Some(finding) = restore::wrong_scope(id, api.kind.namespaced) {
            report.findings.push(finding);
            return Ok((report, false));
        }
        let namespace =
            id.namespace.as_ref().map(|name| ObjectId::new(kinds::NAMESPACE, None, name));
        if namespace.is_some_and(|namespace| self.is_only_planned(&namespace)) {
            return Ok((untried(saved, "namespace"), true));
        }
        let RestorableKind { has_status_subresource, .. } = *api;
        let restoring =
            ObjectRestore { saved, has_status_subresource, overwrite: self.options.overwrite };
        let is_restored;
        (report, is_restored) = match until_no_conflict(|| self.values(restoring, api)).await {
            Ok(outcome) => outcome,
            Err(error) => return note_failure(&mut report, id, error).map(|()| (report, false)),
        };
        // At once, to leave the operator little time to act on an object without its status.
        if is_restored && has_status_subresource && saved.status().is_some() {
            let is_new = report.steps.iter().any(|(action, _)| *action == Action::Create);
            let path = api.kind.path_to(id);
            match until_no_conflict(|| self.status(restoring, &path, is_new)).await {
                Ok(outcome) => report.append(outcome),
                Err(error) => note_failure(&mut report, id, error)?,
            }
        }
        Ok((report, is_restored))
    }

    async fn values(
        &self,
        restoring: ObjectRestore<'_>,
        api: &RestorableKind,
    ) -> Result<(RestoreReport, bool), Error> {
        let id = &restoring.saved.id;
        let (path, collection) =
            (api.kind.path_to(id), api.kind.collection(id.namespace.as_deref()));
        let live: Option<Value> = match self.options.client.get(&path).await {
            // Someone who administers only what is in a namespace may still restore that.
            Err(error) if error.is_forbidden() && restoring.saved.is_container() => {
                return Ok((RestoreReport::default(), false));
            }
            live => live?,
        };
        let (decision, conflict) = restoring.decide(live.as_ref());
        let mut report = RestoreReport::default();
        report.steps.extend(conflict.as_ref().map(|_| (Action::Keep, id.clone())));
        report.findings.extend(conflict);
        let (action, target, body) = match decision {
            Decision::LeaveWhole => return Ok((report, false)),
            Decision::Present => return Ok((report, true)),
            Decision::Create(body) => (Action::Create, WriteTarget::Create(&collection), body),
            Decision::Update(body) => (Action::Update, WriteTarget::Replace(&path), body),
        };
        let stored = self.options.rehearse(target, &body).await?;
        let mut loss = restoring.check(&body, &stored);
        let is_futile = live.as_ref().is_some_and(|live| restore::changes_nothing(live, &stored));
        if let (Some(loss), true) = (&mut loss, is_futile) {
            loss.severity = Severity::Block;
        }
        // An operator would act on an object that lacks some of its values.
        let is_held_back = loss.as_ref().is_some_and(|loss| loss.severity == Severity::Block);
        report.findings.extend(loss);
        if !is_held_back && !is_futile {
            report.findings.extend(live.and_then(|live| restoring.filled(&live)));
            self.options.commit(target, &body).await?;
            report.steps.push((action, id.clone()));
            if action == Action::Create {
                report.findings.extend(volumes::content_not_saved(id));
            }
        }
        Ok((report, !is_held_back))
    }

    async fn status(
        &self,
        restoring: ObjectRestore<'_>,
        path: &ObjectPath,
        is_new: bool,
    ) -> Result<RestoreReport, Error> {
        let mut report = RestoreReport::default();
        let Some(live) = self.read_restored(path, is_new, &restoring.saved.id).await? else {
            return Ok(report);
        };
        let Some(body) = restoring.with_status(&live, is_new) else { return Ok(report) };
        let stored = self.options.rehearse(WriteTarget::Status(path), &body).await?;
        report.findings.extend(restoring.check_status(&body, &stored));
        if !restore::changes_nothing(&live, &stored) {
            self.options.commit(WriteTarget::Status(path), &body).await?;
            report.steps.push((Action::Update, restoring.saved.id.clone()));
        }
        Ok(report)
    }

    /// An object that is in place, or `None` if a dry run has only planned it.
    pub(super) async fn read_restored(
        &self,
        path: &ObjectPath,
        is_new: bool,
        id: &ObjectId,
    ) -> Result<Option<Value>, Error> {
        if is_new && self.options.dry_run {
            return Ok(None);
        }
        let live = self.options.client.get(path).await?.ok_or_else(|| Error::InvalidRequest {
            action: format!("finish restoring {id}"),
            cause: "someone has deleted it meanwhile".into(),
        })?;
        Ok(Some(live))
    }
}

/// An object that the server cannot judge until something else has been created.
fn untried(saved: &SavedObject, missing: &str) -> RestoreReport {
    let message = format!("it is checked once its {missing} has been created");
    let unchecked = saved.is_custom().then(|| Check::Restore.unchecked(&saved.id, message));
    RestoreReport {
        steps: vec![(Action::Create, saved.id.clone())],
        findings: unchecked.into_iter().chain(volumes::content_not_saved(&saved.id)).collect(),
    }
}
