//! Chart repositories and OCI charts, as `catalog mirror` reads and copies them.

use std::fs;

use serde_json::{Value, json};
use testbed::{ChartRepository, Program, Registry, Signature, Signer, process::Run as _};

use crate::support::{Chart, CliEnv, TestEnv, Widget, items, mock_registry::MockRegistry, yaml};

fn chart(version: &str) -> Vec<u8> {
    ChartRepository::empty_chart("db", version).unwrap()
}

fn repository(versions: &[&str]) -> ChartRepository {
    let repository = ChartRepository::start().unwrap();
    for version in versions {
        repository.add("db", version, chart(version));
    }
    repository
}

fn dry_run(source: &str) -> String {
    format!("catalog mirror {source} ./copy --dry-run --plain-http -o json")
}

fn tags(rows: &Value) -> Vec<&str> {
    items(rows)
        .iter()
        .map(|row| row["image"].as_str().unwrap().rsplit(':').next().unwrap())
        .collect()
}

#[test]
fn a_login_and_a_query_go_only_to_the_repository_and_are_never_shown() {
    let (env, own, other) = (CliEnv::new(), repository(&["1.0.0", "2.0.0"]), repository(&[]));
    own.require_login("me", "p@ss");
    own.redirect("/db-2.0.0.tgz", &format!("{}/hop", other.url()));
    other.redirect("/hop", "/moved.tgz");
    other.put("/moved.tgz", chart("2.0.0"));
    own.list(json!({"name": "db", "version": "3.0.0", "urls": [other.url() + "/3.tgz"]}));
    other.put("/3.tgz", chart("3.0.0"));
    let with = |password| own.url().replace("//", &format!("//me:{password}@")) + "?sig=hidden";

    env.oplift(&dry_run(&own.url())).refused(&["without a login", "https://USER:PASSWORD@HOST"]);
    let wrong = env.oplift(&dry_run(&with("guess")));
    assert!(!wrong.stderr.contains("guess") && !wrong.stderr.contains("hidden"), "{wrong:?}");
    wrong.refused(&["index.yaml denied access with the login from the URL"]);

    own.take_requests();
    assert_eq!(tags(&env.oplift(&dry_run(&with("p%40ss"))).json()), ["1.0.0", "2.0.0", "3.0.0"]);
    assert!(own.take_requests().iter().all(|request| request.target.ends_with("?sig=hidden")));
    let foreign = other.take_requests();
    assert_eq!(foreign.len(), 3);
    for leak in ["authorization", "hidden"] {
        assert!(!format!("{foreign:?}").contains(leak), "{foreign:?}");
    }
}

#[test]
fn what_a_repository_gets_wrong_is_named() {
    let (env, repository) = (CliEnv::new(), repository(&[]));
    let mirror = || env.oplift(&dry_run(&repository.url()));
    mirror().refused(&["index.yaml answers 404", "helm repo add"]);
    repository.put("/index.yaml", "<!DOCTYPE html>");
    mirror().refused(&["it is a web page"]);

    repository.add("db", "1.0.0", chart("1.0.0"));
    repository.put("/db-1.0.0.tgz", chart("1.0.1"));
    mirror().refused(&["db-1.0.0.tgz has the digest", "spec.ignoreIndexDigests"]);
    repository.add("db", "1.0.0", chart("1.0.1"));
    mirror().refused(&["listed as db 1.0.0, but holds db 1.0.1"]);
    repository.add("db", "1.0.0", b"<html>".repeat(200));
    mirror().refused(&["not an intact chart archive"]);

    repository.add("db", "1.0.0", chart("1.0.0"));
    mirror().ok();
    repository.take_requests();
    mirror().ok();
    assert_eq!(repository.take_requests().len(), 1, "the archive is cached");
    let misnamed = env.oplift(&format!("{} -p cache", dry_run(&repository.url())));
    misnamed.refused(&["its charts are: db"]);

    let key = rcgen::KeyPair::generate().unwrap().public_key_pem();
    env.write("key.pub", key);
    let verified = env.oplift(&format!("{} --key key.pub", dry_run(&repository.url())));
    verified.refused(&["db-1.0.0.tgz cannot be verified"]);
    repository.redirect("/index.yaml", "/index.yaml");
    mirror().refused(&["redirects without end"]);
    env.oplift(&dry_run("http://$R")).exits(3, &["cannot be reached"]);
}

