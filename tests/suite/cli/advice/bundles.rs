//! The advice of `bundle build` and `bundle validate`.

use std::process::Command;

use testbed::{Program, advice, process::Run as _};

use super::{follow, follow_arguments, remove, replace, told};
use crate::support::{CliEnv, CliRun, TestEnv, Widget, example};

const ANNOTATIONS: &str = "b/metadata/annotations.yaml";
const CSV: &str = "b/manifests/clusterserviceversion_cache.v1.0.0.yaml";
const CRD: &str = "b/manifests/customresourcedefinition_caches.example.oplift.dev.yaml";
const VALIDATE: &str = "bundle validate b";

/// Has the example operator's bundle in `b`.
fn with_example() -> CliEnv {
    let env = CliEnv::new();
    env.oplift(&format!("bundle build '{}' --out b", example("1.0.0"))).ok();
    env
}

#[test]
fn about_the_arguments_of_a_build() {
    let env = with_example();
    env.write("in.yaml", Widget::new("1.0.0").manifests());
    env.write("old/1.0.0/csv.yaml", env.read(CSV));
    env.write("old/1.0.0/crd.yaml", env.read(CRD));
    env.write(
        "old/cache.package.yaml",
        "{packageName: cache, channels: [{name: stable, currentCSV: cache.v1.0.0}]}",
    );
    follow_arguments(
        &env,
        &[
            ("bundle build in.yaml --out 1 --version 1.0.0 [|--package w]", "give --package"),
            ("bundle build in.yaml --out 2 --package w [|--version 1.0.0]", "give --version"),
            ("bundle build b --out 3 [--version 2.0.0|]", "leave out --version"),
            ("bundle build b --out [1|4]", "name a new directory"),
            ("bundle build b --out 5 --version [one|1.0.0]", "write a full version"),
            ("bundle build b --out 6 --package [My_DB|my-db]", "lower-case letters"),
            ("bundle build old --out 7 [|--version 1.0.0]", "versions with --version: 1.0.0"),
        ],
    );
    env.write("full/notes", "");
    follow(&env, "bundle build b --out full", "or empty this one", || remove(&env, "full/notes"));

    told(&env, "bundle build b --out 8 --replaces 0.9.0", "set them there");
    replace(&env, CSV, "\nspec:\n", "\nspec:\n  replaces: cache.v0.9.0\n");
    env.oplift("bundle build b --out 8").ok();
}

#[test]
fn about_the_files_of_a_bundle() {
    let env = with_example();
    let (csv, crd) = (env.read(CSV), env.read(CRD));

    remove(&env, CRD);
    follow(&env, VALIDATE, "is not in manifests/; add it", || drop(env.write(CRD, &crd)));

    remove(&env, CRD);
    env.write("b/manifests/crds/a.yaml", &crd);
    follow(&env, VALIDATE, "move it up", || {
        std::fs::rename(env.dir().join("b/manifests/crds/a.yaml"), env.dir().join(CRD)).unwrap();
    });

    env.write("b/manifests/a.yaml", &csv);
    let message = told(&env, VALIDATE, "one ClusterServiceVersion; remove this one");
    assert!(message.contains("manifests/a.yaml"), "{message}");
    remove(&env, "b/manifests/a.yaml");
    env.oplift(VALIDATE).ok();

    remove(&env, CSV);
    told(&env, VALIDATE, "for ordinary manifests use `oplift bundle build`");
    env.oplift("bundle build b/manifests --package cache --version 1.0.0 --out plain").ok();

    remove(&env, CRD);
    follow(&env, VALIDATE, "put the operator's objects in this directory", || {
        env.write(CSV, csv);
        env.write(CRD, &crd);
    });

    env.write("plain/manifests/copy.yaml", crd);
    env.oplift("bundle validate plain").exits(0, &["; remove one"]);
    remove(&env, "plain/manifests/copy.yaml");
    let validated = env.oplift("bundle validate plain");
    assert!(!format!("{}{}", validated.stdout, validated.stderr).contains("also defined"));

    env.write(
        "plain/manifests/role.yaml",
        "{apiVersion: rbac.authorization.k8s.io/v1beta1, kind: ClusterRole, metadata: {name: a}}",
    );
    told(&env, "bundle validate plain", "`oplift bundle build` converts CRDs and RBAC");
    env.oplift("bundle build plain --version 1.0.0 --out converted").ok();
    follow(&env, "bundle validate plain", "write it as v1", || {
        replace(&env, "plain/manifests/role.yaml", "v1beta1", "v1");
    });
}

