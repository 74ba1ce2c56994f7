//! Reads the server's refusal of an update, to tell an immutable field from a change that can be made
//! in place.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    json::{Edit, items, text},
    kinds,
    text::some_of,
};
use oplift_format::object::Object;
use serde_json::{Value, json};

use crate::drift;

/// The fields that the server's own validation has refused, given its `Status`. `None` if admission
/// refused, which can imitate all of a `Status` but the start of its message.
pub fn refused_fields(status: &Value) -> Option<Vec<&str>> {
    let details = &status["details"];
    let causes = items(&details["causes"]);
    let fields: Vec<&str> = causes.iter().map(|cause| text(&cause["field"])).collect();
    let subject = text(&status["message"]).split_once(" is invalid: ")?.0;
    let is_validation = subject.starts_with(text(&details["kind"]))
        && subject.ends_with(&format!(" {}", details["name"]))
        && subject.matches(' ').count() == 1;
    (is_validation && !fields.is_empty() && !fields.contains(&"")).then_some(fields)
}

/// Refused fields, for a message. A rule at the root of a schema names no field.
pub fn field_names(fields: &[&str]) -> String {
    some_of(BTreeSet::from_iter(fields)).replace("<nil>", "a field")
}

/// Whether the server may accept this update and keep an old value. [`ignored_field`] tells from its
/// reply. Only a new release counts, so that a webhook's mutation cannot cause endless recreates.
pub fn may_be_ignored(desired: &Object, live: &ObjectMeta) -> bool {
    let (id, spec) = (desired.id(), &desired.body()["spec"]);
    if id.is(kinds::SIGNING_REQUEST) {
        return !drift::has_same_hash(desired, live);
    }
    let owned = drift::owned_fields(live).and_then(|fields| fields.get("f:spec"));
    id.is(kinds::SERVICE)
        && owned.is_some_and(|it| it["f:clusterIP"].is_object() || it["f:clusterIPs"].is_object())
        && text(&spec["clusterIP"]).is_empty()
        && items(&spec["clusterIPs"]).is_empty()
}

/// The field that keeps its old value in the `result` of such an update. That is a signing request's
/// spec, or a `clusterIP` of `None`, which makes it another kind of Service.
pub fn ignored_field(desired: &Object, result: &Value) -> Option<&'static str> {
    let (wanted, kept) = (&desired.body()["spec"], &result["spec"]);
    if desired.id().is(kinds::SERVICE) {
        return (kept["clusterIP"] == "None").then_some("spec.clusterIP");
    }
    // The server fills in the other fields, and writes base64 without line breaks.
    let stated = |spec: &Value| {
        let request = text(&spec["request"]).replace(['\r', '\n'], "");
        json!([request, spec["signerName"], spec["usages"], spec["expirationSeconds"]])
    };
    (stated(wanted) != stated(kept)).then_some("spec")
}

/// An apply leaves the fields that it never set, such as the default `rollingUpdate` of a Deployment
/// whose strategy becomes `Recreate`. This merge patch removes them, and sets their siblings in the
/// same write. `None` if the release itself sets a refused field.
pub fn clearing_patch(desired: &Value, refused: &[&str]) -> Option<Value> {
    let at = |path: &[&str]| path.iter().fold(desired, |value, key| &value[key]);
    let mut patch = json!({});
    for field in refused {
        // A merge patch can only replace a whole list.
        if let Some((list, _)) = field.split_once('[') {
            let path: Vec<&str> = list.split('.').collect();
            patch.set(&path, at(&path).as_array()?.clone());
            continue;
        }
        let path: Vec<&str> = field.split('.').collect();
        if !at(&path).is_null() {
            return None;
        }
        let (_, parent) = path.split_last()?;
        for (name, sibling) in at(parent).as_object().into_iter().flatten() {
            if !sibling.is_object() && !parent.is_empty() {
                patch.entry(parent).set(&[name], sibling.clone());
            }
        }
        patch.set(&path, Value::Null);
    }
    Some(patch)
}

/// Whether a patch changes one of the refused fields. Some refusals name a field that no object has,
/// such as `spec.persistentvolumesource`. A patch of that would pass, and leave the update refused.
pub fn clears_a_field(patch: &Value, live: &Value, refused: &[&str]) -> bool {
    let mut patched = live.clone();
    json_patch::merge(&mut patched, patch);
    refused.iter().any(|field| {
        let path = field.split_once('[').map_or(*field, |(list, _)| list).split('.');
        let (before, after) = path.fold((live, &patched), |(a, b), key| (&a[key], &b[key]));
        before != after
    })
}

/// Narrows a [`clearing_patch`] to the structures that hold the refused fields, so that its lists keep
/// what others have added, such as a container.
pub fn keeping_additions(patch: &Value, live: &Value, refused: &[&str]) -> Value {
    let mut narrowed = patch.clone();
    let mut lists: BTreeMap<&str, Vec<Vec<&str>>> = BTreeMap::new();
    for field in refused {
        let Some((list, _)) = field.split_once('[') else { continue };
        let mut below: Vec<&str> = field.split('.').skip(list.split('.').count()).collect();
        below.pop();
        let keys = below.into_iter().map(|key| key.split_once('[').map_or(key, |(key, _)| key));
        lists.entry(list).or_default().push(keys.collect());
    }
    for (list, parents) in lists {
        let path: Vec<&str> = list.split('.').collect();
        let mut kept = path.iter().fold(live, |value, key| &value[key]).clone();
        for parent in parents {
            replace_at(&mut kept, narrowed.entry(&path), &parent);
        }
        narrowed.set(&path, kept);
    }
    narrowed
}