#[test]
fn oci_charts_are_indexed_without_their_archives() {
    let registry = MockRegistry::start();
    let env = CliEnv::with_registry(&registry.host);
    let current = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
    let versions = [("1.0.0", current), ("v2.0.0", "application/tar+gzip"), ("3.0.0+a", current)];
    let layers = versions.map(|(version, media_type)| {
        let layer = registry.store().add_chart("db", version, media_type, chart(version));
        layer["digest"].as_str().unwrap().to_owned()
    });
    let rows = env.oplift(&format!("{} -p 'db@>=2'", dry_run("oci://$R/db"))).json();
    assert_eq!(tags(&rows), ["3.0.0_a", "v2.0.0"]);
    assert!(!registry.store().requests.iter().any(|request| request.is("GET", &layers[0])));

    let repository = repository(&[]);
    let url = format!("oci://{}/db", registry.host);
    repository.list(json!({"name": "db", "version": "v2.0.0", "urls": [url], "digest": layers[1]}));
    assert_eq!(tags(&env.oplift(&dry_run(&repository.url())).json()), ["2.0.0"]);
    repository.list(json!({"name": "db", "version": "v2.0.0", "urls": [url], "digest": layers[0]}));
    env.oplift(&dry_run(&repository.url())).refused(&["the repository's index states"]);
}

#[test]
#[ignore = "needs Helm, cosign and a registry"]
fn mirrored_charts_keep_their_signatures_and_helm_pulls_them() {
    let registry = Registry::start().unwrap();
    let (env, host) = (CliEnv::with_registry(registry.host()), registry.host());
    let helm = |line: String| {
        let mut helm = registry.command(Program::Helm.path().unwrap());
        helm.current_dir(env.dir()).args(line.split(' ')).arg("--plain-http").read().unwrap();
    };
    let mirror = |source: &str| {
        env.oplift(&format!("catalog mirror {source} ./copy --plain-http")).ok();
        let printed = env.oplift("catalog mirror ./copy $R/mirror --plain-http").ok();
        fs::remove_dir_all(env.dir().join("copy")).unwrap();
        yaml(&printed)["spec"]["repositories"][0].as_str().unwrap().to_owned()
    };

    let repository = repository(&["v1.0.0+a"]);
    let copy = mirror(&repository.url());
    helm(format!("pull oci://{copy} --version v1.0.0+a"));
    assert_eq!(fs::read(env.dir().join("db-v1.0.0+a.tgz")).unwrap(), chart("v1.0.0+a"));

    helm(format!("push db-v1.0.0+a.tgz oci://{host}/charts"));
    let signer = Signer::new(&registry).unwrap();
    env.write("key.pub", signer.public_key().unwrap());
    env.oplift(&dry_run("oci://$R/charts/db --key key.pub")).refused(&["it has no signature"]);
    signer.sign(&registry, &format!("{host}/charts/db:v1.0.0_a"), Signature::Tag).unwrap();
    let copy = mirror("oci://$R/charts/db --key key.pub");
    signer.verify(&registry, &format!("{copy}:v1.0.0_a"), Signature::Tag).unwrap();
}

#[test]
#[ignore = "needs Helm"]
fn the_images_of_a_charts_default_values_are_mirrored_and_the_rest_is_left_to_the_user() {
    let (registry, repository) = (MockRegistry::start(), repository(&[]));
    let env = CliEnv::with_registry(&registry.host);
    let [operator, job, other] = ["operator", "job", "other"].map(|name| {
        env.push(env.build(&Widget::new("1.0.0")), &format!("{name}:1"));
        format!("{}/{name}:1", registry.host)
    });
    let publish = |chart: Chart| {
        let files = oplift_format::files::read(
            &env.dir().join(chart.write(&env)),
            oplift_format::limits::CHART,
            |_| true,
        );
        let archive = oplift_format::chart::Archive::from_files(&files.unwrap()).unwrap();
        repository.add("widget", "1.0.0", archive.bytes().into());
    };
    let mirror = |more: &str| env.oplift(&format!("{} {more}", dry_run(&repository.url())));
    let related = |more: &str| {
        let rows = mirror(more).json();
        let rows = items(&rows).iter().filter(|it| it["role"] == "related");
        rows.map(|it| it["image"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let chart = Chart::new(&Widget::new("1.0.0").running(&operator))
        .hook("job", "{helm.sh/hook: pre-upgrade}")
        .file("values.yaml", &format!("job: {job}"));
    publish(chart.clone());
    mirror("").exits(0, &["without its images", "install Helm"]);
    env.add_helm();
    assert_eq!(related(""), [&*job, &operator]);
    assert_eq!(related(&format!("--skip-image {job} --image {other}")), [&*operator, &other]);
    registry.store().tags.remove("job:1");
    mirror("").refused(&["job:1", "--skip-image"]);

    publish(chart.file("templates/strict.yaml", r#"{{ required "give a name" .Values.name }}"#));
    mirror("").exits(0, &["widget 1.0.0", "give a name", "name each with --image"]);
    assert_eq!(related(&format!("--image {operator}")), [operator]);
}
