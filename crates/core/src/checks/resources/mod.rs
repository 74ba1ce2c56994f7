//! Checks stored custom resources against a new schema. Only new damage to an existing resource
//! blocks.

pub mod batch;
mod rule;
mod summary;
#[cfg(test)]
mod tests;
mod used_schema;

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Check, Finding, ObjectId, json, labels};
use oplift_format::object::{self, Crd};
use serde_json::Value;

pub use self::{
    summary::{Summary, ValidationResult},
    used_schema::used_part,
};
use super::schema;
use crate::{
    conversion::{self, StoragePath},
    drift, managed_fields,
    owner_label::OwnerLabel,
};

/// A check of resources, read in one version, against the schema that will next apply to them.
#[derive(Debug, Clone, PartialEq)]
pub struct SchemaCheck {
    pub crd: Crd,
    pub read_as: String,
    pub validated_as: String,
    pub old_schema: Value,
    pub new_schema: Value,
    /// False if the upgrade itself never reads the resources in this version.
    pub is_essential: bool,
    /// False for a version that is only served. A client that writes in it erases what it lacks, but
    /// nothing else has to be valid in it.
    pub is_for_storage: bool,
    /// The schema that such a version has today. What that erases already is not new harm.
    served_schema: Option<Value>,
    pruning: Pruning,
    /// Whether a write in today's storage version keeps all that any stored version has.
    is_rewrite_lossless: bool,
    /// The package that the CRD belongs to.
    package: Option<String>,
    direction: Direction,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forward,
    /// A value that equals the newer release's default is not lost: upgrading again brings it back.
    Back,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pruning {
    Off,
    Starts,
    On,
}

/// The checks that a CRD change requires, and a finding for what cannot be checked.
pub fn schema_checks(live: &Value, new: &Value) -> (Vec<SchemaCheck>, Option<Finding>) {
    let old = Crd::read(live);
    let next = conversion::successor(live, new);
    let pruning = match (conversion::prunes(live), conversion::will_prune(live, new)) {
        (_, false) => Pruning::Off,
        (false, true) => Pruning::Starts,
        (true, true) => Pruning::On,
    };
    let (old_schemas, new_schemas) = (Schemas::from_crd(live), Schemas::from_crd(new));
    let has_changed = |version: &str| {
        pruning == Pruning::Starts || old_schemas.get(version) != new_schemas.get(version)
    };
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
            && has_changed(kept)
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
    let storage = old_schemas.get(old.storage.as_deref().unwrap_or_default());
    let is_rewrite_lossless = old.storage.as_deref() == old.readable_version()
        && (old.converts_by_webhook
            || old.stored.iter().all(|it| !schema::narrows(old_schemas.get(it), storage)));
    let metadata = json::metadata(live);
    let direction = match [&metadata, &json::metadata(new)].map(labels::release) {
        [Some(from), Some(to)] if to.version < from.version => Direction::Back,
        _ => Direction::Forward,
    };
    let check = |(read_as, validated_as): (&str, &str), is_essential| SchemaCheck {
        old_schema: old_schemas.get(read_as).clone(),
        new_schema: new_schemas.get(validated_as).clone(),
        crd: old.clone(),
        read_as: read_as.into(),
        validated_as: validated_as.into(),
        is_essential,
        is_for_storage: true,
        served_schema: None,
        pruning,
        direction,
        is_rewrite_lossless,
        package: OwnerLabel::read(&old.id(), &metadata).package().map(Into::into),
    };
    let mut checks: Vec<SchemaCheck> = pairs.iter().map(|(pair, it)| check(*pair, *it)).collect();
    for version in next.served.iter().filter(|it| pairs.keys().all(|(_, checked)| checked != it)) {
        let was_served = old.served.contains(version);
        let view = match (old.converts_by_webhook, next.converts_by_webhook) {
            (true, true) if was_served && has_changed(version) => Some(version.as_str()),
            (_, true) => None,
            (false, false) if was_served && !has_changed(version) => None,
            (_, false) => source,
        };
        let is_lossy_today = was_served && !old.converts_by_webhook && pruning == Pruning::On;
        checks.extend(view.map(|view| SchemaCheck {
            is_for_storage: false,
            served_schema: is_lossy_today.then(|| old_schemas.get(version).clone()),
            ..check((view, version), !old.converts_by_webhook)
        }));
    }
    checks.retain(|check| pruning == Pruning::Starts || check.old_schema != check.new_schema);
    (checks, unchecked)
}

/// The schema of each version of a CRD, without descriptions.
struct Schemas<'a>(BTreeMap<&'a str, Value>);

