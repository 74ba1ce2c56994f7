//! `oplift audit`, with each claim put to the API server's own authorizer.

use serde_json::{Value, json};

use crate::support::{Place, World, assert_mentions, corpus, items, wait};

const OPERATOR: &str = "system:serviceaccount:cnpg-system:cnpg-manager";

fn can(world: &World, question: &str) -> bool {
    world.can(&format!("{question} --as={OPERATOR}"))
}

fn takeovers(audit: &Value) -> Vec<&str> {
    items(&audit["takeovers"]).iter().map(|takeover| takeover["what"].as_str().unwrap()).collect()
}

/// Puts every verb of every right to the authorizer, as `kubectl auth can-i` does, but all at once.
fn assert_claims_hold(world: &World, audit: &Value) {
    let mut reviews = Vec::new();
    for right in items(&audit["rights"]) {
        let split = |text: &str, at: &str| {
            text.split_once(at)
                .map_or((text.to_owned(), String::new()), |(a, b)| (a.into(), b.into()))
        };
        let (resource, name) = split(right["resource"].as_str().unwrap(), " named ");
        let (resource, subresource) = split(&resource, "/");
        let (resource, group) = split(&resource, ".");
        reviews.extend(items(&right["verbs"]).iter().map(|verb| {
            let asked = json!({"namespace": right["namespace"], "group": group, "resource": resource, "subresource": subresource, "name": name, "verb": verb});
            json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {"user": OPERATOR, "resourceAttributes": asked}}).to_string()
        }));
    }
    let file = world.write("reviews.json", reviews.concat());
    let answers = world.kubectl(&format!(
        "create --validate=false -o jsonpath={{.status.allowed}} -f {}",
        file.display()
    ));
    assert!(reviews.len() > 100 && answers == "true".repeat(reviews.len()), "{answers}");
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
    assert_claims_hold(&world, &before);
    assert!(can(&world, "get secrets -n kube-system"));

    world.kubectl("create namespace team");
    world.patch("opsub db", "spec: {watchNamespaces: [team]}");
    world.await_installed("db", "1.30.0");
    wait("the wide rights to go", || !can(&world, "get secrets -n kube-system"));
    assert_claims_hold(&world, &world.oplift("audit db -o json").json());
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
