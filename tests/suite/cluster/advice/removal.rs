//! Advice for an uninstall that waits.

use super::case_env::CaseEnv;

const RESOURCE: &str = "widgets.$N.example a";
const DEPLOYMENT: &str = "deployment $N -n $N-system";

pub fn in_use(t: &CaseEnv<'_>) -> String {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    t.create_resource("{size: 1}");
    t.run("kubectl delete opsub $N --wait=false");
    t.told("Widget default/a")
}

pub fn deleted_with_resources(t: &CaseEnv<'_>) {
    t.follow_command(&in_use(t), "oplift uninstall", "--yes");
    t.ends_without("crd widgets.$N.example");
}

pub fn resources_deleted(t: &CaseEnv<'_>) {
    in_use(t);
    t.run(&format!("kubectl delete {RESOURCE}"));
    t.ends_without("opsub $N");
}

pub fn resources_kept(t: &CaseEnv<'_>) {
    assert!(in_use(t).contains("`--policy KeepData`"));
    t.run("oplift uninstall $N --policy KeepData --yes");
    t.ends_without(DEPLOYMENT);
    t.ends_with(RESOURCE);
}

pub fn needed_by_another(t: &CaseEnv<'_>) {
    t.offer_with_provider(|provider| provider);
    t.install("");
    t.run("kubectl delete opsub $N-db --wait=false");
    t.told_of("$N-db", "add $N-db to its spec.dependencies.externalPackages");
    t.edit("dependencies: {externalPackages: [$N-db]}");
    t.ends_without("opsub $N-db");
}

pub fn unneeded_uninstalled(t: &CaseEnv<'_>) {
    t.offer_with_provider(|provider| provider);
    t.install("");
    t.run("kubectl delete opsub $N");
    t.follow_command(&t.told_of("$N-db", ""), "oplift uninstall", "--yes");
    t.ends_without("opsub $N-db");
}

fn held_by_finalizer(t: &CaseEnv<'_>, object: &str) -> String {
    t.offer(&[t.widget("$OLD")]);
    t.install("uninstall: {policy: DeleteAll}");
    t.create_resource("{size: 1}");
    t.change(object, "metadata: {finalizers: [example.com/held]}");
    t.edit("upgrade: {timeout: 1s}");
    t.run("kubectl delete opsub $N --wait=false");
    t.told("example.com/held")
}

fn orphaned(t: &CaseEnv<'_>, object: &str) {
    held_by_finalizer(t, object);
    t.edit("uninstall: {policy: Orphan}");
    t.ends_without("opsub $N");
}

fn released(t: &CaseEnv<'_>, object: &str) {
    t.follow_command(&held_by_finalizer(t, object), "kubectl edit", "");
    t.ends_without("opsub $N");
}

pub fn finalizer_orphaned(t: &CaseEnv<'_>) {
    orphaned(t, RESOURCE);
}

pub fn finalizer_removed(t: &CaseEnv<'_>) {
    released(t, RESOURCE);
}

pub fn held_object_orphaned(t: &CaseEnv<'_>) {
    orphaned(t, DEPLOYMENT);
}

pub fn held_object_released(t: &CaseEnv<'_>) {
    released(t, DEPLOYMENT);
}

/// The release serves no version of its CRD, so the uninstall cannot tell whether it is in use.
fn nothing_served(t: &CaseEnv<'_>) {
    let mut widget = t.widget("$OLD");
    widget.crd["spec"]["versions"][0]["served"] = false.into();
    t.offer(&[widget]);
    t.install("");
    t.said("uninstall $N --yes", 1, "serve one, or uninstall with the policy KeepData");
}

pub fn unserved_crd_kept(t: &CaseEnv<'_>) {
    nothing_served(t);
    t.run("oplift uninstall $N --policy KeepData --yes");
    t.ends_without(DEPLOYMENT);
    t.ends_with("crd widgets.$N.example");
}

pub fn unserved_crd_served(t: &CaseEnv<'_>) {
    nothing_served(t);
    t.edit(
        "config: {patches: [{target: {kind: CustomResourceDefinition}, patch: '[{op: replace, path: /spec/versions/0/served, value: true}]'}]}",
    );
    t.ends_at("$OLD");
    t.run("oplift uninstall $N --yes");
    t.ends_without("crd widgets.$N.example");
}
