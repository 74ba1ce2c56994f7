//! Compares two releases without a cluster, as if one had installed the older and held some resources.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    Check, Class, Finding, Gvk, ObjectId,
    json::{self, Edit},
    kinds,
    text::some_of,
    version::Version,
};
use oplift_format::object::{Crd, Object};
use serde_json::{Value, json};

use super::{
    findings,
    upgrade::{ExternalUpgrade, Scopes},
};
use crate::{
    checks::{
        apis,
        rbac::{self, OperatorIdentity, Permissions},
        resources::{self, SchemaCheck, Summary, ValidationResult},
        schema,
    },
    deletion, diff,
    plan::{Action, install::may_hold_data},
    preview::{Preview, PreviewStep},
    removed_apis,
};

const NO_SERVER: &str = "there is no cluster";

/// Without `kubernetes`, an API counts as removed if the newest known version lacks it.
pub fn compare(
    mut old: ExternalUpgrade,
    mut new: ExternalUpgrade,
    resources: &[Object],
    kubernetes: Option<&Version>,
) -> Preview {
    old.set_scopes(&Scopes::new());
    new.set_scopes(&Scopes::new());
    new.from.clone_from(&old.to);
    if new.is_refused() {
        return new.report(Vec::new());
    }
    let [before, after] = [&old, &new].map(|release| {
        let objects = release.untemplated.iter().chain(&release.objects);
        objects.map(|it| (it.id(), it)).collect::<BTreeMap<_, _>>()
    });
    let (mut steps, mut found) = (Vec::new(), Vec::new());
    let mut step = |action, object: &ObjectId, changes| {
        steps.push(PreviewStep {
            action,
            object: object.clone(),
            version: new.to.clone(),
            changes,
        });
    };
    let mut written = Vec::new();
    for (id, object) in &after {
        let Some(earlier) = before.get(id) else {
            step(Action::Create, id, Vec::new());
            written.push(*id);
            continue;
        };
        let changes = diff::between(earlier, object);
        if !changes.is_empty() {
            step(Action::Update, id, changes);
            written.push(id);
            found.extend(new.immutable_change(earlier.body(), object));
            if id.class() == Class::Crd {
                found.extend(crd_change(earlier, object, resources));
            }
        }
    }
    for object in old.objects.iter().filter(|it| !new.ships(it.id())) {
        let is_deleted = new.rules.prunes && !deletion::is_kept(&json::metadata(object.body()));
        if is_deleted {
            step(Action::Delete, object.id(), Vec::new());
        }
        found.extend(removed(&new, object, is_deleted, after.contains_key(object.id()), resources));
    }

    let newest = Version::new(1, removed_apis::NEWEST_KNOWN_MINOR, 0);
    let is_removed = |id: &&&ObjectId| {
        removed_apis::is_removed_in(&Gvk::from_id(id), kubernetes.unwrap_or(&newest))
    };
    found.extend(after.keys().filter(is_removed).map(|id| findings::unserved(&new, id)));
    found.extend(check_rbac(&old, &new));
    found.extend(findings::hooks(&new));
    found.extend(generated_secrets(&new, &before));
    found.extend(unknown_resources(&old, resources));
    found.extend((!written.is_empty()).then(|| new.untried(written, NO_SERVER)));
    let mut preview = Preview { steps, ..new.report(found) };
    for redactor in [&old.redactor, &new.redactor] {
        preview.redact(redactor);
    }
    preview
}

/// How the permissions that the releases' own roles grant differ.
pub fn check_rbac(old: &ExternalUpgrade, new: &ExternalUpgrade) -> Vec<Finding> {
    let crds = Crd::among(new.shipped());
    let operator = OperatorIdentity::new(&new.name, [new.namespace.as_str()], &crds, false);
    let [before, after] = [old, new].map(|it| Permissions::from_objects(&it.objects, &[]));
    rbac::changes(&before, &after, &operator)
}

