//! Taking over from OLM. Its controllers do not run here: the objects that it left on a real
//! cluster are put back, and Kubernetes' own garbage collector acts on them.

use std::{collections::BTreeMap, path::Path};

use insta::assert_snapshot;
use serde_json::{Value, json};
use testbed::{Program, process::Run as _};

use crate::support::{
    ClusterEnv, TestEnv, assert_mentions, corpus, findings, items, olm_api, yaml,
};

const WATCHED: [&str; 4] =
    ["pods -n tiny", "widget w", "crd widgets.tiny.example.com", "deployment tiny -n tiny"];

const OLM_ITSELF: &str = include_str!("../../olm-client/olm-itself.yaml");

fn recorded(corpus: &Path, name: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&std::fs::read_to_string(corpus.join("live").join(name)).unwrap())
        .unwrap()
}

/// A cluster with OLM's CRDs. Its Catalog has the recorded operator, and a later version
/// without the recorded environment variable.
fn env_with_olm_objects(corpus: &Path) -> ClusterEnv {
    let env = ClusterEnv::simulated();
    let v0 = recorded(corpus, "olm-v0.yaml");
    let v1 = recorded(corpus, "olm-v1.yaml");
    let olm_owned = v0.iter().chain(&v1).filter(|object| {
        let api_version = object["apiVersion"].as_str().unwrap();
        api_version.contains("operator") && object["kind"] != "OperatorCondition"
    });
    let crds: BTreeMap<String, String> =
        olm_owned.map(|object| (object["kind"].to_string(), open_crd(object))).collect();
    env.apply(&crds.into_values().collect::<Vec<_>>().join("\n---\n"));
    env.kubectl("create namespace tiny");
    env.kubectl("create namespace olm");

    let shipped = |kind: &str| {
        let object = v0.iter().find(|object| object["kind"] == kind).unwrap();
        json!({"apiVersion": object["apiVersion"], "kind": kind, "metadata": {"name": object["metadata"]["name"]}, "spec": object["spec"]})
    };
    let first = shipped("ClusterServiceVersion");
    let mut second = first.clone();
    json_patch::merge(
        &mut second,
        &yaml("{metadata: {name: tiny.v1.1.0}, spec: {version: 1.1.0, replaces: tiny.v1.0.0}}"),
    );
    second["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]["containers"]
        [0]["env"] = json!([]);
    for (version, csv) in [("1.0.0", first), ("1.1.0", second)] {
        let manifests = format!("{csv}\n{}", shipped("CustomResourceDefinition"));
        env.oplift_with_input(
            &format!("bundle build - --package tiny --out {version}"),
            &manifests,
        )
        .ok();
        env.push(version, &format!("tiny:{version}"));
    }
    env.create_catalog(&["tiny"]);
    env
}

fn open_crd(object: &Value) -> String {
    let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
    let kind = object["kind"].as_str().unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let scope = if object["metadata"]["namespace"].is_null() { "Cluster" } else { "Namespaced" };
    format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.{group}}},
          spec: {{group: {group}, scope: {scope}, names: {{kind: {kind}, plural: {plural}}}, versions: [{{name: {version}, served: true, storage: true,
            schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
    )
}

/// Creates the objects, owners first, with their ownerReferences and field managers as they were.
fn restore(env: &ClusterEnv, mut pending: Vec<Value>) {
    let kubectl = |verb: &str, objects: &[Value]| -> Vec<Value> {
        let mut command = env.cluster.command(Program::Kubectl.path().unwrap());
        command.args([verb, "--filename=-", "--output=json", "--validate=false"]);
        let output = command
            .read_with_input(
                &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
            )
            .unwrap();
        let answers =
            serde_json::Deserializer::from_str(&output).into_iter::<Value>().map(Result::unwrap);
        answers
            .flat_map(|answer| answer["items"].as_array().cloned().unwrap_or(vec![answer]))
            .collect()
    };
    let mut uids = BTreeMap::new();
    while !pending.is_empty() {
        let has_owners = |object: &mut Value| {
            items(&object["metadata"]["ownerReferences"])
                .iter()
                .all(|owner| uids.contains_key(owner["uid"].as_str().unwrap()))
        };
        let ready: Vec<Value> = pending.extract_if(.., has_owners).collect();
        let renumbered = |object: &Value| {
            let text = uids
                .iter()
                .fold(object.to_string(), |text: String, (old, new): (&String, &String)| {
                    text.replace(old, new)
                });
            let mut object: Value = serde_json::from_str(&text).unwrap();
            json_patch::merge(
                &mut object,
                &json!({"metadata": {"uid": null, "resourceVersion": null}}),
            );
            object
        };
        let wanted: Vec<Value> = ready.iter().map(renumbered).collect();
        assert!(!wanted.is_empty(), "these have no owner: {pending:?}");
        for ((old, wanted), made) in ready.iter().zip(&wanted).zip(kubectl("create", &wanted)) {
            uids.insert(
                old["metadata"]["uid"].as_str().unwrap().to_owned(),
                made["metadata"]["uid"].as_str().unwrap().to_owned(),
            );
            let is_taken_over =
                ["CustomResourceDefinition", "Deployment", "OperatorCondition", "ServiceAccount"]
                    .iter()
                    .any(|kind| made["kind"] == *kind);
            if is_taken_over {
                let what = format!(
                    "{} {} -n tiny",
                    made["kind"].as_str().unwrap(),
                    made["metadata"]["name"].as_str().unwrap()
                );
                env.patch(
                    &what,
                    &json!({"metadata": {"managedFields": wanted["metadata"]["managedFields"]}})
                        .to_string(),
                );
            }
        }
    }
    env.kubectl("rollout status deployment/tiny -n tiny");
    env.apply(
        "{apiVersion: tiny.example.com/v1, kind: Widget, metadata: {name: w, namespace: default}}",
    );
}

/// The adopted operator outlives OLM's kinds, has only oplift's roles, and upgrades cleanly.
fn assert_free_of_olm(env: &ClusterEnv, owner: &str, uids: &[String]) {
    env.await_object(owner, Value::is_null);
    assert_eq!(env.uids(&WATCHED), uids);
    let crd = env.find(WATCHED[2]);
    assert_eq!(crd["metadata"]["ownerReferences"], Value::Null);
    assert!(!crd["metadata"].to_string().contains("olm."), "{}", crd["metadata"]);
    assert!(
        !env.kubectl("get clusterroles,clusterrolebindings,roles,rolebindings -A -o name")
            .contains("/tiny.v1.0.0")
    );
    env.kubectl("auth can-i update widgets --as=system:serviceaccount:tiny:tiny");

    env.oplift("upgrade tiny --to 1.1.0").ok();
    let template = env.find(WATCHED[3])["spec"]["template"].to_string();
    assert!(
        !template.contains("VERSION") && !template.contains("operatorframework.io/properties"),
        "{template}"
    );
    assert_eq!(env.uids(&WATCHED[1..]), uids[1..]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_adoption_from_olm_v0_resumes_after_a_crash() {
    let Some(corpus) = corpus() else { return };
    let mut env = env_with_olm_objects(&corpus);
    restore(&env, recorded(&corpus, "olm-v0.yaml"));
    let uids = env.uids(&WATCHED);
    let offset = env.audit_offset();
    let csv = "clusterserviceversion tiny.v1.0.0 -n tiny";
    let guessed = env.oplift("adopt tiny --dry-run -o json");
    let chosen = env.oplift("adopt tiny --dry-run -o json --catalog main");
    assert_mentions(&guessed.stderr, &["OLM's source tiny", "--catalog"]);
    assert!(!chosen.stderr.contains("OLM's source"), "{chosen:?}");
    let plan = guessed.json();
    assert_eq!(plan["subscription"], chosen.json()["subscription"]);
    assert_eq!(
        plan["subscription"]["spec"],
        yaml("{adopt: true, catalog: main, channel: stable, namespace: tiny, version: 1.0.0}")
    );
    assert_eq!(findings(&plan), ["warn OutOfRange Subscription tiny"]);
    env.assert_no_writes_since(offset);

    env.oplift("adopt tiny --no-wait").ok();
    env.await_object(csv, |csv| csv["metadata"]["deletionTimestamp"].is_string());
    env.kill_controller();
    env.start_controller("");
    env.oplift("adopt tiny").ok();
    assert!(env.find("subscriptions.operators.coreos.com tiny -n tiny").is_null());
    assert_free_of_olm(&env, csv, &uids);
}

#[test]
#[ignore = "needs a cluster"]
fn an_adoption_from_olm_v1_can_be_cancelled_and_restarted() {
    if !testbed::run_long_test("cancelling an adoption from OLM v1") {
        return;
    }
    let Some(corpus) = corpus() else { return };
    let env = env_with_olm_objects(&corpus);
    restore(&env, recorded(&corpus, "olm-v1.yaml"));
    let uids = env.uids(&WATCHED);
    // While OLM runs, it is waited for.
    let olm = "deployment operator-controller-controller-manager -n olm";
    env.kubectl(&format!("create {olm} --image=registry.example/olm"));
    env.subscribe("tiny", "adopt: true, uninstall: {policy: DeleteAll}");
    env.await_object("opsub tiny", |live| {
        live["status"]["conditions"].to_string().contains("waiting for OLM")
    });
    assert_snapshot!("half_adopted", env.oplift("uninstall tiny --dry-run").ok());
    env.kubectl("delete opsub tiny --wait=false");
    env.await_reason("opsub tiny", "Uninstalling");
    env.kubectl(&format!("delete {olm}"));
    env.await_object("opsub tiny", Value::is_null);
    assert_eq!(env.uids(&WATCHED), uids);

    // Both versions have one image, and OLM's record is gone.
    assert_eq!(env.oplift("adopt tiny -o json").json()["spec"]["version"], "1.0.0");
    assert_free_of_olm(&env, "clusterextension tiny", &uids);
}

/// Runs the commands of a step of "Moving from a running OLM".
fn follow_the_guide(env: &ClusterEnv, step: u8) {
    let guide = include_str!("../../../docs/guides/olm-api.md");
    let (_, text) = guide.split_once(&format!("\n{step}. ")).unwrap();
    let commands = text.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    env.cluster.command("sh").args(["-ec", commands]).read().unwrap();
}

#[test]
#[ignore = "needs a cluster"]
fn serving_olms_api_takes_over_its_operators_without_a_restart() {
    if !testbed::run_long_test("moving from OLM to its API in oplift") {
        return;
    }
    let Some(corpus) = corpus() else { return };
    let mut env = env_with_olm_objects(&corpus);
    env.stop_controller();
    // These have no status subresource.
    env.kubectl("delete crd subscriptions.operators.coreos.com installplans.operators.coreos.com operatorgroups.operators.coreos.com catalogsources.operators.coreos.com clusterserviceversions.operators.coreos.com");
    for crd in oplift_api::olm::definitions() {
        env.apply(&crd.to_string());
    }
    env.await_olm_api();
    let objects = recorded(&corpus, "olm-v0.yaml");
    restore(&env, objects.clone());
    for object in objects
        .iter()
        .filter(|it| it["kind"] == "Subscription" || it["kind"] == "ClusterServiceVersion")
    {
        let [name, namespace] =
            ["name", "namespace"].map(|it| object["metadata"][it].as_str().unwrap());
        let what = format!(
            "{}.operators.coreos.com {name} -n {namespace} --subresource=status",
            object["kind"].as_str().unwrap()
        );
        env.patch(&what, &json!({"status": object["status"]}).to_string());
    }
    let (uids, subscription) = (env.uids(&WATCHED), env.uids(&["sub tiny -n tiny"]));
    env.push_index("demo", &[env.dir().join("1.0.0")]);
    env.patch(
        "catsrc tiny -n olm",
        "spec: {image: $R/demo-index, updateStrategy: {registryPoll: {interval: 1s}}}",
    );

    env.apply(OLM_ITSELF);
    follow_the_guide(&env, 2);
    env.start_controller(olm_api::FLAGS);
    env.await_object("csv tiny.v1.0.0 -n tiny", |it| {
        it["metadata"]["labels"]["oplift.dev/olm-api"] == "tiny"
            && it["status"]["phase"] == "Succeeded"
    });
    env.await_state("tiny", "tiny", "AtLatestKnown", "tiny.v1.0.0");
    follow_the_guide(&env, 4);
    let kinds =
        "apiservices,clusterroles,clusterrolebindings,rolebindings,deployments,pods,services,csv";
    assert_eq!(env.kubectl(&format!("get {kinds} -A -l part-of=olm -o name")), "");
    assert!(env.find("csv tiny.v1.0.0 -n default").is_null());
    assert_eq!(env.uids(&WATCHED), uids);
    env.push_index("demo", &[env.dir().join("1.1.0")]);
    env.await_state("tiny", "tiny", "AtLatestKnown", "tiny.v1.1.0");
    assert_eq!(env.uids(&["sub tiny -n tiny"]), subscription);
}
