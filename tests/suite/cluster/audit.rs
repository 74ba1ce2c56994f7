//! `oplift audit`, with each reported permission checked against the API server's authorizer.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, assert_mentions, corpus, items, wait};

const OPERATOR: &str = "system:serviceaccount:cnpg-system:cnpg-manager";

fn can(env: &ClusterEnv, question: &str) -> bool {
    env.can(&format!("{question} --as={OPERATOR}"))
}

fn escalations(audit: &Value) -> Vec<&str> {
    items(&audit["takeovers"]).iter().map(|takeover| takeover["what"].as_str().unwrap()).collect()
}

/// Checks every verb of every permission with the authorizer, in one batch.
fn assert_claims_hold(env: &ClusterEnv, audit: &Value) {
    let mut reviews = Vec::new();
    for permission in items(&audit["rights"]) {
        let split = |text: &str, at: &str| {
            text.split_once(at)
                .map_or((text.to_owned(), String::new()), |(a, b)| (a.into(), b.into()))
        };
        let (resource, name) = split(permission["resource"].as_str().unwrap(), " named ");
        let (resource, subresource) = split(&resource, "/");
        let (resource, group) = split(&resource, ".");
        reviews.extend(items(&permission["verbs"]).iter().map(|verb| {
            let asked = json!({"namespace": permission["namespace"], "group": group, "resource": resource, "subresource": subresource, "name": name, "verb": verb});
            json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {"user": OPERATOR, "resourceAttributes": asked}}).to_string()
        }));
    }
    let file = env.write("reviews.json", reviews.concat());
    let answers = env.kubectl(&format!(
        "create --validate=false -o jsonpath={{.status.allowed}} -f {}",
        file.display()
    ));
    assert!(reviews.len() > 100 && answers == "true".repeat(reviews.len()), "{answers}");
}

#[test]
#[ignore = "needs a cluster"]
fn cloudnative_pg_is_an_administrator_until_it_is_narrowed() {
    if !testbed::run_long_test("auditing CloudNativePG") {
        return;
    }
    let Some(corpus) = corpus() else { return };
    let env = ClusterEnv::simulated();
    let build = format!(
        "bundle build '{}' --package cnpg --version 1.30.0",
        corpus.join("releases/cnpg-1.30.0.yaml").display()
    );
    env.oplift(&format!("{build} --out undeclared")).ok();
    env.oplift("audit undeclared")
        .exits(0, &["cannot be narrowed", "does not reduce its permissions", "vcluster.cnpg.io"]);
    env.oplift(&format!("{build} --out cnpg --watch-variable WATCH_NAMESPACE")).ok();
    let expected = [
        "read Secrets outside its namespace",
        "run commands in pods (pods/exec)",
        "write RBAC",
        "write webhook configurations",
    ];
    let before = env.oplift("audit cnpg -o json").json();
    assert_eq!(
        (escalations(&before), escalations(&before["narrowed"])),
        (expected.to_vec(), expected[1..].to_vec())
    );
    assert_mentions(
        &before["takeovers"].to_string(),
        &["on rolebindings", "patch on mutatingwebhookconfigurations"],
    );

    env.push("cnpg", "cnpg:1.30.0");
    env.create_catalog(&["cnpg"]);
    env.oplift("install cnpg --name db").ok();
    assert_eq!(env.oplift("audit db -o json").json()["rights"], before["rights"]);
    assert_claims_hold(&env, &before);
    assert!(can(&env, "get secrets -n kube-system"));

    env.kubectl("create namespace team");
    env.patch("opsub db", "spec: {watchNamespaces: [team]}");
    env.await_installed("db", "1.30.0");
    wait("the broad permissions to be removed", || !can(&env, "get secrets -n kube-system"));
    assert_claims_hold(&env, &env.oplift("audit db -o json").json());
    assert!(
        can(&env, "get secrets -n team")
            && can(&env, "list nodes")
            && !can(&env, "create pods --subresource=exec -n default")
    );
    assert_mentions(
        &env.find("deployment cnpg-controller-manager -n cnpg-system").to_string(),
        &[r#"{"name":"WATCH_NAMESPACE","value":"team"}"#],
    );
}
