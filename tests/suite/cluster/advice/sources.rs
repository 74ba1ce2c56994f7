//! Advice about where an operator comes from, and whose it is.

use serde_json::{Value, json};
use testbed::{Signature, Signer};

use super::case_env::{CaseEnv, advised_command};
use crate::support::{ClusterEnv, TestEnv, Widget};

/// Both releases of a failed upgrade follow, first a changed Catalog and then `spec.catalog`.
pub fn follows_its_catalog_to_another_registry(env: &mut ClusterEnv) {
    let retired = env.cluster.start_registry().unwrap();
    let old = format!("{}/widget", retired.host());
    for mut widget in [Widget::new("1.0.0"), Widget::new("1.1.0").never_ready()] {
        widget.others.retain(|object| object["webhooks"].is_null());
        let (directory, version) = (env.build(&widget), &widget.version);
        for repository in [&old, "$R/moved", "$R/final"] {
            env.oplift(&format!(
                "bundle push '{}' {repository}:{version} --plain-http",
                directory.display()
            ))
            .ok();
        }
    }
    env.catalog("first", &format!("repositories: [{old}]"));
    env.subscribe("widget", "version: 1.0.0");
    env.await_installed("widget", "1.0.0");
    let template = |env: &ClusterEnv| {
        env.find("deployment widget -n widget-system")["spec"]["template"].clone()
    };
    let before = template(env);
    let is_from =
        |release: &Value, name| release["repository"].as_str().is_some_and(|it| it.ends_with(name));

    env.catalog("first", "repositories: [$R/moved]");
    env.await_object("opsub widget", |it| is_from(&it["status"]["installed"], "/moved"));
    env.await_installed("widget", "1.0.0");
    assert_eq!(template(env), before);
    drop(retired);

    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_object("opsub widget", |it| it["status"]["target"].is_object());
    env.stop_controller();
    env.delete("opcat first");
    env.catalog("second", "repositories: [$R/final]");
    env.patch("opsub widget", "spec: {catalog: second}");
    env.start_controller("--cache-dir empty");
    env.await_object("opsub widget", |it| is_from(&it["status"]["installed"], "/final"));
    env.oplift("rollback widget").ok();
    assert_eq!(template(env), before);
}

pub fn ambiguous(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.serve("$N-copy", "repositories: [$R/$N]");
    t.subscribe(&t.name, "");
    t.follow_edit_with(&t.told("$N, $N-copy"), "spec.catalog", "$N-copy");
    t.ends_at("$OLD");
}

/// The Catalog `$N` does not exist, and `$N-other` has the package.
fn unknown_catalog(t: &CaseEnv<'_>) -> String {
    t.publish(&t.widget("$OLD"));
    t.serve("$N-other", "repositories: [$R/$N]");
    t.start("");
    t.told("there is no Catalog $N; create it")
}

pub fn other_catalog_named(t: &CaseEnv<'_>) {
    t.follow_edit_with(&unknown_catalog(t), "spec.catalog", "$N-other");
    t.ends_at("$OLD");
}

pub fn catalog_created(t: &CaseEnv<'_>) {
    unknown_catalog(t);
    t.offer(&[]);
    t.ends_at("$OLD");
}

