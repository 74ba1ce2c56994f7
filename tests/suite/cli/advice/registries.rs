//! The advice of the commands that push, pull and mirror.

use std::{
    fs,
    io::Write,
    os::unix::{fs::PermissionsExt, process::CommandExt},
};

use anyhow::Context;
use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use super::{advised_command, follow, follow_arguments, remove, told};
use crate::support::{
    CliEnv, CliRun, TestEnv, Widget, assert_mentions,
    mock_registry::{MockRegistry, reply},
    possible,
};

const PUSH: &str = "bundle push widget-1.0.0 $R/widget:1.0.0 --plain-http";

/// The widget's own image is on the same registry, which lacks it.
fn published() -> (MockRegistry, CliEnv) {
    let registry = MockRegistry::start();
    let env = CliEnv::with_registry(&registry.host);
    env.publish(&Widget::new("1.0.0").running(&format!("{}/operator:1", registry.host)));
    (registry, env)
}

#[test]
fn about_reaching_a_registry() {
    let (_registry, env) = published();
    env.write("file", "");
    follow_arguments(
        &env,
        &[
            ("bundle pull $R/widget:1.0.0 1 [|--plain-http]", "without TLS --plain-http"),
            ("bundle pull [127.0.0.1:1|$R]/widget:1.0.0 2 --plain-http", "check the address"),
            ("bundle pull $R/[wigdet|widget]:1.0.0 3 --plain-http", "check the name"),
            ("bundle pull [http://|]$R/widget:1.0.0 4 --plain-http", "write it like registry."),
            (
                "bundle pull $R/widget:1.0.0 5 --plain-http --cache-dir [file|other]",
                "choose another directory with --cache-dir",
            ),
        ],
    );
    follow(&env, "bundle pull $R/widget:2 6 --plain-http", "or push it", || {
        env.push("widget-1.0.0", "widget:2");
    });
}

/// Only a user who is not in the password file has no home directory.
#[test]
fn about_a_missing_home_directory() {
    let (_registry, env) = published();
    let as_stranger = |line: &str| {
        let mut command = env.command(line);
        command.env_remove("HOME").uid(54_321);
        command
    };
    fs::set_permissions(env.dir(), fs::Permissions::from_mode(0o777)).unwrap();
    let can_run =
        || as_stranger("--version").output().map(drop).context("only root can change its user");
    if !testbed::run_long_test("running as a user with no home") || !possible(can_run()) {
        return;
    }
    let pull = |rest| {
        CliRun::execute(
            &mut as_stranger(&format!("bundle pull $R/widget:1.0.0 out --plain-http {rest}")),
            "",
        )
    };
    pull("").refused(&["give --cache-dir"]);
    pull("--cache-dir cache").ok();
}

#[test]
fn about_pushing_again() {
    let (registry, env) = published();
    let layer = registry.store().manifest("widget:1.0.0")["layers"][0]["digest"].take();
    let layer = layer.as_str().unwrap();
    let intact = registry.store().content[layer].clone();
    let push = || drop(env.oplift(PUSH).ok());
    let pull =
        |out| format!("bundle pull $R/widget:1.0.0 {out} --plain-http --cache-dir cache-{out}");

    registry.store().content.insert(layer.into(), intact.slice(..9));
    follow(&env, &pull("short"), "push it again", push);

    registry.store().content.insert(layer.into(), vec![0; intact.len()].into());
    follow(
        &env,
        &pull("corrupt"),
        "delete that content from the registry, and push it again",
        || {
            registry.store().content.remove(layer);
            push();
        },
    );

    let unknown = "bundle push widget-1.0.0 $R/new:1 --plain-http";
    registry
        .intercept(|request, _| request.uri.path().contains("/new/").then(|| reply(404, &[], "")));
    env.oplift(unknown).refused(&["check the name, or create the repository"]);
    registry.intercept(|_, _| None);
    env.oplift(unknown).ok();

    env.write("widget-1.0.0/metadata/note", "new");
    registry.intercept(|request, _| request.is("PUT", "/uploads/").then(|| reply(201, &[], "")));
    follow(&env, PUSH, "push again", || registry.intercept(|_, _| None));
}

#[test]
fn about_publishing_a_catalog() {
    let (_registry, env) = published();
    let add = "catalog add index $R/widget:1.0.0 --plain-http";
    env.write("index/.indexignore", "");
    told(&env, "validate $R/widget:1.0.0 --plain-http", "into a catalog with `oplift catalog add`");
    follow(
        &env,
        "catalog push index $R/index --plain-http",
        "add some with `oplift catalog add`",
        || {
            env.oplift(add).ok();
        },
    );
    env.oplift("validate $R/index --plain-http").ok();

    env.publish(&Widget::new("1.0.0").never_ready());
    follow(&env, add, "or remove the old entry first", || {
        remove(&env, "index/widget/catalog.yaml")
    });

    env.publish(&Widget::new("1.0.0"));
    told(&env, add, "give this one a new version");
    env.oplift(&format!("catalog add index {} --plain-http", env.publish(&Widget::new("1.0.1"))))
        .ok();
}

