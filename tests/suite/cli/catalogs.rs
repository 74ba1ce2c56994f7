//! `catalog add` and `catalog push`.

use serde_json::json;

use crate::support::{Desk, Place, Widget, stand_in::StandIn};

#[test]
fn adding_builds_channels_in_any_order_and_keeps_what_people_wrote() {
    let registry = StandIn::start();
    let desk = Desk::beside(&registry.host);
    for version in ["1.0.0", "1.0.1", "1.1.0", "2.0.0"] {
        desk.publish(&Widget::new(version));
    }
    desk.oplift("catalog add index $R/widget:1.1.0 $R/widget:1.0.0 --plain-http").ok();
    let file = "index/widget/catalog.yaml";
    desk.write(file, format!("# Ask the platform team.\n{}", desk.read(file)));
    desk.oplift("catalog add index $R/widget:2.0.0 $R/widget:1.0.1 --plain-http").ok();
    assert!(desk.read(file).starts_with("# Ask the platform team.\n"));
    assert_eq!(desk.oplift("validate index").exits(0, &[]), "");
    let listed = desk.oplift("list bundles index -o json").json();
    let edges: Vec<_> =
        (0..4).map(|n| json!([listed[n]["replaces"], listed[n]["skips"]])).collect();
    assert_eq!(
        json!(edges),
        json!([["", ""], ["", "widget.v1.0.0"], ["widget.v1.0.1", ""], ["widget.v1.1.0", ""]])
    );
    assert!(listed[0]["image"].as_str().unwrap().contains("/widget@sha256:"));

    let before = desk.read(file);
    desk.oplift("catalog add index $R/widget:1.0.0 --plain-http").exits(0, &["already has"]);
    desk.publish(&Widget::new("1.0.0").never_ready());
    desk.publish(&Widget::new("3.0.0"));
    desk.oplift("catalog add index $R/widget:3.0.0 $R/widget:1.0.0 --plain-http")
        .refused(&["must not change"]);
    desk.oplift("catalog add index $R/widget:3.0.0 $R/widget:9 --plain-http")
        .refused(&["has no image"]);
    assert_eq!(desk.read(file), before);
}

#[test]
fn a_catalog_that_cannot_be_served_is_not_pushed() {
    let registry = StandIn::start();
    let desk = Desk::beside(&registry.host);
    desk.oplift(&format!("catalog add index {} --plain-http", desk.publish(&Widget::new("1.0.0"))))
        .ok();
    desk.write("index/README.md", "Our catalog.");
    desk.oplift("catalog push index $R/index --plain-http").refused(&[
        "README.md",
        ".indexignore",
        "nothing was pushed",
    ]);
    assert!(!registry.store().tags.contains_key("index:latest"));

    desk.write("index/.indexignore", "*.md\r\n");
    desk.oplift("catalog push index $R/index --plain-http").ok();
    assert_eq!(desk.oplift("render $R/index --use-http").ok(), desk.oplift("render index").ok());
    desk.oplift("bundle pull $R/index out --plain-http").refused(&["a catalog, not a bundle"]);
}
