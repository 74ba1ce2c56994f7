//! Installing over what an uninstall has kept.

use serde_json::json;

use crate::support::{ClusterEnv, TestEnv, Widget};

#[test]
#[ignore = "needs a cluster"]
fn an_install_follows_the_graph_only_if_resources_were_kept() {
    let env = ClusterEnv::with_catalog(&["1.0.0", "1.1.0", "1.2.0"].map(Widget::new));
    let path = || env.oplift("install widget --dry-run -o json").json()["path"].clone();
    env.oplift("install widget --version 1.0.0").ok();
    env.oplift("uninstall widget --policy KeepData --yes").ok();
    assert_eq!(path(), json!(["1.2.0"]));

    env.apply(&Widget::resource("kept", "{}"));
    assert_eq!(path(), json!(["1.1.0", "1.2.0"]));
    env.oplift("install widget").exits(0, &["1.2.0 is installed"]);
    assert!(env.history("widget").ends_with(&["1.1.0 Complete".into(), "1.2.0 Complete".into()]));
}
