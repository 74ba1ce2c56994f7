//! What must stay in `kube-system` when an operator is installed in another namespace.
//!
//! Kubernetes keeps Roles, accounts and a ConfigMap of its own there, and they do not move along.

use std::collections::BTreeSet;

use oplift_api::{
    ObjectId,
    json::{Edit, items, strings, text},
    kinds,
};
use oplift_format::{
    bundle::images::pod_of,
    object::{Object, rbac::bound_role},
};
use serde_json::Value;

pub const KUBE_SYSTEM: &str = "kube-system";
/// The ConfigMap from which a server learns how to authenticate the API server and its clients.
const AUTHENTICATION: &str = "extension-apiserver-authentication";

/// Whether the object binds one of the Roles that Kubernetes itself has in `kube-system`.
pub fn binds_built_in_role(object: &Object) -> bool {
    bound_role(object).is_some_and(|role| {
        is_inside(&role)
            && (role.name == format!("{AUTHENTICATION}-reader") || role.name.starts_with("system:"))
    })
}

/// What manifests that were written for `kube-system` have there themselves.
pub struct Shipped {
    accounts: BTreeSet<String>,
    roles: BTreeSet<ObjectId>,
    /// Those of the Roles that name the authentication ConfigMap.
    readers: BTreeSet<ObjectId>,
}

impl Shipped {
    pub fn among(objects: &[Object]) -> Self {
        let of_kind = |kind| objects.iter().filter(move |it| it.id().is(kind));
        let in_use = objects.iter().filter_map(pod_of).map(|pod| {
            pod["serviceAccountName"]
                .as_str()
                .or(pod["serviceAccount"].as_str())
                .unwrap_or("default")
        });
        let accounts = of_kind(kinds::SERVICE_ACCOUNT).map(|it| it.id().name.as_str());
        let is_reader = |role: &&Object| {
            is_inside(role.id()) && items(&role.body()["rules"]).iter().any(names_authentication)
        };
        Self {
            accounts: accounts.chain(in_use).map(Into::into).collect(),
            roles: of_kind(kinds::ROLE).map(|it| it.id().clone()).collect(),
            readers: of_kind(kinds::ROLE).filter(is_reader).map(|it| it.id().clone()).collect(),
        }
    }

    /// Corrects `moved`, which is `original` with every mention of the namespace replaced by `to`.
    /// A Role that names the ConfigMap, and its bindings, are needed in both namespaces.
    pub fn correct(&self, original: &Object, mut moved: Object, to: &str) -> Vec<Object> {
        let role = bound_role(original);
        let subjects = moved.body_mut().each(&["subjects", "*"]);
        for (subject, written) in subjects.into_iter().zip(items(&original.body()["subjects"])) {
            // A subject without a namespace is in that of its binding.
            let namespace = written["namespace"].as_str().or(original.id().namespace.as_deref());
            if role.is_some()
                && written["kind"] == "ServiceAccount"
                && namespace == Some(KUBE_SYSTEM)
            {
                let is_ours = self.accounts.contains(text(&written["name"]));
                subject.set(&["namespace"], if is_ours { to } else { KUBE_SYSTEM });
            }
        }
        let left_behind = || {
            let mut copy = moved.clone();
            copy.set_namespace(Some(KUBE_SYSTEM));
            copy
        };
        match role {
            Some(role) if self.readers.contains(&role) => vec![left_behind(), moved],
            Some(role) if binds_built_in_role(original) && !self.roles.contains(&role) => {
                vec![left_behind()]
            }
            None if self.readers.contains(original.id()) => {
                let mut reader = left_behind();
                reader.body_mut().list(&["rules"]).retain(names_authentication);
                vec![reader, moved]
            }
            _ => vec![moved],
        }
    }
}

fn is_inside(id: &ObjectId) -> bool {
    id.namespace.as_deref() == Some(KUBE_SYSTEM)
}

fn names_authentication(rule: &Value) -> bool {
    strings(&rule["resourceNames"]).any(|name| name == AUTHENTICATION)
}
