//! Catalogs: polling, faults, and the choice between several.

use serde_json::json;
use testbed::AuditEntry;

use crate::support::{
    Desk, Place, Widget, World, assert_mentions, condition,
    stand_in::{Request, StandIn, reply},
    wait,
};

/// Adds widgets to the catalog in `directory`, and pushes it as `$R/<directory>:latest`.
fn publish_catalog(place: &impl Place, directory: &str, widgets: &[Widget]) {
    let images: Vec<String> = widgets.iter().map(|widget| place.publish(widget)).collect();
    place.oplift(&format!("catalog add {directory} {} --plain-http", images.join(" "))).ok();
    place.oplift(&format!("catalog push {directory} $R/{directory}:latest --plain-http")).ok();
}

#[test]
#[ignore = "needs a cluster"]
fn the_last_good_content_outlasts_a_bad_catalog_an_outage_and_a_restart() {
    let mut world = World::simulated();
    publish_catalog(&world, "index", &[Widget::new("1.0.0")]);
    world.catalog("main", "image: '$R/index:latest'");
    world.await_reason("opcat main", "Loaded");
    let good = world.find("opcat main")["status"].clone();
    assert_eq!(json!([good["packages"], good["bundles"]]), json!([1, 1]));

    world.write("layer/configs/widget/catalog.yaml", "schema: [");
    let mut bad_push = world.cluster.command("sh");
    let script =
        "tar -cf layer.tar -C layer configs && crane append --insecure -b $0 -t $0 -f layer.tar";
    testbed::process::Run::read(bad_push.current_dir(world.dir()).args([
        "-c",
        script,
        &format!("{}/index:latest", world.host()),
    ]))
    .unwrap();
    assert_mentions(
        &world.await_reason("opcat main", "InvalidContent"),
        &["widget/catalog.yaml", "last good content"],
    );

    world.stop_controller();
    world.start_controller("--cache-dir empty");
    world.oplift("install widget").ok();
    world.cluster.registry().stop().unwrap();
    assert_mentions(
        &world.await_reason("opcat main", "RegistryUnreachable"),
        &["last good content"],
    );
    let catalog = world.find("opcat main");
    assert_eq!(
        (&catalog["status"]["digest"], &condition(&catalog, "Serving")["status"]),
        (&good["digest"], &json!("True"))
    );
    world.await_installed("widget", "1.0.0");

    world.cluster.registry().resume().unwrap();
    publish_catalog(&world, "index", &[Widget::new("1.1.0")]);
    world.await_installed("widget", "1.1.0");
    world.await_reason("opcat main", "Loaded");
}

#[test]
#[ignore = "needs a cluster"]
fn an_unchanged_source_costs_one_request_a_poll_and_a_moved_tag_is_not_installed_stale() {
    let (world, registry) = (World::simulated(), StandIn::start());
    let desk = Desk::beside(&registry.host);
    publish_catalog(&desk, "index", &[Widget::new("1.0.0"), Widget::new("1.1.0")]);
    world.catalog("image", &format!("image: '{}/index:latest'", registry.host));
    world.catalog("tags", &format!("priority: 1, repositories: ['{}/widget']", registry.host));
    for name in ["opcat image", "opcat tags"] {
        world.await_reason(name, "Loaded");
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
    let mark = world.mark();
    await_polls();
    let is_poll = |request: &Request| polls.iter().any(|(method, path)| request.is(method, path));
    assert!(registry.store().requests.iter().all(is_poll));
    assert!(!world.requests_since(mark).iter().any(AuditEntry::is_oplifts_work));

    let pushed = desk.publish(&Widget::new("1.1.0").running("registry.example/mended"));
    world.subscribe("widget", "");
    let digest = world.await_installed("widget", "1.1.0")["status"]["installed"]["digest"].take();
    assert!(pushed.ends_with(digest.as_str().unwrap()));
}

#[test]
#[ignore = "needs a cluster"]
fn priority_decides_a_tie_is_an_error_and_an_operator_keeps_its_source() {
    let world = World::simulated();
    publish_catalog(&world, "first", &[Widget::new("1.0.0")]);
    publish_catalog(&world, "second", &[Widget::new("1.0.0"), Widget::new("1.1.0")]);
    for name in ["first", "second"] {
        world.catalog(name, &format!("image: '$R/{name}:latest'"));
        world.await_reason(&format!("opcat {name}"), "Loaded");
    }
    world.subscribe("widget", "");
    world.await_refusal("widget", "AmbiguousCatalog", &["first, second", "spec.catalog"]);
    world.patch("opcat first", "spec: {priority: 1}");
    world.await_installed("widget", "1.0.0");

    world.kubectl("delete opcat first");
    world.await_condition("opsub widget", "UpgradeAvailable", "CatalogUnavailable");
    world.await_installed("widget", "1.0.0");
    world.oplift("upgrade widget --catalog second").ok();
    assert_eq!(
        world.await_installed("widget", "1.1.0")["status"]["installed"]["catalog"],
        "second"
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_paged_tag_list_is_read_to_its_end() {
    let (world, registry) = (World::simulated(), StandIn::start());
    let desk = Desk::beside(&registry.host);
    for version in ["1.0.0", "1.1.0"] {
        desk.publish(&Widget::new(version));
    }
    desk.push(desk.build(&Widget::new("1.2.0")), "widget:v1.2.0");
    registry.set_quirk(|request, _| {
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
    world.catalog("main", &format!("repositories: ['{}/widget']", registry.host));
    world.await_reason("opcat main", "Loaded");
    assert_eq!(world.find("opcat main")["status"]["bundles"], 3);
}

/// Field report R13.
#[test]
#[ignore = "needs a cluster"]
fn a_pull_secret_is_rotated_without_a_restart_and_serves_one_catalog() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (world, registry) = (World::simulated(), StandIn::start());
    Desk::beside(&registry.host).publish(&Widget::new("1.0.0"));
    let demand = |password: &str| {
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("robot:{password}")));
        let (token, challenge) = (
            format!("token-for-{password}"),
            format!("Bearer realm=\"http://{}/token\",service=\"s\"", registry.host),
        );
        registry.set_quirk(move |request, _| {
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
        world.apply(&secret.to_string());
    };
    demand("hunter1");
    let source = format!("repositories: ['{}/widget']", registry.host);
    world.catalog("private", &format!("{source}, pullSecretRef: {{name: pull}}"));
    assert_mentions(
        &world.await_reason("opcat private", "InvalidSpec"),
        &["oplift-system/pull", "does not exist"],
    );
    store("hunter1");
    world.await_reason("opcat private", "Loaded");
    world.catalog("curious", &source);
    assert_mentions(
        &world.await_reason("opcat curious", "RegistryError"),
        &["denied", "no spec.pullSecretRef"],
    );

    demand("hunter2");
    assert_mentions(
        &world.await_reason("opcat private", "RegistryError"),
        &["denied", "Secret pull"],
    );
    store("hunter2");
    world.await_reason("opcat private", "Loaded");
    world.oplift("install widget --catalog private").ok();
    let visible = [world.controller_log(), world.kubectl("get oplift,events -o yaml")].concat();
    assert!(!visible.contains("hunter"));
}
