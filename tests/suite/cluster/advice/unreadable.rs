//! Advice about kinds that cannot be listed. They hold back every deletion in the cluster, so these
//! cases run before the others.

use oplift_api::Reason;
use testbed::model::Random;

use super::case_env::CaseEnv;
use crate::support::{ClusterEnv, Widget, wait, yaml};

const CRD: &str = "crd widgets.$N.example";
const FIELDS: &str = "{size: {type: integer}, colour: {type: string}}";
const NO_CONVERSION: &str = "spec: {conversion: {strategy: None, webhook: null}}";

pub fn kinds_are_repaired(env: &ClusterEnv) {
    let case_env =
        |name: &str| CaseEnv::new(env, name.into(), Reason::Blocked, true, &mut Random(0));
    api_service_removed(&case_env("unlisted"));
    leftover_deleted(&case_env("leftover"));
    let stricter = "{size: {type: integer, maximum: 5}, colour: {type: string}}";
    conversion_repaired(&case_env("unchecked"), stricter, "cannot be checked");
    conversion_repaired(
        &case_env("unsaved"),
        "{size: {type: integer}}",
        "neither checked nor saved",
    );
    let orphan = |t: &CaseEnv<'_>| t.run("oplift uninstall $N --policy Orphan --yes");
    uninstalled_without_conversion(&case_env("orphaned"), orphan);
    uninstalled_without_conversion(&case_env("repaired"), |t| {
        t.change(CRD, NO_CONVERSION);
        t.run("oplift uninstall $N --policy DeleteAll --yes");
    });
}

fn api_service_removed(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    t.run("kubectl create service clusterip $N --tcp=443");
    register_api_service(t);
    t.run("kubectl delete opsub $N --wait=false");
    t.told("repair or remove its APIService");
    t.run("kubectl delete apiservice v1.$N-api.example");
    t.ends_without("opsub $N");
}

fn leftover_deleted(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    register_api_service(t);
    t.said("uninstall $N --dry-run", 0, "a leftover that stores nothing; delete its APIService");
    t.run("kubectl delete apiservice v1.$N-api.example");
    wait("discovery", || !t.kubectl("api-versions").contains(&t.fill("$N-api.example")));
    let message = t.said("uninstall $N --yes", 0, "Uninstalled");
    assert!(!message.contains("APIService"), "{message}");
    t.ends_without("opsub $N");
}

/// Nothing serves it.
fn register_api_service(t: &CaseEnv<'_>) {
    t.create(
        "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.$N-api.example}, spec: {
          group: $N-api.example, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {name: $N, namespace: default}}}",
    );
    t.run("kubectl wait apiservice/v1.$N-api.example --for=condition=Available=False");
}

/// The resource is stored in a version that only a conversion can read.
fn break_conversion(t: &CaseEnv<'_>, new_fields: &str) {
    let release = |version, storage, fields| {
        let api = |name| Widget::api_version(name, name == storage, fields);
        t.widget(version).versions([api("v1"), api("v2")])
    };
    t.offer(&[
        release("1.0.0", "v1", FIELDS),
        release("1.1.0", "v2", FIELDS),
        release("1.2.0", "v2", new_fields),
    ]);
    t.run("oplift install $N --version 1.0.0");
    t.create_resource("{size: 1}");
    t.run("oplift upgrade $N --to 1.1.0");
    // Nothing listens on port 1.
    t.change(CRD, "spec: {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: 'https://127.0.0.1:1'}}}}");
    wait("the conversion", || t.try_kubectl(&t.fill("get widgets.v2.$N.example a")).is_err());
}

fn uninstalled_without_conversion(t: &CaseEnv<'_>, remedy: impl FnOnce(&CaseEnv<'_>)) {
    break_conversion(t, FIELDS);
    let advice = "or use the policy Orphan";
    t.said("uninstall $N --policy DeleteAll --yes", 1, advice);
    remedy(t);
    t.ends_without("opsub $N");
    if t.get(CRD).is_object() {
        t.change(CRD, NO_CONVERSION);
    }
}

fn conversion_repaired(t: &CaseEnv<'_>, new_fields: &str, advice: &str) {
    break_conversion(t, new_fields);
    t.edit("version: 1.2.0");
    assert!(t.told(advice).contains("fix that first"));
    t.change(CRD, NO_CONVERSION);
    t.ends_at("1.2.0");
    t.unsubscribe();
}

/// The last release converts by a webhook whose Service does not exist.
#[test]
#[ignore = "needs a cluster"]
fn an_uninstall_that_a_conversion_webhook_blocks_passes_after_a_rollback() {
    if !testbed::run_long_test("a rollback before an uninstall") {
        return;
    }
    let env = ClusterEnv::simulated();
    let t = CaseEnv::new(&env, "back".into(), Reason::Blocked, true, &mut Random(0));
    let release = |version, storage| {
        let api = |name| Widget::api_version(name, name == storage, FIELDS);
        t.widget(version).versions([api("v1"), api("v2")])
    };
    let mut broken = release("1.2.0", "v2");
    broken.crd["spec"]["conversion"] = yaml(&t.fill(
        "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {name: absent, namespace: $N-system}}}}",
    ));
    t.offer(&[release("1.0.0", "v1"), release("1.1.0", "v2"), broken]);
    t.run("oplift install $N --version 1.0.0");
    t.create_resource("{size: 1}");
    t.run("oplift upgrade $N --to 1.1.0");
    t.edit("version: 1.2.0");
    wait("the conversion", || t.try_kubectl(&t.fill("get widgets.v2.$N.example a")).is_err());

    t.said("uninstall $N --policy DeleteAll --yes", 1, "repair or roll back");
    t.run("oplift rollback $N --yes --timeout 2m");
    t.run("oplift uninstall $N --policy DeleteAll --yes");
    t.ends_without(CRD);
}
