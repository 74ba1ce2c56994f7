//! Small operators in any number, and three ways to install them.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use testbed::Program;
use testbed::process::Run;

use super::BenchEnv;

/// A CRD, an account, a role, a binding and a Deployment, in a namespace of the same name.
pub(super) struct Operator(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tool {
    Kubectl,
    Helm,
    Oplift,
}

impl Operator {
    pub fn name(&self) -> String {
        format!("op{}", self.0)
    }

    pub fn write_chart(&self, env: &BenchEnv) -> Result<PathBuf> {
        let name = self.name();
        let chart = env.cluster.dir().join("charts").join(&name);
        fs::create_dir_all(chart.join("templates"))?;
        let metadata = json!({"apiVersion": "v2", "name": name, "version": "1.0.0"});
        fs::write(chart.join("Chart.yaml"), metadata.to_string())?;
        fs::write(chart.join("templates/all.yaml"), self.manifests())?;
        Ok(chart)
    }

    fn manifests(&self) -> String {
        let name = self.name();
        let group = format!("{name}.example");
        let labels = json!({"app": name});
        let global = json!({"name": name});
        let local = json!({"name": name, "namespace": name, "labels": labels});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let pod = json!({"serviceAccountName": name, "containers": [{"name": "operator", "image": "registry.example/operator:1.0.0"}]});
        let rbac = "rbac.authorization.k8s.io";
        stream([
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("widgets.{group}")},
                "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": local}),
            json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": global,
                "rules": [{"apiGroups": [group], "resources": ["widgets"], "verbs": ["get"]}]}),
            json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": global,
                "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": name}]}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": local,
                "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}}),
        ])
    }
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Kubectl, Self::Helm, Self::Oplift];

    /// How its `User-Agent` begins. The simulated kubelet's is kubectl's too.
    pub fn agent(self) -> &'static str {
        match self {
            Self::Kubectl => "kubectl/",
            Self::Helm => "Helm/",
            Self::Oplift => "oplift/",
        }
    }

    /// Installs them side by side, each with commands of its own, and returns the time until all are ready.
    pub fn install(self, env: &BenchEnv, operators: &[Operator]) -> Result<Duration> {
        let began = Instant::now();
        thread::scope(|scope| {
            let installs: Vec<_> = operators
                .iter()
                .map(|operator| scope.spawn(move || self.install_one(env, operator)))
                .collect();
            installs.into_iter().try_for_each(|install| {
                install.join().map_err(|_| anyhow!("an install panicked"))?
            })
        })?;
        Ok(began.elapsed())
    }

    fn install_one(self, env: &BenchEnv, operator: &Operator) -> Result<()> {
        let name = operator.name();
        let wait = |what: &str, condition: &str| {
            let object = format!("{what}/{name}");
            let condition = format!("--for=condition={condition}");
            env.cluster.kubectl(&[
                "wait",
                &object,
                &condition,
                "--namespace",
                &name,
                "--timeout=5m",
            ])
        };
        match self {
            Self::Kubectl => env
                .cluster
                .apply(&operator.manifests())
                .and_then(|_| wait("deployments.v1.apps", "Available")),
            Self::Helm => {
                let mut helm = env.cluster.command(Program::Helm.path()?);
                helm.args(["install", &name, "--namespace", &name, "--wait"])
                    .arg(env.cluster.dir().join("charts").join(&name))
                    .read()
            }
            Self::Oplift => env
                .apply("Subscription", &name, &json!({}))
                .and_then(|()| wait("subscriptions.v1alpha1.oplift.dev", "Ready")),
        }
        .map(drop)
    }
}

/// Writes a chart of each, and makes the Catalog of their bundles.
pub(super) fn publish(env: &BenchEnv, operators: &[Operator]) -> Result<()> {
    let mut images = Vec::new();
    for operator in operators {
        let name = operator.name();
        operator.write_chart(env)?;
        env.oplift(&format!(
            "bundle build charts/{name}/templates --package {name} --version 1.0.0 --out {name}"
        ))
        .read()?;
        images.push(
            env.oplift(&format!("bundle push {name} $R/bundles --plain-http"))
                .read()?
                .trim()
                .to_owned(),
        );
    }
    env.oplift("catalog add index --plain-http").args(images).read()?;
    env.oplift("catalog push index $R/index --plain-http").read()?;
    env.apply("Catalog", "main", &json!({"image": "$R/index", "plainHTTP": true}))?;
    env.cluster.kubectl(&["wait", "opcat/main", "--for=condition=Ready"]).map(drop)
}

/// Those of the operators of these numbers.
pub(super) fn add_namespaces(env: &BenchEnv, numbers: Range<usize>) -> Result<()> {
    let namespace = |number| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": Operator(number).name()}});
    if !numbers.is_empty() {
        env.cluster.apply(&stream(numbers.map(namespace)))?;
    }
    Ok(())
}

/// Indented, so that Helm meets no `}}`.
pub(super) fn stream(objects: impl IntoIterator<Item = Value>) -> String {
    objects.into_iter().flat_map(|object| ["---\n".to_owned(), format!("{object:#}\n")]).collect()
}
