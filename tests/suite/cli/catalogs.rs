//! `catalog add` and `catalog push`.

use serde_json::json;

use crate::support::{CliEnv, TestEnv, Widget, mock_registry::MockRegistry};

#[test]
fn adding_builds_channels_in_any_order_and_keeps_what_people_wrote() {
    let registry = MockRegistry::start();
    let env = CliEnv::with_registry(&registry.host);
    for version in ["1.0.0", "1.0.1", "1.1.0", "2.0.0"] {
        env.publish(&Widget::new(version));
    }
    env.oplift("catalog add index $R/widget:1.1.0 $R/widget:1.0.0 --plain-http").ok();
    let file = "index/widget/catalog.yaml";
    env.write(file, format!("# Ask the platform team.\n{}", env.read(file)));
    env.oplift("catalog add index $R/widget:2.0.0 $R/widget:1.0.1 --plain-http").ok();
    assert!(env.read(file).starts_with("# Ask the platform team.\n"));
    assert_eq!(env.oplift("validate index").exits(0, &[]), "");
    let listed = env.oplift("list bundles index -o json").json();
    let edges: Vec<_> =
        (0..4).map(|n| json!([listed[n]["replaces"], listed[n]["skips"]])).collect();
    assert_eq!(
        json!(edges),
        json!([["", ""], ["", "widget.v1.0.0"], ["widget.v1.0.1", ""], ["widget.v1.1.0", ""]])
    );
    assert!(listed[0]["image"].as_str().unwrap().contains("/widget@sha256:"));

    let before = env.read(file);
    env.oplift("catalog add index $R/widget:1.0.0 --plain-http").exits(0, &["already has"]);
    env.publish(&Widget::new("1.0.0").never_ready());
    env.publish(&Widget::new("3.0.0"));
    env.oplift("catalog add index $R/widget:3.0.0 $R/widget:1.0.0 --plain-http")
        .refused(&["must not change"]);
    env.oplift("catalog add index $R/widget:3.0.0 $R/widget:9 --plain-http")
        .refused(&["has no image"]);
    assert_eq!(env.read(file), before);
}

#[test]
fn a_catalog_that_cannot_be_served_is_not_pushed() {
    let registry = MockRegistry::start();
    let env = CliEnv::with_registry(&registry.host);
    env.oplift(&format!("catalog add index {} --plain-http", env.publish(&Widget::new("1.0.0"))))
        .ok();
    env.write("index/README.md", "Our catalog.");
    env.oplift("catalog push index $R/index --plain-http").refused(&[
        "README.md",
        ".indexignore",
        "nothing was pushed",
    ]);
    assert!(!registry.store().tags.contains_key("index:latest"));

    env.write("index/.indexignore", "*.md\r\n");
    env.oplift("catalog push index $R/index --plain-http").ok();
    assert_eq!(env.oplift("render $R/index --use-http").ok(), env.oplift("render index").ok());
    env.oplift("bundle pull $R/index out --plain-http").refused(&["a catalog, not a bundle"]);
}
