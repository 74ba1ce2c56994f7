//! oplift in a pod, from `deploy/`, managing the example operator in pods.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testbed::AuditEntry;

use crate::support::{
    CliRun, ClusterEnv, TestEnv, assert_mentions, example, items, position, wait, yaml,
};

const CONTROLLER: &str = "system:serviceaccount:oplift-system:oplift";

fn cache(name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: example.oplift.dev/v1alpha1, kind: Cache, metadata: {{name: {name}, namespace: default}}, spec: {spec}}}"
    )
}

fn env_with_catalog(versions: &[&str]) -> Option<ClusterEnv> {
    let env = ClusterEnv::real()?;
    env.push_examples(versions);
    env.create_catalog(&["cache"]);
    Some(env)
}

#[test]
#[ignore = "needs a cluster"]
fn the_example_operator_is_installed_upgraded_and_uninstalled() {
    let Some(env) = env_with_catalog(&["1.0.0", "1.0.1", "1.1.0"]) else { return };
    let pod = &env.find("pods -n oplift-system")["items"][0]["spec"];
    assert_eq!(
        json!([
            pod["securityContext"]["runAsNonRoot"],
            pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        ]),
        json!([true, true])
    );
    // The controller has stated its version, so its own image will do.
    env.await_object("lease oplift-leader -n oplift-system", Value::is_object);
    env.oplift("setup").exits(0, &["oplift runs in the namespace oplift-system"]);
    let before = env.objects();
    let offset = env.audit_offset();
    env.oplift("install cache --version 1.0.0").ok();
    let writes = env.writes_since(offset);
    assert!(!writes.is_empty());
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
        &env.try_apply(&cache("odd", "{sizeMiB: 100}")).unwrap_err().to_string(),
        &["denied", "power of two"],
    );
    assert!(env.try_apply(&cache("pages", "{sizeMiB: 64, evictionPolicy: LFU}")).is_err());
    env.apply(&cache("pages", "{sizeMiB: 64}"));
    env.await_object("configmap pages-cache", Value::is_object);

    // A webhook that nothing answers must not keep its own operator from being brought back.
    let rule = "[{op: add, path: /webhooks/0/rules/-, value: {apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE]}}]";
    env.patch("opsub cache", &format!("spec: {{config: {{patches: [{{target: {{kind: ValidatingWebhookConfiguration}}, patch: '{rule}'}}]}}}}"));
    env.await_installed("cache", "1.0.0");
    env.patch("opsub cache", "spec: {suspend: true}");
    env.await_reason("opsub cache", "Suspended");
    env.kubectl("delete deployment cache-operator -n cache-system --cascade=foreground");
    env.patch("opsub cache", "spec: {suspend: null}");
    env.await_installed("cache", "1.0.0");

    env.oplift("upgrade cache --to 1.1.0").ok();
    env.apply(&cache("pages", "{sizeMiB: 64, evictionPolicy: LFU}"));
    env.await_object("configmap pages-cache", |settings| {
        settings["data"]["evictionPolicy"] == "LFU"
    });

    let offset = env.audit_offset();
    env.oplift("uninstall cache --policy DeleteAll --yes").ok();
    let mut deletes: Vec<AuditEntry> = env.requests_since(offset);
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
    env.await_only(&before);

    install_upgrade_and_uninstall_the_chart(&env);
    env.await_only(&before);
}

/// It shares the cluster of the test above, since starting one takes longer than this.
fn install_upgrade_and_uninstall_the_chart(env: &ClusterEnv) {
    let chart = |version| {
        let directory = testbed::workspace_root().join(format!("catalog/charts/cache-{version}"));
        format!("'{}'", directory.display())
    };
    let certificate = || env.find("secret cache-webhook -n cache-system")["data"].take();
    let finished_hook = || {
        let log = env.kubectl("logs job/cache-check -n cache-system");
        assert_mentions(&log, &["the webhook answers"]);
        env.uids(&["job cache-check -n cache-system"])
    };
    env.oplift(&format!("install {}", chart("1.0.0"))).ok();
    let (first_certificate, first_hook) = (certificate(), finished_hook());
    assert!(first_certificate["tls.key"].is_string());
    env.apply(&cache("pages", "{sizeMiB: 64, eviction: LFU}"));

    let upgrade = format!("upgrade cache --chart {}", chart("2.0.0"));
    env.oplift(&upgrade).refused(&["spec.eviction would be erased"]);
    env.apply(&cache("pages", "{sizeMiB: 64}"));
    env.oplift(&upgrade).ok();
    assert_eq!(certificate(), first_certificate, "`lookup` finds it");
    assert_ne!(finished_hook(), first_hook);
    env.apply(&cache("pages", "{sizeMiB: 64, evictionPolicy: LRU}"));
    env.await_object("configmap pages-cache", |it| it["data"]["evictionPolicy"] == "LRU");

    env.oplift("uninstall cache --policy DeleteAll --yes").ok();
}

