//! `validate`: a failing case for each of opm's rules, and the warnings that opm lacks.

use serde_json::{Value, json};

use crate::support::{CliEnv, CliRun, TestEnv, items, yaml};

const PACKAGE: usize = 0;
const CHANNEL: usize = 1;
const FIRST: usize = 2;
const DEPRECATIONS: usize = 5;

/// A valid catalog: three bundles, each of which replaces the one before.
fn catalog() -> Vec<Value> {
    let bundle = |n: u8| {
        yaml(&format!(
            "{{schema: olm.bundle, package: p, name: p{n}, image: 'r.example/p:{n}', properties: [{{type: olm.package, value: {{packageName: p, version: {n}.0.0}}}}]}}"
        ))
    };
    vec![
        yaml("{schema: olm.package, name: p, defaultChannel: stable}"),
        yaml(
            "{schema: olm.channel, package: p, name: stable, entries: [{name: p1}, {name: p2, replaces: p1}, {name: p3, replaces: p2}]}",
        ),
        bundle(1),
        bundle(2),
        bundle(3),
        yaml(
            "{schema: olm.deprecations, package: p, entries: [{reference: {schema: olm.bundle, name: p1}, message: old}]}",
        ),
    ]
}

fn changed(blob: usize, patch: &str) -> Vec<Value> {
    let mut blobs = catalog();
    json_patch::merge(&mut blobs[blob], &yaml(patch));
    blobs
}

fn repeated(blob: usize) -> Vec<Value> {
    [catalog(), vec![catalog()[blob].clone()]].concat()
}

fn entries(entries: &str) -> Vec<Value> {
    changed(CHANNEL, &format!("entries: [{entries}]"))
}

fn identity(fields: &str) -> Vec<Value> {
    changed(FIRST, &format!("properties: [{{type: olm.package, value: {{{fields}}}}}]"))
}

fn property(property: &str) -> Vec<Value> {
    let mut blobs = catalog();
    blobs[FIRST]["properties"].as_array_mut().unwrap().push(yaml(property));
    blobs
}

fn deprecation(entries: &str) -> Vec<Value> {
    changed(DEPRECATIONS, &format!("entries: [{entries}]"))
}

/// Each blob is on the line of its number, counting from one.
fn validate(blobs: &[Value], options: &str) -> CliRun {
    let env = CliEnv::new();
    env.write("index/p.json", blobs.iter().map(Value::to_string).collect::<Vec<_>>().join("\n"));
    env.oplift(&format!("validate index {options}"))
}

#[track_caller]
fn assert_refused(cases: &[(Vec<Value>, &str)]) {
    for (blobs, phrase) in cases {
        validate(blobs, "").refused(&[phrase, "error: p.json:"]);
    }
}

#[test]
fn a_valid_catalog_passes_without_output() {
    let run = validate(&catalog(), "");
    assert_eq!((run.code, run.stdout + &run.stderr), (Some(0), String::new()));
    validate(&entries("{name: p1, replaces: absent}, {name: p2, replaces: p1}, {name: p3, replaces: p2, skips: [gone]}"), "").ok();
}

#[test]
fn package_rules() {
    assert_refused(&[
        (changed(PACKAGE, "name: P_"), "lower-case"),
        (repeated(PACKAGE), "package p is defined twice"),
        (catalog()[..1].to_vec(), "its channels are: none"),
        (changed(PACKAGE, "defaultChannel: null"), "defaultChannel is \"\""),
        (changed(PACKAGE, "defaultChannel: fast"), "defaultChannel is \"fast\""),
        (identity("packageName: p, version: 2.0.0"), "the same version as"),
        (changed(PACKAGE, "schema: null"), "needs a `schema`"),
    ]);
    validate(&identity("packageName: p, version: 2.0.0+rebuilt"), "").ok();
}

#[test]
fn channel_rules() {
    assert_refused(&[
        (changed(CHANNEL, "package: q"), "\"q\" has no olm.package"),
        (changed(CHANNEL, "name: ''"), "it needs a name"),
        (changed(CHANNEL, "name: 4.12"), "put 4.12 in quotes"),
        (repeated(CHANNEL), "channel stable of p is defined twice"),
        (entries(""), "at least one entry"),
        (entries("{name: p1}, {name: p1}"), "p1 is listed twice"),
        (entries("{name: p9}"), "\"p9\", which has no olm.bundle"),
        (entries("{name: p1, skips: ['']}"), "empty item in skips"),
        (entries("{name: p1, skipRange: '<v1.0.0'}"), "the skipRange of p1"),
        (entries("{name: p1, skipRange: '<1.00.0'}"), "the skipRange of p1"),
    ]);
}

