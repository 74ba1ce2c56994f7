//! Published bundles, through OLM's API.

use crate::support::{ClusterEnv, children, corpus};

#[test]
#[ignore = "needs a cluster"]
fn cert_manager_and_strimzi_are_installed_upgraded_and_uninstalled() {
    if !testbed::run_long_test("published bundles through OLM's API")
        || !testbed::kubernetes_is_at_least(30)
    {
        return;
    }
    let Some(corpus) = corpus() else { return };
    let env = ClusterEnv::with_olm_api();
    for (package, name, channel, [from, to]) in [
        ("cert-manager", "cert-manager", "stable", ["1.15.2", "1.16.5"]),
        ("strimzi-kafka-operator", "strimzi-cluster-operator", "strimzi-1.x", ["1.1.0", "1.2.0"]),
    ] {
        let mut bundles = children(&corpus.join("bundles").join(package));
        bundles.retain(|it| it.ends_with(from) || it.ends_with(to));
        env.catalog_source("demo", &bundles);
        env.olm_subscribe(
            "operators",
            package,
            &format!("channel: {channel}, startingCSV: {name}.v{from}"),
        );
        let csv = format!("{name}.v{to}");
        env.await_state("operators", package, "AtLatestKnown", &csv);
        assert_eq!(env.history(package), [from, to].map(|it| format!("{it} Complete")));
        let live = env.await_object(&format!("csv {csv} -n operators"), |it| {
            it["status"]["phase"] == "Succeeded"
        });
        assert_eq!(live["spec"]["version"], to);
        let crd = format!(
            "crd {}",
            live["spec"]["customresourcedefinitions"]["owned"][0]["name"].as_str().unwrap()
        );

        env.kubectl(&format!("delete sub/{package} csv/{csv} -n operators"));
        assert_eq!(env.kubectl("get opsub,deployments -n operators -o name"), "");
        assert!(env.find(&crd).is_object());
    }
}
