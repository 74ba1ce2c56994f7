//! Every chart series of the corpus, with stored resources: the check beside what Helm then does.
//! Each test prints its rows of `docs/internals/checks.md`.

use testbed::run_long_test;

use super::{
    checks, report,
    truth::{Outcome, compare},
};
use crate::support::{ClusterEnv, TestEnv, corpus, for_each_chart_series, items};

/// Where Helm fails or skips CRDs, the advice to run `upgrade-crds` is followed.
fn compare_series(charts: &[&str], namespace: &str, versions: &[&str]) {
    let name = charts[charts.len() - 1];
    let is_chosen = run_long_test(&format!("the check of {name}"));
    let Some(directory) = corpus().filter(|_| is_chosen).map(|it| it.join("charts")) else {
        return;
    };
    let env = ClusterEnv::without_oplift();
    let arguments = |chart: &str, version: &str| {
        let values = directory.join(format!("values/{chart}.yaml"));
        let values =
            if values.exists() { format!("-f {}", values.display()) } else { String::new() };
        format!("{chart} {}/{chart}-{version}.tgz -n {namespace} {values}", directory.display())
    };
    for chart in charts {
        env.helm(&format!("install --create-namespace {}", arguments(chart, versions[0])));
    }
    let resources = directory.join(format!("resources/{name}.yaml"));
    let mut stored =
        vec![format!("secrets -n {namespace} -l !owner --field-selector type!=kubernetes.io/tls")];
    if let Ok(manifest) = std::fs::read_to_string(&resources) {
        env.kubectl("wait crd --all --for=condition=Established");
        env.apply(&manifest);
        stored.push(format!("-f {}", resources.display()));
    }
    for (version, chart) in
        versions[1..].iter().flat_map(|it| charts.iter().map(move |chart| (it, chart)))
    {
        let arguments = arguments(chart, version);
        let compared = compare(&env, &arguments, &stored);
        let skipped = items(&compared.report["findings"])
            .iter()
            .filter(|it| it["check"] == "skipped-crd")
            .count();
        if skipped > 0 || compared.outcome == Outcome::Failed {
            env.oplift(&format!("upgrade-crds {arguments} --yes")).ok();
            let again = report(&env, &format!("check {arguments}"));
            assert!(!checks(&again, "warn").contains(&"skipped-crd".into()), "{again:#}");
            env.helm(&format!("upgrade {arguments}"));
        }
        let blocks = checks(&compared.report, "block");
        let blocks = if blocks.is_empty() { "none".into() } else { blocks.join(", ") };
        println!("| {chart} | {version} | {blocks} | {:?} | {skipped} |", compared.outcome);
    }
}

macro_rules! series {
    ($($test:ident: $charts:expr, $namespace:expr, $versions:expr;)*) => {$(
        #[test]
        #[ignore = "needs a cluster and Helm"]
        fn $test() {
            compare_series(&$charts, $namespace, &$versions);
        }
    )*};
}

for_each_chart_series!(series);
