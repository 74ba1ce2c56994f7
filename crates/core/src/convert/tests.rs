mod advice;
mod charts;

use oplift_api::{self as api, CatalogSpec};
use oplift_format::testing::{objects, yaml};

use super::*;

fn object(kind: Kind, metadata: &str, rest: &str) -> String {
    let Kind { api_version, name, .. } = kind;
    format!("---\n{{apiVersion: {api_version}, kind: {name}, metadata: {{{metadata}}}, {rest}}}\n")
}

fn v0(namespace: &str, spec: &str) -> String {
    let metadata = format!("name: db, namespace: {namespace}");
    object(OLM_SUBSCRIPTION, &metadata, &format!("spec: {{name: db, {spec}}}"))
}

fn group(namespace: &str, rest: &str) -> String {
    object(OPERATOR_GROUP, &format!("name: g, namespace: {namespace}"), rest)
}

fn v1(catalog: &str, spec: &str) -> String {
    let source =
        format!("source: {{sourceType: Catalog, catalog: {{packageName: db, {catalog}}}}}");
    object(CLUSTER_EXTENSION, "name: db", &format!("spec: {{namespace: a, {source}, {spec}}}"))
}

/// Demands these specs, and one note for each of `noted`, which is how it begins.
#[track_caller]
fn check(input: &[String], specs: &str, noted: &[&str]) {
    let conversion = manifests(&objects(&input.concat()), &[]).unwrap();
    let made = conversion.catalogs.iter().chain(&conversion.subscriptions);
    assert_eq!(made.map(|made| made.object.body()["spec"].clone()).collect::<Value>(), yaml(specs));
    let notes: Vec<&str> = conversion.notes.iter().map(|note| note.message.as_str()).collect();
    assert_eq!(notes.len(), noted.len(), "{notes:#?}");
    for start in noted {
        assert!(notes.iter().any(|note| note.starts_with(start)), "{start} in {notes:#?}");
    }
}

#[track_caller]
fn refused(input: &[String], phrase: &str) {
    let error = manifests(&objects(&input.concat()), &[]).unwrap_err().to_string();
    assert!(error.contains(phrase), "{error}");
}

#[test]
fn the_operator_group_sets_the_scope() {
    let scoped = |rest: &str, watched: &str, noted| {
        let labelled =
            "---\n{apiVersion: v1, kind: Namespace, metadata: {name: c, labels: {team: x}}}";
        let context = objects(&(group("a", rest) + labelled));
        let converted = subscription(&objects(&v0("a", ""))[0], &context).unwrap();
        assert_eq!(
            (converted.spec.watch_namespaces.join(" "), converted.notes.len()),
            (watched.into(), noted)
        );
    };
    scoped("spec: {}", "", 0);
    scoped("spec: {selector: {}, upgradeStrategy: Default}", "", 0);
    scoped("spec: {targetNamespaces: ['']}", "", 0);
    scoped("spec: {targetNamespaces: [a, b], selector: {matchLabels: {team: x}}}", "a b", 0);
    scoped("spec: {selector: {matchLabels: {team: x}}}", "c", 1);
    scoped("spec: {selector: {matchLabels: {team: x}}}, status: {namespaces: [d]}", "d", 1);
    scoped("spec: {selector: {matchLabels: {team: z}}}", "a", 1);
    scoped("spec: {serviceAccountName: s, staticProvidedAPIs: true, upgradeStrategy: X}", "", 3);

    check(&[v0("operators", "")], "[{namespace: operators}]", &[]);
    check(&[v0("a", ""), group("b", "")], "[{namespace: a}]", &["OperatorGroup: none", "left out"]);
    let second = object(OPERATOR_GROUP, "name: h, namespace: a", "");
    refused(&[v0("a", ""), group("a", ""), second.clone()], "several (g, h)");
    // A group in the files stands in for the cluster's.
    assert!(manifests(&objects(&(v0("a", "") + &group("a", ""))), &objects(&second)).is_ok());
}

