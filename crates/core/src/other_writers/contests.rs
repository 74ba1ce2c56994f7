//! Decides between repairing and yielding a changed field.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ContestedField, digest::Digest};
use serde_json::Value;

use super::{
    changes::{self, Change},
    field::Field,
    owned::Writer,
    policy::YieldPolicy,
};

/// What is known of earlier changes by others.
#[derive(Clone, Copy)]
pub struct History<'a> {
    /// `status.contested`.
    pub contested: &'a BTreeSet<ContestedField>,
    /// Whether a hook's Job has just run. It may use kubectl, and so cannot be told by its name.
    pub follows_hook: bool,
}

pub struct Decisions {
    pub contested: BTreeSet<ContestedField>,
    /// The names of the fields that are left as they are.
    pub yielded: BTreeSet<String>,
    pub repairs: Vec<Change>,
}

pub fn decide(
    root: &Field<'_>,
    policy: &YieldPolicy,
    live: &ObjectMeta,
    History { contested, follows_hook }: History<'_>,
) -> Decisions {
    // The uid keeps readers of the status from guessing a Secret's value by its digest.
    let salt = live.uid.as_deref().unwrap_or_default();
    let digest = |value: &Value| Digest::sha256(format!("{salt}{value}")).short();
    let is_by_hook = follows_hook && policy.takes_hook_writes();
    let (mut entries, outdated): (Vec<_>, Vec<_>) =
        contested.iter().filter(|it| it.object == policy.id).cloned().partition(|entry| {
            find(root, &entry.field).is_some_and(|field| {
                entry.digest == digest(field.release)
                    && !policy.is_ignored(&field)
                    && (!field.writer().is_some_and(Writer::is_command_line)
                        || entry.hook_digest == Some(digest(field.live)))
            })
        });

    let mut repaired = Vec::new();
    for field in changes::changed_fields(root, policy) {
        // A write of zero through `scale` leaves no manager, since the field is then omitted.
        let is_scaled_to_zero =
            field.keys == ["spec", "replicas"] && *field.live == 0 && field.writer().is_none();
        if is_scaled_to_zero && entries.iter().any(|it| it.yielded && it.field == field.name) {
            continue;
        }
        let hook_digest = Some(digest(field.live)).filter(|written| {
            is_by_hook
                || entries
                    .iter()
                    .any(|it| it.field == field.name && it.hook_digest.as_ref() == Some(written))
        });
        let controller = field.writer().filter(|it| !it.is_command_line() || hook_digest.is_some());
        let writer = match controller {
            Some(writer) if policy.may_yield(&field) => writer,
            _ => {
                repaired.push(field);
                continue;
            }
        };
        let is_same = |it: &ContestedField| it.field == field.name && it.manager == writer.manager;
        let is_repeated = entries.extract_if(.., |entry| is_same(entry)).count() > 0;
        let has_new_value = outdated.iter().any(is_same);
        let yielded = is_repeated
            || ((is_by_hook || policy.yields_at_once(&field, writer)) && !has_new_value);

        entries.push(ContestedField {
            object: policy.id.clone(),
            field: field.name.clone(),
            pointer: field.pointer.to_string(),
            manager: writer.manager.into(),
            yielded,
            digest: digest(field.release),
            hook_digest,
        });
        repaired.extend((!yielded).then_some(field));
    }
    let is_repaired = |name: &String| repaired.iter().any(|field| field.name == *name);
    let yielded = entries.iter().filter(|entry| entry.yielded).map(|entry| entry.field.clone());
    let yielded = yielded.filter(|name| !is_repaired(name)).collect();
    let repairs = repaired.iter().map(Change::from_field).collect();
    Decisions { contested: entries.into_iter().collect(), yielded, repairs }
}

/// The field of this name, if the release sets it.
fn find<'a>(field: &Field<'a>, name: &str) -> Option<Field<'a>> {
    if field.name == name {
        return Some(field.clone());
    }
    field
        .parts()
        .into_iter()
        .filter(|part| name.starts_with(&part.name))
        .find_map(|part| find(&part, name))
}
