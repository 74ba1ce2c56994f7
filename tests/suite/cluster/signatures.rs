//! `spec.verify`, with signatures that cosign made, and a change of `spec.mirrors`.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use testbed::{Signature, Signer};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition, wait};

fn require(env: &ClusterEnv, catalog: &str, signers: &[&Signer]) {
    let keys: Vec<String> = signers.iter().map(|signer| signer.public_key().unwrap()).collect();
    env.patch(
        &format!("opcat {catalog}"),
        &json!({"spec": {"verify": {"publicKeys": keys}}}).to_string(),
    );
}

#[track_caller]
fn await_unverified(env: &ClusterEnv, what: &str, kind: &str, phrase: &str) {
    env.await_object(what, |object| {
        let condition = condition(object, kind);
        condition["reason"] == "Unverified" && condition["message"].to_string().contains(phrase)
    });
}

/// The tag of a pinned image's signature.
fn signature_tag(image: &str) -> String {
    format!("{}.sig", image.replace("@sha256:", ":sha256-"))
}

#[test]
#[ignore = "needs a cluster"]
fn only_signed_content_is_used_and_what_runs_keeps_running() {
    let env = ClusterEnv::simulated();
    let registry = env.cluster.registry();
    let [publisher, stranger] = [(); 2].map(|()| Signer::new(registry).unwrap());
    let sign = |signer: &Signer, image: &str, how| signer.sign(registry, image, how).unwrap();
    let crane = |args: &[&str]| registry.run_crane(args).unwrap();
    let bundles = ["1.0.0", "1.1.0", "1.2.0"].map(|version| env.publish(&Widget::new(version)));
    let push = || env.oplift("catalog push index $R/index --plain-http").ok().trim().to_owned();
    env.oplift("catalog add index $R/widget:1.0.0 $R/widget:1.1.0 --plain-http").ok();
    let first = push();
    env.catalog("main", "image: $R/index");
    env.subscribe("widget", "version: 1.0.0");
    env.await_installed("widget", "1.0.0");
    env.oplift("plan widget --to 1.1.0").ok();

    // The controller and the command line have both cached the catalog, and 1.1.0 too.
    let offset = env.audit_offset();
    require(&env, "main", &[&publisher]);
    await_unverified(&env, "opcat main", "Ready", "it has no signature");
    assert_eq!(condition(&env.find("opcat main"), "Serving")["status"], "False");
    env.oplift("plan widget --to 1.1.0").refused(&["it has no signature"]);
    env.patch("opsub widget", "spec: {version: null}");
    sign(&stranger, &first, Signature::Bundle);
    await_unverified(&env, "opcat main", "Ready", "none of the public keys");
    env.await_condition("opsub widget", "UpgradeAvailable", "CatalogUnavailable");
    env.await_installed("widget", "1.0.0");
    env.assert_no_writes_since(offset);

    // The catalog's signature covers the bundles that it pins.
    sign(&publisher, &first, Signature::Tag);
    env.await_installed("widget", "1.1.0");

    // Content is no longer used once its signature is deleted.
    let signature = signature_tag(&first);
    let saved = format!("{}/index:saved", env.host());
    crane(&["copy", &signature, &saved]);
    crane(&["copy", &first, &signature]);
    env.await_condition("opcat main", "Serving", "CatalogUnavailable");
    crane(&["copy", &saved, &signature]);
    env.await_reason("opcat main", "Loaded");

    // A new catalog with the old one's signature is rejected before it is parsed.
    let layer = env.write("junk.tar", [0; 1024]).display().to_string();
    let junk = crane(&["append", "-f", &layer, "-t", &format!("{}/index", env.host())]);
    crane(&["copy", &signature, &signature_tag(&junk)]);
    await_unverified(&env, "opcat main", "Ready", "its signature is for another digest");
    assert!(first.ends_with(env.find("opcat main")["status"]["digest"].as_str().unwrap()));

    // A bundle that is listed by its tag needs a signature of its own.
    env.oplift("catalog add index $R/widget:1.2.0 --plain-http").ok();
    let file = "index/widget/catalog.yaml";
    let by_tag = format!("{}/widget:1.2.0", env.host());
    env.write(file, env.read(file).replace(&bundles[2], &by_tag));
    sign(&publisher, &push(), Signature::Bundle);
    await_unverified(&env, "opsub widget", "UpgradeAvailable", &bundles[2]);
    env.oplift("plan widget").refused(&["it has no signature"]);
    env.await_installed("widget", "1.1.0");
    sign(&publisher, &bundles[2], Signature::Bundle);
    env.await_installed("widget", "1.2.0");

    // Content that was verified with a key is dropped when the key is removed.
    require(&env, "main", &[&stranger]);
    await_unverified(&env, "opcat main", "Ready", "none of the public keys");
    assert_eq!(condition(&env.find("opcat main"), "Serving")["status"], "False");
    env.patch("opcat main", "spec: {verify: {publicKeys: [cosign.pub]}}");
    assert_mentions(&env.await_reason("opcat main", "InvalidSpec"), &["publicKeys[0]"]);

    // In repositories, each bundle needs one.
    env.patch("opcat main", "spec: {image: null, repositories: [$R/widget]}");
    require(&env, "main", &[&stranger, &publisher]);
    let newer = ["1.3.0", "1.4.0"].map(|version| env.publish(&Widget::new(version)));
    sign(&stranger, &newer[1], Signature::Tag);
    await_unverified(&env, "opcat main", "Ready", "widget:1.0.0");
    await_unverified(&env, "opsub widget", "UpgradeAvailable", &newer[0]);
    env.await_installed("widget", "1.2.0");
    sign(&publisher, &newer[0], Signature::Tag);
    env.await_installed("widget", "1.4.0");

    a_change_of_mirror_waits_for_the_window(&env);
}

