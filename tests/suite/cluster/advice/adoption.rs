//! Advice for an adoption that is refused.

use serde_json::json;

use super::trial::Trial;
use crate::support::Widget;

const DEPLOYMENT: &str = "deployment $N -n $N-system";

fn install_by_kubectl(t: &Trial<'_>, widget: &Widget) {
    t.run("kubectl create namespace $N-system");
    t.apply(&widget.manifests());
}

fn running(t: &Trial<'_>) {
    t.offer(&[t.widget("$OLD")]);
    install_by_kubectl(t, &t.widget("$OLD"));
}

pub fn namespace_named(t: &Trial<'_>) {
    running(t);
    t.start("adopt: true, namespace: $N-elsewhere");
    t.told("runs in $N-system; to adopt it, create the Subscription with that namespace");
    t.run("kubectl delete opsub $N");
    t.install("adopt: true, namespace: $N-system");
}

/// A chart names its Deployment after the Helm release.
pub fn bundle_rebuilt(t: &Trial<'_>) {
    let mut installed = t.widget("$OLD");
    installed.deployment["metadata"]["name"] = t.fill("prod-$N").into();
    t.offer(&[t.widget("$OLD")]);
    install_by_kubectl(t, &installed);
    t.start("adopt: true");
    t.told("build the bundle from what is installed");
    t.offer(&[installed]);
    t.ends_at("$OLD");
}

pub fn version_published(t: &Trial<'_>) {
    t.offer(&[t.widget("$OLD")]);
    install_by_kubectl(t, &t.widget("$NEW"));
    t.start("adopt: true");
    t.told("Publish that version's bundle");
    t.offer(&[t.widget("$NEW")]);
    t.ends_at("$NEW");
}

pub fn version_stated(t: &Trial<'_>) {
    t.offer_both();
    install_by_kubectl(t, &t.widget("$OLD").running(&t.fill("registry.example/$N:latest")));
    t.start("adopt: true");
    t.told("state it as an exact spec.version");
    t.edit("version: $OLD");
    t.ends_at("$OLD");
}

pub fn gitops_stopped(t: &Trial<'_>) {
    running(t);
    t.run(&format!("kubectl label {DEPLOYMENT} kustomize.toolkit.fluxcd.io/name=apps"));
    t.start("adopt: true");
    t.told("make it stop managing the operator");
    t.run(&format!("kubectl label {DEPLOYMENT} kustomize.toolkit.fluxcd.io/name-"));
    t.ends_at("$OLD");
}

/// The operator runs as OLM configured it, and the bundle is not one of OLM's.
pub fn scope_kept(t: &Trial<'_>) {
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