/// Goes through each list on the way by its items' names.
fn replace_at(live: &mut Value, desired: &Value, path: &[&str]) {
    match (live, path) {
        (Value::Array(list), _) => {
            for item in list {
                let is_same = |it: &&Value| it["name"].is_string() && it["name"] == item["name"];
                if let Some(desired) = items(desired).iter().find(is_same) {
                    replace_at(item, desired, path);
                }
            }
        }
        (live, []) => live.clone_from(desired),
        (live, [key, rest @ ..]) => {
            if let Some((live, desired)) = live.get_mut(key).zip(desired.get(key)) {
                replace_at(live, desired, rest);
            }
        }
    }
}

/// The object for a dry run that tells whether it is valid as a new one. That is without the values
/// that only one object can have, where the live one has them and would give them up.
pub fn as_replacement(desired: &Value, live: &Value) -> Value {
    let mut replacement = desired.clone();
    let held: Vec<&Value> =
        items(&live["spec"]["ports"]).iter().map(|it| &it["nodePort"]).collect();
    match text(&desired["kind"]) {
        "Service" => {
            for port in replacement.each(&["spec", "ports", "*"]) {
                if held.contains(&&port["nodePort"]) {
                    port.unset(&["nodePort"]);
                }
            }
            if desired["spec"]["healthCheckNodePort"] == live["spec"]["healthCheckNodePort"] {
                replacement.unset(&["spec", "healthCheckNodePort"]);
            }
        }
        "PriorityClass" if live["globalDefault"] == true => {
            replacement.unset(&["globalDefault"]);
        }
        _ => {}
    }
    replacement
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::{objects, yaml};

    use super::*;

    #[test]
    fn only_the_servers_own_validation_names_fields() {
        let fields = |message: &str, field: &str| {
            let details = json!({"kind": "Deployment", "name": "a", "causes": [{"field": field}]});
            refused_fields(&json!({"message": message, "details": details})).map(|it| it.join(" "))
        };
        let invalid = r#"Deployment.apps "a" is invalid: spec.selector: field is immutable"#;
        assert_eq!(fields(invalid, "spec.selector").as_deref(), Some("spec.selector"));
        let webhook = format!(r#"admission webhook "w" denied the request: {invalid}"#);
        assert_eq!(fields(&webhook, "spec.selector"), None);
        let policy = r#"deployments.apps "a" is forbidden: ValidatingAdmissionPolicy 'p' denied request: x is invalid: y"#;
        assert_eq!(fields(policy, ""), None);
    }

    #[test]
    fn a_replacement_is_tried_without_the_node_ports_that_the_live_service_holds() {
        let service = |ports| yaml(&format!("{{kind: Service, spec: {{ports: {ports}}}}}"));
        assert_eq!(
            as_replacement(&service("[{nodePort: 1}, {nodePort: 2}]"), &service("[{nodePort: 1}]")),
            service("[{}, {nodePort: 2}]")
        );
    }

    #[test]
    fn a_patch_that_changes_only_the_siblings_of_a_refused_field_clears_nothing() {
        let live = yaml("spec: {attachRequired: false, requiresRepublish: false}");
        let clears = |field| {
            let patch = clearing_patch(&yaml("spec: {requiresRepublish: true}"), &[field]).unwrap();
            clears_a_field(&patch, &live, &[field])
        };
        assert!(clears("spec.attachRequired"));
        assert!(!clears("spec.attachedRequired"));
    }

    #[test]
    fn a_signing_request_is_compared_by_what_a_release_can_state() {
        let desired = objects(
            r#"{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: a}, spec: {request: "YW\nJj", signerName: a}}"#,
        );
        let ignored = |spec: &str| {
            ignored_field(&desired[0], &yaml(&format!("spec: {{request: YWJj, {spec}}}")))
        };
        assert_eq!(ignored("signerName: a, username: oplift"), None);
        assert_eq!(ignored("signerName: b"), Some("spec"));
        assert_eq!(ignored("signerName: a, expirationSeconds: 600"), Some("spec"));
    }

    #[test]
    fn clearing_a_variable_keeps_added_variables_and_containers() {
        let desired = yaml("spec: {containers: [{name: a, env: [{name: K, value: v}]}]}");
        let pod = |k| {
            yaml(&format!(
                "spec: {{containers: [{{name: a, env: [{{name: K, {k}}}, {{name: P}}]}}, {{name: b}}]}}"
            ))
        };
        let refused = ["spec.containers[0].env[0].valueFrom"];
        let patch = clearing_patch(&desired, &refused).unwrap();
        assert_eq!(keeping_additions(&patch, &pod("valueFrom: {}"), &refused), pod("value: v"));
    }

    #[test]
    fn only_a_field_that_the_release_does_not_set_is_cleared() {
        let desired =
            yaml("spec: {selector: {a: b}, strategy: {type: Recreate}, ports: [{port: 1}]}");
        let patch = |fields: &[&str]| clearing_patch(&desired, fields);
        assert_eq!(
            patch(&["spec.strategy.rollingUpdate"]),
            Some(yaml("spec: {strategy: {type: Recreate, rollingUpdate: null}}"))
        );
        assert_eq!(patch(&["spec.ports[0].nodePort"]), Some(yaml("spec: {ports: [{port: 1}]}")));
        assert_eq!(patch(&["spec.strategy.rollingUpdate", "spec.selector"]), None);
    }
}
