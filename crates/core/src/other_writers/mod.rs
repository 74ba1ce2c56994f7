//! Shares installed objects with the platforms, autoscalers and operators that write to them.
//!
//! What no release set is never removed. A field that the release sets is repaired once, and is
//! yielded if the same controller changes it again. [`policy`] has the exceptions.
//!
//! All of this applies only to an object that has drifted or is to change, and that others have
//! written to. Such an object is read whole, and gets [`FieldDecisions`].

pub mod backoff;
mod changes;
mod contests;
mod field;
pub mod ignored;
mod items;
mod merge;
mod owned;
mod policy;
pub mod restored;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    ContestedField,
    json::{self, Edit},
    labels,
};
use oplift_format::object::Object;
use serde_json::Value;

pub use self::{changes::Change, contests::History};
use self::{field::Field, merge::Merge, policy::YieldPolicy};
use crate::{applied_fields, drift};

/// A live object, and the decision on each field that others have changed in it.
#[derive(Debug, Clone)]
pub struct FieldDecisions {
    live: Value,
    metadata: ObjectMeta,
    /// The fields that were applied last; null if that is not known.
    previous: Value,
    yielded: BTreeSet<String>,
    /// The object's entries of `status.contested`, once it is as [`Self::merge`] has it.
    pub contested: BTreeSet<ContestedField>,
    /// The changes that are undone.
    pub repairs: Vec<Change>,
}

/// Whether an object that is not current can hold anything of others. If not, it is simply applied.
pub fn needs_field_decisions(
    desired: &Object,
    live: &ObjectMeta,
    contested: &BTreeSet<ContestedField>,
) -> bool {
    contested.iter().any(|entry| entry.object == *desired.id())
        || drift::owned_fields(live).is_none()
        || owned::by_others(live).next().is_some()
        || desired.annotation(labels::IGNORED_FIELDS).is_some()
        || labels::annotation(live, labels::SHARED_FIELDS).is_some()
}

impl FieldDecisions {
    /// `desired` has its applied hash.
    pub fn new(desired: &Object, live: Value, history: History<'_>) -> Self {
        let metadata = json::metadata(&live);
        let is_from_other_release =
            drift::applied_hash(&metadata).is_some() && !drift::has_same_hash(desired, &metadata);
        let previous = match applied_fields::read(&metadata) {
            Some(recorded) => recorded,
            None if is_from_other_release => Value::Null,
            None => applied_fields::in_object(desired),
        };
        let release = drift::required_fields(desired, &metadata);
        let root = Field::root(&release, &live, &previous, &metadata);
        let contests::Decisions { contested, yielded, repairs } =
            contests::decide(&root, &YieldPolicy::new(desired), &metadata, history);
        Self { live, metadata, previous, yielded, contested, repairs }
    }

    pub fn live(&self) -> &Value {
        &self.live
    }

    pub fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    /// Whether all that the live object differs in from this form of it is left to others.
    pub fn is_satisfied(&self, form: &Object) -> bool {
        let release = drift::required_fields(form, &self.metadata);
        let root = Field::root(&release, &self.live, &self.previous, &self.metadata);
        let changed = changes::changed_fields(&root, &YieldPolicy::new(form));
        // Without the record, the next release could not tell its own list items from others'.
        let lacks_record = form.annotation(labels::APPLIED_FIELDS).is_some()
            && labels::annotation(&self.metadata, labels::APPLIED_FIELDS).is_none();
        drift::has_same_hash(form, &self.metadata)
            && drift::owned_fields(&self.metadata).is_some()
            && !lacks_record
            && changed.iter().all(|field| self.yielded.contains(&field.name))
    }

    /// A form of the object as it is to be applied, so that it undoes nothing that is left to others.
    pub fn merge(&self, mut form: Object) -> Object {
        let was_shared = labels::annotation(&self.metadata, labels::SHARED_FIELDS);
        let was_shared = was_shared.and_then(|list| serde_json::from_str(list).ok());
        let mut merge = Merge {
            policy: &YieldPolicy::new(&form),
            yielded: &self.yielded,
            knows_previous: !self.previous.is_null(),
            was_shared: was_shared.unwrap_or_default(),
            shared: BTreeSet::new(),
        };
        let mut body =
            merge.value(&Field::root(form.body(), &self.live, &self.previous, &self.metadata));
        if !merge.shared.is_empty() {
            let shared = json::to_value(&merge.shared).to_string();
            body.set(&["metadata", "annotations", labels::SHARED_FIELDS], shared);
        }
        *form.body_mut() = body;
        form
    }
}
