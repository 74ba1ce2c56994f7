//! Mirroring through an archive into an air-gapped registry, which real pods pull from.

use std::fs;

use serde_json::Value;
use testbed::{Signature, Signer, process::Run as _};

use crate::support::{ClusterEnv, TestEnv, example, items};

#[test]
#[ignore = "needs a cluster"]
fn with_the_first_registry_stopped_pods_are_installed_and_upgraded_from_the_mirror() {
    let Some(env) = ClusterEnv::real() else { return };
    // The outside is a registry of its own, as the node needs the cluster's for its pause image.
    let [outside, inside] = [(); 2].map(|()| env.cluster.start_registry().unwrap());
    let first = outside.host();
    let second = inside.host();
    let operator = format!("{first}/oplift/cache-operator");
    let built = format!("{}/oplift/cache-operator:dev", env.host());
    outside.run_crane(&["copy", &built, &format!("{operator}:1.0.0")]).unwrap();
    let digest = outside.run_crane(&["digest", &built]).unwrap();

    // One release names its image by tag, and the other by digest.
    for (version, selector) in [("1.0.0", ":1.0.0".into()), ("1.0.1", format!("@{digest}"))] {
        let directory = env.dir().join(version);
        env.cluster.command("cp").arg("-R").arg(example(version)).arg(&directory).read().unwrap();
        let csv = format!("{version}/manifests/cache.clusterserviceversion.yaml");
        let named = format!("registry.example/oplift/cache-operator:{version}");
        env.write(&csv, env.read(&csv).replace(&named, &format!("{operator}{selector}")));
        let bundle = format!("{first}/cache:{version}");
        env.oplift(&format!("bundle push {version} {bundle} --plain-http")).ok();
        env.oplift(&format!("catalog add index {bundle} --plain-http")).ok();
    }
    let catalog = env.oplift(&format!("catalog push index {first}/index:v1 --plain-http")).ok();
    let publisher = Signer::new(&outside).unwrap();
    publisher.sign(&outside, catalog.trim(), Signature::Bundle).unwrap();

    env.oplift(&format!("catalog mirror {first}/index:v1 cargo.tar --plain-http")).ok();
    outside.stop().unwrap();
    fs::remove_dir_all(env.dir().join(".cache/oplift")).unwrap();
    let printed =
        env.oplift(&format!("catalog mirror cargo.tar {second}/copy --plain-http -o json"));
    let mut printed = printed.json();
    printed["spec"]["verify"]["publicKeys"] = [publisher.public_key().unwrap()].into();
    env.apply(&printed.to_string());
    env.await_reason("opcat mirror", "Loaded");
    assert!(catalog.contains(env.find("opcat mirror")["status"]["digest"].as_str().unwrap()));

    let mirrored = format!("{second}/copy/{}", operator.replace(':', "-"));
    let runs = |image: String| {
        let matches = |pod: &Value| {
            let status = &pod["status"]["containerStatuses"][0];
            pod["spec"]["containers"][0]["image"] == image
                && status["imageID"] == format!("{mirrored}@{digest}")
                && status["ready"] == true
        };
        env.await_object("pods -n cache-system", |pods| items(&pods["items"]).iter().any(matches));
    };
    env.oplift("install cache --version 1.0.0").ok();
    runs(format!("{mirrored}:1.0.0"));
    env.oplift("upgrade cache --to 1.0.1").ok();
    runs(format!("{mirrored}@{digest}"));
}