impl<'a> Schemas<'a> {
    fn from_crd(crd: &'a Value) -> Self {
        let schema =
            |entry: &'a Value| (json::text(&entry["name"]), object::schema::from_version(entry));
        Self(json::items(&crd["spec"]["versions"]).iter().map(schema).collect())
    }

    fn get(&self, version: &str) -> &Value {
        self.0.get(version).unwrap_or(&Value::Null)
    }
}

impl SchemaCheck {
    /// The values that a resource keeps today and would lose. `reported` are those that the server named.
    pub fn erased(&self, resource: &Value, mut reported: BTreeSet<String>) -> BTreeSet<String> {
        if self.pruning == Pruning::Off {
            return BTreeSet::new();
        }
        // The server cuts its warnings off after a few kilobytes, and does not warn of nulls.
        let mut erased = schema::erased(resource, &self.new_schema);
        erased.append(&mut reported);
        if let Some(served) = &self.served_schema {
            let today = schema::erased(resource, served);
            erased.retain(|field| !today.iter().any(|lost| is_within(field, lost)));
        }
        if self.direction == Direction::Back {
            let mut chosen = resource.clone();
            schema::drop_defaults(&mut chosen, &self.old_schema);
            erased = &erased & &schema::erased(&chosen, &self.new_schema);
        }
        let (id, metadata) = (ObjectId::from_body(resource), json::metadata(resource));
        let package = OwnerLabel::read(&id, &metadata).package();
        if package.is_some()
            && package == self.package.as_deref()
            && drift::owned_fields(&metadata).is_some()
        {
            // A release may take back what it has shipped.
            let theirs = managed_fields::owned_by_others(&metadata).filter_map(Value::as_object);
            let theirs = theirs.map(|fields| managed_fields::owned_part(resource, fields));
            return &erased
                & &theirs.flat_map(|it| schema::erased(&it, &self.new_schema)).collect();
        }
        erased
    }

    /// Whether any resource could lose a value.
    pub fn narrows(&self) -> bool {
        match self.pruning {
            Pruning::Off => false,
            Pruning::Starts => true,
            Pruning::On => schema::narrows(&self.old_schema, &self.new_schema),
        }
    }

    /// Whether a default changes that the server applies when it reads a stored resource.
    pub fn changes_a_default(&self) -> bool {
        self.crd.stored.contains(&self.validated_as)
            && schema::has_changing_default(None, &self.old_schema, &self.new_schema)
    }

    /// The version in which a resource can be stored again, if that loses nothing.
    pub fn rewritable_as(&self) -> Option<&str> {
        if self.is_rewrite_lossless { self.crd.storage.as_deref() } else { None }
    }

    pub fn may_rely_on_default(&self, resource: &Value) -> bool {
        schema::has_changing_default(Some(resource), &self.old_schema, &self.new_schema)
    }

    /// The block for resources that can be neither checked nor saved. It cannot be accepted.
    pub fn unsaveable(&self, cause: &impl std::fmt::Display) -> Finding {
        let message = format!(
            "its new schema can erase values, and its resources can be neither checked nor saved: {cause}; fix that first"
        );
        Check::Conversion.block(&self.crd.id(), message)
    }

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

fn is_within(field: &str, parent: &str) -> bool {
    field.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
