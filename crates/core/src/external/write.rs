//! The request with which a tool writes an object, so that a dry run can send the same.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Check, Finding,
    json::{self, Edit},
    kinds,
    labels::annotation,
    text::some_of,
};
use oplift_format::object::{LAST_APPLIED, Object};
use serde_json::Value;

use super::{rules::Method, upgrade::ExternalUpgrade};
use crate::{adopt::gitops::TRACKING_ID, drift, managed_fields, render};

#[derive(Debug, Clone, PartialEq)]
pub enum WriteMethod {
    Apply {
        manager: String,
        forces: bool,
    },
    Create,
    /// What Helm sends for a custom resource: only what has changed between the manifests.
    Merge(Value),
    /// See [`super::three_way`].
    ThreeWay {
        last: Value,
    },
    Replace,
}

impl ExternalUpgrade {
    /// `None` if oplift itself writes it.
    pub fn write(&self, object: &Object, live: Option<&ObjectMeta>) -> Option<WriteMethod> {
        let apply = |manager: &str| WriteMethod::Apply {
            manager: manager.into(),
            forces: self.rules.forces_conflicts,
        };
        Some(match (self.rules.method, live) {
            (Method::ByOplift, _) => return None,
            (Method::ServerSide, _) => apply(self.tool().field_manager()),
            (_, None) => WriteMethod::Create,
            (Method::Replace, _) => WriteMethod::Replace,
            (Method::AsBefore, Some(live)) if let Some(manager) = applier(live) => apply(manager),
            (Method::AsBefore | Method::ClientSide, Some(live)) => {
                let recorded = self.before.manifest(object.id()).map(|it| it.body().clone());
                let last = recorded.or_else(|| last_applied(live)).unwrap_or_default();
                if self.tool().runs_helm() && !kinds::is_built_in(object.id().group()) {
                    WriteMethod::Merge(json::difference(&last, object.body()))
                } else {
                    WriteMethod::ThreeWay { last }
                }
            }
        })
    }

    /// Blocks if the tool would put an unchanged value of a Secret back over one that someone has set.
    pub fn reverted_secret(&self, new: &Object, live: &Value) -> Option<Finding> {
        let write = self.write(new, Some(&json::metadata(live)));
        let [old, wanted] = [self.before.manifest(new.id())?, new].map(|it| {
            let mut body = it.body().clone();
            render::encode_string_data(&mut body);
            body["data"].take()
        });
        let is_reverted = |(key, value): &(&String, &Value)| {
            old[key] == **value
                && *value != ""
                && live["data"].get(key).is_some_and(|it| it != *value)
        };
        let keys: Vec<_> =
            wanted.as_object()?.iter().filter(is_reverted).map(|(key, _)| key).collect();
        let message = format!(
            "someone has changed {}, and {} puts the old value back. {}",
            some_of(&keys),
            self.tool(),
            self.secret_advice()
        );
        // Such an apply fails instead, which its dry run shows. `stringData` has no owner to conflict with.
        let conflicts = matches!(write, Some(WriteMethod::Apply { forces: false, .. }))
            && self.before.manifest(new.id())?.body()["stringData"].is_null();
        (!keys.is_empty() && !conflicts).then(|| Check::Conflict.block(new.id(), message))
    }
}

/// Whether nobody but an installer has set any of its fields, apart from the status.
pub(super) fn is_unedited(live: &ObjectMeta) -> bool {
    live.managed_fields.iter().flatten().all(|entry| {
        let manager = entry.manager.as_deref().unwrap_or_default();
        entry.subresource.as_deref() == Some("status")
            || (managed_fields::is_installer(manager) && !manager.starts_with("kubectl"))
    })
}

/// Whether each field of the manifest still has a manager. A removal leaves no other trace.
pub(super) fn lacks_no_field(manifest: &Object, live: &ObjectMeta) -> bool {
    let mut body = manifest.body().clone();
    // No field manager of the object itself owns these.
    for path in [
        &["apiVersion"][..],
        &["kind"],
        &["status"],
        &["metadata", "name"],
        &["metadata", "namespace"],
    ] {
        body.unset(path);
    }
    body.as_object().into_iter().flatten().all(|(key, value)| {
        let mut sets = managed_fields::writers(live).filter_map(|(_, set)| set.as_object());
        sets.any(|owned| drift::owns_field(owned, key, value))
    })
}

/// The installer that has applied the object server-side.
fn applier(live: &ObjectMeta) -> Option<&str> {
    let entries = live.managed_fields.iter().flatten();
    let applies = entries.filter(|it| it.operation.as_deref() == Some("Apply"));
    applies.filter_map(|it| it.manager.as_deref()).find(|it| managed_fields::is_installer(it))
}

fn last_applied(live: &ObjectMeta) -> Option<Value> {
    let mut last: Value = serde_json::from_str(annotation(live, LAST_APPLIED)?).ok()?;
    last.unset(&["metadata", "annotations", TRACKING_ID]);
    // kubectl records this map even if it is empty.
    if json::is_empty(&last["metadata"]["annotations"]) {
        last.unset(&["metadata", "annotations"]);
    }
    Some(last)
}
