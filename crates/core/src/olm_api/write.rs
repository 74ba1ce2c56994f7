//! The mapping's writes. Each one to an existing object fails if that has changed since it was read.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use oplift_api::{
    ObjectId,
    json::{self, Edit, items},
    text,
};
use oplift_format::object::Object;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{convert::Note, plan::Action};

const MESSAGE_BYTES: usize = 16 * 1024;
const TIME_FIELDS: [&str; 4] =
    ["lastConnect", "lastTransitionTime", "lastUpdateTime", "lastUpdated"];

#[derive(Debug, Clone, PartialEq)]
pub enum Write {
    Create(Object),
    /// A merge patch.
    Update(ObjectId, Value),
    /// A merge patch of the status subresource.
    Status(ObjectId, Value),
    Delete(ObjectId, Box<ObjectMeta>),
}

impl Write {
    pub fn id(&self) -> &ObjectId {
        match self {
            Self::Create(object) => object.id(),
            Self::Update(id, _) | Self::Status(id, _) | Self::Delete(id, _) => id,
        }
    }

    /// None for a status.
    pub fn action(&self) -> Option<Action> {
        match self {
            Self::Create(_) => Some(Action::Create),
            Self::Update(..) => Some(Action::Update),
            Self::Delete(..) => Some(Action::Delete),
            Self::Status(..) => None,
        }
    }

    pub(super) fn create(object: &impl Serialize) -> Self {
        let body = json::to_value(object);
        Self::Create(Object::generated(ObjectId::from_body(&body), body))
    }

    /// None if the two are equal.
    pub(super) fn update<T: Serialize>(live: &T, wanted: &T) -> Option<Self> {
        let [live, wanted] = [live, wanted].map(|object| {
            let mut body = json::to_value(object);
            // A null would remove those of others too, which are not kept in memory.
            if body["metadata"]["annotations"].is_null() {
                body.set(&["metadata", "annotations"], json!({}));
            }
            body
        });
        let mut patch = json::difference(&live, &wanted);
        if json::is_empty(&patch) {
            return None;
        }
        patch.set(&["metadata", "resourceVersion"], live["metadata"]["resourceVersion"].clone());
        Some(Self::Update(ObjectId::from_body(&live), patch))
    }

    pub(super) fn edit(live: &Object, change: impl FnOnce(&mut Object)) -> Option<Self> {
        let mut wanted = live.clone();
        change(&mut wanted);
        Self::update(live, &wanted)
    }

    /// None if only times differ. A condition keeps its time until its status changes.
    pub(super) fn status(live: &Object, status: &impl Serialize) -> Option<Self> {
        let (old, mut new) = (&live.body()["status"], json::to_value(status));
        json::drop_nulls(&mut new);
        if without_times(old) == without_times(&new) {
            return None;
        }
        for condition in new.each(&["conditions", "*"]) {
            let is_same =
                |it: &&Value| ["type", "status"].iter().all(|key| it[key] == condition[key]);
            let same = items(&old["conditions"]).iter().find(is_same);
            if let Some(since) = same.and_then(|it| it["lastTransitionTime"].as_str()) {
                condition.set(&["lastTransitionTime"], since);
            }
        }
        let metadata = json!({"resourceVersion": live.body()["metadata"]["resourceVersion"]});
        let patch = json!({"metadata": metadata, "status": json::difference(old, &new)});
        Some(Self::Status(live.id().clone(), patch))
    }

    pub(super) fn delete(live: &impl Serialize) -> Self {
        let live = json::to_value(live);
        Self::Delete(ObjectId::from_body(&live), json::metadata(&live).into())
    }
}

fn without_times(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, _)| !TIME_FIELDS.contains(&key.as_str()));
            kept.map(|(key, field)| (key.clone(), without_times(field))).collect()
        }
        Value::Array(list) => list.iter().map(without_times).collect(),
        scalar => scalar.clone(),
    }
}

/// A condition that is true.
pub(super) fn condition(kind: &str, reason: &str, message: &str, now: Timestamp) -> Condition {
    Condition {
        type_: kind.into(),
        status: "True".into(),
        reason: reason.into(),
        message: text::clip(message, MESSAGE_BYTES),
        last_transition_time: Time(now),
        observed_generation: None,
    }
}

/// Says that an object is not acted on.
pub(super) fn unusable(cause: &str, now: Timestamp) -> Condition {
    condition("Unusable", "Unsupported", cause, now)
}

/// Names the fields that have no effect, or another one than under OLM.
pub(super) fn ignored_fields(notes: &[Note], now: Timestamp) -> Option<Condition> {
    let messages: Vec<&str> = notes.iter().map(|note| note.message.as_str()).collect();
    (!notes.is_empty())
        .then(|| condition("FieldsIgnored", "Unsupported", &messages.join("\n"), now))
}
