//! Catalogs: polling, faults, and the choice between several.

use serde_json::json;
use testbed::{AuditEntry, ChartRepository};

use crate::support::{
    CliEnv, ClusterEnv, TestEnv, Widget, assert_mentions, condition,
    mock_registry::{MockRegistry, RegistryRequest, reply},
    wait,
};

/// Adds widgets to the catalog in `directory`, and pushes it as `$R/<directory>:latest`.
fn publish_catalog(env: &impl TestEnv, directory: &str, widgets: &[Widget]) {
    let images: Vec<String> = widgets.iter().map(|widget| env.publish(widget)).collect();
    env.oplift(&format!("catalog add {directory} {} --plain-http", images.join(" "))).ok();
    env.oplift(&format!("catalog push {directory} $R/{directory}:latest --plain-http")).ok();
}

#[test]
#[ignore = "needs a cluster"]
fn the_last_good_content_survives_a_bad_catalog_an_outage_and_a_restart() {
    let mut env = ClusterEnv::simulated();
    publish_catalog(&env, "index", &[Widget::new("1.0.0")]);
    env.catalog("main", "image: '$R/index:latest'");
    env.await_reason("opcat main", "Loaded");
    let good = env.find("opcat main")["status"].clone();
    assert_eq!(json!([good["packages"], good["bundles"]]), json!([1, 1]));

    env.write("layer/configs/widget/catalog.yaml", "schema: [");
    let mut bad_push = env.cluster.command("sh");
    let script =
        "tar -cf layer.tar -C layer configs && crane append --insecure -b $0 -t $0 -f layer.tar";
    testbed::process::Run::read(bad_push.current_dir(env.dir()).args([
        "-c",
        script,
        &format!("{}/index:latest", env.host()),
    ]))
    .unwrap();
    assert_mentions(
        &env.await_reason("opcat main", "InvalidContent"),
        &["widget/catalog.yaml", "last good content"],
    );

    env.stop_controller();
    env.start_controller("--cache-dir empty");
    env.oplift("install widget").ok();
    env.cluster.registry().stop().unwrap();
    assert_mentions(&env.await_reason("opcat main", "RegistryUnreachable"), &["last good content"]);
    let catalog = env.find("opcat main");
    assert_eq!(
        (&catalog["status"]["digest"], &condition(&catalog, "Serving")["status"]),
        (&good["digest"], &json!("True"))
    );
    env.await_installed("widget", "1.0.0");

    env.cluster.registry().resume().unwrap();
    publish_catalog(&env, "index", &[Widget::new("1.1.0")]);
    env.await_installed("widget", "1.1.0");
    env.await_reason("opcat main", "Loaded");
}

#[test]
#[ignore = "needs a cluster"]
fn an_unchanged_source_costs_one_request_a_poll_and_a_moved_tag_is_not_installed_stale() {
    let env = ClusterEnv::simulated();
    let registry = MockRegistry::start();
    let cli = CliEnv::with_registry(&registry.host);
    publish_catalog(&cli, "index", &[Widget::new("1.0.0"), Widget::new("1.1.0")]);
    env.catalog("image", &format!("image: '{}/index:latest'", registry.host));
    env.catalog("tags", &format!("priority: 1, repositories: ['{}/widget']", registry.host));
    for name in ["opcat image", "opcat tags"] {
        env.await_reason(name, "Loaded");
    }
    let polls = [("HEAD", "/index/manifests/latest"), ("GET", "/widget/tags/list")];
    let await_polls = || {
        registry.store().requests.clear();
        for (method, path) in polls {
            wait("two polls", || {
                registry.store().requests.iter().filter(|it| it.is(method, path)).count() >= 2
            });
        }
    };
    await_polls();
    let offset = env.audit_offset();
    await_polls();
    let is_poll =
        |request: &RegistryRequest| polls.iter().any(|(method, path)| request.is(method, path));
    let requests = registry.store().requests.clone();
    assert!(!requests.is_empty() && requests.iter().all(is_poll), "{requests:#?}");
    assert!(!env.requests_since(offset).iter().any(AuditEntry::is_oplift_request));

    let pushed = cli.publish(&Widget::new("1.1.0").running("registry.example/fixed"));
    env.subscribe("widget", "");
    let digest = env.await_installed("widget", "1.1.0")["status"]["installed"]["digest"].take();
    assert!(pushed.ends_with(digest.as_str().unwrap()));
}

