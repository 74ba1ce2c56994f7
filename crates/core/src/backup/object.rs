//! The format of a backup: a YAML stream that `kubectl apply` also accepts.
//!
//! kubectl would send a uid or an owner link as it is, and the garbage collector deletes an object
//! whose owner has another uid by now. So both travel in an annotation.

use std::collections::BTreeMap;

use oplift_api::{
    ObjectId,
    json::{self, Edit},
    kinds, labels,
};
use oplift_format::{
    document,
    object::{Crd, Malformed, Object, SERVER_FIELDS, expand_lists},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, Clone, PartialEq)]
pub struct SavedObject {
    pub id: ObjectId,
    /// Without the server's own metadata. It has its status and its nulls.
    pub body: Value,
    /// Unknown in a backup of oplift 0.1, and in a file that a person wrote.
    pub uid: Option<String>,
    pub owners: Vec<OwnerLink>,
}

/// An entry of `ownerReferences`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerLink {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub uid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

/// The content of the annotation, under the names that it has in metadata.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedIdentity {
    uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner_references: Option<Vec<OwnerLink>>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Syntax(#[from] document::Error),
    #[error("it holds no objects")]
    Empty,
    #[error("line {line}: {cause}")]
    Malformed { line: usize, cause: Malformed },
    #[error("line {line}: {object} has a damaged {field}")]
    Damaged { line: usize, object: String, field: String },
    #[error("lines {first} and {line} hold different copies of {object}")]
    Duplicate { first: usize, line: usize, object: String },
}

impl SavedObject {
    /// From an object as the API server sent it.
    pub fn from_live(body: Value) -> Self {
        let identity = SavedIdentity::deserialize(&body["metadata"]).unwrap_or_default();
        Self::new(ObjectId::from_body(&body), body, identity)
    }

    fn new(id: ObjectId, mut body: Value, identity: SavedIdentity) -> Self {
        for field in SERVER_FIELDS {
            body.unset(&["metadata", field]);
        }
        body.unset(&["metadata", "annotations", labels::SAVED]);
        if json::is_empty(&body["metadata"]["annotations"]) {
            body.unset(&["metadata", "annotations"]);
        }
        Self { id, body, uid: identity.uid, owners: identity.owner_references.unwrap_or_default() }
    }

    fn from_document(body: Value, line: usize) -> Result<Self, ReadError> {
        let metadata = &body["metadata"];
        let head = json!({
            "apiVersion": body["apiVersion"],
            "kind": body["kind"],
            "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
        });
        let head = Object::new(head).map_err(|cause| ReadError::Malformed { line, cause })?;
        let id = head.id().clone();
        let damaged = |field| ReadError::Damaged { line, object: id.to_string(), field };
        // An object that kubectl restored keeps the annotation, which its own uid then outdates.
        let identity = match &metadata["annotations"][labels::SAVED] {
            note if !note.is_null() && metadata["uid"].is_null() => {
                serde_json::from_str(json::text(note))
                    .map_err(|_| damaged(format!("annotation {}", labels::SAVED)))?
            }
            _ => SavedIdentity::deserialize(metadata)
                .map_err(|_| damaged("metadata.uid or metadata.ownerReferences".into()))?,
        };
        Ok(Self::new(id, body, identity))
    }

    fn to_document(&self) -> String {
        let owner_references = (!self.owners.is_empty()).then(|| self.owners.clone());
        let identity = json::to_value(&SavedIdentity { uid: self.uid.clone(), owner_references });
        let mut body = self.body.clone();
        body.set(&["metadata", "annotations", labels::SAVED], identity.to_string());
        document::to_exact_yaml(&body)
    }

    /// Its place in a restore. An operator acts on a custom resource at once, and would make new
    /// keys and volumes if the saved ones were not there yet.
    pub fn rank(&self) -> usize {
        const FIRST: [kinds::Kind; 6] = [
            kinds::NAMESPACE,
            kinds::CRD,
            kinds::SECRET,
            kinds::CONFIG_MAP,
            kinds::VOLUME,
            kinds::VOLUME_CLAIM,
        ];
        let early = FIRST.into_iter().position(|kind| self.id.is(kind));
        early.unwrap_or(FIRST.len() + usize::from(self.is_custom()))
    }

    /// A Namespace that a backup needs and does not hold.
    pub fn namespace(name: &str) -> Self {
        Self::from_live(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        )
    }

    /// A Namespace or a CRD. It is restored only to make room for other objects.
    pub fn is_container(&self) -> bool {
        self.id.is(kinds::NAMESPACE) || self.id.is(kinds::CRD)
    }

    pub fn crd(&self) -> Option<Crd> {
        self.id.is(kinds::CRD).then(|| Crd::read(&self.body))
    }

    /// The status to restore. Kubernetes works out that of its own kinds.
    pub fn status(&self) -> Option<&Value> {
        self.body.get("status").filter(|status| self.is_custom() && !status.is_null())
    }

    pub fn is_custom(&self) -> bool {
        !kinds::is_built_in(self.id.group())
    }
}

/// The text of a backup, in the order of a restore, which kubectl then follows too.
pub fn write(objects: &[SavedObject]) -> String {
    let mut ordered: Vec<&SavedObject> = objects.iter().collect();
    ordered.sort_by_key(|object| (object.rank(), &object.id));
    ordered.into_iter().map(SavedObject::to_document).collect()
}

/// The objects of a backup or of `kubectl get`, in the order of a restore.
pub fn read(bytes: &[u8]) -> Result<Vec<SavedObject>, ReadError> {
    let mut objects: BTreeMap<ObjectId, (usize, SavedObject)> = BTreeMap::new();
    for document::Document { value, line, .. } in document::read(bytes)? {
        // A custom kind may end in "List" and have items, but a real list has no name.
        let is_named = value["metadata"]["name"].as_str().is_some_and(|name| !name.is_empty());
        for body in if is_named { vec![value] } else { expand_lists(value) } {
            let object = SavedObject::from_document(body, line)?;
            if let Some((first, earlier)) = objects.get(&object.id)
                && *earlier != object
            {
                return Err(ReadError::Duplicate {
                    first: *first,
                    line,
                    object: object.id.to_string(),
                });
            }
            objects.insert(object.id.clone(), (line, object));
        }
    }
    let mut objects: Vec<SavedObject> = objects.into_values().map(|(_, object)| object).collect();
    objects.sort_by_key(SavedObject::rank);
    if objects.is_empty() { Err(ReadError::Empty) } else { Ok(objects) }
}
