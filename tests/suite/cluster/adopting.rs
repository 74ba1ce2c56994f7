//! Taking over what Helm and kubectl installed.

use insta::assert_snapshot;
use serde_json::{Value, json};
use testbed::{Program, process::Run as _};

use crate::support::{ClusterEnv, TestEnv, assert_mentions, corpus, example, findings, items};

/// A chart of the example operator, with certificates of its own making.
fn write_chart(env: &ClusterEnv, version: &str) {
    let manifests = env.oplift(&format!("bundle manifests '{}' -o json", example(version))).json();
    let mut template = String::from(
        "{{- $ca := genCA `ca` 30 }}{{- $own := genSignedCert `cache` nil (list `cache-operator-service.cache-system.svc`) 30 $ca }}",
    );
    for mut object in items(&manifests["items"]).iter().cloned() {
        match object["kind"].as_str().unwrap() {
            "Namespace" | "OperatorCondition" => continue,
            "Secret" => {
                object["data"] =
                    json!({"tls.crt": "{{ b64enc $own.Cert }}", "tls.key": "{{ b64enc $own.Key }}"})
            }
            "ValidatingWebhookConfiguration" => {
                object["webhooks"][0]["clientConfig"]["caBundle"] = "{{ b64enc $ca.Cert }}".into()
            }
            "Deployment" if version == "1.0.0" => {
                object["spec"]["template"]["spec"]["hostname"] = "only-in-the-first".into()
            }
            _ => {}
        }
        template = format!("{template}\n---\n{object:#}");
    }
    env.write("chart/Chart.yaml", format!("{{apiVersion: v2, name: cache, version: {version}}}"));
    env.write("chart/templates/all.yaml", template);
}

