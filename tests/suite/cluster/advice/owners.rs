//! Advice about objects that another package, an earlier Subscription or a tenant holds.

use super::case_env::{CaseEnv, example};
use crate::support::{TestEnv, Widget};

const CRD: &str = "crd widgets.$N-db.example";

/// The package `$N-db` is installed, and `$N` ships an object of it too.
fn shared(t: &CaseEnv<'_>, share: fn(&mut Widget, &Widget), advice: &str) -> String {
    let (mut own, mut other) = (t.widget("$OLD"), Widget::for_package(&t.fill("$N-db"), "1.0.0"));
    other.others.retain(|object| object["webhooks"].is_null());
    share(&mut own, &other);
    t.publish(&own);
    t.publish(&other);
    t.serve("$N", "repositories: [$R/$N, $R/$N-db]");
    t.run("oplift install $N-db");
    t.start("");
    t.told(advice)
}

fn shared_crd(t: &CaseEnv<'_>, advice: &str) -> String {
    shared(t, |own, other| own.crd = other.crd.clone(), advice)
}

pub fn crd_left_to_its_package(t: &CaseEnv<'_>) {
    let message = shared_crd(t, "or leave the CRD to it");
    let (_, rest) = message.split_once("with spec.dependencies.").unwrap();
    let declaration = rest.split_inclusive(']').next().unwrap();
    t.edit(&format!("dependencies: {{{declaration}}}"));
    t.ends_at("$OLD");
    assert_eq!(t.get(CRD)["metadata"]["labels"]["oplift.dev/package"], t.fill("$N-db"));
}

pub fn crd_passed_on(t: &CaseEnv<'_>) {
    shared_crd(t, "uninstall that package first, with the policy KeepData");
    t.create(&Widget::resource("a", "{size: 1}").replace("widget.example", "$N-db.example"));
    t.run("oplift uninstall $N-db --policy KeepData --yes");
    t.ends_at("$OLD");
    assert_eq!(t.get(CRD)["metadata"]["labels"]["oplift.dev/package"], t.name);
    assert_eq!(t.get("widgets.$N-db.example a")["spec"]["size"], 1);
}

pub fn orphaned_crd_adopted(t: &CaseEnv<'_>) {
    let message = shared_crd(t, "If that Subscription is gone, set spec.adopt to true");
    t.run("oplift uninstall $N-db --policy Orphan --yes");
    t.edit(&format!("adopt: {}", example(&message, "set spec.adopt to")));
    t.ends_at("$OLD");
    assert_eq!(t.get(CRD)["metadata"]["labels"]["oplift.dev/package"], t.name);
}

pub fn other_package_uninstalled(t: &CaseEnv<'_>) {
    shared(t, |own, other| own.others.push(other.role.clone()), "uninstall that package first");
    t.run("oplift uninstall $N-db --yes");
    t.ends_at("$OLD");
}

fn offer_for_tenants(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD").options("--watch-variable WATCHED")]);
}

fn left_running(t: &CaseEnv<'_>, [earlier, later]: [&str; 2], advice: &str) {
    offer_for_tenants(t);
    t.install(&format!("uninstall: {{policy: Orphan}}, {earlier}"));
    t.run("kubectl delete opsub $N");
    t.start(later);
    t.told(advice);
    t.run("kubectl delete opsub $N");
    t.install(earlier);
}

pub fn left_with_tenants(t: &CaseEnv<'_>) {
    left_running(t, ["tenants: [$N-a]", ""], "create this one with them too");
}

pub fn left_without_tenants(t: &CaseEnv<'_>) {
    left_running(t, ["", "tenants: [$N-a]"], "create this one without them too");
}

/// One tenant's resource is deleted by the user, and the other's by the policy.
pub fn tenant_emptied(t: &CaseEnv<'_>) {
    offer_for_tenants(t);
    t.install("tenants: [$N-a, $N-b, $N-c]");
    let leaving = |tenant: &str, staying: &str| {
        let resource = Widget::resource("a", "{size: 1}").replace("default", tenant);
        t.create(&resource.replace("widget.example", "$N.example"));
        t.edit(&format!("tenants: [{staying}]"));
        t.await_condition(&t.fill("opsub $N"), "TenantLeaving", "InUse")
    };
    assert!(leaving("$N-c", "$N-a, $N-b").contains("Delete them"));
    t.run("kubectl delete widgets.$N.example a -n $N-c");
    t.ends_without("deployment $N -n $N-c");
    t.follow_edit(&leaving("$N-b", "$N-a"), "spec.uninstall.policy");
    t.ends_without("deployment $N -n $N-b");
}
