//! `spec.verify.identities`, with each signature judged by cosign too.

use serde_json::json;
use testbed::{Program, Signature, process::Run};

use crate::support::{
    Chart, ClusterEnv, TestEnv, Widget, assert_mentions, condition,
    mock_registry::MockRegistry,
    sigstore::{Forgery, ISSUER, Signing, Sigstore},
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

fn good(digest: &str) -> Signing<'_> {
    Signing { subject: SUBJECT, issuer: ISSUER, digest, is_logged: true, forgery: None }
}

/// Makes a Catalog that requires the identity.
fn require(env: &ClusterEnv, name: &str, source: &str) {
    let verify = json!({"identities": [{"issuer": ISSUER, "subject": PATTERN}], "trustedRoot": env.read("root.json")});
    env.catalog(name, &format!("{source}, verify: {verify}"));
}

#[test]
#[ignore = "needs a cluster"]
fn what_cosign_rejects_blocks_with_no_write_and_what_it_accepts_is_installed_also_from_a_mirror() {
    let (env, registry) = (ClusterEnv::simulated(), MockRegistry::start());
    let (sigstore, other_instance) = (Sigstore::new(), Sigstore::new());
    env.write("root.json", sigstore.trusted_root());
    for (layout, package) in [(Signature::Tag, "tagged"), (Signature::Bundle, "referred")] {
        let pinned = env.publish(&Widget::for_package(package, "1.0.0"));
        let (name, image) =
            (format!("{package}-index:1"), format!("{}/{package}-index:1", registry.host));
        env.oplift(&format!("catalog add {package}-index {pinned} --plain-http")).ok();
        env.oplift(&format!("catalog push {package}-index {image} --plain-http")).ok();
        let (digest, other) =
            (registry.store().tags[&name].clone(), format!("sha256:{}", "0".repeat(64)));
        let good = || good(&digest);
        require(&env, package, &format!("image: '{image}'"));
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
        require(&env, "mirror", &format!("image: {}", yaml(&mirrored)["spec"]["image"]));
        env.await_object("opcat mirror", |it| it["status"]["digest"] == digest);
    }

    env.patch("opcat tagged", "spec: {verify: {trustedRoot: null}}");
    env.await_condition("opcat tagged", "Serving", "CatalogUnavailable");
    env.patch("opcat tagged", "spec: {verify: {identities: [{issuer: a, subject: '('}]}}");
    assert_mentions(&env.await_reason("opcat tagged", "InvalidSpec"), &["identities[0].subject"]);
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_chart_and_a_bundle_need_a_signature_of_their_own_that_is_not_forged() {
    if !testbed::run_long_test("keyless charts and bundles") {
        return;
    }
    let (env, registry, sigstore) =
        (ClusterEnv::simulated(), MockRegistry::start(), Sigstore::new());
    env.write("root.json", sigstore.trusted_root());
    for (package, is_chart, layout) in [
        ("chart-tagged", true, Signature::Tag),
        ("chart-referred", true, Signature::Bundle),
        ("bundle-tagged", false, Signature::Tag),
        ("bundle-referred", false, Signature::Bundle),
    ] {
        let (widget, name) = (Widget::for_package(package, "1.0.0"), format!("{package}:1.0.0"));
        let image = format!("{}/{name}", registry.host);
        if is_chart {
            env.helm(&format!("package {}", Chart::new(&widget).write(&env)));
            let archive = std::fs::read(env.dir().join(format!("{package}-1.0.0.tgz"))).unwrap();
            registry.store().add_chart(
                package,
                "1.0.0",
                "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
                archive,
            );
        } else {
            env.oplift(&format!(
                "bundle push {} {image} --plain-http",
                env.build(&widget).display()
            ))
            .ok();
        }
        let digest = registry.store().tags[&name].clone();
        let (source, catalog) =
            (format!("repositories: ['{}/{package}']", registry.host), format!("opcat {package}"));
        env.subscribe(package, &format!("catalog: {package}"));
        let offset = env.audit_offset();
        let forged = [Forgery::Payload, Forgery::Certificate, Forgery::LogTime]
            .map(|it| Signing { forgery: Some(it), ..good(&digest) });
        let stranger = Signing { subject: "https://forge.example/other/", ..good(&digest) };
        for (case, signing) in forged.iter().chain([&stranger]).enumerate() {
            sigstore.sign(&mut registry.store(), &name, signing, layout);
            assert!(cosign(&env, &image, layout).is_err(), "{package} {:?}", signing.forgery);
            // With a new generation, the last case's answer does not count.
            require(&env, package, &format!("{source}, priority: {case}"));
            env.await_reason(&catalog, "Unverified");
        }
        env.assert_no_writes_since(offset);
        sigstore.sign(&mut registry.store(), &name, &good(&digest), layout);
        cosign(&env, &image, layout).unwrap();
        require(&env, package, &source);
        env.await_installed(package, "1.0.0");
    }
}
