//! One version of an operator per cluster.

use testbed::{Program, process::Run as _};

use crate::support::{ClusterEnv, TestEnv, Widget, condition, items};

#[test]
#[ignore = "needs a cluster"]
fn one_of_ten_racing_subscriptions_wins_and_another_takes_over_when_it_is_deleted() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0"), Widget::new("1.1.0")]);
    let offset = env.audit_offset();
    let racer = |n: usize| {
        ClusterEnv::subscription(
            &format!("racer-{n}"),
            &format!("package: widget, version: 1.{}.0, namespace: ns-{n}", n % 2),
        )
    };
    env.apply(&(0..10).map(racer).collect::<Vec<_>>().join("\n---\n"));
    let with_reason = |all: &serde_json::Value, reason: &str| -> Vec<String> {
        let found = items(&all["items"])
            .iter()
            .filter(|racer| condition(racer, "Ready")["reason"] == reason);
        found.map(|racer| racer["metadata"]["name"].as_str().unwrap().into()).collect()
    };
    let all = env.await_object("opsub", |all| {
        with_reason(all, "Installed").len() == 1 && with_reason(all, "Conflict").len() == 9
    });
    let winner = with_reason(&all, "Installed").remove(0);
    let losers = with_reason(&all, "Conflict");
    for loser in &losers {
        env.await_not_ready(loser, "Conflict", &[&format!("Subscription {winner}")]);
    }
    let writes = env.writes_since(offset);
    assert_eq!(
        writes.iter().filter(|write| write.resource == "namespaces").count(),
        1,
        "{writes:#?}"
    );
    assert_eq!(items(&env.find("opplan")["items"]).len(), 1);

    let offset = env.audit_offset();
    env.kubectl(&format!("delete opsub {}", losers[1..].join(" ")));
    env.assert_no_writes_since(offset);
    env.kubectl(&format!("delete opsub {winner}"));
    env.await_reason(&format!("opsub {}", losers[0]), "Installed");
}

#[test]
#[ignore = "needs a cluster"]
fn a_crd_has_one_package() {
    let mut rival = Widget::for_package("rival", "1.0.0");
    rival.crd = Widget::new("1.0.0").crd;
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0"), rival]);
    env.oplift("install widget").ok();
    let offset = env.audit_offset();
    env.subscribe("rival", "");
    env.await_not_ready("rival", "Conflict", &["widgets.widget.example", "Subscription widget"]);
    env.delete("opsub rival");
    env.assert_no_writes_since(offset);
}

#[test]
#[ignore = "needs a cluster"]
fn a_copy_that_helm_or_kubectl_installed_is_left_alone() {
    let by_helm = Widget::for_package("charted", "1.0.0");
    let by_kubectl = Widget::for_package("applied", "1.0.0");
    let env = ClusterEnv::with_catalog(&[by_helm.clone(), by_kubectl.clone()]);
    env.kubectl("create namespace applied-system");
    env.apply(&by_kubectl.manifests());
    let chart = env
        .write("chart/Chart.yaml", "{apiVersion: v2, name: charted, version: 1.0.0}")
        .with_file_name("");
    env.write("chart/templates/all.yaml", by_helm.manifests());
    let mut helm = env.cluster.command(Program::Helm.path().unwrap());
    helm.args(["install", "mine", "--namespace=charted-system", "--create-namespace"])
        .arg(chart)
        .read()
        .unwrap();

    let offset = env.audit_offset();
    env.subscribe("charted", "");
    env.subscribe("applied", "namespace: elsewhere");
    env.await_not_ready(
        "charted",
        "Conflict",
        &["widgets.charted.example", "the Helm release charted-system/mine"],
    );
    env.await_not_ready(
        "applied",
        "Conflict",
        &["widgets.applied.example", "installed by kubectl"],
    );
    env.delete("opsub charted");
    env.assert_no_writes_since(offset);

    let path = env.write("applied.yaml", format!("---\n{}", by_kubectl.manifests()));
    env.kubectl(&format!("delete -f {}", path.display()));
    env.await_installed("applied", "1.0.0");
}
