//! What becomes of CRDs under a tool that migrates nothing, and may not apply them at all.

use std::collections::BTreeSet;

use oplift_api::{
    Check, Finding,
    json::{Edit, is_empty, items, strings},
    kinds,
    text::some_of,
};
use oplift_format::object::{Crd, Object, schema::drop_descriptions};
use serde_json::{Value, json};

use super::{
    findings::UPGRADE_CRDS,
    rules::Tool,
    upgrade::{ClusterState, ExternalUpgrade},
};
use crate::{
    checks::{
        resources::{self, SchemaCheck},
        schema,
    },
    conversion,
};

/// The block for a CRD that can be applied only after a storage migration.
pub(super) fn unmigrated(upgrade: &ExternalUpgrade, live: &Value, new: &Object) -> Option<Finding> {
    let (old, next, tool) =
        (Crd::read(live), conversion::successor(live, new.body()), upgrade.tool());
    let advice = match tool {
        Tool::Olm => "pipe the new CRDs to `oplift upgrade-crds --manifests -` first",
        _ => UPGRADE_CRDS,
    };
    let dropped: Vec<&String> =
        old.stored.iter().filter(|it| !next.versions.contains(it)).collect();
    let message = if !dropped.is_empty() {
        format!(
            "it drops {}, which status.storedVersions lists, so the API server refuses it and {tool} fails halfway; {advice}, which migrates the resources",
            some_of(dropped)
        )
    } else if conversion::ends(&old, &next)
        && old.stored.iter().any(|it| Some(it) != next.storage.as_ref())
    {
        format!(
            "its conversion webhook goes while resources may be stored in {}, and they would be read unconverted; {advice}, which migrates them",
            some_of(&old.stored)
        )
    } else {
        return None;
    };
    Some(Check::StoredVersion.block(new.id(), message))
}

/// The warning for a CRD in `crds/` that stays as it is, unless the cluster has it already.
pub(super) fn skipped(
    upgrade: &ExternalUpgrade,
    new: &Object,
    state: &ClusterState,
) -> Option<Finding> {
    let consequence = match state.observed.crds.get(new.id()) {
        None if state.unreadable.contains(new.id()) || !new.id().is(kinds::CRD) => return None,
        None => "the new operator runs without this CRD, and may not start".into(),
        Some(live) if has_same_rules(live, new.body()) => return None,
        Some(live) => match additions(live, new.body()) {
            added if added.is_empty() => "the new operator runs on the old CRD".into(),
            added => {
                format!("the new operator runs on the old CRD, which lacks {}", some_of(added))
            }
        },
    };
    let advice = match upgrade.tool() {
        Tool::Flux => format!("set spec.upgrade.crds to CreateReplace, or {UPGRADE_CRDS}"),
        _ => UPGRADE_CRDS.into(),
    };
    let unless = if may_write_crds(upgrade) { " unless a hook applies it," } else { "" };
    let message = format!("{} skips crds/, so{unless} {consequence}; {advice}", upgrade.tool());
    Some(Check::SkippedCrd.warn(new.id(), message))
}

/// The checks for the CRDs that the tool skips, if a hook has the rights to apply them.
pub fn schema_checks_for_hook(upgrade: &ExternalUpgrade, state: &ClusterState) -> Vec<SchemaCheck> {
    if !may_write_crds(upgrade) {
        return Vec::new();
    }
    let (_, skipped) = upgrade.split_untemplated(state);
    let pairs = skipped
        .into_iter()
        .filter_map(|new| Some((state.observed.crds.get(new.id())?, new.body())));
    pairs.flat_map(|(live, new)| resources::schema_checks(live, new).0).collect()
}

fn may_write_crds(upgrade: &ExternalUpgrade) -> bool {
    let mut rules = upgrade.hooks.iter().flat_map(|hook| items(&hook.0.body()["rules"]));
    rules.any(|rule| {
        strings(&rule["resources"]).any(|it| it == kinds::CRD.plural)
            && strings(&rule["verbs"]).any(|it| matches!(it, "*" | "patch" | "update"))
    })
}

/// The versions and fields that only the new CRD has.
fn additions(live: &Value, new: &Value) -> BTreeSet<String> {
    let (old, next) = (Crd::read(live), Crd::read(new));
    let from_version = |name: &String| {
        if !old.served.contains(name) {
            return vec![format!("the version {name}")];
        }
        let [old, new] =
            [live, new].map(|it| &Crd::version_entry(it, name)["schema"]["openAPIV3Schema"]);
        schema::changes(new, old).removed
    };
    next.served.iter().flat_map(from_version).collect()
}

/// Whether two CRDs take and store the same resources.
fn has_same_rules(live: &Value, new: &Value) -> bool {
    let [live, new] = [live, new].map(|crd| {
        let mut versions = crd["spec"]["versions"].clone();
        versions.each(&["*", "schema", "openAPIV3Schema"]).into_iter().for_each(drop_descriptions);
        as_stored(versions)
    });
    live == new
}

/// Whether a live CRD has the spec of the new one.
pub(super) fn has_same_spec(live: &Value, new: &Value) -> bool {
    let [live, new] = [live, new].map(|crd| {
        let spec = &crd["spec"];
        let service = &spec["conversion"]["webhook"]["clientConfig"]["service"];
        as_stored(json!([
            spec["versions"],
            spec["names"]["shortNames"],
            spec["names"]["categories"],
            [service["name"], service["namespace"], service["path"]],
        ]))
    });
    live == new
}

/// The server leaves out what is false or empty, and has one type for all numbers.
fn as_stored(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(key, it)| (key, as_stored(it)));
            let is_unset = |it: &Value| oplift_api::json::is_zero(it) || is_empty(it);
            fields.filter(|(key, it)| key == "status" || !is_unset(it)).collect()
        }
        Value::Array(list) => list.into_iter().map(as_stored).collect(),
        Value::Number(number) => number.as_f64().into(),
        other => other,
    }
}
