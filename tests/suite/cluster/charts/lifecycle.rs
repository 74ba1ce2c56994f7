//! A local chart from its install to its uninstall.

use serde_json::json;

use super::{data, jobs_run, public_record};
use crate::support::{Chart, ClusterEnv, TestEnv, Widget, findings, position};

const PASSWORD: &str = "correct-horse";

fn chart(widget: &Widget) -> Chart {
    let seen = [
        ("upgrade", ".Release.IsUpgrade"),
        ("release", ".Release.Name"),
        ("own", r#".Capabilities.APIVersions.Has "widget.example/v1/Widget""#),
        ("removed", r#".Capabilities.APIVersions.Has "policy/v1beta1""#),
        ("found", r#"(lookup "v1" "Namespace" "" "default").metadata.name"#),
        ("widgets", r#"(lookup "widget.example/v1" "Widget" "" "").items | default list | len"#),
        ("password", ".Values.password"),
        ("account", ".Values.account"),
    ];
    Chart::new(widget)
        .config_map("seen", &seen)
        .hook("before", "{helm.sh/hook: 'pre-install,pre-upgrade,pre-rollback,pre-delete'}")
        .hook("after", "{helm.sh/hook: 'post-install,post-delete', helm.sh/hook-delete-policy: hook-succeeded}")
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_local_chart_is_installed_upgraded_rolled_back_and_uninstalled() {
    let env = ClusterEnv::simulated();
    let (objects, start) = (env.objects(), env.audit_offset());
    let first = chart(&Widget::new("1.0.0")).write(&env);
    env.write("values.yaml", format!("\u{feff}# mine\r\npassword: {PASSWORD}\r\n"));
    let install =
        format!("install {first} --release-name w --values values.yaml --set account=123456789012");
    let plan = env.oplift(&format!("{install} --dry-run -o json")).json();
    assert_eq!((findings(&plan), env.objects()), (vec![], objects.clone()));
    env.oplift(&install).ok();
    env.oplift(&install).ok();

    let seen = json!({
        "upgrade": "false", "release": "w", "own": "true", "removed": "false", "found": "default",
        "widgets": "0", "password": PASSWORD, "account": "123456789012",
    });
    assert_eq!(data(&env, "configmap seen"), seen);
    assert_eq!(jobs_run(&env, start), ["before", "after"]);
    let writes = env.writes_since(start);
    let order = ["customresourcedefinitions", "jobs", "deployments"]
        .map(|it| position(&writes, "patch", it));
    assert!(order.is_sorted(), "{order:?}");
    assert!(env.find("job after -n widget-system").is_null());
    let annotations = &env.find("deployment widget -n widget-system")["metadata"]["annotations"];
    assert_eq!(annotations["meta.helm.sh/release-name"], "w");

    // Helm would skip this change of `crds/`.
    env.apply("{apiVersion: widget.example/v1, kind: Widget, metadata: {name: a, namespace: default}, spec: {colour: red}}");
    let with =
        |properties| Widget::new("2.0.0").versions([Widget::api_version("v1", true, properties)]);
    let (next, offset) = (chart(&with("{size: {type: integer}}")).write(&env), env.audit_offset());
    env.oplift(&format!("upgrade widget --chart {next}")).refused(&["spec.colour", "as it was"]);
    env.assert_no_writes_since(offset);

    let next = chart(&with("{colour: {type: string}, shape: {type: string}}")).write(&env);
    let upgrade = format!("upgrade widget --chart {next} --set password=battery-staple");
    let diff =
        env.oplift(&format!("{upgrade} --dry-run --diff")).exits(0, &["data.password", "(hidden)"]);
    assert!(!diff.contains(PASSWORD) && !diff.contains("battery-staple"), "{diff}");
    env.oplift(&upgrade).ok();
    let upgraded = data(&env, "configmap seen");
    assert_eq!(
        ["upgrade", "widgets", "password", "account"].map(|key| upgraded[key].as_str().unwrap()),
        ["true", "1", "battery-staple", "123456789012"]
    );
    assert!(env.find("crd widgets.widget.example").to_string().contains("shape"));

    env.oplift("rollback widget").ok();
    assert_eq!(data(&env, "configmap seen"), seen);
    assert_eq!(jobs_run(&env, offset), ["before", "before"]);
    assert!(!public_record(&env).contains(PASSWORD));

    let offset = env.audit_offset();
    env.oplift("uninstall widget --yes").refused(&["in use"]);
    env.oplift("uninstall widget --yes --policy DeleteAll").ok();
    assert_eq!(jobs_run(&env, offset), ["before", "after"]);
    let writes = env.writes_since(offset);
    assert!(position(&writes, "delete", "widgets") < position(&writes, "patch", "jobs"));
    env.await_only(&objects);
}
