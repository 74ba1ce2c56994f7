//! Owner links, under the uids that the owners have now.

use oplift_api::{
    Check, Finding, ObjectId,
    json::{self, Edit},
    kinds::group_of,
};
use serde_json::Value;

use super::OwnerLink;

impl OwnerLink {
    /// An owner is in its dependent's namespace, if its kind has namespaces.
    pub fn owner_of(&self, dependent: &ObjectId, is_namespaced: bool) -> ObjectId {
        ObjectId {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            namespace: if is_namespaced { dependent.namespace.clone() } else { None },
            name: self.name.clone(),
        }
    }

    /// The warning for a link whose owner does not exist.
    pub fn dropped(&self, dependent: &ObjectId) -> Finding {
        self.warning(
            dependent,
            "does not exist, and the garbage collector would delete what it owns; restore the owner, then this again",
        )
    }

    fn warning(&self, dependent: &ObjectId, cause: &str) -> Finding {
        let owner = format!("{} {}", self.kind, self.name);
        let message = format!("the link to its owner {owner} is left out: that {cause}");
        Check::Restore.warn(dependent, message).with_detail(owner)
    }

    fn is_to_same_owner(&self, link: &Value) -> bool {
        link["kind"] == self.kind
            && link["name"] == self.name
            && group_of(json::text(&link["apiVersion"])) == group_of(&self.api_version)
    }
}

/// The live object with these links, if that changes it. Its other owners stay.
pub fn relink(live: &Value, links: &[OwnerLink]) -> (Option<Value>, Vec<Finding>) {
    let mut body = live.clone();
    let mut findings = Vec::new();
    for link in links {
        let present = body.list(&["metadata", "ownerReferences"]);
        let has_controller = present.iter().any(|other| other["controller"] == true);
        match present.iter_mut().find(|other| link.is_to_same_owner(other)) {
            Some(same) => same.set(&["uid"], link.uid.as_str()),
            None if has_controller && link.controller == Some(true) => {
                let cause = "was its controller, and it has another now";
                findings.push(link.warning(&ObjectId::from_body(live), cause));
            }
            None => present.push(json::to_value(link)),
        }
    }
    ((body != *live).then_some(body), findings)
}