#[test]
fn manual_approval_stops_where_olm_would() {
    let manual = |start: &str| {
        v0("operators", &format!("installPlanApproval: Manual, startingCSV: '{start}'"))
    };
    let at = |version: &str| {
        format!(
            "[{{namespace: operators, upgrade: {{approval: Manual, approvedVersion: {version}}}}}]"
        )
    };
    check(&[manual("db-2.v1.2.3-rc.1")], &at("1.2.3-rc.1"), &[]);
    check(&[manual("db.0.4.0")], &at("0.4.0"), &[]);
    let csv =
        object(oplift_api::kinds::CSV, "name: odd, namespace: operators", "spec: {version: 2.0.0}");
    check(&[manual("odd"), csv], &at("2.0.0"), &["left out"]);
    refused(&[manual("odd")], "cannot tell the version of odd");
    check(
        &[manual("")],
        &at("null").replace(", approvedVersion: null", ""),
        &["spec.installPlanApproval"],
    );
    let live = manual("db.v1.0.0").replace("spec:", "status: {installedCSV: db.v1.5.0}, spec:");
    check(&[live], &at("1.5.0"), &["OLM has installed it"]);

    check(
        &[v0("operators", "startingCSV: db.v1.0.0")],
        "[{namespace: operators}]",
        &["spec.startingCSV"],
    );
    let neighbour = objects(&manual("").replace("db", "other"));
    let notes = subscription(&objects(&v0("operators", ""))[0], &neighbour).unwrap().notes;
    assert!(notes[0].message.contains("operators/other"));
}

#[test]
fn config_is_kept_and_unknown_fields_are_named() {
    let config = "env: [{name: A, value: b}], nodeSelector: {}, resources: {limits: {cpu: 1}}";
    check(
        &[v0("operators", &format!("chanel: x, config: {{{config}, replicas: 2}}"))],
        &format!("[{{namespace: operators, config: {{{config}}}}}]"),
        &["spec.chanel: not carried", "spec.config.replicas: not carried"],
    );
    refused(&[v0("a", "config: {env: 3}")], "spec.config.env");
    refused(&[v0("a", "channel: 4.10")], "put it in quotes");
    refused(&[v0("a", "installPlanApproval: manual")], "`Manual`");
}

#[test]
fn copies_of_an_operator_become_tenants_or_are_refused() {
    let own = |name: &str, spec| {
        v0(name, spec) + &group(name, &format!("spec: {{targetNamespaces: [{name}]}}"))
    };
    check(
        &[own("a", "channel: x"), own("b", "channel: x")],
        "[{channel: x, tenants: [a, b]}]",
        &["it and the other"],
    );
    refused(&[own("a", "channel: x"), own("b", "channel: z")], "Subscription a/db installs db too");
    refused(&[own("a", ""), v0("b", "")], "installs db too");
    check(&[own("a", ""), own("a", "")], "[{namespace: a, watchNamespaces: [a]}]", &[]);
    refused(&[v0("a", ""), v0("a", "channel: x")], "given twice");
}

#[test]
fn an_invalid_name_is_replaced_or_refused() {
    for name in ["My_DB".to_owned(), "d".repeat(64)] {
        let metadata = format!("name: {name}, namespace: operators");
        let named = |kind, rest| object(kind, &metadata, rest);
        let install = named(OLM_SUBSCRIPTION, "spec: {name: db}");
        let rule = "metadata.name: it is";
        refused(&[install.clone(), object(api::SUBSCRIPTION, "name: db", "")], rule);
        check(&[install], "[{namespace: operators}]", &["its name is taken or not valid"]);
        refused(&[named(CATALOG_SOURCE, "spec: {image: r.example/c}")], rule);
        refused(&[named(api::SUBSCRIPTION, "")], rule);
    }
}

