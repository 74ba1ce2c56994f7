//! Every chart series of the corpus, beside Helm itself on a second cluster. After each step, both
//! clusters must hold the same objects. Each test prints its row of `docs/internals/charts.md`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::Value;
use testbed::{Cluster, Program, process::Run, run_long_test};

use super::comparison::{Objects, differences, names, objects, random_fields};
use crate::support::{ClusterEnv, TestEnv, corpus, for_each_chart_series, items};

/// The series that runs without `--all`. It is small, yet has CRDs and a stored resource.
const SAMPLE: &str = "velero";

/// Helm fails on these until its user has applied their `crds/`, which oplift does by itself.
const NEEDS_CRDS_FIRST: [(&str, &str); 1] = [("postgres-operator", "2.0.1")];

const KEEP: &str = "/metadata/annotations/helm.sh~1resource-policy";

struct Series<'a> {
    env: ClusterEnv,
    twin: Cluster,
    directory: PathBuf,
    namespace: &'a str,
    /// What each cluster held at the start.
    before: [Objects; 2],
    random: BTreeSet<(String, String)>,
    /// The objects from `crds/`, once Helm has skipped them in an upgrade.
    skipped: BTreeSet<String>,
}

impl Series<'_> {
    fn helm(&self, line: &str) -> String {
        self.twin
            .command(Program::Helm.path().unwrap())
            .args(line.split_whitespace())
            .read()
            .unwrap()
    }

    /// Installs or upgrades on both clusters, and returns the checks that blocked and were accepted.
    fn step(&mut self, chart: &str, version: &str, is_upgrade: bool) -> Vec<String> {
        let archive = self.directory.join(format!("{chart}-{version}.tgz"));
        let (archive, namespace) = (archive.display(), self.namespace);
        let values = self.directory.join(format!("values/{chart}.yaml"));
        let values =
            if values.exists() { format!("--values {}", values.display()) } else { String::new() };
        let arguments = format!("{chart} {archive} --namespace {namespace} {values}");
        let template = || self.helm(&format!("template {arguments} --kube-version 1.34.3"));
        let rendered = template();
        self.random.extend(random_fields(&rendered, &template()));
        if NEEDS_CRDS_FIRST.contains(&(chart, version)) {
            let crds = self.env.write("crds.yaml", self.helm(&format!("show crds {archive}")));
            let apply =
                ["apply", "--server-side", "--force-conflicts", "-f", crds.to_str().unwrap()];
            self.twin.kubectl(&apply).unwrap();
        }
        self.helm(&format!("upgrade --install --create-namespace {arguments}"));
        if !is_upgrade {
            self.env
                .oplift(&format!("install {archive} --namespace {namespace} {values} --no-wait"))
                .ok();
            // No simulated pod answers for an aggregated API, so the API server has to serve it itself.
            if rendered.contains("\nkind: APIService") {
                let patch = "{target: {kind: APIService}, patch: 'spec: {service: null}'}";
                self.env.patch(
                    &format!("opsub {chart}"),
                    &format!("spec: {{config: {{patches: [{patch}]}}}}"),
                );
            }
            self.env.await_installed(chart, version.trim_start_matches('v'));
            return Vec::new();
        }
        self.skipped.extend(names(&self.helm(&format!("show crds {archive}"))));
        let upgrade = format!("upgrade {chart} --chart {archive} --timeout 3m");
        let run = self.env.oplift(&upgrade);
        if run.code == Some(0) {
            return Vec::new();
        }
        let plans = self.env.oplift(&format!("history {chart} -o json")).json();
        let findings = items(&items(&plans).last().unwrap()["status"]["findings"]).iter();
        let blocks: Vec<&Value> = findings.filter(|it| it["severity"] == "block").collect();
        assert!(!blocks.is_empty(), "{run:?}");
        let field = |name| {
            blocks.iter().map(|it| it[name].as_str().unwrap().to_owned()).collect::<Vec<_>>()
        };
        self.env.oplift(&format!("{upgrade} --accept {}", field("id").join(","))).ok();
        field("check")
    }

    /// What has been added to oplift's cluster, and to Helm's.
    fn added(&self) -> [Objects; 2] {
        let mut both = [&self.env.cluster, &self.twin].map(objects);
        for (now, before) in both.iter_mut().zip(&self.before) {
            now.retain(|name, _| !before.contains_key(name) && !self.skipped.contains(name));
        }
        both
    }

    /// Returns how many objects were compared.
    fn compare(&self, version: &str) -> usize {
        let [ours, helms] = self.added();
        let differences = differences(&ours, &helms, &self.random);
        assert!(differences.is_empty(), "at {version}: {differences:#?}");
        assert!(!helms.is_empty());
        helms.len()
    }

    fn store_resources(&self, path: &Path) {
        if let Ok(resources) = std::fs::read_to_string(path) {
            self.env.apply(&resources);
            self.twin.apply(&format!("---\n{resources}")).unwrap();
        }
    }
}

/// `charts` are installed in this order into one namespace.
fn compare_with_helm(charts: &[&str], namespace: &str, versions: &[&str]) {
    let name = charts[charts.len() - 1];
    let is_chosen = name == SAMPLE || run_long_test(&format!("the charts of {name}"));
    let Some(directory) = corpus().filter(|_| is_chosen).map(|it| it.join("charts")) else {
        return;
    };
    let (env, twin) = (ClusterEnv::simulated(), Cluster::start_or_reuse().unwrap());
    let before = [&env.cluster, &twin].map(objects);
    let (random, skipped) = Default::default();
    let mut series = Series { env, twin, directory, namespace, before, random, skipped };

    let (mut counts, mut accepted) = (Vec::new(), Vec::new());
    for (step, version) in versions.iter().enumerate() {
        for chart in charts {
            accepted.extend(series.step(chart, version, step > 0));
        }
        counts.push(series.compare(version).to_string());
        if step == 0 {
            series.store_resources(&series.directory.join(format!("resources/{name}.yaml")));
        }
    }
    assert_eq!(accepted, [""; 0]);

    series.skipped.clear();
    for chart in charts.iter().rev() {
        series.helm(&format!("uninstall {chart} --namespace {namespace}"));
        series.env.oplift(&format!("uninstall {chart} --policy DeleteAll --yes --timeout 3m")).ok();
    }
    let [mut ours, helms] = series.added();
    ours.retain(|name, it| {
        !(helms.contains_key(name) && it.contains_key(KEEP) && !name.starts_with("Custom"))
    });
    assert_eq!(ours.keys().collect::<Vec<_>>(), [""; 0]);
    let accepted = if accepted.is_empty() { "none".into() } else { accepted.join(", ") };
    let (charts, versions, counts) = (charts.join(", "), versions.join(", "), counts.join(", "));
    println!("| {charts} | {versions} | {counts} | {accepted} | {} |", helms.len());
}

macro_rules! series {
    ($($test:ident: $charts:expr, $namespace:expr, $versions:expr;)*) => {$(
        #[test]
        #[ignore = "needs a cluster and Helm"]
        fn $test() {
            compare_with_helm(&$charts, $namespace, &$versions);
        }
    )*};
}

for_each_chart_series!(series);
