//! Charts that cannot be rendered, or that reach for what they may not have.

use std::net::TcpListener;

use super::{data, public_record};
use crate::support::{Chart, CliRun, ClusterEnv, TestEnv, Widget};

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_bad_chart_gets_a_clear_error_and_leaves_nothing_behind() {
    if !testbed::run_long_test("bad charts") {
        return;
    }
    let env = ClusterEnv::simulated();
    let chart = Chart::new(&Widget::new("1.0.0"));
    let template = |text| chart.clone().file("templates/bad.yaml", text);
    let metadata = |more| {
        chart.clone().file(
            "Chart.yaml",
            &format!("{{apiVersion: v2, name: widget, version: 1.0.0, {more}}}"),
        )
    };
    let objects = env.objects();
    for (bad, phrases) in [
        (template("{{ .Values.a.b.c }}"), &["templates/bad.yaml"][..]),
        (template(r#"{{ fail (printf "%s is wrong" .Values.password) }}"#), &["(hidden) is wrong"]),
        (template("a: b"), &["templates/bad.yaml", "not a Kubernetes object"]),
        (
            chart
                .clone()
                .file("values.schema.json", r#"{"properties": {"password": {"pattern": "^a"}}}"#),
            &["password", "(hidden)"],
        ),
        (metadata("kubeVersion: <1.0.0"), &["kubeVersion"]),
        (metadata("dependencies: [{name: absent, version: 1.0.0}]"), &["absent"]),
        (
            template(r#"{{ lookup "v1" "Secret" "kube-system" "a" }}"#),
            &["\"kube-system\" to spec.lookupSecretsIn"],
        ),
        (
            template(r#"{{ $a := "x" }}{{ range until 40 }}{{ $a = print $a $a }}{{ end }}"#),
            &["of memory"],
        ),
    ] {
        let run = env.oplift(&format!("install {} --set password=correct-horse", bad.write(&env)));
        assert!(!run.stderr.contains("correct-horse"), "{run:?}");
        run.refused(phrases);
    }
    env.await_only(&objects);
    assert!(!public_record(&env).contains("correct-horse"));

    let mut without_helm = env.command(&format!("install {}", chart.write(&env)));
    CliRun::execute(without_helm.env("PATH", env.dir()), "").refused(&["install Helm"]);

    // Another operator is installed while this one keeps Helm busy.
    let endless = Chart::new(&Widget::for_package("endless", "1.0.0")).file(
        "templates/bad.yaml",
        "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}",
    );
    env.oplift(&format!("install {} --no-wait", endless.write(&env))).ok();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let schema = format!(r#"{{"$ref": "http://{}/schema.json"}}"#, listener.local_addr().unwrap());
    let reaching = chart.file("values.schema.json", &schema);
    env.oplift(&format!("install {}", reaching.write(&env)))
        .exits(0, &["values.schema.json refers to"]);
    assert!(listener.accept().is_err());
    env.await_not_ready("endless", "InvalidContent", &["30 seconds"]);

    env.kubectl("create secret generic shared -n default --from-literal=a=b");
    let reading = reaching
        .config_map("seen", &[("a", r#"(lookup "v1" "Secret" "default" "shared").data.a"#)]);
    env.patch("opsub widget", "spec: {lookupSecretsIn: [default]}");
    env.oplift(&format!("upgrade widget --chart {}", reading.write(&env))).ok();
    assert_eq!(data(&env, "configmap seen")["a"], "Yg==");
}
