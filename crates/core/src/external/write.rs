//! The request with which a tool writes an object, so that a dry run can send the same.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    json::{self, Edit},
    labels::annotation,
};
use oplift_format::object::Object;
use serde_json::Value;

use super::{rules::Method, upgrade::Upgrade};
use crate::{adopt::gitops::TRACKING_ID, managed_fields};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Debug, Clone, PartialEq)]
pub enum Write {
    Apply {
        manager: String,
        forces: bool,
    },
    Create,
    /// Stands for a strategic merge patch, which differs only in keeping what others have added to
    /// a list that changes.
    Merge(Value),
    Replace,
}

impl Upgrade {
    /// `None` if oplift itself writes it.
    pub fn write(&self, object: &Object, live: Option<&ObjectMeta>) -> Option<Write> {
        let apply = |manager: &str| Write::Apply {
            manager: manager.into(),
            forces: self.rules.forces_conflicts,
        };
        Some(match (self.rules.method, live) {
            (Method::ByOplift, _) => return None,
            (Method::ServerSide, _) => apply(self.tool().field_manager()),
            (_, None) => Write::Create,
            (Method::Replace, _) => Write::Replace,
            (Method::AsBefore, Some(live)) if let Some(manager) = applier(live) => apply(manager),
            (Method::AsBefore | Method::ClientSide, Some(live)) => {
                let recorded = self.before.manifest(object.id()).map(|it| it.body().clone());
                let last = recorded.or_else(|| last_applied(live)).unwrap_or_default();
                Write::Merge(json::difference(&last, object.body()))
            }
        })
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
