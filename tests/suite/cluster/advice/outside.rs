//! Warnings whose remedy lies outside oplift. Each is followed as far as the cluster shows it.

use serde_json::Value;

use crate::{
    cluster::checking::manifests::serve,
    support::{Chart, ClusterEnv, TestEnv, Widget},
};

#[test]
#[ignore = "needs a cluster and Helm"]
fn remedies_outside_oplift_work() {
    if !testbed::run_long_test("remedies outside oplift") {
        return;
    }
    let env =
        ClusterEnv::with_catalog(&["helmed", "olm"].map(|it| Widget::for_package(it, "1.0.0")));
    helms_record_is_deleted(&env);
    olms_namespace_is_kept(&env);
    a_volume_comes_from_the_users_backup(&env);
}

/// The test holds the record in place of a database, and gives it back to Helm only at the end.
fn helms_record_is_deleted(env: &ClusterEnv) {
    let chart = Chart::new(&Widget::for_package("helmed", "1.0.0")).write(env);
    env.helm(&format!("install helmed {chart} -n helmed-system --create-namespace"));
    let secret = "secret sh.helm.release.v1.helmed.v1 -n helmed-system";
    let mut record = env.find(secret);
    record["metadata"]["resourceVersion"] = Value::Null;
    record["metadata"]["uid"] = Value::Null;
    env.kubectl(&format!("delete {secret}"));
    let running = env.uids(&["deployment helmed -n helmed-system"]);

    env.oplift("adopt helmed --yes")
        .exits(0, &["if Helm keeps one outside the cluster, delete that"]);
    assert!(env.try_helm("uninstall helmed -n helmed-system").is_err());
    env.await_installed("helmed", "1.0.0");
    assert_eq!(env.uids(&["deployment helmed -n helmed-system"]), running);

    // With the record, it goes as the warning says.
    env.apply(&record.to_string());
    env.helm("uninstall helmed -n helmed-system");
    assert_ne!(
        env.find("deployment helmed -n helmed-system")["metadata"]["uid"],
        running[0].trim()
    );
}

fn olms_namespace_is_kept(env: &ClusterEnv) {
    const DEPLOYMENT: &str = "deployment olm -n operators";
    serve(
        env,
        "operators.coreos.com/v1alpha1",
        "ClusterServiceVersion",
        "clusterserviceversions",
        "Namespaced",
    );
    for namespace in ["olm", "operators"] {
        env.kubectl(&format!("create namespace {namespace}"));
    }
    env.apply(&Widget::for_package("olm", "1.0.0").manifests().replace("olm-system", "operators"));
    env.apply("{apiVersion: operators.coreos.com/v1alpha1, kind: ClusterServiceVersion, metadata: {name: olm.v1.0.0, namespace: operators}}");
    let owner = env.owner("clusterserviceversion olm.v1.0.0 -n operators");
    let labels = "{olm.owner: olm.v1.0.0, olm.owner.kind: ClusterServiceVersion, olm.owner.namespace: operators}";
    env.patch(DEPLOYMENT, &format!("metadata: {{labels: {labels}, ownerReferences: [{owner}]}}"));
    let running = env.uids(&[DEPLOYMENT]);

    env.oplift("adopt olm --yes").exits(0, &["when you remove OLM, keep this namespace"]);
    env.kubectl("delete crd/clusterserviceversions.operators.coreos.com namespace/olm");
    env.await_installed("olm", "1.0.0");
    assert_eq!(env.uids(&[DEPLOYMENT]), running);
    assert!(env.find(DEPLOYMENT)["metadata"]["ownerReferences"].is_null());
}

/// The user's own tool makes a volume with the content, and the restored claim has to get that one.
fn a_volume_comes_from_the_users_backup(env: &ClusterEnv) {
    let storage = "accessModes: [ReadWriteOnce], storageClassName: ''";
    env.write("claim.yaml", format!(
        "---\n{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data, namespace: default, annotations: {{pv.kubernetes.io/bind-completed: 'yes'}}}},
          spec: {{{storage}, volumeName: disk, resources: {{requests: {{storage: 1Gi}}}}}}}}"
    ));
    env.oplift("restore -f claim.yaml --yes").exits(0, &["restore it from your own backup"]);
    env.apply(&format!(
        "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: disk}}, spec: {{{storage}, capacity: {{storage: 1Gi}}, hostPath: {{path: /none}}}}}}"
    ));
    env.await_object("pvc data", |it| it["status"]["phase"] == "Bound");
}
