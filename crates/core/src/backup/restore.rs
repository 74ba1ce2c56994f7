//! Decides what a restore writes to one object, and judges what the server made of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    Check, Finding, ObjectId,
    json::{self, Edit},
    kinds, labels, text,
};
use oplift_format::object::LAST_APPLIED;
use serde_json::{Value, json};

use super::{
    SavedObject,
    merge::{MergeRules, merge},
    volumes,
};

/// One saved object, and how it is to be put back.
#[derive(Debug, Clone, Copy)]
pub struct ObjectRestore<'a> {
    pub saved: &'a SavedObject,
    pub has_status_subresource: bool,
    pub overwrite: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Create(Value),
    /// The live object with the saved values in it, and still with its `resourceVersion`.
    Update(Value),
    /// It has the values that it can be given. Its status and its owners may still be missing.
    Present,
    /// It gets no status and no owners either.
    LeaveWhole,
}

impl ObjectRestore<'_> {
    pub fn decide(self, live: Option<&Value>) -> (Decision, Option<Finding>) {
        let id = &self.saved.id;
        let Some(live) = live else {
            return (Decision::Create(self.wanted()), None);
        };
        if self.saved.is_container() {
            return (Decision::LeaveWhole, None);
        }
        if !live["metadata"]["deletionTimestamp"].is_null() {
            let message = "it is being deleted; restore again once it is gone";
            return (Decision::LeaveWhole, Some(Check::Restore.block(id, message)));
        }
        let mut body = live.clone();
        let rules = MergeRules { overwrite: self.overwrite, add_items: true, same_order: false };
        let conflicts = merge(&self.wanted_of(live), &mut body, rules).conflicts;
        if !self.has_status_subresource {
            body = self.with_status(&body, false).unwrap_or(body);
        }
        let is_another = self.saved.uid.as_ref().is_some_and(|uid| live["metadata"]["uid"] != *uid);
        let finding = self.conflict(&conflicts, live, is_another);
        let decision = if is_another && !conflicts.is_empty() && !self.overwrite {
            Decision::LeaveWhole
        } else if body == *live {
            Decision::Present
        } else {
            Decision::Update(body)
        };
        (decision, finding)
    }

    /// Names what an update adds, since someone may have removed it on purpose.
    pub fn filled(self, live: &Value) -> Option<Finding> {
        let rules = MergeRules { add_items: true, ..MergeRules::default() };
        let missing = merge(&self.wanted_of(live), &mut live.clone(), rules).missing;
        let message = format!("it gets back {}", missing.join(", "));
        (!missing.is_empty())
            .then(|| Check::Restore.warn(&self.saved.id, message).with_detail("filled"))
    }

    /// The live object with the saved status in it, if that changes it. On an object that this
    /// restore has just created, the saved values win over what the operator has written meanwhile.
    pub fn with_status(self, live: &Value, is_new: bool) -> Option<Value> {
        let status = self.saved.status()?;
        let mut body = live.clone();
        let rules = MergeRules { overwrite: self.overwrite || is_new, ..MergeRules::default() };
        merge(&json!({"status": status}), &mut body, rules);
        (body != *live).then_some(body)
    }

    /// Compares an object as it was sent with what the server would store.
    pub fn check(self, sent: &Value, stored: &Value) -> Option<Finding> {
        let mut sent = sent.clone();
        let metadata = sent.unset(&["metadata"]).unwrap_or_default();
        for field in ["labels", "annotations"] {
            if metadata[field].as_object().is_some_and(|entries| !entries.is_empty()) {
                sent.set(&["metadata", field], metadata[field].clone());
            }
        }
        if self.has_status_subresource || !self.saved.is_custom() {
            sent.unset(&["status"]);
        }
        if !self.saved.is_custom() {
            drop_zero_values(&mut sent);
        }
        self.losses(&sent, stored)
    }

    pub fn check_status(self, sent: &Value, stored: &Value) -> Option<Finding> {
        self.losses(&json!({"status": sent["status"]}), stored)
    }

    fn losses(self, sent: &Value, stored: &Value) -> Option<Finding> {
        let id = &self.saved.id;
        let rules = MergeRules { overwrite: false, add_items: true, same_order: true };
        let found = merge(sent, &mut stored.clone(), rules);
        if !found.missing.is_empty() {
            let fields = text::some_of(&found.missing);
            let message = if self.saved.is_custom() {
                format!(
                    "the present CRD would drop {fields}; install or roll back the operator to the version that wrote it, then restore again, or restore a file without those fields"
                )
            } else {
                format!("the API server would drop {fields}; restore a file without those fields")
            };
            return Some(Check::Restore.block(id, message).with_detail(fields));
        }
        (!found.conflicts.is_empty()).then(|| {
            let fields = text::some_of(&found.conflicts);
            let message =
                format!("the API server or a webhook changes the saved value of {fields}");
            Check::Restore.warn(id, message).with_detail(fields)
        })
    }

    fn conflict(self, fields: &[String], live: &Value, is_another: bool) -> Option<Finding> {
        if fields.is_empty() {
            return None;
        }
        let (id, fields) = (&self.saved.id, text::some_of(fields));
        if self.overwrite {
            return Some(Check::Restore.warn(id, format!("--overwrite replaces {fields}")));
        }
        let cause = if is_another {
            format!(
                "another object has this name now, and is left as it is: it differs in {fields}"
            )
        } else {
            format!("its present values are kept in {fields}")
        };
        let message = format!("{cause}; pass --overwrite to put the saved values back");
        Some(match live["metadata"]["labels"][labels::PACKAGE].as_str() {
            Some(package) => Check::Restore.warn(id, format!("{package} manages it; {message}")),
            None => Check::Restore.block(id, message),
        })
    }

    /// The object to create.
    fn wanted(self) -> Value {
        let (id, mut body) = (&self.saved.id, self.saved.body.clone());
        if self.saved.is_custom() {
            json::drop_nulls(body.entry(&["metadata"]));
        } else {
            json::drop_nulls(&mut body);
            body.unset(&["status"]);
        }
        // These two belong to a deletion that was under way, and would decide the next one.
        if let Some(Value::Array(names)) = body.pointer_mut("/metadata/finalizers") {
            names.retain(|name| name != "foregroundDeletion" && name != "orphan");
        }
        if id.is(kinds::SECRET) {
            encode_string_data(&mut body);
        }
        volumes::unbind(id, &mut body);
        body
    }

    /// The values that an existing object should have. oplift's labels say who manages it now, and
    /// what may be deleted, so old ones are never put on it.
    fn wanted_of(self, live: &Value) -> Value {
        let mut body = self.wanted();
        body.unset(&["status"]);
        if !self.overwrite && !live["metadata"]["annotations"][LAST_APPLIED].is_null() {
            body.unset(&["metadata", "annotations", LAST_APPLIED]);
        }
        if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
            for entries in metadata.values_mut().filter_map(Value::as_object_mut) {
                entries.retain(|key, _| !key.starts_with("oplift.dev/"));
            }
            metadata.retain(|_, field| !json::is_empty(field));
        }
        body
    }
}