#[test]
#[ignore = "needs a cluster"]
fn priority_decides_a_tie_is_an_error_and_an_operator_keeps_its_source() {
    let env = ClusterEnv::simulated();
    publish_catalog(&env, "first", &[Widget::new("1.0.0")]);
    publish_catalog(&env, "second", &[Widget::new("1.0.0"), Widget::new("1.1.0")]);
    for name in ["first", "second"] {
        env.catalog(name, &format!("image: '$R/{name}:latest'"));
        env.await_reason(&format!("opcat {name}"), "Loaded");
    }
    env.subscribe("widget", "");
    env.await_not_ready("widget", "AmbiguousCatalog", &["first, second", "spec.catalog"]);
    env.patch("opcat first", "spec: {priority: 1}");
    env.await_installed("widget", "1.0.0");

    env.delete("opcat first");
    env.await_condition("opsub widget", "UpgradeAvailable", "CatalogUnavailable");
    env.await_installed("widget", "1.0.0");
    env.oplift("upgrade widget --catalog second").ok();
    assert_eq!(env.await_installed("widget", "1.1.0")["status"]["installed"]["catalog"], "second");
}

#[test]
#[ignore = "needs a cluster"]
fn a_paged_tag_list_is_read_to_its_end() {
    let env = ClusterEnv::simulated();
    let registry = MockRegistry::start();
    let cli = CliEnv::with_registry(&registry.host);
    for version in ["1.0.0", "1.1.0"] {
        cli.publish(&Widget::new(version));
    }
    cli.push(cli.build(&Widget::new("1.2.0")), "widget:v1.2.0");
    registry.intercept(|request, _| {
        let (tags, next) = match request.uri.query() {
            None => {
                (json!(["1.0.0", "latest"]), "</v2/widget/tags/list?last=latest>; rel=\"next\"")
            }
            Some("last=latest") => (json!(["1.1.0", "sha256-0.sig"]), "<?last=sig>; rel=\"next\""),
            Some(_) => (json!(["v1.2.0"]), ""),
        };
        request
            .is("GET", "tags/list")
            .then(|| reply(200, &[("link", next)], json!({"tags": tags}).to_string()))
    });
    env.catalog("main", &format!("repositories: ['{}/widget']", registry.host));
    env.await_reason("opcat main", "Loaded");
    assert_eq!(env.find("opcat main")["status"]["bundles"], 3);
}

