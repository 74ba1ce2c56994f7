//! `spec.verify`, with signatures that cosign made, and a change of `spec.mirrors`.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use testbed::{Signature, Signer};

use crate::support::{Place, Widget, World, assert_mentions, condition, wait};

fn demand(world: &World, catalog: &str, signers: &[&Signer]) {
    let keys: Vec<String> = signers.iter().map(|signer| signer.public_key().unwrap()).collect();
    world.patch(
        &format!("opcat {catalog}"),
        &json!({"spec": {"verify": {"publicKeys": keys}}}).to_string(),
    );
}

#[track_caller]
fn await_unverified(world: &World, what: &str, kind: &str, phrase: &str) {
    world.await_object(what, |object| {
        let condition = condition(object, kind);
        condition["reason"] == "Unverified" && condition["message"].to_string().contains(phrase)
    });
}

/// The tag of a pinned image's signature.
fn signature_of(image: &str) -> String {
    format!("{}.sig", image.replace("@sha256:", ":sha256-"))
}

#[test]
#[ignore = "needs a cluster"]
fn only_signed_content_is_used_and_what_runs_keeps_running() {
    let world = World::simulated();
    let registry = world.cluster.registry();
    let [publisher, stranger] = [(); 2].map(|()| Signer::new(registry).unwrap());
    let sign = |signer: &Signer, image: &str, how| signer.sign(registry, image, how).unwrap();
    let crane = |args: &[&str]| registry.run_crane(args).unwrap();
    let bundles = ["1.0.0", "1.1.0", "1.2.0"].map(|version| world.publish(&Widget::new(version)));
    let push = || world.oplift("catalog push index $R/index --plain-http").ok().trim().to_owned();
    world.oplift("catalog add index $R/widget:1.0.0 $R/widget:1.1.0 --plain-http").ok();
    let first = push();
    world.catalog("main", "image: $R/index");
    world.subscribe("widget", "version: 1.0.0");
    world.await_installed("widget", "1.0.0");
    world.oplift("plan widget --to 1.1.0").ok();

    // The controller and the command line have both cached the catalog, and 1.1.0 too.
    let mark = world.mark();
    demand(&world, "main", &[&publisher]);
    await_unverified(&world, "opcat main", "Ready", "it has no signature");
    assert_eq!(condition(&world.find("opcat main"), "Serving")["status"], "False");
    world.oplift("plan widget --to 1.1.0").refused(&["it has no signature"]);
    world.patch("opsub widget", "spec: {version: null}");
    sign(&stranger, &first, Signature::Bundle);
    await_unverified(&world, "opcat main", "Ready", "none of the public keys");
    world.await_condition("opsub widget", "UpgradeAvailable", "CatalogUnavailable");
    world.await_installed("widget", "1.0.0");
    world.assert_no_writes_since(mark);

    // The catalog's signature covers the bundles that it pins.
    sign(&publisher, &first, Signature::Tag);
    world.await_installed("widget", "1.1.0");

    // Content goes out of use with its signature.
    let (signature, saved) = (signature_of(&first), format!("{}/index:saved", world.host()));
    crane(&["copy", &signature, &saved]);
    crane(&["copy", &first, &signature]);
    world.await_condition("opcat main", "Serving", "CatalogUnavailable");
    crane(&["copy", &saved, &signature]);
    world.await_reason("opcat main", "Loaded");

    // A new catalog that borrows the old one's signature is not even found to be malformed.
    let layer = world.write("junk.tar", [0; 1024]).display().to_string();
    let junk = crane(&["append", "-f", &layer, "-t", &format!("{}/index", world.host())]);
    crane(&["copy", &signature, &signature_of(&junk)]);
    await_unverified(&world, "opcat main", "Ready", "its signature is for another digest");
    assert!(first.ends_with(world.find("opcat main")["status"]["digest"].as_str().unwrap()));

    // A bundle that is listed by its tag needs a signature of its own.
    world.oplift("catalog add index $R/widget:1.2.0 --plain-http").ok();
    let (file, by_tag) = ("index/widget/catalog.yaml", format!("{}/widget:1.2.0", world.host()));
    world.write(file, world.read(file).replace(&bundles[2], &by_tag));
    sign(&publisher, &push(), Signature::Bundle);
    await_unverified(&world, "opsub widget", "UpgradeAvailable", &bundles[2]);
    world.oplift("plan widget").refused(&["it has no signature"]);
    world.await_installed("widget", "1.1.0");
    sign(&publisher, &bundles[2], Signature::Bundle);
    world.await_installed("widget", "1.2.0");

    // What a key vouched for goes with the key.
    demand(&world, "main", &[&stranger]);
    await_unverified(&world, "opcat main", "Ready", "none of the public keys");
    assert_eq!(condition(&world.find("opcat main"), "Serving")["status"], "False");
    world.patch("opcat main", "spec: {verify: {publicKeys: [cosign.pub]}}");
    assert_mentions(&world.await_reason("opcat main", "InvalidSpec"), &["publicKeys[0]"]);

    // In repositories, each bundle needs one.
    world.patch("opcat main", "spec: {image: null, repositories: [$R/widget]}");
    demand(&world, "main", &[&stranger, &publisher]);
    let newer = ["1.3.0", "1.4.0"].map(|version| world.publish(&Widget::new(version)));
    sign(&stranger, &newer[1], Signature::Tag);
    await_unverified(&world, "opcat main", "Ready", "widget:1.0.0");
    await_unverified(&world, "opsub widget", "UpgradeAvailable", &newer[0]);
    world.await_installed("widget", "1.2.0");
    sign(&publisher, &newer[0], Signature::Tag);
    world.await_installed("widget", "1.4.0");

    a_change_of_mirror_waits_for_the_window(&world);
}