/// Whether a write would leave the object as it is, because the server drops what is new in it.
pub fn changes_nothing(live: &Value, stored: &Value) -> bool {
    SavedObject::from_live(live.clone()) == SavedObject::from_live(stored.clone())
}

pub fn not_served(id: &ObjectId) -> Finding {
    let message = format!(
        "the cluster does not serve {} in {}; install the operator, or roll it back to a version that does, then restore again",
        id.kind, id.api_version
    );
    Check::Restore.block(id, message)
}

/// A finding if the object has a namespace and its kind has none, or the reverse.
pub fn wrong_scope(id: &ObjectId, is_namespaced: bool) -> Option<Finding> {
    let message = match (is_namespaced, &id.namespace) {
        (true, None) => "its kind is namespaced; restore a file that sets its metadata.namespace",
        (false, Some(_)) => {
            "its kind is not namespaced; restore a file without its metadata.namespace"
        }
        _ => return None,
    };
    Some(Check::Restore.block(id, message))
}

/// The server stores `stringData` as `data`, so only that form can be compared.
fn encode_string_data(secret: &mut Value) {
    let Some(entries) = secret["stringData"].as_object().cloned() else { return };
    if entries.values().all(Value::is_string) {
        secret.unset(&["stringData"]);
        for (key, value) in &entries {
            secret.set(&["data", key], BASE64_STANDARD.encode(json::text(value)));
        }
    }
}

/// Built-in kinds omit these, which loses nothing.
fn drop_zero_values(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_zero_values(field);
            !(json::is_empty(field)
                || [json!(null), json!(""), json!(false), json!(0)].contains(field))
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_zero_values),
        _ => {}
    }
}
