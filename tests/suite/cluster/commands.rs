//! `install`, `upgrade`, `uninstall`, `status`, `search` and `info`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Place, Run, Widget, World, items};

#[test]
#[ignore = "needs a cluster"]
fn install_and_upgrade_show_progress_and_take_back_what_is_refused() {
    let world = World::offering(&[Widget::new("1.0.0")]);
    world.patch("opcat main", "spec: {pollInterval: 1h}");
    world.await_reason("opcat main", "Loaded");
    world.oplift("install widget --version 3.0.0").refused(&["UnknownVersion", "withdrawn"]);
    assert!(world.find("opsub widget").is_null());
    assert_eq!(
        world
            .oplift("install widget --version 1.0.0")
            .exits(0, &["widget 1.0.0 is installed in widget-system"]),
        ""
    );
    world.oplift("install widget --version 1.0.0").ok();
    world.oplift("install widget --channel fast").refused(&["Conflict", "oplift upgrade widget"]);

    world.oplift("upgrade widget --to 1.1.0").refused(&["UnknownVersion", "as it was"]);
    assert_eq!(world.await_installed("widget", "1.0.0")["spec"]["version"], "1.0.0");
    // The next poll is an hour away: the command asks for one.
    world.publish(&Widget::new("1.1.0"));
    assert_eq!(
        world.oplift("upgrade widget --to 1.1.0 -o json").json()["status"]["installed"]["version"],
        "1.1.0"
    );
    world.publish(&Widget::new("1.2.0").never_ready());
    world
        .oplift("upgrade widget --timeout 5s")
        .refused(&["upgrading from 1.1.0 to 1.2.0", "stopped following"]);
    world
        .oplift("upgrade widget --to 1.0.0 --ignore-graph")
        .exits(0, &["widget 1.0.0 is installed"]);
    world.oplift("upgrade gadget").refused(&["no Subscription gadget", "are: widget"]);
}

#[test]
#[ignore = "needs a cluster"]
fn dry_runs_write_nothing() {
    let world =
        World::offering(&[Widget::new("1.0.0"), Widget::new("1.1.0"), Widget::new("1.2.0")]);
    let mark = world.mark();
    let plan = world.oplift("install widget --version 1.0.0 --dry-run -o json").json();
    assert_eq!(plan["path"], json!(["1.0.0"]));
    assert_eq!(plan["steps"][0]["object"], "Namespace widget-system");
    world.oplift("install widget --channel none --dry-run").refused(&["BLOCK", "no channel"]);
    world.assert_no_writes_since(mark);
    assert!(items(&world.find("opsub")["items"]).is_empty());

    world.oplift("install widget --version 1.0.0").ok();
    let (mark, before) = (world.mark(), world.find("opsub widget"));
    assert_eq!(
        world.oplift("upgrade widget --dry-run -o json").json()["path"],
        json!(["1.1.0", "1.2.0"])
    );
    world
        .oplift("uninstall widget --dry-run")
        .exits(0, &["delete", "Deployment widget-system/widget"]);
    world.assert_no_writes_since(mark);
    assert_eq!(world.find("opsub widget"), before);
}

#[test]
#[ignore = "needs a cluster"]
fn uninstall_asks_and_saves_what_kubectl_then_restores() {
    let world = World::offering(&[Widget::new("1.0.0")]);
    world.oplift("install widget").ok();
    world.apply(&Widget::resource("mine", "{size: 3, colour: 'no'}"));
    let mark = world.mark();
    let uninstall = "uninstall widget --policy DeleteAll --backup saved.yaml";
    world.oplift("uninstall widget --yes").refused(&["InUse", "Widget default/mine"]);
    world.oplift(uninstall).refused(&["Widget default/mine", "give --yes"]);
    world
        .oplift_with_input(uninstall, "n\n")
        .refused(&["Delete 1 custom resource", "nothing was changed"]);
    world.write("taken.yaml", "precious");
    world
        .oplift("uninstall widget --policy DeleteAll --yes --backup taken.yaml")
        .refused(&["nothing was deleted"]);
    assert_eq!(world.read("taken.yaml"), "precious");
    world.assert_no_writes_since(mark);
    assert_eq!(world.await_installed("widget", "1.0.0")["metadata"]["generation"], 1);

    world.oplift_with_input(uninstall, "y\n").exits(0, &["Saved 1 resource", "Uninstalled widget"]);
    let saved = world.dir().join("saved.yaml");
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    world.oplift("install widget").ok();
    world.kubectl(&format!("apply -f {}", saved.display()));
    assert_eq!(world.find("widget mine")["spec"], json!({"size": 3, "colour": "no"}));
}

#[test]
#[ignore = "needs a cluster"]
fn status_search_and_info_show_what_there_is() {
    let world = World::simulated();
    world.push_examples(&["1.0.0", "1.0.1"]);
    world.publish(&Widget::new("2.0.0"));
    world.catalog_of(&["cache", "widget"]);
    world.oplift("install cache --version 1.0.0").ok();
    let words = |text: String| {
        text.lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(words(world.oplift("status").ok()), "cache cache 1.0.0 1.0.1 True Installed");
    world.oplift("status cache").exits(0, &["cache-system", "OutOfRange"]);
    assert_eq!(world.oplift("status -o json").json()[0]["status"]["available"], "1.0.1");
    assert_eq!(items(&world.oplift("search -o json").json()).len(), 2);
    assert_eq!(words(world.oplift("search WIDG").ok()), "widget main stable 2.0.0");
    assert_eq!(words(world.oplift("info cache").ok()), "stable (default) 1.0.1 1.0.1, 1.0.0");
    world.oplift("info cahce").refused(&["did you mean cache?"]);

    let mut elsewhere = world.command("status --kubeconfig admin.kubeconfig");
    Run::of(elsewhere.env("KUBECONFIG", "missing"), "").ok();
    world.oplift("status --context missing").exits(3, &["kubeconfig"]);
}
