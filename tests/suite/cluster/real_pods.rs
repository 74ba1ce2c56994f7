//! oplift in a pod, from `deploy/`, managing the example operator in pods.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testbed::AuditEntry;

use crate::support::{Place, World, assert_mentions, example, position, wait};

const CONTROLLER: &str = "system:serviceaccount:oplift-system:oplift";

fn cache(name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: example.oplift.dev/v1alpha1, kind: Cache, metadata: {{name: {name}, namespace: default}}, spec: {spec}}}"
    )
}

fn offering(versions: &[&str]) -> Option<World> {
    let world = World::real()?;
    for version in versions {
        world.push(example(version), &format!("cache:{version}"));
    }
    world.catalog_of(&["cache"]);
    Some(world)
}

#[test]
#[ignore = "needs a cluster"]
fn the_example_operator_lives_its_whole_life() {
    let Some(world) = offering(&["1.0.0", "1.0.1", "1.1.0"]) else { return };
    let pod = &world.find("pods -n oplift-system")["items"][0]["spec"];
    assert_eq!(
        json!([
            pod["securityContext"]["runAsNonRoot"],
            pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        ]),
        json!([true, true])
    );
    let (before, mark) = (world.objects(), world.mark());
    world.oplift("install cache --version 1.0.0").ok();
    let writes = world.writes_since(mark);
    assert!(writes.iter().all(|write| write.user == CONTROLLER));
    let order = [
        "namespaces",
        "customresourcedefinitions",
        "secrets",
        "validatingwebhookconfigurations",
        "deployments",
    ];
    assert!(order.map(|resource| position(&writes, "patch", resource)).is_sorted(), "{writes:#?}");

    assert_mentions(
        &world.try_apply(&cache("odd", "{sizeMiB: 100}")).unwrap_err().to_string(),
        &["denied", "power of two"],
    );
    assert!(world.try_apply(&cache("pages", "{sizeMiB: 64, evictionPolicy: LFU}")).is_err());
    world.apply(&cache("pages", "{sizeMiB: 64}"));
    world.await_object("configmap pages-cache", Value::is_object);

    world.oplift("upgrade cache --to 1.1.0").ok();
    world.apply(&cache("pages", "{sizeMiB: 64, evictionPolicy: LFU}"));
    world.await_object("configmap pages-cache", |settings| {
        settings["data"]["evictionPolicy"] == "LFU"
    });

    let mark = world.mark();
    world.oplift("uninstall cache --policy DeleteAll --yes").ok();
    let mut deletes: Vec<AuditEntry> = world.requests_since(mark);
    deletes.retain(|request| request.user.starts_with("system:serviceaccount:"));
    let order = [
        "caches",
        "configmaps",
        "validatingwebhookconfigurations",
        "deployments",
        "customresourcedefinitions",
        "clusterroles",
    ];
    assert!(
        order.map(|resource| position(&deletes, "delete", resource)).is_sorted(),
        "{deletes:#?}"
    );
    assert!(
        deletes[position(&deletes, "delete", "configmaps")].user.ends_with(":cache-operator"),
        "the operator runs its own finalizer"
    );
    world.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn webhooks_and_an_aggregated_api_answer_throughout_a_certificate_rotation() {
    let Some(world) = offering(&["1.2.0"]) else { return };
    let argument = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--certificate-lifetime=2m"}]);
    world.kubectl(&format!(
        "patch deployment oplift -n oplift-system --type=json --patch={argument}"
    ));
    wait("the controller's restart", || {
        let pods = world.find("pods -n oplift-system");
        pods["items"][1].is_null() && pods.to_string().contains("--certificate-lifetime")
    });
    let before = world.objects();
    world.oplift("install cache --watch-namespace default").ok();
    world.apply(&cache("pages", "{sizeMiB: 64}"));
    assert_eq!(
        world.find("caches.v1beta1.example.oplift.dev pages")["spec"],
        json!({"capacity": {"mebibytes": 64}})
    );

    let authorities = || {
        let secret = world.find("secret cache-operator-service-cert -n cache-system");
        String::from_utf8(
            BASE64_STANDARD.decode(secret["data"]["ca.crt"].as_str().unwrap()).unwrap(),
        )
        .unwrap()
    };
    let (first, mut overlapped) = (authorities(), false);
    wait("the first authority to be retired", || {
        world.apply(&cache("pages", "{sizeMiB: 128}"));
        world.apply(&cache("pages", "{sizeMiB: 64}"));
        assert_mentions(&world.kubectl("get evictionpolicies"), &["lru"]);
        let trusted = authorities();
        overlapped |= trusted != first && trusted.contains(&first);
        !trusted.contains(&first)
    });
    assert!(overlapped);

    // Field report R27: what is kept stays readable without the webhook.
    world.oplift("uninstall cache --policy KeepData --yes").ok();
    assert_eq!(
        world.find("caches.v1beta1.example.oplift.dev pages")["spec"]["capacity"]["mebibytes"],
        64
    );
    assert!(world.find("apiservice v1alpha1.info.example.oplift.dev").is_null());
    world.oplift("install cache").ok();
    assert_eq!(world.find("caches.v1alpha1.example.oplift.dev pages")["spec"]["sizeMiB"], 64);
    world.oplift("uninstall cache --policy DeleteAll --yes").ok();
    world.await_only(&before);
}
