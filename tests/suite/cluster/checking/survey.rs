//! `oplift check --all` and `--kubernetes`, in a cluster that several tools share.

use serde_json::{Value, json};
use testbed::ChartRepository;

use super::{
    NARROW, checks, finding, install,
    manifests::{application, helm_release, serve},
    publish, report,
};
use crate::support::{Chart, ClusterEnv, TestEnv, Widget, assert_mentions, items};

/// Each as `name manager version available blocks`, and whether its source is known.
fn operators(survey: &Value) -> Vec<(String, bool)> {
    let line = |it: &Value| {
        let fields =
            ["name", "manager", "version", "available"].map(|key| it[key].as_str().unwrap_or("-"));
        (
            format!("{} {}", fields.join(" "), checks(it, "block").join(",")).trim().into(),
            it["source"] != "unknown",
        )
    };
    let is_tool = |it: &&Value| {
        ["argoproj.io", "coreos.com", "fluxcd.io"]
            .iter()
            .any(|end| it["name"].as_str().unwrap().ends_with(end))
    };
    items(&survey["operators"]).iter().filter(|it| !is_tool(it)).map(line).collect()
}

fn chart(package: &str, version: &str) -> Chart {
    Chart::new(&Widget::for_package(package, version)).templated()
}

fn narrow(package: &str) -> Chart {
    Chart::new(&Widget::for_package(package, "2.0.0").fields(NARROW)).templated()
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn every_operator_is_listed_with_its_manager_and_what_its_upgrade_would_do() {
    let env = ClusterEnv::with_catalog(&[
        Widget::for_package("ours", "1.0.0"),
        Widget::for_package("ours", "1.1.0"),
    ]);
    env.oplift("install ours --version 1.0.0").ok();
    let [repository, mirror] = [(); 2].map(|()| ChartRepository::start().unwrap());
    for package in ["helmed", "fluxed", "argo", "twice"] {
        publish(&env, &repository, &chart(package, "1.0.0"));
        publish(&env, &repository, &narrow(package));
    }
    publish(&env, &mirror, &chart("twice", "1.0.0"));
    for package in ["helmed", "fluxed", "local", "twice"] {
        install(&env, package, &chart(package, "1.0.0"), "");
    }
    env.write("app/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    env.helm("install app ./app");
    env.helm(&format!("repo add mirror {}", mirror.url()));
    mirror.require_login("user", "secret");
    env.helm(&format!(
        "repo add mirror {} --username user --password secret --force-update",
        mirror.url()
    ));
    env.helm(&format!("repo add main {}", repository.url()));

    serve(&env, "source.toolkit.fluxcd.io/v1", "HelmRepository", "helmrepositories", "Namespaced");
    serve(&env, "helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases", "Namespaced");
    env.apply(&helm_release("fluxed", &repository.url(), ""));
    serve(&env, "argoproj.io/v1alpha1", "Application", "applications", "Namespaced");
    env.kubectl("create namespace argo-system");
    env.apply(&application("argo", &repository.url(), "1.0.0").to_string());

    serve(&env, "operators.coreos.com/v1alpha1", "Subscription", "subscriptions", "Namespaced");
    serve(&env, "operators.coreos.com/v1alpha1", "CatalogSource", "catalogsources", "Namespaced");
    let bundles =
        [Widget::for_package("olm", "1.0.0"), Widget::for_package("olm", "1.1.0").fields(NARROW)];
    let references = bundles.each_ref().map(|it| env.publish(it)).join(" ");
    env.oplift(&format!("catalog add catalog {references} --plain-http")).ok();
    env.oplift("catalog push catalog $R/catalog:latest --plain-http").ok();
    let olm =
        "apiVersion: operators.coreos.com/v1alpha1, metadata: {name: olm, namespace: default}";
    env.apply(&format!(
        "{{{olm}, kind: CatalogSource, spec: {{sourceType: grpc, image: '$R/catalog:latest'}}}}\n---
         {{{olm}, kind: Subscription, spec: {{name: olm, source: olm, sourceNamespace: default}}, status: {{installedCSV: olm.v1.0.0}}}}\n---\n{}",
        bundles[0].crd
    ));
    let stale = Widget::for_package("stray", "1.0.0");
    env.apply(&stale.crd.to_string());
    env.apply(&stale.others[3].to_string());
    env.apply(
        &stale
            .versions([
                Widget::api_version("v1", false, NARROW),
                Widget::api_version("v2", true, NARROW),
            ])
            .crd
            .to_string(),
    );
    env.apply(&Widget::resource("one", "{colour: red}").replace("widget.example", "olm.example"));

    let offset = env.audit_offset();
    let survey = report(&env, "check --all --plain-http");
    let expected = [
        ("argo Argo CD 1.0.0 2.0.0", true),
        ("fluxed Flux 1.0.0 2.0.0 erased-field", true),
        ("helmed Helm 1.0.0 2.0.0 erased-field", true),
        ("local Helm 1.0.0 -", false),
        ("olm OLM 1.0.0 1.1.0 erased-field", true),
        ("ours oplift 1.0.0 1.1.0", true),
        ("stray.example kubectl - -", false),
        ("twice Helm 1.0.0 -", false),
    ];
    assert_eq!(
        operators(&survey),
        expected.map(|(line, is_known)| (line.into(), is_known)),
        "{survey:#}"
    );
    env.assert_no_writes_since(offset);
    assert_eq!(
        finding(&survey, "stored-version")["object"],
        "CustomResourceDefinition widgets.stray.example"
    );
    assert!(!survey.to_string().contains("secret@"));
    assert_mentions(
        &survey.to_string(),
        &["calls Service stray-system/stray, which does not exist", "several repositories"],
    );
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn operators_that_stand_in_the_way_of_a_kubernetes_are_named_with_the_versions_that_would_not() {
    let (env, repository) = (ClusterEnv::without_oplift(), ChartRepository::start().unwrap());
    let limited = |version: &str, range: &str| {
        let fields = json!({"apiVersion": "v2", "name": "limited", "version": version, "kubeVersion": range});
        chart("limited", version).file("Chart.yaml", &fields.to_string())
    };
    let removed = "---\n{apiVersion: flowcontrol.apiserver.k8s.io/v1beta3, kind: FlowSchema, metadata: {name: a}}";
    let adaptive = format!(
        "{{{{ if semverCompare \"<1.36\" .Capabilities.KubeVersion.Version }}}}\n{removed}\n{{{{ end }}}}"
    );
    for chart in [
        limited("1.0.0", "<1.36.0-0"),
        limited("1.1.0", "<1.36.0-0"),
        limited("1.2.0", "<1.38.0-0").file("templates/old.yaml", removed),
        limited("1.3.0", "<1.38.0-0").file("templates/old.yaml", &adaptive),
        limited("2.0.0", ">=1.36.0-0"),
    ] {
        publish(&env, &repository, &chart);
    }
    env.helm(&format!("repo add main {}", repository.url()));
    install(&env, "limited", &limited("1.0.0", "<1.36.0-0"), "");
    install(&env, "free", &chart("free", "1.0.0"), "");

    assert_eq!(checks(&report(&env, "check --kubernetes 1.35"), "block"), [""; 0]);
    let survey = report(&env, "check --kubernetes v1.36");
    assert_eq!(
        operators(&survey),
        [("free Helm 1.0.0 -".into(), false), ("limited Helm 1.0.0 2.0.0 kubernetes".into(), true)]
    );
    // 2.0.0 cannot be installed before the cluster's upgrade.
    assert_eq!(survey["operators"][1]["compatible"], json!(["1.3.0"]));
    assert_eq!(report(&env, "check --all")["operators"][1]["available"], "1.3.0");
    env.oplift("check --kubernetes 1.36").refused(&[
        "declares kubeVersion <1.36.0-0",
        "one of: 1.3.0",
        "the survey is complete",
    ]);
    env.oplift("check limited main/limited --version 1.1 -n limited-system")
        .exits(0, &["1.0.0 → 1.1.0"]);
    env.oplift("check limited limited --repo http://127.0.0.1:1 -n limited-system")
        .exits(3, &["cannot fetch"]);

    repository.put("/index.yaml", "<!DOCTYPE html>");
    let said = env.oplift("check --kubernetes 1.20").exits(0, &["the cluster already runs"]);
    assert_eq!(said.matches("it is a web page").count(), 1, "{said}");
}
