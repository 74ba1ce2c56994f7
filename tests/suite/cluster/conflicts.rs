//! One version of an operator per cluster.

use testbed::{Program, process::Run as _};

use crate::support::{Place, Widget, World, condition, items};

#[test]
#[ignore = "needs a cluster"]
fn of_ten_racing_subscriptions_one_wins_and_the_next_takes_over_from_it() {
    let world = World::offering(&[Widget::new("1.0.0"), Widget::new("1.1.0")]);
    let mark = world.mark();
    let racer = |n: usize| {
        World::subscription(
            &format!("racer-{n}"),
            &format!("package: widget, version: 1.{}.0, namespace: ns-{n}", n % 2),
        )
    };
    world.apply(&(0..10).map(racer).collect::<Vec<_>>().join("\n---\n"));
    let with_reason = |all: &serde_json::Value, reason: &str| -> Vec<String> {
        let found = items(&all["items"])
            .iter()
            .filter(|racer| condition(racer, "Ready")["reason"] == reason);
        found.map(|racer| racer["metadata"]["name"].as_str().unwrap().into()).collect()
    };
    let all = world.await_object("opsub", |all| {
        with_reason(all, "Installed").len() == 1 && with_reason(all, "Conflict").len() == 9
    });
    let (winner, losers) =
        (with_reason(&all, "Installed").remove(0), with_reason(&all, "Conflict"));
    for loser in &losers {
        world.await_refusal(loser, "Conflict", &[&format!("Subscription {winner}")]);
    }
    let writes = world.writes_since(mark);
    assert_eq!(
        writes.iter().filter(|write| write.resource == "namespaces").count(),
        1,
        "{writes:#?}"
    );
    assert_eq!(items(&world.find("opplan")["items"]).len(), 1);

    let mark = world.mark();
    world.kubectl(&format!("delete opsub {}", losers[1..].join(" ")));
    world.assert_no_writes_since(mark);
    world.kubectl(&format!("delete opsub {winner}"));
    world.await_reason(&format!("opsub {}", losers[0]), "Installed");
}

#[test]
#[ignore = "needs a cluster"]
fn a_crd_has_one_package() {
    let mut rival = Widget::of("rival", "1.0.0");
    rival.crd = Widget::new("1.0.0").crd;
    let world = World::offering(&[Widget::new("1.0.0"), rival]);
    world.oplift("install widget").ok();
    let mark = world.mark();
    world.subscribe("rival", "");
    world.await_refusal("rival", "Conflict", &["widgets.widget.example", "Subscription widget"]);
    world.kubectl("delete opsub rival");
    world.assert_no_writes_since(mark);
}

#[test]
#[ignore = "needs a cluster"]
fn a_copy_that_helm_or_kubectl_installed_is_left_alone() {
    let (by_helm, by_kubectl) = (Widget::of("charted", "1.0.0"), Widget::of("applied", "1.0.0"));
    let world = World::offering(&[by_helm.clone(), by_kubectl.clone()]);
    world.kubectl("create namespace applied-system");
    world.apply(&by_kubectl.manifests());
    let chart = world
        .write("chart/Chart.yaml", "{apiVersion: v2, name: charted, version: 1.0.0}")
        .with_file_name("");
    world.write("chart/templates/all.yaml", by_helm.manifests());
    let mut helm = world.cluster.command(Program::Helm.path().unwrap());
    helm.args(["install", "mine", "--namespace=charted-system", "--create-namespace"])
        .arg(chart)
        .read()
        .unwrap();

    let mark = world.mark();
    world.subscribe("charted", "");
    world.subscribe("applied", "namespace: elsewhere");
    world.await_refusal(
        "charted",
        "Conflict",
        &["widgets.charted.example", "the Helm release charted-system/mine"],
    );
    world.await_refusal(
        "applied",
        "Conflict",
        &["widgets.applied.example", "installed by kubectl"],
    );
    world.kubectl("delete opsub charted");
    world.assert_no_writes_since(mark);

    let path = world.write("applied.yaml", format!("---\n{}", by_kubectl.manifests()));
    world.kubectl(&format!("delete -f {}", path.display()));
    world.await_installed("applied", "1.0.0");
}
