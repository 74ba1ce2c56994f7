//! The hops of `spec.upgrade.path: EachMinor`.

use std::collections::BTreeMap;

use oplift_api::{ChartPath, Release};
use oplift_format::catalog::{BundleEntry, Package};

use super::version_policy::VersionPolicy;
use crate::chart::checks::app_minor;

/// Puts the newest chart of each minor version of the operator before the `direct` hop that skips it.
pub fn with_minors<'a>(
    package: &'a Package,
    policy: &VersionPolicy,
    from: &Release,
    direct: Vec<&'a BundleEntry>,
) -> Vec<&'a BundleEntry> {
    let minor_of = |entry: &BundleEntry| app_minor(entry.chart.as_ref()?.app_version.as_deref());
    let start = from.chart.as_ref().and_then(|chart| app_minor(chart.app_version.as_deref()));
    let (ChartPath::EachMinor, Some(start), Some(end)) = (policy.chart_path, start, direct.first())
    else {
        return direct;
    };
    if policy.jump_to.as_ref() == Some(&end.version) {
        return direct;
    }
    let mut between: Vec<&BundleEntry> = (package.bundles.values())
        .filter(|it| {
            from.version < it.version && it.version < end.version && it.version.pre.is_empty()
        })
        .filter(|it| Some(start) < minor_of(it) && minor_of(it) < minor_of(end))
        .collect();
    between.sort_by_key(|it| &it.version);
    let newest: BTreeMap<_, _> = between.into_iter().map(|it| (minor_of(it), it)).collect();
    let mut hops: Vec<&BundleEntry> = newest.into_values().chain(direct).collect();
    hops.sort_by_key(|it| &it.version);
    hops
}

#[cfg(test)]
mod tests {
    use oplift_api::{ChartRevision, digest::Digest, json};
    use oplift_format::{
        chart::ChartMetadata,
        testing::{release, yaml},
    };

    use super::*;
    use crate::resolve::upgrade_path;

    #[test]
    fn a_chart_goes_straight_to_its_target_or_through_each_minor_of_the_operator() {
        let mut package = Package::for_chart("db");
        for (version, app) in [
            ("1.0.0", "3.1.0"),
            ("1.0.1", "3.1.1"),
            ("1.1.0", "3.2.0"),
            ("1.2.0", "3.2.1"),
            ("1.3.0", "3.3.0"),
            ("1.4.0-rc.1", "3.4.0"),
            ("2.0.0", "4.0.0"),
        ] {
            let fields = yaml(&format!("{{name: db, version: {version}, appVersion: {app}}}"));
            let entry = BundleEntry::from_chart(
                &ChartMetadata::read(&fields).unwrap(),
                String::new(),
                None,
            );
            package.bundles.insert(entry.name.clone(), entry);
        }
        let chart = Some(ChartRevision {
            revision: 1,
            rendering: Digest::sha256(""),
            app_version: Some("3.1.0".into()),
        });
        let from = Release { bundle: "db.v1.0.0".into(), chart, ..release("1.0.0") };
        for (spec, expected) in [
            ("{}", &["1.3.0"][..]),
            ("{version: 2.0.0}", &["2.0.0"]),
            ("{version: 1.4.0-rc.1}", &["1.4.0-rc.1"]),
            ("{upgrade: {path: EachMinor}}", &["1.2.0", "1.3.0"]),
            ("{version: ^2, upgrade: {path: EachMinor}}", &["1.2.0", "1.3.0", "2.0.0"]),
        ] {
            let policy = VersionPolicy::from_spec(&json::typed(yaml(spec)).unwrap()).unwrap();
            let path = upgrade_path(&package, &policy, &|_| None, Some(&from)).unwrap();
            let hops: Vec<String> = path.hops.iter().map(|hop| hop.version.to_string()).collect();
            assert_eq!(hops, expected, "{spec}");
        }
    }
}
