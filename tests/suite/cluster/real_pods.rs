//! oplift in a pod, from `deploy/`, managing the example operator in pods.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testbed::AuditEntry;

use crate::support::{Place, Run, World, assert_mentions, example, items, position, wait, yaml};

const CONTROLLER: &str = "system:serviceaccount:oplift-system:oplift";

fn cache(name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: example.oplift.dev/v1alpha1, kind: Cache, metadata: {{name: {name}, namespace: default}}, spec: {spec}}}"
    )
}

fn offering(versions: &[&str]) -> Option<World> {
    let world = World::real()?;
    world.push_examples(versions);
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

    // A webhook that nothing answers must not keep its own operator from being brought back.
    let rule = "[{op: add, path: /webhooks/0/rules/-, value: {apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE]}}]";
    world.patch("opsub cache", &format!("spec: {{config: {{patches: [{{target: {{kind: ValidatingWebhookConfiguration}}, patch: '{rule}'}}]}}}}"));
    world.await_installed("cache", "1.0.0");
    world.patch("opsub cache", "spec: {suspend: true}");
    world.await_reason("opsub cache", "Suspended");
    world.kubectl("delete deployment cache-operator -n cache-system --cascade=foreground");
    world.patch("opsub cache", "spec: {suspend: null}");
    world.await_installed("cache", "1.0.0");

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

/// With field reports R20 and R21.
#[test]
#[ignore = "needs a cluster"]
fn no_acknowledged_write_is_lost_while_conversion_is_added_and_storage_moves() {
    let Some(world) = offering(&["1.1.0", "1.2.0"]) else { return };
    // A release that drops the first version, and with it the webhook.
    world.oplift(&format!("bundle build '{}' --out last", example("1.2.0"))).ok();
    let edit = |file: &str, change: fn(&mut Value)| {
        let mut object = yaml(&world.read(file));
        change(&mut object);
        world.write(file, object.to_string());
    };
    edit("last/manifests/customresourcedefinition_caches.example.oplift.dev.yaml", |crd| {
        drop(crd["spec"]["versions"].as_array_mut().unwrap().remove(0))
    });
    edit("last/manifests/clusterserviceversion_cache.v1.2.0.yaml", |csv| {
        json_patch::merge(
            csv,
            &yaml(
                "{metadata: {name: cache.v1.3.0}, spec: {version: 1.3.0, replaces: cache.v1.2.0, webhookdefinitions: []}}",
            ),
        );
    });
    world.push("last", "cache:1.3.0");
    world.oplift("install cache --version 1.1.0").ok();
    world.apply(&cache("untouched", "{sizeMiB: 4}"));

    let upgrading = AtomicBool::new(true);
    let acknowledged = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut acknowledged = BTreeMap::new();
            for round in (0_u32..).take_while(|_| upgrading.load(Ordering::Relaxed)) {
                // New resources, and updates of earlier ones.
                let (name, size) = (
                    format!("c{}", if round % 2 == 0 { round } else { round % 5 }),
                    1 << (round % 11),
                );
                if world.try_apply(&cache(&name, &format!("{{sizeMiB: {size}}}"))).is_ok() {
                    acknowledged.insert(name, size);
                }
            }
            acknowledged
        });
        let upgrades = ["1.2.0", "1.3.0"]
            .map(|version| world.oplift(&format!("upgrade cache --to {version} --timeout 3m")));
        upgrading.store(false, Ordering::Relaxed);
        let _ = upgrades.map(Run::ok);
        writer.join().unwrap()
    });
    assert!(acknowledged.len() > 5);
    let crd = world.find("crd caches.example.oplift.dev");
    assert_eq!(
        json!([crd["status"]["storedVersions"], crd["spec"]["conversion"]]),
        json!([["v1beta1"], {"strategy": "None"}])
    );
    let all = world.find("caches.v1beta1.example.oplift.dev");
    let stored: BTreeMap<&str, &Value> = items(&all["items"])
        .iter()
        .map(|c| (c["metadata"]["name"].as_str().unwrap(), &c["spec"]["capacity"]["mebibytes"]))
        .collect();
    for (name, size) in acknowledged.iter().chain([(&"untouched".to_owned(), &4)]) {
        assert_eq!(stored.get(name.as_str()), Some(&&json!(size)), "{name}");
    }
}
