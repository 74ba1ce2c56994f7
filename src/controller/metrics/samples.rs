//! The gauges: from an object to its samples.

use jiff::Timestamp;
use kube::ResourceExt;
use oplift_api::{
    Catalog, CatalogStatus, Reason, Subscription,
    conditions::{self, READY, STALLED},
};

use super::Labels;

#[derive(Debug, Clone)]
pub struct Sample {
    /// Without the prefix `oplift_`.
    pub name: &'static str,
    pub help: &'static str,
    pub labels: Labels,
    pub value: i64,
}

impl Sample {
    fn new(name: &'static str, help: &'static str, value: impl Into<i64>) -> Self {
        Self { name, help, labels: Labels::new(), value: value.into() }
    }

    fn with(mut self, label: &'static str, value: impl Into<String>) -> Self {
        self.labels.push((label, value.into()));
        self
    }
}

pub fn for_process(is_leading: bool) -> Vec<Sample> {
    let leader = Sample::new("leader", "Whether this replica leads", is_leading);
    vec![leader.with("version", env!("CARGO_PKG_VERSION"))]
}

pub fn for_subscription(subscription: &Subscription) -> Vec<Sample> {
    let status = subscription.status.as_ref();
    let conditions = status.map_or(&[][..], |status| &status.conditions);
    let installed = status.and_then(|status| status.installed.as_ref());
    let available = status.and_then(|status| status.available.as_ref());
    let is_blocked = conditions.iter().any(|condition| {
        Reason::Blocked.is_reason_of(condition) || Reason::Conflict.is_reason_of(condition)
    });
    let mut samples = vec![
        Sample::new("subscription_info", "The installed version, and any newer one", 1)
            .with("package", subscription.package())
            .with("catalog", installed.map_or("", |release| &release.catalog))
            .with(
                "installed",
                installed.map(|release| release.version.to_string()).unwrap_or_default(),
            )
            .with("available", available.map(ToString::to_string).unwrap_or_default()),
        Sample::new(
            "subscription_ready",
            "Whether the operator can be used",
            conditions::is_true(conditions, READY),
        ),
        Sample::new(
            "subscription_stalled",
            "Whether it is not ready, and someone has to act",
            conditions::is_true(conditions, STALLED),
        ),
        Sample::new(
            "subscription_blocked",
            "Whether a check or a conflict stops an install or an upgrade",
            is_blocked,
        ),
    ];
    samples.extend(conditions.iter().map(|condition| {
        Sample::new("subscription_condition", "Each condition, with its reason", 1)
            .with("condition", &condition.type_)
            .with("status", &condition.status)
            .with("reason", &condition.reason)
    }));
    samples.extend(status.and_then(|status| status.certificate_expires_at.as_ref()).map(|time| {
        Sample::new(
            "subscription_certificate_expiry_timestamp_seconds",
            "When the first of the operator's serving certificates expires",
            time.0.as_second(),
        )
    }));
    samples.into_iter().map(|sample| sample.with("subscription", subscription.name())).collect()
}

pub fn for_poll(catalog: &Catalog, status: &CatalogStatus, now: Timestamp) -> Vec<Sample> {
    let is_ready = conditions::is_true(&status.conditions, READY);
    // Taken from the status, so that a restart does not make a stale Catalog look fresh.
    let failing =
        conditions::find(&status.conditions, READY).filter(|ready| ready.status != "True");
    let samples = [
        Sample::new("catalog_ready", "Whether the last poll succeeded", is_ready),
        Sample::new("catalog_bundles", "The bundles in use", status.bundles.unwrap_or(0)),
        Sample::new(
            "catalog_fresh_timestamp_seconds",
            "When the last poll succeeded, or else when polls began to fail",
            failing.map_or(now, |ready| ready.last_transition_time.0).as_second(),
        ),
        Sample::new(
            "catalog_poll_interval_seconds",
            "How often it is polled",
            catalog.spec.poll_interval().as_secs().cast_signed(),
        ),
    ];
    samples.map(|sample| sample.with("catalog", catalog.name_any())).into()
}
