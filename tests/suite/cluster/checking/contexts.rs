//! Several clusters at once.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::{NARROW, checks};
use crate::support::{ClusterEnv, TestEnv, Widget, items};

#[test]
#[ignore = "needs a cluster"]
fn an_unreachable_cluster_hides_no_other() {
    let env =
        ClusterEnv::with_catalog(&[Widget::new("1.0.0"), Widget::new("1.1.0").fields(NARROW)]);
    env.oplift("install widget --version 1.0.0").ok();
    env.apply(&Widget::resource("one", "{colour: red}"));
    // It takes connections, and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut config: Value = serde_json::from_str(&env.read("admin.kubeconfig")).unwrap();
    for (name, server) in
        [("refusing", "127.0.0.1:1".into()), ("silent", silent.local_addr().unwrap().to_string())]
    {
        config["clusters"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "cluster": {"server": format!("http://{server}")}}));
    }
    for (name, cluster) in [("refusing", "refusing"), ("silent", "silent"), ("twin", "testbed")] {
        config["contexts"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "context": {"cluster": cluster, "user": "admin"}}));
    }
    env.write("all.json", config.to_string());
    let oplift = |line: &str| env.oplift(&format!("{line} --kubeconfig all.json"));
    let rows = |table: String| {
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        table.lines().take_while(|line| !line.is_empty()).skip(1).map(words).collect::<Vec<_>>()
    };

    let status = oplift("status --all-contexts");
    assert!(status.stderr.find("twin: done").unwrap() < status.stderr.find("silent: ").unwrap());
    let status = rows(status.exits(3, &[]));
    assert_eq!(status[..2], ["refusing - - - - - Unreachable", "silent - - - - - Unreachable"]);
    assert!(
        status[2].starts_with("testbed widget widget 1.0.0")
            && status[3].starts_with("twin widget")
    );

    let both = "--context testbed --context twin";
    let plans = rows(
        oplift(&format!("plan widget --to 1.1.0 {both}")).refused(&["Findings for widget in twin"]),
    );
    assert_eq!(plans[1], "twin widget 1.0.0 1.1.0 Blocked by 1 finding; 0 warnings, 0 unchecked.");
    let surveys = oplift("check --all --context refusing --context twin -o json").exits(3, &[]);
    let surveys: Value = serde_json::from_str(&surveys).unwrap();
    assert!(surveys[0]["error"].is_string() && items(&surveys).len() == 2);
    assert_eq!(checks(&surveys[1], "block"), ["erased-field"]);
    oplift(&format!("uninstall widget {both}")).exits(2, &["give one --context"]);

    let id = surveys[1]["findings"][0]["id"].as_str().unwrap();
    oplift(&format!("plan widget --to 1.1.0 {both} --accept {id} --fail-on warn"))
        .exits(0, &["Accepted"]);
}
