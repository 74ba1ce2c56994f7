//! oplift's own Helm chart.

use std::{collections::BTreeMap, path::Path, process::Command};

use serde_json::Value;
use testbed::{Cluster, Program, process::Run, workspace_root};

use crate::support::{CliEnv, ClusterEnv, TestEnv, assert_mentions, yaml};

const RELEASE: &str =
    "--namespace=oplift-system --set=image.repository=registry.example/oplift/oplift";

fn objects(manifests: &str) -> BTreeMap<String, Value> {
    let documents = manifests.split("\n---\n").map(yaml).filter(Value::is_object);
    documents
        .map(|object| (format!("{} {}", object["kind"], object["metadata"]["name"]), object))
        .collect()
}

#[test]
#[ignore = "needs Helm"]
fn the_chart_holds_what_the_kustomize_base_does() {
    let env = CliEnv::new();
    let run = |program: Program, line: &str| {
        let mut command = Command::new(program.path().unwrap());
        command.env_clear().env("HOME", env.dir()).current_dir(workspace_root());
        command.args(line.split_whitespace()).read()
    };
    let template =
        |values| run(Program::Helm, &format!("template deploy/chart {RELEASE} {values}"));
    let build = |dir: &Path| {
        objects(&run(Program::Kubectl, &format!("kustomize {}", dir.display())).unwrap())
    };
    let mut base = build(Path::new("deploy"));
    base.retain(|_, object| object["kind"] != "Namespace");
    // Kustomize spells some numbers its own way, so the chart goes through it too.
    env.write("chart.yaml", template("--set=image.tag=latest").unwrap());
    env.write("kustomization.yaml", "resources: [chart.yaml]");
    let mut chart = build(env.dir());
    for crd in chart.values_mut().filter(|object| object["kind"] == "CustomResourceDefinition") {
        crd["metadata"].as_object_mut().unwrap().remove("annotations");
    }
    assert!(chart.keys().eq(base.keys()), "{:?}", chart.keys());
    for (name, object) in &base {
        assert_eq!(chart[name], *object);
    }

    assert_mentions(&template("").unwrap(), &[concat!("oplift:", env!("CARGO_PKG_VERSION"), "\"")]);
    let identity = template("--set=podLabels.a=b,serviceAccountAnnotations.c=d").unwrap();
    let identity = objects(&identity);
    assert_eq!(
        identity[r#""Deployment" "oplift""#]["spec"]["template"]["metadata"]["labels"]["a"],
        "b"
    );
    assert_eq!(identity[r#""ServiceAccount" "oplift""#]["metadata"]["annotations"]["c"], "d");
    for (values, phrase) in
        [("--set=image.repository=", "set image.repository"), ("--set=replica=2", "replica")]
    {
        assert_mentions(&template(values).unwrap_err().to_string(), &[phrase]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn helm_upgrades_the_crds_and_never_deletes_them() {
    let cluster = Cluster::start_or_reuse().unwrap();
    let helm = |line: &str, chart: Option<&Path>| {
        let mut helm = cluster.command(Program::Helm.path().unwrap());
        helm.args(line.split_whitespace()).args(chart).read().unwrap();
    };
    let install = |chart| {
        helm(&format!("upgrade --install --create-namespace --wait {RELEASE} oplift"), Some(chart))
    };
    // An earlier release, whose Subscriptions had another field in place of `suspend`.
    let chart = workspace_root().join("deploy/chart");
    let earlier = cluster.dir().join("earlier");
    Command::new("cp").arg("-R").args([&chart, &earlier]).read().unwrap();
    let crds = earlier.join("templates/crds.yaml");
    let text = std::fs::read_to_string(&crds).unwrap();
    std::fs::write(&crds, text.replace(" suspend:\n", " pause:\n")).unwrap();
    install(&earlier);
    cluster.apply(&format!("---\n{}", ClusterEnv::subscription("db", "channel: stable"))).unwrap();
    let suspend = || {
        cluster.apply(&format!(
            "---\n{}",
            ClusterEnv::subscription("db", "channel: stable, suspend: true")
        ))
    };
    assert_mentions(&suspend().unwrap_err().to_string(), &["suspend"]);

    install(&chart);
    testbed::eventually("the new field", std::time::Duration::from_mins(1), || suspend().map(Some))
        .unwrap();
    let stored = || cluster.get(&["opsub", "db"]).unwrap();
    let before = stored();

    helm("uninstall --wait --namespace=oplift-system oplift", None);
    let left = ["get", "--output=name", "--namespace=oplift-system", "crds,deployments"];
    assert_eq!(
        cluster.kubectl(&left).unwrap().lines().collect::<Vec<_>>(),
        ["catalogs", "installplans", "subscriptions"]
            .map(|name| format!("customresourcedefinition.apiextensions.k8s.io/{name}.oplift.dev"))
    );
    install(&chart);
    assert_eq!(stored(), before);
}
