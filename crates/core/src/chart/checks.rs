//! The checks that only a chart's release needs.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    Check, Finding, ObjectId, Release,
    json::text,
    text::some_of,
    version::{self, Version},
};
use oplift_format::{chart::SecretKey, object::Object};
use serde_json::Value;

/// Whether `written` replaces values of the `live` Secret with new random ones. `from` is the
/// installed revision, so that an acceptance counts for one change only. `advice` says how to keep
/// the values of some keys.
pub fn replaced_secret(
    written: &Object,
    live: &Value,
    generated: &BTreeSet<SecretKey>,
    from: Option<u32>,
    advice: impl Fn(&ObjectId, &[&str]) -> String,
) -> Option<Finding> {
    let id = written.id();
    let new = |key: &str| text(&written.body()["data"][key]);
    let own = generated
        .iter()
        .filter(|it| it.name == id.name && Some(&it.namespace) == id.namespace.as_ref());
    let is_replaced = |key: &&str| {
        let old = text(&live["data"][key]);
        !old.is_empty() && !new(key).is_empty() && old != new(key)
    };
    let keys: Vec<&str> = own.map(|it| it.key.as_str()).filter(is_replaced).collect();
    let holds = |key: &str, label: &str| {
        let decoded = BASE64_STANDARD.decode(new(key)).unwrap_or_default();
        String::from_utf8_lossy(&decoded).contains(label)
    };
    let has_certificate = keys.iter().any(|key| holds(key, "BEGIN CERTIFICATE"));
    let others: Vec<&str> =
        keys.iter().copied().filter(|key| !(has_certificate && holds(key, "-----BEGIN"))).collect();
    let finding = if !others.is_empty() {
        let message = format!(
            "the chart generates {} anew each time it is rendered, and whatever knows the old value would stop working. {}",
            some_of(&others),
            advice(id, &others)
        );
        Check::GeneratedSecret.block(id, message)
    } else if has_certificate {
        let message = "the chart generates a new certificate each time it is rendered, so calls may fail until the pods have it";
        Check::GeneratedSecret.warn(id, message)
    } else {
        return None;
    };
    Some(finding.with_detail(from.unwrap_or(0)))
}

/// The advice of [`replaced_secret`] for a Subscription.
pub fn ignore_keys(secret: &ObjectId, keys: &[&str]) -> String {
    let pointers: Vec<String> = keys.iter().map(|key| format!("/data/{key}")).collect();
    format!(
        "To keep the present content, which later values then do not change either, add {{kind: Secret, name: {}, jsonPointers: [{}]}} to spec.ignoreDifferences",
        secret.name,
        pointers.join(", ")
    )
}

/// For an uninstall that keeps the data. Which values the chart has generated is not always known.
pub fn deleted_secret(secret: &ObjectId) -> Finding {
    let message = "it is saved and deleted. If the chart generates a password in it that the kept data needs, put it back with `oplift restore` before you install again, or first annotate it with helm.sh/resource-policy=keep";
    Check::Chart.warn(secret, message)
}

/// The major and minor version of an `appVersion`, which is free text.
pub fn app_minor(app_version: Option<&str>) -> Option<(u64, u64)> {
    let Version { major, minor, .. } = version::parse_tolerant(app_version?).ok()?;
    Some((major, minor))
}

/// Many operators support upgrades only from the minor version before.
pub fn skipped_minor(from: &Release, to: &Release) -> Option<Finding> {
    let [old, new] =
        [from, to].map(|it| it.chart.as_ref().and_then(|it| it.app_version.as_deref()));
    let (major, minor) = app_minor(old)?;
    let reached = app_minor(new)?;
    let skips =
        reached > (major, minor.saturating_add(1)) && reached != (major.saturating_add(1), 0);
    let message = format!(
        "the operator goes from {} to {} without the minor versions in between. If its makers ask for those, set spec.upgrade.path to EachMinor",
        old?, new?
    );
    skips.then(|| Check::Chart.warn(&to.bundle, message).with_detail("appVersion"))
}

#[cfg(test)]
mod tests {
    use oplift_api::{ChartRevision, Severity, digest::Digest};
    use oplift_format::testing::{objects, release};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_new_password_blocks_and_a_new_certificate_warns() {
        let (certificate, key) = ("-----BEGIN CERTIFICATE-----", "-----BEGIN PRIVATE KEY-----");
        for (values, expected) in [
            (&[("a", "new")][..], Some(Severity::Block)),
            (&[("a", "old")], None),
            (&[("supplied", "new")], None),
            (&[("a", certificate), ("b", key)], Some(Severity::Warn)),
            (&[("a", certificate), ("b", "new")], Some(Severity::Block)),
            (&[("b", key)], Some(Severity::Block)),
        ] {
            let mut written =
                objects("{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: db}}")
                    .remove(0);
            for (name, value) in values {
                written.body_mut()["data"][name] = BASE64_STANDARD.encode(value).into();
            }
            let old = BASE64_STANDARD.encode("old");
            let live = json!({"data": {"a": old, "b": old, "supplied": old}});
            let generated = ["a", "b"].map(|key| SecretKey {
                namespace: "db".into(),
                name: "s".into(),
                key: key.into(),
            });
            let finding = replaced_secret(&written, &live, &generated.into(), Some(1), ignore_keys);
            assert_eq!(finding.map(|it| it.severity), expected, "{values:?}");
        }
    }

    #[test]
    fn only_a_jump_over_a_minor_version_of_the_operator_warns() {
        let with = |app_version: &str| {
            let (rendering, app_version) = (Digest::sha256(""), Some(app_version.into()));
            Release {
                chart: Some(ChartRevision { revision: 1, rendering, app_version }),
                ..release("1.0.0")
            }
        };
        let warns = ["v1.5.3", "1.6.0", "2.0.1", "2.1.0", "1.2.0", "latest"]
            .map(|to| skipped_minor(&with("v1.4.0"), &with(to)).is_some());
        assert_eq!(warns, [false, true, false, true, false, false]);
    }
}
