//! Advice for an adoption that is refused.

use oplift_api::labels;
use serde_json::json;

use super::case_env::CaseEnv;
use crate::support::{Widget, wait};

const DEPLOYMENT: &str = "deployment $N -n $N-system";

fn install_by_kubectl(t: &CaseEnv<'_>, widget: &Widget) {
    t.run("kubectl create namespace $N-system");
    t.apply(&widget.manifests());
}

fn running(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    install_by_kubectl(t, &t.widget("$OLD"));
}

pub fn namespace_named(t: &CaseEnv<'_>) {
    running(t);
    t.start("adopt: true, namespace: $N-elsewhere");
    t.told("runs in $N-system; to adopt it, create the Subscription with that namespace");
    t.run("kubectl delete opsub $N");
    t.install("adopt: true, namespace: $N-system");
}

/// A chart names its Deployment after the Helm release.
pub fn bundle_rebuilt(t: &CaseEnv<'_>) {
    let mut installed = t.widget("$OLD");
    installed.deployment["metadata"]["name"] = t.fill("prod-$N").into();
    t.offer(&[t.widget("$OLD")]);
    install_by_kubectl(t, &installed);
    t.start("adopt: true");
    t.told("build the bundle from what is installed");
    t.offer(&[installed]);
    t.ends_at("$OLD");
}

pub fn version_published(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    install_by_kubectl(t, &t.widget("$NEW"));
    t.start("adopt: true");
    t.told("Publish that version's bundle");
    t.offer(&[t.widget("$NEW")]);
    t.ends_at("$NEW");
}

pub fn version_stated(t: &CaseEnv<'_>) {
    t.offer_both();
    install_by_kubectl(t, &t.widget("$OLD").running(&t.fill("registry.example/$N:latest")));
    t.start("adopt: true");
    t.told("state it as an exact spec.version");
    t.edit("version: $OLD");
    t.ends_at("$OLD");
}

pub fn gitops_stopped(t: &CaseEnv<'_>) {
    running(t);
    t.run(&format!("kubectl label {DEPLOYMENT} kustomize.toolkit.fluxcd.io/name=apps"));
    t.start("adopt: true");
    t.told("make it stop managing the operator");
    t.run(&format!("kubectl label {DEPLOYMENT} kustomize.toolkit.fluxcd.io/name-"));
    t.ends_at("$OLD");
}

/// The operator runs as OLM configured it, and the bundle is not one of OLM's.
pub fn scope_kept(t: &CaseEnv<'_>) {
    let mut widget = t.widget("$OLD");
    t.offer(std::slice::from_ref(&widget));
    widget.deployment["spec"]["template"]["metadata"]["annotations"] =
        json!({"olm.targetNamespaces": "default"});
    install_by_kubectl(t, &widget);
    t.start("adopt: true");
    t.told("use a bundle that is built from what is installed");
    t.offer(&[widget]);
    t.ends_at("$OLD");
}

/// Another manager, whose record has this `owner`, holds the CRD by this metadata.
fn crd_left_to(t: &CaseEnv<'_>, owner: &str, metadata: &str, advice: &str) {
    const CRD: &str = "crd widgets.$N.example";
    const RECORD: &str = "secret $N-other -n default";
    running(t);
    t.create(&format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: $N-other, namespace: default, labels: {{owner: {owner}, name: $N-other}}}}}}"
    ));
    t.change(CRD, &format!("metadata: {{{metadata}}}"));
    t.start("adopt: true");
    t.told(&format!("{advice} to that operator with spec.dependencies.externalAPIGroups"));
    t.edit("dependencies: {externalAPIGroups: [$N.example]}");
    t.ends_at("$OLD");
    assert!(t.get(RECORD).is_object());
    assert!(t.get(CRD)["metadata"]["labels"][labels::PACKAGE].is_null());
}

pub fn crd_left_to_helm(t: &CaseEnv<'_>) {
    let release = "annotations: {meta.helm.sh/release-name: $N-other, meta.helm.sh/release-namespace: default}";
    crd_left_to(t, "helm", release, "leave its CRDs");
}

pub fn crd_left_to_olm(t: &CaseEnv<'_>) {
    let extension = "labels: {olm.operatorframework.io/owner-name: $N-other}";
    crd_left_to(t, "operator-controller", extension, "leave it");
}

pub fn catalog_chosen(t: &CaseEnv<'_>) {
    running(t);
    t.create(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: subscriptions.operators.coreos.com}, spec: {
          group: operators.coreos.com, scope: Namespaced, names: {kind: Subscription, plural: subscriptions}, versions: [
            {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}",
    );
    let olms = t.fill("{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: $N, namespace: $N-system}, spec: {name: $N, source: corp}}");
    wait("OLM's kind", || t.try_apply(&olms).is_ok());
    let advice = "so check it, or choose with --catalog";
    t.said("adopt $N --dry-run", 0, advice);
    let message = t.said("adopt $N --catalog $N --yes", 0, "");
    assert!(!message.contains(advice), "{message}");
    assert_eq!(t.get("opsub $N")["spec"]["catalog"], t.name);
}
