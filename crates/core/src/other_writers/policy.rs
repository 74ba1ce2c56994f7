//! The fields of an object that are exceptions to "repaired once, then yielded".

use json_patch::jsonptr::PointerBuf;
use oplift_api::{Class, ObjectId, json::text, kinds, labels};
use oplift_format::object::{Object, rbac::is_rbac};

use super::{
    field::{Field, is_string_map},
    ignored,
    owned::Writer,
};
use crate::certificate;

/// What decides which code runs and with which rights, in a pod template of any kind of object.
const POD_SECURITY_FIELDS: [&str; 11] = [
    "args",
    "automountServiceAccountToken",
    "command",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPath",
    "image",
    "securityContext",
    "serviceAccount",
    "serviceAccountName",
];

pub struct YieldPolicy {
    pub id: ObjectId,
    ignored: Vec<PointerBuf>,
    /// Whether it is a serving certificate that oplift issues.
    is_own_certificate: bool,
}

impl YieldPolicy {
    pub fn new(desired: &Object) -> Self {
        Self {
            id: desired.id().clone(),
            ignored: ignored::pointers(desired),
            is_own_certificate: certificate::is_secret(desired),
        }
    }

    /// By `spec.ignoreDifferences`, which cannot cover an object's name or oplift's labels.
    pub fn is_ignored(&self, field: &Field<'_>) -> bool {
        let is_needed = match field.keys[..] {
            []
            | ["apiVersion" | "kind" | "metadata"]
            | ["metadata", "annotations" | "labels" | "name" | "namespace"] => true,
            ["metadata", _, key] => labels::is_own(key),
            _ => false,
        };
        !is_needed && self.ignored.iter().any(|pointer| field.pointer.starts_with(pointer))
    }

    pub fn ignores_a_part_of(&self, field: &Field<'_>) -> bool {
        self.ignored.iter().any(|pointer| pointer.starts_with(&field.pointer))
    }

    /// Never yielded, because anyone can claim to be any field manager.
    pub fn is_protected(&self, field: &Field<'_>) -> bool {
        let is_protected_in_its_kind = match (self.id.class(), &field.keys[..]) {
            (
                Class::Crd,
                ["spec", "versions", ..]
                | ["spec", "conversion", "strategy"]
                | ["spec", "conversion", _, "clientConfig", "service" | "url", ..],
            )
            | (Class::ApiService, ["spec", "service" | "insecureSkipTLSVerify", ..])
            | (Class::Webhooks, ["webhooks", "clientConfig", "service" | "url", ..]) => true,
            (_, ["aggregationRule" | "roleRef" | "rules" | "subjects", ..]) => is_rbac(&self.id),
            (_, ["data", ..]) => self.is_own_certificate,
            _ => false,
        };
        let mut schema_keys = field.keys.iter().take_while(|key| !is_string_map(key));
        is_protected_in_its_kind
            || schema_keys.any(|key| POD_SECURITY_FIELDS.contains(key))
            || field.keys.last().is_some_and(|key| labels::is_own(key))
    }

    /// A list is yielded whole, so none of its items may have a protected field either.
    pub fn may_yield(&self, field: &Field<'_>) -> bool {
        !self.is_protected(field) && field.parts().iter().all(|part| self.may_yield(part))
    }

    /// Hooks supply certificates and passwords, and switch webhooks on.
    pub fn takes_hook_writes(&self) -> bool {
        self.id.class() == Class::Webhooks || self.id.is(kinds::SECRET)
    }

    /// Whether a controller's change is one that releases expect, so that undoing it even once
    /// would do harm.
    pub fn yields_at_once(&self, field: &Field<'_>, writer: Writer<'_>) -> bool {
        writer.subresource == Some("scale")
            || match field.keys[..] {
                [.., "caBundle"] => {
                    !text(field.live).is_empty()
                        && !certificate::is_own_ca_bundle(text(field.release))
                }
                ["webhooks", "failurePolicy"] => *field.live == "Fail",
                // The operator may have encrypted something with the key that it generated.
                ["data", _] => self.id.is(kinds::SECRET),
                _ => false,
            }
    }
}