fn a_change_of_mirror_waits_for_the_window(env: &ClusterEnv) {
    let container = || {
        let deployment = env.find("deployment widget -n widget-system");
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        json!([container["image"], container["env"][0]["value"]])
    };
    let later = (Timestamp::now() + SignedDuration::from_hours(6)).strftime("%H:%M");
    let window = format!("upgrade: {{window: {{start: '{later}', duration: 1h}}}}");
    let config = "config: {env: [{name: RELATED_IMAGE_DB, value: 'registry.example/db:16'}]}";
    env.patch("opsub widget", &format!("spec: {{{window}, {config}}}"));
    env.await_installed("widget", "1.4.0");
    let before = container();
    assert!(
        env.try_patch(
            "opcat main",
            "spec: {mirrors: [{from: 'https://a.example', to: b.example}]}"
        )
        .is_err_and(|error| format!("{error:#}").contains("spec.mirrors[0].from"))
    );

    env.patch("opcat main", "spec: {mirrors: [{from: other.example, to: corp.example}]}");
    env.await_object("opsub widget", |widget| widget["status"]["installed"]["mirrors"].is_array());
    env.patch("opcat main", "spec: {mirrors: [{from: registry.example, to: corp.example/copy}]}");
    let message = env.await_condition("opsub widget", "MirrorsPending", "OutsideWindow");
    assert_mentions(&message, &["Catalog main restarts the operator", &format!("at {later}")]);
    assert_mentions(&env.oplift("plan widget").ok(), &["restarts the operator"]);
    env.delete("deployment widget -n widget-system");
    wait("the repair", || container() == before);
    env.await_installed("widget", "1.4.0");

    env.patch("opsub widget", "spec: {upgrade: null}");
    let widget = env.await_installed("widget", "1.4.0");
    assert_eq!(container(), json!(["corp.example/copy/widget:1.4.0", "corp.example/copy/db:16"]));
    assert!(condition(&widget, "MirrorsPending").is_null());
}