#[test]
#[ignore = "needs a cluster"]
fn webhooks_and_an_aggregated_api_answer_throughout_a_certificate_rotation() {
    if !testbed::run_long_test("a certificate rotation with real pods") {
        return;
    }
    let Some(env) = env_with_catalog(&["1.2.0"]) else { return };
    let argument = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--certificate-lifetime=2m"}]);
    env.kubectl(&format!(
        "patch deployment oplift -n oplift-system --type=json --patch={argument}"
    ));
    wait("the controller's restart", || {
        let pods = env.find("pods -n oplift-system");
        pods["items"][1].is_null() && pods.to_string().contains("--certificate-lifetime")
    });
    let before = env.objects();
    env.oplift("install cache --watch-namespace default").ok();
    env.apply(&cache("pages", "{sizeMiB: 64}"));
    assert_eq!(
        env.find("caches.v1beta1.example.oplift.dev pages")["spec"],
        json!({"capacity": {"mebibytes": 64}})
    );

    let authorities = || {
        let secret = env.find("secret cache-operator-service-cert -n cache-system");
        String::from_utf8(
            BASE64_STANDARD.decode(secret["data"]["ca.crt"].as_str().unwrap()).unwrap(),
        )
        .unwrap()
    };
    let first = authorities();
    let mut overlapped = false;
    wait("the first CA to be removed", || {
        env.apply(&cache("pages", "{sizeMiB: 128}"));
        env.apply(&cache("pages", "{sizeMiB: 64}"));
        assert_mentions(&env.kubectl("get evictionpolicies"), &["lru"]);
        let trusted = authorities();
        overlapped |= trusted != first && trusted.contains(&first);
        !trusted.contains(&first)
    });
    assert!(overlapped);

    // What is kept stays readable without the webhook.
    env.oplift("uninstall cache --policy KeepData --yes").ok();
    assert_eq!(
        env.find("caches.v1beta1.example.oplift.dev pages")["spec"]["capacity"]["mebibytes"],
        64
    );
    assert!(env.find("apiservice v1alpha1.info.example.oplift.dev").is_null());
    env.oplift("install cache").ok();
    assert_eq!(env.find("caches.v1alpha1.example.oplift.dev pages")["spec"]["sizeMiB"], 64);
    env.oplift("uninstall cache --policy DeleteAll --yes").ok();
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn no_acknowledged_write_is_lost_while_conversion_is_added_and_storage_moves() {
    let Some(env) = env_with_catalog(&["1.1.0", "1.2.0"]) else { return };
    // A release that drops the first version, and with it the webhook.
    env.oplift(&format!("bundle build '{}' --out last", example("1.2.0"))).ok();
    let edit = |file: &str, change: fn(&mut Value)| {
        let mut object = yaml(&env.read(file));
        change(&mut object);
        env.write(file, object.to_string());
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
    env.push("last", "cache:1.3.0");
    env.oplift("install cache --version 1.1.0").ok();
    env.apply(&cache("untouched", "{sizeMiB: 4}"));

    let upgrading = AtomicBool::new(true);
    let acknowledged = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut acknowledged = BTreeMap::new();
            for round in (0_u32..).take_while(|_| upgrading.load(Ordering::Relaxed)) {
                // New resources, and updates of earlier ones.
                let name = format!("c{}", if round % 2 == 0 { round } else { round % 5 });
                let size = 1 << (round % 11);
                if env.try_apply(&cache(&name, &format!("{{sizeMiB: {size}}}"))).is_ok() {
                    acknowledged.insert(name, size);
                }
            }
            acknowledged
        });
        let upgrades = ["1.2.0", "1.3.0"]
            .map(|version| env.oplift(&format!("upgrade cache --to {version} --timeout 3m")));
        upgrading.store(false, Ordering::Relaxed);
        let _ = upgrades.map(CliRun::ok);
        writer.join().unwrap()
    });
    assert!(acknowledged.len() > 5);
    let crd = env.find("crd caches.example.oplift.dev");
    assert_eq!(
        json!([crd["status"]["storedVersions"], crd["spec"]["conversion"]]),
        json!([["v1beta1"], {"strategy": "None"}])
    );
    let all = env.find("caches.v1beta1.example.oplift.dev");
    let stored: BTreeMap<&str, &Value> = items(&all["items"])
        .iter()
        .map(|c| (c["metadata"]["name"].as_str().unwrap(), &c["spec"]["capacity"]["mebibytes"]))
        .collect();
    for (name, size) in acknowledged.iter().chain([(&"untouched".to_owned(), &4)]) {
        assert_eq!(stored.get(name.as_str()), Some(&&json!(size)), "{name}");
    }
}