#[test]
fn a_cluster_extension_is_converted() {
    let inline = "watchNamespace: b, deploymentConfig: {tolerations: [{key: k}]}";
    check(
        &[v1(
            &format!(
                "channels: [x], version: '>=1.2, <2', selector: {{matchLabels: {{{}: main}}}}",
                "olm.operatorframework.io/metadata.name"
            ),
            &format!(
                "progressDeadlineMinutes: 20, config: {{configType: Inline, inline: {{{inline}}}}}"
            ),
        )],
        "[{namespace: a, catalog: main, channel: x, version: '>=1.2, <2', watchNamespaces: [b], config: {tolerations: [{key: k}]}, upgrade: {timeout: 1200s}}]",
        &[],
    );
    let prefix = |field| format!("spec.source.catalog.{field}");
    check(
        &[v1(
            "channels: [x, z], upgradeConstraintPolicy: SelfCertified, selector: {matchLabels: {tier: gold}}",
            "serviceAccount: {name: s}, install: {preflight: {crdUpgradeSafety: {enforcement: None}}}",
        )],
        "[{namespace: a, channel: x}]",
        &[
            &prefix("channels"),
            &prefix("upgradeConstraintPolicy"),
            &prefix("selector"),
            "spec.serviceAccount",
            "spec.install",
        ],
    );
    let gold = object(
        CLUSTER_CATALOG,
        "name: g, labels: {tier: gold}",
        "spec: {priority: -3, source: {type: Image, image: {ref: 'r.example/c:1', pollIntervalMinutes: 2880}}}",
    );
    check(
        &[gold, v1("selector: {matchLabels: {tier: gold}}", "")],
        "[{image: 'r.example/c:1', pollInterval: 2880m, priority: -3}, {namespace: a, catalog: g}]",
        &[&prefix("channels")],
    );
    refused(&[v1("version: banana", "")], "spec.version");
}

#[test]
fn catalogs_are_converted_if_they_are_images() {
    let source = |namespace: &str, spec: &str| {
        object(
            CATALOG_SOURCE,
            &format!("name: c, namespace: {namespace}"),
            &format!("spec: {{sourceType: grpc, {spec}}}"),
        )
    };
    let polled = "image: 'r.example/c:1', updateStrategy: {registryPoll: {interval: 1h0m0s}}";
    check(&[source("olm", polled)], "[{image: 'r.example/c:1', pollInterval: 60m}]", &[]);
    check(
        &[source(
            "a",
            "image: 'r.example/c:1', secrets: [s, t], grpcPodConfig: {nodeSelector: {a: b}}",
        )],
        "[{image: 'r.example/c:1', pullSecretRef: {name: s}}]",
        &[
            "spec.image: OLM did not poll",
            "spec.secrets",
            "metadata.namespace",
            "spec.grpcPodConfig",
        ],
    );
    check(&[source("olm", "address: 'c:50051'")], "[]", &["spec.address: no Catalog"]);
    let off = object(CLUSTER_CATALOG, "name: c", "spec: {availabilityMode: Unavailable}");
    check(&[off], "[]", &["spec.availabilityMode: no Catalog"]);
    refused(&[source("olm", polled), source("a", "image: r.example/d")], "rename one");
}

#[test]
fn only_the_public_source_gives_way_to_another_catalog() {
    let context = objects(&object(CATALOG_SOURCE, "name: corp", "spec: {image: r.example/c}"));
    let catalogs = [("main", None), ("ours", Some("r.example/c".to_owned()))]
        .map(|(name, image)| Catalog::new(name, CatalogSpec { image, ..CatalogSpec::default() }));
    let found = ["main", "corp", "operatorhubio-catalog", "private"]
        .map(|source| catalog_for(source, &context, &catalogs));
    assert_eq!(
        found,
        [
            CatalogMatch::Catalog("main"),
            CatalogMatch::Catalog("ours"),
            CatalogMatch::Any,
            CatalogMatch::Unknown
        ]
    );
}
