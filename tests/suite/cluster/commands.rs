//! `install`, `upgrade`, `uninstall`, `status`, `search` and `info`.

use std::os::unix::fs::PermissionsExt;

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{CliRun, ClusterEnv, TestEnv, Widget, items};

#[test]
#[ignore = "needs a cluster"]
fn install_and_upgrade_show_progress_and_revert_a_rejected_change() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.patch("opcat main", "spec: {pollInterval: 1h}");
    env.await_reason("opcat main", "Loaded");
    env.oplift("install widget --version 3.0.0").refused(&["UnknownVersion", "deleted again"]);
    assert!(env.find("opsub widget").is_null());
    assert_eq!(
        env.oplift("install widget --version 1.0.0")
            .exits(0, &["widget 1.0.0 is installed in widget-system"]),
        ""
    );
    env.oplift("install widget --version 1.0.0").ok();
    env.oplift("install widget --channel fast").refused(&["Conflict", "oplift upgrade widget"]);

    env.oplift("upgrade widget --to 1.1.0").refused(&["UnknownVersion", "as it was"]);
    assert_eq!(env.await_installed("widget", "1.0.0")["spec"]["version"], "1.0.0");
    // The next poll is an hour away: the command asks for one.
    env.publish(&Widget::new("1.1.0"));
    assert_eq!(
        env.oplift("upgrade widget --to 1.1.0 -o json").json()["status"]["installed"]["version"],
        "1.1.0"
    );
    env.publish(&Widget::new("1.2.0").never_ready());
    env.oplift("upgrade widget --timeout 5s")
        .refused(&["upgrading from 1.1.0 to 1.2.0", "stopped following"]);
    env.oplift("upgrade widget --to 1.0.0 --ignore-graph").exits(0, &["widget 1.0.0 is installed"]);
    env.oplift("upgrade gadget").refused(&["no Subscription gadget", "are: widget"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_failed_install_offers_to_delete_its_catalog_only_if_nothing_needs_it() {
    let env = ClusterEnv::simulated();
    env.publish(&Widget::new("1.0.0").never_ready());
    let install = |catalog: &str, spec: &str, timeout: &str| {
        let manifests = format!(
            "---\n{{apiVersion: oplift.dev/v1alpha1, kind: Catalog, metadata: {{name: {catalog}}}, spec: {{plainHTTP: true, repositories: [{}/widget]}}}}\n---\n{}",
            env.host(),
            ClusterEnv::subscription("widget", spec)
        );
        env.oplift_with_input(&format!("install -f - --timeout {timeout}"), &manifests)
    };
    install("unused", "version: 3.0.0", "3m").refused(&["`kubectl delete opcat unused`"]);
    env.delete("opcat unused");

    let timed_out = install("needed", "", "1s");
    assert!(!timed_out.stderr.contains("delete opcat"), "{timed_out:?}");
    timed_out.refused(&["Created Catalog needed", "stopped following"]);
}

#[test]
#[ignore = "needs a cluster"]
fn dry_runs_write_nothing() {
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        Widget::new("1.1.0"),
        Widget::new("1.2.0"),
    ]);
    let offset = env.audit_offset();
    let plan = env.oplift("install widget --version 1.0.0 --dry-run -o json").json();
    assert_eq!(plan["path"], json!(["1.0.0"]));
    assert_eq!(plan["steps"][0]["object"], "Namespace widget-system");
    assert_snapshot!(
        "unknown_channel",
        env.oplift("install widget --channel none --dry-run").refused(&[])
    );
    env.assert_no_writes_since(offset);
    assert!(items(&env.find("opsub")["items"]).is_empty());

    env.oplift("install widget --version 1.0.0").ok();
    let offset = env.audit_offset();
    let before = env.find("opsub widget");
    assert_eq!(
        env.oplift("upgrade widget --dry-run -o json").json()["path"],
        json!(["1.1.0", "1.2.0"])
    );
    assert_snapshot!("uninstall", env.oplift("uninstall widget --dry-run").ok());
    env.assert_no_writes_since(offset);
    assert_eq!(env.find("opsub widget"), before);
}

#[test]
#[ignore = "needs a cluster"]
fn uninstall_asks_and_saves_what_kubectl_then_restores() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget").ok();
    env.apply(&Widget::resource("mine", "{size: 3, colour: 'no'}"));
    let offset = env.audit_offset();
    let uninstall = "uninstall widget --policy DeleteAll --backup saved.yaml";
    env.oplift("uninstall widget --yes").refused(&["InUse", "Widget default/mine"]);
    env.oplift(uninstall).refused(&["Widget default/mine", "Pass --yes"]);
    env.oplift_with_input(uninstall, "n\n")
        .refused(&["Delete 1 custom resource", "nothing was changed"]);
    env.write("taken.yaml", "precious");
    env.oplift("uninstall widget --policy DeleteAll --yes --backup taken.yaml")
        .refused(&["nothing was deleted"]);
    assert_eq!(env.read("taken.yaml"), "precious");
    env.assert_no_writes_since(offset);
    assert_eq!(env.await_installed("widget", "1.0.0")["metadata"]["generation"], 1);

    env.oplift_with_input(uninstall, "y\n").exits(0, &["Saved 1 resource", "Uninstalled widget"]);
    let saved = env.dir().join("saved.yaml");
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    env.oplift("install widget").ok();
    env.kubectl(&format!("apply -f {}", saved.display()));
    assert_eq!(env.find("widget mine")["spec"], json!({"size": 3, "colour": "no"}));
}

#[test]
#[ignore = "needs a cluster"]
fn status_search_and_info_show_what_there_is() {
    let env = ClusterEnv::simulated();
    env.push_examples(&["1.0.0", "1.0.1"]);
    env.publish(&Widget::new("2.0.0"));
    env.create_catalog(&["cache", "widget"]);
    env.oplift("install cache --version 1.0.0").ok();
    let words = |text: String| {
        text.lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(words(env.oplift("status").ok()), "cache cache 1.0.0 1.0.1 True Installed");
    env.oplift("status cache").exits(0, &["cache-system", "OutOfRange"]);
    assert_eq!(env.oplift("status -o json").json()[0]["status"]["available"], "1.0.1");
    assert_eq!(items(&env.oplift("search -o json").json()).len(), 2);
    assert_eq!(words(env.oplift("search WIDG").ok()), "widget main stable 2.0.0");
    assert_eq!(words(env.oplift("info cache").ok()), "stable (default) 1.0.1 1.0.1, 1.0.0");
    env.oplift("info cahce").refused(&["did you mean cache?"]);

    let mut elsewhere = env.command("status --kubeconfig admin.kubeconfig");
    CliRun::execute(elsewhere.env("KUBECONFIG", "missing"), "").ok();
    env.oplift("status --context missing").exits(3, &["kubeconfig"]);
}
