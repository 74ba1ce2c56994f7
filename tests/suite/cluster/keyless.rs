//! `spec.verify.identities`, with each signature judged by cosign too.

use serde_json::json;
use testbed::{Program, Signature, process::Run};

use crate::support::{
    ClusterEnv, TestEnv, Widget, assert_mentions, condition,
    mock_registry::MockRegistry,
    sigstore::{ISSUER, Signing, Sigstore},
    yaml,
};

const SUBJECT: &str = "https://forge.example/acme/widget/release.yaml@refs/tags/v1";
const PATTERN: &str = r"^https://forge\.example/acme/";

fn cosign(env: &ClusterEnv, image: &str, layout: Signature) -> anyhow::Result<String> {
    let mut cosign = env.cluster.command(Program::Cosign.path().unwrap());
    // It must not ask the log, or anything else, whatever a signature lacks.
    cosign.current_dir(env.dir()).env("HTTPS_PROXY", "http://127.0.0.1:1");
    cosign.args(["verify", "--offline", "--trusted-root=root.json", "--allow-http-registry"]);
    cosign.args(["--certificate-oidc-issuer", ISSUER, "--certificate-identity-regexp", PATTERN]);
    cosign.arg(format!("--new-bundle-format={}", layout == Signature::Bundle)).arg(image).read()
}

#[test]
#[ignore = "needs a cluster"]
fn what_cosign_rejects_blocks_with_no_write_and_what_it_accepts_is_installed_also_from_a_mirror() {
    let (env, registry) = (ClusterEnv::simulated(), MockRegistry::start());
    let (sigstore, other_instance) = (Sigstore::new(), Sigstore::new());
    env.write("root.json", sigstore.trusted_root());
    let require = |name: &str, source: &str| {
        let verify = json!({"identities": [{"issuer": ISSUER, "subject": PATTERN}], "trustedRoot": env.read("root.json")});
        env.catalog(name, &format!("{source}, verify: {verify}"));
    };
    for (layout, package) in [(Signature::Tag, "tagged"), (Signature::Bundle, "referred")] {
        let pinned = env.publish(&Widget::for_package(package, "1.0.0"));
        let (name, image) =
            (format!("{package}-index:1"), format!("{}/{package}-index:1", registry.host));
        env.oplift(&format!("catalog add {package}-index {pinned} --plain-http")).ok();
        env.oplift(&format!("catalog push {package}-index {image} --plain-http")).ok();
        let (digest, other) =
            (registry.store().tags[&name].clone(), format!("sha256:{}", "0".repeat(64)));
        let good =
            || Signing { subject: SUBJECT, issuer: ISSUER, digest: &digest, is_logged: true };
        require(package, &format!("image: '{image}'"));
        env.subscribe(package, &format!("catalog: {package}"));
        let offset = env.audit_offset();
        for (instance, signing, cause) in [
            (
                &sigstore,
                Signing { subject: "https://forge.example/evil/acme/", ..good() },
                "signed by https://forge.example/evil",
            ),
            (&sigstore, Signing { is_logged: false, ..good() }, "does not hold"),
            (
                &sigstore,
                Signing { issuer: "https://other.example", ..good() },
                "through https://other.example",
            ),
            (&other_instance, good(), "does not hold"),
            (&sigstore, Signing { digest: &other, ..good() }, "for another digest"),
        ] {
            instance.sign(&mut registry.store(), &name, &signing, layout);
            assert!(cosign(&env, &image, layout).is_err(), "{cause}");
            env.await_object(&format!("opcat {package}"), |it| {
                let ready = condition(it, "Ready");
                ready["reason"] == "Unverified" && ready["message"].to_string().contains(cause)
            });
        }
        env.assert_no_writes_since(offset);
        sigstore.sign(&mut registry.store(), &name, &good(), layout);
        cosign(&env, &image, layout).unwrap();
        env.await_installed(package, "1.0.0");

        let mirrored = env
            .oplift(&format!(
                "catalog mirror {image} $R/mirror --plain-http --skip-image r --skip-image d"
            ))
            .ok();
        require("mirror", &format!("image: {}", yaml(&mirrored)["spec"]["image"]));
        env.await_object("opcat mirror", |it| it["status"]["digest"] == digest);
    }

    env.patch("opcat tagged", "spec: {verify: {trustedRoot: null}}");
    env.await_condition("opcat tagged", "Serving", "CatalogUnavailable");
    env.patch("opcat tagged", "spec: {verify: {identities: [{issuer: a, subject: '('}]}}");
    assert_mentions(&env.await_reason("opcat tagged", "InvalidSpec"), &["identities[0].subject"]);
}
