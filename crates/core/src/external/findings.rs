//! The findings for an upgrade that another tool makes, worded for the user of that tool.

use std::collections::BTreeSet;

use oplift_api::{Check, Finding, Gvk, ObjectId, Severity, kinds};
use oplift_format::{
    chart::hook::Hook,
    object::{Crd, Object},
};

use super::{
    rules::{Method, Tool},
    upgrade::ExternalUpgrade,
};

use crate::{
    plan::{in_place, install::may_hold_data},
    removed_apis,
};

/// The API server's limit for all annotations of an object.
const ANNOTATION_BYTES: usize = 256 << 10;

pub(super) const UPGRADE_CRDS: &str = "run `oplift upgrade-crds` with the same arguments first";

impl ExternalUpgrade {
    /// The way out for an object that is refused.
    pub fn correction(&self, id: &ObjectId) -> &'static str {
        let has_old_crd = self.tool().runs_helm()
            && Crd::among(&self.untemplated).iter().any(|crd| crd.defines(id));
        match self.tool() {
            _ if has_old_crd => UPGRADE_CRDS,
            Tool::Kubectl => "correct the manifest",
            Tool::Olm => "choose a fixed version",
            _ => "choose a fixed version, or correct it through the chart's values",
        }
    }

    pub fn immutable(&self, id: &ObjectId, fields: &[&str]) -> Finding {
        let is_variable = |field: &&str| field.contains(".env[") && field.ends_with("].valueFrom");
        let (is_clash, fields) = (fields.iter().all(is_variable), in_place::field_names(fields));
        if is_clash {
            let message = format!(
                "a variable would have both a value and a valueFrom ({fields}), as the live object keeps the one that the new version does not set, so {} fails halfway; first remove that variable with `kubectl set env`, or set it in the same way as the live object does",
                self.tool()
            );
            return Check::ImmutableField.block(id, message);
        }
        let advice = if id.is(kinds::STATEFUL_SET) {
            "first delete it with kubectl's --cascade=orphan, which leaves its pods and claims"
        } else if may_hold_data(id) {
            "move its data, and delete it first"
        } else {
            "delete it first"
        };
        let message = format!(
            "{fields} cannot be changed in place, so {} fails halfway; keep the old value, or {advice}",
            self.tool()
        );
        Check::ImmutableField.block(id, message)
    }

    pub fn field_conflict(&self, id: &ObjectId, refusal: &str) -> Finding {
        let message = format!(
            "someone else has changed it, so {} fails halfway ({refusal}); put that change into the chart's values, or give --force-conflicts",
            self.tool()
        );
        Check::Conflict.block(id, message)
    }

    /// kubectl and Argo CD have the server refuse the unknown fields that it otherwise only warns of.
    pub fn server_warning(&self, id: &ObjectId, warning: &str) -> Finding {
        if warning.starts_with("unknown field")
            && matches!(self.tool(), Tool::Kubectl | Tool::ArgoCd)
        {
            let message = format!("the API server refuses it: {warning}; {}", self.correction(id));
            return Check::DryRun.block(id, message).with_detail(warning);
        }
        Check::ServerWarning.warn(id, warning).with_detail(warning)
    }

    /// For objects that get no dry run. Findings with one cause are merged.
    pub fn untried<'a>(&self, ids: impl IntoIterator<Item = &'a ObjectId>, cause: &str) -> Finding {
        let message = format!("the API server was not asked whether it takes this, as {cause}");
        let finding = Check::DryRun.unchecked(&self.subject(), message).with_detail(cause);
        finding.with_resources(ids.into_iter().cloned().collect())
    }

    pub fn secret_advice(&self) -> &'static str {
        match self.tool() {
            Tool::ArgoCd => "Set it in the chart's values, or have the Application ignore it",
            _ => {
                "Set the present value in the chart's values, or have the chart use an existing Secret"
            }
        }
    }
}

/// Restates a finding about a CRD that only a hook may apply.
pub fn if_hook_applies(mut finding: Finding) -> Option<Finding> {
    let is_harm = finding.severity == Severity::Block;
    finding.severity = Severity::Warn;
    finding.message = format!("if a hook applies the new CRD, {}", finding.message);
    is_harm.then_some(finding)
}

pub(super) fn about(finding: Finding, id: &ObjectId) -> Finding {
    finding.with_resources([id.clone()].into())
}

pub(super) fn unserved(upgrade: &ExternalUpgrade, id: &ObjectId) -> Finding {
    let (api, tool) = (Gvk::from_id(id), upgrade.tool());
    let advice = match removed_apis::removed_in(&api) {
        Some(minor) => format!(
            "it was removed in Kubernetes 1.{minor}, so choose a version that uses a later API"
        ),
        None if Crd::among(upgrade.shipped()).iter().any(|crd| crd.defines(id)) => {
            UPGRADE_CRDS.into()
        }
        None => "install that API first, or leave this object out".into(),
    };
    let message = format!("the cluster does not serve {api}, so {tool} fails; {advice}");
    about(Check::RemovedApi.block(&api, message), id)
}

pub(super) fn unserved_in_record(upgrade: &ExternalUpgrade, id: &ObjectId) -> Finding {
    let api = Gvk::from_id(id);
    let advice = match removed_apis::removed_in(&api) {
        Some(_) => "correct the record with Helm's mapkubeapis plugin",
        None => "install that API again",
    };
    let message = format!(
        "the installed revision has {api}, which the cluster no longer serves, so {} refuses any upgrade; {advice}",
        upgrade.tool()
    );
    about(Check::RemovedApi.block(&api, message).with_detail("recorded"), id)
}

/// Only a warning, since the annotation on the object itself may ask for a server-side apply.
pub(super) fn too_large(upgrade: &ExternalUpgrade, object: &Object) -> Option<Finding> {
    let is_copied = upgrade.tool() == Tool::ArgoCd && upgrade.rules.method == Method::ClientSide;
    let message = "a client-side apply copies it into an annotation, for which it is too large; add ServerSideApply=true to the Application's syncOptions";
    (is_copied && object.body().to_string().len() > ANNOTATION_BYTES)
        .then(|| about(Check::DryRun.warn(&upgrade.subject(), message), object.id()))
}

pub(super) fn hooks(upgrade: &ExternalUpgrade) -> Option<Finding> {
    let jobs = upgrade.hooks.iter().filter(|hook| hook.is_awaited());
    let jobs: BTreeSet<ObjectId> = jobs.map(|Hook(job)| job.id().clone()).collect();
    let finding = Check::Hook
        .unchecked(&upgrade.subject(), "what a hook does when it runs cannot be checked");
    (!jobs.is_empty()).then(|| finding.with_resources(jobs))
}

pub(super) fn unreadable(upgrade: &ExternalUpgrade, ids: &BTreeSet<ObjectId>) -> Option<Finding> {
    let message = "you are not allowed to read this, so its change was not checked";
    let finding = Check::Release.unchecked(&upgrade.subject(), message).with_detail("unreadable");
    (!ids.is_empty()).then(|| finding.with_resources(ids.clone()))
}
