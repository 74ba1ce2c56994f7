//! Metrics, JSON logs, and the labels that GitOps tools depend on.

use std::{
    collections::BTreeSet,
    fs,
    io::{Write, read_to_string},
    net::TcpStream,
};

use jiff::Timestamp;
use serde_json::Value;

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, wait};

fn log(env: &ClusterEnv) -> Vec<Value> {
    let log = env.controller_log();
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn scrape(address: &str) -> String {
    let mut connection = TcpStream::connect(address).unwrap();
    connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    read_to_string(connection).unwrap()
}

fn value(page: &str, series: &str) -> i64 {
    let found = page.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
    found.unwrap_or_else(|| panic!("{series} is missing from:\n{page}"))
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("oplift_")).collect()
}

/// The files may name only what is exported, and the manual has to name all of it.
fn assert_files_agree_with(page: &str) {
    let series = page.lines().filter(|line| !line.starts_with('#'));
    let exported: BTreeSet<&str> = series.flat_map(metrics_in).collect();
    let read = |path| fs::read_to_string(testbed::workspace_root().join(path)).unwrap();
    for path in ["deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json"] {
        let text = read(path);
        let named = metrics_in(&text);
        assert!(
            !named.is_empty() && named.is_subset(&exported),
            "{path}: {:?}",
            &named - &exported
        );
    }
    let families = exported.iter().map(|name| {
        ["_bucket", "_sum", "_count"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
    });
    assert_eq!(metrics_in(&read("docs/reference/metrics.md")), families.collect());
}

#[test]
#[ignore = "needs a cluster"]
fn metrics_and_logs_track_objects_until_they_are_deleted() {
    let began = Timestamp::now().as_second();
    let mut env = ClusterEnv::without_controller();
    env.start_controller("--health-address 127.0.0.1:0 --certificate-lifetime 10h");
    let address = log(&env).iter().find_map(|line| line["address"].as_str().map(String::from));
    let address = address.unwrap();
    env.push_examples(&["1.0.0"]);
    env.publish(&Widget::new("1.0.0"));
    env.create_catalog(&["cache", "widget"]);
    env.apply(
        "{apiVersion: oplift.dev/v1alpha1, kind: Subscription, metadata: {name: cache, labels: {app.kubernetes.io/instance: tracked}}, spec: {}}",
    );
    env.subscribe("widget", "");
    env.subscribe("typo", "");
    env.await_installed("widget", "1.0.0");
    let mut rescoped = Widget::new("1.1.0");
    rescoped.crd["spec"]["scope"] = "Cluster".into();
    env.publish(&rescoped);
    env.await_condition("opsub widget", "UpgradeAvailable", "Blocked");
    env.await_reason("opsub typo", "UnknownPackage");
    env.await_installed("cache", "1.0.0");

    let page = scrape(&address);
    assert_files_agree_with(&page);
    assert_mentions(
        &page,
        &[
            r#"oplift_subscription_info{package="widget",catalog="main",installed="1.0.0",available="1.1.0",subscription="widget"} 1"#,
            r#"oplift_subscription_condition{condition="Stalled",status="True",reason="UnknownPackage",subscription="typo"} 1"#,
            r#"oplift_catalog_bundles{catalog="main"} 3"#,
            concat!(r#"oplift_leader{version=""#, env!("CARGO_PKG_VERSION"), r#""} 1"#),
        ],
    );
    let gauge_value = |name, gauge| {
        value(&page, &format!(r#"oplift_subscription_{gauge}{{subscription="{name}"}}"#))
    };
    let states = ["cache", "widget", "typo"]
        .map(|name| ["ready", "blocked", "stalled"].map(|gauge| gauge_value(name, gauge)));
    assert_eq!(states, [[1, 0, 0], [1, 1, 0], [0, 0, 1]]);
    let so_far = began..=Timestamp::now().as_second();
    assert!(
        so_far
            .contains(&(gauge_value("cache", "certificate_expiry_timestamp_seconds") - 10 * 3600))
    );
    assert!(
        so_far.contains(&value(&page, r#"oplift_catalog_fresh_timestamp_seconds{catalog="main"}"#))
    );
    assert!(value(&page, r#"oplift_reconcile_duration_seconds_count{kind="Subscription"}"#) >= 3);

    let is_blocked = |line: &Value| line["reason"] == "Blocked" && line["name"] == "widget";
    let blocked = log(&env).into_iter().find(is_blocked).unwrap();
    assert_eq!([&blocked["level"], &blocked["kind"]], ["WARN", "Subscription"]);
    assert_mentions(blocked["message"].as_str().unwrap(), &["1.1.0 is blocked"]);

    // Argo CD prunes what has its label and is not in Git.
    let tracked = "get oplift,crds,namespaces,clusterroles,deployments,secrets -A -o name -l app.kubernetes.io/instance=tracked";
    assert_eq!(env.kubectl(tracked).trim(), "subscription.oplift.dev/cache");
    let annotations = &env.find("crd caches.example.oplift.dev")["metadata"]["annotations"];
    assert_mentions(
        annotations["argocd.argoproj.io/sync-options"].as_str().unwrap(),
        &["Prune=false"],
    );

    env.patch("opsub widget", "spec: {uninstall: {policy: Orphan}}");
    env.kubectl("delete opsub/widget opsub/typo opcat/main");
    wait("the series to end", || {
        let page = scrape(&address);
        ["\"widget\"", "\"typo\"", "oplift_catalog"].iter().all(|gone| !page.contains(gone))
    });
    assert_mentions(&scrape(&address), &[r#"subscription="cache""#]);
}
