//! The parts of a HelmRelease that select objects as Kustomize does: post-renderers, and the rules
//! of drift detection.

use oplift_api::{
    IgnoreDifference, Patch, PatchTarget,
    json::{self, Edit},
};
use oplift_format::document;
use serde_json::{Value, json};

use crate::convert::{Error, chart, fields::Fields};

/// One kind of object that a selector matches. `None` matches anything.
struct KindSelector {
    group: Option<String>,
    kind: String,
    namespace: Option<String>,
    name: Option<String>,
}

/// Returns `None` unless the selector only lists kinds and names.
fn targets(selector: &Value) -> Option<Vec<KindSelector>> {
    let part = |key: &str| json::text(&selector[key]);
    if !part("labelSelector").is_empty() || !part("annotationSelector").is_empty() {
        return None;
    }
    let only = |key| <[_; 1]>::try_from(alternatives(part(key))?).ok();
    let ([group], [namespace]) = (only("group")?, only("namespace")?);
    let mut targets = Vec::new();
    for kind in alternatives(part("kind"))? {
        for name in alternatives(part("name"))? {
            let (group, namespace) = (group.clone(), namespace.clone());
            targets.push(KindSelector { group, kind: kind.clone()?, namespace, name });
        }
    }
    Some(targets)
}

/// The names that a regular expression such as `(a|b)` lists. A dot is taken literally.
fn alternatives(pattern: &str) -> Option<Vec<Option<String>>> {
    if matches!(pattern, "" | ".*") {
        return Some(vec![None]);
    }
    let pattern = pattern.trim_start_matches('^').trim_end_matches('$').replace(r"\.", ".");
    let inner = pattern.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.:".contains(c);
    let literal = |name: &str| name.chars().all(is_plain).then(|| Some(name.to_owned()));
    inner.unwrap_or(&pattern).split('|').map(literal).collect()
}

pub fn ignore_rules(fields: &mut Fields<'_>) -> Result<Vec<IgnoreDifference>, Error> {
    let rules = fields.each("spec.driftDetection.ignore", |rule| {
        let pointers = chart::pointers(rule, "paths")?;
        let targets = targets(&rule.take("target")?.unwrap_or_default()).unwrap_or_else(|| {
            let cause = "not carried over; oplift selects by kind and exact name, so list the objects in spec.ignoreDifferences";
            rule.note("target", cause);
            Vec::new()
        });
        let convert = |KindSelector { group, kind, namespace, name }| IgnoreDifference {
            group,
            kind,
            namespace,
            name,
            json_pointers: pointers.clone(),
        };
        Ok(targets.into_iter().map(convert).collect::<Vec<_>>())
    })?;
    Ok(rules.into_iter().flatten().filter(|rule| !rule.json_pointers.is_empty()).collect())
}

/// The patches of all post-renderers, in the order in which Kustomize applies them.
pub fn patches(fields: &mut Fields<'_>, namespace: Option<&str>) -> Result<Vec<Patch>, Error> {
    const MERGES: &str = "kustomize.patchesStrategicMerge";
    let mut patches = Vec::new();
    fields.each("spec.postRenderers", |renderer| {
        let merges: Vec<Value> = renderer.take(MERGES)?.unwrap_or_default();
        for (index, body) in merges.into_iter().enumerate() {
            let converted = patch(None, body, namespace);
            patches.extend(reported(renderer, &format!("{MERGES}[{index}]"), converted));
        }
        for section in ["kustomize.patches", "kustomize.patchesJson6902"] {
            renderer.each(section, |entry| {
                let selector: Option<Value> = entry.take("target")?;
                for body in bodies(entry)? {
                    let converted = patch(selector.as_ref(), body, namespace);
                    patches.extend(reported(entry, "patch", converted));
                }
                Ok(())
            })?;
        }
        renderer.drop_unless(
            "kustomize.images",
            json!([]),
            "set the images in the chart's values, or use the Catalog's spec.mirrors",
        );
        Ok(())
    })?;
    Ok(patches)
}

fn bodies(entry: &mut Fields<'_>) -> Result<Vec<Value>, Error> {
    match entry.require("patch")? {
        Value::String(text) => match document::read(text.as_bytes()) {
            Ok(documents) => Ok(documents.into_iter().map(|document| document.value).collect()),
            Err(cause) => Err(entry.error("patch", cause)),
        },
        body => Ok(vec![body]),
    }
}

fn reported(
    fields: &mut Fields<'_>,
    field: &str,
    converted: Result<Vec<Patch>, &str>,
) -> Vec<Patch> {
    converted.unwrap_or_else(|cause| {
        fields.note(field, format_args!("not carried over; {cause}"));
        Vec::new()
    })
}

/// A JSON patch carries over as it is. A strategic merge patch does if it is also a merge patch.
fn patch(
    selector: Option<&Value>,
    mut body: Value,
    namespace: Option<&str>,
) -> Result<Vec<Patch>, &'static str> {
    // A patch without a selector is for the object that it names.
    let metadata = &body["metadata"];
    let own =
        json!({"kind": body["kind"], "name": metadata["name"], "namespace": metadata["namespace"]});
    let is_at_home =
        |it: &KindSelector| it.namespace.is_none() || it.namespace.as_deref() == namespace;
    let targets = targets(selector.unwrap_or(&own)).filter(|all| all.iter().all(is_at_home)).ok_or(
        "oplift selects by kind and exact name only, so list the objects in spec.config.patches",
    )?;
    if !body.is_array() {
        for path in
            [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]]
        {
            body.unset(path);
        }
        if json::is_empty(&body["metadata"]) {
            body.unset(&["metadata"]);
        }
        if !body.is_object() || is_strategic(&body) {
            return Err(
                "oplift has no strategic merge of lists and no $patch; use the chart's values, or a JSON patch in spec.config.patches",
            );
        }
    }
    let text = document::to_yaml(&body);
    let convert = |KindSelector { kind, name, .. }| Patch {
        target: PatchTarget { kind, name },
        patch: text.clone(),
    };
    Ok(targets.into_iter().map(convert).collect())
}

/// Whether it has a list, which may merge by key, or a directive such as `$patch`.
fn is_strategic(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.iter().any(|(key, field)| key.starts_with('$') || is_strategic(field))
        }
        other => other.is_array(),
    }
}
