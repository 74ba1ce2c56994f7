use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{Gvk, Reason, Release, SubscriptionStatus, Target, conditions::Reportable, json};
use oplift_format::{
    catalog::{BundleEntry, Package},
    testing::{package, release, v, yaml},
};

use super::*;

const CHAIN: &str = "{name: 1.0.0}, {name: 1.1.0, replaces: 1.0.0}, {name: 1.2.0, replaces: 1.1.0}";

fn policy(spec: &str) -> VersionPolicy {
    VersionPolicy::from_spec(&json::typed(yaml(&format!("{{{spec}}}"))).unwrap()).unwrap()
}

fn platform() -> Platform {
    Platform {
        kubernetes: Platform::parse_version("v1.30.4-eks-a737599").unwrap(),
        absent_apis: [Gvk::default()].into(),
    }
}

fn find_incompatibility(entry: &BundleEntry) -> Option<String> {
    platform().incompatibility(entry.min_kube_version.as_ref(), &entry.native_apis)
}

/// The hops, then the version that is held back and the reason.
fn outcome(package: &Package, spec: &str, from: Option<&str>) -> Result<String, Reason> {
    let upgrade_path =
        upgrade_path(package, &policy(spec), &find_incompatibility, from.map(release).as_ref())
            .map_err(|error| error.reason())?;
    let held = upgrade_path
        .held_back
        .map(|(entry, cause)| format!("({} {})", entry.version, cause.reason));
    Ok(upgrade_path
        .hops
        .iter()
        .map(|hop| hop.name.clone())
        .chain(held)
        .collect::<Vec<_>>()
        .join(" "))
}

#[test]
fn upgrade_paths_follow_the_edges_within_the_range() {
    let skipping = "{name: 1.0.0}, {name: 1.1.0, replaces: 1.0.0}, {name: 1.2.0, replaces: 1.1.0, skipRange: '<1.2.0'}";
    let skipped_link = "{name: 1.0.0}, {name: 1.1.0, replaces: 1.0.0}, {name: 1.2.0, replaces: 1.1.0, skips: [1.1.0]}";
    let bad_range = "{name: 1.0.0}, {name: 1.1.0, replaces: 1.0.0}, {name: 1.2.0, replaces: 1.1.0, skipRange: '<v1.2.0'}";
    let head_is_lower = "{name: 3.0.0-dp1}, {name: 1.0.0, replaces: 3.0.0-dp1}";
    let open_range = "{name: 1.0.0, skipRange: '>=0.1.0'}";
    for (entries, spec, from, expected) in [
        (CHAIN, "", None, Ok("1.2.0")),
        (CHAIN, "", Some("1.0.0"), Ok("1.1.0 1.2.0")),
        (CHAIN, "", Some("1.2.0"), Ok("")),
        (CHAIN, "version: 1.1.0", None, Ok("1.1.0 (1.2.0 OutOfRange)")),
        (CHAIN, "version: 1.2.0", Some("1.0.0"), Ok("1.1.0 1.2.0")),
        (CHAIN, "version: '!=1.1.0'", Some("1.0.0"), Ok("(1.2.0 NoUpgradePath)")),
        (CHAIN, "", Some("0.5.0"), Ok("(1.2.0 NoUpgradePath)")),
        (CHAIN, "upgrade: {ignoreGraphTo: 1.0.0}", Some("0.5.0"), Ok("1.0.0 1.1.0 1.2.0")),
        (CHAIN, "upgrade: {ignoreGraphTo: 1.0.0}", Some("1.1.0"), Ok("1.2.0")),
        (CHAIN, "version: 1.0.0", Some("1.2.0"), Err(Reason::NoUpgradePath)),
        (
            CHAIN,
            "version: 1.0.0, upgrade: {ignoreGraphTo: 1.0.0}",
            Some("1.2.0"),
            Ok("1.0.0 (1.2.0 OutOfRange)"),
        ),
        (CHAIN, "version: '^2'", None, Err(Reason::UnknownVersion)),
        (CHAIN, "channel: fast", None, Err(Reason::UnknownChannel)),
        (skipping, "", Some("1.0.0"), Ok("1.2.0")),
        (skipping, "", Some("0.5.0"), Ok("1.2.0")),
        // An invalid skipRange is ignored, and a skipped version can still be a hop.
        (bad_range, "", Some("1.0.0"), Ok("1.1.0 1.2.0")),
        (skipped_link, "", Some("1.0.0"), Ok("1.1.0 1.2.0")),
        (head_is_lower, "", None, Ok("1.0.0")),
        (open_range, "", Some("2.0.0"), Ok("")),
        // Of versions that differ only in build metadata, the greater text wins.
        ("{name: 1.0.0+b}, {name: 1.0.0+a}", "", None, Ok("1.0.0+b")),
    ] {
        assert_eq!(
            outcome(&package(entries), spec, from),
            expected.map(String::from),
            "{entries} / {spec} / {from:?}"
        );
    }
}