#[test]
fn graph_rules() {
    assert_refused(&[
        (entries("{name: p1}, {name: p2}, {name: p3, replaces: p2}"), "several heads, p1, p3"),
        (entries("{name: p1, replaces: p2}, {name: p2, replaces: p1}"), "no head"),
        (
            entries("{name: p1, replaces: p2}, {name: p2, replaces: p1}, {name: p3, replaces: p2}"),
            "a cycle through",
        ),
        (
            entries("{name: p1}, {name: p2, replaces: p1}, {name: p3, replaces: p2, skips: [p2]}"),
            "stranded: p1",
        ),
    ]);
}

#[test]
fn bundle_rules() {
    assert_refused(&[
        (changed(FIRST, "package: null"), "bundle p1"),
        (
            changed(
                FIRST,
                "{package: q, properties: [{type: olm.package, value: {packageName: q, version: 1.0.0}}]}",
            ),
            "\"q\" has no olm.package",
        ),
        (changed(FIRST, "name: ''"), "it needs a name"),
        (repeated(FIRST), "bundle p1 is defined twice"),
        (entries("{name: p3}"), "bundle p1: it is in no channel"),
        (changed(FIRST, "properties: []"), "exactly one olm.package property, and has 0"),
        (property("{type: olm.package, value: {packageName: p, version: 1.0.0}}"), "and has 2"),
        (identity("packageName: q, version: 1.0.0"), "names \"q\""),
        (identity("packageName: p, version: v1.0.0"), "not a semantic version"),
        (property("{type: custom}"), "has no value"),
        (property("{type: olm.gvk, value: {group: 3}}"), "olm.gvk is malformed"),
        (changed(FIRST, "image: null"), "it needs an image"),
        (changed(FIRST, "image: Not An Image"), "not an image reference"),
        (changed(FIRST, "relatedImages: [{image: 'a:b:c'}]"), "not an image reference"),
    ]);
}

#[test]
fn release_rules() {
    assert_refused(&[
        (identity("packageName: p, version: 1.0.0, release: '01'"), "must read like a pre-release"),
        (
            identity(&format!("packageName: p, version: 1.0.0, release: {}", "a".repeat(21))),
            "at most 20",
        ),
        (identity("packageName: p, version: 1.0.0+a, release: '1'"), "build metadata"),
        (identity("packageName: p, version: 1.0.0, release: '1'"), "must be named p-v1.0.0-1"),
    ]);
}

#[test]
fn deprecation_rules() {
    let in_package = "{reference: {schema: olm.package}, message: m}";
    assert_refused(&[
        (changed(DEPRECATIONS, "package: null"), "no such package"),
        (changed(DEPRECATIONS, "package: q"), "no such package"),
        (repeated(DEPRECATIONS), "merge them"),
        (deprecation(&format!("{in_package}, {in_package}")), "is listed twice"),
        (
            deprecation("{reference: {schema: olm.package, name: p}, message: m}"),
            "must have no name",
        ),
        (
            deprecation("{reference: {schema: olm.channel, name: fast}, message: m}"),
            "does not exist",
        ),
        (deprecation("{reference: {schema: olm.bundle, name: p9}, message: m}"), "does not exist"),
        (deprecation("{reference: {schema: other}, message: m}"), "must be of"),
        (deprecation("{reference: {schema: olm.package}}"), "needs a message"),
    ]);
}

#[test]
fn all_errors_are_reported_together_with_their_locations() {
    let mut blobs = changed(PACKAGE, "defaultChannel: fast");
    blobs[FIRST + 1]["image"] = "".into();
    let result: Value = serde_json::from_str(&validate(&blobs, "-o json").refused(&[])).unwrap();
    let places: Vec<Value> = items(&result["errors"])
        .iter()
        .map(|error| json!([error["file"], error["line"]]))
        .collect();
    assert_eq!(json!([result["passed"], places]), json!([false, [["p.json", 1], ["p.json", 4]]]));
    assert!(result["error"]["message"].as_str().unwrap().contains("defaultChannel"));
}

#[test]
fn what_opm_misses_is_a_warning() {
    for (blobs, phrase) in [
        (
            entries("{name: p1, skips: [p2]}, {name: p2, skips: [p1]}, {name: p3}"),
            "no way forward to the head from p1, p2",
        ),
        (
            property("{type: olm.package.required, value: {packageName: q, versionRange: '~1'}}"),
            "not a version range",
        ),
        (
            property(
                "{type: olm.package.required, value: {packageName: p, versionRange: '>3.0.0'}}",
            ),
            "which this catalog lacks",
        ),
        (
            property("{type: olm.gvk.required, value: {group: g, version: v1, kind: K}}"),
            "no bundle of this catalog provides",
        ),
    ] {
        validate(&blobs, "").exits(0, &["warning: p.json:", phrase]);
    }
}
