//! Tells the builds of one version apart.
//!
//! A catalog marks a rebuild with build metadata (`1.0.0+2`), or with the `release` of its
//! `olm.package` property. A Subscription names either as `1.0.0+2`.

use oplift_api::{Reason, Release, conditions::StatusMessage, digest::Digest, version::Version};
use oplift_format::catalog::BundleEntry;

/// The version with the release number, if there is one, as its build.
pub(super) fn with_release(entry: &BundleEntry) -> Version {
    match entry.release.parse() {
        Ok(build) if !entry.release.is_empty() => Version { build, ..entry.version.clone() },
        _ => entry.version.clone(),
    }
}

pub(super) fn is_named(entry: &BundleEntry, version: &Version) -> bool {
    entry.version == *version || with_release(entry) == *version
}

/// The version that names this bundle to someone who runs `from`.
pub fn distinct_version(entry: &BundleEntry, from: Option<&Version>) -> Version {
    if from.is_some_and(|from| from.cmp_precedence(&entry.version).is_eq()) {
        with_release(entry)
    } else {
        entry.version.clone()
    }
}

/// The notice for a catalog that now `offers` other content as the installed bundle.
pub fn changed_content(
    subscription: &str,
    installed: &Release,
    catalog: &str,
    offers: &Digest,
) -> Option<StatusMessage> {
    let Release { version, digest, .. } = installed;
    (offers != digest).then(|| {
        Reason::ContentChanged.with_message(format!(
            "Catalog {catalog} now has {offers} as {version}, and {digest} is installed. New content under an installed version is not applied. To take it, have it published as a new version, or run `oplift uninstall {subscription} --policy KeepData` and install it again"
        ))
    })
}