#[test]
fn the_newest_version_that_the_cluster_can_run_is_chosen() {
    let mut package = package(CHAIN);
    package.bundles.get_mut("1.2.0").unwrap().min_kube_version = Some(v("1.31.0"));
    package.bundles.get_mut("1.1.0").unwrap().min_kube_version = Some(v("1.30.4"));
    assert_eq!(outcome(&package, "", None).unwrap(), "1.1.0 (1.2.0 Blocked)");
    assert_eq!(outcome(&package, "version: 1.2.0", None), Err(Reason::Blocked));
    package.bundles.get_mut("1.1.0").unwrap().native_apis = vec![Gvk::default()];
    assert_eq!(outcome(&package, "", Some("1.0.0")).unwrap(), "(1.2.0 Blocked)");
}

#[test]
fn a_deprecated_version_is_chosen_only_when_asked_for() {
    let mut package = package(CHAIN);
    package.bundles.get_mut("1.2.0").unwrap().deprecation = Some("broken".into());
    assert_eq!(outcome(&package, "", None).unwrap(), "1.1.0");
    assert_eq!(outcome(&package, "version: 1.2.0", None).unwrap(), "1.2.0");
}

#[test]
fn a_transition_continues_unless_it_has_failed_or_is_no_longer_allowed() {
    let package = package(CHAIN);
    let step =
        |spec: &str, installed: &str, target: &str, failed| -> Result<String, UpgradePathError> {
            let status = SubscriptionStatus {
                installed: Some(release(installed)),
                target: Some(Target {
                    release: release(target),
                    started_at: Time(jiff::Timestamp::UNIX_EPOCH),
                }),
                ..SubscriptionStatus::default()
            };
            let path_from = |from: Option<&Release>| {
                upgrade_path(&package, &policy(spec), &find_incompatibility, from)
            };
            Ok(match next(&status, failed, path_from)?.0 {
                Next::Begin(hop) => hop.name.clone(),
                other => format!("{other:?}"),
            })
        };
    assert_eq!(step("", "1.0.0", "1.1.0", false).unwrap(), "Stay");
    assert_eq!(step("", "1.0.0", "1.1.0", true).unwrap(), "1.2.0");
    assert_eq!(step("version: 1.1.0", "1.0.0", "1.1.0", true).unwrap(), "Stay");
    assert_eq!(step("version: 1.0.0", "1.0.0", "1.1.0", false).unwrap(), "GoBack");
    let down = "version: 1.0.0, upgrade: {ignoreGraphTo: 1.0.0}";
    assert_eq!(step(down, "1.0.0", "1.1.0", false).unwrap(), "GoBack");
    assert_eq!(step(down, "1.1.0", "1.2.0", false).unwrap(), "1.0.0");
}

#[test]
fn approval_sets_a_ceiling_that_a_skip_does_not_pass() {
    let package = package(
        "{name: 1.0.0}, {name: 1.1.0, replaces: 1.0.0}, {name: 1.2.0, replaces: 1.1.0, skipRange: '<1.2.0'}",
    );
    let approved = policy("upgrade: {approval: Manual, approvedVersion: 1.1.0}")
        .as_approved(Some(&v("1.0.0")))
        .unwrap();
    let hops = upgrade_path(&package, &approved, &find_incompatibility, Some(&release("1.0.0")))
        .unwrap()
        .hops;
    assert_eq!(hops, [&package.bundles["1.1.0"]]);
    assert!(
        policy("version: 1.2.0, upgrade: {approval: Manual}")
            .as_approved(Some(&v("1.0.0")))
            .is_none()
    );
}

#[test]
fn a_cluster_that_is_upgraded_as_advised_takes_the_bundle() {
    let minimum = v("1.31.0");
    let message = platform().incompatibility(Some(&minimum), &[]).unwrap();
    assert!(message.ends_with("upgrade the cluster"), "{message}");
    let named = message.strip_prefix("needs Kubernetes ").unwrap().split(' ').next().unwrap();
    let kubernetes = Platform::parse_version(&format!("v{named}-eks-a737599")).unwrap();
    assert_eq!(Platform { kubernetes, ..platform() }.incompatibility(Some(&minimum), &[]), None);
}
