//! Interoperability with a real registry, crane, skopeo and Helm.

use std::fs;

use serde_json::{Value, json};
use testbed::{Program, Registry, process::Run as _};

use crate::support::{CliEnv, CliRun, TestEnv, Widget, assert_mentions, example, items, possible};

#[test]
#[ignore = "needs a registry"]
fn pushes_are_reproducible_and_crane_and_skopeo_read_them() {
    let registry = Registry::start().unwrap();
    let env = CliEnv::with_registry(registry.host());
    let tool = |program: Program, line: &str| {
        let line = line.replace("$R", registry.host());
        registry
            .command(program.path().unwrap())
            .current_dir(env.dir())
            .args(line.split(' '))
            .read()
            .unwrap()
    };
    let pushed = env.push(example("1.1.0"), "cache:a");
    env.oplift("bundle pull $R/cache:a copy --plain-http").ok();
    env.write("copy/notes.txt", "Not part of the bundle.");
    assert_eq!(env.push("copy", "cache:b"), pushed);
    assert!(pushed.ends_with(tool(Program::Crane, "digest --insecure $R/cache:a").trim()));
    env.oplift("catalog add index $R/cache:a --plain-http").ok();
    let catalog = env.oplift("catalog push index $R/index:a --plain-http").ok();
    assert_eq!(env.oplift("catalog push index $R/index:b --plain-http").ok(), catalog);

    for image in ["cache:a", "index:a"] {
        assert_mentions(
            &tool(Program::Crane, &format!("validate --insecure --remote $R/{image}")),
            &["PASS"],
        );
    }
    let inspected: Value = serde_json::from_str(&tool(
        Program::Skopeo,
        "inspect --tls-verify=false docker://$R/cache:a",
    ))
    .unwrap();
    assert_eq!(inspected["Labels"]["operators.operatorframework.io.bundle.package.v1"], "cache");
    let copy = "copy --insecure-policy --src-tls-verify=false --dest-tls-verify=false --format=v2s2 docker://$R/cache:a docker://$R/docker:a";
    tool(Program::Skopeo, copy);
    assert_eq!(
        env.oplift("bundle manifests $R/docker:a --plain-http").ok(),
        env.oplift("bundle manifests copy").ok()
    );
}

#[test]
#[ignore = "needs a registry"]
fn a_registry_with_a_private_ca_and_a_password_is_used_with_both() {
    if !possible(Registry::check_distribution()) {
        return;
    }
    let registry = Registry::start_secured().unwrap();
    let env = CliEnv::with_registry(registry.host());
    fs::copy(registry.dir().join("ca.crt"), env.dir().join("ca.crt")).unwrap();
    env.build(&Widget::new("1.0.0"));
    let push = "bundle push widget-1.0.0 $R/widget:1.0.0";
    let log_in = |password: &str| {
        env.write(
            ".docker/config.json",
            json!({"auths": {registry.host(): {"username": Registry::USER, "password": password}}})
                .to_string(),
        )
    };
    env.oplift(push).exits(3, &["--ca-file"]);
    env.oplift(&format!("{push} --ca-file ca.crt")).refused(&[
        "denied",
        "without credentials",
        ".docker/config.json",
    ]);
    log_in("wrong");
    env.oplift(&format!("{push} --ca-file ca.crt"))
        .refused(&["denied", "with the credentials from"]);
    log_in(Registry::PASSWORD);
    env.oplift(&format!("{push} --ca-file ca.crt")).ok();
    env.oplift("bundle pull $R/widget:1.0.0 out --skip-tls-verify").ok();
}

#[test]
#[ignore = "needs Helm"]
fn a_chart_is_built_with_its_crds_and_every_hook_is_accounted_for() {
    let env = CliEnv::new();
    let widget = Widget::new("1.0.0");
    let hook = |name: &str, kind: &str, events: &str| {
        format!(
            "apiVersion: v1\nkind: {kind}\nmetadata:\n  name: {name}\n  annotations:\n    helm.sh/hook: {events}\n"
        )
    };
    env.write("chart/Chart.yaml", "{apiVersion: v2, name: widget, version: 0.1.0}");
    env.write("chart/crds/widgets.yaml", widget.crd.to_string());
    env.write("chart/templates/settings.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\ndata:\n  text: {{ .Values.text | quote }}\n  cluster: {{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has \"b.example/v1/B\" }}\n");
    env.write("chart/templates/kept.yaml", hook("kept", "Secret", "pre-install"));
    env.write("chart/templates/migrate.yaml", hook("migrate", "Pod", "pre-upgrade"));
    let mut build = env.command(
        "bundle build chart --package widget --version 1.0.0 --out out --kube-version 1.29.3 --api-versions a.example/v1,b.example/v1/B --set 'text=$(true); a b'",
    );
    let run =
        CliRun::execute(build.env("PATH", Program::Helm.path().unwrap().parent().unwrap()), "");
    run.exits(
        0,
        &[
            "Pod migrate: this Helm hook (pre-upgrade) is left out",
            "Secret kept: this Helm hook (pre-install) is kept",
        ],
    );
    let objects = env.oplift("bundle manifests out -o json").json();
    let names: Vec<&Value> =
        items(&objects["items"]).iter().map(|object| &object["metadata"]["name"]).collect();
    assert_eq!(names, ["widget-system", "widgets.widget.example", "widget", "kept"]);
    assert_eq!(objects["items"][2]["data"]["text"], "$(true); a b");
    assert_eq!(objects["items"][2]["data"]["cluster"], "29 true");
}
