//! `oplift audit`, with each claim put to the API server's own authorizer.

use serde_json::Value;

use crate::support::{Place, World, assert_mentions, corpus, items, wait};

fn can(world: &World, question: &str) -> bool {
    world
        .try_kubectl(&format!(
            "auth can-i {question} --as=system:serviceaccount:cnpg-system:cnpg-manager"
        ))
        .is_ok()
}

fn takeovers(audit: &Value) -> Vec<&str> {
    items(&audit["takeovers"]).iter().map(|takeover| takeover["what"].as_str().unwrap()).collect()
}

/// Asks about the first verb of every right that names no single object.
fn assert_claims_hold(world: &World, audit: &Value) {
    for right in items(&audit["rights"])
        .iter()
        .filter(|right| !right["resource"].as_str().unwrap().contains(" named "))
    {
        let resource = right["resource"].as_str().unwrap();
        let resource = resource
            .split_once('/')
            .map_or(resource.into(), |(whole, part)| format!("{whole} --subresource={part}"));
        let place = right["namespace"]
            .as_str()
            .map_or("--all-namespaces".into(), |name| format!("-n {name}"));
        assert!(
            can(world, &format!("{} {resource} {place}", right["verbs"][0].as_str().unwrap())),
            "{right}"
        );
    }
}

#[test]
#[ignore = "needs a cluster"]
fn cloudnative_pg_is_an_administrator_until_it_is_narrowed() {
    let Some(corpus) = corpus() else { return };
    let world = World::simulated();
    let build = format!(
        "bundle build '{}' --package cnpg --version 1.30.0",
        corpus.join("releases/cnpg-1.30.0.yaml").display()
    );
    world.oplift(&format!("{build} --out undeclared")).ok();
    world
        .oplift("audit undeclared")
        .exits(0, &["cannot be narrowed", "alone would narrow no rights", "vcluster.cnpg.io"]);
    world.oplift(&format!("{build} --out cnpg --watch-variable WATCH_NAMESPACE")).ok();
    let powers = [
        "read Secrets outside its namespace",
        "run commands in pods (pods/exec)",
        "write RBAC",
        "write webhook configurations",
    ];
    let before = world.oplift("audit cnpg -o json").json();
    assert_eq!(
        (takeovers(&before), takeovers(&before["narrowed"])),
        (powers.to_vec(), powers[1..].to_vec())
    );
    assert_mentions(
        &before["takeovers"].to_string(),
        &["on rolebindings", "patch on mutatingwebhookconfigurations"],
    );

    world.push("cnpg", "cnpg:1.30.0");
    world.catalog_of(&["cnpg"]);
    world.oplift("install cnpg --name db").ok();
    assert_eq!(world.oplift("audit db -o json").json()["rights"], before["rights"]);
    assert!(can(&world, "get secrets -n kube-system"));

    world.kubectl("create namespace team");
    world.patch("opsub db", "spec: {watchNamespaces: [team]}");
    world.await_installed("db", "1.30.0");
    wait("the wide rights to go", || !can(&world, "get secrets -n kube-system"));
    let mut narrowed = world.oplift("audit db -o json").json();
    narrowed["rights"].as_array_mut().unwrap().retain(|right| right["namespace"] != "cnpg-system");
    assert_claims_hold(&world, &narrowed);
    assert!(
        can(&world, "get secrets -n team")
            && can(&world, "list nodes")
            && !can(&world, "create pods --subresource=exec -n default")
    );
    assert_mentions(
        &world.find("deployment cnpg-controller-manager -n cnpg-system").to_string(),
        &[r#"{"name":"WATCH_NAMESPACE","value":"team"}"#],
    );
}