fn a_change_of_mirror_waits_for_the_window(world: &World) {
    let container = || {
        let deployment = world.find("deployment widget -n widget-system");
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        json!([container["image"], container["env"][0]["value"]])
    };
    let later = (Timestamp::now() + SignedDuration::from_hours(6)).strftime("%H:%M");
    let window = format!("upgrade: {{window: {{start: '{later}', duration: 1h}}}}");
    let config = "config: {env: [{name: RELATED_IMAGE_DB, value: 'registry.example/db:16'}]}";
    world.patch("opsub widget", &format!("spec: {{{window}, {config}}}"));
    world.await_installed("widget", "1.4.0");
    let before = container();
    assert!(
        world
            .try_patch(
                "opcat main",
                "spec: {mirrors: [{from: 'https://a.example', to: b.example}]}"
            )
            .is_err_and(|error| format!("{error:#}").contains("spec.mirrors[0].from"))
    );

    world.patch("opcat main", "spec: {mirrors: [{from: other.example, to: corp.example}]}");
    world
        .await_object("opsub widget", |widget| widget["status"]["installed"]["mirrors"].is_array());
    world.patch("opcat main", "spec: {mirrors: [{from: registry.example, to: corp.example/copy}]}");
    let why = world.await_condition("opsub widget", "MirrorsPending", "OutsideWindow");
    assert_mentions(&why, &["Catalog main restarts the operator", &format!("at {later}")]);
    assert_mentions(&world.oplift("plan widget").ok(), &["restarts the operator"]);
    world.kubectl("delete deployment widget -n widget-system");
    wait("the repair", || container() == before);
    world.await_installed("widget", "1.4.0");

    world.patch("opsub widget", "spec: {upgrade: null}");
    let widget = world.await_installed("widget", "1.4.0");
    assert_eq!(container(), json!(["corp.example/copy/widget:1.4.0", "corp.example/copy/db:16"]));
    assert!(condition(&widget, "MirrorsPending").is_null());
}
