//! Taking over from OLM. Its controllers do not run here: the objects that it left on a real
//! cluster are put back, and Kubernetes' own garbage collector acts on them.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};
use testbed::{Program, process::Run as _};

use crate::support::{Place, World, assert_mentions, corpus, findings, items, yaml};

const WATCHED: [&str; 4] =
    ["pods -n tiny", "widget w", "crd widgets.tiny.example.com", "deployment tiny -n tiny"];

fn recorded(corpus: &Path, name: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&std::fs::read_to_string(corpus.join("live").join(name)).unwrap())
        .unwrap()
}

/// A world with OLM's kinds, whose Catalog has the recorded operator and a later version without its variable.
fn beside_olm(corpus: &Path) -> World {
    let world = World::simulated();
    let (v0, v1) = (recorded(corpus, "olm-v0.yaml"), recorded(corpus, "olm-v1.yaml"));
    let of_olm = v0.iter().chain(&v1).filter(|object| {
        let api_version = object["apiVersion"].as_str().unwrap();
        api_version.contains("operator") && object["kind"] != "OperatorCondition"
    });
    let crds: BTreeMap<String, String> =
        of_olm.map(|object| (object["kind"].to_string(), open_crd(object))).collect();
    world.apply(&crds.into_values().collect::<Vec<_>>().join("\n---\n"));
    world.kubectl("create namespace tiny");
    world.kubectl("create namespace olm");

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
        world
            .oplift_with_input(
                &format!("bundle build - --package tiny --out {version}"),
                &manifests,
            )
            .ok();
        world.push(version, &format!("tiny:{version}"));
    }
    world.catalog_of(&["tiny"]);
    world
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
fn restore(world: &World, mut pending: Vec<Value>) {
    let kubectl = |verb: &str, objects: &[Value]| -> Vec<Value> {
        let mut command = world.cluster.command(Program::Kubectl.path().unwrap());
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
                world.patch(
                    &what,
                    &json!({"metadata": {"managedFields": wanted["metadata"]["managedFields"]}})
                        .to_string(),
                );
            }
        }
    }
    world.kubectl("rollout status deployment/tiny -n tiny");
    world.apply(
        "{apiVersion: tiny.example.com/v1, kind: Widget, metadata: {name: w, namespace: default}}",
    );
}

/// The adopted operator outlives OLM's kinds, has only oplift's roles, and upgrades cleanly.
fn assert_free_of_olm(world: &World, owner: &str, uids: &[String]) {
    world.await_object(owner, Value::is_null);
    assert_eq!(world.uids(&WATCHED), uids);
    let crd = world.find(WATCHED[2]);
    assert_eq!(crd["metadata"]["ownerReferences"], Value::Null);
    assert!(!crd["metadata"].to_string().contains("olm."), "{}", crd["metadata"]);
    assert!(
        !world
            .kubectl("get clusterroles,clusterrolebindings,roles,rolebindings -A -o name")
            .contains("/tiny.v1.0.0")
    );
    world.kubectl("auth can-i update widgets --as=system:serviceaccount:tiny:tiny");

    world.oplift("upgrade tiny --to 1.1.0").ok();
    let template = world.find(WATCHED[3])["spec"]["template"].to_string();
    assert!(
        !template.contains("VERSION") && !template.contains("operatorframework.io/properties"),
        "{template}"
    );
    assert_eq!(world.uids(&WATCHED[1..]), uids[1..]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_adoption_from_olm_v0_resumes_after_a_crash() {
    let Some(corpus) = corpus() else { return };
    let mut world = beside_olm(&corpus);
    restore(&world, recorded(&corpus, "olm-v0.yaml"));
    let (uids, mark, csv) =
        (world.uids(&WATCHED), world.mark(), "clusterserviceversion tiny.v1.0.0 -n tiny");
    let (guessed, chosen) = (
        world.oplift("adopt tiny --dry-run -o json"),
        world.oplift("adopt tiny --dry-run -o json --catalog main"),
    );
    assert_mentions(&guessed.stderr, &["OLM's source tiny", "--catalog"]);
    assert!(!chosen.stderr.contains("OLM's source"), "{chosen:?}");
    let plan = guessed.json();
    assert_eq!(plan["subscription"], chosen.json()["subscription"]);
    assert_eq!(
        plan["subscription"]["spec"],
        yaml("{adopt: true, catalog: main, channel: stable, namespace: tiny, version: 1.0.0}")
    );
    assert_eq!(findings(&plan), ["warn OutOfRange Subscription tiny"]);
    world.assert_no_writes_since(mark);

    world.oplift("adopt tiny --no-wait").ok();
    world.await_object(csv, |csv| csv["metadata"]["deletionTimestamp"].is_string());
    world.kill_controller();
    world.start_controller("");
    world.oplift("adopt tiny").ok();
    assert!(world.find("subscriptions.operators.coreos.com tiny -n tiny").is_null());
    assert_free_of_olm(&world, csv, &uids);
}

#[test]
#[ignore = "needs a cluster"]
fn an_adoption_from_olm_v1_can_be_given_up_and_begun_again() {
    let Some(corpus) = corpus() else { return };
    let world = beside_olm(&corpus);
    restore(&world, recorded(&corpus, "olm-v1.yaml"));
    let uids = world.uids(&WATCHED);
    // While OLM runs, it is waited for.
    let olm = "deployment operator-controller-controller-manager -n olm";
    world.kubectl(&format!("create {olm} --image=registry.example/olm"));
    world.subscribe("tiny", "adopt: true, uninstall: {policy: DeleteAll}");
    world.await_object("opsub tiny", |live| {
        live["status"]["conditions"].to_string().contains("waiting for OLM")
    });
    world.kubectl("delete opsub tiny --wait=false");
    world.await_reason("opsub tiny", "Uninstalling");
    world.kubectl(&format!("delete {olm}"));
    world.await_object("opsub tiny", Value::is_null);
    assert_eq!(world.uids(&WATCHED), uids);

    // Both versions have one image, and OLM's record is gone.
    assert_eq!(world.oplift("adopt tiny -o json").json()["spec"]["version"], "1.0.0");
    assert_free_of_olm(&world, "clusterextension tiny", &uids);
}
