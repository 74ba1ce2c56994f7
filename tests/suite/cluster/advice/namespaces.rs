//! A watched or tenant namespace that is deleted under a running operator.

use super::case_env::CaseEnv;
use crate::support::condition;

fn offer_narrowable(t: &CaseEnv<'_>) {
    t.offer(&["$OLD", "$NEW"].map(|version| t.widget(version).options("--watch-variable WATCHED")));
}

/// A finalizer keeps `$N-b` terminating. The operator is repaired and upgraded meanwhile.
fn while_terminating(t: &CaseEnv<'_>, deployment: &str) -> String {
    t.create("{apiVersion: v1, kind: ConfigMap, metadata: {name: held, namespace: $N-b, finalizers: [example.com/held]}}");
    t.run("kubectl delete namespace $N-b --wait=false");
    let message = t.told("Namespace $N-b");
    t.delete(&t.fill(deployment));
    t.ends_with(deployment);
    t.edit("version: $NEW");
    t.ends_at("$NEW");
    message
}

fn release(t: &CaseEnv<'_>) {
    t.change("configmap held -n $N-b", "metadata: {finalizers: null}");
}

fn watched(t: &CaseEnv<'_>) -> String {
    offer_narrowable(t);
    t.run("kubectl create namespace $N-b");
    t.install("watchNamespaces: [default, $N-b]");
    while_terminating(t, "deployment $N -n $N-system")
}

fn ends_unreported(t: &CaseEnv<'_>) {
    t.await_object(&t.fill("opsub $N"), |it| {
        condition(it, "Ready")["status"] == "True" && condition(it, "NamespaceMissing").is_null()
    });
}

pub fn created_again(t: &CaseEnv<'_>) {
    let message = watched(t);
    release(t);
    t.ends_without("namespace $N-b");
    t.follow_command(&message, "kubectl create namespace", "");
    ends_unreported(t);
    assert!(
        t.can(&t.fill("get widgets.$N.example -n $N-b --as=system:serviceaccount:$N-system:$N"))
    );
}

pub fn no_longer_watched(t: &CaseEnv<'_>) {
    t.follow_edit(&watched(t), "spec.watchNamespaces");
    ends_unreported(t);
}

pub fn tenant_comes_back(t: &CaseEnv<'_>) {
    offer_narrowable(t);
    t.install("tenants: [$N-a, $N-b]");
    while_terminating(t, "deployment $N -n $N-a");
    release(t);
    ends_unreported(t);
    t.ends_with("deployment $N -n $N-b");
}
