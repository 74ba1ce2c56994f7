//! `oplift convert`.

use serde_json::json;

use crate::support::{CliEnv, TestEnv, corpus, yaml};

const SNIPPET: &str = "\
apiVersion: v1
kind: Namespace
metadata: {name: my-db}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: operatorgroup, namespace: my-db}
spec: {targetNamespaces: [my-db]}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata:
  name: my-db
  namespace: my-db
  annotations: {wave: '1'}
spec: {channel: stable, name: db, source: operatorhubio-catalog, sourceNamespace: olm}
";

#[test]
fn a_snippet_converts_alike_from_a_file_several_files_or_a_list() {
    let env = CliEnv::new();
    env.write("db.yaml", SNIPPET);
    let run = env.oplift("convert -f db.yaml");
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    let converted = run.exits(0, &["db.yaml:10", "needs a Catalog operatorhubio-catalog"]);
    assert_eq!(
        yaml(&converted),
        json!({
            "apiVersion": "oplift.dev/v1alpha1",
            "kind": "Subscription",
            "metadata": {"name": "my-db", "annotations": {"wave": "1"}},
            "spec": {
                "package": "db", "catalog": "operatorhubio-catalog", "channel": "stable",
                "namespace": "my-db", "watchNamespaces": ["my-db"],
            },
        })
    );

    let documents: Vec<&str> = SNIPPET.split("---\n").collect();
    env.write("group.yaml", format!("\u{feff}{}", documents[1].replace('\n', "\r\n")));
    assert_eq!(env.oplift_with_input("convert -f - -f group.yaml", documents[2]).ok(), converted);
    let items: Vec<_> = documents.into_iter().map(yaml).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    let as_json = env.oplift_with_input("convert -f - -o json", &list).json();
    assert_eq!(as_json["items"], json!([yaml(&converted)]));
    assert_eq!(env.oplift_with_input("convert -f -", &converted).ok(), converted);
}

const FLUX: &str = "\
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: acme, namespace: flux-system}
spec: {url: 'https://charts.example', interval: 1h}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: db, namespace: flux-system}
spec:
  interval: 10m
  targetNamespace: data
  dependsOn: [{name: certs}]
  chart:
    spec: {chart: db, version: 1.x, sourceRef: {kind: HelmRepository, name: acme}}
  values: {resources: null, mode: 'on', tag: '1.10', limit: 1.5}
";

#[test]
fn a_helm_release_keeps_its_values_through_two_conversions() {
    let env = CliEnv::new();
    env.write("db.yaml", FLUX);
    let printed = env.oplift("convert -f db.yaml").exits(0, &["db.yaml:6", "spec.dependsOn"]);
    let list = env.oplift_with_input("convert -f - -o json", &printed).json();
    assert_eq!(list["items"][0]["spec"]["helmRepository"], "https://charts.example");
    assert_eq!(
        list["items"][1]["spec"],
        json!({
            "catalog": "acme", "version": "1.x", "namespace": "data", "releaseName": "data-db",
            "values": {"resources": null, "mode": "on", "tag": "1.10", "limit": 1.5},
        })
    );
    let (_, release) = FLUX.split_once("---\n").unwrap();
    env.oplift_with_input("convert -f -", release).exits(0, &["needs a Catalog acme"]);
    env.oplift_with_input("convert -f -", &release.replace("HelmRepository", "GitRepository"))
        .refused(&["oplift install ./CHART", "nothing in standard input"]);
}

#[test]
fn bad_input_is_named_and_nothing_is_printed() {
    let env = CliEnv::new();
    let refuses = |input: &str, phrases: &[&str]| {
        assert_eq!(env.oplift_with_input("convert -f -", input).refused(phrases), "");
    };
    refuses(
        &SNIPPET.replace("name: db, ", ""),
        &["input:10", "my-db/my-db", "spec.name", "missing"],
    );
    refuses(&SNIPPET.replace("[my-db]", "my-db"), &["input:5", "spec.targetNamespaces"]);
    refuses("", &["nothing in standard input"]);
    refuses(
        "{apiVersion: messaging.knative.dev/v1, kind: Subscription, metadata: {name: k}}",
        &["Subscription k: left out"],
    );
    env.oplift("convert -f absent.yaml").refused(&["cannot read absent.yaml"]);
    env.oplift("install -f db.yaml --channel x").exits(2, &["cannot be used with"]);
}

#[test]
fn what_both_olms_stored_is_converted() {
    let Some(corpus) = corpus() else { return };
    for (generation, channel, dropped) in
        [("v0", "stable", "spec.grpcPodConfig"), ("v1", "first", "spec.serviceAccount")]
    {
        let file = corpus.join(format!("live/olm-{generation}.yaml"));
        let run = CliEnv::new().oplift(&format!("convert -o json -f '{}'", file.display()));
        assert!(!run.stderr.contains("no such setting"), "{}", run.stderr);
        let list = yaml(&run.exits(0, &[dropped, "oplift adopt", "Deployment tiny/"]));
        let [catalog, subscription] = &list["items"].as_array().unwrap()[..] else {
            panic!("{list}")
        };
        assert!(catalog["spec"]["image"].as_str().unwrap().contains("@sha256:"));
        assert_eq!(subscription["metadata"], json!({"name": "tiny"}));
        let spec = &subscription["spec"];
        assert_eq!(
            json!([spec["channel"], spec["namespace"], spec["watchNamespaces"]]),
            json!([channel, "tiny", null])
        );
    }
}