#[test]
#[ignore = "needs a cluster"]
fn a_helm_release_is_adopted_with_its_pods_and_then_upgraded_and_removed() {
    let Some(env) = ClusterEnv::real() else { return };
    // Fetched now, since `bundle build` looks for it first.
    let program = Program::Helm.path().unwrap();
    let helm = |line: &str| {
        let mut helm = env.cluster.command(&program);
        helm.args(line.split(' ')).arg("--namespace=cache-system").current_dir(env.dir()).read()
    };
    let publish = |source: &str, version: &str| {
        let out = format!("{source}-{version}");
        env.oplift(&format!(
            "bundle build {source} --package cache --version {version} --out {out}"
        ))
        .ok();
        env.push(out, &format!("cache:{version}"));
    };
    env.kubectl("create namespace cache-system");
    for version in ["1.1.0", "1.0.0"] {
        write_chart(&env, version);
        publish("chart", version);
    }
    env.create_catalog(&["cache"]);
    let before = env.objects();
    helm("install cache ./chart --server-side=false").unwrap();
    env.kubectl("set env deployment/cache-operator -n cache-system LOG_LEVEL=debug");
    env.kubectl("rollout status deployment/cache-operator -n cache-system");

    env.oplift("install cache").refused(&[
        "Conflict",
        "the Helm release cache-system/cache",
        "oplift adopt",
    ]);
    env.apply("{apiVersion: example.oplift.dev/v1alpha1, kind: Cache, metadata: {name: pages, namespace: default}, spec: {sizeMiB: 64}}");

    // Each rendering of the chart has another certificate.
    let offset = env.audit_offset();
    env.oplift("adopt cache")
        .refused(&["Secret cache-system/cache-operator-service-cert", "helm get manifest"]);
    env.write("installed.yaml", helm("get manifest cache").unwrap());
    publish("installed.yaml", "1.0.0");
    assert_snapshot!("from_helm", env.oplift("adopt cache --dry-run").ok());
    env.assert_no_writes_since(offset);

    env.await_object("pods -n cache-system", |pods| items(&pods["items"]).len() == 1);
    let watched = ["pods -n cache-system", "caches -A", "crd caches.example.oplift.dev"];
    let uids = env.uids(&watched);
    let adopted = env.oplift("adopt cache -o json").json();
    assert_eq!(adopted["status"]["adoptedFrom"], "the Helm release cache-system/cache");
    assert_mentions(&format!("{:#}", helm("uninstall cache").unwrap_err()), &["not found"]);
    assert_eq!(env.uids(&watched), uids);
    let backup = env.oplift("backups cache -o json").json();
    env.oplift(&format!("backups cache {}", backup[0]["name"].as_str().unwrap()))
        .exits(0, &["sh.helm.release.v1.cache.v1"]);

    env.oplift("upgrade cache --to 1.1.0").ok();
    let pod = &env.find("deployment cache-operator -n cache-system")["spec"]["template"]["spec"];
    assert_eq!(pod["hostname"], Value::Null);
    assert_mentions(&pod.to_string(), &["LOG_LEVEL", "cache-operator:1.1.0"]);
    assert_eq!(env.uids(&watched[1..]), uids[1..]);
    env.oplift("uninstall cache --policy DeleteAll --yes").ok();
    env.kubectl("delete secrets -n oplift-system -l oplift.dev/backup-of");
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn cloudnative_pg_is_adopted_from_kubectl_and_upgraded() {
    if !testbed::run_long_test("adopting CloudNativePG") {
        return;
    }
    let Some(corpus) = corpus() else { return };
    let env = ClusterEnv::simulated();
    let release =
        |version: &str| corpus.join(format!("releases/cnpg-{version}.yaml")).display().to_string();
    for version in ["1.29.1", "1.30.0"] {
        env.oplift(&format!(
            "bundle build '{}' --package cnpg --version {version} --out {version}",
            release(version)
        ))
        .ok();
        env.push(version, &format!("cnpg:{version}"));
    }
    env.create_catalog(&["cnpg"]);
    env.oplift("adopt cnpg").refused(&["no workload of cnpg runs"]);
    env.cluster.kubectl(&["apply", "--server-side", "--filename", &release("1.29.1")]).unwrap();
    let deployment = "deployment cnpg-controller-manager -n cnpg-system";
    env.kubectl(&format!("set resources {deployment} --limits=memory=1Gi"));
    env.kubectl(&format!("rollout restart {deployment}"));
    env.kubectl(&format!("rollout status {deployment}"));
    env.kubectl("annotate serviceaccount cnpg-manager -n cnpg-system cloud.example/role=db");
    // What the operator does when it starts.
    let injection = r#"[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":"Y2E="}]"#;
    let webhooks = "validatingwebhookconfiguration cnpg-validating-webhook-configuration";
    env.kubectl(&format!(
        "patch {webhooks} --field-manager=manager --type=json --patch={injection}"
    ));
    env.apply("{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: db, namespace: default}, spec: {instances: 3, storage: {size: 1Gi}}}");
    let watched = ["pods -n cnpg-system", "cluster db", "crd clusters.postgresql.cnpg.io"];
    let uids = env.uids(&watched);

    // A bare Subscription starts from what runs too, but keeps no settings, and says what that costs.
    env.write("bare.yaml", ClusterEnv::subscription("cnpg", "adopt: true"));
    let plan = env.oplift("plan -f bare.yaml --read-only -o json").json();
    assert_eq!(plan["path"], json!(["1.29.1", "1.30.0"]));
    assert!(
        findings(&plan)
            .contains(&"warn restart Deployment cnpg-system/cnpg-controller-manager".into())
    );

    let adopting = env.oplift("adopt cnpg -o json");
    for false_alarm in [".caBundle", "will be reset to the bundle's values", "takeover"] {
        assert!(!adopting.stderr.contains(false_alarm), "{}", adopting.stderr);
    }
    let adopted = adopting.json();
    assert_eq!(
        json!([adopted["spec"]["version"], adopted["status"]["adoptedFrom"]]),
        json!(["1.29.1", "kubectl"])
    );
    assert_eq!(env.uids(&watched), uids);
    let managers = env
        .kubectl(&format!("get {deployment} -o jsonpath={{.metadata.managedFields[*].manager}}"));
    assert!(!managers.contains("kubectl"), "{managers}");

    env.oplift("upgrade cnpg --to 1.30.0").ok();
    assert_mentions(&env.find(deployment)["spec"].to_string(), &["cloudnative-pg:1.30.0", "1Gi"]);
    assert_mentions(
        &env.find("serviceaccount cnpg-manager -n cnpg-system").to_string(),
        &["cloud.example/role"],
    );
    assert_eq!(env.find(webhooks)["webhooks"][0]["clientConfig"]["caBundle"], "Y2E=");
    assert_eq!(env.uids(&watched[1..]), uids[1..]);
}
