//! Charts from repositories, and what still works once those are gone.

use testbed::ChartRepository;

use super::data;
use crate::support::{Chart, ClusterEnv, TestEnv, Widget, mock_registry::MockRegistry};

/// Returns the archive's name.
fn package(env: &ClusterEnv, package: &str, version: &str) -> String {
    let seen = [("version", ".Chart.Version")];
    let chart = Chart::new(&Widget::for_package(package, version)).config_map("seen", &seen);
    env.helm(&format!("package {}", chart.write(env)));
    format!("{package}-{version}.tgz")
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn an_approval_a_rollback_and_an_uninstall_need_no_repository() {
    if !testbed::run_long_test("chart repositories") {
        return;
    }
    let (mut env, repository) = (ClusterEnv::simulated(), ChartRepository::start().unwrap());
    let publish = |env: &ClusterEnv, version| {
        let archive = std::fs::read(env.dir().join(package(env, "widget", version))).unwrap();
        repository.add("widget", version, archive);
    };
    publish(&env, "1.0.0");
    let install = format!("install widget --repo {} --approval Manual", repository.url());
    let wrong = std::fs::read(env.dir().join(package(&env, "widget", "0.9.0"))).unwrap();
    repository.put("/widget-1.0.0.tgz", wrong);
    let offset = env.audit_offset();
    env.oplift(&install).refused(&["digest"]);
    env.assert_no_writes_since(offset);
    publish(&env, "1.0.0");
    env.oplift(&install).ok();
    assert_eq!(env.find("opsub widget")["spec"]["version"], "1.0.0");

    publish(&env, "1.1.0");
    env.kubectl("annotate opcat widget oplift.dev/refresh=1");
    env.patch("opsub widget", "spec: {version: ^1}");
    env.await_condition("opsub widget", "UpgradeAvailable", "AwaitingApproval");

    env.kill_controller();
    repository.put("/index.yaml", "<html>gone</html>");
    repository.put("/widget-1.1.0.tgz", "");
    env.start_controller("--cache-dir empty");
    env.await_object("opcat widget", |it| it["status"].to_string().contains("index.yaml"));
    env.oplift("approve widget").ok();
    assert_eq!(data(&env, "configmap seen")["version"], "1.1.0");
    env.oplift("rollback widget").ok();
    assert_eq!(data(&env, "configmap seen")["version"], "1.0.0");

    // A new Subscription takes the operator up from its stored revision.
    env.oplift("uninstall widget --yes --policy Orphan").ok();
    let offset = env.audit_offset();
    env.subscribe("widget", "version: 1.0.0");
    env.await_installed("widget", "1.0.0");
    env.assert_no_writes_since(offset);
    env.oplift("uninstall widget --yes").ok();

    env.helm(&format!(
        "push {} oci://{}/charts --plain-http",
        package(&env, "other", "2.0.0"),
        env.host()
    ));
    env.oplift("install oci://$R/charts/other --plain-http")
        .exits(0, &["other 2.0.0 is installed"]);
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_mirrored_chart_runs_its_pods_and_hooks_from_the_mirror() {
    if !testbed::run_long_test("a mirrored chart") {
        return;
    }
    let (env, origin) = (ClusterEnv::simulated(), MockRegistry::start());
    let [operator, job] = ["operator", "job"].map(|name| {
        let (image, content) =
            (format!("{}/{name}:1", origin.host), env.build(&Widget::new("1.0.0")));
        env.oplift(&format!("bundle push {} {image} --plain-http", content.display())).ok();
        image
    });
    let chart = Chart::new(&Widget::new("1.0.0").running(&operator))
        .hook("job", "{helm.sh/hook: pre-install}")
        .file("values.yaml", &format!("job: {job}"));
    env.helm(&format!("package {}", chart.write(&env)));
    let repository = ChartRepository::start().unwrap();
    repository.add("widget", "1.0.0", std::fs::read(env.dir().join("widget-1.0.0.tgz")).unwrap());
    env.apply(
        &env.oplift(&format!("catalog mirror {} $R/copy --plain-http", repository.url())).ok(),
    );
    drop((origin, repository));

    env.subscribe("widget", "");
    env.await_installed("widget", "1.0.0");
    for what in ["deployment widget", "job job"] {
        let live = env.find(&format!("{what} -n widget-system"));
        let image = live["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
        assert!(image.starts_with(&format!("{}/copy/", env.host())), "{image}");
        env.oplift(&format!("bundle validate {image} --plain-http")).ok();
    }
}