fn crd_change(old: &Object, new: &Object, resources: &[Object]) -> Vec<Finding> {
    let (crd, next) = (Crd::read(old.body()), Crd::read(new.body()));
    let mut live = old.body().clone();
    live.set(&["status", "storedVersions"], json!([crd.storage]));
    let (checks, unchecked) = resources::schema_checks(&live, new.body());
    let mut found = apis::changes(&crd, &next);
    found.extend(unchecked);
    if let Some(dropped) = crd.storage.as_ref().filter(|it| !next.versions.contains(it)) {
        let message = format!(
            "it drops {dropped}, which the older release stores, so the API server refuses it until the resources are migrated; keep that version for one release, with another one as storage"
        );
        found.push(Check::StoredVersion.block(new.id(), message));
    }
    let own: Vec<&Object> = resources.iter().filter(|it| crd.defines(it.id())).collect();
    found.extend(checks.iter().flat_map(|check| schema_change(check, &own)));
    found
}

fn schema_change(check: &SchemaCheck, resources: &[&Object]) -> Vec<Finding> {
    let mut summary = Summary::default();
    for resource in resources {
        let mut result = ValidationResult::default();
        if check.crd.converts_by_webhook && Gvk::from_id(resource.id()).version != check.read_as {
            result.unchecked = Some(format!(
                "only a webhook can convert it to {}, and no field of it was compared",
                check.read_as
            ));
        } else {
            result.unchecked = check.is_for_storage.then(|| NO_SERVER.into());
            result.erased = erased(check, resource.body());
        }
        summary.add(check, resource.id(), result, &ValidationResult::default());
    }
    summary.findings(check)
}

/// A file can have fields that the older CRD would not have stored.
fn erased(check: &SchemaCheck, resource: &Value) -> BTreeSet<String> {
    let never_stored = schema::erased(resource, &check.old_schema);
    &check.erased(resource, BTreeSet::new()) - &never_stored
}

fn removed(
    new: &ExternalUpgrade,
    object: &Object,
    is_deleted: bool,
    has_moved: bool,
    resources: &[Object],
) -> Option<Finding> {
    let id = object.id();
    let is_crd = id.class() == Class::Crd;
    if !may_hold_data(id) || (has_moved && !is_deleted) {
        return None;
    }
    if !is_deleted {
        return Some(
            Check::Prune
                .warn(id, "this version no longer has it; it stays, unless a tool prunes it"),
        );
    }
    let message = format!(
        "{} deletes it with all that it holds; first publish a release that marks it with helm.sh/resource-policy: keep",
        new.tool()
    );
    let mut finding =
        if is_crd { Check::DeletedCrd } else { Check::DeletedData }.block(id, message);
    let own = resources
        .iter()
        .map(Object::id)
        .filter(|it| is_crd && Crd::read(object.body()).defines(it));
    finding.resources = own.cloned().collect();
    Some(finding)
}

fn generated_secrets(new: &ExternalUpgrade, before: &BTreeMap<&ObjectId, &Object>) -> Vec<Finding> {
    let secrets =
        new.generated.iter().map(|it| ObjectId::new(kinds::SECRET, Some(&it.namespace), &it.name));
    let message = "the chart generates a value in it, and only a cluster shows whether `lookup` keeps the old one";
    let existing = secrets.filter(|id| before.contains_key(id));
    existing.map(|id| Check::GeneratedSecret.unchecked(&id, message)).collect()
}

/// A mistyped kind must not pass for a resource that is safe.
fn unknown_resources(old: &ExternalUpgrade, resources: &[Object]) -> Option<Finding> {
    let crds = Crd::among(old.shipped());
    let ids = resources.iter().map(Object::id).filter(|id| !kinds::is_built_in(id.group()));
    let unknown: Vec<_> = ids.filter(|id| !crds.iter().any(|crd| crd.defines(id))).collect();
    let message = "the older release has no CRD for it";
    (!unknown.is_empty()).then(|| Check::StoredResources.unchecked(&some_of(unknown), message))
}
