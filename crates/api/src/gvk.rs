//! An API, named by group, version and kind.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ObjectId;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Gvk {
    pub group: String,
    pub kind: String,
    pub version: String,
}

impl Gvk {
    pub fn from_id(id: &ObjectId) -> Self {
        Self {
            group: id.group().into(),
            kind: id.kind.clone(),
            version: id.api_version.rsplit('/').next().unwrap_or_default().into(),
        }
    }

    /// Whether the object is of this group and kind, in whatever version.
    pub fn is_kind_of(&self, id: &ObjectId) -> bool {
        self.group == id.group() && self.kind == id.kind
    }

    pub fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }
}

impl fmt::Display for Gvk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind, self.api_version())
    }
}