pub fn pull_secret_created(t: &CaseEnv<'_>) {
    t.publish(&t.widget("$OLD"));
    t.catalog(&t.name, &t.fill("repositories: [$R/$N], pullSecretRef: {name: $N}"));
    t.start("");
    let message = t.told("the pull Secret");
    t.write(&t.name, r#"{"auths": {}}"#);
    t.run(&advised_command(&message, "kubectl create secret").replace("FILE", &t.name));
    t.ends_at("$OLD");
}

pub fn unknown_package(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.publish(&Widget::for_package(&t.fill("a-b-c-d-$N"), "1.0.0"));
    t.serve("$N-other", "repositories: [$R/a-b-c-d-$N]");
    t.subscribe(&t.name, &t.fill("catalog: $N-other"));
    t.follow_command(&t.told(""), "oplift search", "");
    t.edit("catalog: $N");
    t.ends_at("$OLD");
}

/// Pushes a file-based catalog that has the tag `newest` as the new version, and returns its image.
fn push_index(t: &CaseEnv<'_>, newest: &str) -> String {
    let bundle = |version: &str, tag: &str| {
        let package =
            json!({"type": "olm.package", "value": {"packageName": "$N", "version": version}});
        json!({"schema": "olm.bundle", "package": "$N", "name": format!("$N.v{version}"), "image": format!("{}/$N:{tag}", t.host()), "properties": [package]})
    };
    let entries = json!([{"name": "$N.v$OLD"}, {"name": "$N.v$NEW", "replaces": "$N.v$OLD"}]);
    let blobs = [
        json!({"schema": "olm.package", "name": "$N", "defaultChannel": "stable"}),
        json!({"schema": "olm.channel", "package": "$N", "name": "stable", "entries": entries}),
        bundle("$OLD", "$OLD"),
        bundle("$NEW", newest),
    ];
    t.write(&t.fill("$N-index/catalog.json"), t.fill(&blobs.map(|it| it.to_string()).join("\n")));
    t.oplift(&t.fill("catalog push $N-index $R/$N-index --plain-http")).ok().trim().into()
}

fn bad_entry(t: &CaseEnv<'_>, newest: &str, advice: &str) {
    t.publish(&t.widget("$OLD"));
    push_index(t, newest);
    t.serve("$N", "image: $R/$N-index");
    t.start("");
    t.told(advice);
}

pub fn wrong_image_avoided(t: &CaseEnv<'_>) {
    bad_entry(t, "$OLD", "correct the catalog");
    t.edit("version: $OLD");
    t.ends_at("$OLD");
}

pub fn wrong_image_corrected(t: &CaseEnv<'_>) {
    bad_entry(t, "$OLD", "correct the catalog");
    t.publish(&t.widget("$NEW"));
    push_index(t, "$NEW");
    t.serve("$N", "image: $R/$N-index");
    t.ends_at("$NEW");
}

pub fn missing_image_avoided(t: &CaseEnv<'_>) {
    bad_entry(t, "$NEW", "push it");
    t.edit("version: $OLD");
    t.ends_at("$OLD");
}

pub fn missing_image_pushed(t: &CaseEnv<'_>) {
    bad_entry(t, "$NEW", "push it");
    t.publish(&t.widget("$NEW"));
    t.run("oplift upgrade $N");
    t.ends_at("$NEW");
}

/// The catalog and the old bundle are signed. Returns the signer and the new bundle.
fn unsigned_bundle(t: &CaseEnv<'_>) -> (Signer, String) {
    let registry = t.cluster.registry();
    let signer = Signer::new(registry).unwrap();
    for image in [t.publish(&t.widget("$OLD")), push_index(t, "$NEW")] {
        signer.sign(registry, &image, Signature::Tag).unwrap();
    }
    let unsigned = t.publish(&t.widget("$NEW"));
    let keys = json!([signer.public_key().unwrap()]);
    t.serve("$N", &format!("image: $R/$N-index, verify: {{publicKeys: {keys}}}"));
    t.start("");
    t.told("sign it with `cosign sign --key`");
    (signer, unsigned)
}

pub fn unsigned_bundle_avoided(t: &CaseEnv<'_>) {
    unsigned_bundle(t);
    t.edit("version: $OLD");
    t.ends_at("$OLD");
}

pub fn bundle_signed(t: &CaseEnv<'_>) {
    let (signer, image) = unsigned_bundle(t);
    signer.sign(t.cluster.registry(), &image, Signature::Tag).unwrap();
    t.run("oplift upgrade $N");
    t.ends_at("$NEW");
}

pub fn new_content_taken(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("");
    t.offer(&[t.widget("$OLD").running("registry.example/rebuilt")]);
    t.follow_command(&t.told(""), "oplift uninstall", "--yes");
    t.run("oplift install $N --catalog $N");
    assert!(t.get("deployment $N -n $N-system").to_string().contains("rebuilt"));
}

pub fn package_held(t: &CaseEnv<'_>) {
    t.offer_both();
    t.install("");
    t.subscribe(&t.fill("$N-second"), &t.fill("package: $N, version: $NEW"));
    t.told_of("$N-second", "edit that Subscription and delete this one");
    t.edit("version: $NEW");
    t.run("kubectl delete opsub $N-second");
    t.ends_at("$NEW");
}

fn installed_by_kubectl(t: &CaseEnv<'_>) -> String {
    t.offer(&[t.widget("$OLD")]);
    t.run("kubectl create namespace $N-system");
    t.write(&t.name, format!("---\n{}", t.widget("$OLD").manifests()));
    t.run("kubectl apply -f $N");
    t.start("");
    t.told("remove that installation first")
}

pub fn adopted_by_command(t: &CaseEnv<'_>) {
    t.follow_command(&installed_by_kubectl(t), "oplift adopt", "$N");
    t.ends_at("$OLD");
}

pub fn other_install_removed(t: &CaseEnv<'_>) {
    installed_by_kubectl(t);
    t.run("kubectl delete -f $N");
    t.run("oplift upgrade $N");
    t.ends_at("$OLD");
}

pub fn left_in_another_namespace(t: &CaseEnv<'_>) {
    t.offer(&[t.widget("$OLD")]);
    t.install("uninstall: {policy: Orphan}");
    t.run("kubectl delete opsub $N");
    t.start("namespace: $N-elsewhere");
    t.told("running in $N-system");
    t.run("kubectl delete opsub $N");
    t.install("namespace: $N-system");
}