#[test]
fn about_the_fields_of_a_bundle() {
    let env = with_example();
    let channels = "operators.operatorframework.io.bundle.channels.v1";
    let no_channel = format!("set {channels}");
    for (file, right, wrong, advice) in [
        (CSV, "version: \"1.0.0\"", "version: one", "set it to a version such as"),
        (CSV, "supported: true", "supported: false", "mark one in spec.installModes"),
        (ANNOTATIONS, "registry+v1", "helm", "mediatype.v1 to registry+v1"),
        (ANNOTATIONS, channels, "channels", &no_channel),
    ] {
        replace(&env, file, right, wrong);
        follow(&env, VALIDATE, advice, || replace(&env, file, wrong, right));
    }

    let plain = "widget-1.0.0/metadata/annotations.yaml";
    env.build(&Widget::new("1.0.0"));
    replace(&env, plain, "1.0.0", "one");
    follow(&env, "bundle validate widget-1.0.0", "set it to a version such as 1.2.3", || {
        replace(&env, plain, "one", "1.2.3");
    });
}

#[test]
#[ignore = "needs helm and kubectl"]
fn about_charts_and_kustomizations() {
    if !testbed::run_long_test("advice that needs helm and kubectl") {
        return;
    }
    let env = CliEnv::new();
    let account = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: a}\n";
    let build = |rest| format!("bundle build --version 1.0.0 {rest}");

    env.write("base/account.yaml", account);
    env.write("base/kustomization.yaml", "resources: [account.yaml]");
    let message = told(&env, &build("base --package p --out 1"), "to the source `-`");
    let mut kubectl = Command::new(Program::Kubectl.path().unwrap());
    kubectl.env_clear().current_dir(env.dir());
    let words = advice::commands(&message).next().unwrap().split(' ').skip(1);
    let manifests = kubectl.args(words).read().unwrap();
    env.oplift_with_input(&build("- --package p --out 1"), &manifests).ok();

    env.write("chart/Chart.yaml", "{apiVersion: v2, name: p, version: 1.0.0}");
    env.write("chart/templates/account.yaml", account);
    told(&env, &build("chart --out 2"), "a Helm chart names no package; give --package");
    follow(&env, &build("chart --out 2 --package p"), "install Helm", || {
        let bin = env.dir().join("bin");
        std::fs::create_dir(&bin).unwrap();
        std::os::unix::fs::symlink(Program::Helm.path().unwrap(), bin.join("helm")).unwrap();
    });
}

#[test]
#[cfg(target_os = "linux")]
fn about_yaml_that_is_too_deep_for_the_memory() {
    let env = CliEnv::new();
    let deep = format!("{}{}", "[".repeat(9000), "]".repeat(9000));
    let json = format!(
        r#"{{"apiVersion": "a.example/v1", "kind": "Deep", "metadata": {{"name": "a"}}, "spec": {deep}}}"#
    );
    env.write("deep.yaml", json.replace('"', ""));
    env.write("deep.json", json);
    let build = |file: &str| {
        let oplift =
            env.command(&format!("bundle build {file} --package p --version 1.0.0 --out b"));
        // Room for the heap and for a stack on each core, and not for the YAML parser's stack.
        let mebibytes = 320 + 64 * std::thread::available_parallelism().unwrap().get().min(8);
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!(r#"ulimit -d {} && exec "$@""#, mebibytes << 10), "sh"]);
        limited.arg(oplift.get_program()).args(oplift.get_args()).current_dir(env.dir());
        limited.env("HOME", env.dir());
        CliRun::execute(&mut limited, "")
    };
    build("deep.yaml").refused(&["write it as JSON"]);
    build("deep.json").ok();
}
