use oplift_format::testing::{release, yaml};
use serde_json::json;

use super::*;

const BOTH: &str = "{a: {}, b: {}}";
const ONLY_A: &str = "{a: {}}";

/// The first version is that of storage. Each has these properties in its `spec`.
fn crd(versions: &[(&str, &str)]) -> Value {
    let version = |(position, (name, fields)): (usize, &(&str, &str))| {
        let schema = json!({"properties": {"spec": {"properties": yaml(fields)}}});
        json!({"name": name, "served": true, "storage": position == 0, "schema": {"openAPIV3Schema": schema}})
    };
    json!({
        "metadata": {"labels": {"oplift.dev/package": "p"}},
        "spec": {"versions": versions.iter().enumerate().map(version).collect::<Value>()},
        "status": {"storedVersions": [versions[0].0]},
    })
}

/// Each as `version field`.
fn harm(live: &Value, new: &Value, resource: &str) -> Vec<String> {
    let mut harm = Vec::new();
    for check in schema_checks(live, new).0 {
        let erased = check.erased(&yaml(resource), BTreeSet::new());
        assert!(erased.is_empty() || check.narrows());
        harm.extend(erased.iter().map(|field| format!("{} {field}", check.validated_as)));
    }
    harm
}

#[test]
fn every_served_version_counts_unless_it_loses_the_value_today() {
    let resource = "spec: {a: 1, b: 2}";
    let (one, lossy) = (crd(&[("v1", BOTH)]), crd(&[("v1", BOTH), ("v2", ONLY_A)]));
    assert_eq!(harm(&one, &lossy, resource), ["v2 spec.b"]);
    assert!(harm(&lossy, &lossy, resource).is_empty());
    assert_eq!(harm(&lossy, &crd(&[("v1", BOTH), ("v2", "{}")]), resource), ["v2 spec.a"]);
    assert_eq!(harm(&lossy, &crd(&[("v2", ONLY_A), ("v1", BOTH)]), resource), ["v2 spec.b"]);
}

#[test]
fn a_null_is_a_value() {
    let nullable = crd(&[("v1", "{a: {nullable: true}, list: {items: {nullable: true}}}")]);
    let strict = crd(&[("v1", "{a: {default: 1}, list: {items: {default: 1}}}")]);
    assert_eq!(
        harm(&nullable, &strict, "spec: {a: null, list: [null]}"),
        ["v1 spec.a", "v1 spec.list[0]"]
    );
    assert!(harm(&nullable, &strict, "spec: {a: 1, list: [1]}").is_empty());
}

#[test]
fn pruning_that_is_switched_on_erases_unknown_fields() {
    let with = |preserves: Option<bool>| {
        let mut crd = crd(&[("v1", ONLY_A)]);
        crd["spec"]["preserveUnknownFields"] = preserves.into();
        crd
    };
    let (mut live, resource) = (with(Some(true)), "spec: {a: 1, b: 2}");
    assert_eq!(harm(&live, &with(Some(false)), resource), ["v1 spec.b"]);
    assert!(harm(&live, &with(None), resource).is_empty());
    live["metadata"]["managedFields"] =
        yaml("[{manager: oplift, fieldsV1: {'f:spec': {'f:preserveUnknownFields': {}}}}]");
    assert_eq!(harm(&live, &with(None), resource), ["v1 spec.b"]);
}

#[test]
fn a_release_may_drop_only_what_it_alone_has_set() {
    let (live, new) = (crd(&[("v1", BOTH)]), crd(&[("v1", "{}")]));
    let resource = |package: &str| {
        format!(
            "{{spec: {{a: 1, b: 2}}, metadata: {{labels: {{oplift.dev/package: {package}}}, managedFields: [
               {{manager: oplift, operation: Apply, fieldsV1: {{'f:spec': {{'f:a': {{}}}}}}}},
               {{manager: kubectl, fieldsV1: {{'f:spec': {{'f:b': {{}}}}}}}}]}}}}"
        )
    };
    assert_eq!(harm(&live, &new, &resource("p")), ["v1 spec.b"]);
    assert_eq!(harm(&live, &new, &resource("other")), ["v1 spec.a", "v1 spec.b"]);
}

#[test]
fn only_a_value_that_equals_a_changing_default_may_rely_on_it() {
    let with = |default: &str| {
        crd(&[("v1", &format!("{{list: {{items: {{properties: {{a: {{{default}}}}}}}}}}}"))])
    };
    let check = |old, new| schema_checks(&with(old), &with(new)).0.remove(0);
    assert!(!check("", "default: 1").changes_a_default());
    for new in ["", "default: 2"] {
        let check = check("default: 1", new);
        assert!(check.changes_a_default() && !check.narrows());
        assert!(check.may_rely_on_default(&yaml("spec: {list: [{a: 3}, {a: 1}]}")));
        assert!(!check.may_rely_on_default(&yaml("spec: {list: [{a: 3}]}")));
    }
}

#[test]
fn going_back_loses_nothing_with_a_value_that_equals_the_newer_default() {
    let of = |version, fields| {
        let mut crd = crd(&[("v1", fields)]);
        crd["metadata"]["annotations"][labels::RELEASE] =
            json::to_value(&release(version)).to_string().into();
        crd
    };
    let live = of("2.0.0", "{a: {default: 1}, b: {default: {}, properties: {c: {default: 1}}}}");
    let (older, newer) = (of("1.0.0", "{}"), of("3.0.0", "{}"));
    assert!(harm(&live, &older, "spec: {a: 1, b: {c: 1}}").is_empty());
    assert_eq!(harm(&live, &older, "spec: {a: 1, b: {c: 2}}"), ["v1 spec.b"]);
    assert_eq!(harm(&live, &newer, "spec: {a: 1}"), ["v1 spec.a"]);
}
