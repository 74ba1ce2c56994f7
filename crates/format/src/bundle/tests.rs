use serde_json::json;

use super::*;
use crate::testing::{example_files, objects};

fn with(name: &str, content: &str) -> Bundle {
    let mut files = example_files("1.0.0");
    files.insert(name.into(), content.into());
    Bundle::parse(&files).unwrap()
}

#[test]
fn every_document_of_a_file_is_read() {
    let text = "# head\n---\n{kind: Role, metadata: {name: a}}\n---\n---\n{kind: RoleBinding, metadata: {name: b}}";
    let bundle = with("manifests/rbac.yaml", text);
    let found: Vec<String> =
        bundle.manifests.iter().map(|m| format!("{} {}", m.location, m.object.id())).collect();
    assert_eq!(found[1..], ["manifests/rbac.yaml:3 Role a", "manifests/rbac.yaml:6 RoleBinding b"]);
}

#[test]
fn a_file_that_olm_ignores_does_not_block_an_install_but_fails_validation() {
    let bundle = with("manifests/notes.txt", "a: [");
    assert_eq!(install_errors(&bundle), []);
    assert_eq!(validate(&bundle).errors[0].location.file, "manifests/notes.txt");
}

#[test]
fn the_files_of_a_bundle_share_the_limit_on_aliases() {
    let (text, aliases) = ("x".repeat(20_000), "*a,".repeat(1000));
    let file = format!("{{kind: ConfigMap, metadata: {{name: a}}, a: &a {text}, b: [{aliases}]}}");
    let mut files = example_files("1.0.0");
    files.insert("metadata/first.yaml".into(), file.clone().into());
    assert!(Bundle::parse(&files).is_ok());
    files.insert("manifests/second.yaml".into(), file.into());
    let error = Bundle::parse(&files).unwrap_err().to_string();
    assert!(error.contains("second.yaml") && error.contains("more than 32 MiB"), "{error}");
}

#[test]
fn a_null_annotation_is_empty_in_a_catalog_and_is_not_given_to_pods() {
    let csv = "{kind: ClusterServiceVersion, spec: {version: 1.0.0},
        metadata: {name: a, annotations: {createdAt: , a: b}, labels: {tier: ~}}}";
    let csv = with("manifests/z.yaml", csv).csv.unwrap();
    let rendered = properties::csv_metadata_property(&csv.body).value;
    assert_eq!(rendered["annotations"], json!({"a": "b", "createdAt": ""}));
    assert_eq!(rendered["labels"], json!({"tier": ""}));
    assert_eq!(csv.annotations.keys().collect::<Vec<_>>(), ["a"]);
}

#[test]
fn dependencies_are_found_by_content() {
    let bundle = with(
        "metadata/needs",
        "dependencies: [{type: olm.package, value: {packageName: q, version: '>1.0.0'}}]",
    );
    assert_eq!(
        bundle.dependencies().needs.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["q >1.0.0"]
    );
}

#[test]
fn a_converted_crd_is_structural_and_still_keeps_every_field() {
    let old = "{apiVersion: apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, metadata: {name: as.b.c}, spec: {
        group: b.c, version: v1, names: {kind: A, plural: as}, subresources: {status: {}},
        additionalPrinterColumns: [{name: P, type: string, JSONPath: .spec.port}],
        validation: {openAPIV3Schema: {properties: {spec: {properties: {port: {anyOf: [{type: integer}, {type: string}]}, any: {$ref: x}}}}}}}}";
    let mut notes = Vec::new();
    let new = v1beta1::to_v1(objects(old).remove(0), &mut |note| notes.push(note));
    let keep = "x-kubernetes-preserve-unknown-fields";
    let spec = json!({"type": "object", keep: true, "properties": {"port": {"x-kubernetes-int-or-string": true}, "any": {keep: true}}});
    let expected = json!([{
        "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
        "additionalPrinterColumns": [{"name": "P", "type": "string", "jsonPath": ".spec.port"}],
        "schema": {"openAPIV3Schema": {"type": "object", keep: true, "properties": {"spec": spec}}},
    }]);
    assert_eq!(new.body()["spec"]["versions"], expected);
    assert!(notes.last().unwrap().contains(".spec.any ($ref)"), "{notes:?}");
}