#[test]
#[ignore = "needs a cluster"]
fn a_pull_secret_is_rotated_without_a_restart_and_serves_one_catalog() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let env = ClusterEnv::simulated();
    let registry = MockRegistry::start();
    CliEnv::with_registry(&registry.host).publish(&Widget::new("1.0.0"));
    let require = |password: &str| {
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("robot:{password}")));
        let (token, challenge) = (
            format!("token-for-{password}"),
            format!("Bearer realm=\"http://{}/token\",service=\"s\"", registry.host),
        );
        registry.intercept(move |request, _| {
            match (request.uri.path(), request.header("authorization")) {
                ("/token", given) if given == login => {
                    Some(reply(200, &[], json!({"token": token}).to_string()))
                }
                ("/token", _) | (_, "") => {
                    Some(reply(401, &[("www-authenticate", &challenge)], ""))
                }
                (_, given) => (!given.ends_with(&token)).then(|| reply(403, &[], "")),
            }
        });
    };
    let store = |password: &str| {
        let config =
            json!({"auths": {&registry.host: {"username": "robot", "password": password}}})
                .to_string();
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pull", "namespace": "oplift-system"},
            "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config}});
        env.apply(&secret.to_string());
    };
    require("hunter1");
    let source = format!("repositories: ['{}/widget']", registry.host);
    env.catalog("private", &format!("{source}, pullSecretRef: {{name: pull}}"));
    assert_mentions(
        &env.await_reason("opcat private", "InvalidSpec"),
        &["oplift-system/pull", "does not exist"],
    );
    store("hunter1");
    env.await_reason("opcat private", "Loaded");
    env.catalog("curious", &source);
    assert_mentions(
        &env.await_reason("opcat curious", "RegistryError"),
        &["denied", "no spec.pullSecretRef"],
    );

    require("hunter2");
    assert_mentions(
        &env.await_reason("opcat private", "RegistryError"),
        &["denied", "Secret pull"],
    );
    store("hunter2");
    env.await_reason("opcat private", "Loaded");
    env.oplift("install widget --catalog private").ok();
    let visible = [env.controller_log(), env.kubectl("get oplift,events -o yaml")].concat();
    assert!(!visible.contains("hunter"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_chart_repository_is_polled_with_its_login_and_keeps_its_last_good_index() {
    let env = ClusterEnv::simulated();
    let repository = ChartRepository::start().unwrap();
    repository.require_login("me", "hunter2");
    let list = |name: &str, version: &str| {
        let urls = ["chart.tgz"];
        repository
            .list(json!({"name": name, "version": version, "appVersion": "v7", "urls": urls}));
    };
    list("db", "1.0.0");
    list("web", "1.0.0");
    let catalog = |spec: &str| {
        format!(
            "{{apiVersion: oplift.dev/v1alpha1, kind: Catalog, metadata: {{name: main}}, spec: {{{spec}}}}}"
        )
    };
    for (spec, refusal) in [
        ("image: a.example/a, helmRepository: 'http://a.example'", "exactly one"),
        ("image: a.example/a, charts: [db]", "spec.charts selects"),
    ] {
        assert_mentions(&format!("{:#}", env.try_apply(&catalog(spec)).unwrap_err()), &[refusal]);
    }

    let url = repository.url();
    env.apply(&catalog(&format!("helmRepository: '{url}', charts: [db, typo], pollInterval: 1s")));
    assert_mentions(&env.await_reason("opcat main", "RegistryError"), &["spec.pullSecretRef"]);
    env.apply("{apiVersion: v1, kind: Namespace, metadata: {name: oplift-system}}");
    env.kubectl("create secret generic login -n oplift-system --from-literal=username=me --from-literal=password=hunter2");
    env.patch("opcat main", "{spec: {pullSecretRef: {name: login}}}");
    assert_mentions(&env.await_reason("opcat main", "InvalidContent"), &["the chart typo"]);
    env.patch("opcat main", "{spec: {charts: [db]}}");
    env.await_reason("opcat main", "Loaded");
    repository.take_requests();
    wait("a conditional request", || repository.take_requests().iter().any(|it| it.status == 304));

    list("db", "1.1.0");
    env.await_object("opcat main", |catalog| catalog["status"]["bundles"] == 2);
    assert!(!env.oplift("search").exits(0, &["db", "1.1.0 (app v7)"]).contains("web"));
    assert_eq!(env.oplift("info db -o json").json()["appVersions"]["1.0.0"], "v7");

    repository.put("/index.yaml", "entries: [");
    assert_mentions(&env.await_reason("opcat main", "InvalidContent"), &["last good content"]);
    drop(repository);
    env.await_reason("opcat main", "RegistryUnreachable");
    assert_eq!(env.find("opcat main")["status"]["bundles"], 2);
    assert!(!env.controller_log().contains("hunter2"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_failing_poll_makes_at_most_three_attempts_in_thirty_seconds_however_often_it_is_triggered() {
    let env = ClusterEnv::simulated();
    let [limited, broken, locked] = [(); 3].map(|()| MockRegistry::start());
    limited.intercept(|_, _| Some(reply(429, &[("retry-after", "3600")], "")));
    broken.intercept(|_, _| Some(reply(503, &[], "")));
    locked.intercept(|_, _| Some(reply(401, &[("www-authenticate", "Basic realm=\"r\"")], "")));
    env.kubectl(&format!(
        "create secret generic old -n oplift-system --from-literal=.dockercfg={}",
        serde_json::json!({&locked.host: {"username": "u", "password": "old"}})
    ));
    let began = std::time::Instant::now();
    for (name, registry) in [("limited", &limited), ("broken", &broken), ("locked", &locked)] {
        env.catalog(
            name,
            &format!("image: '{}/index:1', pullSecretRef: {{name: old}}", registry.host),
        );
    }
    for request in 0..6 {
        env.kubectl(&format!("annotate opcat --all --overwrite oplift.dev/refresh={request}"));
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    env.await_reason("opcat broken", "RegistryUnreachable");
    env.await_reason("opcat limited", "RegistryUnreachable");
    env.await_reason("opcat locked", "RegistryError");
    let logins =
        locked.store().requests.iter().filter(|it| !it.header("authorization").is_empty()).count();
    let (failures, periods) = (
        broken.store().requests.len(),
        1 + usize::try_from(began.elapsed().as_secs() / 30).unwrap(),
    );
    assert_eq!(limited.store().requests.len(), 1);
    assert!(
        (1..=3 * periods).contains(&failures) && (1..=2 * periods).contains(&logins),
        "{failures} {logins}"
    );
}
