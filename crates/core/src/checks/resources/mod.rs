//! Checks stored custom resources against a new schema. Only new damage to an existing resource
//! blocks.

mod summary;

use std::collections::BTreeMap;

use serde_json::Value;

pub use self::summary::{Summary, ValidationResult};
use oplift_api::{Check, Finding};
use oplift_format::object::{Crd, schema};

use crate::plan::crds::StoragePath;

/// A check of resources, read in one version, against the schema that will next apply to them.
#[derive(Debug, Clone)]
pub struct SchemaCheck {
    pub crd: Crd,
    pub read_as: String,
    pub validated_as: String,
    pub old_schema: Value,
    pub new_schema: Value,
    /// False if the upgrade itself never reads the resources in this version.
    pub is_essential: bool,
}

/// The checks that a CRD change requires, and a finding for what cannot be checked.
pub fn schema_checks(live: &Value, new: &Value) -> (Vec<SchemaCheck>, Option<Finding>) {
    let old = Crd::read(live);
    let next = Crd::read(new);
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
    let mut targets = Vec::new();
    if next.versions.contains(&interim_storage) {
        targets.push(&interim_storage);
    }
    if !next.converts_by_webhook {
        targets.push(&destination);
    }
    for target in targets {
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
        if let Some(view) = view
            && version_schema(live, kept) != version_schema(new, kept)
        {
            pairs.entry((view, kept)).or_insert(!old.converts_by_webhook);
        }
    }
    let mut unchecked = None;
    if next.converts_by_webhook && destination != interim_storage {
        if old.converts_by_webhook && old.served.contains(&destination) {
            pairs.insert((&destination, &destination), false);
        } else {
            let message = format!(
                "its resources will be converted to {destination} by a webhook that does not run yet"
            );
            unchecked = Some(Check::Conversion.unchecked(&old.id(), message));
        }
    }
    let schema_checks =
        pairs.into_iter().map(|((read_as, validated_as), is_essential)| SchemaCheck {
            old_schema: version_schema(live, read_as),
            new_schema: version_schema(new, validated_as),
            crd: old.clone(),
            read_as: read_as.into(),
            validated_as: validated_as.into(),
            is_essential,
        });
    (schema_checks.filter(|check| check.old_schema != check.new_schema).collect(), unchecked)
}

fn version_schema(crd: &Value, version: &str) -> Value {
    let mut schema = Crd::version_entry(crd, version)["schema"]["openAPIV3Schema"].clone();
    schema::drop_descriptions(&mut schema);
    schema
}

impl SchemaCheck {
    /// The finding for resources that cannot be read, and so cannot be shown to be safe.
    pub fn unreadable(&self, cause: &impl std::fmt::Display) -> Finding {
        let check = Check::StoredResources;
        let message = format!("its resources cannot be checked: {cause}; fix that first");
        if self.is_essential {
            check.block(&self.crd.id(), message)
        } else {
            check.unchecked(&self.crd.id(), message)
        }
    }
}