#[test]
fn about_mirroring() {
    let (registry, env) = published();
    env.oplift("catalog add index $R/widget:1.0.0 --plain-http").ok();
    told(&env, "catalog mirror index ./1", "first publish it with `oplift catalog push`");
    env.oplift("catalog push index $R/index --plain-http").ok();
    env.oplift("catalog push index $R/other --plain-http").ok();
    let mirror = |rest| format!("catalog mirror --plain-http --skip-image $R/operator {rest}");
    follow_arguments(
        &env,
        &[
            (
                "catalog mirror $R/index ./1 --plain-http [|--skip-image $R/operator]",
                "use --skip-image",
            ),
            (&mirror("$R/other [./1|./2]"), "choose another destination"),
            (&mirror("$R/index mirror.tar[.gz|]"), "name it like mirror.tar"),
            (&mirror("$R/index [|./]mirror"), "or like ./mirror"),
            (&mirror("$R/index ./3 -p [widgt|widget]"), "did you mean widget?"),
            (&mirror("$R/index ./4 -p widget@[2|1.0.0]"), "choose from: 1.0.0"),
        ],
    );

    let archive = fs::read(env.dir().join("mirror.tar")).unwrap();
    env.write("copy.tar", &archive[..=archive.len() / 2]);
    follow(&env, "catalog mirror copy.tar ./8", "copy it again", || {
        env.write("copy.tar", &archive);
    });

    let mut compressed = GzEncoder::new(Vec::new(), Compression::fast());
    compressed.write_all(&archive).unwrap();
    env.write("copy.tar", compressed.finish().unwrap());
    follow(&env, "catalog mirror copy.tar ./9", "or decompress it", || {
        env.write("copy.tar", &archive);
    });

    let message = told(&env, &mirror("$R/index ./5 -p unheard-of"), "names them");
    let listed = env.oplift(&format!("{} $R/index --plain-http", advised_command(&message))).ok();
    assert_mentions(&listed, &["widget"]);

    let retired = json!({"schemaVersion": 1, "mediaType": "application/json", "fsLayers": []});
    registry.store().tag("operator:1", &retired);
    follow(&env, "catalog mirror $R/index ./7 --plain-http", "again with a newer tool", || {
        env.push("widget-1.0.0", "operator:1");
    });

    // The directory `4` was made with `--package`.
    told(&env, "catalog mirror ./1 ./6 -p widget", "--key when you make it");
    env.oplift("catalog mirror ./4 ./6").ok();
}

#[test]
fn about_choosing_a_cluster() {
    // No cluster answers, so the advice has worked when the error names the chosen one.
    let env = CliEnv::new();
    let unreachable = |run: CliRun| run.exits(3, &["cannot reach the cluster at 127.0.0.1:1"]);
    env.write("mine", "{contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: 'http://127.0.0.1:1'}}]}");
    told(&env, "status", "check --kubeconfig, --context and KUBECONFIG");
    unreachable(env.oplift("status --kubeconfig mine --context c"));
    unreachable(CliRun::execute(env.command("status --context c").env("KUBECONFIG", "mine"), ""));
}

#[test]
fn about_the_bundles_of_a_template() {
    let (_registry, env) = published();
    env.push(env.build(&Widget::new("1.0.0+again")), "widget:again");
    let list = |tags: &[&str]| {
        let image = |tag| json!({"image": format!("{}/widget:{tag}", env.host())});
        let bundles: Vec<_> = tags.iter().map(image).collect();
        let template = json!({"schema": "olm.semver", "generateMinorChannels": true, "stable": {"bundles": bundles}});
        env.write("semver.json", template.to_string());
    };
    list(&["1.0.0", "again"]);
    let line = "render-template semver.json --plain-http";
    follow(&env, line, "build metadata aside; remove one", || list(&["again"]));
}

/// oplift serves a package with two deprecation documents, but a filtered catalog must suit OLM too.
#[test]
fn about_a_filter_with_an_invalid_result() {
    let (registry, env) = published();
    let image = format!("{}/operator:1", registry.host);
    env.publish(&Widget::for_package("gadget", "1.0.0").running(&image));
    env.oplift("catalog add index $R/widget:1.0.0 $R/gadget:1.0.0 --plain-http").ok();
    let deprecation = "---\n{schema: olm.deprecations, package: widget, entries: [{reference: {schema: olm.package}, message: old}]}\n";
    env.write("index/widget/old.yaml", deprecation.repeat(2));
    env.oplift("catalog push index $R/index --plain-http").ok();
    let mirror =
        |rest| format!("catalog mirror --plain-http --skip-image $R/operator $R/index {rest}");
    follow_arguments(
        &env,
        &[
            (&mirror("./1 -p [widget|gadget]"), "would not be valid"),
            (
                &mirror("./2 -p widget [|--keep-catalog]"),
                "Choose otherwise, or give --keep-catalog",
            ),
        ],
    );
}
