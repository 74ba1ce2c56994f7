//! Stored custom resources against a new schema. Only new harm to a real object blocks.

mod summary;

use std::collections::BTreeMap;

use serde_json::Value;

pub use self::summary::{Summary, ValidationResult};
use oplift_api::{Check, Finding};
use oplift_format::object::{Crd, schema};

use crate::plan::crds::StoragePath;

/// Resources as one version shows them today, against the schema that will next be applied to them.
#[derive(Debug, Clone)]
pub struct SchemaCheck {
    pub crd: Crd,
    pub read_as: String,
    pub judged_as: String,
    pub old_schema: Value,
    pub new_schema: Value,
    /// False for a view that the move itself never takes.
    pub is_essential: bool,
}

/// The trials that a change of a CRD calls for, and a note on what none of them can tell.
pub fn schema_checks(live: &Value, new: &Value) -> (Vec<SchemaCheck>, Option<Finding>) {
    let (old, next) = (Crd::read(live), Crd::read(new));
    let Some(StoragePath { interim_storage, destination, dropped, .. }) =
        StoragePath::between(&old, &next)
    else {
        return (Vec::new(), None);
    };
    // Without a webhook, a version is only a label on the stored data.
    let source = if old.converts_by_webhook && old.served.contains(&interim_storage) {
        Some(interim_storage.as_str())
    } else {
        old.readable_version()
    };
    let mut pairs: BTreeMap<(&str, &str), bool> = BTreeMap::new();
    let targets = [
        Some(&interim_storage).filter(|name| next.versions.contains(name)),
        Some(&destination).filter(|_| !next.converts_by_webhook),
    ];
    for target in targets.into_iter().flatten() {
        let older = old.stored.iter().filter(|name| {
            !old.converts_by_webhook && dropped.contains(name) && old.served.contains(name)
        });
        pairs.extend(
            source
                .into_iter()
                .chain(older.map(String::as_str))
                .map(|source| ((source, target.as_str()), true)),
        );
    }
    // The server prunes a resource by the schema of the version that it is stored in, on every read.
    for kept in old.stored.iter().filter(|name| next.versions.contains(name)) {
        let view = if old.served.contains(kept) { Some(kept.as_str()) } else { source };
        if let Some(view) = view.filter(|_| schema_of(live, kept) != schema_of(new, kept)) {
            pairs.entry((view, kept)).or_insert(!old.converts_by_webhook);
        }
    }
    let mut gap = None;
    if next.converts_by_webhook && destination != interim_storage {
        if old.converts_by_webhook && old.served.contains(&destination) {
            pairs.insert((&destination, &destination), false);
        } else {
            let message = format!(
                "its resources will be converted to {destination} by a webhook that does not run yet"
            );
            gap = Some(Check::Conversion.unchecked(&old.id(), message));
        }
    }
    let schema_checks = pairs.into_iter().map(|((read_as, judged_as), is_essential)| SchemaCheck {
        old_schema: schema_of(live, read_as),
        new_schema: schema_of(new, judged_as),
        crd: old.clone(),
        read_as: read_as.into(),
        judged_as: judged_as.into(),
        is_essential,
    });
    (schema_checks.filter(|trial| trial.old_schema != trial.new_schema).collect(), gap)
}

fn schema_of(crd: &Value, version: &str) -> Value {
    let mut schema = Crd::version_entry(crd, version)["schema"]["openAPIV3Schema"].clone();
    schema::drop_descriptions(&mut schema);
    schema
}

impl SchemaCheck {
    /// Resources that cannot be read cannot be said to be safe.
    pub fn unreadable(&self, cause: &impl std::fmt::Display) -> Finding {
        let (check, message) = (
            Check::StoredResources,
            format!("its resources cannot be checked: {cause}; remove that obstacle"),
        );
        if self.is_essential {
            check.block(&self.crd.id(), message)
        } else {
            check.unchecked(&self.crd.id(), message)
        }
    }
}
